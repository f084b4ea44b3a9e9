//! How a map's result is cut into blocks.

use crate::operation::Dims;
use crate::schedule::Layout;
use crate::simd::chain::CHUNK;

/// The most elements in a block, which is halved if more than a few registers must hold one.
pub(super) const BLOCK: usize = 16 * CHUNK;
/// Starting a block, and starting a row, cost as much as gathering this many elements of an
/// operand.
pub(super) const BLOCK_COST: usize = 1536;
pub(super) const ROW_COST: usize = 256;

/// A block is a box of the result, and one run of its memory: a few steps along one axis, each of
/// them a sheet that holds all of the later axes.
pub(super) struct Blocks {
    /// The axes up to the one that is cut.
    pub outer: Dims,
    /// The elements in a sheet.
    pub sheet: usize,
    /// The sheets in a block, unless it is the last along its axis.
    pub steps: usize,
    /// Whether chains take a sheet at a time, and so need no operand gathered.
    pub by_rows: bool,
}

impl Blocks {
    /// Blocks of at most about `most` elements, of a result of `shape`.
    pub(super) fn boxes(shape: &[usize], most: usize) -> Blocks {
        let sheet_after = |axis: usize| shape[axis + 1..].iter().product::<usize>();
        let axis = (0..shape.len()).find(|&axis| sheet_after(axis) <= most).unwrap_or(0);
        Blocks::along(shape, axis, most)
    }

    /// Blocks whose sheets are single rows, if those suit a chain.
    pub(super) fn rows(shape: &[usize], most: usize) -> Option<Blocks> {
        let [outer @ .., _, row] = shape else { return None };
        let suits = (CHUNK..=most).contains(row);
        suits.then(|| Blocks { by_rows: true, ..Blocks::along(shape, outer.len(), most) })
    }

    fn along(shape: &[usize], axis: usize, most: usize) -> Blocks {
        let (size, sheet) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
        let even = size.div_ceil(size.div_ceil(most / sheet));
        let steps = if sheet == 1 && even >= CHUNK { even.next_multiple_of(CHUNK) } else { even };
        Blocks { outer: shape[..=axis].into(), sheet, steps: steps.min(size), by_rows: false }
    }

    /// The length of the axis that is cut.
    pub(super) fn size(&self) -> usize {
        self.outer[self.outer.len() - 1]
    }

    /// The elements in a block.
    pub(super) fn len(&self) -> usize {
        self.steps * self.sheet
    }

    /// How many blocks start among the first `elements`.
    pub(super) fn count(&self, elements: usize) -> usize {
        let (sheets, size) = (elements / self.sheet, self.size());
        sheets / size * size.div_ceil(self.steps) + (sheets % size).div_ceil(self.steps)
    }

    /// The first sheet of block number `block`.
    pub(super) fn start(&self, block: usize) -> usize {
        let per_axis = self.size().div_ceil(self.steps);
        block / per_axis * self.size() + block % per_axis * self.steps
    }

    /// The part of `layout` that a block of `steps` sheets covers, from position 0 on.
    pub(super) fn part(&self, layout: &Layout, steps: usize) -> Layout {
        let axis = self.outer.len() - 1;
        let mut shape: Dims = layout.shape[axis..].into();
        shape[0] = steps;
        Layout { shape, strides: layout.strides[axis..].into(), offset: 0 }
    }
}
