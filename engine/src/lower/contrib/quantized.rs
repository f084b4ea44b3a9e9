//! Products of bytes that give floats.

use tensorproof_ir::{DType, Op, require};

use super::{OPSET, add_bias, part, refuse_if};
use crate::build::formula::cast;
use crate::build::{Builder, Built};
use crate::lower::call::Call;
use crate::lower::quantize::{self, products};
use crate::program::Value;

/// QuantizeLinear or DequantizeLinear, which is the `standard` one without a default axis.
pub(in crate::lower) fn linear(
    b: &mut Builder,
    call: &Call,
    standard: fn(&mut Builder, &Call) -> Built,
) -> Built {
    let scales = b.count(call.input(1));
    require!(scales == 1 || call.int("axis").is_some(), "{scales} scales need an 'axis'");
    standard(b, &Call { opset: OPSET, ..*call })
}

/// The product in `f32` of two tensors of bytes, each with its scale, and their `zeros`.
fn product(b: &mut Builder, [left, right]: [[Value; 2]; 2], zeros: [Option<Value>; 2]) -> Built {
    let are_single = zeros[0].iter().chain([&left[1]]).all(|&x| b.is_single(x));
    refuse_if(!are_single, "a scale or zero point for each column of A")?;
    for &parameter in zeros[1].iter().chain([&right[1]]).filter(|&&x| !b.is_single(x)) {
        let columns = b.shape(right[0]).iter().skip(1).last().copied();
        b.require_shape(parameter, "B's scale or zero point", columns.as_slice())?;
    }
    let (node, inputs) =
        (part(Op::MatMulInteger, []), [Some(left[0]), Some(right[0]), zeros[0], zeros[1]]);
    let sums = products::matmul_integer(b, &Call { node: &node, opset: OPSET, inputs: &inputs })?;
    let mut scale = |x: Value| {
        let x = if b.is_single(x) { b.reshape(x, &[])? } else { x };
        Built::Ok(cast(x, DType::F32))
    };
    let scale = scale(left[1])? * scale(right[1])?;
    b.compute(cast(sums, DType::F32) * scale)
}

pub(in crate::lower) fn matmul_to_float(b: &mut Builder, call: &Call) -> Built {
    let [left, right, left_scale, right_scale] = call.required();
    let y = product(
        b,
        [[left, left_scale], [right, right_scale]],
        [call.optional(4), call.optional(5)],
    )?;
    let y = add_bias(b, y, call.optional(6))?;
    b.narrow(y, b.dtype(left_scale))
}

/// `x`, quantised as by DynamicQuantizeLinear, times `weights` that come with their scale.
pub(in crate::lower) fn dynamic_product(
    b: &mut Builder,
    x: Value,
    weights: [Value; 2],
    zero: Option<Value>,
) -> Built {
    let node = part(Op::DynamicQuantizeLinear, []);
    let bytes = quantize::dynamic(b, &Call { node: &node, opset: OPSET, inputs: &[Some(x)] })?;
    product(b, [[bytes[0], bytes[1]], weights], [Some(bytes[2]), zero])
}

pub(in crate::lower) fn dynamic_matmul(b: &mut Builder, call: &Call) -> Built {
    let [x, weights, scale] = call.required();
    let y = dynamic_product(b, x, [weights, scale], call.optional(3))?;
    add_bias(b, y, call.optional(4))
}
