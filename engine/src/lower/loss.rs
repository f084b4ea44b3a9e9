//! Softmax and the losses built on it.

use strum::EnumString;
use tensorproof_ir::{DType, Op};

use super::call::{Call, channels};
use crate::build::formula::{cast, equal, select};
use crate::build::{Builder, Built, spliced};
use crate::program::{Dims, Rank, Size, Value};

/// Softmax, LogSoftmax and Hardmax. Before opset 13 they span all the axes from `axis` on.
pub(super) fn softmax(b: &mut Builder, call: &Call) -> Built {
    let mut x = call.input(0);
    let (shape, spans) = (b.dims(x), call.opset < 13);
    let axis = call.axis(b, x, if spans { 1 } else { -1 })?;
    if spans {
        x = b.flatten(x, axis..shape.len())?;
    }
    let result = match call.op {
        _ if b.count(x) == 0 => x,
        Op::Hardmax => {
            let first = b.top(x, Rank::Greatest, axis, Size::ONE)?;
            let marks = [b.scalar(b.dtype(x), 0.0)?, b.scalar(b.dtype(x), 1.0)?];
            b.one_hot(first, axis, b.shape(x)[axis], marks)?
        }
        op => b.softmax(x, axis, op == Op::LogSoftmax)?,
    };
    let result = call.finish(b, result)?;
    b.reshape(result, &shape)
}

pub(super) fn cross_entropy(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let scores = call.input(0);
    channels(b, scores)?;
    let log_shares = b.softmax(scores, 1, true)?;
    Ok(vec![loss(b, call, log_shares)?, call.finish(b, log_shares)?])
}

pub(super) fn negative_log_likelihood(b: &mut Builder, call: &Call) -> Built {
    loss(b, call, call.input(0))
}

#[derive(Default, EnumString)]
#[strum(serialize_all = "lowercase")]
enum Summary {
    None,
    Sum,
    #[default]
    Mean,
}

fn loss(b: &mut Builder, call: &Call, log_shares: Value) -> Built {
    let (classes, target) = (channels(b, log_shares)?, b.cast(call.input(1), DType::I64)?);
    let shape = spliced(b.shape(log_shares), 1..2, &[]);
    b.require_shape(target, "the target", &shape)?;
    let is_ignored = call.int("ignore_index").map(|index| equal(target, index));
    let unless_ignored = |b: &mut Builder, x: Value| match &is_ignored {
        Some(is_ignored) => b.compute(select(is_ignored.clone(), 0.0, x)),
        None => Ok(x),
    };

    let class = unless_ignored(b, target)?;
    let class = b.checked_indices(class, classes)?;
    let column = b.unsqueeze(class, 1)?;
    let chosen = b.gather(log_shares, 1, column)?;
    let chosen = b.reshape(chosen, &shape)?;
    let chosen = b.widen(chosen)?;
    let dtype = b.dtype(chosen);
    let weight = match call.optional(2) {
        Some(weights) => {
            b.require_shape(weights, "the weights", &[classes])?;
            let weight = b.take(weights, 0, class)?;
            b.compute(cast(weight, dtype))?
        }
        None => b.full(dtype, &shape, 1.0)?,
    };
    let losses = b.compute(-chosen * weight)?;
    let losses = unless_ignored(b, losses)?;

    let axes: Dims = (0..shape.len()).collect();
    let mut total = b.sum(losses, &axes)?;
    match call.choice("reduction")?.unwrap_or_default() {
        Summary::None => return call.finish(b, losses),
        Summary::Sum => {}
        Summary::Mean => {
            let weight = unless_ignored(b, weight)?;
            let total_weight = b.sum(weight, &axes)?;
            total = b.compute(total / total_weight)?;
        }
    }
    let total = call.finish(b, total)?;
    b.reshape(total, &[])
}
