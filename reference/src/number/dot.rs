//! Dot products, the one place where speed shapes the code.

use super::integer::{Int, times};
use super::interval::Interval;
use super::math::Math;
use super::real::{Real, Terms};
use super::scalar::Scalar;

/// One side of a dot product, taken apart once so that it can be used many times.
pub(crate) struct Row {
    /// The floats, with a zero in place of each unbounded one.
    factors: Vec<Factor>,
    /// The floats that may be infinite or are surely NaN, by position.
    unbounded: Vec<(usize, Interval)>,
    /// What holds for all of `factors`.
    terms: Terms,
    nonzero: usize,
    nan: bool,
    integers: Vec<Int>,
}

#[derive(Clone, Copy, Default)]
struct Factor {
    centre: f64,
    radius: f64,
    mass: f64,
}

impl FromIterator<Scalar> for Row {
    fn from_iter<I: IntoIterator<Item = Scalar>>(scalars: I) -> Row {
        let scalars = scalars.into_iter();
        let mut row = Row::with_capacity(scalars.size_hint().0);
        scalars.for_each(|scalar| row.push(&scalar));
        row
    }
}

impl Row {
    pub(crate) fn with_capacity(length: usize) -> Row {
        let (factors, unbounded, integers) = (Vec::with_capacity(length), Vec::new(), Vec::new());
        Row { factors, unbounded, terms: Terms::NONE, nonzero: 0, nan: false, integers }
    }

    pub(crate) fn push(&mut self, scalar: &Scalar) {
        match *scalar {
            Scalar::Int(int) => self.integers.push(int),
            Scalar::Real(Real { bounds, ideal: (lo, hi), terms }) if bounds.is_finite() => {
                let radius = if lo == hi { 0.0 } else { (hi / 2.0 - lo / 2.0).next_up() };
                self.factors.push(Factor { centre: lo + radius, radius, mass: terms.mass });
                self.terms = self.terms.plus(terms);
                self.nonzero += usize::from(terms.mass > 0.0);
                self.nan |= bounds.nan;
            }
            Scalar::Real(real) => {
                self.unbounded.push((self.factors.len(), real.bounds));
                self.factors.push(Factor::default());
            }
        }
    }

    fn bounds_at(&self, position: usize) -> Interval {
        match self.unbounded.binary_search_by_key(&position, |entry| entry.0) {
            Ok(found) => self.unbounded[found].1,
            Err(_) => {
                let Factor { centre, radius, mass } = self.factors[position];
                Interval::point(centre).widen(|_| radius + f64::from(self.terms.slack) * mass)
            }
        }
    }
}

impl Math<'_> {
    /// The sum of products of two rows of one length, in any order, fused or not.
    pub(crate) fn dot(&self, a: &Row, b: &Row) -> Scalar {
        if !self.is_float() {
            let (mut lo, mut hi) = (0, 0);
            for (a, b) in a.integers.iter().zip(&b.integers) {
                let product = match (a.only(), b.only()) {
                    (Some(a), Some(b)) => Int::point(times(a, b)),
                    _ => a.corners(*b, times),
                };
                (lo, hi) = (lo + product.lo, hi + product.hi);
            }
            return self.fitted(Int::range(lo, hi));
        }
        let (mut centre, mut radius, mut mass) = (0.0, 0.0, 0.0);
        let (firsts, seconds) = (&a.factors[..], &b.factors[..a.factors.len()]);
        for k in 0..firsts.len() {
            let (a, b) = (&firsts[k], &seconds[k]);
            centre += a.centre * b.centre;
            radius += a.radius * b.mass + a.mass * b.radius;
            mass += a.mass * b.mass;
        }
        let roundings = a.nonzero.min(b.nonzero).saturating_sub(1) as f64;
        let own_error = if radius > 0.0 { f64::EPSILON } else { 0.0 };
        let mut terms = Terms { mass, ..a.terms.times(b.terms) };
        // A kernel may apply a negative scale after the sum, so a sum of zeros has either sign.
        terms.negative |= mass == 0.0;
        let ideal = Interval::point(centre).widen(|_| radius).or_nan(a.nan || b.nan);
        let finite = self.finish(ideal, terms.rounded_by(roundings * self.unit + own_error));
        self.finish_sum(finite, self.unbounded_products(a, b))
    }

    /// The sum of the products that have an unbounded factor, if there are any.
    fn unbounded_products(&self, a: &Row, b: &Row) -> Option<Interval> {
        let mut sum: Option<Interval> = None;
        let only_in_b = |entry: &&(usize, Interval)| a.bounds_at(entry.0).is_finite();
        for &(position, _) in a.unbounded.iter().chain(b.unbounded.iter().filter(only_in_b)) {
            let (x, y) = (a.bounds_at(position), b.bounds_at(position));
            let mut product = x.combine(y, |x, y| x * y);
            if (x.has_zero() || y.has_zero()) && !self.rules.concrete {
                // A kernel may skip zeros, as all do with padding.
                product = product.hull(Interval::ZEROS);
            }
            sum = Some(sum.map_or(product, |sum| sum.combine(product, |x, y| x + y)));
            if !product.has_numbers() {
                break;
            }
        }
        sum
    }

    /// An operand of a Winograd convolution, whose transform mixes it with values up to `largest`.
    pub(crate) fn transformed(&self, x: Scalar, largest: f64) -> Scalar {
        /// The transforms of F(4x4, 3x3) amplify an error by at most 860. Each side bears half.
        const GROWTH: f64 = 1024.0;
        let real = x.real();
        if !real.bounds.is_finite() {
            return real.bounds.or_nan(true).into();
        }
        let mass = largest.max(real.terms.mass).max(self.working.min_normal());
        if mass * GROWTH > self.working.max {
            return self.anything();
        }
        let terms =
            Terms { mass, quantum: Terms::INEXACT, positive: true, negative: true, ..real.terms };
        Real { terms: terms.rounded_by(GROWTH / 2.0 * self.unit), ..real }.into()
    }
}
