//! Pooling, and spreading windows back over their image.

use tensorproof_ir::{DType, require};

use super::arithmetic::power;
use super::call::{Call, channels, shape_of};
use super::reduction::Reducer;
use super::window::{self, Axis, Sliding};
use crate::build::formula::{self, abs, cast, clamp, sqrt};
use crate::build::{Builder, Built, Formula, spliced};
use crate::program::{Dims, Pooling, Size, Unary, Value, check_size, shape};

pub(super) fn average(b: &mut Builder, call: &Call) -> Built {
    let x = call.input(0);
    let Sliding { axes, windows, field } = Sliding::new(call, b.shape(x), None)?;
    let sums = b.pool(x, Pooling::Sum, &windows, &field)?;
    let mut divisor = b.scalar(b.dtype(sums), 1.0)?;
    for (index, (axis, &steps)) in axes.iter().zip(&field).enumerate() {
        let taps = taps(b, axis, steps, call.is_set("count_include_pad"))?;
        let taps = b.align(taps, index, field.len())?;
        divisor = b.compute(divisor * cast(taps, b.dtype(sums)))?;
    }
    call.finish(b, sums / divisor)
}

/// How many taps count in each of `steps` windows, or one number if it is the same for all.
fn taps(b: &mut Builder, axis: &Axis, steps: Size, counts_pads: bool) -> Built {
    let [before, after] = axis.pads;
    let end = axis.input + before;
    let (low, high) = if counts_pads { (0, end + after) } else { (before, end) };
    // Under `ceil_mode` a window can overhang the padding. PyTorch leaves that part out; for the
    // dilated windows that it lacks, ONNX's own tests count it.
    let counts_overhang = counts_pads && axis.dilation > 1;
    if counts_overhang || low == 0 && axis.reach(steps) <= high {
        return b.full(DType::I64, &shape![1], axis.kernel as f64);
    }
    let starts = b.iota(steps)?;
    let taps_below = |bound: Size| {
        let distance = -(starts * axis.stride) + bound;
        clamp((distance + (axis.dilation - 1)) / axis.dilation, 0.0, axis.kernel)
    };
    b.compute(taps_below(high) - taps_below(low.into()))
}

pub(super) fn max(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let x = call.input(0);
    let shape = b.dims(x);
    let Sliding { windows, field, .. } = Sliding::new(call, &shape, None)?;
    let greatest = b.pool(x, Pooling::Max, &windows, &field)?;
    let mut outputs = vec![call.finish(b, greatest)?];
    let order = call.int("storage_order").unwrap_or(0);
    require!(matches!(order, 0 | 1), "'storage_order' must be 0 or 1, not {order}");
    if call.wants_from(1) {
        let mut positions = b.pool(x, Pooling::ArgMax, &windows, &field)?;
        if order == 1 {
            positions = column_major(b, positions, &shape[2..])?;
        }
        let channels = b.iota(shape[0] * shape[1])?;
        let channels = b.reshape(channels, &shape[..2])?;
        let channels = b.align(channels, 0, shape.len())?;
        outputs.push(b.compute(channels * shape[2..].iter().product::<Size>() + positions)?);
    }
    Ok(outputs)
}

/// Renumbers row-major positions in `shape`.
fn column_major(b: &mut Builder, mut positions: Value, shape: &[Size]) -> Built {
    let mut renumbered = b.scalar(b.dtype(positions), 0.0)?;
    for &size in shape.iter().rev() {
        renumbered = b.compute(renumbered * size + positions % size)?;
        positions = b.compute(positions / size)?;
    }
    Ok(renumbered)
}

pub(super) fn lp(b: &mut Builder, call: &Call) -> Built {
    let Sliding { windows, field, .. } = Sliding::new(call, b.shape(call.input(0)), None)?;
    norm(b, call, |b, powers| b.pool(powers, Pooling::Sum, &windows, &field))
}

pub(super) fn global_lp(b: &mut Builder, call: &Call) -> Built {
    let axes = spatial_axes(b, call.input(0))?;
    norm(b, call, |b, powers| b.sum(powers, &axes))
}

fn norm(b: &mut Builder, call: &Call, sum: impl Fn(&mut Builder, Value) -> Built) -> Built {
    let (x, p) = (b.widen(call.input(0))?, call.positive("p", Some(2))?);
    let powers = b.compute(if p == 2 { x * x } else { power(abs(x), p as f64) })?;
    let sums = sum(b, powers)?;
    let root: Formula = match p {
        2 => sqrt(sums),
        3 => formula::unary(Unary::Cbrt, sums),
        _ => power(sums, 1.0 / p as f64),
    };
    call.finish(b, root)
}

pub(super) fn global(b: &mut Builder, call: &Call, reducer: Reducer) -> Built {
    let x = call.input(0);
    let pooled = reducer(b, x, &spatial_axes(b, x)?)?;
    call.finish(b, pooled)
}

fn spatial_axes(b: &Builder, x: Value) -> Built<Dims> {
    channels(b, x)?;
    Ok((2..b.rank(x)).collect())
}

pub(super) fn unpool(b: &mut Builder, call: &Call) -> Built {
    let [x, positions] = call.required();
    let input = b.dims(x);
    b.require_shape(positions, "I", &input)?;
    let (axes, _) = window::axes(call, &input, None)?;
    let sizes = call.sizes(b, "output_shape", 2)?.unwrap_or_else(|| {
        let size = |axis: &Axis| axis.reach(axis.input) - (axis.pads[0] + axis.pads[1]);
        input[..2].iter().copied().chain(axes.iter().map(size)).collect()
    });
    let shape = shape_of(&sizes)?;
    require!(shape.len() == input.len(), "output_shape {shape:?} does not fit input {input:?}");

    let count = shape.iter().product();
    let (zeros, updates) = (b.full(b.dtype(x), &[count], 0.0)?, b.flatten(x, 0..input.len())?);
    let positions = b.flatten(positions, 0..input.len())?;
    let positions = b.checked_indices(positions, count)?;
    let spread = b.scatter(zeros, 0, positions, updates, None)?;
    b.reshape(spread, &shape)
}

/// Col2Im: adds each element of each block to its place in an image.
pub(super) fn blocks_to_image(b: &mut Builder, call: &Call) -> Built {
    let x = call.input(0);
    let [_, rows, count] = b.sizes(x, "the input")?;
    let image = call.shape(b, "image_shape", 1)?;
    let block = call.shape(b, "block_shape", 2)?;
    let [input, weights] = [&image, &block].map(|field| spliced(field, 0..0, &shape![1, 1]));
    let Sliding { windows, field, .. } = Sliding::new(call, &input, Some(&weights))?;
    check_size(&field)?;
    let [taps, places] = [&block, &field].map(|shape| shape.iter().product::<Size>());
    require!(
        rows.is_multiple_of(taps) && count == places,
        "input {:?} does not hold {field:?} blocks of {block:?}",
        b.shape(x)
    );
    let blocks = b.regroup(x, 1..3, &[&[rows / taps], &block[..], &field].concat())?;
    let sums = b.col2im(blocks, windows, &image)?;
    call.finish(b, sums)
}
