//! From a [`Model`] to ONNX's messages.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::proto::{self, kind};
use super::{tensor, types};
use crate::{Attribute, Graph, Model, Node};

pub(super) fn model(model: &Model) -> proto::Model {
    let mut versions = BTreeMap::from([(String::new(), i64::from(model.opset))]);
    for node in model.graph.all_nodes() {
        match node.unknown_op() {
            Some(op) => versions.extend(op.version.map(|version| (op.domain.clone(), version))),
            None => _ = versions.entry(node.op.domain().to_string()).or_insert(1),
        }
    }
    let import = |(domain, version)| proto::OperatorSet { domain: Some(domain), version };
    proto::Model {
        ir_version: ir_version(model.opset),
        producer_name: "tensorproof".into(),
        graph: Some(graph("main", &model.graph)),
        opset_import: versions.into_iter().map(import).collect(),
        ..Default::default()
    }
}

/// The IR version that `opset` was released with. Before 4, initializers had to be inputs.
fn ir_version(opset: u32) -> i64 {
    match opset {
        ..=9 => 4,
        10 => 5,
        11 => 6,
        12..=14 => 7,
        15..=18 => 8,
        19..=20 => 9,
        21..=22 => 10,
        23 => 11,
        24 => 12,
        25..=27 => 13,
        28.. => 14,
    }
}

fn graph(name: &str, graph: &Graph) -> proto::Graph {
    proto::Graph {
        name: name.into(),
        node: graph.nodes.iter().map(node).collect(),
        initializer: graph.constants.iter().map(|(name, t)| tensor::export(name, t)).collect(),
        input: graph.inputs.iter().chain(graph.defaulted_inputs()).map(types::export).collect(),
        output: graph.outputs.iter().map(types::export).collect(),
        value_info: graph.value_info.values().map(types::export).collect(),
        ..Default::default()
    }
}

fn node(node: &Node) -> proto::Node {
    let (domain, op_type, overload) = match node.unknown_op() {
        Some(op) => (op.domain.clone(), op.name.clone(), op.overload.clone()),
        None => (node.op.domain().to_string(), node.op.name().into(), String::new()),
    };
    proto::Node {
        name: node.name.clone(),
        op_type,
        domain,
        overload,
        input: node.inputs.clone(),
        output: node.outputs.clone(),
        attribute: node.attributes.iter().map(|(name, value)| attribute(name, value)).collect(),
        ..Default::default()
    }
}

fn attribute(name: &str, value: &Attribute) -> proto::Attribute {
    use proto::Attribute as Proto;
    let of = |kind| Proto { name: name.into(), kind, ..Proto::default() };
    let bytes = |text: &String| Bytes::from(text.clone());
    match value {
        Attribute::Int(value) => Proto { i: Some(*value), ..of(kind::INT) },
        Attribute::Float(value) => Proto { f: Some(*value), ..of(kind::FLOAT) },
        Attribute::String(value) => Proto { s: Some(bytes(value)), ..of(kind::STRING) },
        Attribute::Ints(values) => Proto { ints: values.clone(), ..of(kind::INTS) },
        Attribute::Floats(values) => Proto { floats: values.clone(), ..of(kind::FLOATS) },
        Attribute::Strings(values) => {
            Proto { strings: values.iter().map(bytes).collect(), ..of(kind::STRINGS) }
        }
        Attribute::Tensor(t) => Proto { t: Some(tensor::export("", t).into()), ..of(kind::TENSOR) },
        Attribute::Graph(g) => Proto { g: Some(graph(name, g).into()), ..of(kind::GRAPH) },
        Attribute::Graphs(graphs) => {
            Proto { graphs: graphs.iter().map(|g| graph(name, g)).collect(), ..of(kind::GRAPHS) }
        }
        Attribute::Unknown(value) => Proto { name: name.into(), ..Proto::clone(&value.proto) },
    }
}
