//! Rotary position embeddings.

use tensorproof_ir::{invalid, require};

use crate::Result;
use crate::call::Call;
use crate::shape::{self, elements, flatten};
use crate::value::Value;

pub(super) fn rotary_embedding(call: &Call) -> Result<Value> {
    let (m, input) = (&call.math, call.input(0)?);
    let (shape, time_axis) = match *input.shape() {
        [batch, heads, length, size] => ([batch, heads, length, size], 2),
        [batch, length, hidden] => {
            let heads = call.positive("num_heads")?;
            require!(hidden.is_multiple_of(heads), "{hidden} features do not make {heads} heads");
            ([batch, length, heads, hidden / heads], 1)
        }
        _ => return Err(invalid!("the input must have rank 3 or 4")),
    };
    let (batch, length, size) = (shape[0], shape[time_axis], shape[3]);
    let rotated = match call.size("rotary_embedding_dim")? {
        0 => size,
        rotated => rotated,
    };
    let makes_pairs = rotated <= size && rotated.is_multiple_of(2);
    require!(makes_pairs, "{rotated} of {size} features cannot be rotated in pairs");
    let pairs = rotated / 2;
    let cache_rows = cache_rows(call, batch, length, pairs)?;
    let arrays = [call.operand(0)?, call.operand(1)?, call.operand(2)?];
    let [x, cos, sin] = arrays.each_ref().map(elements);
    let is_interleaved = call.flag("interleaved", false);
    let y = call.tabulate(m.dtype, &shape, |index| {
        let (feature, start) = (index[3], flatten([index[0], index[1], index[2], 0], &shape));
        if feature >= rotated {
            return x[start + feature];
        }
        let pair = if is_interleaved { feature / 2 } else { feature % pairs };
        let (first, second) =
            if is_interleaved { (2 * pair, 2 * pair + 1) } else { (pair, pairs + pair) };
        let angle =
            cache_rows[(index[0] * length + index[time_axis]) % cache_rows.len()] * pairs + pair;
        let term = |factor, at: usize| m.store(m.mul(factor, x[start + at]));
        if feature == first {
            m.sub(term(cos[angle], first), term(sin[angle], second))
        } else {
            m.add(term(sin[angle], first), term(cos[angle], second))
        }
    })?;
    y.reshape(input.shape())
}

/// For each token, the row of the cosines and sines that holds its angles.
fn cache_rows(call: &Call, batch: usize, length: usize, pairs: usize) -> Result<Vec<usize>> {
    let cosines = call.input(1)?;
    call.expect_shape(2, cosines.shape())?;
    // ONNX's algorithm broadcasts one set of angles over the batch.
    let batch_of = |angles: &Value| if angles.shape().first() == Some(&1) { 1 } else { batch };
    let Some(positions) = call.optional(3) else {
        call.expect_shape(1, &[batch_of(cosines), length, pairs])?;
        return Ok((0..batch_of(cosines) * length).collect());
    };
    let [rows, _] = call.dimensions(1)?;
    call.expect_shape(1, &[rows, pairs])?;
    call.expect_shape(3, &[batch_of(positions), length])?;
    positions.integers()?.into_iter().map(|at| shape::position("position", at, rows)).collect()
}
