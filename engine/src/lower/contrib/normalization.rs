//! Layer normalisation of a residual sum, or of a sum of embeddings.

use tensorproof_ir::{DType, Op, require};

use super::{add_bias, pair};
use crate::build::formula::{cast, sqrt};
use crate::build::{Builder, Built, resized};
use crate::lower::call::Call;
use crate::program::{Size, Value};

fn epsilon(call: &Call) -> f64 {
    call.real("epsilon", 1e-12)
}

/// Normalises the rows of the wide `sum`, and rounds to the type of `gamma`.
fn normalize(b: &mut Builder, call: &Call, sum: Value, gamma: Value, beta: Option<Value>) -> Built {
    let (last, dtype) = (b.rank(sum) - 1, b.dtype(gamma));
    b.require_shape(gamma, "gamma", &b.shape(sum)[last..])?;
    let normal = b.normalize(sum, last, is_centred(call), epsilon(call))?;
    let scaled = b.compute(normal * cast(gamma, DType::F32))?;
    let y = add_bias(b, scaled, beta)?;
    b.narrow(y, dtype)
}

fn is_centred(call: &Call) -> bool {
    call.op != Op::SkipSimplifiedLayerNormalization
}

pub(in crate::lower) fn skip(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let [x, skip, gamma] = call.required();
    let (shape, given) = (b.dims(x), b.dims(skip));
    require!(matches!(shape.len(), 2 | 3), "the input must have rank 2 or 3, not shape {shape:?}");
    let is_shared = shape.len() == 3
        && (given[..] == shape[1..] || given[..] == [Size::ONE, shape[1], shape[2]]);
    require!(given == shape || is_shared, "a skip of {given:?} does not fit an input of {shape:?}");
    let (beta, bias) = if is_centred(call) {
        (call.optional(3), call.optional(4))
    } else {
        (None, call.optional(3))
    };
    // The bias first, so that a product that makes the input can apply both as it stores.
    let (x, skip) = (add_bias(b, x, bias)?, b.widen(skip)?);
    let sum = b.compute(x + skip)?;
    let y = normalize(b, call, sum, gamma, beta)?;
    let rows = [shape.len() - 1];
    let mut mean = b.full(DType::F32, &resized(&shape, rows[0], 1), 0.0)?;
    let mut inverse = mean;
    if call.outputs.iter().take(3).skip(1).any(|name| !name.is_empty()) {
        if is_centred(call) {
            mean = b.mean(sum, &rows)?;
        }
        let variance = b.mean((sum - mean) * (sum - mean), &rows)?;
        inverse = b.compute(1.0 / sqrt(variance + epsilon(call)))?;
    }
    Ok(vec![y, mean, inverse, call.finish(b, sum)?])
}

pub(in crate::lower) fn embed(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let (ids, words) = (call.input(0), call.input(2));
    let ([batch, length], [_, hidden]) =
        (b.sizes(ids, "input_ids")?, b.sizes(words, "word_embedding")?);
    let look_up = |b: &mut Builder, table: Value, ids: Value| {
        let [rows, _] = b.sizes(table, "an embedding")?;
        b.require_shape(table, "an embedding", &[rows, hidden])?;
        let ids = b.checked_indices(ids, rows)?;
        let found = b.take(table, 0, ids)?;
        b.widen(found)
    };
    let positions = call.optional(8).map_or_else(|| b.iota(length), Ok)?;
    if call.optional(8).is_some() && b.shape(positions) != [Size::ONE, length] {
        b.require_shape(positions, "position_ids", &[batch, length])?;
    }
    let mut sum = look_up(b, words, ids)? + look_up(b, call.input(3), positions)?;
    if let Some([ids, segments]) = pair(call, [1, 4], "segment_ids and segment_embedding")? {
        b.require_shape(ids, "segment_ids", &[batch, length])?;
        sum = sum + look_up(b, segments, ids)?;
    }
    let sum = b.compute(sum)?;
    let y = normalize(b, call, sum, call.input(5), call.optional(6))?;
    let lengths = match call.optional(7) {
        Some(mask) => {
            b.require_shape(mask, "the mask", &[batch, length])?;
            let counts = b.sum(cast(cast(mask, DType::Bool), DType::I32), &[1])?;
            b.squeeze(counts, &[1])?
        }
        None => b.full(DType::I32, &[batch], 0.0)?,
    };
    Ok(vec![y, lengths, b.narrow(sum, b.dtype(words))?])
}
