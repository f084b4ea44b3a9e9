//! What a backend is asked to run.

use std::ops::RangeInclusive;

use tensorproof_ir::limits::OPSETS;
use tensorproof_ir::{Model, Tensor};

/// A model, to be prepared once and then run on each set of inputs in turn.
#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    /// The model.
    pub model: Model,
    /// The inputs of each run, in the order of the graph's inputs. Their shapes differ between runs
    /// only along symbolic dimensions.
    pub runs: Vec<Vec<Tensor>>,
}

/// What must hold for each case of a [`Property`](crate::Property).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Law {
    /// Every output lies in the reference's allowed set.
    Allowed,
    /// The model or its inputs are invalid, and are refused as such.
    Refused,
    /// The engine's results agree with and without constant folding.
    SameAsUnfolded,
    /// The engine's results agree with and without fusion.
    SameAsUnfused,
    /// A session that has run before gives the same bits as a new one.
    SameAsFreshPlan,
    /// The engine gives the same bits on any number of threads.
    SameOnAnyThreadCount,
}

/// What a backend may be sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The opsets that it accepts.
    pub opsets: RangeInclusive<u32>,
    /// Whether models must pass ONNX's checker: standard ops, on the types that ONNX lists.
    pub standard_only: bool,
    /// Whether a model may hold several independent samples of its property.
    pub bundles: bool,
}

impl Target {
    /// A runtime that takes standard ONNX up to `newest_opset`.
    pub fn standard(newest_opset: u32) -> Target {
        let opsets = *OPSETS.start()..=newest_opset.min(*OPSETS.end());
        Target { opsets, standard_only: true, bundles: true }
    }
}

/// Everything that tensorproof's own engine takes.
impl Default for Target {
    fn default() -> Target {
        Target { opsets: OPSETS, standard_only: false, bundles: true }
    }
}
