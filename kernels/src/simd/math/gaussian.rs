//! The error function, and GELU.

use std::f64::consts::SQRT_2;

use super::*;

/// `erf` and its complement, as the shares `a * inside(a)` and `(end - a) * outside(a)` of their
/// sum. The rounding of the larger share all but cancels, and the two polynomials can be worked out
/// side by side.
struct Fit {
    /// From here on the complement is lost beside 1.
    end: f32,
    inside: [f32; 7],
    outside: [f32; 6],
}

impl Fit {
    /// For `erf(a / unit)`.
    const fn in_units_of(unit: f64) -> Fit {
        // Each is an `f32`. Their common factor lets the first two have the exact slope at 0.
        const INSIDE: [f64; 7] = [
            3.927_203_417,
            -1.879_915_714,
            8.273_547_888e-1,
            1.829_357_259e-2,
            1.554_310_322e-2,
            2.047_784_626e-3,
            6.168_740_802e-3,
        ];
        const OUTSIDE: [f64; 6] = [
            8.700_983_524e-1,
            -1.180_784_702,
            6.481_325_626e-1,
            -1.796_847_135e-1,
            2.513_358_742e-2,
            -1.417_464_926e-3,
        ];
        Fit {
            end: (4.0 * unit) as f32,
            inside: rescaled(INSIDE, unit),
            outside: rescaled(OUTSIDE, unit),
        }
    }

    /// The two shares and their sum, for `a` from 0 to `end`.
    #[inline(always)]
    fn shares<S: Lanes>(&self, simd: S, a: f32x16<S>) -> [f32x16<S>; 3] {
        let (mut inside, mut outside) = (splat(simd, self.inside[6]), splat(simd, self.outside[5]));
        for power in (0..5).rev() {
            inside = simd.pin_order_wide(inside.mul_add(a, splat(simd, self.inside[power + 1])));
            outside = simd.pin_order_wide(outside.mul_add(a, splat(simd, self.outside[power])));
        }
        let inside = inside.mul_add(a, splat(simd, self.inside[0]));
        let outside = outside * (splat(simd, self.end) - a);
        [inside * a, outside, inside.mul_add(a, outside)]
    }
}

/// The coefficients of `p(a / unit)`.
const fn rescaled<const N: usize>(p: [f64; N], unit: f64) -> [f32; N] {
    let (mut rescaled, mut power, mut divisor) = ([0.0; N], 0, 1.0);
    while power < N {
        rescaled[power] = (p[power] / divisor) as f32;
        (power, divisor) = (power + 1, divisor * unit);
    }
    rescaled
}

#[inline(always)]
pub(crate) fn erf<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    const FIT: Fit = Fit::in_units_of(1.0);
    let [inside, _, whole] = FIT.shares(simd, x.abs().at_most(FIT.end));
    // Near the end, rounding can leave the other share below zero.
    times_sign((inside / whole).at_most(1.0), x.to_bits())
}

/// `x * Phi(x)`. Far below zero its error is small beside `x`, as that of `1 + erf` is, but not
/// beside the result.
#[inline(always)]
pub(crate) fn gelu<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    const FIT: Fit = Fit::in_units_of(SQRT_2);
    let a = x.abs().at_most(FIT.end);
    let [_, outside, whole] = FIT.shares(simd, a);
    (x.at_least(0.0) - a * outside / (whole + whole)).copysign(x)
}
