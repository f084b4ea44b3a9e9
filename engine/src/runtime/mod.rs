//! Threads and memory for running kernels.

mod buffer;
pub(crate) mod mapping;
mod pages;
mod pool;
mod shared;

pub use buffer::Buffer;
pub(crate) use buffer::{Recycler, with_scratch};
pub(crate) use pages::filled_pages;
pub(crate) use pool::Workers;
pub(crate) use shared::SharedSlice;
