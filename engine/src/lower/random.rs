//! Random tensors, all made from uniform numbers.

use std::f64::consts::TAU;

use tensorproof_ir::{DType, Op, require};

use super::call::{Call, bounded, shape_of};
use crate::build::formula::{cast, clamp, exp, less, log, min, sqrt, unary};
use crate::build::{Builder, Built, wide};
use crate::program::{Plain, Reduction, Scan, Shape, Unary, shape};

/// The type and shape of the result, which are stated or else those of the input.
fn result_type(b: &Builder, call: &Call) -> Built<(DType, Shape)> {
    let (dtype, shape) = match call.optional(0) {
        Some(x) => (b.dtype(x), b.dims(x)),
        None => (DType::F32, shape_of(call.ints("shape").unwrap_or_default())?),
    };
    let dtype = call.dtype("dtype")?.unwrap_or(dtype);
    require!(dtype.is_float() || call.op == Op::Bernoulli, "it cannot give {dtype}");
    Ok((dtype, shape))
}

pub(super) fn uniform(b: &mut Builder, call: &Call) -> Built {
    let (dtype, shape) = result_type(b, call)?;
    let (low, high) = (call.real("low", 0.0), call.real("high", 1.0));
    let fraction = b.random(wide(dtype), &shape)?;
    // The width of the range may overflow, and a mix of its ends may round past one.
    let mixed = (1.0 - fraction) * low + fraction * high;
    b.compute(cast(clamp(mixed, low.min(high), low.max(high)), dtype))
}

/// Box and Muller's transform.
pub(super) fn normal(b: &mut Builder, call: &Call) -> Built {
    let (dtype, shape) = result_type(b, call)?;
    let (radius, angle) = (b.random(wide(dtype), &shape)?, b.random(wide(dtype), &shape)?);
    let standard = sqrt(log(1.0 - radius) * -2.0) * unary(Unary::Cos, angle * TAU);
    b.compute(cast(standard * call.real("scale", 1.0) + call.real("mean", 0.0), dtype))
}

pub(super) fn bernoulli(b: &mut Builder, call: &Call) -> Built {
    let ((dtype, shape), chance) = (result_type(b, call)?, b.widen_stored(call.input(0))?);
    let drawn = b.random(b.dtype(chance), &shape)?;
    b.compute(cast(less(drawn, chance), dtype))
}

pub(super) fn multinomial(b: &mut Builder, call: &Call) -> Built {
    let [batch, classes] = b.sizes(call.input(0), "the input")?;
    let samples = bounded("sample_size", call.int("sample_size").unwrap_or(1), 0)?;
    require!(classes > 0, "there is no class to choose");
    let logits = b.widen_stored(call.input(0))?;
    let top = b.reduce(logits, Reduction::Max, &[1])?;
    let weights = b.compute(cast(exp(logits - top), DType::F64))?;
    let steps = b.scan(weights, Scan::Sum, 1)?;
    let total = b.slice(steps, 1, classes - 1..classes)?;
    let fractions = b.random(DType::F64, &shape![batch, samples])?;
    let heights = b.compute(fractions * total)?;
    let chosen = b.plain(Plain::Search, &[steps, heights], DType::I64, &shape![batch, samples])?;
    b.compute(cast(min(chosen, classes - 1), call.dtype("dtype")?.unwrap_or(DType::I32)))
}
