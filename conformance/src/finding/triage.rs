//! Whether a failure is the backend's fault.
//!
//! A wrong answer, a crash or a hang always is. But runtimes raise all manner of errors for what
//! they merely lack, so an error counts only if the backend itself shows that it can do the job.

use tensorproof_ir::{DType, Dim, Graph, Node, Op, Tensor};

use crate::backend::{Failure, Kind, Knob, Settings, Symptom};
use crate::case::{Boundary, Traced, have_fixed_shapes};
use crate::{Case, Judge, Law, Trial, Verdict};

/// What a failure says about the backend.
pub(crate) enum Triage {
    /// It is at fault, and this is worth a finding.
    Fault(Failure),
    /// It may merely lack something.
    Gap(Failure),
}

/// Sorts the `failure` of `trial`, which may take further runs.
pub(crate) fn triage(judge: &mut Judge, trial: &Trial, failure: Failure) -> Triage {
    let is_fault = match failure.kind {
        Kind::Wrong | Kind::Crashed | Kind::TimedOut => return Triage::Fault(failure),
        Kind::Skipped => false,
        _ if failure.symptom == Symptom::LacksOpset => false,
        _ if trial.law == Law::Refused => false,
        Kind::Unsupported => runs_unoptimised(judge, trial),
        Kind::Refused => {
            judge.strict
                || runs_unoptimised(judge, trial)
                || each_run_works(judge, trial)
                || each_node_works(judge, trial)
        }
    };
    match is_fault {
        // Whatever its words, the backend did not lack what it has just shown that it can do.
        true => Triage::Fault(Failure { kind: Kind::Refused, ..failure }),
        false => Triage::Gap(failure),
    }
}

/// Runs `trial`, and gives its failure if that is a fault of the given kind.
pub(super) fn provoke(judge: &mut Judge, trial: &Trial, kind: Kind) -> Option<Failure> {
    let Verdict::Failed(failure) = judge.verdict(trial) else { return None };
    let could_be =
        failure.kind == kind || (kind, failure.kind) == (Kind::Refused, Kind::Unsupported);
    match could_be.then(|| triage(judge, trial, failure))? {
        Triage::Fault(failure) => Some(failure),
        Triage::Gap(_) => None,
    }
}

/// The trial's settings with optimisation off, if that is possible and would be a change.
pub(super) fn unoptimised(judge: &Judge, trial: &Trial) -> Option<Settings> {
    let knob = judge.backend.description().knob(Knob::OPTIMISATION)?;
    Some(knob.set(&trial.settings, &knob.values[0])).filter(|plain| *plain != trial.settings)
}

fn runs_unoptimised(judge: &mut Judge, trial: &Trial) -> bool {
    unoptimised(judge, trial).is_some_and(|plain| judge.run(&trial.case, &plain).is_ok())
}

fn each_run_works(judge: &mut Judge, Trial { case, settings, .. }: &Trial) -> bool {
    case.runs.len() > 1 && case.single_runs().all(|alone| judge.run(&alone, settings).is_ok())
}

/// Whether the nodes fail together and work apart. Each is asked at least as much alone as it was
/// in the graph: what was computed is fed, and shapes that were unknown stay unknown.
fn each_node_works(judge: &mut Judge, trial: &Trial) -> bool {
    let all: Vec<usize> = (0..trial.case.model.graph.nodes.len()).collect();
    let Some(traced) = (all.len() > 1).then(|| Traced::new(trial.case.clone())).flatten() else {
        return false;
    };
    let is_dynamic = has_unknown_shapes(&traced);
    let alone = |node| {
        let piece = traced.piece(&[node], Boundary::Inputs)?;
        Some(if is_dynamic { without_computed_shapes(piece, traced.graph()) } else { piece })
    };
    let mut works = |piece| matches!(judge.verdict(&trial.with_case(piece)), Verdict::Passed(_));
    all.iter().all(|&node| alone(node).is_some_and(&mut works))
        && traced.piece(&all, Boundary::Inputs).is_some_and(|together| !works(together))
}

/// `piece`, with no sizes declared for the inputs that were computed in the `whole` graph.
fn without_computed_shapes(mut piece: Case, whole: &Graph) -> Case {
    for input in piece.model.graph.inputs.iter_mut().filter(|it| !whole.inputs.contains(it)) {
        input.shape.iter_mut().for_each(|dims| dims.fill(Dim::Unknown));
    }
    piece
}

/// Whether some shape cannot be known until the graph runs.
fn has_unknown_shapes(traced: &Traced) -> bool {
    let graph = traced.graph();
    // A short list of numbers that is not constant may be a shape, some axes or some scales.
    let may_steer = |node: &Node, name: &String| {
        let takes_floats = matches!(node.op, Op::OneHot | Op::Resize | Op::Upsample);
        let is_list = |list: &Tensor| {
            list.shape().len() <= 1
                && (takes_floats || matches!(list.dtype(), DType::I32 | DType::I64))
        };
        !graph.constants.contains_key(name) && traced.values[0].get(name).is_some_and(is_list)
    };
    !have_fixed_shapes(&graph.inputs)
        || graph.nodes.iter().any(|node| {
            matches!(
                node.op,
                Op::NonZero
                    | Op::Compress
                    | Op::Range
                    | Op::If
                    | Op::Loop
                    | Op::NonMaxSuppression
                    | Op::Unique
            ) || node.inputs.iter().any(|name| may_steer(node, name))
        })
}
