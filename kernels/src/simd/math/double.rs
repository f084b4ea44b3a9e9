//! Functions in `f64`, by series cut off at a chosen number of terms.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LOG2_E};

use super::*;

/// The terms that make each series accurate to an `f64`'s last place.
const EXP_TERMS: usize = 12;
const LOG_TERMS: usize = 10;
const CIRCULAR_TERMS: usize = 8;

/// `ln(2)` in two parts. The first is short, so that its product with an exponent is exact.
const LN_2_PARTS: [f64; 2] = [6.931_471_803_691_238e-1, 1.908_214_929_270_587_7e-10];
/// Adding this rounds a small number to an integer, which it leaves in the low bits.
pub(crate) const ROUNDER: f64 = (3u64 << 51) as f64;

/// The reciprocals of the factorials of `first`, `first + step` and so on.
const fn inverse_factorials<const TERMS: usize>(first: usize, step: usize) -> [f64; TERMS] {
    let (mut series, mut factorial, mut n) = ([0.0; TERMS], 1.0, 1);
    while n < first + step * TERMS {
        factorial *= n as f64;
        if n >= first && (n - first).is_multiple_of(step) {
            series[(n - first) / step] = 1.0 / factorial;
        }
        n += 1;
    }
    series
}

/// Splits `e^x` into `2^n * (1 + q)`. Returns `n + offset + 1023` in the low bits, and `q`.
#[inline(always)]
fn split_exp<S: Lanes, const TERMS: usize>(x: f64x8<S>, offset: i32) -> (u64x8<S>, f64x8<S>) {
    let splat = |value| f64x8::splat(x.token(), value);
    let rounder = splat(ROUNDER + f64::from(1023 + offset));
    let rounded = x.mul_add(splat(LOG2_E), rounder);
    let n = rounded - rounder;
    let r = n.mul_add(splat(-LN_2_PARTS[1]), n.mul_add(splat(-LN_2_PARTS[0]), x));
    let rest = polynomial(x.token(), r, const { inverse_factorials::<TERMS>(2, 1) });
    (rounded.to_bits(), rest.mul_add(r * r, r))
}

/// `e^x * 2^offset`, for a small offset.
#[inline(always)]
pub(super) fn exp_by<S: Lanes, const TERMS: usize>(x: f64x8<S>, offset: i32) -> f64x8<S> {
    let (exponents, q) = split_exp::<S, TERMS>(x.at_least(-760.0).at_most(720.0), 1023 + offset);
    // 2^n in two factors, so that the result can overflow or be subnormal.
    let half = (exponents >> 1) << 52;
    let (first, second) = (f64x8::from_bits(half), f64x8::from_bits((exponents << 52) - half));
    q.mul_add(first, first) * second
}

#[inline(always)]
pub(super) fn log_by<S: Lanes, const TERMS: usize>(simd: S, x: f64x8<S>) -> f64x8<S> {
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

impl<S: Lanes> Basis<S> for f64x8<S> {
    #[inline(always)]
    fn of(simd: S, number: f64) -> Self {
        f64x8::splat(simd, number)
    }

    #[inline(always)]
    fn exp_scaled(self, offset: i32) -> Self {
        exp_by::<S, EXP_TERMS>(self, offset)
    }

    #[inline(always)]
    fn expm1_bounded(self) -> Self {
        let (exponent, q) = split_exp::<S, EXP_TERMS>(self, 0);
        let scale = f64x8::from_bits(exponent << 52);
        q.mul_add(scale, scale - 1.0)
    }

    #[inline(always)]
    fn log(self) -> Self {
        log_by::<S, LOG_TERMS>(self.token(), self)
    }
}

#[inline(always)]
pub(crate) fn exp<S: Lanes>(_: S, x: f64x8<S>) -> f64x8<S> {
    x.exp_scaled(0)
}

#[inline(always)]
pub(crate) fn log<S: Lanes>(_: S, x: f64x8<S>) -> f64x8<S> {
    x.log()
}

#[inline(always)]
pub(crate) fn tanh<S: Lanes>(_: S, x: f64x8<S>) -> f64x8<S> {
    let e = (x.abs().at_most(ONE_SIDED) * 2.0).expm1_bounded();
    (e / (e + 2.0)).copysign(x)
}

/// The sine and the cosine, and which lanes are neither too large nor too near a zero for them to
/// hold.
#[inline(always)]
fn sin_cos<S: Lanes>(simd: S, x: f64x8<S>) -> ([f64x8<S>; 2], mask64x8<S>) {
    /// A quarter turn. Two parts have 33 bits, so their products with up to 2^20 turns are exact.
    const QUARTER_TURN: [f64; 3] =
        [1.570_796_326_734_125_6, 6.077_100_506_303_966e-11, 2.022_266_248_795_950_6e-21];
    let splat = |value| f64x8::splat(simd, value);
    let rounded = x.abs().mul_add(splat(FRAC_2_PI), splat(ROUNDER));
    let (turns, mut r) = (rounded - ROUNDER, x.abs());
    for part in QUARTER_TURN {
        r = turns.mul_add(splat(-part), r);
    }
    let is_reduced = turns.simd_lt((1 << 20) as f64) & r.abs().simd_ge(turns * 1e-18);
    let square = -(r * r);
    let odd = polynomial(simd, square, const { inverse_factorials::<CIRCULAR_TERMS>(3, 2) });
    let even = polynomial(simd, square, const { inverse_factorials::<CIRCULAR_TERMS>(2, 2) });
    let (sine, cosine) = (odd.mul_add(square * r, r), even.mul_add(square, splat(1.0)));
    let (turns, sign) = (rounded.to_bits(), 1 << 63);
    let is_swapped = (turns & 1).simd_eq(1);
    let sin = is_swapped.select(cosine, sine).to_bits() ^ (((turns << 62) ^ x.to_bits()) & sign);
    let cos = is_swapped.select(sine, cosine).to_bits() ^ (((turns + 1) << 62) & sign);
    ([f64x8::from_bits(sin), f64x8::from_bits(cos)], is_reduced)
}

macro_rules! circular {
    ($($name:ident = |$sin:pat_param, $cos:pat_param| $result:expr;)*) => {$(
        #[inline(always)]
        pub(crate) fn $name<S: Lanes>(simd: S, x: f64x8<S>) -> f64x8<S> {
            let ([$sin, $cos], is_reduced) = sin_cos(simd, x);
            if is_reduced.all_true() {
                return $result;
            }
            is_reduced.select($result, f64x8::from_fn(simd, |lane| libm::$name(x[lane])))
        }
    )*};
}

circular! {
    sin = |sin, _| sin;
    cos = |_, cos| cos;
    tan = |sin, cos| sin / cos;
}

#[inline(always)]
pub(crate) fn sigmoid<S: Lanes>(simd: S, x: f64x8<S>) -> f64x8<S> {
    let small = exp(simd, -x.abs());
    x.simd_lt(0.0).select(small, f64x8::splat(simd, 1.0)) / (small + 1.0)
}

#[inline(always)]
pub(crate) fn swish<S: Lanes>(simd: S, x: f64x8<S>) -> f64x8<S> {
    x * sigmoid(simd, x)
}
