//! Products and activations with a neighbouring op folded into them.

use tensorproof_ir::{Op, require, unsupported};

use super::{OPSET, add_bias, part, refuse_if};
use crate::build::formula::clamp;
use crate::build::{Builder, Built};
use crate::lower::activation::{self, Approximation, Coefficients};
use crate::lower::call::Call;
use crate::lower::{self, convolution, product};
use crate::program::{Dims, Value};

pub(in crate::lower) fn gelu(b: &mut Builder, call: &Call) -> Built {
    let x = add_bias(b, call.input(0), call.optional(1))?;
    let given = Coefficients { alpha: call.float("alpha").or(Some(1.702)), ..Default::default() };
    let y = match call.op {
        Op::QuickGelu => activation::swish(x, &given),
        Op::FastGelu => {
            activation::gelu(x, &Coefficients { approximation: Approximation::Tanh, ..given })
        }
        _ => activation::gelu(x, &given),
    };
    call.finish(b, y)
}

pub(in crate::lower) fn matmul(b: &mut Builder, call: &Call) -> Built {
    let mut factors: [Value; 2] = call.required();
    for (x, [batch, plain]) in
        factors.iter_mut().zip([["transBatchA", "transA"], ["transBatchB", "transB"]])
    {
        let Some(row) = b.rank(*x).checked_sub(2) else { continue };
        if call.is_set(batch) {
            *x = b.transpose(*x, &(1..=row).chain([0, row + 1]).collect::<Dims>())?;
        }
        if call.is_set(plain) {
            *x = b.swap_axes(*x, row, row + 1)?;
        }
    }
    let product = b.matmul(factors[0], factors[1])?;
    match call.real("alpha", 1.0) {
        1.0 => call.finish(b, product),
        alpha => call.finish(b, product * alpha),
    }
}

pub(in crate::lower) fn gemm(b: &mut Builder, call: &Call) -> Built {
    let y = product::gemm(b, &Call { opset: OPSET, ..*call })?;
    let Some((op, _)) = activation_of(call)? else { return Ok(y) };
    refuse_if(op == Op::Clip, "Clip after a Gemm")?;
    refuse_if(!b.dtype(y).is_float(), "activating integers")?;
    let given =
        [("alpha", "activation_alpha"), ("beta", "activation_beta"), ("gamma", "activation_gamma")];
    let is_taken = |name| op.schemas().iter().any(|schema| schema.attribute(name).is_some());
    let given = given.into_iter().filter(|names| is_taken(names.0));
    let node = part(op, given.filter_map(|(name, ours)| Some((name, call.float(ours)?))));
    Ok(lower::node(b, &node, OPSET, &[Some(y)])?[0])
}

pub(in crate::lower) fn conv(b: &mut Builder, call: &Call) -> Built {
    let sums = convolution::correlate(b, call, call.input(0), call.input(1))?;
    let mut y = convolution::add_bias(b, sums, call.optional(2))?;
    if let Some(addend) = call.optional(3) {
        b.require_shape(addend, "Z", b.shape(y))?;
        let addend = b.widen(addend)?;
        y = b.compute(y + addend)?;
    }
    let Some((op, names)) = activation_of(call)? else { return call.finish(b, y) };
    let given = call.floats("activation_params").unwrap_or_default();
    require!(
        given.len() >= names.len(),
        "{op} needs {names:?}, but 'activation_params' is {given:?}"
    );
    if op == Op::Clip {
        return call.finish(b, clamp(y, f64::from(given[0]), f64::from(given[1])));
    }
    let node = part(op, names.iter().copied().zip(given.iter().copied()));
    let y = lower::node(b, &node, OPSET, &[Some(y)])?[0];
    call.finish(b, y)
}

/// The op that `activation` names, and its parameters in order.
fn activation_of(call: &Call) -> Built<Option<(Op, &'static [&'static str])>> {
    use Op::*;
    let Some(name) = call.string("activation") else { return Ok(None) };
    Ok(Some(match name.parse().unwrap_or(Unknown) {
        op @ (HardSwish | Relu | Sigmoid | Softplus | Softsign | Tanh) => (op, &[]),
        op @ (Elu | LeakyRelu | ThresholdedRelu) => (op, &["alpha"]),
        HardSigmoid => (HardSigmoid, &["alpha", "beta"]),
        Selu => (Selu, &["alpha", "gamma"]),
        Clip => (Clip, &["min", "max"]),
        _ => return Err(unsupported!("the activation '{name}'").into()),
    }))
}
