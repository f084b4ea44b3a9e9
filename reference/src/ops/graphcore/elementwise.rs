//! PopLibs' element-wise functions.

use itertools::Itertools;
use tensorproof_ir::{DType, Function, invalid, require};

use crate::call::Call;
use crate::number::{Elementary, Int, Interval, Math, Rules, Scalar};
use crate::ops::activation::Activation;
use crate::ops::elementwise::float_remainders;
use crate::value::Value;
use crate::{Profile, Result};

pub(in crate::ops) fn apply(call: &Call) -> Result<Value> {
    use Function::*;
    let name = call.node.string("function").unwrap_or_default();
    let function: Function = name.parse().map_err(|_| invalid!("there is no function '{name}'"))?;
    let (operands, dtype) = (call.all_inputs()?, call.math.dtype);
    let mut expected = vec![dtype; function.arity()];
    if function == Select {
        expected[2] = DType::Bool;
    }
    let actual = operands.iter().map(|operand| operand.dtype()).collect_vec();
    require!(actual == expected && function.takes(dtype), "{function} does not take {actual:?}");
    let has_epsilon = matches!(function, VarianceToInvStdDev | InvStdDevToVariance);
    require!(!has_epsilon || operands[1].count() == 1, "epsilon must be a single number");

    // Unlike ONNX's ops, these say what overflow and NaN give.
    let profile = Profile { wraps_integers: true, propagates_nan: true, ..call.math.rules.profile };
    let rules = Rules { profile, ..*call.math.rules };
    let m = Math::new(&rules, dtype);
    if let Some(predicate) = predicate(function) {
        return call.zip_inputs(DType::Bool, &|x| predicate(x[0], x[x.len() - 1]));
    }
    call.zip_inputs(dtype, &|x| match function {
        Absolute => m.abs(x[0]),
        Add => m.add(x[0], x[1]),
        Clamp => m.min(m.max(x[0], x[1]), x[2]),
        Maximum => m.max(x[0], x[1]),
        Minimum => m.min(x[0], x[1]),
        Multiply => m.mul(x[0], x[1]),
        Negate => m.neg(x[0]),
        Select => x[2].select(|| x[0], || x[1]),
        Square => m.square(x[0]),
        Subtract => m.sub(x[0], x[1]),
        _ if m.is_float() => of_floats(&m, function, x[0], x[x.len() - 1]),
        Power => x[1].less(m.zero()).select(|| m.zero(), || m.pow(x[0], x[1])),
        _ => m.integer_op(x[0], x[x.len() - 1], |x, y| Some(of_integers(&m, function, x, y))),
    })
}

/// The meaning of a function that gives a bool from numbers.
fn predicate(function: Function) -> Option<fn(Scalar, Scalar) -> Scalar> {
    fn not(truth: Scalar) -> Scalar {
        truth.equals(Scalar::integer(0))
    }
    fn magnitude(x: Scalar) -> Scalar {
        x.bounds().abs().into()
    }
    Some(match function {
        Function::Equal => |x, y| x.equals(y),
        Function::NotEqual => |x, y| not(x.equals(y)),
        Function::GreaterThan => |x, y| y.less(x),
        Function::GreaterThanEqual => |x, y| y.at_most(x),
        Function::LessThan => |x, y| x.less(y),
        Function::LessThanEqual => |x, y| x.at_most(y),
        Function::IsFinite => |x, _| magnitude(x).less(f64::INFINITY.into()),
        Function::IsInf => |x, _| Scalar::from(f64::INFINITY).at_most(magnitude(x)),
        Function::IsNan => |x, _| not(magnitude(x).at_most(f64::INFINITY.into())),
        _ => return None,
    })
}

fn of_floats(m: &Math, function: Function, x: Scalar, y: Scalar) -> Scalar {
    use Function::*;
    let exactly = |f: fn(f64) -> f64| x.bounds().map(f).into();
    let approximately = |f| m.apply(f, x);
    let inverse = |x| m.div(m.one(), x);
    match function {
        Asin => approximately(Elementary::Asin),
        Atan2 => m.atan2(x, y),
        Cbrt => approximately(Elementary::Cbrt),
        Ceil => exactly(f64::ceil),
        Cos => approximately(Elementary::Cos),
        Divide => m.div(x, y),
        Erf => approximately(Elementary::Erf),
        Exponent => m.exp(x),
        Exponent2 => approximately(Elementary::Exp2),
        ExponentMinusOne => approximately(Elementary::Expm1),
        Floor => exactly(f64::floor),
        GeluErf => Activation::Gelu { with_tanh: false }.apply(m, x),
        InvStdDevToVariance => m.sub(inverse(m.square(x)), y),
        Inverse => inverse(x),
        Logarithm => m.log(x),
        LogarithmOnePlus => approximately(Elementary::Log1p),
        NearbyInt => exactly(f64::round_ties_even),
        Power => m.pow(x, y),
        Relu => Activation::Relu.apply(m, x),
        Remainder => {
            let (x, y) = (x.bounds(), y.bounds());
            let is_known =
                |x: Interval| x.only().is_some_and(|only| only.to_bits() == x.hi.to_bits());
            match is_known(x) && is_known(y) {
                true => m.blur((x.lo % y.lo).into(), 0.0),
                false => m.either_zero(float_remainders(x, y, |x, y| x % y).into()),
            }
        }
        Round => exactly(f64::round),
        Rsqrt => inverse(m.sqrt(x)),
        Sigmoid => approximately(Elementary::Sigmoid),
        Signum => {
            let unless_positive = || x.less(m.zero()).select(|| m.neg(m.one()), || m.zero());
            m.zero().less(x).select(|| m.one(), unless_positive)
        }
        Sin => approximately(Elementary::Sin),
        Sqrt => m.sqrt(x),
        Tan => approximately(Elementary::Tan),
        Tanh => approximately(Elementary::Tanh),
        Trunc => exactly(f64::trunc),
        VarianceToInvStdDev => inverse(m.sqrt(m.add(x, y))),
        _ => unreachable!("{function} takes no floats"),
    }
}

fn of_integers(m: &Math, function: Function, x: i128, y: i128) -> Int {
    use Function::*;
    let width = if m.dtype == DType::Bool { 1 } else { m.dtype.bits() as i128 };
    let all_ones = (1 << width) - 1;
    let (bits, count) = (x & all_ones, if (0..width).contains(&y) { y } else { width });
    let result = match function {
        BitwiseAnd | LogicalAnd => x & y,
        BitwiseNot | LogicalNot => bits ^ all_ones,
        BitwiseOr | LogicalOr => x | y,
        BitwiseXnor => !(x ^ y) & all_ones,
        BitwiseXor => x ^ y,
        CountLeadingZeros => (0..width).rev().take_while(|bit| bits >> bit == 0).count() as i128,
        Divide => x.checked_div(y).unwrap_or(0),
        Popcount => (0..width).map(|bit| bits >> bit & 1).sum(),
        Remainder => x.checked_rem(y).unwrap_or(0),
        ShiftLeft => bits << count,
        ShiftRight => bits >> count,
        ShiftRightSignExtend => x >> count,
        Signum => x.signum(),
        Sqrt => x.checked_isqrt().unwrap_or(0),
        _ => unreachable!("{function} takes no integers"),
    };
    m.wrap(result)
}
