//! What a graph declares about its values.

use std::sync::Arc;

use itertools::Itertools;

use crate::{Container, DType, Datum, Error, Result, TensorType, UnknownType, require};

/// A value's name, with as much of its type as was declared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueInfo {
    /// The value's name.
    pub name: String,
    /// The element type, if declared.
    pub dtype: Option<DType>,
    /// The dimensions, if the rank was declared.
    pub shape: Option<Vec<Dim>>,
    /// The declared type, if no tensor of ours can have it. Then the two above are `None`.
    pub unknown: Option<Arc<UnknownType>>,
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
        ValueInfo { name: name.into(), dtype: None, shape: None, unknown: None }
    }

    /// A value of exactly this type.
    pub fn typed(name: impl Into<String>, ty: &TensorType) -> Self {
        let shape = ty.shape().iter().map(|&size| size.into()).collect();
        ValueInfo { dtype: Some(ty.dtype()), shape: Some(shape), ..ValueInfo::untyped(name) }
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
        let dtype_fits = self.dtype.is_none_or(|dtype| dtype == actual.dtype());
        if shape_fits && dtype_fits && self.unknown.is_none() {
            return Ok(());
        }
        let (name, expected) = (self.name.clone(), self.describe_type());
        Err(Error::InputType { name, expected, actual: actual.clone() })
    }

    /// The declared type, if it is a sequence or an optional of our tensors.
    pub fn container(&self) -> Option<&Container> {
        self.unknown.as_ref()?.container.as_ref()
    }

    /// As [`ValueInfo::check`], for an input that may be a sequence or an optional.
    pub fn check_datum(&self, actual: &Datum<TensorType>) -> Result<()> {
        let container = self.container();
        let is_sequence = container.is_some_and(|it| it.is_sequence);
        let fits = match actual {
            Datum::Tensor(_) => !is_sequence,
            Datum::Sequence(all) => is_sequence && all.iter().map(TensorType::dtype).all_equal(),
            Datum::Absent => container.is_some_and(|it| it.is_optional),
        };
        let (name, kind) = (&self.name, actual.kind());
        let types = actual.tensors().iter().take(8).format(", ");
        require!(fits, "input '{name}' must be {}, not {kind} ({types})", self.describe_type());
        let element = container.map_or(self, |it| &it.element);
        actual.tensors().iter().try_for_each(|ty| element.check(ty))
    }

    /// The declared type as text, such as `f32[batch,3]`.
    pub fn describe_type(&self) -> String {
        if let Some(unknown) = &self.unknown {
            return unknown.to_string();
        }
        let dims = self.shape.as_ref().map_or("...".into(), |dims| dims.iter().join(","));
        format!("{}[{dims}]", self.dtype.map_or("?", <&str>::from))
    }
}
