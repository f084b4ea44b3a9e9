//! Threads and memory for running kernels.

mod buffer;
pub(crate) mod mapping;
mod pool;
mod shared;
mod storage;

pub use buffer::Buffer;
pub(crate) use buffer::{Recycler, with_scratch};
pub(crate) use pool::Workers;
pub(crate) use shared::SharedSlice;
