//! GroupQueryAttention: attention over a cache, to which each batch entry adds its own tokens.

use tensorproof_ir::{Op, invalid, require};

use super::attention::{Sight, attend, may_spoil, split};
use super::rotary::rotate;
use super::{Step, refuse};
use crate::Result;
use crate::call::Call;
use crate::ops::attention::split_heads;
use crate::shape::{self, flatten, map_indices};
use crate::value::Value;

// The positions of the inputs.
const PAST_KEY: usize = 3;
const PAST_VALUE: usize = 4;
const LAST_POSITIONS: usize = 5;
const TOTAL_LENGTH: usize = 6;
const COSINES: usize = 7;
const SINES: usize = 8;
const POSITION_IDS: usize = 9;
const BIAS: usize = 10;
const SINKS: usize = 11;
const QUERY_LENGTHS: usize = 16;

/// The text's `P` and `T`: the tokens that a batch entry has cached before this step and after it.
#[derive(Clone, Copy)]
struct Tokens {
    before: usize,
    after: usize,
}

pub(in crate::ops) fn attention(call: &Call) -> Result<Vec<Value>> {
    let m = &call.math;
    refuse_unsupported(call)?;
    let [mut q, mut k, v] = by_head(call)?;
    let (batch, heads, length) = (q.shape()[0], q.shape()[1], q.shape()[2]);
    let are_paired = call.optional(PAST_KEY).is_some() == call.optional(PAST_VALUE).is_some();
    require!(are_paired, "the two caches must be given together");
    let cached = call
        .optional(PAST_KEY)
        .map_or(Ok(0), |_| call.dimensions::<4>(PAST_KEY).map(|it| it[2]))?;
    let total = shape::size("total_sequence_length", call.integer(TOTAL_LENGTH)?)?;
    let tokens = tokens(call, [batch, length], cached, total)?;
    if call.flag("do_rotary", false) {
        let (positions, rotated) =
            (positions(call, &tokens, length, total)?, 2 * call.dimensions::<2>(COSINES)?[1]);
        require!(rotated > 0, "there are no angles to rotate by");
        for x in [&mut q, &mut k] {
            let step = Step::new(Op::RotaryEmbedding)
                .with("interleaved", call.int("rotary_interleaved", 0));
            *x = rotate(call, step, x, [COSINES, SINES], ([batch, length], &positions), rotated)?;
        }
    }
    let is_spoilt = may_spoil([&q, &k, &v]);
    // A cache that has room is a buffer that keeps its length. Any other grows.
    let capacity = total.max(cached);
    let k = appended(call, PAST_KEY, &k, &tokens, [cached, capacity])?;
    let v = appended(call, PAST_VALUE, &v, &tokens, [cached, capacity])?;

    let is_causal = call.int("causal", 1);
    require!(matches!(is_causal, 0 | 1), "'causal' must be 0 or 1, not {is_causal}");
    let window = match call.int("local_window_size", -1) {
        -1 => usize::MAX,
        _ if is_causal == 0 => return Err(invalid!("'local_window_size' needs 'causal'")),
        _ => call.positive("local_window_size")?,
    };
    // The window counts a query's own key, since a cache of that many keeps all of it.
    let seen = |entry: usize, query: usize| {
        let Tokens { before, after } = tokens[entry];
        let end = if is_causal == 1 { before + query + 1 } else { after };
        (before + query < after).then_some(end.saturating_sub(window)..end)
    };
    call.expect_shape(SINKS, &[heads])?;
    let sinks = match call.optional_operand(SINKS) {
        Some(given) => Some(given.iter().copied().collect()),
        None => (call.int("smooth_softmax", -1) == 1).then(|| vec![m.zero(); heads]),
    };
    let (is_padding, bias) = (&|_| false, call.optional(BIAS));
    let sight = Sight { keys: &seen, is_padding, is_spoilt, bias, columns: total, sinks };
    Ok(vec![attend(call, [&q, &k, &v], &sight)?, k, v])
}

fn refuse_unsupported(call: &Call) -> Result<()> {
    let is_quantized = |name| call.node.string(name).is_some_and(|kind| kind != "NONE");
    let has_other_type = call.optional(PAST_KEY).is_some_and(|it| it.dtype() != call.math.dtype);
    refuse(&[
        (
            is_quantized("k_quant_type") || is_quantized("v_quant_type") || has_other_type,
            "a quantised cache",
        ),
        (call.flag("sliding_window_cache", false), "'sliding_window_cache'"),
        (call.optional(14).or(call.optional(15)).is_some(), "q_norm_weight and k_norm_weight"),
        (call.wants(3), "output_qk"),
    ])
}

/// The queries and the new keys and values, each `[batch, heads, length, size]`.
fn by_head(call: &Call) -> Result<[Value; 3]> {
    let (heads, shared) = (call.positive("num_heads")?, call.positive("kv_num_heads")?);
    require!(heads.is_multiple_of(shared), "{heads} query heads cannot share {shared} key heads");
    let [batch, length, hidden] = call.dimensions(0)?;
    let parts = match (call.optional(1), call.optional(2)) {
        (Some(k), Some(v)) => {
            refuse(&[(
                call.dimensions::<3>(1)?[1] != length,
                "keys that are not as many as the queries",
            )])?;
            (1..=2).try_for_each(|at| {
                call.expect_shape(at, &[batch, length, hidden / heads * shared])
            })?;
            vec![call.input(0)?.clone(), k.clone(), v.clone()]
        }
        (None, None) => {
            let size = hidden / heads.saturating_add(shared.saturating_mul(2));
            split(call, call.input(0)?, [heads, shared, shared].map(|count| count * size))?
        }
        _ => return Err(invalid!("the key and the value must be given together")),
    };
    let part = |at: usize, count| split_heads(call, &parts[at], count);
    Ok([part(0, heads)?, part(1, shared)?, part(2, shared)?])
}

fn tokens(
    call: &Call,
    [batch, length]: [usize; 2],
    cached: usize,
    total: usize,
) -> Result<Vec<Tokens>> {
    require!(total >= length, "total_sequence_length is {total}, but there are {length} queries");
    // Exporters also give these as a column.
    let lasts = call.input(LAST_POSITIONS)?;
    call.expect_shape(LAST_POSITIONS, &[batch, 1][..lasts.rank().clamp(1, 2)])?;
    call.expect_shape(QUERY_LENGTHS, &[batch])?;
    let counts = call.optional(QUERY_LENGTHS).map(Value::integers).transpose()?;
    let of_entry = |(entry, last): (usize, i64)| {
        require!(
            (0..total as i64).contains(&last),
            "seqlens_k has {last}, but the total length is {total}"
        );
        let after = last as usize + 1;
        let most = length.min(after);
        let new = counts
            .as_ref()
            .map_or(Ok(most), |counts| shape::size("a query length", counts[entry]))?;
        require!(new <= most, "query_seqlens has {new}, but there can be only {most} new tokens");
        require!(after - new <= cached, "a cache of {cached} cannot hold {} tokens", after - new);
        Ok(Tokens { before: after - new, after })
    };
    lasts.integers()?.into_iter().enumerate().map(of_entry).collect()
}

/// The position that rotates each token. Padding has that of the last real one.
fn positions(call: &Call, tokens: &[Tokens], length: usize, total: usize) -> Result<Vec<i64>> {
    let shape = [tokens.len(), length];
    call.expect_shape(POSITION_IDS, &shape)?;
    let ids = call.optional(POSITION_IDS).map(Value::integers).transpose()?;
    let is_first_prompt = total == length && call.optional(QUERY_LENGTHS).is_none();
    Ok(map_indices(&shape, |index| match &ids {
        Some(ids) if is_first_prompt => ids[0].saturating_add(index[1] as i64),
        Some(ids) => ids[flatten(index, &shape)],
        None => (tokens[index[0]].before + index[1]).min(tokens[index[0]].after - 1) as i64,
    }))
}

/// The cache in input `past`, with the `new` tokens after each entry's own. Later rows are open.
fn appended(
    call: &Call,
    past: usize,
    new: &Value,
    tokens: &[Tokens],
    [cached, capacity]: [usize; 2],
) -> Result<Value> {
    let (m, with_length) =
        (&call.math, |length| [new.shape()[0], new.shape()[1], length, new.shape()[3]]);
    call.expect_shape(past, &with_length(cached))?;
    let (past, shape) = (call.optional(past), with_length(capacity));
    call.budget.reserve(&shape)?;
    let element = |index: &[usize]| {
        let (Tokens { before, after }, row) = (tokens[index[0]], index[2]);
        match past {
            Some(past) if row < before => past.get(flatten(index, past.shape())),
            _ if row < after => {
                new.get(flatten([index[0], index[1], row - before, index[3]], new.shape()))
            }
            _ => m.anything(),
        }
    };
    Value::new(m.dtype, &shape, map_indices(&shape, element))
}
