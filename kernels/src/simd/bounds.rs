//! Minima and maxima that keep NaN, which the CPU's own may lose.

use fearless_simd::prelude::*;

pub(crate) trait Bounds<S: Simd>: SimdFloat<S> {
    /// `self` where it is NaN or at least `floor`, else `floor`.
    #[inline(always)]
    fn at_least(self, floor: impl SimdInto<Self, S>) -> Self {
        let floor = floor.simd_into(self.token());
        // x86's instruction gives its second operand on a tie or a NaN.
        if cfg!(target_arch = "x86_64") {
            floor.max(self)
        } else {
            floor.simd_gt(self).select(floor, self)
        }
    }

    /// `self` where it is NaN or at most `ceiling`, else `ceiling`.
    #[inline(always)]
    fn at_most(self, ceiling: impl SimdInto<Self, S>) -> Self {
        let ceiling = ceiling.simd_into(self.token());
        if cfg!(target_arch = "x86_64") {
            ceiling.min(self)
        } else {
            ceiling.simd_lt(self).select(ceiling, self)
        }
    }

    /// The greater of each pair, and NaN where either is.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        or_nan(self.at_least(other), other)
    }

    /// The lesser of each pair, and NaN where either is.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        or_nan(self.at_most(other), other)
    }
}

impl<S: Simd, V: SimdFloat<S>> Bounds<S> for V {}

/// `value`, but all ones, which is a NaN, where `other` is NaN. That compiles to a plain OR.
#[inline(always)]
fn or_nan<S: Simd, V: SimdFloat<S>>(value: V, other: V) -> V {
    let ones = V::from_bits(!V::splat(value.token(), V::Element::default()).to_bits());
    other.is_nan().select(ones, value)
}
