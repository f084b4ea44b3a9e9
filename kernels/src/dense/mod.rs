//! Matrix products, convolutions and pooling.
//!
//! [`mod@matmul`] and [`mod@conv`] choose an algorithm and put the operands in the form that it
//! reads, with [`arrange`]. Nearly all then run on [`gemm`], whose sums may walk a table of offsets
//! and so read a convolution's windows without copying them out. [`dot`] takes products with a few
//! vectors, [`mod@low_bit`] those with weights of a few bits, and [`stencil`] the windows that stay
//! within a channel. Each applies an [`epilogue`] to its sums while they are in registers.

mod arithmetic;
mod arrange;
mod col2im;
mod conv;
mod dot;
mod epilogue;
mod gemm;
mod low_bit;
mod matmul;
mod part;
mod pool;
mod stencil;
mod window;

pub(crate) use self::col2im::col2im;
pub(crate) use self::conv::conv;
pub use self::conv::conv_estimate;
pub(crate) use self::low_bit::low_bit;
pub(crate) use self::matmul::matmul;
pub(crate) use self::pool::pool;

#[cfg(test)]
mod tests;
