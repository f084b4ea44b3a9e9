//! A runtime that computes each node with the reference, except where a quirk says otherwise.

use tensorproof_conformance::backend::{
    Backend, Description, Failure, Kind, Limit, Outputs, Settings,
};
use tensorproof_conformance::{Case, Target};
use tensorproof_ir::{Attribute, DType, Graph, Node, Op, Tensor};
use tensorproof_reference::{Interpreter, codec};

/// A name, the ops concerned, and what the first result of such a node becomes, if it changes. The
/// function calls its [`Site`] `c`.
pub(crate) type Quirk = (&'static str, &'static [Op], fn(&Site) -> Option<Tensor>);

pub(crate) const NO_QUIRK: Quirk = ("no fault", &[], |_| None);

/// What the planted runtimes accept: standard ONNX, at opsets that are in wide use.
pub(crate) fn target() -> Target {
    Target::standard(23)
}

pub(crate) struct Runtime {
    description: Description,
    quirk: Quirk,
    /// How many results the quirk has changed.
    pub(crate) changes: usize,
}

impl Runtime {
    pub(crate) fn new(quirk: Quirk) -> Runtime {
        Runtime { description: Description::new(quirk.0, "0", target()), quirk, changes: 0 }
    }
}

impl Backend for Runtime {
    fn description(&self) -> &Description {
        &self.description
    }

    fn run(&mut self, case: &Case, _: &Settings, _: &Limit) -> Result<Outputs, Failure> {
        let (graph, mut earlier) = (&case.model.graph, Vec::new());
        let mut run = |feeds: &Vec<Tensor>| {
            let mut values = Interpreter::concrete(case.model.opset);
            let feeds = graph.inputs.iter().map(|input| &input.name).zip(feeds);
            feeds
                .chain(&graph.constants)
                .for_each(|(name, tensor)| values.insert(name, tensor.clone()));
            let mut calls = Vec::new();
            for node in &graph.nodes {
                values
                    .eval(node)
                    .map_err(|error| Failure::new(Kind::Refused, error.to_string()))?;
                let inputs = node.inputs.iter().map(|name| values.tensor(name)).collect();
                // No quirk concerns a node that makes a sequence.
                let Some(y) = node.outputs.iter().find_map(|it| values.tensor(it)) else {
                    continue;
                };
                let call = Call { node: node.clone(), opset: case.model.opset, inputs, y };
                let site =
                    Site { call: &call, graph, before: &calls, earlier: &earlier, values: &values };
                let (_, ops, change) = self.quirk;
                if let Some(y) = ops.contains(&node.op).then(|| change(&site)).flatten() {
                    self.changes += usize::from(y != call.y);
                    values.insert(&node.outputs[0], y);
                }
                calls.push(call);
            }
            earlier.push(calls);
            Ok(graph.outputs.iter().filter_map(|output| values.tensor(&output.name)).collect())
        };
        case.runs.iter().map(&mut run).collect()
    }
}

/// A node with its operands, to be altered and run again.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) node: Node,
    pub(crate) opset: u32,
    pub(crate) inputs: Vec<Option<Tensor>>,
    /// The right first result.
    pub(crate) y: Tensor,
}

/// A call, and what a runtime could know when it makes it.
pub(crate) struct Site<'a> {
    call: &'a Call,
    pub(crate) graph: &'a Graph,
    pub(crate) before: &'a [Call],
    pub(crate) values: &'a Interpreter,
    /// The calls of each earlier run.
    earlier: &'a [Vec<Call>],
}

impl std::ops::Deref for Site<'_> {
    type Target = Call;

    fn deref(&self) -> &Call {
        self.call
    }
}

impl Site<'_> {
    /// The call that made operand number `at`, if its op is `op`.
    pub(crate) fn after(&self, at: usize, op: Op) -> Option<&Call> {
        self.maker(self.node.inputs.get(at)?).filter(|call| call.node.op == op)
    }

    pub(crate) fn maker(&self, name: &String) -> Option<&Call> {
        self.before.iter().find(|call| call.node.outputs[0] == *name)
    }

    /// Operand number `at`, if it is an initializer.
    pub(crate) fn constant(&self, at: usize) -> Option<&Tensor> {
        self.graph.constants.get(self.node.inputs.get(at)?)
    }

    /// The nodes that use this one's result.
    pub(crate) fn users(&self) -> impl Iterator<Item = &Node> {
        self.graph.nodes.iter().filter(|node| node.inputs.contains(&self.node.outputs[0]))
    }

    /// A list of a `node` that may not have run yet, if it is an attribute or an initializer.
    pub(crate) fn list_of(&self, node: &Node, name: &str, at: usize) -> Option<Vec<i64>> {
        let operand = node.inputs.get(at).and_then(|name| self.graph.constants.get(name));
        let call = Call { node: node.clone(), inputs: Vec::new(), ..self.call.clone() };
        call.on(at, operand.cloned()).list(name, at)
    }

    pub(crate) fn is_output(&self) -> bool {
        self.graph.outputs.iter().any(|output| output.name == self.node.outputs[0])
    }

    /// This node's call in each earlier run.
    pub(crate) fn history(&self) -> impl DoubleEndedIterator<Item = &Call> {
        self.earlier.iter().map(|calls| &calls[self.before.len()])
    }
}

impl Call {
    /// Operand number `at`, if it is given.
    pub(crate) fn x(&self, at: usize) -> Option<&Tensor> {
        self.inputs.get(at)?.as_ref()
    }

    /// A list that is an attribute at some opsets and operand number `at` at others.
    pub(crate) fn list(&self, name: &str, at: usize) -> Option<Vec<i64>> {
        let operand = || Some(integers(self.x(at)?).map(|value| value as i64).collect());
        self.node.ints(name).map(Vec::from).or_else(operand)
    }

    /// The axis that the attribute `axis` names, counted from the front.
    pub(crate) fn axis(&self, default: i64) -> Option<usize> {
        let rank = self.x(0)?.shape().len() as i64;
        Some(self.node.int("axis").unwrap_or(default).checked_rem_euclid(rank)? as usize)
    }

    /// Whether some element of a list attribute is above `floor`.
    pub(crate) fn exceeds(&self, name: &str, floor: i64) -> bool {
        self.node.ints(name).is_some_and(|values| values.iter().any(|&value| value > floor))
    }

    pub(crate) fn with(&self, name: &str, value: impl Into<Attribute>) -> Call {
        let mut call = self.clone();
        call.node.attributes.insert(name.into(), value.into());
        call
    }

    pub(crate) fn without(&self, name: &str) -> Call {
        let mut call = self.clone();
        call.node.attributes.remove(name);
        call
    }

    /// This call with operand number `at` replaced, or left out.
    pub(crate) fn on(&self, at: usize, operand: impl Into<Option<Tensor>>) -> Call {
        let mut call = self.clone();
        call.inputs.resize(call.inputs.len().max(at + 1), None);
        call.inputs[at] = operand.into();
        call
    }

    /// Another op, on other operands and with no attributes.
    pub(crate) fn other(&self, op: Op, operands: &[&Tensor]) -> Call {
        let node =
            Node { op, attributes: [].into(), outputs: vec!["y".into()], ..self.node.clone() };
        let inputs = operands.iter().map(|&operand| Some(operand.clone())).collect();
        Call { node, inputs, opset: 23, y: self.y.clone() }
    }

    /// The first result.
    pub(crate) fn run(&self) -> Option<Tensor> {
        let (mut values, mut node) = (Interpreter::concrete(self.opset), self.node.clone());
        let define = |(at, operand): (usize, &Option<Tensor>)| {
            let name = operand.as_ref().map(|_| format!("operand{at}")).unwrap_or_default();
            operand.iter().for_each(|tensor| values.insert(&name, tensor.clone()));
            name
        };
        node.inputs = self.inputs.iter().enumerate().map(define).collect();
        values.eval(&node).ok()?;
        values.tensor(&node.outputs[0])
    }

    /// The first result, had the operands of the first one's type gone through `dtype`.
    pub(crate) fn run_through(&self, dtype: DType) -> Option<Tensor> {
        let original = self.x(0)?.dtype();
        let narrow = |x: Tensor| if x.dtype() == original { through(&x, dtype) } else { x };
        Call { inputs: self.inputs.iter().map(|x| x.clone().map(narrow)).collect(), ..self.clone() }
            .run()
    }

    /// A result whose elements are `f` of the first two operands', broadcast.
    pub(crate) fn zip(&self, f: impl Fn(f64, f64, f64) -> f64) -> Option<Tensor> {
        let shape =
            Tensor::vector(self.y.shape().iter().map(|&size| size as i64).collect::<Vec<_>>());
        let spread = |at| Some(values(&self.other(Op::Expand, &[self.x(at)?, &shape]).run()?));
        let (a, b) = (spread(0)?, spread(1)?);
        Some(map(&self.y, |at, y| f(a[at], b[at], y)))
    }

    /// A result whose elements are `f` of the first operand's and the right result's.
    pub(crate) fn each(&self, f: impl Fn(f64, f64) -> f64) -> Option<Tensor> {
        let x = values(self.x(0)?);
        Some(map(&self.y, |at, y| f(x[at], y)))
    }

    /// A scalar of the result's type.
    pub(crate) fn scalar(&self, value: f64) -> Option<Tensor> {
        codec::tensor(self.y.dtype(), [], [value]).ok()
    }

    /// Goes on only if the first operand is of `dtype`.
    pub(crate) fn is(&self, dtype: DType) -> Option<()> {
        when(self.x(0)?.dtype() == dtype)
    }
}

/// Goes on only if `condition` holds.
pub(crate) fn when(condition: bool) -> Option<()> {
    condition.then_some(())
}

pub(crate) fn values(tensor: &Tensor) -> Vec<f64> {
    codec::values(tensor).collect()
}

pub(crate) fn integers(tensor: &Tensor) -> impl Iterator<Item = i128> {
    tensor.bits().map(|bits| codec::decode_integer(tensor.dtype(), bits))
}

/// `tensor` with `f` applied to each position and value. What `f` keeps stays bit for bit.
pub(crate) fn map(tensor: &Tensor, f: impl Fn(usize, f64) -> f64) -> Tensor {
    let element = |(at, bits)| {
        let old = codec::decode(tensor.dtype(), bits);
        let new = f(at, old);
        if new.to_bits() == old.to_bits() { bits } else { codec::encode(tensor.dtype(), new) }
    };
    Tensor::from_bits(tensor.ty().clone(), tensor.bits().enumerate().map(element))
        .expect("the count is kept")
}

/// `tensor` after a round trip through the float type `dtype`.
pub(crate) fn through(tensor: &Tensor, dtype: DType) -> Tensor {
    let narrowed =
        codec::values(tensor).map(|value| codec::decode(dtype, codec::encode(dtype, value)));
    codec::tensor(tensor.dtype(), tensor.shape(), narrowed).expect("the count is kept")
}

/// `tensor` with zeros from `start` onwards along `axis`.
pub(crate) fn cut(tensor: &Tensor, axis: usize, start: usize) -> Tensor {
    let (size, inner) =
        (tensor.shape()[axis], tensor.shape()[axis + 1..].iter().product::<usize>());
    map(tensor, |at, value| if at / inner % size >= start { 0.0 } else { value })
}
