//! Ways to make a result. One that may be larger than the inputs is charged to the budget.

use itertools::Itertools;
use tensorproof_ir::DType;

use super::Call;
use crate::Result;
use crate::number::Scalar;
use crate::refusal::undecided;
use crate::shape::{self, Lanes, broadcast_positions, broadcast_shape, elements, map_indices};
use crate::value::{Array, Value};

impl Call<'_> {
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

    /// The result that has `f` of each lane of the first input along `axes`.
    pub(crate) fn map_lanes(
        &self,
        axes: &[usize],
        f: impl FnMut(&[Scalar]) -> Vec<Scalar>,
    ) -> Result<Value> {
        let x = self.operand(0)?;
        self.result(self.math.dtype, x.shape(), Lanes::new(x.shape(), axes).transform(&x, f))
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
        let spread = |x| (elements(x), broadcast_positions(x.shape(), &shape));
        let sources = operands.iter().map(spread).collect_vec();
        let mut matching = vec![Scalar::integer(0); operands.len()];
        let element = |at: usize| {
            for (operand, (scalars, positions)) in matching.iter_mut().zip(&sources) {
                *operand = scalars[positions[at]];
            }
            f(&matching)
        };
        self.result(dtype, &shape, (0..shape::volume(&shape)).map(element).collect())
    }

    /// [`Call::zip`] over all inputs.
    pub(crate) fn zip_inputs(
        &self,
        dtype: DType,
        f: &dyn Fn(&[Scalar]) -> Scalar,
    ) -> Result<Value> {
        self.zip(dtype, &self.all_inputs()?.iter().map(|value| self.read(value)).collect_vec(), f)
    }

    /// The single element of `value`, repeated to fill `shape`.
    pub(crate) fn fill(&self, value: &Value, shape: &[usize]) -> Result<Value> {
        self.rearrange(value, shape, |_| 0)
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

    /// Refuses to work out a shape that ONNX leaves open, unless one usual answer will do.
    pub(crate) fn open_shape(&self, question: &str) -> Result<()> {
        if self.math.rules.concrete {
            return Ok(());
        }
        Err(undecided(format!("the shape when {question}")))
    }

    /// The `usual` result, whose elements ONNX leaves open if `is_open`.
    pub(crate) fn open_if(&self, is_open: bool, usual: Value) -> Result<Value> {
        if !is_open || self.math.rules.concrete {
            return Ok(usual);
        }
        let anything = self.math.of(usual.dtype()).anything();
        Value::new(usual.dtype(), usual.shape(), vec![anything; usual.count()])
    }
}
