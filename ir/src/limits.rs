//! Sizes past which input is refused at once. Each lies well above real use.

use std::ops::RangeInclusive;

/// The ONNX opsets that a model may use.
pub const OPSETS: RangeInclusive<u32> = 7..=29;

/// Dimensions of one tensor.
pub const MAX_RANK: usize = 32;

/// Elements of one tensor, counting an empty dimension as one so that no stride can overflow.
pub const MAX_ELEMENTS: u64 = 1 << 36;

/// Nodes of one model, after its functions are expanded.
pub const MAX_NODES: usize = 1 << 19;

/// Subgraphs and function calls inside one another.
pub const MAX_NESTING: usize = 24;

/// Bytes of function bodies copied into one model.
pub const MAX_EXPANDED_BYTES: u64 = 1 << 27;
