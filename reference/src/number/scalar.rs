//! One element's set of values, and its passage from and to bit patterns.

use tensorproof_ir::DType;

use super::integer::Int;
use super::interval::Interval;
use super::real::Real;
use crate::Allowed;
use crate::codec::{self, Format, encode, encode_integer, integer_range};

/// Every value that a legal runtime may hold for one element.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scalar {
    Real(Real),
    Int(Int),
}

impl From<Real> for Scalar {
    fn from(real: Real) -> Scalar {
        Scalar::Real(real)
    }
}

impl From<Interval> for Scalar {
    fn from(bounds: Interval) -> Scalar {
        Real::leaf(bounds).into()
    }
}

impl From<f64> for Scalar {
    fn from(x: f64) -> Scalar {
        Interval::point(x).into()
    }
}

impl From<Int> for Scalar {
    fn from(int: Int) -> Scalar {
        Scalar::Int(int)
    }
}

impl Scalar {
    pub(crate) fn integer(n: impl Into<i128>) -> Scalar {
        Int::point(n.into()).into()
    }

    pub(crate) fn decode(dtype: DType, bits: u64) -> Scalar {
        if dtype.is_float() {
            codec::decode(dtype, bits).into()
        } else {
            Scalar::integer(codec::decode_integer(dtype, bits))
        }
    }

    /// The set as floats.
    pub(crate) fn bounds(self) -> Interval {
        match self {
            Scalar::Real(real) => real.bounds,
            Scalar::Int(int) => Interval::new(int.lo as f64, int.hi as f64),
        }
    }

    pub(super) fn real(self) -> Real {
        match self {
            Scalar::Real(real) => real,
            Scalar::Int(_) => Real::leaf(self.bounds()),
        }
    }

    /// The set as integers. Floats are truncated.
    pub(crate) fn int(self) -> Int {
        match self {
            Scalar::Int(int) => int,
            Scalar::Real(Real { bounds, .. }) => {
                Int::range((bounds.lo as i64).into(), (bounds.hi as i64).into())
            }
        }
    }

    /// The same set, closed to regrouping with what is computed from it.
    pub(crate) fn settled(self) -> Scalar {
        match self {
            Scalar::Real(real) => real.bounds.into(),
            int => int,
        }
    }

    /// The floats of the set that lie in `lo..=hi`, the range of the function that gave it.
    pub(crate) fn within(self, lo: f64, hi: f64) -> Scalar {
        self.bounds().within(lo, hi).into()
    }

    pub(crate) fn union(self, other: Scalar) -> Scalar {
        match (self, other) {
            (Scalar::Int(a), Scalar::Int(b)) => a.union(b).into(),
            _ => self.bounds().hull(other.bounds()).into(),
        }
    }

    /// `then` where this condition holds and `otherwise` where it fails.
    pub(crate) fn select(
        self,
        then: impl FnOnce() -> Scalar,
        otherwise: impl FnOnce() -> Scalar,
    ) -> Scalar {
        match self.int().only() {
            Some(0) => otherwise(),
            Some(_) => then(),
            None => then().union(otherwise()),
        }
    }

    /// The set once it is written to a tensor of `dtype`.
    pub(crate) fn allowed(self, dtype: DType, signed_zeros: bool) -> Allowed {
        let Some(format) = Format::of(dtype) else {
            let Int { lo, hi, ends_only } = self.int();
            let (low, high) = (encode_integer(dtype, lo), encode_integer(dtype, hi));
            let spans_type = (lo, hi) == integer_range(dtype);
            return match () {
                _ if lo == hi => Allowed::Exactly(low),
                _ if spans_type && (!ends_only || dtype == DType::Bool) => Allowed::Anything,
                _ if ends_only => Allowed::Either(low, high),
                _ => Allowed::Between { low, high, nan: false },
            };
        };
        let mut bounds = self.bounds().map(|x| format.round(x));
        if !signed_zeros {
            bounds = bounds.either_zero();
        }
        if !format.has_infinity && bounds.has_numbers() && !bounds.is_finite() {
            // Arithmetic that overflows such a type may saturate or give NaN.
            bounds = bounds.map(|x| x.clamp(-format.max, format.max)).or_nan(format.has_nan);
        }
        let not_a_number = || encode(dtype, f64::NAN);
        if !bounds.has_numbers() {
            return Allowed::Exactly(not_a_number());
        }
        let (low, high, nan) = (encode(dtype, bounds.lo), encode(dtype, bounds.hi), bounds.nan);
        match () {
            _ if nan && bounds.lo <= -format.max && format.max <= bounds.hi => Allowed::Anything,
            _ if low != high => Allowed::Between { low, high, nan: nan && format.has_nan },
            _ if nan => Allowed::Either(low, not_a_number()),
            _ => Allowed::Exactly(low),
        }
    }

    /// The bit pattern of one member.
    pub(crate) fn member(self, dtype: DType) -> u64 {
        let Scalar::Real(Real { bounds, .. }) = self else {
            return encode_integer(dtype, self.int().lo);
        };
        let member = match bounds.only() {
            Some(only) => only,
            None if bounds.is_finite() => bounds.lo.midpoint(bounds.hi),
            None => bounds.lo.max(0.0).min(bounds.hi),
        };
        encode(dtype, member)
    }
}
