//! Sums so long that dense data would allow anything. Each case is run as a [probe](crate::probe).

use itertools::Itertools;
use tensorproof_ir::{DType, Op};

use super::draft::{Draft, EXPORTED, Fill, Generated, Role, Value};
use super::{Entry, Source};
use crate::Case;
use crate::probe::{self, Gauge};

pub(super) const ALL: &[Entry] = &[
    ("probe/product", 3, 7, product),
    ("probe/convolution", 2, 7, convolution),
    ("probe/reduction", 2, 7, reduction),
    ("probe/softmax", 1, 7, softmax),
    ("probe/normalization", 1, 17, normalization),
    ("probe/attention", 1, 23, attention),
];

/// The runs of a probe that a case keeps. Other cases start their sweeps elsewhere.
const RUNS: usize = 2;

/// One of the probes of `case`, if it has any.
pub(super) fn probed(case: &Case, source: &Source) -> Option<Case> {
    let types = case.leaves(0).map(|(name, it)| (name.clone(), it.ty().clone())).collect();
    let probes = probe::of_sums(case, &types, source, 0)?.into_iter();
    // The legal bounds of a dense sum are what probes are there to avoid.
    let probes = probes.filter(|it| it.gauge != Some(Gauge::Accumulator)).collect_vec();
    let Case { model, runs } = source.shuffled(probes).pop()?.case;
    Some(Case { model, runs: source.shuffled(runs).into_iter().take(RUNS).collect() })
}

/// A length past the blocks that sums are cut into.
fn long(g: &Draft) -> usize {
    g.pick(&[256, 384, 512, 768, 1024, 2048, 4096]) + g.pick(&[0, 0, 1, 7, 33])
}

fn input<'g>(g: &'g Draft, shape: &[usize]) -> Value<'g> {
    g.constancy.set(EXPORTED);
    let dtype = g.weighted(&[(4, DType::F16), (2, DType::BF16), (2, DType::F32)]);
    g.leaf(Role::Data, dtype, shape, Fill::Dyadic)
}

/// Weights that use every bit of their type, so that a kernel which narrows them shows.
fn weights<'g>(x: Value<'g>, shape: &[usize]) -> Value<'g> {
    x.filled(shape, Fill::Smooth)
}

fn product(g: &Draft) -> Generated<'_> {
    let [rows, depth, columns] = [g.pick(&[1, 1, 2, 5, 8, 17]), long(g), g.pick(&[1, 3, 8, 17])];
    let x = input(g, &[rows, depth]);
    Some(match g.below(3) {
        0 => x.and(Op::MatMul, weights(x, &[depth, columns])),
        1 => x.and(Op::MatMul, x.peer(&[depth, columns])),
        _ => {
            let operands = [x, weights(x, &[columns, depth]), weights(x, &[columns])];
            g.node(Op::Gemm, operands).with("transB", true).output()
        }
    })
}

fn convolution(g: &Draft) -> Generated<'_> {
    let (kernel, spatial) = g.pick(&[(1, 2), (3, 2), (3, 1), (7, 1), (5, 2)]);
    let (channels, filters) = (long(g) / usize::pow(kernel, spatial as u32), g.pick(&[1, 4, 9]));
    let x = input(g, &[vec![1, channels], vec![kernel + g.size(0..=2); spatial]].concat());
    let w = weights(x, &[vec![filters, channels], vec![kernel; spatial]].concat());
    let pads = g.sometimes(50, || vec![i64::from(kernel > 1); 2 * spatial]);
    let bias = g.sometimes(50, || weights(x, &[filters]));
    Some(g.node(Op::Conv, [x, w]).input(bias).given("pads", pads).output())
}

/// Lanes along the last axis or across it, and that axis.
fn lanes(g: &Draft) -> (Value<'_>, i64) {
    let (count, length) = (g.pick(&[1, 2, 5]), long(g));
    if g.chance(70) { (input(g, &[count, length]), 1) } else { (input(g, &[length, count]), 0) }
}

fn reduction(g: &Draft) -> Generated<'_> {
    use Op::*;
    let (x, axis) = lanes(g);
    let op = g.pick(&[ReduceSum, ReduceMean, ReduceMean, ReduceL1, ReduceL2, ReduceSumSquare]);
    Some(g.node(op, [x]).list("axes", vec![axis]).output())
}

fn softmax(g: &Draft) -> Generated<'_> {
    let (x, axis) = lanes(g);
    Some(g.node(g.pick(&[Op::Softmax, Op::LogSoftmax]), [x]).with("axis", axis).output())
}

fn normalization(g: &Draft) -> Generated<'_> {
    let length = long(g);
    let x = input(g, &[g.pick(&[1, 2, 3]), length]);
    let op = g.pick(&[Op::LayerNormalization, Op::RMSNormalization]);
    let node = g.node(op, [x, weights(x, &[length])]);
    Some(node.maybe("epsilon", g.pick(&[1e-12f32, 1e-6, 1e-3])).output())
}

fn attention(g: &Draft) -> Generated<'_> {
    let (keys, size) = (long(g) / 4, g.pick(&[4, 8, 16]));
    let q = input(g, &[1, 1, g.pick(&[1, 2, 4]), size]);
    let fed = || g.leaf(Role::Data, q.dtype(), &[1, 1, keys, size], Fill::Dyadic);
    Some(g.node(Op::Attention, [q, fed(), fed()]).output())
}
