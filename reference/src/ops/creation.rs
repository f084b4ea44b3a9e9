//! Ops that make new tensors.

use itertools::Itertools;
use tensorproof_ir::{DType, Tensor, invalid, require, unsupported};

use crate::Result;
use crate::call::Call;
use crate::codec::Format;
use crate::number::Scalar;
use crate::shape;
use crate::value::Value;

pub(super) fn constant(call: &Call) -> Result<Value> {
    let attribute = call.node.attributes.values().exactly_one();
    let attribute = attribute.map_err(|_| invalid!("exactly one value must be given"))?;
    Ok(attribute.to_tensor().ok_or_else(|| unsupported!("strings"))?.into())
}

pub(super) fn constant_of_shape(call: &Call) -> Result<Value> {
    let value = call.node.tensor("value").cloned().unwrap_or_else(|| Tensor::scalar(0f32));
    require!(value.count() == 1, "'value' must hold one element, not {}", value.ty());
    call.fill(&value.into(), &call.sizes("shape", 0)?)
}

pub(super) fn eye_like(call: &Call) -> Result<Value> {
    let m = call.math.of(call.node.dtype("dtype")?.unwrap_or(call.math.dtype));
    let k = call.int("k", 0);
    call.tabulate(m.dtype, &call.dimensions::<2>(0)?, |i| {
        if i[1] as i64 - i[0] as i64 == k { m.one() } else { m.zero() }
    })
}

pub(super) fn range(call: &Call) -> Result<Value> {
    let operands: Vec<_> = (0..3).map(|index| call.input(index)?.reshape(&[])).try_collect()?;
    let joined = Value::join(call.math.dtype, &operands.iter().collect_vec())?;
    if call.math.is_float() {
        float_range(call, &joined.floats()?)
    } else {
        integer_range(call, &joined)
    }
}

fn integer_range(call: &Call, operands: &Value) -> Result<Value> {
    // This refuses operands that are not known exactly, but would clamp those of `u64`.
    operands.integers()?;
    let [start, limit, delta] = [0, 1, 2].map(|i| operands.get(i).int().lo);
    require!(delta != 0, "'delta' is zero");
    let count = (((limit - start) * delta.signum()).max(0) as u128).div_ceil(delta.unsigned_abs());
    let shape = [shape::size("the count", count as i128)?];
    call.tabulate(call.math.dtype, &shape, |i| Scalar::integer(start + i[0] as i128 * delta))
}

fn float_range(call: &Call, operands: &[f64]) -> Result<Value> {
    let [start, limit, delta] = [operands[0], operands[1], operands[2]];
    let is_valid = operands.iter().all(|x| x.is_finite()) && delta != 0.0;
    require!(is_valid, "the operands must be finite, and 'delta' not zero");
    let is_stashed = call.opset >= 27
        && matches!(call.node.dtype("stash_type")?, None | Some(DType::F32 | DType::F64));
    let m = if is_stashed { call.math.in_f32_or_wider() } else { call.math };
    // The difference and the quotient may each be rounded, to the element type or to `f32`.
    let narrowest = Format::of(m.dtype).filter(|_| !is_stashed).unwrap_or(Format::F32);
    let formats = [Format::F64, Format::F32, narrowest];
    let count = |(first, second): (&Format, &Format)| {
        second.round(first.round(limit - start) / delta).ceil().max(0.0) as usize
    };
    let counts = formats.iter().cartesian_product(&formats).map(count).collect_vec();
    if !counts.iter().all_equal() {
        call.open_shape("the count depends on rounding")?;
    }
    // A sum in any order covers both `start + i * delta` and repeated addition.
    let mut total = m.total();
    call.tabulate(m.dtype, &counts[..1], |i| {
        total.push(if i[0] == 0 { start } else { delta }.into());
        if m.rules.concrete { (start + i[0] as f64 * delta).into() } else { total.value() }
    })
}
