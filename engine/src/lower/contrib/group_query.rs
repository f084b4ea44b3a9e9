//! GroupQueryAttention. Each batch entry's length is data, so one plan serves any padding.

use tensorproof_ir::{DType, invalid, require};

use super::attention::{attend, given_bias, thirds};
use super::rotary::{angles, rotate};
use super::{pair, refuse_if};
use crate::build::formula::{cast, less, less_or_equal, min, select};
use crate::build::{Builder, Built, resized};
use crate::lower::attention::split_heads;
use crate::lower::call::{Call, bounded_size, known_size};
use crate::program::{Size, Value, shape};

/// How many tokens each batch entry has cached, as columns of `i64`.
struct Lengths {
    before: Value,
    after: Value,
    /// The position of each query. Padding has that of the last real token.
    positions: Value,
}

pub(in crate::lower) fn attention(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let caches = pair(call, [3, 4], "past_key and past_value")?;
    let is_quantized = ["k_quant_type", "v_quant_type"]
        .iter()
        .any(|name| call.string(name).is_some_and(|it| it != "NONE"));
    let has_other_type = caches.is_some_and(|caches| b.dtype(caches[0]) != b.dtype(call.input(0)));
    refuse_if(is_quantized || has_other_type, "a quantised cache")?;
    refuse_if(call.is_set("sliding_window_cache"), "'sliding_window_cache'")?;
    refuse_if(
        call.optional(14).or(call.optional(15)).is_some(),
        "q_norm_weight and k_norm_weight",
    )?;
    refuse_if(call.wants_from(3), "output_qk")?;

    let [mut queries, mut keys, values] = by_heads(b, call)?;
    let [batch, heads, length, _] = b.sizes(queries, "Q")?;
    let total = known_size(b, call.input(6), "total_sequence_length")?;
    let total = bounded_size("total_sequence_length", total, length)?;
    let cached = caches.map_or(Ok(Size::ZERO), |caches| {
        b.sizes::<4>(caches[0], "past_key").map(|sizes| sizes[2])
    })?;
    let lengths = Lengths::new(b, call, [batch, length], [cached, total])?;
    if call.is_set("do_rotary") {
        let angles = rotation(b, call, lengths.positions, total)?;
        let interleaved = call.is_set("rotary_interleaved");
        queries = rotate(b, queries, angles, interleaved)?;
        let turned = rotate(b, keys, angles, interleaved)?;
        keys = call.finish(b, turned)?;
    }
    let (mut present, mut seen) = ([keys, values], [keys, values]);
    for side in 0..2 {
        let shape = resized(b.shape(keys), 2, cached);
        let past =
            caches.map_or_else(|| b.full(b.dtype(keys), &shape, 0.0), |caches| Ok(caches[side]))?;
        b.require_shape(past, "a cache", &shape)?;
        // A cache that has room is a buffer that keeps its length.
        present[side] =
            b.append(past, present[side], [lengths.before, lengths.after], total.max(cached))?;
        seen[side] = b.prefix(present[side], 2, total)?;
    }
    let mut bias = lengths.mask(b, call, total)?;
    if let Some(given) = given_bias(b, call.optional(10), [batch, heads, length, total])? {
        bias = b.compute(select(less(bias, 0.0), bias, given))?;
    }
    if let Some(sinks) = sinks(b, call, heads)? {
        // A sink is one more key and value of zeros, whose bias is its score.
        let biases = [
            b.broadcast(bias, &[batch, heads, length, total])?,
            b.broadcast(sinks, &shape![batch, heads, length, 1])?,
        ];
        bias = b.concat(&biases, 3)?;
        seen = [b.pad_with(seen[0], 2, [0, 1], 0.0)?, b.pad_with(seen[1], 2, [0, 1], 0.0)?];
    }
    Ok(vec![attend(b, call, [queries, seen[0], seen[1]], Some(bias))?, present[0], present[1]])
}

/// The queries and the new keys and values, each `[batch, heads, length, head size]`.
fn by_heads(b: &mut Builder, call: &Call) -> Built<[Value; 3]> {
    let (heads, shared) = (call.positive("num_heads", None)?, call.positive("kv_num_heads", None)?);
    require!(heads.is_multiple_of(shared), "{heads} query heads cannot share {shared} key heads");
    let [batch, length, hidden] = b.sizes(call.input(0), "the query")?;
    let [q, k, v] = match pair(call, [1, 2], "the key and the value")? {
        Some([k, v]) => {
            refuse_if(
                b.sizes::<3>(k, "the key")?[1] != length,
                "keys that are not as many as the queries",
            )?;
            b.require_shape(k, "the key", &[batch, length, hidden / heads * shared])?;
            b.require_shape(v, "the value", b.shape(k))?;
            [call.input(0), k, v]
        }
        None => thirds(
            b,
            call.input(0),
            [heads, shared, shared].map(|count| hidden / (heads + 2 * shared) * count),
        )?,
    };
    Ok([split_heads(b, q, heads)?, split_heads(b, k, shared)?, split_heads(b, v, shared)?])
}

impl Lengths {
    fn new(
        b: &mut Builder,
        call: &Call,
        [batch, length]: [Size; 2],
        [cached, total]: [Size; 2],
    ) -> Built<Lengths> {
        if b.shape(call.input(5)) != [batch, Size::ONE] {
            b.require_shape(call.input(5), "seqlens_k", &[batch])?;
        }
        let lasts = b.reshape(call.input(5), &shape![batch, 1])?;
        let lasts = b.checked_indices(lasts, total)?;
        let after = b.compute(lasts + 1i64)?;
        let mut new = min(after, length);
        if let Some(counts) = call.optional(16) {
            b.require_shape(counts, "query_seqlens", &[batch])?;
            let counts = b.unsqueeze(counts, 1)?;
            new = b.checked_indices(counts, length + 1)?.into();
        }
        let before = b.compute(after - new)?;
        let (before, steps) = (b.checked_indices(before, cached + 1)?, b.iota(length)?);
        Ok(Lengths { before, after, positions: b.compute(min(before + steps, lasts))? })
    }

    /// Zero for each of `total` keys that a query sees, and minus infinity for the others.
    fn mask(&self, b: &mut Builder, call: &Call, total: Size) -> Built {
        let (causal, window) =
            (call.int("causal").unwrap_or(1), call.int("local_window_size").unwrap_or(-1));
        require!(matches!(causal, 0 | 1), "'causal' must be 0 or 1, not {causal}");
        require!(
            window == -1 || window > 0 && causal == 1,
            "'local_window_size' cannot be {window}"
        );
        // Transposed, so that the queries of one key lie side by side, as the kernel reads them.
        let (keys, zero) = (b.iota(total)?, b.scalar(DType::F32, 0.0)?);
        let keys = cast(b.unsqueeze(keys, 1)?, DType::I32);
        let [batch, length] = b.sizes(self.positions, "the positions")?;
        let own = cast(b.reshape(self.positions, &shape![batch, 1, 1, length])?, DType::I32);
        let is_seen = match window {
            _ if causal == 0 => {
                less(keys, cast(b.reshape(self.after, &shape![batch, 1, 1, 1])?, DType::I32))
            }
            -1 => less_or_equal(keys, own),
            _ => {
                less_or_equal(keys.clone(), own.clone())
                    & less(own - keys, window.min(i32::MAX.into()))
            }
        };
        let mask = b.compute(select(is_seen, zero, f64::NEG_INFINITY))?;
        b.swap_axes(mask, 2, 3)
    }
}

/// The angles of tokens at `positions`, unless position_ids says otherwise.
fn rotation(b: &mut Builder, call: &Call, mut positions: Value, total: Size) -> Built<[Value; 2]> {
    let Some(tables) = pair(call, [7, 8], "cos_cache and sin_cache")? else {
        return Err(invalid!("'do_rotary' needs cos_cache and sin_cache").into());
    };
    if let Some(ids) = call.optional(9) {
        b.require_shape(ids, "position_ids", b.shape(positions))?;
        positions = ids;
        // A first prompt counts on from the first id.
        if b.shape(ids)[1] == total && call.optional(16).is_none() && b.count(ids) > 0 {
            let row = b.slice(ids, 0, 0..1)?;
            let counted = b.slice(row, 1, 0..1)? + b.iota(total)?;
            positions = b.compute(counted)?;
        }
    }
    let pairs = b.sizes::<2>(tables[0], "cos_cache")?[1];
    require!(pairs > 0, "cos_cache has no angles");
    angles(b, tables, positions, pairs * 2)
}

/// What each head adds to its softmax as a score, if anything.
fn sinks(b: &mut Builder, call: &Call, heads: Size) -> Built<Option<Value>> {
    let Some(sinks) = call.optional(11) else {
        return (call.int("smooth_softmax") == Some(1))
            .then(|| b.scalar(DType::F32, 0.0))
            .transpose();
    };
    b.require_shape(sinks, "head_sink", &[heads])?;
    let sinks = b.widen(sinks)?;
    b.align(sinks, 1, 4).map(Some)
}
