//! Multiplies dequantised operands as the bytes that they came from, and scales the exact sums.
//!
//! That rounds three times: the sum, the product of the scales, and their product. As written, each
//! term rounds that often before it is added.

use tensorproof_ir::DType;

use super::affine::{codes_of, is_byte, is_moderate};
use super::sums::{self, Bytes};
use crate::Pass;
use crate::build::formula::cast;
use crate::build::{Builder, Built};
use crate::lower::call::Call;
use crate::program::{Affine, Binary, Definition, Map, Primitive, Size, Value};

/// The most products of differences of bytes whose sum fits `i32`.
const DEEPEST: usize = 1 << 15;

/// A scale or zero point has rank 0, or that of the codes.
struct Dequantized {
    bytes: Bytes,
    scale: Value,
}

/// `left` times `right`, or times its transpose, if they are activations and constant weights.
pub(in crate::lower) fn matmul(
    b: &mut Builder,
    [left, right]: [Value; 2],
    transposes: bool,
) -> Built<Option<Value>> {
    let (depth, columns) = (usize::from(transposes), usize::from(!transposes));
    if b.rank(left) < 2 || b.rank(right) != 2 || b.shape(right)[depth] > DEEPEST {
        return Ok(None);
    }
    let Some([x, mut weights]) = operands(b, [left, right], columns)? else { return Ok(None) };
    let Dequantized { bytes: Bytes { codes, zero }, scale } = &mut weights;
    for part in [codes, scale].into_iter().chain(zero) {
        if transposes && b.rank(*part) == 2 {
            *part = b.swap_axes(*part, 0, 1)?;
        }
    }
    let sums = sums::product(b, x.bytes, weights.bytes)?;
    b.compute(cast(sums, DType::F32) * (x.scale * weights.scale)).map(Some)
}

/// The same for a convolution, unless it is depthwise, which is faster in floats.
pub(in crate::lower) fn correlate(b: &mut Builder, call: &Call) -> Built<Option<Value>> {
    let kernel = b.shape(call.input(1));
    if kernel.len() < 3 || kernel[1] < 2 || kernel[1..].iter().product::<Size>() > DEEPEST {
        return Ok(None);
    }
    let Some([x, mut weights]) = operands(b, call.required(), 0)? else { return Ok(None) };
    let sums = sums::correlation(b, call, x.bytes, weights.bytes)?;
    if b.rank(weights.scale) > 0 {
        weights.scale = b.swap_axes(weights.scale, 0, 1)?;
    }
    b.compute(cast(sums, DType::F32) * (x.scale * weights.scale)).map(Some)
}

/// The weights may have a scale for each position along `axis`.
fn operands(
    b: &mut Builder,
    [x, weights]: [Value; 2],
    axis: usize,
) -> Built<Option<[Dequantized; 2]>> {
    if !b.planner.options.uses(Pass::NarrowOperands)
        || !b.is_constant(weights)
        || b.count(weights) == 0
    {
        return Ok(None);
    }
    let Some(x) = per_tensor(b, x)? else { return Ok(None) };
    let weights = match per_tensor(b, weights)? {
        None => per_axis(b, weights, axis)?,
        found => found,
    };
    Ok(weights.map(|weights| [x, weights]))
}

fn per_tensor(b: &mut Builder, x: Value) -> Built<Option<Dequantized>> {
    let Some((codes, Affine { scale, zero })) = codes_of(b, x, |_, _| true)? else {
        return Ok(None);
    };
    let scale = f32::from_bits(scale).into();
    let zero = (zero != 0).then(|| b.compute(cast(i64::from(zero), DType::I32))).transpose()?;
    Ok(Some(Dequantized { bytes: Bytes { codes, zero }, scale: b.scalar(DType::F32, scale)? }))
}

/// Undoes `(cast(codes) - cast(zero)) * scale`, with parameters that vary only along `axis`.
fn per_axis(b: &mut Builder, x: Value, axis: usize) -> Built<Option<Dequantized>> {
    let binary = |b: &Builder, op, value| match b.definition(value) {
        Definition { primitive: Primitive::Map(Map::Binary(own)), args, .. } if *own == op => {
            Some((args[0], args[1]))
        }
        _ => None,
    };
    let bytes = |b: &Builder, value| match b.mapped(value) {
        Some((Map::Cast(_), codes)) if b.dtype(value) == DType::F32 => {
            is_byte(b.dtype(codes)).then_some(codes)
        }
        _ => None,
    };
    let unspread = |b: &mut Builder, spread: Value| {
        let Definition { primitive: Primitive::View(_), args, shape, .. } =
            b.definition(spread).clone()
        else {
            return None;
        };
        let is_aligned =
            b.rank(args[0]) == shape.len() && b.count(args[0]) == b.shape(args[0])[axis];
        // Equal definitions are one value.
        (is_aligned && b.broadcast(args[0], &shape).ok()? == spread).then_some(args[0])
    };
    let mut parts = || {
        let (centred, scale) = binary(b, Binary::Mul, x)?;
        let (codes, zero) = match binary(b, Binary::Sub, centred) {
            Some((codes, zero)) => (codes, Some(unspread(b, zero).and_then(|it| bytes(b, it))?)),
            None => (centred, None),
        };
        let bytes = Bytes { codes: bytes(b, codes)?, zero };
        let is_of_a_kind = zero.is_none_or(|zero| b.dtype(zero) == b.dtype(bytes.codes));
        Some(Dequantized { bytes, scale: unspread(b, scale).filter(|_| is_of_a_kind)? })
    };
    let Some(found) = parts() else { return Ok(None) };
    Ok(b.known_reals(found.scale)?.into_iter().all(is_moderate).then_some(found))
}
