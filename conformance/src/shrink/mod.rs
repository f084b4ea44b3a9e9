//! Makes a failing case as small as it can be while it still fails.
//!
//! Each pass proposes edits, without regard to whether they make sense. The reference weeds out
//! those that do not, which is far cheaper than asking a backend and needs no rule for each op.

mod attributes;
mod leaf;
mod nodes;
mod shapes;
mod values;

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};
use tensorproof_ir::onnx;

use crate::backend::Limit;
use crate::case::{Case, Traced};
use crate::threads::catch_panic;

/// Turns a copy of the case into a simpler one, unless it finds that it does not apply.
type Edit<'a> = Box<dyn Fn(&mut Case) -> Option<()> + 'a>;

/// Edits to try, the boldest first.
type Pass = for<'a> fn(&'a Traced) -> Vec<Edit<'a>>;

/// A case on its way down.
pub(crate) struct Shrinker<'a> {
    best: Traced,
    still_fails: &'a mut dyn FnMut(&Case) -> bool,
    limit: Limit,
    tried: FxHashSet<u64>,
}

impl<'a> Shrinker<'a> {
    /// Starts from a valid case that fails. Each case for which `still_fails` says yes is
    /// simpler than the last. Shrinking stops when `limit` expires.
    pub(crate) fn new(
        case: Traced,
        still_fails: &'a mut dyn FnMut(&Case) -> bool,
        limit: Limit,
    ) -> Shrinker<'a> {
        let tried = [fingerprint(&case.case)].into_iter().collect();
        Shrinker { best: case, still_fails, limit, tried }
    }

    /// Removes the runs, nodes and attributes that play no part, which says roughly what is at
    /// fault in few steps.
    pub(crate) fn isolate(mut self) {
        self.settle(&[nodes::runs, nodes::cuts, attributes::omissions]);
    }

    /// Shrinks everything.
    pub(crate) fn finish(mut self) {
        let passes = [
            shapes::crops,
            nodes::runs,
            nodes::cuts,
            attributes::omissions,
            attributes::simplifications,
            values::parameters,
            values::types,
            nodes::simplifications,
            shapes::ranks,
            values::data,
        ];
        // Data takes the most steps, and fewer once the tensors are small.
        self.settle(&passes[..passes.len() - 1]);
        self.settle(&passes);
    }

    fn settle(&mut self, passes: &[Pass]) {
        while passes.iter().fold(false, |progress, pass| self.exhaust(*pass) | progress) {}
    }

    fn exhaust(&mut self, pass: Pass) -> bool {
        let mut progress = false;
        // Edits before the one that worked have just failed, so the search goes on from there.
        let mut from = 0;
        while let Some((position, smaller)) = self.first_success(pass, from) {
            (from, self.best, progress) = (position, smaller, true);
        }
        progress
    }

    fn first_success(&mut self, pass: Pass, from: usize) -> Option<(usize, Traced)> {
        let Shrinker { best, still_fails, limit, tried } = self;
        let edits = pass(best).into_iter().enumerate().skip(from);
        edits.take_while(|_| !limit.has_expired()).find_map(|(position, edit)| {
            let mut case = best.case.clone();
            edit(&mut case)?;
            // The reference is sent nonsense here that no generator would make.
            let smaller = catch_panic(|| best.revise(case)).ok()??;
            let is_new = tried.insert(fingerprint(&smaller.case));
            (is_new && smaller.is_as_tame_as(best) && still_fails(&smaller.case))
                .then_some((position, smaller))
        })
    }
}

fn fingerprint(case: &Case) -> u64 {
    FxBuildHasher.hash_one((onnx::encode(&case.model), &case.runs))
}
