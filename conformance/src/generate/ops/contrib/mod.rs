//! onnxruntime's own ops.

pub(super) mod attention;
pub(super) mod blocks;
pub(super) mod fused;
pub(super) mod normalize;
pub(super) mod quantize;
