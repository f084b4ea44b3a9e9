//! Quantising tensors, and undoing that.

mod affine;
pub(super) mod dequantized;
pub(super) mod gguf;
pub(super) mod products;
mod sums;

use tensorproof_ir::{DType, invalid, require};

use super::call::{Call, scalar_of};
use super::cast::{packed_range, rounding};
use crate::build::formula::{cast, clamp, round_even};
use crate::build::{Builder, Built, Formula, resized};
use crate::program::{Operation, Size, Value, shape};

pub(super) fn quantize(b: &mut Builder, call: &Call) -> Built {
    let dtype = match (call.dtype("output_dtype")?, call.optional(2).map(|zero| b.dtype(zero))) {
        (Some(asked), Some(zero)) if asked != zero => {
            return Err(invalid!("'output_dtype' is {asked}, but the zero point is {zero}").into());
        }
        (asked, zero) => asked.or(zero).unwrap_or(DType::U8),
    };
    let parts @ Aligned { x, scale, zero } = Aligned::new(b, call)?;
    let precision = call.precision("precision")?.unwrap_or(match b.dtype(scale) {
        DType::F8E8M0 => DType::F32,
        DType::I32 => DType::F64,
        dtype => dtype,
    });
    if [b.dtype(x), precision] == [DType::F32; 2]
        && let Some(affine) = affine::of(b, &parts, dtype)?
    {
        return affine::quantize(b, x, affine, dtype);
    }
    let y = store(b, call, cast(x, precision) / cast(scale, precision), zero, dtype)?;
    b.reshape(y, &b.dims(call.input(0)))
}

/// Rounds `scaled`, adds the zero point and saturates to `dtype`.
fn store(
    b: &mut Builder,
    call: &Call,
    scaled: Formula,
    zero: Option<Value>,
    dtype: DType,
) -> Built {
    let scaled = b.compute(scaled)?;
    let mut y = b.widen_stored(scaled)?;
    if dtype.is_integer() {
        y = b.compute(round_even(y))?;
    }
    // Adding zero to a float would change -0, whether or not the zero is a constant.
    if let Some(zero) = if dtype.is_float() { zero } else { unless_zero(b, zero)? } {
        y = b.compute(y + cast(zero, b.dtype(y)))?;
    }
    // A cast saturates only to whole bytes.
    if let Some([lowest, highest]) = packed_range(dtype) {
        y = b.compute(clamp(y, lowest, highest))?;
    }
    b.cast_with(y, dtype, rounding(call, dtype)?)
}

pub(super) fn dequantize(b: &mut Builder, call: &Call) -> Built {
    let parts @ Aligned { x, scale, zero } = Aligned::new(b, call)?;
    let dtype = call.dtype("output_dtype")?.unwrap_or(b.dtype(scale));
    if dtype == DType::F32
        && let Some(affine) = affine::of(b, &parts, b.dtype(x))?
    {
        return affine::dequantize(b, x, affine);
    }
    let exact = if b.dtype(x) == DType::I32 { DType::I64 } else { DType::F32 };
    let x = less_zero(b, x, zero, exact)?;
    let y = b.compute(cast(cast(x, DType::F32) * cast(scale, DType::F32), dtype))?;
    b.reshape(y, &b.dims(call.input(0)))
}

fn unless_zero(b: &mut Builder, zero: Option<Value>) -> Built<Option<Value>> {
    let Some(zero) = zero else { return Ok(None) };
    Ok(b.uniform(zero)?.is_none_or(|number| number.to_bits() != 0).then_some(zero))
}

/// `x` less its zero point, in `dtype` if there is anything to subtract.
fn less_zero(b: &mut Builder, x: Value, zero: Option<Value>, dtype: DType) -> Built {
    match unless_zero(b, zero)? {
        Some(zero) => b.compute(cast(x, dtype) - cast(zero, dtype)),
        None => Ok(x),
    }
}

/// The three inputs of QuantizeLinear or DequantizeLinear, in shapes that broadcast.
#[derive(Clone, Copy)]
struct Aligned {
    x: Value,
    scale: Value,
    zero: Option<Value>,
}

impl Aligned {
    fn new(b: &mut Builder, call: &Call) -> Built<Aligned> {
        let ([x, scale], zero) = (call.required(), call.optional(2));
        let (shape, block) = (b.dims(x), call.int("block_size").unwrap_or(0));
        require!(block >= 0, "'block_size' cannot be {block}");
        let parts = Aligned { x, scale, zero };
        if b.rank(scale) == 0 || block == 0 && (b.shape(scale) == [1] || call.opset < 13) {
            return parts.map(b, |b, parameter| scalar_of(b, parameter, "a scale or zero point"));
        }
        if let Some(zero) = zero {
            b.require_shape(zero, "the zero point", b.shape(scale))?;
        }
        let axis = call.axis(b, x, 1)?;
        let size = shape[axis];
        if block == 0 {
            b.require_shape(scale, "the scale", &[size])?;
            return parts.map(b, |b, parameter| b.align(parameter, axis, shape.len()));
        }
        let block = size.clamp(1, block);
        b.require_shape(scale, "the scale", &resized(&shape, axis, size.div_ceil(block)))?;
        if size.is_multiple_of(block) {
            let x = b.regroup(x, axis..axis + 1, &[size / block, block])?;
            return Aligned { x, ..parts }.map(b, |b, parameter| b.unsqueeze(parameter, axis + 1));
        }
        parts.map(b, |b, parameter| {
            let stretched =
                b.stretch(parameter, &resized(&vec![Size::ONE; shape.len()], axis, block))?;
            b.prefix(stretched, axis, size)
        })
    }

    fn map(self, b: &mut Builder, change: impl Fn(&mut Builder, Value) -> Built) -> Built<Aligned> {
        let zero = self.zero.map(|zero| change(b, zero)).transpose()?;
        Ok(Aligned { x: self.x, scale: change(b, self.scale)?, zero })
    }
}

pub(super) fn dynamic(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let x = call.input(0);
    let parameters = b.push(Operation::ByteRange, &[x], DType::F32, &shape![2])?;
    let [scale, zero] = [b.pick(parameters, 0, 0)?, b.pick(parameters, 0, 1)?];
    Ok(vec![store(b, call, x / scale, Some(zero), DType::U8)?, scale, b.cast(zero, DType::U8)?])
}
