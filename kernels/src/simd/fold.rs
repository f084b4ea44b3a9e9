//! Folds along a row of floats. The compiler vectorises those of integers, but may not reorder
//! these.

use bytemuck::Pod;
use fearless_simd::{f32x16, f64x8};

use super::*;

/// `f32` or `f64`.
pub(crate) trait Float: SimdFloatElement + Pod {
    /// 64 bytes of them on every CPU, so that a fold's order is the same on all.
    type Vector<S: Lanes>: SimdFloat<S, Element = Self>;
}

impl Float for f32 {
    type Vector<S: Lanes> = f32x16<S>;
}

impl Float for f64 {
    type Vector<S: Lanes> = f64x8<S>;
}

/// Folds `term` of the first `len` elements of `row` into the lanes of one vector. Whatever
/// follows them in `row` is ignored, but saves a copy of the last few.
///
/// There are two vectors of accumulators. Each element goes to the one that its position gives,
/// modulo their number, and at the end the second vector joins the first.
#[inline(always)]
pub(crate) fn fold_lanes<S: Lanes, T: Float>(
    simd: S,
    (row, len): (&[T], usize),
    identity: T,
    term: impl Fn(T::Vector<S>) -> T::Vector<S>,
    combine: impl Fn(T::Vector<S>, T::Vector<S>) -> T::Vector<S>,
) -> T::Vector<S> {
    let lanes = <T::Vector<S>>::LEN;
    let identity = <T::Vector<S>>::splat(simd, identity);
    let (mut even, mut odd, mut rest) = (identity, identity, &row[..len]);
    while let Some((pair, after)) = rest.split_at_checked(2 * lanes) {
        even = combine(even, term(SimdBase::from_slice(simd, &pair[..lanes])));
        odd = combine(odd, term(SimdBase::from_slice(simd, &pair[lanes..])));
        rest = after;
    }
    // Swapping them lets the last few go to `even` in either case. `combine` must commute.
    if let Some((one, after)) = rest.split_at_checked(lanes) {
        even = combine(even, term(SimdBase::from_slice(simd, one)));
        (even, odd, rest) = (odd, even, after);
    }
    if !rest.is_empty() {
        let mut padded = [T::default(); MAX_LANES];
        let last = row[len - rest.len()..].get(..lanes).unwrap_or_else(|| {
            padded[..rest.len()].copy_from_slice(rest);
            &padded[..lanes]
        });
        let numbers = <T::Vector<S>>::from_fn(simd, |lane| T::from(lane as u8));
        let in_row = numbers.simd_lt(<T::Vector<S>>::splat(simd, T::from(rest.len() as u8)));
        even = combine(even, in_row.select(term(SimdBase::from_slice(simd, last)), identity));
    }
    combine(even, odd)
}
