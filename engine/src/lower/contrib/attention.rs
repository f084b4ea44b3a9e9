//! Attention and MultiHeadAttention, and the products that GroupQueryAttention shares with them.

use itertools::Itertools;
use tensorproof_ir::{DType, Op, invalid, require, unsupported};

use super::{add_bias, pair, refuse_if};
use crate::build::formula::{equal, less, less_or_equal, not, select};
use crate::build::{Builder, Built, Formula};
use crate::lower::attention::{grouped, scores, split_heads};
use crate::lower::call::{Call, bounded_size};
use crate::lower::create::by_diagonal;
use crate::program::{Size, Value, shape};

/// Attends with operands that are split by heads, and joins the heads. The `bias` has rank 4.
pub(super) fn attend(
    b: &mut Builder,
    call: &Call,
    [queries, keys, values]: [Value; 3],
    bias: Option<Value>,
) -> Built {
    let ([batch, heads, _, depth], [_, shared, total, _]) =
        (b.sizes(queries, "Q")?, b.sizes(keys, "K")?);
    b.require_shape(keys, "K, by heads,", &[batch, shared, total, depth])?;
    b.require_shape(values, "V, by heads,", &[batch, shared, total, b.shape(values)[3]])?;
    // Exporters write 0 for the default scale.
    let [_, mut scores] =
        scores(b, call, [queries, keys], call.float("scale").filter(|&scale| scale != 0.0))?;
    if let Some(bias) = bias {
        let bias = grouped(b, bias, [heads, shared])?;
        scores = b.compute(scores + bias)?;
    }
    let (shares, values) = (b.softmax(scores, 4, false)?, grouped(b, values, [heads, shared])?);
    let y = b.matmul(shares, values)?;
    let y = b.flatten(y, 1..3)?;
    let y = b.swap_axes(y, 1, 2)?;
    let y = b.flatten(y, 2..4)?;
    call.finish(b, y)
}

/// The input `attention_bias`, widened, for scores of `shape`.
pub(super) fn given_bias(
    b: &mut Builder,
    bias: Option<Value>,
    shape: [Size; 4],
) -> Built<Option<Value>> {
    let Some(bias) = bias else { return Ok(None) };
    let given: [Size; 4] = b.sizes(bias, "attention_bias")?;
    let fits = (0..4).all(|axis| given[axis] == shape[axis] || axis < 2 && given[axis] == 1);
    require!(fits, "an attention_bias of {given:?} does not fit scores of {shape:?}");
    b.widen(bias).map(Some)
}

/// Whether each key is real, in a shape that broadcasts to the scores.
fn real_keys(
    b: &mut Builder,
    call: &Call,
    mask: Value,
    [batch, _, length, total]: [Size; 4],
) -> Built<Formula> {
    let keys = b.iota(total)?;
    let bounds = |b: &mut Builder, half: usize| {
        let bounds = b.slice(mask, 0, batch * half..batch * (half + 1))?;
        let bounds = b.cast(bounds, DType::I64)?;
        b.align(bounds, 0, 4)
    };
    let rows = match *b.shape(mask) {
        [count] if count == batch => return Ok(less(keys, bounds(b, 0)?)),
        [count] if count == batch * 2 && call.op == Op::MsAttention => {
            return Ok(less(keys, bounds(b, 0)?) & less_or_equal(bounds(b, 1)?, keys));
        }
        [entries, columns] if [entries, columns] == [batch, total] => Size::ONE,
        [entries, rows, columns] if [entries, rows, columns] == [batch, length, total] => length,
        ref shape if shape.len() == 4 || shape == [batch * 3 + 2] => {
            return Err(unsupported!("a mask of shape {shape:?}").into());
        }
        ref shape => {
            return Err(
                invalid!("a mask of {shape:?} does not fit {:?}", [batch, length, total]).into()
            );
        }
    };
    Ok(not(equal(b.reshape(mask, &shape![batch, 1, rows, total])?, 0.0)))
}

/// [`attend`] after `past` cached keys, with the mask and the bias at these input positions.
fn attend_masked(
    b: &mut Builder,
    call: &Call,
    heads: [Value; 3],
    past: Size,
    [mask, bias]: [usize; 2],
) -> Built {
    let ([batch, count, length, _], total) = (b.sizes(heads[0], "Q")?, b.shape(heads[1])[2]);
    let (shape, zero) = ([batch, count, length, total], b.scalar(DType::F32, 0.0)?);
    let mut terms = Vec::from_iter(given_bias(b, call.optional(bias), shape)?.map(Formula::from));
    if let Some(mask) = call.optional(mask) {
        terms.push(select(
            real_keys(b, call, mask, shape)?,
            zero,
            call.real("mask_filter_value", -10000.0),
        ));
    }
    if call.is_set("unidirectional") {
        let ahead = by_diagonal(b, [total, length], |diagonal| {
            select(less_or_equal(-diagonal, past), zero, f64::NEG_INFINITY)
        })?;
        let ahead = b.swap_axes(ahead, 0, 1)?;
        terms.push(b.align(ahead, 2, 4)?.into());
    }
    let bias =
        terms.into_iter().reduce(|sum, term| sum + term).map(|sum| b.compute(sum)).transpose()?;
    attend(b, call, heads, bias)
}

/// Cuts the last axis of `x` into three parts of these `widths`.
pub(super) fn thirds(b: &mut Builder, x: Value, widths: [Size; 3]) -> Built<[Value; 3]> {
    let last = b.rank(x) - 1;
    let fits = b.shape(x)[last] == widths.iter().sum::<Size>();
    require!(fits, "{:?} does not hold Q, K and V of {widths:?}", b.shape(x));
    let parts = b.split(x, last, &widths)?;
    Ok([parts[0], parts[1], parts[2]])
}

/// `com.microsoft.Attention`, which projects its input first.
pub(in crate::lower) fn projecting(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    refuse_if(call.is_set("do_rotary"), "'do_rotary'")?;
    refuse_if(call.is_set("past_present_share_buffer"), "'past_present_share_buffer'")?;
    let ([x, weights], count) = (call.required(), call.positive("num_heads", None)?);
    let ([batch, _, _], [_, width]) = (b.sizes(x, "the input")?, b.sizes(weights, "the weights")?);
    let even = [width.concrete_signed() / 3; 3];
    let widths = call.ints("qkv_hidden_sizes").unwrap_or(&even);
    let widths: Vec<Size> = widths
        .iter()
        .map(|&width| bounded_size("qkv_hidden_sizes", width.into(), 1))
        .try_collect()?;
    let widths =
        widths.try_into().map_err(|given| invalid!("'qkv_hidden_sizes' cannot be {given:?}"))?;
    let projected = b.matmul(x, weights)?;
    let projected = add_bias(b, projected, call.optional(2))?;
    let (mut heads, mut past) = (thirds(b, projected, widths)?, Size::ZERO);
    for part in &mut heads {
        *part = split_heads(b, *part, count)?;
    }
    if let Some(cache) = call.optional(4) {
        past = b.sizes::<5>(cache, "the past")?[3];
        b.require_shape(cache, "the past", &shape![2, batch, count, past, widths[1] / count])?;
        let cache = b.widen(cache)?;
        for side in 0..2 {
            let cached = b.pick(cache, 0, side)?;
            heads[1 + side] = b.concat(&[cached, heads[1 + side]], 2)?;
        }
    }
    let mut outputs = vec![attend_masked(b, call, heads, past, [3, 5])?];
    if call.wants_from(1) {
        let sides = [b.unsqueeze(heads[1], 0)?, b.unsqueeze(heads[2], 0)?];
        let present = b.concat(&sides, 0)?;
        outputs.push(call.finish(b, present)?);
    }
    Ok(outputs)
}

/// MultiHeadAttention's Q, K and V by heads, from any of the forms that they may come in.
fn unpacked(b: &mut Builder, call: &Call, count: usize) -> Built<[Value; 3]> {
    let part = |b: &mut Builder, packed: Value, position: usize, parts: usize| {
        let [batch, length, _, _, depth] = b.sizes(packed, "a packed input")?;
        b.require_shape(packed, "a packed input", &shape![batch, length, count, parts, depth])?;
        let part = b.pick(packed, 3, position)?;
        b.swap_axes(part, 1, 2)
    };
    let q = call.input(0);
    Ok(match (call.optional(1), call.optional(2)) {
        (None, None) => [part(b, q, 0, 3)?, part(b, q, 1, 3)?, part(b, q, 2, 3)?],
        (Some(kv), None) => [split_heads(b, q, count)?, part(b, kv, 0, 2)?, part(b, kv, 1, 2)?],
        (Some(k), Some(v))
            if [k, v]
                .iter()
                .all(|&x| matches!(*b.shape(x), [_, heads, _, _] if heads == count)) =>
        {
            [split_heads(b, q, count)?, k, v]
        }
        (Some(k), Some(v)) => {
            [split_heads(b, q, count)?, split_heads(b, k, count)?, split_heads(b, v, count)?]
        }
        (None, Some(_)) => return Err(invalid!("a value needs a key").into()),
    })
}

pub(in crate::lower) fn multi_head(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    refuse_if(call.optional(8).is_some(), "past_sequence_length")?;
    refuse_if(call.optional(9).is_some(), "cache_indirection")?;
    refuse_if(call.wants_from(3), "the output qk")?;
    let count = call.positive("num_heads", None)?;
    let (mut heads, mut past) = (unpacked(b, call, count)?, Size::ZERO);
    if let Some(bias) = call.optional(3) {
        b.sizes::<1>(bias, "the bias")?;
        let biases = thirds(b, bias, heads.map(|x| b.shape(x)[3] * count))?;
        // Keys and values of rank 4 come from a cache, and have had their bias.
        let is_cached = call.optional(1).is_some_and(|keys| b.rank(keys) == 4);
        for (x, bias) in heads.iter_mut().zip(biases).take(if is_cached { 1 } else { 3 }) {
            let bias = b.reshape(bias, &shape![count, 1, b.shape(*x)[3]])?;
            let sum = b.widen(*x)? + b.widen(bias)?;
            *x = call.finish(b, sum)?;
        }
    }
    if let Some(caches) = pair(call, [6, 7], "past_key and past_value")? {
        past = b.sizes::<4>(caches[0], "past_key")?[2];
        for (x, cache) in heads[1..].iter_mut().zip(caches) {
            *x = b.concat(&[cache, *x], 2)?;
        }
    }
    Ok(vec![attend_masked(b, call, heads, past, [4, 5])?, heads[1], heads[2]])
}
