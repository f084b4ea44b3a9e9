//! Deformable convolution.

use itertools::Itertools;
use tensorproof_ir::require;

use super::interpolation::neighbours;
use super::product::rows;
use super::window::Window;
use crate::Result;
use crate::budget::STEPS_PER_ELEMENT;
use crate::call::Call;
use crate::number::{Math, Row, Scalar};
use crate::shape::{flatten, for_each_index, map_indices, volume};
use crate::value::Value;

/// The pixels that a sample takes in, each with its weight.
type Taps = Vec<(usize, Scalar)>;

pub(super) fn deform_conv(call: &Call) -> Result<Value> {
    let (m, x, w, offsets) = (&call.math, call.input(0)?, call.input(1)?, call.input(2)?);
    let (batch, channels, field) = call.image()?;
    require!(w.rank() == x.rank(), "the input and the weights must share a rank");
    require!(!field.contains(&0), "the input has no element to sample");
    let (maps, depth, kernel) = (w.shape()[0], w.shape()[1], &w.shape()[2..]);
    let window = Window::forward(call, field, Some(kernel))?;
    let (groups, sets) = (call.positive_or("group", 1)?, call.positive_or("offset_group", 1)?);
    let fits = depth.checked_mul(groups) == Some(channels) && maps.is_multiple_of(groups);
    require!(fits && channels.is_multiple_of(sets), "the channels do not make whole groups");
    let (spatial, rank, taps) = (window.output_shape()?, field.len(), volume(kernel));
    let planes = |count: usize| [&[batch, count], &spatial[..]].concat();
    call.expect_shape(2, &planes(sets.saturating_mul(taps * rank)))?;
    call.expect_shape(3, &[maps])?;
    call.expect_shape(4, &planes(sets * taps))?;
    call.budget.reserve(&planes(maps))?;
    call.budget.spend(&planes(maps), depth * taps)?;
    call.budget.spend(
        &planes(channels.max(sets) * taps),
        STEPS_PER_ELEMENT.saturating_mul(3usize.saturating_pow(rank as u32)),
    )?;

    let (filters, points) = (rows(call, &w.reshape(&[maps, depth * taps])?, 1), volume(&spatial));
    let mut y = vec![m.zero(); batch * maps * points];
    for_each_index(&[&[batch], &spatial[..]].concat(), |index| {
        let (image, point) = (index[0], flatten(&index[1..], &spatial));
        let located = map_indices(&[&[sets], kernel].concat(), |which| {
            let plane = (image * sets + which[0]) * taps + flatten(&which[1..], kernel);
            let coordinates = window.axes.iter().enumerate().map(|(number, axis)| {
                let [i, k] = [index[1 + number], which[1 + number]].map(|at| at as i128);
                let usual = i * axis.stride + k * axis.dilation - axis.pad_before;
                let offset = m.read(offsets.get((plane * rank + number) * points + point));
                m.add(m.constant(usual as f64), offset)
            });
            let mask = call.optional(4).map(|mask| m.read(mask.get(plane * points + point)));
            (locate(m, coordinates, field), mask)
        });
        let sample = |(channel, tap): (usize, usize)| {
            let (Some(around), mask) = &located[channel / (channels / sets) * taps + tap] else {
                return m.anything();
            };
            let pixel =
                |at: usize| m.read(x.get((image * channels + channel) * volume(field) + at));
            let (pixels, weights) =
                (around.iter().map(|tap| pixel(tap.0)), around.iter().map(|tap| tap.1));
            let value = m.dot(&pixels.collect(), &weights.collect());
            mask.map_or(value, |mask| m.or_nan_if_unbounded(m.mul(value, mask)))
        };
        let patch = |group| {
            (group * depth..(group + 1) * depth).cartesian_product(0..taps).map(sample).collect()
        };
        let patches: Vec<Row> = (0..groups.min(maps)).map(patch).collect();
        for (map, filter) in filters.iter().enumerate() {
            let sum = m.dot(&patches[map / (maps / groups)], filter);
            let biased = call.optional(3).map_or(sum, |bias| m.add(sum, m.read(bias.get(map))));
            y[(image * maps + map) * points + point] = m.either_zero(biased);
        }
    });
    call.result(m.dtype, &planes(maps), y)
}

/// The pixels of an image of the shape `field` that lie around a point. Beyond it are zeros.
fn locate(m: &Math, point: impl Iterator<Item = Scalar>, field: &[usize]) -> Option<Taps> {
    point.zip(field).try_fold(vec![(0, m.one())], |outer, (at, &size)| {
        let along = neighbours(m, at.bounds().map(|at| at.clamp(-1.0, size as f64)))?;
        let inside = along.into_iter().filter(|tap| (0..size as i64).contains(&tap.0));
        let join = |((i, a), (j, b)): ((usize, Scalar), (i64, Scalar))| {
            (i * size + j as usize, m.mul(a, b))
        };
        Some(outer.into_iter().cartesian_product(inside).map(join).collect())
    })
}
