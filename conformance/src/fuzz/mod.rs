//! The oracles of the fuzz targets. They live here so that `cargo test` can replay the seeds on a
//! stable compiler; `fuzz/` only feeds them.

mod archive;
mod convolution;
mod engine;
mod float8;
mod graph;
mod model;
mod vector;

use strum::VariantArray;
use tensorproof_ir::Result;

/// A fuzz target, which prints as the name of its binary and of its folder of seeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum FuzzTarget {
    /// Archives and tensor files: both readers agree, and what parses survives being written.
    Archive,
    /// Casts to and from float8: the engine, the reference and the `float8` crate agree.
    Float8,
    /// General convolutions: the engine and the reference agree on validity and on the result.
    Convolution,
    /// ONNX files: what imports survives being written, and the engine and the reference agree.
    Onnx,
    /// Generated graphs under any of the engine's options: each property's law holds.
    Graph,
    /// JSON vectors: what parses survives being written, in any layout.
    Vector,
}

impl FuzzTarget {
    /// Every target.
    pub const ALL: &[FuzzTarget] = Self::VARIANTS;

    /// Puts `input` to this target's oracle. An error describes a fault in tensorproof.
    pub fn check(self, input: &[u8]) -> Result<()> {
        match self {
            FuzzTarget::Archive => archive::check(input),
            FuzzTarget::Float8 => float8::check(input),
            FuzzTarget::Convolution => convolution::check(input),
            FuzzTarget::Onnx => model::check(input),
            FuzzTarget::Graph => graph::check(input),
            FuzzTarget::Vector => vector::check(input),
        }
    }

    /// Panics on a fault, which is how libFuzzer hears of it.
    pub fn assert(self, input: &[u8]) {
        if let Err(fault) = self.check(input) {
            panic!("{self}: {fault}");
        }
    }
}
