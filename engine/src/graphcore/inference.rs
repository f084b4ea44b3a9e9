//! What is known of a model's tensors before it runs: their types, and the data of those that
//! depend on no input. Each node is lowered just as a session would, and nothing is planned.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorproof_ir::{Model, Node, Op, Result, Tensor, TensorType};
use tensorproof_kernels::{ConstantCache, ForkGuard, Workers};

use crate::build::{Builder, Built, Halt};
use crate::plan::{NodeError, Planner};
use crate::program::{Constant, Value, fingerprint};
use crate::{Options, lower};

/// Covers the main graph. A tensor whose shape depends on data, on a branch or on a symbolic
/// dimension is unknown, as is everything computed from one.
pub(super) struct Inference<'a> {
    pub model: &'a Model,
    builder: Builder<'a>,
    values: FxHashMap<&'a str, Value>,
}

impl<'a> Inference<'a> {
    /// Infers the types of a valid `model`, and lends the result to `body`.
    pub(super) fn with<R>(
        model: &Model,
        options: &Options,
        body: impl FnOnce(&mut Inference) -> Result<R>,
    ) -> Result<R> {
        let _no_fork = ForkGuard::new();
        let (cache, workers) = (ConstantCache::default(), Workers::new(options.threads));
        let planner = Planner { options, cache: &cache, workers: &workers };
        let mut inference =
            Inference { model, builder: Builder::new(&planner), values: FxHashMap::default() };
        for (position, input) in model.graph.inputs.iter().enumerate() {
            if let Some(ty) = input.fixed_type().transpose()? {
                inference
                    .values
                    .insert(&input.name, inference.builder.input(position, &(&ty).into()));
            }
        }
        for (name, tensor) in &model.graph.constants {
            inference.add_constant(name, tensor.clone());
        }
        for (position, node) in model.graph.nodes.iter().enumerate() {
            inference.builder.begin_node(position, &[]);
            let outcome = inference.add_node(node);
            inference.explain(node, outcome)?;
        }
        body(&mut inference)
    }

    /// The type and shape of a tensor, if they are known.
    pub(super) fn ty(&self, name: &str) -> Option<TensorType> {
        let value = *self.values.get(name)?;
        self.builder.concrete_type(value).ok()
    }

    /// Computes a tensor, if it depends on no input.
    pub(super) fn data(&mut self, node: &Node, name: &str) -> Result<Option<Tensor>> {
        let Some(&value) = self.values.get(name) else { return Ok(None) };
        let outcome = self.builder.data(value);
        Ok(self.explain(node, outcome)?.flatten())
    }

    /// Whether lowering found that two names stand for one tensor.
    pub(super) fn are_same(&self, a: &str, b: &str) -> bool {
        self.values.get(a).is_some_and(|value| self.values.get(b) == Some(value))
    }

    /// The bytes that folded constants may total.
    pub(super) fn fold_budget(&self) -> usize {
        self.builder.fold_budget()
    }

    /// Names the node in an error. Nothing comes of a step that needs data.
    pub(super) fn explain<T>(&self, node: &Node, outcome: Built<T>) -> Result<Option<T>> {
        match outcome {
            Ok(result) => Ok(Some(result)),
            Err(Halt::Needs(_)) => Ok(None),
            Err(Halt::Refused(cause)) => {
                Err(node.error(node.inputs.iter().filter_map(|name| self.ty(name)), cause))
            }
            Err(Halt::Failed(NodeError { origin, cause })) => {
                Err(self.model.graph.nodes.get(origin).unwrap_or(node).error([], cause))
            }
        }
    }

    fn add_constant(&mut self, name: &'a str, tensor: Tensor) {
        let constant = Constant::new(tensor, fingerprint(name));
        self.values.insert(name, self.builder.identified_constant(&constant));
    }

    fn add_node(&mut self, node: &'a Node) -> Built<()> {
        if node.op == Op::Constant {
            let tensor = node.attributes.values().exactly_one().ok().and_then(|x| x.to_tensor());
            tensor.into_iter().for_each(|tensor| self.add_constant(&node.outputs[0], tensor));
        } else if node.subgraphs().next().is_none()
            && !node.op.is_container_op()
            && node.uses().all(|name| self.values.contains_key(name))
        {
            let inputs: Vec<_> =
                node.inputs.iter().map(|name| self.values.get(&**name).copied()).collect();
            let outputs = lower::node(&mut self.builder, node, self.model.opset, &inputs)?;
            let named = node.outputs.iter().map(String::as_str).zip(outputs);
            self.values.extend(named.filter(|(name, _)| !name.is_empty()));
        }
        Ok(())
    }
}
