//! Tensors in memory.

use std::hash::Hash;

use tensorproof_ir::{DType, OpError, TensorType, require};

use super::{Constant, Layout, row_major_order, width};
use crate::operation::{Move, View};

/// The number of a buffer whose bytes are given at each run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BufferId(pub usize);

/// The memory that an operand lies in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Slot {
    Buffer(BufferId),
    Constant(Constant),
}

/// A tensor in a buffer or a constant, with any strides. Whether it fits there is checked when a
/// step that reads it runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub(crate) slot: Slot,
    pub(crate) dtype: DType,
    pub(crate) layout: Layout,
}

impl Operand {
    /// A row-major tensor that starts at element number `offset` of a buffer.
    ///
    /// # Panics
    /// If `shape` is past the limits of a tensor.
    pub fn in_buffer(buffer: BufferId, offset: usize, dtype: DType, shape: &[usize]) -> Operand {
        Operand::row_major(Slot::Buffer(buffer), offset, dtype, shape)
    }

    /// A constant's bytes as a row-major tensor.
    ///
    /// # Panics
    /// As [`Operand::in_buffer`].
    pub fn of_constant(constant: &Constant, dtype: DType, shape: &[usize]) -> Operand {
        Operand::row_major(Slot::Constant(constant.clone()), 0, dtype, shape)
    }

    fn row_major(slot: Slot, offset: usize, dtype: DType, shape: &[usize]) -> Operand {
        assert!(TensorType::check_size(shape).is_ok(), "{shape:?} is too large");
        Operand { slot, dtype, layout: Layout { offset, ..Layout::row_major(shape) } }
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The bytes that the elements would take side by side.
    pub fn byte_len(&self) -> usize {
        self.layout.count() * width(self.dtype)
    }

    /// The buffer that this lies in, unless it is constant.
    pub fn buffer(&self) -> Option<BufferId> {
        match self.slot {
            Slot::Buffer(buffer) => Some(buffer),
            Slot::Constant(_) => None,
        }
    }

    /// The buffer and the byte at which this starts, if it lies there in row-major order.
    pub fn row_major_start(&self) -> Option<(BufferId, usize)> {
        let is_dense = self.layout.is_dense(&row_major_order(self.shape().len()));
        Some((self.buffer().filter(|_| is_dense)?, self.layout.offset * width(self.dtype)))
    }

    /// The same tensor for a schedule that has another number for its buffer.
    pub fn renumbered(&self, buffer: BufferId) -> Operand {
        let slot = self.buffer().map_or_else(|| self.slot.clone(), |_| Slot::Buffer(buffer));
        Operand { slot, dtype: self.dtype, layout: self.layout.clone() }
    }

    /// All that binding can tell of this without [inquiring](super::Schedule::take_inquiries).
    pub fn form(&self) -> impl Hash + Eq + '_ {
        (self.dtype, &self.layout, self.constant().map(|constant| constant.ty().byte_len()))
    }

    /// Stands for the buffer or the constant that this lies in.
    pub fn memory(&self) -> impl Hash + Eq + '_ {
        &self.slot
    }

    /// This memory, with the shape and strides of `model`.
    pub fn laid_out_as(&self, model: &Operand) -> Operand {
        self.with_layout(model.layout.clone())
    }

    /// The result of `view`, which has `shape`.
    pub fn viewed(&self, view: &View, shape: &[usize]) -> Result<Operand, OpError> {
        let rank = self.shape().len();
        let fits = |step: &Move| step.axis < shape.len() && step.source < rank;
        require!(
            view.start.len() == rank
                && view.moves.iter().all(fits)
                && TensorType::check_size(shape).is_ok(),
            "{view:?} cannot make {shape:?} of {:?}",
            self.shape()
        );
        Ok(self.with_layout(self.layout.viewed(view, shape)))
    }

    /// The same memory, read another way.
    pub(crate) fn with_layout(&self, layout: Layout) -> Operand {
        Operand { slot: self.slot.clone(), dtype: self.dtype, layout }
    }

    /// See [`Layout::permuted`].
    pub(crate) fn permuted(&self, axes: &[usize]) -> Operand {
        self.with_layout(self.layout.permuted(axes))
    }

    /// See [`Layout::swapped`].
    pub(crate) fn swapped(&self, a: usize, b: usize) -> Operand {
        self.with_layout(self.layout.swapped(a, b))
    }

    pub(crate) fn constant(&self) -> Option<&Constant> {
        match &self.slot {
            Slot::Constant(constant) => Some(constant),
            Slot::Buffer(_) => None,
        }
    }

    pub(crate) fn is_constant(&self) -> bool {
        self.constant().is_some()
    }

    /// The constant of which this has each element once, if there is one.
    pub(crate) fn whole_constant(&self) -> Option<&Constant> {
        self.constant().filter(|constant| {
            constant.ty().byte_len() == self.byte_len()
                && self.layout.offset == 0
                && self.layout.is_dense(&self.layout.order())
        })
    }
}
