//! Models as they are written in a vector. They follow ONNX field for field.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tensorproof_ir::{self as ir, DType, Op};

use super::elements::Stored;
use super::scalars::{Number, Text};

/// A graph, and the ONNX opset that gives its ops their meaning.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Model {
    opset: u32,
    graph: Graph,
}

/// Nodes in an order in which they can run.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Graph {
    inputs: Vec<Value>,
    constants: BTreeMap<String, Stored>,
    nodes: Vec<Node>,
    outputs: Vec<Value>,
}

/// An input or output, with as much of its type as is declared.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Value {
    name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dtype: Option<Text<DType>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shape: Option<Vec<Dim>>,
}

/// A size, the name of a size that may vary, or null.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a dimension must be a size, a name or null")]
enum Dim {
    Fixed(usize),
    Symbolic(String),
    Unknown,
}

/// One application of an op. An empty name leaves an optional input or output out.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Node {
    op: Text<Op>,
    /// Given only for an op outside ONNX's own domain.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    domain: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    name: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<String, Attribute>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Attribute {
    Int(Number<i64>),
    Float(Number<f32>),
    String(String),
    Ints(Vec<Number<i64>>),
    Floats(Vec<Number<f32>>),
    Strings(Vec<String>),
    Tensor(Stored),
    Graph(Graph),
}

impl From<ir::Model> for Model {
    fn from(ir::Model { graph, opset }: ir::Model) -> Model {
        Model { opset, graph: graph.into() }
    }
}

impl TryFrom<Model> for ir::Model {
    type Error = String;

    fn try_from(Model { opset, graph }: Model) -> Result<ir::Model, String> {
        Ok(ir::Model { opset, graph: graph.try_into()? })
    }
}

impl From<ir::Graph> for Graph {
    fn from(graph: ir::Graph) -> Graph {
        Graph {
            inputs: graph.inputs.into_iter().map(Value::from).collect(),
            constants: graph.constants.into_iter().map(|(name, t)| (name, Stored(t))).collect(),
            nodes: graph.nodes.into_iter().map(Node::from).collect(),
            outputs: graph.outputs.into_iter().map(Value::from).collect(),
        }
    }
}

impl TryFrom<Graph> for ir::Graph {
    type Error = String;

    fn try_from(graph: Graph) -> Result<ir::Graph, String> {
        Ok(ir::Graph {
            inputs: graph.inputs.into_iter().map(Value::into).collect(),
            constants: graph.constants.into_iter().map(|(name, t)| (name, t.0)).collect(),
            nodes: graph.nodes.into_iter().map(Node::try_into).collect::<Result<_, _>>()?,
            outputs: graph.outputs.into_iter().map(Value::into).collect(),
            ..ir::Graph::default()
        })
    }
}

impl From<ir::ValueInfo> for Value {
    fn from(ir::ValueInfo { name, dtype, shape, .. }: ir::ValueInfo) -> Value {
        let dim = |dim| match dim {
            ir::Dim::Fixed(size) => Dim::Fixed(size),
            ir::Dim::Symbolic(name) => Dim::Symbolic(name),
            ir::Dim::Unknown => Dim::Unknown,
        };
        let shape = shape.map(|dims| dims.into_iter().map(dim).collect());
        Value { name, dtype: dtype.map(Text), shape }
    }
}

impl From<Value> for ir::ValueInfo {
    fn from(Value { name, dtype, shape }: Value) -> ir::ValueInfo {
        let dim = |dim| match dim {
            Dim::Fixed(size) => ir::Dim::Fixed(size),
            Dim::Symbolic(name) => ir::Dim::Symbolic(name),
            Dim::Unknown => ir::Dim::Unknown,
        };
        let shape = shape.map(|dims| dims.into_iter().map(dim).collect());
        ir::ValueInfo { name, dtype: dtype.map(|dtype| dtype.0), shape, unknown: None }
    }
}

impl From<ir::Node> for Node {
    fn from(ir::Node { name, op, inputs, outputs, attributes, .. }: ir::Node) -> Node {
        let attributes = attributes.into_iter().map(|(name, value)| (name, value.into())).collect();
        // The domain tells an op from the standard one whose name it shares.
        let namesake = Text(op.name().parse().unwrap_or(op));
        Node { op: namesake, domain: op.domain().to_string(), name, inputs, outputs, attributes }
    }
}

impl TryFrom<Node> for ir::Node {
    type Error = String;

    fn try_from(node: Node) -> Result<ir::Node, String> {
        let Node { op: Text(op), domain, name, inputs, outputs, attributes } = node;
        if op == Op::Unknown {
            return Err("a vector cannot hold an unknown op".into());
        }
        let Some(op) = Op::named(&domain, op.name()) else {
            return Err(format!("the domain of {op} is '{}', not '{domain}'", op.domain()));
        };
        let attribute = |(name, value): (String, Attribute)| Ok((name, value.try_into()?));
        let attributes = attributes.into_iter().map(attribute).collect::<Result<_, String>>()?;
        Ok(ir::Node { name, attributes, ..ir::Node::new(op, inputs, outputs) })
    }
}

impl From<ir::Attribute> for Attribute {
    fn from(attribute: ir::Attribute) -> Attribute {
        use ir::Attribute::*;
        match attribute {
            Int(value) => Attribute::Int(Number(value)),
            Float(value) => Attribute::Float(Number(value)),
            String(value) => Attribute::String(value),
            Ints(values) => Attribute::Ints(values.into_iter().map(Number).collect()),
            Floats(values) => Attribute::Floats(values.into_iter().map(Number).collect()),
            Strings(values) => Attribute::Strings(values),
            Tensor(tensor) => Attribute::Tensor(Stored(tensor)),
            Graph(graph) => Attribute::Graph(graph.into()),
            // Only an unknown op has these, and a vector with one is neither written nor read.
            Graphs(_) | Unknown(_) => Attribute::String(attribute.kind().to_string()),
        }
    }
}

impl TryFrom<Attribute> for ir::Attribute {
    type Error = String;

    fn try_from(attribute: Attribute) -> Result<ir::Attribute, String> {
        Ok(match attribute {
            Attribute::Int(Number(value)) => value.into(),
            Attribute::Float(Number(value)) => value.into(),
            Attribute::String(value) => value.into(),
            Attribute::Ints(values) => Self::Ints(values.iter().map(|value| value.0).collect()),
            Attribute::Floats(values) => Self::Floats(values.iter().map(|value| value.0).collect()),
            Attribute::Strings(values) => values.into(),
            Attribute::Tensor(Stored(tensor)) => tensor.into(),
            Attribute::Graph(graph) => Self::Graph(graph.try_into()?),
        })
    }
}
