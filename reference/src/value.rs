//! Tensors of sets.

use ndarray::{ArcArray, ArcArray1, IxDyn};
use tensorproof_ir::{DType, Tensor, TensorType, require};

use crate::number::{Math, Rules, Scalar};
use crate::refusal::undecided;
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
    Sets(ArcArray1<Scalar>),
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
        require!(scalars.len() == ty.count(), "{ty} cannot hold {} elements", scalars.len());
        Ok(Value { ty, elements: Elements::Sets(scalars.into()) })
    }

    /// A scalar whose bits are all clear.
    pub(crate) fn zero(dtype: DType) -> Result<Value> {
        Ok(Tensor::from_bits(TensorType::new(dtype, [])?, [0])?.into())
    }

    /// The elements of all `parts`, which are of one type, in one vector.
    pub(crate) fn join(dtype: DType, parts: &[&Value]) -> Result<Value> {
        let shape = [parts.iter().map(|part| part.count()).sum()];
        let Some(tensors) = parts.iter().map(|part| part.bits()).collect::<Option<Vec<_>>>() else {
            return Value::new(dtype, &shape, parts.iter().flat_map(|part| part.iter()).collect());
        };
        let bits = tensors.into_iter().flat_map(Tensor::bits);
        Ok(Tensor::from_bits(TensorType::new(dtype, shape)?, bits)?.into())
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
        let flat = match &self.elements {
            Elements::Sets(sets) => sets.clone(),
            Elements::Bits(_) => self.iter().collect(),
        };
        flat.into_shape_with_order(self.shape()).expect("a value fills its shape")
    }

    /// The element at a row-major position.
    pub(crate) fn get(&self, position: usize) -> Scalar {
        match &self.elements {
            Elements::Sets(sets) => sets[position],
            Elements::Bits(tensor) => Scalar::decode(self.dtype(), tensor.bits_at(position)),
        }
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = Scalar> {
        (0..self.count()).map(|position| self.get(position))
    }

    /// Every value that a runtime may have held, if it gave this one as a result.
    pub(crate) fn unrounded(&self, rules: &Rules) -> Value {
        let math = Math::new(rules, self.dtype());
        let sets = self.iter().map(|x| math.unrounded(x)).collect();
        Value { ty: self.ty.clone(), elements: Elements::Sets(sets) }
    }

    /// The same elements under another shape.
    pub(crate) fn reshape(&self, shape: &[usize]) -> Result<Value> {
        let ty = TensorType::new(self.dtype(), shape)?;
        require!(ty.count() == self.count(), "{} cannot be reshaped to {shape:?}", self.ty);
        Ok(match &self.elements {
            Elements::Bits(tensor) => Tensor::from_bytes(ty, tensor.bytes().clone())?.into(),
            sets => Value { ty, elements: sets.clone() },
        })
    }

    /// The elements at these row-major positions, as a tensor of `shape`.
    pub(crate) fn take(&self, shape: &[usize], positions: &[usize]) -> Result<Value> {
        match &self.elements {
            Elements::Bits(tensor) => {
                let bits = positions.iter().map(|&position| tensor.bits_at(position));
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
        let is_number = |scalar: Scalar| scalar.bounds().is_finite() && !scalar.bounds().nan;
        self.decided(|scalar| scalar.int().only().filter(|_| is_number(scalar)).map(clamped))
    }

    /// The elements as floats, for use in working out a shape.
    pub(crate) fn floats(&self) -> Result<Vec<f64>> {
        self.decided(|scalar| scalar.bounds().only())
    }

    fn decided<T>(&self, only: impl Fn(Scalar) -> Option<T>) -> Result<Vec<T>> {
        let values: Option<Vec<T>> = self.iter().map(only).collect();
        values.ok_or_else(|| undecided(format!("the {} that steers this op", self.ty)))
    }

    /// What a backend may give for this value as an output.
    pub(crate) fn allowed(&self, rules: &Rules) -> AllowedTensor {
        let (math, signed_zeros) = (Math::new(rules, self.dtype()), rules.profile.signed_zeros);
        if let Some(tensor) = self.bits().filter(|_| signed_zeros && !math.may_flush()) {
            return AllowedTensor::exactly(tensor);
        }
        let elements =
            self.iter().map(|x| math.read(x).allowed(self.dtype(), signed_zeros)).collect();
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
