//! Deformable convolution: the samples of every window, and then one product for each group.

use tensorproof_ir::require;

use super::call::Call;
use super::sampling::interpolate_rows;
use super::window::Sliding;
use crate::build::formula::cast;
use crate::build::{Builder, Built, spliced};

pub(super) fn convolution(b: &mut Builder, call: &Call) -> Built {
    let [x, weights, offsets] = call.required();
    let (input, kernel) = (b.dims(x), b.dims(weights));
    let Sliding { axes, field, .. } = Sliding::new(call, &input, Some(&kernel))?;
    let (groups, sets) =
        (call.positive("group", Some(1))?, call.positive("offset_group", Some(1))?);
    let (batch, channels, maps, rank) = (input[0], input[1], kernel[0], axes.len());
    require!(
        kernel[1] * groups == channels
            && maps.is_multiple_of(groups)
            && channels.is_multiple_of(sets),
        "weights {kernel:?} in {groups} groups and {sets} offset groups do not fit input {input:?}"
    );
    require!(!input[2..].contains(&0), "input {input:?} has no element to sample");
    let (taps, points): (usize, usize) = (kernel[2..].iter().product(), field.iter().product());
    let planes =
        |count: usize| spliced(&field, 0..0, &[batch, (sets * count).saturating_mul(taps)]);
    b.require_shape(offsets, "the offsets", &planes(rank))?;

    // Coordinates are `[batch, sets, taps, points]`, and samples `[batch, points, taps, channels]`.
    let offsets = b.widen(offsets)?;
    let offsets = b.reshape(offsets, &[batch, sets, taps, rank, points])?;
    let mut coordinates = Vec::new();
    for (number, axis) in axes.iter().enumerate() {
        let mut along = |sizes: &[usize]| {
            let steps = b.iota(sizes[number])?;
            let steps = b.align(steps, number, rank)?;
            let steps = b.broadcast(steps, sizes)?;
            b.flatten(steps, 0..rank)
        };
        let (point, tap) = (along(&field)?, along(&kernel[2..])?);
        let (tap, offset) = (b.unsqueeze(tap, 1)?, b.pick(offsets, 3, number)?);
        let usual = point * axis.stride + tap * axis.dilation - axis.pads[0];
        coordinates.push(b.compute(cast(usual, b.dtype(offset)) + offset)?);
    }
    let scale = match call.optional(4) {
        Some(mask) => {
            b.require_shape(mask, "the mask", &planes(1))?;
            let mask = b.widen(mask)?;
            b.reshape(mask, &[batch, sets, taps, points])?
        }
        None => b.scalar(b.dtype(offsets), 1.0)?,
    };
    let images = b.iota(batch * sets)?;
    let images = b.reshape(images, &[batch, sets, 1, 1])?;
    let pixels = b.reshape(x, &[batch * sets, channels / sets, input[2..].iter().product()])?;
    let pixels = b.swap_axes(pixels, 1, 2)?;
    let pixels = b.flatten(pixels, 0..2)?;
    let samples =
        interpolate_rows(b, pixels, [images, scale], &coordinates, &input[2..], &[0, 3, 2, 1])?;

    let samples = b.reshape(samples, &[batch * points, taps, groups, kernel[1]])?;
    let samples = b.transpose(samples, &[2, 0, 1, 3])?;
    let filters = b.reshape(weights, &[groups, maps / groups, kernel[1], taps])?;
    let filters = b.transpose(filters, &[0, 3, 2, 1])?;
    let (samples, filters) = (b.flatten(samples, 2..4)?, b.flatten(filters, 1..3)?);
    let mut y = b.matmul(samples, filters)?;
    if let Some(bias) = call.optional(3) {
        b.require_shape(bias, "the bias", &[maps])?;
        let bias = b.widen(bias)?;
        let bias = b.reshape(bias, &[groups, 1, maps / groups])?;
        y = b.compute(y + bias)?;
    }
    let y = call.finish(b, y)?;
    let y = b.regroup(y, 1..2, &[batch, points])?;
    let y = b.transpose(y, &[1, 0, 3, 2])?;
    b.reshape(y, &spliced(&field, 0..0, &[batch, maps]))
}
