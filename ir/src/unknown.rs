//! The parts of a valid model that nothing here computes with. Each is kept as it was read, so that
//! another runtime can be given it.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use crate::ValueInfo;
use crate::onnx::proto;

/// What a node of [`Op::Unknown`](crate::Op::Unknown) applies. Prints as `com.microsoft.Attention`,
/// or as `StringSplit` in ONNX's own domain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UnknownOp {
    /// The domain, which is empty for ONNX's own.
    pub domain: String,
    /// The version that the model imports of a domain other than ONNX's own.
    pub version: Option<i64>,
    /// The op's name within its domain.
    pub name: String,
    /// Which of several ops of that name is meant. It is usually empty.
    pub overload: String,
}

impl fmt::Display for UnknownOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.domain.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}", self.domain, self.name)
    }
}

/// The type of a value that no [`Tensor`](crate::Tensor) can hold. Prints as `string[2]` or
/// `sequence<f32[n]>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownType {
    pub(crate) description: String,
    /// A serialised `TypeProto`.
    pub(crate) encoded: Bytes,
    pub(crate) container: Option<Container>,
}

/// The declared type of a sequence of tensors, or of an optional tensor or sequence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    /// Whether it may be absent.
    pub is_optional: bool,
    /// Whether it holds a sequence, and not one tensor.
    pub is_sequence: bool,
    /// What each of its tensors must be, under the value's own name.
    pub element: ValueInfo,
}

impl fmt::Display for UnknownType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

/// An attribute's value of a kind that no known op takes, such as binary data, a type or a tensor
/// of strings. Prints as a few words on what it is.
#[derive(Clone, Debug, PartialEq)]
pub struct UnknownValue {
    pub(crate) description: String,
    pub(crate) proto: Arc<proto::Attribute>,
}

impl fmt::Display for UnknownValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}
