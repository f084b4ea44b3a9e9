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
    // Welford's method divides as it goes, so not even small integers are summed exactly.
    let lane = lane.iter().map(|&x| m.blur(m.store(x), 1.0)).collect_vec();
    let mean = m.mean(lane.iter().copied()).settled();
    let two_pass = m.mean(lane.iter().map(|&x| m.square(m.sub(x, mean).settled())));
    let mut variance = two_pass.settled();
    if m.rules.profile.one_pass_variance {
        variance =
            m.either(variance, m.sub(m.mean(lane.iter().map(|&x| m.square(x))), m.square(mean)));
    }
    // With an infinity in the lane, Welford's mean is NaN.
    (if mean.bounds().is_finite() { mean } else { m.either(mean, f64::NAN.into()) }, variance)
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
    let grouped = x.reshape(&[batch, groups, per_group, spatial.iter().product()])?;
    call.budget.reserve(grouped.shape())?;
    let (normalized, ..) = normalize(call, &m, &call.read(&grouped), &[2, 3])?;
    scale_and_shift(call, normalized, Some(&[groups, parameters_per_group, 1]))?.reshape(x.shape())
}

pub(super) fn root_mean_square(call: &Call) -> Result<Value> {
    let (m, x) = (stash(call)?, call.operand(0)?);
    let axes = (call.axis(-1)?..x.ndim()).collect_vec();
    let scalars = Lanes::new(x.shape(), &axes).transform(&x, |lane| {
        let lane = lane.iter().map(|&x| m.store(x.settled())).collect_vec();
        let factor = inverse_deviation(call, &m, m.mean(lane.iter().map(|&x| m.square(x))));
        // The function body passes the result through the type of the input.
        lane.iter().map(|&x| call.math.store(m.mul(x, factor))).collect()
    });
    scale_and_shift(call, call.result(call.input(1)?.dtype(), x.shape(), scalars)?, None)
}

pub(super) fn batch(call: &Call) -> Result<Vec<Value>> {
    let (m, x) = (&call.math, call.operand(0)?);
    require!(x.ndim() > 0, "the input must not be a scalar");
    let is_training = call.flag("training_mode", false);
    if call.opset < 14 && (1..5).any(|index| call.wants(index)) {
        return Err(unsupported!(
            "training before opset 14, whose saved statistics are not defined"
        ));
    }
    require!(!is_training || call.node.outputs.len() == 3, "training must have three outputs");
    let is_spatial = call.flag("spatial", true);
    let is_parameter_axis = |axis: &usize| *axis == 1 || (*axis > 1 && !is_spatial);
    let (parameter_axes, other_axes): (Vec<_>, Vec<_>) = (0..x.ndim()).partition(is_parameter_axis);
    let shape =
        parameter_axes.iter().map(|&axis| x.shape()[axis]).pad_using(1, |_| 1).collect_vec();
    (1..5).try_for_each(|index| call.expect_shape(index, &shape))?;
    let [scale, bias, given_mean, given_variance] = [1, 2, 3, 4].map(|index| call.input(index));
    let (scale, bias, given) = (scale?, bias?, [given_mean?, given_variance?]);
    let statistics = m.of(given[0].dtype());
    let momentum = statistics.constant(call.float("momentum", 0.9));
    let mut running = [Vec::new(), Vec::new()];
    let scalars = Lanes::new(x.shape(), &other_axes).transform(&x, |lane| {
        let channel = running[0].len();
        let parameter = |value: &Value| m.of(value.dtype()).read(value.get(channel));
        let current = match is_training {
            true => moments(&m.in_f32_or_wider(), lane).into(),
            false => given.map(parameter),
        };
        for ((running, given), current) in running.iter_mut().zip(given).zip(current) {
            let s = &statistics;
            let current = s.mul(s.store(m.store(current)), s.store(s.sub(s.one(), momentum)));
            running.push(s.either_zero(s.add(s.mul(parameter(given), momentum), current)));
        }
        let [mean, variance] = current.map(|statistic| m.store(statistic));
        let factor = m.mul(inverse_deviation(call, m, variance), m.store(parameter(scale)));
        let bias = m.store(parameter(bias));
        lane.iter().map(|&x| m.either_zero(m.add(standardize(m, x, mean, factor), bias))).collect()
    });
    let running = running
        .into_iter()
        .filter(|_| is_training)
        .map(|scalars| call.result(statistics.dtype, &shape, scalars));
    std::iter::once(call.result(m.dtype, x.shape(), scalars)).chain(running).collect()
}

pub(super) fn mean_variance(call: &Call) -> Result<Value> {
    let x = call.operand(0)?;
    let m = if call.opset >= 29 { call.math.in_f32_or_wider() } else { call.math };
    let axes = match call.node.ints("axes").unwrap_or(&[0, 2, 3]) {
        [] => (0..x.ndim()).collect(),
        axes => shape::axes(axes, x.ndim())?,
    };
    let epsilon = m.constant(call.float("epsilon", 1e-9));
    let scalars = Lanes::new(x.shape(), &axes).transform(&x, |lane| {
        let (mean, variance) = moments(&m, lane);
        let deviation = m.add(m.sqrt(variance), epsilon);
        lane.iter().map(|&x| m.either_zero(m.div(m.sub(x, mean), deviation))).collect()
    });
    call.result(m.dtype, x.shape(), scalars)
}

pub(super) fn lp(call: &Call) -> Result<Value> {
    let (m, x, p) = (&call.math, call.operand(0)?, call.int("p", 2));
    require!(p == 1 || p == 2, "'p' must be 1 or 2, not {p}");
    let scalars = Lanes::new(x.shape(), &[call.axis(-1)?]).transform(&x, |lane| {
        // As in `norm`, the terms may have been scaled first.
        let norm = norm(m, &lane.iter().map(|&x| m.blur(x, 2.0)).collect_vec(), p as usize);
        let share = |x| {
            norm.equals(m.zero())
                .select(|| m.zero(), || m.either(m.div(x, norm), m.mul(x, m.reciprocal(norm))))
        };
        lane.iter().map(|&x| m.either_zero(share(x))).collect()
    });
    call.result(m.dtype, x.shape(), scalars)
}

pub(super) fn local_response(call: &Call) -> Result<Value> {
    let (m, x, size) = (&call.math, call.operand(0)?, call.positive("size")?);
    let (_, channels, _) = call.image()?;
    call.budget.spend(x.shape(), size.min(channels) * 4)?;
    // The attributes are `f32`, and so may be their quotient.
    let weight = m.store(
        m.of(DType::F32)
            .div(f64::from(call.float("alpha", 1e-4)).into(), (size as f64).into())
            .settled(),
    );
    let (bias, beta) = (m.constant(call.float("bias", 1.0)), m.constant(call.float("beta", 0.75)));
    let scalars = Lanes::new(x.shape(), &[1]).transform(&x, |lane| {
        let squares = lane.iter().map(|&x| m.square(x.settled())).collect_vec();
        // A running sum, which takes each square in and later out, keeps its earlier roundings.
        let mut drift = 0.0;
        let response = |c: usize| {
            let region = c.saturating_sub((size - 1) / 2)..=(c + size / 2).min(channels - 1);
            let base = m.add(bias, m.mul(weight, m.sum(squares[region].iter().copied())));
            let drifted = m.inexact(base.bounds(), |_| drift);
            drift += 3.0 * m.of(DType::F32).unit.min(m.unit) * base.bounds().magnitude();
            m.div(lane[c], m.pow(drifted.into(), beta))
        };
        (0..channels).map(response).collect()
    });
    call.result(m.dtype, x.shape(), scalars)
}
