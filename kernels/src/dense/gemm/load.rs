//! How a tile reads vectors of the right factor, widening narrow floats in its registers.

use crate::simd::dense::{Dense, in_memory};
use crate::simd::floats::{F16, Format};
use crate::simd::*;
use crate::transfer::read_floats;

pub(super) trait Load {
    /// The bytes that give one word.
    const BYTES: usize;
    /// How many times too small the words are. The sums make up for it.
    const SCALE: f32 = 1.0;

    /// Reads one or two vectors. Of the last only `lanes` are needed.
    ///
    /// # Safety
    /// `from` must have that many whole vectors, or for [`Words`] only `lanes` of the last.
    unsafe fn load<S: Dense>(simd: S, from: *const u8, vectors: &mut [S::F32s], lanes: usize);
}

pub(super) struct Words;

impl Load for Words {
    const BYTES: usize = 4;

    #[inline(always)]
    unsafe fn load<S: Dense>(simd: S, from: *const u8, vectors: &mut [S::F32s], lanes: usize) {
        let last = vectors.len() - 1;
        for (index, vector) in vectors.iter_mut().enumerate() {
            let from = from.cast::<f32>().wrapping_add(index * S::LANES);
            // SAFETY: the caller vouches for these lanes.
            *vector =
                unsafe { simd.read_first(from, if index == last { lanes } else { S::LANES }) };
        }
    }
}

impl<F: Format> Load for F {
    const BYTES: usize = size_of::<F::Bits>();

    #[inline(always)]
    unsafe fn load<S: Dense>(simd: S, from: *const u8, vectors: &mut [S::F32s], _: usize) {
        for (index, vector) in vectors.iter_mut().enumerate() {
            let from = from.cast::<F::Bits>().wrapping_add(index * S::LANES);
            // SAFETY: the caller vouches for these vectors.
            *vector = unsafe { read_floats::<S, F>(simd, from, S::LANES) };
        }
    }
}

/// A float8 whose bits, moved up by `SHIFT`, are an f16 that is `SCALE` times too small. That is
/// not so for the NaN of E4M3, which planning rules out.
pub(super) struct Float8<const SHIFT: u32, const SCALE: u32>;

impl<const SHIFT: u32, const SCALE: u32> Load for Float8<SHIFT, SCALE> {
    const BYTES: usize = 1;
    const SCALE: f32 = SCALE as f32;

    #[inline(always)]
    unsafe fn load<S: Dense>(simd: S, from: *const u8, vectors: &mut [S::F32s], _: usize) {
        let mut codes = [0u8; 2 * MAX_LANES];
        // SAFETY: the caller vouches for these vectors.
        unsafe { from.copy_to_nonoverlapping(codes.as_mut_ptr(), vectors.len() * S::LANES) };
        let mut halves = (simd.load_i8(&codes).cast_unsigned() << SHIFT) & (0x8000 | 0x7f << SHIFT);
        // Widening from memory spares the shuffles that would split the vector.
        in_memory(&mut halves);
        for (index, vector) in vectors.iter_mut().enumerate() {
            *vector = <F16 as Format>::load(simd, &halves.as_slice()[index * S::LANES..]);
        }
    }
}
