//! Products with weights of 2, 4 or 8 bits, which stay packed.
//!
//! The weights come in panels of [`LowBit::PANEL`] columns, interleaved a 32-bit word at a time. A
//! vector of words then has the next few codes of as many columns as it has lanes, and masks and
//! shifts take it apart in registers. No sum runs across lanes.
//!
//! One step puts the rows of the left factor into tiles ([`rows`]), and quantises them if that is
//! allowed. Another multiplies each tile by each panel ([`tile`]). A tile of one row is bound by
//! reading the weights; a tall one shares their unpacking among its rows.

mod rows;
mod tile;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use tensorproof_ir::{DType, OpError};

use self::rows::Tiling;
use self::tile::Panel;
use crate::copy;
use crate::operation::LowBit;
use crate::runtime::{SharedSlice, Workers};
use crate::schedule::{Kernel, Layout, Operand, Request, Schedule, share};
use crate::simd::dense::Dense;
use crate::simd::{Isa, dispatch};

const PANEL: usize = LowBit::PANEL;
/// The tiles that meet a panel in turn take about this many words, to stay in the second cache.
const BAND_WORDS: usize = 64 << 10;

pub(crate) fn bind(
    schedule: &mut Schedule,
    form: LowBit,
    args: &[&Operand],
    request: Request,
) -> Operand {
    let [x, codes, scales, zeros] = [0, 1, 2, 3].map(|at| copy::row_major(schedule, args[at]));
    let (isa, [rows, depth], columns) =
        (schedule.config.isa, [0, 1].map(|axis| x.shape()[axis]), request.shape[1]);
    let tiling = Tiling::new(isa, form, rows, depth);
    let tiles = rows::bind(schedule, tiling, &x);
    let band = (BAND_WORDS / tiling.row_words()).max(1).next_multiple_of(tiling.tallest);
    let (bands, panels) = (rows.div_ceil(band), columns.div_ceil(PANEL));
    // Unpacking costs about as much as three more rows.
    let cost = (band.min(rows) + 3) * depth * PANEL / if form.quantizes { 32 } else { 8 };
    let tasks = (bands * panels).div_ceil(schedule.items_per_task(bands * panels, cost));
    let offsets = [&codes, &scales, &zeros].map(|operand| operand.layout.offset);
    let kernel = Product {
        isa,
        tiling,
        columns,
        band,
        tasks,
        offsets,
        shares_zeros: zeros.shape().len() == 1,
    };
    schedule.emit(
        kernel,
        &[&tiles, &codes, &scales, &zeros],
        DType::F32,
        Layout::row_major(request.shape),
    )
}

struct Product {
    isa: Isa,
    tiling: Tiling,
    columns: usize,
    /// The rows that meet a panel in turn.
    band: usize,
    tasks: usize,
    /// Where the codes, the scales and the zero points start.
    offsets: [usize; 3],
    /// Whether one row of zero points serves all blocks.
    shares_zeros: bool,
}

impl Kernel for Product {
    fn name(&self) -> String {
        let LowBit { bits, quantizes, .. } = self.tiling.form;
        format!("matmul {bits}-bit by {}", if quantizes { "i8" } else { "f32" })
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let output = SharedSlice::new(cast_slice_mut::<u8, f32>(output));
        let items = self.tiling.rows.div_ceil(self.band) * self.columns.div_ceil(PANEL);
        workers.for_each(self.tasks, |task| {
            let items = share(items, task, self.tasks);
            match self.tiling.form.bits {
                2 => {
                    dispatch!(self.isa, simd => self.run_task::<_, 2>(simd, inputs, items, &output))
                }
                4 => {
                    dispatch!(self.isa, simd => self.run_task::<_, 4>(simd, inputs, items, &output))
                }
                _ => {
                    dispatch!(self.isa, simd => self.run_task::<_, 8>(simd, inputs, items, &output))
                }
            }
        });
        Ok(())
    }
}

impl Product {
    /// Each item is a band of rows and a panel.
    #[inline(always)]
    fn run_task<S: Dense, const BITS: usize>(
        &self,
        simd: S,
        inputs: &[&[u8]],
        items: Range<usize>,
        output: &SharedSlice<f32>,
    ) {
        let Tiling { form, rows, depth, .. } = self.tiling;
        let (panels, row_words) = (self.columns.div_ceil(PANEL), self.tiling.row_words());
        let (tiles, words, blocks) =
            (cast_slice::<u8, f32>(inputs[0]), depth * BITS / 32, depth / form.block);
        let codes = inputs[1][self.offsets[0]..].as_chunks().0;
        let [scales, zeros] = [1, 2]
            .map(|at| cast_slice::<u8, f32>(inputs[1 + at])[self.offsets[at]..].as_chunks().0);
        for item in items {
            let (mut row, panel) = (item / panels * self.band, item % panels);
            let (end, left) = (rows.min(row + self.band), panel * PANEL);
            let weights = Panel {
                codes: &codes[panel * words..][..words],
                scales: &scales[panel * blocks..][..blocks],
                zeros: if self.shares_zeros {
                    &zeros[..1]
                } else {
                    &zeros[panel * blocks..][..blocks]
                },
                block: form.block,
            };
            while row < end {
                let height = self.tiling.height_at(row);
                let tile = &tiles[row * row_words..][..height * row_words];
                let mut sums = [[0.0; PANEL]; rows::TALLEST];
                match (form.quantizes, height) {
                    (true, 1) => weights.times_bytes::<S, BITS, 1>(simd, tile, &mut sums),
                    (true, _) => {
                        weights.times_bytes::<S, BITS, { rows::SHORT }>(simd, tile, &mut sums)
                    }
                    (false, 1) => weights.times_floats::<S, BITS, 1>(simd, tile, &mut sums),
                    (false, rows::TALLEST) if S::LANES == 16 => {
                        weights.times_floats::<S, BITS, { rows::TALLEST }>(simd, tile, &mut sums);
                    }
                    (false, _) => {
                        weights.times_floats::<S, BITS, { rows::SHORT }>(simd, tile, &mut sums)
                    }
                }
                for sums in &sums[..height] {
                    let (start, width) =
                        (row * self.columns + left, PANEL.min(self.columns - left));
                    // SAFETY: only this item has these rows of this panel.
                    let target = unsafe { output.part(start..start + width) };
                    match target.first_chunk_mut() {
                        Some(whole) => *whole = *sums,
                        None => target.copy_from_slice(&sums[..width]),
                    }
                    row += 1;
                }
            }
        }
    }
}
