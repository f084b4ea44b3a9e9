//! Transforms the weights into one packed right factor for each group and point.

use tensorproof_ir::{DType, OpError, TensorType};

use super::tiling::Tiling;
use super::transforms::{self, on_tile, points, with_tile};
use crate::dense::arithmetic::Arithmetic;
use crate::dense::arrange;
use crate::dense::conv::problem::{CHANNEL, FIELD, Problem};
use crate::dense::gemm::panel_columns;
use crate::operation::Dims;
use crate::runtime::{Workers, with_scratch};
use crate::schedule::{Buffers, Kernel, Layout, Operand, Schedule, share};
use crate::simd::dense::Dense;
use crate::simd::*;
use crate::transfer::{Conversion, Region, Span};

/// The result's axes are `[group, point, panel, fold, channel, filter of the panel]`.
pub(super) fn transform(
    schedule: &mut Schedule,
    problem: &Problem,
    tiling: &Tiling,
) -> Result<Operand, OpError> {
    let (isa, weights) = (schedule.config.isa, &problem.weights);
    let width = panel_columns(isa, Arithmetic::F32, problem.filters());
    let shape = [
        problem.groups(),
        tiling.points(),
        problem.filters().div_ceil(width),
        tiling.folds(),
        problem.channels(),
        width,
    ];
    TensorType::check_size(&shape)?;
    let target = Layout::row_major(&shape);
    // Taps alone decide the result, so plans for other image sizes share it.
    let taps = taps_of_folds(problem, tiling);
    let key = (&shape, &taps);
    let transformed =
        arrange::derive(schedule, weights, (DType::F32, target.count()), key, |schedule| {
            let run = (8192 / (problem.taps() * width)).clamp(1, problem.channels());
            let units = shape[0] * shape[2] * problem.channels().div_ceil(run);
            Transform {
                types: Conversion { isa, from: weights.dtype, to: DType::F32 },
                source: weights.layout.clone(),
                target: target.clone(),
                tiling: tiling.clone(),
                taps: taps.clone(),
                run,
                units,
                tasks: units.div_ceil(schedule.items_per_task(units, target.count() / units)),
            }
        })?;
    Ok(transformed.with_layout(target))
}

/// For each fold, the row-major place in the window of each of its taps.
fn taps_of_folds(problem: &Problem, tiling: &Tiling) -> Vec<[[Option<usize>; 3]; 3]> {
    let window = Layout::row_major(&problem.weights.shape()[FIELD..]);
    let last = tiling.axes.len() - 1;
    let place = |first: &[usize], row: usize, column: usize| {
        let along = tiling.axes.iter().enumerate().map(|(index, axis)| {
            let step = [column, row].get(last - index).copied().unwrap_or(0);
            let stride =
                axis.number.checked_sub(FIELD).map_or(0, |axis| window.strides[axis] as usize);
            Some(axis.tap(first[index], step)? * stride)
        });
        along.sum()
    };
    let fold = |first: &Dims| {
        std::array::from_fn(|row| std::array::from_fn(|column| place(first, row, column)))
    };
    tiling.first_taps().iter().map(fold).collect()
}

struct Transform {
    types: Conversion,
    source: Layout,
    target: Layout,
    tiling: Tiling,
    taps: Vec<[[Option<usize>; 3]; 3]>,
    /// A unit of work is this many channels of one panel.
    run: usize,
    units: usize,
    tasks: usize,
}

impl Kernel for Transform {
    fn name(&self) -> String {
        "pack winograd weights".into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let buffers = Buffers::new(inputs, output);
        let (panels, channels, width) =
            (self.target.shape[2], self.target.shape[4], self.target.shape[5]);
        let (runs, window) =
            (channels.div_ceil(self.run), self.source.shape[FIELD..].iter().product::<usize>());
        workers.for_each(self.tasks, |task| {
            with_scratch(self.run * window * width, |scratch: &mut [f32]| {
                for unit in share(self.units, task, self.tasks) {
                    let (group, panel, first) =
                        (unit / runs / panels, unit / runs % panels, unit % runs * self.run);
                    let count = self.run.min(channels - first);
                    let fill = self.panel([group, panel * width, first], count).plan(self.types);
                    let [to_group, _, to_panel, _, to_channel, _] =
                        std::array::from_fn(|axis| self.target.strides[axis] as usize);
                    let to = buffers
                        .output::<f32>()
                        .wrapping_add(group * to_group + panel * to_panel + first * to_channel);
                    // SAFETY: the unit's weights fit the scratch, and its part of the output is its
                    // own.
                    unsafe {
                        fill.run(buffers.input(0), scratch.as_mut_ptr().cast(), Some(0));
                        let filters = &scratch[..count * window * width];
                        with_tile!(self.tiling, DOWN, ACROSS => dispatch!(self.types.isa, simd => {
                            self.transform::<_, DOWN, ACROSS>(simd, filters, window, to);
                        }));
                    }
                }
            });
        });
        Ok(())
    }

    fn only_rearranges(&self) -> bool {
        true
    }

    fn needs_alignment(&self) -> bool {
        false
    }
}

impl Transform {
    /// Gathers `[channel, tap, filter]` for some channels from a group, filter and channel on.
    fn panel(&self, start: [usize; 3], channels: usize) -> Region {
        let Layout { shape, strides, offset } = &self.source;
        let width = self.target.shape[5];
        let filters =
            Span { size: width, valid: 0..width.min(shape[1] - start[1]), from: strides[1], to: 1 };
        let from = start
            .iter()
            .zip(strides)
            .map(|(&index, stride)| index as isize * stride)
            .sum::<isize>();
        let mut region =
            Region { spans: [filters].into_iter().collect(), from: *offset as isize + from, to: 0 };
        for axis in (CHANNEL..shape.len()).rev() {
            let size = if axis == CHANNEL { channels } else { shape[axis] };
            region.spans.push(Span::whole(size, strides[axis], region.count()));
        }
        region
    }

    /// # Safety
    /// `to` must be where the first of these channels starts in the result, and nothing else may
    /// use their part of any point or fold.
    #[inline(always)]
    unsafe fn transform<S: Dense, const DOWN: usize, const ACROSS: usize>(
        &self,
        simd: S,
        filters: &[f32],
        window: usize,
        to: *mut f32,
    ) {
        let (width, [to_point, to_fold]) =
            (self.target.shape[5], [1, 3].map(|axis| self.target.strides[axis] as usize));
        for (fold, taps) in self.taps.iter().enumerate() {
            for (channel, filters) in filters.chunks_exact(window * width).enumerate() {
                for filter in (0..width).step_by(S::LANES) {
                    let to = to.wrapping_add(fold * to_fold + channel * width + filter);
                    on_tile::<S, transforms::Weights, DOWN, ACROSS>(
                        simd,
                        #[inline(always)]
                        |row, column| match taps[row][column] {
                            Some(tap) => simd.load(&filters[tap * width + filter..]),
                            None => simd.splat(0.0),
                        },
                        #[inline(always)]
                        |row, column, value| {
                            // SAFETY: the caller vouches for these channels at every point and
                            // fold.
                            unsafe {
                                simd.write(
                                    value,
                                    to.add((row * points(ACROSS) + column) * to_point),
                                )
                            }
                        },
                    );
                }
            }
        }
    }
}
