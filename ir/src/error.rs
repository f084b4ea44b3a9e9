//! The error type of every tensorproof library.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::{Op, TensorType};

/// A result whose error defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose fault an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum ErrorKind {
    /// The input breaks its specification.
    Invalid,
    /// The input may be valid, but needs something that is not implemented.
    Unsupported,
    /// The input passes a stated limit, or needs more memory than there is.
    TooLarge,
    /// A value that legal runtimes may disagree on decides a shape, an index or a branch.
    Undecided,
    /// A file could not be read or written.
    Io,
}

/// Why a model, tensor or file was refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message describes its variant's fields")]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: Box<Error> },

    #[error("tensor '{name}': {cause}")]
    Tensor { name: String, cause: Box<Error> },

    #[error("node '{node}' ({op}{}): {cause}", describe_operands(operands))]
    Node { node: String, op: Op, operands: Vec<TensorType>, cause: OpError },

    #[error(transparent)]
    Io(#[from] std::io::Error),

    #[error("not a valid {format}: {reason}")]
    Malformed { format: &'static str, reason: String },

    #[error("{expected} takes {} bytes, but the data has {actual}", expected.byte_len())]
    DataSize { expected: TensorType, actual: usize },

    #[error("input '{name}' is missing")]
    MissingInput { name: String },

    #[error("input '{name}' must be {expected}, not {actual}")]
    InputType { name: String, expected: String, actual: TensorType },

    #[error("the model has no {role} named '{name}'; it has: {}", known.join(", "))]
    UnknownName { role: &'static str, name: String, known: Vec<String> },

    /// Each op that is lacking, with the first node that uses it.
    #[error("unsupported ops: {}", ops.iter().map(|(op, at)| format!("{op} (node '{at}')")).join(", "))]
    UnsupportedOps { ops: BTreeMap<String, String> },

    #[error("{what} is {actual}, over the limit of {limit}")]
    OverLimit { what: &'static str, actual: u128, limit: u64 },

    #[error("cannot allocate {bytes} bytes")]
    OutOfMemory { bytes: usize },

    /// A refusal that belongs to no node.
    #[error(transparent)]
    Other(#[from] OpError),
}

impl Error {
    /// Whose fault this is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Error::File { cause, .. } | Error::Tensor { cause, .. } => cause.kind(),
            Error::Node { cause, .. } | Error::Other(cause) => cause.kind,
            Error::Io(_) => ErrorKind::Io,
            Error::UnsupportedOps { .. } => ErrorKind::Unsupported,
            Error::OverLimit { .. } | Error::OutOfMemory { .. } => ErrorKind::TooLarge,
            Error::Malformed { .. }
            | Error::DataSize { .. }
            | Error::MissingInput { .. }
            | Error::InputType { .. }
            | Error::UnknownName { .. } => ErrorKind::Invalid,
        }
    }

    /// Names the file in which this arose.
    pub fn in_file(self, path: impl AsRef<Path>) -> Error {
        Error::File { path: path.as_ref().into(), cause: self.into() }
    }

    /// Names the tensor for which this arose.
    pub fn in_tensor(self, name: impl Into<String>) -> Error {
        Error::Tensor { name: name.into(), cause: self.into() }
    }

    /// Refuses an `actual` size above `limit`.
    pub fn check_limit(what: &'static str, actual: u128, limit: u64) -> Result<()> {
        if actual > limit.into() { Err(Error::OverLimit { what, actual, limit }) } else { Ok(()) }
    }
}

fn describe_operands(operands: &[TensorType]) -> String {
    if operands.is_empty() { String::new() } else { format!(" of {}", operands.iter().join(", ")) }
}

/// Why an op refused its operands. [`Node::error`](crate::Node::error) adds which node it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind}: {reason}")]
pub struct OpError {
    /// Whose fault this is.
    pub kind: ErrorKind,
    /// The rule that was broken, or the feature that is lacking.
    pub reason: String,
}

impl From<Error> for OpError {
    fn from(error: Error) -> Self {
        match error {
            Error::Other(cause) => cause,
            other => OpError { kind: other.kind(), reason: other.to_string() },
        }
    }
}

/// Formats an [`OpError`] for input that breaks the specification.
#[macro_export]
macro_rules! invalid {
    ($($format:tt)*) => {
        $crate::OpError { kind: $crate::ErrorKind::Invalid, reason: format!($($format)*) }
    };
}

/// Formats an [`OpError`] for valid input that is not implemented.
#[macro_export]
macro_rules! unsupported {
    ($($format:tt)*) => {
        $crate::OpError { kind: $crate::ErrorKind::Unsupported, reason: format!($($format)*) }
    };
}

/// Returns [`invalid!`] from the enclosing function unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($format:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::invalid!($($format)*).into());
        }
    }};
}
