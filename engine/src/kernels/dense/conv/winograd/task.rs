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
    Block, Extent, Lookahead, Split, Steps, TILE_ROWS, panel_words, pieces,
};
use crate::program::Dims;
use crate::runtime::with_scratch;
use crate::schedule::{Buffers, Layout, Schedule};
use crate::simd::dense::Dense;
use crate::simd::*;

/// The kernel's inputs. The operands of the epilogue follow.
const WEIGHTS: usize = 0;
const INPUT: usize = 1;

/// The most steps, tiles and filters that a task holds at once.
const MOST_STEPS: usize = 256;
const MOST_TILES: usize = 8 * TILE_ROWS;
const MOST_FILTERS: usize = 256;

/// What padding reads.
static ZEROS: [f32; MOST_STEPS] = [0.0; MOST_STEPS];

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
    /// For a planar result, the stride between its channels.
    pub lines: Option<isize>,
    /// The steps, tiles and filters that are held at once.
    steps: usize,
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
        is_planar: bool,
    ) -> Plan {
        let (isa, channels) = (schedule.options.isa, problem.channels());
        let depth = tiling.folds() * channels;
        let unit = if channels <= MOST_STEPS { channels } else { MAX_LANES };
        let block =
            pieces(0..depth, MOST_STEPS / unit * unit, unit).next().map_or(0, |first| first.len());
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
            split: Split::new(
                schedule,
                (problem.groups(), true),
                extents,
                depth * tiling.points(),
                [6, 8],
            ),
            folds: tiling.first_taps(),
            channels,
            input: problem.input.layout.permuted(&axes),
            results: problem.destination.layouts().map(|layout| layout.permuted(&axes)).collect(),
            terms: problem.destination.viewed(|layout| layout.permuted(&[CHANNEL])).terms(),
            weights: [0, 1, 2, 4].map(|axis| weights.strides[axis] as usize),
            steps: block,
            lines: is_planar.then_some(problem.destination.layout.strides[CHANNEL]),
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

    #[inline(always)]
    unsafe fn transform_inputs<S: Dense, const DOWN: usize, const ACROSS: usize>(
        &self,
        simd: S,
        steps: Range<usize>,
    ) {
        let (plan, inputs) = (self.plan, self.inputs);
        for (tile, origins) in self.origins.iter().enumerate() {
            // Going up, each vector overwrites the lanes that the one before wrote past its end.
            let (mut step, mut fold, mut first) =
                (steps.start, steps.start / plan.channels, steps.start % plan.channels);
            while step < steps.end {
                let count = (plan.channels - first).min(steps.end - step);
                let pixels = self.pixels::<DOWN, ACROSS>(origins, &plan.folds[fold], first);
                for channel in (0..count).step_by(S::LANES) {
                    let lanes = S::LANES.min(count - channel);
                    let mut to = inputs.row(0, tile).wrapping_add(step - steps.start + channel);
                    // SAFETY: each pixel has `count` channels, and each row of scratch has room.
                    unsafe {
                        on_tile::<S, transforms::Input, DOWN, ACROSS>(
                            simd,
                            #[inline(always)]
                            |row, column| {
                                simd.read_first(pixels[row][column].wrapping_add(channel), lanes)
                            },
                            #[inline(always)]
                            |_, _, value| {
                                simd.write(value, to);
                                to = to.wrapping_add(inputs.point);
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
                ends: Default::default(),
                lookahead: Lookahead::packed(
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

    /// Writes the outputs, and tells whether every sum was finite.
    #[inline(always)]
    unsafe fn transform_sums<S: Dense, const DOWN: usize, const ACROSS: usize>(
        &self,
        simd: S,
    ) -> bool {
        let (plan, sums, zero) = (self.plan, self.sums, simd.splat(0.0));
        let mut suspects = [zero; DOWN];
        let mut places = SmallVec::<[[[*const f32; ACROSS]; DOWN]; 4]>::new();
        // The first tile whose outputs wait in `lines`.
        let mut waiting = 0;
        for (tile, origins) in self.origins.iter().enumerate() {
            places.clear();
            places.extend((0..plan.results.len()).map(|operand| self.places(origins, operand)));
            if plan.lines.is_some() {
                let line = |row, column| {
                    self.lines
                        .row(row, (tile - waiting) * ACROSS + column)
                        .wrapping_sub(self.filters.start)
                };
                places[0] = std::array::from_fn(|row| {
                    std::array::from_fn(|column| line(row, column).cast_const())
                });
            }
            let places = &places[..];
            for filter in self.filters.clone().step_by(S::LANES) {
                let from = sums.row(0, tile).wrapping_add(filter - self.filters.start);
                let lanes = S::LANES.min(self.filters.end - filter);
                let mut outputs = [[zero; ACROSS]; DOWN];
                // SAFETY: the sums were just written, and the places are this unit's outputs.
                unsafe {
                    // The tile is kept backwards, so that the true output is the last to be
                    // written in a place that several share.
                    on_tile::<S, transforms::Output, DOWN, ACROSS>(
                        simd,
                        #[inline(always)]
                        |row, column| {
                            simd.read(
                                from.wrapping_add((row * points(ACROSS) + column) * sums.point),
                            )
                        },
                        #[inline(always)]
                        |row, column, value| {
                            outputs[DOWN - 1 - row][ACROSS - 1 - column] = value;
                            suspects[row] = value.mul_add(zero, suspects[row]);
                        },
                    );
                    let spot = |place: &[[*const f32; ACROSS]; DOWN], r: usize, c: usize| Spot {
                        row: place[DOWN - 1 - r][ACROSS - 1 - c],
                        column: filter,
                        lanes,
                    };
                    for (index, term) in plan.terms.iter().enumerate() {
                        let place = &places[1 + index];
                        term.apply(
                            simd,
                            &mut outputs,
                            #[inline(always)]
                            |r, c| spot(place, r, c),
                        );
                    }
                    let place = &places[0];
                    store(
                        simd,
                        &outputs,
                        #[inline(always)]
                        |r, c| spot(place, r, c),
                    );
                }
            }
            let ends_run =
                || self.origins.get(tile + 1).is_none_or(|next| next[next.len() - 1] == 0);
            if let Some(plane) = plan.lines.filter(|_| ends_run()) {
                // SAFETY: these tiles have just been written to `lines`.
                unsafe { self.store_lines::<S, DOWN, ACROSS>(simd, waiting..tile + 1, plane) };
                waiting = tile + 1;
            }
        }
        let mut any = zero;
        for suspect in suspects {
            any += suspect;
        }
        !any.is_nan().any_true()
    }

    /// Where each output of a tile starts, in the result or in a term's operand. An output past
    /// the edge shares the place of the last one.
    #[inline(always)]
    fn places<const DOWN: usize, const ACROSS: usize>(
        &self,
        origins: &[usize],
        operand: usize,
    ) -> [[*const f32; ACROSS]; DOWN] {
        let (layout, x) = (&self.plan.results[operand], origins.len() - 1);
        let first = layout.position(origins) + self.group as isize * layout.strides[x + 1];
        let start = self.buffers.result(operand, INPUT + 1).wrapping_offset(first);
        let along = |axis: usize, output: usize| {
            let steps = output.min(self.plan.tiling.axes[axis].within(origins[axis]) - 1);
            (steps * self.plan.tiling.axes[axis].overlap.shift) as isize * layout.strides[axis]
        };
        let rows: [isize; DOWN] = std::array::from_fn(|row| along(x - 1, row));
        let columns: [isize; ACROSS] = std::array::from_fn(|column| along(x, column));
        std::array::from_fn(|row| {
            std::array::from_fn(|column| start.wrapping_offset(rows[row] + columns[column]))
        })
    }

    /// Transposes the outputs of tiles that lie side by side into planes `plane` apart.
    #[inline(always)]
    unsafe fn store_lines<S: Dense, const DOWN: usize, const ACROSS: usize>(
        &self,
        simd: S,
        tiles: Range<usize>,
        plane: isize,
    ) {
        let (origins, [down, across]) = (&self.origins[tiles.start], self.plan.tiling.plane());
        let (x, lines) = (origins.len() - 1, self.lines);
        let length = (tiles.len() * ACROSS).min(across.outputs - origins[x]);
        let starts = self.places::<DOWN, ACROSS>(origins, 0);
        for filter in self.filters.clone().step_by(S::LANES) {
            let planes = S::LANES.min(self.filters.end - filter);
            for (row, start) in starts.iter().enumerate().take(down.within(origins[x - 1])) {
                for pixel in (0..length).step_by(S::LANES) {
                    let from = lines.row(row, pixel).wrapping_add(filter - self.filters.start);
                    let mut to = start[0]
                        .cast_mut()
                        .wrapping_add(pixel)
                        .wrapping_offset(filter as isize * plane);
                    // SAFETY: `lines` has room for whole squares, and only true outputs are
                    // written.
                    unsafe {
                        let square = simd.read_transposed(from, lines.tile as isize);
                        for (index, &vector) in square.iter().enumerate().take(S::LANES) {
                            if index < planes {
                                simd.write_first(vector, to, S::LANES.min(length - pixel));
                                to = to.wrapping_offset(plane);
                            }
                        }
                    }
                }
            }
        }
    }
}
