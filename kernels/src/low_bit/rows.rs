//! Puts the left factor into tiles of a few rows, in the order in which the product reads them.
//!
//! A tile of floats has [`GROUP`] elements of each row in turn. A tile of bytes has, for each block,
//! each row's scale and sum, and then its groups in the same way.

use bytemuck::{cast_slice, cast_slice_mut};
use tensorproof_ir::{DType, OpError};

use crate::dense::lanes;
use crate::operation::LowBit;
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Operand, Schedule};
use crate::simd::{Isa, dispatch};

/// The smallest block, and a whole number of words of any codes.
pub(super) const GROUP: usize = 16;
/// The heights of tiles, beside 1. The sums of the tallest fill 24 registers.
pub(super) const TALLEST: usize = 12;
pub(super) const SHORT: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub form: LowBit,
    pub rows: usize,
    pub depth: usize,
    pub tallest: usize,
}

impl Tiling {
    pub(super) fn new(isa: Isa, form: LowBit, rows: usize, depth: usize) -> Tiling {
        let tallest = if lanes(isa) == 16 && !form.quantizes { TALLEST } else { SHORT };
        Tiling { form, rows, depth, tallest }
    }

    /// The height of the tile that starts at `row`.
    #[inline(always)]
    pub(super) fn height_at(&self, row: usize) -> usize {
        match self.rows - row {
            left if left >= self.tallest => self.tallest,
            left if left >= SHORT => SHORT,
            _ => 1,
        }
    }

    /// The 32-bit words that a tile has for each row.
    #[inline(always)]
    pub(super) fn row_words(&self) -> usize {
        if self.form.quantizes {
            self.depth / 4 + 2 * self.depth / self.form.block
        } else {
            self.depth
        }
    }
}

pub(super) fn bind(schedule: &mut Schedule, tiling: Tiling, x: &Operand) -> Operand {
    let rows = schedule.items_per_task(tiling.rows, tiling.depth).next_multiple_of(tiling.tallest);
    let kernel = Tiles { isa: schedule.config.isa, tiling, offset: x.layout.offset, task: rows };
    schedule.emit(kernel, &[x], DType::F32, Layout::row_major(&[tiling.rows, tiling.row_words()]))
}

struct Tiles {
    isa: Isa,
    tiling: Tiling,
    offset: usize,
    /// The rows in a task.
    task: usize,
}

impl Kernel for Tiles {
    fn name(&self) -> String {
        if self.tiling.form.quantizes { "quantise rows" } else { "interleave rows" }.into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let (x, words) =
            (&cast_slice::<u8, f32>(inputs[0])[self.offset..], self.tiling.row_words());
        workers.for_each_chunk(
            cast_slice_mut(output),
            self.task * words,
            |first, output: &mut [f32]| {
                dispatch!(self.isa, _ => self.run_task(x, first / words, output));
            },
        );
        Ok(())
    }
}

impl Tiles {
    #[inline(always)]
    fn run_task(&self, x: &[f32], mut row: usize, mut output: &mut [f32]) {
        let Tiling { form, depth, .. } = self.tiling;
        while !output.is_empty() {
            let (height, tile) = (self.tiling.height_at(row), std::mem::take(&mut output));
            let (tile, rest) = tile.split_at_mut(height * self.tiling.row_words());
            for (at, x) in x[row * depth..][..height * depth].chunks_exact(depth).enumerate() {
                match form.bits {
                    _ if !form.quantizes => {
                        let slots = tile.as_chunks_mut::<GROUP>().0;
                        for (index, group) in x.as_chunks().0.iter().enumerate() {
                            slots[index * height + at] = *group;
                        }
                    }
                    2 => quantize::<2>(x, form.block, [at, height], tile),
                    4 => quantize::<4>(x, form.block, [at, height], tile),
                    _ => quantize::<8>(x, form.block, [at, height], tile),
                }
            }
            (row, output) = (row + height, rest);
        }
    }
}

/// Writes row `at` of a tile of bytes. Each block's largest magnitude becomes 127.
#[inline(always)]
fn quantize<const BITS: usize>(
    x: &[f32],
    block: usize,
    [at, height]: [usize; 2],
    tile: &mut [f32],
) {
    /// Adding this leaves the nearest integer in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    for (x, part) in x.chunks_exact(block).zip(tile.chunks_exact_mut(height * (2 + block / 4))) {
        let (groups, (header, bytes)) = (x.as_chunks::<GROUP>().0, part.split_at_mut(2 * height));
        // As integers, so that a NaN wins and reaches the result through the scale.
        let (mut largest, mut sums) = ([0u32; GROUP], [0i32; GROUP]);
        for group in groups {
            for lane in 0..GROUP {
                largest[lane] = largest[lane].max(group[lane].to_bits() & 0x7fff_ffff);
            }
        }
        let step = f32::from_bits(largest.iter().fold(0, |a, &b| a.max(b))) / 127.0;
        let (divisor, slots) =
            (if step > 0.0 { step } else { 1.0 }, cast_slice_mut::<f32, [u8; GROUP]>(bytes));
        for (index, group) in groups.iter().enumerate() {
            let (mut codes, slot) = ([0u8; GROUP], &mut slots[index * height + at]);
            for lane in 0..GROUP {
                let rounded =
                    (group[lane] / divisor + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits());
                let code = rounded.cast_signed().clamp(-127, 127);
                (codes[lane], sums[lane]) = (code as u8, sums[lane] + code);
            }
            // One mask takes a code from each byte of a word. Their partners go side by side.
            for (to, byte) in slot.iter_mut().enumerate() {
                let (word, within) = (to / (32 / BITS), to % (32 / BITS));
                *byte = codes[word * (32 / BITS) + within % 4 * (8 / BITS) + within / 4];
            }
        }
        header[2 * at..][..2].copy_from_slice(&[step, sums.iter().sum::<i32>() as f32]);
    }
}
