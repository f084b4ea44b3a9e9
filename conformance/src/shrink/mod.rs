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
use std::mem;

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

impl Stage {
    /// Lists of passes. Each is gone round until none of its passes gets any further.
    fn rounds(self) -> &'static [&'static [Pass]] {
        const ALL: &[Pass] = &[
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
        const BUT_DATA: &[Pass] = ALL.split_at(ALL.len() - 1).0;
        match self {
            Stage::Isolate => &[&[nodes::runs, nodes::cuts, attributes::omissions]],
            Stage::Operands => &[&[shapes::crops, values::data]],
            Stage::Finish => &[BUT_DATA, ALL],
        }
    }
}

/// Offers ever simpler cases to `still_fails`, and goes on from each one that it says yes to.
/// `start` is a case that fails. Shrinking stops when `limit` expires.
pub(crate) fn shrink(
    start: Traced,
    stage: Stage,
    limit: Limit,
    still_fails: &mut dyn FnMut(&Case) -> bool,
) {
    Shrinker::of(start, stage, limit).finish(still_fails);
}

/// A valid case on its way down, a step at a time.
pub struct Shrinker {
    best: Traced,
    /// The simpler case that awaits a verdict.
    proposal: Option<Traced>,
    /// What is left to do: the current list of passes comes first.
    rounds: &'static [&'static [Pass]],
    /// The current pass of that list, and the edit of it to go on from.
    pass: usize,
    edit: usize,
    /// Whether an edit has worked in this time round the list.
    has_progressed: bool,
    tried: FxHashSet<u64>,
    limit: Limit,
}

impl Shrinker {
    /// Starts from `case`, unless the reference refuses it.
    pub fn new(case: Case) -> Option<Shrinker> {
        Some(Shrinker::of(Traced::new(case)?, Stage::Finish, Limit::default()))
    }

    fn of(best: Traced, stage: Stage, limit: Limit) -> Shrinker {
        let (tried, rounds) = ([fingerprint(&best.case)].into_iter().collect(), stage.rounds());
        let (proposal, pass, edit, has_progressed) = Default::default();
        Shrinker { best, proposal, rounds, pass, edit, has_progressed, tried, limit }
    }

    /// The case that awaits a verdict, or else the simplest that was accepted.
    pub fn current(&self) -> &Case {
        &self.proposal.as_ref().unwrap_or(&self.best).case
    }

    /// Drops the waiting case, if there is one, and says whether it has found another.
    pub fn propose(&mut self) -> bool {
        self.proposal = None;
        while let [passes, later @ ..] = self.rounds {
            if let Some(&pass) = passes.get(self.pass) {
                if let Some((edit, smaller)) = self.next_edit(pass) {
                    (self.edit, self.proposal) = (edit + 1, Some(smaller));
                    return true;
                }
                (self.pass, self.edit) = (self.pass + 1, 0);
            } else {
                self.pass = 0;
                if !mem::take(&mut self.has_progressed) {
                    self.rounds = later;
                }
            }
        }
        false
    }

    /// Goes on from the waiting case, which still fails.
    pub fn accept(&mut self) {
        if let Some(smaller) = self.proposal.take() {
            // Edits before the one that worked have just failed, so the search resumes at its place.
            (self.best, self.edit, self.has_progressed) = (smaller, self.edit - 1, true);
        }
    }

    /// The simplest case that can be found for which `still_fails` holds.
    pub fn finish(mut self, mut still_fails: impl FnMut(&Case) -> bool) -> Case {
        while self.propose() {
            if still_fails(self.current()) {
                self.accept();
            }
        }
        self.best.case
    }

    /// The next edit of `pass` that gives a new valid case, and that case.
    fn next_edit(&mut self, pass: Pass) -> Option<(usize, Traced)> {
        let Shrinker { best, limit, tried, .. } = self;
        let edits = pass(best).into_iter().enumerate().skip(self.edit);
        edits.take_while(|_| !limit.has_expired()).find_map(|(position, edit)| {
            let mut case = best.case.clone();
            edit(&mut case)?;
            // The reference is sent nonsense here that no generator would make.
            let smaller = catch_panic(|| best.revise(case)).ok()??;
            let is_new = tried.insert(fingerprint(&smaller.case));
            (is_new && smaller.is_as_tame_as(best)).then_some((position, smaller))
        })
    }
}

fn fingerprint(case: &Case) -> u64 {
    FxBuildHasher.hash_one((onnx::encode(&case.model), &case.runs))
}
