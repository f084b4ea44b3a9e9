//! Copies between layouts: transposition, broadcasting, slicing and concatenation.

use bytemuck::Pod;
use tensorproof_ir::{DType, OpError};

use crate::program::Dims;
use crate::runtime::{SharedSlice, Workers};
use crate::schedule::{
    Kernel, Layout, Placed, Request, Schedule, coalesce, row_major_order, width,
};
use crate::simd::*;

/// `with_width!(bytes, T => body)` runs `body` with `T` as an unsigned integer of that width.
macro_rules! with_width {
    ($bytes:expr, $T:ident => $body:expr) => {
        match $bytes {
            1 => {
                type $T = u8;
                $body
            }
            2 => {
                type $T = u16;
                $body
            }
            4 => {
                type $T = u32;
                $body
            }
            _ => {
                type $T = u64;
                $body
            }
        }
    };
}
pub(crate) use with_width;

/// `value` laid out without gaps in `order`, from its `layout.offset` on. Copies only if it must.
pub(crate) fn arrange(schedule: &mut Schedule, value: &Placed, order: &[usize]) -> Placed {
    if value.layout.is_dense(order) {
        let dense = Layout { offset: value.layout.offset, ..Layout::dense(value.shape(), order) };
        return value.with_layout(dense);
    }
    copy(schedule, value, order)
}

/// [`arrange`] in row-major order.
pub(crate) fn row_major(schedule: &mut Schedule, value: &Placed) -> Placed {
    arrange(schedule, value, &row_major_order(value.shape().len()))
}

/// `value` in a new buffer, laid out in `order`.
pub(crate) fn copy(schedule: &mut Schedule, value: &Placed, order: &[usize]) -> Placed {
    let layout = Layout::dense(value.shape(), order);
    assemble(schedule, &[(value, layout.clone())], value.dtype, layout, order)
}

pub(crate) fn mosaic<'a>(
    schedule: &mut Schedule,
    corners: &[Dims],
    parts: &[&'a Placed],
    request: Request,
) -> Placed {
    let largest =
        parts.iter().max_by_key(|part| (!part.layout.is_broadcast(), part.layout.count()));
    let order =
        request.order.cloned().or(largest.map(|part| part.layout.order())).unwrap_or_default();
    let layout = Layout::dense(request.shape, &order);
    let place = |(&part, corner): (&&'a Placed, &Dims)| {
        let offset = corner.iter().zip(&layout.strides).map(|(at, &stride)| at * stride as usize);
        let strides = layout.strides.clone();
        (part, Layout { shape: part.shape().into(), strides, offset: offset.sum() })
    };
    let parts: Vec<_> = parts.iter().zip(corners).map(place).collect();
    assemble(schedule, &parts, request.dtype, layout, &order)
}

/// Writes each part at its place in a new buffer. The places must tile `layout`.
fn assemble(
    schedule: &mut Schedule,
    parts: &[(&Placed, Layout)],
    dtype: DType,
    layout: Layout,
    order: &[usize],
) -> Placed {
    let transfers: Vec<Transfer> = parts
        .iter()
        .map(|(part, place)| {
            Transfer::new(part.layout.permuted(order), place.permuted(order), width(dtype))
        })
        .collect();
    let words = (layout.count() * width(dtype)).div_ceil(8);
    let tasks = words.div_ceil(schedule.items_per_task(words, 1));
    let kernel = Assemble { isa: schedule.options.isa, width: width(dtype), transfers, tasks };
    let inputs: Vec<&Placed> = parts.iter().map(|part| part.0).collect();
    schedule.emit(kernel, &inputs, dtype, layout)
}

struct Assemble {
    isa: Isa,
    width: usize,
    transfers: Vec<Transfer>,
    /// Each task copies its fraction of every transfer.
    tasks: usize,
}

impl Kernel for Assemble {
    fn name(&self) -> String {
        let transposes = self.transfers.iter().any(Transfer::transposes);
        if transposes { "transpose" } else { "copy" }.into()
    }

    fn run(&self, workers: &Workers, inputs: &[&[u8]], output: &mut [u8]) -> Result<(), OpError> {
        with_width!(self.width, T => {
            let output = SharedSlice::new(bytemuck::cast_slice_mut::<u8, T>(output));
            workers.for_each(self.tasks, |task| {
                for (turn, (transfer, input)) in self.transfers.iter().zip(inputs).enumerate() {
                    // Taking turns spreads out the transfers that are too small to split.
                    let (tiles, task) = (transfer.tiles(), (task + turn) % self.tasks);
                    for tile in tiles * task / self.tasks..tiles * (task + 1) / self.tasks {
                        // SAFETY: places are disjoint, as are a place's tiles, and each tile
                        // belongs to one task.
                        unsafe { transfer.copy_tile(self.isa, tile, bytemuck::cast_slice(input), &output) };
                    }
                }
            });
        });
        Ok(())
    }
}

/// One axis of a [`Transfer`].
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    from: isize,
    to: usize,
    /// How much of the axis one tile covers.
    tile: usize,
}

/// A copy as a stack of matrices, cut into tiles that suit the cache.
struct Transfer {
    /// Where each matrix starts.
    from: Layout,
    to: Layout,
    rows: Axis,
    columns: Axis,
}

impl Transfer {
    /// The axes are in the destination's order.
    fn new(from: Layout, to: Layout, width: usize) -> Transfer {
        /// Runs shorter than this cost more to start than to copy.
        const SHORT: usize = 8;
        let [mut from, mut to] = coalesce([from, to]);
        let last = from.shape.len() - 1;
        let across =
            (0..last).find(|&axis| from.strides[axis] == 1 && from.strides[last].abs() > 1);
        let is_roomy = |&axis: &usize| from.shape[axis] * from.shape[last] >= SHORT * SHORT;
        let longest = (0..last).max_by_key(|&axis| from.shape[axis]);
        let beside = across.or(last.checked_sub(1)).filter(is_roomy).or(longest);
        let across = across.filter(|&axis| beside == Some(axis));
        let mut take = |axis: Option<usize>| match axis {
            Some(axis) => {
                to.shape.remove(axis);
                let (size, to) = (from.shape.remove(axis), to.strides.remove(axis) as usize);
                Axis { size, from: from.strides.remove(axis), to, tile: 1 }
            }
            None => Axis { size: 1, from: 0, to: 0, tile: 1 },
        };
        let (mut columns, mut rows) = (take(Some(last)), take(beside));
        let tile_area = 16384 / width;
        columns.tile = if across.is_some() { (tile_area / rows.size).max(64) } else { tile_area };
        columns.tile = columns.tile.min(columns.size).max(1);
        let square = if across.is_some() { MAX_LANES } else { 1 };
        rows.tile = (tile_area / columns.tile).max(1).next_multiple_of(square);
        if columns.size < SHORT && rows.size > columns.size {
            std::mem::swap(&mut rows, &mut columns);
        }
        Transfer { from, to, rows, columns }
    }

    fn transposes(&self) -> bool {
        self.rows.from == 1 && self.columns.to == 1 && self.columns.from.abs() > 1
    }

    fn tiles_per_matrix(&self) -> [usize; 2] {
        [self.rows, self.columns].map(|axis| axis.size.div_ceil(axis.tile))
    }

    fn tiles(&self) -> usize {
        let [down, across] = self.tiles_per_matrix();
        self.from.count() * down * across
    }

    /// # Safety
    /// Nothing else may use this tile's part of `output` meanwhile.
    unsafe fn copy_tile<T: Pod>(
        &self,
        isa: Isa,
        tile: usize,
        input: &[T],
        output: &SharedSlice<T>,
    ) {
        let (Transfer { rows, columns, .. }, [down, across]) = (self, self.tiles_per_matrix());
        let (matrix, top, left) = (
            tile / (down * across),
            tile / across % down * rows.tile,
            tile % across * columns.tile,
        );
        let (height, length) =
            (rows.tile.min(rows.size - top), columns.tile.min(columns.size - left));
        let (first_from, first_to) = (self.from.locate(matrix), self.to.locate(matrix));
        let from = |row: usize, column: usize| {
            first_from.wrapping_add_signed(
                (top + row) as isize * rows.from + (left + column) as isize * columns.from,
            )
        };
        let to = |row: usize, column: usize| {
            first_to + (top + row) * rows.to + (left + column) * columns.to
        };
        // SAFETY: callers below pass a run of one row of this tile, and hold one run at a time.
        let run = |row, column, len| unsafe { output.part(to(row, column)..to(row, column) + len) };

        if self.transposes() && size_of::<T>() == 4 {
            let input: &[f32] = bytemuck::cast_slice(input);
            let run = |row, column, len| bytemuck::cast_slice_mut(run(row, column, len));
            if dispatch!(isa, simd => transpose(simd, height, length, |row, column| &input[from(row, column)..], run))
            {
                return;
            }
        }
        if (rows.to, columns.to, columns.from) == (1, height, 1) && height <= 4 {
            // SAFETY: the tile's rows are woven together, so this is just its own elements.
            let woven = unsafe { output.part(to(0, 0)..to(0, 0) + height * length) };
            let strand = |row| &input[from(row, 0)..][..length];
            return match height {
                1 => woven.copy_from_slice(strand(0)),
                2 => weave(isa, [0, 1].map(strand), woven),
                3 => weave(isa, [0, 1, 2].map(strand), woven),
                _ => weave(isa, [0, 1, 2, 3].map(strand), woven),
            };
        }
        for row in 0..height {
            if columns.to == 1 {
                read_run(input, from(row, 0), columns.from, run(row, 0, length));
            } else {
                (0..length).for_each(|column| run(row, column, 1)[0] = input[from(row, column)]);
            }
        }
    }
}

/// Writes one element of each strand in turn.
fn weave<T: Copy, const N: usize>(isa: Isa, strands: [&[T]; N], woven: &mut [T]) {
    let groups = woven.as_chunks_mut::<N>().0;
    dispatch!(isa, _ => {
        let strands = strands.map(|strand| &strand[..groups.len()]);
        for (index, group) in groups.iter_mut().enumerate() {
            *group = std::array::from_fn(|strand| strands[strand][index]);
        }
    });
}

/// Transposes a tile in squares of whole vectors, unless it is too small for one.
#[inline(always)]
fn transpose<'a, S: Lanes>(
    simd: S,
    height: usize,
    length: usize,
    column_from: impl Fn(usize, usize) -> &'a [f32],
    row_from: impl Fn(usize, usize, usize) -> &'a mut [f32],
) -> bool {
    if height.min(length) < S::LANES {
        return false;
    }
    // The last square of each axis overlaps the one before it.
    for row in (0..height).step_by(S::LANES).map(|row| row.min(height - S::LANES)) {
        for column in (0..length).step_by(S::LANES).map(|column| column.min(length - S::LANES)) {
            let mut square = [simd.splat(0.0); MAX_LANES];
            for (lane, vector) in square.iter_mut().enumerate().take(S::LANES) {
                *vector = simd.load(column_from(row, column + lane));
            }
            transpose_square::<S>(&mut square);
            for (lane, &vector) in square.iter().enumerate().take(S::LANES) {
                simd.store(vector, row_from(row + lane, column, S::LANES));
            }
        }
    }
    true
}

/// Fills `output` with the elements of `input` that lie `stride` apart from `start` on.
#[inline]
pub(super) fn read_run<T: Copy>(input: &[T], start: usize, stride: isize, output: &mut [T]) {
    let len = output.len();
    match stride {
        0 => output.fill(input[start]),
        1 => output.copy_from_slice(&input[start..][..len]),
        -1 => output
            .iter_mut()
            .zip(input[start + 1 - len..=start].iter().rev())
            .for_each(|(to, from)| *to = *from),
        2 => {
            let pairs = input[start..][..2 * len - 2].as_chunks::<2>().0;
            output.iter_mut().zip(pairs).for_each(|(to, pair)| *to = pair[0]);
            output[len - 1] = input[start + 2 * len - 2];
        }
        _ => {
            for (index, element) in output.iter_mut().enumerate() {
                *element = input[start.wrapping_add_signed(index as isize * stride)];
            }
        }
    }
}

/// Fills `output` with the elements of a coalesced `layout` from row-major position `first` on.
pub(crate) fn read_range<T: Copy>(input: &[T], layout: &Layout, first: usize, output: &mut [T]) {
    let last = layout.shape.len() - 1;
    let (length, stride) = (layout.shape[last], layout.strides[last]);
    let mut index: Dims = layout.shape.clone();
    index.iter_mut().rev().fold(first, |left, size| left / std::mem::replace(size, left % *size));
    let mut column = index[last];
    let mut row_start = layout.locate(first - column);
    let mut done = 0;
    // Rows that repeat, as those of a bias do, are copied from the output in doubling pieces.
    let period = (layout.strides[0] == 0 && last > 0).then(|| layout.count() / layout.shape[0]);
    while done < output.len() {
        if let Some(period) = period.filter(|&period| done >= period) {
            let source = done % period;
            let len = (done - source).min(output.len() - done);
            output.copy_within(source..source + len, done);
            done += len;
            continue;
        }
        let len = (length - column).min(output.len() - done);
        let start = row_start.wrapping_add_signed(column as isize * stride);
        read_run(input, start, stride, &mut output[done..][..len]);
        (done, column) = (done + len, 0);
        for axis in (0..last).rev() {
            index[axis] += 1;
            row_start = row_start.wrapping_add_signed(layout.strides[axis]);
            if index[axis] < layout.shape[axis] {
                break;
            }
            index[axis] = 0;
            row_start =
                row_start.wrapping_add_signed(-layout.strides[axis] * layout.shape[axis] as isize);
        }
    }
}
