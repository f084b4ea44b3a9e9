//! Judging each node on the operands that the backend had.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use itertools::Itertools;
use tensorproof_ir::{Graph, Model, Node, ValueInfo};
use tensorproof_reference::{Interpreter, Profile};

use super::Subject;
use crate::backend::{self, Failure, Kind};
use crate::case::cut::Values;
use crate::report::{Outcome, Report};
use crate::threads::{cores, in_parallel};
use crate::{Evidence, Verdict, compare};

/// How many nodes back a runtime may have carried more precision than it showed.
const CARRY: usize = 3;

pub(super) fn judge_each(subject: &mut Subject, report: &mut Report) {
    let profile = subject.judge.profile_for(&subject.whole.settings);
    let (model, values, next) = (subject.model(), &subject.values, AtomicUsize::new(0));
    let work = |_| {
        let positions = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        let positions =
            positions.take_while(|&p| p < model.graph.nodes.len() && !backend::is_interrupted());
        positions.map(|p| (p, verdict(model, values, &profile, &[p]))).collect_vec()
    };
    let verdicts = in_parallel(0..cores(), work).flatten().sorted_by_key(|(position, _)| *position);
    for (position, verdict) in verdicts {
        let outcome = match verdict {
            Verdict::Passed(evidence) => Outcome::Passed(evidence),
            Verdict::Undecided(_) => Outcome::SKIPPED,
            Verdict::Failed(failure) => confirm(subject, &profile, position, failure),
        };
        let node = &subject.model().graph.nodes[position];
        let dtype = node.results().next().map(|name| subject.values[name].dtype());
        report.count(node.label().into(), dtype.map(|dtype| (node.op, dtype)), outcome);
    }
}

/// A node that seems wrong is wrong if it is so alone, or if no account of its operands fits.
fn confirm(subject: &mut Subject, profile: &Profile, position: usize, seen: Failure) -> Outcome {
    let Some(alone) = subject.piece([position]).map(|piece| subject.whole.with_case(piece)) else {
        return Outcome::SKIPPED;
    };
    let mut failure = match subject.judge.verdict(&alone) {
        Verdict::Failed(failure) if failure.kind == Kind::Wrong => failure,
        _ => match excuse(subject, profile, position) {
            Some(evidence) => return Outcome::Passed(evidence),
            None => seen,
        },
    };
    // A piece lacks any result that nothing uses, so its outputs may be numbered otherwise.
    let graph = &alone.case.model.graph;
    failure.output =
        failure.output.filter(|_| graph.outputs.len() == graph.nodes[0].results().count());
    let outcome = Outcome::of(&failure);
    subject.investigate(alone, failure);
    outcome
}

/// The pass that a node earns if its operands are not the exposed values, but anything that the
/// few layers before it may give.
fn excuse(subject: &Subject, profile: &Profile, position: usize) -> Option<Evidence> {
    let (model, mut cone) = (subject.model(), BTreeSet::from([position]));
    (0..CARRY).find_map(|_| {
        cone.extend(makers(&model.graph, &cone));
        match verdict(model, &subject.values, profile, &cone.iter().copied().collect_vec()) {
            Verdict::Passed(evidence) => Some(evidence),
            _ => None,
        }
    })
}

/// The nodes that make the operands of those at `positions`.
fn makers(graph: &Graph, positions: &BTreeSet<usize>) -> Vec<usize> {
    let used = positions.iter().flat_map(|&position| graph.nodes[position].uses()).collect_vec();
    graph.nodes.iter().positions(|node| node.results().any(|name| used.contains(&name))).collect()
}

/// Judges the backend's results of the last node at `positions`, from its values before them all.
fn verdict(model: &Model, values: &Values, profile: &Profile, positions: &[usize]) -> Verdict {
    let nodes: Vec<&Node> =
        positions.iter().map(|&position| &model.graph.nodes[position]).collect();
    let mut interpreter = Interpreter::new(model.opset, profile);
    for name in nodes.iter().flat_map(|node| node.uses()) {
        interpreter.insert(name, values[name].clone());
    }
    if let Err(error) = nodes.iter().try_for_each(|node| interpreter.eval(node)) {
        return Verdict::Undecided(error);
    }
    let names = || nodes.last().into_iter().flat_map(|node| node.results());
    let graph = Graph { outputs: names().map(ValueInfo::untyped).collect(), ..Graph::default() };
    let expected = [names().filter_map(|name| interpreter.allowed(name)).collect()];
    let actual = [names().map(|name| values[name].clone()).collect()];
    compare(&graph, &expected, &actual).map_or_else(Verdict::Failed, Verdict::Passed)
}
