//! Element-wise arithmetic, written as it reads: `builder.compute(x * sigmoid(x * 1.702))`.

use std::ops;

use tensorproof_ir::DType;

use crate::program::{Binary, Map, Size, Unary, Value};

/// A tree of element-wise operations, which broadcast as NumPy's do. A number takes the type of
/// the operand beside it. A part that is written twice is still computed once.
#[derive(Clone, Debug)]
pub(crate) enum Formula {
    Value(Value),
    Real(f64),
    Integer(i64),
    Size(Size),
    Apply(Map, Vec<Formula>),
    Cast(Box<Formula>, DType),
}

impl From<Value> for Formula {
    fn from(value: Value) -> Self {
        Formula::Value(value)
    }
}

impl From<f64> for Formula {
    fn from(number: f64) -> Self {
        Formula::Real(number)
    }
}

impl From<i64> for Formula {
    fn from(number: i64) -> Self {
        Formula::Integer(number)
    }
}

impl From<usize> for Formula {
    fn from(size: usize) -> Self {
        Formula::Integer(size as i64)
    }
}

impl From<Size> for Formula {
    fn from(size: Size) -> Self {
        if size.is_constant() { size.concrete_signed().into() } else { Formula::Size(size) }
    }
}

pub(crate) fn unary(op: Unary, x: impl Into<Formula>) -> Formula {
    Formula::Apply(Map::Unary(op), vec![x.into()])
}

pub(crate) fn binary(op: Binary, a: impl Into<Formula>, b: impl Into<Formula>) -> Formula {
    Formula::Apply(Map::Binary(op), vec![a.into(), b.into()])
}

pub(crate) fn select(
    condition: impl Into<Formula>,
    yes: impl Into<Formula>,
    no: impl Into<Formula>,
) -> Formula {
    Formula::Apply(Map::Select, vec![condition.into(), yes.into(), no.into()])
}

/// Does nothing if `x` has that type already.
pub(crate) fn cast(x: impl Into<Formula>, dtype: DType) -> Formula {
    Formula::Cast(Box::new(x.into()), dtype)
}

macro_rules! functions {
    ($($one:ident = $unary:ident),*; $($two:ident = $binary:ident),*) => {
        $(pub(crate) fn $one(x: impl Into<Formula>) -> Formula {
            unary(Unary::$unary, x)
        })*
        $(pub(crate) fn $two(a: impl Into<Formula>, b: impl Into<Formula>) -> Formula {
            binary(Binary::$binary, a, b)
        })*
    };
}

functions! {
    abs = Abs, exp = Exp, expm1 = Expm1, log = Log, log1p = Log1p, not = Not,
    round_even = RoundEven, sigmoid = Sigmoid, sqrt = Sqrt, tanh = Tanh;
    equal = Equal, less = Less, less_or_equal = LessOrEqual, max = Max, min = Min
}

/// `high` wins where it is below `low`.
pub(crate) fn clamp(
    x: impl Into<Formula>,
    low: impl Into<Formula>,
    high: impl Into<Formula>,
) -> Formula {
    min(max(x, low), high)
}

macro_rules! operators {
    ($($operator:ident $method:ident = $op:ident),*) => {
        $(operators!(@ Value, $operator $method $op);
        operators!(@ Formula, $operator $method $op);)*
    };
    (@ $operand:ty, $operator:ident $method:ident $op:ident) => {
        impl<T: Into<Formula>> ops::$operator<T> for $operand {
            type Output = Formula;

            fn $method(self, other: T) -> Formula {
                binary(Binary::$op, self, other)
            }
        }

        impl ops::$operator<$operand> for f64 {
            type Output = Formula;

            fn $method(self, other: $operand) -> Formula {
                binary(Binary::$op, self, other)
            }
        }
    };
}

operators! {
    Add add = Add, Sub sub = Sub, Mul mul = Mul, Div div = Div, Rem rem = Rem,
    BitAnd bitand = And, BitOr bitor = Or, BitXor bitxor = Xor
}

impl ops::Neg for Value {
    type Output = Formula;

    fn neg(self) -> Formula {
        unary(Unary::Neg, self)
    }
}

impl ops::Neg for Formula {
    type Output = Formula;

    fn neg(self) -> Formula {
        unary(Unary::Neg, self)
    }
}
