//! Judging runs of nodes with their inner values hidden, so that the backend may fuse them.
//!
//! The exposed values have been judged already, so a span that gives the same again needs no
//! reference. One that drifts from them is narrowed until its bounds mean something.

use std::ops::Range;

use tensorproof_ir::{DType, Node, Op, Tensor};
use tensorproof_reference as reference;
use tensorproof_reference::codec::{self, Format};

use super::{Subject, origin};
use crate::backend::{self, Failure, Kind};
use crate::finding::{Counterexample, Finding};
use crate::{Case, Verdict};

/// Nodes in a window. Windows overlap by half, so any run of half as many lies within one.
const WINDOW: usize = 24;

/// Drift, in ULPs, that reordering a few sums causes. Less is not worth the reference's time.
const REORDERING: f64 = 32.0;

/// How many times the drift between two legal runs a third may show.
const LUCK: f64 = 32.0;

/// `outputs` are the backend's for the model as it stands.
pub(super) fn judge_all(subject: &mut Subject, outputs: &[Tensor]) {
    let count = subject.model().graph.nodes.len();
    // The nodes before this one lie in a span that has been judged, or before one.
    let mut settled = 0;
    for start in (0..count).step_by(WINDOW / 2).take_while(|_| !backend::is_interrupted()) {
        let mut window = start.max(settled)..count.min(start + WINDOW);
        let moves = |subject: &mut Subject, piece: &Case| drifts(subject, piece, REORDERING);
        while subject.piece(window.clone()).is_some_and(|piece| moves(subject, &piece)) {
            let span = subject.narrow(window.clone(), &moves);
            (settled, window.start) = (span.end, span.end);
            judge_span(subject, span);
        }
    }
    if subject.tracker().len() == 0 {
        judge_whole(subject, outputs);
    }
}

/// Catches what no window holds. Lacking a bound, it measures how far two legal runs drift apart:
/// the backend's exposed one, and the reference's when it rounds at every step.
fn judge_whole(subject: &mut Subject, outputs: &[Tensor]) {
    let whole = subject.whole.case.clone();
    let fused = drift(subject, &whole, outputs);
    if fused <= REORDERING || backend::is_interrupted() {
        return;
    }
    let Ok(rounded) = reference::run(&whole.model, &whole.runs[0]) else { return };
    let usual = drift(subject, &whole, &rounded).max(1.0);
    if fused <= LUCK * usual {
        return;
    }
    let all = 0..whole.model.graph.nodes.len();
    let span = subject.narrow(all, &|subject, piece| drifts(subject, piece, LUCK * usual));
    // After a rounding or a comparison, the least legal difference can grow to any size.
    if judge_span(subject, span.clone()) || whole.model.graph.nodes.iter().any(is_discontinuous) {
        return;
    }
    let trial = subject.whole.with_case(subject.piece(span).unwrap_or(whole));
    let message = format!(
        "the outputs move by {fused:.0} ULPs when no inner value is exposed; rounding explains {usual:.0}"
    );
    let (origin, failure) = (origin(&trial), Failure::new(Kind::Wrong, message));
    let finding = Finding::new(origin, Counterexample::new(subject.judge, trial, failure));
    subject.tracker().record(finding);
}

/// Whether the span breaks its bounds, in which case it becomes a finding.
fn judge_span(subject: &mut Subject, span: Range<usize>) -> bool {
    let Some(trial) = subject.piece(span).map(|piece| subject.whole.with_case(piece)) else {
        return false;
    };
    match subject.judge.verdict(&trial) {
        Verdict::Failed(failure) if failure.kind == Kind::Wrong => {
            subject.investigate(trial, failure);
            true
        }
        _ => false,
    }
}

/// Whether the backend runs `piece`, and ends more than `ulps` from its exposed values.
fn drifts(subject: &mut Subject, piece: &Case, ulps: f64) -> bool {
    subject.run(piece).is_ok_and(|outputs| drift(subject, piece, &outputs) > ulps)
}

/// The furthest that `outputs` of `case` lie from the exposed values.
fn drift(subject: &Subject, case: &Case, outputs: &[Tensor]) -> f64 {
    let exposed = case.model.graph.outputs.iter().map(|output| &subject.values[&output.name]);
    exposed.zip(outputs).map(|(a, b)| distance(a, b)).fold(0.0, f64::max)
}

/// The largest difference between two tensors, in ULPs of the first one's largest element.
fn distance(a: &Tensor, b: &Tensor) -> f64 {
    let format = match Format::of(a.dtype()) {
        _ if a == b => return 0.0,
        Some(format) if a.ty() == b.ty() => format,
        _ => return f64::INFINITY,
    };
    let largest =
        codec::values(a).filter(|value| value.is_finite()).map(f64::abs).fold(0.0, f64::max);
    let difference = |(a, b): (f64, f64)| match (a - b).abs() {
        _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        difference if difference.is_nan() => f64::INFINITY,
        difference => difference,
    };
    codec::values(a).zip(codec::values(b)).map(difference).fold(0.0, f64::max) / format.ulp(largest)
}

/// Whether a tiny change of an operand can make the result jump.
fn is_discontinuous(node: &Node) -> bool {
    use Op::*;
    #[rustfmt::skip]
    const STEPS: &[Op] = &[
        ArgMax, ArgMin, CastLike, Ceil, DynamicQuantizeLinear, Equal, Floor, Greater,
        GreaterOrEqual, Hardmax, IsInf, Less, LessOrEqual, Mod, NonZero, QLinearConv, QLinearMatMul,
        QuantizeLinear, Round, Shrink, Sign, ThresholdedRelu, TopK,
    ];
    match node.op {
        Cast => node.dtype("to").ok().flatten() != Some(DType::F32),
        GridSample => node.string("mode") == Some("nearest"),
        op => STEPS.contains(&op),
    }
}
