//! RoiAlign and MaxRoiPool. Their texts defer to the papers, whose code is Caffe's.

use std::ops::Range;

use itertools::Itertools;
use tensorproof_ir::{DType, require};

use super::interpolation::neighbours;
use crate::Result;
use crate::call::Call;
use crate::number::{Extreme, Interval, Math, Scalar};
use crate::shape;
use crate::value::Value;

/// The pixels around a sample along one axis with their weights, and whether it may lie outside.
type Sample = (Vec<(usize, Scalar)>, bool);

/// The scale is an `f32`, and runtimes work out coordinates in that even for wider data.
fn geometry<'a>(call: &Call<'a>) -> Math<'a> {
    if call.math.dtype == DType::F64 { call.math.of(DType::F32) } else { call.math }
}

/// The image that each region lies in.
fn images(call: &Call, numbers: impl IntoIterator<Item = i64>) -> Result<Vec<usize>> {
    let [batch, _, height, width] = call.dimensions(0)?;
    require!(height > 0 && width > 0, "the input has no pixel to pool");
    let image = |number| {
        shape::position("the image", shape::size("an image's number", number)? as i64, batch)
    };
    numbers.into_iter().map(image).collect()
}

pub(super) fn roi_align(call: &Call) -> Result<Value> {
    let (m, g, [count]) = (&call.math, geometry(call), call.dimensions(2)?);
    call.expect_shape(1, &[count, 4])?;
    let ([_, channels, height, width], images) =
        (call.dimensions(0)?, images(call, call.input(2)?.integers()?)?);
    let (x, regions) = (call.operand(0)?, call.operand(1)?);
    let bins = [call.positive_or("output_height", 1)?, call.positive_or("output_width", 1)?];
    let is_max = call.choice("mode", &[("avg", false), ("max", true)])?;
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let is_shifted = call.choice("coordinate_transformation_mode", &modes)? && call.opset >= 16;
    let (ratio, scale) =
        (call.size("sampling_ratio")?, g.constant(call.float("spatial_scale", 1.0)));
    let shape = [count, channels, bins[0], bins[1]];
    call.budget.reserve(&shape)?;

    // The samples of each bin along an axis, unless rounding decides how many there are.
    let along = |region: usize, axis: usize| -> Result<Option<Vec<Vec<Sample>>>> {
        let edge = |at: usize| g.mul(g.store(regions[[region, at]]), scale).settled();
        let edge = |at| g.sub(edge(at), if is_shifted { 0.5 } else { 0.0 }.into()).settled();
        let (start, length) = (edge(1 - axis), g.sub(edge(3 - axis), edge(1 - axis)).settled());
        let length = if is_shifted { length } else { g.max(length, g.one()) };
        let bin = g.div(length, g.constant(bins[axis] as f64)).settled();
        let adaptive = bin.bounds().map(|bin| bin.ceil().max(0.0)).only();
        let Some(points) = (if ratio > 0 { Some(ratio) } else { adaptive.map(|n| n as usize) })
        else {
            return Ok(None);
        };
        call.budget.reserve(&[bins[axis], points])?;
        let sample = |index: usize, point: usize| {
            let within =
                g.div(g.mul(g.constant(point as f64 + 0.5), bin), g.constant(points as f64));
            let at = g.sum([start, g.mul(g.constant(index as f64), bin), within]).bounds();
            sample(&g, at, [height, width][axis])
        };
        Ok((0..bins[axis])
            .map(|index| (0..points).map(|point| sample(index, point)).collect())
            .collect())
    };
    let mut y = Vec::new();
    for (region, &image) in images.iter().enumerate() {
        let Some((rows, columns)) = along(region, 0)?.zip(along(region, 1)?) else {
            y.extend(vec![m.anything(); shape::volume(&shape[1..])]);
            continue;
        };
        call.budget.spend(&[channels, bins[0], bins[1], rows[0].len(), columns[0].len()], 64)?;
        for (channel, down, across) in itertools::iproduct!(0..channels, &rows, &columns) {
            // ONNX's own code gives a sample outside the first pixel, with a weight of zero.
            let outside = m.either(m.zero(), m.mul(m.zero(), x[[image, channel, 0, 0]]));
            let terms = |(row, column): (&Sample, &Sample)| {
                let corners = row.0.iter().cartesian_product(&column.0);
                let term = |(&(i, a), &(j, b))| {
                    let weight = g.mul(a, b).settled();
                    let term = m.mul(weight, x[[image, channel, i, j]]);
                    // A sample that may lie on the next pixel need not read this one at all.
                    if weight.bounds().lo <= 0.0 { m.either(term, m.zero()) } else { term }
                };
                let term = |corner| {
                    if row.1 || column.1 { m.either(term(corner), outside) } else { term(corner) }
                };
                corners.map(term).pad_using(1, |_| outside).collect_vec()
            };
            let samples = down.iter().cartesian_product(across).map(terms).collect_vec();
            y.push(m.either_zero(m.or_nan_if_unbounded(pool(m, &samples, is_max))));
        }
    }
    call.result(m.dtype, &shape, y)
}

/// A point more than a pixel outside counts as zero, and one less far out is moved to the edge.
fn sample(g: &Math, at: Interval, size: usize) -> Option<Sample> {
    if at.nan || !at.is_finite() {
        return None;
    }
    if at.hi < -1.0 || at.lo > size as f64 {
        return Some((Vec::new(), false));
    }
    let around = neighbours(g, at.map(|at| at.clamp(0.0, size as f64 - 1.0)))?;
    let taps = around.into_iter().map(|(pixel, weight)| ((pixel as usize).min(size - 1), weight));
    Some((taps.collect(), at.lo < -1.0 || at.hi > size as f64))
}

/// Pools samples, each of which is the sum of its weighted corners.
fn pool(m: &Math, samples: &[Vec<Scalar>], is_max: bool) -> Scalar {
    if samples.is_empty() {
        return m.zero();
    }
    if !is_max {
        return m.div(m.sum(samples.iter().flatten()), m.constant(samples.len() as f64));
    }
    // ONNX's own test takes the greatest weighted corner, where the text has the greatest sample.
    let of_samples = m.running_extreme(Extreme::Max, samples.iter().map(|corners| m.sum(corners)));
    m.either(m.running_extreme(Extreme::Max, samples.iter().flatten()), of_samples)
}

pub(super) fn max_roi_pool(call: &Call) -> Result<Value> {
    let (m, g, [count, _]) = (&call.math, geometry(call), call.dimensions(1)?);
    call.expect_shape(1, &[count, 5])?;
    let numbers = call.input(1)?.take(&[count], &(0..count).map(|at| 5 * at).collect_vec())?;
    let ([_, channels, height, width], images) =
        (call.dimensions(0)?, images(call, numbers.integers()?)?);
    let (x, regions) = (call.operand(0)?, call.operand(1)?);
    let bins = call.per_axis("pooled_shape", 2, 1)?.into_iter().map(|n| n as usize).collect_vec();
    let scale = g.constant(call.float("spatial_scale", 1.0));
    call.budget.spend(&[count, channels, height + 2 * bins[0], width + 2 * bins[1]], 2)?;

    // The pixels that a bin surely has along an axis, and those that it may have.
    let pixels = |region: usize, axis: usize, index: usize| -> Option<[Range<usize>; 2]> {
        let corner = |at: usize| {
            g.mul(g.store(regions[[region, at]]), scale).bounds().map(f64::round).only()
        };
        let (start, end) = (corner(2 - axis)?, corner(4 - axis)?);
        let length = g.constant((end - start + 1.0).max(1.0));
        let edge = |index: usize| {
            g.div(g.mul(g.constant(index as f64), length), g.constant(bins[axis] as f64)).bounds()
        };
        let pixel = |offset: f64| ((start + offset) as usize).min([height, width][axis]);
        let (low, high) = (edge(index).map(f64::floor), edge(index + 1).map(f64::ceil));
        (start.is_finite() && end.is_finite())
            .then(|| [pixel(low.hi)..pixel(high.lo), pixel(low.lo)..pixel(high.hi)])
    };
    call.tabulate(m.dtype, &[count, channels, bins[0], bins[1]], |index| {
        let Some((rows, columns)) =
            pixels(index[0], 0, index[2]).zip(pixels(index[0], 1, index[3]))
        else {
            return m.anything();
        };
        let window = |which: usize| {
            let pixels = rows[which].clone().cartesian_product(columns[which].clone());
            pixels.map(|(i, j)| x[[images[index[0]], index[1], i, j]]).collect_vec()
        };
        let (sure, possible) = (window(0), window(1));
        if sure.is_empty() {
            return possible.into_iter().fold(m.zero(), |y, x| m.either(y, x));
        }
        m.either(m.running_extreme(Extreme::Max, sure), m.running_extreme(Extreme::Max, possible))
    })
}
