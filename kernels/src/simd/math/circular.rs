//! Trigonometric functions and their inverses.

use std::f32::consts::{FRAC_PI_2, PI};

use super::double::ROUNDER;
use super::*;

/// Up to here a multiple of the first of [`QUARTER_TURN`] is exact.
const LARGEST_REDUCED: f32 = (1 << 20) as f32;
/// `pi / 2` in two parts.
const QUARTER_TURN: [f64; 2] = [1.570_796_326_734_125_6, 6.077_100_506_506_192e-11];

/// An angle as some quarter turns and a rest of at most an eighth of a turn.
struct Reduced<S: Lanes> {
    quarters: u32x16<S>,
    sine: f32x16<S>,
    cosine: f32x16<S>,
}

impl<S: Lanes> Reduced<S> {
    #[inline(always)]
    fn new(simd: S, angle: f32x16<S>) -> Self {
        let (low, high) = angle.widen();
        let (low, high) = (Self::split(simd, low), Self::split(simd, high));
        let rest: f32x16<S> = low.1.narrow(high.1);
        let square = rest * rest;
        let sine = polynomial(simd, square, [-1.666_665_5e-1, 8.332_19e-3, -1.951_840_8e-4]);
        let cosine =
            polynomial(simd, square, [1.0, -0.5, 4.166_664_6e-2, -1.388_731e-3, 2.443_233_6e-5]);
        Reduced { quarters: low.0.narrow(high.0), sine: sine.mul_add(square * rest, rest), cosine }
    }

    #[inline(always)]
    fn split(simd: S, angle: f64x8<S>) -> (u64x8<S>, f64x8<S>) {
        let splat = |value| f64x8::splat(simd, value);
        let rounded = angle.mul_add(splat(std::f64::consts::FRAC_2_PI), splat(ROUNDER));
        let n = rounded - ROUNDER;
        (
            rounded.to_bits(),
            n.mul_add(splat(-QUARTER_TURN[1]), n.mul_add(splat(-QUARTER_TURN[0]), angle)),
        )
    }

    /// The sine of the angle and `extra` more quarter turns.
    #[inline(always)]
    fn sine(&self, extra: u32) -> f32x16<S> {
        let quarters = self.quarters + extra;
        times_sign((quarters & 1).simd_eq(0).select(self.sine, self.cosine), quarters << 30)
    }
}

/// `result`, but by `exact` for the rare angles that are too large to reduce in `f64`.
#[inline(always)]
fn or_exact<S: Lanes>(
    simd: S,
    x: f32x16<S>,
    result: f32x16<S>,
    exact: fn(f32) -> f32,
) -> f32x16<S> {
    let is_large = x.abs().simd_gt(LARGEST_REDUCED);
    if is_large.any_true() {
        return is_large.select(f32x16::from_fn(simd, |lane| exact(x[lane])), result);
    }
    result
}

#[inline(always)]
pub(crate) fn sin<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    or_exact(simd, x, times_sign(Reduced::new(simd, x.abs()).sine(0), x.to_bits()), libm::sinf)
}

#[inline(always)]
pub(crate) fn cos<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    or_exact(simd, x, Reduced::new(simd, x).sine(1), libm::cosf)
}

#[inline(always)]
pub(crate) fn tan<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    let angle = Reduced::new(simd, x.abs());
    or_exact(simd, x, times_sign(angle.sine(0) / angle.sine(1), x.to_bits()), libm::tanf)
}

#[inline(always)]
pub(crate) fn atan2<S: Lanes>(simd: S, y: f32x16<S>, x: f32x16<S>) -> f32x16<S> {
    const COEFFICIENTS: [f32; 8] = [
        -3.333_315_3e-1,
        1.999_376_9e-1,
        -1.421_102_4e-1,
        1.066_589_3e-1,
        -7.551_993_4e-2,
        4.320_942_6e-2,
        -1.636_652e-2,
        2.920_359_8e-3,
    ];
    let (rise, run) = (y.abs(), x.abs());
    let is_steep = rise.simd_gt(run);
    let slope = is_steep.select(run, rise) / is_steep.select(rise, run);
    // Two zeros lie along the axis, and two infinities along the diagonal.
    let slope = rise.simd_eq(run).select(super::sign(simd, rise), slope);
    let square = slope * slope;
    let angle = polynomial(simd, square, COEFFICIENTS).mul_add(square * slope, slope);
    let angle = is_steep.select(splat(simd, FRAC_PI_2) - angle, angle);
    x.is_sign_negative().select(splat(simd, PI) - angle, angle).copysign(y)
}

#[inline(always)]
pub(crate) fn atan<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    atan2(simd, x, splat(simd, 1.0))
}

/// `sqrt(1 - x^2)`, without the cancellation near 1.
#[inline(always)]
fn other_leg<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    ((splat(simd, 1.0) - x) * (x + 1.0)).sqrt()
}

#[inline(always)]
pub(crate) fn asin<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    atan2(simd, x, other_leg(simd, x))
}

#[inline(always)]
pub(crate) fn acos<S: Lanes>(simd: S, x: f32x16<S>) -> f32x16<S> {
    atan2(simd, other_leg(simd, x), x)
}
