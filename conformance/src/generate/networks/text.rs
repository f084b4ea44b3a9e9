//! Blocks of transformers.

use itertools::Itertools;
use tensorproof_ir::DType;
use tensorproof_ir::Op::*;

use super::{Net, reshaped};
use crate::generate::Entry;
use crate::generate::draft::Fill::Whole;
use crate::generate::draft::{Draft, Generated, Role, Value, ensure, signed};
use crate::generate::ops::{slice_of, unsqueeze_at};

pub(super) const ALL: &[Entry] = &[
    ("network/feed-forward", 12, 7, feed_forward),
    ("network/gated", 6, 7, gated),
    ("network/projections", 10, 10, projections),
    ("network/embedding", 6, 11, embedding),
    ("network/masked-scores", 8, 13, masked_scores),
    ("network/shared-heads", 4, 8, shared_heads),
];

/// A block, its input and that one's batch, length and width.
fn tokens(g: &Draft) -> (Net<'_>, Value<'_>, [usize; 3]) {
    let width = g.pick(&[2, 4, 4, 6, 8]);
    let shape = [g.pick(&[1, 1, 2]), g.pick(&[1, 2, 3, width]), width];
    let (net, x) = Net::new(g, &shape);
    (net, x, shape)
}

fn normalized<'g>(net: Net<'g>, x: Value<'g>) -> Generated<'g> {
    let (g, shape) = (net.g, x.shape()?);
    if g.opset < 17 {
        return Some(x);
    }
    let axis = net.or_other(2, &[1]);
    let node = g.node(LayerNormalization, [x, x.weights(&shape[axis..])]).axis(axis, 3, -1);
    let node = node.input(g.sometimes(75, || x.weights(&shape[axis..])));
    Some(node.maybe("epsilon", g.pick(&[1e-3f32, 0.25])).output())
}

fn feed_forward(g: &Draft) -> Generated<'_> {
    let (net, x, [.., width]) = tokens(g);
    let hidden =
        if g.chance(50) { net.finish(net.linear(x, g.size(2..=6))?, &[Relu, Gelu]) } else { x };
    let y = net.store(net.linear(hidden, width)?).perhaps(15, &[Dropout]);
    let sum = net.join(Add, y, x)?;
    // A block that normalises first passes the sum on as well.
    if g.chance(30) {
        sum.expose();
    }
    if g.chance(70) { normalized(net, sum) } else { Some(sum) }
}

/// Equal parts of the last axis of `x`, in any of the ways that exporters cut them.
fn parts<'g>(net: Net<'g>, x: Value<'g>, count: usize) -> Option<Vec<Value<'g>>> {
    let (g, shape) = (net.g, x.shape()?);
    let size = shape[2] / count;
    let order = if net.mutates() { g.shuffled(0..count) } else { (0..count).collect() };
    let cut = |at: usize| slice_of(x, 2, [at * size, (at + 1) * size, 1].map(|it| it as i64));
    Some(match g.below(3) {
        0 => {
            let node = g.node(Split, [x]).list("split", vec![size as i64; count]);
            node.with("axis", g.spell_axis(2, 3)).hidden_outputs(count)
        }
        1 if g.opset >= 10 => order.into_iter().map(cut).collect(),
        _ => {
            let stack = reshaped(x, &[shape[0], shape[1], count, size])?;
            let (stack, axis) =
                if g.chance(50) { (stack, 2) } else { (net.transpose(stack, &[2, 0, 1, 3]), 0) };
            ensure(stack.shape()?[axis] == count)?;
            let pick = |at| g.integers(DType::I64, &[], &[g.spell_axis(at, count)]);
            let part = |at| g.node(Gather, [stack, pick(at)]).axis(axis, 4, 0).output();
            order.into_iter().map(part).collect()
        }
    })
}

/// As in Llama and GLU: one projection gates another.
fn gated(g: &Draft) -> Generated<'_> {
    let (net, x, [.., width]) = tokens(g);
    let halves = match g.chance(50) {
        true => parts(net, net.store(net.linear(x, 2 * width)?), 2)?,
        false => vec![net.store(net.linear(x, width)?), net.store(net.linear(x, width)?)],
    };
    let gate = match g.below(3) {
        0 => halves[0].apply_any(&[Sigmoid, Gelu, Relu])?,
        _ => net.join(Mul, net.or_other(halves[0], &halves), halves[0].then(Sigmoid))?,
    };
    net.join(Mul, net.store(gate), halves[1])
}

/// Queries, keys and values, projected together or apart and cut into heads.
fn projections(g: &Draft) -> Generated<'_> {
    let (net, x, [batch, length, width]) = tokens(g);
    let three = match g.chance(60) {
        true => parts(net, net.store(net.linear(x, 3 * width)?), 3)?,
        false => (0..3)
            .map(|_| net.linear(x, net.or_other(width, &[2 * width])))
            .collect::<Option<_>>()?,
    };
    let heads = |y: Value<'_>| y.shape().map(|shape| [batch, length, 2, shape[2] / 2]);
    let split = |(at, &y)| {
        let order = if at == 1 { [0, 2, 3, 1] } else { [0, 2, 1, 3] };
        Some(net.transpose(reshaped(y, &heads(y)?)?, &order))
    };
    let three: Vec<_> = three.iter().enumerate().map(split).collect::<Option<_>>()?;
    let [queries, keys] = [three[0].shape()?, three[1].shape()?];
    three[2].expose();
    if queries[..2] != keys[..2] || queries[3] != keys[2] {
        three[1].expose();
        return Some(three[0]);
    }
    Some((three[0] * 0.5).and(MatMul, three[1]))
}

/// As in BERT: rows of two or three tables, summed and normalised.
fn embedding(g: &Draft) -> Generated<'_> {
    let (net, x, [batch, length, width]) = tokens(g);
    let lookup = |shape: &[usize]| {
        let rows = g.size(2..=5);
        let lowest = net.or_other(0, &[-(rows as i64)]);
        let ids =
            g.leaf(Role::Data, g.index_dtype(Gather, 1), shape, Whole(lowest, rows as i64 - 1));
        net.weights(x, &[rows, width], g.below(2))[0].and(Gather, ids)
    };
    let positions = match g.below(3) {
        0 => lookup(&[1, length]),
        1 => slice_of(x.weights(&[1, length + 2, width]), 1, [0, length as i64, 1]),
        _ => {
            let mut ids = (0..length as i64).collect_vec();
            ids.rotate_left(net.or_other(0, &[1]));
            x.weights(&[length + 1, width]).and(Gather, g.integers(DType::I64, &[1, length], &ids))
        }
    };
    let words = lookup(&[batch, length]);
    let sum = net.join(Add, if g.chance(25) { words * 2.0 } else { words }, positions)?;
    normalized(net, if g.chance(50) { sum + lookup(&[batch, length]) } else { sum })
}

/// Attention scores under a mask that the graph works out: for padding, or causal.
fn masked_scores(g: &Draft) -> Generated<'_> {
    let (batch, heads, keys) = (g.size(1..=3), g.size(1..=3), g.size(2..=4));
    let queries = g.pick(&[keys, keys, 1, 2]);
    let (net, x) = Net::new(g, &[batch, heads, queries, keys]);
    let scores = if g.chance(50) { x * 0.5 } else { x };
    let mask = match g.chance(60) && g.opset >= 14 {
        true => {
            let ones = g.numbers(x.dtype(), &[queries, keys], &vec![1.0; queries * keys]);
            let diagonal = net.or_other((keys - queries) as i64, &[0, 1, -1]);
            let node = g.node(Trilu, [ones, g.integers(DType::I64, &[], &[diagonal])]);
            node.with("upper", net.mutates()).output()
        }
        false => {
            let kept = g.leaf(Role::Data, DType::I64, &[batch, keys], Whole(0, 1));
            unsqueeze_at(kept, vec![1, 2]).cast(x.dtype())
        }
    };
    let low = x.scalar(net.or_other(-1e4, &[-2.0, -8.0]));
    let masked = match g.below(3) {
        0 => g.node(Where, [mask.and(Equal, x.scalar(0.0)), low, scores]).output(),
        1 => g.node(Where, [mask.cast(DType::Bool), scores, low]).output(),
        _ => scores + (x.scalar(1.0) - mask) * low,
    };
    let is_widened = x.dtype() == DType::F16 && g.chance(50);
    let masked = if is_widened { masked.cast(DType::F32) } else { masked };
    let shares = g.node(Softmax, [masked]).axis(net.or_other(3, &[1, 2]), 4, -1).output();
    Some(if is_widened { shares.cast(x.dtype()) } else { shares })
}

/// As in grouped-query attention: a cache grows, and each of its heads serves several queries.
fn shared_heads(g: &Draft) -> Generated<'_> {
    let [heads, repeats, past, size] = [g.size(1..=3), g.size(2..=3), g.size(1..=3), g.size(2..=4)];
    let (net, new) = Net::new(g, &[1, heads, 1, size]);
    let cache = net.concat(vec![net.store(new.peer(&[1, heads, past, size])), new], 2)?;
    cache.expose();
    let (mut sizes, axis) = (vec![1, heads, past + 1, size], net.or_other(2, &[1]));
    sizes.insert(axis, repeats);
    let spread = g.node(Expand, [unsqueeze_at(cache, vec![axis as i64])]);
    let spread = spread.list("shape", signed(&sizes)).output();
    let values = reshaped(spread, &[1, heads * repeats, past + 1, size])?;
    Some(new.peer(&[1, heads * repeats, g.size(1..=2), past + 1]).and(MatMul, values))
}
