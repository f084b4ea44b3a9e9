//! From a [`Model`] to ONNX's messages.

use itertools::Itertools;

use super::proto::{self, kind};
use super::tensor;
use crate::{Attribute, DType, Dim, Domain, Graph, Model, Node, ValueInfo};

pub(super) fn model(model: &Model) -> proto::Model {
    let used = model.graph.all_nodes().into_iter().map(|node| node.op.domain());
    let import = |domain: Domain| proto::OperatorSet {
        domain: Some(domain.to_string()),
        version: if domain == Domain::Onnx { model.opset.into() } else { 1 },
    };
    proto::Model {
        ir_version: ir_version(model.opset),
        producer_name: "tensorproof".into(),
        graph: Some(graph("main", &model.graph)),
        opset_import: used.chain([Domain::Onnx]).unique().sorted().map(import).collect(),
        functions: Vec::new(),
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
        input: graph.inputs.iter().map(value_info).collect(),
        output: graph.outputs.iter().map(value_info).collect(),
        sparse_initializer: Vec::new(),
    }
}

fn value_info(info: &ValueInfo) -> proto::ValueInfo {
    let dim = |dim: &Dim| match dim {
        Dim::Fixed(size) => proto::Dimension { value: Some(*size as i64), param: None },
        Dim::Symbolic(name) => proto::Dimension { value: None, param: Some(name.clone()) },
        Dim::Unknown => proto::Dimension::default(),
    };
    let tensor = proto::TensorType {
        elem_type: info.dtype.map_or(0, DType::to_onnx),
        shape: info.shape.as_ref().map(|dims| proto::Shape { dim: dims.iter().map(dim).collect() }),
    };
    let declared = info.dtype.is_some() || info.shape.is_some();
    let ty = declared.then(|| proto::Type { tensor: Some(tensor), ..Default::default() });
    proto::ValueInfo { name: info.name.clone(), ty }
}

fn node(node: &Node) -> proto::Node {
    proto::Node {
        name: node.name.clone(),
        op_type: node.op.to_string(),
        domain: node.op.domain().to_string(),
        input: node.inputs.clone(),
        output: node.outputs.clone(),
        attribute: node.attributes.iter().map(|(name, value)| attribute(name, value)).collect(),
        overload: String::new(),
    }
}

fn attribute(name: &str, value: &Attribute) -> proto::Attribute {
    use proto::Attribute as Proto;
    let of = |kind| Proto { name: name.into(), kind, ..Proto::default() };
    match value {
        Attribute::Int(value) => Proto { i: Some(*value), ..of(kind::INT) },
        Attribute::Float(value) => Proto { f: Some(*value), ..of(kind::FLOAT) },
        Attribute::String(value) => Proto { s: Some(value.clone()), ..of(kind::STRING) },
        Attribute::Ints(values) => Proto { ints: values.clone(), ..of(kind::INTS) },
        Attribute::Floats(values) => Proto { floats: values.clone(), ..of(kind::FLOATS) },
        Attribute::Strings(values) => Proto { strings: values.clone(), ..of(kind::STRINGS) },
        Attribute::Tensor(t) => Proto { t: Some(tensor::export("", t).into()), ..of(kind::TENSOR) },
        Attribute::Graph(g) => Proto { g: Some(graph(name, g).into()), ..of(kind::GRAPH) },
    }
}
