//! Resampling.

use itertools::Itertools;
use tensorproof_ir::{DType, Op};

use crate::Source;
use crate::generate::draft::Fill::*;
use crate::generate::draft::{Draft, Generated, Value, ensure, signed, volume};

const SCALES: [f64; 15] =
    [2.0, 2.0, 3.0, 1.5, 1.25, 2.5, 4.0, 1.0, 1.7, 1.3, 0.5, 0.5, 0.75, 0.375, 0.6];
/// How many of the [`SCALES`] come before the first below 1.
const UPSCALES: usize = 10;

/// A scale for an axis of `size`, with which every runtime finds the same output size.
fn scale_for(run: &Source, size: usize, may_shrink: bool) -> f64 {
    let scale = run.pick(if may_shrink && size >= 3 { &SCALES } else { &SCALES[..UPSCALES] });
    let (is_exact, length) = (f64::from(scale as f32) == scale, scale * size as f64);
    if is_exact || (length - length.round()).abs() > 0.05 { scale } else { 2.0 }
}

pub(super) fn resize(op: Op, x: Value) -> Generated {
    let g = x.draft;
    x.prefer(&[(1, Dyadic), (1, Smooth)]);
    let shape = x.shape_or(|| {
        if g.chance(75) {
            g.image(g.pick(&[2, 2, 2, 2, 1, 3]))
        } else {
            g.shape(g.pick(&[1, 2, 2, 2, 3, 4]))
        }
    })?;
    let rank = shape.len();
    ensure(rank > 0 && !shape.contains(&0) && volume(&shape) <= 1500)?;
    let mut resized = match rank {
        3.. if g.chance(90) => (2..rank).collect(),
        2 if g.chance(60) => vec![0, 1],
        _ => g.axes(rank),
    };
    resized.truncate(3);
    let is_early = op == Op::Upsample || g.opset < 11;
    // How an interpolated integer rounds is not specified.
    let modes = match x.dtype().is_float() {
        false => 1,
        true if is_early || resized.len() > 2 => 4,
        true => 5,
    };
    let mode = g.pick(&["nearest", "linear", "nearest", "linear", "cubic"][..modes]);
    let run = g.per_run();
    let scale =
        |axis| if resized.contains(&axis) { scale_for(&run, shape[axis], !is_early) } else { 1.0 };
    let node = g.node(op, [x]).or_default("mode", mode, "nearest");
    if is_early {
        let scales = (0..rank).map(scale).collect_vec();
        let node = match g.opset {
            ..9 => node.with("scales", scales.iter().map(|&scale| scale as f32).collect_vec()),
            _ => node.input(g.numbers(DType::F32, &[rank], &scales)),
        };
        return Some(node.output());
    }

    let transform = transform(g, mode);
    let names_axes = g.chance(35) && g.opset >= 18;
    let axes = if names_axes { resized.clone() } else { (0..rank).collect() };
    let scales = axes.iter().map(|&axis| scale(axis)).collect_vec();
    let lengths =
        axes.iter().zip(&scales).map(|(&axis, scale)| shape[axis] as f64 * scale).collect_vec();
    // These transforms use the output's length, which may or may not be rounded down first.
    let needs_whole = matches!(transform, "align_corners" | "pytorch_half_pixel");
    let is_cropped = transform == "tf_crop_and_resize";
    let by_size = g.chance(45)
        || is_cropped
        || needs_whole && lengths.iter().any(|length| length.fract() != 0.0);

    let absent = || (g.opset < 13).then(|| g.numbers(DType::F32, &[0], &[]));
    let roi = is_cropped.then(|| region(g, &axes, &resized));
    let mut node = node
        .input(roi.or_else(absent))
        .or_default("coordinate_transformation_mode", transform, "half_pixel")
        .given("extrapolation_value", (is_cropped && g.chance(60)).then_some(7.0))
        .given("axes", names_axes.then(|| g.spell_axes(&axes, rank)));
    if by_size {
        let size = |&axis: &usize| match resized.contains(&axis) {
            true => size_for(&run, shape[axis]),
            false => shape[axis],
        };
        let sizes = axes.iter().map(size).collect_vec();
        let is_clear = can_keep_aspect(&axes.iter().map(|&axis| shape[axis]).collect_vec(), &sizes);
        let may_keep = g.opset >= 18 && axes.len() == resized.len();
        if g.chance(70) && may_keep && is_clear && !needs_whole && !is_cropped {
            node = node.with("keep_aspect_ratio_policy", g.pick(&["not_larger", "not_smaller"]));
        }
        node = node.input(absent()).list("sizes", signed(&sizes));
    } else {
        node = node.input(g.numbers(DType::F32, &[scales.len()], &scales));
    }
    let roundings =
        [(3, "floor"), (3, "ceil"), (4, "round_prefer_ceil"), (1, "round_prefer_floor")];
    node = match mode {
        "nearest" => node.maybe("nearest_mode", g.weighted(&roundings)),
        "cubic" => node.maybe("cubic_coeff_a", -0.5).flag("exclude_outside"),
        _ => node,
    };
    let antialias = g.chance(25) && mode != "nearest" && g.opset >= 18;
    Some(node.given("antialias", antialias.then_some(1)).output())
}

/// A `coordinate_transformation_mode` that the opset has.
fn transform(g: &Draft, mode: &str) -> &'static str {
    g.weighted(&[
        (5, "half_pixel"),
        (4, "asymmetric"),
        (4, "align_corners"),
        (3, "pytorch_half_pixel"),
        (2, "tf_crop_and_resize"),
        (if g.opset >= 19 { 2 } else { 0 }, "half_pixel_symmetric"),
        (if g.opset < 13 && mode == "nearest" { 3 } else { 0 }, "tf_half_pixel_for_nn"),
    ])
}

/// The start and then the end of a region along each of `axes`, which is whole unless `resized`.
fn region<'g>(g: &'g Draft, axes: &[usize], resized: &[usize]) -> Value<'g> {
    let edges = |options: [f64; 4], whole| {
        axes.iter().map(move |axis| if resized.contains(axis) { g.pick(&options) } else { whole })
    };
    let starts = edges([0.0, 0.25, 0.125, -0.25], 0.0);
    let both = starts.chain(edges([1.0, 0.75, 0.5, 1.25], 1.0)).collect_vec();
    g.numbers(DType::F32, &[both.len()], &both)
}

/// A new size for an axis of `size`.
fn size_for(run: &Source, size: usize) -> usize {
    let any = || run.size(2..=2 * size + 3);
    // With corners aligned, `2 * size - 1` puts every other output half way between two inputs.
    run.pick(&[1, 2 * size, 2 * size - 1, run.size(1..=size), any(), any()])
}

/// With a kept aspect ratio, one axis's scale is applied to all and the sizes are rounded. For each
/// axis that it could be, they must stay clear of halves and of zero, and not grow too much.
fn can_keep_aspect(old: &[usize], new: &[usize]) -> bool {
    old.iter().zip(new).cartesian_product(old).all(|((&from, &to), &other)| {
        let doubled = 2 * to * other;
        doubled > from && doubled % (2 * from) != from && to <= 4 * from
    })
}
