//! A producer, up to three cheap ops, and a consumer. That is the form of most rewrites, so these
//! reach the ones that no list here has.

use tensorproof_ir::DType;
use tensorproof_ir::Op::{self, *};

use super::{ACTIVATIONS, affine, float_input, number_input};
use crate::generate::Entry;
use crate::generate::draft::{Draft, Generated, Value, ensure, volume};
use crate::generate::ops::Quantizer;

pub(super) const ALL: &[Entry] = &[("graph/composed", 60, 7, composed)];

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
