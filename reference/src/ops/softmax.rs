//! Ops on sums of exponentials. Their results must be those of a formula that cannot overflow.

use std::f64::consts::LN_2;

use itertools::Itertools;

use crate::Result;
use crate::call::Call;
use crate::number::{Elementary, Extreme, Int, Interval, Math, Scalar};
use crate::value::Value;

/// Softmax, LogSoftmax and Hardmax. Before opset 13 they take all axes from `axis` on as one.
pub(super) fn along_axis(call: &Call, f: fn(&Math, &[Scalar]) -> Vec<Scalar>) -> Result<Value> {
    let axes = match call.opset {
        13.. => vec![call.axis(-1)?],
        _ => (call.axis(1)?..call.input(0)?.rank()).collect(),
    };
    let m = call.math.at_opset(call.opset);
    call.map_lanes(&axes, |lane| f(&m, lane))
}

/// The result for a lane whose maximum is not a finite number, if it may be such a lane. The
/// formula then gives NaN, and for infinities a runtime may give a `limit` instead.
fn degenerate(m: &Math, lane: &[Scalar], limit: Interval) -> Option<Vec<Scalar>> {
    let nan = Scalar::from(Interval::NAN);
    let bounds = || lane.iter().map(|x| x.bounds());
    if bounds().any(|x| !x.has_numbers()) {
        return Some(vec![nan; lane.len()]);
    }
    let is_degenerate =
        bounds().any(|x| x.hi == f64::INFINITY) || bounds().all(|x| x.lo == f64::NEG_INFINITY);
    is_degenerate.then(|| vec![m.either(nan, limit.into()); lane.len()])
}

pub(super) fn softmax(m: &Math, lane: &[Scalar]) -> Vec<Scalar> {
    let shares = m.blur(Interval::new(0.0, 1.0).into(), 0.0).bounds();
    if let Some(result) = degenerate(m, lane, shares) {
        return result;
    }
    let mut y = quotients(m, lane, shares);
    if m.rules.profile.local_rounding {
        bound_by_peak(m, lane, &mut y);
    }
    y
}

/// Loose scores leave a quotient looser still, since its two sides share a term. But no share exceeds
/// its ratio to the peak's, and the peak has what the others leave.
fn bound_by_peak(m: &Math, lane: &[Scalar], y: &mut [Scalar]) {
    let peak = lane.iter().position_max_by(|a, b| a.bounds().lo.total_cmp(&b.bounds().lo));
    let Some((peak, top)) = peak.map(|at| (at, lane[at].bounds())) else { return };
    if top.hi - top.lo < 0.125 || !top.is_finite() {
        return;
    }
    let roundings = lane.len() as f64 + 4.0 * m.function_roundings();
    let ratio = |x: f64| {
        let gap = m.scaled_exponent(Interval::point(x - top.lo), 4.0 * (x.abs() + top.magnitude()));
        m.blur(m.exp(m.blur(gap.into(), 2.0)), roundings).bounds().hi
    };
    let mut others = 0.0;
    for (at, (x, y)) in lane.iter().zip(&mut *y).enumerate() {
        if at != peak {
            let most = ratio(x.bounds().hi);
            (*y, others) = (y.within(0.0, most), others + most);
        }
    }
    let least = m.blur((1.0 / (ratio(top.lo) + others)).into(), 2.0).bounds().lo;
    y[peak] = y[peak].within(least, 1.0);
}

/// Each exponential over their sum, or any of `shares` if that sum may be 0.
fn quotients(m: &Math, lane: &[Scalar], shares: Interval) -> Vec<Scalar> {
    let max = lane.iter().map(|x| x.bounds().hi).fold(f64::NEG_INFINITY, f64::max);
    let shifted = |x: &Scalar| {
        let mass = x.bounds().magnitude() + max.abs();
        m.blur(m.scaled_exponent(x.bounds().map(|x| x - max), mass).into(), 1.0)
    };
    let exponentials = lane.iter().map(|x| m.exp(shifted(x))).collect_vec();
    // A one-pass kernel rescales its sum by another exponential when it meets a new maximum.
    let sum = m.blur(m.sum_of_magnitudes(&exponentials), 2.0 * m.function_roundings()).bounds();
    if sum.lo <= 0.0 {
        return vec![shares.or_nan(sum.nan).into(); lane.len()];
    }
    let share = |e: &Scalar| m.blur(e.bounds().corners(sum, |e, sum| e / sum).into(), 2.0);
    exponentials.iter().map(|e| share(e).within(0.0, 1.0)).collect()
}

pub(super) fn log_softmax(m: &Math, lane: &[Scalar]) -> Vec<Scalar> {
    if let Some(result) = degenerate(m, lane, Interval::new(f64::NEG_INFINITY, 0.0)) {
        return result;
    }
    let total = lane.iter().fold(LogSumExp::EMPTY, |total, &x| total.and(x));
    let (offset, roundings) = (total.value(m, 1.0), m.function_roundings());
    let log_share = |x: &Scalar| m.blur(m.sub(x.settled(), offset), roundings);
    let mut y = lane.iter().map(|x| log_share(x).within(f64::NEG_INFINITY, 0.0)).collect_vec();
    if let Some((peak, excess)) = excess_over_peak(m, lane) {
        y[peak] = stabilised(m, y[peak], m.neg(excess));
    }
    y
}

/// The position of a lane's maximum, and by how much `log(sum(exp(x)))` exceeds it, if that must
/// be computed stably: by `log1p` of the other terms, which adding them to 1 would round away.
fn excess_over_peak(m: &Math, lane: &[Scalar]) -> Option<(usize, Scalar)> {
    if !m.stable_formulas || lane.iter().any(|x| x.bounds().nan) {
        return None;
    }
    let peak = lane.iter().position_max_by(|a, b| a.bounds().lo.total_cmp(&b.bounds().lo))?;
    let others = || lane[..peak].iter().chain(&lane[peak + 1..]).map(|x| x.settled());
    let top = lane[peak].settled();
    if !top.bounds().is_finite() || others().any(|x| x.bounds().hi > top.bounds().lo) {
        return None;
    }
    let sum = m.sum(others().map(|x| m.exp(m.blur(m.sub(x, top), 1.0))));
    Some((peak, m.apply(Elementary::Log1p, m.blur(sum, 2.0 * m.function_roundings()))))
}

/// The part of `plain` that a stable formula allows too. A single value must be the stable one.
fn stabilised(m: &Math, plain: Scalar, stable: Scalar) -> Scalar {
    let Interval { lo, hi, .. } = m.either_zero(stable).bounds();
    if m.rules.concrete { stable } else { plain.within(lo, hi) }
}

/// `log(sum(exp(x)))` at the lower and at the upper ends of its operands, in which it is monotonic.
#[derive(Clone, Copy)]
struct LogSumExp {
    /// The maximum so far, and the sum of exponentials relative to it.
    ends: [(f64, f64); 2],
    /// The terms that are large enough for adding them to cost a rounding.
    count: f64,
    nan: bool,
    surely_nan: bool,
}

impl LogSumExp {
    /// This far below the maximum, a term's exponential is 0 even in `f64`.
    const NEGLIGIBLE: f64 = 1000.0;

    const EMPTY: Self =
        Self { ends: [(f64::NEG_INFINITY, 0.0); 2], count: 0.0, nan: false, surely_nan: false };

    fn and(self, x: Scalar) -> Self {
        let x = x.bounds();
        let step = |(max, sum): (f64, f64), x: f64| match x {
            _ if x == max => (max, sum + 1.0),
            _ if x > max => (x, sum * pxfm::f_exp(max - x) + 1.0),
            _ => (max, sum + pxfm::f_exp(x - max)),
        };
        let [(least_max, _), (greatest_max, _)] = self.ends;
        let count = match () {
            _ if x.hi < least_max - Self::NEGLIGIBLE => self.count,
            _ if greatest_max < x.lo - Self::NEGLIGIBLE => 1.0,
            _ => self.count + 1.0,
        };
        let lower = step(self.ends[0], x.lo);
        let is_point = x.lo == x.hi && self.ends[0] == self.ends[1];
        Self {
            ends: [lower, if is_point { lower } else { step(self.ends[1], x.hi) }],
            count,
            nan: self.nan || x.nan,
            surely_nan: self.surely_nan || !x.has_numbers(),
        }
    }

    /// The result, of which a runtime may have rounded something as large `roundings` times.
    fn value(&self, m: &Math, roundings: f64) -> Scalar {
        if self.surely_nan {
            return Interval::NAN.into();
        }
        let [lo, hi] = self.ends.map(|(max, sum)| max + pxfm::f_log(sum));
        // The sum's relative error becomes the logarithm's absolute error.
        let (function, log_count) = (m.function_roundings(), pxfm::f_log(self.count.max(1.0)));
        let absolute = 2.0 * self.count + (function + roundings) * (1.0 + log_count);
        let exact = Interval::new(lo.min(hi), hi).or_nan(self.nan);
        m.inexact(exact, |y| (absolute + roundings * y) * m.unit).into()
    }
}

pub(super) fn log_sum_exp(m: &Math, lane: &[Scalar]) -> Scalar {
    let y = m.on_floats(|m| float_log_sum_exp(m, &lane.iter().map(|&x| m.store(x)).collect_vec()));
    if m.is_float() || lane.is_empty() {
        return y;
    }
    // ONNX does not say where integers are made whole. If each `exp(x - max)` is, then only the
    // maxima count.
    let peak = m.extreme(Extreme::Max, lane).int();
    let maxima = lane.iter().filter(|x| x.int().lo == peak.hi).count().max(1);
    let least = peak.lo + pxfm::f_log(maxima as f64) as i128;
    m.either(y, Int::range(least.min(y.int().lo), y.int().hi).into())
}

fn float_log_sum_exp(m: &Math, lane: &[Scalar]) -> Scalar {
    let total = lane.iter().fold(LogSumExp::EMPTY, |total, &x| total.and(x));
    let mut y = total.value(m, m.function_roundings());
    if m.exponentials_may_overflow() {
        y = m.either(y, unshifted(y.bounds()).into());
    }
    if let Some((peak, excess)) = excess_over_peak(m, lane) {
        y = stabilised(m, y, m.blur(m.add(lane[peak].settled(), excess), 1.0));
    }
    // A maximum that skips NaN may find an infinity, which is then returned as it is.
    if total.ends[1].0 == f64::INFINITY { m.either(y, f64::INFINITY.into()) } else { y }
}

/// What becomes of the results `y` in the function body of ReduceLogSumExp before opset 29, which
/// takes the exponentials as they are, in `f64`.
fn unshifted(y: Interval) -> Interval {
    let limit = -pxfm::f_log(f64::MIN_POSITIVE);
    let lost = y.map(|y| if y.abs() > limit { y * f64::INFINITY } else { y });
    // A subnormal one may be rounded up to twice its size.
    lost.hull(y.map(|y| if y < -limit { y + LN_2 } else { y }))
}

pub(super) fn log_cum_sum_exp(call: &Call) -> Result<Value> {
    let m = call.math.in_f32_or_wider();
    let scan = |lane: &[Scalar]| {
        let mut total = LogSumExp::EMPTY;
        let prefix = |&x: &Scalar| {
            total = total.and(x);
            // A scan may carry the logarithm itself, and so round it at every step.
            total.value(&m, m.function_roundings() + total.count)
        };
        lane.iter().map(prefix).collect()
    };
    call.map_lanes(&[call.axis(0)?], scan)
}
