//! PopLibs' general convolution, and PopART's multi-convolution.

use itertools::Itertools;
use tensorproof_ir::{DType, Op};

use super::data::SUMMABLE;
use super::graphcore::{FLOAT8, log2_scale};
use crate::generate::draft::{
    Draft, Fill, Generated, Pending, Role, Value, ensure, signed, volume,
};

/// What is done to a tensor along one axis. The step is a dilation, or an output's stride.
#[derive(Clone, Copy)]
struct Transform {
    truncation: [usize; 2],
    step: usize,
    padding: [usize; 2],
    flip: bool,
}

impl Transform {
    /// A transform of `size` elements, each of whose parts is used `percent` times in a hundred.
    fn any(g: &Draft, size: usize, percent: usize) -> Transform {
        let amount = |most: usize| if g.chance(percent) { g.size(0..=most) } else { 0 };
        // Truncating everything is legal, but tests little.
        let spare = if g.chance(2) { size } else { size / 2 };
        let lower = amount(spare.min(3));
        Transform {
            truncation: [lower, amount((spare - lower).min(3))],
            step: 1 + amount(2),
            padding: [amount(3), amount(3)],
            flip: g.chance(percent / 2),
        }
    }

    /// What `size` comes to once it is truncated, dilated and padded.
    fn spread(&self, size: usize) -> usize {
        let kept = size - self.truncation[0] - self.truncation[1];
        (kept * self.step).saturating_sub(self.step - 1) + self.padding[0] + self.padding[1]
    }
}

/// The transforms of the input, the kernel and the output, and the kernel's size.
struct Axis {
    transforms: [Transform; 3],
    kernel: usize,
}

impl Axis {
    /// Any that is valid for an input of `size`. An `ordinary` one has only what MultiConv spells.
    fn any(g: &Draft, size: usize, percent: usize, ordinary: bool) -> Axis {
        let kernel = g.weighted(&[(6, 1), (9, 2), (12, 3), (3, g.size(4..=5)), (1, 0)]);
        let kernel = kernel.max(ordinary.into());
        let any = |size| match Transform::any(g, size, percent) {
            transform if ordinary => Transform { truncation: [0; 2], flip: false, ..transform },
            transform => transform,
        };
        let (mut input, mut weights) = (any(size), any(kernel));
        if ordinary {
            weights.padding = [0; 2];
        }
        weights.padding[1] += usize::from(weights.spread(kernel) == 0);
        let span = weights.spread(kernel);
        input.padding[g.below(2)] += span.saturating_sub(input.spread(size));
        Axis { transforms: [input, weights, any(input.spread(size) - span + 1)], kernel }
    }

    fn all(g: &Draft, field: &[usize], ordinary: bool) -> Vec<Axis> {
        let percent = g.pick(&[10, 25, 25, 60, 90]) / if field.len() > 2 { 2 } else { 1 };
        field.iter().map(|&size| Axis::any(g, size, percent, ordinary)).collect()
    }
}

/// `[groups, out_channels, in_channels, kernel..]` for an input of `shape`.
fn weights_shape(g: &Draft, shape: &[usize], axes: &[Axis]) -> Vec<usize> {
    let kernel = axes.iter().map(|axis| axis.kernel).collect_vec();
    let groups = g.weighted(&[(5, 1), (4, g.divisor(shape[1])), (2, shape[1])]);
    let filters = g.extent(volume(shape) * volume(&kernel) * 4);
    [&[groups, filters, shape[1].checked_div(groups).unwrap_or(2)], &kernel[..]].concat()
}

/// Float8 weights may be in another format than `x`.
fn weights<'g>(x: Value<'g>, shape: &[usize]) -> Value<'g> {
    let g = x.draft;
    match x.dtype().is_float8() {
        true => g.leaf(Role::Weight, g.pick(&FLOAT8), shape, g.pick(&[Fill::Dyadic, Fill::Smooth])),
        false => x.weights(shape),
    }
}

fn usual_result(x: Value) -> DType {
    if x.dtype().is_float8() { DType::F16 } else { x.dtype() }
}

pub(super) fn general(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape = x.prefer(SUMMABLE).shape_or(|| {
        let mut shape = match g.weighted(&[(1, 0), (6, 1), (8, 2), (2, 3)]) {
            0 => g.shape(2),
            rank => g.image(rank),
        };
        if let Some(axis) = g.sometimes(3, || g.below(shape.len())) {
            shape[axis] = 0;
        }
        shape
    })?;
    ensure((2..=5).contains(&shape.len()) && volume(&shape) < 6000)?;
    let axes = Axis::all(g, &shape[2..], false);
    let mut stored = weights_shape(g, &shape, &axes);
    stored[1] *= usize::from(g.chance(99));
    let is_transposed = g.chance(25);
    if is_transposed {
        stored.swap(1, 2);
    }
    let omits_groups = g.chance(30) && stored[0] == 1;
    let scale = g.sometimes(70, || log2_scale(g, 32)).filter(|_| x.dtype().is_float8());
    let to = match x.dtype() {
        DType::F64 => DType::F64,
        _ => g.weighted(&[(4, usual_result(x)), (1, DType::F16), (1, DType::F32)]),
    };
    let mut node = g.node(op, [x, weights(x, &stored[omits_groups.into()..])]).input(scale);
    for (which, owner) in ["input", "kernel", "output"].into_iter().enumerate() {
        node = describe(node, owner, &axes.iter().map(|axis| axis.transforms[which]).collect_vec());
    }
    let node = node.or_default("transpose_and_flip_weights", is_transposed, false);
    Some(node.or_default("to", to, usual_result(x)).giving(to).output())
}

/// Sets the attributes that spell the `transforms` of the input, the kernel or the output.
fn describe<'g>(node: Pending<'g>, owner: &str, transforms: &[Transform]) -> Pending<'g> {
    type Entry = fn(&Transform) -> usize;
    let is_output = owner == "output";
    let lists: [(&str, i64, Entry); 6] = [
        ("truncation_lower", 0, |t| t.truncation[0]),
        ("truncation_upper", 0, |t| t.truncation[1]),
        (if is_output { "stride" } else { "dilation" }, 1, |t| t.step),
        ("padding_lower", 0, |t| t.padding[0]),
        ("padding_upper", 0, |t| t.padding[1]),
        ("flip", 0, |t| t.flip.into()),
    ];
    // An output is never flipped.
    lists[..6 - usize::from(is_output)].iter().fold(node, |node, &(name, default, entry)| {
        let list = signed(&transforms.iter().map(entry).collect_vec());
        node.or_default(&format!("{owner}_{name}"), list, vec![default; transforms.len()])
    })
}

pub(super) fn multi(op: Op, first: Value) -> Generated {
    let g = first.draft;
    let count = g.weighted(&[(1, 1), (4, 2), (3, 3), (1, 5)]);
    let (mut node, mut dtypes) = (g.node(op, []), Vec::new());
    let (mut steps, mut pads): ([Vec<usize>; 3], [Vec<usize>; 3]) = Default::default();
    for index in 0..count {
        let x = if index == 0 || g.chance(15) { first } else { g.blank(g.operand_dtype(op, 0)?) };
        let shape = x.prefer(SUMMABLE).image().filter(|shape| volume(shape) < 3000)?;
        let axes = Axis::all(g, &shape[2..], true);
        let grouped = weights_shape(g, &shape, &axes);
        let filters = grouped[0] * grouped[1];
        dtypes.push(usual_result(x));
        let bias =
            g.sometimes(50, || g.leaf(Role::Weight, usual_result(x), &[filters], Fill::Dyadic));
        node = node.input(x).input(weights(x, &[&[filters], &grouped[2..]].concat())).input(bias);
        for (which, (steps, pads)) in steps.iter_mut().zip(&mut pads).enumerate() {
            let transforms = || axes.iter().map(|axis| axis.transforms[which]);
            steps.extend(transforms().map(|transform| transform.step));
            pads.extend(
                [0, 1].into_iter().flat_map(|end| transforms().map(move |t| t.padding[end])),
            );
        }
    }
    for (name, list, default) in [
        ("inDilations", &steps[0], 1),
        ("dilations", &steps[1], 1),
        ("strides", &steps[2], 1),
        ("pads", &pads[0], 0),
        ("outPads", &pads[2], 0),
    ] {
        node = node.or_default(name, signed(list), vec![default; list.len()]);
    }
    let node = node
        .with("numConvs", count as i64)
        .maybe("planType", g.pick(&["serial", "parallel"]))
        .maybe("perConvReservedTiles", g.pick(&[1, 16, 50, 4000]))
        .maybe("cycleBackOff", g.pick(&[0.0f32, 0.1, 1.0]));
    Some(node.typed_outputs(&dtypes)[0])
}
