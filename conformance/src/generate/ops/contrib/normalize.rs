//! Layer normalisation of a sum.

use tensorproof_ir::{DType, Op};

use crate::generate::draft::Fill::*;
use crate::generate::draft::{Generated, Role, Value, ensure, volume};
use crate::generate::ops::normalize::{SPREAD, epsilon};

pub(in crate::generate::ops) fn skip(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(SPREAD).occupied(2..=3)?);
    let skip = match (&shape[..], g.below(8)) {
        (&[_, length, hidden], 0) => vec![length, hidden],
        (&[_, length, hidden], 1) => vec![1, length, hidden],
        _ => shape.clone(),
    };
    let vector = || x.weights(&shape[shape.len() - 1..]);
    let mut node = g.node(op, [x, x.peer(&skip), vector()]).input(g.sometimes(60, vector));
    if op == Op::SkipLayerNormalization {
        node = node.input(g.sometimes(50, vector));
    }
    // Without an epsilon, a row of one or two equal elements leaves almost anything allowed.
    let node =
        node.given("epsilon", (g.chance(80) || shape[shape.len() - 1] < 4).then(|| epsilon(g)));
    Some(node.some_outputs(&[true, g.chance(12), g.chance(12), g.chance(50)])[0])
}

pub(in crate::generate::ops) fn embed(op: Op, x: Value) -> Generated {
    let g = x.draft;
    ensure(x.is_blank())?;
    let (words, dtype) = (g.size(1..=9), g.dtype(&[DType::F32, DType::F16]));
    let shape = x
        .prefer(&[(1, Whole(0, words as i64 - 1))])
        .shape_or(|| vec![g.resizable(g.size(1..=3)), g.size(1..=6)])?;
    ensure(!shape.contains(&0))?;
    let (hidden, fill) = (g.extent(4 * volume(&shape)).max(3), g.weighted(SPREAD));
    let table = |rows: usize| g.leaf(Role::Weight, dtype, &[rows, hidden], fill);
    let ids = |shape: &[usize], rows: usize| {
        g.leaf(Role::Peer, DType::I32, shape, Whole(0, rows as i64 - 1))
    };
    let vector = || g.leaf(Role::Weight, dtype, &[hidden], Smooth);
    let (segments, positions) = (g.sometimes(60, || g.size(1..=3)), shape[1] + g.size(0..=3));
    let mask = g.sometimes(60, || {
        let row = |_| {
            let real = g.size(0..=shape[1]);
            (0..shape[1]).map(move |at| i64::from(at < real))
        };
        g.integers(DType::I32, &shape, &(0..shape[0]).flat_map(row).collect::<Vec<_>>())
    });
    let node = g.node(op, [x]).input(segments.map(|rows| ids(&shape, rows)));
    let node = node.input(table(words)).input(table(positions)).input(segments.map(table));
    let node = node.input(vector()).input(vector()).input(mask);
    let node = node.input(g.sometimes(35, || ids(&[g.pick(&[1, shape[0]]), shape[1]], positions)));
    let wanted = [true, mask.is_some(), g.chance(30) && mask.is_some()];
    let node = node.or_default("mask_index_type", mask.is_some(), true);
    Some(node.maybe("epsilon", epsilon(g)).some_outputs(&wanted)[0])
}
