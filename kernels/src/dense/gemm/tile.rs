//! The inner loop of every product: a tile of sums held in registers.
//!
//! Each step of a sum multiplies one word from each row of the left factor by a few vectors of
//! the right. A table can say where both lie, so the same loop serves a matrix with any strides and
//! the windows of a convolution.

use std::ops::Range;

use tensorproof_ir::DType;

use super::load::{Float8, Load, Words};
use super::prefetch::Prefetch;
use super::steps::Steps;
use crate::dense::arithmetic::{self, Arithmetic, MultiplyAdd};

use crate::dense::epilogue::{BiasClampData, Term, VectorRef, store, to_floats};
use crate::simd::dense::{Dense, prefetch};
use crate::simd::floats;
use crate::simd::*;

/// The rows of the tallest tile. Its sums take three quarters of the registers, which leaves room
/// for a row of the right factor and a word of the left.
pub(crate) const TILE_ROWS: usize = 6;

/// The vectors across a panel: as many as the registers hold for the tallest tile.
const fn panel_vectors<S: Lanes>() -> usize {
    S::REGISTERS / 8
}

/// The words across a panel, a band of the right factor's columns that is read as one.
pub(crate) fn panel_words(isa: Isa) -> usize {
    fn of<S: Lanes>(_: S) -> usize {
        panel_vectors::<S>() * S::LANES
    }
    dispatch!(isa, simd => of(simd))
}

/// Some steps of the sums in a few rows and columns.
#[derive(Clone)]
pub(crate) struct Block<'a> {
    pub steps: &'a Steps,
    /// Which of them.
    pub depth: Range<usize>,
    /// Which operand holds the sums of the steps before these, if there are any.
    pub earlier: usize,
    pub rows: usize,
    /// The start of each row: of the left factor, then of the sums, then of each term's operand.
    pub starts: &'a [*const f32],
    /// In words.
    pub columns: Range<usize>,
    /// The right factor's first panel, and the bytes from each to the next.
    pub right: *const u8,
    pub panel: isize,
    pub terms: &'a [Term],
    pub bias_clamp: BiasClampData,
    pub prefetch: Prefetch,
}

impl Block<'_> {
    /// `stored` is the type of the right factor, which only `f32` arithmetic can widen.
    ///
    /// # Safety
    /// Every address that the block describes must be valid, and nothing else may use the sums.
    pub(crate) unsafe fn multiply(&self, isa: Isa, arithmetic: Arithmetic, stored: DType) {
        use arithmetic::*;
        // SAFETY: the caller vouches for the block.
        dispatch!(isa, simd => unsafe {
            match (arithmetic, stored) {
                (Arithmetic::F32, DType::F32) => self.cover::<_, F32, Words, true>(simd),
                (Arithmetic::F32, DType::F16) => self.cover::<_, F32, floats::F16, false>(simd),
                (Arithmetic::F32, DType::BF16) => self.cover::<_, F32, floats::BF16, false>(simd),
                (Arithmetic::F32, DType::F8E5M2) => self.cover::<_, F32, Float8<8, 1>, false>(simd),
                (Arithmetic::F32, DType::F8E4M3FN) => self.cover::<_, F32, Float8<7, 256>, false>(simd),
                (Arithmetic::F32, _) => self.cover::<_, F32, Float8<7, 128>, false>(simd),
                (Arithmetic::F64, _) => self.cover::<_, F64, Words, true>(simd),
                (Arithmetic::I32, _) => self.cover::<_, I32, Words, false>(simd),
                (Arithmetic::I64, _) => self.cover::<_, I64, Words, false>(simd),
                (Arithmetic::I16Pairs, _) => self.cover::<_, I16Pairs, Words, true>(simd),
                (Arithmetic::ByteQuads, _) => self.cover_from::<_, ByteQuads, 8>(simd),
                (Arithmetic::Bf16Pairs, _) => self.cover_from::<_, Bf16Pairs, 16>(simd),
            }
        });
    }

    /// Only vectors of at least `LANES` lanes have these instructions. Tests emulate them on the
    /// rest.
    ///
    /// # Safety
    /// As for [`Block::multiply`].
    #[inline(always)]
    unsafe fn cover_from<S: Dense, A: MultiplyAdd, const LANES: usize>(&self, simd: S) {
        if const { S::LANES >= LANES || cfg!(test) } {
            // SAFETY: the caller vouches for the block.
            return unsafe { self.cover::<S, A, Words, true>(simd) };
        }
        unreachable!("planning chose instructions that the CPU lacks");
    }

    /// Covers the block with tiles. Unless `TALL`, they have at most two rows, which spares code.
    ///
    /// # Safety
    /// As for [`Block::multiply`].
    #[inline(always)]
    unsafe fn cover<S: Dense, A: MultiplyAdd, L: Load, const TALL: bool>(&self, simd: S) {
        let vectors = self.columns.len().div_ceil(S::LANES);
        let mut row = 0;
        while row < self.rows {
            let mut done = 0;
            macro_rules! across {
                ($rows:literal: $($width:literal)*) => {{
                    $(if const { $rows <= 2 || $width <= panel_vectors::<S>() } && vectors - done >= $width {
                        let end = done + (vectors - done) / $width * $width;
                        // SAFETY: these tiles lie within the block.
                        unsafe { self.tiles::<S, A, L, $rows, $width>(simd, row, done..end) };
                        done = end;
                    })*
                    $rows
                }};
            }
            // A tile may have one row too many. Four and four rows beat six and two.
            row += match self.rows - row {
                5 | 6 | 9.. if TALL => across!(6: 4 3 2 1),
                3.. if TALL => across!(4: 4 3 2 1),
                left => {
                    if left == 1 {
                        across!(1: 8);
                    }
                    across!(2: 4);
                    if TALL {
                        across!(2: 2);
                    }
                    across!(2: 1)
                }
            };
            debug_assert_eq!(done, vectors);
        }
    }

    /// Computes tiles of `R` rows and `V` vectors, side by side.
    ///
    /// # Safety
    /// As for [`Block::multiply`]. The `vectors`, and all but perhaps the last of the rows, must
    /// lie within the block.
    #[inline(never)]
    unsafe fn tiles<S: Dense, A: MultiplyAdd, L: Load, const R: usize, const V: usize>(
        &self,
        simd: S,
        row: usize,
        vectors: Range<usize>,
    ) {
        simd.vectorize(
            #[inline(always)]
            || {
                // The compiler must assume that storing sums changes whatever is not a local.
                let block = self.clone();
                let mut ahead = block.prefetch.after(row.div_ceil(TILE_ROWS));
                let panels = (vectors.start / panel_vectors::<S>()) as isize;
                ahead.start = ahead.start.wrapping_offset(panels * ahead.panel);
                // SAFETY: the caller vouches for the tiles.
                unsafe {
                    let (left, results) = (block.starts::<R>(0, row), block.starts::<R>(1, row));
                    let (mut first, end) = (vectors.start, vectors.end);
                    while first < end {
                        let right = block.right.wrapping_offset(block.locate::<S, L>(first));
                        let column = block.columns.start + first * S::LANES;
                        let last = (block.columns.end - column - (V - 1) * S::LANES).min(S::LANES);
                        // A shorter sum is over before the lines could come.
                        if block.depth.len() >= 48 {
                            block.fetch_results::<S, R, V>(row, column);
                        }
                        let sums = block.sum::<S, A, L, R, V>(simd, left, right, last, ahead);
                        block.finish::<S, A, R, V>(simd, sums, (row, results), column, last);
                        first += V;
                        ahead.start = ahead.start.wrapping_offset(ahead.panel);
                    }
                }
            },
        );
    }

    /// The bytes from the start of a panel to a vector of it, or of a later one.
    #[inline(always)]
    fn locate<S: Lanes, L: Load>(&self, vector: usize) -> isize {
        let (panel, within) = (vector / panel_vectors::<S>(), vector % panel_vectors::<S>());
        panel as isize * self.panel + (within * S::LANES * L::BYTES) as isize
    }

    /// Where row `r` of the tile starts in an operand. A row past the last repeats that.
    ///
    /// # Safety
    /// The block must have this operand, and every row of the tile but perhaps the last.
    #[inline(always)]
    unsafe fn start<const R: usize>(&self, operand: usize, row: usize, r: usize) -> *const f32 {
        let row = if r + 1 == R { (row + r).min(self.rows - 1) } else { row + r };
        // SAFETY: `starts` has `rows` entries for each operand.
        unsafe { *self.starts.get_unchecked(operand * self.rows + row) }
    }

    /// # Safety
    /// As for [`Block::start`].
    #[inline(always)]
    unsafe fn starts<const R: usize>(&self, operand: usize, row: usize) -> [*const f32; R] {
        let mut starts = [std::ptr::null(); R];
        for (r, start) in starts.iter_mut().enumerate() {
            // SAFETY: the caller vouches for the rows.
            *start = unsafe { self.start::<R>(operand, row, r) };
        }
        starts
    }

    /// Asks for the lines that [`Block::finish`] will use, so that they come while the tile is
    /// summed.
    ///
    /// # Safety
    /// The block must have every row of the tile but perhaps the last.
    #[inline(always)]
    unsafe fn fetch_results<S: Lanes, const R: usize, const V: usize>(
        &self,
        row: usize,
        column: usize,
    ) {
        for operand in 1..2 + self.terms.len() {
            if operand == 1 || self.terms[operand - 2].streams {
                for r in 0..R {
                    // SAFETY: the caller vouches for the rows.
                    let start = unsafe { self.start::<R>(operand, row, r) }.wrapping_add(column);
                    for line in 0..(V * S::LANES).div_ceil(16) {
                        prefetch(start.wrapping_add(16 * line));
                    }
                }
            }
        }
    }

    /// The tile's sums over the block's steps. `last` is the number of columns in the last vector.
    ///
    /// # Safety
    /// At each of the block's steps, `left` must have a group for each row and `right` the tile's
    /// vectors.
    #[inline(always)]
    unsafe fn sum<S: Dense, A: MultiplyAdd, L: Load, const R: usize, const V: usize>(
        &self,
        simd: S,
        left: [*const f32; R],
        right: *const u8,
        last: usize,
        mut ahead: Prefetch,
    ) -> [[S::F32s; V]; R] {
        let zero = simd.splat(0.0);
        let (mut sums, mut factors) = ([[zero; V]; R], [zero; V]);
        let mut vectors = [0; V];
        for (v, offset) in vectors.iter_mut().enumerate() {
            *offset = self.locate::<S, L>(v);
        }
        macro_rules! step {
            ($left:expr, $right:expr, $last:expr) => {
                for pair in 0..V.div_ceil(2) {
                    let (first, end) = (2 * pair, V.min(2 * pair + 2));
                    let lanes = if end == V { $last } else { S::LANES };
                    L::load(
                        simd,
                        $right.wrapping_offset(vectors[first]),
                        &mut factors[first..end],
                        lanes,
                    );
                }
                for (r, sums) in sums.iter_mut().enumerate() {
                    let word = A::splat(simd, left[r].wrapping_offset($left));
                    for (v, sum) in sums.iter_mut().enumerate() {
                        *sum = A::multiply_add(simd, *sum, word, factors[v]);
                    }
                }
            };
        }
        let mut fetch = || {
            if R > 2 {
                prefetch(ahead.start);
                ahead.start = ahead.start.wrapping_offset(ahead.step);
            }
        };
        // SAFETY: the caller vouches for every step of the tile.
        unsafe {
            match *self.steps {
                Steps::Even(left_stride, right_stride) => {
                    let (first, pitch) =
                        (self.depth.start as isize, right_stride * L::BYTES as isize);
                    let (mut along, mut right) =
                        (first * left_stride, right.wrapping_offset(first * pitch));
                    for _ in self.depth.clone() {
                        fetch();
                        step!(along, right, S::LANES);
                        (along, right) = (along + left_stride, right.wrapping_offset(pitch));
                    }
                }
                // Only AVX-512 masks its loads for free.
                Steps::Listed(ref steps) if S::LANES < 16 && last == S::LANES => {
                    for &[along, down] in &steps[self.depth.clone()] {
                        fetch();
                        let right = right.wrapping_offset(down as isize * L::BYTES as isize);
                        step!(along as isize, right, S::LANES);
                    }
                }
                Steps::Listed(ref steps) => {
                    for &[along, down] in &steps[self.depth.clone()] {
                        fetch();
                        let right = right.wrapping_offset(down as isize * L::BYTES as isize);
                        step!(along as isize, right, last);
                    }
                }
            }
        }
        if L::SCALE != 1.0 {
            for sum in sums.as_flattened_mut() {
                *sum *= L::SCALE;
            }
        }
        sums
    }

    /// Adds the sums of earlier blocks, applies the epilogue and stores the tile.
    ///
    /// # Safety
    /// As for [`Block::tiles`], and `results` must be where the tile's rows of sums start.
    #[inline(always)]
    unsafe fn finish<S: Dense, A: MultiplyAdd, const R: usize, const V: usize>(
        &self,
        simd: S,
        mut sums: [[S::F32s; V]; R],
        (row, results): (usize, [*const f32; R]),
        column: usize,
        last: usize,
    ) {
        // SAFETY: the locations are the tile's own elements of each operand.
        unsafe {
            let locate = |operand, r, v| VectorRef {
                row: self.start::<R>(operand, row, r),
                column: column + v * S::LANES,
                lanes: if v + 1 == V { last } else { S::LANES },
            };
            if self.depth.start > 0 {
                for (r, sums) in sums.iter_mut().enumerate() {
                    for (v, sum) in sums.iter_mut().enumerate() {
                        *sum = A::add::<S>(*sum, locate(self.earlier, r, v).read(simd));
                    }
                }
            }
            let converts = const { matches!(A::SUMS, DType::I32) } && self.bias_clamp.converts;
            if converts {
                to_floats(
                    simd,
                    &mut sums,
                    self.terms,
                    #[inline(always)]
                    |term, r, v| locate(2 + term, r, v),
                );
            }
            if const { matches!(A::SUMS, DType::F32) } || converts {
                self.bias_clamp.apply_around(
                    simd,
                    &mut sums,
                    [column, last],
                    self.terms,
                    #[inline(always)]
                    |term, r, v| locate(2 + term, r, v),
                );
            }
            store(
                simd,
                &sums,
                #[inline(always)]
                |r, v| VectorRef { row: results[r], ..locate(1, 0, v) },
            );
        }
    }
}
