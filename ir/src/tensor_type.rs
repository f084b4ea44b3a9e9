//! The description of a tensor: its element type and shape.

use std::fmt;

use itertools::Itertools;

use crate::limits::{MAX_ELEMENTS, MAX_RANK};
use crate::{DType, Error, Result, invalid};

/// An element type and a shape within the [limits](crate::limits). Prints as `f32[2,3]`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TensorType {
    dtype: DType,
    shape: Vec<usize>,
}

impl TensorType {
    /// Describes a tensor, unless it would pass the limits on rank or size.
    pub fn new(dtype: DType, shape: impl Into<Vec<usize>>) -> Result<Self> {
        let shape = shape.into();
        Error::check_limit("a tensor's rank", shape.len() as u128, MAX_RANK as u64)?;
        Self::check_size(&shape)?;
        Ok(TensorType { dtype, shape })
    }

    /// Refuses a shape with more than [`MAX_ELEMENTS`].
    pub fn check_size(shape: &[usize]) -> Result<()> {
        let count = shape.iter().fold(1u128, |count, &dim| count.saturating_mul(dim.max(1) as _));
        Error::check_limit("a tensor's element count", count, MAX_ELEMENTS)
    }

    /// Parses a description such as `("BOOL", "()")` or `("f32", "(16, 4)")`.
    pub fn parse(dtype: &str, shape: &str) -> Result<Self> {
        let dtype = dtype.trim().parse().map_err(|_| invalid!("no element type is '{dtype}'"))?;
        let bracketed = |open, close| shape.trim().strip_prefix(open)?.strip_suffix(close);
        let dims = bracketed('(', ')').or_else(|| bracketed('[', ']')).and_then(|list| {
            let dims = list.trim().split_terminator(',').map(|dim| dim.trim().parse().ok());
            dims.collect::<Option<Vec<usize>>>()
        });
        Self::new(dtype, dims.ok_or_else(|| invalid!("'{shape}' is not a shape like (2, 3)"))?)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size of the data.
    pub fn byte_len(&self) -> usize {
        self.dtype.bytes_for(self.count())
    }

    pub(crate) fn check_byte_len(&self, actual: usize) -> Result<()> {
        if actual == self.byte_len() {
            Ok(())
        } else {
            Err(Error::DataSize { expected: self.clone(), actual })
        }
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, self.shape.iter().format(","))
    }
}

impl fmt::Debug for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
