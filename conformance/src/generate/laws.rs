//! Graphs on which two configurations of the engine must give the same bits.

use tensorproof_ir::Op;

use super::draft::{Draft, FOLDABLE, Generated, Scale, ensure};
use super::kernels::{large_product, three_by_three, winograd};
use super::patterns::{self, grow};
use super::{Entry, Pattern};
use crate::case::Law;

pub(super) const ALL: &[(Law, Entry)] = &[
    (Law::SameAsUnfolded, ("fold/same-as-unfolded", 10, 7, foldable)),
    (Law::SameAsUnfused, ("fuse/same-as-unfused", 10, 7, any_graph)),
    (Law::SameAsFreshPlan, ("plan/same-as-fresh", 6, 7, any_graph)),
    (Law::SameOnAnyThreadCount, ("threads/same-on-any-count", 30, 7, divisible)),
];

/// Work that threads share. Most is small, and shows whether tasks are cut between lines.
fn divisible(g: &Draft) -> Generated<'_> {
    use Op::*;
    #[rustfmt::skip]
    const OPS: &[Op] = &[
        CumSum, CumSum, TopK, ArgMax, ReduceSum, Softmax, LayerNormalization, Resize, Gather,
        ScatterElements, NonZero, Concat,
    ];
    if g.chance(6) {
        return g.pick::<Pattern>(&[large_product, three_by_three, winograd])(g);
    }
    let x = g.blank(g.float());
    if g.chance(97) {
        x.shape_or(|| vec![g.size(3..=9), g.size(3..=9), g.size(3..=9)])?;
    } else {
        g.scale.set(Scale::Long);
    }
    x.apply_any(OPS)
}

fn foldable(g: &Draft) -> Generated<'_> {
    g.constancy.set(FOLDABLE);
    let y = grow(g, g.size(2..=6))?;
    // From this depth on a product's kernel, and so the order of its sums, depends on its operands'
    // layouts, which folding changes. The engine promises only an allowed result there.
    ensure(g.longest_axis(&[Op::Einsum, Op::Gemm, Op::MatMul]) < 32)?;
    Some(y)
}

fn any_graph(g: &Draft) -> Generated<'_> {
    let known = patterns::all().filter(|(_, _, since, _)| *since <= g.opset);
    let patterns: Vec<_> = known.map(|&(_, weight, _, pattern)| (weight, pattern)).collect();
    g.weighted(&patterns)(g)
}
