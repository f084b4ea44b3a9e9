//! Functions that are built from the exponential and the logarithm, alike in both precisions.

use super::*;

/// A vector of `f32`s or `f64`s, and the functions that depend on its precision.
pub(crate) trait Basis<S: Lanes>: SimdFloat<S> {
    fn of(simd: S, number: f64) -> Self;
    /// `e^x * 2^offset`, for a small offset.
    fn exp_scaled(self, offset: i32) -> Self;
    /// `e^x - 1` for `|x| < 80`.
    fn expm1_bounded(self) -> Self;
    fn log(self) -> Self;

    /// `e^x` for `x <= 40`, which may be cheaper.
    #[inline(always)]
    fn exp_moderate(self) -> Self {
        self.exp_scaled(0)
    }
}

/// From here on `e^-x` is lost beside `e^x`.
pub(super) const ONE_SIDED: f64 = 20.0;
/// From here on `x + sqrt(x^2 +- 1)` rounds to `2x`, well before the square overflows.
const HUGE: f64 = (1 << 30) as f64;

#[inline(always)]
pub(crate) fn expm1<S: Lanes, V: Basis<S>>(simd: S, x: V) -> V {
    let (lowest, highest) = (V::of(simd, -2.0 * ONE_SIDED), V::of(simd, 60.0));
    let result = x.at_least(lowest).at_most(highest).expm1_bounded().copysign(x);
    let large = x.simd_gt(highest);
    if large.any_true() { large.select(x.exp_scaled(0), result) } else { result }
}

#[inline(always)]
pub(crate) fn sinh<S: Lanes, V: Basis<S>>(simd: S, x: V) -> V {
    let (magnitude, bound) = (x.abs(), V::of(simd, ONE_SIDED));
    let e = magnitude.at_most(bound).expm1_bounded();
    let moderate = (e + e / (e + V::of(simd, 1.0))) * V::of(simd, 0.5);
    magnitude.simd_gt(bound).select(magnitude.exp_scaled(-1), moderate).copysign(x)
}

#[inline(always)]
pub(crate) fn cosh<S: Lanes, V: Basis<S>>(simd: S, x: V) -> V {
    let half = x.abs().exp_scaled(-1);
    half + V::of(simd, 0.25) / half
}

#[inline(always)]
pub(crate) fn log1p<S: Lanes, V: Basis<S>>(simd: S, x: V) -> V {
    let one = V::of(simd, 1.0);
    let sum = x + one;
    // What rounding the sum lost, times the logarithm's slope. NaN at -1 and at infinity.
    let correction = (x - (sum - one)) / sum;
    (sum.log() + correction.is_nan().select(V::of(simd, 0.0), correction)).copysign(x)
}

/// `log1p(excess)`, or `ln(2x)` where `x` is huge.
#[inline(always)]
fn log_of_area<S: Lanes, V: Basis<S>>(simd: S, x: V, excess: V) -> V {
    let is_huge = x.simd_gt(V::of(simd, HUGE));
    let doubling = is_huge.select(V::of(simd, std::f64::consts::LN_2), V::of(simd, 0.0));
    log1p(simd, is_huge.select(x - V::of(simd, 1.0), excess)) + doubling
}

#[inline(always)]
pub(crate) fn asinh<S: Lanes, V: Basis<S>>(simd: S, x: V) -> V {
    let (magnitude, square, one) = (x.abs(), x * x, V::of(simd, 1.0));
    log_of_area(simd, magnitude, magnitude + square / ((square + one).sqrt() + one)).copysign(x)
}

#[inline(always)]
pub(crate) fn acosh<S: Lanes, V: Basis<S>>(simd: S, x: V) -> V {
    let one = V::of(simd, 1.0);
    let above = x - one;
    let result = log_of_area(simd, x, above + above.sqrt() * (x + one).sqrt());
    x.simd_lt(one).select(V::of(simd, f64::NAN), result)
}

#[inline(always)]
pub(crate) fn atanh<S: Lanes, V: Basis<S>>(simd: S, x: V) -> V {
    let magnitude = x.abs();
    let ratio = (magnitude + magnitude) / (V::of(simd, 1.0) - magnitude);
    (log1p(simd, ratio) * V::of(simd, 0.5)).copysign(x)
}

/// `x * tanh(ln(1 + e^x))`, whose second factor is `n / (n + 2)` for `n = e^x * (e^x + 2)`.
#[inline(always)]
pub(crate) fn mish<S: Lanes, V: Basis<S>>(simd: S, x: V) -> V {
    let (e, two) = (x.at_most(V::of(simd, ONE_SIDED)).exp_moderate(), V::of(simd, 2.0));
    let n = e * (e + two);
    x * (n / (n + two))
}
