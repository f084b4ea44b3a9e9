//! Bytes with one constant scale and zero point. A statically quantised model has a pair of these
//! conversions around nearly every op, so each is a single primitive.

use tensorproof_ir::DType;

use super::Aligned;
use crate::build::{Builder, Built};
use crate::program::{Affine, Map, Primitive, Value};

/// The parameters with which `codes` are quantised or dequantised, if they have this form.
pub(super) fn of(b: &mut Builder, parts: &Aligned, codes: DType) -> Built<Option<Affine>> {
    if !is_byte(codes) || b.dtype(parts.scale) != DType::F32 || b.rank(parts.scale) > 0 {
        return Ok(None);
    }
    let zero = parts.zero.map_or(Ok(Some(0.0)), |zero| b.uniform(zero))?;
    let affine = |(scale, zero)| Affine { scale: (scale as f32).to_bits(), zero: zero as i16 };
    Ok(b.uniform(parts.scale)?.zip(zero).map(affine))
}

pub(super) fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::I8)
}

/// Whether a scale is positive, and no product of two such with a sum of bytes leaves the normal range.
pub(super) fn is_moderate(scale: f64) -> bool {
    (1e-12..=1e12).contains(&scale)
}

/// The codes that `x` was dequantised from, if their scale is moderate and they are `wanted`.
pub(super) fn codes_of(
    b: &mut Builder,
    x: Value,
    wanted: impl FnOnce(Affine, DType) -> bool,
) -> Built<Option<(Value, Affine)>> {
    let mut found = None;
    let codes = b.replay_views(x, |b, source| {
        let Some((Map::Dequantize(affine), codes)) = b.mapped(source) else { return Ok(None) };
        found = Some(affine);
        let suits = is_moderate(f32::from_bits(affine.scale).into());
        Ok((suits && wanted(affine, b.dtype(codes))).then_some(codes))
    })?;
    Ok(codes.zip(found))
}

pub(super) fn quantize(b: &mut Builder, x: Value, affine: Affine, dtype: DType) -> Built {
    // A code comes back with an error of two roundings, which is far from the next.
    match codes_of(b, x, |own, stored| (own, stored) == (affine, dtype))? {
        Some((codes, _)) => Ok(codes),
        None => b.push(Primitive::Map(Map::Quantize(affine)), &[x], dtype, &b.dims(x)),
    }
}

pub(super) fn dequantize(b: &mut Builder, mut codes: Value, mut affine: Affine) -> Built {
    // Products take unsigned activations, and all readers of these should share one form.
    if let Some((Map::Quantize(own), x)) = b.mapped(codes)
        && b.dtype(codes) == DType::I8
        && !b.is_constant(codes)
    {
        codes = quantize(b, x, Affine { zero: own.zero + 128, ..own }, DType::U8)?;
        affine.zero += 128;
    }
    let map = |b: &mut Builder, codes| {
        b.push(Primitive::Map(Map::Dequantize(affine)), &[codes], DType::F32, &b.dims(codes))
    };
    // Before any transposition, this joins the quantiser in one pass.
    let early = b.replay_views(codes, |b, source| match b.mapped(source) {
        Some((Map::Quantize(_), _)) if b.count(source) == b.count(codes) => {
            map(b, source).map(Some)
        }
        _ => Ok(None),
    })?;
    early.map_or_else(|| map(b, codes), Ok)
}

/// Bytes of the other signedness, which are 128 more or less.
pub(super) fn flip_sign(b: &mut Builder, codes: Value) -> Built {
    let (zero, dtype) =
        if b.dtype(codes) == DType::I8 { (128, DType::U8) } else { (-128, DType::I8) };
    let unit = Affine { scale: 1f32.to_bits(), zero: 0 };
    let numbers = dequantize(b, codes, unit)?;
    quantize(b, numbers, Affine { zero, ..unit }, dtype)
}
