//! Softmax, losses and normalisation.

use tensorproof_ir::{DType, Op};

use super::data::{LOGITS, ordered};
use crate::generate::draft::Fill::{self, *};
use crate::generate::draft::{Draft, Generated, Role, Value, ensure, signed, volume};

/// Data that shows a misplaced epsilon, a cancelling variance or a wrong count.
pub(super) const SPREAD: &[(usize, Fill)] =
    &[(8, Smooth), (4, Dyadic), (3, Small), (2, Offset), (1, Quarters)];

pub(super) fn epsilon(g: &Draft) -> f32 {
    g.pick(&[1e-3, 1e-2, 0.1, 0.25, 1.0, 1e-6, 1e-12])
}

pub(super) fn softmax(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape = x.prefer(if op == Op::Hardmax { ordered(x) } else { LOGITS }).ranked(1..=5)?;
    let default = if g.opset < 13 { 1 } else { -1 };
    Some(g.node(op, [x]).axis(g.busy_axis(&shape), shape.len(), default).output())
}

pub(super) fn loss(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape = x.prefer(&[(3, Smooth), (3, Dyadic), (1, Offset)]).occupied(2..=4)?;
    let classes = shape[1] as i64;
    let ignored = g.sometimes(50, || g.pick(&[-1, 0, classes - 1, classes]));
    let labels = Whole(ignored.unwrap_or(0).min(0), ignored.unwrap_or(0).max(classes - 1));
    let labels =
        g.leaf(Role::Peer, g.index_dtype(op, 1), &[&shape[..1], &shape[2..]].concat(), labels);
    let node =
        g.node(op, [x, labels]).input(g.sometimes(50, || x.filled(&shape[1..2], PowersOfTwo)));
    let node =
        node.given("ignore_index", ignored).maybe("reduction", g.pick(&["none", "sum", "mean"]));
    Some(node.some_outputs(&[true, true][..g.size(1..=g.schema(op)?.outputs.len())])[0])
}

pub(super) fn batch(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let is_alone = x.is_blank();
    let shape = x.prefer(SPREAD).occupied(2..=5)?;
    let channels = &shape[1..2];
    let mut dtype = x.dtype();
    if g.chance(20) && g.opset >= 15 && dtype.bits() == 16 {
        dtype = DType::F32;
    }
    let statistic = |fill| g.leaf(Role::Weight, dtype, channels, fill);
    let kind = g.pick(&[Dyadic, Smooth]);
    let variance =
        g.pick(&[PowersOfTwo, Within(0.1, 4.0), Within(0.1, 4.0), Within(0.0, 1e-3), Whole(0, 2)]);
    let operands = [x, statistic(kind), statistic(kind), statistic(kind), statistic(variance)];
    let node = g.node(op, operands).maybe("epsilon", epsilon(g).max(1e-6));
    if g.chance(15) && g.opset >= 14 && is_alone {
        return Some(node.with("training_mode", 1).maybe("momentum", 0.75).outputs(3)[0]);
    }
    Some(node.given("momentum", g.sometimes(15, || 0.5)).output())
}

pub(super) fn layer(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(SPREAD).occupied(1..=5)?);
    let rank = shape.len();
    let axis = if g.chance(45) { rank - 1 } else { g.below(rank) };
    let affine = || match g.below(10) {
        0 => x.weights(&g.narrower(&shape[axis..])),
        1 if op == Op::LayerNormalization => x.weights(&g.narrower(&shape)),
        _ => x.weights(&shape[axis..]),
    };
    let node = g.node(op, [x, affine()]).axis(axis, rank, -1).maybe("epsilon", epsilon(g));
    let node = node.given("stash_type", g.sometimes(10, || 1));
    if op == Op::RMSNormalization {
        return Some(node.output());
    }
    let wanted = [true, g.chance(20), g.chance(20)];
    if op == Op::SimplifiedLayerNormalization {
        return Some(node.giving(DType::F32).some_outputs(&wanted[..2])[0]);
    }
    Some(node.input(g.sometimes(65, affine)).giving(DType::F32).some_outputs(&wanted)[0])
}

pub(super) fn group(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(SPREAD).image()?);
    ensure(shape[0] > 0)?;
    let groups = (op == Op::GroupNormalization).then(|| g.divisor(shape[1]));
    let affine = [groups.filter(|_| g.opset < 21).unwrap_or(shape[1])];
    let node = g.node(op, [x, x.weights(&affine), x.weights(&affine)]).maybe("epsilon", epsilon(g));
    Some(node.given("num_groups", groups.map(|groups| groups as i64)).output())
}

pub(super) fn local_response(op: Op, x: Value) -> Generated {
    let g = x.draft;
    x.prefer(&[(2, Smooth), (1, Quarters)]).image()?;
    let node = g.node(op, [x]).with("size", g.pick(&[1, 2, 3, 3, 4, 5, 5, 7]));
    let node =
        node.maybe("alpha", g.pick(&[0.5, 2.0, 0.01])).maybe("beta", g.pick(&[0.5, 1.0, 0.25]));
    Some(node.maybe("bias", g.pick(&[0.5, 2.0])).output())
}

pub(super) fn unit_length(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape = x.prefer(&[(4, Smooth), (2, Dyadic), (1, Small), (1, Sparse)]).occupied(1..=4)?;
    let node = g.node(op, [x]).axis(g.busy_axis(&shape), shape.len(), -1).maybe("p", g.int(1..=2));
    Some(node.output())
}

pub(super) fn mean_variance(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(&[(2, Smooth), (1, Dyadic)]).occupied(1..=4)?);
    let axes = if shape.len() == 4 && g.chance(50) { vec![0, 2, 3] } else { g.axes(shape.len()) };
    ensure(volume(&axes.iter().map(|&axis| shape[axis]).collect::<Vec<_>>()) > 2)?;
    // ONNX's checker expands the op into a function that needs f32 and explicit axes.
    ensure(!g.standard_only || x.dtype() == DType::F32)?;
    let default = if g.standard_only { Vec::new() } else { vec![0, 2, 3] };
    let node = g.node(op, [x]).or_default("axes", signed(&axes), default);
    Some(node.maybe("epsilon", epsilon(g)).output())
}
