//! Transforms the sums into outputs, applies the epilogue, and stores them.

use std::ops::Range;

use smallvec::SmallVec;

use super::{INPUT, Unit};
use crate::dense::conv::winograd::transforms::{self, on_tile, points};
use crate::dense::epilogue::{VectorRef, store};
use crate::simd::dense::Dense;
use crate::simd::*;

impl Unit<'_> {
    /// Writes the outputs, and tells whether every sum was finite.
    ///
    /// # Safety
    /// As for [`Unit::run`]. The sums must be complete.
    #[inline(always)]
    pub(super) unsafe fn transform_sums<S: Dense, const DOWN: usize, const ACROSS: usize>(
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
                    let locate =
                        |place: &[[*const f32; ACROSS]; DOWN], r: usize, c: usize| VectorRef {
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
                            |r, c| locate(place, r, c),
                        );
                    }
                    let place = &places[0];
                    store(
                        simd,
                        &outputs,
                        #[inline(always)]
                        |r, c| locate(place, r, c),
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
    ///
    /// # Safety
    /// As for [`Unit::run`]. The outputs of `tiles` must be the first in `lines`.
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
