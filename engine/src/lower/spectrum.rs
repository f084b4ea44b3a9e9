//! DFT, STFT and MelWeightMatrix.

use tensorproof_ir::{DType, Error, Tensor, require};

use super::call::{Call, axis_of, bounded, known_integer, scalar_of};
use super::fourier::{Complex, Fourier};
use crate::build::formula::{cast, equal, less, max, select};
use crate::build::{Builder, Built};
use crate::program::{Move, Value, View, shape};

/// The edges of the bands are worked out while planning.
const MOST_BANDS: u64 = 1 << 20;

/// Vocoders take the phase of many short frames as `atan(im / re)`. The first and last bins have no
/// imaginary part, and in f32 one real part in some ten thousand cancels to zero, which makes the
/// whole utterance NaN. So frames up to this length are transformed in f64.
const LONGEST_F64_FRAME: usize = 64;

/// The planes along the last axis of `x`, widened.
fn planes(b: &mut Builder, x: Value) -> Built<Complex> {
    let (x, last) = (b.widen(x)?, b.rank(x) - 1);
    let parts = b.shape(x)[last];
    require!(parts == 1 || parts == 2, "the last axis of {:?} must have size 1 or 2", b.shape(x));
    Ok(Complex {
        re: b.pick(x, last, 0)?,
        im: (parts == 2).then(|| b.pick(x, last, 1)).transpose()?,
    })
}

/// The first `bins` of the transform along the last axis.
fn transform(b: &mut Builder, x: Complex, sign: f64, bins: usize) -> Built<Complex> {
    let (shape, last) = (b.dims(x.re), b.rank(x.re) - 1);
    let rows = x.map(|plane| b.flatten(plane, 0..last))?;
    let spectra = Fourier { dtype: b.dtype(x.re), sign }.transform(b, rows, bins)?;
    spectra.map(|plane| b.regroup(plane, 0..1, &shape[..last]))
}

fn known_count(b: &mut Builder, x: Value, name: &str, least: i64) -> Built<usize> {
    bounded(name, known_integer(b, x, name)?, least)
}

pub(super) fn dft(b: &mut Builder, call: &Call) -> Built {
    let (x, is_inverse, is_half) = (call.input(0), call.is_set("inverse"), call.is_set("onesided"));
    let axis = match call.optional(2) {
        Some(axis) => known_integer(b, axis, "axis")?,
        None => call.int("axis").unwrap_or(if call.opset < 20 { 1 } else { -2 }),
    };
    let (axis, last) = (axis_of(axis, b.rank(x))?, b.rank(x) - 1);
    require!(axis < last, "the last axis holds the parts of a number, and cannot be transformed");
    let (given, mut signal) = (b.shape(x)[axis].concrete(), planes(b, x)?);
    let fits = !is_half || signal.im.is_some() == is_inverse;
    require!(fits, "a one-sided spectrum is complex, and its signal is real");
    let length = match call.optional(1) {
        Some(length) => known_count(b, length, "dft_length", 1)?,
        None if is_half && is_inverse => bounded("dft_length", 2 * (given as i64 - 1), 1)?,
        None => bounded("dft_length", given as i64, 1)?,
    };
    let half = length / 2 + 1;
    let used = given.min(if is_half && is_inverse { half } else { length });
    signal = signal.map(|plane| {
        let plane = b.swap_axes(plane, axis, last - 1)?;
        let mut plane = b.slice(plane, last - 1, 0..used)?;
        if is_half && is_inverse {
            // Each bin but the two ends stands for its mirror image too.
            let bins = b.iota(used)?;
            let is_end = equal(bins, 0i64) | equal(bins + bins, length);
            plane = b.compute(select(is_end, plane, plane + plane))?;
        }
        b.pad_with(plane, last - 1, [0, length - used], 0.0)
    })?;
    let bins = if is_half && !is_inverse { half } else { length };
    let mut y = transform(b, signal, if is_inverse { 1.0 } else { -1.0 }, bins)?;
    y.im = y.im.filter(|_| !(is_half && is_inverse));
    let y = y.map(|plane| {
        let plane = if is_inverse { b.compute(plane / length)? } else { plane };
        b.swap_axes(plane, axis, last - 1)
    })?;
    let y = b.stack(&y.planes(), last)?;
    call.finish(b, y)
}

pub(super) fn stft(b: &mut Builder, call: &Call) -> Built {
    // PyTorch exports a real signal without its last axis.
    let x = call.input(0);
    let x = if b.rank(x) == 2 { b.unsqueeze(x, 2)? } else { x };
    let [batch, samples, _] = b.sizes(x, "the signal")?;
    let step = known_count(b, call.input(1), "frame_step", 1)?;
    let window = call.optional(2);
    let length = match call.optional(3) {
        Some(length) => known_count(b, length, "frame_length", 1)?,
        None => bounded("frame_length", window.map_or(samples, |it| b.count(it)), 1)?,
    };
    window.map(|window| b.require_shape(window, "the window", &shape![length])).transpose()?;
    require!(samples >= length, "a frame of {length} does not fit in {samples} samples");
    let is_double = length <= LONGEST_F64_FRAME || b.dtype(x) == DType::F64;
    let dtype = if is_double { DType::F64 } else { DType::F32 };
    let (x, window) = (b.cast(x, dtype)?, window.map(|it| b.cast(it, dtype)).transpose()?);
    let (signal, is_half) = (planes(b, x)?, call.flag("onesided").unwrap_or(true));
    require!(!is_half || signal.im.is_none(), "a complex signal has no one-sided spectrum");
    let hop = Move { axis: 1, source: 1, step: step as isize };
    let view = View::new(2, [Move::along(0, 0), hop, Move::along(2, 1)]);
    let frames = signal.map(|plane| {
        let frames =
            b.view(plane, view.clone(), &shape![batch, (samples - length) / step + 1, length])?;
        window.map_or(Ok(frames), |window| b.compute(frames * window))
    })?;
    let y = transform(b, frames, -1.0, if is_half { length / 2 + 1 } else { length })?;
    let y = b.stack(&y.planes(), 3)?;
    call.finish(b, y)
}

pub(super) fn mel_weights(b: &mut Builder, call: &Call) -> Built {
    let bands = known_count(b, call.input(0), "num_mel_bins", 0)?;
    Error::check_limit("the number of mel bins", bands as u128, MOST_BANDS)?;
    let length = known_count(b, call.input(1), "dft_length", 0)?;
    let rate = known_count(b, call.input(2), "sample_rate", 1)?;
    let mut hertz = |position| {
        let edge = scalar_of(b, call.input(position), "an edge")?;
        b.known_reals(edge).map(|edge| edge[0])
    };
    let (lower, upper, bins) = (hertz(3)?, hertz(4)?, length / 2 + 1);
    let bin = |hertz: f64| ((length + 1) as f64 * hertz / rate as f64).floor();
    let fits = 0.0 <= lower && lower <= upper && 2.0 * upper <= rate as f64;
    require!(fits, "{lower} to {upper} Hz does not lie below half of the rate of {rate}");
    let growth = (700.0 + upper) / (700.0 + lower);
    let edge = |at| bin((700.0 + lower) * growth.powf(at as f64 / (bands + 2) as f64) - 700.0);
    let edges = b.constant(Tensor::vector((0..bands + 2).map(edge).collect::<Vec<_>>()));
    let mut from = |first| b.slice(edges, 0, first..first + bands);
    let (left, peak, right, places) = (from(0)?, from(1)?, from(2)?, b.iota(bins)?);
    let places = b.reshape(places, &shape![bins, 1])?;
    let at = b.cast(places, DType::F64)?;
    let slope = select(less(at, peak), (at - left) / (peak - left), (right - at) / (right - peak));
    let weights = select(equal(at, peak), 1.0, max(slope, 0.0));
    b.compute(cast(weights, call.dtype("output_datatype")?.unwrap_or(DType::F32)))
}
