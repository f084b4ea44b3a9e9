//! The functions that [`Op::Elementwise`](crate::Op::Elementwise) applies.

use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::DType;

/// One of PopLibs' 34 unary, 26 binary and 2 ternary element-wise ops. It prints and parses as
/// PopLibs spells it, such as `EXPONENT_MINUS_ONE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
#[expect(missing_docs, reason = "docs/graphcore.md has a table of them")]
#[rustfmt::skip]
pub enum Function {
    // Unary.
    Absolute, Asin, BitwiseNot, Cbrt, Ceil, Cos, CountLeadingZeros, Erf, Exponent, Exponent2,
    ExponentMinusOne, Floor, GeluErf, Inverse, IsFinite, IsInf, IsNan, Logarithm, LogarithmOnePlus,
    LogicalNot, NearbyInt, Negate, Popcount, Relu, Round, Rsqrt, Sigmoid, Signum, Sin, Sqrt, Square,
    Tan, Tanh, Trunc,
    // Binary.
    Add, Atan2, BitwiseAnd, BitwiseOr, BitwiseXnor, BitwiseXor, Divide, Equal, GreaterThan,
    GreaterThanEqual, InvStdDevToVariance, LessThan, LessThanEqual, LogicalAnd, LogicalOr, Maximum,
    Minimum, Multiply, NotEqual, Power, Remainder, ShiftLeft, ShiftRight, ShiftRightSignExtend,
    Subtract, VarianceToInvStdDev,
    // Ternary.
    Clamp, Select,
}

impl Function {
    /// Every function.
    pub const ALL: &[Function] = Self::VARIANTS;

    /// The number of operands.
    pub fn arity(self) -> usize {
        1 + usize::from(self >= Function::Add) + usize::from(self >= Function::Clamp)
    }

    /// Whether the operands may be of `dtype`. The condition of `Select` is always a bool.
    pub fn takes(self, dtype: DType) -> bool {
        use Function::*;
        let is_bool = dtype == DType::Bool;
        let is_float = dtype.is_float() && dtype.bits() >= 16;
        let is_integer = dtype.is_integer() && !dtype.is_packed();
        match self {
            LogicalAnd | LogicalNot | LogicalOr => is_bool,
            BitwiseAnd | BitwiseNot | BitwiseOr | BitwiseXnor | BitwiseXor => is_integer || is_bool,
            CountLeadingZeros | Popcount | ShiftLeft | ShiftRight | ShiftRightSignExtend => {
                is_integer
            }
            Absolute | Add | Clamp | Divide | Maximum | Minimum | Multiply | Negate | Power
            | Remainder | Signum | Square | Subtract => is_float || is_integer,
            Sqrt => is_float || is_integer && dtype.bits() <= 32,
            Equal | GreaterThan | GreaterThanEqual | LessThan | LessThanEqual | NotEqual
            | Select => is_float || is_integer || is_bool,
            _ => is_float,
        }
    }
}
