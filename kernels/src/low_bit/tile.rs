//! One tile of rows times one panel of weights, two vectors of columns at a time.

use super::PANEL;
use super::rows::GROUP;
use crate::simd::dense::Dense;
use crate::simd::*;

/// A number for each column of a panel.
type Line = [f32; PANEL];
/// A word of codes for each.
type Words = [u8; 4 * PANEL];

pub(super) struct Panel<'a> {
    pub codes: &'a [Words],
    pub scales: &'a [Line],
    /// A line for each block, or one for all.
    pub zeros: &'a [Line],
    pub block: usize,
}

#[inline(always)]
fn pair<S: Dense>(simd: S, line: &Line, left: usize) -> [S::F32s; 2] {
    [simd.load(&line[left..]), simd.load(&line[left + S::LANES..])]
}

#[inline(always)]
fn words<S: Dense>(simd: S, line: &Words, left: usize) -> [S::I32s; 2] {
    let (first, second) = line[4 * left..][..8 * S::LANES].split_at(4 * S::LANES);
    [S::U8s::from_slice(simd, first).bitcast(), S::U8s::from_slice(simd, second).bitcast()]
}

#[inline(always)]
fn store<S: Dense>(simd: S, totals: &[[S::F32s; 2]], left: usize, sums: &mut [Line]) {
    for (row, [first, second]) in totals.iter().enumerate() {
        simd.store(*first, &mut sums[row][left..]);
        simd.store(*second, &mut sums[row][left + S::LANES..]);
    }
}

#[expect(
    clippy::needless_range_loop,
    reason = "constant bounds unroll, and keep the sums in registers"
)]
impl Panel<'_> {
    /// The scales and zero points of a block, from column `left` on.
    #[inline(always)]
    fn parameters<S: Dense>(&self, simd: S, block: usize, left: usize) -> [[S::F32s; 2]; 2] {
        [
            pair(simd, &self.scales[block], left),
            pair(simd, &self.zeros[block.min(self.zeros.len() - 1)], left),
        ]
    }

    /// Dequantises each weight in a register.
    #[inline(always)]
    pub(super) fn times_floats<S: Dense, const BITS: usize, const ROWS: usize>(
        &self,
        simd: S,
        tile: &[f32],
        sums: &mut [Line],
    ) {
        let (groups, tile) =
            (self.block / GROUP, tile.as_chunks::<GROUP>().0.as_chunks::<ROWS>().0);
        for left in (0..PANEL).step_by(2 * S::LANES) {
            let mut totals = [[simd.splat(0.0); 2]; ROWS];
            // One row has too few sums to hide an addition's latency, so odd codes have their own.
            let mut odd = [simd.splat(0.0); 2];
            for block in 0..self.scales.len() {
                let [scales, zeros] = self.parameters(simd, block, left);
                let offsets = [-(zeros[0] * scales[0]), -(zeros[1] * scales[1])];
                for group in block * groups..(block + 1) * groups {
                    let (x, lines) = (&tile[group], &self.codes[group * BITS / 2..][..BITS / 2]);
                    for word in 0..BITS / 2 {
                        let mut words = words(simd, &lines[word], left);
                        for code in 0..32 / BITS {
                            let mut weights = scales;
                            for half in 0..2 {
                                let codes: S::F32s = (words[half] & ((1 << BITS) - 1)).to_float();
                                weights[half] = codes.mul_add(scales[half], offsets[half]);
                                words[half] >>= BITS as u32;
                            }
                            for row in 0..ROWS {
                                let x = simd.splat(x[row][word * 32 / BITS + code]);
                                for half in 0..2 {
                                    totals[row][half] = x.mul_add(weights[half], totals[row][half]);
                                }
                            }
                            if ROWS == 1 {
                                std::mem::swap(&mut totals[0], &mut odd);
                            }
                        }
                    }
                }
            }
            if ROWS == 1 {
                totals[0] = [totals[0][0] + odd[0], totals[0][1] + odd[1]];
            }
            store(simd, &totals, left, sums);
        }
    }

    /// Sums each block in integers, and takes the zero point off that sum.
    #[inline(always)]
    pub(super) fn times_bytes<S: Dense, const BITS: usize, const ROWS: usize>(
        &self,
        simd: S,
        tile: &[f32],
        sums: &mut [Line],
    ) {
        let (groups, mask) =
            (self.block / GROUP, (((1u32 << BITS) - 1) * 0x0101_0101).cast_signed());
        for left in (0..PANEL).step_by(2 * S::LANES) {
            let mut totals = [[simd.splat(0.0); 2]; ROWS];
            let blocks = tile
                .chunks_exact(ROWS * (2 + self.block / 4))
                .zip(self.codes.chunks_exact(groups * BITS / 2));
            for (block, (part, lines)) in blocks.enumerate() {
                let (header, bytes) = part.split_at(2 * ROWS);
                let mut dots = [[S::I32s::splat(simd, 0); 2]; ROWS];
                let bytes = bytes.as_chunks::<{ GROUP / 4 }>().0.as_chunks::<ROWS>().0;
                for (x, lines) in bytes.iter().zip(lines.chunks_exact(BITS / 2)) {
                    for word in 0..BITS / 2 {
                        if ROWS == 1 {
                            // The hardware's own prefetch stops at each page.
                            let ahead = lines.as_ptr().wrapping_add(word + 16).cast::<[f32; 16]>();
                            dense::prefetch(ahead);
                            dense::prefetch(ahead.wrapping_add(1));
                        }
                        let words = words(simd, &lines[word], left);
                        for plane in 0..8 / BITS {
                            let shift = (plane * BITS) as u32;
                            let codes = [(words[0] >> shift) & mask, (words[1] >> shift) & mask];
                            for row in 0..ROWS {
                                let x: S::I32s =
                                    simd.splat(x[row][word * 8 / BITS + plane]).bitcast();
                                for half in 0..2 {
                                    dots[row][half] =
                                        dot::<S, BITS>(simd, dots[row][half], codes[half], x);
                                }
                            }
                        }
                    }
                }
                let [scales, zeros] = self.parameters(simd, block, left);
                for row in 0..ROWS {
                    let (step, sum) =
                        (simd.splat(header[2 * row]), simd.splat(header[2 * row + 1]));
                    for half in 0..2 {
                        let centred =
                            (-zeros[half]).mul_add(sum, dots[row][half].to_float::<S::F32s>());
                        totals[row][half] =
                            (centred * step).mul_add(scales[half], totals[row][half]);
                    }
                }
            }
            store(simd, &totals, left, sums);
        }
    }
}

/// AVX2 saturates the sum of two products, which codes of up to 128 cannot overflow.
#[inline(always)]
fn dot<S: Dense, const BITS: usize>(simd: S, sum: S::I32s, codes: S::I32s, x: S::I32s) -> S::I32s {
    if BITS < 8 || S::LANES != 8 {
        return simd.dot_u8_i8(sum, codes, x);
    }
    let low = codes & 0x7f7f_7f7f;
    simd.dot_u8_i8(simd.dot_u8_i8(sum, low, x), codes ^ low, x)
}
