//! Neighbours that are folded into a convolution, a matrix product or a quantised kernel.

use tensorproof_ir::DType;
use tensorproof_ir::Op::{self, *};

use super::{ACTIVATIONS, TAME, affine, float_input, input};
use crate::generate::Entry;
use crate::generate::draft::Fill::*;
use crate::generate::draft::{Draft, Generated, Role, Value, ensure};
use crate::generate::ops::{Quantizer, Window, convolve, pad_with, transpose_by};

pub(super) const ALL: &[Entry] = &[
    ("fuse/conv-batchnorm", 14, 7, conv_batch_norm),
    ("fuse/conv-affine", 14, 7, conv_affine),
    ("fuse/conv-activation", 12, 7, conv_activation),
    ("fuse/conv-residual", 6, 7, conv_residual),
    ("fuse/affine-conv", 6, 7, affine_conv),
    ("fuse/ambiguous-broadcast", 24, 7, ambiguous_broadcast),
    ("fuse/conv-conv", 4, 7, conv_conv),
    ("fuse/norm-activation", 6, 7, norm_activation),
    ("fuse/pad-conv", 10, 7, |g| padded(g, &[Conv])),
    ("fuse/pad-pool", 12, 7, |g| padded(g, &[MaxPool, AveragePool])),
    ("fuse/matmul-affine", 16, 7, matmul_affine),
    ("fuse/matmul-scale", 10, 7, matmul_scale),
    ("fuse/transpose-matmul", 12, 7, transpose_matmul),
    ("fuse/shared-weights", 5, 7, shared_weights),
    ("fuse/quantized-op", 8, 13, quantized_op),
    ("fuse/quantized-product", 6, 13, quantized_product),
    ("fuse/requantize", 5, 10, requantize),
    ("fuse/dynamic-quantized-matmul", 2, 11, dynamic_matmul),
];

fn conv(x: Value) -> Generated {
    x.apply(x.draft.weighted(&[(5, Conv), (1, ConvTranspose)]))
}

/// The shape of a weight for each channel of `x`, or one that could be taken for it.
fn per_channel(x: Value) -> Option<Vec<usize>> {
    let (g, shape) = (x.draft, x.shape()?);
    let channels = [&[1, shape[1]], &vec![1; shape.len() - 2][..]].concat();
    Some(match g.below(10) {
        0..3 => channels,
        3..6 => channels[1..].into(),
        6 => vec![1; g.size(0..=shape.len() + 1)],
        7 => shape[shape.len() - 1..].into(),
        _ => g.partner(&shape),
    })
}

fn conv_batch_norm(g: &Draft) -> Generated<'_> {
    Some(conv(float_input(g))?.apply(BatchNormalization)?.perhaps(30, ACTIVATIONS))
}

fn norm_activation(g: &Draft) -> Generated<'_> {
    let norms = [InstanceNormalization, GroupNormalization, LayerNormalization, RMSNormalization];
    let mut y = float_input(g).apply_any(&norms)?;
    if g.chance(30) {
        y = affine(y, &g.narrower(&y.shape()?));
    }
    y.apply_any(ACTIVATIONS)
}

fn conv_affine(g: &Draft) -> Generated<'_> {
    let mut y = conv(float_input(g))?.perhaps(10, &[BatchNormalization, Relu]);
    for _ in 0..g.pick(&[1, 1, 2]) {
        y = affine(y, &per_channel(y)?);
    }
    Some(y.perhaps(25, ACTIVATIONS))
}

fn conv_activation(g: &Draft) -> Generated<'_> {
    let y = conv(float_input(g))?.apply_any(if g.chance(25) { &[Relu] } else { ACTIVATIONS })?;
    Some(y.perhaps(35, &[Relu, Clip, MaxPool, BatchNormalization, GlobalAveragePool]))
}

fn conv_residual(g: &Draft) -> Generated<'_> {
    let y = conv(float_input(g))?.perhaps(20, &[BatchNormalization, Relu]);
    let shape = if g.chance(75) { y.shape()? } else { g.partner(&y.shape()?) };
    let skip = g.leaf(Role::Data, y.dtype(), &shape, y.fill()).perhaps(40, &[Relu, Neg]);
    let sum = y.either_way(g.pick(&[Add, Add, Add, Sub, Mul]), skip).perhaps(60, ACTIVATIONS);
    // A sum made in place must not spoil an operand that is needed again.
    Some(if g.chance(30) { sum + g.pick(&[skip, y]) } else { sum })
}

fn affine_conv(g: &Draft) -> Generated<'_> {
    let x = float_input(g);
    x.image()?;
    conv(if g.chance(30) { x.apply(BatchNormalization)? } else { affine(x, &per_channel(x)?) })
}

/// Weights along one axis of a result whose axes are all alike, so that only rank tells which.
fn ambiguous_broadcast(g: &Draft) -> Generated<'_> {
    let (x, size, is_conv) = (float_input(g), g.size(2..=3), g.chance(50));
    let (y, rank, axes) = if is_conv {
        x.shape_or(|| vec![g.size(1..=2), g.size(1..=2), size, size])?;
        (convolve(x, 1, size, &g.pick(&[Window::square(1, 1, 0), Window::square(3, 1, 1)]))?, 4, 3)
    } else {
        let rank = x.shape_or(|| vec![size; g.pick(&[2, 2, 2, 3])])?.len();
        let op = if g.chance(30) && rank == 2 && g.opset >= 11 { Gemm } else { MatMul };
        (x.and(op, x.weights(&[size, size])), rank, rank)
    };
    let shape = [vec![size], vec![1; g.below(axes)]].concat();
    let leading = if g.chance(25) { rank - shape.len() } else { 0 };
    Some(affine(y, &[vec![1; leading], shape].concat()).perhaps(20, &[Relu]))
}

/// Layouts change between these, and strides move from one to the other.
fn conv_conv(g: &Draft) -> Generated<'_> {
    let between = [Relu, MaxPool, AveragePool, Concat, Resize, Slice];
    let y = float_input(g).apply(Conv)?.perhaps(60, &between);
    y.apply_any(&[Conv, Conv, MaxPool, AveragePool, Transpose, ReduceMean])
}

fn padded<'g>(g: &'g Draft, ops: &[Op]) -> Generated<'g> {
    let x = input(g, g.float(), &[(3, Dyadic), (2, Negative), (1, Smooth)]);
    let shape = x.image()?;
    let (rank, first) = (shape.len(), g.weighted(&[(12, 2), (1, 1), (1, 0)]));
    let mode = g.weighted(&[(8, "constant"), (1, "edge"), (1, "reflect")]);
    let crops = g.chance(10) && mode == "constant";
    let amount = |end: usize| match (end % rank, g.int(0..=2)) {
        (axis, _) if axis < first => 0,
        (axis, 0) if crops && shape[axis] > 2 => -1,
        (axis, amount) if mode == "reflect" => amount.min(shape[axis] as i64 - 1),
        (_, amount) => amount,
    };
    ensure(shape[0] > 0)?;
    let value = g.pick(&[None, None, Some(0.0), Some(0.0), Some(1.0), Some(-2.5)]);
    pad_with(x, (0..2 * rank).map(amount).collect(), mode, value).apply(g.pick(ops))
}

fn product(x: Value) -> Generated {
    let g = x.draft;
    x.ranked(g.pick(&[2..=2, 2..=3, 1..=4]))?;
    x.apply_any(&[MatMul, MatMul, Gemm])
}

fn matmul_affine(g: &Draft) -> Generated<'_> {
    let mut y = product(float_input(g))?.perhaps(12, &[BatchNormalization]);
    for _ in 0..g.pick(&[0, 1, 1, 1, 1, 2]) {
        let shape = y.shape()?;
        let bias = if g.chance(45) {
            shape[shape.len().saturating_sub(1)..].into()
        } else {
            g.partner(&shape)
        };
        y = if g.chance(45) {
            let op = if g.chance(30) && g.opset >= 8 { Sum } else { Add };
            y.either_way(op, y.weights(&bias))
        } else {
            affine(y, &bias)
        };
    }
    Some(y.perhaps(40, ACTIVATIONS))
}

fn matmul_scale(g: &Draft) -> Generated<'_> {
    let x = input(g, g.dtype(&[DType::F32, DType::F16, DType::F64, DType::I32]), TAME);
    let shape = x.ranked(2..=4)?;
    let scale = |x, percent| {
        let shape =
            if g.chance(70) { vec![1; g.size(0..=2)] } else { g.narrower(&Value::shape(x)?) };
        Some(match g.sometimes(percent, || g.chance(60)) {
            Some(true) => x * x.weights(&shape),
            Some(false) => x / x.filled(&shape, PowersOfTwo),
            None => x,
        })
    };
    if g.chance(70) && shape.len() == 2 {
        return scale(scale(x, 30)?.apply(Gemm)?, 85);
    }
    let weights = x.peer(&[shape[shape.len() - 1], g.size(1..=5)]);
    scale(scale(x, 45)?.and(MatMul, scale(weights, 35)?), 65)
}

fn transpose_matmul(g: &Draft) -> Generated<'_> {
    let x = float_input(g);
    let rank = x.ranked(g.pick(&[2..=2, 3..=3, 3..=4]))?.len();
    let permutation = || {
        let mut order: Vec<usize> = (0..rank).collect();
        match g.below(10) {
            0..4 => order.swap(rank - 2, rank - 1),
            4 => order[..rank - 1].rotate_left(1),
            5 => order.rotate_left(1),
            6 => order.rotate_right(1),
            7 => {}
            _ => order = g.shuffled(order),
        }
        order
    };
    let left = if g.chance(65) { transpose_by(x, &permutation()) } else { x };
    if g.chance(30) && rank == 2 {
        return Some(left.apply(Gemm)?.perhaps(50, &[Transpose]));
    }
    let mut shape = left.shape()?;
    shape[rank - 2] = shape[rank - 1];
    shape[rank - 1] = g.pick(&[shape[rank - 1].min(8), 2, 3, 5]);
    let order = permutation();
    let mut stored = shape.clone();
    order.iter().zip(&shape).for_each(|(&axis, &size)| stored[axis] = size);
    let right =
        if g.chance(70) { transpose_by(x.peer(&stored), &order) } else { x.weights(&shape) };
    let y = left.and(MatMul, right);
    Some(if g.chance(30) { transpose_by(y, &permutation()) } else { y })
}

/// A fold that rewrites its weights in place spoils them for their other user.
fn shared_weights(g: &Draft) -> Generated<'_> {
    let first = float_input(g).apply_any(&[Conv, Conv, MatMul, Gemm])?;
    let second = first.again()?.on_new_data()?.output();
    let finish = |y| match Value::shape(y)? {
        shape if shape.len() > 2 && g.chance(50) => y.apply(BatchNormalization),
        shape => Some(affine(y, &g.narrower(&shape))),
    };
    finish(first)?.expose();
    if g.chance(50) { finish(second) } else { Some(second) }
}

fn quantized_op(g: &Draft) -> Generated<'_> {
    #[rustfmt::skip]
    const OPS: &[Op] = &[
        MaxPool, AveragePool, GlobalAveragePool, Reshape, Transpose, Slice, Gather, Relu, Clip,
        LeakyRelu, Abs, ReduceMax, Split, Pad,
    ];
    let (shape, before) = (float_input(g).image()?, Quantizer::per_tensor(g));
    let x = before.operand(Role::Data, &shape);
    let other = || before.sibling().operand(Role::Peer, &shape);
    let y = match g.below(10) {
        0..3 => x.and(g.pick(&[Add, Mul]), other()),
        3 => g.node(Concat, [x, other()]).with("axis", 1).output(),
        _ => x.apply_any(OPS)?,
    };
    Some(if g.chance(40) { before } else { before.sibling() }.quantize(y))
}

fn quantized_product(g: &Draft) -> Generated<'_> {
    let (is_conv, blank) = (g.chance(50), float_input(g));
    let shape = if is_conv { blank.image()? } else { blank.occupied(2..=3)? };
    let (outer, quantizer) = (g.size(1..=5), Quantizer::per_tensor(g));
    let stored = match is_conv {
        true => {
            let kernel = shape[2..].iter().map(|&size| g.size(1..=size.min(2)));
            [outer, shape[1]].into_iter().chain(kernel).collect()
        }
        false => vec![shape[shape.len() - 1], outer],
    };
    let x = match g.chance(75) {
        true => quantizer.operand(Role::Data, &shape),
        false => g.leaf(Role::Data, DType::F32, &shape, Dyadic),
    };
    let weights = Quantizer::new(g, DType::F32, g.pick(&[DType::I8, DType::U8]), &stored)
        .operand(Role::Weight, &stored);
    let y = x.and(if is_conv { Conv } else { MatMul }, weights).perhaps(30, &[Relu, Clip]);
    Some(if g.chance(60) { quantizer.sibling().quantize(y) } else { y })
}

/// Pairs that look as if they cancel, and clamps that look as if quantising implies them.
fn requantize(g: &Draft) -> Generated<'_> {
    let (mut y, first) = (input(g, DType::F32, &[(1, Quarters)]), Quantizer::per_tensor(g));
    y = y.perhaps(50, &[Relu, Clip]);
    y = first.quantize(y);
    for _ in 0..g.size(0..=1) {
        let next = if g.chance(30) { first } else { first.sibling() };
        y = next.quantize(first.dequantize(y).perhaps(25, &[Transpose, Reshape, Relu]));
    }
    Some(if g.chance(65) { first.dequantize(y) } else { y })
}

fn dynamic_matmul(g: &Draft) -> Generated<'_> {
    let x = input(g, DType::F32, &[(1, Smooth)]);
    let shape = x.occupied(2..=3).filter(|shape| shape.iter().any(|&size| size > 3))?;
    let (stored, columns) = (g.pick(&[DType::I8, DType::U8]), g.size(1..=9));
    let each = if g.chance(50) { vec![columns] } else { vec![] };
    let [bytes, scale, zero] = g.node(DynamicQuantizeLinear, [x]).hidden_outputs(3)[..] else {
        return None;
    };
    let weights = g.leaf(Role::Weight, stored, &[shape[shape.len() - 1], columns], Dyadic);
    let zeros = g.leaf(Role::Weight, stored, &each, Dyadic);
    let sums = g.node(MatMulInteger, [bytes, weights, zero, zeros]).output();
    let y = sums.cast(DType::F32) * (scale * x.filled(&each, PowersOfTwo));
    Some(if g.chance(50) { y + x.weights(&[columns]) } else { y })
}
