//! Casts and products of float8 that are scaled by a power of two.

use tensorproof_ir::{DType, Domain, Op, invalid, require};

use crate::Result;
use crate::call::Call;
use crate::codec::power_of_two;
use crate::number::{Conversion, Scalar};
use crate::ops::product::mat_mul;
use crate::shape::elements;
use crate::value::Value;

#[derive(Clone, Copy, PartialEq)]
enum Overflow {
    Saturate,
    SaturateFinite,
    NonFinite,
}

/// The input times the scale, rounded once.
pub(in crate::ops) fn cast(call: &Call) -> Result<Value> {
    use Overflow::*;
    let (dtype, overflow) = match call.node.op {
        Op::Pow2ScaleThenCast => {
            let formats = [("FLOAT8_143", DType::F143), ("FLOAT8_152", DType::F152)];
            (call.choice("to", &formats)?, NonFinite)
        }
        Op::CastThenPow2Scale => {
            (call.choice("to", &[("FLOAT16", DType::F16), ("FLOAT", DType::F32)])?, NonFinite)
        }
        _ => {
            let modes = [
                ("saturate", Saturate),
                ("saturate-finite", SaturateFinite),
                ("non-finite", NonFinite),
            ];
            (result_type(call)?, call.choice("overflow", &modes)?)
        }
    };
    require!(dtype.is_float8() || call.math.dtype.is_float8(), "one side must be float8");
    let (m, factor) = (call.math.of(dtype), factor(call, 1)?);
    let scaled = |x: f64| match x.is_finite() {
        // A finite number stays finite, however far past the format's range it lies.
        true => (x * factor).clamp(-1e300, 1e300),
        false => x,
    };
    let how = Conversion { saturate: overflow != NonFinite, ..Conversion::default() };
    call.map(dtype, &|x| {
        let mut exact = x.bounds().map(scaled);
        if overflow == SaturateFinite && dtype.is_float8() && exact.has_numbers() {
            exact = exact.within(f64::MIN, f64::MAX).or_nan(exact.nan || !exact.is_finite());
        }
        m.convert(exact.into(), how)
    })
}

pub(in crate::ops) fn scaled_mat_mul(call: &Call) -> Result<Value> {
    let sums = mat_mul(call, &as_f32(call, call.input(0)?)?, &as_f32(call, call.input(1)?)?)?;
    scale_sums(call, &sums, result_type(call)?)
}

/// The same numbers, to be multiplied and summed in `f32`.
pub(super) fn as_f32(call: &Call, x: &Value) -> Result<Value> {
    Value::new(DType::F32, x.shape(), elements(&call.read(x)).to_vec())
}

/// `sums` times the scale in input 2, if there is one, as a result of type `dtype`.
pub(super) fn scale_sums(call: &Call, sums: &Value, dtype: DType) -> Result<Value> {
    let m = call.math.of(sums.dtype());
    let factor = call.optional(2).map(|_| factor(call, 2)).transpose()?;
    let scaled = |&sum: &Scalar| factor.map_or(sum, |factor| m.mul(sum, factor.into()));
    call.result(dtype, sums.shape(), elements(&sums.array()).iter().map(scaled).collect())
}

/// The attribute `to`, which must be a type that the op's signature lists.
fn result_type(call: &Call) -> Result<DType> {
    let default = (call.node.op == Op::ScaledMatMul).then_some(DType::F16);
    let dtype = call.node.dtype("to")?.or(default).ok_or_else(|| invalid!("'to' is missing"))?;
    let listed = &call.node.op.schemas()[0].outputs[0].dtypes;
    require!(listed.contains(&dtype), "the result cannot be {dtype}");
    Ok(dtype)
}

/// Two to the power of an input.
fn factor(call: &Call, index: usize) -> Result<f64> {
    call.expect_shape(index, &[])?;
    let exponent = call.integer(index)?;
    let most = if call.node.op.domain() == Domain::Graphcore { 31 } else { 32 };
    require!((-32..=most).contains(&exponent), "the scale's exponent {exponent} is out of range");
    Ok(power_of_two(exponent as i32))
}
