//! Reading the matrices that attention works on.

use std::ops::Range;

use fearless_simd::u32x16;

use super::block::{BLOCK, Vector, load};
use crate::schedule::Layout;
use crate::simd::*;

/// Where a stack of matrices lies.
pub(super) struct Matrices {
    starts: Layout,
    pub rows: usize,
    pub columns: usize,
    /// The distance from one row to the next.
    pub pitch: isize,
    /// Whether each row is one element, repeated. Otherwise its elements lie side by side.
    repeats: bool,
}

impl Matrices {
    pub(super) fn new(layout: &Layout) -> Matrices {
        let down = layout.shape.len() - 2;
        let starts = layout.leading(down).coalesced();
        let (rows, columns) = (layout.shape[down], layout.shape[down + 1]);
        let (pitch, repeats) = (layout.strides[down], layout.strides[down + 1] == 0);
        Matrices { starts, rows, columns, pitch, repeats }
    }

    pub(super) fn count(&self) -> usize {
        self.starts.count()
    }

    pub(super) fn start(&self, index: usize) -> usize {
        self.starts.locate(index)
    }

    pub(super) fn get<'a>(&self, data: &'a [f32], index: usize) -> Matrix<'a> {
        let Matrices { rows, columns, pitch, repeats, .. } = *self;
        Matrix { data, start: self.start(index), rows, columns, pitch, repeats }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    data: &'a [f32],
    start: usize,
    pub rows: usize,
    pub columns: usize,
    pitch: isize,
    repeats: bool,
}

impl Matrix<'_> {
    /// The data from the start of a row on.
    #[inline(always)]
    pub(super) fn onwards(&self, row: usize) -> &[f32] {
        &self.data[self.start.wrapping_add_signed(row as isize * self.pitch)..]
    }

    /// The distance between packed rows: an odd number of cache lines, so that a column spreads
    /// over all of the cache's sets.
    pub(super) fn packed_pitch(&self) -> usize {
        (self.columns.div_ceil(BLOCK) | 1) * BLOCK
    }

    /// Copies `rows` times `scale` to the start of `packed`.
    #[inline(always)]
    pub(super) fn pack(&self, rows: Range<usize>, scale: f32, packed: &mut [f32]) {
        let (pitch, columns) = (self.packed_pitch(), self.columns);
        for (place, row) in rows.enumerate() {
            let (from, to) =
                (&self.onwards(row)[..columns], &mut packed[place * pitch..][..columns]);
            for column in 0..columns {
                to[column] = from[column] * scale;
            }
        }
    }

    /// The greatest magnitude in `rows`, or NaN if any element is.
    #[inline(always)]
    pub(super) fn magnitude<S: Lanes>(&self, simd: S, rows: Range<usize>) -> f32 {
        let (mut lanes, mut rest) = (u32x16::splat(simd, 0), 0);
        for row in rows {
            let (groups, tail) = self.onwards(row)[..self.columns].as_chunks::<BLOCK>();
            for group in groups {
                lanes = lanes.max(load(simd, group).abs().to_bits());
            }
            rest = tail.iter().fold(rest, |bits, x| bits.max(x.abs().to_bits()));
        }
        f32::from_bits(lanes.reduce_max().max(rest))
    }

    /// A block of one row. Lanes past the row's end hold any number.
    #[inline(always)]
    pub(super) fn lanes<S: Lanes>(&self, simd: S, row: usize, column: usize) -> Vector<S> {
        let row = self.onwards(row);
        if self.repeats {
            return SimdBase::splat(simd, row[0]);
        }
        match row[column..].first_chunk::<BLOCK>() {
            Some(lanes) => SimdBase::from_slice(simd, lanes),
            None => SimdBase::from_fn(simd, |lane| row[(column + lane).min(row.len() - 1)]),
        }
    }
}

/// Transposes the first `[rows, columns]` of a matrix, rounded up to whole vectors.
#[inline(always)]
pub(super) fn transpose<S: Lanes>(
    simd: S,
    [rows, columns]: [usize; 2],
    (from, from_pitch): (&[f32], usize),
    (to, to_pitch): (&mut [f32], usize),
) {
    for top in (0..rows).step_by(S::LANES) {
        for left in (0..columns).step_by(S::LANES) {
            let mut square = [simd.splat(0.0); MAX_LANES];
            for lane in 0..S::LANES {
                square[lane] = simd.load(&from[(top + lane) * from_pitch + left..]);
            }
            transpose_square(&mut square);
            for lane in 0..S::LANES {
                simd.store(square[lane], &mut to[(left + lane) * to_pitch + top..]);
            }
        }
    }
}
