//! Graphs of arbitrary ops, in which values branch and meet again.

use tensorproof_ir::DType;
use tensorproof_ir::Op::{self, *};

use super::{NUMBERS, TAME};
use crate::generate::Entry;
use crate::generate::draft::Fill::Dyadic;
use crate::generate::draft::{Draft, Generated, Value, ensure, volume};

pub(super) const ALL: &[Entry] = &[
    ("graph/random", 50, 7, |g| grow(g, g.size(3..=7))),
    ("graph/elementwise", 12, 7, elementwise),
    ("graph/views", 10, 7, views),
];

/// Element-wise ops that keep small dyadic data exact.
const EXACT: &[Op] =
    &[Add, Add, Sub, Mul, Mul, Neg, Abs, Relu, Relu, Clip, Max, Min, Where, Floor, Sign, Sum];
/// Element-wise ops that are finite everywhere, or nearly.
const SMOOTH: &[Op] =
    &[Sigmoid, Tanh, LeakyRelu, Erf, Elu, Softplus, Sin, HardSigmoid, Gelu, Softsign];
const VIEWS: &[Op] = &[
    Transpose, Transpose, Reshape, Slice, Slice, Unsqueeze, Squeeze, Flatten, Expand, Concat,
    Split, Identity, Gather, Pad, Tile,
];
#[rustfmt::skip]
const HEAVY: &[Op] = &[
    MatMul, MatMul, Gemm, Conv, Conv, MaxPool, AveragePool, ReduceSum, ReduceSum, ReduceMean,
    ReduceMax, Softmax, LayerNormalization, BatchNormalization, CumSum, ArgMax, Cast, Cast, Greater,
    TopK, Resize, If, Trilu, GatherElements, ScatterElements, GlobalAveragePool, Einsum, ScatterND,
];

/// A graph of about `nodes` nodes of any kind.
pub(crate) fn grow(g: &Draft, nodes: usize) -> Generated<'_> {
    let x = g.blank(g.dtype(&NUMBERS)).prefer(TAME);
    walk(x, nodes, &[(5, EXACT), (1, SMOOTH), (5, VIEWS), (6, HEAVY)])
}

/// Long enough to exhaust a fused kernel's registers and to reuse buffers.
fn elementwise(g: &Draft) -> Generated<'_> {
    walk(g.blank(g.dtype(&NUMBERS)).prefer(TAME), g.size(3..=12), &[(8, EXACT), (1, SMOOTH)])
}

/// Views share memory with their source, which an op done in place must not overwrite.
fn views(g: &Draft) -> Generated<'_> {
    walk(
        g.blank(g.dtype(&NUMBERS)).prefer(&[(1, Dyadic)]),
        g.size(3..=8),
        &[(2, VIEWS), (1, EXACT)],
    )
}

fn walk<'g>(x: Value<'g>, nodes: usize, kinds: &[(usize, &[Op])]) -> Generated<'g> {
    let g = x.draft;
    g.economize();
    g.perhaps_mutate();
    // Each value, and whether a later node uses it.
    let mut values = vec![(x, false)];
    for _ in 0..nodes {
        let at = if g.chance(70) { values.len() - 1 } else { g.below(values.len()) };
        let (x, partner) = (values[at].0, g.below(values.len()));
        let joined = g.sometimes(35, || g.attempt(|| join(x, values[partner].0))).flatten();
        let Some(y) = joined.or_else(|| x.apply_any(g.weighted(kinds))) else { continue };
        let shape = y.shape()?;
        ensure(volume(&shape) <= 20_000 || values.len() == 1)?;
        values[at].1 = true;
        values[partner].1 |= joined.is_some();
        values.push((y, false));
    }
    let (last, rest) = values[1..].split_last()?;
    rest.iter().filter(|(_, is_used)| !is_used).for_each(|(value, _)| value.expose());
    Some(last.0)
}

/// Combines two values of the graph, if their shapes allow it.
fn join<'g>(x: Value<'g>, y: Value<'g>) -> Generated<'g> {
    ensure(!x.is_blank() && x.dtype() == y.dtype() && x.dtype() != DType::Bool)?;
    let (left, right) = (x.shape()?, y.shape()?);
    let fits = |(a, b): (&usize, &usize)| a == b || *a == 1 || *b == 1;
    ensure(left.iter().rev().zip(right.iter().rev()).all(fits))?;
    ensure(left == right || volume(&left).min(volume(&right)) < 16)?;
    Some(x.either_way(x.draft.pick(&[Add, Add, Sub, Sub, Mul]), y))
}
