//! Prepares a graph as PopART does, lets it be queried, and runs or trains it on batches.
//!
//! ```
//! use tensorproof_engine::graphcore::prepare::{Anchor, Preparation};
//! use tensorproof_ir::{DType, GraphBuilder, Op, Tensor};
//!
//! let mut graph = GraphBuilder::new();
//! let x = graph.input("x", DType::F32, [2]);
//! let w = graph.named_constant("w", Tensor::vector([1.0f32, -1.0]));
//! let two = graph.constant(Tensor::scalar(2));
//! let gain = graph.node(Op::Cast, [two]).with("to", DType::F32).output();
//! let scaled = graph.op(Op::Mul, [&x, &gain]);
//! let y = graph.op(Op::Mul, [&scaled, &w]);
//! let loss = graph.node(Op::L1, [&y]).with("lambda", 1.0).with("reduction", "Sum").output();
//!
//! let mut prepared = Preparation::new(graph.finish(21)?)
//!     .anchor(&loss, Anchor::All)
//!     .variables([&w])
//!     .sgd(&loss, 0.125)
//!     .prepare()?;
//! assert_eq!(prepared.data(&gain), Some(&Tensor::scalar(2.0f32)));
//! assert_eq!(prepared.shape(&y)?, [2]);
//!
//! let batch = [Tensor::vector([1.0f32, 1.0])];
//! let anchors = prepared.step(&[&batch, &batch])?;
//! assert_eq!(anchors[&loss], [Tensor::scalar(4.0f32), Tensor::scalar(3.0f32)]);
//! assert_eq!(prepared.data("w"), Some(&Tensor::vector([0.5f32, -0.5])));
//! # Ok::<(), tensorproof_ir::Error>(())
//! ```

mod anchors;
mod prepared;
mod simplify;

use std::collections::BTreeMap;

use itertools::Itertools;
use tensorproof_ir::{Error, Model, Result, Tensor, TensorType, ValueInfo, invalid};

pub use self::anchors::Anchor;
pub use self::prepared::PreparedGraph;
use crate::Options;
use crate::graphcore::train;

/// A model, and what is to be done with it. The [module](self) has an example.
#[derive(Clone, Debug)]
pub struct Preparation {
    model: Model,
    options: Options,
    anchors: BTreeMap<String, Anchor>,
    input_shapes: BTreeMap<String, Vec<usize>>,
    variables: Vec<String>,
    /// The loss and the learning rate.
    training: Option<(String, f64)>,
}

impl Preparation {
    /// Inference with the default options. Until something is anchored, the model's outputs are.
    pub fn new(model: Model) -> Preparation {
        let (options, anchors, input_shapes, variables, training) = Default::default();
        Preparation { model, options, anchors, input_shapes, variables, training }
    }

    /// Sets the threads and the [passes](crate::Pass), which parse from their names.
    pub fn options(self, options: &Options) -> Preparation {
        Preparation { options: options.clone(), ..self }
    }

    /// Has each step hand back a tensor: any in the main graph or, when training, the
    /// [gradient](train::gradient_name) of one. The node that computes it is never removed.
    pub fn anchor(mut self, name: &str, anchor: Anchor) -> Preparation {
        self.anchors.insert(name.into(), anchor);
        self
    }

    /// Fixes the symbolic dimensions of an input.
    pub fn input_shape(mut self, name: &str, shape: impl Into<Vec<usize>>) -> Preparation {
        self.input_shapes.insert(name.into(), shape.into());
        self
    }

    /// Makes initializers variables, which are never folded and which training updates.
    pub fn variables(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Preparation {
        self.variables.extend(names.into_iter().map(|name| name.as_ref().into()));
        self
    }

    /// After each batch, takes `rate` times the gradient of `loss` from each variable.
    pub fn sgd(self, loss: &str, rate: f64) -> Preparation {
        Preparation { training: Some((loss.into(), rate)), ..self }
    }

    /// Adds the gradients and updates, folds constants, removes copies and unused nodes, and plans.
    pub fn prepare(mut self) -> Result<PreparedGraph> {
        self.model.validate()?;
        self.fix_input_shapes()?;
        let variables = self.feed_variables()?;
        let Preparation { mut model, options, mut anchors, training, .. } = self;
        let outputs = std::mem::take(&mut model.graph.outputs);
        if anchors.is_empty() {
            anchors.extend(outputs.into_iter().map(|output| (output.name, Anchor::All)));
        }
        anchors.values().try_for_each(|anchor| anchor.check())?;
        let mut results = Vec::new();
        if let Some((loss, rate)) = &training {
            let anchored = anchors.keys().filter_map(|name| train::differentiated(name));
            (model, results) = train::add_sgd(&model, loss, *rate, &variables, anchored, &options)?;
            results.push(loss.clone());
        }
        model.graph.outputs = anchors.keys().chain(&results).map(ValueInfo::untyped).collect();
        model.validate()?;
        let (model, types) = simplify::apply(&model, &options)?;
        PreparedGraph::new(model, &options, types, anchors, variables, training.is_some())
    }

    fn fix_input_shapes(&mut self) -> Result<()> {
        for (name, shape) in &self.input_shapes {
            let input = self.model.graph.inputs.iter_mut().find(|input| input.name == *name);
            let input = input.ok_or_else(|| invalid!("the model has no input named '{name}'"))?;
            let dtype =
                input.dtype.ok_or_else(|| invalid!("input '{name}' has no element type"))?;
            let ty = TensorType::new(dtype, &shape[..])?;
            input.check(&ty)?;
            *input = ValueInfo::typed(name, &ty);
        }
        Ok(())
    }

    /// Turns each variable into one more input, and returns their first values.
    fn feed_variables(&mut self) -> Result<Vec<(String, Tensor)>> {
        let (graph, mut variables) = (&mut self.model.graph, Vec::new());
        for name in self.variables.iter().unique() {
            let Some(tensor) = graph.constants.remove(name) else {
                let known = graph.constants.keys().cloned().collect();
                return Err(Error::UnknownName { role: "initializer", name: name.clone(), known });
            };
            graph.inputs.push(ValueInfo::typed(name, tensor.ty()));
            variables.push((name.clone(), tensor));
        }
        Ok(variables)
    }
}
