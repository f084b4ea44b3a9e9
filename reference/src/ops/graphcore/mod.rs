//! The ops of PopART and PopLibs.

pub(super) mod convolution;
pub(super) mod elementwise;
pub(super) mod float8;

use tensorproof_ir::{DType, require};

use super::loss::Reduction;
use crate::Result;
use crate::call::Call;
use crate::number::Scalar;
use crate::shape::{self, elements};
use crate::value::Value;

/// `lambda` times the absolute values, their sum or their mean. Integers are truncated at the end.
pub(super) fn l1(call: &Call) -> Result<Value> {
    let options = [("Mean", Reduction::Mean), ("Sum", Reduction::Sum), ("None", Reduction::None)];
    let (x, dtype) = (call.operand(0)?, call.math.dtype);
    require!(x.ndim() >= 1, "the input must have rank 1 or more");
    let m = if dtype.is_float() { call.math } else { call.math.of(DType::F64) };
    let magnitude = |&x: &Scalar| m.abs(m.store(x));
    let weighted = |size| {
        let loss = m.mul(m.constant(call.float("lambda", 0.0)), size);
        if dtype.is_float() { loss } else { call.math.cast(loss) }
    };
    let magnitudes = elements(&x).iter().map(magnitude);
    match call.choice("reduction", &options)? {
        Reduction::Sum => call.result(dtype, &[], vec![weighted(m.sum(magnitudes))]),
        Reduction::Mean => call.result(dtype, &[], vec![weighted(m.mean(magnitudes))]),
        Reduction::None => call.result(dtype, x.shape(), magnitudes.map(weighted).collect()),
    }
}

/// Row `i` has `on` in the column that index `i` names, read as unsigned, and `off` elsewhere.
pub(super) fn masked_one_hot(call: &Call) -> Result<Value> {
    let [rows] = call.dimensions(0)?;
    let length = call.size("length")?;
    let (indices, on, off) = (call.input(0)?.integers()?, call.input(1)?, call.input(2)?);
    for value in [on, off] {
        require!(value.count() == 1 && value.rank() <= 1, "{} is not a scalar", value.ty());
    }
    call.budget.reserve(&[rows, length])?;
    let element =
        |at: &[usize]| if indices[at[0]] as u32 as usize == at[1] { on } else { off }.get(0);
    Value::new(on.dtype(), &[rows, length], shape::map_indices(&[rows, length], element))
}
