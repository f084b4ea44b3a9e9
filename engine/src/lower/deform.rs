//! Deformable convolution: the samples of every window, and then one product for each group.

use tensorproof_ir::{Error, require};

use super::call::Call;
use super::window::Sliding;
use crate::build::formula::cast;
use crate::build::{Builder, Built, spliced};
use crate::program::{Plain, Size, concrete, shape};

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
    require!(!input[2..].contains(&Size::ZERO), "input {input:?} has no element to sample");
    let (taps, points): (Size, Size) = (kernel[2..].iter().product(), field.iter().product());
    let planes = |count: usize| spliced(&field, 0..0, &[batch, taps * sets * count]);
    b.require_shape(offsets, "the offsets", &planes(rank))?;

    let most = Plain::MOST_INTERPOLATED_AXES as u64;
    Error::check_limit("the axes that are interpolated", rank as u128, most)?;

    // Coordinates are `[batch, points, taps, sets, axes]`, and samples `[batch, points, taps, channels]`.
    let mut usual = Vec::new();
    for (number, axis) in axes.iter().enumerate() {
        let mut along = |sizes: &[Size]| {
            let steps = b.iota(sizes[number])?;
            let steps = b.align(steps, number, rank)?;
            let steps = b.broadcast(steps, sizes)?;
            b.flatten(steps, 0..rank)
        };
        let (point, tap) = (along(&field)?, along(&kernel[2..])?);
        let (point, tap) = (b.align(point, 0, 3)?, b.align(tap, 1, 3)?);
        usual.push(b.compute(point * axis.stride + tap * axis.dilation - axis.pads[0])?);
    }
    let by_point = |b: &mut Builder, planes, each: usize| {
        let planes = b.widen(planes)?;
        let planes = b.reshape(planes, &shape![batch, sets, taps, each, points])?;
        b.transpose(planes, &[0, 4, 2, 1, 3])
    };
    let (usual, offsets) = (b.stack(&usual, 3)?, by_point(b, offsets, rank)?);
    let coordinates = b.compute(cast(usual, b.dtype(offsets)) + offsets)?;
    let pixels = b.widen(x)?;
    let pixels = b.reshape(
        pixels,
        &shape![batch, sets, channels / sets, input[2..].iter().product::<Size>()],
    )?;
    let mut args = vec![b.swap_axes(pixels, 2, 3)?, b.flatten(coordinates, 1..3)?];
    let shape = shape![batch, points * taps, sets, channels / sets];
    if let Some(mask) = call.optional(4) {
        b.require_shape(mask, "the mask", &planes(1))?;
        let mask = by_point(b, mask, 1)?;
        args.push(b.reshape(mask, &shape[..3])?);
    }
    let samples =
        b.plain(Plain::Interpolate(concrete(&input[2..])), &args, b.dtype(pixels), &shape)?;

    let samples = b.reshape(samples, &shape![batch * points, taps, groups, kernel[1]])?;
    let samples = b.transpose(samples, &[2, 0, 1, 3])?;
    let filters = b.reshape(weights, &shape![groups, maps / groups, kernel[1], taps])?;
    let filters = b.transpose(filters, &[0, 3, 2, 1])?;
    let (samples, filters) = (b.flatten(samples, 2..4)?, b.flatten(filters, 1..3)?);
    let mut y = b.matmul(samples, filters)?;
    if let Some(bias) = call.optional(3) {
        b.require_shape(bias, "the bias", &[maps])?;
        let bias = b.widen(bias)?;
        let bias = b.reshape(bias, &shape![groups, 1, maps / groups])?;
        y = b.compute(y + bias)?;
    }
    let y = call.finish(b, y)?;
    let y = b.regroup(y, 1..2, &[batch, points])?;
    let y = b.transpose(y, &[1, 0, 3, 2])?;
    b.reshape(y, &spliced(&field, 0..0, &[batch, maps]))
}
