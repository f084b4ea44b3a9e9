//! From a draft to a model and its inputs.

use std::collections::BTreeSet;

use itertools::Itertools;
use tensorproof_ir::{Dim, Graph, Model, Node, Op, Tensor, ValueInfo};

use super::operands::tensor_type;
use super::{Draft, Fill, Home, Origin, Step, Subgraph, ensure};

/// Ops whose results have the rank of their first operand, unless `keepdims` is cleared.
#[rustfmt::skip]
const KEEP_RANK: &[Op] = {
    use Op::*;
    &[
        ArgMax, ArgMin, AveragePool, Cast, Concat, Conv, ConvInteger, ConvTranspose, CumSum,
        DequantizeLinear, GatherElements, GroupNormalization, InstanceNormalization, LRN,
        LayerNormalization, LogSoftmax, MaxPool, Pad, QLinearConv, QuantizeLinear, RMSNormalization,
        ReduceL2, ReduceMax, ReduceMean, ReduceMin, ReduceSum, Resize, ScatterElements, ScatterND,
        Slice, Softmax, Split, Tile, TopK, Transpose, Trilu,
    ]
};

/// Ops whose result has the highest rank among their operands.
#[rustfmt::skip]
const BROADCAST: &[Op] = {
    use Op::*;
    &[
        Abs, Add, Clip, Cos, Div, Elu, Equal, Erf, Exp, Gelu, Greater, GreaterOrEqual, HardSigmoid,
        LeakyRelu, Less, LessOrEqual, Log, Max, Mean, Min, Mod, Mul, Neg, Not, PRelu, Pow,
        Reciprocal, Relu, Round, Sigmoid, Sin, Softplus, Sqrt, Sub, Sum, Tanh, Where,
    ]
};

/// A model whose inputs are not yet declared, since later runs may change their shapes.
pub(crate) struct Finished {
    pub(crate) model: Model,
    inputs: Vec<usize>,
}

impl Draft {
    /// The graph that computes the [exposed](Value::expose) values.
    ///
    /// Should the reference have refused a node, that node is the result instead: a generator's
    /// mistake is to be reported, not retried until it is hidden.
    pub(crate) fn finish(&self) -> Option<Finished> {
        let mut outputs = self.results.borrow().clone();
        if let Some(refused) = self.refused.get() {
            outputs = vec![refused];
        }
        ensure(!outputs.is_empty())?;
        let mut needed = BTreeSet::new();
        outputs.iter().for_each(|&id| self.gather(id, &mut needed));
        outputs.extend(needed.iter().filter(|&&id| self.slots.borrow()[id].exposed));
        outputs = outputs.into_iter().sorted().unique().collect();
        if self.chance(25) {
            outputs = self.shuffled(outputs);
        }

        let mut graph = self.graph(0, &needed, &outputs);
        let mut inputs = Vec::new();
        for &id in &needed {
            let home = self.slots.borrow()[id].home();
            match home {
                Some(Home::Input) => inputs.push(id),
                Some(Home::Initializer) => {
                    _ = graph.constants.insert(self.name(id), self.data(id, 0))
                }
                Some(Home::ConstantNode) => graph.nodes.insert(0, self.constant_node(id)),
                Some(Home::Parameter { .. }) | None => {}
            }
        }
        Some(Finished { model: Model { graph, opset: self.opset }, inputs })
    }

    /// The inputs of run number `run`.
    pub(crate) fn feeds(&self, finished: &Finished, run: u64) -> Vec<Tensor> {
        finished.inputs.iter().map(|&id| self.data(id, run)).collect()
    }

    /// The names of the inputs.
    pub(crate) fn input_names(&self, finished: &Finished) -> Vec<String> {
        finished.inputs.iter().map(|&id| self.name(id)).collect()
    }

    /// Declares the type and rank of each output, which ONNX's checker insists on.
    pub(crate) fn declare_outputs(&self, graph: &mut Graph) {
        for output in &mut graph.outputs {
            let id = id_of(&output.name);
            output.dtype = Some(self.slots.borrow()[id].dtype);
            output.shape = match graph.inputs.iter().find(|input| input.name == output.name) {
                Some(input) => input.shape.clone(),
                None => self.rank_of(id).map(|rank| vec![Dim::Unknown; rank]),
            };
        }
    }

    /// The rank of a value. The commonest ops need not be run to find it.
    fn rank_of(&self, id: usize) -> Option<usize> {
        let step = self.slots.borrow()[id].step().map(|step| self.steps.borrow()[step].clone());
        if let Some(Step { op, inputs, outputs, attributes, .. }) = step {
            let mut ranks = inputs.iter().flatten().map(|&id| self.rank_of(id));
            let keeps_rank =
                KEEP_RANK.contains(&op) && attributes.get("keepdims") != Some(&0.into());
            if keeps_rank || op == Op::BatchNormalization && outputs[0] == Some(id) {
                return ranks.next()?;
            }
            if BROADCAST.contains(&op) {
                return ranks.try_fold(0, |highest, rank| Some(highest.max(rank?)));
            }
            if matches!(op, Op::MatMul | Op::Gemm)
                && let (left @ 2.., right @ 2..) = (ranks.next()??, ranks.next()??)
            {
                return Some(left.max(right));
            }
        }
        Some(self.shape_of(id)?.len())
    }

    /// The shape of a value, unless a node before it is invalid.
    pub(super) fn shape_of(&self, id: usize) -> Option<Vec<usize>> {
        if let Some(shape) = &self.slots.borrow()[id].shape {
            return Some(shape.clone());
        }
        ensure(self.fits.get())?;
        self.evaluate(id)?;
        self.known_shape(id)
    }

    /// The shape of a value, if it is known without running anything.
    pub(super) fn known_shape(&self, id: usize) -> Option<Vec<usize>> {
        let computed = || Some(self.interpreter.borrow().ty(&self.name(id))?.shape().into());
        self.slots.borrow()[id].shape.clone().or_else(computed)
    }

    /// The longest axis of any operand of `ops`.
    pub(crate) fn longest_axis(&self, ops: &[Op]) -> usize {
        let steps = self.steps.borrow();
        let operands = steps.iter().filter(|step| ops.contains(&step.op)).flat_map(|it| &it.inputs);
        operands.flatten().filter_map(|&id| self.known_shape(id)).flatten().max().unwrap_or(0)
    }

    /// Has the reference compute a value, and first all that it needs.
    fn evaluate(&self, id: usize) -> Option<()> {
        let name = self.name(id);
        if self.interpreter.borrow().defines(&name) {
            return Some(());
        }
        let Some(step) = self.slots.borrow()[id].step() else {
            self.interpreter.borrow_mut().insert(&name, self.data(id, 0));
            return Some(());
        };
        let node = self.node_of(&self.steps.borrow()[step]);
        node.uses().try_for_each(|operand| self.evaluate(id_of(operand)))?;
        let outcome = self.interpreter.borrow_mut().eval(&node);
        outcome.map_err(|_| self.refused.update(|first| first.or(Some(id)))).ok()
    }

    /// Adds to `needed` the value `id`, all that it depends on, and its node's other results.
    pub(super) fn gather(&self, id: usize, needed: &mut BTreeSet<usize>) {
        if needed.insert(id)
            && let Some(step) = self.slots.borrow()[id].step()
        {
            let Step { inputs, outputs, branches, .. } = &self.steps.borrow()[step];
            needed.extend(outputs.iter().flatten());
            let results = branches.iter().flat_map(|subgraph| &subgraph.results);
            inputs.iter().flatten().chain(results).for_each(|&id| self.gather(id, needed));
        }
    }

    /// The nodes in `scope` that make the `needed` values.
    fn graph(&self, scope: usize, needed: &BTreeSet<usize>, outputs: &[usize]) -> Graph {
        let steps = self.steps.borrow();
        let used = needed.iter().filter_map(|&id| self.slots.borrow()[id].step()).dedup();
        let used = used.map(|step| &steps[step]).filter(|step| step.scope == scope);
        Graph {
            nodes: used.map(|step| self.node_of(step)).collect(),
            outputs: outputs.iter().map(|&id| ValueInfo::untyped(self.name(id))).collect(),
            ..Graph::default()
        }
    }

    fn node_of(&self, step: &Step) -> Node {
        let names = |ids: &[Option<usize>]| {
            ids.iter().map(|id| id.map(|id| self.name(id)).unwrap_or_default()).collect()
        };
        let mut attributes = step.attributes.clone();
        for Subgraph { name, scope, parameters, results } in &step.branches {
            let mut needed = BTreeSet::new();
            results.iter().for_each(|&result| self.gather(result, &mut needed));
            let declare =
                |ids: &[usize]| ids.iter().map(|&id| self.inner_declaration(id)).collect();
            let (inputs, outputs) = (declare(parameters), declare(results));
            let graph = Graph { inputs, outputs, ..self.graph(*scope, &needed, &[]) };
            attributes.insert(name.to_string(), graph.into());
        }
        let (inputs, outputs) = (names(&step.inputs), names(&step.outputs));
        Node { attributes, ..Node::new(step.op, inputs, outputs) }
    }

    /// What a subgraph declares of an input or output.
    fn inner_declaration(&self, id: usize) -> ValueInfo {
        let slot = &self.slots.borrow()[id];
        let has_rank =
            slot.home() == Some(Home::Parameter { has_rank: true }) && !slot.is_container;
        let shape = slot.shape.as_ref().filter(|_| has_rank).map(|it| vec![Dim::Unknown; it.len()]);
        let dtype = (!slot.is_container).then_some(slot.dtype);
        ValueInfo { dtype, shape, ..ValueInfo::untyped(self.name(id)) }
    }

    fn constant_node(&self, id: usize) -> Node {
        let attributes = [("value".into(), self.data(id, 0).into())].into();
        let outputs = vec![self.name(id)];
        Node { attributes, ..Node::new(Op::Constant, Vec::new(), outputs) }
    }

    fn data(&self, id: usize, run: u64) -> Tensor {
        let slot = &self.slots.borrow()[id];
        match &slot.origin {
            Origin::Leaf { literal: Some(tensor), .. } => tensor.clone(),
            Origin::Leaf { seed, .. } => {
                let ty = tensor_type(slot.dtype, slot.shape.as_deref().unwrap_or_default());
                slot.fill.unwrap_or(Fill::Dyadic).tensor(ty, seed ^ run, self.palette ^ run)
            }
            Origin::Step(_) => unreachable!("only inputs and constants hold data"),
        }
    }

    fn name(&self, id: usize) -> String {
        match self.slots.borrow()[id].home() {
            Some(Home::Input) => format!("x{id}"),
            Some(_) => format!("c{id}"),
            None => format!("v{id}"),
        }
    }
}

fn id_of(name: &str) -> usize {
    name[1..].parse().expect("a name is a letter and a slot number")
}
