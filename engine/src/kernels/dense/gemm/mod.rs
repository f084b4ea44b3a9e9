//! The driver behind matrix products and direct convolutions.
//!
//! The left factor is read where it lies, a word at a time. The right is read in panels of a few
//! vectors' width. A block of panels stays in the second-level cache while all the rows pass by.

mod load;
mod lookahead;
mod right;
mod split;
mod tile;

use std::ops::Range;

use smallvec::SmallVec;
use tensorproof_ir::{DType, OpError, unsupported};

pub(super) use self::lookahead::Lookahead;
use self::right::{Depth, FEW_ROWS};
pub(super) use self::right::{Left, Right, panel_columns};
pub(super) use self::split::{Extent, Split, pieces};
pub(super) use self::tile::{Block, Step, TILE_ROWS, panel_words};
use super::arithmetic::Arithmetic;
use super::arrange::{Axis, Conversion};
use super::epilogue::{Destination, Term};
use super::part::{Buffers, Part};
use crate::runtime::{Workers, with_scratch};
use crate::schedule::{Kernel, Layout, Placed, Schedule, coalesce, row_major_order, width};
use crate::simd::Isa;

/// The steps in a block. A tile's share of both factors then fits the first-level cache.
pub(super) const BLOCK_DEPTH: usize = 256;
/// The words in a block of the right factor.
const BLOCK_WORDS: usize = 48 << 10;
/// The rows whose addresses are worked out at once.
const BLOCK_ROWS: usize = 10 * TILE_ROWS;

type Starts = SmallVec<[*const f32; 256]>;

/// A batch of products whose result has the axes `[batch.., rows.., columns]`.
pub(super) struct Product {
    pub name: &'static str,
    pub arithmetic: Arithmetic,
    /// The start of each row, over `[batch.., rows..]`, in the type that is multiplied.
    pub left: Placed,
    /// The elements from there to each step of the sum.
    pub left_steps: Vec<isize>,
    pub right: Right,
    /// Its columns must be neighbours.
    pub destination: Destination,
}

impl Product {
    pub(super) fn plan(self, schedule: &mut Schedule) -> Result<Part, OpError> {
        let Product { name, arithmetic, left, left_steps, right, mut destination } = self;
        let (isa, words, outer) = (schedule.options.isa, arithmetic.words(), left.shape().len());
        destination.align(schedule, outer);
        let (batch, columns) = (right.value.layout.count(), destination.layout.shape[outer]);
        let (rows, depth) = (left.layout.count() / batch, left_steps.len());

        let in_place = right.in_place.min(columns);
        let pitch = panel_columns(isa, arithmetic, columns) * words;
        let most_steps = match (right.is_packed, &right.depth) {
            (true, _) if rows <= FEW_ROWS && in_place > 0 => 8 * BLOCK_DEPTH,
            // Each row of a wide matrix is a stream of its own, and the CPU follows only a few.
            (false, Depth::Stride(stride)) if in_place > 0 && stride.abs() >= 256 => 16,
            _ => BLOCK_DEPTH,
        };
        let block_depth = pieces(0..depth, most_steps, 1).next().map_or(1, |first| first.len());

        let right_width = width(right.value.dtype) * arithmetic.group() / words;
        let left_word = |step: usize| left_steps[step] * width(left.dtype) as isize / 4;
        let right_lane = |step: usize| {
            let offset = match &right.depth {
                Depth::Stride(stride) => step as isize * stride,
                Depth::Offsets(offsets) => offsets[step],
            };
            offset * width(right.value.dtype) as isize / right_width as isize
        };
        let scratch_lane = |step: usize| (step % block_depth * pitch) as isize;
        let steps_if = |is_needed: bool| if is_needed { depth } else { 0 };
        let steps_in_place = table(steps_if(in_place > 0), left_word, right_lane)?;
        let steps_packed = table(steps_if(in_place < columns), left_word, scratch_lane)?;

        let panel = panel_words(isa) / words;
        let extents =
            [Extent { size: rows, unit: TILE_ROWS }, Extent { size: columns, unit: panel }];
        let overheads = [if in_place > 0 { 3 } else { 8 }, 3];
        let row_starts =
            |layout: &Layout| coalesce([layout.permuted(&row_major_order(outer))])[0].clone();
        let widths = [width(left.dtype), 4 * words].into_iter().chain(std::iter::repeat(4));
        let layouts = [&left.layout].into_iter().chain(destination.layouts());
        let kernel = Gemm {
            name,
            isa,
            arithmetic,
            stored: right.value.dtype,
            rows,
            depth,
            block_depth,
            block_columns: (BLOCK_WORDS / block_depth / words).next_multiple_of(4 * panel),
            starts: layouts.map(row_starts).zip(widths).collect(),
            terms: destination.terms(),
            matrices: coalesce([right.value.layout.clone()])[0].clone(),
            panel: Axis {
                size: panel,
                from: right.panel,
                to: (block_depth * pitch / words) as isize,
            },
            step: if let Depth::Stride(stride) = right.depth { stride } else { 0 },
            column: right.column,
            pitch: pitch / words,
            is_packed: right.is_packed,
            in_place,
            steps_in_place,
            steps_packed,
            split: Split::new(schedule, batch, extents, depth * words, overheads),
        };
        let inputs = [left, right.value].into_iter().chain(destination.operands().cloned());
        Ok(Part { kernel: Box::new(kernel), inputs: inputs.collect() })
    }
}

fn table(
    steps: usize,
    left: impl Fn(usize) -> isize,
    right: impl Fn(usize) -> isize,
) -> Result<Vec<Step>, OpError> {
    let step = |step| {
        Some(Step { left: left(step).try_into().ok()?, right: right(step).try_into().ok()? })
    };
    let table: Option<Vec<Step>> = (0..steps).map(step).collect();
    table.ok_or_else(|| unsupported!("a sum whose terms lie over 2^31 elements apart"))
}

struct Gemm {
    name: &'static str,
    isa: Isa,
    arithmetic: Arithmetic,
    stored: DType,
    rows: usize,
    depth: usize,
    block_depth: usize,
    block_columns: usize,
    /// Where each row starts, and the bytes of an element: on the left, in the sums, in each term.
    starts: Vec<(Layout, usize)>,
    terms: Vec<Term>,
    /// Where each right factor starts.
    matrices: Layout,
    /// A panel's columns, and the distance between panels in the right factor and in scratch.
    panel: Axis,
    /// The right factor's strides.
    step: isize,
    column: isize,
    /// The elements in one step of a packed panel.
    pitch: usize,
    is_packed: bool,
    in_place: usize,
    steps_in_place: Vec<Step>,
    steps_packed: Vec<Step>,
    split: Split,
}

impl Kernel for Gemm {
    fn name(&self) -> String {
        let right = match (self.is_packed, self.in_place > 0) {
            (true, true) if self.arithmetic.operand(self.stored) != self.stored => "narrow",
            (true, true) => "packed",
            (true, false) => "widened",
            (false, true) => "in place",
            (false, false) => "packing",
        };
        format!("{} {}, {right}", self.name, self.arithmetic)
    }

    fn run(&self, workers: &Workers, inputs: &[&[u8]], output: &mut [u8]) -> Result<(), OpError> {
        let buffers = Buffers::new(inputs, output);
        workers.for_each(self.split.tasks(), |task| {
            let [batch, rows, columns] = self.split.ranges(task);
            let middle = self.in_place.clamp(columns.start, columns.end);
            let panels = (columns.end - middle).min(self.block_columns).div_ceil(self.panel.size);
            let each_matrix = |scratch: *mut u8| {
                for matrix in batch.clone() {
                    let first = matrix * self.rows;
                    let at = self.matrices.locate(matrix) * width(self.stored);
                    let right = buffers.input::<u8>(1).wrapping_add(at);
                    let task = Task {
                        gemm: self,
                        buffers: &buffers,
                        rows: first + rows.start..first + rows.end,
                        right,
                    };
                    // SAFETY: the layouts lie within their buffers, `scratch` holds a block, and
                    // no two tasks share a sum.
                    unsafe {
                        task.multiply(columns.start..middle, None);
                        task.multiply(middle..columns.end, Some(scratch));
                    }
                }
            };
            match panels * self.panel.to as usize * self.arithmetic.words() {
                0 => each_matrix(std::ptr::null_mut()),
                len => with_scratch(len, |scratch: &mut [f32]| {
                    each_matrix(scratch.as_mut_ptr().cast())
                }),
            }
        });
        Ok(())
    }
}

/// Some rows of one product.
struct Task<'a> {
    gemm: &'a Gemm,
    buffers: &'a Buffers<'a>,
    /// Counted through the whole batch.
    rows: Range<usize>,
    right: *const u8,
}

impl Task<'_> {
    /// Computes `columns`, packing each block of the right factor into `scratch` if there is one.
    unsafe fn multiply(&self, columns: Range<usize>, scratch: Option<*mut u8>) {
        let gemm = self.gemm;
        let (words, bytes) = (gemm.arithmetic.words(), width(gemm.stored) as isize);
        let mut starts = Starts::new();
        for columns in pieces(columns, gemm.block_columns, gemm.panel.size) {
            let (panel, within) =
                (columns.start / gemm.panel.size, columns.start % gemm.panel.size);
            let first = panel as isize * gemm.panel.from + within as isize * gemm.column;
            let source = self.right.wrapping_offset(first * bytes);
            let mut steps = 0..0;
            loop {
                steps = steps.end..gemm.depth.min(steps.end + gemm.block_depth);
                let is_last = steps.end == gemm.depth;
                let (table, right, panel, stored) = match scratch {
                    None => (&gemm.steps_in_place, source, gemm.panel.from * bytes, gemm.stored),
                    Some(scratch) => {
                        // SAFETY: the block is a part of the right factor, and fits the scratch.
                        let stored = unsafe { self.pack(source, &steps, columns.len(), scratch) };
                        (
                            &gemm.steps_packed,
                            scratch.cast_const(),
                            gemm.panel.to * 4 * words as isize,
                            stored,
                        )
                    }
                };
                let beside = columns.len().div_ceil(gemm.panel.size) as isize * gemm.panel.from;
                let next = if is_last { beside } else { steps.end as isize * gemm.step };
                let lookahead = self.lookahead(source.wrapping_offset(next * bytes), steps.len());
                let terms = if is_last { &gemm.terms[..] } else { &[] };
                for rows in pieces(self.rows.clone(), BLOCK_ROWS, TILE_ROWS) {
                    self.find_starts(2 + terms.len(), &rows, &mut starts);
                    let block = Block {
                        steps: &table[steps.clone()],
                        rows: rows.len(),
                        starts: &starts,
                        columns: columns.start * words..columns.end * words,
                        right,
                        panel,
                        resumes: steps.start > 0,
                        terms,
                        lookahead: lookahead.after((rows.start - self.rows.start) / TILE_ROWS),
                    };
                    // SAFETY: the block is a part of what the caller vouches for.
                    unsafe { block.multiply(gemm.isa, gemm.arithmetic, stored) };
                }
                if is_last {
                    break;
                }
            }
        }
    }

    /// Fetches the block of the right factor that starts at `next`.
    fn lookahead(&self, next: *const u8, steps: usize) -> Lookahead {
        let gemm = self.gemm;
        let [panel, step] =
            [gemm.panel.from, gemm.step].map(|stride| stride * width(gemm.stored) as isize);
        if gemm.is_packed {
            Lookahead::packed(
                next,
                panel,
                step as usize,
                steps,
                self.rows.len().div_ceil(TILE_ROWS),
            )
        } else if gemm.column == 1 && step != 0 {
            Lookahead::rows(next, panel, step)
        } else {
            Lookahead::NONE
        }
    }

    /// Copies a block into panels of the type that is multiplied, and returns that type.
    unsafe fn pack(
        &self,
        source: *const u8,
        steps: &Range<usize>,
        columns: usize,
        scratch: *mut u8,
    ) -> DType {
        let gemm = self.gemm;
        let types = Conversion {
            isa: gemm.isa,
            from: gemm.stored,
            to: gemm.arithmetic.operand(gemm.stored),
        };
        let depth = Axis { size: steps.len(), from: gemm.step, to: gemm.pitch as isize };
        let (whole, rest) = (columns / gemm.panel.size, columns % gemm.panel.size);
        for (first, count, size) in [(0, whole, gemm.panel.size), (whole as isize, 1, rest)] {
            let (panels, across) =
                (Axis { size: count, ..gemm.panel }, Axis { size, from: gemm.column, to: 1 });
            let axes = if gemm.is_packed {
                [Axis::UNIT, panels, Axis::run(steps.len() * gemm.pitch)]
            } else if gemm.column == 1 {
                [depth, panels, across]
            } else {
                [panels, depth, across]
            };
            let from = (steps.start as isize * gemm.step + first * panels.from)
                * width(types.from) as isize;
            let to = first * panels.to * width(types.to) as isize;
            if count * size * steps.len() > 0 {
                // SAFETY: the caller vouches for the block and for the scratch.
                unsafe {
                    types.copy(source.wrapping_offset(from), scratch.wrapping_offset(to), axes)
                };
            }
        }
        types.to
    }

    /// Lists where `rows` start in each of the first few operands.
    fn find_starts(&self, operands: usize, rows: &Range<usize>, starts: &mut Starts) {
        starts.clear();
        for (operand, (layout, bytes)) in self.gemm.starts[..operands].iter().enumerate() {
            let buffer: *const f32 =
                if operand == 1 { self.buffers.output() } else { self.buffers.input(operand) };
            let last = layout.shape.len() - 1;
            let (line, stride) = (layout.shape[last], layout.strides[last] * *bytes as isize);
            let (mut row, mut within) =
                (rows.start, if last == 0 { rows.start } else { rows.start % line });
            while row < rows.end {
                let (start, count) = (
                    buffer.wrapping_byte_add(layout.locate(row) * bytes),
                    (line - within).min(rows.end - row),
                );
                starts.extend(
                    (0..count as isize).map(|index| start.wrapping_byte_offset(index * stride)),
                );
                (row, within) = (row + count, 0);
            }
        }
    }
}
