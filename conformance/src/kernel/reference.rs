//! What a kernel should compute: steps on tensors whose types are all known.
//!
//! Arithmetic is left to ONNX nodes, which the reference interpreter evaluates. All data movement
//! is one kind of step, so that any part of a result can be traced back to what it needs.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorproof_engine::{Options, Session};
use tensorproof_ir::{DType, Model, Node, Op, Result, Tensor, TensorType, ValueInfo, require};
use tensorproof_reference::Leeway;

use crate::case::axes::Types;
use crate::case::cut::Values;

/// The computation that a kernel is held to, at the shapes of one example.
#[derive(Clone)]
pub struct Reference {
    pub(super) opset: u32,
    pub(super) inputs: Vec<String>,
    pub(super) outputs: Vec<String>,
    pub(super) constants: Values,
    pub(super) types: Types,
    pub(super) steps: Vec<Step>,
}

#[derive(Clone)]
pub(super) enum Step {
    Node(Node),
    Move { sources: Vec<String>, result: String, layout: Layout },
    Loosen { source: String, result: String, leeway: Leeway },
}

/// Where each element of a moved tensor comes from.
#[derive(Clone)]
pub(super) enum Layout {
    /// The row-major position `offset + Σ index · stride` of the only source.
    Strided { offset: usize, strides: Vec<isize> },
    /// The sources lie side by side along this axis.
    Joined(usize),
    /// For each element, the number of a source and a row-major position in it.
    Listed(std::sync::Arc<[(u32, u32)]>),
}

impl Step {
    pub(super) fn operands(&self) -> Vec<&str> {
        match self {
            Step::Node(node) => node.uses().collect(),
            Step::Move { sources, .. } => sources.iter().map(String::as_str).collect(),
            Step::Loosen { source, .. } => vec![source],
        }
    }

    pub(super) fn results(&self) -> Vec<&str> {
        match self {
            Step::Node(node) => node.results().collect(),
            Step::Move { result, .. } | Step::Loosen { result, .. } => vec![result],
        }
    }

    /// What it computes. A step that is no node computes nothing.
    pub(super) fn op(&self) -> Op {
        if let Step::Node(node) = self { node.op } else { Op::Identity }
    }
}

/// The distance between neighbours along each axis of a row-major tensor.
pub(super) fn strides(shape: &[usize]) -> Vec<isize> {
    (1..=shape.len()).map(|next| shape[next..].iter().product::<usize>() as isize).collect()
}

pub(super) fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

impl Reference {
    /// The graph of `model`, at the shapes of `example`.
    pub fn from_model(model: &Model, example: &[Tensor]) -> Result<Reference> {
        model.validate()?;
        let graph = &model.graph;
        let (expected, actual) = (graph.inputs.len(), example.len());
        require!(actual == expected, "the model takes {expected} inputs, not {actual}");
        let names = |values: &[ValueInfo]| values.iter().map(|it| it.name.clone()).collect_vec();
        let mut reference = Reference {
            opset: model.opset,
            inputs: names(&graph.inputs),
            outputs: names(&graph.outputs),
            constants: graph.constants.clone().into_iter().collect(),
            types: Types::default(),
            steps: Vec::new(),
        };
        // The engine only says how large each value is. The reference checks that as it goes.
        let mut exposed = graph.clone();
        exposed.outputs =
            graph.nodes.iter().flat_map(Node::results).map(ValueInfo::untyped).collect();
        let inner = names(&exposed.outputs);
        let values = Session::new(model.with_graph(exposed), &Options::default())?.run(example)?;
        let leaves = reference.inputs.iter().zip(example).chain(&graph.constants);
        let all = leaves.chain(inner.iter().zip(&values));
        reference.types = all.map(|(name, it)| (name.clone(), it.ty().clone())).collect();
        graph.nodes.iter().for_each(|node| reference.add(node));
        Ok(reference)
    }

    fn add(&mut self, node: &Node) {
        if let (Op::Constant, Some(value)) = (node.op, node.attributes.values().next())
            && let Some(tensor) = value.to_tensor()
        {
            self.constants.insert(node.outputs[0].clone(), tensor);
            return;
        }
        let step = self.layout_of(node).map(|layout| {
            let count = if node.op == Op::Concat { node.inputs.len() } else { 1 };
            let (sources, result) = (node.inputs[..count].to_vec(), node.outputs[0].clone());
            Step::Move { sources, result, layout }
        });
        self.steps.push(step.unwrap_or_else(|| Step::Node(node.clone())));
    }

    /// The layout of a node that only moves data, if types and attributes alone give it.
    fn layout_of(&self, node: &Node) -> Option<Layout> {
        let from = self.types.get(node.inputs.first()?)?.shape();
        let to = self.types.get(node.outputs.first()?)?.shape();
        let axis = |given: i64| given.rem_euclid(to.len().max(1) as i64) as usize;
        let own = strides(from);
        let strides = match node.op {
            Op::Concat => return Some(Layout::Joined(axis(node.int("axis")?))),
            Op::Reshape | Op::Flatten | Op::Squeeze | Op::Unsqueeze | Op::Identity => strides(to),
            Op::Transpose => match node.ints("perm") {
                Some(order) => order.iter().map(|&given| own[axis(given)]).collect(),
                None => own.into_iter().rev().collect(),
            },
            Op::Expand => {
                let kept = from.iter().zip(own).map(|(&size, it)| if size == 1 { 0 } else { it });
                std::iter::repeat_n(0, to.len() - from.len()).chain(kept).collect()
            }
            _ => return None,
        };
        Some(Layout::Strided { offset: 0, strides })
    }

    pub(super) fn ty(&self, name: &str) -> &TensorType {
        &self.types[name]
    }

    pub(super) fn shape(&self, name: &str) -> &[usize] {
        self.ty(name).shape()
    }

    /// Whether it has so long a chain of multiplications that it must be an unrolled loop.
    pub(super) fn is_recurrence(&self) -> bool {
        const LONG: usize = 32;
        let mut depths: FxHashMap<&str, usize> = FxHashMap::default();
        self.steps.iter().any(|step| {
            let before = step.operands().iter().filter_map(|name| depths.get(name).copied()).max();
            let depth = before.unwrap_or(0) + usize::from(step.op() == Op::Mul);
            depths.extend(step.results().into_iter().map(|name| (name, depth)));
            depth >= LONG
        })
    }

    pub(super) fn check_inputs(&self, inputs: &[Tensor]) -> Result<()> {
        let (expected, actual) = (self.inputs.len(), inputs.len());
        require!(actual == expected, "the reference takes {expected} inputs, not {actual}");
        let gives_any = self.outputs.iter().any(|name| self.ty(name).count() > 0);
        require!(
            gives_any,
            "there is nothing to judge: the reference gives no tensor with elements"
        );
        let check =
            |(name, it): (&String, &Tensor)| ValueInfo::typed(name, self.ty(name)).check(it.ty());
        self.inputs.iter().zip(inputs).try_for_each(check)
    }
}
