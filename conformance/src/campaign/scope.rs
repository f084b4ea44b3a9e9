//! The opsets and types that a user has left out.

use std::ops::RangeInclusive;

use tensorproof_ir::{DType, Node, Tensor};

use crate::case::Traced;
use crate::generate::sibling_seed;
use crate::{Case, Target};

/// The seeds that are tried for a case with none of the skipped types.
const ATTEMPTS: u64 = 100;

/// What a campaign's cases may use. The default is whatever the backend takes.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// The opsets, if not all.
    pub opsets: Option<RangeInclusive<u32>>,
    /// The element types that no value of a case may have.
    pub skipped_types: Vec<DType>,
}

impl Scope {
    /// `target`, with only the opsets that are wanted.
    pub(super) fn narrow(&self, target: &Target) -> Target {
        let (taken, wanted) = (&target.opsets, self.opsets.as_ref().unwrap_or(&target.opsets));
        let opsets = *taken.start().max(wanted.start())..=*taken.end().min(wanted.end());
        Target { opsets, ..target.clone() }
    }

    /// The first case that has no skipped type, of `seed` or its siblings. `seed` becomes its own.
    pub(super) fn first_case(
        &self,
        seed: &mut u64,
        generate: impl Fn(u64) -> Case,
    ) -> Option<Case> {
        let first = *seed;
        // The low siblings are the other candidates of a turn.
        (0..ATTEMPTS).find_map(|attempt| {
            *seed = sibling_seed(first, attempt << 4);
            Some(generate(*seed)).filter(|case| self.admits(case))
        })
    }

    fn admits(&self, case: &Case) -> bool {
        if self.skipped_types.is_empty() {
            return true;
        }
        let is_skipped = |dtype: DType| self.skipped_types.contains(&dtype);
        let names_one = |node: &&Node| {
            let target = node.dtype("to").ok().flatten();
            target.or(node.tensor("value").map(Tensor::dtype)).is_some_and(is_skipped)
        };
        let computes_one =
            |traced: Traced| traced.values[0].values().any(|it| is_skipped(it.dtype()));
        !case.leaves(0).any(|leaf| is_skipped(leaf.1.dtype()))
            && !case.model.graph.all_nodes().iter().any(names_one)
            && !Traced::new(case.clone()).is_some_and(computes_one)
    }

    /// What is left out, in words.
    pub(super) fn left_out(&self) -> Vec<String> {
        let opsets = self.opsets.iter();
        let opsets = opsets.map(|it| format!("opsets outside {}-{}", it.start(), it.end()));
        opsets.chain(self.skipped_types.iter().map(DType::to_string)).collect()
    }
}
