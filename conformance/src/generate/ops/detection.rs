//! The ops of object detectors.

use std::ops::RangeInclusive;

use itertools::Itertools;
use tensorproof_ir::{DType, Op};

use super::data::{SUMMABLE, ordered};
use crate::generate::draft::Fill::*;
use crate::generate::draft::{Generated, Role, Value, ensure, signed, volume};

pub(super) fn suppression(op: Op, boxes: Value) -> Generated {
    let (g, run) = (boxes.draft, boxes.draft.per_run());
    let is_centred = g.chance(40);
    // Whole corners give boxes that touch, coincide, or have no area.
    let fills = [(2, Whole(i64::from(is_centred), 6)), (3, Within(0.0, 9.0))];
    let sizes = || vec![g.resizable(g.size(1..=2)), g.resizable(g.pick(&[1, 3, 6, 12, 40, 90])), 4];
    let [batch, count, 4] = boxes.prefer(&fills).shape_or(sizes)?[..] else { return None };
    let fill = g.pick(&[Within(0.0, 1.0), Smooth, Whole(-2, 2)]);
    let scores = g.leaf(Role::Peer, DType::F32, &[batch, g.size(1..=3), count], fill);
    let shape = g.pick(&[&[1][..], &[1], &[]]);
    let most = g.sometimes(95, || {
        g.integers(DType::I64, shape, &[run.pick(&[0, 1, 2, 5, 20, 200, i64::MAX])])
    });
    let overlap = g.sometimes(90, || {
        g.numbers(DType::F32, shape, &[run.pick(&[0.0, 0.1013, 0.3071, 0.4903, 0.7011])])
    });
    let floor =
        g.sometimes(60, || g.numbers(DType::F32, shape, &[run.pick(&[-0.5, 0.05, 0.3, 0.9])]));
    let node = g.node(op, [boxes, scores]).input(most).input(overlap).input(floor);
    Some(node.or_default("center_point_box", is_centred, false).output())
}

pub(super) fn regions(op: Op, x: Value) -> Generated {
    let (g, run) = (x.draft, x.draft.per_run());
    let shape =
        x.prefer(if op == Op::RoiAlign { SUMMABLE } else { ordered(x) }).shape_or(|| g.image(2))?;
    let [batch @ 1..=9, channels @ 1..=70, height @ 1..=70, width @ 1..=70] = shape[..] else {
        return None;
    };
    let (count, scale) = (g.size(1..=4), g.pick(&[1.0, 1.0, 0.5, 0.25, 2.0]));
    let bins = [(); 2].map(|()| g.int(1..=if channels > 9 { 2 } else { 4 }));
    // A region may reach past the image, or be smaller than a pixel.
    let span = |size: usize| {
        let start = run.int(-6..=4 * size as i64);
        [start, start + run.int(0..=4 * size.min(12) as i64)]
            .map(|quarters| quarters as f64 / 4.0 / f64::from(scale))
    };
    let images = (0..count).map(|_| run.below(batch) as i64).collect_vec();
    let region = |&image: &i64| {
        let ([x1, x2], [y1, y2]) = (span(width), span(height));
        [image as f64, x1, y1, x2, y2].into_iter().skip(usize::from(op == Op::RoiAlign))
    };
    let corners = images.iter().flat_map(region).collect_vec();
    let node = g.node(op, [x, g.numbers(x.dtype(), &[count, corners.len() / count], &corners)]);
    let node = node.or_default("spatial_scale", scale, 1.0);
    if op == Op::MaxRoiPool {
        return Some(node.with("pooled_shape", bins).output());
    }
    let node = node.list("batch_indices", images).maybe("mode", g.pick(&["avg", "avg", "max"]));
    let node = node.or_default("output_height", bins[0], 1).or_default("output_width", bins[1], 1);
    let coordinates = g.pick(&["half_pixel", "output_half_pixel"]);
    Some(
        node.maybe("sampling_ratio", g.int(0..=3))
            .maybe("coordinate_transformation_mode", coordinates)
            .output(),
    )
}

pub(super) fn deform(op: Op, x: Value) -> Generated {
    let (g, rank) = (x.draft, x.draft.pick(&[1, 2, 2, 2, 2, 2, 3]));
    let shape = x.prefer(SUMMABLE).shape_or(|| g.image(rank))?;
    ensure(shape.len() == rank + 2 && !shape[1..].contains(&0) && volume(&shape) <= 1500)?;
    let (channels, groups, sets) = (shape[1], g.divisor(shape[1]), g.divisor(shape[1]));
    let each = |range: RangeInclusive<usize>, count| {
        (0..count).map(|_| g.size(range.clone())).collect_vec()
    };
    let (kernel, pads) =
        (each(1..=if rank < 3 { 3 } else { 2 }, rank), each(0..=g.size(0..=2), 2 * rank));
    let (strides, dilations) = (each(1..=g.size(1..=2), rank), each(1..=g.size(1..=2), rank));
    let output = |axis: usize| {
        let padded = shape[2 + axis] + pads[axis] + pads[rank + axis];
        Some(padded.checked_sub((kernel[axis] - 1) * dilations[axis] + 1)? / strides[axis] + 1)
    };
    let field: Vec<usize> = (0..rank).map(output).collect::<Option<_>>()?;
    let planes = |count: usize| [&[shape[0], sets * volume(&kernel) * count], &field[..]].concat();
    let maps = groups * g.size(1..=3);
    ensure(volume(&planes(channels)) / sets <= 6000)?;
    let offsets =
        g.leaf(Role::Peer, x.dtype(), &planes(rank), g.pick(&[Within(-1.5, 1.5), Dyadic, Sparse]));
    let node =
        g.node(op, [x, x.weights(&[&[maps, channels / groups], &kernel[..]].concat()), offsets]);
    let node = node
        .input(g.sometimes(50, || x.weights(&[maps])))
        .input(g.sometimes(50, || x.filled(&planes(1), PowersOfTwo)));
    let node =
        node.or_default("group", groups as i64, 1).or_default("offset_group", sets as i64, 1);
    let node = node.or_default("strides", signed(&strides), vec![1; rank]).or_default(
        "dilations",
        signed(&dilations),
        vec![1; rank],
    );
    Some(
        node.or_default("pads", signed(&pads), vec![0; 2 * rank])
            .maybe("kernel_shape", signed(&kernel))
            .output(),
    )
}
