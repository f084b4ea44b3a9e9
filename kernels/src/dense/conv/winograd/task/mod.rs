//! One task's share of a Winograd convolution.

mod inputs;
mod outputs;

use std::ops::Range;

use itertools::iproduct;
use smallvec::SmallVec;
use tensorproof_ir::DType;

use super::plan::{MOST_TILES, Plan};
use super::transforms::with_tile;
use crate::dense::arithmetic::Arithmetic;
use crate::dense::arrange::spread;
use crate::dense::gemm::{Block, Prefetch, Steps, TILE_ROWS, panel_words, pieces};
use crate::operation::Dims;
use crate::runtime::with_scratch;
use crate::schedule::Buffers;
use crate::simd::{MAX_LANES, dispatch};

/// The kernel's inputs. The operands of the epilogue follow.
const WEIGHTS: usize = 0;
const INPUT: usize = 1;

/// Scratch with a row for each point and tile.
#[derive(Clone, Copy)]
struct Rows {
    start: *mut f32,
    tile: usize,
    point: usize,
}

impl Rows {
    /// Rows of `len` elements. A vector may spill from one into the next, or into the gap after the
    /// last. That gap makes the lines between points odd, which spreads them over the cache.
    fn new(tiles: usize, len: usize) -> Rows {
        let tile = spread(len.next_multiple_of(MAX_LANES));
        Rows { start: std::ptr::null_mut(), tile, point: (tiles * tile + MAX_LANES) | MAX_LANES }
    }

    #[inline(always)]
    fn row(self, point: usize, tile: usize) -> *mut f32 {
        self.start.wrapping_add(point * self.point + tile * self.tile)
    }
}

impl Plan {
    /// Computes a task's outputs, and tells whether all its sums were finite.
    ///
    /// # Safety
    /// `buffers` must be those that were planned for, and no other thread may run this task.
    pub(super) unsafe fn run(&self, buffers: &Buffers, task: usize) -> bool {
        let [groups, tiles, filters] = self.split.ranges(task);
        let (tiles, filters) = (
            pieces(tiles, self.tiles, TILE_ROWS),
            pieces(filters, self.filters, panel_words(self.isa)),
        );
        let most = [tiles.clone().next(), filters.clone().next()]
            .map(|first| first.map_or(0, |first| first.len()));
        let (mut inputs, mut sums) = (Rows::new(most[0], self.steps), Rows::new(most[0], most[1]));
        let points = self.tiling.points();
        let mut lines = Rows::new(4 * most[0] + MAX_LANES, most[1]);
        let len = points * (inputs.point + sums.point) + self.lines.map_or(0, |_| 4 * lines.point);
        with_scratch(len, |scratch: &mut [f32]| {
            inputs.start = scratch.as_mut_ptr();
            sums.start = inputs.row(points, 0);
            lines.start = sums.row(points, 0);
            iproduct!(groups, filters, tiles).all(|(group, filters, tiles)| {
                let origins: SmallVec<[Dims; 64]> =
                    tiles.map(|tile| self.tiling.origins(tile)).collect();
                let unit = Unit {
                    plan: self,
                    buffers,
                    group,
                    filters,
                    origins: &origins,
                    inputs,
                    sums,
                    lines,
                };
                // SAFETY: the scratch holds the largest unit, whose outputs are this task's.
                unsafe { unit.run() }
            })
        })
    }
}

/// Some tiles and filters of one group.
struct Unit<'a> {
    plan: &'a Plan,
    buffers: &'a Buffers<'a>,
    group: usize,
    filters: Range<usize>,
    origins: &'a [Dims],
    inputs: Rows,
    sums: Rows,
    /// For a planar result, the outputs of one run of tiles: a row for each line and pixel.
    lines: Rows,
}

impl Unit<'_> {
    /// Computes the outputs, and tells whether every sum was finite.
    ///
    /// # Safety
    /// The buffers must hold the operands, the three sets of rows must be scratch with room for
    /// these tiles and filters, and nothing else may use this unit's outputs.
    unsafe fn run(&self) -> bool {
        let plan = self.plan;
        let (depth, block) = (plan.folds.len() * plan.channels, plan.steps);
        // SAFETY: each stage stays within the scratch and the unit's own outputs.
        unsafe {
            for steps in (0..depth).step_by(block).map(|first| first..depth.min(first + block)) {
                with_tile!(plan.tiling, DOWN, ACROSS => dispatch!(plan.isa, simd => {
                    self.transform_inputs::<_, DOWN, ACROSS>(simd, steps.clone());
                }));
                self.multiply(steps.clone(), steps.end == depth);
            }
            with_tile!(plan.tiling, DOWN, ACROSS => dispatch!(plan.isa, simd => {
                self.transform_sums::<_, DOWN, ACROSS>(simd)
            }))
        }
    }

    /// Adds `steps` to the sums: one matrix product for each point of a tile.
    ///
    /// # Safety
    /// As for [`Unit::run`]. The inputs must have been transformed for `steps`.
    unsafe fn multiply(&self, steps: Range<usize>, is_last: bool) {
        let (plan, rows) = (self.plan, self.origins.len());
        let [group, point, panel, pitch] = plan.weights;
        let first = self.group * group + self.filters.start / pitch * panel;
        let weights = self.buffers.input::<f32>(WEIGHTS).wrapping_add(first);
        let mut starts = [std::ptr::null(); 2 * MOST_TILES];
        let points = plan.tiling.points();
        for index in 0..points {
            for tile in 0..rows {
                (starts[tile], starts[rows + tile]) = (
                    self.inputs.row(index, tile).wrapping_sub(steps.start).cast_const(),
                    self.sums.row(index, tile).cast_const(),
                );
            }
            let next = if index + 1 < points {
                (index + 1) * point + steps.start * pitch
            } else if is_last {
                0
            } else {
                steps.end * pitch
            };
            let right = weights.wrapping_add(index * point);
            let block = Block {
                steps: &Steps::Even(1, pitch as isize),
                depth: steps.clone(),
                earlier: 1,
                rows,
                starts: &starts,
                columns: 0..self.filters.len().next_multiple_of(plan.lanes),
                right: right.cast(),
                panel: 4 * panel as isize,
                terms: &[],
                bias_clamp: Default::default(),
                prefetch: Prefetch::packed(
                    weights.wrapping_add(next).cast(),
                    4 * panel as isize,
                    4 * pitch,
                    steps.len(),
                    rows.div_ceil(TILE_ROWS),
                ),
            };
            // SAFETY: the rows are scratch, and the panels are padded to whole vectors.
            unsafe { block.multiply(plan.isa, Arithmetic::F32, DType::F32) };
        }
    }
}
