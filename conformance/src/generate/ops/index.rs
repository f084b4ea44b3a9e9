//! Gathering and scattering.

use itertools::Itertools;
use tensorproof_ir::{DType, Op};

use super::data::{DISTINCT, ordered};
use crate::generate::draft::Fill::{self, *};
use crate::generate::draft::{Draft, Generated, Role, Value, ensure, volume};

/// Indices into an axis of `size`, from either end where the opset allows.
fn indices(g: &Draft, size: usize) -> Fill {
    Whole(if g.chance(70) && g.opset >= 11 { -(size as i64) } else { 0 }, size as i64 - 1)
}

pub(super) fn gather(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(DISTINCT).ranked(1..=4)?);
    let axis = g.busy_axis(&shape);
    ensure(shape[axis] > 0)?;
    let count = g.resizable(g.extent(16 * volume(&shape) / shape[axis]));
    let picks = g.weighted(&[
        (4, vec![]),
        (2, vec![1]),
        (8, vec![count]),
        (3, vec![2, count]),
        (2, vec![count, 1, 2]),
        (1, vec![0]),
    ]);
    let picks = g.leaf(Role::Weight, g.index_dtype(op, 1), &picks, indices(g, shape[axis]));
    Some(g.node(op, [x, picks]).axis(axis, shape.len(), 0).output())
}

/// How a scatter combines its updates, with data to suit. Only then may they share a place.
fn reduction(op: Op, x: Value) -> Option<&'static str> {
    let g = x.draft;
    let known = match g.opset {
        _ if !g.has(op, "reduction") || x.dtype() == DType::Bool => 0,
        ..18 => 3,
        29.. if op == Op::ScatterElements => 6,
        _ => 5,
    };
    let reduction = (g.chance(65) && known > 0)
        .then(|| g.pick(&["add", "mul", "add", "max", "min", "mean"][..known]));
    x.prefer(match reduction {
        None => DISTINCT,
        Some("max" | "min") => ordered(x),
        Some("mul") => &[(1, Factors), (1, Dyadic)],
        Some(_) => &[(2, Dyadic), (1, Smooth)],
    });
    reduction
}

pub(super) fn elements(op: Op, x: Value) -> Generated {
    let (g, reduction) = (x.draft, reduction(op, x));
    let shape = x.occupied(1..=4)?;
    let (axis, dtype) = (g.below(shape.len()), g.index_dtype(op, 1));
    let size = shape[axis];
    let is_partial = g.chance(45);
    let mut picks =
        shape.iter().map(|&size| if is_partial { g.size(1..=size) } else { size }).collect_vec();
    let may_repeat = op == Op::GatherElements || reduction.is_some();
    picks[axis] = g.size(1..=if may_repeat { size + 2 } else { size });
    let places = if may_repeat {
        g.leaf(Role::Weight, dtype, &picks, indices(g, size))
    } else {
        // Each line along the axis takes its own rotation of one shuffle, so no place is hit twice.
        let (run, inner) = (g.per_run(), volume(&picks[axis + 1..]));
        let (order, turn) = (run.shuffled(0..size), run.below(size));
        let place = |at: usize| {
            let line = at / inner / picks[axis] * inner + at % inner;
            let place = order[(at / inner % picks[axis] + line * turn) % size] as i64;
            place - if run.chance(35) && g.opset >= 11 { size as i64 } else { 0 }
        };
        g.integers(dtype, &picks, &(0..volume(&picks)).map(place).collect_vec())
    };
    let node = g.node(op, [x, places]).input((op != Op::GatherElements).then(|| x.peer(&picks)));
    Some(node.axis(axis, shape.len(), 0).given("reduction", reduction).output())
}

pub(super) fn tuples(op: Op, x: Value) -> Generated {
    let (g, reduction) = (x.draft, reduction(op, x));
    let shape = x.occupied(1..=4)?;
    let batch = if g.chance(50) && g.has(op, "batch_dims") { g.below(shape.len()) } else { 0 };
    let (addressed, rest) = shape[batch..].split_at(g.size(1..=shape.len() - batch));
    let count = g.extent(16 * volume(&shape) / volume(addressed));
    let mut picks =
        [&shape[..batch], &g.weighted(&[(1, vec![]), (5, vec![count]), (2, vec![2, count])])]
            .concat();
    let run = g.per_run();
    let mut places = (0..volume(&picks)).map(|_| run.below(volume(addressed))).collect_vec();
    if op == Op::ScatterND && reduction.is_none() && !places.iter().all_unique() {
        places = places.into_iter().unique().collect();
        picks = vec![places.len()];
    }
    let coordinates = places.iter().cartesian_product(0..addressed.len()).map(|(place, axis)| {
        let size = addressed[axis];
        (place / volume(&addressed[axis + 1..]) % size) as i64
            - if run.chance(30) { size as i64 } else { 0 }
    });
    let (dtype, layout) = (g.index_dtype(op, 1), [&picks[..], &[addressed.len()]].concat());
    let node = g.node(op, [x, g.integers(dtype, &layout, &coordinates.collect_vec())]);
    let node = node.input((op == Op::ScatterND).then(|| x.peer(&[&picks, rest].concat())));
    Some(node.or_default("batch_dims", batch as i64, 0).given("reduction", reduction).output())
}

/// Here `x` is the pair of values to choose between.
pub(super) fn one_hot(op: Op, x: Value) -> Generated {
    let g = x.draft;
    ensure(x.prefer(&[(2, Smooth), (1, Mixed)]).shape_or(|| vec![2])? == [2])?;
    let shape = g.shape(g.size(1..=3));
    let depth = g.extent(8 * volume(&shape)) as i64;
    let number = || g.operand_dtype(op, 0).filter(|_| g.chance(35)).unwrap_or(DType::I64);
    let lowest = if g.opset >= 11 { -depth - 2 } else { 0 };
    let picks = g.leaf(Role::Data, number(), &shape, Whole(lowest, depth + 1));
    let depth = g.numbers(number(), &vec![1; g.pick(&[0, 0, 1])], &[depth as f64]);
    Some(g.node(op, [picks, depth, x]).axis(g.size(0..=shape.len()), shape.len() + 1, -1).output())
}

pub(super) fn compress(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(DISTINCT).occupied(1..=4)?);
    let axis = g.sometimes(70, || g.below(shape.len()));
    let size = axis.map_or(volume(&shape), |axis| shape[axis]);
    let keep = g.leaf(Role::Peer, DType::Bool, &[g.pick(&[size, size, g.size(1..=size)])], Dyadic);
    let node =
        g.node(op, [x, keep]).given("axis", axis.map(|axis| g.spell_axis(axis, shape.len())));
    Some(node.output())
}

pub(super) fn non_zero(op: Op, x: Value) -> Generated {
    // A runtime that flushes subnormals would find another shape, so there are none.
    x.prefer(&[(3, Sparse), (2, Spiked), (2, Ties), (1, Wide)]).ranked(1..=4)?;
    Some(x.then(op))
}

pub(super) fn tensor_scatter(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(DISTINCT).occupied(2..=4)?);
    let (axis, is_circular) = (g.size(1..=shape.len() - 1), g.chance(50));
    let mut update = shape.clone();
    update[axis] = g.size(1..=shape[axis]);
    let last = if is_circular { 2 * shape[axis] } else { shape[axis] - update[axis] } as i64;
    let starts = g.sometimes(80, || g.leaf(Role::Peer, DType::I64, &shape[..1], Whole(0, last)));
    let node = g.node(op, [x, x.peer(&update)]).input(starts).axis(axis, shape.len(), -2);
    let node = node.or_default("mode", if is_circular { "circular" } else { "linear" }, "linear");
    Some(node.output())
}

pub(super) fn unique(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape = x.prefer(&[(4, Ties), (3, Dyadic), (2, Close), (1, Smooth)]).ranked(1..=4)?;
    let axis = g.sometimes(55, || g.spell_axis(g.busy_axis(&shape), shape.len()));
    let wanted = [true, g.chance(70), g.chance(70), g.chance(70)];
    Some(g.node(op, [x]).given("axis", axis).flag("sorted").some_outputs(&wanted)[0])
}
