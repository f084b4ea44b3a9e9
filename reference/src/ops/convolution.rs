//! Convolutions.

use itertools::Itertools;
use tensorproof_ir::require;

use super::activation::Activation;
use super::movement::concat;
use super::product::rows;
use super::window::{Axis, Window};
use crate::Result;
use crate::budget::STEPS_PER_ELEMENT;
use crate::call::Call;
use crate::number::{Math, Row, Scalar};
use crate::shape::{flatten, for_each_index, volume};
use crate::value::Value;

fn check_ranks(x: &Value, w: &Value) -> Result<()> {
    let fits = x.rank() >= 3 && w.rank() == x.rank();
    require!(fits, "the input and the weights must share a rank of 3 or more");
    Ok(())
}

/// Conv, in the type of `x`.
pub(super) fn conv(call: &Call, x: &Value, w: &Value, bias: Option<&Value>) -> Result<Value> {
    check_ranks(x, w)?;
    let window = Window::forward(call, &x.shape()[2..], Some(&w.shape()[2..]))?;
    convolve(call, &window, call.positive_or("group", 1)?, x, w, bias)
}

pub(super) fn conv_transpose(call: &Call) -> Result<Value> {
    let (x, w, groups) = (call.input(0)?, call.input(1)?, call.positive_or("group", 1)?);
    check_ranks(x, w)?;
    let (channels, maps, kernel) = (w.shape()[0], w.shape()[1], &w.shape()[2..]);
    require!(channels.is_multiple_of(groups), "{channels} channels do not make {groups} groups");
    let (window, is_open) = Window::transposed(call, &x.shape()[2..], Some(kernel))?;
    let by_group = w.reshape(&[groups, channels / groups, maps, volume(kernel)])?;
    let filters = call.transpose(&by_group, &[0, 2, 1, 3])?;
    let filters = filters.reshape(&[&[groups * maps, channels / groups], kernel].concat())?;
    call.open_if(is_open, convolve(call, &window, groups, x, &filters, call.optional(2))?)
}

/// The dot product of each filter with each window of its group's channels.
pub(super) fn convolve(
    call: &Call,
    window: &Window,
    groups: usize,
    x: &Value,
    w: &Value,
    bias: Option<&Value>,
) -> Result<Value> {
    let m = call.math.of(x.dtype());
    let (batch, channels, plane) = (x.shape()[0], x.shape()[1], volume(&x.shape()[2..]));
    let (maps, depth, kernel) = (w.shape()[0], w.shape()[1], volume(&w.shape()[2..]));
    let fills_groups = depth.checked_mul(groups) == Some(channels);
    require!(fills_groups, "{channels} channels are not {groups} groups of {depth}");
    require!(maps.is_multiple_of(groups), "{maps} filters do not make {groups} groups");
    require!(bias.is_none_or(|bias| bias.shape() == [maps]), "the bias must have shape [{maps}]");
    let spatial = window.output_shape()?;
    let shape = [&[batch, maps], &spatial[..]].concat();
    let patches = [&[batch, groups, depth, kernel], &spatial[..]].concat();
    call.budget.reserve(&shape)?;
    call.budget.spend(&shape, depth * kernel)?;
    call.budget.spend(&patches, STEPS_PER_ELEMENT / 4)?;

    let mut x = x.iter().map(|x| m.read(x)).collect_vec();
    let mut w = w.reshape(&[maps, depth * kernel])?;
    // What each channel of each image is padded with.
    let mut paddings = vec![m.zero(); batch * channels];
    let is_depthwise = groups > 1 && depth <= 1;
    if m.rules.profile.fast_convolution && m.is_float() && kernel > 1 && !is_depthwise {
        for (channel, padding) in x.chunks_mut(plane.max(1)).zip(&mut paddings) {
            allow_winograd(&m, channel, padding);
        }
        let weights = w.iter().map(|w| m.transformed(m.read(w), 0.0));
        w = Value::new(m.dtype, w.shape(), weights.collect())?;
    }

    let (filters, bias) = (rows(call, &w, 1), bias.map(|bias| call.read(bias)));
    let (positions, per_group) = (volume(&spatial), maps / groups);
    let mut y = vec![m.zero(); volume(&shape)];
    for_each_index(&spatial, |index| {
        let (taps, position) = (window.taps(index), flatten(index, &spatial));
        for (image, group) in (0..batch).cartesian_product(0..groups) {
            let mut patch = Row::with_capacity(depth * kernel);
            for channel in (0..depth).map(|channel| image * channels + group * depth + channel) {
                for tap in &taps {
                    patch.push(tap.map_or(&paddings[channel], |tap| &x[channel * plane + tap]));
                }
            }
            for map in group * per_group..(group + 1) * per_group {
                let sum = m.dot(&patch, &filters[map]);
                y[(image * maps + map) * positions + position] =
                    bias.as_ref().map_or(sum, |bias| m.add(sum, bias[[map]]));
            }
        }
    });
    call.result(m.dtype, &shape, y)
}

/// Winograd's transform may mix any element of a channel, or its padding, with the largest.
fn allow_winograd(m: &Math, channel: &mut [Scalar], padding: &mut Scalar) {
    let magnitudes = channel.iter().map(|x| x.bounds().magnitude());
    let largest = magnitudes.filter(|magnitude| magnitude.is_finite()).fold(0.0, f64::max);
    channel.iter_mut().chain([padding]).for_each(|x| *x = m.transformed(*x, largest));
}

/// A depthwise convolution over the input and the state before it, and the state after it.
pub(super) fn causal_conv_with_state(call: &Call) -> Result<Vec<Value>> {
    let (m, x, w) = (&call.math, call.input(0)?, call.input(1)?);
    let ([batch, channels, length], [_, _, kernel]) = (call.dimensions(0)?, call.dimensions(1)?);
    let dilation = call.positive_or("dilation", 1)?;
    let swish = Some(Activation::Swish { alpha: 1.0 });
    let activations = [("none", None), ("silu", swish), ("swish", swish)];
    let activation = call.choice("activation", &activations)?;
    require!(kernel > 0, "the kernel is empty");
    let state_shape = [batch, channels, (kernel - 1).saturating_mul(dilation)];
    call.expect_shape(1, &[channels, 1, kernel])?;
    call.expect_shape(3, &state_shape)?;

    let zeros = call.fill(&Value::zero(m.dtype)?, &state_shape)?;
    let history = concat(call, &[call.optional(3).unwrap_or(&zeros), x], 2)?;
    let [input, output, kernel, dilation] =
        [history.shape()[2], length, kernel, dilation].map(|n| n as i128);
    let axis = Axis { input, output, kernel, stride: 1, dilation, pad_before: 0, pad_after: 0 };
    let window = Window { axes: vec![axis], is_transposed: false };
    let mut y = match channels {
        0 => x.clone(),
        _ => convolve(call, &window, channels, &history, w, call.optional(2))?,
    };
    if let Some(activation) = activation {
        y = call.zip(m.dtype, &[y.array()], &|z| activation.apply(m, z[0]))?;
    }
    let latest = |i: &[usize]| flatten([i[0], i[1], length + i[2]], history.shape());
    Ok(vec![y, call.rearrange(&history, &state_shape, latest)?])
}
