//! Matrix products and convolutions of quantised tensors.

use tensorproof_ir::{DType, require};

use super::cast::conversion;
use super::convolution::conv;
use super::product::mat_mul;
use super::quantization::{along, saturate};
use crate::Result;
use crate::call::Call;
use crate::shape::broadcast;
use crate::value::Value;

// Where a vector of scales or zero points lies, as the number of axes after its own.
const PER_ROW: usize = 1;
const PER_COLUMN: usize = 0;

/// The positions among the inputs of a tensor and of its zero point.
#[derive(Clone, Copy)]
struct Quantized {
    data: usize,
    zero_point: usize,
}

/// The two factors of MatMulInteger and ConvInteger.
const INTEGER: [Quantized; 2] =
    [Quantized { data: 0, zero_point: 2 }, Quantized { data: 1, zero_point: 3 }];

/// Those of QLinearMatMul and QLinearConv, which have a scale between the two.
const LINEAR: [Quantized; 2] =
    [Quantized { data: 0, zero_point: 2 }, Quantized { data: 3, zero_point: 5 }];

impl Quantized {
    /// The tensor less its zero point, in the type that its products are summed in.
    fn centred(self, call: &Call, trailing: usize, dtype: DType) -> Result<Value> {
        let (m, x) = (call.math.of(dtype), call.operand(self.data)?);
        let zero = match call.optional(self.zero_point) {
            Some(zero) => along(zero, trailing)?.array(),
            None => Value::zero(DType::I32)?.array(),
        };
        broadcast(&zero, x.shape())?;
        require!(x.ndim() > 1 || zero.len() == 1, "a vector has only one zero point");
        call.zip(dtype, &[x, zero], &|x| m.sub(x[0], x[1]).settled())
    }

    fn scale(self, call: &Call, trailing: usize) -> Result<Value> {
        along(call.input(self.data + 1)?, trailing)
    }
}

fn centred_mat_mul(call: &Call, [a, b]: [Quantized; 2], dtype: DType) -> Result<Value> {
    mat_mul(call, &a.centred(call, PER_ROW, dtype)?, &b.centred(call, PER_COLUMN, dtype)?)
}

/// The input has one zero point, and the weights may have one for each filter.
fn centred_conv(call: &Call, [x, w]: [Quantized; 2], bias: Option<&Value>) -> Result<Value> {
    call.scalar(x.zero_point)?;
    let per_filter = call.input(w.data)?.rank().saturating_sub(1);
    conv(call, &x.centred(call, 0, DType::I32)?, &w.centred(call, per_filter, DType::I32)?, bias)
}

pub(super) fn mat_mul_integer(call: &Call) -> Result<Value> {
    centred_mat_mul(call, INTEGER, DType::I32)
}

pub(super) fn conv_integer(call: &Call) -> Result<Value> {
    centred_conv(call, INTEGER, None)
}

pub(super) fn q_linear_mat_mul(call: &Call) -> Result<Value> {
    let [a, b] = LINEAR;
    let is_float = call.math.is_float() || call.input(b.data)?.dtype().is_float();
    let sums = centred_mat_mul(call, LINEAR, if is_float { DType::F32 } else { DType::I32 })?;
    requantize(call, &sums, a.scale(call, PER_ROW)?, b.scale(call, PER_COLUMN)?)
}

pub(super) fn q_linear_conv(call: &Call) -> Result<Value> {
    let [x, w] = LINEAR;
    let x_scale = x.scale(call, 0)?;
    require!(x_scale.count() == 1, "the input must have one scale, not {}", x_scale.ty());
    let sums = centred_conv(call, LINEAR, call.optional(8))?;
    let per_channel = sums.rank() - 2;
    requantize(call, &sums, x_scale, w.scale(call, per_channel)?)
}

/// Quantises `sums * first_scale * second_scale` with the scale and zero point in inputs 6 and 7.
fn requantize(call: &Call, sums: &Value, first_scale: Value, second_scale: Value) -> Result<Value> {
    let (scales, m) = (call.math.of(first_scale.dtype()), call.math.of(DType::F32));
    let (target, how) = (call.math.of(call.input(7)?.dtype()), conversion(call)?);
    let (scale, zero_point) = (along(call.input(6)?, PER_ROW)?, along(call.input(7)?, PER_ROW)?);
    let operands =
        [sums, &first_scale, &second_scale, &scale, &zero_point].map(|value| call.read(value));
    operands.iter().try_for_each(|operand| broadcast(operand, sums.shape()).map(drop))?;
    call.zip(target.dtype, &operands, &|x| {
        let factor = scales.store(scales.div(scales.mul(x[1], x[2]), x[3]));
        saturate(&target, m.mul(m.store(x[0]), factor), Some(x[4]), how)
    })
}
