//! The forms that rewrites have, filled with any ops. These reach the rewrites that no list here has.

use itertools::Itertools;
use tensorproof_ir::DType;
use tensorproof_ir::Op::{self, *};

use super::layout::{inverse, often_cubic};
use super::{ACTIVATIONS, affine, float_input, number_input};
use crate::generate::Entry;
use crate::generate::draft::Fill::PowersOfTwo;
use crate::generate::draft::{Draft, Generated, Role, Value, ensure, signed, volume};
use crate::generate::ops::{Quantizer, pad_with, reshape_to, slice_of, transpose_by, unsqueeze_at};

pub(super) const ALL: &[Entry] = &[
    ("graph/composed", 60, 7, composed),
    ("graph/layer", 90, 7, layer),
    ("graph/moves", 70, 7, moves),
    ("graph/sandwich", 70, 7, sandwich),
    ("graph/branches", 50, 7, branches),
    ("graph/quantized", 30, 13, quantized),
];

/// What optimisers fold their neighbours into, or move them past.
#[rustfmt::skip]
const ANCHORS: &[Op] = &[
    Conv, Conv, Conv, ConvTranspose, MatMul, MatMul, MatMul, Gemm, Gemm, BatchNormalization,
    BatchNormalization, InstanceNormalization, LayerNormalization, MaxPool, AveragePool,
    GlobalAveragePool, Softmax, LogSoftmax, ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceL2,
    ReduceProd, ArgMax, TopK, CumSum, Resize, Pad, Pad, Slice, Concat, Concat, Split, Gather,
    GatherElements, ScatterND, Transpose, Transpose, Reshape, Expand, Tile, Where, Clip, Cast, Pow,
    Div, Einsum, DepthToSpace, SpaceToDepth,
];

const MOVES: &[Op] =
    &[Transpose, Transpose, Reshape, Reshape, Unsqueeze, Squeeze, Flatten, Identity, Dropout];

/// Ops that name axes, which a rewrite must renumber as it moves them.
#[rustfmt::skip]
const ALONG_AXES: &[Op] = &[
    Transpose, Transpose, Transpose, Reshape, Reshape, Unsqueeze, Unsqueeze, Squeeze, Squeeze,
    Flatten, Slice, Slice, Slice, Gather, Gather, Concat, Concat, Split, Expand, Expand, Tile, Pad,
    ReduceSum, ReduceMean, ReduceMax, ReduceMin, ArgMax, Softmax, Shape,
];

/// A producer, up to three cheap ops, and a consumer.
fn composed(g: &Draft) -> Generated<'_> {
    let x = if g.chance(85) { float_input(g) } else { number_input(g) };
    // Most anchors take an image, and nearly every op leaves it one.
    if g.chance(50) {
        x.image()?;
    }
    let mut chain = vec![x, x.apply_any(ANCHORS)?];
    for _ in 0..g.pick(&[0, 1, 1, 1, 2, 2, 3]) {
        let last = chain[chain.len() - 1];
        ensure(volume(&last.shape()?) <= 4000)?;
        chain.push(g.attempt(|| cheap(last, g.pick(&chain))).unwrap_or(last));
    }
    let y = chain[chain.len() - 1].apply_any(if g.chance(80) { ANCHORS } else { ACTIVATIONS })?;
    // A rewrite must leave alone what another node needs too.
    if g.chance(20) {
        g.pick(&chain[1..]).perhaps(60, &[Neg, Relu, Transpose]).expose();
    }
    Some(y.perhaps(25, &[Neg, Transpose]))
}

/// An op that an optimiser would like to be rid of. It may also read an `earlier` value.
fn cheap<'g>(x: Value<'g>, earlier: Value<'g>) -> Generated<'g> {
    let (g, shape) = (x.draft, x.shape()?);
    match g.below(20) {
        0..6 => Some(affine(x, &g.narrower(&shape))),
        6 | 7 => Some(x * x.scalar(g.pick(&[-1.0, -2.0, 0.5, 1.0]))),
        8..11 => x.apply_any(ACTIVATIONS),
        11..16 => x.apply_any(MOVES),
        16 => x.apply_any(&[Cast, Slice, Pad, Max, Min]),
        17 => {
            ensure(x.dtype() == DType::F32 && g.opset >= 10)?;
            let quantizer = Quantizer::per_tensor(g);
            Some(quantizer.dequantize(quantizer.quantize(x)))
        }
        _ => {
            ensure(earlier.dtype() == x.dtype() && earlier.shape()? == shape)?;
            Some(x.either_way(g.pick(&[Add, Sub, Mul]), earlier))
        }
    }
}

/// An op that keeps the shape, and that a layer might take into its weights or its last loop. The
/// layer's channels lie along `axis`.
pub(crate) fn foldable(x: Value, axis: usize) -> Generated {
    let (g, shape) = (x.draft, x.shape()?);
    // Only an axis as long as the channels can be taken for them without an error.
    let alike = (0..shape.len()).filter(|&other| shape.get(other) == shape.get(axis)).collect_vec();
    let axis =
        if g.chance(88) && !alike.is_empty() { g.pick(&alike) } else { g.below(shape.len()) };
    let (size, mut channels) = (*shape.get(axis)?, vec![1; shape.len()]);
    channels[axis] = size;
    let channels = &channels[g.pick(&[0, axis])..];
    match g.below(20) {
        0..7 => Some(affine(x, channels)),
        7 | 8 => Some(affine(x, &vec![1; g.pick(&[0, 0, 1])])),
        9..12 => Some(x.then(Relu)),
        12..15 => x.apply_any(ACTIVATIONS),
        15..17 => x.apply(BatchNormalization),
        17 if g.opset >= 8 => Some(x.either_way(g.pick(&[Max, Min, Sum]), x.weights(channels))),
        _ => {
            let other = g.leaf(Role::Data, x.dtype(), &shape, x.fill());
            Some(x.either_way(g.pick(&[Add, Add, Add, Sub, Mul]), other))
        }
    }
}

/// A layer with weights, and up to three ops on either side that may be folded into it.
fn layer(g: &Draft) -> Generated<'_> {
    let mut y = float_input(g);
    #[rustfmt::skip]
    let op = g.weighted(&[
        (8, Conv), (3, ConvTranspose), (4, MatMul), (4, Gemm), (1, BatchNormalization),
        (1, AveragePool), (1, MaxPool),
    ]);
    let is_product = matches!(op, MatMul | Gemm);
    if g.chance(30) {
        let side = g.size(2..=4);
        y.shape_or(|| if is_product { vec![side; 2] } else { vec![1, side, side, side] });
    }
    match op {
        Gemm => y.occupied(2..=2)?,
        MatMul => y.occupied(g.pick(&[2..=2, 2..=3, 1..=4]))?,
        _ => y.image()?,
    };
    let neighbours = |mut y, count, moves: &[Op]| {
        for _ in 0..count {
            let rank = Value::shape(y)?.len();
            let axis = if is_product { rank.saturating_sub(1) } else { 1 };
            let next =
                if g.chance(15) { y.apply_any(moves) } else { g.attempt(|| foldable(y, axis)) };
            y = next.unwrap_or(y);
        }
        Some(y)
    };
    let (before, after) = g.weighted(&[
        (3, (0, 1)),
        (6, (0, 2)),
        (4, (0, 3)),
        (3, (1, 0)),
        (3, (2, 0)),
        (1, (3, 0)),
        (2, (1, 1)),
    ]);
    y = neighbours(y, before, if is_product { &[Transpose, Reshape] } else { &[Pad] })?
        .apply(op)?;
    ensure(volume(&y.shape()?) <= 2000)?;
    Some(
        neighbours(y, after, &[Reshape, Transpose, Flatten, Unsqueeze, Slice, Gather])?
            .perhaps(12, &[op]),
    )
}

/// A small tensor, with axes of size one to squeeze and axes of equal size to confuse.
fn small_input(g: &Draft) -> Value<'_> {
    let x = often_cubic(if g.chance(85) { float_input(g) } else { number_input(g) });
    x.shape_or(|| (0..g.size(2..=4)).map(|_| g.resizable(g.pick(&[1, 2, 3, 4, 4, 6]))).collect());
    x
}

/// Two or three ops along axes.
fn moves(g: &Draft) -> Generated<'_> {
    let first = g.pick(ALONG_AXES);
    let mut y = small_input(g).perhaps(15, &[Neg]).apply(first)?;
    for _ in 0..g.pick(&[1, 1, 2]) {
        ensure(volume(&y.shape()?) <= 1000)?;
        let next = if g.chance(25) { &[first] } else { ALONG_AXES };
        y = y.perhaps(12, &[Add, Mul, Relu, Cast]).apply_any(next)?;
    }
    Some(y.perhaps(35, &[Neg]))
}

/// Undoes what led to a value, given that value or what has been made of it.
type Undo<'g> = Box<dyn Fn(Value<'g>) -> Generated<'g> + 'g>;

/// An op, and the way to undo it.
fn reversible(x: Value<'_>) -> Option<(Value<'_>, Undo<'_>)> {
    let (g, shape) = (x.draft, x.shape()?);
    let (rank, axis) = (shape.len(), g.below(shape.len()));
    let unsqueeze = move |y, axes: &[usize]| {
        let rank = Value::shape(y)?.len() + axes.len();
        ensure(rank <= 6 && axes.iter().all(|&axis| axis < rank))?;
        Some(unsqueeze_at(y, g.spell_axes(axes, rank)))
    };
    let squeeze = move |y, axes: &[usize]| {
        let shape = Value::shape(y)?;
        ensure(axes.iter().all(|&axis| shape.get(axis) == Some(&1)))?;
        Some(g.node(Squeeze, [y]).list("axes", g.spell_axes(axes, shape.len())).output())
    };
    Some(match g.below(20) {
        0..6 => {
            let order = g.shuffled(0..rank);
            let y = transpose_by(x, &order);
            (
                y,
                Box::new(move |y| match y.shape()?.len() == rank {
                    true => Some(transpose_by(y, &inverse(&order))),
                    false => y.apply(Transpose),
                }),
            )
        }
        6..10 => {
            let flat = [volume(&shape[..rank - 1]), shape[rank - 1]];
            let y =
                if g.chance(50) { reshape_to(x, &flat) } else { x.apply_any(&[Reshape, Flatten])? };
            (
                y,
                Box::new(move |y| {
                    // The last size is left open, since a product changes it.
                    let (count, kept) = (y.shape()?.iter().product::<usize>(), &shape[..rank - 1]);
                    ensure(count > 0 && count.is_multiple_of(volume(kept)) && !kept.contains(&0))?;
                    let last = g.pick(&[-1, (count / volume(kept)) as i64]);
                    Some(
                        g.node(Reshape, [y])
                            .list("shape", [signed(kept), vec![last]].concat())
                            .output(),
                    )
                }),
            )
        }
        10 | 11 => {
            let at = [g.size(0..=rank)];
            (unsqueeze(x, &at)?, Box::new(move |y| squeeze(y, &at)))
        }
        12..14 => {
            let axes = g.axes(rank).into_iter().sorted().collect_vec();
            let node = g.node(g.pick(&[ReduceSum, ReduceMax, ReduceMean, ReduceL2]), [x]);
            ensure(!shape.contains(&0) && x.dtype().is_float())?;
            let y = node.list("axes", g.spell_axes(&axes, rank)).with("keepdims", 0).output();
            (
                y,
                Box::new(move |y| {
                    let rank = y.shape()?.len() + axes.len();
                    let other = g.shuffled(0..rank)[..axes.len()].to_vec();
                    unsqueeze(y, if g.chance(60) { &axes } else { &other })
                }),
            )
        }
        14 | 15 => {
            let (mut pads, [before, after]) = (vec![0; 2 * rank], [g.int(0..=2), g.int(1..=2)]);
            (pads[axis], pads[rank + axis]) = (before, after);
            let ends = g.pick(&[[before, -after, 1], [after, i64::MAX, 1]]);
            let y = pad_with(x, pads, "constant", g.pick(&[None, Some(1.0)]));
            (y, Box::new(move |y| (axis < y.shape()?.len()).then(|| slice_of(y, axis, ends))))
        }
        16 | 17 => {
            ensure(x.dtype().is_float())?;
            let factor = x.filled(&[], PowersOfTwo).perhaps(40, &[Neg]);
            (x * factor, Box::new(move |y| (y.dtype() == x.dtype()).then(|| y / factor)))
        }
        18 => (x.then(Neg), Box::new(|y| Some(y.then(Neg)))),
        _ => {
            let to = g.pick(&[DType::F16, DType::F32, DType::F64]);
            ensure(x.dtype().is_float() && to != x.dtype())?;
            (x.cast(to), Box::new(move |y| Some(y.cast(x.dtype()))))
        }
    })
}

/// Up to two ops between one and its inverse, which an optimiser would like to cancel.
fn sandwich(g: &Draft) -> Generated<'_> {
    let (mut y, undo) = reversible(small_input(g).perhaps(20, &[Neg]))?;
    if g.chance(20) {
        y.perhaps(60, &[Neg]).expose();
    }
    for _ in 0..g.pick(&[0, 0, 1, 1, 1, 1, 2]) {
        y = match g.below(10) {
            0..3 => g.attempt(|| foldable(y, y.shape()?.len().saturating_sub(1)))?,
            3..5 => y.apply_any(&[MatMul, MatMul, Gemm, Softmax])?,
            _ => y.apply_any(ANCHORS)?,
        };
        ensure(volume(&y.shape()?) <= 2000)?;
    }
    Some(undo(y)?.perhaps(30, &[Neg, Add]))
}

/// Nodes of one kind that read one value, and whose results meet again. A runtime may merge them
/// into one node, or move what joins them to the front.
fn branches(g: &Draft) -> Generated<'_> {
    #[rustfmt::skip]
    const OPS: &[Op] = &[
        Conv, Conv, Conv, MatMul, MatMul, MatMul, Gemm, Gemm, Slice, Slice, Gather, Gather, Transpose,
        Reshape, Mul, Add, BatchNormalization, MaxPool, AveragePool, Pad, ReduceSum, Relu, Expand,
    ];
    let op = g.pick(OPS);
    let x =
        if matches!(op, Conv | MaxPool | AveragePool) { float_input(g) } else { small_input(g) };
    let first = if x.is_blank() { x.image().map(|_| x)? } else { x }.perhaps(30, &[Neg, Relu]);
    let (source, first) = (first, first.apply(op)?);
    let mut ends = vec![first];
    for _ in 0..g.pick(&[1, 1, 2]) {
        ends.push(match g.below(10) {
            0..4 => first.again()?.on_new_weights()?.output(),
            4 | 5 => first.again()?.on_new_data()?.output(),
            6 => source,
            _ => source.apply(op)?,
        });
    }
    // Most often each branch goes on in the same way, though with weights of its own.
    for _ in 0..g.pick(&[0, 1, 1, 1, 2, 2]) {
        let next =
            g.pick(&[Add, Add, Mul, Relu, Clip, BatchNormalization, Reshape, Unsqueeze, Transpose]);
        let Some(lead) = g.attempt(|| ends[0].apply(next)) else { continue };
        for end in &mut ends[1..] {
            let alike = || Some(lead.again()?.on(*end)?.on_new_weights()?.output());
            let alike = g.chance(70).then(|| g.attempt(alike)).flatten();
            *end = alike.unwrap_or_else(|| end.perhaps(80, &[next]));
        }
        ends[0] = lead;
    }
    let shapes: Vec<_> = ends.iter().map(|end| end.shape()).collect::<Option<_>>()?;
    let (rank, ends) = (shapes[0].len(), g.shuffled(ends));
    ensure(shapes.iter().all(|shape| volume(shape) <= 1000))?;
    let joined = match g.below(10) {
        _ if !shapes.iter().all_equal() => None,
        0..4 if rank > 0 => Some(
            g.node(Concat, ends.clone()).with("axis", g.spell_axis(g.below(rank), rank)).output(),
        ),
        0..8 => ends.iter().copied().reduce(|a, b| a.and(g.pick(&[Add, Add, Add, Sub, Mul]), b)),
        _ => None,
    };
    let Some(joined) = joined else {
        ends[1..].iter().for_each(|end| end.perhaps(50, &[Neg]).expose());
        return Some(ends[0]);
    };
    Some(match g.below(10) {
        0..5 => g.attempt(|| foldable(joined, 1)).unwrap_or(joined),
        5..8 => joined.apply_any(ANCHORS)?,
        _ => joined,
    })
}

/// Any op or two between a dequantiser and a quantiser, which a runtime may run on the integers.
fn quantized(g: &Draft) -> Generated<'_> {
    let blank = float_input(g);
    let shape = if g.chance(50) { blank.image()? } else { blank.occupied(2..=4)? };
    let stored = g.pick(&[DType::U8, DType::I8]);
    let before = Quantizer::new(g, DType::F32, stored, if g.chance(35) { &shape } else { &[] });
    let mut y = before.operand(Role::Data, &shape);
    for _ in 0..g.pick(&[1, 1, 2]) {
        y = y.apply_any(g.pick(&[ALONG_AXES, ALONG_AXES, ANCHORS, &[Relu, Clip, LeakyRelu]]))?;
    }
    let result = y.shape()?;
    ensure(y.dtype() == DType::F32 && !result.contains(&0))?;
    let after = match g.below(10) {
        0..5 if result == shape || before.is_per_tensor() => before,
        0..8 => before.sibling(),
        _ => Quantizer::new(g, DType::F32, g.pick(&[DType::U8, DType::I8]), &result),
    };
    let y = after.quantize(y);
    Some(if g.chance(40) { after.dequantize(y) } else { y })
}
