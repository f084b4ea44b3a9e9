//! The loop for each operation and type that the accumulator machine does not handle.

use fearless_simd::{f32x16, f64x8, i32x16};
use tensorproof_ir::DType;

use super::call::{self, Call, binary, scalar_binary, scalar_unary, unary, vectorised};
use crate::operation::{Binary, Map, Unary};
use crate::schedule::{width, with_width};
use crate::simd::Isa;
use crate::simd::math::{self, double};

/// `with_integer!(dtype, T => body, else other)` runs `body` with `T` as the dtype's integer.
macro_rules! with_integer {
    ($dtype:expr, $T:ident => $body:expr, else $other:expr) => {
        with_integer!(@ $dtype, $T, $body, $other, U8 u8 I8 i8 U16 u16 I16 i16 U32 u32 I32 i32 U64 u64 I64 i64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $other:expr, $($name:ident $type:ident)*) => {
        match $dtype {
            $(DType::$name => {
                type $T = $type;
                $body
            })*
            _ => $other,
        }
    };
}
pub(super) use with_integer;

/// The loop for `map` on operands of type `dtype`, if it has a meaning there.
pub(super) fn find(isa: Isa, map: Map, dtype: DType) -> Option<Call> {
    match (map, dtype) {
        (Map::Select, _) => Some(with_width!(width(dtype), T => call::select::<T>(isa))),
        (Map::Unary(op), DType::F32) => single_unary(isa, op),
        (Map::Binary(op), DType::F32) => single_binary(isa, op),
        (Map::Unary(op), DType::F64) => double_unary(isa, op),
        (Map::Binary(op), DType::F64) => double_binary(isa, op),
        (Map::Unary(Unary::Not), DType::Bool) => Some(unary(isa, |a: u8| u8::from(a == 0))),
        (Map::Binary(Binary::Add | Binary::Sub | Binary::Div), DType::Bool) => None,
        (Map::Binary(op), DType::Bool) => integer_binary(isa, op, DType::U8),
        (Map::Unary(op), _) if dtype.is_integer() && !dtype.is_packed() => {
            integer_unary(isa, op, dtype)
        }
        (Map::Binary(op), _) if dtype.is_integer() && !dtype.is_packed() => {
            integer_binary(isa, op, dtype)
        }
        _ => None,
    }
}

/// `table!(isa, op, type, Op: function, ..)` is the loop of the function that is listed for `op`.
macro_rules! table {
    ($isa:ident, $op:ident, $type:ty, $($name:ident: $function:path),*) => {
        match $op {
            $(Unary::$name => Some(vectorised!($isa, $type, |simd, x| $function(simd, x))),)*
            _ => None,
        }
    };
}

fn single_unary(isa: Isa, op: Unary) -> Option<Call> {
    use math::*;
    table! { isa, op, f32x16<_>,
        Sign: sign, RoundAway: round_away, Cbrt: cbrt, Exp: exp, Exp2: exp2, Expm1: expm1, Log: log,
        Log1p: log1p, Sigmoid: sigmoid, Sin: sin, Cos: cos, Tan: tan, Asin: asin, Acos: acos,
        Atan: atan, Sinh: sinh, Cosh: cosh, Tanh: tanh, Asinh: asinh, Acosh: acosh, Atanh: atanh,
        Erf: erf, Gelu: gelu, Mish: mish, Swish: swish
    }
}

fn single_binary(isa: Isa, op: Binary) -> Option<Call> {
    Some(match op {
        Binary::Pow => vectorised!(isa, f32x16<_>, |simd, x, y| math::pow(simd, x, y)),
        Binary::Atan2 => vectorised!(isa, f32x16<_>, |simd, y, x| math::atan2(simd, y, x)),
        Binary::Rem => vectorised!(isa, f32x16<_>, |simd, x, y| math::remainder(simd, x, y)),
        _ => return None,
    })
}

fn double_unary(isa: Isa, op: Unary) -> Option<Call> {
    let function: fn(f64) -> f64 = match op {
        Unary::Abs => return Some(unary(isa, f64::abs)),
        Unary::Neg => return Some(unary(isa, |x: f64| -x)),
        Unary::Sign => return Some(unary(isa, |x: f64| if x == 0.0 { 0.0 } else { x.signum() })),
        Unary::Floor => return Some(unary(isa, f64::floor)),
        Unary::Ceil => return Some(unary(isa, f64::ceil)),
        Unary::Trunc => return Some(unary(isa, f64::trunc)),
        Unary::RoundEven => return Some(unary(isa, f64::round_ties_even)),
        Unary::RoundAway => return Some(unary(isa, f64::round)),
        Unary::Sqrt => return Some(unary(isa, f64::sqrt)),
        Unary::Cbrt => libm::cbrt,
        Unary::Exp2 => libm::exp2,
        Unary::Asin => libm::asin,
        Unary::Acos => libm::acos,
        Unary::Atan => libm::atan,
        Unary::Erf => libm::erf,
        Unary::Gelu => |x| 0.5 * x * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2),
        _ => {
            use double::{cos, exp, log, sigmoid, sin, swish, tan, tanh};
            use math::{acosh, asinh, atanh, cosh, expm1, log1p, mish, sinh};
            return table! { isa, op, f64x8<_>,
                Exp: exp, Expm1: expm1, Log: log, Log1p: log1p, Sigmoid: sigmoid, Sin: sin, Cos: cos,
                Tan: tan, Sinh: sinh, Cosh: cosh, Tanh: tanh, Asinh: asinh, Acosh: acosh,
                Atanh: atanh, Mish: mish, Swish: swish
            };
        }
    };
    Some(scalar_unary(function))
}

fn double_binary(isa: Isa, op: Binary) -> Option<Call> {
    Some(match op {
        Binary::Add => binary(isa, |a: f64, b| a + b),
        Binary::Sub => binary(isa, |a: f64, b| a - b),
        Binary::Mul => binary(isa, |a: f64, b| a * b),
        Binary::Div => binary(isa, |a: f64, b| a / b),
        Binary::Min => binary(isa, |a: f64, b| if b < a || b.is_nan() { b } else { a }),
        Binary::Max => binary(isa, |a: f64, b| if b > a || b.is_nan() { b } else { a }),
        Binary::Equal => binary(isa, |a: f64, b| u8::from(a == b)),
        Binary::Less => binary(isa, |a: f64, b| u8::from(a < b)),
        Binary::LessOrEqual => binary(isa, |a: f64, b| u8::from(a <= b)),
        Binary::Rem => scalar_binary(libm::fmod),
        Binary::Pow => scalar_binary(libm::pow),
        Binary::Atan2 => scalar_binary(libm::atan2),
        Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight => {
            return None;
        }
    })
}

#[allow(clippy::unnecessary_cast, reason = "each body serves every integer type")]
fn integer_unary(isa: Isa, op: Unary, dtype: DType) -> Option<Call> {
    Some(match op {
        Unary::Not => unary(isa, |a: u8| !a),
        Unary::Neg => with_width!(width(dtype), T => unary(isa, T::wrapping_neg)),
        Unary::LeadingZeros => {
            with_width!(width(dtype), T => unary(isa, |a: T| a.leading_zeros() as T))
        }
        Unary::PopCount => with_width!(width(dtype), T => unary(isa, |a: T| a.count_ones() as T)),
        Unary::Abs => with_integer!(dtype, T => unary(isa, |a: T| a.abs_diff(0)), else return None),
        Unary::Sign => {
            with_integer!(dtype, T => unary(isa, |a: T| a.cmp(&0) as T), else return None)
        }
        _ => return None,
    })
}

#[allow(clippy::unnecessary_cast, reason = "each body serves every integer type")]
fn integer_binary(isa: Isa, op: Binary, dtype: DType) -> Option<Call> {
    // Where signed and unsigned types give the same bits, they share a loop.
    macro_rules! by_width {
        ($T:ident => $f:expr) => { with_width!(width(dtype), $T => binary(isa, $f)) };
    }
    macro_rules! by_type {
        ($T:ident => $call:expr) => { with_integer!(dtype, $T => $call, else return None) };
    }
    Some(match op {
        Binary::And => binary(isa, |a: u8, b| a & b),
        Binary::Or => binary(isa, |a: u8, b| a | b),
        Binary::Xor => binary(isa, |a: u8, b| a ^ b),
        Binary::Add => by_width!(T => T::wrapping_add),
        Binary::Sub => by_width!(T => T::wrapping_sub),
        Binary::Mul => by_width!(T => T::wrapping_mul),
        Binary::Equal => by_width!(T => |a: T, b| u8::from(a == b)),
        Binary::ShiftLeft => {
            by_width!(T => |a: T, count| if count < T::BITS as T { a << count } else { 0 })
        }
        Binary::ShiftRight => by_type!(T => binary(isa, |a: T, count| {
            let in_range = (0..T::BITS as T).contains(&count);
            if in_range { a >> count } else { a >> (T::BITS - 1) >> 1 }
        })),
        Binary::Min => by_type!(T => binary(isa, T::min)),
        Binary::Max => by_type!(T => binary(isa, T::max)),
        Binary::Less => by_type!(T => binary(isa, |a: T, b| u8::from(a < b))),
        Binary::LessOrEqual => by_type!(T => binary(isa, |a: T, b| u8::from(a <= b))),
        Binary::Div if width(dtype) <= 4 => {
            by_type!(T => binary(isa, |a: T, b| quotient(a as f64, b as f64) as T))
        }
        Binary::Rem if width(dtype) <= 4 => by_type!(T => binary(isa, |a: T, b| {
            if b == 0 { 0 } else { a.wrapping_sub(b.wrapping_mul(quotient(a as f64, b as f64) as T)) }
        })),
        Binary::Div => {
            by_type!(T => scalar_binary(|a: T, b| if b == 0 { 0 } else { a.wrapping_div(b) }))
        }
        Binary::Rem => {
            by_type!(T => scalar_binary(|a: T, b| if b == 0 { 0 } else { a.wrapping_rem(b) }))
        }
        Binary::Pow if dtype == DType::I32 => {
            vectorised!(isa, i32x16<_>, |simd, x, y| math::integer_power(simd, x, y))
        }
        Binary::Pow => by_type!(T => scalar_binary(|a: T, b| power(a as i128, b as i128) as T)),
        Binary::Atan2 => return None,
    })
}

/// The low bits of a truncated quotient of 32-bit integers, which `f64` gets right and, unlike
/// integer division, has vector instructions for.
#[inline(always)]
fn quotient(a: f64, b: f64) -> u32 {
    if b == 0.0 { 0 } else { ((a / b).trunc() + double::ROUNDER).to_bits() as u32 }
}

/// The low 64 bits of a power.
fn power(base: i128, exponent: i128) -> u64 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (mut result, mut square, mut bits) = (1u64, base as u64, exponent.unsigned_abs() as u64);
    while bits > 0 {
        if bits & 1 == 1 {
            result = result.wrapping_mul(square);
        }
        (square, bits) = (square.wrapping_mul(square), bits >> 1);
    }
    result
}
