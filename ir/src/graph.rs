//! Models, graphs and nodes. Values are known by name, as in ONNX.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Attribute, DType, Error, Op, OpError, Result, Tensor, TensorType};
use crate::{invalid, require, unsupported};

/// A graph, and the opset that gives its standard ops their meaning.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    /// The main graph.
    pub graph: Graph,
    /// The version of ONNX's default domain.
    pub opset: u32,
}

/// Nodes in the order in which they can run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    /// What the caller feeds.
    pub inputs: Vec<ValueInfo>,
    /// What the caller gets back.
    pub outputs: Vec<ValueInfo>,
    /// ONNX's initializers.
    pub constants: BTreeMap<String, Tensor>,
    /// Each node comes after those whose outputs it uses.
    pub nodes: Vec<Node>,
}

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
}

/// A graph's input or output, with as much of its type as was declared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueInfo {
    /// The value's name.
    pub name: String,
    /// The element type, if declared.
    pub dtype: Option<DType>,
    /// The dimensions, if the rank was declared.
    pub shape: Option<Vec<Dim>>,
}

/// A declared dimension.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
pub enum Dim {
    /// Always this size.
    #[strum(to_string = "{0}")]
    Fixed(usize),
    /// Any size, under a name such as `batch`.
    #[strum(to_string = "{0}")]
    Symbolic(String),
    /// Any size.
    #[strum(to_string = "?")]
    Unknown,
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Dim::Fixed(size)
    }
}

impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        Dim::Symbolic(name.into())
    }
}

impl ValueInfo {
    /// A value of undeclared type.
    pub fn untyped(name: impl Into<String>) -> Self {
        ValueInfo { name: name.into(), dtype: None, shape: None }
    }

    /// A value of exactly this type.
    pub fn typed(name: impl Into<String>, ty: &TensorType) -> Self {
        let shape = ty.shape().iter().map(|&size| size.into()).collect();
        ValueInfo { name: name.into(), dtype: Some(ty.dtype()), shape: Some(shape) }
    }

    /// The declared type, if it is whole and every dimension is a number.
    pub fn fixed_type(&self) -> Option<Result<TensorType>> {
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { Some(*size) } else { None };
        let shape: Vec<usize> = self.shape.as_ref()?.iter().map(size).collect::<Option<_>>()?;
        Some(TensorType::new(self.dtype?, shape).map_err(|error| error.in_tensor(&self.name)))
    }

    /// Refuses to feed this input a tensor that contradicts its declaration.
    pub fn check(&self, actual: &TensorType) -> Result<()> {
        let fits = |(dim, &size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(n) if *n != size);
        let shape_fits = self.shape.as_ref().is_none_or(|dims| {
            dims.len() == actual.shape().len() && dims.iter().zip(actual.shape()).all(fits)
        });
        if shape_fits && self.dtype.is_none_or(|dtype| dtype == actual.dtype()) {
            return Ok(());
        }
        let (name, expected) = (self.name.clone(), self.describe_type());
        Err(Error::InputType { name, expected, actual: actual.clone() })
    }

    /// The declared type as text, such as `f32[batch,3]`.
    pub fn describe_type(&self) -> String {
        let dims = self.shape.as_ref().map_or("...".into(), |dims| dims.iter().join(","));
        format!("{}[{dims}]", self.dtype.map_or("?", <&str>::from))
    }
}

impl Graph {
    /// Puts named tensors in the order of [`Graph::inputs`], each of which needs exactly one.
    pub fn order_inputs<T>(
        &self,
        feeds: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    ) -> Result<Vec<T>> {
        let mut ordered: Vec<Option<T>> = self.inputs.iter().map(|_| None).collect();
        let positions: FxHashMap<&str, usize> =
            self.inputs.iter().map(|input| input.name.as_str()).zip(0..).collect();
        for (name, feed) in feeds {
            let name = name.as_ref();
            let position =
                positions.get(name).ok_or_else(|| unknown(&self.inputs, "input", name))?;
            require!(ordered[*position].replace(feed).is_none(), "input '{name}' is given twice");
        }
        let missing = |input: &ValueInfo| Error::MissingInput { name: input.name.clone() };
        ordered
            .into_iter()
            .zip(&self.inputs)
            .map(|(feed, i)| feed.ok_or_else(|| missing(i)))
            .collect()
    }

    /// Where the output called `name` stands in [`Graph::outputs`].
    pub fn output_position(&self, name: &str) -> Result<usize> {
        let position = self.outputs.iter().position(|output| output.name == name);
        position.ok_or_else(|| unknown(&self.outputs, "output", name))
    }

    /// Every node, those of subgraphs included.
    pub fn all_nodes(&self) -> Vec<&Node> {
        let nested = self.nodes.iter().flat_map(Node::subgraphs).flat_map(Graph::all_nodes);
        self.nodes.iter().chain(nested).collect()
    }

    /// The names that this graph itself gives to values.
    pub fn definitions(&self) -> impl Iterator<Item = &str> {
        let inputs = self.inputs.iter().map(|input| &input.name);
        let results = self.nodes.iter().flat_map(Node::results);
        present(inputs.chain(self.constants.keys())).chain(results)
    }

    /// The values that this graph takes from the graphs around it.
    pub fn captures(&self) -> Vec<&str> {
        let defined: FxHashSet<&str> = self.definitions().collect();
        let outputs = self.outputs.iter().map(|output| output.name.as_str());
        let used = self.nodes.iter().flat_map(Node::uses).chain(outputs);
        used.filter(|name| !defined.contains(name)).unique().collect()
    }
}

fn unknown(values: &[ValueInfo], role: &'static str, name: &str) -> Error {
    let known = values.iter().map(|value| value.name.clone()).collect();
    Error::UnknownName { role, name: name.into(), known }
}

fn present<'a>(names: impl Iterator<Item = &'a String>) -> impl Iterator<Item = &'a str> {
    names.map(String::as_str).filter(|name| !name.is_empty())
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
        self.attributes.keys().filter_map(|name| self.graph(name))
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
        write!(f, "{} = {}({})", self.outputs.join(", "), self.op, self.inputs.join(", "))?;
        self.attributes.iter().try_for_each(|(name, value)| match value {
            Attribute::Int(value) => write!(f, " {name}={value}"),
            Attribute::Float(value) => write!(f, " {name}={value:?}"),
            Attribute::String(value) => write!(f, " {name}={value:?}"),
            Attribute::Ints(values) => write!(f, " {name}={values:?}"),
            Attribute::Floats(values) => write!(f, " {name}={values:?}"),
            Attribute::Strings(values) => write!(f, " {name}={values:?}"),
            Attribute::Tensor(value) => write!(f, " {name}={}", value.ty()),
            Attribute::Graph(graph) => write!(f, " {name}={{{}}}", graph.nodes.iter().format("; ")),
        })
    }
}
