//! From ONNX's messages to a [`Model`].

use std::collections::BTreeMap;

use super::external::ExternalData;
use super::proto::{self, kind};
use super::{functions, malformed, order, tensor};
use crate::limits::OPSETS;
use crate::validate::check_opset;
use crate::{Attribute, Dim, Domain, Error, Graph, Model, Node, Op, Result, Tensor, ValueInfo};
use crate::{invalid, require, unsupported};

pub(super) fn model(mut proto: proto::Model, mut external: ExternalData) -> Result<Model> {
    let mut main = main_graph(&mut proto)?;
    functions::expand(&mut main, &proto.functions)?;
    let mut ops = BTreeMap::new();
    collect_unsupported_ops(&main, &mut ops);
    if !ops.is_empty() {
        return Err(Error::UnsupportedOps { ops });
    }
    let model = Model { opset: opset(&proto)?, graph: graph(main, &mut external)? };
    model.validate()?;
    Ok(model)
}

pub(super) fn weights(
    mut proto: proto::Model,
    mut external: ExternalData,
) -> Result<Vec<(String, Tensor)>> {
    let initializers = main_graph(&mut proto)?.initializer.into_iter();
    initializers.map(|proto| tensor::import(proto, &mut external)).collect()
}

fn main_graph(proto: &mut proto::Model) -> Result<proto::Graph> {
    let graph = proto.graph.take().ok_or_else(|| malformed("it holds no graph"))?;
    if proto.opset_import.is_empty() {
        return Err(malformed("it imports no opset, so it may be cut short"));
    }
    Ok(graph)
}

fn opset(proto: &proto::Model) -> Result<u32> {
    let of_functions = proto.functions.iter().flat_map(|function| &function.opset_import);
    let mut imports = proto.opset_import.iter().chain(of_functions);
    match imports.find(|import| import.domain().parse() == Ok(Domain::Onnx)) {
        Some(import) => check_opset(import.version),
        // A graph of only other domains' ops has no need of one.
        None => Ok(*OPSETS.end()),
    }
}

fn op(node: &proto::Node) -> Option<Op> {
    node.op_type.parse().ok().filter(|op: &Op| node.domain.parse() == Ok(op.domain()))
}

fn describe_op(node: &proto::Node) -> String {
    let dot = if node.domain.is_empty() { "" } else { "." };
    format!("{}{dot}{}", node.domain, node.op_type)
}

/// Lists each op once, with the first node that uses it.
fn collect_unsupported_ops(graph: &proto::Graph, ops: &mut BTreeMap<String, String>) {
    for node in &graph.node {
        if op(node).is_none() {
            let label = node.output.first().filter(|_| node.name.is_empty()).unwrap_or(&node.name);
            ops.entry(describe_op(node)).or_insert_with(|| label.clone());
        }
        for subgraph in node.attribute.iter().filter_map(|attribute| attribute.g.as_ref()) {
            collect_unsupported_ops(subgraph, ops);
        }
    }
}

fn graph(proto: proto::Graph, external: &mut ExternalData) -> Result<Graph> {
    if !proto.sparse_initializer.is_empty() {
        return Err(unsupported!("sparse initializers").into());
    }
    let mut constants = BTreeMap::new();
    for initializer in proto.initializer {
        let (name, tensor) = tensor::import(initializer, external)?;
        require!(!constants.contains_key(&name), "initializer '{name}' is defined twice");
        constants.insert(name, tensor);
    }
    let fed = proto.input.into_iter().filter(|input| !constants.contains_key(&input.name));
    let nodes = proto.node.into_iter().map(|proto| node(proto, external));
    Ok(Graph {
        inputs: fed.map(value_info).collect::<Result<_>>()?,
        outputs: proto.output.into_iter().map(value_info).collect::<Result<_>>()?,
        nodes: order::runnable(nodes.collect::<Result<_>>()?)?,
        constants,
    })
}

fn value_info(proto::ValueInfo { name, ty }: proto::ValueInfo) -> Result<ValueInfo> {
    let ty = ty.unwrap_or_default();
    if ty.sequence.or(ty.map).or(ty.optional).or(ty.sparse_tensor).is_some() {
        let cause = unsupported!("sequences, maps, optionals and sparse tensors");
        return Err(Error::from(cause).in_tensor(name));
    }
    let proto::TensorType { elem_type, shape } = ty.tensor.unwrap_or_default();
    let dtype = (elem_type != 0).then(|| tensor::dtype(elem_type));
    let dtype = dtype.transpose().map_err(|error| error.in_tensor(&name))?;
    // Some exporters write -1 for a size that they do not know.
    let dim = |dim: proto::Dimension| match (dim.value.map(usize::try_from), dim.param) {
        (Some(Ok(size)), _) => Dim::Fixed(size),
        (_, Some(name)) if !name.is_empty() => Dim::Symbolic(name),
        _ => Dim::Unknown,
    };
    let shape = shape.map(|shape| shape.dim.into_iter().map(dim).collect());
    Ok(ValueInfo { name, dtype, shape })
}

fn node(proto: proto::Node, external: &mut ExternalData) -> Result<Node> {
    let op = op(&proto).ok_or_else(|| unsupported!("op {}", describe_op(&proto)))?;
    let proto::Node { name, input, output, attribute: attributes, .. } = proto;
    let mut node = Node { name, op, inputs: input, outputs: output, attributes: BTreeMap::new() };
    for mut proto in attributes {
        let name = std::mem::take(&mut proto.name);
        let value = attribute(&name, proto, external).map_err(|e| node.error([], e.into()))?;
        if node.attributes.contains_key(&name) {
            return Err(node.error([], invalid!("attribute '{name}' is given twice")));
        }
        node.attributes.insert(name, value);
    }
    Ok(node)
}

fn attribute(
    name: &str,
    proto: proto::Attribute,
    external: &mut ExternalData,
) -> Result<Attribute> {
    Ok(match proto.kind {
        kind::INT => Attribute::Int(proto.i()),
        kind::FLOAT => Attribute::Float(proto.f()),
        kind::STRING => Attribute::String(proto.s.unwrap_or_default()),
        kind::INTS => Attribute::Ints(proto.ints),
        kind::FLOATS => Attribute::Floats(proto.floats),
        kind::STRINGS => Attribute::Strings(proto.strings),
        kind::TENSOR => {
            Attribute::Tensor(tensor::import(*proto.t.unwrap_or_default(), external)?.1)
        }
        kind::GRAPH => Attribute::Graph(graph(*proto.g.unwrap_or_default(), external)?),
        ..=0 => return Err(invalid!("attribute '{name}' has no type").into()),
        other => return Err(unsupported!("attribute '{name}' of ONNX type {other}").into()),
    })
}
