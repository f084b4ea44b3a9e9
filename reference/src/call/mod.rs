//! What an op sees of its node: its inputs, its [attributes], and ways to make its [results].

mod attributes;
mod results;

use tensorproof_ir::{Node, Tensor, invalid, require};

use crate::Result;
use crate::budget::Budget;
use crate::number::{Math, Scalar};
use crate::shape;
use crate::value::{Array, Value};

/// One evaluation of a node.
pub(crate) struct Call<'a> {
    pub(crate) node: &'a Node,
    pub(crate) opset: u32,
    pub(crate) inputs: Vec<Option<&'a Value>>,
    /// What a backend gave for the first result, if that is known.
    pub(crate) observed: Option<&'a Tensor>,
    /// Arithmetic in the type of the first input.
    pub(crate) math: Math<'a>,
    pub(crate) budget: &'a Budget,
}

impl<'a> Call<'a> {
    pub(crate) fn optional(&self, index: usize) -> Option<&'a Value> {
        self.inputs.get(index).copied().flatten()
    }

    pub(crate) fn input(&self, index: usize) -> Result<&'a Value> {
        self.optional(index).ok_or_else(|| invalid!("input {index} is missing"))
    }

    /// Every input of a variadic op.
    pub(crate) fn all_inputs(&self) -> Result<Vec<&'a Value>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// The elements of `value` as arithmetic reads them.
    pub(crate) fn read(&self, value: &Value) -> Array {
        let (math, array) = (self.math.of(value.dtype()), value.array());
        if math.may_flush() { array.mapv(|x| math.read(x)).into_shared() } else { array }
    }

    /// The elements of an input as arithmetic reads them.
    pub(crate) fn operand(&self, index: usize) -> Result<Array> {
        Ok(self.read(self.input(index)?))
    }

    /// An [operand](Call::operand) that may be left out.
    pub(crate) fn optional_operand(&self, index: usize) -> Option<Array> {
        self.optional(index).map(|value| self.read(value))
    }

    /// The only element of an input, if that is given.
    pub(crate) fn scalar(&self, index: usize) -> Result<Option<Scalar>> {
        let Some(value) = self.optional(index) else { return Ok(None) };
        require!(value.count() == 1, "input {index} must hold one element, not {}", value.ty());
        Ok(Some(self.math.of(value.dtype()).read(value.get(0))))
    }

    /// The only element of an input, for use as a size or an index.
    pub(crate) fn integer(&self, index: usize) -> Result<i64> {
        let value = self.input(index)?;
        require!(value.count() == 1, "input {index} must hold one element, not {}", value.ty());
        Ok(value.integers()?[0])
    }

    /// A list that older opsets give as the attribute `name`, and newer ones as an input.
    pub(crate) fn list(&self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        let Some(value) = self.optional(index) else {
            return Ok(self.node.ints(name).map(Vec::from));
        };
        require!(value.rank() == 1, "'{name}' must have rank 1, not {}", value.rank());
        value.integers().map(Some)
    }

    /// A [list](Call::list) that must be given.
    pub(crate) fn required_list(&self, name: &str, index: usize) -> Result<Vec<i64>> {
        self.list(name, index)?.ok_or_else(|| invalid!("'{name}' is missing"))
    }

    /// A [list](Call::list) of sizes, which must be given.
    pub(crate) fn sizes(&self, name: &str, index: usize) -> Result<Vec<usize>> {
        shape::sizes(&format!("an entry of '{name}'"), &self.required_list(name, index)?)
    }

    /// Whether the node asks for its output number `index`.
    pub(crate) fn wants(&self, index: usize) -> bool {
        self.node.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    /// Refuses an input, if it is given, of any shape but `shape`.
    pub(crate) fn expect_shape(&self, index: usize, shape: &[usize]) -> Result<()> {
        let actual = self.optional(index).map_or(shape, Value::shape);
        require!(actual == shape, "input {index} must have shape {shape:?}, not {actual:?}");
        Ok(())
    }

    /// The dimensions of an input that must have rank `N`.
    pub(crate) fn dimensions<const N: usize>(&self, index: usize) -> Result<[usize; N]> {
        let shape = self.input(index)?.shape();
        let rank = shape.len();
        shape.try_into().map_err(|_| invalid!("input {index} must have rank {N}, not {rank}"))
    }

    /// The batch size, channel count and spatial dimensions of the first input.
    pub(crate) fn image(&self) -> Result<(usize, usize, &'a [usize])> {
        match self.input(0)?.shape() {
            [batch, channels, spatial @ ..] => Ok((*batch, *channels, spatial)),
            _ => Err(invalid!("the input must have a batch and a channel axis")),
        }
    }
}
