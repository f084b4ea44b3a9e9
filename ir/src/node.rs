//! One application of an op.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;

use crate::graph::present;
use crate::{Attribute, DType, Error, Graph, Op, OpError, Tensor, TensorType, UnknownOp};
use crate::{invalid, unsupported};

/// One application of an op.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// A label for messages. It may be empty and need not be unique.
    pub name: String,
    /// What the node computes.
    pub op: Op,
    /// The operands. An empty name leaves an optional one out.
    pub inputs: Vec<String>,
    /// The results. An empty name leaves an optional one out.
    pub outputs: Vec<String>,
    /// The attributes that were given. Defaults are not filled in.
    pub attributes: BTreeMap<String, Attribute>,
    /// What the node computes if `op` is [`Op::Unknown`].
    pub unknown: Option<Arc<UnknownOp>>,
}

macro_rules! attribute_getters {
    ($($getter:ident: $variant:ident($value:pat) -> $type:ty = $result:expr;)*) => {
        $(#[doc = concat!("The attribute `name`, if given as [`Attribute::", stringify!($variant), "`].")]
        pub fn $getter(&self, name: &str) -> Option<$type> {
            match self.attributes.get(name)? {
                Attribute::$variant($value) => Some($result),
                _ => None,
            }
        })*
    };
}

impl Node {
    /// A node without a name or attributes.
    pub fn new(op: Op, inputs: Vec<String>, outputs: Vec<String>) -> Node {
        Node { name: String::new(), op, inputs, outputs, attributes: [].into(), unknown: None }
    }

    /// What the node computes, if that is not one of our ops.
    pub fn unknown_op(&self) -> Option<&UnknownOp> {
        self.unknown.as_deref().filter(|_| self.op == Op::Unknown)
    }

    /// What messages call the op, such as `Conv` or `com.microsoft.Attention`.
    pub fn op_name(&self) -> String {
        self.unknown_op().map_or_else(|| self.op.to_string(), UnknownOp::to_string)
    }

    attribute_getters! {
        int: Int(value) -> i64 = *value;
        flag: Int(value) -> bool = *value != 0;
        float: Float(value) -> f32 = *value;
        string: String(value) -> &str = value;
        ints: Ints(values) -> &[i64] = values;
        floats: Floats(values) -> &[f32] = values;
        strings: Strings(values) -> &[String] = values;
        tensor: Tensor(value) -> &Tensor = value;
        graph: Graph(value) -> &Graph = value;
    }

    /// The element type that the attribute `name` numbers, if given and not ONNX's "undefined".
    pub fn dtype(&self, name: &str) -> Result<Option<DType>, OpError> {
        let Some(code) = self.int(name).filter(|&code| code != 0) else { return Ok(None) };
        match DType::from_onnx(code) {
            Some(dtype) => Ok(Some(dtype)),
            None if code < 0 => Err(invalid!("'{name}' is {code}, which is no element type")),
            None => Err(unsupported!("ONNX element type {code} in '{name}'")),
        }
    }

    /// The graphs among this node's attributes.
    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.values().flat_map(Attribute::graphs)
    }

    /// Every value that this node reads, those that its subgraphs capture included.
    pub fn uses(&self) -> impl Iterator<Item = &str> {
        present(self.inputs.iter()).chain(self.subgraphs().flat_map(Graph::captures))
    }

    /// The values that this node makes.
    pub fn results(&self) -> impl Iterator<Item = &str> {
        present(self.outputs.iter())
    }

    /// What messages call this node: its name, or else that of its first output.
    pub fn label(&self) -> &str {
        present([&self.name].into_iter().chain(&self.outputs)).next().unwrap_or_default()
    }

    /// Attributes `cause` to this node, given the types of the operands it had.
    pub fn error(&self, operands: impl IntoIterator<Item = TensorType>, cause: OpError) -> Error {
        let operands = operands.into_iter().collect();
        Error::Node { node: self.label().into(), op: self.op, operands, cause }
    }
}

/// Prints as `y = Softmax(x) axis=0`.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {}({})", self.outputs.join(", "), self.op_name(), self.inputs.join(", "))?;
        self.attributes.iter().try_for_each(|(name, value)| match value {
            Attribute::Int(value) => write!(f, " {name}={value}"),
            Attribute::Float(value) => write!(f, " {name}={value:?}"),
            Attribute::String(value) => write!(f, " {name}={value:?}"),
            Attribute::Ints(values) => write!(f, " {name}={values:?}"),
            Attribute::Floats(values) => write!(f, " {name}={values:?}"),
            Attribute::Strings(values) => write!(f, " {name}={values:?}"),
            Attribute::Tensor(value) => write!(f, " {name}={}", value.ty()),
            Attribute::Unknown(value) => write!(f, " {name}=<{value}>"),
            Attribute::Graph(_) | Attribute::Graphs(_) => {
                let bodies = value.graphs().iter().map(|graph| graph.nodes.iter().format("; "));
                write!(f, " {name}={{{}}}", bodies.format("}{"))
            }
        })
    }
}
