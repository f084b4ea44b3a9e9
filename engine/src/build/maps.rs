//! Element-wise operations, casts and numbers.

use bytemuck::{Pod, pod_collect_to_vec};
use smallvec::{SmallVec, smallvec};
use tensorproof_ir::{DType, Tensor, bf16, f16, invalid, require};

use super::formula::Formula;
use super::{Builder, Built, broadcast_shapes};
use crate::program::{Definition, Map, Operation, Primitive, Rounding, Size, Value};

/// The type that sums and composite ops work in: one of 32 bits for any that is narrower.
pub(crate) fn wide(dtype: DType) -> DType {
    match dtype.bits() {
        32.. => dtype,
        _ if dtype.is_float() => DType::F32,
        _ => DType::I32,
    }
}

impl Builder<'_> {
    pub(crate) fn compute(&mut self, formula: impl Into<Formula>) -> Built {
        self.term(&formula.into(), None)
    }

    /// Computes `formula`, giving it the type `beside` if it is a number.
    fn term(&mut self, formula: &Formula, beside: Option<DType>) -> Built {
        let beside = || beside.ok_or_else(|| invalid!("{formula:?} has no element type"));
        match formula {
            Formula::Value(value) => Ok(*value),
            Formula::Real(number) => self.scalar(beside()?, *number),
            Formula::Integer(number) => match beside()? {
                dtype if dtype.is_float() => self.scalar(dtype, *number as f64),
                dtype => self.bit_pattern(dtype, *number as u64),
            },
            Formula::Size(size) => {
                let size = self.list_of(DType::I64, &[], &[*size]);
                self.cast(size, beside()?)
            }
            Formula::Cast(x, dtype) => {
                let x = self.term(x, Some(*dtype))?;
                self.cast(x, *dtype)
            }
            Formula::Apply(map, operands) => {
                let is_number = |f: &Formula| {
                    matches!(f, Formula::Real(_) | Formula::Integer(_) | Formula::Size(_))
                };
                let mut order: SmallVec<[usize; 3]> = (0..operands.len()).collect();
                order.sort_by_key(|&position| is_number(&operands[position]));
                let (mut args, mut beside) = ([None; 3], None);
                for position in order {
                    let arg = self.term(&operands[position], beside)?;
                    (args[position], beside) = (Some(arg), Some(self.dtype(arg)));
                }
                self.map(*map, args.into_iter().flatten().collect())
            }
        }
    }

    fn map(&mut self, map: Map, mut args: SmallVec<[Value; 3]>) -> Built {
        let operands = &args[usize::from(map == Map::Select)..];
        let (dtype, other) = (self.dtype(operands[0]), self.dtype(operands[operands.len() - 1]));
        require!(dtype == other, "operands must have one type, not {dtype} and {other}");
        let shape = broadcast_shapes(args.iter().map(|&arg| self.shape(arg)))?;
        for arg in &mut args {
            *arg = self.broadcast(*arg, &shape)?;
        }
        let compares = matches!(map, Map::Binary(op) if op.is_comparison());
        self.push(Primitive::Map(map), &args, if compares { DType::Bool } else { dtype }, &shape)
    }

    pub(crate) fn cast(&mut self, x: Value, dtype: DType) -> Built {
        self.cast_with(x, dtype, Rounding::default())
    }

    pub(crate) fn cast_with(&mut self, x: Value, dtype: DType, rounding: Rounding) -> Built {
        if self.dtype(x) == dtype {
            return Ok(x);
        }
        self.push(Primitive::Map(Map::Cast(rounding)), &[x], dtype, &self.dims(x))
    }

    /// `x` in the [`wide`] form of its type, [unrounded](Builder::unrounded) if it can be.
    pub(crate) fn widen(&mut self, x: Value) -> Built {
        self.unrounded(x).map_or_else(|| self.widen_stored(x), Ok)
    }

    /// Exactly the numbers of `x`, in the [`wide`] form of its type.
    pub(crate) fn widen_stored(&mut self, x: Value) -> Built {
        self.cast(x, wide(self.dtype(x)))
    }

    /// Casts the result of an op that worked in a wider type to the type that it declares.
    pub(crate) fn narrow(&mut self, x: Value, dtype: DType) -> Built {
        let is_implicit = self.dtype(x) == DType::F32 && matches!(dtype, DType::F16 | DType::BF16);
        self.cast_with(x, dtype, Rounding { is_implicit, ..Rounding::default() })
    }

    /// The operation and the first operand of `x`, if it is element-wise.
    pub(crate) fn mapped(&self, x: Value) -> Option<(Map, Value)> {
        let Definition { primitive: Primitive::Map(map), args, .. } = self.definition(x) else {
            return None;
        };
        Some((*map, args[0]))
    }

    /// The `f32` result that [`Builder::narrow`] made `x` from. Arithmetic reads that instead,
    /// which is both faster and more accurate.
    pub(crate) fn unrounded(&self, x: Value) -> Option<Value> {
        let (map, source) = self.mapped(x)?;
        matches!(map, Map::Cast(cast) if cast.is_implicit).then_some(source)
    }

    /// `x`, such that every reader sees it rounded.
    pub(crate) fn settle(&mut self, x: Value) -> Built {
        self.unrounded(x).map_or(Ok(x), |source| self.cast(source, self.dtype(x)))
    }

    /// The same bits as another type.
    pub(crate) fn reinterpret(&mut self, x: Value, dtype: DType) -> Built {
        let from = self.dtype(x);
        require!(from.bits() == dtype.bits(), "{from} and {dtype} differ in width");
        self.push(Primitive::Map(Map::Reinterpret), &[x], dtype, &self.dims(x))
    }

    /// `number` as a constant of rank 0, converted as by a cast.
    pub(crate) fn scalar(&mut self, dtype: DType, number: f64) -> Built {
        let single = number as f32;
        let is_single = f64::from(single) == number;
        let bits = match dtype {
            _ if number.to_bits() == 0 => 0,
            DType::F64 => number.to_bits(),
            DType::F32 => single.to_bits().into(),
            DType::F16 if is_single => f16::from_f32(single).to_bits().into(),
            DType::BF16 if is_single => bf16::from_f32(single).to_bits().into(),
            _ if number == 1.0 && !dtype.is_float() => 1,
            _ => {
                let exact = self.constant(Tensor::scalar(number));
                return self.cast(exact, dtype);
            }
        };
        self.bit_pattern(dtype, bits)
    }

    fn bit_pattern(&mut self, dtype: DType, bits: u64) -> Built {
        Ok(self.literal(dtype, smallvec![], smallvec![bits]))
    }

    /// A tensor whose every element is `number`. It takes the memory of one.
    pub(crate) fn full(&mut self, dtype: DType, shape: &[Size], number: f64) -> Built {
        let scalar = self.scalar(dtype, number)?;
        self.broadcast(scalar, shape)
    }

    /// The `i64`s below `len`.
    pub(crate) fn iota(&mut self, len: impl Into<Size>) -> Built {
        self.push(Operation::Iota, &[], DType::I64, &[len.into()])
    }

    /// The number that fills `x`, if that is a small constant.
    pub(crate) fn uniform(&mut self, x: Value) -> Built<Option<f64>> {
        const SMALL: usize = 1 << 14;
        if !self.is_constant(x) || self.count(x) > SMALL {
            return Ok(None);
        }
        let numbers = self.known_reals(x)?;
        let fills = |first: &f64| numbers.iter().all(|other| other.to_bits() == first.to_bits());
        Ok(numbers.first().copied().filter(fills))
    }

    /// [`Builder::known`], for a value whose elements are `T`s.
    pub(super) fn known_elements<T: Pod>(&mut self, x: Value) -> Built<Vec<T>> {
        if let Primitive::Constant(constant) = &self.definition(x).primitive
            && let Some(bytes) = constant.small_bytes()
        {
            return Ok(pod_collect_to_vec(bytes));
        }
        Ok(pod_collect_to_vec(self.known(x)?.bytes()))
    }

    /// [`Builder::known`], cast to `f64`.
    pub(crate) fn known_reals(&mut self, x: Value) -> Built<Vec<f64>> {
        fn widened<T: Pod + Into<f64>>(b: &mut Builder, x: Value) -> Built<Vec<f64>> {
            Ok(b.known_elements::<T>(x)?.into_iter().map(T::into).collect())
        }
        // The usual types need no plan for their cast.
        match self.dtype(x) {
            DType::F32 => widened::<f32>(self, x),
            DType::I32 => widened::<i32>(self, x),
            DType::U8 => widened::<u8>(self, x),
            DType::I8 => widened::<i8>(self, x),
            _ => {
                let x = self.cast(x, DType::F64)?;
                self.known_elements(x)
            }
        }
    }

    /// [`Builder::known`], cast to `i64`.
    pub(crate) fn known_integers(&mut self, x: Value) -> Built<Vec<i64>> {
        Ok(self.known_sizes(x)?.into_iter().map(Size::concrete_signed).collect())
    }
}
