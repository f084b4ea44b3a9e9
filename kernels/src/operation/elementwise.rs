//! Operations on single elements.

use smallvec::SmallVec;
use tensorproof_ir::DType;

use crate::simd::floats::Overflow;

/// An element-wise operation. Floats narrower than `f32` compute in it and round the result.
/// Integers wrap. An operation on a type it has no meaning for is refused as unsupported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Map {
    Unary(Unary),
    /// Both operands have one type.
    Binary(Binary),
    /// The second operand where the first is true, else the third.
    Select,
    /// Converts between any two types, rounding once. Floats truncate to integers and saturate,
    /// with NaN as zero.
    Cast(Rounding),
    /// Reads the same bits as another type of that width.
    Reinterpret,
    /// From `f32` to `u8` or `i8`, rounding to even and saturating. NaN gives the lowest code.
    Quantize(Affine),
    /// From `u8` or `i8` to `f32`.
    Dequantize(Affine),
}

/// What the codes of a quantised tensor stand for: `(code - zero) * scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Affine {
    /// The bits of an `f32`.
    pub scale: u32,
    pub zero: i16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[rustfmt::skip]
pub enum Unary {
    // Floats and integers. The sign of NaN is NaN, and that of either zero is 0.
    Abs, Neg, Sign,
    // Floats.
    Floor, Ceil, Trunc, RoundEven, RoundAway, Sqrt, Cbrt, Exp, Exp2, Expm1, Log, Log1p, Sigmoid,
    Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Erf, Gelu, Mish, Swish,
    // Bools and integers.
    Not,
    // Integers.
    LeadingZeros, PopCount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers truncate, and give 0 for a divisor of 0.
    Div,
    /// Has the dividend's sign. Integers give 0 for a divisor of 0.
    Rem,
    /// Integers give the truncated quotient for a negative exponent.
    Pow,
    Atan2,
    /// NaN if either operand is.
    Min,
    /// NaN if either operand is.
    Max,
    And,
    Or,
    Xor,
    /// A count that is negative or past the width shifts every bit out.
    ShiftLeft,
    /// Extends the sign of a signed type. Counts are as for `ShiftLeft`.
    ShiftRight,
    Equal,
    Less,
    LessOrEqual,
}

impl Binary {
    pub fn is_comparison(self) -> bool {
        matches!(self, Binary::Equal | Binary::Less | Binary::LessOrEqual)
    }
}

/// The choices that a cast to an 8-bit float leaves open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rounding {
    pub overflow: Overflow,
    pub exponent: ExponentRounding,
    /// The model did not ask for this cast, so a reader may take its operand instead.
    pub is_implicit: bool,
}

/// Which power of two a cast to E8M0 picks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ExponentRounding {
    #[default]
    Up,
    Down,
    /// Ties go up.
    Nearest,
}

/// Several element-wise operations fused into one. The last term is the result.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Expression {
    pub terms: Vec<(Term, DType)>,
}

impl Expression {
    /// One operation, on arguments of the types `operands`.
    pub fn of_one(map: Map, operands: impl Iterator<Item = DType>, result: DType) -> Self {
        let mut terms: Vec<_> =
            operands.enumerate().map(|(at, dtype)| (Term::Argument(at), dtype)).collect();
        terms.push((Term::Apply(map, (0..terms.len()).collect()), result));
        Expression { terms }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    /// The element of the argument at this position.
    Argument(usize),
    /// An operation on earlier terms.
    Apply(Map, SmallVec<[usize; 3]>),
}
