//! Sets of floats that remember the sums and products they came from.
//!
//! An optimiser may regroup sums and products across nodes: add a bias first, or fold a scale into
//! weights. Whatever the grouping, the error is at most the number of roundings, times the unit
//! roundoff, times the same expression on absolute values. [`Terms`] carries those quantities until
//! some other kind of op makes the value a leaf again.

use std::ops::Neg;

use super::interval::Interval;
use crate::codec::{Format, exponent};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Real {
    /// Everything that a runtime may hold, whether it has rounded it yet or not.
    pub(super) bounds: Interval,
    /// The least and greatest value of the expression, were it computed without rounding.
    pub(super) ideal: (f64, f64),
    pub(super) terms: Terms,
}

/// What is known of an expression that has been multiplied out into a sum of terms.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    /// The sum of the terms' absolute values.
    pub(super) mass: f64,
    /// The error of all roundings so far, relative to `mass`. Zero marks a leaf.
    pub(super) slack: f32,
    /// Every term is a multiple of `2^quantum`.
    pub(super) quantum: i16,
    /// Whether some term may have a clear sign bit.
    pub(super) positive: bool,
    /// Whether some term may have a set sign bit.
    pub(super) negative: bool,
}

impl Terms {
    /// The quantum of terms that are not known exactly.
    pub(super) const INEXACT: i16 = -8000;
    /// The quantum of zero, which is a multiple of everything.
    const ZERO: i16 = 4000;

    /// The empty sum.
    pub(super) const NONE: Terms =
        Terms { mass: 0.0, slack: 0.0, quantum: Terms::ZERO, positive: false, negative: false };

    /// The terms of a sum. `slack` is that of the worst operand.
    #[inline]
    pub(super) fn plus(self, other: Terms) -> Terms {
        Terms {
            mass: self.mass + other.mass,
            slack: if self.slack > other.slack { self.slack } else { other.slack },
            quantum: self.quantum.min(other.quantum),
            positive: self.positive | other.positive,
            negative: self.negative | other.negative,
        }
    }

    /// The terms of a product.
    pub(super) fn times(self, other: Terms) -> Terms {
        let is_zero = self.mass == 0.0 || other.mass == 0.0;
        let quantum = (self.quantum + other.quantum).clamp(Terms::INEXACT, Terms::ZERO);
        Terms {
            mass: if is_zero { 0.0 } else { self.mass * other.mass },
            quantum: if is_zero { Terms::ZERO } else { quantum },
            positive: self.positive & other.positive | self.negative & other.negative,
            negative: self.positive & other.negative | self.negative & other.positive,
            ..self.rounded_by(other.slack.into())
        }
    }

    /// The terms after further roundings, whose errors total `slack`.
    #[inline]
    pub(super) fn rounded_by(self, slack: f64) -> Terms {
        let before = f64::from(self.slack);
        Terms { slack: (before + slack + before * slack).min(1e30) as f32, ..self }
    }

    /// The certificate: every partial sum is a multiple of the quantum that `format` can hold.
    #[inline]
    pub(super) fn are_exact_in(self, format: &Format, flushes: bool) -> bool {
        let least = format.min_exponent - if flushes { 0 } else { format.precision - 1 };
        let quantum = i32::from(self.quantum);
        quantum >= least
            && exponent(self.mass) < quantum + format.precision
            && self.mass <= format.max
    }
}

/// The weight of the lowest set bit of a finite number.
#[inline]
fn quantum(x: f64) -> i16 {
    if x == 0.0 {
        return Terms::ZERO;
    }
    let spare = (x.to_bits() | 1 << 52).trailing_zeros() as i32;
    (exponent(x).max(-1022) - 52 + spare) as i16
}

impl Real {
    /// A value that no regrouping can see into.
    #[inline]
    pub(super) fn leaf(bounds: Interval) -> Real {
        let is_point = bounds.lo == bounds.hi && bounds.lo.is_finite();
        let terms = Terms {
            mass: bounds.magnitude(),
            slack: 0.0,
            quantum: if is_point { quantum(bounds.lo) } else { Terms::INEXACT },
            positive: bounds.hi.is_sign_positive(),
            negative: bounds.lo.is_sign_negative(),
        };
        Real { bounds, ideal: (bounds.lo, bounds.hi), terms }
    }

    pub(super) fn is_leaf(&self) -> bool {
        self.terms.slack == 0.0
    }

    /// The bounds for a function that may be fused with this sum, as `log(1 + x)` is into `log1p`,
    /// and so see digits that even `f64` has rounded away.
    pub(super) fn unrounded_bounds(&self) -> Interval {
        let is_rounded = !self.is_leaf() && self.terms.quantum == Terms::INEXACT;
        self.bounds.widen(|magnitude| if is_rounded { magnitude * f64::EPSILON } else { 0.0 })
    }

    pub(super) fn ideal(&self) -> Interval {
        Interval::new(self.ideal.0, self.ideal.1).or_nan(self.bounds.nan)
    }
}

impl Neg for Real {
    type Output = Real;

    fn neg(self) -> Real {
        let Terms { positive: negative, negative: positive, .. } = self.terms;
        let terms = Terms { positive, negative, ..self.terms };
        Real { bounds: -self.bounds, ideal: (-self.ideal.1, -self.ideal.0), terms }
    }
}
