//! One task's share of a Winograd convolution.

use std::ops::Range;

use itertools::iproduct;
use smallvec::SmallVec;
use tensorproof_ir::DType;

use super::tiling::Tiling;
use super::transforms::{self, MOST, on_tile, points, with_tile};
use crate::kernels::dense::arithmetic::{Arithmetic, lanes};
use crate::kernels::dense::arrange::spread;
use crate::kernels::dense::conv::problem::{CHANNEL, GROUP, Problem};
use crate::kernels::dense::epilogue::{Spot, Term, store};
use crate::kernels::dense::gemm::{
    BLOCK_DEPTH, Block, Extent, Lookahead, Split, Step, TILE_ROWS, panel_words, pieces,
};
use crate::kernels::dense::part::Buffers;
use crate::program::Dims;
use crate::runtime::with_scratch;
use crate::schedule::{Layout, Schedule};
use crate::simd::dense::Dense;
use crate::simd::*;

/// The kernel's inputs. The operands of the epilogue follow.
const WEIGHTS: usize = 0;
const INPUT: usize = 1;

/// The most tiles and filters whose sums a task holds at once.
const MOST_TILES: usize = 8 * TILE_ROWS;
const MOST_FILTERS: usize = 256;

/// What padding reads.
static ZEROS: [f32; BLOCK_DEPTH] = [0.0; BLOCK_DEPTH];

pub(super) struct Plan {
    isa: Isa,
    lanes: usize,
    pub tiling: Tiling,
    pub split: Split,
    folds: Vec<Dims>,
    channels: usize,
    /// Layouts are over the tiling's axes, and then the group.
    input: Layout,
    /// The result, and each term's operand.
    results: Vec<Layout>,
    terms: Vec<Term>,
    /// Between groups, points and panels of the weights, and from each step to the next.
    weights: [usize; 4],
    /// The depth that is transformed at once, and the steps through it.
    steps: Vec<Step>,
    /// The tiles, and the filters, that are summed at once.
    tiles: usize,
    filters: usize,
}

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
    pub(super) fn new(
        schedule: &Schedule,
        problem: &Problem,
        tiling: Tiling,
        weights: &Layout,
    ) -> Plan {
        let (isa, channels, width) = (schedule.options.isa, problem.channels(), weights.shape[5]);
        let depth = tiling.folds() * channels;
        let unit = if channels <= BLOCK_DEPTH { channels } else { MAX_LANES };
        let block =
            pieces(0..depth, BLOCK_DEPTH / unit * unit, unit).next().map_or(0, |first| first.len());
        let filters = problem.filters().next_multiple_of(panel_words(isa)).min(MOST_FILTERS);
        // Few tiles keep the scratch in the cache; many spread the cost of fetching the weights.
        let tiles =
            if tiling.points() * depth * filters > 256 << 10 { MOST_TILES } else { MOST_TILES / 2 };

        let axes: Dims = tiling.axes.iter().map(|axis| axis.number).chain([GROUP]).collect();
        let extents = [
            Extent { size: tiling.tiles(), unit: 2 },
            Extent { size: problem.filters(), unit: panel_words(isa) },
        ];
        Plan {
            isa,
            lanes: lanes(isa),
            split: Split::new(schedule, problem.groups(), extents, depth * tiling.points(), [6, 8]),
            folds: tiling.first_taps(),
            channels,
            input: problem.input.layout.permuted(&axes),
            results: problem.destination.layouts().map(|layout| layout.permuted(&axes)).collect(),
            terms: problem.destination.viewed(|layout| layout.permuted(&[CHANNEL])).terms(),
            weights: [0, 1, 2, 4].map(|axis| weights.strides[axis] as usize),
            steps: (0..block as i32)
                .map(|step| Step { left: step, right: step * width as i32 })
                .collect(),
            tiling,
            tiles,
            filters,
        }
    }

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
        let (mut inputs, mut sums) =
            (Rows::new(most[0], self.steps.len()), Rows::new(most[0], most[1]));
        let points = self.tiling.points();
        with_scratch(points * (inputs.point + sums.point), |scratch: &mut [f32]| {
            inputs.start = scratch.as_mut_ptr();
            sums.start = inputs.row(points, 0);
            iproduct!(groups, filters, tiles).all(|(group, filters, tiles)| {
                let origins: SmallVec<[Dims; 64]> =
                    tiles.map(|tile| self.tiling.origins(tile)).collect();
                let unit =
                    Unit { plan: self, buffers, group, filters, origins: &origins, inputs, sums };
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
}

impl Unit<'_> {
    unsafe fn run(&self) -> bool {
        let plan = self.plan;
        let (depth, block) = (plan.folds.len() * plan.channels, plan.steps.len());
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

    #[inline(always)]
    unsafe fn transform_inputs<S: Dense, const DOWN: usize, const ACROSS: usize>(
        &self,
        simd: S,
        steps: Range<usize>,
    ) {
        let plan = self.plan;
        for (tile, origins) in self.origins.iter().enumerate() {
            // Going up, each vector overwrites the lanes that the one before wrote past its end.
            let (mut step, mut fold, mut first) =
                (steps.start, steps.start / plan.channels, steps.start % plan.channels);
            while step < steps.end {
                let count = (plan.channels - first).min(steps.end - step);
                let pixels = self.pixels::<DOWN, ACROSS>(origins, &plan.folds[fold], first);
                for channel in (0..count).step_by(S::LANES) {
                    let lanes = S::LANES.min(count - channel);
                    let to = self.inputs.row(0, tile).wrapping_add(step - steps.start + channel);
                    // SAFETY: each pixel has `count` channels, and each row of scratch has room.
                    unsafe {
                        on_tile::<S, transforms::Input, DOWN, ACROSS>(
                            simd,
                            #[inline(always)]
                            |row, column| {
                                simd.read_first(pixels[row][column].wrapping_add(channel), lanes)
                            },
                            #[inline(always)]
                            |row, column, value| {
                                simd.write(
                                    value,
                                    to.wrapping_add(
                                        (row * points(ACROSS) + column) * self.inputs.point,
                                    ),
                                );
                            },
                        );
                    }
                }
                (step, fold, first) = (step + count, fold + 1, 0);
            }
        }
    }

    /// Where `channel` lies for each point of a tile's fold.
    #[inline(always)]
    fn pixels<const DOWN: usize, const ACROSS: usize>(
        &self,
        origins: &[usize],
        fold: &[usize],
        channel: usize,
    ) -> [[*const f32; MOST]; MOST] {
        let Plan { tiling, input, .. } = self.plan;
        let x = tiling.axes.len() - 1;
        let along = |axis: usize, point: usize| {
            Some(
                tiling.axes[axis].source(origins[axis], fold[axis], point)? as isize
                    * input.strides[axis],
            )
        };
        let mut pixels = [[ZEROS.as_ptr(); MOST]; MOST];
        let Some(outer) = (0..x - 1).map(|axis| along(axis, 0)).sum::<Option<isize>>() else {
            return pixels;
        };
        let start = self.buffers.input::<f32>(INPUT).wrapping_add(input.offset + channel);
        let start = start.wrapping_offset(outer + self.group as isize * input.strides[x + 1]);
        let columns: [Option<isize>; MOST] = std::array::from_fn(|column| along(x, column));
        for (row, line) in pixels.iter_mut().enumerate().take(points(DOWN)) {
            let Some(down) = along(x - 1, row) else { continue };
            for (column, pixel) in line.iter_mut().enumerate().take(points(ACROSS)) {
                *pixel =
                    columns[column].map_or(*pixel, |across| start.wrapping_offset(down + across));
            }
        }
        pixels
    }

    unsafe fn multiply(&self, steps: Range<usize>, is_last: bool) {
        let (plan, rows) = (self.plan, self.origins.len());
        let [group, point, panel, pitch] = plan.weights;
        let first = self.group * group + self.filters.start / pitch * panel;
        let weights = self.buffers.input::<f32>(WEIGHTS).wrapping_add(first + steps.start * pitch);
        let mut starts = [std::ptr::null(); 2 * MOST_TILES];
        let points = plan.tiling.points();
        for index in 0..points {
            for tile in 0..rows {
                (starts[tile], starts[rows + tile]) = (
                    self.inputs.row(index, tile).cast_const(),
                    self.sums.row(index, tile).cast_const(),
                );
            }
            let next_step = if is_last { -(steps.start as isize) } else { steps.len() as isize };
            let next = if index + 1 < points {
                point as isize
            } else {
                next_step * pitch as isize - (index * point) as isize
            };
            let right = weights.wrapping_add(index * point);
            let block = Block {
                steps: &plan.steps[..steps.len()],
                rows,
                starts: &starts,
                columns: 0..self.filters.len().next_multiple_of(plan.lanes),
                right: right.cast(),
                panel: 4 * panel as isize,
                resumes: steps.start > 0,
                terms: &[],
                lookahead: Lookahead::packed(
                    right.wrapping_offset(next).cast(),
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

    #[inline(always)]
    unsafe fn transform_sums<S: Dense, const DOWN: usize, const ACROSS: usize>(
        &self,
        simd: S,
    ) -> bool {
        let plan = self.plan;
        let (x, zero) = (plan.tiling.axes.len() - 1, simd.splat(0.0));
        let mut suspects = [zero; DOWN];
        let mut places = SmallVec::<[[[*const f32; ACROSS]; DOWN]; 4]>::new();
        for (tile, origins) in self.origins.iter().enumerate() {
            // An output past the edge is computed, but shares the place of the last one.
            let [height, length] = [x - 1, x].map(|index| {
                let axis = &plan.tiling.axes[index];
                (0..axis.tile)
                    .filter(|output| origins[index] + output * axis.overlap.shift < axis.outputs)
                    .count()
            });
            places.clear();
            for (operand, layout) in plan.results.iter().enumerate() {
                let buffer: *const f32 = if operand == 0 {
                    self.buffers.output()
                } else {
                    self.buffers.input(INPUT + operand)
                };
                let indices = origins.iter().chain([&self.group]);
                let first: isize = indices
                    .zip(&layout.strides)
                    .map(|(&index, stride)| index as isize * stride)
                    .sum();
                let start = buffer.wrapping_add(layout.offset).wrapping_offset(first);
                let [down, across] = [x - 1, x].map(|axis| {
                    layout.strides[axis] * plan.tiling.axes[axis].overlap.shift as isize
                });
                places.push(std::array::from_fn(|row| {
                    std::array::from_fn(|column| {
                        start.wrapping_offset(
                            row.min(height - 1) as isize * down
                                + column.min(length - 1) as isize * across,
                        )
                    })
                }));
            }
            let places = &places[..];
            for filter in self.filters.clone().step_by(S::LANES) {
                let from = self.sums.row(0, tile).wrapping_add(filter - self.filters.start);
                let lanes = S::LANES.min(self.filters.end - filter);
                let mut outputs = [[zero; ACROSS]; DOWN];
                // SAFETY: the sums were just written, and the places are this unit's outputs.
                unsafe {
                    on_tile::<S, transforms::Output, DOWN, ACROSS>(
                        simd,
                        #[inline(always)]
                        |row, column| {
                            simd.read(
                                from.wrapping_add(
                                    (row * points(ACROSS) + column) * self.sums.point,
                                ),
                            )
                        },
                        #[inline(always)]
                        |row, column, value| {
                            outputs[row][column] = value;
                            suspects[row] = value.mul_add(zero, suspects[row]);
                        },
                    );
                    for (index, term) in plan.terms.iter().enumerate() {
                        let place = &places[1 + index];
                        term.apply(
                            simd,
                            &mut outputs,
                            #[inline(always)]
                            |r, c| Spot { row: place[r][c], column: filter, lanes },
                        );
                    }
                    // Going backwards, the true output is the last to be written in its place.
                    outputs.reverse();
                    for row in &mut outputs {
                        row.reverse();
                    }
                    let place = &places[0];
                    store(
                        simd,
                        &outputs,
                        #[inline(always)]
                        |r, c| Spot {
                            row: place[DOWN - 1 - r][ACROSS - 1 - c],
                            column: filter,
                            lanes,
                        },
                    );
                }
            }
        }
        let mut any = zero;
        for suspect in suspects {
            any += suspect;
        }
        !any.is_nan().any_true()
    }
}
