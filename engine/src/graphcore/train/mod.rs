//! Gradients, as a transform that adds nodes to a graph. [`prepare`](crate::graphcore::prepare)
//! trains with it.
//!
//! ```
//! use tensorproof_engine::graphcore::train;
//! use tensorproof_engine::{Options, Session};
//! use tensorproof_ir::{DType, GraphBuilder, Op, Tensor};
//!
//! let mut graph = GraphBuilder::new();
//! let x = graph.input("x", DType::F32, [3]);
//! let square = graph.op(Op::MatMul, [&x, &x]);
//! let model = train::gradients(&graph.finish(21)?, &square, &["x"])?;
//!
//! let session = Session::new(model, &Options::default())?;
//! let outputs = session.run(&[Tensor::vector([1.0f32, 2.0, 3.0])])?;
//! assert_eq!(outputs, [Tensor::vector([2.0f32, 4.0, 6.0])]);
//! # Ok::<(), tensorproof_ir::Error>(())
//! ```

mod products;
mod rules;
mod tape;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorproof_ir::{GraphBuilder, Model, Op, Result, Tensor, ValueInfo, require};

use self::tape::{Tape, Typed};
use crate::Options;
use crate::build::wide;
use crate::graphcore::expr::arg;
use crate::graphcore::inference::Inference;

/// As in PopART.
const GRADIENT_PREFIX: &str = "Gradient___";

/// The name that the gradient of the tensor `name` has.
pub fn gradient_name(name: &str) -> String {
    format!("{GRADIENT_PREFIX}{name}")
}

/// The tensor that `name` would be the gradient of.
pub(super) fn differentiated(name: &str) -> Option<&str> {
    name.strip_prefix(GRADIENT_PREFIX)
}

/// `model` with one more output for each of `tensors`: the gradient of the single number `loss`
/// with respect to it, under its [`gradient_name`]. Shapes must be fixed.
///
/// Gradients pass through MatMul, Gemm and Conv; Add, Sub, Mul, Div, Neg, Sum and Mean; Relu, Cast
/// and L1; Reshape, Flatten, Squeeze, Unsqueeze, Transpose and Identity; and ReduceSum and
/// ReduceMean. Any other op that lies between one of `tensors` and the loss is refused by name.
/// None passes through an integer or a bool.
pub fn gradients(model: &Model, loss: &str, tensors: &[&str]) -> Result<Model> {
    model.validate()?;
    let mut graph = Inference::with(model, &Options::default(), |inference| {
        backpropagate(inference, loss, tensors).map(GraphBuilder::into_graph)
    })?;
    graph.outputs.extend(tensors.iter().map(|name| ValueInfo::untyped(gradient_name(name))));
    let model = Model { graph, opset: model.opset };
    model.validate()?;
    Ok(model)
}

/// Adds the gradients of `variables` and of `others`, and returns the names of the variables'
/// next values.
pub(super) fn add_sgd<'a>(
    model: &Model,
    loss: &str,
    rate: f64,
    variables: &'a [(String, Tensor)],
    others: impl Iterator<Item = &'a str>,
    options: &Options,
) -> Result<(Model, Vec<String>)> {
    require!(rate.is_finite(), "the learning rate cannot be {rate}");
    let tensors = variables.iter().map(|(name, _)| name.as_str()).chain(others).collect_vec();
    let mut graph =
        Inference::with(model, options, |inference| backpropagate(inference, loss, &tensors))?;
    let update = |(name, value): &(String, Tensor)| {
        let dtype = value.dtype();
        let [value, gradient] = [0, 1].map(|position| arg(position).cast(wide(dtype)));
        let next = (value - gradient * rate).cast(dtype);
        next.add_to(&mut graph, &[(name, dtype), (&gradient_name(name), dtype)])
    };
    let updates = variables.iter().map(update).collect::<Result<_>>()?;
    Ok((Model { graph: graph.into_graph(), opset: model.opset }, updates))
}

fn backpropagate(inference: &mut Inference, loss: &str, tensors: &[&str]) -> Result<GraphBuilder> {
    let model = inference.model;
    let mut tape = Tape::new(inference);
    let objective = tape.differentiable(loss)?;
    require!(objective.ty.count() == 1, "the loss must be one number, not {}", objective.ty);
    let targets: Vec<Typed> =
        tensors.iter().unique().map(|name| tape.differentiable(name)).try_collect()?;
    let varying = varying_with(tape.inference, tensors);

    let mut gradients = FxHashMap::from_iter([(loss, tape.filled(1, &objective.ty)?)]);
    for node in model.graph.nodes.iter().rev() {
        let incoming = node.outputs.iter().find_map(|name| gradients.get(name.as_str())).cloned();
        let Some(incoming) = incoming else { continue };
        for position in node.inputs.iter().positions(|name| varying.contains(name.as_str())) {
            let name = &node.inputs[position];
            let part = rules::gradient(&mut tape, node, position, &incoming)?;
            let total = match gradients.get(name.as_str()) {
                Some(earlier) => tape.compute(arg(0) + arg(1), &[earlier, &part])?,
                None => part,
            };
            gradients.insert(name, total);
        }
    }
    for target in targets {
        let gradient = match gradients.remove(target.name.as_str()) {
            Some(gradient) => gradient,
            None => tape.filled(0, &target.ty)?,
        };
        tape.graph.node(Op::Identity, [gradient.name]).output_named(&gradient_name(&target.name));
    }
    Ok(tape.graph)
}

/// The values that change smoothly with `tensors`. One whose type is not known may be a float.
fn varying_with<'a, 'm: 'a>(inference: &Inference<'m>, tensors: &[&'a str]) -> FxHashSet<&'a str> {
    let is_float = |name: &&str| inference.ty(name).is_none_or(|ty| ty.dtype().is_float());
    let mut varying: FxHashSet<&str> = tensors.iter().copied().collect();
    for node in &inference.model.graph.nodes {
        if node.uses().any(|name| varying.contains(name)) {
            varying.extend(node.results().filter(is_float));
        }
    }
    varying
}
