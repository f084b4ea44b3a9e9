//! Matrix products.

use itertools::Itertools;
use tensorproof_ir::Op;

use super::data::SUMMABLE;
use crate::generate::draft::Fill::*;
use crate::generate::draft::{Generated, Role, Value, ensure, volume};

/// The shape of a right operand for `left`.
pub(super) fn right_shape(x: Value, left: &[usize]) -> Vec<usize> {
    let g = x.draft;
    let (batch, depth) = (&left[..left.len().saturating_sub(2)], left[left.len() - 1]);
    let crossed = |&size: &usize| if size == 1 { g.size(2..=3) } else { g.pick(&[1, 1, size]) };
    let columns = g.extent(volume(left));
    let is_crossed = g.chance(40) && volume(left) < 1000;
    let batch = if is_crossed { batch.iter().map(crossed).collect() } else { g.partner(batch) };
    match g.below(12) {
        0 => vec![depth],
        1..5 => vec![depth, columns],
        _ => [&batch[..], &[depth, columns]].concat(),
    }
}

pub(super) fn matmul(op: Op, x: Value) -> Generated {
    let (g, is_alone) = (x.draft, x.is_blank());
    if g.chance(25) && !g.is_long() {
        // Batches that broadcast both ways, which arbitrary shapes seldom give.
        let batch = || (0..g.pick(&[1, 2, 2, 3])).map(|_| g.resizable(g.size(2..=3))).collect_vec();
        x.shape_or(|| [g.with_ones(&batch()), vec![g.size(1..=4), g.size(1..=5)]].concat())?;
    }
    let shape = x.prefer(SUMMABLE).ranked(1..=5)?;
    let mut other = right_shape(x, &shape);
    if shape.len() < 2 || g.chance(if is_alone { 75 } else { 92 }) {
        return Some(x.and(op, x.weights(&other)));
    }
    // The same product from the other side, which is how the columns get to be many.
    let rank = other.len();
    other[rank.saturating_sub(2)] = shape[shape.len() - 2];
    other.swap(rank.saturating_sub(2), rank - 1);
    Some(x.weights(&other).and(op, x))
}

pub(super) fn gemm(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let mut rows = x.prefer(SUMMABLE).ranked(if g.opset >= 29 { 1..=4 } else { 2..=2 })?;
    let (rank, columns) = (rows.len(), g.extent(volume(&rows)));
    let (flip_a, flip_b) = (g.chance(40), g.chance(50));
    if flip_a {
        rows.swap(rank.saturating_sub(2), rank - 1);
    }
    let depth = std::mem::replace(&mut rows[rank - 1], columns);
    let b = x.weights(&if flip_b { [columns, depth] } else { [depth, columns] });
    let c = (g.chance(75) || g.opset < 11).then(|| x.weights(&g.narrower(&rows)));
    let factor = || if x.dtype().is_float() { g.coefficient() } else { g.int(1..=3) as f32 };
    let node = g.node(op, [x, b]).input(c).maybe("alpha", factor()).maybe("beta", factor());
    Some(node.or_default("transA", flip_a, false).or_default("transB", flip_b, false).output())
}

pub(super) fn grouped(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(SUMMABLE).ranked(2..=2)?);
    let (groups, columns, flip) = (g.size(1..=4), g.extent(4 * volume(&shape)), g.chance(50));
    let weights = if flip { [groups, columns, shape[1]] } else { [groups, shape[1], columns] };
    let choices = Whole(0, groups as i64 - 1);
    let choices = g.leaf(Role::Peer, g.index_dtype(op, 2), &[shape[0], g.size(1..=3)], choices);
    let node = g.node(op, [x, x.weights(&weights), choices]).or_default("transB", flip, false);
    Some(node.input(g.sometimes(50, || x.weights(&[groups, columns]))).output())
}

/// An index of an equation, and its size.
type Label = (char, usize);

pub(super) fn einsum(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(SUMMABLE).ranked(1..=4)?);
    // Implicit outputs are sorted, which a shuffled alphabet puts to the test.
    let mut alphabet =
        g.shuffled(g.weighted(&[(9, "abcdijkm"), (1, "abijABIJ")]).chars()).into_iter();
    let ellipsis = g.sometimes(25, || g.size(0..=shape.len() - 1));
    let (batch, sizes) = shape.split_at(ellipsis.unwrap_or(0));

    let mut first: Vec<Label> = Vec::new();
    for &size in sizes {
        let diagonal = g.chance(35);
        let repeated = first.iter().copied().find(|label| diagonal && label.1 == size);
        first.push(repeated.or_else(|| Some((alphabet.next()?, size)))?);
    }
    let (mut terms, mut operands, mut work) = (vec![first], vec![x], volume(&shape));
    for _ in 0..g.pick(&[0, 1, 1, 1, 1, 2]) {
        let mut term = terms.concat().into_iter().unique().filter(|_| g.chance(55)).collect_vec();
        if g.chance(70) {
            term.push((alphabet.next()?, g.extent(8 * work)));
            work *= term[term.len() - 1].1;
        }
        let term = g.shuffled(term);
        let sizes = batch.iter().copied().chain(term.iter().map(|label| label.1)).collect_vec();
        ensure(!sizes.is_empty())?;
        operands.push(x.weights(&sizes));
        terms.push(term);
    }

    let dots = if ellipsis.is_some() { "..." } else { "" };
    let spell = |term: &Vec<Label>| {
        dots.chars().chain(term.iter().map(|label| label.0)).collect::<String>()
    };
    let gap = g.weighted(&[(5, ""), (1, " ")]);
    let mut equation = terms.iter().map(spell).join(&format!(",{gap}"));
    if g.chance(75) {
        let kept = g.shuffled(terms.concat().into_iter().unique().filter(|_| g.chance(60)));
        equation += &format!("{gap}->{gap}{}", spell(&kept));
    }
    Some(g.node(op, operands).with("equation", equation).output())
}

pub(super) fn determinant(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let batch: Vec<usize> = (0..g.size(0..=2)).map(|_| g.size(1..=3)).collect();
    if g.chance(70) || x.dtype().bits() < 32 {
        let n = g.size(1..=if x.dtype().bits() < 32 { 2 } else { 5 });
        let fills = [(5, Smooth), (4, Dyadic), (1, Sparse)];
        let shape = x.prefer(&fills).shape_or(|| [&batch[..], &[n, n]].concat())?;
        return matches!(shape[..], [.., rows, columns] if rows == columns).then(|| x.then(op));
    }
    // The bound on a large determinant is sharp only if the rows are nearly at right angles.
    let n = g.pick(&[8, 9, 16, 17, 27]);
    let peaks = g.shuffled(0..n);
    let entry = |at: usize| match peaks[at / n] == at % n {
        true => g.pick(&[1.0, -1.0, 1.5]),
        false => g.int(-8..=8) as f64 / 64.0,
    };
    Some(g.numbers(x.dtype(), &[n, n], &(0..n * n).map(entry).collect::<Vec<_>>()).then(op))
}
