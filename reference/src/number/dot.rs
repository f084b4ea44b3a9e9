//! Dot products, the one place where speed shapes the code.

use super::accumulator::{Sum, TF32_PRECISION};
use super::integer::{Int, times};
use super::interval::Interval;
use super::math::Math;
use super::real::{Real, Terms};
use super::scalar::Scalar;
use crate::codec::exponent;

/// One side of a dot product, taken apart once so that it can be used many times.
pub(crate) struct Row {
    /// The floats, with a zero in place of each unbounded one.
    factors: Vec<Factor>,
    /// The floats that may be infinite or are surely NaN, by position.
    unbounded: Vec<(usize, Interval)>,
    /// What holds for all of `factors`.
    terms: Terms,
    /// The positions of the factors that are not zero.
    support: Vec<u32>,
    nan: bool,
    /// The least and the greatest mass among those factors.
    extent: (f64, f64),
    /// Whether a factor may have more bits than TF32.
    is_wide: bool,
    /// The integers from the first that is not small and exact. Those before it are `factors`.
    integers: Vec<Int>,
}

/// Products of integers up to this size are summed exactly by `f64`, in a row of up to 2³².
const SMALL_INTEGER: u128 = 1 << 10;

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
        let (factors, support) = (Vec::with_capacity(length), Vec::with_capacity(length));
        let (unbounded, integers) = (Vec::new(), Vec::new());
        let (terms, extent) = (Terms::NONE, (f64::INFINITY, 0.0));
        Row { factors, unbounded, terms, support, nan: false, extent, is_wide: false, integers }
    }

    pub(crate) fn push(&mut self, scalar: &Scalar) {
        match *scalar {
            Scalar::Int(int) => match int.only() {
                Some(n) if n.unsigned_abs() <= SMALL_INTEGER && self.integers.is_empty() => {
                    let centre = f64::from(n as i32);
                    self.push_factor(Factor { centre, radius: 0.0, mass: centre.abs() });
                }
                _ => self.integers.push(int),
            },
            Scalar::Real(Real { bounds, ideal: (lo, hi), terms }) if bounds.is_finite() => {
                let radius = if lo == hi { 0.0 } else { (hi / 2.0 - lo / 2.0).next_up() };
                self.push_factor(Factor { centre: lo + radius, radius, mass: terms.mass });
                self.terms = self.terms.plus(terms);
                self.nan |= bounds.nan;
                self.is_wide |= exponent(terms.mass) - i32::from(terms.quantum) >= TF32_PRECISION;
            }
            Scalar::Real(real) => {
                self.unbounded.push((self.factors.len(), real.bounds));
                self.factors.push(Factor::default());
            }
        }
    }

    fn push_factor(&mut self, factor: Factor) {
        if factor.mass > 0.0 {
            self.support.push(self.factors.len() as u32);
            self.extent = (self.extent.0.min(factor.mass), self.extent.1.max(factor.mass));
        }
        self.factors.push(factor);
    }

    fn all_integers(&self) -> impl Iterator<Item = Int> {
        let small = self.factors.iter().map(|factor| Int::point((factor.centre as i32).into()));
        small.chain(self.integers.iter().copied())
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

/// The sum of the products of two rows' factors. `size` bounds what the other's radius is scaled by.
fn sum_of_products(a: &Row, b: &Row, size: impl Fn(&Factor) -> f64) -> Factor {
    let add = |sum: Factor, (a, b): (&Factor, &Factor)| Factor {
        centre: sum.centre + a.centre * b.centre,
        radius: sum.radius + (a.radius * size(b) + size(a) * b.radius),
        mass: sum.mass + a.mass * b.mass,
    };
    let support = if a.support.len() < b.support.len() { &a.support } else { &b.support };
    let pair = |&position: &u32| (&a.factors[position as usize], &b.factors[position as usize]);
    match support.len() * 2 < a.factors.len() {
        true => support.iter().map(pair).fold(Factor::default(), add),
        false => a.factors.iter().zip(&b.factors).fold(Factor::default(), add),
    }
}

impl Math<'_> {
    /// The sum of products of two rows of one length, in any order, fused or not.
    pub(crate) fn dot(&self, a: &Row, b: &Row) -> Scalar {
        if !self.is_float() {
            if a.integers.is_empty() && b.integers.is_empty() {
                let sum = sum_of_products(a, b, |it| it.mass).centre;
                return self.fitted(Int::point((sum as i64).into()));
            }
            let (mut lo, mut hi) = (0, 0);
            for (a, b) in a.all_integers().zip(b.all_integers()) {
                let product = match (a.only(), b.only()) {
                    (Some(a), Some(b)) => Int::point(times(a, b)),
                    _ => a.corners(b, times),
                };
                (lo, hi) = (lo + product.lo, hi + product.hi);
            }
            return self.fitted(Int::range(lo, hi));
        }
        let Factor { centre, radius, mut mass } = match self.rules.profile.local_rounding {
            true => sum_of_products(a, b, |it| it.centre.abs() + it.radius),
            false => sum_of_products(a, b, |it| it.mass),
        };
        let (least, mut largest) = (self.least_aligned(), 0f64);
        if self.sums_float8() {
            largest =
                a.factors.iter().zip(&b.factors).map(|(a, b)| a.mass * b.mass).fold(0.0, f64::max);
        }
        for (one, other) in [(a, b), (b, a)] {
            if mass > 0.0 && one.extent.0 < least {
                largest = largest.max(least * other.extent.1.max(least));
                mass = mass.max(largest);
            }
        }
        let live = a.support.len().min(b.support.len());
        let roundings = live.saturating_sub(1) as f64;
        let own_error = if radius > 0.0 { f64::EPSILON } else { 0.0 };
        let mut terms = Terms { mass, ..a.terms.times(b.terms) };
        // A kernel may apply a negative scale after the sum, so a sum of zeros has either sign.
        terms.negative |= mass == 0.0;
        let ideal = Interval::point(centre).widen(|_| radius).or_nan(a.nan || b.nan);
        let terms = terms.rounded_by(roundings * self.unit + own_error);
        let terms = self.cut_to_tf32(terms, usize::from(a.is_wide) + usize::from(b.is_wide));
        let (length, size) = (a.factors.len(), ideal.magnitude());
        match self.accumulated(terms, Sum { live, length, largest, size, is_dot_product: true }) {
            Some(terms) => {
                self.finish_sum(self.finish(ideal, terms), self.unbounded_products(a, b))
            }
            None => self.anything(),
        }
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
