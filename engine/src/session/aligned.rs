//! Inputs at the alignment that kernels need.

use tensorproof_ir::{Result, Tensor, TensorView};
use tensorproof_kernels::width;

/// Some inputs, and a copy of each that is not aligned.
pub(super) struct Aligned<'a> {
    inputs: &'a [TensorView<'a>],
    copies: Vec<Tensor>,
}

impl<'a> Aligned<'a> {
    #[inline]
    pub(super) fn new(inputs: &'a [TensorView<'a>]) -> Result<Self> {
        let copies = inputs.iter().filter(|input| !is_aligned(input)).map(TensorView::to_tensor);
        Ok(Aligned { inputs, copies: copies.collect::<Result<_>>()? })
    }

    /// The bytes of each input, or of its copy.
    #[inline]
    pub(super) fn bytes(&self) -> impl Iterator<Item = &[u8]> {
        let mut copies = self.copies.iter().map(Tensor::aligned_bytes);
        self.inputs.iter().filter_map(move |input| {
            if is_aligned(input) { Some(input.bytes) } else { copies.next() }
        })
    }
}

pub(super) fn is_aligned(input: &TensorView) -> bool {
    input.bytes.is_empty() || input.bytes.as_ptr().addr() & (width(input.dtype) - 1) == 0
}
