//! Attention and MultiHeadAttention, and the formula that GroupQueryAttention shares with them.

use std::ops::Range;

use itertools::Itertools;
use tensorproof_ir::{Op, invalid, require, unsupported};

use super::{Step, biased, refuse};
use crate::Result;
use crate::call::Call;
use crate::number::Scalar;
use crate::ops::attention::{Formula, after_cache, split_heads};
use crate::ops::movement::{concat, select};
use crate::ops::product::rows;
use crate::ops::softmax::softmax;
use crate::shape::{self, flatten, for_each_index};
use crate::value::Value;

/// What shapes the scores, beside the attributes.
pub(super) struct Sight<'a> {
    /// The keys that a batch entry's query may see, or `None` if its result is unspecified.
    pub(super) keys: &'a dyn Fn(usize, usize) -> Option<Range<usize>>,
    /// Whether a batch entry's query finds a key masked as padding.
    pub(super) is_padding: &'a dyn Fn([usize; 3]) -> bool,
    /// Whether a query, key or value may be infinite or NaN.
    pub(super) is_spoilt: bool,
    /// `[batch or 1, heads or 1, queries, columns]`.
    pub(super) bias: Option<&'a Value>,
    pub(super) columns: usize,
    /// For each head, the score of one more key, whose value is zero.
    pub(super) sinks: Option<Vec<Scalar>>,
}

/// `softmax(Q * K^T * scale + bias) * V`, from operands by heads to `[batch, queries, hidden]`.
pub(super) fn attend(call: &Call, [q, k, v]: [&Value; 3], sight: &Sight) -> Result<Value> {
    let m = &call.math;
    let [batch, heads, queries, size] = [0, 1, 2, 3].map(|axis| q.shape()[axis]);
    let (kv_heads, keys, v_size) = (k.shape()[1], k.shape()[2], v.shape()[3]);
    let fits = k.shape() == [batch, kv_heads, keys, size] && v.shape()[..3] == k.shape()[..3];
    require!(fits, "Q {}, K {} and V {} do not match", q.ty(), k.ty(), v.ty());
    if let Some(bias) = sight.bias {
        let fits = matches!(*bias.shape(), [b, h, s, t]
            if [1, batch].contains(&b) && [1, heads].contains(&h) && [s, t] == [queries, sight.columns]);
        require!(
            fits,
            "attention_bias {} does not fit {:?}",
            bias.ty(),
            [batch, heads, queries, sight.columns]
        );
    }
    let shape = [batch, queries, heads, v_size];
    call.budget.reserve(&shape)?;
    call.budget.reserve(&[batch, heads, queries, keys])?;
    call.budget.spend(&[batch, heads, queries, keys], size + 4 * v_size)?;
    // Exporters write 0 for a scale that is not specified.
    let formula =
        Formula::new(call, call.node.float("scale").filter(|&it| it != 0.0), size, m.dtype)?;
    let (q_rows, k_rows) = (rows(call, q, 3), rows(call, k, 3));
    let values = v.iter().map(|x| m.read(x)).collect_vec();
    let mut y = Vec::new();
    for_each_index(&shape[..3], |index| {
        let [entry, query, head] = [index[0], index[1], index[2]];
        let Some(seen) = (sight.keys)(entry, query) else {
            return y.extend(vec![m.anything(); v_size]);
        };
        let first = (entry * kv_heads + head / (heads / kv_heads)) * keys;
        let score = |key: usize| {
            let x = formula.score(
                &q_rows[flatten([entry, head, query], &q.shape()[..3])],
                &k_rows[first + key],
            );
            let x = sight.bias.map_or_else(
                || formula.cap(x),
                |bias| {
                    let at = [entry % bias.shape()[0], head % bias.shape()[1], query, key];
                    let bias = m.read(bias.get(flatten(at, bias.shape())));
                    // The text does not say whether the bias comes before the cap.
                    m.either(
                        formula.add_bias(formula.cap(x), bias),
                        formula.cap(formula.add_bias(x, bias)),
                    )
                },
            );
            if (sight.is_padding)([entry, query, key]) { masked(call, x) } else { x.settled() }
        };
        let scores = seen.clone().map(score).chain(sight.sinks.as_ref().map(|sinks| sinks[head]));
        let shares = softmax(m, &scores.collect_vec());
        let column =
            |feature| seen.clone().map(|key| values[(first + key) * v_size + feature]).collect();
        let mixed = formula.mix(&shares[..seen.len()], &(0..v_size).map(column).collect_vec());
        // A key that is out of sight may still be scored, and its value multiplied by zero.
        let is_spoilt = seen.len() < keys && sight.is_spoilt;
        y.extend(
            mixed.into_iter().map(|x| if is_spoilt { m.either(x, f64::NAN.into()) } else { x }),
        );
    });
    call.result(m.dtype, &[batch, queries, heads * v_size], y)
}

/// Whether any element of `tensors` may be infinite or NaN.
pub(super) fn may_spoil<'a>(tensors: impl IntoIterator<Item = &'a Value>) -> bool {
    tensors.into_iter().flat_map(Value::iter).any(|x| x.bounds().nan || !x.bounds().is_finite())
}

/// The score of padding. `mask_filter_value` is "filled in", which may add it or put it in place.
fn masked(call: &Call, score: Scalar) -> Scalar {
    let m = &call.math;
    let filler = m.constant(call.float("mask_filter_value", -10000.0));
    let sum = score.bounds().combine(filler.bounds(), |a, b| a + b);
    m.either(m.store(m.blur(sum.into(), 1.0)), filler)
}

/// [`attend`] under a padding mask and perhaps a causal one, after `past` cached keys.
fn attend_masked(
    call: &Call,
    qkv: [&Value; 3],
    past: usize,
    [mask, bias]: [usize; 2],
) -> Result<Value> {
    let (batch, queries, keys) = (qkv[0].shape()[0], qkv[0].shape()[2], qkv[1].shape()[2]);
    let entries = call.optional(mask).map(Value::integers).transpose()?.unwrap_or_default();
    let is_padding: &dyn Fn([usize; 3]) -> bool = match call.optional(mask).map(Value::shape) {
        None => &|_| false,
        Some(&[n]) if n == batch => &|[entry, _, key]| key as i64 >= entries[entry],
        Some(&[n]) if n == 2 * batch && call.node.op == Op::MsAttention => {
            &|[entry, _, key]| !(entries[batch + entry]..entries[entry]).contains(&(key as i64))
        }
        Some(shape) if shape == [batch, keys] => {
            &|[entry, _, key]| entries[entry * keys + key] == 0
        }
        Some(shape) if shape == [batch, queries, keys] => {
            &|at| entries[flatten(at, &[batch, queries, keys])] == 0
        }
        Some(shape) if shape == [3 * batch + 2] || shape.len() == 4 => {
            return Err(unsupported!("a mask of shape {shape:?}, which the text does not explain"));
        }
        Some(shape) => return Err(invalid!("a mask of shape {shape:?} does not fit {keys} keys")),
    };
    let is_causal = call.flag("unidirectional", false);
    let seen = |_, query: usize| Some(0..if is_causal { keys.min(past + query + 1) } else { keys });
    let (bias, is_spoilt) = (call.optional(bias), may_spoil(qkv));
    let sight = Sight { keys: &seen, is_padding, is_spoilt, bias, columns: keys, sinks: None };
    // The text does not say which key is a query's own if their numbers differ.
    call.open_if(is_causal && past + queries != keys, attend(call, qkv, &sight)?)
}

/// Consecutive stretches of the last axis of `x`.
pub(super) fn split(call: &Call, x: &Value, sizes: [usize; 3]) -> Result<Vec<Value>> {
    let total = sizes.iter().map(|&size| size as u128).sum::<u128>();
    let fits = x.shape().last().is_some_and(|&last| last as u128 == total);
    require!(fits, "{} cannot be split into {sizes:?}", x.ty());
    let starts = [0, sizes[0], sizes[0] + sizes[1]];
    let part = |(start, size)| select(call, x, x.rank() - 1, &Vec::from_iter(start..start + size));
    starts.into_iter().zip(sizes).map(part).collect()
}

/// `com.microsoft.Attention`, which projects its input first.
pub(in crate::ops) fn projecting(call: &Call) -> Result<Vec<Value>> {
    refuse(&[
        (call.flag("do_rotary", false), "'do_rotary'"),
        (call.flag("past_present_share_buffer", false), "'past_present_share_buffer'"),
    ])?;
    let ([batch, _, _], [_, width]) = (call.dimensions(0)?, call.dimensions(1)?);
    let sizes =
        call.node.ints("qkv_hidden_sizes").map(|sizes| shape::sizes("a hidden size", sizes));
    let sizes = sizes.transpose()?.unwrap_or(vec![width / 3; 3]);
    let sizes: [usize; 3] =
        sizes.try_into().map_err(|_| invalid!("there must be three hidden sizes"))?;
    require!(!sizes.contains(&0), "the hidden sizes {sizes:?} must be positive");
    let product = Step::new(Op::MatMul).of(call, &[call.input(0)?, call.input(1)?])?;
    let parts = split(call, &biased(call, &product, call.optional(2))?, sizes)?;
    let heads = call.positive("num_heads")?;
    let mut qkv: Vec<_> = parts.iter().map(|part| split_heads(call, part, heads)).try_collect()?;
    let mut past = 0;
    if let Some(cache) = call.optional(4) {
        past = call.dimensions::<5>(4)?[3];
        let shape = [2, batch, heads, past, sizes[1] / heads];
        call.expect_shape(4, &shape)?;
        for side in 0..2 {
            let cached = select(call, cache, 0, &[side])?.reshape(&shape[1..])?;
            qkv[1 + side] = after_cache(call, Some(&cached), qkv[1 + side].clone())?;
        }
    }
    let mut outputs = vec![attend_masked(call, [&qkv[0], &qkv[1], &qkv[2]], past, [3, 5])?];
    if call.wants(1) {
        let shape = [&[2], qkv[1].shape()].concat();
        outputs.push(concat(call, &[&qkv[1], &qkv[2]], 0)?.reshape(&shape)?);
    }
    Ok(outputs)
}

pub(in crate::ops) fn multi_head(call: &Call) -> Result<Vec<Value>> {
    refuse(&[
        (call.optional(8).is_some(), "past_sequence_length"),
        (call.optional(9).is_some(), "cache_indirection"),
        (call.wants(3), "the output qk"),
    ])?;
    let heads = call.positive("num_heads")?;
    let unpack = |x: &Value, count: usize| -> Result<Vec<Value>> {
        let &[batch, length, _, _, size] = x.shape() else {
            return Err(invalid!("a packed input must have rank 5, not {}", x.rank()));
        };
        require!(
            x.shape()[2..4] == [heads, count],
            "{} does not pack {count} for {heads} heads",
            x.ty()
        );
        (0..count)
            .map(|at| select(call, x, 3, &[at])?.reshape(&[batch, length, heads * size]))
            .collect()
    };
    let given = match (call.input(0)?, call.optional(1), call.optional(2)) {
        (q, Some(k), Some(v)) => vec![q.clone(), k.clone(), v.clone()],
        (q, Some(kv), None) => [vec![q.clone()], unpack(kv, 2)?].concat(),
        (qkv, None, None) => unpack(qkv, 3)?,
        _ => return Err(invalid!("a value needs a key")),
    };
    require!(
        given[0].rank() == 3 && given[1].rank() == given[2].rank(),
        "Q, K and V have the wrong ranks"
    );
    let is_cached = given[1].rank() == 4;
    let by_head = |x: &Value| match x.shape() {
        [_, count, _, _] if *count == heads => Ok(x.clone()),
        _ => split_heads(call, x, heads),
    };
    let mut qkv: Vec<_> = given.iter().map(by_head).try_collect()?;
    if let Some(bias) = call.optional(3) {
        require!(bias.rank() == 1, "the bias must be a vector, not {}", bias.ty());
        let parts = split(call, bias, [0, 1, 2].map(|at| heads * qkv[at].shape()[3]))?;
        // Keys and values that come by heads are a cache's, and have had their bias.
        for (x, part) in qkv.iter_mut().zip(parts).take(if is_cached { 1 } else { 3 }) {
            *x = Step::new(Op::Add).of(call, &[x, &part.reshape(&[heads, 1, x.shape()[3]])?])?;
        }
    }
    let (past_key, past_value) = (call.optional(6), call.optional(7));
    require!(past_key.is_some() == past_value.is_some(), "the two caches must be given together");
    let k = after_cache(call, past_key, qkv[1].clone())?;
    let v = after_cache(call, past_value, qkv[2].clone())?;
    let past = past_key.map_or(0, |cache| cache.shape()[2]);
    Ok(vec![attend_masked(call, [&qkv[0], &k, &v], past, [4, 5])?, k, v])
}
