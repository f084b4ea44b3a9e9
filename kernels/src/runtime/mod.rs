//! Threads and memory for running kernels.

mod buffer;
mod float_mode;
mod fork;
mod mapping;
mod pool;
mod scratch;
mod shared;
mod storage;

pub use buffer::{Buffer, BufferPool};
pub use fork::{ForkGuard, ForkSafeMutex};
pub use mapping::map_file;
pub use pool::Workers;
pub(crate) use scratch::with_scratch;
pub(crate) use shared::SharedSlice;
pub use storage::CACHE_LINE;
