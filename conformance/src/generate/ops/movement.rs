//! Ops that change a tensor's shape or move its elements.

use itertools::Itertools;
use tensorproof_ir::{DType, Op, Tensor};

use super::data::DISTINCT;
use crate::Source;
use crate::generate::draft::Fill::*;
use crate::generate::draft::{Generated, Role, Value, ensure, signed, volume};

pub(super) fn transpose(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let rank = x.prefer(DISTINCT).ranked(if g.chance(10) { 0..=6 } else { 2..=6 })?.len();
    Some(if g.chance(12) || rank == 0 { x.then(op) } else { transpose_by(x, &g.shuffled(0..rank)) })
}

pub(crate) fn transpose_by<'g>(x: Value<'g>, permutation: &[usize]) -> Value<'g> {
    x.draft.node(Op::Transpose, [x]).with("perm", signed(permutation)).output()
}

pub(super) fn reshape(op: Op, x: Value) -> Generated {
    let g = x.draft;
    // `allowzero` matters only if the tensor is empty.
    if g.chance(12) && x.is_blank() {
        x.shape_or(|| g.shuffled([g.shape(g.size(1..=2)), vec![0]].concat()));
    }
    let shape = x.prefer(DISTINCT).shape()?;
    let count: usize = shape.iter().product();
    let (rank, run) = (g.size(usize::from(count != 1)..=4), g.per_run());
    if count == 0 {
        let allow_zero = g.chance(70) && g.opset >= 14;
        let target = match allow_zero {
            // A runtime that copies sizes for the zeros fails on the first, and is wrong on the second.
            true if run.chance(40) => {
                run.shuffled((0..rank).map(|axis| axis as i64 * run.int(1..=2)))
            }
            true => shape
                .iter()
                .map(|&size| if size == 0 { 0 } else { run.pick(&[0, 0, size as i64, 2]) })
                .collect(),
            false => signed(&shape),
        };
        let node = g.node(op, [x]).list("shape", target).or_default("allowzero", allow_zero, false);
        return Some(node.output());
    }
    // Leading sizes are kept, so that 0 can stand for them. The rest are split anew.
    let kept = g.size(0..=shape.len().min(rank.saturating_sub(1)));
    let (mut target, mut rest) = (shape[..kept].to_vec(), volume(&shape[kept..]));
    for axis in kept..rank {
        let factors =
            (1..=rest.min(16)).filter(|&factor| rest.is_multiple_of(factor)).collect_vec();
        target.push(if axis + 1 == rank { rest } else { run.pick(&factors) });
        rest /= target[axis];
    }
    let allow_zero = g.chance(15) && g.opset >= 14;
    let mut target = signed(&target);
    target[..kept].iter_mut().filter(|_| run.chance(50) && !allow_zero).for_each(|size| *size = 0);
    if run.chance(55) && rank > 0 {
        target[run.pick(&[rank - 1, run.below(rank)])] = -1;
    }
    Some(g.node(op, [x]).list("shape", target).or_default("allowzero", allow_zero, false).output())
}

pub(crate) fn reshape_to<'g>(x: Value<'g>, shape: &[usize]) -> Value<'g> {
    x.draft.node(Op::Reshape, [x]).list("shape", signed(shape)).output()
}

pub(super) fn flatten(op: Op, x: Value) -> Generated {
    let (g, rank) = (x.draft, x.prefer(DISTINCT).ranked(1..=6)?.len());
    let axis = g.size(0..=rank);
    let node = g.node(op, [x]);
    let node = if axis == rank { node.with("axis", axis as i64) } else { node.axis(axis, rank, 1) };
    Some(node.output())
}

pub(super) fn squeeze(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let with_ones = || g.shuffled([g.shape(g.size(0..=3)), vec![1; g.size(1..=3)]].concat());
    let shape = x.prefer(DISTINCT).shape_or(with_ones)?;
    let axes = g.shuffled((0..shape.len()).filter(|&axis| shape[axis] == 1));
    if g.chance(20) {
        // Other sizes could give the result another rank.
        g.pinned.set(true);
        return Some(x.then(op));
    }
    let axes = axes.get(..g.size(1..=axes.len()))?;
    // ONNX's shape inference once took them to be in order.
    ensure(g.opset >= 11 || axes.is_sorted())?;
    Some(g.node(op, [x]).list("axes", g.spell_axes(axes, shape.len())).output())
}

pub(super) fn unsqueeze(_: Op, x: Value) -> Generated {
    let (g, added) = (x.draft, x.draft.pick(&[1, 1, 2, 2, 3]));
    let rank = x.prefer(DISTINCT).ranked(0..=6 - added)?.len() + added;
    Some(unsqueeze_at(x, g.spell_axes(&g.shuffled(0..rank)[..added], rank)))
}

pub(crate) fn unsqueeze_at(x: Value, axes: Vec<i64>) -> Value {
    x.draft.node(Op::Unsqueeze, [x]).list("axes", axes).output()
}

pub(super) fn concat(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(DISTINCT).ranked(1..=5)?);
    let axis = g.echoed_axes(shape.len()).map_or(g.below(shape.len()), |axes| axes[0]);
    let longest = if volume(&shape) / shape[axis].max(1) > 300 { 2 } else { 5000 };
    let part = |at| {
        let mut part = shape.clone();
        part[axis] = g.pick(&[0, 1, 1, 2, 3, 4, shape[axis], shape[axis]]).min(longest);
        if g.chance(12) || at == 0 { x } else { x.peer(&part) }
    };
    let count = g.weighted(&[
        (1, 1),
        (8, 2),
        (7, 3),
        (3, 4),
        (usize::from(volume(&shape) < 200), g.size(5..=18)),
        (usize::from(volume(&shape) < 20), g.size(19..=70)),
    ]);
    let parts = g.shuffled((0..count).map(part));
    Some(g.node(op, parts).with("axis", g.spell_axis(axis, shape.len())).output())
}

pub(super) fn split(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(DISTINCT).ranked(1..=5)?);
    let axis = g.busy_axis(&shape);
    let size = shape[axis];
    let count = g.pick(&[1, 2, 2, 2, 3, 3, 4, 5, g.size(6..=36).min(size.max(2))]);
    let node = g.node(op, [x]).axis(axis, shape.len(), 0);
    // From opset 18 the last part may be short, but not empty.
    let is_even = size > 0 && size.is_multiple_of(count);
    let node = match g.chance(60) {
        true if g.opset >= 18 && size.div_ceil(count) * (count - 1) < size => {
            node.with("num_outputs", count as i64)
        }
        true if g.opset < 18 && is_even => node,
        _ => {
            let run = g.per_run();
            let cuts = (1..count).map(|_| run.size(0..=size)).chain([0, size]).sorted();
            let sizes = cuts.tuple_windows().map(|(start, end)| (end - start) as i64);
            node.list("split", sizes.collect_vec())
        }
    };
    Some(g.pick(&node.outputs(count)))
}

pub(super) fn slice(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(DISTINCT).ranked(1..=5)?);
    let mut axes = g.axes(shape.len());
    let is_implicit = g.chance(15);
    if is_implicit {
        axes = (0..shape.len()).collect();
    }
    let (has_steps, run) = (g.chance(80) && g.opset >= 10, g.per_run());
    // Exporters write out steps of 1.
    let may_stride = has_steps && g.chance(80);
    let ranges =
        axes.iter().map(|&axis| slice_range(&run, shape[axis] as i64, may_stride)).collect_vec();
    let column = |at: usize| Some(ranges.iter().map(|range| range[at]).collect());
    let dtype = g.index_dtype(op, 1);
    let node =
        g.node(op, [x]).typed_list("starts", dtype, column(0)).typed_list("ends", dtype, column(1));
    let node =
        node.typed_list("axes", dtype, (!is_implicit).then(|| g.spell_axes(&axes, shape.len())));
    Some(node.typed_list("steps", dtype, column(2).filter(|_| has_steps)).output())
}

/// A start, end and step along an axis of `size`.
pub(crate) fn slice_range(run: &Source, size: i64, has_step: bool) -> [i64; 3] {
    let step =
        if has_step { run.pick(&[1, 1, 2, 2, 3, -1, -1, -1, -2, -2, -3, size + 1]) } else { 1 };
    if has_step && run.chance(8) {
        return extreme_range(run, size);
    }
    let low = run.int(0..=size / 2);
    let high = run.int((low + 1).min(size)..=size);
    let (start, end) = if step > 0 { (low, high) } else { (high - 1, low - 1) };
    // Some exporters write these for "no limit", and a cut to 32 bits makes them small.
    let far = run.pick(&[i32::MAX.into(), 1 << 31, 1 << 32, 10_000_000_000]);
    let before = [-size - 1, -size - 3, i64::MIN, -i64::MAX, -far];
    let after = [size, size + 2, i64::MAX, i64::MAX, far];
    let spell = |index: i64, outside: [i64; 5]| match run.below(10) {
        0..3 => run.pick(&outside),
        _ if index < 0 => -size - 1,
        3..6 if index < size => index - size,
        _ => index,
    };
    // With a negative step, the text and NumPy disagree on a start that is before the front.
    match (step > 0, run.chance(6)) {
        (true, false) => [spell(start, before), spell(end, after), step],
        (true, true) => [spell(end, after), spell(start, before), step],
        (false, false) => [spell(start.max(0), after), spell(end, before), step],
        (false, true) => [spell(low, after), spell(high, after), step],
    }
}

/// A start, end and step that are each at an edge of the axis or of their type, with either sign.
fn extreme_range(run: &Source, size: i64) -> [i64; 3] {
    let edges = [0, 1, -1, size - 1, size, -size, i32::MAX.into(), i64::MAX, -size - 1, i64::MIN];
    let step = run.pick(&[1, -1, -1, 2, -2, size + 1, -size - 1, i64::MAX, i64::MIN]);
    // The last two are before the front, where the text and NumPy disagree on a backward start.
    let starts = &edges[..edges.len() - if step < 0 { 2 } else { 0 }];
    [run.pick(starts), run.pick(&edges), step]
}

/// The elements from `start` to `end` along `axis`.
pub(crate) fn slice_of(x: Value, axis: usize, [start, end, step]: [i64; 3]) -> Value {
    let node = x.draft.node(Op::Slice, [x]).list("starts", vec![start]).list("ends", vec![end]);
    let is_spelled = x.draft.chance(50) && x.draft.opset >= 10 || step != 1;
    node.list("axes", vec![axis as i64]).list("steps", is_spelled.then(|| vec![step])).output()
}

pub(super) fn pad(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(DISTINCT).ranked(1..=5)?);
    let modes = ["constant", "constant", "reflect", "reflect", "edge", "wrap"];
    let mode = g.pick(&modes[..if g.opset >= 19 { 6 } else { 5 }]);
    ensure(mode == "constant" || !shape.contains(&0))?;
    let mut padded = g.axes(shape.len());
    let is_wide = g.chance(15);
    if is_wide {
        padded = Vec::from_iter(shape.iter().position_max());
    }
    let names_axes = g.chance(35) && g.opset >= 18;
    let axes = if names_axes { padded.clone() } else { (0..shape.len()).collect() };
    let (crops, run) = (g.chance(25), g.per_run());
    let amounts = |&axis: &usize| {
        let size = shape[axis] as i64;
        let most = match mode {
            _ if !padded.contains(&axis) => return (0, 0),
            "reflect" => size - 1,
            "wrap" => size,
            _ if is_wide => size.max(12),
            _ => 3,
        };
        let affordable = match is_wide {
            _ if volume(&shape) > 200 * shape[axis] => 1,
            true => 40,
            false => 4,
        };
        let most = most.min(affordable);
        let (grow, crop) =
            (|| run.int(0..=most).max(run.int(0..=most)), || -run.int(0..=(size - 1).max(0) / 2));
        // Only with a constant is it all one whether an axis is cropped first or padded first.
        match run.below(if mode == "constant" { 4 } else { 2 }) {
            1 if crops => (crop(), crop()),
            2 if crops => (crop(), grow()),
            3 if crops => (grow(), crop()),
            _ => (grow(), grow()),
        }
    };
    let (before, after): (Vec<i64>, Vec<i64>) = axes.iter().map(amounts).unzip();
    let node =
        g.node(op, [x]).list("pads", [before, after].concat()).or_default("mode", mode, "constant");
    // ONNX's shape inference fails on axes of int32.
    let dtype = if g.standard_only { DType::I64 } else { g.index_dtype(op, 3) };
    let has_value = g.chance(if mode == "constant" { 65 } else { 10 });
    let node = match g.opset {
        ..11 => node.given("value", has_value.then(|| g.coefficient())),
        _ => node.input(has_value.then(|| g.leaf(Role::Weight, x.dtype(), &[], x.fill()))),
    };
    let node = node.typed_list("axes", dtype, names_axes.then(|| g.spell_axes(&axes, shape.len())));
    Some(node.output())
}

/// Pads in `mode`, or with `value`.
pub(crate) fn pad_with<'g>(
    x: Value<'g>,
    pads: Vec<i64>,
    mode: &str,
    value: Option<f64>,
) -> Value<'g> {
    let node = x.draft.node(Op::Pad, [x]).list("pads", pads).or_default("mode", mode, "constant");
    match x.draft.opset {
        ..11 => node.given("value", value.map(|value| value as f32)).output(),
        _ => node.input(value.map(|value| x.scalar(value))).output(),
    }
}

pub(super) fn expand(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape = x.prefer(DISTINCT).shape_or(|| g.with_ones(&g.shape(g.size(0..=4))))?;
    // An Expand that only adds axes looks like one that does nothing.
    if g.chance(12) {
        let target = [vec![1; g.size(1..=2)], shape].concat();
        return Some(g.node(op, [x]).list("shape", signed(&target)).output());
    }
    let (mut target, run) = (g.partner(&shape), g.per_run());
    let (rank, mut work) = (target.len(), 24 * volume(&shape));
    for (axis, size) in target.iter_mut().enumerate() {
        let (grows, large) = (g.chance(70), g.extent(work));
        if grows && (axis + shape.len()).checked_sub(rank).is_none_or(|axis| shape[axis] == 1) {
            *size = run.weighted(&[(12, large), (3, 2), (1, 0)]);
            work *= large;
        }
    }
    Some(g.node(op, [x]).list("shape", signed(&target)).output())
}

pub(super) fn tile(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(DISTINCT).ranked(1..=4)?);
    let (run, mut count) = (g.per_run(), volume(&shape));
    let repeat = |_| {
        let (several, many) = (run.size(4..=9), run.size(10..=40));
        let repeats = run.weighted(&[(12, 1), (12, 2), (6, 3), (1, 0), (3, several), (1, many)]);
        let repeats = if count * repeats > 6000 { 1 } else { repeats };
        count *= repeats.max(1);
        repeats as i64
    };
    Some(g.node(op, [x]).list("repeats", shape.iter().map(repeat).collect_vec()).output())
}

pub(super) fn triangle(op: Op, x: Value) -> Generated {
    let (g, run) = (x.draft, x.draft.per_run());
    x.prefer(DISTINCT).ranked(2..=4)?;
    let diagonal = run.weighted(&[(18, run.int(-3..=3)), (3, run.int(-40..=40)), (1, far(&run))]);
    let diagonal = g.sometimes(80, || g.integers(DType::I64, &[], &[diagonal]));
    Some(g.node(op, [x]).input(diagonal).flag("upper").output())
}

pub(super) fn blocks(op: Op, x: Value) -> Generated {
    let (g, block) = (x.draft, x.draft.pick(&[2, 2, 2, 3, 3, 4, 1]));
    let factors =
        if op == Op::DepthToSpace { [1, block * block, 1, 1] } else { [1, 1, block, block] };
    let shape = x
        .prefer(DISTINCT)
        .shape_or(|| factors.map(|factor| factor * g.resizable(g.size(1..=3))).into())?;
    ensure(shape.len() == 4 && shape.iter().zip(factors).all(|(size, factor)| size % factor == 0))?;
    let node = g.node(op, [x]).with("blocksize", block as i64);
    Some(node.maybe("mode", g.pick(&["CRD", "CRD", "DCR"])).output())
}

pub(super) fn center_crop(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(DISTINCT).occupied(1..=4)?);
    let named = g.sometimes(50, || g.axes(shape.len()));
    let axes = named.clone().unwrap_or((0..shape.len()).collect());
    let sizes = axes.iter().map(|&axis| (shape[axis] as i64 + g.int(-3..=3)).max(1)).collect();
    let node = g.node(op, [x]).typed_list("shape", g.index_dtype(op, 1), Some(sizes));
    Some(node.given("axes", named.map(|axes| g.spell_axes(&axes, shape.len()))).output())
}

pub(super) fn reverse_sequence(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(DISTINCT).occupied(2..=4)?);
    let (batch, time) = g.pick(&[(1, 0), (0, 1)]);
    let lengths = g.leaf(Role::Peer, DType::I64, &[shape[batch]], Whole(1, shape[time] as i64));
    let node = g.node(op, [x, lengths]).or_default("batch_axis", batch as i64, 1);
    Some(node.or_default("time_axis", time as i64, 0).output())
}

pub(super) fn dropout(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let node = g.node(op, [x.prefer(DISTINCT)]);
    if g.opset < 12 {
        // Before opset 12 the mask is not defined outside training.
        return Some(node.maybe("ratio", 0.25).output());
    }
    // Training is deterministic only when nothing is dropped.
    let training = g.sometimes(50, || g.chance(30));
    let ratio = if training == Some(true) { Some(0.0) } else { g.sometimes(60, || 0.25) };
    let node = node.input(ratio.map(|ratio| g.numbers(DType::F32, &[], &[ratio])));
    Some(node.input(training.map(|flag| g.literal(Tensor::scalar(flag)))).outputs(g.size(1..=2))[0])
}

pub(super) fn shape(op: Op, x: Value) -> Generated {
    let (g, rank) = (x.draft, x.draft.int(1..=5));
    let edge = || g.weighted(&[(9, g.int(-rank - 1..=rank + 1)), (1, far(g))]);
    Some(g.node(op, [x]).maybe("start", edge()).maybe("end", edge()).output())
}

/// An index that is past any size, and that a cut to 32 bits or a careless sum would bring back.
fn far(source: &Source) -> i64 {
    source.pick(&[1 << 32, -(1 << 32), i64::MAX, i64::MIN])
}
