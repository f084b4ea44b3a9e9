//! Products with a transposition before them or an activation after.

use std::iter::zip;

use itertools::Itertools;
use tensorproof_ir::{Op, require, unsupported};

use super::{Step, refuse};
use crate::Result;
use crate::call::Call;
use crate::ops::product::scaled;
use crate::value::Value;

pub(in crate::ops) fn mat_mul(call: &Call) -> Result<Value> {
    let factor = |index, batch_flag, flag| {
        let x = call.input(index)?;
        let mut order = (0..x.rank()).collect_vec();
        // A vector is its own transpose.
        if let rank @ 2.. = x.rank() {
            order[..rank - 1].rotate_left(call.flag(batch_flag, false).into());
            order[rank - 2..].rotate_left(call.flag(flag, false).into());
        }
        call.transpose(x, &order)
    };
    let (a, b) = (factor(0, "transBatchA", "transA")?, factor(1, "transBatchB", "transB")?);
    let (m, alpha) = (&call.math, call.float("alpha", 1.0));
    let product = Step::new(Op::MatMul).of(call, &[&a, &b])?;
    call.zip(m.dtype, &[product.array()], &|x| m.either_zero(scaled(m, alpha, x[0])))
}

pub(in crate::ops) fn gemm(call: &Call) -> Result<Value> {
    let y = Step::like(call, Op::Gemm).outputs(call, &call.inputs)?.swap_remove(0);
    let Some(op) = activation(call)? else { return Ok(y) };
    refuse(&[
        (op == Op::Clip, "Clip after a Gemm"),
        (!y.dtype().is_float(), "activating integers"),
    ])?;
    let given = |name| Some((name, call.node.float(&format!("activation_{name}"))?));
    let attributes = ["alpha", "beta", "gamma"].into_iter().filter_map(given);
    attributes.fold(Step::new(op), |step, (name, value)| step.with(name, value)).of(call, &[&y])
}

/// The text does not explain `Z`. The optimiser makes it of an addend before the activation.
pub(in crate::ops) fn conv(call: &Call) -> Result<Value> {
    let mut y = Step::like(call, Op::Conv).outputs(call, &call.inputs)?.swap_remove(0);
    if let Some(addend) = call.optional(3) {
        call.expect_shape(3, y.shape())?;
        y = Step::new(Op::Add).of(call, &[&y, addend])?;
    }
    let Some(op) = activation(call)? else { return Ok(y) };
    let names: &[&str] = match op {
        Op::Clip => &["min", "max"],
        Op::HardSigmoid => &["alpha", "beta"],
        Op::Selu => &["alpha", "gamma"],
        Op::Elu | Op::LeakyRelu | Op::ThresholdedRelu => &["alpha"],
        _ => &[],
    };
    let given = call.node.floats("activation_params").unwrap_or_default();
    require!(given.len() >= names.len(), "'activation_params' must give {op} its {names:?}");
    if op == Op::Clip {
        let m = &call.math;
        let [low, high] = [given[0], given[1]].map(|bound| m.constant(bound));
        return call.zip(m.dtype, &[y.array()], &|x| m.either_zero(m.min(m.max(x[0], low), high)));
    }
    zip(names, given)
        .fold(Step::new(op), |step, (name, &value)| step.with(name, value))
        .of(call, &[&y])
}

/// The standard op that `activation` names.
fn activation(call: &Call) -> Result<Option<Op>> {
    use Op::*;
    let Some(name) = call.node.string("activation") else { return Ok(None) };
    match name.parse() {
        Ok(
            op @ (Clip | Elu | HardSigmoid | HardSwish | LeakyRelu | Relu | Selu | Sigmoid
            | Softplus | Softsign | Tanh | ThresholdedRelu),
        ) => Ok(Some(op)),
        _ => Err(unsupported!("the activation '{name}'")),
    }
}
