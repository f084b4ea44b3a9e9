//! Control flow.

use itertools::Itertools;
use tensorproof_ir::{DType, Op, Tensor};

use super::data::SUMMABLE;
use crate::generate::draft::Fill::{Dyadic, Whole};
use crate::generate::draft::{Generated, Role, Value, ensure};

/// An `If` whose branches capture `x` and keep its shape.
pub(super) fn branch(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape = x.prefer(SUMMABLE).shape()?;
    let body = || {
        let y = match g.below(8) {
            0..3 => g.attempt(|| {
                let op = g.pick(&[Op::Add, Op::Sub, Op::Mul]);
                Some(x.either_way(op, x.peer(&g.narrower(&shape))))
            }),
            3..6 => x.apply_any(&[Op::Neg, Op::Relu, Op::Abs, Op::Clip, Op::CumSum, Op::Softmax]),
            6 if shape.len() < 3 => g.attempt(|| branch(op, x)),
            _ => None,
        };
        // A branch's result must be made inside it.
        y.or_else(|| Some(if g.chance(50) { x } else { x.peer(&shape) }.then(Op::Identity)))
    };
    let condition = g.leaf(Role::Peer, DType::Bool, g.pick(&[&[][..], &[], &[1]]), Dyadic);
    Some(g.node(op, [condition]).branch("then_branch", body)?.branch("else_branch", body)?.output())
}

/// Something of the shape of `x` that is made from it and `other`, exactly if their data is dyadic.
pub(super) fn update<'g>(x: Value<'g>, other: Value<'g>) -> Value<'g> {
    let g = x.draft;
    // Max broadcasts only from opset 8.
    let ops = &[Op::Add, Op::Add, Op::Sub, Op::Max][..if g.opset >= 8 { 4 } else { 3 }];
    let combined = g.attempt(|| Some(x.either_way(g.pick(ops), other)));
    combined.unwrap_or_else(|| x.then(Op::Identity)).perhaps(30, &[Op::Neg, Op::Relu, Op::Abs])
}

/// A `Loop` that counts or tests, whose states may grow, and which may stack what it yields.
pub(super) fn repeat(op: Op, x: Value) -> Generated {
    let (g, run) = (x.draft, x.draft.per_run());
    let shape = x.prefer(SUMMABLE).ranked(0..=3)?;
    let (yields, grows) = (g.pick(&[0, 1, 1, 2]), g.chance(25) && !shape.is_empty());
    let (collects, tests) = (g.chance(25) && g.opset >= 13, g.chance(45));
    // With no iteration, the shape of a stack is open.
    let may_skip = yields == 0 && !grows;
    let limit = (!tests || g.chance(60))
        .then(|| g.integers(DType::I64, &[], &[run.int(i64::from(!may_skip)..=5)]));
    let starts = !may_skip || run.chance(85);
    let condition = (tests || g.chance(70)).then(|| g.literal(Tensor::scalar(starts)));
    let mut initial = vec![x];
    initial.extend(grows.then(|| x.peer(&shape)));
    initial.extend(collects.then(|| g.node(Op::SequenceConstruct, [x]).giving(x.dtype()).output()));
    let node = initial
        .iter()
        .fold(g.node(op, []).input(limit).input(condition), |node, &it| node.input(it));

    let mut parameters = vec![g.parameter(DType::I64, &[]), g.parameter(DType::Bool, &[])];
    parameters.extend(initial.iter().map(|_| g.parameter(x.dtype(), &shape)));
    let (count, state, list) = (parameters[0], parameters[2], parameters[parameters.len() - 1]);
    if grows {
        parameters[3].unshaped();
    }
    if collects {
        list.container();
    }
    let body = || {
        let proceeds = match tests {
            true => count
                .cast(DType::F32)
                .and(Op::Less, g.numbers(DType::F32, &[], &[run.int(0..=4) as f64])),
            false => parameters[1].then(Op::Identity),
        };
        let other = if g.chance(35) { count.cast(x.dtype()) } else { x.peer(&g.narrower(&shape)) };
        let next = match g.chance(10) && shape.len() < 2 {
            true => branch(Op::If, update(state, other))?,
            false => update(state, other),
        };
        let mut results = vec![proceeds, next];
        results.extend(
            grows.then(|| g.node(Op::Concat, [parameters[3], next]).with("axis", 0).output()),
        );
        results.extend(collects.then(|| g.node(Op::SequenceInsert, [list, next]).output()));
        results.extend([update(next, x), count.then(Op::Identity)].into_iter().take(yields));
        Some(results)
    };
    let mut dtypes = vec![x.dtype(); initial.len()];
    dtypes.extend(&[x.dtype(), DType::I64][..yields]);
    let outputs = node.subgraph("body", &parameters, body)?.typed_outputs(&dtypes);
    if !collects {
        return Some(g.pick(&outputs));
    }
    let joined = g.node(Op::ConcatFromSequence, [outputs[initial.len() - 1].container()]);
    Some(joined.with("axis", 0).with("new_axis", true).giving(x.dtype()).output())
}

pub(super) fn scan(op: Op, x: Value) -> Generated {
    let (g, is_batched) = (x.draft, x.draft.opset < 9);
    let shape = x.prefer(SUMMABLE).ranked(1 + usize::from(is_batched)..=4)?;
    let (batch, whole) = shape.split_at(usize::from(is_batched));
    let axis = if is_batched { 0 } else { g.below(whole.len()) };
    ensure(whole[axis] <= 70 && batch.iter().all(|size| (1..=9).contains(size)))?;
    let entry = [&whole[..axis], &whole[axis + 1..]].concat();
    let (states, scanned) = (g.size(0..=2), g.size(1..=2));
    let yields = g.size(usize::from(states == 0)..=2);
    let limit = whole[axis] as i64;
    let lengths = (is_batched && g.chance(30))
        .then(|| g.leaf(Role::Peer, DType::I64, batch, Whole(limit.min(1), limit)));
    let initial = (0..states).map(|_| x.peer(&[batch, &entry].concat()));
    let operands = initial.chain([x]).chain((1..scanned).map(|_| x.peer(&shape))).collect_vec();
    let node = if is_batched { g.node(op, []).input(lengths) } else { g.node(op, []) };
    let node = operands.iter().fold(node, |node, &operand| node.input(operand));

    let flags = |count: usize| (0..count).map(|_| g.int(0..=1)).collect_vec();
    let places = (0..yields).map(|_| g.spell_axis(g.below(whole.len()), whole.len())).collect_vec();
    let axes = vec![g.spell_axis(axis, whole.len()); scanned];
    let mut node = node.with("num_scan_inputs", scanned as i64).or_default(
        "scan_input_axes",
        axes,
        vec![0; scanned],
    );
    node = node.maybe("directions", flags(scanned)).maybe("scan_input_directions", flags(scanned));
    if yields > 0 {
        node =
            node.maybe("scan_output_axes", places).maybe("scan_output_directions", flags(yields));
    }
    let parameters = operands.iter().map(|_| g.parameter(x.dtype(), &entry)).collect_vec();
    let result =
        |at: usize| update(parameters[at % parameters.len()], g.pick(&parameters[states..]));
    let node =
        node.subgraph("body", &parameters, || Some((0..states + yields).map(result).collect()))?;
    Some(g.pick(&node.outputs(states + yields)))
}
