//! Keeps `f16` and `bf16` results in `f32` from one op to the next.
//!
//! Arithmetic works in `f32`, and the arithmetic that follows reads that result as it is. So a bias
//! or clamp can join a product, a chain of ops rounds once, and a spelled-out softmax keeps its
//! small terms. The rounded value is what everything else sees: the model's outputs, casts to
//! another type, comparisons, rankings and ops that move data.

use tensorproof_ir::{DType, Op};

use super::call::Call;
use crate::build::{Builder, Built};
use crate::program::Value;

/// If `call` is a single element-wise step that should go on in `f32`, its inputs in that type and
/// the type that they had. Ops of several steps widen their inputs themselves.
pub(super) fn widened_inputs(
    b: &mut Builder,
    call: &Call,
) -> Built<Option<(Vec<Option<Value>>, DType)>> {
    let mut given = call.inputs.iter().flatten().map(|&x| b.dtype(x));
    let is_narrow = |dtype: &DType| matches!(dtype, DType::F16 | DType::BF16);
    let Some(dtype) = given.find(is_narrow).filter(|_| is_smooth(call.op)) else { return Ok(None) };
    let mut inputs = call.inputs.to_vec();
    for input in inputs.iter_mut().flatten() {
        if b.dtype(*input) == dtype {
            *input = b.widen(*input)?;
        }
    }
    Ok(Some((inputs, dtype)))
}

/// Whether an op's result has its float inputs' type, and no jump that a rounding could cross.
#[rustfmt::skip]
fn is_smooth(op: Op) -> bool {
    use Op::*;
    matches!(
        op,
        Abs | Add | Clip | Div | Erf | Exp | Expm1 | Log | Log1p | Max | Mean | Min | Mul | Neg
            | PRelu | Reciprocal | Sigmoid | Sqrt | Sub | Sum | Tanh | Where
    )
}
