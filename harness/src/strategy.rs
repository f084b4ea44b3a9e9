//! Cases as a proptest strategy, which shrinks the graph and not the seed.

use proptest::prelude::Rng;
use proptest::strategy::{NewTree, Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use tensorproof_conformance::{Case, Property, Shrinker, Source, Target};
use tensorproof_ir::{Result, require};

/// The cases of some properties. Each is valid, unless its property is about invalid models, and
/// stays so as it shrinks.
#[derive(Clone, Debug)]
pub struct Cases {
    /// Each with its weight.
    properties: Vec<(usize, &'static Property)>,
    target: Target,
}

impl Cases {
    /// Standard ONNX, from the properties that match `glob`, such as `conv/*` or `Softmax`.
    pub fn matching(glob: &str) -> Result<Cases> {
        Cases::of(Property::select(&[glob.into()])?, Target::standard(u32::MAX))
    }

    /// What `target` may be sent of `properties`. It is an error if that is nothing.
    pub fn of(
        properties: impl IntoIterator<Item = &'static Property>,
        target: Target,
    ) -> Result<Cases> {
        let properties = properties.into_iter().filter(|it| it.applies_to(&target));
        let properties: Vec<_> = properties.map(|it| (it.weight, it)).collect();
        require!(!properties.is_empty(), "none of the properties applies to {target:?}");
        Ok(Cases { properties, target })
    }
}

impl Strategy for Cases {
    type Tree = CaseTree;
    type Value = Case;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        let source = Source::from_seed(runner.rng().next_u64());
        let case = source.weighted(&self.properties).case(source.bits(), &self.target);
        Ok(CaseTree { case, shrinker: None, is_proposal: false })
    }
}

/// One of [`Cases`], as it shrinks.
pub struct CaseTree {
    case: Case,
    /// Made only once the case has failed, since it runs the reference.
    shrinker: Option<Shrinker>,
    /// Whether the current case has yet to be seen to fail.
    is_proposal: bool,
}

impl ValueTree for CaseTree {
    type Value = Case;

    fn current(&self) -> Case {
        self.shrinker.as_ref().map_or(&self.case, Shrinker::current).clone()
    }

    fn simplify(&mut self) -> bool {
        self.shrinker = self.shrinker.take().or_else(|| Shrinker::new(self.case.clone()));
        let Some(shrinker) = &mut self.shrinker else { return false };
        shrinker.accept();
        self.is_proposal = shrinker.propose();
        self.is_proposal
    }

    fn complicate(&mut self) -> bool {
        let Some(shrinker) = self.shrinker.as_mut().filter(|_| self.is_proposal) else {
            return false;
        };
        // With no other proposal it is back at the last case that failed, which is a change too.
        self.is_proposal = shrinker.propose();
        true
    }
}
