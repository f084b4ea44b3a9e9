//! The normal form by which a tape knows that two sizes are always equal.

use std::collections::BTreeMap;

use smallvec::{SmallVec, smallvec};

/// An image's area has 4 and degree 2. Without limits, products could grow exponentially.
const MOST_MONOMIALS: usize = 32;
const HIGHEST_DEGREE: usize = 12;

/// A product of atoms, each of which is a variable or an inexact quotient. They are ordered by degree
/// first, so that multiplying two by a third keeps their order.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Monomial {
    degree: usize,
    /// Sorted, with repeats.
    atoms: SmallVec<[u32; 4]>,
}

impl Monomial {
    fn times(&self, other: &Monomial) -> Monomial {
        let mut atoms: SmallVec<[u32; 4]> =
            self.atoms.iter().chain(&other.atoms).copied().collect();
        atoms.sort_unstable();
        Monomial { degree: atoms.len(), atoms }
    }

    fn divided_by(&self, divisor: &Monomial) -> Option<Monomial> {
        let mut atoms = self.atoms.clone();
        for atom in &divisor.atoms {
            atoms.remove(atoms.binary_search(atom).ok()?);
        }
        Some(Monomial { degree: atoms.len(), atoms })
    }
}

/// The coefficients that are not 0. An operation gives `None` if one overflows, or past the limits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Polynomial(BTreeMap<Monomial, i64>);

impl Polynomial {
    pub(super) fn constant(value: i64) -> Polynomial {
        Polynomial((value != 0).then_some((Monomial::default(), value)).into_iter().collect())
    }

    pub(super) fn atom(number: usize) -> Polynomial {
        Polynomial([(Monomial { degree: 1, atoms: smallvec![number as u32] }, 1)].into())
    }

    pub(super) fn is_constant(&self) -> bool {
        self.0.keys().all(|monomial| monomial.degree == 0)
    }

    pub(super) fn plus(&self, other: &Polynomial, factor: i64) -> Option<Polynomial> {
        self.clone().plus_multiple(other, &Monomial::default(), factor)
    }

    pub(super) fn times(&self, other: &Polynomial) -> Option<Polynomial> {
        other.0.iter().try_fold(Polynomial::default(), |sum, (monomial, &coefficient)| {
            sum.plus_multiple(self, monomial, coefficient)
        })
    }

    /// Long division, which must leave no remainder.
    pub(super) fn divided_by(&self, divisor: &Polynomial) -> Option<Polynomial> {
        let (leading, &unit) = divisor.0.last_key_value()?;
        let (mut quotient, mut rest) = (Polynomial::default(), self.clone());
        while let Some((highest, &coefficient)) = rest.0.last_key_value() {
            (coefficient.checked_rem(unit)? == 0 && quotient.0.len() < MOST_MONOMIALS)
                .then_some(())?;
            let (monomial, times) = (highest.divided_by(leading)?, coefficient / unit);
            rest = rest.plus_multiple(divisor, &monomial, times.checked_neg()?)?;
            quotient.0.insert(monomial, times);
        }
        Some(quotient)
    }

    fn plus_multiple(mut self, other: &Polynomial, by: &Monomial, factor: i64) -> Option<Self> {
        for (monomial, coefficient) in &other.0 {
            let sum = self.0.entry(monomial.times(by)).or_insert(0);
            *sum = sum.checked_add(coefficient.checked_mul(factor)?)?;
        }
        self.0.retain(|_, coefficient| *coefficient != 0);
        let degree = self.0.last_key_value().map_or(0, |(highest, _)| highest.degree);
        (self.0.len() <= MOST_MONOMIALS && degree <= HIGHEST_DEGREE).then_some(self)
    }
}
