//! NonMaxSuppression, RoiAlign and MaxRoiPool.

use strum::EnumString;
use tensorproof_ir::{DType, require};

use super::call::{Call, bounded, bounded_size, known_size, scalar_of};
use super::window;
use crate::build::formula::less_or_equal;
use crate::build::{Builder, Built};
use crate::program::{Plain, RegionPooling, Size, Value, shape};

pub(super) fn non_max_suppression(b: &mut Builder, call: &Call) -> Built {
    let [mut boxes, scores] = call.required();
    let [batch, classes, count] = b.sizes(scores, "the scores")?;
    b.require_shape(boxes, "the boxes", &shape![batch, count, 4])?;
    bounded_size("the number of boxes", count, 0)?;
    let most = call.optional(2).map(|most| known_size(b, most, "the limit")).transpose()?;
    let shape = [batch, classes, most.unwrap_or(Size::ZERO).clamp(0, count)];
    let format = call.int("center_point_box").unwrap_or(0);
    require!(matches!(format, 0 | 1), "'center_point_box' cannot be {format}");
    if format == 1 {
        let (centres, sizes) = (b.slice(boxes, 2, 0..2)?, b.slice(boxes, 2, 2..4)?);
        let corners = [b.compute(centres - sizes * 0.5)?, b.compute(centres + sizes * 0.5)?];
        boxes = b.concat(&corners, 2)?;
    }
    let mut args = vec![boxes, scores];
    let overlap = call.optional(3).map_or_else(|| b.scalar(DType::F32, 0.0), Ok)?;
    for threshold in [overlap].into_iter().chain(call.optional(4)) {
        args.push(scalar_of(b, threshold, "a threshold")?);
    }
    let lists = b.plain(Plain::Suppress, &args, DType::I64, &shape)?;
    let is_kept = b.compute(less_or_equal(0i64, lists))?;
    let places = b.non_zero(is_kept)?;
    let places = b.swap_axes(places, 0, 1)?;
    let (positions, lists) = (b.locate(places, &shape)?, b.flatten(lists, 0..3)?);
    let positions = b.unsqueeze(positions, 1)?;
    let columns = [b.slice(places, 1, 0..2)?, b.take(lists, 0, positions)?];
    b.concat(&columns, 1)
}

#[derive(Default, PartialEq, EnumString)]
#[strum(serialize_all = "lowercase")]
enum Mode {
    #[default]
    Avg,
    Max,
}

#[derive(PartialEq, EnumString)]
#[strum(serialize_all = "snake_case")]
enum Coordinates {
    HalfPixel,
    OutputHalfPixel,
}

pub(super) fn roi_align(b: &mut Builder, call: &Call) -> Built {
    let [_, regions, images] = call.required();
    let [count] = b.sizes(images, "'batch_indices'")?;
    b.require_shape(regions, "the regions", &shape![count, 4])?;
    let coordinates: Option<Coordinates> = call.choice("coordinate_transformation_mode")?;
    let is_exact = coordinates.map_or(call.opset >= 16, |it| it == Coordinates::HalfPixel);
    let how = RegionPooling::Align {
        samples: bounded("sampling_ratio", call.int("sampling_ratio").unwrap_or(0), 0)?,
        is_max: call.choice::<Mode>("mode")?.unwrap_or_default() == Mode::Max,
        is_exact,
    };
    let bins = [call.positive("output_height", Some(1))?, call.positive("output_width", Some(1))?];
    pool(b, call, how, [regions, images], &bins)
}

pub(super) fn max_roi_pool(b: &mut Builder, call: &Call) -> Built {
    let regions = call.input(1);
    let [count, _] = b.sizes(regions, "the regions")?;
    b.require_shape(regions, "the regions", &shape![count, 5])?;
    let (images, corners) = (b.pick(regions, 1, 0)?, b.slice(regions, 1, 1..5)?);
    let images = b.cast(images, DType::I64)?;
    pool(
        b,
        call,
        RegionPooling::Max,
        [corners, images],
        &window::sizes(call, "pooled_shape", 2, 1)?,
    )
}

fn pool(
    b: &mut Builder,
    call: &Call,
    how: RegionPooling,
    [regions, images]: [Value; 2],
    bins: &[usize],
) -> Built {
    let (x, regions) = (b.widen_stored(call.input(0))?, b.widen_stored(regions)?);
    let [_, channels, height, width] = b.sizes(x, "the input")?;
    require!(height > 0 && width > 0, "the input has no pixel to pool");
    let shift = if matches!(how, RegionPooling::Align { is_exact: true, .. }) { 0.5 } else { 0.0 };
    let regions = b.compute(regions * call.real("spatial_scale", 1.0) - shift)?;
    let (x, shape) =
        (b.transpose(x, &[0, 2, 3, 1])?, shape![b.count(images), bins[0], bins[1], channels]);
    let y = b.plain(Plain::PoolRegions(how), &[x, regions, images], b.dtype(x), &shape)?;
    let y = b.transpose(y, &[0, 3, 1, 2])?;
    call.finish(b, y)
}
