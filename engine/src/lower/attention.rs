//! Attention, and the rotary embedding that feeds it.

use tensorproof_ir::{DType, invalid, require};

use super::call::{Call, bounded};
use super::create::by_diagonal;
use crate::build::formula::{cast, equal, less, less_or_equal, select, tanh};
use crate::build::{Builder, Built, Formula, resized, wide};
use crate::program::{Reduction, Size, Value};

/// `x` as `[batch, heads, length, head size]`. One of rank 3 has the attribute `name`'s heads.
fn heads_of(b: &mut Builder, call: &Call, x: Value, name: &str) -> Built {
    if b.rank(x) != 3 {
        b.sizes::<4>(x, "an input that is not of rank 3")?;
        return Ok(x);
    }
    split_heads(b, x, call.positive(name, None)?)
}

/// `[batch, length, hidden]` as `[batch, heads, length, head size]`.
pub(super) fn split_heads(b: &mut Builder, x: Value, heads: impl Into<Size>) -> Built {
    let ([_, _, hidden], heads) = (b.sizes(x, "a batch of sequences")?, heads.into());
    require!(hidden.is_multiple_of(heads), "a hidden size of {hidden} makes no {heads} heads");
    let x = b.regroup(x, 2..3, &[heads, hidden / heads])?;
    b.swap_axes(x, 1, 2)
}

/// Rounds `y`, and gives it the rank of the first input.
pub(super) fn join_heads(b: &mut Builder, call: &Call, y: Value) -> Built {
    let y = call.finish(b, y)?;
    if b.rank(call.input(0)) == 4 {
        return Ok(y);
    }
    let y = b.swap_axes(y, 1, 2)?;
    b.flatten(y, 2..4)
}

pub(super) fn attention(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let Heads { queries, keys, values, past } = Heads::new(b, call)?;
    let ([batch, heads, length, _], total) = (b.sizes(queries, "Q")?, b.shape(keys)[2]);
    let shape = [batch, heads, length, total];

    let shared = b.shape(keys)[1];
    let grouped = |b: &mut Builder, x: Value| grouped(b, x, [heads, shared]);
    let [scores, capped] = scores(b, call, [queries, keys], call.float("scale"))?;
    let bias = bias(b, call, shape, past)?.map(|bias| grouped(b, bias)).transpose()?;
    let biased = bias.map_or(Ok(capped), |bias| b.compute(capped + bias))?;
    let shares = softmax(b, call, biased)?;

    // A query that sees no key gives zeros. Under only a causal mask each sees the first key.
    let may_blind = call.optional(3).or(call.optional(6)).is_some() || window(call)?[0].is_some();
    let is_blind = match bias.filter(|_| may_blind) {
        Some(bias) => Some(equal(b.reduce(bias, Reduction::Max, &[4])?, f64::NEG_INFINITY)),
        None => None,
    };
    let unless_blind = |b: &mut Builder, x: Value| match &is_blind {
        Some(is_blind) => b.compute(select(is_blind.clone(), 0.0, x)),
        None => Ok(x),
    };
    let (mut averaged, dtype) = (grouped(b, values)?, b.dtype(shares));
    if wide(b.dtype(averaged)) != dtype {
        averaged = b.cast(averaged, dtype)?;
    }
    let y = b.matmul(shares, averaged)?;
    let y = unless_blind(b, y)?;
    let exposed = match call.int("qk_matmul_output_mode").unwrap_or(0) {
        0 => scores,
        1 => capped,
        2 => biased,
        3 => unless_blind(b, shares)?,
        mode => return Err(invalid!("'qk_matmul_output_mode' cannot be {mode}").into()),
    };
    let (y, exposed) = (call.finish(b, y)?, call.finish(b, exposed)?);
    let (y, exposed) = (b.flatten(y, 1..3)?, b.flatten(exposed, 1..3)?);
    Ok(vec![join_heads(b, call, y)?, keys, values, exposed])
}

/// Query heads that share a key head get an axis of their own, along which it is broadcast.
pub(super) fn grouped(b: &mut Builder, x: Value, [heads, shared]: [Size; 2]) -> Built {
    match b.shape(x)[1] {
        size if size == heads && shared > 0 => b.regroup(x, 1..2, &[shared, heads / shared]),
        _ => b.unsqueeze(x, 2),
    }
}

/// The [`grouped`] scores, before and after `softcap`.
pub(super) fn scores(
    b: &mut Builder,
    call: &Call,
    [queries, keys]: [Value; 2],
    scale: Option<f32>,
) -> Built<[Value; 2]> {
    let (counts, depth) = ([queries, keys].map(|x| b.shape(x)[1]), b.shape(queries)[3]);
    let (rows, columns) = (grouped(b, queries, counts)?, grouped(b, keys, counts)?);
    let columns = b.swap_axes(columns, 3, 4)?;
    let products = b.matmul(rows, columns)?;
    let scores = b.compute(
        products * scale.map_or_else(|| (depth.concrete() as f64).sqrt().recip(), f64::from),
    )?;
    Ok(match call.real("softcap", 0.0) {
        cap if cap > 0.0 => [scores, b.compute(tanh(scores / cap) * cap)?],
        _ => [scores; 2],
    })
}

/// Attention's operands, each of rank 4, with the cache before the new keys and values.
struct Heads {
    queries: Value,
    keys: Value,
    values: Value,
    /// The length of the cache.
    past: Size,
}

impl Heads {
    fn new(b: &mut Builder, call: &Call) -> Built<Heads> {
        let [q, k, v] = call.required();
        require!(b.rank(q) == b.rank(k) && b.rank(k) == b.rank(v), "Q, K and V must have one rank");
        let queries = heads_of(b, call, q, "q_num_heads")?;
        let mut keys = heads_of(b, call, k, "kv_num_heads")?;
        let mut values = heads_of(b, call, v, "kv_num_heads")?;
        let ([batch, heads, _, depth], [_, shared, length, _]) =
            (b.sizes(queries, "Q")?, b.sizes(keys, "K")?);
        b.require_shape(keys, "K, by heads,", &[batch, shared, length, depth])?;
        b.require_shape(values, "V, by heads,", &[batch, shared, length, b.shape(values)[3]])?;
        require!(
            heads.is_multiple_of(shared),
            "{heads} query heads cannot share {shared} key heads"
        );

        let mut past = Size::ZERO;
        if call.optional(4).or(call.optional(5)).is_some() {
            let Some((past_keys, past_values)) = call.optional(4).zip(call.optional(5)) else {
                return Err(invalid!("past_key and past_value must be given together").into());
            };
            require!(call.optional(6).is_none(), "nonpad_kv_seqlen cannot be used with past_key");
            past = b.sizes::<4>(past_keys, "past_key")?[2];
            b.require_shape(past_values, "past_value", &resized(b.shape(values), 2, past))?;
            keys = b.concat(&[past_keys, keys], 2)?;
            values = b.concat(&[past_values, values], 2)?;
        }
        Ok(Heads { queries, keys, values, past })
    }
}

fn softmax(b: &mut Builder, call: &Call, scores: Value) -> Built {
    let given = b.dtype(call.input(0));
    let precision = call.precision("softmax_precision")?.filter(|&asked| asked != given);
    let dtype = b.dtype(scores);
    let precision = precision.unwrap_or(dtype);
    let scores = b.cast(scores, precision)?;
    let shares = b.softmax(scores, 4, false)?;
    b.compute(cast(cast(shares, precision), dtype))
}

/// How far to the left and to the right of its own position a query sees, where that is bounded.
fn window(call: &Call) -> Built<[Option<i64>; 2]> {
    let side = |name: &str| -> Built<Option<i64>> {
        let size = call.int(name).unwrap_or(-1);
        require!(size >= -1, "'{name}' cannot be {size}");
        Ok((size >= 0).then_some(size))
    };
    let (left, right) = (side("left_window_size")?, side("right_window_size")?);
    Ok([left, if call.is_set("is_causal") { Some(0) } else { right }])
}

/// What is added to scores of `shape`. It has rank 4, and size 1 along axes that it is even on.
fn bias(b: &mut Builder, call: &Call, shape: [Size; 4], past: Size) -> Built<Option<Value>> {
    let ([batch, _, length, total], dtype) = (shape, wide(b.dtype(call.input(0))));
    let zero = b.scalar(dtype, 0.0)?;
    let only_where = |is_seen: Formula| select(is_seen, zero, f64::NEG_INFINITY);
    let mut terms = Vec::new();

    if let Some(mask) = call.optional(3) {
        let is_bool = b.dtype(mask) == DType::Bool;
        let mut mask =
            b.compute(if is_bool { only_where(mask.into()) } else { cast(mask, dtype) })?;
        if let Some(&covered) = b.shape(mask).last()
            && covered < total
            && call.opset >= 24
        {
            mask = b.pad_with(
                mask,
                b.rank(mask) - 1,
                [Size::ZERO, total - covered],
                f64::NEG_INFINITY,
            )?;
        }
        b.broadcast(mask, &shape)?;
        terms.push(b.align(mask, 4 - b.rank(mask), 4)?);
    }

    let mut offset = Formula::from(past);
    if let Some(filled) = call.optional(6) {
        b.require_shape(filled, "nonpad_kv_seqlen", &[batch])?;
        offset = b.align(filled, 0, 3)? - length;
        let (filled, positions) = (b.align(filled, 0, 4)?, b.iota(total)?);
        terms.push(b.compute(only_where(less(positions, filled)))?);
    }

    let [left, right] = window(call)?;
    if left.or(right).is_some() {
        let (left, right) = (left.unwrap_or(i64::MAX), right.unwrap_or(i64::MAX));
        // Transposed, so that the queries of one key lie side by side, as the kernel reads them.
        let band = by_diagonal(b, [total, length], |diagonal| {
            let ahead = -diagonal - offset;
            only_where(less_or_equal(-left, ahead.clone()) & less_or_equal(ahead, right))
        })?;
        let band = b.swap_axes(band, b.rank(band) - 2, b.rank(band) - 1)?;
        terms.push(b.align(band, 4 - b.rank(band), 4)?);
    }
    let sum = terms.into_iter().map(Formula::from).reduce(|sum, term| sum + term);
    sum.map(|sum| b.compute(sum)).transpose()
}

pub(super) fn rotary_embedding(b: &mut Builder, call: &Call) -> Built {
    let x = heads_of(b, call, call.input(0), "num_heads")?;
    let [batch, heads, length, depth] = b.sizes(x, "X")?;
    let asked = bounded("rotary_embedding_dim", call.int("rotary_embedding_dim").unwrap_or(0), 0)?;
    let rotated = if asked == 0 { depth } else { asked.into() };
    require!(
        rotated <= depth && rotated.is_multiple_of(2),
        "cannot rotate {rotated} of a head's {depth} elements in pairs"
    );
    let mut table = |name: &str, position| {
        let mut table = call.input(position);
        if let Some(positions) = call.optional(3) {
            b.sizes::<2>(table, name)?;
            b.sizes::<2>(positions, "position_ids")?;
            table = b.take(table, 0, positions)?;
        }
        let rows = if b.shape(table).first() == Some(&Size::ONE) { Size::ONE } else { batch };
        b.require_shape(table, name, &[rows, length, rotated / 2])?;
        let table = b.unsqueeze(table, 1)?;
        let table = b.widen(table)?;
        b.broadcast(table, &[batch, heads, length, rotated / 2])
    };
    let args = [table("cos_cache", 1)?, table("sin_cache", 2)?];
    let x = b.widen(x)?;
    let y = b.rotate(x, args, call.is_set("interleaved"))?;
    join_heads(b, call, y)
}
