//! Normalisation layers. Statistics are taken in `f32`, or in `f64` if the input or `stash_type`
//! is.

use tensorproof_ir::{DType, Op, require, unsupported};

use super::arithmetic::power;
use super::call::{Call, axes_of, channels};
use super::reduction;
use crate::build::formula::{cast, equal, select, sqrt};
use crate::build::{Builder, Built, wide};
use crate::program::{Dims, Pooling, Size, Value, Window};

fn epsilon(call: &Call) -> f64 {
    call.real("epsilon", 1e-5)
}

/// The first input in the type that statistics are taken in.
fn stashed(b: &mut Builder, call: &Call) -> Built {
    match call.precision("stash_type")? {
        Some(DType::F64) => b.cast(call.input(0), DType::F64),
        _ => b.widen(call.input(0)),
    }
}

/// The mean, and the mean square of the distances from it.
fn moments(b: &mut Builder, x: Value, axes: &[usize]) -> Built<[Value; 2]> {
    let mean = b.mean(x, axes)?;
    Ok([mean, b.mean((x - mean) * (x - mean), axes)?])
}

/// A scale or bias in the type and shape of `x`.
fn spread(b: &mut Builder, parameter: Value, x: Value) -> Built {
    let parameter = b.cast(parameter, b.dtype(x))?;
    b.broadcast(parameter, &b.dims(x))
}

pub(super) fn layer(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let x = stashed(b, call)?;
    let axis = call.axis(b, x, -1)?;
    let (normal, scale) =
        (b.normalize(x, axis, true, epsilon(call))?, spread(b, call.input(1), x)?);
    let mut y = b.compute(normal * scale)?;
    if let Some(bias) = call.optional(2) {
        let bias = spread(b, bias, x)?;
        y = b.compute(y + bias)?;
    }
    // Before opset 17 the scale may have a type of its own, which the result takes.
    let mut outputs = vec![b.narrow(y, b.dtype(call.input(1)))?];
    if call.wants_from(1) {
        let dtype = call.precision("stash_type")?.unwrap_or(DType::F32);
        let [mean, variance] = moments(b, x, &(axis..b.rank(x)).collect::<Dims>())?;
        outputs.push(b.cast(mean, dtype)?);
        outputs.push(b.compute(cast(1.0 / sqrt(variance + epsilon(call)), dtype))?);
    }
    Ok(outputs)
}

/// The result, and the inverse roots that SimplifiedLayerNormalization can show.
pub(super) fn root_mean_square(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let (x, scale) = (stashed(b, call)?, call.input(1));
    let (dtype, axis) = (b.dtype(scale), call.axis(b, x, -1)?);
    let normal = b.normalize(x, axis, false, epsilon(call))?;
    let normal = b.cast(normal, wide(dtype))?;
    let scale = spread(b, scale, normal)?;
    let mut outputs = vec![b.compute(cast(normal * scale, dtype))?];
    if call.wants_from(1) {
        let dtype = call.precision("stash_type")?.unwrap_or(DType::F32);
        let power = b.mean(x * x, &(axis..b.rank(x)).collect::<Dims>())?;
        outputs.push(b.compute(cast(1.0 / sqrt(power + epsilon(call)), dtype))?);
    }
    Ok(outputs)
}

/// GroupNormalization, and InstanceNormalization, whose every channel is a group.
pub(super) fn group(b: &mut Builder, call: &Call) -> Built {
    let x = stashed(b, call)?;
    let (shape, channels) = (b.dims(x), channels(b, x)?);
    let (mut grouped, mut layout) = (x, vec![channels]);
    if call.op == Op::GroupNormalization {
        let groups = Size::from(call.positive("num_groups", None)?);
        require!(channels.is_multiple_of(groups), "{channels} channels make no {groups} groups");
        grouped = b.regroup(x, 1..2, &[groups, channels / groups])?;
        // At opset 18 a whole group shares its scale and bias.
        layout = vec![groups, if call.opset < 21 { Size::ONE } else { channels / groups }];
    }
    let mut parameter = |name, position| {
        b.require_shape(call.input(position), name, &[layout.iter().product()])?;
        let parameter = b.reshape(call.input(position), &layout)?;
        let parameter = b.align(parameter, 1, b.rank(grouped))?;
        spread(b, parameter, grouped)
    };
    let (scale, bias) = (parameter("the scale", 1)?, parameter("the bias", 2)?);
    let normal = b.normalize(grouped, 2, true, epsilon(call))?;
    let y = call.finish(b, normal * scale + bias)?;
    b.reshape(y, &shape)
}

pub(super) fn batch(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let x = b.widen(call.input(0))?;
    let (shape, dtype) = (b.dims(x), b.dtype(x));
    require!(!shape.is_empty(), "the input cannot be a scalar");
    let trains = call.is_set("training_mode");
    if call.wants_from(1) && !trains {
        require!(call.opset < 14, "there are running statistics only in training mode");
        return Err(unsupported!("training mode before opset 14").into());
    }
    let features = match &shape[1..] {
        [] => &[Size::ONE],
        all if call.flag("spatial") == Some(false) => all,
        all => &all[..1],
    };
    let mut parameter = |name, position| {
        b.require_shape(call.input(position), name, features)?;
        let parameter = b.cast(call.input(position), dtype)?;
        if shape.len() == 1 { Ok(parameter) } else { b.align(parameter, 1, shape.len()) }
    };
    let (scale, bias) = (parameter("the scale", 1)?, parameter("the bias", 2)?);
    let given = [parameter("the mean", 3)?, parameter("the variance", 4)?];

    let others: Dims = (0..shape.len()).filter(|&axis| axis != 1).collect();
    let [mean, variance] = if trains { moments(b, x, &others)? } else { given };
    // A sum, a product and a sum, which a convolution can apply as it stores its result.
    let y = (x + -mean) * (scale / sqrt(variance + epsilon(call))) + bias;
    let mut outputs = vec![call.finish(b, y)?];
    if trains {
        let (momentum, dtype) = (call.real("momentum", 0.9), b.dtype(call.input(3)));
        for (old, new) in given.into_iter().zip([mean, variance]) {
            let running = b.compute(cast(old * momentum + new * (1.0 - momentum), dtype))?;
            outputs.push(b.reshape(running, features)?);
        }
    }
    Ok(outputs)
}

pub(super) fn mean_variance(b: &mut Builder, call: &Call) -> Built {
    let x = b.widen(call.input(0))?;
    let mut axes = axes_of(call.ints("axes").unwrap_or(&[0, 2, 3]), b.rank(x))?;
    if axes.is_empty() {
        axes = (0..b.rank(x)).collect();
    }
    let [mean, variance] = moments(b, x, &axes)?;
    // Adding the negated mean keeps this apart from the differences under the variance, so that
    // neither is stored.
    call.finish(b, (x + -mean) / (sqrt(variance) + call.real("epsilon", 1e-9)))
}

pub(super) fn lp(b: &mut Builder, call: &Call) -> Built {
    let x = b.widen(call.input(0))?;
    let (axis, p) = (call.axis(b, x, -1)?, call.int("p").unwrap_or(2));
    require!(matches!(p, 1 | 2), "'p' must be 1 or 2, not {p}");
    let norm = if p == 1 { reduction::l1(b, x, &[axis])? } else { reduction::l2(b, x, &[axis])? };
    // A norm of zero gives zeros.
    call.finish(b, x / select(equal(norm, 0.0), f64::INFINITY, norm))
}

pub(super) fn local_response(b: &mut Builder, call: &Call) -> Built {
    let x = b.widen(call.input(0))?;
    let (shape, channels, size) = (b.dims(x), channels(b, x)?, call.positive("size", None)?);
    let [before, after] = [(size - 1) / 2, size / 2].map(|reach| channels.min(reach).concrete());
    let window = Window { size: before + 1 + after, before: before as isize, ..Window::POINT };
    // The window slides along the channels, so they trade places with the field.
    let x = b.flatten(x, 2..shape.len())?;
    let squares = b.compute(x * x)?;
    let squares = b.swap_axes(squares, 1, 2)?;
    let sums = b.pool(squares, Pooling::Sum, &[window], &[channels])?;
    let sums = b.swap_axes(sums, 1, 2)?;
    let energy = sums * (call.real("alpha", 1e-4) / size as f64) + call.real("bias", 1.0);
    let y = call.finish(b, x / power(energy, call.real("beta", 0.75)))?;
    b.reshape(y, &shape)
}
