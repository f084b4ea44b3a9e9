//! Running graphs, whole or a node at a time.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use tensorproof_ir::{DType, Error, Graph, Model, Node, Op, OpError, Result, Tensor, TensorType};
use tensorproof_ir::{invalid, require};

use crate::budget::Budget;
use crate::call::Call;
use crate::number::{Math, Rules};
use crate::value::Value;
use crate::{AllowedTensor, Profile, ops, typing};

/// The results that a backend with this `profile` may give for each of the model's outputs.
pub fn allowed(model: &Model, inputs: &[Tensor], profile: &Profile) -> Result<Vec<AllowedTensor>> {
    let mut interpreter = Interpreter::new(model.opset, profile);
    let outputs = interpreter.run_model(model, inputs)?;
    Ok(outputs.iter().map(|value| value.allowed(&interpreter.rules)).collect())
}

/// One result for each of the model's outputs: every node is computed in `f64` and then rounded.
pub fn run(model: &Model, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let outputs = Interpreter::concrete(model.opset).run_model(model, inputs)?;
    Ok(outputs.iter().map(Value::member).collect())
}

/// Named values, to which nodes add one at a time. Clones share their elements.
#[derive(Clone, Debug)]
pub struct Interpreter {
    opset: u32,
    rules: Rules,
    values: FxHashMap<String, Value>,
    /// What a backend gave for results that are yet to be defined.
    observed: FxHashMap<String, Tensor>,
    budget: Budget,
}

impl Interpreter {
    /// An interpreter that works as [`allowed`] does.
    pub fn new(opset: u32, profile: &Profile) -> Self {
        let rules = Rules { profile: *profile, concrete: false };
        let (values, observed) = Default::default();
        Interpreter { opset, rules, values, observed, budget: Budget::default() }
    }

    /// An interpreter that works as [`run`] does.
    pub fn concrete(opset: u32) -> Self {
        let mut interpreter = Interpreter::new(opset, &Profile::default());
        interpreter.rules.concrete = true;
        interpreter
    }

    /// Defines or replaces the value `name`.
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) {
        self.budget.grant(tensor.count());
        self.values.insert(name.into(), tensor.into());
    }

    /// Defines `name` as any value that rounds to `tensor`. A runtime that shows an inner value
    /// may go on from the wider one that it had.
    pub fn insert_unrounded(&mut self, name: impl Into<String>, tensor: Tensor) {
        self.budget.grant(tensor.count());
        self.values.insert(name.into(), Value::from(tensor).unrounded(&self.rules));
    }

    /// Says what a backend gave for the result `name`. A recurrent layer then takes each step from
    /// the backend's own state, so that its bounds do not grow with the length of the sequence.
    pub fn observe(&mut self, name: impl Into<String>, tensor: Tensor) {
        self.observed.insert(name.into(), tensor);
    }

    /// Forgets the value `name`.
    pub fn remove(&mut self, name: &str) {
        self.values.remove(name);
    }

    /// The element type and shape of the value `name`.
    pub fn ty(&self, name: &str) -> Option<&TensorType> {
        self.values.get(name).map(Value::ty)
    }

    /// What a backend may give for the value `name`.
    pub fn allowed(&self, name: &str) -> Option<AllowedTensor> {
        Some(self.values.get(name)?.allowed(&self.rules))
    }

    /// The value `name`, if it is given data or a rearrangement of some.
    pub fn bits(&self, name: &str) -> Option<&Tensor> {
        self.values.get(name)?.bits()
    }

    /// One tensor that is allowed for the value `name`.
    pub fn tensor(&self, name: &str) -> Option<Tensor> {
        self.values.get(name).map(Value::member)
    }

    /// Defines the node's outputs. On an error no value changes.
    pub fn eval(&mut self, node: &Node) -> Result<()> {
        /// A node counts as this much given data, so that long graphs of small tensors run.
        const NODE_SIZE: usize = 16;
        self.budget.grant(NODE_SIZE + node.tensor("value").map_or(0, Tensor::count));
        let outputs = self.outputs_of(node).map_err(|cause| {
            node.error(node.inputs.iter().filter_map(|name| self.ty(name)).cloned(), cause)
        })?;
        for (name, value) in node.outputs.iter().zip(outputs).filter(|(name, _)| !name.is_empty()) {
            let value = if self.rules.concrete { value.member().into() } else { value };
            self.values.insert(name.clone(), value);
        }
        Ok(())
    }

    fn outputs_of(&mut self, node: &Node) -> Result<Vec<Value>, OpError> {
        let opset = self.opset;
        let schema = node.schema(opset)?;
        let named = |name: &String| (!name.is_empty()).then(|| self.value(name)).transpose();
        let inputs: Vec<Option<&Value>> = node.inputs.iter().map(named).try_collect()?;
        let dtypes = inputs.iter().map(|input| input.map(Value::dtype)).collect_vec();
        typing::check(node.op, schema, &dtypes)?;
        inputs.iter().flatten().try_for_each(|input| self.budget.reserve(input.shape()))?;
        let math = Math::new(&self.rules, dtypes.first().copied().flatten().unwrap_or(DType::F32));
        let observed = node.outputs.first().and_then(|name| self.observed.get(name));
        let call = Call { node, opset, inputs, observed, math, budget: &self.budget };
        let outputs = match node.op {
            Op::If => {
                let name = if call.integer(0)? != 0 { "then_branch" } else { "else_branch" };
                self.run_branch(node.graph(name).ok_or_else(|| invalid!("'{name}' is missing"))?)?
            }
            _ => ops::eval(&call)?,
        };
        let count = outputs.len();
        let wants_more = node.outputs.iter().skip(count).any(|name| !name.is_empty());
        require!(!wants_more, "it has only {count} outputs");
        Ok(outputs)
    }

    fn value(&self, name: &str) -> Result<&Value, OpError> {
        self.values.get(name).ok_or_else(|| invalid!("'{name}' is not defined"))
    }

    fn run_branch(&mut self, branch: &Graph) -> Result<Vec<Value>> {
        require!(branch.inputs.is_empty(), "a branch takes no inputs");
        let capture = |name: &str| self.value(name).map(|value| (name.to_owned(), value.clone()));
        let values = branch.captures().into_iter().map(capture).try_collect()?;
        let (observed, budget) = (FxHashMap::default(), self.budget.clone());
        let mut inner = Interpreter { values, observed, budget, ..*self };
        let outputs = inner.run_graph(branch);
        self.budget = inner.budget;
        outputs
    }

    fn run_model(&mut self, model: &Model, inputs: &[Tensor]) -> Result<Vec<Value>> {
        model.validate()?;
        let declared = &model.graph.inputs;
        if let Some(missing) = declared.get(inputs.len()) {
            return Err(Error::MissingInput { name: missing.name.clone() });
        }
        let (expected, actual) = (declared.len(), inputs.len());
        require!(actual == expected, "the model takes {expected} inputs, not {actual}");
        for (input, tensor) in declared.iter().zip(inputs) {
            input.check(tensor.ty())?;
            self.insert(&input.name, tensor.clone());
        }
        self.run_graph(&model.graph)
    }

    fn run_graph(&mut self, graph: &Graph) -> Result<Vec<Value>> {
        for (name, tensor) in &graph.constants {
            self.insert(name, tensor.clone());
        }
        let mut last_use = FxHashMap::default();
        for (step, node) in graph.nodes.iter().enumerate() {
            last_use.extend(node.uses().map(|name| (name, step)));
        }
        last_use.extend(graph.outputs.iter().map(|output| (output.name.as_str(), usize::MAX)));
        for (step, node) in graph.nodes.iter().enumerate() {
            self.eval(node)?;
            node.uses().filter(|name| last_use[name] == step).for_each(|name| self.remove(name));
        }
        graph.outputs.iter().map(|output| Ok(self.value(&output.name)?.clone())).collect()
    }
}
