//! Conversions between element types.

use strum::EnumString;
use tensorproof_ir::{DType, invalid};

use super::call::Call;
use super::movement::unchanged;
use crate::Overflow;
use crate::build::formula::{less, select};
use crate::build::{Builder, Built};
use crate::program::{ExponentRounding, Rounding};

/// Cast and CastLike.
pub(super) fn cast(b: &mut Builder, call: &Call) -> Built {
    let x = call.input(0);
    let dtype = match call.optional(1) {
        Some(like) => b.dtype(like),
        None => target(call)?,
    };
    let rounding = rounding(call, dtype)?;
    if dtype == b.dtype(x) {
        return unchanged(b, x);
    }
    // The specification leaves a float that is out of range open. ONNX's own tests expect zero.
    if let Some([lowest, highest]) = packed_range(dtype).filter(|_| b.dtype(x).is_float()) {
        let x = b.widen_stored(x)?;
        let fitted = b.compute(select(less(lowest - 1.0, x) & less(x, highest + 1.0), x, 0.0))?;
        return b.cast(fitted, dtype);
    }
    b.cast_with(x, dtype, rounding)
}

/// The least and greatest values of an integer type narrower than a byte.
pub(super) fn packed_range(dtype: DType) -> Option<[f64; 2]> {
    (dtype.is_integer() && dtype.is_packed()).then(|| {
        let levels = f64::from(1 << dtype.bits());
        let lowest = if dtype.is_signed_integer() { -levels / 2.0 } else { 0.0 };
        [lowest, lowest + levels - 1.0]
    })
}

pub(super) fn bit_cast(b: &mut Builder, call: &Call) -> Built {
    b.reinterpret(call.input(0), target(call)?)
}

/// The type that the attribute `to` names.
pub(super) fn target(call: &Call) -> Built<DType> {
    Ok(call.dtype("to")?.ok_or_else(|| invalid!("'to' names no element type"))?)
}

/// What the `saturate` and `round_mode` attributes ask of a cast to `dtype`.
pub(super) fn rounding(call: &Call, dtype: DType) -> Built<Rounding> {
    #[derive(EnumString)]
    #[strum(serialize_all = "lowercase")]
    enum Mode {
        Up,
        Down,
        Nearest,
    }
    let exponent = match call.choice("round_mode")? {
        None | Some(Mode::Up) => ExponentRounding::Up,
        Some(Mode::Down) => ExponentRounding::Down,
        Some(Mode::Nearest) => ExponentRounding::Nearest,
    };
    let overflow = match dtype {
        _ if !dtype.is_float8() && dtype != DType::F8E8M0 => return Ok(Rounding::default()),
        _ if call.flag("saturate") == Some(false) => Overflow::NonFinite,
        DType::F8E4M3FNUZ | DType::F8E5M2FNUZ if call.opset < 24 => Overflow::SaturateFinite,
        _ => Overflow::Saturate,
    };
    Ok(Rounding { overflow, exponent, is_implicit: false })
}
