//! Sums, products and quotients.

use std::borrow::Borrow;

use super::accumulator::Sum;
use super::integer::{Int, times};
use super::interval::Interval;
use super::math::Math;
use super::real::{Real, Terms};
use super::scalar::Scalar;

impl Math<'_> {
    pub(crate) fn neg(&self, x: Scalar) -> Scalar {
        match x {
            Scalar::Real(real) => (-real).into(),
            Scalar::Int(_) => self.sub(self.zero(), x),
        }
    }

    pub(crate) fn abs(&self, x: Scalar) -> Scalar {
        match x {
            Scalar::Real(real) => real.bounds.abs().into(),
            Scalar::Int(int) if int.lo < 0 && 0 < int.hi && !int.ends_only => {
                self.fitted(Int::range(0, int.hi.max(-int.lo)))
            }
            Scalar::Int(int) => self.fitted(int.corners(Int::point(0), |n, _| n.abs())),
        }
    }

    pub(crate) fn add(&self, a: Scalar, b: Scalar) -> Scalar {
        if !self.is_float() {
            return self.fitted(a.int().corners(b.int(), |a, b| a + b));
        }
        self.add_reals(a.real(), b.real()).into()
    }

    pub(crate) fn sub(&self, a: Scalar, b: Scalar) -> Scalar {
        if !self.is_float() {
            return self.fitted(a.int().corners(b.int(), |a, b| a - b));
        }
        self.add_reals(a.real(), -b.real()).into()
    }

    fn add_reals(&self, a: Real, b: Real) -> Real {
        if !a.bounds.is_finite() || !b.bounds.is_finite() {
            return self.unbounded(a, b, |a, b| a + b);
        }
        let ideal = Interval::new(a.ideal.0 + b.ideal.0, a.ideal.1 + b.ideal.1);
        // Two sums may be run as one, in which the first term passes through all roundings.
        let terms = Terms { slack: a.terms.slack + b.terms.slack, ..a.terms.plus(b.terms) };
        self.finish(ideal.or_nan(a.bounds.nan || b.bounds.nan), terms)
    }

    pub(crate) fn mul(&self, a: Scalar, b: Scalar) -> Scalar {
        if !self.is_float() {
            return self.fitted(a.int().corners(b.int(), times));
        }
        self.mul_reals(a.real(), b.real()).into()
    }

    fn mul_reals(&self, a: Real, b: Real) -> Real {
        if a.bounds.is_finite() && b.bounds.is_finite() {
            let mut product =
                self.finish(a.ideal().corners(b.ideal(), |a, b| a * b), a.terms.times(b.terms));
            // An ideal zero has one sign, where a runtime's may have either.
            if [a, b].iter().any(|x| x.bounds.contains(-0.0) && x.bounds.contains(0.0)) {
                product.bounds = product.bounds.either_zero();
            }
            return product;
        }
        // An infinity that is distributed over a sum meets zeros and terms of both signs.
        let is_sum = |x: Real| !x.is_leaf() && x.bounds.is_finite();
        let product = self.unbounded(a, b, |a, b| a * b);
        Real::leaf(product.bounds.or_nan(is_sum(a) || is_sum(b)))
    }

    /// `x * x`, which unlike the product of two equal sets is never negative.
    pub(crate) fn square(&self, x: Scalar) -> Scalar {
        match x {
            Scalar::Real(real) if !real.is_leaf() => self.mul(x, x),
            Scalar::Real(_) => self.mul(self.abs(x), self.abs(x)),
            Scalar::Int(_) => self.integer_op(x, x, |a, b| Some(self.fit(times(a, b)))),
        }
    }

    /// A quotient. Floats may be multiplied by the rounded reciprocal, and integers truncate.
    pub(crate) fn div(&self, a: Scalar, b: Scalar) -> Scalar {
        if !self.is_float() {
            let fits = |quotient: &i128| self.wrap(*quotient) == Int::point(*quotient);
            return self.integer_op(a, b, |a, b| a.checked_div(b).filter(fits).map(Int::point));
        }
        let (a, divisor) = (a.real(), Real::leaf(b.bounds()));
        if self.rules.concrete || divisor.bounds.has_zero() || !divisor.bounds.is_finite() {
            let quotient = self.unbounded(a, divisor, |a, b| a / b).bounds;
            return quotient.or_nan(!a.is_leaf() && divisor.bounds.has_zero()).into();
        }
        let inverse = divisor.bounds.map(f64::recip);
        let mut terms = Real::leaf(inverse).terms;
        if divisor.terms.quantum + terms.quantum != 0 {
            terms.quantum = Terms::INEXACT;
        }
        let product = self.mul_reals(a, self.finish(inverse, terms));
        if product.is_leaf() {
            return product.bounds.hull(self.unbounded(a, divisor, |a, b| a / b).bounds).into();
        }
        product.into()
    }

    /// Plain interval arithmetic, for operands that may be infinite or are surely NaN.
    fn unbounded(&self, a: Real, b: Real, f: impl Fn(f64, f64) -> f64) -> Real {
        let error = if a.is_leaf() && b.is_leaf() { 0.0 } else { 2.0 * self.unit };
        let loosened = |x: Real| x.bounds.widen(|magnitude| error * magnitude);
        Real::leaf(self.rounded(loosened(a).combine(loosened(b), f)))
    }

    /// A sum in any order, with or without a zero to start from.
    pub(crate) fn sum(&self, operands: impl IntoIterator<Item: Borrow<Scalar>>) -> Scalar {
        let mut total = self.total();
        operands.into_iter().for_each(|operand| total.push(*operand.borrow()));
        total.value()
    }

    /// A sum of terms that are not negative. To add a faint one errs by no more than the term
    /// itself, so those are counted by their size, and not as a rounding each.
    pub(crate) fn sum_of_magnitudes(&self, terms: &[Scalar]) -> Scalar {
        /// In a shorter sum there is little to gain.
        const LEAST_FAINT: usize = 16;
        let largest = terms.iter().map(|x| x.bounds().lo).fold(0.0, f64::max);
        // The faint terms may be summed first, and their sum may then be rounded up to double.
        let growth = 2.0 * (1.0 + terms.len() as f64 * self.unit);
        let is_faint = |x: &Scalar| {
            !x.bounds().nan && x.bounds().magnitude() * growth < largest * self.unit / 4.0
        };
        let (faint, rest): (Vec<Scalar>, Vec<Scalar>) = terms.iter().partition(|x| is_faint(x));
        if faint.len() < LEAST_FAINT || self.rules.concrete || !largest.is_finite() {
            return self.sum(terms);
        }
        let most = growth * faint.iter().map(|x| x.bounds().magnitude()).sum::<f64>();
        self.sum(rest.into_iter().chain([Interval::new(0.0, most).into()]))
    }

    pub(crate) fn total(&self) -> Total<'_> {
        let (ideal, integers) = (Interval::new(0.0, 0.0), Int::point(0));
        let (count, length, largest) = (0, 0, 0.0);
        Total {
            math: self,
            ideal,
            terms: Terms::NONE,
            count,
            length,
            largest,
            unbounded: None,
            integers,
        }
    }

    /// The sum of `operands` over their number. An empty mean is undefined.
    pub(crate) fn mean(&self, operands: impl IntoIterator<Item: Borrow<Scalar>>) -> Scalar {
        let mut total = self.total();
        let mut count = 0;
        for operand in operands {
            total.push(*operand.borrow());
            count += 1;
        }
        match count {
            0 => self.either(self.div(self.zero(), self.zero()), self.anything()),
            _ if self.is_float() => self.div(total.value(), self.constant(count as f64)),
            _ => {
                // An integer sum may be kept in a wider type until it is divided.
                let divide = |sum: Int| sum.corners(Int::point(count), |a, b| a / b).into();
                self.either(divide(total.value().int()), divide(total.integers))
            }
        }
    }

    /// A product in any order.
    pub(crate) fn product(&self, factors: impl IntoIterator<Item: Borrow<Scalar>>) -> Scalar {
        let mut product = self.running_product();
        factors.into_iter().for_each(|factor| product.push(*factor.borrow()));
        product.value()
    }

    pub(crate) fn running_product(&self) -> Product<'_> {
        Product { math: self, value: self.one(), count: 0, largest: 1.0, smallest: 1.0 }
    }

    /// Each member of `exact`, wrapped or saturated.
    pub(super) fn fitted(&self, exact: Int) -> Scalar {
        self.narrow(exact, |n| self.fit(n))
    }

    /// The result of a sum whose finite terms come to `finite`, and whose others to `unbounded`.
    pub(super) fn finish_sum(&self, finite: Real, unbounded: Option<Interval>) -> Scalar {
        let mut sum = finite;
        // The zero that a sum may start from is a term, which a later negation must see.
        sum.terms.positive |= finite.terms.mass == 0.0;
        if let Some(unbounded) = unbounded {
            let error = f64::from(finite.terms.slack);
            let unbounded = self.inexact(unbounded, |magnitude| error * magnitude);
            sum = self.unbounded(Real::leaf(finite.bounds), Real::leaf(unbounded), |a, b| a + b);
        }
        if finite.terms.negative { self.either_zero(sum.into()) } else { sum.into() }
    }
}

/// A sum that is being added up.
pub(crate) struct Total<'a> {
    math: &'a Math<'a>,
    ideal: Interval,
    terms: Terms,
    /// The finite operands that are not zero.
    count: usize,
    /// All the operands.
    length: usize,
    /// The greatest mass among them.
    largest: f64,
    /// The sum of the operands that may be infinite or are surely NaN.
    unbounded: Option<Interval>,
    integers: Int,
}

impl Total<'_> {
    pub(crate) fn push(&mut self, operand: Scalar) {
        if !self.math.is_float() {
            let (total, operand) = (self.integers, operand.int());
            self.integers = Int::range(total.lo + operand.lo, total.hi + operand.hi);
            return;
        }
        let Real { bounds, ideal, terms } = operand.real();
        self.length += 1;
        if bounds.is_finite() {
            self.ideal.lo += ideal.0;
            self.ideal.hi += ideal.1;
            self.ideal.nan |= bounds.nan;
            self.terms = self.terms.plus(terms);
            self.count += usize::from(terms.mass > 0.0);
            self.largest = self.largest.max(terms.mass);
        } else {
            self.unbounded =
                Some(self.unbounded.map_or(bounds, |u| u.combine(bounds, |a, b| a + b)));
            self.count += 1;
        }
    }

    pub(crate) fn value(&self) -> Scalar {
        let math = self.math;
        if !math.is_float() {
            return math.fitted(self.integers);
        }
        let terms = self.terms.rounded_by(self.count.saturating_sub(2) as f64 * math.unit);
        let Total { count: live, length, largest, ideal, .. } = *self;
        let sum = Sum { live, length, largest, size: ideal.magnitude(), is_dot_product: false };
        match math.accumulated(terms, sum) {
            Some(terms) => math.finish_sum(math.finish(self.ideal, terms), self.unbounded),
            None => math.anything(),
        }
    }
}

/// A product that is being multiplied out.
pub(crate) struct Product<'a> {
    math: &'a Math<'a>,
    value: Scalar,
    count: usize,
    /// The extreme magnitudes that a partial product can have in some order.
    largest: f64,
    smallest: f64,
}

impl Product<'_> {
    pub(crate) fn push(&mut self, factor: Scalar) {
        self.count += 1;
        if !self.math.is_float() {
            self.value = self.value.int().corners(factor.int(), times).into();
            return;
        }
        self.value = if self.count == 1 { factor } else { self.math.mul(self.value, factor) };
        let magnitudes = factor.bounds().abs();
        if magnitudes.is_finite() && magnitudes.hi > 0.0 {
            self.largest *= magnitudes.hi.max(1.0);
            self.smallest *= magnitudes.lo.min(1.0);
        }
    }

    pub(crate) fn value(&self) -> Scalar {
        let (math, format) = (self.math, &self.math.working);
        if !math.is_float() {
            return math.fitted(self.value.int());
        }
        let bounds = self.value.bounds();
        if self.count < 3 || math.rules.concrete || !bounds.has_numbers() {
            return self.value;
        }
        let underflows = self.smallest < format.min_normal();
        match (self.largest * 2.0 > format.max, underflows) {
            (false, false) => self.value,
            (false, true) => {
                let lost =
                    if math.may_flush() { format.min_normal() } else { format.min_subnormal() };
                let error = self.count as f64 * lost * self.largest;
                bounds.widen(|_| error).or_nan(!bounds.is_finite()).into()
            }
            (true, false) if !bounds.has_zero() => {
                bounds.hull(bounds.map(|x| x * f64::INFINITY)).into()
            }
            (true, _) => math.anything(),
        }
    }
}
