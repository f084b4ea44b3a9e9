//! ONNX files, from import to a run.

use itertools::Itertools;
use tensorproof_ir::{
    Dim, ErrorKind, Graph, Model, Node, Op, Result, Tensor, TensorType, ValueInfo, onnx, require,
};
use tensorproof_reference::{Interpreter, codec};

use super::engine::{self, MOST_ELEMENTS};
use crate::backend::Kind;
use crate::case::parameters;
use crate::{Case, Law, Trial};

pub(super) fn check(input: &[u8]) -> Result<()> {
    let Ok(model) = onnx::decode(input.to_vec()) else { return Ok(()) };
    // Bytes are compared, because a NaN attribute makes a model differ from itself.
    let encoded = onnx::encode(&model);
    require!(onnx::encode(&onnx::decode(encoded.clone())?) == encoded, "writing changes {model:?}");
    if model.validate().is_err() {
        return Ok(());
    }

    let Some(types) = input_types(&model.graph) else { return Ok(()) };
    let are_small = types.iter().all(|ty| ty.count() <= MOST_ELEMENTS);
    let inputs = are_small.then(|| types.iter().map(small_numbers).try_collect()).transpose()?;
    let Some(inputs) = inputs.filter(|inputs: &Vec<_>| !grows_large(&model, inputs)) else {
        engine::plan(model, &types);
        return Ok(());
    };
    let trial = Trial::of(Case { model, runs: vec![inputs] });
    match has_only_listed_types(&trial.case).map_err(|error| error.kind()) {
        Ok(true) => engine::uphold(&trial),
        // Each side takes some types that ONNX does not list, and neither has to.
        Ok(false) => engine::uphold_unless(&trial, Kind::Refused),
        Err(ErrorKind::Invalid) if is_all_live(&trial.case.model.graph) => {
            engine::uphold(&Trial { law: Law::Refused, ..trial })
        }
        Err(_) => {
            engine::plan(trial.case.model, &types);
            Ok(())
        }
    }
}

/// Whether a node gives a large tensor. The engine answers from shapes, mostly without running.
fn grows_large(model: &Model, inputs: &[Tensor]) -> bool {
    let mut probe = model.clone();
    probe.graph.outputs.clear();
    for name in model.graph.nodes.iter().flat_map(Node::results) {
        let shape = format!("shape of {name}");
        probe.graph.outputs.push(ValueInfo::untyped(&shape));
        let (inputs, outputs) = (vec![name.into()], vec![shape]);
        probe.graph.nodes.push(Node::new(Op::Shape, inputs, outputs));
    }
    let extent =
        |shape: &Tensor| shape.bits().fold(1u64, |extent, size| extent.saturating_mul(size.max(1)));
    let shapes = engine::briefly(|| engine::session(probe)?.run(inputs));
    shapes.is_ok_and(|shapes| shapes.iter().any(|shape| extent(shape) > MOST_ELEMENTS as u64))
}

/// Runs the reference, and tells whether each node kept to the types of its signature.
fn has_only_listed_types(case: &Case) -> Result<bool> {
    let Model { graph, opset } = &case.model;
    let mut reference = Interpreter::concrete(*opset);
    case.leaves(0).for_each(|(name, tensor)| reference.insert(name, tensor.clone()));
    graph.nodes.iter().try_for_each(|node| reference.eval(node))?;
    let keeps_to_signature = |node: &Node| {
        node.op.schema(*opset).is_some_and(|schema| {
            parameters(node, schema).all(|(name, listed)| {
                reference.ty(name).is_none_or(|ty| listed.dtypes.contains(&ty.dtype()))
            })
        })
    };
    // The types inside a subgraph cannot be seen from here.
    Ok(graph.nodes.iter().all(|node| node.subgraphs().next().is_none() && keeps_to_signature(node)))
}

/// Whether every result is used. A fault in what is never computed may go unnoticed.
fn is_all_live(graph: &Graph) -> bool {
    let outputs = graph.outputs.iter().map(|output| output.name.as_str());
    let used = graph.nodes.iter().flat_map(Node::uses).chain(outputs).collect_vec();
    graph.nodes.iter().flat_map(Node::results).all(|name| used.contains(&name))
}

/// The declared types, with 2 for each size that is left open.
fn input_types(graph: &Graph) -> Option<Vec<TensorType>> {
    let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 2 };
    let ty = |input: &ValueInfo| {
        TensorType::new(input.dtype?, input.shape.iter().flatten().map(size).collect::<Vec<_>>())
            .ok()
    };
    graph.inputs.iter().map(ty).collect()
}

/// Integers are 0 or 1, so that most indices are valid.
fn small_numbers(ty: &TensorType) -> Result<Tensor> {
    let values: &[f64] =
        if ty.dtype().is_float() { &[1.0, -2.0, 0.5, 3.0, 0.0] } else { &[1.0, 0.0, 0.0] };
    codec::tensor(ty.dtype(), ty.shape(), values.iter().copied().cycle().take(ty.count()))
}
