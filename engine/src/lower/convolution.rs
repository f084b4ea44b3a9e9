//! Convolutions.

use strum::EnumString;
use tensorproof_ir::limits::MAX_ELEMENTS;
use tensorproof_ir::require;

use super::activation::{Coefficients, swish};
use super::call::{Call, bounded};
use super::quantize::dequantized;
use super::window::{self, Sliding};
use crate::build::formula::cast;
use crate::build::{Builder, Built};
use crate::program::{Convolution, Dims, Shape, Size, Value, Window, shape};

pub(super) fn conv(b: &mut Builder, call: &Call) -> Built {
    let sums = match dequantized::correlate(b, call)? {
        Some(sums) => sums,
        None => correlate(b, call, call.input(0), call.input(1))?,
    };
    let y = add_bias(b, sums, call.optional(2))?;
    call.finish(b, y)
}

/// The convolution that `call`'s attributes describe.
pub(super) fn correlate(b: &mut Builder, call: &Call, x: Value, weights: Value) -> Built {
    let Sliding { windows, field, .. } = Sliding::new(call, b.shape(x), Some(b.shape(weights)))?;
    b.conv(x, weights, Convolution { groups: call.positive("group", Some(1))?, windows }, &field)
}

/// Adds a number to each channel.
pub(super) fn add_bias(b: &mut Builder, sums: Value, bias: Option<Value>) -> Built {
    let Some(bias) = bias else { return Ok(sums) };
    b.require_shape(bias, "the bias", &b.shape(sums)[1..2])?;
    let bias = b.align(bias, 1, b.rank(sums))?;
    b.compute(sums + cast(bias, b.dtype(sums)))
}

/// Spreads the input out by the strides, and correlates it with the mirrored weights.
pub(super) fn transposed(b: &mut Builder, call: &Call) -> Built {
    let [x, weights] = call.required();
    let (input, kernel, groups) = (b.dims(x), b.dims(weights), call.positive("group", Some(1))?);
    let (axes, auto_pad) = window::axes(call, &input, Some(&kernel))?;
    require!(
        kernel[0] == input[1] && kernel[0].is_multiple_of(groups),
        "weights {kernel:?} in {groups} groups do not fit input {input:?}"
    );
    let extras = window::sizes(call, "output_padding", axes.len(), 0)?;
    let wanted = output_shape(call, axes.len())?;

    let (mut windows, mut field) = (Vec::new(), Shape::new());
    for (index, (axis, extra)) in axes.iter().zip(extras).enumerate() {
        require!(
            extra < axis.stride.max(axis.dilation),
            "'output_padding' {extra} must be below the stride or the dilation"
        );
        let full = axis.reach(axis.input) + extra;
        full.check_limit("an axis spread out by its stride", MAX_ELEMENTS)?;
        let same = auto_pad.is_same().then_some(axis.input * axis.stride);
        let (before, size) = match wanted.as_ref().map(|field| field[index].into()).or(same) {
            Some(size) => (auto_pad.split(full - size)[0], size),
            None => (axis.pads[0], full - (axis.pads[0] + axis.pads[1])),
        };
        require!(size >= 0, "pads {:?} remove more than all {full} positions", axis.pads);
        field.push(size);
        windows.push(Window {
            size: axis.kernel,
            stride: 1,
            dilation: axis.dilation,
            before: axis.span() as isize - 1 - before as isize,
            input_dilation: axis.stride,
        });
    }

    let mut mirrored = b.regroup(weights, 0..1, &shape![groups, kernel[0] / groups])?;
    mirrored = b.swap_axes(mirrored, 1, 2)?;
    for axis in 3..b.rank(mirrored) {
        mirrored = b.flip(mirrored, axis)?;
    }
    let mirrored = b.flatten(mirrored, 0..2)?;
    let sums = b.conv(x, mirrored, Convolution { groups, windows }, &field)?;
    let y = add_bias(b, sums, call.optional(2))?;
    call.finish(b, y)
}

/// Some exporters put the batch and the channels before the field.
fn output_shape(call: &Call, rank: usize) -> Built<Option<Dims>> {
    let Some(given) = call.ints("output_shape") else { return Ok(None) };
    let skipped = if given.len() == rank + 2 { 2 } else { 0 };
    let sizes = window::sizes(call, "output_shape", rank + skipped, 0)?;
    Ok(Some(sizes[skipped..].into()))
}

pub(super) fn causal(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    #[derive(Default, EnumString)]
    #[strum(serialize_all = "lowercase")]
    enum Activation {
        #[default]
        None,
        #[strum(serialize = "silu", serialize = "swish")]
        Swish,
    }
    let [x, weights] = call.required();
    let ([batch, channels, length], [_, _, size]) =
        (b.sizes(x, "input")?, b.sizes(weights, "weight")?);
    b.require_shape(weights, "weight", &shape![channels, 1, size])?;
    let dilation = call.positive("dilation", Some(1))?;
    let size = bounded("the kernel's size", size, 1)?;
    let history = Size::from((size - 1) * dilation);

    let past = match call.optional(3) {
        Some(past) => past,
        None => b.full(b.dtype(x), &[batch, channels, history], 0.0)?,
    };
    b.require_shape(past, "past_state", &[batch, channels, history])?;
    let joined = b.concat(&[past, x], 2)?;
    let windows = vec![Window { size, dilation, ..Window::POINT }];
    let sums = match channels.concrete() {
        0 => x,
        groups => b.conv(joined, weights, Convolution { groups, windows }, &[length])?,
    };
    let sums = add_bias(b, sums, call.optional(2))?;
    let y = match call.choice("activation")?.unwrap_or_default() {
        Activation::None => call.finish(b, sums)?,
        Activation::Swish => call.finish(b, swish(sums, &Coefficients::default()))?,
    };
    Ok(vec![y, b.slice(joined, 2, length..length + history)?])
}
