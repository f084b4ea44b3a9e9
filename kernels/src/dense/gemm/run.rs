//! Runs a bound product, block by block.
//!
//! A task has some rows and columns of some matrices. Its loops, from the outermost:
//!
//! 1. Blocks of columns, as many as the second-level cache holds of the right factor.
//! 2. Blocks of steps. The right factor's block is packed into scratch, unless it can be read in
//!    place, and the one after it is prefetched. Each block adds to the sums of those before it,
//!    and the last applies the epilogue.
//! 3. Bands of rows, whose addresses are listed and handed to the [tiles](super::tile).

use std::ops::Range;

use smallvec::SmallVec;
use tensorproof_ir::{DType, OpError};

use super::prefetch::Prefetch;
use super::split::{Split, pieces};
use super::steps::Steps;
use super::tile::{Block, TILE_ROWS};
use crate::dense::arithmetic::Arithmetic;
use crate::dense::epilogue::{BiasClamp, Term};
use crate::dense::low_bit::Weights;
use crate::runtime::{Workers, with_scratch};
use crate::schedule::{Buffers, Extents, Kernel, Layout, Operand, width};
use crate::simd::{Isa, MAX_LANES};
use crate::transfer::{Axis, Conversion};

/// The rows whose addresses are worked out at once. With two terms their list fits [`Starts`].
const BLOCK_ROWS: usize = 10 * TILE_ROWS;

type Starts = SmallVec<[*const f32; 256]>;

/// Its inputs are the left factor, the right factor, each term's operand, those of the bias_clamp,
/// and the parts of any low-bit weights.
pub(super) struct Gemm {
    pub name: &'static str,
    pub isa: Isa,
    pub arithmetic: Arithmetic,
    /// The right factor's type.
    pub stored: DType,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub steps: Steps,
    pub block_depth: usize,
    pub block_columns: usize,
    /// Where each row starts, and the bytes of an element: on the left, in the sums, in each term.
    pub starts: SmallVec<[(Layout, usize); 3]>,
    pub terms: Vec<Term>,
    pub bias_clamp: BiasClamp,
    /// Where each right factor starts.
    pub matrices: Layout,
    /// A panel's columns, and the distance between panels in the right factor and in scratch.
    pub panel: Axis,
    /// The right factor's strides. Uneven steps count as 0.
    pub step: isize,
    pub column: isize,
    /// The columns in one step of a packed panel.
    pub pitch: usize,
    pub is_packed: bool,
    pub is_in_place: bool,
    /// Whether unfinished sums stay in scratch. Revisiting them often in the result would make the
    /// lines at the edges of tasks bounce between cores.
    pub keeps_sums: bool,
    pub low_bit: Option<Weights>,
    pub split: Split,
}

impl Kernel for Gemm {
    fn name(&self) -> String {
        let right = match (self.is_packed, self.is_in_place) {
            (_, true) if self.arithmetic.operand(self.stored) != self.stored => "narrow",
            (true, true) => "packed",
            (true, false) => "widened",
            (false, true) => "in place",
            (false, false) => "packing",
        };
        format!("{} {}, {right}", self.name, self.arithmetic)
    }

    fn extents(&self, _: &[&Operand]) -> Extents {
        super::extents::of(self)
    }

    fn table_bytes(&self) -> usize {
        if let Steps::Listed(steps) = &self.steps { size_of_val(&steps[..]) } else { 0 }
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let buffers = Buffers::new(inputs, output);
        workers.for_each(self.split.tasks(), |task| {
            let [batch, rows, columns] = self.split.ranges(task);
            let each_matrix = |scratch: *mut u8| {
                for matrix in batch.clone() {
                    let (first, at) = (matrix * self.rows, self.matrices.locate(matrix));
                    let task = Task {
                        gemm: self,
                        buffers: &buffers,
                        rows: first + rows.start..first + rows.end,
                        right: buffers.input::<u8>(1).wrapping_add(at * width(self.stored)),
                    };
                    // SAFETY: the buffers hold our extents, `scratch` holds a block, and
                    // no two tasks share a sum.
                    unsafe { task.multiply(columns.clone(), scratch) };
                }
            };
            let block = columns.len().min(self.block_columns);
            let elements = match (self.is_in_place, self.keeps_sums) {
                (true, false) => return each_matrix(std::ptr::null_mut()),
                (true, true) => rows.len() * block.next_multiple_of(MAX_LANES),
                (false, _) => block.div_ceil(self.panel.size) * self.panel.to as usize,
            };
            with_scratch(elements * self.arithmetic.words(), |scratch: &mut [f32]| {
                each_matrix(scratch.as_mut_ptr().cast())
            });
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
    /// Computes `columns`.
    ///
    /// # Safety
    /// The buffers must hold the product's extents, and nothing else may use these sums. `scratch`
    /// must hold a block of the right factor, or of the sums, if either is kept there.
    unsafe fn multiply(&self, columns: Range<usize>, scratch: *mut u8) {
        let gemm = self.gemm;
        let (words, bytes) = (gemm.arithmetic.words(), width(gemm.stored) as isize);
        // SAFETY: the buffers hold the extents.
        let bias_clamp = unsafe { gemm.bias_clamp.bind(self.buffers, 0) };
        let mut starts = Starts::new();
        for columns in pieces(columns, gemm.block_columns, gemm.panel.size) {
            let panel_at =
                |column: usize| column.div_ceil(gemm.panel.size) as isize * gemm.panel.from;
            let source = self.right.wrapping_offset(panel_at(columns.start) * bytes);
            // Even a sum of no terms has one block, which writes its zeros.
            let mut steps = 0..0;
            loop {
                steps = steps.end..gemm.depth.min(steps.end + gemm.block_depth);
                let is_last = steps.end == gemm.depth;
                // SAFETY: the block is a part of the right factor, and fits the scratch.
                let (right, panel, stored) =
                    unsafe { self.right_block(source, &steps, &columns, scratch) };
                let next =
                    if is_last { panel_at(columns.len()) } else { steps.end as isize * gemm.step };
                let prefetch =
                    self.prefetch(source.wrapping_offset(next * bytes), steps.len(), columns.len());
                let (terms, bias_clamp) =
                    if is_last { (&gemm.terms[..], bias_clamp) } else { Default::default() };
                for rows in pieces(self.rows.clone(), BLOCK_ROWS, TILE_ROWS) {
                    let earlier = self.list_rows(&rows, &columns, is_last, scratch, &mut starts);
                    let block = Block {
                        steps: &gemm.steps,
                        depth: steps.clone(),
                        earlier,
                        rows: rows.len(),
                        starts: &starts,
                        columns: columns.start * words..columns.end * words,
                        right,
                        panel,
                        terms,
                        bias_clamp,
                        prefetch: prefetch.after((rows.start - self.rows.start) / TILE_ROWS),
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

    /// Where tiles find step 0 of a block of the right factor, the bytes between its panels, and
    /// its type.
    ///
    /// # Safety
    /// As for [`Task::pack`].
    #[inline(always)]
    unsafe fn right_block(
        &self,
        source: *const u8,
        steps: &Range<usize>,
        columns: &Range<usize>,
        scratch: *mut u8,
    ) -> (*const u8, isize, DType) {
        let gemm = self.gemm;
        if gemm.is_in_place {
            return (source, gemm.panel.from * width(gemm.stored) as isize, gemm.stored);
        }
        // SAFETY: the caller vouches for the block and for the scratch.
        let stored = unsafe {
            if let Some(weights) = &gemm.low_bit {
                let (parts, panels) =
                    (self.buffers.last(weights.parts()), [gemm.pitch, gemm.panel.to as usize]);
                let block = [steps.clone(), columns.clone()];
                weights.dequantize(gemm.isa, parts, block, scratch.cast(), panels);
                DType::F32
            } else {
                self.pack(source, steps, columns.len(), scratch)
            }
        };
        let step_zero = scratch.wrapping_sub(steps.start * gemm.pitch * width(stored));
        (step_zero, gemm.panel.to * width(stored) as isize, stored)
    }

    /// Fills [`Block::starts`] for a band of rows, and returns [`Block::earlier`]. Sums that are kept
    /// in scratch come last in the list, and so stand in for the result until the last block.
    #[inline(always)]
    fn list_rows(
        &self,
        rows: &Range<usize>,
        columns: &Range<usize>,
        is_last: bool,
        scratch: *mut u8,
        starts: &mut Starts,
    ) -> usize {
        let gemm = self.gemm;
        let operands =
            if is_last { 2 + gemm.terms.len() } else { 2 - usize::from(gemm.keeps_sums) };
        self.find_starts(operands, rows, starts);
        if !gemm.keeps_sums {
            return 1;
        }
        let (pitch, words) = (columns.len().next_multiple_of(MAX_LANES), gemm.arithmetic.words());
        let column_zero = scratch.cast::<f32>().wrapping_sub(columns.start * words).cast_const();
        starts.extend(
            rows.clone()
                .map(|row| column_zero.wrapping_add((row - self.rows.start) * pitch * words)),
        );
        operands
    }

    /// Fetches the block of the right factor that starts at `next`.
    fn prefetch(&self, next: *const u8, steps: usize, columns: usize) -> Prefetch {
        let gemm = self.gemm;
        let (bytes, panels) = (width(gemm.stored), columns.div_ceil(gemm.panel.size));
        let [panel, step, column] =
            [gemm.panel.from, gemm.step, gemm.column].map(|stride| stride * bytes as isize);
        if gemm.low_bit.is_some() {
            Prefetch::NONE
        } else if gemm.is_packed {
            Prefetch::packed(next, panel, step as usize, steps, self.rows.len().div_ceil(TILE_ROWS))
        } else if gemm.is_in_place {
            Prefetch::NONE
        } else if gemm.column == 1 {
            Prefetch::runs(next, [steps, columns * bytes], step, steps, panels)
        } else {
            Prefetch::runs(next, [columns, steps * bytes], column, steps, panels)
        }
    }

    /// Copies a block into panels of the type that is multiplied, and returns that type.
    ///
    /// # Safety
    /// `source` must be where `columns` columns of the right factor start, and `scratch` must hold
    /// a block.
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
        starts.resize(operands * rows.len(), std::ptr::null());
        for (operand, (layout, bytes)) in self.gemm.starts[..operands].iter().enumerate() {
            let starts = &mut starts[operand * rows.len()..];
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
                for (place, index) in starts[row - rows.start..][..count].iter_mut().zip(0..) {
                    *place = start.wrapping_byte_offset(index * stride);
                }
                (row, within) = (row + count, 0);
            }
        }
    }
}
