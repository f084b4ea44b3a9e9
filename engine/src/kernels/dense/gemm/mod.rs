//! The driver behind matrix products and direct convolutions.
//!
//! The left factor is read where it lies, a word at a time. The right is read in panels of a few
//! vectors' width. A block of panels stays in the second-level cache while all the rows pass by.

mod load;
mod lookahead;
mod right;
mod run;
mod split;
mod steps;
mod tile;

use tensorproof_ir::OpError;

pub(super) use self::lookahead::Lookahead;
use self::right::{FEW_ROWS, SOME_ROWS};
pub(super) use self::right::{Left, Right, panel_columns};
use self::run::Gemm;
pub(super) use self::split::{Extent, Split, pieces};
pub(super) use self::steps::{Steps, Walk};
pub(super) use self::tile::{Block, TILE_ROWS, panel_words};
use super::arithmetic::Arithmetic;
use super::arrange::spread;
use super::epilogue::Destination;
use super::part::Part;
use crate::kernels::transfer::Axis;
use crate::schedule::{Layout, Placed, Schedule, width};

/// The words in a block of the right factor.
const BLOCK_WORDS: usize = 48 << 10;

/// A batch of products whose result has the axes `[batch.., rows.., columns]`.
pub(super) struct Product {
    pub name: &'static str,
    pub arithmetic: Arithmetic,
    /// The steps of each sum.
    pub depth: usize,
    /// The start of each row, over `[batch.., rows..]`, in the type that is multiplied.
    pub left: Placed,
    pub left_walk: Walk,
    pub right: Right,
    /// Its columns must be neighbours.
    pub destination: Destination,
}

impl Product {
    pub(super) fn plan(self, schedule: &mut Schedule) -> Result<Part, OpError> {
        let Product { name, arithmetic, depth, left, left_walk, right, mut destination } = self;
        let (isa, words, outer) = (schedule.options.isa, arithmetic.words(), left.shape().len());
        destination.align(schedule, outer)?;
        let mut inputs = vec![left.clone(), right.value.clone()];
        let ends = destination.take_ends(outer, &mut inputs);
        let (batch, columns) = (right.value.layout.count(), destination.layout.shape[outer]);
        let (rows, step) = (left.layout.count() / batch, right.walk.stride().unwrap_or(0));
        let (panel, pitch) = (panel_words(isa) / words, panel_columns(isa, arithmetic, columns));

        let Blocking { most_steps, overheads } = Blocking::of(&right, rows);
        let block_depth = pieces(0..depth, most_steps, 1).next().map_or(1, |first| first.len());

        let left_bytes = width(left.dtype) as isize;
        let in_words = |[left, right]: [isize; 2]| {
            [left * left_bytes / 4, right * words as isize / arithmetic.group() as isize]
        };
        let right_walk =
            if right.is_in_place { &right.walk } else { &Walk::Stride(pitch as isize) };
        let steps = Steps::new(depth, [&left_walk, right_walk], in_words, right.is_ragged)?;

        let extents = [Extent { size: rows, unit: 2 }, Extent { size: columns, unit: panel }];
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
            depth,
            block_depth,
            block_columns: (BLOCK_WORDS / 64 / block_depth).max(1) * 64 / words,
            starts: layouts.map(row_starts).zip(widths).collect(),
            terms: destination.terms(),
            ends,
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
            split: Split::new(
                schedule,
                (batch, (0..batch_axes).any(is_interleaved)),
                extents,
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
    /// What each task must read or prepare of each factor, counted in rows and in columns.
    overheads: [usize; 2],
}

impl Blocking {
    fn of(right: &Right, rows: usize) -> Blocking {
        let (most_steps, overheads) = match (right.is_packed, right.is_in_place) {
            (true, true) if rows <= FEW_ROWS => (2048, [3, 3]),
            // Weights are cheap to read twice, while rows are best left with the core that made
            // them.
            (true, true) => (1024, [3, 48]),
            (true, false) => (1024, [8, 3]),
            // Each row of a wide matrix is a stream of its own, and the CPU follows only a few.
            (false, true) if matches!(right.walk, Walk::Stride(..=-256 | 256..)) => {
                (if rows <= FEW_ROWS { 16 } else { 32 }, [3, 256])
            }
            (false, true) => (384, [3, 3]),
            (false, false) => (if right.column == 1 { 256 } else { 768 }, [8, 3]),
        };
        Blocking { most_steps, overheads }
    }
}
