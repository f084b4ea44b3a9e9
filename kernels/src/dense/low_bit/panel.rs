//! The inner loops over one panel of weights. The products take two vectors of columns at a time.

use std::ops::Range;

use super::PANEL;
use super::rows::{GROUP, HEADER};
use crate::runtime::CACHE_LINE;
use crate::simd::dense::{Dense, prefetch};
use crate::simd::*;
use crate::transfer::read_floats;

/// How far ahead a product with one row fetches codes, in words. The CPU's own prefetch stops at
/// each page.
const AHEAD: usize = 24 * PANEL;
/// The low bits of this are those of the whole numbers that are added to it.
const CARRIER: f32 = (1 << 23) as f32;

/// Each part has a line of [`PANEL`] words for each word of codes, or for each block.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub codes: *const f32,
    pub scales: *const f32,
    /// Scales in bf16 have half a word each.
    pub scale_bytes: usize,
    pub zeros: Option<*const f32>,
    pub blocks: usize,
    /// In each block.
    pub groups: usize,
}

/// # Safety
/// `part` must have this line, and the vector must lie within it.
#[inline(always)]
unsafe fn read<S: Dense>(simd: S, part: *const f32, line: usize, vector: usize) -> S::F32s {
    // SAFETY: the caller vouches for the vector.
    unsafe { simd.read(part.wrapping_add(line * PANEL + vector * S::LANES)) }
}

/// Code number `index` of each word, less its zero point.
#[inline(always)]
fn centred<S: Dense, const BITS: usize>(words: S::F32s, index: usize, zeros: S::F32s) -> S::F32s {
    let codes = (words.to_bits() >> (index * BITS) as u32) & ((1 << BITS) - 1);
    S::F32s::from_bits(codes | CARRIER.to_bits()) - CARRIER - zeros
}

#[expect(
    clippy::needless_range_loop,
    reason = "constant bounds unroll, and keep the sums in registers"
)]
impl Panel {
    /// # Safety
    /// As for [`read`].
    #[inline(always)]
    unsafe fn scales<S: Dense>(self, simd: S, block: usize, vector: usize) -> S::F32s {
        let narrow = self.scales.cast::<u16>().wrapping_add(block * PANEL + vector * S::LANES);
        // SAFETY: the caller vouches for the block.
        unsafe {
            match self.scale_bytes {
                2 => read_floats::<S, floats::BF16>(simd, narrow, S::LANES),
                _ => read(simd, self.scales, block, vector),
            }
        }
    }

    /// # Safety
    /// As for [`read`].
    #[inline(always)]
    unsafe fn scales_and_zeros<S: Dense, const BITS: usize>(
        self,
        simd: S,
        block: usize,
        vector: usize,
    ) -> [S::F32s; 2] {
        // SAFETY: the caller vouches for the block.
        unsafe {
            let zeros = match self.zeros {
                Some(zeros) => read(simd, zeros, block, vector),
                None => simd.splat((1 << (BITS - 1)) as f32),
            };
            [self.scales(simd, block, vector), zeros]
        }
    }

    /// Writes the first vector of each row in some groups, `pitch` apart.
    ///
    /// # Safety
    /// The panel must have these groups, and `to` room for them.
    #[inline(always)]
    pub(super) unsafe fn dequantize<S: Dense, const BITS: usize>(
        self,
        simd: S,
        groups: Range<usize>,
        mut to: *mut f32,
        pitch: usize,
    ) {
        for group in groups {
            // SAFETY: the caller vouches for the group and for its place.
            unsafe {
                let block = group >> self.groups.ilog2();
                let [scales, zeros] = self.scales_and_zeros::<S, BITS>(simd, block, 0);
                for word in 0..BITS / 2 {
                    let line = group * BITS / 2 + word;
                    prefetch(self.codes.wrapping_add(line * PANEL + AHEAD));
                    let words = read(simd, self.codes, line, 0);
                    for code in 0..32 / BITS {
                        simd.write(centred::<S, BITS>(words, code, zeros) * scales, to);
                        to = to.wrapping_add(pitch);
                    }
                }
            }
        }
    }

    /// Dequantises each weight in a register.
    ///
    /// # Safety
    /// The panel must have two vectors of columns, and `x` an element for each of its rows.
    #[inline(always)]
    pub(super) unsafe fn times_floats<S: Dense, const BITS: usize>(
        mut self,
        simd: S,
        mut x: *const f32,
    ) -> [[S::F32s; 2]; 1] {
        // Two sums are too few to hide an addition's latency, so odd codes have their own.
        let mut totals = [[simd.splat(0.0); 2]; 2];
        // SAFETY: the caller vouches for both factors.
        unsafe {
            for block in 0..self.blocks {
                let parameters = [
                    self.scales_and_zeros::<S, BITS>(simd, block, 0),
                    self.scales_and_zeros::<S, BITS>(simd, block, 1),
                ];
                for _ in 0..self.groups * BITS / 2 {
                    for half in 0..2 {
                        prefetch(self.codes.wrapping_add(AHEAD + half * S::LANES));
                        let (words, [scales, zeros]) =
                            (read(simd, self.codes, 0, half), parameters[half]);
                        for code in 0..32 / BITS {
                            let weights = centred::<S, BITS>(words, code, zeros) * scales;
                            let total = &mut totals[code % 2][half];
                            *total = simd.read_splat(x.add(code)).mul_add(weights, *total);
                        }
                    }
                    (self.codes, x) = (self.codes.wrapping_add(PANEL), x.wrapping_add(32 / BITS));
                }
            }
        }
        [[totals[0][0] + totals[1][0], totals[0][1] + totals[1][1]]]
    }

    /// Sums each block in integers, and takes the zero point off that sum. If `IN_HALVES`, a block's
    /// sums must fit [`Dense::dot_in_halves`].
    ///
    /// # Safety
    /// The panel must have two vectors of columns, and `tile` must be a [tile](super::rows) of bytes
    /// with `ROWS` rows.
    #[inline(always)]
    pub(super) unsafe fn times_bytes<
        S: Dense,
        const BITS: usize,
        const ROWS: usize,
        const IN_HALVES: bool,
    >(
        mut self,
        simd: S,
        mut tile: *const f32,
    ) -> [[S::F32s; 2]; ROWS] {
        let mask = (((1u32 << BITS) - 1) * 0x0101_0101).cast_signed();
        let mut totals = [[simd.splat(0.0); 2]; ROWS];
        // SAFETY: the caller vouches for both factors.
        unsafe {
            for block in 0..self.blocks {
                let header = |row: usize, field: usize| tile.wrapping_add(row * HEADER + field);
                let mut dots = [[S::I32s::splat(simd, 0); 2]; ROWS];
                if !IN_HALVES {
                    for row in 0..ROWS {
                        dots[row] = [simd.read_splat(header(row, 1)).bitcast(); 2];
                    }
                }
                let ahead = (block + AHEAD / PANEL / 4) * PANEL * self.scale_bytes;
                prefetch(self.scales.wrapping_byte_add(ahead));
                prefetch(self.scales.wrapping_byte_add(ahead + CACHE_LINE));
                let mut bytes = header(ROWS, 0);
                for _ in 0..self.groups {
                    for word in 0..BITS / 2 {
                        let mut words = [S::I32s::splat(simd, 0); 2];
                        for half in 0..2 {
                            prefetch(self.codes.wrapping_add(AHEAD + word * PANEL + half * 16));
                            words[half] = read(simd, self.codes, word, half).bitcast();
                        }
                        for plane in 0..8 / BITS {
                            let shift = (plane * BITS) as u32;
                            let codes = [(words[0] >> shift) & mask, (words[1] >> shift) & mask];
                            for row in 0..ROWS {
                                let at = row * GROUP / 4 + word * 8 / BITS + plane;
                                let x = simd.read_splat(bytes.add(at)).bitcast();
                                for half in 0..2 {
                                    let sum = &mut dots[row][half];
                                    *sum = dot::<S, BITS, IN_HALVES>(simd, *sum, codes[half], x);
                                }
                            }
                        }
                    }
                    self.codes = self.codes.wrapping_add(BITS / 2 * PANEL);
                    bytes = bytes.wrapping_add(ROWS * GROUP / 4);
                }
                let mut sums = totals;
                for row in 0..ROWS {
                    for half in 0..2 {
                        let mut dots = dots[row][half];
                        if IN_HALVES {
                            let start = simd.read_splat(header(row, 1)).bitcast();
                            dots = simd.dot_i16(start, dots, S::I32s::splat(simd, 0x0001_0001));
                        }
                        sums[row][half] = dots.to_float();
                    }
                }
                if let Some(zeros) = self.zeros {
                    for half in 0..2 {
                        let zeros = -read(simd, zeros, block, half);
                        for row in 0..ROWS {
                            let sum = simd.read_splat(header(row, 2));
                            sums[row][half] = zeros.mul_add(sum, sums[row][half]);
                        }
                    }
                }
                for half in 0..2 {
                    let scales = self.scales(simd, block, half);
                    for row in 0..ROWS {
                        let product = sums[row][half] * simd.read_splat(header(row, 0));
                        totals[row][half] = product.mul_add(scales, totals[row][half]);
                    }
                }
                tile = bytes;
            }
        }
        totals
    }
}

/// AVX2 saturates the sum of two products, which codes of up to 128 cannot overflow.
#[inline(always)]
fn dot<S: Dense, const BITS: usize, const IN_HALVES: bool>(
    simd: S,
    sum: S::I32s,
    codes: S::I32s,
    x: S::I32s,
) -> S::I32s {
    if IN_HALVES {
        return simd.dot_in_halves(sum, codes, x);
    }
    if BITS < 8 || S::LANES != 8 {
        return simd.dot_u8_i8(sum, codes, x);
    }
    let low = codes & 0x7f7f_7f7f;
    simd.dot_u8_i8(simd.dot_u8_i8(sum, low, x), codes ^ low, x)
}
