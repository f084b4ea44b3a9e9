//! What a backend is asked to run, which every stage of the pipeline handles.

pub(crate) mod axes;
pub(crate) mod cut;
pub(crate) mod region;
pub mod text;
mod traced;

use std::fmt;
use std::ops::RangeInclusive;

use tensorproof_ir::limits::OPSETS;
use tensorproof_ir::schema::{Parameter, Schema};
use tensorproof_ir::{Dim, Model, Node, Result, Tensor, ValueInfo};
use tensorproof_reference::{self as reference, AllowedTensor, Profile, codec};

pub(crate) use self::traced::{Boundary, Traced};

/// The allowed results of each run of a [`Case`], in the order of the graph's outputs.
pub type Expected = Vec<Vec<AllowedTensor>>;

/// A model, to be prepared once and then run on each set of inputs in turn.
#[derive(Clone, PartialEq)]
pub struct Case {
    /// The model.
    pub model: Model,
    /// The inputs of each run, in the order of the graph's inputs. Their shapes differ between runs
    /// only along symbolic dimensions.
    pub runs: Vec<Vec<Tensor>>,
}

/// Prints the graph and its inputs as a finding does, since that is how proptest and fuzzers show it.
impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::case(self))
    }
}

impl Case {
    /// The results that the reference allows under `profile`.
    pub fn allowed(&self, profile: &Profile) -> Result<Expected> {
        self.runs.iter().map(|inputs| reference::allowed(&self.model, inputs, profile)).collect()
    }

    /// The inputs and constants of run number `run`, by name.
    pub(crate) fn leaves(&self, run: usize) -> impl Iterator<Item = (&String, &Tensor)> {
        let (graph, inputs) = (&self.model.graph, self.runs.get(run).into_iter().flatten());
        graph.inputs.iter().map(|input| &input.name).zip(inputs).chain(&graph.constants)
    }

    /// The [leaves](Self::leaves) of a run, to look up.
    pub(crate) fn values(&self, run: usize) -> cut::Values {
        self.leaves(run).map(|(name, tensor)| (name.clone(), tensor.clone())).collect()
    }

    /// The [leaves](Self::leaves) of every run.
    pub(crate) fn all_leaves(&self) -> impl Iterator<Item = (&String, &Tensor)> {
        (0..self.runs.len()).flat_map(|run| self.leaves(run))
    }

    /// The elements of its constants and of all its inputs.
    pub(crate) fn elements(&self) -> usize {
        let tensors = self.model.graph.constants.values().chain(self.runs.iter().flatten());
        tensors.map(Tensor::count).sum()
    }

    /// Whether the reference would take too long, or too much memory, to run it in one piece.
    pub(crate) fn is_huge(&self) -> bool {
        self.elements() > 1 << 21
    }

    /// Each run as a case of its own.
    pub(crate) fn single_runs(&self) -> impl Iterator<Item = Case> {
        self.runs.iter().map(|run| Case { model: self.model.clone(), runs: vec![run.clone()] })
    }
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
    /// Whether it takes onnxruntime's own ops, whatever `standard_only` says.
    pub contrib_ops: bool,
    /// Whether a model may hold several independent samples of its property.
    pub bundles: bool,
}

impl Target {
    /// A runtime that takes standard ONNX up to `newest_opset`.
    pub fn standard(newest_opset: u32) -> Target {
        let opsets = *OPSETS.start()..=newest_opset.min(*OPSETS.end());
        Target { opsets, standard_only: true, contrib_ops: false, bundles: true }
    }
}

/// Everything that tensorproof's own engine takes.
impl Default for Target {
    fn default() -> Target {
        Target { opsets: OPSETS, standard_only: false, contrib_ops: true, bundles: true }
    }
}

/// Whether every dimension of each of `values` is declared as a number.
pub(crate) fn have_fixed_shapes(values: &[ValueInfo]) -> bool {
    let are_numbers = |dims: &Vec<Dim>| dims.iter().all(|dim| matches!(dim, Dim::Fixed(_)));
    values.iter().all(|value| value.shape.as_ref().is_some_and(are_numbers))
}

pub(crate) fn has_non_finite_value(tensor: &Tensor) -> bool {
    tensor.dtype().is_float() && codec::values(tensor).any(|value| !value.is_finite())
}

/// Each operand and result of `node`, with the parameter of `schema` that describes it.
pub(crate) fn parameters<'a>(
    node: &'a Node,
    schema: &'a Schema,
) -> impl Iterator<Item = (&'a String, &'a Parameter)> {
    let inputs = node.inputs.iter().zip((0..).map_while(|at| schema.input(at)));
    inputs.chain(node.outputs.iter().zip((0..).map_while(|at| schema.output(at))))
}
