//! Losses.

use tensorproof_ir::require;

use super::softmax::log_softmax;
use crate::Result;
use crate::call::Call;
use crate::shape::{Lanes, elements};
use crate::value::{Array, Value};

/// What becomes of the losses of single samples.
#[derive(Clone, Copy)]
pub(super) enum Reduction {
    Mean,
    Sum,
    None,
}

pub(super) fn negative_log_likelihood(call: &Call, log_probabilities: &Array) -> Result<Value> {
    let m = &call.math;
    let (batch, classes, rest) = call.image()?;
    let shape = [&[batch], rest].concat();
    call.expect_shape(1, &shape)?;
    call.expect_shape(2, &[classes])?;
    let class_weights = call.optional_operand(2);
    let (mut losses, mut weights) = (Vec::new(), Vec::new());
    let samples = Lanes::new(log_probabilities.shape(), &[1]);
    for (sample, class) in samples.iter().zip(call.input(1)?.integers()?) {
        if Some(class) == call.node.int("ignore_index") {
            losses.push(m.either_zero(m.zero()));
            continue;
        }
        require!((0..classes as i64).contains(&class), "class {class} is not one of the {classes}");
        let weight = class_weights.as_ref().map_or(m.one(), |weights| weights[[class as usize]]);
        let loss = m.mul(m.neg(elements(log_probabilities)[sample[class as usize]]), weight);
        losses.push(m.either_zero(m.store(loss)));
        weights.push(weight);
    }
    let options = [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
    let loss = match call.choice("reduction", &options)? {
        Reduction::None => return call.result(m.dtype, &shape, losses),
        Reduction::Sum => m.sum(losses),
        Reduction::Mean if weights.is_empty() => m.mean(weights),
        Reduction::Mean => m.div(m.store(m.sum(losses)), m.store(m.sum(weights))),
    };
    call.result(m.dtype, &[], vec![m.either_zero(loss)])
}

pub(super) fn softmax_cross_entropy(call: &Call) -> Result<Vec<Value>> {
    call.image()?;
    let log_probabilities = call.map_lanes(&[1], |lane| log_softmax(&call.math, lane))?;
    Ok(vec![negative_log_likelihood(call, &log_probabilities.array())?, log_probabilities])
}
