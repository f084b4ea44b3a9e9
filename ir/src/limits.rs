//! Sizes past which input is refused at once. Each lies well above real use.

use std::ops::RangeInclusive;

/// The ONNX opsets of the models that can be run.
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

/// Bytes that one model's sparse tensors may take when dense, however little they hold.
pub const SPARSE_ALLOWANCE: u64 = 1 << 28;

/// Bytes that they may take beyond that, for each byte of their values and indices.
pub const MAX_SPARSE_GROWTH: u64 = 1 << 10;
