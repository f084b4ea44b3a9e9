//! Quantises the left factor into tiles of a few rows, in the order in which the product reads them.
//!
//! For each block, a tile has each row's [`HEADER`], and then [`GROUP`] bytes of each row in turn.

use bytemuck::{cast_slice_mut, pod_read_unaligned};
use fearless_simd::{f32x16, i32x16, u8x16};
use tensorproof_ir::{DType, OpError};

use super::{Weights, with_bits};
use crate::operation::LowBit;
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Operand, Schedule};
use crate::simd::*;

/// The smallest block, and a whole number of words of any codes.
pub(crate) const GROUP: usize = 16;
/// A block's scale; the `i32` that its dot products start from, which takes off a zero point that
/// all columns share; and the sum of its bytes, for taking off any other.
pub(super) const HEADER: usize = 3;

/// The rows of a tall tile. Each takes two registers for its dot products, and two for its totals.
pub(super) const fn tallest(registers: usize) -> usize {
    if registers == 32 { 6 } else { 4 }
}

#[derive(Clone, Copy)]
pub(super) struct Tiling {
    isa: Isa,
    pub form: LowBit,
    pub rows: usize,
    depth: usize,
    pub tallest: usize,
    shared_zero: i32,
}

impl Tiling {
    pub(super) fn new(isa: Isa, weights: Weights, rows: usize) -> Tiling {
        fn of<S: Lanes>(_: S) -> usize {
            tallest(S::REGISTERS)
        }
        let Weights { form, depth, has_zeros, .. } = weights;
        let shared_zero = if has_zeros { 0 } else { 1 << (form.bits - 1) };
        Tiling { isa, form, rows, depth, tallest: dispatch!(isa, simd => of(simd)), shared_zero }
    }

    /// The height of the tile that starts at `row`. A tall one repeats the last row if it must.
    #[inline(always)]
    pub(super) fn height_at(&self, row: usize) -> usize {
        if self.rows - row > 2 { self.tallest } else { 1 }
    }

    /// The 32-bit words that a tile has for each row.
    #[inline(always)]
    pub(super) fn row_words(&self) -> usize {
        self.depth / 4 + HEADER * self.depth / self.form.block
    }

    /// Fills `tiles`, which start at `row`, from the bytes of all the rows.
    pub(super) fn fill(&self, x: &[u8], mut row: usize, mut tiles: &mut [f32]) {
        with_bits!(self.form.bits, BITS => dispatch!(self.isa, simd => {
            while !tiles.is_empty() && row < self.rows {
                let height = self.height_at(row);
                let tile = tiles.split_off_mut(..height * self.row_words()).unwrap_or_default();
                for at in 0..height {
                    let x = &x[4 * self.depth * (row + at).min(self.rows - 1)..][..4 * self.depth];
                    self.quantize::<_, BITS>(simd, x, [at, height], tile);
                }
                row += height;
            }
        }));
    }

    /// Writes row `at` of a tile. Each block's largest magnitude becomes 127.
    #[inline(always)]
    fn quantize<S: Lanes, const BITS: usize>(
        &self,
        simd: S,
        x: &[u8],
        [at, height]: [usize; 2],
        tile: &mut [f32],
    ) {
        /// Adding this leaves the nearest integer in the low bits.
        const ROUNDER: f32 = (3 << 22) as f32;
        // One mask takes a code from each byte of a word. Their partners go side by side.
        let order = u8x16::from_fn(simd, |to| {
            let (word, within) = (to / (32 / BITS), to % (32 / BITS));
            (word * (32 / BITS) + within % 4 * (8 / BITS) + within / 4) as u8
        });
        let (groups, part_words) =
            (self.form.block / GROUP, height * (HEADER + self.form.block / 4));
        let (mut x, mut tile) = (x.as_chunks::<{ 4 * GROUP }>().0, tile);
        while let (Some(block), Some(part)) =
            (x.split_off(..groups), tile.split_off_mut(..part_words))
        {
            let (header, bytes) = part.split_at_mut(HEADER * height);
            // As integers, so that a NaN wins and reaches the result through the scale.
            let (mut largest, mut sums) = (i32x16::splat(simd, 0), i32x16::splat(simd, 0));
            for group in block {
                largest = largest.max(load(simd, group).abs().bitcast::<i32x16<S>>());
            }
            let step = f32::from_bits(largest.reduce_max().cast_unsigned()) / 127.0;
            let (divisor, slots) =
                (if step > 0.0 { step } else { 1.0 }, cast_slice_mut::<f32, [u8; GROUP]>(bytes));
            for (index, group) in block.iter().enumerate() {
                let rounded: i32x16<S> = (load(simd, group) / divisor + ROUNDER).bitcast();
                let codes = (rounded - ROUNDER.to_bits().cast_signed()).max(-127).min(127);
                sums += codes;
                let bytes = u8x16::from_fn(simd, |lane| codes[lane] as u8);
                bytes.swizzle_dyn(order).store_slice(&mut slots[index * height + at]);
            }
            let sum = sums.reduce_sum();
            let start = f32::from_bits((-self.shared_zero * sum).cast_unsigned());
            header[HEADER * at..][..HEADER].copy_from_slice(&[step, start, sum as f32]);
        }
    }
}

#[inline(always)]
fn load<S: Lanes>(simd: S, group: &[u8; 4 * GROUP]) -> f32x16<S> {
    f32x16::from_slice(simd, &pod_read_unaligned::<[f32; GROUP]>(group))
}

pub(super) fn bind(schedule: &mut Schedule, tiling: Tiling, x: &Operand) -> Operand {
    let rows = schedule.items_per_task(tiling.rows, tiling.depth).next_multiple_of(tiling.tallest);
    let kernel = Tiles { tiling, offset: x.layout.offset, task: rows };
    let shape = [tiling.rows.next_multiple_of(tiling.tallest), tiling.row_words()];
    schedule.emit(kernel, &[x], DType::F32, Layout::row_major(&shape))
}

struct Tiles {
    tiling: Tiling,
    offset: usize,
    /// The rows in a task.
    task: usize,
}

impl Kernel for Tiles {
    fn name(&self) -> String {
        "quantise rows".into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let (x, words) = (&inputs[0][4 * self.offset..], self.tiling.row_words());
        workers.for_each_chunk(cast_slice_mut(output), self.task * words, |first, tiles| {
            self.tiling.fill(x, first / words, tiles);
        });
        Ok(())
    }
}
