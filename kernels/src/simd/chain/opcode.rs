//! The machine's instructions.

/// What an instruction does to the accumulator `a`, given its operands `x`, `y` and `z`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[rustfmt::skip]
pub(crate) enum Opcode {
    LoadF16, LoadBF16, LoadBool, LoadU8, LoadI8,
    StoreF16, StoreBF16, StoreBool,
    /// The low byte of a whole number.
    StoreByte,
    /// What a cast to `u8` or `i8` would give, as a float.
    SaturateU8, SaturateI8,
    Neg, Abs, Floor, Ceil, Trunc, RoundEven, Sqrt, Not, Square, RoundF16,
    Add, Sub, Mul, Div, Min, Max, And, Or, Xor, Equal, Less, LessOrEqual, Greater, GreaterOrEqual,
    /// `x - a`.
    SubFrom,
    /// `x / a`.
    DivInto,
    /// `Max`, for an `x` that is not NaN.
    AtLeast,
    /// `Min`, for an `x` that is not NaN.
    AtMost,
    /// `x` where `a` is true, else `y`.
    Select,
    /// `a` where `x` and `y` compare so, else `z`.
    IfEqual, IfLess, IfLessOrEqual,
    /// `Mul` by `x`, and then `Add` of `y`.
    Affine,
    /// `AtLeast` `x`, and then `AtMost` `y`.
    Clamp,
    /// `Div` by `x`, and then `RoundEven`.
    DivRound,
    /// The whole number from `y` to `z` that is nearest to `a / x`, and `y` for NaN. It is never -0.
    Quantize,
    /// `Add` of `x`, and then `Mul` by `y`.
    AddMul,
}

impl Opcode {
    pub(super) fn operand_width(self) -> usize {
        match self {
            Opcode::LoadBool | Opcode::LoadU8 | Opcode::LoadI8 => 1,
            Opcode::StoreBool | Opcode::StoreByte => 1,
            Opcode::LoadF16 | Opcode::LoadBF16 | Opcode::StoreF16 | Opcode::StoreBF16 => 2,
            _ => 4,
        }
    }

    pub(super) fn operand_count(self) -> usize {
        use Opcode::*;
        match self {
            Neg | Abs | Floor | Ceil | Trunc | RoundEven | Sqrt | Not | Square | RoundF16 => 0,
            SaturateU8 | SaturateI8 => 0,
            Select | Affine | Clamp | AddMul => 2,
            IfEqual | IfLess | IfLessOrEqual | Quantize => 3,
            _ => 1,
        }
    }

    /// The one instruction that does this and then `next`, if there is one.
    pub(super) fn then(self, next: Opcode) -> Option<Opcode> {
        match (self, next) {
            (Opcode::Mul, Opcode::Add) => Some(Opcode::Affine),
            (Opcode::AtLeast, Opcode::AtMost) => Some(Opcode::Clamp),
            (Opcode::Div, Opcode::RoundEven) => Some(Opcode::DivRound),
            (Opcode::Add, Opcode::Mul) => Some(Opcode::AddMul),
            _ => None,
        }
    }

    pub(crate) fn loads(self) -> bool {
        use Opcode::*;
        matches!(self, LoadF16 | LoadBF16 | LoadBool | LoadU8 | LoadI8)
    }

    pub(crate) fn stores(self) -> bool {
        matches!(self, Opcode::StoreF16 | Opcode::StoreBF16 | Opcode::StoreBool | Opcode::StoreByte)
    }
}
