//! Multiplies tiles of rows by weights that are unpacked in registers.
//!
//! A tile of one row is bound by reading the weights, and a tall one shares their unpacking among
//! its rows.

use std::ops::Range;

use itertools::chain;
use tensorproof_ir::OpError;

use super::rows::{self, Tiling, tallest};
use super::{PANEL, Weights, with_bits};
use crate::copy;
use crate::dense::epilogue::{Destination, Term, VectorRef, store};
use crate::dense::part::Part;
use crate::runtime::{Workers, with_scratch};
use crate::schedule::{Buffers, Extent, Extents, Kernel, Operand, Schedule, share};
use crate::simd::dense::Dense;
use crate::simd::{Isa, dispatch};

/// The tiles that meet a panel in turn take about this many words, to stay in the second cache.
const BAND_WORDS: usize = 48 << 10;

/// `x` must be row-major.
pub(super) fn plan(
    schedule: &mut Schedule,
    weights: Weights,
    x: &Operand,
    packed: Vec<Operand>,
    mut destination: Destination,
) -> Result<Part, OpError> {
    let (Weights { form, depth, columns, .. }, last) = (weights, x.shape().len() - 1);
    let (isa, rows) = (schedule.config.isa, x.layout.count() / depth);
    let tiling = Tiling::new(isa, weights, rows);
    // Each task quantises one row for itself, in less time than a step would take to start.
    let left = if rows == 1 { x.clone() } else { rows::bind(schedule, tiling, x) };
    destination.align(schedule, last)?;
    for (_, operand) in &mut destination.epilogue {
        if operand.layout.leading(last).coalesced().shape.len() > 1 {
            *operand = copy::row_major(schedule, operand);
        }
    }
    let starts = destination.layouts().map(|layout| layout.leading(last).coalesced());
    let band = (BAND_WORDS / tiling.row_words()).max(1).next_multiple_of(tiling.tallest);
    let band = rows.div_ceil(rows.div_ceil(band)).next_multiple_of(tiling.tallest);
    let items = rows.div_ceil(band) * columns.div_ceil(PANEL);
    // Unpacking costs about as much as three more rows.
    let cost = (band.min(rows) + 3) * depth * PANEL / if form.quantizes { 32 } else { 8 };
    let kernel = Product {
        isa,
        weights,
        tiling,
        band,
        tasks: items.div_ceil(schedule.items_per_task(items, cost)),
        left: left.layout.offset,
        starts: starts.map(|starts| (starts.offset, starts.strides[0])).collect(),
        terms: destination.terms(),
    };
    let inputs = chain!([left], destination.operands().cloned(), packed);
    Ok(Part { kernel: Box::new(kernel), inputs: inputs.collect() })
}

/// Its inputs are the left factor, each term's operand, and the parts of the weights.
struct Product {
    isa: Isa,
    weights: Weights,
    tiling: Tiling,
    /// The rows that meet a panel in turn.
    band: usize,
    tasks: usize,
    /// Where the left factor starts.
    left: usize,
    /// The first row and the distance between rows: of the result, and of each term's operand.
    starts: Vec<(usize, isize)>,
    terms: Vec<Term>,
}

impl Kernel for Product {
    fn name(&self) -> String {
        let form = self.weights.form;
        format!("matmul {}-bit by {}", form.bits, if form.quantizes { "i8" } else { "one row" })
    }

    fn extents(&self, inputs: &[&Operand]) -> Extents {
        let others = inputs[..=self.terms.len()].iter().copied().map(Extent::of);
        Extents { inputs: others.chain(self.weights.extents()).collect(), ..Extents::default() }
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let (buffers, Tiling { rows, form, .. }) = (Buffers::new(inputs, output), self.tiling);
        let items = rows.div_ceil(self.band) * self.weights.columns.div_ceil(PANEL);
        workers.for_each(self.tasks, |task| {
            let items = share(items, task, self.tasks);
            let multiply = |tiles: *const f32| {
                let task = Task { product: self, buffers: &buffers, tiles };
                // SAFETY: the buffers hold our extents, and no two tasks share an item.
                with_bits!(form.bits, BITS => dispatch!(self.isa, simd => unsafe {
                    task.run::<_, BITS>(simd, items.clone())
                }));
            };
            let left = buffers.input::<f32>(0).wrapping_add(self.left);
            if rows > 1 || !form.quantizes {
                return multiply(left);
            }
            with_scratch(self.tiling.row_words(), |tile| {
                self.tiling.fill(&inputs[0][4 * self.left..], 0, tile);
                multiply(tile.as_ptr());
            });
        });
        Ok(())
    }
}

struct Task<'a> {
    product: &'a Product,
    buffers: &'a Buffers<'a>,
    tiles: *const f32,
}

impl Task<'_> {
    /// Each item is a band of rows and a panel.
    ///
    /// # Safety
    /// The buffers must hold the product's extents, and nothing else may use these items' sums.
    #[inline(always)]
    unsafe fn run<S: Dense, const BITS: usize>(&self, simd: S, items: Range<usize>) {
        let &Product { weights, tiling, band, .. } = self.product;
        let (panels, row_words) = (weights.columns.div_ceil(PANEL), tiling.row_words());
        let parts = self.buffers.last(weights.parts());
        let fits_halves = weights.form.block * 127 * ((1 << BITS) - 1) / 2 <= i16::MAX as usize;
        for item in items {
            let (mut row, left) = (item / panels * band, item % panels * PANEL);
            let end = tiling.rows.min(row + band);
            while row < end {
                let (height, tile) =
                    (tiling.height_at(row), self.tiles.wrapping_add(row * row_words));
                for column in (left..weights.columns.min(left + PANEL)).step_by(2 * S::LANES) {
                    let (panel, corner) = (weights.at(parts, column), [row, column]);
                    macro_rules! times_bytes {
                        ($rows:literal) => {
                            if const { S::SUMS_IN_HALVES && BITS < 8 } && fits_halves {
                                let sums = panel.times_bytes::<S, BITS, $rows, true>(simd, tile);
                                self.finish(simd, sums, corner)
                            } else {
                                let sums = panel.times_bytes::<S, BITS, $rows, false>(simd, tile);
                                self.finish(simd, sums, corner)
                            }
                        };
                    }
                    // SAFETY: the tile and the panel lie within the extents.
                    unsafe {
                        if !weights.form.quantizes {
                            self.finish(simd, panel.times_floats::<S, BITS>(simd, tile), corner);
                        } else if height == 1 {
                            times_bytes!(1);
                        } else if const { tallest(S::REGISTERS) == 6 } {
                            times_bytes!(6);
                        } else {
                            times_bytes!(4);
                        }
                    }
                }
                row += height;
            }
        }
    }

    /// Applies the epilogue and stores a tile. A row past the last repeats that.
    ///
    /// # Safety
    /// As for [`Task::run`], and the tile must start within the result.
    #[inline(always)]
    unsafe fn finish<S: Dense, const R: usize>(
        &self,
        simd: S,
        mut sums: [[S::F32s; 2]; R],
        [row, column]: [usize; 2],
    ) {
        let Product { weights, tiling, starts, terms, .. } = self.product;
        let columns = weights.columns - column;
        let locate = |operand: usize| {
            let (first, pitch) = starts[operand];
            let first = self.buffers.result(operand, 1).wrapping_add(first);
            #[inline(always)]
            move |r: usize, v: usize| VectorRef {
                row: first.wrapping_offset((row + r).min(tiling.rows - 1) as isize * pitch),
                column: column + v * S::LANES,
                lanes: columns.saturating_sub(v * S::LANES).min(S::LANES),
            }
        };
        // SAFETY: the locations are the tile's own elements of each operand.
        unsafe {
            for (index, term) in terms.iter().enumerate() {
                term.apply(simd, &mut sums, locate(1 + index));
            }
            store(simd, &sums, locate(0));
        }
    }
}
