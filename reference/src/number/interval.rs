//! Closed ranges of floats.

use std::ops::Neg;

use crate::codec::Format;

/// The floats from `lo` to `hi`, with -0 below +0, and perhaps NaN. `lo > hi` holds no number.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interval {
    pub(crate) lo: f64,
    pub(crate) hi: f64,
    pub(crate) nan: bool,
}

/// `a <= b`, with -0 below +0.
#[inline]
fn precedes(a: f64, b: f64) -> bool {
    // A branch here would go either way at random.
    (a < b) | ((a == b) & (a.is_sign_negative() >= b.is_sign_negative()))
}

impl Interval {
    pub(crate) const EMPTY: Interval = Interval::new(f64::INFINITY, f64::NEG_INFINITY);
    pub(crate) const NAN: Interval = Interval::EMPTY.or_nan(true);
    pub(crate) const ZEROS: Interval = Interval::new(-0.0, 0.0);
    pub(crate) const NUMBERS: Interval = Interval::new(f64::NEG_INFINITY, f64::INFINITY);
    pub(crate) const ANYTHING: Interval = Interval::NUMBERS.or_nan(true);

    pub(crate) const fn new(lo: f64, hi: f64) -> Interval {
        Interval { lo, hi, nan: false }
    }

    #[inline]
    pub(crate) fn point(x: f64) -> Interval {
        if x.is_nan() { Interval::NAN } else { Interval::new(x, x) }
    }

    pub(crate) const fn or_nan(self, nan: bool) -> Interval {
        Interval { nan: self.nan || nan, ..self }
    }

    #[inline]
    pub(crate) fn has_numbers(self) -> bool {
        self.lo <= self.hi
    }

    /// Whether there are numbers, and all of them are finite.
    #[inline]
    pub(crate) fn is_finite(self) -> bool {
        self.lo.is_finite() && self.hi.is_finite()
    }

    /// The only member, taking the two zeros as one.
    pub(crate) fn only(self) -> Option<f64> {
        match self.nan {
            false => (self.lo == self.hi).then_some(self.hi),
            true => (!self.has_numbers()).then_some(f64::NAN),
        }
    }

    pub(crate) fn contains(self, x: f64) -> bool {
        precedes(self.lo, x) && precedes(x, self.hi)
    }

    #[inline]
    pub(crate) fn has_zero(self) -> bool {
        self.lo <= 0.0 && 0.0 <= self.hi
    }

    /// The largest absolute value.
    #[inline]
    pub(crate) fn magnitude(self) -> f64 {
        if -self.lo > self.hi { -self.lo } else { self.hi.abs() }
    }

    /// The least interval that holds both.
    #[inline]
    pub(crate) fn hull(self, other: Interval) -> Interval {
        Interval {
            lo: if precedes(self.lo, other.lo) { self.lo } else { other.lo },
            hi: if precedes(self.hi, other.hi) { other.hi } else { self.hi },
            nan: self.nan || other.nan,
        }
    }

    /// Adds the nearest value in `format` to each end.
    #[inline]
    pub(crate) fn or_rounded(self, format: &Format) -> Interval {
        let (lo, hi) = (format.round(self.lo), format.round(self.hi));
        // Rounding keeps the sign, except in formats that turn -0 into +0.
        let hi = if self.hi > hi { self.hi } else { hi };
        Interval { lo: if lo < self.lo { lo } else { self.lo }, hi, nan: self.nan }
    }

    /// Drops the numbers outside `lo..=hi`.
    pub(crate) fn within(self, lo: f64, hi: f64) -> Interval {
        let lo = if precedes(self.lo, lo) { lo } else { self.lo };
        let hi = if precedes(hi, self.hi) { hi } else { self.hi };
        (if precedes(lo, hi) { Interval::new(lo, hi) } else { Interval::EMPTY }).or_nan(self.nan)
    }

    /// Adds the other zero, if there is one of them.
    pub(crate) fn either_zero(self) -> Interval {
        if self.has_zero() { self.hull(Interval::ZEROS) } else { self }
    }

    /// Moves each finite end outwards by `error` of that end.
    pub(crate) fn widen(self, error: impl Fn(f64) -> f64) -> Interval {
        let moved = |x: f64, direction: f64| match error(x.abs()) {
            error if x.is_finite() && error > 0.0 => x + direction * error,
            _ => x,
        };
        Interval { lo: moved(self.lo, -1.0), hi: moved(self.hi, 1.0), nan: self.nan }
    }

    /// The image under a function that is monotonic over this interval.
    pub(crate) fn map(self, f: impl Fn(f64) -> f64) -> Interval {
        if !self.has_numbers() {
            return self;
        }
        let first = Interval::point(f(self.lo)).or_nan(self.nan);
        if self.lo.to_bits() == self.hi.to_bits() {
            first
        } else {
            first.hull(Interval::point(f(self.hi)))
        }
    }

    /// The image under a function that is monotonic in each operand over these intervals.
    pub(crate) fn corners(self, other: Interval, f: impl Fn(f64, f64) -> f64) -> Interval {
        let mut image = other.map(|y| f(self.lo, y)).or_nan(self.nan);
        if self.lo.to_bits() != self.hi.to_bits() {
            image = image.hull(other.map(|y| f(self.hi, y)));
        }
        image
    }

    /// The image under a function that turns or jumps only at zeros and infinities.
    pub(crate) fn combine(self, other: Interval, f: impl Fn(f64, f64) -> f64) -> Interval {
        let pairs = self.landmarks().flat_map(|x| other.landmarks().map(move |y| (x, y)));
        let nans = Interval::EMPTY.or_nan(self.nan || other.nan);
        pairs.fold(nans, |image, (x, y)| image.hull(Interval::point(f(x, y))))
    }

    /// The ends, and the members that lie on either side of a zero or next to an infinity.
    fn landmarks(self) -> impl Iterator<Item = f64> {
        let inner = [-0.0, 0.0, f64::MIN, f64::MAX];
        let count = if self.lo.to_bits() == self.hi.to_bits() { 1 } else { 6 };
        let candidates = [self.lo, self.hi].into_iter().chain(inner).take(count);
        candidates.filter(move |&x| self.contains(x))
    }

    pub(crate) fn abs(self) -> Interval {
        let image = self.map(f64::abs);
        if self.has_zero() { Interval { lo: 0.0, ..image } } else { image }
    }
}

impl Neg for Interval {
    type Output = Interval;

    fn neg(self) -> Interval {
        Interval { lo: -self.hi, hi: -self.lo, nan: self.nan }
    }
}
