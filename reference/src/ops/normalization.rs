//! Normalisations.

use itertools::Itertools;
use tensorproof_ir::{DType, Op, require, unsupported};

use super::reduction::norm;
use crate::Result;
use crate::call::Call;
use crate::number::{Math, Scalar};
use crate::shape::{self, Lanes, broadcast};
use crate::value::{Array, Value};

/// The mean and the population variance of a lane.
fn moments(m: &Math, lane: &[Scalar]) -> (Scalar, Scalar) {
    moments_by(m, lane, m.rules.profile.one_pass_variance)
}

fn moments_by(m: &Math, lane: &[Scalar], may_take_one_pass: bool) -> (Scalar, Scalar) {
    // Welford's method divides as it goes, so not even small integers are summed exactly.
    let lane = lane.iter().map(|&x| m.blur(m.store(x), 1.0)).collect_vec();
    let mean = m.mean(&lane).settled();
    let two_pass = m.mean(lane.iter().map(|&x| m.square(m.sub(x, mean).settled())));
    let mut variance = two_pass.settled();
    if may_take_one_pass {
        variance =
            m.either(variance, m.sub(m.mean(lane.iter().map(|&x| m.square(x))), m.square(mean)));
        // An infinite mean makes that NaN, which the usual clamp at zero may skip as any Max may.
        if mean.bounds().magnitude() == f64::INFINITY {
            variance = m.either(variance, m.zero());
        }
    }
    // With an infinity in the lane, Welford's mean is NaN.
    (m.or_nan_if_unbounded(mean), variance)
}

/// `1 / sqrt(variance + epsilon)`.
fn inverse_deviation(call: &Call, m: &Math, variance: Scalar) -> Scalar {
    let sum = m.add(variance, m.constant(call.float("epsilon", 1e-5)));
    m.reciprocal(m.sqrt(sum))
}

/// `(x - mean) * factor`, which may be multiplied out.
fn standardize(m: &Math, x: Scalar, mean: Scalar, factor: Scalar) -> Scalar {
    m.mul(m.sub(x, mean), factor)
}

/// The arithmetic that `stash_type` asks for.
fn stash<'a>(call: &Call<'a>) -> Result<Math<'a>> {
    let dtype = call.node.dtype("stash_type")?.unwrap_or(DType::F32);
    require!(dtype.is_float() && dtype.bits() >= 16, "'stash_type' cannot be {dtype}");
    Ok(call.math.of(dtype))
}

/// The second stage: `normalized * scale + bias`, with inputs 1 and 2 seen as tensors of `shape`.
fn scale_and_shift(call: &Call, normalized: Value, shape: Option<&[usize]>) -> Result<Value> {
    let m = call.math.of(normalized.dtype());
    let mut operands = vec![normalized.array()];
    for parameter in [1, 2].into_iter().filter_map(|index| call.optional(index)) {
        let parameter = call.read(&parameter.reshape(shape.unwrap_or(parameter.shape()))?);
        broadcast(&parameter, normalized.shape())?;
        operands.push(parameter);
    }
    call.zip(m.dtype, &operands, &|x| {
        let scaled = m.mul(x[0], x[1]);
        m.either_zero(x.get(2).map_or(scaled, |&bias| m.add(scaled, bias)))
    })
}

/// The first stage: each lane along `axes` with zero mean and unit variance. Also the lanes' means
/// and inverse deviations.
fn normalize(
    call: &Call,
    m: &Math,
    x: &Array,
    axes: &[usize],
) -> Result<(Value, Vec<Scalar>, Vec<Scalar>)> {
    let (mut means, mut factors) = (Vec::new(), Vec::new());
    let scalars = Lanes::new(x.shape(), axes).transform(x, |lane| {
        let (mean, variance) = moments(m, lane);
        let factor = inverse_deviation(call, m, variance);
        means.push(m.either_zero(mean));
        factors.push(factor);
        lane.iter().map(|&x| standardize(m, m.store(x.settled()), mean, factor)).collect()
    });
    Ok((call.result(call.math.dtype, x.shape(), scalars)?, means, factors))
}

pub(super) fn layer(call: &Call) -> Result<Vec<Value>> {
    let (stash, x) = (stash(call)?, call.operand(0)?);
    let axes = (call.axis(-1)?..x.ndim()).collect_vec();
    let (normalized, means, factors) = normalize(call, &stash, &x, &axes)?;
    let statistic =
        |scalars| call.result(stash.dtype, &shape::reduced_shape(x.shape(), &axes, true), scalars);
    // Before opset 17 the scale may have a type of its own, which the result takes.
    let normalized = match call.input(1)?.dtype() {
        dtype if dtype == normalized.dtype() => normalized,
        dtype => call.result(dtype, x.shape(), normalized.iter().collect())?,
    };
    Ok(vec![scale_and_shift(call, normalized, None)?, statistic(means)?, statistic(factors)?])
}

/// GroupNormalization, and InstanceNormalization, whose groups have one channel.
pub(super) fn group(call: &Call) -> Result<Value> {
    let (batch, channels, spatial) = call.image()?;
    let is_grouped = call.node.op == Op::GroupNormalization;
    let groups = if is_grouped { call.positive("num_groups")? } else { channels };
    require!(channels.is_multiple_of(groups), "{channels} channels do not make {groups} groups");
    let per_group = channels.checked_div(groups).unwrap_or(1);
    // Before opset 21 a group shares one scale and one bias.
    let (m, parameters_per_group) = match is_grouped {
        true if call.opset >= 21 => (stash(call)?, per_group),
        _ => (call.math, 1),
    };
    (1..=2).try_for_each(|index| call.expect_shape(index, &[groups * parameters_per_group]))?;
    let x = call.input(0)?;
    let grouped = x.reshape(&[batch, groups, per_group, shape::volume(spatial)])?;
    call.budget.reserve(grouped.shape())?;
    let (normalized, ..) = normalize(call, &m, &call.read(&grouped), &[2, 3])?;
    scale_and_shift(call, normalized, Some(&[groups, parameters_per_group, 1]))?.reshape(x.shape())
}

/// The result, and the inverse roots that SimplifiedLayerNormalization can show.
pub(super) fn root_mean_square(call: &Call) -> Result<Vec<Value>> {
    let (m, x) = (stash(call)?, call.operand(0)?);
    let axes = (call.axis(-1)?..x.ndim()).collect_vec();
    let mut factors = Vec::new();
    let scalars = Lanes::new(x.shape(), &axes).transform(&x, |lane| {
        let lane = lane.iter().map(|&x| m.store(x.settled())).collect_vec();
        let factor = inverse_deviation(call, &m, m.mean(lane.iter().map(|&x| m.square(x))));
        factors.push(factor);
        // The function body passes the result through the type of the input.
        lane.iter().map(|&x| call.math.store(m.mul(x, factor))).collect()
    });
    let y = scale_and_shift(call, call.result(call.input(1)?.dtype(), x.shape(), scalars)?, None)?;
    let shape = shape::reduced_shape(x.shape(), &axes, true);
    let factors = call.wants(1).then(|| call.result(m.dtype, &shape, factors)).transpose()?;
    Ok([y].into_iter().chain(factors).collect())
}

pub(super) fn batch(call: &Call) -> Result<Vec<Value>> {
    let (m, x) = (&call.math, call.input(0)?);
    require!(x.rank() > 0, "the input must not be a scalar");
    if call.opset < 14 && (1..5).any(|index| call.wants(index)) {
        return Err(unsupported!("training before opset 14, whose statistics are not defined"));
    }
    let is_training = call.flag("training_mode", false);
    require!(!is_training || call.node.outputs.len() == 3, "training must have three outputs");
    // Unless it is spatial, each position of each channel has parameters of its own.
    let is_spatial = call.flag("spatial", true);
    let has_parameters = |axis: &usize| *axis == 1 || (*axis > 1 && !is_spatial);
    let (own_axes, shared_axes): (Vec<_>, Vec<_>) = (0..x.rank()).partition(has_parameters);
    let shape = own_axes.iter().map(|&axis| x.shape()[axis]).pad_using(1, |_| 1).collect_vec();
    (1..5).try_for_each(|index| call.expect_shape(index, &shape))?;
    let (scale, bias) = (call.input(1)?, call.input(2)?);
    let given_moments = [call.input(3)?, call.input(4)?];
    let statistics = m.of(given_moments[0].dtype());

    let mut running = [Vec::new(), Vec::new()];
    let y = call.map_lanes(&shared_axes, |lane| {
        let channel = running[0].len();
        let parameter = |value: &Value| m.of(value.dtype()).read(value.get(channel));
        let given = given_moments.map(parameter);
        let current = if is_training { moments(&m.in_f32_or_wider(), lane).into() } else { given };
        let [mean, variance] = current.map(|moment| m.store(moment));
        running[0].push(moving_average(call, &statistics, given[0], mean));
        running[1].push(moving_average(call, &statistics, given[1], variance));
        let factor = m.mul(inverse_deviation(call, m, variance), m.store(parameter(scale)));
        let bias = m.store(parameter(bias));
        lane.iter().map(|&x| m.either_zero(m.add(standardize(m, x, mean, factor), bias))).collect()
    })?;
    if !is_training {
        return Ok(vec![y]);
    }
    let [mean, variance] = running.map(|moment| call.result(statistics.dtype, &shape, moment));
    Ok(vec![y, mean?, variance?])
}

/// `given * momentum + current * (1 - momentum)`.
fn moving_average(call: &Call, m: &Math, given: Scalar, current: Scalar) -> Scalar {
    let momentum = m.constant(call.float("momentum", 0.9));
    let current = m.mul(m.store(current), m.store(m.sub(m.one(), momentum)));
    m.either_zero(m.add(m.mul(given, momentum), current))
}

pub(super) fn mean_variance(call: &Call) -> Result<Value> {
    let m = if call.opset >= 29 { call.math.in_f32_or_wider() } else { call.math };
    let may_take_one_pass = m.rules.profile.one_pass_variance && call.opset < 29;
    let given = Some(call.node.ints("axes").unwrap_or(&[0, 2, 3])).filter(|axes| !axes.is_empty());
    let epsilon = m.constant(call.float("epsilon", 1e-9));
    call.map_lanes(&shape::axes_or_all(given, call.input(0)?.rank())?, |lane| {
        let (mean, variance) = moments_by(&m, lane, may_take_one_pass);
        let deviation = m.add(m.sqrt(variance), epsilon);
        lane.iter().map(|&x| m.either_zero(m.div(m.sub(x, mean), deviation))).collect()
    })
}

pub(super) fn lp(call: &Call) -> Result<Value> {
    let (m, p) = (&call.math, call.int("p", 2));
    require!(p == 1 || p == 2, "'p' must be 1 or 2, not {p}");
    call.map_lanes(&[call.axis(-1)?], |lane| {
        // As in `norm`, the terms may have been scaled first.
        let norm = norm(m, &lane.iter().map(|&x| m.blur(x, 2.0)).collect_vec(), p as usize);
        let quotient = |x| m.either(m.div(x, norm), m.mul(x, m.reciprocal(norm)));
        let share = |x| norm.equals(m.zero()).select(|| m.zero(), || quotient(x));
        lane.iter().map(|&x| m.either_zero(share(x))).collect()
    })
}

/// `x / (bias + alpha / size * sum(x^2))^beta`, where the sum is over `size` neighbouring channels.
pub(super) fn local_response(call: &Call) -> Result<Value> {
    let (m, size) = (&call.math, call.positive("size")?);
    let (_, channels, _) = call.image()?;
    call.budget.spend(call.input(0)?.shape(), size.min(channels) * 4)?;
    // The attributes are `f32`, and so may be their quotient.
    let (single, alpha) = (m.of(DType::F32), f64::from(call.float("alpha", 1e-4)));
    let weight = m.store(single.div(alpha.into(), (size as f64).into()).settled());
    let (bias, beta) = (m.constant(call.float("bias", 1.0)), m.constant(call.float("beta", 0.75)));
    call.map_lanes(&[1], |lane| {
        let squares = lane.iter().map(|&x| m.square(x.settled())).collect_vec();
        // A running sum, which takes each square in and later out, keeps its earlier roundings.
        let mut drift = 0.0;
        let response = |c: usize| {
            let region = c.saturating_sub((size - 1) / 2)..=(c + size / 2).min(channels - 1);
            let base = m.add(bias, m.mul(weight, m.sum(&squares[region])));
            let drifted = m.inexact(base.bounds(), |_| drift);
            if m.rules.profile.running_lrn_sum {
                drift += 3.0 * single.unit.min(m.unit) * base.bounds().magnitude();
            }
            m.div(lane[c], m.pow(drifted.into(), beta))
        };
        (0..channels).map(response).collect()
    })
}
