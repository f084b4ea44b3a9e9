//! Attention and rotary position embedding.

use tensorproof_ir::{DType, Op};

use super::data::SUMMABLE;
use crate::generate::draft::Fill::*;
use crate::generate::draft::{Generated, Role, Value, ensure};

/// The batch, heads, length and head size of `x`, and whether its heads share its last axis.
pub(super) fn heads(x: Value) -> Option<([usize; 4], bool)> {
    let g = x.draft;
    let shape = x.shape_or(|| {
        let (batch, heads) = (g.resizable(g.size(1..=2)), g.pick(&[1, 2, 2, 3, 4, 6]));
        let length = g.resizable(g.extent(2400));
        let size = g.pick(&[2, 2, 4, 4, 6, 8, 16, 3]);
        if g.chance(40) {
            vec![batch, length, heads * size]
        } else {
            vec![batch, heads, length, size]
        }
    })?;
    ensure(!shape.contains(&0))?;
    match shape[..] {
        [batch, heads, length, size] => Some(([batch, heads, length, size], false)),
        [batch, length, hidden] => {
            let heads = g.divisor(hidden);
            Some(([batch, heads, length, hidden / heads], true))
        }
        _ => None,
    }
}

pub(super) fn attention(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let ([batch, heads, queries, size], packed) = heads(x.prefer(&[(1, Within(-1.5, 1.5))]))?;
    let (key_heads, value_size) = (g.divisor(heads), g.pick(&[size, size, 3, 5]));
    let keys = if g.chance(35) { queries } else { g.extent(16 * batch * heads * queries * size) };
    let cached = g.sometimes(35, || g.size(1..=4));
    let total = keys + cached.unwrap_or(0);
    let fresh = |size| match packed {
        true => x.peer(&[batch, keys, key_heads * size]),
        false => x.peer(&[batch, key_heads, keys, size]),
    };
    let past = |size| cached.map(|cached| x.peer(&[batch, key_heads, cached, size]));
    let mask = g.sometimes(55, || {
        let shape = [&g.narrower(&[batch, heads])[..], &[queries, total]].concat();
        let (dtype, fill) =
            g.pick(&[(DType::Bool, Dyadic), (x.dtype(), Dyadic), (x.dtype(), Masked)]);
        g.leaf(Role::Peer, dtype, &shape, fill)
    });
    let lengths = (g.chance(25) && cached.is_none() && g.opset >= 24).then(|| {
        g.leaf(Role::Peer, DType::I64, &[batch], Whole(queries.min(keys) as i64, keys as i64))
    });

    let mut node = g.node(op, [x, fresh(size), fresh(value_size)]).input(mask);
    node = node.input(past(size)).input(past(value_size)).input(lengths);
    if packed {
        node = node.with("q_num_heads", heads as i64).with("kv_num_heads", key_heads as i64);
    }
    let (is_causal, wants_scores) = (g.chance(45), g.chance(25));
    let window =
        |allowed: bool| g.sometimes(30, || g.int(0..=3)).filter(|_| allowed && g.opset >= 25);
    let node = node
        .or_default("is_causal", is_causal, false)
        .maybe("scale", g.pick(&[0.5, 0.25, 1.0, 0.1]))
        .given("softcap", g.sometimes(25, || g.pick(&[0.5, 2.0])))
        .given("softmax_precision", g.sometimes(10, || g.pick(&[DType::F32, DType::F64])))
        .given("qk_matmul_output_mode", wants_scores.then(|| g.int(0..=3)))
        .given("left_window_size", window(true))
        .given("right_window_size", window(!is_causal));
    Some(node.some_outputs(&[true, cached.is_some(), cached.is_some(), wants_scores])[0])
}

pub(super) fn rotary(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let ([batch, heads, length, size], packed) = heads(x.prefer(SUMMABLE))?;
    ensure(size.is_multiple_of(2))?;
    let partial = g.sometimes(40, || g.size(1..=size / 2));
    let half = partial.unwrap_or(size / 2);
    let positions = g.sometimes(60, || length + g.size(0..=3));
    let cache = positions.map_or(vec![batch, length, half], |positions| vec![positions, half]);
    let ids = positions
        .map(|count| g.leaf(Role::Peer, DType::I64, &[batch, length], Whole(0, count as i64 - 1)));
    let node = g.node(op, [x, x.weights(&cache), x.weights(&cache)]).input(ids).flag("interleaved");
    let node = node.given("rotary_embedding_dim", partial.map(|half| 2 * half as i64));
    Some(node.given("num_heads", packed.then_some(heads as i64)).output())
}
