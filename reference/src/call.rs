//! What an op sees of its node, and how it makes results.

use itertools::Itertools;
use tensorproof_ir::{DType, ErrorKind, Node, OpError, invalid, require};

use crate::Result;
use crate::budget::Budget;
use crate::number::{Math, Scalar};
use crate::shape::{self, broadcast_positions, broadcast_shape, elements, map_indices};
use crate::value::{Array, Value};

/// One evaluation of a node.
pub(crate) struct Call<'a> {
    pub(crate) node: &'a Node,
    pub(crate) opset: u32,
    pub(crate) inputs: Vec<Option<&'a Value>>,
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

    pub(crate) fn int(&self, name: &str, default: i64) -> i64 {
        self.node.int(name).unwrap_or(default)
    }

    pub(crate) fn flag(&self, name: &str, default: bool) -> bool {
        self.node.flag(name).unwrap_or(default)
    }

    /// An attribute that picks one of two modes, and is invalid unless it is 0 or 1.
    pub(crate) fn switch(&self, name: &str) -> Result<bool> {
        let value = self.int(name, 0);
        require!(value == 0 || value == 1, "'{name}' must be 0 or 1, not {value}");
        Ok(value == 1)
    }

    pub(crate) fn float(&self, name: &str, default: f32) -> f32 {
        self.node.float(name).unwrap_or(default)
    }

    /// An attribute that must be given and be at least 1.
    pub(crate) fn positive(&self, name: &str) -> Result<usize> {
        let value = self.node.int(name).ok_or_else(|| invalid!("'{name}' is missing"))?;
        require!(value >= 1, "'{name}' must be positive, not {value}");
        shape::size(name, value)
    }

    /// The attribute `axis`, among the axes of the first input.
    pub(crate) fn axis(&self, default: i64) -> Result<usize> {
        shape::axis(self.int("axis", default), self.input(0)?.rank())
    }

    /// What the text attribute `name` stands for among `options`. The first is the default.
    pub(crate) fn choice<T: Copy>(&self, name: &str, options: &[(&str, T)]) -> Result<T> {
        let given = self.node.string(name).unwrap_or(options[0].0);
        let names = || options.iter().map(|option| option.0).join(", ");
        let found = options.iter().find(|option| option.0 == given).map(|option| option.1);
        found.ok_or_else(|| invalid!("'{name}' is '{given}', not one of {}", names()))
    }

    /// Whether the node asks for its output number `index`.
    pub(crate) fn wants(&self, index: usize) -> bool {
        self.node.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    /// Refuses to work out a shape that ONNX leaves open, unless one usual answer will do.
    pub(crate) fn open_shape(&self, question: &str) -> Result<()> {
        let reason = format!("legal runtimes differ on the shape when {question}");
        if self.math.rules.concrete {
            Ok(())
        } else {
            Err(OpError { kind: ErrorKind::Undecided, reason })
        }
    }

    /// The `usual` result, whose elements ONNX leaves open if `is_open`.
    pub(crate) fn open_if(&self, is_open: bool, usual: Value) -> Result<Value> {
        if !is_open || self.math.rules.concrete {
            return Ok(usual);
        }
        Value::new(
            usual.dtype(),
            usual.shape(),
            vec![self.math.of(usual.dtype()).anything(); usual.count()],
        )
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
        shape
            .try_into()
            .map_err(|_| invalid!("input {index} must have rank {N}, not {}", shape.len()))
    }

    /// The batch size, channel count and spatial dimensions of the first input.
    pub(crate) fn image(&self) -> Result<(usize, usize, &'a [usize])> {
        match self.input(0)?.shape() {
            [batch, channels, spatial @ ..] => Ok((*batch, *channels, spatial)),
            _ => Err(invalid!("the input must have a batch and a channel axis")),
        }
    }

    /// Computed elements as a result, which a runtime may or may not round to `dtype`.
    pub(crate) fn result(
        &self,
        dtype: DType,
        shape: &[usize],
        mut scalars: Vec<Scalar>,
    ) -> Result<Value> {
        let math = self.math.of(dtype);
        if dtype.is_float() {
            scalars.iter_mut().for_each(|scalar| *scalar = math.store(*scalar));
        }
        Value::new(dtype, shape, scalars)
    }

    /// The result that has `f` of each index.
    pub(crate) fn tabulate(
        &self,
        dtype: DType,
        shape: &[usize],
        f: impl FnMut(&[usize]) -> Scalar,
    ) -> Result<Value> {
        self.budget.reserve(shape)?;
        self.result(dtype, shape, map_indices(shape, f))
    }

    /// The result that has `f` of each element of the first input.
    pub(crate) fn map(&self, dtype: DType, f: &dyn Fn(Scalar) -> Scalar) -> Result<Value> {
        let x = self.operand(0)?;
        self.result(dtype, x.shape(), elements(&x).iter().map(|&x| f(x)).collect())
    }

    /// The result that has `f` of each set of matching elements, once `operands` are broadcast.
    pub(crate) fn zip(
        &self,
        dtype: DType,
        operands: &[Array],
        f: &dyn Fn(&[Scalar]) -> Scalar,
    ) -> Result<Value> {
        let shape = broadcast_shape(operands.iter().map(|operand| operand.shape()))?;
        self.budget.reserve(&shape)?;
        self.budget.spend(&shape, operands.len())?;
        let sources = operands
            .iter()
            .map(|x| (elements(x), broadcast_positions(x.shape(), &shape)))
            .collect_vec();
        let mut matching = vec![Scalar::integer(0); operands.len()];
        let element = |at: usize| {
            for (operand, (scalars, positions)) in matching.iter_mut().zip(&sources) {
                *operand = scalars[positions[at]];
            }
            f(&matching)
        };
        self.result(dtype, &shape, (0..shape.iter().product()).map(element).collect())
    }

    /// [`Call::zip`] over all inputs.
    pub(crate) fn zip_inputs(
        &self,
        dtype: DType,
        f: &dyn Fn(&[Scalar]) -> Scalar,
    ) -> Result<Value> {
        self.zip(dtype, &self.all_inputs()?.iter().map(|value| self.read(value)).collect_vec(), f)
    }

    /// `source` with its axes put in `order`.
    pub(crate) fn transpose(&self, source: &Value, order: &[usize]) -> Result<Value> {
        let shape = order.iter().map(|&axis| source.shape()[axis]).collect_vec();
        self.budget.reserve(&shape)?;
        source.take(&shape, &shape::permuted_positions(source.shape(), order))
    }

    /// Rearranges `source`: `origin` gives, for each index of `shape`, a row-major position in it.
    pub(crate) fn rearrange(
        &self,
        source: &Value,
        shape: &[usize],
        origin: impl FnMut(&[usize]) -> usize,
    ) -> Result<Value> {
        self.budget.reserve(shape)?;
        source.take(shape, &map_indices(shape, origin))
    }
}
