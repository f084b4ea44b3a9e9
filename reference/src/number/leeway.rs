//! Roundings that a graph does not spell out, but that a kernel for it may make.

use tensorproof_ir::DType;

use super::interval::Interval;
use super::math::Math;
use super::real::{Real, Terms};
use super::scalar::Scalar;
use crate::codec::Format;

/// What a kernel may do to one value. Each type is a float type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leeway {
    /// It may round the value to this type.
    Rounded(DType),
    /// The same, but it may not overflow.
    RoundedInRange(DType),
    /// It may round the value to the precision of this type, but may not overflow or underflow.
    Shortened(DType),
    /// It may round some multiple of the value to this type, so many times. A number that the type
    /// holds stays as it is.
    Rescaled(DType, u8),
    /// It may round some multiple of the value in the value's own type, even of an exact number.
    Inexact,
    /// The value is about to be rounded to this type, so it need only be right to a few bits more:
    /// four of its own size, and eight of its terms' mass. An exact value stays exact.
    GuardBits(DType),
    /// It may reach a sum of inexact terms by two more steps, as `(x - max) - log(sum)` does.
    Rearranged,
    /// A chunked scan may reach it through exponentials of summed logarithms, which are granted
    /// eight bits of its terms' mass.
    Chunked,
    /// It must have formed the value itself, and not only its terms, as for a stable variance. The
    /// sign is dropped.
    Magnitude,
}

impl Math<'_> {
    pub(crate) fn loosened(&self, x: Scalar, leeway: Leeway) -> Scalar {
        let Scalar::Real(real) = x else { return x };
        let format = |dtype| Format::of(dtype).unwrap_or(Format::F64);
        match leeway {
            Leeway::Rounded(dtype) => self.narrowed(real, &format(dtype)).into(),
            Leeway::RoundedInRange(dtype) => {
                self.narrowed(real, &Format { max: Format::F32.max, ..format(dtype) }).into()
            }
            Leeway::Shortened(dtype) => {
                let precision = format(dtype).precision;
                self.narrowed(real, &Format { precision, ..Format::F32 }).into()
            }
            Leeway::Rescaled(dtype, roundings) => {
                let format = format(dtype);
                if real.bounds.only().is_some_and(|x| format.round(x) == x) {
                    return x;
                }
                let (unit, underflow) = (format.unit(), format.min_subnormal() / 2.0);
                let growth = (1.0 + unit).powi(roundings.into()) - 1.0;
                widened(real, |x| (growth * x).max(underflow.min(x))).into()
            }
            Leeway::Inexact => widened(real, |x| self.unit * x).into(),
            Leeway::GuardBits(_) if real.bounds.only().is_some() => x,
            Leeway::GuardBits(dtype) => {
                let mass = if real.is_leaf() { 0.0 } else { real.terms.mass };
                let unit = format(dtype).unit();
                real.bounds.widen(|x| unit * (x / 16.0 + mass / 256.0)).into()
            }
            Leeway::Rearranged if real.is_leaf() || real.ideal.0 == real.ideal.1 => x,
            Leeway::Rearranged => real.bounds.widen(|_| 2.0 * self.unit * real.terms.mass).into(),
            Leeway::Chunked => real.bounds.widen(|_| 256.0 * self.unit * real.terms.mass).into(),
            Leeway::Magnitude => self.abs(x),
        }
    }

    /// `real`, or what it rounds to in `format`. The error is that of this very value, however its
    /// terms cancel, so it widens the ideal range and is not charged on the mass.
    pub(super) fn narrowed(&self, real: Real, format: &Format) -> Real {
        let (Real { bounds: before, ideal, terms }, bounds) =
            (real, self.rounded_to(real.bounds, format));
        if real.is_leaf() || !bounds.is_finite() {
            return Real::leaf(bounds);
        }
        let lo = if bounds.lo < before.lo { bounds.lo } else { ideal.0 };
        let hi = if bounds.hi > before.hi { bounds.hi } else { ideal.1 };
        // A multiple of the quantum rounds to another, so the certificate stands.
        let terms = Terms { mass: terms.mass.max(-lo).max(hi), ..terms };
        Real { bounds, ideal: (lo, hi), terms }
    }

    /// The argument of an exponential, which `exp2(x·c - max·c)` scales before it is summed.
    /// `mass` is that of the terms.
    pub(crate) fn scaled_exponent(&self, x: Interval, mass: f64) -> Interval {
        match self.rules.profile.scaled_exponents && !self.rules.concrete && mass.is_finite() {
            true => x.widen(|_| 2.0 * self.unit * mass),
            false => x,
        }
    }
}

/// `real` with a further `error`, which grows with the magnitude and keeps the sign.
fn widened(real: Real, error: impl Fn(f64) -> f64) -> Real {
    let bounds = real.bounds.widen(&error);
    if real.is_leaf() || !bounds.is_finite() {
        return Real::leaf(bounds);
    }
    let most = error(real.bounds.magnitude());
    let terms = Terms { mass: real.terms.mass + most, quantum: Terms::INEXACT, ..real.terms };
    Real { bounds, ideal: (real.ideal.0 - most, real.ideal.1 + most), terms }
}
