//! Reads tiles of the input, and transforms them into rows of scratch.

use std::ops::Range;

use super::{INPUT, Unit};
use crate::dense::conv::winograd::plan::{MOST_STEPS, Plan};
use crate::dense::conv::winograd::transforms::{self, MOST, on_tile, points};
use crate::simd::dense::Dense;

/// What padding reads.
static ZEROS: [f32; MOST_STEPS] = [0.0; MOST_STEPS];

impl Unit<'_> {
    /// # Safety
    /// As for [`Unit::run`]. There must be no more `steps` than the plan holds at once.
    #[inline(always)]
    pub(super) unsafe fn transform_inputs<S: Dense, const DOWN: usize, const ACROSS: usize>(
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
}
