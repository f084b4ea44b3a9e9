//! Casts.

use tensorproof_ir::{DType, Tensor, TensorType, invalid, require};

use crate::call::Call;
use crate::number::{Conversion, PowerRounding, Scalar};
use crate::value::Value;
use crate::{Allowed, Leeway, Result, codec};

fn target(call: &Call) -> Result<DType> {
    call.node.dtype("to")?.ok_or_else(|| invalid!("'to' is missing"))
}

pub(super) fn conversion(call: &Call) -> Result<Conversion> {
    use PowerRounding::*;
    let roundings = [("up", Up), ("down", Down), ("nearest", Nearest)];
    Ok(Conversion {
        saturate: call.flag("saturate", true),
        infinity_may_be_nan: call.opset < 24,
        power_rounding: call.choice("round_mode", &roundings)?,
    })
}

/// Cast and CastLike.
pub(super) fn cast(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let dtype = call.optional(1).map_or_else(|| target(call), |like| Ok(like.dtype()))?;
    let (math, how) = (call.math.of(dtype), conversion(call)?);
    let is_wide = |dtype: DType| dtype.is_float() && dtype.bits() >= 16;
    if math.rules.profile.local_rounding && dtype != x.dtype() && !math.may_flush() {
        let is_exact = x.dtype().bits() <= 16 && matches!(dtype, DType::F32 | DType::F64);
        if let Some(bits) = x.bits().filter(|_| is_exact) {
            return Ok(widened(bits, dtype)?.into());
        }
        if is_wide(dtype) && is_wide(x.dtype()) {
            return call.map(dtype, &|x| math.loosened(x, Leeway::Rounded(dtype)));
        }
    }
    if dtype != x.dtype() {
        return call.map(dtype, &|x| math.convert(x, how));
    }
    // A cast to the same type is dropped, though by the tables it would saturate infinities.
    match dtype {
        DType::F8E5M2 => call.map(dtype, &|x| math.either(math.convert(x, how), x)),
        _ => Ok(x.clone()),
    }
}

/// A tensor of at most 16 bits to an element, as one of a type that holds them all.
fn widened(x: &Tensor, dtype: DType) -> Result<Tensor> {
    let patterns = 1 << x.dtype().bits();
    if dtype != DType::F32 || x.dtype().bits() != 16 || x.count() < patterns {
        return Ok(codec::tensor(dtype, x.shape(), codec::values(x))?);
    }
    let table: Vec<f32> =
        (0..patterns as u64).map(|bits| codec::decode(x.dtype(), bits) as f32).collect();
    let elements = x.bytes().as_chunks().0.iter();
    Ok(Tensor::new(
        x.shape(),
        elements.map(|&it| table[usize::from(u16::from_le_bytes(it))]).collect(),
    )?)
}

pub(super) fn bit_cast(call: &Call) -> Result<Value> {
    let (x, dtype) = (call.input(0)?, target(call)?);
    require!(dtype.bits() == x.dtype().bits(), "{} and {dtype} differ in width", x.dtype());
    let math = call.math.of(dtype);
    let reinterpret = |bits| match dtype == DType::Bool && bits > 1 {
        true => math.either(math.one(), math.anything()),
        false => Scalar::decode(dtype, bits),
    };
    match x.bits() {
        Some(bits) if dtype == DType::Bool => {
            Value::new(dtype, x.shape(), bits.bits().map(reinterpret).collect())
        }
        Some(bits) => {
            Ok(Tensor::from_bytes(TensorType::new(dtype, x.shape())?, bits.bytes().clone())?.into())
        }
        None => call.map(dtype, &|scalar| {
            match scalar.allowed(x.dtype(), math.rules.profile.signed_zeros) {
                // A computed NaN may have any payload.
                Allowed::Exactly(bits) if !scalar.bounds().nan => reinterpret(bits),
                _ => math.anything(),
            }
        }),
    }
}
