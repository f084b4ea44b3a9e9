//! A convolution's input or weights, in some layout.

use std::sync::Arc;

use itertools::Itertools;
use tensorproof_ir::{Result, Tensor, require};

use super::ConvParams;
use crate::program::Dims;
use crate::session::Routines;

/// The input or the weights of a convolution. A row-major [`Tensor`] converts into one, and
/// [`Convolver`](super::Convolver) creates them in the planned layout. Clones share the data.
#[derive(Clone)]
pub struct Operand {
    pub(super) stored: Tensor,
    pub(super) order: Dims,
    /// For weights that are packed ahead, the routines that hold them as a constant.
    pub(super) packed: Option<Arc<Routines<(ConvParams, Variant)>>>,
}

/// What a routine depends on, besides the parameters and the operands' types.
#[derive(Clone, PartialEq)]
pub(super) struct Variant {
    /// Those of the input and of the weights.
    pub orders: [Dims; 2],
    pub transpose_and_flip_weights: bool,
    pub log2_scale: Option<i32>,
}

impl Operand {
    /// Takes `stored` without a copy. Its axis `i` is the operand's axis `order[i]`, so
    /// `[0, 2, 3, 1]` stands for images whose channels come last.
    pub fn with_order(stored: Tensor, order: &[usize]) -> Result<Operand> {
        let permutes = order.iter().copied().sorted().eq(0..stored.shape().len());
        require!(permutes, "{order:?} does not permute the axes of {}", stored.ty());
        Ok(Operand { stored, order: order.into(), packed: None })
    }

    /// The data as it lies in memory.
    pub fn stored(&self) -> &Tensor {
        &self.stored
    }

    /// The operand's axes, from the outermost in memory to the innermost.
    pub fn order(&self) -> &[usize] {
        &self.order
    }
}

impl From<Tensor> for Operand {
    fn from(stored: Tensor) -> Operand {
        Operand { order: (0..stored.shape().len()).collect(), stored, packed: None }
    }
}
