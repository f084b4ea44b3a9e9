//! Sampling each lane of a tensor at given coordinates.

use itertools::Itertools;
use tensorproof_ir::DType;

use super::axis::{Axis, is_early};
use crate::Result;
use crate::budget::STEPS_PER_ELEMENT;
use crate::call::Call;
use crate::number::{Interval, Row, Scalar};
use crate::ops::interpolation::Kernel;
use crate::shape::Lanes;
use crate::value::Value;

pub(super) fn nearest(
    call: &Call,
    x: &Value,
    axis: &Axis,
    sources: &[Interval],
) -> Result<Vec<Vec<Scalar>>> {
    type Rounding = fn(f64) -> f64;
    let options: [(&str, Rounding); 4] = [
        ("round_prefer_floor", |x| (x - 0.5).ceil()),
        ("round_prefer_ceil", |x| (x + 0.5).floor()),
        ("floor", f64::floor),
        ("ceil", f64::ceil),
    ];
    let round = if is_early(call) { f64::floor } else { call.choice("nearest_mode", &options)? };
    // The first Resize names no rounding, and runtimes differ when it shrinks.
    let is_open = is_early(call) && axis.scale.value() < 1.0 && !call.math.rules.concrete;
    let reach = |x: &Interval| {
        axis.clamp(round(x.lo))..=axis.clamp(if is_open { x.hi.ceil() } else { round(x.hi) })
    };
    let reaches = sources.iter().map(reach).collect_vec();
    let widest = reaches.iter().map(|reach| reach.clone().count()).max().unwrap_or(0);
    call.budget.spend(&[x.count() / axis.input.max(1), axis.output], widest)?;
    Ok(Lanes::new(x.shape(), &[axis.axis]).map(&x.array(), |lane| {
        let candidates = reaches.iter().map(|reach| lane[reach.clone()].iter().copied());
        candidates.filter_map(|candidates| candidates.reduce(Scalar::union)).collect()
    }))
}

pub(super) fn interpolate(
    call: &Call,
    x: &Value,
    axis: &Axis,
    sources: &[Interval],
    kernel: Kernel,
) -> Result<Vec<Vec<Scalar>>> {
    let m = call.math.of(x.dtype());
    let filter = |&source: &Interval| filter(call, x, axis, source, kernel);
    let filters: Vec<_> = sources.iter().map(filter).try_collect()?;
    Ok(Lanes::new(x.shape(), &[axis.axis]).map(&x.array(), |lane| {
        let sample = |(taps, weights): &(Vec<usize>, Row)| {
            let values = taps.iter().map(|&tap| lane[tap]).collect();
            // `a + (b - a) * t` turns an infinity into NaN.
            m.or_nan_if_unbounded(m.store(m.either_zero(m.dot(&values, weights))))
        };
        filters.iter().map(sample).collect()
    }))
}

/// The elements that are mixed at the coordinate `source`, and their weights.
fn filter(
    call: &Call,
    x: &Value,
    axis: &Axis,
    source: Interval,
    kernel: Kernel,
) -> Result<(Vec<usize>, Row)> {
    let (m, last) = (call.math.of(x.dtype()), axis.last());
    let is_antialiased = call.flag("antialias", false);
    let excludes_outside = call.flag("exclude_outside", false);
    let stretch = if is_antialiased { axis.scale.value().min(1.0) } else { 1.0 };
    // A source further out is extrapolated, and its value is not used.
    let source = source.map(|x| x.clamp(-1.0, last + 1.0));
    let (centre, radius) = (source.lo.midpoint(source.hi), (source.hi - source.lo) / 2.0);
    let weight = |at: f64| kernel.at(((at - centre) * stretch).abs());

    let reach = kernel.reach() / stretch;
    let (first, end) = ((source.lo - reach).ceil(), (source.hi + reach).floor());
    let count = ((end - first) as usize).saturating_add(1);
    call.budget.spend(&[x.count() / axis.input, count], STEPS_PER_ELEMENT)?;
    let is_used = |&at: &f64| {
        let is_excluded = excludes_outside && !(0.0..=last).contains(&at);
        !is_excluded && (!m.rules.concrete || weight(at) != 0.0)
    };
    let mut taps = (0..count).map(|tap| first + tap as f64).filter(is_used).collect_vec();
    let total: f64 = taps.iter().map(|&at| weight(at)).sum();

    // The kernel's steepest slope, and the roundings' worth of error in a weight.
    let (slope, roundings) = match kernel {
        Kernel::Cubic(a) => (2.0 + a.abs(), 16.0 + 64.0 * a.abs()),
        Kernel::Linear => (1.0, 4.0),
    };
    let unit = m.unit.max(m.of(DType::F32).unit);
    let error = (slope * stretch * radius + roundings * unit) / total.abs();
    // Dividing by the total passes each weight's error on to the others.
    let others = if is_antialiased || excludes_outside { taps.len() as f64 } else { 0.0 };
    let share = |&at: &f64| {
        m.inexact(Interval::point(weight(at) / total), |w| error * (1.0 + others * w)).into()
    };
    let mut weights: Vec<Scalar> = taps.iter().map(share).collect();

    // A source that is moved to the edge has a new neighbour, whose zero weight may spread NaN.
    for (is_moved, neighbour) in [(source.lo < 0.0, 1.0), (source.hi > last, last - 1.0)] {
        if is_moved && !m.rules.concrete {
            taps.push(neighbour);
            weights.push(m.zero());
        }
    }
    Ok((taps.into_iter().map(|at| axis.clamp(at)).collect(), weights.into_iter().collect()))
}
