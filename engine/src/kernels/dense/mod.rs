//! Matrix products, convolutions and pooling. `docs/kernels.md` describes the design.

mod arithmetic;
mod arrange;
mod conv;
mod dot;
mod epilogue;
mod gemm;
mod matmul;
mod overlay;
mod part;
mod pool;
mod stencil;
mod window;

pub(crate) use self::conv::{conv, conv_estimate};
pub(crate) use self::matmul::matmul;
pub(crate) use self::overlay::overlay;
pub(crate) use self::pool::pool;

#[cfg(test)]
mod tests;
