//! PopLibs' element-wise functions.

use tensorproof_ir::{DType, Function, invalid, require};

use crate::build::formula::{
    abs, binary, cast, clamp, equal, less, less_or_equal, max, min, not, select, sqrt, unary,
};
use crate::build::{Builder, Built, Formula, wide};
use crate::lower::arithmetic;
use crate::lower::call::Call;
use crate::program::{Binary, Unary, Value};

pub(in crate::lower) fn apply(b: &mut Builder, call: &Call) -> Built {
    let function: Function = call.choice("function")?.ok_or_else(|| invalid!("no function"))?;
    let operands = call.all();
    check(b, function, &operands)?;
    let dtype = b.dtype(operands[0]);
    match function {
        Function::Power if dtype.is_float() => arithmetic::pow(b, call),
        Function::ShiftRight if dtype.is_signed_integer() => {
            let unsigned = match dtype {
                DType::I8 => DType::U8,
                DType::I16 => DType::U16,
                DType::I32 => DType::U32,
                _ => DType::U64,
            };
            let [x, count] = call.required().map(|operand| cast(operand, unsigned));
            call.finish(b, binary(Binary::ShiftRight, x, count))
        }
        _ => {
            let padded = std::array::from_fn(|at| operands[at.min(operands.len() - 1)]);
            b.compute(formula(function, dtype, padded))
        }
    }
}

fn check(b: &Builder, function: Function, operands: &[Value]) -> Built<()> {
    let (dtype, arity) = (b.dtype(operands[0]), function.arity());
    require!(operands.len() == arity, "{function} takes {arity} operands, not {}", operands.len());
    require!(function.takes(dtype), "{function} has no meaning for {dtype}");
    for (position, &operand) in operands.iter().enumerate() {
        let is_condition = function == Function::Select && position == 2;
        let (expected, actual) = (if is_condition { DType::Bool } else { dtype }, b.dtype(operand));
        require!(
            actual == expected,
            "operand {position} of {function} must be {expected}, not {actual}"
        );
    }
    if matches!(function, Function::InvStdDevToVariance | Function::VarianceToInvStdDev) {
        require!(b.count(operands[1]) == 1, "the epsilon of {function} must have one element");
    }
    Ok(())
}

fn formula(function: Function, dtype: DType, [x, y, z]: [Value; 3]) -> Formula {
    use Function::*;
    // Functions of several steps round once, at the end.
    let widened = |operand| cast(operand, wide(dtype));
    match function {
        Absolute => abs(x),
        Asin => unary(Unary::Asin, x),
        BitwiseNot | LogicalNot => not(x),
        Cbrt => unary(Unary::Cbrt, x),
        Ceil => unary(Unary::Ceil, x),
        Cos => unary(Unary::Cos, x),
        CountLeadingZeros => unary(Unary::LeadingZeros, x),
        Erf => unary(Unary::Erf, x),
        Exponent => unary(Unary::Exp, x),
        Exponent2 => unary(Unary::Exp2, x),
        ExponentMinusOne => unary(Unary::Expm1, x),
        Floor => unary(Unary::Floor, x),
        GeluErf => unary(Unary::Gelu, x),
        Inverse => 1.0 / x,
        IsFinite => less(abs(x), f64::INFINITY),
        IsInf => equal(abs(x), f64::INFINITY),
        IsNan => not(equal(x, x)),
        Logarithm => unary(Unary::Log, x),
        LogarithmOnePlus => unary(Unary::Log1p, x),
        NearbyInt => unary(Unary::RoundEven, x),
        Negate => -x,
        Popcount => unary(Unary::PopCount, x),
        Relu => max(x, 0.0),
        Round => unary(Unary::RoundAway, x),
        Rsqrt => cast(1.0 / sqrt(widened(x)), dtype),
        Sigmoid => unary(Unary::Sigmoid, x),
        Signum if dtype.is_float() => select(less(0.0, abs(x)), unary(Unary::Sign, x), 0.0),
        Signum => unary(Unary::Sign, x),
        Sin => unary(Unary::Sin, x),
        Sqrt if dtype.is_float() => sqrt(x),
        Sqrt => cast(sqrt(cast(x, DType::F64)), dtype),
        Square => x * x,
        Tan => unary(Unary::Tan, x),
        Tanh => unary(Unary::Tanh, x),
        Trunc => unary(Unary::Trunc, x),

        Add => x + y,
        Atan2 => binary(Binary::Atan2, x, y),
        BitwiseAnd | LogicalAnd => x & y,
        BitwiseOr | LogicalOr => x | y,
        BitwiseXnor => not(x ^ y),
        BitwiseXor => x ^ y,
        Divide => x / y,
        Equal => equal(x, y),
        GreaterThan => less(y, x),
        GreaterThanEqual => less_or_equal(y, x),
        InvStdDevToVariance => cast(1.0 / (widened(x) * widened(x)) - widened(y), dtype),
        LessThan => less(x, y),
        LessThanEqual => less_or_equal(x, y),
        Maximum => max(x, y),
        Minimum => min(x, y),
        Multiply => x * y,
        NotEqual => not(equal(x, y)),
        Power => select(less(y, 0.0), 0.0, binary(Binary::Pow, x, y)),
        Remainder => x % y,
        ShiftLeft => binary(Binary::ShiftLeft, x, y),
        ShiftRight | ShiftRightSignExtend => binary(Binary::ShiftRight, x, y),
        Subtract => x - y,
        VarianceToInvStdDev => cast(1.0 / sqrt(widened(x) + widened(y)), dtype),

        Clamp => clamp(x, y, z),
        Select => select(z, x, y),
    }
}
