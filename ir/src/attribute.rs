//! The attributes of a node.

use crate::{DType, Graph, Tensor, UnknownValue};

/// An attribute's value.
#[derive(Clone, Debug, PartialEq, strum::EnumDiscriminants)]
#[strum_discriminants(name(AttributeKind), doc = "Which sort of value an [`Attribute`] holds.")]
#[strum_discriminants(
    derive(strum::Display, strum::EnumString),
    strum(serialize_all = "lowercase")
)]
pub enum Attribute {
    /// An integer, flag or element type.
    Int(i64),
    /// A real number.
    Float(f32),
    /// Text.
    String(String),
    /// A list of integers.
    Ints(Vec<i64>),
    /// A list of real numbers.
    Floats(Vec<f32>),
    /// A list of texts.
    Strings(Vec<String>),
    /// A constant tensor.
    Tensor(Tensor),
    /// A subgraph, which may use the values of the graphs around it.
    Graph(Graph),
    /// A list of subgraphs. Only an unknown op has one.
    Graphs(Vec<Graph>),
    /// Anything else. Of the known ops only `Optional` has one, which is a type.
    Unknown(UnknownValue),
}

impl Attribute {
    /// Which sort of value this is.
    pub fn kind(&self) -> AttributeKind {
        self.into()
    }

    /// The tensor that a `Constant` node with this attribute stands for, if it is numeric.
    pub fn to_tensor(&self) -> Option<Tensor> {
        match self {
            Attribute::Int(value) => Some(Tensor::scalar(*value)),
            Attribute::Float(value) => Some(Tensor::scalar(*value)),
            Attribute::Ints(values) => Some(Tensor::vector(values.clone())),
            Attribute::Floats(values) => Some(Tensor::vector(values.clone())),
            Attribute::Tensor(tensor) => Some(tensor.clone()),
            _ => None,
        }
    }

    /// The subgraphs that this holds.
    pub fn graphs(&self) -> &[Graph] {
        match self {
            Attribute::Graph(graph) => std::slice::from_ref(graph),
            Attribute::Graphs(graphs) => graphs,
            _ => &[],
        }
    }
}

macro_rules! conversions {
    ($($variant:ident: $($source:ty),+;)*) => {
        $($(impl From<$source> for Attribute {
            fn from(value: $source) -> Self {
                Attribute::$variant(value.into())
            }
        })+)*
    };
}

conversions! {
    Int: i64, i32, bool;
    Float: f32;
    String: String, &str;
    Ints: Vec<i64>, &[i64];
    Floats: Vec<f32>;
    Strings: Vec<String>;
    Tensor: Tensor;
    Graph: Graph;
}

impl<const N: usize> From<[i64; N]> for Attribute {
    fn from(values: [i64; N]) -> Self {
        Attribute::Ints(values.into())
    }
}

impl From<DType> for Attribute {
    fn from(dtype: DType) -> Self {
        dtype.to_onnx().into()
    }
}
