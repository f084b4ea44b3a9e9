//! Ops on tensors of bytes, with a scale for each tensor or column.

use tensorproof_ir::{DType, Op, require};

use super::{Step, biased, refuse};
use crate::Result;
use crate::call::Call;
use crate::ops::quantization::along;
use crate::ops::recurrent::recurrent;
use crate::value::Value;

/// QuantizeLinear and DequantizeLinear, which are the `standard` op with no default axis.
pub(in crate::ops) fn linear(call: &Call, standard: Op) -> Result<Value> {
    let has_axis = call.node.int("axis").is_some();
    require!(has_axis || call.input(1)?.count() == 1, "several scales need an 'axis'");
    Ok(Step::like(call, standard).outputs(call, &call.inputs)?.swap_remove(0))
}

/// `(A - a_zero_point) * (B - b_zero_point) * a_scale * b_scale + bias`.
pub(in crate::ops) fn mat_mul_to_float(call: &Call) -> Result<Value> {
    let (a, b) = (call.input(0)?, call.input(1)?);
    let is_several =
        |index| call.optional(index).is_some_and(|it| it.count() != 1 || it.rank() > 1);
    refuse(&[(is_several(2) || is_several(4), "a scale or zero point for each column of A")])?;
    let columns = &b.shape()[b.rank().saturating_sub(1).max(1).min(b.rank())..];
    for index in [3, 5].into_iter().filter(|&index| is_several(index)) {
        call.expect_shape(index, columns)?;
    }
    let operands = [Some(a), Some(b), call.optional(4), call.optional(5)];
    let sums = Step::new(Op::MatMulInteger).outputs(call, &operands)?.swap_remove(0);
    let (m, wide) = (call.math.of(call.input(2)?.dtype()), call.math.of(DType::F32));
    let operands =
        [&sums, &along(call.input(2)?, 0)?, &along(call.input(3)?, 0)?].map(|x| call.read(x));
    let y = call.zip(m.dtype, &operands, &|x| {
        m.either_zero(wide.mul(wide.store(x[0]), m.store(m.mul(x[1], x[2]))))
    })?;
    biased(call, &y, call.optional(6))
}

/// The op is the fusion of DynamicQuantizeLinear, but its text does not say that `A` is quantised.
pub(in crate::ops) fn dynamic_mat_mul(call: &Call) -> Result<Value> {
    let a = Step::new(Op::DynamicQuantizeLinear).outputs(call, &[call.optional(0)])?;
    let [_, b, scale, zero_point, bias] = [0, 1, 2, 3, 4].map(|index| call.optional(index));
    let inputs = [a.first(), b, a.get(1), scale, a.get(2), zero_point, bias];
    let fused = Step::new(Op::MatMulIntegerToFloat).outputs(call, &inputs)?.swap_remove(0);
    let both = [fused.array(), by_dequantized_weights(call)?.array()];
    call.zip(DType::F32, &both, &|x| call.math.either(x[0], x[1]))
}

/// DynamicQuantizeMatMul of an `A` that stays as it is.
fn by_dequantized_weights(call: &Call) -> Result<Value> {
    let (m, mut operands) = (&call.math, vec![call.input(1)?.array()]);
    for column in [call.optional(2), call.optional(3)].into_iter().flatten() {
        operands.push(call.read(&along(column, 0)?));
    }
    let weights = call.zip(DType::F32, &operands, &|x| {
        let steps = x.get(2).map_or(x[0], |&zero| m.of(DType::I32).sub(x[0], zero));
        m.mul(steps.bounds().into(), x[1])
    })?;
    let product = Step::new(Op::MatMul).outputs(call, &[call.optional(0), Some(&weights)])?;
    biased(call, &product[0], call.optional(4))
}

/// An LSTM whose weights are bytes, and transposed. `recurrent/factors.rs` quantises the rest.
pub(in crate::ops) fn lstm(call: &Call) -> Result<Vec<Value>> {
    let m = &call.math;
    let weights = |index: usize, [scale, zero_point]: [usize; 2]| {
        let [directions, _, width] = call.dimensions(index)?;
        let per_column = |index| {
            let given = call.input(index)?;
            call.expect_shape(index, &[directions, width][..given.rank().clamp(1, 2)])?;
            Result::Ok(call.read(&given.reshape(&[
                directions,
                if given.rank() == 1 { 1 } else { width },
                1,
            ])?))
        };
        let stored = call.transpose(call.input(index)?, &[0, 2, 1])?.array();
        call.zip(m.dtype, &[stored, per_column(zero_point)?, per_column(scale)?], &|x| {
            m.mul(m.of(DType::I32).sub(x[0], x[1]).bounds().into(), x[2])
        })
    };
    let (w, r) = (weights(1, [8, 9])?, weights(2, [10, 11])?);
    let mut inputs = call.inputs.clone();
    (inputs[1], inputs[2]) = (Some(&w), Some(&r));
    recurrent(&Call { inputs, ..*call })
}
