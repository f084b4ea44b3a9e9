//! Layer normalisation of a sum.

use itertools::Itertools;
use tensorproof_ir::{DType, Op, require};

use super::Step;
use crate::Result;
use crate::call::Call;
use crate::number::Scalar;
use crate::ops::movement::select;
use crate::shape::{self, with_rank};
use crate::value::Value;

/// The outputs of the normalisation `op` along the last axis of `x`.
fn normalize(
    call: &Call,
    op: Op,
    x: &Value,
    [gamma, beta]: [Option<&Value>; 2],
) -> Result<Vec<Value>> {
    let hidden = &x.shape()[x.rank() - 1..];
    let fit = gamma.iter().chain(&beta).all(|parameter| parameter.shape() == hidden);
    require!(fit, "gamma and beta must have shape {hidden:?}");
    Step::new(op)
        .with("epsilon", call.float("epsilon", 1e-12))
        .outputs(call, &[Some(x), gamma, beta])
}

pub(in crate::ops) fn skip(call: &Call) -> Result<Vec<Value>> {
    let (x, skip) = (call.input(0)?, call.input(1)?);
    require!(matches!(x.rank(), 2 | 3), "the input must have rank 2 or 3, not {}", x.rank());
    let (full, given) = (with_rank(x.shape(), 3), with_rank(skip.shape(), skip.rank().max(3)));
    let fits = (2..=x.rank()).contains(&skip.rank())
        && given[1..] == full[1..]
        && [1, full[0]].contains(&given[0]);
    require!(fits, "the skip {} does not fit {}", skip.ty(), x.ty());
    let is_centred = call.node.op == Op::SkipLayerNormalization;
    let bias = if is_centred { 4 } else { 3 };
    call.expect_shape(bias, &full[2..])?;
    let terms = [x, skip].into_iter().chain(call.optional(bias)).collect_vec();
    let sum = Step::new(Op::Sum).of(call, &terms)?;
    if is_centred {
        let layer =
            normalize(call, Op::LayerNormalization, &sum, [call.optional(2), call.optional(3)])?;
        return Ok([layer, vec![sum]].concat());
    }
    let mut outputs = normalize(call, Op::RMSNormalization, &sum, [call.optional(2), None])?;
    // No mean is subtracted, so the one that is saved may be zero or the row's own.
    let m = call.math.of(DType::F32);
    let means = Step::new(Op::ReduceMean).with("axes", vec![-1i64]).of(call, &[&sum])?;
    let saved = means.iter().map(|mean| m.either(m.zero(), mean)).collect();
    outputs.insert(1, call.result(m.dtype, means.shape(), saved)?);
    Ok([outputs, vec![sum]].concat())
}

// The positions of EmbedLayerNormalization's inputs.
const WORD_IDS: usize = 0;
const SEGMENT_IDS: usize = 1;
const WORDS: usize = 2;
const POSITIONS: usize = 3;
const SEGMENTS: usize = 4;
const GAMMA: usize = 5;
const BETA: usize = 6;
const MASK: usize = 7;
const POSITION_IDS: usize = 8;

pub(in crate::ops) fn embed(call: &Call) -> Result<Vec<Value>> {
    let ([batch, length], [_, hidden]) = (call.dimensions(WORD_IDS)?, call.dimensions(WORDS)?);
    [SEGMENT_IDS, MASK].iter().try_for_each(|&index| call.expect_shape(index, &[batch, length]))?;
    let look_up = |table: usize, entries: usize, ids: Vec<i64>| {
        let [rows, _] = call.dimensions(table)?;
        call.expect_shape(table, &[rows, hidden])?;
        let ids = shape::sizes("an id", &ids)?;
        require!(ids.iter().all(|&id| id < rows), "an id is past the {rows} rows of input {table}");
        select(call, call.input(table)?, 0, &ids)?.reshape(&[entries, length, hidden])
    };
    let positions = match call.optional(POSITION_IDS) {
        Some(ids) => {
            let entries = if ids.shape().first() == Some(&1) { 1 } else { batch };
            call.expect_shape(POSITION_IDS, &[entries, length])?;
            look_up(POSITIONS, entries, ids.integers()?)?
        }
        None => look_up(POSITIONS, 1, (0..length as i64).collect())?,
    };
    let words = look_up(WORDS, batch, call.input(WORD_IDS)?.integers()?)?;
    let are_paired = call.optional(SEGMENT_IDS).is_some() == call.optional(SEGMENTS).is_some();
    require!(are_paired, "segment_ids and segment_embedding must be given together");
    let segments = call.optional(SEGMENT_IDS).map(|ids| look_up(SEGMENTS, batch, ids.integers()?));
    let segments = segments.transpose()?;
    let sum = Step::new(Op::Sum)
        .of(call, &[&words, &positions].into_iter().chain(&segments).collect_vec())?;
    let parameters = [call.optional(GAMMA), call.optional(BETA)];
    let y = normalize(call, Op::LayerNormalization, &sum, parameters)?.swap_remove(0);
    // The text calls the sum both that of words and positions, and the result before normalising.
    let (m, pair) =
        (call.math.of(sum.dtype()), Step::new(Op::Add).of(call, &[&words, &positions])?);
    let shown = call.zip(m.dtype, &[sum.array(), pair.array()], &|x| m.either(x[0], x[1]))?;
    Ok(vec![y, mask_index(call, [batch, length])?, shown])
}

/// "The position of the first 0 in the mask, or the number of words." Without a mask it is open.
fn mask_index(call: &Call, [batch, length]: [usize; 2]) -> Result<Value> {
    let (m, mask) =
        (call.math.of(DType::I32), call.optional(MASK).map(Value::integers).transpose()?);
    call.tabulate(m.dtype, &[batch], |index| {
        let Some(mask) = &mask else { return m.anything() };
        let is_word = || mask[index[0] * length..][..length].iter().map(|&entry| entry != 0);
        let counts = [is_word().filter(|&is| is).count(), is_word().take_while(|&is| is).count()];
        let [words, first_zero] = counts.map(|count| Scalar::integer(count as i64));
        m.either(words, first_zero)
    })
}
