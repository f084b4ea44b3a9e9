//! The exponential and logarithm in `f64`, by series cut off at a chosen number of terms.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E};

use super::*;

/// The terms that make [`exp`] accurate to an `f64`'s last place.
pub(crate) const EXP_TERMS: usize = 13;
/// The terms that make [`log`] accurate to an `f64`'s last place.
pub(crate) const LOG_TERMS: usize = 10;

/// `ln(2)` in two parts. The first is short, so that its product with an exponent is exact.
const LN_2_PARTS: [f64; 2] = [6.931_471_803_691_238e-1, 1.908_214_929_270_587_7e-10];
/// Adding this rounds a small number to an integer, which it leaves in the low bits.
pub(crate) const ROUNDER: f64 = (3u64 << 51) as f64;

#[inline(always)]
pub(crate) fn exp<S: Lanes, const TERMS: usize>(simd: S, x: f64x8<S>) -> f64x8<S> {
    let inverse_factorials = const {
        let (mut series, mut term) = ([1.0; TERMS], 1);
        while term < TERMS {
            series[term] = series[term - 1] / (term + 1) as f64;
            term += 1;
        }
        series
    };
    let splat = |value| f64x8::splat(simd, value);
    let x = x.at_least(-760.0).at_most(720.0);
    let rounder = splat(ROUNDER + 2046.0);
    let rounded = x.mul_add(splat(LOG2_E), rounder);
    let n = rounded - rounder;
    let r = n.mul_add(splat(-LN_2_PARTS[1]), n.mul_add(splat(-LN_2_PARTS[0]), x));
    // 2^n in two factors, so that the result can overflow or be subnormal.
    let half = (rounded.to_bits() >> 1) << 52;
    let (first, second) =
        (f64x8::from_bits(half), f64x8::from_bits((rounded.to_bits() << 52) - half));
    (polynomial(simd, r, inverse_factorials) * r).mul_add(first, first) * second
}

#[inline(always)]
pub(crate) fn log<S: Lanes, const TERMS: usize>(simd: S, x: f64x8<S>) -> f64x8<S> {
    let inverse_odds = const {
        let (mut series, mut term) = ([0.0; TERMS], 0);
        while term < TERMS {
            series[term] = 2.0 / (2 * term + 3) as f64;
            term += 1;
        }
        series
    };
    let splat = |value| f64x8::splat(simd, value);
    // x = 2^n * (1 + f), with 1 + f between the square roots of 1/2 and 2.
    let is_small = x.simd_lt(f64::MIN_POSITIVE);
    let bits = is_small.select(x * (1u64 << 54) as f64, x).to_bits();
    let shifted = bits + (1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let bias = is_small.select(splat(ROUNDER + 1023.0 + 54.0), splat(ROUNDER + 1023.0));
    let n = f64x8::from_bits((shifted >> 52) | ROUNDER.to_bits()) - bias;
    let f = f64x8::from_bits((shifted & ((1 << 52) - 1)) + FRAC_1_SQRT_2.to_bits()) - 1.0;
    // ln(1 + f) = 2 atanh(s), whose first term is 2s = f - sf.
    let s = f / (f + 2.0);
    let rest = polynomial(simd, s * s, inverse_odds).mul_add(s * s, -f);
    let finite = n.mul_add(splat(LN_2_PARTS[0]), s.mul_add(rest, n * LN_2_PARTS[1]) + f);

    let result = x.simd_lt(f64::INFINITY).select(finite, x);
    let result = x.simd_eq(0.0).select(splat(f64::NEG_INFINITY), result);
    x.simd_lt(0.0).select(splat(f64::NAN), result)
}

#[inline(always)]
pub(crate) fn sigmoid<S: Lanes>(simd: S, x: f64x8<S>) -> f64x8<S> {
    let small = exp::<S, EXP_TERMS>(simd, -x.abs());
    x.simd_lt(0.0).select(small, f64x8::splat(simd, 1.0)) / (small + 1.0)
}
