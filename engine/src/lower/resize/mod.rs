//! Resize and Upsample, one axis at a time.

mod filter;
mod mapping;

use itertools::Itertools;
use strum::EnumString;
use tensorproof_ir::{DType, Error, Op, Tensor, TensorType, invalid, require};

use self::filter::{Filter, Nearest};
use self::mapping::{Mapping, Transform};
use super::call::{Call, axes_or_all, shape_of};
use crate::build::formula::{cast, round_even, select};
use crate::build::{Builder, Built};
use crate::program::{Dims, Size, Value, concrete, to_shape};

/// The entries of one axis's table of sources, which is made while planning. Ten minutes of
/// audio at 48 kHz take 2^25.8 if they are interpolated linearly.
const LARGEST_TABLE: u64 = 1 << 26;

#[derive(Clone, Copy, Default, PartialEq, EnumString)]
#[strum(serialize_all = "lowercase")]
enum Mode {
    #[default]
    Nearest,
    #[strum(serialize = "linear", serialize = "bilinear")]
    Linear,
    Cubic,
}

pub(super) fn resize(b: &mut Builder, call: &Call) -> Built {
    let x = call.input(0);
    let (dtype, mode) = (b.dtype(x), call.choice("mode")?.unwrap_or_default());
    require!(mode != Mode::Cubic || !is_early(call), "'mode' cannot be 'cubic' before opset 11");
    require!(mode == Mode::Nearest || dtype != DType::Bool, "bools cannot be interpolated");
    let nearest = call.choice("nearest_mode")?.unwrap_or(match is_early(call) {
        true => Nearest::Floor,
        false => Nearest::RoundPreferFloor,
    });
    let mappings = mappings(b, call)?;
    let shape: Dims = mappings.iter().map(|mapping| mapping.output).collect();
    TensorType::check_size(&shape)?;
    if shape.contains(&0) {
        return b.full(dtype, &to_shape(&shape), 0.0);
    }
    require!(b.count(x) > 0, "cannot resize the empty {:?} to {shape:?}", b.shape(x));

    let changed = mappings.iter().enumerate().filter(|(_, mapping)| !mapping.is_identity());
    // An inner axis costs the most for each element, so it goes while the tensor is smallest.
    let (shrinking, growing): (Vec<_>, Vec<_>) = changed.partition(|(_, m)| m.output < m.input);
    let working = match dtype {
        _ if mode == Mode::Nearest || shrinking.len() + growing.len() == 0 => dtype,
        DType::F32 => DType::F32,
        _ if dtype.bits() < 32 => DType::F32,
        _ => DType::F64,
    };
    let mut y = b.cast(x, working)?;
    // Axes whose every position is just repeated are left for one copy at the end.
    let mut repeats = Dims::from_elem(1, shape.len());
    for (axis, mapping) in shrinking.into_iter().chain(growing.into_iter().rev()) {
        y = match mode {
            Mode::Nearest => pick_nearest(b, y, axis, mapping, nearest, &mut repeats[axis])?,
            _ => {
                interpolate(b, y, axis, mapping, &Filter::new(call, mode == Mode::Cubic, mapping))?
            }
        };
    }
    y = b.stretch(y, &to_shape(&repeats))?;
    for (axis, mapping) in mappings.iter().enumerate().filter(|(_, mapping)| mapping.crops()) {
        let is_outside = (0..mapping.output).map(|at| mapping.is_outside(at)).collect_vec();
        if is_outside.contains(&true) {
            let is_outside = b.constant(Tensor::vector(is_outside));
            let is_outside = b.align(is_outside, axis, shape.len())?;
            y = b.compute(select(is_outside, call.real("extrapolation_value", 0.0), y))?;
        }
    }
    if working != dtype && dtype.is_integer() {
        y = b.compute(round_even(y))?;
    }
    b.compute(cast(y, dtype))
}

/// Whether the op predates the attributes that choose coordinates and rounding.
fn is_early(call: &Call) -> bool {
    call.op == Op::Upsample || call.opset < 11
}

fn pick_nearest(
    b: &mut Builder,
    x: Value,
    axis: usize,
    mapping: &Mapping,
    nearest: Nearest,
    repeats: &mut usize,
) -> Built {
    Error::check_limit("the size of a resized axis", mapping.output as u128, LARGEST_TABLE)?;
    let source = |at| mapping.clamp(nearest.round(mapping.source(at)));
    let times = mapping.output / mapping.input;
    if times > 0 && (0..mapping.output).all(|at| source(at) == (at / times) as i64) {
        *repeats = times;
        return Ok(x);
    }
    let mut sources = table(mapping.output)?;
    sources.extend((0..mapping.output).map(source));
    let sources = b.constant(Tensor::vector(sources));
    b.take(x, axis, sources)
}

fn interpolate(
    b: &mut Builder,
    x: Value,
    axis: usize,
    mapping: &Mapping,
    filter: &Filter,
) -> Built {
    let shape = [mapping.output, filter.taps()];
    let entries = shape[0] as u128 * shape[1] as u128;
    Error::check_limit("the number of taps along a resized axis", entries, LARGEST_TABLE)?;
    let mut taps = (table(entries as usize)?, table(entries as usize)?);
    taps.extend((0..mapping.output).flat_map(|at| filter.around(mapping.source(at), mapping)));
    let (sources, weights) = taps;
    let sources = b.constant(Tensor::new(shape, sources)?);
    let weights = b.constant(Tensor::new(shape, weights)?);
    b.resample(x, axis, sources, weights)
}

fn table<T>(len: usize) -> Built<Vec<T>> {
    let mut table = Vec::new();
    table.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { bytes: len * size_of::<T>() })?;
    Ok(table)
}

#[derive(Default, EnumString)]
#[strum(serialize_all = "snake_case")]
enum AspectRatio {
    #[default]
    Stretch,
    NotLarger,
    NotSmaller,
}

/// How each axis of the result lies over the input.
fn mappings(b: &mut Builder, call: &Call) -> Built<Vec<Mapping>> {
    let shape = b.concrete_dims(call.input(0));
    let axes = axes_or_all(call.ints("axes"), shape.len())?;
    let transform = Transform::of(call, is_early(call))?;
    let mut mappings = shape.iter().map(|&size| Mapping::identity(size)).collect_vec();
    let reals = |b: &mut Builder, name, position, len| {
        let Some(list) = call.optional(position).filter(|&list| b.count(list) > 0) else {
            return Ok(None);
        };
        b.require_shape(list, name, &[Size::from(len)])?;
        b.known_reals(list).map(Some)
    };
    let scales = match call.floats("scales") {
        Some(scales) => Some(scales.iter().map(|&scale| scale.into()).collect()),
        None => reals(b, "scales", if is_early(call) { 1 } else { 2 }, axes.len())?,
    };
    let sizes = call.list(b, "sizes", 3)?.filter(|sizes| !sizes.is_empty());
    let policy = call.choice("keep_aspect_ratio_policy")?.unwrap_or_default();

    match (scales, sizes) {
        (Some(scales), None) => {
            let least = if call.op == Op::Upsample { 1.0 } else { f64::MIN_POSITIVE };
            require!(
                scales.len() == axes.len()
                    && scales.iter().all(|scale| (least..=f64::MAX).contains(scale)),
                "cannot scale {shape:?} by {scales:?}"
            );
            axes.iter().zip(scales).for_each(|(&axis, scale)| mappings[axis].scale_by(scale));
        }
        (None, Some(sizes)) => {
            let sizes = concrete(&shape_of(&sizes)?);
            require!(sizes.len() == axes.len(), "sizes {sizes:?} do not fit {} axes", axes.len());
            let ratios =
                axes.iter().zip(sizes).map(|(&axis, size)| [size, shape[axis]]).collect_vec();
            let by_value = |a: &&[usize; 2], b: &&[usize; 2]| {
                (a[0] as u128 * b[1] as u128).cmp(&(b[0] as u128 * a[1] as u128))
            };
            let common = match policy {
                AspectRatio::Stretch => None,
                AspectRatio::NotLarger => ratios.iter().min_by(by_value),
                AspectRatio::NotSmaller => ratios.iter().max_by(by_value),
            };
            for (&axis, own) in axes.iter().zip(&ratios) {
                mappings[axis].scale_to(*common.unwrap_or(own));
            }
        }
        (None, None) if axes.is_empty() => {}
        _ => return Err(invalid!("exactly one of scales and sizes must be given").into()),
    }
    axes.iter().for_each(|&axis| mappings[axis].transform = transform);
    if transform == Transform::TfCropAndResize {
        let region = reals(b, "roi", 1, 2 * axes.len())?;
        let region = region.ok_or_else(|| invalid!("'tf_crop_and_resize' needs a roi"))?;
        require!(region.iter().all(|edge| edge.is_finite()), "the roi cannot be {region:?}");
        for (index, &axis) in axes.iter().enumerate() {
            mappings[axis].region = [region[index], region[axes.len() + index]];
        }
    }
    Ok(mappings)
}
