//! Tensors of sets.

use ndarray::{ArcArray, IxDyn};
use tensorproof_ir::{DType, ErrorKind, OpError, Tensor, TensorType, invalid};

use crate::number::Scalar;
use crate::{AllowedTensor, Result};

/// Sets in row-major order, shared between clones.
pub(crate) type Array = ArcArray<Scalar, IxDyn>;

/// What a legal runtime may hold for one of a graph's values.
#[derive(Clone, Debug)]
pub(crate) struct Value {
    ty: TensorType,
    elements: Elements,
}

#[derive(Clone, Debug)]
enum Elements {
    /// Inputs and weights stay as bits, which are far smaller than sets.
    Bits(Tensor),
    Sets(Array),
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Value {
        Value { ty: tensor.ty().clone(), elements: Elements::Bits(tensor) }
    }
}

impl Value {
    /// Takes `scalars` in row-major order.
    pub(crate) fn new(dtype: DType, shape: &[usize], scalars: Vec<Scalar>) -> Result<Value> {
        let ty = TensorType::new(dtype, shape)?;
        let array =
            Array::from_shape_vec(shape, scalars).map_err(|_| invalid!("{ty} is not filled"))?;
        Ok(Value { ty, elements: Elements::Sets(array) })
    }

    pub(crate) fn ty(&self) -> &TensorType {
        &self.ty
    }

    pub(crate) fn dtype(&self) -> DType {
        self.ty.dtype()
    }

    pub(crate) fn shape(&self) -> &[usize] {
        self.ty.shape()
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape().len()
    }

    pub(crate) fn count(&self) -> usize {
        self.ty.count()
    }

    /// The bits, if this is an input, a constant or a rearrangement of one.
    pub(crate) fn bits(&self) -> Option<&Tensor> {
        match &self.elements {
            Elements::Bits(tensor) => Some(tensor),
            Elements::Sets(_) => None,
        }
    }

    pub(crate) fn array(&self) -> Array {
        match &self.elements {
            Elements::Sets(array) => array.clone(),
            Elements::Bits(tensor) => {
                let scalars =
                    tensor.bits().map(|bits| Scalar::decode(self.dtype(), bits)).collect();
                Array::from_shape_vec(self.shape(), scalars).expect("a tensor fills its shape")
            }
        }
    }

    /// The element at a row-major position.
    pub(crate) fn get(&self, position: usize) -> Scalar {
        match &self.elements {
            Elements::Sets(array) => array.as_slice().expect("sets are kept row-major")[position],
            Elements::Bits(tensor) => Scalar::decode(self.dtype(), bits_at(tensor, position)),
        }
    }

    /// The same elements under another shape.
    pub(crate) fn reshape(&self, shape: &[usize]) -> Result<Value> {
        let ty = TensorType::new(self.dtype(), shape)?;
        let misfit = || invalid!("{} cannot be reshaped to {shape:?}", self.ty);
        let elements = match &self.elements {
            _ if ty.count() != self.count() => return Err(misfit()),
            Elements::Bits(tensor) => {
                Elements::Bits(Tensor::from_bytes(ty.clone(), tensor.bytes().clone())?)
            }
            Elements::Sets(array) => {
                Elements::Sets(array.clone().into_shape_with_order(shape).map_err(|_| misfit())?)
            }
        };
        Ok(Value { ty, elements })
    }

    /// The elements at these row-major positions, as a tensor of `shape`.
    pub(crate) fn take(&self, shape: &[usize], positions: &[usize]) -> Result<Value> {
        match &self.elements {
            Elements::Bits(tensor) => {
                let bits = positions.iter().map(|&position| bits_at(tensor, position));
                Ok(Tensor::from_bits(TensorType::new(self.dtype(), shape)?, bits)?.into())
            }
            Elements::Sets(_) => {
                Value::new(self.dtype(), shape, positions.iter().map(|&p| self.get(p)).collect())
            }
        }
    }

    /// The elements as integers, for use as sizes or indices.
    pub(crate) fn integers(&self) -> Result<Vec<i64>> {
        let clamped = |n: i128| n.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        self.decided(|scalar| scalar.int().only().filter(|_| !scalar.bounds().nan).map(clamped))
    }

    /// The elements as floats, for use in working out a shape.
    pub(crate) fn floats(&self) -> Result<Vec<f64>> {
        self.decided(|scalar| scalar.bounds().only())
    }

    fn decided<T>(&self, only: impl Fn(Scalar) -> Option<T>) -> Result<Vec<T>> {
        let values: Option<Vec<T>> =
            (0..self.count()).map(|position| only(self.get(position))).collect();
        values.ok_or_else(|| OpError {
            kind: ErrorKind::Undecided,
            reason: format!("legal runtimes may differ on the {} that steers this op", self.ty),
        })
    }

    pub(crate) fn allowed(&self, signed_zeros: bool) -> AllowedTensor {
        if let Some(tensor) = self.bits().filter(|_| signed_zeros) {
            return AllowedTensor::exactly(tensor);
        }
        let elements = self.array().iter().map(|x| x.allowed(self.dtype(), signed_zeros)).collect();
        AllowedTensor { ty: self.ty.clone(), elements }
    }

    /// One member of each set.
    pub(crate) fn member(&self) -> Tensor {
        match &self.elements {
            Elements::Bits(tensor) => tensor.clone(),
            Elements::Sets(array) => {
                let bits = array.iter().map(|scalar| scalar.member(self.dtype()));
                Tensor::from_bits(self.ty.clone(), bits).expect("an array fills its shape")
            }
        }
    }
}

fn bits_at(tensor: &Tensor, position: usize) -> u64 {
    let width = tensor.dtype().bits();
    let bytes = &tensor.bytes()[position * width / 8..][..width.div_ceil(8)];
    let word = bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    word >> (position * width % 8) & u64::MAX >> (64 - width)
}
