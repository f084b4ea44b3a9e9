//! Resampling.

use itertools::Itertools;
use tensorproof_ir::{DType, Op};

use crate::Source;
use crate::generate::draft::Fill::*;
use crate::generate::draft::{Made, Value, ensure, signed, volume};

const SCALES: [f64; 15] =
    [2.0, 2.0, 3.0, 1.5, 1.25, 2.5, 4.0, 1.0, 1.7, 1.3, 0.5, 0.5, 0.75, 0.375, 0.6];
const UPSCALES: usize = 10;

/// A scale for an axis of `size`, with which every runtime finds the same output size.
fn scale_for(run: &Source, size: usize, may_shrink: bool) -> f64 {
    let scale = run.pick(if may_shrink && size >= 3 { &SCALES } else { &SCALES[..UPSCALES] });
    let (is_exact, length) = (f64::from(scale as f32) == scale, scale * size as f64);
    if is_exact || (length - length.round()).abs() > 0.05 { scale } else { 2.0 }
}

pub(super) fn resize(op: Op, x: Value) -> Made {
    let g = x.draft;
    x.prefer(&[(1, Dyadic), (1, Smooth)]);
    let shape = x.shape_or(|| {
        if g.chance(80) { g.image(g.pick(&[2, 2, 2, 2, 1, 3])) } else { g.shape(g.size(1..=4)) }
    })?;
    let rank = shape.len();
    ensure(rank > 0 && !shape.contains(&0) && volume(&shape) <= 1500)?;
    let mut resized = if g.chance(90) && rank > 2 { (2..rank).collect() } else { g.axes(rank) };
    resized.truncate(3);
    let is_early = op == Op::Upsample || g.opset < 11;
    // How an interpolated integer rounds is not specified.
    let modes = if !x.dtype().is_float() {
        1
    } else if is_early || resized.len() > 2 {
        4
    } else {
        5
    };
    let mode = g.pick(&["nearest", "linear", "nearest", "linear", "cubic"][..modes]);
    let run = g.per_run();
    let scale =
        |axis| if resized.contains(&axis) { scale_for(&run, shape[axis], !is_early) } else { 1.0 };
    let node = g.node(op, [x]).or_default("mode", mode, "nearest");
    if is_early {
        let scales = (0..rank).map(scale).collect_vec();
        return Some(
            match g.opset {
                ..9 => node.with("scales", scales.iter().map(|&scale| scale as f32).collect_vec()),
                _ => node.input(g.numbers(DType::F32, &[rank], &scales)),
            }
            .output(),
        );
    }

    let transform = g.weighted(&[
        (5, "half_pixel"),
        (4, "asymmetric"),
        (4, "align_corners"),
        (3, "pytorch_half_pixel"),
        (2, "tf_crop_and_resize"),
        (if g.opset >= 19 { 2 } else { 0 }, "half_pixel_symmetric"),
        (if g.opset < 13 && mode == "nearest" { 3 } else { 0 }, "tf_half_pixel_for_nn"),
    ]);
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
    let roi = is_cropped.then(|| {
        let edge = |options: &[f64], whole| {
            axes.iter()
                .map(|axis| if resized.contains(axis) { g.pick(options) } else { whole })
                .collect_vec()
        };
        let edges =
            [edge(&[0.0, 0.25, 0.125, -0.25], 0.0), edge(&[1.0, 0.75, 0.5, 1.25], 1.0)].concat();
        g.numbers(DType::F32, &[edges.len()], &edges)
    });
    let mut node = node
        .input(roi.or_else(absent))
        .or_default("coordinate_transformation_mode", transform, "half_pixel")
        .given("extrapolation_value", (is_cropped && g.chance(60)).then_some(7.0))
        .given("axes", names_axes.then(|| g.spell_axes(&axes, rank)));
    if by_size {
        let size = |&axis: &usize| match resized.contains(&axis) {
            true => run.pick(&[
                1,
                2 * shape[axis],
                // With corners aligned, every other output then falls half way between two inputs.
                2 * shape[axis] - 1,
                run.size(1..=shape[axis]),
                run.size(2..=2 * shape[axis] + 3),
                run.size(2..=2 * shape[axis] + 3),
            ]),
            false => shape[axis],
        };
        let sizes = axes.iter().map(size).collect_vec();
        // With a kept aspect ratio, sizes are rounded: stay clear of halves and of zero.
        let is_clear =
            axes.iter().zip(&sizes).cartesian_product(&axes).all(|((&from, size), &to)| {
                let doubled = 2 * size * shape[to];
                doubled > shape[from]
                    && doubled % (2 * shape[from]) != shape[from]
                    && *size <= 4 * shape[from]
            });
        if g.chance(50) && names_axes && is_clear && !needs_whole && !is_cropped {
            node = node.with("keep_aspect_ratio_policy", g.pick(&["not_larger", "not_smaller"]));
        }
        node = node.input(absent()).list("sizes", signed(&sizes));
    } else {
        node = node.input(g.numbers(DType::F32, &[scales.len()], &scales));
    }
    node = match mode {
        "nearest" => node.maybe(
            "nearest_mode",
            g.weighted(&[
                (3, "floor"),
                (3, "ceil"),
                (4, "round_prefer_ceil"),
                (1, "round_prefer_floor"),
            ]),
        ),
        "cubic" => node.maybe("cubic_coeff_a", -0.5).flag("exclude_outside"),
        _ => node,
    };
    Some(
        node.given("antialias", (g.chance(25) && mode != "nearest" && g.opset >= 18).then_some(1))
            .output(),
    )
}
