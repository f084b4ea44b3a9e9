//! Functions spelled out in simple ops, which runtimes recognise and replace.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use tensorproof_ir::DType;
use tensorproof_ir::Op::{self, *};

use super::{float_input, input};
use crate::generate::Entry;
use crate::generate::draft::Fill::*;
use crate::generate::draft::{Draft, Generated, Role, Value, ensure, signed};
use crate::generate::ops::{reshape_to, slice_of, transpose_by};

pub(super) const ALL: &[Entry] = &[
    ("decomposed/layer-norm", 12, 8, layer_norm),
    ("decomposed/root-norm", 5, 8, root_norm),
    ("decomposed/skip-norm", 3, 17, skip_norm),
    ("decomposed/gelu", 8, 9, gelu),
    ("decomposed/activation", 24, 11, activation),
    ("decomposed/softmax", 7, 7, softmax),
    ("decomposed/attention", 8, 13, attention),
    ("decomposed/rotary", 1, 10, rotary),
];

fn smooth_input(g: &Draft) -> Value<'_> {
    input(g, g.weighted(&[(12, DType::F32), (1, DType::F16), (1, DType::F64)]), &[(1, Smooth)])
}

/// The last axis or, as a near miss, others.
fn usual_axes(g: &Draft, rank: usize) -> Vec<usize> {
    if g.chance(60) { vec![rank - 1] } else { g.axes(rank) }
}

fn reduce<'g>(x: Value<'g>, op: Op, axes: &[usize], rank: usize) -> Value<'g> {
    x.draft.node(op, [x]).list("axes", x.draft.spell_axes(axes, rank)).maybe("keepdims", 1).output()
}

fn square(x: Value) -> Value {
    let g = x.draft;
    if g.chance(70) { x.and(Pow, x.scalar(g.weighted(&[(9, 2.0), (1, 4.0)]))) } else { x * x }
}

/// Divides `x` by the root of `mean_square`, with an epsilon inside the root or outside it.
fn over_root<'g>(x: Value<'g>, mean_square: Value<'g>) -> Value<'g> {
    let g = x.draft;
    let epsilon = x.scalar(g.pick(&[1e-5, 1e-3, 0.1, 0.5]));
    let root = match g.below(8) {
        0 => mean_square.then(Sqrt) + epsilon,
        1 => mean_square.and(Max, epsilon).then(Sqrt),
        _ => (mean_square + epsilon).then(Sqrt),
    };
    match g.below(6) {
        0 => x * root.then(Reciprocal),
        1 => x * (x.scalar(1.0) / root),
        _ => x / root,
    }
}

/// The shape of a scale or bias: the last axis or, as a near miss, anything that broadcasts.
fn affine_shape(g: &Draft, shape: &[usize]) -> Vec<usize> {
    if g.chance(70) { shape[shape.len() - 1..].into() } else { g.narrower(shape) }
}

fn layer_norm(g: &Draft) -> Generated<'_> {
    // A fused kernel may take the variance in one pass, which a large mean defeats.
    let x = if g.chance(15) { input(g, DType::F32, &[(1, Offset)]) } else { smooth_input(g) };
    let shape = x.occupied(2..=4)?;
    let (rank, axes) = (shape.len(), usual_axes(g, shape.len()));
    let centred = x - reduce(x, ReduceMean, &axes, rank);
    let axes = if g.chance(88) { axes } else { g.axes(rank) };
    let y = over_root(centred, reduce(square(centred), ReduceMean, &axes, rank));
    let weights = || x.weights(&affine_shape(g, &shape));
    Some(if g.chance(80) { y * weights() + weights() } else { y })
}

fn root_norm(g: &Draft) -> Generated<'_> {
    let x = smooth_input(g);
    let shape = x.occupied(2..=4)?;
    let op = g.pick(&[ReduceMean, ReduceMean, ReduceSum]);
    let y = over_root(x, reduce(square(x), op, &usual_axes(g, shape.len()), shape.len()));
    Some(if g.chance(75) { y * x.weights(&affine_shape(g, &shape)) } else { y })
}

fn skip_norm(g: &Draft) -> Generated<'_> {
    let x = smooth_input(g);
    let shape = x.occupied(g.pick(&[3..=3, 2..=4]))?;
    let biased = if g.chance(40) { x + x.weights(&affine_shape(g, &shape)) } else { x };
    let skip = if g.chance(70) { shape } else { g.narrower(&shape) };
    (biased + g.leaf(Role::Data, x.dtype(), &skip, Smooth)).apply(LayerNormalization)
}

fn gelu(g: &Draft) -> Generated<'_> {
    let mut x = smooth_input(g);
    let shape = x.ranked(1..=3)?;
    if g.chance(30) {
        x = x + x.weights(&affine_shape(g, &shape));
    }
    let gate = if g.chance(60) {
        if g.chance(70) { x / SQRT_2 } else { x * FRAC_1_SQRT_2 }.then(Erf)
    } else {
        let cube = if g.chance(60) { x.and(Pow, x.scalar(3.0)) } else { x * x * x };
        ((x + cube * 0.044715) * 0.797_884_560_802_865_4).then(Tanh)
    } + 1.0;
    let x = if g.chance(90) { x } else { x.peer(&shape) };
    Some(match g.below(3) {
        0 => x * 0.5 * gate,
        1 => x * gate * 0.5,
        _ => x * (gate * 0.5),
    })
}

fn activation(g: &Draft) -> Generated<'_> {
    let x = input(g, g.float(), &[(3, Smooth), (1, Quarters)]);
    let shape = x.ranked(1..=4)?;
    // Where the pattern uses `x` twice, a near miss has another operand.
    let same = if g.chance(88) { x } else { x.peer(&shape) };
    let slope = if g.chance(70) {
        x.scalar(g.coefficient().into())
    } else {
        x.weights(&g.narrower(&shape))
    };
    let softplus = || (x.then(Exp) + 1.0).then(Log);
    let relu6 = || match g.chance(50) {
        true => g.node(Clip, [x + 3.0, x.scalar(0.0), x.scalar(g.pick(&[6.0, 6.0, 5.0]))]).output(),
        false => (x + 3.0).then(Relu).and(Min, x.roughly(6.0)),
    };
    Some(match g.below(12) {
        0 => same * x.then(Sigmoid),
        1 => same * (x * g.pick(&[slope, x.scalar(1.702)])).then(Sigmoid),
        2 => g.pick(&[same, x.roughly(1.0)]) / (x.then(Neg).then(Exp) + 1.0),
        3 => same * relu6() / 6.0,
        4 => relu6() * (1.0 / 6.0),
        5 => same * x.apply(HardSigmoid)?,
        6 | 7 => same.either_way(g.pick(&[Max, Max, Min]), x * slope),
        8 => x.then(Relu) - same.then(Neg).then(Relu) * slope,
        9 => g.node(Where, [x.and(Greater, x.roughly(0.0)), same, x * slope]).output(),
        10 => softplus(),
        _ => same * if g.chance(50) { softplus() } else { x.then(Softplus) }.then(Tanh),
    })
}

fn softmax(g: &Draft) -> Generated<'_> {
    let x = smooth_input(g);
    let shape = x.occupied(2..=4)?;
    let (rank, axes) = (shape.len(), usual_axes(g, shape.len()));
    if g.chance(40) {
        // A bias that is the same along the axis may be dropped, and no other.
        let y =
            if g.chance(60) { x + x.peer(&g.narrower(&shape)) } else { x * 0.5 }.apply(Softmax)?;
        return Some(y.perhaps(60, &[Log, Log, ArgMax]));
    }
    let shifted = if g.chance(70) { x - reduce(x, ReduceMax, &axes, rank) } else { x };
    let powers = shifted.then(Exp);
    let total = reduce(powers, ReduceSum, &if g.chance(80) { axes } else { g.axes(rank) }, rank);
    Some(if g.chance(75) { powers / total } else { shifted - total.then(Log) })
}

fn attention(g: &Draft) -> Generated<'_> {
    let x = input(g, g.weighted(&[(9, DType::F32), (1, DType::F16)]), &[(1, Within(-1.0, 1.0))]);
    let mut sizes = [2, 4, 4, 8];
    let [batch, heads, queries, keys] = match (g.below(20), g.extent(200)) {
        // Enough for a fused kernel to take the keys in blocks.
        (0, _) => [1, 1, g.size(8..=9), g.size(257..=280)],
        (1..7, _) => [1, g.size(1..=2), g.size(8..=17), g.size(8..=35)],
        // Decoding, sometimes with more keys than a kernel takes at once.
        (7..11, _) => {
            sizes = [16, 16, 32, 80];
            let keys = if g.chance(10) { g.size(505..=530) } else { g.size(1..=35) };
            [1, g.size(1..=2), g.pick(&[1, 1, 2]), keys]
        }
        (_, length) => {
            [g.size(1..=2), g.size(1..=3), length, g.pick(&[length, length, g.extent(200)])]
        }
    };
    let (batch, queries, size) = (g.resizable(batch), g.resizable(queries), g.pick(&sizes));
    let is_packed = g.chance(50);
    let operand = |length, order: &[usize]| {
        if !is_packed {
            let stored = g.leaf(Role::Data, x.dtype(), &[batch, heads, length, size], x.fill());
            return if order[3] == 3 { stored } else { transpose_by(stored, &[0, 1, 3, 2]) };
        }
        let stored = g.leaf(Role::Data, x.dtype(), &[batch, length, heads * size], x.fill());
        let target = [vec![0, 0], signed(&[heads, size])].concat();
        transpose_by(g.node(Reshape, [stored]).list("shape", target).output(), order)
    };
    let (mut query, key) = (operand(queries, &[0, 2, 1, 3]), operand(keys, &[0, 2, 3, 1]));
    let scales_query = g.chance(25);
    if scales_query {
        query = query * 0.5;
    }
    let mut scores = query.and(MatMul, key);
    if !scales_query {
        scores = if g.chance(50) { scores / (size as f64).sqrt() } else { scores * 0.25 };
    }
    let shares = masked_softmax(scores, x, [batch, heads, queries, keys])?;
    let y = shares.and(MatMul, operand(keys, &[0, 2, 1, 3]));
    Some(if is_packed {
        reshape_to(transpose_by(y, &[0, 2, 1, 3]), &[batch, queries, heads * size])
    } else {
        y
    })
}

/// The softmax of `scores`, often under a mask and sometimes with NaN replaced. New operands are
/// like `x`.
fn masked_softmax<'g>(scores: Value<'g>, x: Value<'g>, shape: [usize; 4]) -> Generated<'g> {
    let (g, [batch, heads, queries, keys]) = (x.draft, shape);
    let by_row = [1, heads, queries, 1];
    let mask = g.pick(&[[batch, 1, 1, keys], [1, 1, queries, keys], shape, by_row]);
    // Only a row that is NaN or wholly masked shows what a guard against NaN puts in its place.
    let is_guarded = g.chance(25);
    let scores = match g.below(4) {
        _ if is_guarded && g.chance(70) => {
            scores + g.leaf(Role::Peer, x.dtype(), &by_row, g.pick(&[Masked, Spiked]))
        }
        0 => scores + x.peer(&mask),
        1 => scores + g.leaf(Role::Peer, x.dtype(), &mask, Masked),
        2 => {
            let keep = g.leaf(Role::Peer, DType::Bool, &mask, Dyadic);
            g.node(Where, [keep, scores, x.scalar(-1e4)]).output()
        }
        _ => scores,
    };
    ensure(scores.shape()?.len() == 4)?;
    let shares = g.node(Softmax, [scores]).axis(g.weighted(&[(7, 3), (1, 2)]), 4, -1).output();
    if !is_guarded {
        return Some(shares);
    }
    let instead = x.scalar(g.pick(&[0.0, 0.0, 0.5]));
    Some(g.node(Where, [shares.then(IsNaN), instead, shares]).output())
}

fn rotary(g: &Draft) -> Generated<'_> {
    let (x, half) = (float_input(g), g.pick(&[1, 2, 4, 8]));
    let shape = x.shape_or(|| vec![g.size(1..=2), g.size(1..=3), g.size(1..=4), 2 * half])?;
    let cut = g.weighted(&[(4, half as i64), (1, 1)]);
    let (low, high) = (slice_of(x, 3, [0, cut, 1]), slice_of(x, 3, [cut, i64::MAX, 1]));
    let turned = if g.chance(80) { [high.then(Neg), low] } else { [high, low.then(Neg)] };
    let table = || x.peer(&[1, 1, shape[2], shape[3]]);
    Some(x * table() + g.node(Concat, turned).with("axis", 3).output() * table())
}
