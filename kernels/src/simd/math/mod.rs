//! Elementary functions on vectors.
//!
//! Each function is within 4 units in the last place, with or without FMA, and treats
//! zeros, subnormals, infinities and NaN as C does. Coefficients in `f32` are minimax fits for the
//! relative error of the function that uses them.
//!
//! Vectors have 16 lanes on every CPU. Where that is several registers, their long chains of
//! dependent instructions interleave and hide each other's latency.

mod circular;
mod composite;
pub(crate) mod double;
mod exponential;
mod gaussian;
#[cfg(test)]
mod tests;

use fearless_simd::{f32x16, f64x8, i32x16, mask64x8, u32x16, u64x8};

pub(crate) use self::circular::*;
pub(crate) use self::composite::*;
pub(crate) use self::exponential::*;
pub(crate) use self::gaussian::*;
use super::*;

#[inline(always)]
fn splat<S: Lanes>(simd: S, value: f32) -> f32x16<S> {
    f32x16::splat(simd, value)
}

/// `coefficients[0] + x * (coefficients[1] + x * ...)`.
#[inline(always)]
fn polynomial<S: Simd, V: SimdFloat<S>, const N: usize>(
    simd: S,
    x: V,
    coefficients: [V::Element; N],
) -> V {
    // In a long polynomial the odd terms are a chain of their own, which halves the wait.
    let (chains, power) = if N >= 8 { (2, x * x) } else { (1, x) };
    let mut sums = [x; 2];
    for index in (0..N).rev() {
        let (sum, coefficient) = (&mut sums[index % chains], V::splat(simd, coefficients[index]));
        *sum = if index + chains >= N { coefficient } else { sum.mul_add(power, coefficient) };
    }
    if chains == 2 { sums[1].mul_add(x, sums[0]) } else { sums[0] }
}

/// `x`, negated where the sign bit of `sign` is set.
#[inline(always)]
fn times_sign<S: Lanes>(x: f32x16<S>, sign: u32x16<S>) -> f32x16<S> {
    f32x16::from_bits(x.to_bits() ^ (sign & 0x8000_0000))
}

#[inline(always)]
pub(crate) fn sign<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    x.abs().simd_gt(0.0).select(splat(simd, 1.0).copysign(x), x.abs())
}

#[inline(always)]
pub(crate) fn round_away<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    // Adding a whole half would carry the number just below it up too.
    (x + splat(simd, 0.5f32.next_down()).copysign(x)).trunc()
}

/// C's `fmod`.
#[inline(always)]
pub(crate) fn remainder<S: Lanes>(simd: S, x: f32x16<S>, y: f32x16<S>) -> f32x16<S> {
    // In `f64` a quotient this small truncates correctly, and its product with `y` is exact.
    let is_moderate = (x.abs() * (1.0 / (1 << 24) as f32)).simd_lt(y.abs()) & y.is_finite();
    if !is_moderate.all_true() {
        return f32x16::from_fn(simd, |lane| libm::fmodf(x[lane], y[lane]));
    }
    let ((x0, x1), (y0, y1)) = (x.widen(), y.widen());
    let rest: f32x16<S> = (x0 - (x0 / y0).trunc() * y0).narrow(x1 - (x1 / y1).trunc() * y1);
    rest.copysign(x)
}

/// A wrapping power. A negative exponent gives the truncated quotient.
#[inline(always)]
pub(crate) fn integer_power<S: Lanes>(simd: S, base: i32x16<S>, exponent: i32x16<S>) -> i32x16<S> {
    let is_negative = exponent.simd_lt(0);
    let (mut result, mut square) = (i32x16::splat(simd, 1), base);
    let mut bits = is_negative.select(exponent & 1, exponent);
    while bits.simd_ne(0).any_true() {
        result = (bits & 1).simd_eq(0).select(result, result * square);
        (square, bits) = (square * square, bits >> 1);
    }
    (is_negative & base.abs().simd_ne(1)).select(i32x16::splat(simd, 0), result)
}
