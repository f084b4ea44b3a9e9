//! Functions of one element, arithmetic, comparison and logic.

use tensorproof_ir::{DType, require};

use crate::Result;
use crate::call::Call;
use crate::number::{Elementary, Extreme, Int, Interval, Scalar};
use crate::value::Value;

pub(super) fn unary(call: &Call, f: impl Fn(Scalar) -> Scalar) -> Result<Value> {
    call.map(call.math.dtype, &f)
}

pub(super) fn binary(call: &Call, f: impl Fn(Scalar, Scalar) -> Scalar) -> Result<Value> {
    call.zip_inputs(call.math.dtype, &|x| f(x[0], x[1]))
}

pub(super) fn comparison(call: &Call, f: impl Fn(Scalar, Scalar) -> Scalar) -> Result<Value> {
    call.zip_inputs(DType::Bool, &|x| f(x[0], x[1]))
}

pub(super) fn function(call: &Call, function: Elementary) -> Result<Value> {
    unary(call, |x| call.math.on_floats(|math| math.apply(function, x)))
}

/// Ceil, Floor and Round, which are exact and monotonic.
pub(super) fn to_whole(call: &Call, round: fn(f64) -> f64) -> Result<Value> {
    unary(call, |x| x.bounds().map(round).into())
}

pub(super) fn sign(call: &Call) -> Result<Value> {
    let math = &call.math;
    unary(call, |x| match x {
        Scalar::Int(int) => int.corners(Int::point(0), |n, _| n.signum()).into(),
        Scalar::Real(_) => {
            let sign = x.bounds().map(|x| if x == 0.0 { 0.0 } else { x.signum() });
            let of_nan = if sign.nan { Interval::new(-1.0, 1.0) } else { sign.either_zero() };
            math.either(sign.into(), of_nan.into())
        }
    })
}

pub(super) fn is_nan(call: &Call) -> Result<Value> {
    call.map(DType::Bool, &|x| Int::truth(x.bounds().nan, x.bounds().has_numbers()).into())
}

pub(super) fn is_inf(call: &Call) -> Result<Value> {
    let negative = call.flag("detect_negative", true);
    let positive = call.flag("detect_positive", true);
    let detected =
        |x: f64| (negative && x == f64::NEG_INFINITY) || (positive && x == f64::INFINITY);
    call.map(DType::Bool, &|x| {
        let x = x.bounds();
        let may_hold = x.has_numbers() && (detected(x.lo) || detected(x.hi));
        Int::truth(may_hold, x.nan || x.lo < x.hi || !may_hold).into()
    })
}

/// Max, Mean, Min and Sum, which broadcast only from opset 8.
pub(super) fn variadic(call: &Call, f: impl Fn(&[Scalar]) -> Scalar) -> Result<Value> {
    if call.opset < 8 {
        let shape = call.input(0)?.shape();
        (1..call.inputs.len()).try_for_each(|index| call.expect_shape(index, shape))?;
    }
    call.zip_inputs(call.math.dtype, &f)
}

/// `Min(max, Max(input, min))`.
pub(super) fn clip(call: &Call) -> Result<Value> {
    let math = &call.math;
    let limit = |name, index, extreme| -> Result<Scalar> {
        let given = call.scalar(index)?.or(call.node.float(name).map(|limit| math.constant(limit)));
        // The default is the largest finite value, which many take to mean no limit.
        let is_attribute = call.opset < 11 && math.dtype == DType::F64;
        let default = if is_attribute { math.of(DType::F32) } else { *math }.finite_loser(extreme);
        Ok(given.unwrap_or_else(|| math.either(math.loser(extreme), default)))
    };
    let (min, max) = (limit("min", 1, Extreme::Max)?, limit("max", 2, Extreme::Min)?);
    unary(call, |x| math.min(max, math.max(x, min)))
}

pub(super) fn modulo(call: &Call) -> Result<Value> {
    // Whether the quotient is rounded down, which gives the remainder the sign of the divisor.
    let floors = !call.switch("fmod")?;
    if call.math.is_float() { float_modulo(call, floors) } else { integer_modulo(call, floors) }
}

fn integer_modulo(call: &Call, floors: bool) -> Result<Value> {
    let math = &call.math;
    // The least integer over -1 traps, as division by zero does.
    let fits =
        |&quotient: &i128| math.wrap(quotient) == Int::point(quotient) || math.rules.concrete;
    let remainder = |a: i128, b: i128| {
        let rest = a - a.checked_div(b).filter(fits)? * b;
        Some(Int::point(if floors && rest.signum() == -b.signum() { rest + b } else { rest }))
    };
    binary(call, |a, b| math.integer_op(a, b, remainder))
}

fn float_modulo(call: &Call, floors: bool) -> Result<Value> {
    let math = &call.math;
    require!(!floors || call.opset >= 28, "floats need 'fmod' to be 1 before opset 28");
    let remainder = |a: f64, b: f64| match a % b {
        0.0 if floors => 0f64.copysign(b),
        rest if floors && (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest,
    };
    binary(call, |a, b| {
        let (a, b) = (a.bounds(), b.bounds());
        let Some((x, y)) = a.only().zip(b.only()) else {
            return float_remainders(a, b, remainder).into();
        };
        let exact = Interval::point(remainder(x, y)).hull(Interval::point(remainder(a.lo, y)));
        let exact = math.blur(exact.into(), 0.0);
        // ONNX lets `fmod(-0, y)` be either zero for a positive `y`.
        let is_open = !floors && x == 0.0 && a.lo.is_sign_negative() && y > 0.0;
        if is_open { math.either_zero(exact) } else { exact }
    })
}

/// The remainders of operands that are not known exactly.
pub(super) fn float_remainders(
    a: Interval,
    b: Interval,
    remainder: impl Fn(f64, f64) -> f64,
) -> Interval {
    if !a.is_finite() || !b.is_finite() || b.has_zero() {
        return Interval::ANYTHING;
    }
    let quotients = a.corners(b, |a, b| a / b).widen(|quotient| quotient * f64::EPSILON);
    let crosses_no_jump =
        quotients.lo.floor() == quotients.hi.floor() && quotients.lo.fract() != 0.0;
    let all = Interval::new(-b.magnitude(), b.magnitude()).or_nan(a.nan || b.nan);
    if crosses_no_jump { a.corners(b, remainder) } else { all }
}

pub(super) fn bitwise(call: &Call, f: fn(i128, i128) -> i128) -> Result<Value> {
    binary(call, |a, b| call.math.integer_op(a, b, |a, b| Some(Int::point(f(a, b)))))
}

/// Not and BitwiseNot.
pub(super) fn invert(call: &Call) -> Result<Value> {
    let all_ones = call.math.wrap(-1);
    unary(call, |x| all_ones.corners(x.int(), |ones, n| ones - n).into())
}

pub(super) fn bit_shift(call: &Call) -> Result<Value> {
    let math = &call.math;
    let is_left = call.choice("direction", &[("LEFT", true), ("RIGHT", false)])?;
    let width = math.dtype.bits() as i128;
    binary(call, |x, amount| {
        math.integer_op(x, amount, |x, amount| {
            let is_within = (0..width).contains(&amount);
            let amount = if is_within { amount } else { width };
            let shifted = math.wrap(if is_left { x << amount } else { x >> amount });
            (is_within || call.opset >= 28 || math.rules.concrete).then_some(shifted)
        })
    })
}

/// Where.
pub(super) fn select(call: &Call) -> Result<Value> {
    let operands = [call.input(0)?.array(), call.input(1)?.array(), call.input(2)?.array()];
    call.zip(call.input(1)?.dtype(), &operands, &|x| x[0].select(|| x[1], || x[2]))
}
