//! Casts and products of float8 that are scaled by a power of two.

use strum::EnumString;
use tensorproof_ir::{DType, Op, require};

use crate::Overflow;
use crate::build::formula::{binary, cast, clamp};
use crate::build::{Builder, Built};
use crate::lower::call::Call;
use crate::lower::cast::target;
use crate::program::{Binary, Log2Scale, Operation, Rounding, Value};

/// Pow2ScaleThenCast and CastThenPow2Scale.
pub(in crate::lower) fn popart_cast(b: &mut Builder, call: &Call) -> Built {
    #[derive(EnumString)]
    enum To {
        #[strum(serialize = "FLOAT8_143")]
        F143,
        #[strum(serialize = "FLOAT8_152")]
        F152,
        #[strum(serialize = "FLOAT16")]
        F16,
        #[strum(serialize = "FLOAT")]
        F32,
    }
    let dtype = match call.choice("to")? {
        Some(To::F143) => DType::F143,
        Some(To::F152) => DType::F152,
        Some(To::F16) | None => DType::F16,
        Some(To::F32) => DType::F32,
    };
    scale_and_round(b, call, dtype, Overflow::NonFinite)
}

pub(in crate::lower) fn scaled_cast(b: &mut Builder, call: &Call) -> Built {
    let to = target(call)?;
    let from = b.dtype(call.input(0));
    require!(from.is_float8() || to.is_float8(), "neither {from} nor {to} is float8");
    scale_and_round(b, call, to, call.choice("overflow")?.unwrap_or_default())
}

fn scale_and_round(b: &mut Builder, call: &Call, to: DType, mut overflow: Overflow) -> Built {
    /// Overflows every float8 format.
    const HUGE: f64 = 1048576.0;
    let x = call.input(0);
    let from = b.dtype(x);
    let scale = scale(b, call, 1)?;
    // The product is exact, unless it is so far out of float8's range that it does not matter.
    let is_single = from.bits() < 32 || from == DType::F32;
    let exact =
        if is_single || scale.is_none() && from != DType::F64 { DType::F32 } else { DType::F64 };
    let mut y = b.cast(x, exact)?;
    if let Some(scale) = scale {
        let scaled = y * cast(scale, exact);
        let may_turn_infinite = matches!(from, DType::BF16 | DType::F32 | DType::F64);
        y = if overflow == Overflow::SaturateFinite && may_turn_infinite {
            // Only what was infinite before may give NaN, as `y - y` does.
            overflow = Overflow::Saturate;
            b.compute(clamp(scaled, -HUGE, HUGE) - binary(Binary::Sub, y, y))?
        } else {
            b.compute(scaled)?
        };
    }
    let rounding = Rounding { overflow, ..Rounding::default() };
    b.cast_with(y, to, if to.is_float8() { rounding } else { Rounding::default() })
}

pub(in crate::lower) fn scaled_matmul(b: &mut Builder, call: &Call) -> Built {
    let sums = b.matmul(call.input(0), call.input(1))?;
    let scaled = scale_sums(b, call, sums)?;
    b.cast(scaled, call.dtype("to")?.unwrap_or(DType::F16))
}

/// Applies the scale that a product has as its third input, if it has one.
pub(super) fn scale_sums(b: &mut Builder, call: &Call, sums: Value) -> Built {
    scale(b, call, 2)?.map_or(Ok(sums), |scale| b.compute(sums * scale))
}

/// Two to the power of the input at `position`, as an `f32`, unless that is known to be 1.
fn scale(b: &mut Builder, call: &Call, position: usize) -> Built<Option<Value>> {
    let Some(exponent) = call.optional(position) else { return Ok(None) };
    b.require_shape(exponent, "the scale", &[])?;
    let is_popart = matches!(call.op, Op::Pow2ScaleThenCast | Op::CastThenPow2Scale);
    let range = if is_popart { Log2Scale::POPART } else { Log2Scale::WIDEST };
    if !b.is_constant(exponent) {
        return b.push(Operation::Scale(range), &[exponent], DType::F32, &[]).map(Some);
    }
    let scale = range.power(b.known(exponent)?.as_slice()?[0])?;
    (scale != 1.0).then(|| b.scalar(DType::F32, scale.into())).transpose()
}
