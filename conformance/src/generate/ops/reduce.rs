//! Reductions, scans and ranking.

use tensorproof_ir::Op;

use super::data::{LOGITS, ordered};
use crate::generate::draft::Fill::{self, *};
use crate::generate::draft::{Generated, Value, ensure};

#[rustfmt::skip]
fn data_for(op: Op, x: Value) -> &'static [(usize, Fill)] {
    match (op, x.dtype().is_float()) {
        // A fault in the tail of a long axis shows only if the element that is sought lies there,
        // or is tied with one that does.
        (Op::ArgMax | Op::ArgMin, _) if x.draft.is_long() && x.draft.chance(35) => &[(1, Dyadic)],
        (Op::ReduceMax | Op::ArgMax, _) if x.draft.is_long() => {
            &[(8, Rising), (2, Falling), (2, Smooth), (1, Close), (1, Ties)]
        }
        (Op::ReduceMin | Op::ArgMin, _) if x.draft.is_long() => {
            &[(8, Falling), (2, Rising), (2, Smooth), (1, Close), (1, Ties)]
        }
        (Op::ReduceMax | Op::ReduceMin | Op::ArgMax | Op::ArgMin, _) => ordered(x),
        (Op::ReduceProd | Op::CumProd, _) => &[(8, Factors), (1, Spiked), (1, Within(0.75, 1.3))],
        (Op::ReduceLogSum, _) => &[(3, Within(0.0, 4.0)), (1, Whole(0, 8)), (1, Dyadic)],
        (Op::ReduceLogSumExp | Op::LogCumSumExp, true) => LOGITS,
        (Op::ReduceLogSumExp, false) => &[(1, Dyadic)],
        (Op::ReduceL2 | Op::ReduceSumSquare, false) => &[(2, Dyadic), (1, Smooth)],
        (_, false) => &[(3, Dyadic), (5, Large), (2, Offset), (1, Negative)],
        (_, true) => &[
            (9, Dyadic), (6, Smooth), (2, Spiked), (1, Offset), (1, Wide), (1, Small), (1, Negative),
        ],
    }
}

pub(super) fn reduce(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape = x.prefer(data_for(op, x)).shape()?;
    let rank = shape.len();
    let mut axes = g.axes(rank);
    if rank > 0 && g.chance(if g.is_long() { 80 } else { 30 }) {
        axes = vec![g.busy_axis(&shape)];
    }
    let has_noop = g.has(op, "noop_with_empty_axes");
    let listed = match g.below(20) {
        2..6 if has_noop => Some(Vec::new()),
        3.. if rank > 0 => Some(g.spell_axes(&axes, rank)),
        _ => None,
    };
    let is_listed = listed.as_ref().is_some_and(|axes| !axes.is_empty());
    let reduces_nothing = (0..rank).any(|at| shape[at] == 0 && (!is_listed || axes.contains(&at)));
    let has_identity = match op {
        Op::ReduceMean => false,
        Op::ReduceLogSum | Op::ReduceLogSumExp => x.dtype().is_float() && g.opset >= 18,
        Op::ReduceMax | Op::ReduceMin => g.opset >= 18,
        _ => true,
    };
    ensure(has_identity || !reduces_nothing)?;
    let node = g.node(op, [x]).list("axes", listed).flag("keepdims").flag("noop_with_empty_axes");
    Some(node.output())
}

pub(super) fn arg_extreme(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(data_for(op, x)).ranked(1..=6)?);
    let axis = g.busy_axis(&shape);
    ensure(shape[axis] > 0)?;
    let node = g.node(op, [x]).axis(axis, shape.len(), 0);
    Some(node.flag("keepdims").flag("select_last_index").output())
}

pub(super) fn scan(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(data_for(op, x)).ranked(1..=5)?);
    let (axis, rank) = (g.busy_axis(&shape), shape.len());
    if op == Op::LogCumSumExp {
        return Some(g.node(op, [x]).axis(axis, rank, 0).output());
    }
    let run = g.per_run();
    let axis = if run.chance(30) { run.below(rank) } else { axis };
    let axis = g.integers(g.index_dtype(op, 1), &[], &[g.spell_axis(axis, rank)]);
    Some(g.node(op, [x, axis]).flag("exclusive").flag("reverse").output())
}

pub(super) fn top_k(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(ordered(x)).ranked(1..=4)?);
    let axis = g.busy_axis(&shape);
    let (size, run) = (shape[axis], g.per_run());
    ensure(size > 0)?;
    let k = run.pick(&[1, size, run.size(1..=size), run.size(1..=size), run.size(1..=size.min(8))]);
    let node = g.node(op, [x]).axis(axis, shape.len(), -1).flag("largest");
    let node = if g.opset < 10 { node.with("k", k as i64) } else { node.list("K", vec![k as i64]) };
    // With `sorted` cleared the order is free, which leaves nothing to check past one element.
    Some(if k == 1 { node.flag("sorted") } else { node.maybe("sorted", 1) }.outputs(2)[0])
}
