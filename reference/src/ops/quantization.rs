//! Quantising and dequantising.

use tensorproof_ir::{DType, require};

use super::cast::conversion;
use super::movement::remap;
use crate::Result;
use crate::call::Call;
use crate::codec::integer_range;
use crate::number::{Conversion, Extreme, Int, Math, Scalar};
use crate::value::{Array, Value};

/// A scale or a zero point, spread over the first input per tensor, per axis or per block.
fn spread(call: &Call, parameter: &Value) -> Result<Array> {
    let shape = call.input(0)?.shape();
    let block = call.size("block_size")?;
    if parameter.count() == 1 && parameter.rank() <= 1 {
        return Ok(call.read(&parameter.reshape(&[])?));
    }
    require!(call.opset >= 13, "the scale must be a scalar before opset 13");
    let axis = call.axis(1)?;
    if block == 0 {
        let fits = parameter.shape() == [shape[axis]];
        require!(fits, "{} does not match axis {axis}", parameter.ty());
        return Ok(call.read(&along(parameter, shape.len() - axis - 1)?));
    }
    let mut blocks = shape.to_vec();
    blocks[axis] = shape[axis].div_ceil(block);
    require!(parameter.shape() == blocks, "blocks of {block} need a scale of shape {blocks:?}");
    let source = |along, i| Some(if along == axis { i / block } else { i });
    Ok(call.read(&remap(call, parameter, None, shape, source)?))
}

/// A vector turned to lie along the axis that has `trailing` axes after it.
pub(super) fn along(parameter: &Value, trailing: usize) -> Result<Value> {
    match parameter.shape() {
        [] | [1] => parameter.reshape(&[]),
        [length] => parameter.reshape(&[vec![*length], vec![1; trailing]].concat()),
        _ => Ok(parameter.clone()),
    }
}

/// The input, its scale, and its zero point if that is given.
fn linear_operands(call: &Call) -> Result<Vec<Array>> {
    let scale = call.input(1)?;
    let mut operands = vec![call.operand(0)?, spread(call, scale)?];
    if let Some(zero_point) = call.optional(2) {
        let fits =
            zero_point.shape() == scale.shape() || (zero_point.count(), scale.count()) == (1, 1);
        require!(fits, "the scale and the zero point differ in shape");
        operands.push(spread(call, zero_point)?);
    }
    Ok(operands)
}

/// The type in which a scale of `dtype` is applied.
fn precision(dtype: DType) -> DType {
    if dtype.is_float() && dtype != DType::F8E8M0 { dtype } else { DType::F32 }
}

/// `x` as a runtime has it in the type of `m`, where the rounding decides what follows.
fn held(m: &Math, x: Scalar) -> Scalar {
    if m.rules.concrete { m.cast(x) } else { m.store(x) }
}

/// `saturate(round(x) + zero_point)` in the type of `target`.
pub(super) fn saturate(
    target: &Math,
    x: Scalar,
    zero_point: Option<Scalar>,
    how: Conversion,
) -> Scalar {
    if target.is_float() {
        let shifted = zero_point.map_or(x, |zero| target.of(DType::F32).add(x.settled(), zero));
        return target.either_zero(target.convert(shifted, how));
    }
    let (x, (min, max)) = (x.bounds(), integer_range(target.dtype));
    if x.nan {
        return target.anything();
    }
    let zero = zero_point.map_or(Int::point(0), Scalar::int);
    let end = |x: f64, zero: i128| (i128::from(x.round_ties_even() as i64) + zero).clamp(min, max);
    Int::range(end(x.lo, zero.lo), end(x.hi, zero.hi)).into()
}

pub(super) fn quantize_linear(call: &Call) -> Result<Value> {
    let (stated, implied) = (call.node.dtype("output_dtype")?, call.optional(2).map(Value::dtype));
    let agree = stated.zip(implied).is_none_or(|(a, b)| a == b);
    require!(agree, "'output_dtype' is not the type of the zero point");
    let target = call.math.of(stated.or(implied).unwrap_or(DType::U8));
    let m =
        call.math.of(precision(call.node.dtype("precision")?.unwrap_or(call.input(1)?.dtype())));
    let how = conversion(call)?;
    call.zip(target.dtype, &linear_operands(call)?, &|x| {
        let quotient = m.div(held(&m, x[0]), held(&m, x[1]));
        saturate(&target, held(&m, quotient), x.get(2).copied(), how)
    })
}

pub(super) fn dequantize_linear(call: &Call) -> Result<Value> {
    let dtype = call.node.dtype("output_dtype")?.unwrap_or(precision(call.input(1)?.dtype()));
    require!(dtype.is_float(), "'output_dtype' cannot be {dtype}");
    let m = call.math.of(dtype);
    call.zip(dtype, &linear_operands(call)?, &|x| {
        let (value, scale) = (m.store(x[0]), m.store(x[1]));
        match x.get(2).filter(|zero| zero.bounds().only() != Some(0.0)) {
            Some(&zero) => m.either_zero(m.mul(m.sub(value, m.store(zero)), scale)),
            None => m.mul(value, scale),
        }
    })
}

/// The scale and zero point that spread some values over a byte.
pub(super) struct ByteGrid<'a> {
    m: Math<'a>,
    scale: Scalar,
    zero_point: Scalar,
}

impl<'a> ByteGrid<'a> {
    pub(super) fn of(math: Math<'a>, x: impl Iterator<Item = Scalar> + Clone) -> Self {
        let m = math.of(DType::F32);
        let [min, max] =
            [Extreme::Min, Extreme::Max].map(|end| m.extreme(end, x.clone().chain([m.zero()])));
        let width = held(&m, m.sub(max, min));
        let mut scale =
            width.equals(m.zero()).select(|| m.one(), || held(&m, m.div(width, m.constant(255))));
        if width.bounds().nan {
            scale = m.either(scale, m.anything());
        }
        let unshifted = ByteGrid { m, scale, zero_point: Scalar::integer(0) };
        ByteGrid { zero_point: unshifted.quantize(m.neg(min)), ..unshifted }
    }

    fn quantize(&self, x: Scalar) -> Scalar {
        let (m, how) = (&self.m, Conversion::default());
        saturate(&m.of(DType::U8), held(m, m.div(x, self.scale)), Some(self.zero_point), how)
    }

    /// `x`, quantised and dequantised.
    pub(super) fn snap(&self, x: Scalar) -> Scalar {
        let steps = self.m.of(DType::I32).sub(self.quantize(x), self.zero_point);
        self.m.mul(steps.bounds().into(), self.scale.settled())
    }
}

pub(super) fn dynamic_quantize_linear(call: &Call) -> Result<Vec<Value>> {
    let grid = ByteGrid::of(call.math, call.operand(0)?.iter().copied());
    Ok(vec![
        call.map(DType::U8, &|x| grid.quantize(x))?,
        call.result(DType::F32, &[], vec![grid.scale])?,
        call.result(DType::U8, &[], vec![grid.zero_point])?,
    ])
}
