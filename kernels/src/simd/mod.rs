//! Vector code that is written once and chosen at run time.
//!
//! A kernel is an `#[inline(always)]` function generic over a [`Lanes`] token, entered through
//! [`dispatch!`]. Whatever it calls must be inlined too, or it is compiled without the token's
//! instructions and runs many times slower.

mod bounds;
pub(crate) mod chain;
pub(crate) mod dense;
pub(crate) mod floats;
pub(crate) mod fold;
mod isa;
mod lanes;
pub(crate) mod math;
#[cfg(all(test, target_arch = "x86_64"))]
mod wide;

pub(crate) use fearless_simd::prelude::*;

pub(crate) use self::bounds::Bounds;
pub use self::isa::Isa;
pub(crate) use self::isa::{Token, dispatch};
pub(crate) use self::lanes::Lanes;

/// The most `f32` lanes that a vector has on any CPU.
pub(crate) const MAX_LANES: usize = 16;

/// Transposes the square that the first few vectors form.
#[inline(always)]
pub(crate) fn transpose_square<S: Simd, V: SimdBase<S>>(square: &mut [V; MAX_LANES]) {
    for _ in 0..V::LEN.ilog2() {
        let rows = *square;
        for pair in 0..V::LEN / 2 {
            (square[2 * pair], square[2 * pair + 1]) =
                rows[pair].interleave(rows[pair + V::LEN / 2]);
        }
    }
}

/// Fills `output` with `f` of each vector of the operands, which are at least as long.
#[inline(always)]
pub(crate) fn map_vectors<S: Lanes, V: SimdBase<S, Element: Default>, const N: usize>(
    simd: S,
    operands: [&[V::Element]; N],
    output: &mut [V::Element],
    f: impl Fn([V; N]) -> V,
) {
    let len = output.len();
    // One loop serves short slices too, so that `f` is compiled once.
    let mut padded = [[V::Element::default(); MAX_LANES]; N];
    let mut padded_output = [V::Element::default(); MAX_LANES];
    let is_short = len < V::LEN;
    let mut sources = operands;
    if is_short {
        for (source, padded) in sources.iter_mut().zip(&mut padded) {
            padded[..len].copy_from_slice(&source[..len]);
            *source = padded;
        }
    }
    let target = if is_short { &mut padded_output[..V::LEN] } else { &mut *output };
    let mut vectors = [V::splat(simd, V::Element::default()); N];
    let (end, last) = (target.len(), target.len() - V::LEN);
    // The last vector overlaps the one before it.
    for start in (0..end).step_by(V::LEN).map(|start| start.min(last)) {
        for (vector, source) in vectors.iter_mut().zip(sources) {
            *vector = V::from_slice(simd, &source[..end][start..][..V::LEN]);
        }
        f(vectors).store_slice(&mut target[start..][..V::LEN]);
    }
    if is_short {
        output.copy_from_slice(&padded_output[..len]);
    }
}
