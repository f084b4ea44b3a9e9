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

/// How far to go.
#[derive(Clone, Copy)]
pub(crate) enum Stage {
    /// Removes the runs, nodes and attributes that play no part, which says roughly what is at
    /// fault in few steps.
    Isolate,
    /// Shrinks everything.
    Finish,
    /// Shrinks the sizes and elements of inputs and constants, and leaves the nodes.
    Operands,
}

/// Offers ever simpler cases to `still_fails`, and goes on from each one that it says yes to.
/// `start` is a case that fails. Shrinking stops when `limit` expires.
pub(crate) fn shrink(
    start: Traced,
    stage: Stage,
    limit: Limit,
    still_fails: &mut dyn FnMut(&Case) -> bool,
) {
    const ALL: [Pass; 10] = [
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
    let tried = [fingerprint(&start.case)].into_iter().collect();
    let mut shrinker = Shrinker { best: start, still_fails, limit, tried };
    match stage {
        Stage::Isolate => shrinker.settle(&[nodes::runs, nodes::cuts, attributes::omissions]),
        Stage::Operands => shrinker.settle(&[shapes::crops, values::data]),
        Stage::Finish => {
            // Data takes the most steps, and fewer once the tensors are small.
            shrinker.settle(&ALL[..ALL.len() - 1]);
            shrinker.settle(&ALL);
        }
    }
}

/// A case on its way down.
struct Shrinker<'a> {
    best: Traced,
    still_fails: &'a mut dyn FnMut(&Case) -> bool,
    limit: Limit,
    tried: FxHashSet<u64>,
}

impl Shrinker<'_> {
    /// Goes round `passes` until none of them gets any further.
    fn settle(&mut self, passes: &[Pass]) {
        while passes.iter().fold(false, |progress, pass| self.exhaust(*pass) | progress) {}
    }

    /// Applies each edit of `pass` that works, and says whether there was one.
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
