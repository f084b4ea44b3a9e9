//! The driver behind matrix products and direct convolutions.
//!
//! The left factor is read where it lies, a word at a time. The right is read in panels of a few
//! vectors' width. A block of panels stays in the second-level cache while all the rows pass by.

mod extents;
mod load;
mod prefetch;
mod right;
mod run;
mod split;
mod steps;
mod tile;

use tensorproof_ir::OpError;

pub(super) use self::prefetch::Prefetch;
use self::right::{FEW_ROWS, SOME_ROWS};
pub(super) use self::right::{Left, Right, panel_columns};
use self::run::Gemm;
pub(super) use self::split::{Dimension, Overheads, Split, pieces};
pub(super) use self::steps::{Steps, Walk};
pub(super) use self::tile::{Block, TILE_ROWS, panel_words};
use super::arithmetic::Arithmetic;
use super::arrange::spread;
use super::epilogue::Destination;
use super::low_bit::GROUP;
use super::part::Part;
use crate::schedule::{Layout, Operand, Schedule, width};
use crate::transfer::Axis;

/// The words in a block of the right factor: 192 KiB, under half of a small second-level cache.
const BLOCK_WORDS: usize = 48 << 10;

/// A batch of products whose result has the axes `[batch.., rows.., columns]`.
pub(super) struct Product {
    pub name: &'static str,
    pub arithmetic: Arithmetic,
    /// The steps of each sum.
    pub depth: usize,
    /// The start of each row, over `[batch.., rows..]`, in the type that is multiplied.
    pub left: Operand,
    pub left_walk: Walk,
    pub right: Right,
    /// Its columns must be neighbours.
    pub destination: Destination,
}

impl Product {
    pub(super) fn plan(self, schedule: &mut Schedule) -> Result<Part, OpError> {
        let Product { name, arithmetic, depth, left, left_walk, right, mut destination } = self;
        let (isa, words, outer) = (schedule.config.isa, arithmetic.words(), left.shape().len());
        destination.align(schedule, outer)?;
        let mut inputs = Vec::with_capacity(2 + destination.epilogue.len());
        inputs.extend([left.clone(), right.value.clone()]);
        let bias_clamp = destination.take_bias_clamp(outer, &mut inputs);
        inputs.extend(right.low_bit.iter().flat_map(|(_, parts)| parts).cloned());
        let (batch, columns) = (right.value.layout.count(), destination.layout.shape[outer]);
        let (rows, step) = (left.layout.count() / batch, right.walk.stride().unwrap_or(0));
        let (panel, pitch) = (panel_words(isa) / words, panel_columns(isa, arithmetic, columns));

        let Blocking { most_steps, overheads } = Blocking::of(&right, rows);
        let unit = if right.low_bit.is_some() { GROUP } else { 1 };
        let block_depth = pieces(0..depth, most_steps, unit).next().map_or(1, |first| first.len());

        let (left_bytes, group_bits) = (width(left.dtype) as isize, arithmetic.group().ilog2());
        let in_words = |[left, right]: [isize; 2]| {
            [left * left_bytes / 4, (right * words as isize) >> group_bits]
        };
        let right_walk =
            if right.is_in_place { &right.walk } else { &Walk::Stride(pitch as isize) };
        let steps = Steps::new(depth, [&left_walk, right_walk], in_words, right.is_ragged)?;

        let dimensions =
            [Dimension { size: rows, unit: 2 }, Dimension { size: columns, unit: panel }];
        let batch_axes = right.value.shape().len();
        let row_starts = |layout: &Layout| layout.leading(outer).coalesced();
        let widths = [width(left.dtype), 4 * words].into_iter().chain(std::iter::repeat(4));
        let layouts = [&left.layout].into_iter().chain(destination.layouts());
        // Tasks that shared the rows of such a result would share its cache lines.
        let is_interleaved = |axis: usize| {
            left.shape()[axis] > 1
                && destination.layout.strides[axis] as usize == columns
                && batch * columns <= 1024
        };
        let kernel = Gemm {
            name,
            isa,
            arithmetic,
            stored: right.value.dtype,
            rows,
            columns,
            depth,
            block_depth,
            block_columns: (BLOCK_WORDS / 64 / block_depth).max(1) * 64 / words,
            starts: layouts.map(row_starts).zip(widths).collect(),
            terms: destination.terms(),
            bias_clamp,
            matrices: right.value.layout.clone().coalesced(),
            panel: Axis {
                size: panel,
                from: right.panel,
                to: spread(block_depth * pitch) as isize,
            },
            step,
            column: right.column,
            pitch,
            is_packed: right.is_packed,
            is_in_place: right.is_in_place,
            keeps_sums: right.is_in_place
                && most_steps <= 32
                && block_depth < depth
                && rows <= SOME_ROWS,
            steps,
            low_bit: right.low_bit.as_ref().map(|(weights, _)| *weights),
            split: Split::new(
                schedule,
                (batch, (0..batch_axes).any(is_interleaved)),
                dimensions,
                depth * words,
                overheads,
            ),
        };
        Ok(Part { kernel: Box::new(kernel), inputs })
    }
}

/// How a product is best cut up, given the way in which its right factor is read.
struct Blocking {
    /// In one block of a sum.
    most_steps: usize,
    overheads: Overheads,
}

impl Blocking {
    fn of(right: &Right, rows: usize) -> Blocking {
        /// Reading a factor costs about as much as multiplying this many rows or columns by it.
        const READ: usize = 3;
        /// The same for packing or widening it.
        const PACK: usize = 8;
        let (most_steps, rows, columns) = match (right.is_packed, right.is_in_place) {
            // The weights stream through once, so a block need not fit any cache.
            (true, true) if rows <= FEW_ROWS => (2048, READ, READ),
            // A tile's rows of 1024 steps stay in the first-level cache. Weights are cheap to read
            // twice, while rows are best left with the core that made them.
            (true, true) => (1024, READ, 16 * READ),
            (true, false) => (1024, PACK, READ),
            // Each row of a wide matrix is a stream of its own, and the CPU follows only a few.
            // Cutting its columns would make those streams short.
            (false, true) if matches!(right.walk, Walk::Stride(..=-256 | 256..)) => {
                (if rows <= FEW_ROWS { 16 } else { 32 }, READ, 256)
            }
            // Scattered rows take more lines of the cache than a packed panel does.
            (false, true) => (384, READ, READ),
            // Packing reads long runs: along the rows if a block is shallow and so wide, and down
            // the columns if it is deep.
            (false, false) => (if right.column == 1 { 256 } else { 768 }, PACK, READ),
        };
        Blocking { most_steps, overheads: Overheads { rows, columns } }
    }
}
