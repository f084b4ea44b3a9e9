//! The two graphs cut at their matched tensors, into regions that should compute the same.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorproof_ir::{DType, Node, Tensor};

use super::matching::Matching;
use super::noise::{self, Elements, Snr};
use super::ops;

use super::trace::Trace;
use crate::case::cut::Values;

/// Both models, and how they correspond.
pub(super) struct Pairing<'a> {
    pub(super) before: &'a Trace<'a>,
    pub(super) after: &'a Trace<'a>,
    pub(super) matching: Matching,
    /// In the order of their last steps.
    pub(super) regions: Vec<Region<'a>>,
}

/// What a conversion did to a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Nothing,
    /// It has other nodes, attributes or constants, in types that are as wide.
    Rewritten,
    /// It computes in this narrower float.
    Narrowed(DType),
    Quantised,
}

impl Change {
    /// Whether it gives up precision.
    pub(super) fn is_lossy(self) -> bool {
        matches!(self, Change::Narrowed(_) | Change::Quantised)
    }
}

pub(super) struct Region<'a> {
    /// A step of AFTER with matched results, after the unmatched ones that lead to it.
    pub(super) steps: Vec<usize>,
    /// The steps of BEFORE that they replace. A cast or a quantiser replaces none.
    pub(super) originals: Vec<usize>,
    /// Each matched result, with its counterpart.
    pub(super) results: Vec<(&'a str, &'a str)>,
    /// The live tensors that its steps take from other regions.
    pub(super) operands: Vec<&'a str>,
    pub(super) change: Change,
}

impl<'a> Pairing<'a> {
    pub(super) fn new(before: &'a Trace<'a>, after: &'a Trace<'a>, matching: Matching) -> Self {
        let mut pairing = Pairing { before, after, matching, regions: Vec::new() };
        let matched = pairing.matching.counterparts.values();
        let original_ends = matched.filter_map(|name| before.maker(name)).collect();
        let roots = 0..after.steps.len();
        pairing.regions = roots.filter_map(|root| pairing.cut(root, &original_ends)).collect();
        pairing
    }

    pub(super) fn counterpart(&self, name: &str) -> Option<&'a str> {
        let (name, _) = self.before.values.get_key_value(self.matching.counterparts.get(name)?)?;
        Some(name)
    }

    /// The region that ends at the step `root`, if one does.
    fn cut(&self, root: usize, original_ends: &FxHashSet<usize>) -> Option<Region<'a>> {
        let Pairing { before, after, .. } = *self;
        let matched = |at: usize| {
            after.steps[at].results().filter_map(|it| Some((it, self.counterpart(it)?)))
        };
        let results = Some(matched(root).collect_vec()).filter(|it| !it.is_empty())?;
        let is_inner = |at| matched(at).next().is_none();
        let steps = after
            .ancestors(&[root], |it| after.is_live(it) && after.maker(it).is_some_and(is_inner));
        let operands =
            after.leaves(&steps).into_iter().filter(|it| after.is_live(it)).collect_vec();
        let given = operands.iter().filter_map(|name| self.counterpart(name)).collect_vec();
        let made = results.iter().map(|it| it.1).filter(|name| !given.contains(name));
        let originals =
            before.ancestors(&made.filter_map(|it| before.maker(it)).collect_vec(), |it| {
                before.is_live(it)
                    && before.maker(it).is_some_and(|at| !original_ends.contains(&at))
            });
        let region = Region { steps, originals, results, operands, change: Change::Rewritten };
        Some(Region { change: self.change(&region), ..region })
    }

    fn change(&self, region: &Region) -> Change {
        let narrowest = |trace: &Trace, values: &Values, positions: &[usize], further: &[&str]| {
            let all = trace.ancestors(positions, |name| !trace.is_live(name));
            let steps = all.iter().map(|&position| &trace.steps[position]);
            let names = steps
                .flat_map(|step| step.uses().chain(step.results()))
                .chain(further.iter().copied());
            let dtypes = names.filter_map(|name| values.get(name)).map(Tensor::dtype);
            dtypes.filter(|dtype| dtype.is_float()).min_by_key(|dtype| dtype.bits())
        };
        let counterparts = region.results.iter().map(|it| it.1).collect_vec();
        let old = narrowest(self.before, &self.before.values, &region.originals, &counterparts);
        let new = narrowest(self.after, &self.matching.values, &region.steps, &[]);
        // Two types of one width, as f16 and bf16 are, each lack something that the other has.
        let old = old.unwrap_or(DType::F32);
        let is_quantised = region.steps.iter().any(|&at| self.after.steps[at].is_quantised);
        match new {
            _ if self.is_identical(region) => Change::Nothing,
            _ if is_quantised => Change::Quantised,
            Some(new) if new != old && new.bits() <= old.bits() => Change::Narrowed(new),
            _ => Change::Rewritten,
        }
    }

    /// Each node of a region with its original, if the two sides have the same ops in the same order.
    pub(super) fn twins(&self, region: &Region) -> Option<Vec<(&'a Node, &'a Node)>> {
        let new = region.steps.iter().map(|&position| self.after.node(position));
        let old = region.originals.iter().map(|&position| self.before.node(position));
        let are_alike = new.clone().map(Node::op_name).eq(old.clone().map(Node::op_name));
        are_alike.then(|| new.zip(old).collect())
    }

    fn is_identical(&self, region: &Region) -> bool {
        let Some(twins) = self.twins(region) else { return false };
        let inner: FxHashMap<_, _> =
            twins.iter().flat_map(|(new, old)| new.outputs.iter().zip(&old.outputs)).collect();
        let is_same = |(new, old): (&String, &String)| {
            inner.get(new) == Some(&old)
                || self.matching.values.get(new) == self.before.values.get(old)
        };
        let version =
            |node: &Node, trace: &Trace| node.op.schema(trace.opset).map(std::ptr::from_ref);
        twins.iter().all(|(new, old)| {
            new.attributes == old.attributes
                && version(new, self.after) == version(old, self.before)
                && new.inputs.len() == old.inputs.len()
                && new.inputs.iter().zip(&old.inputs).all(is_same)
        }) && self.own_snr(region) == Snr::EXACT
    }

    /// Each result's counterpart, with what the region gives in its place on BEFORE's values.
    pub(super) fn own(&self, region: &Region<'a>) -> impl Iterator<Item = (&'a str, &Tensor)> {
        region.results.iter().map(|&(name, counterpart)| (counterpart, &self.matching.own[name]))
    }

    pub(super) fn own_elements(&self, region: &Region<'a>) -> impl Iterator<Item = Elements> {
        self.own(region).filter_map(|(name, own)| Elements::of(&self.before.values[name], own))
    }

    /// The error that a region makes on BEFORE's values.
    pub(super) fn own_snr(&self, region: &Region) -> Snr {
        self.snr(region, &self.matching.own)
    }

    /// The error in a region's results among these `values` of AFTER.
    pub(super) fn snr(&self, region: &Region, values: &Values) -> Snr {
        Snr::worst(region.results.iter().map(|&(name, counterpart)| {
            let measure = if self.after.is_output(name) { noise::output_snr } else { noise::snr };
            values.get(name).map_or(Snr::LOST, |it| measure(&self.before.values[counterpart], it))
        }))
    }

    /// What BEFORE's steps make of a region's operands, given as `value` has them in AFTER: the
    /// values of BEFORE that then change.
    pub(super) fn run_originals<'v>(
        &self,
        region: &Region,
        value: impl Fn(&str) -> Option<&'v Tensor>,
    ) -> Option<Values> {
        let mut changed = Values::default();
        for &operand in &region.operands {
            if let Some(name) = self.counterpart(operand) {
                let tensor = noise::convert(value(operand)?, self.before.values[name].ty());
                self.before.change(&mut changed, name.into(), tensor);
            }
        }
        region.originals.iter().try_for_each(|&at| self.before.rerun(at, &mut changed).ok())?;
        Some(changed)
    }

    /// The node of AFTER by which a region is known: the first that differs from its twin, or else
    /// the one with the most weights, or else the last that computes, or else the first.
    pub(super) fn principal(&self, region: &Region) -> &'a Node {
        let constant = |trace: &Trace, name: &String| {
            (!trace.is_live(name)).then(|| trace.values.get(name).cloned())
        };
        let differs = |(new, old): &(&Node, &Node)| {
            let [ours, theirs] = [(new, self.after), (old, self.before)].map(|(node, trace)| {
                node.inputs.iter().map(|it| constant(trace, it)).collect_vec()
            });
            new.attributes != old.attributes || ours != theirs
        };
        let twin = self.twins(region).into_iter().flatten().find(differs).map(|it| it.0);
        let steps = region.steps.iter().map(|&position| &self.after.steps[position]);
        let computing = steps.filter(|step| !ops::is_wrapper(step.node().op));
        let heaviest = computing.max_by_key(|step| {
            let weights = step.model.graph.constants.values().map(Tensor::count).max();
            (step.is_quantised, !ops::is_move(step.node().op), weights.filter(|&count| count > 1))
        });
        let first = || self.after.node(region.steps[0]);
        twin.or(heaviest.map(|step| step.node())).unwrap_or_else(first)
    }

    /// The worst error in the outputs, which `value` gives.
    pub(super) fn output_snr<'v>(&self, value: impl Fn(&str) -> Option<&'v Tensor>) -> Snr {
        Snr::worst(self.before.outputs.iter().map(|name| {
            value(name).map_or(Snr::LOST, |it| noise::output_snr(&self.before.values[name], it))
        }))
    }
}
