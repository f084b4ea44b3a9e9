//! onnxruntime's own ops.

pub(super) mod attention;
pub(super) mod blocks;
pub(super) mod fused;
pub(super) mod normalize;
pub(super) mod quantize;

use crate::generate::draft::Draft;

/// Whether to keep a valid choice that onnxruntime refuses. It would lose the other samples of the
/// model with it, so other runtimes get few.
pub(super) fn dares(g: &Draft) -> bool {
    g.chance(4) || !g.standard_only
}
