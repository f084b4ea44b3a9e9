//! The three kinds of attention, and the rotary embedding.

use tensorproof_ir::{DType, Op};

use super::dares;
use crate::generate::draft::Fill::*;
use crate::generate::draft::{Draft, Generated, Pending, Role, Value, ensure, signed};
use crate::generate::ops::attention::heads;
use crate::generate::ops::data::SUMMABLE;

/// The batch and length of `x`, which must be new, and is given `hidden` features.
fn sequences(x: Value, hidden: usize) -> Option<[usize; 2]> {
    let g = x.draft;
    ensure(x.is_blank())?;
    let length = g.weighted(&[(2, 1), (4, g.size(2..=5)), (1, g.near_threshold(16))]);
    let sizes = [g.size(1..=if length > 5 { 1 } else { 3 }), length];
    x.prefer(&[(1, Within(-1.5, 1.5))]).shape_or(|| vec![sizes[0], sizes[1], hidden])?;
    Some(sizes)
}

/// An `attention_bias` for scores of this shape, now and then.
fn bias<'g>(x: Value<'g>, [batch, heads, length, total]: [usize; 4]) -> Option<Value<'g>> {
    let g = x.draft;
    g.sometimes(25, || x.peer(&[&g.with_ones(&[batch, heads])[..], &[length, total]].concat()))
}

/// A mask in one of the forms that `op` takes, now and then. It leaves each query its first key.
fn padding(g: &Draft, op: Op, [batch, _, length, total]: [usize; 4]) -> Option<Value<'_>> {
    let ends = || (0..batch).map(|_| g.int(1..=total as i64));
    let raw = |shape: &[usize]| {
        let entries = (0..shape.iter().product())
            .map(|at: usize| i64::from(at.is_multiple_of(total) || g.chance(70)));
        g.integers(DType::I32, shape, &entries.collect::<Vec<_>>())
    };
    g.sometimes(55, || match g.below(if op == Op::MsAttention { 4 } else { 3 }) {
        0 => g.integers(DType::I32, &[batch], &ends().collect::<Vec<_>>()),
        1 => raw(&[batch, total]),
        2 => raw(&[batch, length, total]),
        _ => {
            let ends: Vec<_> = ends().collect();
            let starts = ends.iter().map(|&end| g.int(0..=end - 1)).collect();
            g.integers(DType::I32, &[2 * batch], &[ends.clone(), starts].concat())
        }
    })
}

/// Sets the attributes that Attention and MultiHeadAttention share.
fn describe<'g>(g: &Draft, node: Pending<'g>, heads: usize, is_causal: bool) -> Pending<'g> {
    node.with("num_heads", heads as i64)
        .or_default("unidirectional", is_causal, false)
        .given("scale", g.sometimes(40, || g.pick(&[0.5f32, 0.25, 1.0, 0.1])))
        .given("mask_filter_value", g.sometimes(25, || g.pick(&[-1000.0, f32::MIN])))
}

pub(in crate::generate::ops) fn projecting(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let (heads, size, features) = (g.size(1..=3), g.pick(&[1, 2, 4, 8]), g.size(1..=8));
    let [batch, length] = sequences(x, features)?;
    let past = g.sometimes(30, || g.size(1..=4));
    let value_size = g.sometimes(30, || g.size(1..=5)).filter(|_| past.is_none());
    let widths = [size, size, value_size.unwrap_or(size)].map(|size| heads * size);
    let (width, scores) = (widths.iter().sum(), [batch, heads, length, length + past.unwrap_or(0)]);
    let weights = |shape: &[usize]| x.filled(shape, Within(-0.6, 0.6));
    let node =
        g.node(op, [x, weights(&[features, width])]).input(g.sometimes(92, || weights(&[width])));
    let node = node
        .input(padding(g, op, scores))
        .input(past.map(|past| x.peer(&[2, batch, heads, past, size])));
    let node = node
        .input(bias(x, scores).filter(|_| past.is_none() || dares(g)))
        .given("qkv_hidden_sizes", value_size.map(|_| signed(&widths)));
    Some(describe(g, node, heads, g.chance(35)).some_outputs(&[true, past.is_some()])[0])
}

pub(in crate::generate::ops) fn multi_head(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let (heads, size, form) = (g.size(1..=3), g.pick(&[1, 2, 4, 8, 16]), g.below(20));
    if form == 0 && x.is_blank() && dares(g) {
        x.prefer(&[(1, Within(-1.5, 1.5))])
            .shape_or(|| vec![g.size(1..=2), g.size(1..=5), heads, 3, size])?;
        return Some(describe(g, g.node(op, [x]), heads, g.chance(35)).output());
    }
    ensure(form > 1 || dares(g))?;
    let [batch, length] = sequences(x, heads * size)?;
    let (is_causal, is_plain) = (g.chance(35), form > 3);
    let keys = if is_causal || g.chance(30) {
        length
    } else {
        g.extent(16 * batch * heads * length * size)
    };
    let value_size = if form == 1 { size } else { g.pick(&[size, size, 3]) };
    let past =
        g.sometimes(35, || g.size(1..=4)).filter(|_| is_plain && (value_size == size || dares(g)));
    let scores = [batch, heads, length, keys + past.unwrap_or(0)];
    let node = match form {
        1 => g.node(op, [x, x.peer(&[batch, keys, heads, 2, size])]).input(None),
        2 | 3 => g.node(
            op,
            [x, x.peer(&[batch, heads, keys, size]), x.peer(&[batch, heads, keys, value_size])],
        ),
        _ => g.node(
            op,
            [x, x.peer(&[batch, keys, heads * size]), x.peer(&[batch, keys, heads * value_size])],
        ),
    };
    let node =
        node.input((g.chance(45) && is_plain).then(|| x.peer(&[heads * (2 * size + value_size)])));
    let cache = |size| past.map(|past| x.peer(&[batch, heads, past, size]));
    let node = node
        .input(padding(g, op, scores))
        .input(bias(x, scores))
        .input(cache(size))
        .input(cache(value_size));
    let shows_cache = past.is_some() || g.chance(20) && is_plain;
    Some(describe(g, node, heads, is_causal).some_outputs(&[true, shows_cache, shows_cache])[0])
}

pub(in crate::generate::ops) fn group_query(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let (shared, rotates, is_packed) = (g.size(1..=2), g.chance(45), g.chance(35));
    // onnxruntime takes heads of a multiple of 8 elements, and rotates multiples of 16.
    let size = if rotates {
        g.pick(&[16, 16, 32])
    } else {
        g.pick(&[8, 8, 16, if g.standard_only { 24 } else { 3 }])
    };
    let heads = shared * g.size(1..=3);
    let [batch, length] = sequences(x, size * (heads + if is_packed { 2 * shared } else { 0 }))?;
    let is_chunked = g.chance(12);
    // Without query_seqlens, several tokens may follow a cache only in a batch of one.
    let may_follow = is_chunked || length == 1 || batch == 1;
    let past = (is_chunked || may_follow && g.chance(70))
        .then(|| g.weighted(&[(5, g.size(1..=5)), (1, g.near_threshold(32))]));
    let total = past.unwrap_or(0) + length;
    // The first entry is the longest, and the others may lack a token at either end.
    let lack = |entry: usize, most: usize| if entry > 0 { g.size(0..=most.min(1)) } else { 0 };
    let counts: Vec<_> = (0..batch)
        .map(|at| length - lack(at, if past.is_none() || is_chunked { length - 1 } else { 0 }))
        .collect();
    let lasts: Vec<_> = (0..batch)
        .map(|at| past.map_or(0, |past| past - lack(at, past)) + counts[at] - 1)
        .collect();
    let cached = if g.chance(25) { Some(total + g.size(0..=1)) } else { past };

    let fresh = || (!is_packed).then(|| x.peer(&[batch, length, shared * size]));
    let cache = || cached.map(|cached| x.peer(&[batch, shared, cached, size]));
    let mut node = g.node(op, [x]).input(fresh()).input(fresh()).input(cache()).input(cache());
    node = node.input(g.integers(DType::I32, &[batch], &signed(&lasts)));
    node = node.input(g.integers(DType::I32, &[], &[total as i64]));
    let (rows, pairs) = (2 * total + g.size(0..=2), g.pick(&[size / 2, 8]));
    let table = || rotates.then(|| x.filled(&[rows, pairs], Within(-1.0, 1.0)));
    let ids = (rotates && g.chance(25))
        .then(|| g.leaf(Role::Peer, DType::I64, &[batch, length], Whole(0, total as i64)));
    node =
        node.input(table()).input(table()).input(ids).input(bias(x, [batch, heads, length, total]));
    node = node.input(g.sometimes(15, || x.peer(&[heads])));
    if is_chunked {
        node = (12..16).fold(node, |node, _| node.input(None)).input(g.integers(
            DType::I32,
            &[batch],
            &signed(&counts),
        ));
    }
    let is_causal = is_chunked || g.chance(90);
    let node = node
        .with("num_heads", heads as i64)
        .with("kv_num_heads", shared as i64)
        .or_default("do_rotary", rotates, false)
        .or_default("causal", is_causal, true)
        .flag("rotary_interleaved")
        .given("local_window_size", (is_causal && g.chance(30)).then(|| g.int(1..=4)))
        .given("scale", g.sometimes(50, || g.pick(&[0.5f32, 0.25, 0.1])))
        .given("softcap", g.sometimes(20, || g.pick(&[0.5f32, 2.0])))
        .given("smooth_softmax", g.sometimes(15, || g.int(0..=1)));
    Some(node.giving(x.dtype()).outputs(3)[0])
}

pub(in crate::generate::ops) fn rotary(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let ([batch, heads, length, size], is_packed) = heads(x.prefer(SUMMABLE))?;
    ensure(size.is_multiple_of(2))?;
    let (partial, spare) = (g.sometimes(40, || g.size(1..=size / 2)), g.size(0..=3));
    let table = [length + spare, partial.filter(|_| g.chance(85)).unwrap_or(size / 2)];
    let positions = match g.chance(35) {
        true => g.leaf(Role::Peer, DType::I64, &[1], Whole(0, spare as i64)),
        false => g.leaf(Role::Peer, DType::I64, &[batch, length], Whole(0, table[0] as i64 - 1)),
    };
    let node = g.node(op, [x, positions, x.weights(&table), x.weights(&table)]).flag("interleaved");
    let node = node.given("rotary_embedding_dim", partial.map(|pairs| 2 * pairs as i64));
    Some(
        node.given(
            "num_heads",
            (partial.is_some() || is_packed && g.chance(50)).then_some(heads as i64),
        )
        .output(),
    )
}
