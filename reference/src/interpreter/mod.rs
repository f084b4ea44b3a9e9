//! Running graphs, whole or a node at a time.

mod control;
mod parts;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use tensorproof_ir::{
    DType, Datum, Error, Graph, Model, Node, Op, OpError, Result, Tensor, TensorType,
};
use tensorproof_ir::{ValueInfo, invalid, require, unsupported};

use crate::budget::Budget;
use crate::call::Call;
use crate::number::{Math, Origin, Rules, is_convolution};
use crate::value::Value;
use crate::{AllowedTensor, Profile, ops, typing};

/// The results that a backend with this `profile` may give for each of the model's outputs.
pub fn allowed(model: &Model, inputs: &[Tensor], profile: &Profile) -> Result<Vec<AllowedTensor>> {
    let inputs = inputs.iter().cloned().map(Datum::Tensor).collect_vec();
    only_tensors(model, allowed_data(model, &inputs, profile)?)
}

/// One result for each of the model's outputs: every node is computed in `f64` and then rounded.
pub fn run(model: &Model, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    only_tensors(model, run_data(model, &inputs.iter().cloned().map(Datum::Tensor).collect_vec())?)
}

/// As [`allowed`], for a model that takes or gives sequences or optionals.
pub fn allowed_data(
    model: &Model,
    inputs: &[Datum<Tensor>],
    profile: &Profile,
) -> Result<Vec<Datum<AllowedTensor>>> {
    let mut interpreter = Interpreter::new(model.opset, profile);
    let outputs = interpreter.run_model(model, inputs)?;
    Ok(outputs.iter().map(|datum| datum.map(|value| value.allowed(&interpreter.rules))).collect())
}

/// As [`run`], for a model that takes or gives sequences or optionals.
pub fn run_data(model: &Model, inputs: &[Datum<Tensor>]) -> Result<Vec<Datum<Tensor>>> {
    let outputs = Interpreter::concrete(model.opset).run_model(model, inputs)?;
    Ok(outputs.iter().map(|datum| datum.map(Value::member)).collect())
}

fn only_tensors<T>(model: &Model, outputs: Vec<Datum<T>>) -> Result<Vec<T>> {
    let tensor = |(output, declared): (Datum<T>, &ValueInfo)| match output {
        Datum::Tensor(tensor) => Ok(tensor),
        other => {
            let cause = unsupported!("{} where only tensors can be given", other.kind());
            Err(Error::from(cause).in_tensor(&declared.name))
        }
    };
    outputs.into_iter().zip(&model.graph.outputs).map(tensor).collect()
}

/// Named values, to which nodes add one at a time. Clones share their elements.
#[derive(Clone, Debug)]
pub struct Interpreter {
    opset: u32,
    rules: Rules,
    values: FxHashMap<String, Datum<Value>>,
    /// What a backend gave for results that are yet to be defined.
    observed: FxHashMap<String, Tensor>,
    /// Kept only for a profile whose sums depend on them.
    origins: FxHashMap<String, Origin>,
    budget: Budget,
}

impl Interpreter {
    /// An interpreter that works as [`allowed`] does.
    pub fn new(opset: u32, profile: &Profile) -> Self {
        let (values, observed, origins, origin) = Default::default();
        let rules = Rules { profile: *profile, concrete: false, origin, tf32: false };
        Interpreter { opset, rules, values, observed, origins, budget: Budget::default() }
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
        self.values.insert(name.into(), Datum::Tensor(tensor.into()));
    }

    /// Defines `name` as any value that rounds to `tensor`. A runtime that shows an inner value
    /// may go on from the wider one that it had.
    pub fn insert_unrounded(&mut self, name: impl Into<String>, tensor: Tensor) {
        self.budget.grant(tensor.count());
        self.values.insert(name.into(), Datum::Tensor(Value::from(tensor).unrounded(&self.rules)));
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

    /// Whether there is a value `name`, be it a tensor, a sequence or an optional.
    pub fn defines(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    /// The element type and shape of the value `name`.
    pub fn ty(&self, name: &str) -> Option<&TensorType> {
        self.value(name).map(Value::ty)
    }

    /// What a backend may give for the value `name`.
    pub fn allowed(&self, name: &str) -> Option<AllowedTensor> {
        Some(self.value(name)?.allowed(&self.rules))
    }

    /// The value `name`, if it is given data or a rearrangement of some.
    pub fn bits(&self, name: &str) -> Option<&Tensor> {
        self.value(name)?.bits()
    }

    /// One tensor that is allowed for the value `name`.
    pub fn tensor(&self, name: &str) -> Option<Tensor> {
        self.value(name).map(Value::member)
    }

    /// Defines the node's outputs. On an error no value changes.
    pub fn eval(&mut self, node: &Node) -> Result<()> {
        /// A node counts as this much given data, so that long graphs of small tensors run.
        const NODE_SIZE: usize = 16;
        self.budget.grant(NODE_SIZE + node.tensor("value").map_or(0, Tensor::count));
        self.choose_hardware(node);
        let outputs = self.outputs_of(node).map_err(|cause| {
            node.error(node.inputs.iter().filter_map(|name| self.ty(name)).cloned(), cause)
        })?;
        for (name, value) in node.outputs.iter().zip(outputs).filter(|(name, _)| !name.is_empty()) {
            let value =
                if self.rules.concrete { value.map(|it| it.member().into()) } else { value };
            self.values.insert(name.clone(), value);
        }
        Ok(())
    }

    /// Sets what the sums of `node` may run on.
    fn choose_hardware(&mut self, node: &Node) {
        let profile = &self.rules.profile;
        self.rules.tf32 =
            if is_convolution(node.op) { profile.tf32_convolutions } else { profile.tf32_products };
        if profile.has_accelerator_sums() {
            let origin = Origin::of_terms(node.op, node.inputs.iter().map(|it| self.origin(it)));
            self.origins.extend(node.results().map(|it| (it.into(), origin.of_result(node.op))));
            self.rules.origin = origin;
        }
    }

    fn origin(&self, name: &str) -> Origin {
        let origin = self.origins.get(name).copied().unwrap_or_default();
        self.ty(name).map_or(origin, |ty| origin.held_in(ty.dtype()))
    }

    fn outputs_of(&mut self, node: &Node) -> Result<Vec<Datum<Value>>, OpError> {
        node.schema(self.opset)?;
        let data = || -> Result<Vec<_>, OpError> {
            let named = |name: &String| (!name.is_empty()).then(|| self.datum(name).cloned());
            node.inputs.iter().map(|name| named(name).transpose()).collect()
        };
        let is_container = |name: &String| self.defines(name) && self.value(name).is_none();
        let outputs = match node.op {
            Op::If | Op::Loop | Op::Scan | Op::SequenceMap => self.control(node, &data()?)?,
            Op::Identity if node.inputs.iter().any(is_container) => {
                data()?.into_iter().flatten().collect()
            }
            op if op.is_container_op() => {
                vec![ops::containers::eval(&self.bare_call(node), &data()?)?]
            }
            _ => self.tensors_of(node)?.into_iter().map(Datum::Tensor).collect(),
        };
        let count = outputs.len();
        let wants_more = node.outputs.iter().skip(count).any(|name| !name.is_empty());
        require!(!wants_more, "it has only {count} outputs");
        Ok(outputs)
    }

    fn tensors_of(&self, node: &Node) -> Result<Vec<Value>, OpError> {
        let opset = self.opset;
        let schema = node.schema(opset)?;
        let tensor = |name: &str| ops::containers::tensor(self.datum(name)?);
        let named = |name: &String| (!name.is_empty()).then(|| tensor(name)).transpose();
        let inputs: Vec<Option<&Value>> = node.inputs.iter().map(named).try_collect()?;
        let dtypes = inputs.iter().map(|input| input.map(Value::dtype)).collect_vec();
        typing::check(node.op, schema, &dtypes)?;
        inputs.iter().flatten().try_for_each(|input| self.budget.reserve(input.shape()))?;
        let math = Math::new(&self.rules, dtypes.first().copied().flatten().unwrap_or(DType::F32));
        let observed = node.outputs.first().and_then(|name| self.observed.get(name));
        ops::eval(&Call { node, opset, inputs, observed, math, budget: &self.budget })
    }

    /// A call without inputs, for a node whose operands need not be tensors.
    fn bare_call<'a>(&'a self, node: &'a Node) -> Call<'a> {
        let (math, budget) = (Math::new(&self.rules, DType::F32), &self.budget);
        Call { node, opset: self.opset, inputs: Vec::new(), observed: None, math, budget }
    }

    fn datum(&self, name: &str) -> Result<&Datum<Value>, OpError> {
        self.values.get(name).ok_or_else(|| invalid!("'{name}' is not defined"))
    }

    fn value(&self, name: &str) -> Option<&Value> {
        if let Datum::Tensor(value) = self.values.get(name)? { Some(value) } else { None }
    }

    fn run_model(&mut self, model: &Model, inputs: &[Datum<Tensor>]) -> Result<Vec<Datum<Value>>> {
        model.validate()?;
        let declared = &model.graph.inputs;
        if let Some(missing) = declared.get(inputs.len()) {
            return Err(Error::MissingInput { name: missing.name.clone() });
        }
        let (expected, actual) = (declared.len(), inputs.len());
        require!(actual == expected, "the model takes {expected} inputs, not {actual}");
        for (input, datum) in declared.iter().zip(inputs) {
            input.check_datum(&datum.map(|tensor| tensor.ty().clone()))?;
            datum.tensors().iter().for_each(|tensor| self.budget.grant(tensor.count()));
            self.values.insert(input.name.clone(), datum.map(|tensor| tensor.clone().into()));
        }
        self.run_graph(&model.graph)
    }

    fn run_graph(&mut self, graph: &Graph) -> Result<Vec<Datum<Value>>> {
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
        graph.outputs.iter().map(|output| Ok(self.datum(&output.name)?.clone())).collect()
    }
}
