//! A fast CPU engine for ONNX models, float8 included.

pub mod archive;
mod build;
pub mod formats;
mod kernels;
mod lower;
mod mapping;
mod options;
mod passes;
mod plan;
mod program;
mod runtime;
mod schedule;
mod simd;

pub use options::{Options, Pass, Passes};
pub use runtime::Buffer;
pub use simd::Isa;
pub use simd::floats::Overflow;
