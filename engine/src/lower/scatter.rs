//! Ops that write at positions given by data.

use strum::EnumString;
use tensorproof_ir::{DType, require};

use super::arithmetic::floor_modulo;
use super::call::{Call, axis_of, known_size};
use super::reduction::roomy;
use crate::build::formula::{less, select};
use crate::build::{Builder, Built, resized, spliced};
use crate::program::{Reduction, Size, Value};

/// Scatter and ScatterElements.
pub(super) fn elements(b: &mut Builder, call: &Call) -> Built {
    let [x, indices, updates] = call.required();
    b.require_shape(updates, "the updates", b.shape(indices))?;
    combine(b, call, [x, indices, updates], call.axis(b, x, 0)?)
}

/// ScatterND.
pub(super) fn tuples(b: &mut Builder, call: &Call) -> Built {
    let [x, tuples, updates] = call.required();
    let (shape, indexing) = (b.dims(x), b.dims(tuples));
    let (length, lists) = indexing
        .split_last()
        .map_or((usize::MAX, &[][..]), |(last, lists)| (last.concrete(), lists));
    require!(
        !shape.is_empty() && length <= shape.len(),
        "indices {indexing:?} do not fit data {shape:?}"
    );
    b.require_shape(updates, "the updates", &spliced(&shape, 0..length, lists))?;
    let (rows, updates) = (b.flatten(x, 0..length)?, b.flatten(updates, 0..lists.len())?);
    let positions = b.locate(tuples, &shape[..length])?;
    let positions = b.flatten(positions, 0..lists.len())?;
    let positions = b.align(positions, 0, b.rank(rows))?;
    let scattered = combine(b, call, [rows, positions, updates], 0)?;
    b.reshape(scattered, &shape)
}

#[derive(Clone, Copy, Default, EnumString)]
#[strum(serialize_all = "lowercase")]
enum Combination {
    #[default]
    None,
    Add,
    Mul,
    Min,
    Max,
    Mean,
}

/// Scatters as the `reduction` attribute says.
fn combine(b: &mut Builder, call: &Call, [x, indices, updates]: [Value; 3], axis: usize) -> Built {
    let combination = call.choice("reduction")?.unwrap_or_default();
    let (reduction, since) = match combination {
        Combination::None => (None, 0),
        Combination::Add => (Some(Reduction::Sum), 16),
        Combination::Mul => (Some(Reduction::Product), 16),
        Combination::Min => (Some(Reduction::Min), 18),
        Combination::Max => (Some(Reduction::Max), 18),
        Combination::Mean => (Some(Reduction::Sum), 29),
    };
    require!(call.opset >= since, "this 'reduction' needs opset {since}");
    if !matches!(combination, Combination::Mean) {
        let scattered = b.scatter(x, axis, indices, updates, reduction)?;
        return call.finish(b, scattered);
    }

    require!(b.dtype(x) != DType::Bool, "bools have no mean");
    let (x, updates) = (roomy(b, x)?, roomy(b, updates)?);
    let sums = b.scatter(x, axis, indices, updates, reduction)?;
    let dtype = b.dtype(sums);
    let ones = [b.full(DType::I64, &b.dims(x), 1.0)?, b.full(DType::I64, &b.dims(updates), 1.0)?];
    let counts = b.scatter(ones[0], axis, indices, ones[1], reduction)?;
    let counts = b.cast(counts, dtype)?;
    let mut mean = b.compute(sums / counts)?;
    if dtype.is_signed_integer() {
        mean = b.compute(select(less(sums % counts, 0.0), mean - 1.0, mean))?;
    }
    call.finish(b, mean)
}

/// TensorScatter.
pub(super) fn cache(b: &mut Builder, call: &Call) -> Built {
    #[derive(Default, EnumString)]
    #[strum(serialize_all = "lowercase")]
    enum Mode {
        #[default]
        Linear,
        Circular,
    }
    let [cache, update] = call.required();
    let (shape, axis) = (b.dims(cache), call.axis(b, cache, -2)?);
    require!(axis > 0, "'axis' cannot be the batch axis");
    let (capacity, length) =
        (shape[axis], b.shape(update).get(axis).copied().unwrap_or(Size::ZERO));
    b.require_shape(update, "the update", &resized(&shape, axis, length))?;
    require!(length <= capacity, "an update of length {length} does not fit in {capacity}");

    let starts = match call.optional(2) {
        Some(starts) => starts,
        None => b.full(DType::I64, &shape[..1], 0.0)?,
    };
    b.require_shape(starts, "write_indices", &shape[..1])?;
    let (starts, steps) = (b.align(starts, 0, shape.len())?, b.iota(length)?);
    let steps = b.align(steps, axis, shape.len())?;
    let positions = match call.choice("mode")?.unwrap_or_default() {
        Mode::Linear => {
            let positions = b.compute(starts + steps)?;
            b.checked_indices(positions, capacity)?
        }
        Mode::Circular => {
            let capacity = b.list_of(DType::I64, &[], &[capacity]);
            let starts = floor_modulo(b, starts, capacity)?;
            b.compute((starts + steps) % capacity)?
        }
    };
    b.scatter(cache, axis, positions, update, None)
}

pub(super) fn one_hot(b: &mut Builder, call: &Call) -> Built {
    let [indices, depth, values] = call.required();
    let axis = axis_of(call.int("axis").unwrap_or(-1), b.rank(indices) + 1)?;
    let depth = known_size(b, depth, "depth")?;
    require!(depth > 0, "the depth cannot be {depth}");
    b.require_shape(values, "values", &[2.into()])?;
    let marks = [b.pick(values, 0, 0)?, b.pick(values, 0, 1)?];

    let counts_from_end = call.opset >= 11 && !b.dtype(indices).is_unsigned_integer();
    let indices = b.unsqueeze(indices, axis)?;
    let mut indices = b.cast(indices, DType::I64)?;
    if counts_from_end {
        indices = b.compute(select(less(indices, 0.0), indices + depth, indices))?;
    }
    b.one_hot(indices, axis, depth, marks)
}
