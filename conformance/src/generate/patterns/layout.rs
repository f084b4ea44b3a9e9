//! Data movement that runtimes merge, cancel or push through other ops.

use std::ops::Range;

use itertools::Itertools;
use tensorproof_ir::DType;
use tensorproof_ir::Op::{self, *};

use super::{float_input, number_input};
use crate::generate::Entry;
use crate::generate::draft::{Draft, Generated, Role, Value, ensure, signed, volume};
use crate::generate::ops::{
    pad_with, reshape_to, slice_of, slice_range, transpose_by, unsqueeze_at,
};

pub(super) const ALL: &[Entry] = &[
    ("layout/transpose-transpose", 10, 7, transpose_pair),
    ("layout/transpose-through", 20, 7, transpose_through),
    ("layout/transpose-binary", 6, 7, transpose_binary),
    ("layout/reshape-chain", 8, 7, reshape_chain),
    ("layout/repeated-op", 20, 7, repeated),
    ("layout/slice-slice", 6, 10, slice_pair),
    ("layout/pad-pad", 5, 7, pad_pair),
    ("layout/near-identity", 16, 11, near_identity),
    ("layout/split-concat", 8, 7, split_concat),
    ("layout/chunks", 8, 11, chunks),
    ("layout/concat-then", 6, 7, concat_then),
    ("layout/expand-then", 10, 8, expand_then),
    ("layout/shape-arithmetic", 18, 9, shape_arithmetic),
    ("layout/in-place", 10, 7, in_place),
    ("layout/shuffle", 4, 7, shuffle),
];

const REDUCTIONS: &[Op] = &[ReduceSum, ReduceMean, ReduceMax, ReduceMin];
const RESHAPES: &[Op] = &[Reshape, Reshape, Unsqueeze, Squeeze, Flatten];

pub(super) fn inverse(permutation: &[usize]) -> Vec<usize> {
    (0..permutation.len()).sorted_by_key(|&axis| permutation[axis]).collect()
}

/// `x`, often with all its axes alike, so that no check on shapes tells one order from another.
pub(super) fn often_cubic(x: Value) -> Value {
    let g = x.draft;
    if g.chance(35) {
        x.shape_or(|| vec![g.size(2..=3); g.size(3..=4)]);
    }
    x
}

/// Undoes `order`, repeats it, or does neither.
fn transpose_back<'g>(y: Value<'g>, order: &[usize]) -> Generated<'g> {
    match y.draft.below(if y.shape()?.len() == order.len() { 10 } else { 3 }) {
        0..3 => y.apply(Transpose),
        3..5 => Some(transpose_by(y, order)),
        _ => Some(transpose_by(y, &inverse(order))),
    }
}

fn transpose_pair(g: &Draft) -> Generated<'_> {
    let x = often_cubic(number_input(g));
    let order = g.shuffled(0..x.ranked(g.pick(&[2..=5, 3..=4]))?.len());
    let y = if g.chance(10) { x.then(Transpose) } else { transpose_by(x, &order) };
    Some(transpose_back(y, &order)?.perhaps(30, &[Transpose, Reshape, Neg]))
}

fn transpose_through(g: &Draft) -> Generated<'_> {
    #[rustfmt::skip]
    const OPS: &[Op] = &[
        Add, Mul, Sub, ArgMax, ArgMin, Cast, Clip, Concat, CumSum, Flatten, Gather, Hardmax,
        LogSoftmax, Max, MaxPool, Pad, PRelu, QuantizeLinear, ReduceL2, ReduceMax, ReduceMean,
        ReduceSum, Relu, Reshape, Reshape, Resize, Shape, Slice, Softmax, Softmax, Split, Squeeze,
        Tile, TopK, Unsqueeze, Where, LayerNormalization,
    ];
    let x = often_cubic(float_input(g));
    let order = match x.ranked(2..=5)?.len() {
        4 if g.chance(50) => g.pick(&[[0, 3, 1, 2], [0, 2, 3, 1]]).into(),
        rank => g.shuffled(0..rank),
    };
    let y = transpose_by(x, &order).apply_any(OPS)?;
    if g.chance(80) { transpose_back(y, &order) } else { Some(y) }
}

fn transpose_binary(g: &Draft) -> Generated<'_> {
    let x = often_cubic(number_input(g));
    let rank = x.ranked(2..=4)?.len();
    let order = g.shuffled(0..rank);
    let left = transpose_by(x, &order);
    let other = if g.chance(60) { order.clone() } else { g.shuffled(0..rank) };
    let (shape, op) = (left.shape()?, g.pick(&[Add, Sub, Mul, Concat]));
    let size = |axis: usize| if g.chance(20) && op != Concat { 1 } else { shape[axis] };
    let right = transpose_by(x.peer(&inverse(&other).into_iter().map(size).collect_vec()), &other);
    let axis = (op == Concat).then(|| g.spell_axis(g.below(rank), rank));
    transpose_back(g.node(op, g.shuffled([left, right])).given("axis", axis).output(), &order)
}

fn reshape_chain(g: &Draft) -> Generated<'_> {
    let y = number_input(g).perhaps(20, REDUCTIONS).apply_any(RESHAPES)?;
    let y = y.perhaps(45, &[Transpose, Relu, Add, Softmax, MatMul, Gather]);
    y.apply_any(if g.chance(75) { RESHAPES } else { REDUCTIONS })
}

/// An op that can overwrite its operand, which is needed again or is a view of what is.
fn in_place(g: &Draft) -> Generated<'_> {
    const VIEWS: &[Op] = &[Reshape, Reshape, Flatten, Unsqueeze, Identity, Slice, Split, Transpose];
    const OPS: &[Op] =
        &[Relu, Relu, Relu, Add, Add, Mul, Neg, Clip, Sigmoid, Softmax, ScatterElements, ScatterND];
    let x = float_input(g);
    x.occupied(1..=4)?;
    let source = x.perhaps(70, &[Neg, Add, MatMul]);
    source.perhaps(70, VIEWS).apply_any(OPS)?.expose();
    Some(source.perhaps(70, &[Neg]))
}

/// Two of a kind, which a runtime may merge into one.
fn repeated(g: &Draft) -> Generated<'_> {
    #[rustfmt::skip]
    const KINDS: &[&[Op]] = &[
        &[Slice], &[Slice], &[Pad], &[Pad], &[Concat], &[Gather], &[Reshape], &[Tile],
        &[Expand], &[Squeeze], &[Squeeze], &[Unsqueeze], &[Unsqueeze, Squeeze],
        &[ReduceSum], &[ReduceMean], REDUCTIONS, &[MaxPool],
        &[AveragePool], &[Resize], &[Slice, Pad], &[Softmax, LogSoftmax], &[MatMul],
    ];
    let ops = g.pick(KINDS);
    let x = float_input(g);
    if ops.contains(&Squeeze) {
        x.shape_or(|| g.shuffled([g.shape(g.size(1..=2)), vec![1; g.size(2..=4)]].concat()))?;
    }
    x.apply_any(ops)?.apply_any(ops)
}

fn slice_pair(g: &Draft) -> Generated<'_> {
    let mut y = number_input(g);
    let rank = y.shape_or(|| (0..g.size(1..=2)).map(|_| g.size(7..=14)).collect())?.len();
    let axis = g.below(rank);
    for _ in 0..2 {
        let size = y.shape()?[axis] as i64;
        let forward = [g.int(0..=size / 3), g.pick(&[size, size - 1, -1, i64::MAX]), g.int(1..=3)];
        y = slice_of(y, axis, if g.chance(50) { forward } else { slice_range(g, size, true) });
    }
    Some(y)
}

/// PyTorch exports `split`, `chunk` and `unbind` as a sequence, which optimisers turn into a Split.
fn chunks(g: &Draft) -> Generated<'_> {
    let x = float_input(g);
    x.shape_or(|| (0..g.size(1..=2)).map(|_| g.size(4..=11)).collect())?;
    x.apply(SplitToSequence)
}

fn pad_pair(g: &Draft) -> Generated<'_> {
    let mut y = float_input(g);
    let (rank, usual) = (y.occupied(1..=4)?.len(), g.pick(&["constant", "constant", "edge"]));
    for _ in 0..2 {
        let mode = if g.chance(80) { usual } else { g.pick(&["constant", "edge"]) };
        let value = g.pick(&[None, Some(0.0), Some(1.0), Some(-2.5)]);
        y = pad_with(y, (0..2 * rank).map(|_| g.pick(&[0, 0, 1, 2])).collect(), mode, value);
    }
    Some(y)
}

/// An op that keeps the shape, and either does nothing or only seems to.
fn near_identity(g: &Draft) -> Generated<'_> {
    let x = number_input(g).perhaps(50, &[Neg, Abs]);
    let shape = x.occupied(1..=4)?;
    let (rank, axis) = (shape.len(), g.below(shape.len()));
    let size = shape[axis] as i64;
    let y = match g.below(11) {
        0 | 1 => {
            let ranges = [
                [0, i64::MAX, 1],
                [0, size, 1],
                [0, i64::MAX, 2],
                [0, -1, 1],
                [1, i64::MAX, 1],
                [-1, i64::MIN, -1],
                [-size, size, 1],
            ];
            slice_of(x, axis, g.pick(&ranges))
        }
        2 => {
            let mut order = (0..size).collect_vec();
            match g.below(4) {
                0 => order.reverse(),
                1 => order = g.shuffled(order),
                2 => order = order.iter().map(|index| index - g.pick(&[1, size])).collect(),
                _ => order.truncate(g.size(1..=shape[axis])),
            }
            g.node(Gather, [x]).list("indices", order).axis(axis, rank, 0).output()
        }
        3 => {
            let (mut pads, shift) = (vec![0; 2 * rank], g.int(-1..=1) * i64::from(size > 1));
            (pads[axis], pads[rank + axis]) = (shift, -shift);
            pad_with(x, pads, "constant", None)
        }
        4 => {
            let target = [vec![1; g.size(0..=2)], g.narrower(&shape)].concat();
            ensure(target.len() <= rank || target.ends_with(&shape) || volume(&target) == 1)?;
            g.node(Expand, [x]).list("shape", signed(&target)).output()
        }
        5 | 9 | 10 => {
            let mut target = signed(&if g.chance(70) { g.shuffled(shape) } else { shape });
            target[axis] = g.pick(&[-1, -1, target[axis]]);
            g.node(Reshape, [x]).list("shape", target).output()
        }
        6 => {
            // Moving only axes of size one is a reshape. Swapping equal axes is not.
            let other = (0..rank)
                .rev()
                .find(|&other| other != axis && [1, shape[axis]].contains(&shape[other]));
            let mut order = (0..rank).collect_vec();
            order.swap(axis, other.unwrap_or(axis));
            transpose_by(x, &order)
        }
        7 => {
            let op = g.pick(&[ReduceSum, ReduceMax, ReduceL1, ReduceSumSquare]);
            g.node(op, [unsqueeze_at(x, vec![axis as i64])])
                .list("axes", vec![axis as i64])
                .flag("keepdims")
                .output()
        }
        _ => x.apply_any(&[Dropout, Identity])?,
    };
    Some(y.perhaps(75, &[Neg, Add, Relu]))
}

/// Parts of one tensor, put together again in some order along some axis.
fn split_concat(g: &Draft) -> Generated<'_> {
    let x = number_input(g);
    let shape = x.occupied(1..=4)?;
    let (rank, axis) = (shape.len(), g.below(shape.len()));
    let count = g.divisor(shape[axis]);
    ensure((2..=6).contains(&count))?;
    let length = (shape[axis] / count) as i64;
    let mut parts = match g.below(3) {
        0 => g
            .node(Split, [x])
            .list("split", vec![length; count])
            .axis(axis, rank, 0)
            .hidden_outputs(count),
        1 if length == 1 => {
            let pick = |at| g.integers(DType::I64, &[], &[at - g.pick(&[0, 0, count as i64])]);
            let part = |at| g.node(Gather, [x, pick(at)]).axis(axis, rank, 0).output();
            ensure(g.opset >= 11)?;
            (0..count as i64).map(|at| unsqueeze_at(part(at), vec![axis as i64])).collect()
        }
        _ if g.chance(30) => {
            (0..count as i64).map(|at| slice_of(x, axis, [at, i64::MAX, count as i64])).collect()
        }
        _ => (0..count as i64)
            .map(|at| slice_of(x, axis, [at * length, (at + 1) * length, 1]))
            .collect(),
    };
    match g.below(6) {
        0 | 1 => parts = g.shuffled(parts),
        2 => parts[0] = parts[count - 1],
        3 => parts[0] = parts[0].then(Neg),
        _ => {}
    }
    let joined = if g.chance(65) { axis } else { g.below(rank) };
    let y = g.node(Concat, parts).with("axis", g.spell_axis(joined, rank)).output();
    Some(y.perhaps(40, &[Neg]))
}

fn concat_then(g: &Draft) -> Generated<'_> {
    let then = [Slice, Slice, Split, Gather, ReduceMax, ReduceMin, ReduceMean];
    number_input(g).perhaps(30, &[Relu, Unsqueeze]).apply(Concat)?.apply_any(&then)
}

fn expand_then(g: &Draft) -> Generated<'_> {
    let then = [Add, Mul, Where, MatMul, ReduceSum, Softmax, Reshape, Slice];
    float_input(g).apply_any(&[Expand, Expand, Tile, ConstantOfShape])?.apply_any(&then)
}

/// Sizes read at run time and used as a shape, as exporters write `x.view(x.size(0), -1)`.
fn shape_arithmetic(g: &Draft) -> Generated<'_> {
    let x = number_input(g).perhaps(30, &[Transpose, Relu, Concat]);
    let rank = x.occupied(2..=4)?.len();
    let sizes = x.then(Shape);
    let read = |Range { start, end }: Range<usize>| match g.below(4) {
        0 => slice_of(sizes, 0, [start as i64, end as i64, 1]),
        1 if g.opset >= 15 => {
            let node = g.node(Shape, [x]).with("start", g.spell_axis(start, rank));
            node.with("end", end as i64).output()
        }
        1 | 2 if end == start + 1 => unsqueeze_at(
            sizes.and(Gather, g.size_constant(&[], g.spell_axis(start, rank))),
            vec![0],
        ),
        _ => {
            let axes = (start..end).map(|axis| g.spell_axis(axis, rank)).collect_vec();
            sizes.and(Gather, g.integers(DType::I64, &[axes.len()], &axes))
        }
    };
    if g.chance(20) {
        // As `x.view(x.size(0) * x.size(1), -1)` and `torch.arange(x.size(0) + x.size(1))` are.
        let size = |axis| sizes.and(Gather, g.size_constant(&[], g.spell_axis(axis, rank)));
        let op = g.pick(&[Mul, Mul, Add, Sub]);
        let both = size(0).and(op, size(1));
        if op != Mul {
            let [zero, one] = [0, 1].map(|it| g.size_constant(&[], it));
            return Some(g.node(Op::Range, [zero, both, one]).output());
        }
        let parts = [unsqueeze_at(both, vec![0]), g.size_constant(&[1], -1)];
        return Some(x.and(Reshape, g.node(Concat, parts).with("axis", 0).output()));
    }
    if g.chance(30) {
        // As `x.view(*x.shape[:-1], heads, -1)` is written.
        let (kept, last) = (read(0..rank - 1), x.shape()?[rank - 1]);
        let heads = g.divisor(last);
        let rest = [heads as i64, g.pick(&[-1, (last / heads) as i64])];
        let parts = [kept].into_iter().chain(rest.map(|size| g.size_constant(&[1], size)));
        return Some(x.and(Reshape, g.node(Concat, parts).with("axis", 0).output()));
    }
    let order = if g.chance(50) { (0..rank).collect() } else { g.shuffled(0..rank) };
    let mut parts = order.into_iter().map(|axis: usize| read(axis..axis + 1)).collect_vec();
    match g.below(4) {
        0 => parts[g.below(rank)] = g.size_constant(&[1], -1),
        1 => parts = [&[parts[0] * parts[1]], &parts[2..]].concat(),
        2 => parts = vec![parts[0], g.size_constant(&[1], -1)],
        _ => {
            let target = g.node(Concat, parts).with("axis", 0).output();
            return Some(match g.below(3) {
                0 => g.leaf(Role::Peer, x.dtype(), &[], x.fill()).and(Expand, target),
                1 => (target - g.size_constant(&[], 4)) / g.size_constant(&[], g.int(2..=3)),
                _ => x.and(Reshape, target),
            });
        }
    }
    Some(x.and(Reshape, g.node(Concat, parts).with("axis", 0).output()))
}

/// A channel shuffle or a depth-to-space spelled out, or another order of the same axes.
fn shuffle(g: &Draft) -> Generated<'_> {
    let [batch, channels, height, width] = [2, 3, 3, 3].map(|most| g.size(1..=most));
    let (block, x) = (g.size(2..=3), float_input(g));
    let whole = [batch, channels * block * block, height, width];
    let spread = [batch, channels, height * block, width * block];
    let (from, split, order, to): (_, Vec<usize>, &[usize], _) = match g.below(4) {
        0 => {
            (whole, vec![batch, block, block, channels, height, width], &[0, 3, 4, 1, 5, 2], spread)
        }
        1 => {
            (whole, vec![batch, channels, block, block, height, width], &[0, 1, 4, 2, 5, 3], spread)
        }
        2 => {
            (spread, vec![batch, channels, height, block, width, block], &[0, 3, 5, 1, 2, 4], whole)
        }
        _ => (whole, vec![batch, block, channels * block, height, width], &[0, 2, 1, 3, 4], whole),
    };
    x.shape_or(|| from.into())?;
    let mut order = order.to_vec();
    if g.chance(40) {
        order.swap(g.size(1..=4), g.size(1..=4));
    }
    Some(reshape_to(transpose_by(reshape_to(x, &split), &order), &to))
}
