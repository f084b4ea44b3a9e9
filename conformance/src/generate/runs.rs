//! Further runs of a finished graph: new data, and new shapes and parameters where it allows.
//!
//! No generator knows which of its sizes are free. A run with other sizes is found by making the
//! same choices again with some sizes replaced, and is kept if that leads to the same model.

use itertools::Itertools;
use tensorproof_ir::{Dim, Tensor, ValueInfo};

use super::draft::{Draft, Finished, Variation};
use crate::{Case, Law};

/// Repeats a draft's choices.
type Replay<'a> = &'a dyn Fn(Variation) -> (Draft, Option<Finished>);

/// Elements of input past which a case is run once, unless its law is about runs.
const LARGE: usize = 2000;

/// The case for a finished draft, with its runs and its declarations.
pub(super) fn case(law: Law, g: &Draft, finished: Finished, replay: Replay) -> Case {
    let mut runs = vec![g.feeds(&finished, 0)];
    let elements: usize = runs[0].iter().map(Tensor::count).sum();
    // The number of further runs, and the percentage of them that try for other shapes.
    let (more, varied) = match law {
        Law::SameAsFreshPlan => (g.size(2..=4), 90),
        Law::Allowed if elements <= LARGE => {
            // Some runtimes tune or compile a model only once it has run several times.
            let many = usize::from(elements < LARGE / 8);
            let once = if g.standard_only { 6 } else { 24 };
            (g.weighted(&[(once, 0), (10, 1), (5, 2), (many, g.size(4..=9))]), 60)
        }
        _ => (0, 0),
    };
    for run in (1..=more as u64).filter(|_| elements > 0) {
        let varies = g.chance(varied) && !g.pinned.get() && run < 5;
        let feeds = varies.then(|| varied_feeds(g, &finished, replay, &runs[0], run)).flatten();
        runs.push(feeds.unwrap_or_else(|| g.feeds(&finished, run)));
    }
    if runs.len() > 1 && g.chance(12) {
        runs.push(runs[0].clone());
    }

    let names = g.input_names(&finished);
    let mut model = finished.model;
    model.graph.inputs = declare_inputs(g, names, &runs, law != Law::Refused && g.chance(22));
    if g.standard_only {
        g.declare_outputs(&mut model.graph);
    }
    Case { model, runs }
}

/// Inputs for run number `run` with other sizes or parameters than the `first`, if a few tries
/// find some that the same model takes.
fn varied_feeds(
    g: &Draft,
    finished: &Finished,
    replay: Replay,
    first: &[Tensor],
    run: u64,
) -> Option<Vec<Tensor>> {
    let kind = |feed: &Tensor| (feed.dtype(), feed.shape().len());
    let (mut kept, mut feeds) = (Variation { sizes: g.sizes.borrow().clone(), salt: 0 }, None);
    for _ in 0..if g.standard_only { 5 } else { 3 } {
        let variation = vary(g, kept.clone());
        let (other, again) = replay(variation.clone());
        let Some(again) = again.filter(|again| again.model == finished.model) else { continue };
        let others = other.feeds(&again, run);
        if others.iter().map(kind).eq(first.iter().map(kind)) {
            (kept, feeds) = (variation, Some(others));
            // Another runtime's model has several samples, and so more to vary.
            if !g.standard_only {
                break;
            }
        }
    }
    feeds
}

/// Changes the fed parameters, or one or two of the sizes.
fn vary(g: &Draft, Variation { mut sizes, salt }: Variation) -> Variation {
    if sizes.is_empty() || salt == 0 && g.feeds_parameters() && g.chance(70) {
        return Variation { sizes, salt: g.bits() };
    }
    let (anywhere, other) = (g.below(sizes.len()), g.below(sizes.len()));
    let at = g.weighted(&[(3, anywhere), (1, 0)]);
    let size = sizes[at];
    match g.below(10) {
        // The same number of elements in another shape.
        0..3 => sizes.swap(at, other),
        3..6 => sizes[at] = size + g.size(1..=3),
        6..9 => sizes[at] = g.size(1..=size.max(2) - 1),
        _ => sizes[at] = g.pick(&[0, 1, 2 * size]),
    }
    Variation { sizes, salt }
}

/// Dimensions that change from run to run are symbolic, and share a name if they change alike.
/// If `loose`, some of those that never change are left unknown.
fn declare_inputs(
    g: &Draft,
    names: Vec<String>,
    runs: &[Vec<Tensor>],
    loose: bool,
) -> Vec<ValueInfo> {
    let mut histories: Vec<Vec<usize>> = Vec::new();
    let mut declare = |(at, name): (usize, String)| {
        let first = &runs[0][at];
        let dim = |axis: usize| {
            let history = runs.iter().map(|run| run[at].shape()[axis]).collect_vec();
            if history.iter().all_equal() {
                // A fed shape must keep a known length, or its result has no known rank.
                let is_free = loose && first.shape().len() > 1 && g.chance(60);
                return if is_free { Dim::Unknown } else { Dim::Fixed(history[0]) };
            }
            let symbol = histories.iter().position(|seen| *seen == history).unwrap_or_else(|| {
                histories.push(history);
                histories.len() - 1
            });
            Dim::Symbolic(format!("n{symbol}"))
        };
        let shape = Some((0..first.shape().len()).map(dim).collect());
        ValueInfo { dtype: Some(first.dtype()), shape, ..ValueInfo::untyped(name) }
    };
    names.into_iter().enumerate().map(&mut declare).collect()
}
