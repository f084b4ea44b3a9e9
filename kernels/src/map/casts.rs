//! Loops that convert between types. Narrow floats are reached through `f32`.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::{f32x16, i32x16};
use tensorproof_ir::DType;

use super::call::{Call, unary, vectorised};
use super::functions::with_integer;
use crate::operation::{ExponentRounding, Rounding};
use crate::schedule::{width, with_width};
use crate::simd::floats::{F32, Format, Overflow, convert, with_format};
use crate::simd::math::double;
use crate::simd::*;

/// A loop, and the type that it gives.
pub(super) type Hop = (Call, DType);

/// From a float narrower than `f32` to that.
pub(super) fn widen(isa: Isa, from: DType) -> Call {
    with_format!(from, F => converter::<F, F32>(isa, Overflow::NonFinite), else unary(isa, from_e8m0))
}

/// From `f32` to a narrower float.
pub(super) fn narrow(isa: Isa, to: DType, rounding: Rounding) -> Call {
    with_format!(to, F => converter::<F32, F>(isa, rounding.overflow), else unary(isa, move |x| to_e8m0(x, rounding)))
}

fn converter<A: Format, B: Format>(isa: Isa, overflow: Overflow) -> Call {
    Box::new(move |operands, output| {
        let to: &mut [B::Bits] = cast_slice_mut(output);
        let from = &cast_slice(operands[0])[..to.len()];
        dispatch!(isa, simd => convert::<_, A, B>(simd, from, to, overflow));
    })
}

const SMALLEST_E8M0: u32 = 1 << 22;

fn from_e8m0(code: u8) -> f32 {
    match code {
        0 => f32::from_bits(SMALLEST_E8M0),
        u8::MAX => f32::NAN,
        _ => f32::from_bits(u32::from(code) << 23),
    }
}

fn to_e8m0(x: f32, rounding: Rounding) -> u8 {
    const LARGEST: u32 = 254 << 23;
    let bits = x.abs().to_bits();
    let bounded = bits.clamp(SMALLEST_E8M0, LARGEST);
    if x.is_nan() || bounded != bits && rounding.overflow == Overflow::NonFinite {
        return u8::MAX;
    }
    // The lowest power is subnormal in `f32`, so the step above it is half as many codes wide.
    let step = if bounded < 1 << 23 { SMALLEST_E8M0 } else { 1 << 23 };
    let nudge = match rounding.exponent {
        ExponentRounding::Up => step - 1,
        ExponentRounding::Nearest => step / 2,
        ExponentRounding::Down => 0,
    };
    ((bounded + nudge) >> 23) as u8
}

/// The loops from `from`, which is no narrow float, to an `f32` that rounds to the narrow float
/// `to` just as the original would.
pub(super) fn toward_narrow(isa: Isa, from: DType, to: DType) -> Vec<Hop> {
    // Only these types reach the integers that `f32` cannot hold.
    let reaches_far = matches!(to, DType::BF16 | DType::F8E8M0);
    let mut hops = match from {
        DType::F64 => vec![],
        DType::I32 | DType::U32 if reaches_far => direct(isa, from, DType::F64),
        DType::I64 if reaches_far => vec![(
            unary(isa, |x: i64| sticky(x as u64, x.unsigned_abs()) as i64 as f64),
            DType::F64,
        )],
        DType::U64 if reaches_far => vec![(unary(isa, |x: u64| sticky(x, x) as f64), DType::F64)],
        _ => return direct(isa, from, DType::F32),
    };
    hops.push((unary(isa, round_to_odd), DType::F32));
    hops
}

/// Folds the bits that `f64` might drop into one that it keeps.
fn sticky(bits: u64, magnitude: u64) -> u64 {
    if magnitude >> 53 == 0 { bits } else { bits & !0x7ff | u64::from(bits & 0x7ff != 0) << 11 }
}

/// Truncates, and sets the last bit if anything was lost, so that a second rounding is right.
fn round_to_odd(x: f64) -> f32 {
    let nearest = x as f32;
    let (overshot, undershot) =
        (f64::from(nearest).abs() > x.abs(), f64::from(nearest).abs() < x.abs());
    f32::from_bits((nearest.to_bits() - u32::from(overshot)) | u32::from(overshot || undershot))
}

/// The loops between two types, neither of them a narrow float.
#[allow(clippy::unnecessary_cast, reason = "each body serves every integer type")]
pub(super) fn direct(isa: Isa, from: DType, to: DType) -> Vec<Hop> {
    let from = match from {
        _ if from == to => return vec![],
        DType::Bool | DType::U2 | DType::U4 => DType::U8,
        DType::I2 | DType::I4 => DType::I8,
        _ => from,
    };
    let through = |middle| direct(isa, from, middle).into_iter();
    macro_rules! from_integer {
        ($T:ident => $f:expr) => { with_integer!(from, $T => unary(isa, $f), else unreachable!("{from} is an integer")) };
    }
    let call = match (from, to) {
        (DType::F32, DType::Bool) => unary(isa, |x: f32| u8::from(x != 0.0)),
        (DType::F64, DType::Bool) => unary(isa, |x: f64| u8::from(x != 0.0)),
        (_, DType::Bool) => with_width!(width(from), T => unary(isa, |x: T| u8::from(x != 0))),
        (_, _) if to.is_packed() => {
            return through(DType::I8).chain([(keep_low_bits(isa, to), to)]).collect();
        }
        (DType::F32, DType::F64) => unary(isa, |x: f32| f64::from(x)),
        (DType::F64, DType::F32) => unary(isa, |x: f64| x as f32),
        (DType::F32, DType::I32) => vectorised!(isa, f32x16<_>, |_simd, x| truncated(x)),
        (DType::F32, DType::U8) => converter::<F32, u8>(isa, Overflow::Saturate),
        (DType::F32, DType::I8) => converter::<F32, i8>(isa, Overflow::Saturate),
        (DType::F32, DType::U16) => converter::<F32, u16>(isa, Overflow::Saturate),
        (DType::F32, DType::I16) => converter::<F32, i16>(isa, Overflow::Saturate),
        (DType::F32, DType::I64) => to_long::<f32, true>(isa),
        (DType::F32, _) => return through(DType::F64).chain(direct(isa, DType::F64, to)).collect(),
        (DType::F64, DType::I64) => to_long::<f64, true>(isa),
        (DType::F64, DType::U64) => to_long::<f64, false>(isa),
        (DType::F64, _) => with_integer!(to, T => unary(isa, |x: f64| {
            // The language's saturating casts are not vectorised.
            if x.is_nan() { 0 } else { low_bits(x.clamp(T::MIN as f64, T::MAX as f64)) as T }
        }), else unreachable!("{to} is an integer")),
        (_, DType::F32) => from_integer!(T => |x: T| x as f32),
        (_, DType::F64) => from_integer!(T => |x: T| x as f64),
        (_, _) if width(from) == width(to) => return vec![],
        (_, _) => with_width!(width(to), R => from_integer!(T => |x: T| x as R)),
    };
    vec![(call, to)]
}

/// The bits of each element as a saturated `i32`.
#[inline(always)]
fn truncated<S: Lanes>(x: f32x16<S>) -> f32x16<S> {
    x.to_int_precise::<i32x16<S>>().bitcast()
}

/// The magnitude below which [`low_bits`] holds.
const MODERATE: f64 = (1u64 << 51) as f64;

/// `x`, truncated, in two's complement.
#[inline(always)]
fn low_bits(x: f64) -> u64 {
    (x.trunc() + double::ROUNDER).to_bits().wrapping_sub(double::ROUNDER.to_bits())
}

/// From a float to a 64-bit integer. The language's cast is not vectorised, so it serves only a
/// piece in which some number is not moderate, or is negative and the integer is not `SIGNED`.
fn to_long<A: Pod + Into<f64>, const SIGNED: bool>(isa: Isa) -> Call {
    const SIGN: u64 = 1 << 63;
    Box::new(move |operands, output| {
        let pieces = cast_slice_mut::<u8, u64>(output).chunks_mut(1024);
        for (to, from) in pieces.zip(cast_slice::<u8, A>(operands[0]).chunks(1024)) {
            // An outlier sets the top bit. Comparing floats would keep the loop scalar.
            let outliers = dispatch!(isa, _ => {
                let mut outliers = 0;
                for (result, &x) in to.iter_mut().zip(from) {
                    let x: f64 = x.into();
                    *result = low_bits(x);
                    let bits = if SIGNED { x.abs() } else { x }.to_bits();
                    outliers |= bits | bits.wrapping_add(SIGN - MODERATE.to_bits());
                }
                outliers
            });
            if outliers & SIGN != 0 {
                let saturate = |x: f64| if SIGNED { x as i64 as u64 } else { x as u64 };
                to.iter_mut().zip(from).for_each(|(result, &x)| *result = saturate(x.into()));
            }
        }
    })
}

/// Wraps a byte into a narrower integer type.
pub(super) fn keep_low_bits(isa: Isa, to: DType) -> Call {
    let mask = (1u8 << to.bits()) - 1;
    let sign = if to.is_signed_integer() { mask / 2 + 1 } else { 0 };
    unary(isa, move |x: u8| ((x & mask) ^ sign).wrapping_sub(sign))
}
