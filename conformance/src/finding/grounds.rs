//! Whether a failure is the backend's fault.
//!
//! A wrong answer, a crash or a hang always is. But runtimes raise all manner of errors for what
//! they merely lack, so an error counts only if the backend itself shows that it can do the job.

use tensorproof_ir::{DType, Dim, Node, Op, Tensor};

use crate::backend::{Failure, Kind, Knob, Settings};
use crate::case::{Boundary, Traced, have_fixed_shapes};
use crate::{Judge, Law, Trial, Verdict};

/// `Ok` if `failure` of `trial` is a finding, and `Err` if it is only a gap in the backend.
pub(crate) fn indict(
    judge: &mut Judge,
    trial: &Trial,
    failure: Failure,
) -> Result<Failure, Failure> {
    let is_fault = match failure.kind {
        Kind::Wrong | Kind::Crashed | Kind::TimedOut => return Ok(failure),
        Kind::Skipped => false,
        _ if trial.law == Law::Refused => false,
        Kind::Unsupported => runs_unoptimised(judge, trial),
        Kind::Refused => {
            judge.strict
                || runs_unoptimised(judge, trial)
                || each_run_works(judge, trial)
                || each_node_works(judge, trial)
        }
    };
    if is_fault { Ok(Failure { kind: Kind::Refused, ..failure }) } else { Err(failure) }
}

/// Runs `trial`, and gives its failure if that is a finding of the given kind.
pub(super) fn fault(judge: &mut Judge, trial: &Trial, kind: Kind) -> Option<Failure> {
    let Verdict::Failed(failure) = judge.verdict(trial) else { return None };
    let could_be =
        failure.kind == kind || (kind, failure.kind) == (Kind::Refused, Kind::Unsupported);
    could_be.then(|| indict(judge, trial, failure).ok())?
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
    let mut works = |positions: &[usize], forget_shapes: bool| {
        let mut piece = traced.piece(positions, Boundary::Inputs)?;
        let inputs = piece.model.graph.inputs.iter_mut().filter(|_| forget_shapes);
        let computed = inputs.filter(|input| !traced.graph().inputs.contains(input));
        computed
            .flat_map(|input| input.shape.iter_mut().flatten())
            .for_each(|dim| *dim = Dim::Unknown);
        Some(matches!(judge.verdict(&trial.with_case(piece)), Verdict::Passed(_)))
    };
    all.iter().all(|&node| works(&[node], is_dynamic) == Some(true))
        && works(&all, false) == Some(false)
}

/// Whether some shape cannot be known until the graph runs.
fn has_unknown_shapes(traced: &Traced) -> bool {
    let graph = traced.graph();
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
            matches!(node.op, Op::NonZero | Op::Compress | Op::Range | Op::If)
                || node.inputs.iter().any(|name| may_steer(node, name))
        })
}
