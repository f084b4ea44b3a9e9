//! Element-wise arithmetic, comparison and logic.

use strum::EnumString;
use tensorproof_ir::{DType, Op, require};

use super::call::{Call, scalar_of};
use super::movement::unchanged;
use crate::build::formula::{self, abs, cast, equal, less, max, min, not, select, sqrt};
use crate::build::{Builder, Built, Formula, broadcast_shapes, wide};
use crate::program::{Binary, Unary, Value};

pub(super) fn unary(b: &mut Builder, call: &Call, op: Unary) -> Built {
    b.compute(formula::unary(op, call.input(0)))
}

/// Before opset 13 it takes integers too.
pub(super) fn erf(b: &mut Builder, call: &Call) -> Built {
    let (x, dtype) = (call.input(0), b.dtype(call.input(0)));
    if dtype.is_float() {
        return unary(b, call, Unary::Erf);
    }
    b.compute(formula::cast(formula::unary(Unary::Erf, formula::cast(x, DType::F32)), dtype))
}

pub(super) fn binary(b: &mut Builder, call: &Call, op: Binary) -> Built {
    let [x, y] = call.required();
    let op = match (op, b.dtype(x)) {
        (Binary::Add, DType::Bool) => Binary::Or,
        (Binary::Mul, DType::Bool) => Binary::And,
        _ => op,
    };
    b.compute(formula::binary(op, x, y))
}

pub(super) fn swapped(b: &mut Builder, call: &Call, op: Binary) -> Built {
    b.compute(formula::binary(op, call.input(1), call.input(0)))
}

pub(super) fn choose(b: &mut Builder, call: &Call) -> Built {
    let [condition, yes, no] = call.required();
    b.compute(select(condition, yes, no))
}

pub(super) fn is_nan(b: &mut Builder, call: &Call) -> Built {
    let x = b.widen_stored(call.input(0))?;
    b.compute(not(equal(x, x)))
}

pub(super) fn is_inf(b: &mut Builder, call: &Call) -> Built {
    let x = b.widen_stored(call.input(0))?;
    match ["detect_negative", "detect_positive"].map(|name| call.flag(name).unwrap_or(true)) {
        [true, true] => b.compute(equal(abs(x), f64::INFINITY)),
        [true, false] => b.compute(equal(x, f64::NEG_INFINITY)),
        [false, true] => b.compute(equal(x, f64::INFINITY)),
        [false, false] => b.full(DType::Bool, &b.dims(x), 0.0),
    }
}

/// Sum, Mean, Min and Max.
pub(super) fn variadic(b: &mut Builder, call: &Call, op: Binary) -> Built {
    let operands = call.all();
    let first = operands[0];
    if operands.len() == 1 {
        return unchanged(b, first);
    }
    let rounds_often = op == Binary::Add && (operands.len() > 2 || call.op == Op::Mean);
    let dtype = if rounds_often { wide(b.dtype(first)) } else { b.dtype(first) };
    let mut result = b.cast(first, dtype)?;
    for &operand in &operands[1..] {
        if call.opset < 8 {
            b.require_shape(operand, "each input before opset 8", b.shape(first))?;
        }
        result = b.compute(formula::binary(op, result, cast(operand, dtype)))?;
    }
    if call.op == Op::Mean {
        result = b.compute(result / operands.len())?;
    }
    call.finish(b, result)
}

/// A bound that is left out bounds nothing, so infinities pass.
pub(super) fn clip(b: &mut Builder, call: &Call) -> Built {
    let x = call.input(0);
    let mut clipped = x;
    for (name, position) in [("min", 1), ("max", 2)] {
        let bound = match (call.optional(position), call.float(name)) {
            (Some(bound), _) => scalar_of(b, bound, name)?,
            (None, Some(bound)) => b.scalar(b.dtype(x), bound.into())?,
            (None, None) => continue,
        };
        clipped =
            b.compute(if name == "min" { max(clipped, bound) } else { min(clipped, bound) })?;
    }
    Ok(clipped)
}

pub(super) fn bit_shift(b: &mut Builder, call: &Call) -> Built {
    #[derive(PartialEq, EnumString)]
    #[strum(serialize_all = "UPPERCASE")]
    enum Direction {
        Left,
        Right,
    }
    let is_left = call.choice("direction")? == Some(Direction::Left);
    binary(b, call, if is_left { Binary::ShiftLeft } else { Binary::ShiftRight })
}

pub(super) fn modulo(b: &mut Builder, call: &Call) -> Built {
    let [x, y] = call.required();
    let (dtype, fmod) = (b.dtype(x), call.int("fmod").unwrap_or(0));
    require!(matches!(fmod, 0 | 1), "'fmod' must be 0 or 1, not {fmod}");
    if fmod == 1 || dtype.is_unsigned_integer() {
        return b.compute(x % y);
    }
    if dtype.is_integer() {
        return floor_modulo(b, x, y);
    }
    require!(call.opset >= 28, "'fmod' must be 1 for {dtype} before opset 28");
    let (rest, zero) = (floor_modulo(b, x, y)?, b.scalar(dtype, 0.0)?);
    b.compute(select(equal(rest, 0.0), select(less(y, 0.0), -0.0, zero), rest))
}

/// The remainder that, unless it is zero, has the divisor's sign.
pub(super) fn floor_modulo(b: &mut Builder, x: Value, divisor: Value) -> Built {
    let rest = b.compute(x % divisor)?;
    let opposes = (less(rest, 0.0) ^ less(divisor, 0.0)) & not(equal(rest, 0.0));
    b.compute(select(opposes, rest + divisor, rest))
}

pub(super) fn pow(b: &mut Builder, call: &Call) -> Built {
    let [x, exponent] = call.required();
    let (base_type, exponent_type) = (b.dtype(x), b.dtype(exponent));
    if base_type.is_float()
        && b.count(exponent) == 1
        && let Some(exponent_number) = b.uniform(exponent)?
    {
        let shape = broadcast_shapes([b.shape(x), b.shape(exponent)])?;
        let x = b.broadcast(x, &shape)?;
        let is_single = f64::from(exponent_number as f32) == exponent_number;
        let x = if is_single { b.widen(x)? } else { b.cast(x, DType::F64)? };
        return call.finish(b, power(x, exponent_number));
    }
    // The exponent must survive the cast: its parity decides the sign.
    let dtype = match (base_type.is_float(), exponent_type.is_float()) {
        _ if base_type == exponent_type => base_type,
        (false, false) => DType::I64,
        (true, _) if exponent_type.bits() < 32 || exponent_type == DType::F32 => wide(base_type),
        _ => DType::F64,
    };
    call.finish(b, formula::binary(Binary::Pow, cast(x, dtype), cast(exponent, dtype)))
}

/// The float `x` to a constant power, by cheaper operations where they give the same special
/// values and round at most three times.
pub(super) fn power(x: impl Into<Formula>, exponent: f64) -> Formula {
    let x = x.into();
    let x = || x.clone();
    // Unlike `sqrt`, the power is positive for -0 and negative infinity.
    let root = || select(equal(x(), f64::NEG_INFINITY), f64::INFINITY, abs(sqrt(x())));
    match exponent {
        -1.0 => 1.0 / x(),
        -0.5 => 1.0 / root(),
        0.5 => root(),
        0.75 => root() * sqrt(root()),
        1.0 => x(),
        2.0 => x() * x(),
        3.0 => x() * x() * x(),
        _ => formula::binary(Binary::Pow, x(), exponent),
    }
}
