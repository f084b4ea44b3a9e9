//! Comparisons, maxima and minima.

use std::borrow::Borrow;

use super::integer::Int;
use super::interval::Interval;
use super::math::Math;
use super::scalar::Scalar;
use crate::codec::integer_range;

/// Which end of an order is wanted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Extreme {
    Max,
    Min,
}

impl Scalar {
    /// The truth of `self < other`.
    pub(crate) fn less(self, other: Scalar) -> Scalar {
        self.is_below(other, |a, b| a < b, |a, b| a < b)
    }

    /// The truth of `self <= other`.
    pub(crate) fn at_most(self, other: Scalar) -> Scalar {
        self.is_below(other, |a, b| a <= b, |a, b| a <= b)
    }

    /// The truth of `self == other`.
    pub(crate) fn equals(self, other: Scalar) -> Scalar {
        self.at_most(other).int().corners(other.at_most(self).int(), |a, b| a & b).into()
    }

    /// The truth of `<` or `<=`, given for each sort of number. It may hold if it does of our
    /// least member and their greatest, and may fail if it does of the other two ends.
    fn is_below(
        self,
        other: Scalar,
        integers: impl Fn(i128, i128) -> bool,
        floats: impl Fn(f64, f64) -> bool,
    ) -> Scalar {
        let (may_hold, may_fail) = match (self, other) {
            (Scalar::Int(a), Scalar::Int(b)) => (integers(a.lo, b.hi), !integers(a.hi, b.lo)),
            _ => {
                let (a, b) = (self.bounds(), other.bounds());
                let may_hold = a.has_numbers() && b.has_numbers() && floats(a.lo, b.hi);
                (may_hold, a.nan || b.nan || !floats(a.hi, b.lo))
            }
        };
        Int::truth(may_hold, may_fail).into()
    }

    /// The least and greatest place of a member in the order of its type. NaN comes last, and the
    /// two zeros share a place.
    pub(crate) fn places(self) -> (i128, i128) {
        let place = |x: f64| i128::from(x.abs().to_bits()) * if x < 0.0 { -1 } else { 1 };
        match self {
            Scalar::Int(int) => (int.lo, int.hi),
            Scalar::Real(real) if real.bounds.has_numbers() => {
                (place(real.bounds.lo), place(real.bounds.hi))
            }
            Scalar::Real(_) => (i128::MAX, i128::MAX),
        }
    }

    /// The set turned over if need be, so that the wanted end is the top.
    pub(crate) fn towards(self, extreme: Extreme) -> Scalar {
        match (extreme, self) {
            (Extreme::Max, _) => self,
            (Extreme::Min, Scalar::Int(int)) => Int { lo: -int.hi, hi: -int.lo, ..int }.into(),
            (Extreme::Min, Scalar::Real(real)) => (-real).into(),
        }
    }
}

impl Math<'_> {
    pub(crate) fn max(&self, a: Scalar, b: Scalar) -> Scalar {
        self.extreme(Extreme::Max, [a, b])
    }

    pub(crate) fn min(&self, a: Scalar, b: Scalar) -> Scalar {
        self.extreme(Extreme::Min, [a, b])
    }

    /// The value that loses to all others: the result for no candidates.
    pub(crate) fn loser(&self, extreme: Extreme) -> Scalar {
        let (min, max) = integer_range(self.dtype);
        match extreme {
            Extreme::Max if self.is_float() => f64::NEG_INFINITY.into(),
            Extreme::Min if self.is_float() => f64::INFINITY.into(),
            Extreme::Max => Scalar::integer(min),
            Extreme::Min => Scalar::integer(max),
        }
    }

    /// The finite value that loses to all other finite ones.
    pub(crate) fn finite_loser(&self, extreme: Extreme) -> Scalar {
        let lowest = Scalar::from(-self.declared.max);
        if self.is_float() { lowest.towards(extreme) } else { self.loser(extreme) }
    }

    /// The greatest or the least of the candidates.
    pub(crate) fn extreme(
        &self,
        extreme: Extreme,
        candidates: impl IntoIterator<Item: Borrow<Scalar>>,
    ) -> Scalar {
        let candidates = candidates.into_iter().map(|x| x.borrow().towards(extreme));
        let greatest = if self.is_float() {
            self.greatest_float(candidates.map(Scalar::bounds)).into()
        } else {
            let loser = self.loser(extreme).towards(extreme).int();
            Scalar::Int(candidates.fold(loser, |best, x| best.corners(x.int(), i128::max)))
        };
        greatest.towards(extreme)
    }

    fn greatest_float(&self, candidates: impl Iterator<Item = Interval>) -> Interval {
        let mut best = Interval::point(f64::NEG_INFINITY);
        let (mut all, mut zeros, mut surely_nan) = (Interval::EMPTY, Interval::EMPTY, false);
        for x in candidates {
            all = all.hull(x);
            surely_nan |= !x.has_numbers();
            if x.has_zero() {
                zeros = zeros.hull(x.within(-0.0, 0.0));
            }
            if x.has_numbers() {
                best.lo = if x.lo > best.lo { x.lo } else { best.lo };
                best.hi = if x.hi > best.hi { x.hi } else { best.hi };
            }
        }
        if best.has_zero() && !self.rules.concrete {
            // The zeros compare equal, so any of them may win.
            best = zeros.hull(Interval::point(best.lo)).hull(Interval::point(best.hi));
        }
        match self.rules.profile.propagates_nan || self.rules.concrete {
            true if surely_nan => Interval::NAN,
            // `a > b ? a : b` forgets everything before a NaN, so any candidate may be left.
            false if all.nan => all,
            _ => best.or_nan(all.nan),
        }
    }

    /// The same for a loop that starts from a losing value, which survives if NaN is skipped.
    pub(crate) fn running_extreme(
        &self,
        extreme: Extreme,
        candidates: impl IntoIterator<Item: Borrow<Scalar>>,
    ) -> Scalar {
        let mut all_may_be_nan = true;
        let candidates = candidates.into_iter().map(|x| *x.borrow());
        let candidates = candidates.inspect(|x| all_may_be_nan &= x.bounds().nan);
        let result = self.extreme(extreme, candidates);
        if all_may_be_nan { self.or_loser(extreme, result) } else { result }
    }

    /// Adds the losing values to a `result` that may be NaN, unless NaN must propagate.
    pub(crate) fn or_loser(&self, extreme: Extreme, result: Scalar) -> Scalar {
        if !result.bounds().nan || self.rules.profile.propagates_nan {
            return result;
        }
        self.either(result, self.loser(extreme).union(self.finite_loser(extreme)))
    }
}
