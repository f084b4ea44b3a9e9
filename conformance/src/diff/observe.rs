//! Getting every value of a model from the backend, a slice of nodes at a time.

use std::ops::Range;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorproof_ir::{Dim, Op};

use super::flow::Span;
use super::piece::Piece;
use super::subject::{Shown, Subject};
use crate::backend::{Failure, Kind, Outputs, Symptom};
use crate::case::cut::Values;

/// The most nodes in a slice.
const SLICE_NODES: usize = 128;

/// About the most bytes of results in a slice.
const SLICE_BYTES: usize = 1 << 26;

/// How often a slice is run, so that a race has a chance to show.
const REPEATS: usize = 3;

/// The most nodes that are run again for the sake of an operand that the backend would not give.
const DETOUR: usize = 64;

/// What the backend made of some nodes.
#[derive(Default)]
pub(super) struct Observation {
    /// The values of each further run that differs from the first.
    pub(super) reruns: Vec<Values>,
    /// The nodes that gave no results, even alone.
    pub(super) failures: Vec<(usize, Failure)>,
}

impl Subject<'_> {
    /// The nodes from `start` on that are run together. They are of one graph, and a node with subgraphs is alone.
    pub(super) fn slice_from(&self, start: usize) -> Range<usize> {
        // Types are yet to be learnt, so a result is taken to be as large as its largest operand.
        let (mut guesses, mut total) = (FxHashMap::<&str, usize>::default(), 0);
        let fits = |&position: &usize| {
            let node = self.node(position);
            let size =
                |name| self.types.get(name).map(|it| it.byte_len()).or(guesses.get(name).copied());
            let guess = node.uses().filter_map(size).max().unwrap_or(0);
            let is_size = matches!(node.op, Op::Shape | Op::Size);
            guesses.extend(node.results().map(|name| (name, if is_size { 0 } else { guess })));
            total += guess;
            node.subgraphs().next().is_none()
                && self.flow.scope(position) == self.flow.scope(start)
                && total <= SLICE_BYTES
        };
        let count = (start..self.flow.nodes().len()).take(SLICE_NODES).take_while(fits).count();
        start..start + count.max(1)
    }

    /// Learns the results of the nodes in `slice`. If they fail together, they are run in halves.
    /// It stops at a lone node that fails in a way that `is_fatal`.
    pub(super) fn observe(
        &mut self,
        slice: Range<usize>,
        is_fatal: &dyn Fn(&Failure) -> bool,
    ) -> Observation {
        let (mut seen, mut waiting) = (Observation::default(), vec![slice]);
        while let Some(Range { start, end }) = waiting.pop() {
            match self.expose(&(start..end).collect()) {
                Ok(mut runs) => {
                    let first = runs.remove(0);
                    first.iter().for_each(|(name, tensor)| self.learn(name, tensor));
                    seen.reruns.extend(runs.into_iter().filter(|run| *run != first));
                }
                Err(failure) if failure.symptom == Symptom::Expired || self.judge.is_down() => {
                    break;
                }
                Err(_) if end - start > 1 => {
                    waiting.extend([start.midpoint(end)..end, start..start.midpoint(end)]);
                }
                Err(failure) => {
                    waiting.retain(|_| !is_fatal(&failure));
                    seen.failures.push((start, failure));
                }
            }
        }
        seen
    }

    /// The results of the nodes of `span` in each of several runs.
    fn expose(&mut self, span: &Span) -> Result<Vec<Values>, Failure> {
        let is_near = self.closure(span, &self.values).len() <= span.len() + DETOUR;
        let Some(piece) = self.piece(span, Shown::All).filter(|_| is_near) else {
            return Err(Failure::new(Kind::Skipped, "it cannot be run alone"));
        };
        let piece = piece.repeated(REPEATS);
        let outputs = self.run_untyped(&piece)?;
        let named = |run: &Vec<_>| piece.named(run).map(|(a, b)| (a.clone(), b.clone())).collect();
        Ok(outputs.iter().map(named).collect_vec())
    }

    /// Runs a piece whose outputs' types are for the backend to say. Some backends call ONNX's
    /// checker, which wants them declared, and then the engine's are offered if it has any.
    fn run_untyped(&mut self, piece: &Piece) -> Result<Outputs, Failure> {
        if self.needs_types {
            return self.run(&with_types(piece).unwrap_or(piece.clone()));
        }
        self.run(piece).or_else(|failure| {
            let typed = failure.is_declined().then(|| with_types(piece)).flatten();
            let outputs = typed.and_then(|typed| self.run(&typed).ok()).ok_or(failure)?;
            self.needs_types = true;
            Ok(outputs)
        })
    }
}

fn with_types(piece: &Piece) -> Option<Piece> {
    let (ours, mut typed) = (piece.on_engine()?, piece.clone());
    for (output, tensor) in typed.case.model.graph.outputs.iter_mut().zip(ours) {
        output.dtype = Some(tensor.dtype());
        output.shape = Some(vec![Dim::Unknown; tensor.shape().len()]);
    }
    Some(typed)
}
