//! Elementary functions on vectors.
//!
//! Each `f32` function is within 4 units in the last place, with or without FMA, and treats
//! zeros, subnormals, infinities and NaN as C does. Coefficients are minimax fits for the relative
//! error of the function that uses them.

mod circular;
pub(crate) mod double;
mod exponential;
#[cfg(test)]
mod tests;

pub(crate) use self::circular::*;
pub(crate) use self::exponential::*;
use super::*;

/// `coefficients[0] + x * (coefficients[1] + x * ...)`.
#[inline(always)]
fn polynomial<S: Simd, V: SimdFloat<S>, const N: usize>(
    simd: S,
    x: V,
    coefficients: [V::Element; N],
) -> V {
    let mut sum = V::splat(simd, coefficients[N - 1]);
    for index in (0..N - 1).rev() {
        sum = sum.mul_add(x, V::splat(simd, coefficients[index]));
    }
    sum
}

/// `x`, negated where the sign bit of `sign` is set.
#[inline(always)]
fn times_sign<S: Lanes>(x: S::f32s, sign: S::u32s) -> S::f32s {
    S::f32s::from_bits(x.to_bits() ^ (sign & 0x8000_0000))
}

#[inline(always)]
pub(crate) fn sign<S: Lanes>(simd: S, x: S::f32s) -> S::f32s {
    x.abs().simd_gt(0.0).select(simd.splat(1.0).copysign(x), x.abs())
}

#[inline(always)]
pub(crate) fn round_away<S: Lanes>(simd: S, x: S::f32s) -> S::f32s {
    // Adding a whole half would carry the number just below it up too.
    (x + simd.splat(0.5f32.next_down()).copysign(x)).trunc()
}

/// C's `fmod`.
#[inline(always)]
pub(crate) fn remainder<S: Lanes>(simd: S, x: S::f32s, y: S::f32s) -> S::f32s {
    // In `f64` a quotient this small truncates correctly, and its product with `y` is exact.
    let is_moderate = (x.abs() * (1.0 / (1 << 24) as f32)).simd_lt(y.abs()) & y.is_finite();
    if !is_moderate.all_true() {
        return S::f32s::from_fn(simd, |lane| libm::fmodf(x[lane], y[lane]));
    }
    let ((x0, x1), (y0, y1)) = (x.widen(), y.widen());
    let rest: S::f32s = (x0 - (x0 / y0).trunc() * y0).narrow(x1 - (x1 / y1).trunc() * y1);
    rest.copysign(x)
}
