//! The two types that rows have, and loops over them.

use std::ops::{Add, Div, Mul, Sub};

use crate::simd::fold::Float;
use crate::simd::math::{self, double};
use crate::simd::*;

#[inline(always)]
pub(super) fn write<T: Copy>(from: &[T], to: &mut [T], f: impl Fn(T) -> T) {
    for (result, &x) in to.iter_mut().zip(from) {
        *result = f(x);
    }
}

#[inline(always)]
pub(super) fn combine<T: Copy>(row: &mut [T], other: &[T], f: impl Fn(T, T) -> T) {
    for (x, &y) in row.iter_mut().zip(other) {
        *x = f(*x, y);
    }
}

/// Applies a bound on vectors, where the compiler would use masked stores, which are slow.
#[inline(always)]
pub(super) fn clamp<S: Lanes, T: Real>(
    simd: S,
    row: &mut [T],
    bound: impl Fn(T::Vector<S>) -> T::Vector<S>,
) {
    let mut vectors = row.chunks_exact_mut(<T::Vector<S>>::LEN);
    for vector in vectors.by_ref() {
        bound(SimdBase::from_slice(simd, vector)).store_slice(vector);
    }
    update(
        vectors.into_remainder(),
        #[inline(always)]
        |x| bound(SimdBase::splat(simd, x))[0],
    );
}

#[inline(always)]
pub(super) fn update<T: Copy>(row: &mut [T], f: impl Fn(T) -> T) {
    for x in row {
        *x = f(*x);
    }
}

pub(super) trait Real:
    Float
    + Send
    + Sync
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    const LOWEST: Self;
    /// The factor on the results of [`Real::exp_lifted`].
    const LIFT: Self;

    fn of(x: f64) -> Self;
    fn max(self, other: Self) -> Self;
    fn sqrt(self) -> Self;
    fn ln(self) -> Self;
    fn ln_1p(self) -> Self;
    fn exp_lifted<S: Lanes>(simd: S, from: &[Self], to: &mut [Self]);
}

macro_rules! real {
    ($type:ident, $lift:expr, $exp:expr) => {
        impl Real for $type {
            const LOWEST: Self = $type::NEG_INFINITY;
            const LIFT: Self = $lift;

            #[inline(always)]
            fn of(x: f64) -> Self {
                x as _
            }

            #[inline(always)]
            fn max(self, other: Self) -> Self {
                $type::max(self, other)
            }

            #[inline(always)]
            fn sqrt(self) -> Self {
                $type::sqrt(self)
            }

            fn ln(self) -> Self {
                $type::ln(self)
            }

            fn ln_1p(self) -> Self {
                $type::ln_1p(self)
            }

            #[inline(always)]
            fn exp_lifted<S: Lanes>(simd: S, from: &[Self], to: &mut [Self]) {
                map_vectors(
                    simd,
                    [from],
                    to,
                    #[inline(always)]
                    |[x]| $exp(simd, x),
                );
            }
        }
    };
}

real!(f32, math::LIFT, math::exp_lifted);
real!(f64, 1.0, double::exp);
