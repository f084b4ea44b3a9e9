//! Exponentials, logarithms and what is built from them.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use super::*;

/// `LN_2` in two parts. The first is short, so that its product with an exponent is exact.
const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
/// Adding this rounds a small number to an integer, which it leaves in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// `(e^r - 1)` for `|r| <= ln(2) / 2`.
#[inline(always)]
fn expm1_near_zero<S: Lanes>(simd: S, r: f32x16<S>) -> f32x16<S> {
    let coefficients =
        [4.999_999_7e-1, 1.666_654_6e-1, 4.166_743_5e-2, 8.366_272e-3, 1.387_069_6e-3];
    simd.pin_order_wide(polynomial(simd, r, coefficients).mul_add(r * r, r))
}

/// Splits `x` into `n ln(2) + r`. Returns `n + offset + 127` in the low bits, and `r`.
#[inline(always)]
fn reduce<S: Lanes>(simd: S, x: f32x16<S>, offset: i32) -> (u32x16<S>, f32x16<S>) {
    let rounder = splat(simd, ROUNDER + (127 + offset) as f32);
    let rounded = x.mul_add(splat(simd, LOG2_E), rounder);
    let n = simd.pin_order_wide(rounded - rounder);
    let r = n.mul_add(splat(simd, -LN_2_PARTS[1]), n.mul_add(splat(simd, -LN_2_PARTS[0]), x));
    (rounded.to_bits(), r)
}

/// Splits `e^x` into `2^n * (1 + q)`. Returns `n` as [`reduce`] does, and `q`.
#[inline(always)]
fn split_exp<S: Lanes>(simd: S, x: f32x16<S>, offset: i32) -> (u32x16<S>, f32x16<S>) {
    let (exponent, r) = reduce(simd, x, offset);
    (exponent, expm1_near_zero(simd, r))
}

/// `2^n * (1 + q)` from `n + 254` in the low bits: two factors, so that the result can overflow
/// or be subnormal.
#[inline(always)]
fn scale_by_halves<S: Lanes>(exponents: u32x16<S>, q: f32x16<S>) -> f32x16<S> {
    let half = (exponents >> 1) << 23;
    let (first, second) = (f32x16::from_bits(half), f32x16::from_bits((exponents << 23) - half));
    q.mul_add(first, first) * second
}

#[inline(always)]
pub(crate) fn exp<S: Lanes>(_: S, x: f32x16<S>) -> f32x16<S> {
    x.exp_scaled(0)
}

/// What [`exp_lifted`] multiplies by.
pub(crate) const LIFT: f32 = (1u128 << 64) as f32;

/// `e^x * LIFT` for `x <= 40`. That is never subnormal, and so cheaper than [`exp`].
#[inline(always)]
pub(crate) fn exp_lifted<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    // At this floor the exponent field, and with it the result, is zero.
    let (exponent, q) = split_exp(simd, x.at_least(-191.0 * LN_2), 64);
    let scale = f32x16::from_bits(exponent << 23);
    q.mul_add(scale, scale)
}

#[inline(always)]
pub(crate) fn exp2<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    let (x, rounder) = (x.at_least(-160.0).at_most(140.0), splat(simd, ROUNDER + 254.0));
    let rounded = x + rounder;
    scale_by_halves(rounded.to_bits(), expm1_near_zero(simd, (x - (rounded - rounder)) * LN_2))
}

impl<S: Lanes> Basis<S> for f32x16<S> {
    #[inline(always)]
    fn of(simd: S, number: f64) -> Self {
        splat(simd, number as f32)
    }

    #[inline(always)]
    fn exp_scaled(self, offset: i32) -> Self {
        let (exponents, q) =
            split_exp(self.token(), self.at_least(-110.0).at_most(100.0), 127 + offset);
        scale_by_halves(exponents, q)
    }

    #[inline(always)]
    fn expm1_bounded(self) -> Self {
        let (exponent, q) = split_exp(self.token(), self, 0);
        let scale = f32x16::from_bits(exponent << 23);
        q.mul_add(scale, scale - 1.0)
    }

    #[inline(always)]
    fn log(self) -> Self {
        log(self.token(), self)
    }

    #[inline(always)]
    fn exp_moderate(self) -> Self {
        exp_lifted(self.token(), self) * (1.0 / LIFT)
    }
}

/// `tanh(r)` is `r + r^3 * (TANH[0] + TANH[1] * r^2)` for `|r| <= ln(2) / 4`.
const TANH: [f32; 2] = [-3.333_126_6e-1, 1.311_037_4e-1];

/// `1 / (1 + 2^n * e^r)`, with `e^r` as `(2 + t) / (2 - t)` for `t = 2 tanh(r / 2)`. One division
/// then serves both fractions.
#[inline(always)]
pub(crate) fn sigmoid<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    /// Scales both sides of the fraction, so that the lower stays finite until the result is zero.
    const SCALE_EXPONENT: i32 = -32;
    let scale = f32::from_bits(((127 + SCALE_EXPONENT) as u32) << 23);
    let (exponent, r) = reduce(simd, (-x).at_least(-20.0).at_most(106.0), SCALE_EXPONENT);
    let t = simd.pin_order_wide(
        polynomial(simd, r * r, [TANH[0] / 4.0, TANH[1] / 16.0]).mul_add(r * (r * r), r),
    );
    let upper = t.mul_add(splat(simd, -scale), splat(simd, 2.0 * scale));
    upper / f32x16::from_bits(exponent << 23).mul_add(t + 2.0, upper)
}

#[inline(always)]
pub(crate) fn swish<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    x * sigmoid(simd, x)
}

/// The addition formula for `x = n ln(2) / 2 + r`, whose first term has the tangent
/// `(2^n - 1) / (2^n + 1)`.
#[inline(always)]
pub(crate) fn tanh<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    let (magnitude, rounder) = (x.abs().at_most(10.0), splat(simd, ROUNDER + 127.0));
    let rounded = magnitude.mul_add(splat(simd, 2.0 * LOG2_E), rounder);
    // The larger `n` is, the less its error matters.
    let r = simd.pin_order_wide(rounded - rounder).mul_add(splat(simd, -LN_2 / 2.0), magnitude);
    let small = polynomial(simd, r * r, TANH).mul_add(r * (r * r), r);
    let (small, power) = (simd.pin_order_wide(small), f32x16::from_bits(rounded.to_bits() << 23));
    let (below, above) = (power - 1.0, power + 1.0);
    times_sign(above.mul_add(small, below) / below.mul_add(small, above), x.to_bits())
}

#[inline(always)]
pub(crate) fn log<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    let is_ordinary = x.simd_ge(f32::MIN_POSITIVE) & x.simd_lt(f32::INFINITY);
    if is_ordinary.all_true() {
        return log_normal(simd, x, splat(simd, 0.0));
    }
    let is_small = x.simd_lt(f32::MIN_POSITIVE);
    let lifted = is_small.select(x * LIFT, x);
    let finite = log_normal(simd, lifted, is_small.select(splat(simd, -64.0), splat(simd, 0.0)));
    let result = x.simd_lt(f32::INFINITY).select(finite, x);
    let result = x.simd_eq(0.0).select(splat(simd, f32::NEG_INFINITY), result);
    x.simd_lt(0.0).select(splat(simd, f32::NAN), result)
}

/// `ln(x * 2^offset)` for a positive normal `x`.
#[inline(always)]
fn log_normal<S: Lanes>(simd: S, x: f32x16<S>, offset: f32x16<S>) -> f32x16<S> {
    const COEFFICIENTS: [f32; 8] = [
        -4.999_999e-1,
        3.333_394_8e-1,
        -2.500_178_5e-1,
        1.996_215_7e-1,
        -1.657_003e-1,
        1.491_676_3e-1,
        -1.430_986_8e-1,
        8.740_537_6e-2,
    ];
    // x = 2^n * (1 + f), with 1 + f between the square roots of 1/2 and 2.
    let shifted = x.to_bits() - FRAC_1_SQRT_2.to_bits();
    let n = (shifted.bitcast::<i32x16<S>>() >> 23).to_float::<f32x16<S>>() + offset;
    let f = f32x16::from_bits((shifted & 0x007f_ffff) + FRAC_1_SQRT_2.to_bits()) - 1.0;
    let small_terms =
        simd.pin_order_wide(polynomial(simd, f, COEFFICIENTS)).mul_add(f * f, n * LN_2_PARTS[1]);
    n.mul_add(splat(simd, LN_2_PARTS[0]), small_terms + f)
}

/// `e^(y ln x)` for `x >= 0`, in `f64` because the exponential magnifies the logarithm's error.
#[inline(always)]
fn power_of_magnitude<S: Lanes>(simd: S, x: f32x16<S>, y: (f64x8<S>, f64x8<S>)) -> f32x16<S> {
    let (low, high) = x.widen();
    let low = double::exp_by::<S, 8>(y.0 * double::log_by::<S, 6>(simd, low), 0);
    low.narrow(double::exp_by::<S, 8>(y.1 * double::log_by::<S, 6>(simd, high), 0))
}

#[inline(always)]
pub(crate) fn pow<S: Lanes>(simd: S, x: f32x16<S>, y: f32x16<S>) -> f32x16<S> {
    let is_one = y.simd_eq(0.0) | x.abs().simd_eq(1.0);
    let magnitude = is_one.select(splat(simd, 1.0), power_of_magnitude(simd, x.abs(), y.widen()));
    let is_whole = y.trunc().simd_eq(y);
    let is_odd = is_whole & !(y * 0.5).trunc().simd_eq(y * 0.5);
    let has_no_root = x.simd_lt(0.0) & x.simd_gt(f32::NEG_INFINITY) & !is_whole;
    has_no_root.select(splat(simd, f32::NAN), is_odd.select(magnitude.copysign(x), magnitude))
}

#[inline(always)]
pub(crate) fn cbrt<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    let third = f64x8::splat(simd, 1.0 / 3.0);
    power_of_magnitude(simd, x.abs(), (third, third)).copysign(x)
}
