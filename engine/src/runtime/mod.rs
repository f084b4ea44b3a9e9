//! Threads and memory for running kernels.

mod buffer;
mod float_mode;
mod fork;
pub(crate) mod mapping;
mod pool;
mod scratch;
mod shared;
mod storage;

pub use buffer::Buffer;
pub(crate) use buffer::Recycler;
pub(crate) use fork::{ForkGuard, ForkSafeMutex};
pub(crate) use pool::Workers;
pub(crate) use scratch::with_scratch;
pub(crate) use shared::SharedSlice;
pub(crate) use storage::CACHE_LINE;
