//! Sizes that remember how they follow from the inputs' sizes.
//!
//! Lowering computes with a [`Size`] as with any number, and branches on its actual value. But the
//! arithmetic goes on a [`Tape`], and each comparison leaves a guard there. Wherever the guards
//! hold, lowering would have taken the same branches, so its program serves those sizes too.
//!
//! Nothing here gives out a size's value without a guard, except for messages.

mod polynomial;
mod tape;

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::iter::{Product, Sum};
use std::{fmt, ops};

use smallvec::SmallVec;
use tensorproof_ir::limits::MAX_ELEMENTS;
use tensorproof_ir::{DType, Error, Result, TensorType};

use self::tape::{Operator, Term};
pub(crate) use self::tape::{Tape, Valuation};
use super::Dims;

/// A length, a position or an amount of padding. Arithmetic saturates, and division rounds down and
/// gives 0 for a divisor of 0.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    value: i64,
    /// A constant has none.
    term: Option<Term>,
}

pub(crate) type Shape = SmallVec<[Size; 5]>;

/// A [`Shape`] of sizes and plain numbers.
macro_rules! shape {
    ($($size:expr),* $(,)?) => {
        $crate::program::Shape::from_slice(&[$($crate::program::Size::from($size)),*])
    };
}
pub(crate) use shape;

impl Size {
    pub(crate) const ZERO: Size = Size::constant(0);
    pub(crate) const ONE: Size = Size::constant(1);

    const fn constant(value: i64) -> Size {
        Size { value, term: None }
    }

    /// The variable with this number on a tape that is yet to be recorded.
    pub(crate) fn variable(number: usize) -> Size {
        Size { value: 0, term: Some(Term::new(number)) }
    }

    /// A constant or a [variable](Size::variable), for a tape with these `variables`.
    pub(crate) fn given(self, variables: &[i64]) -> Size {
        Size { value: self.term.map_or(self.value, |term| variables[term.index()]), ..self }
    }

    pub(crate) fn is_constant(self) -> bool {
        self.term.is_none()
    }

    /// Whether the two are equal whatever the inputs' sizes are. It leaves no guard.
    pub(crate) fn is_identical(self, other: Size) -> bool {
        self.key() == other.key()
    }

    fn key(self) -> (Option<Term>, i64) {
        (self.term, if self.is_constant() { self.value } else { 0 })
    }

    /// The value of a size that is not negative. The program then serves no other value of it.
    pub(crate) fn concrete(self) -> usize {
        self.concrete_signed() as usize
    }

    /// [`Size::concrete`], with either sign.
    pub(crate) fn concrete_signed(self) -> i64 {
        self.term.inspect(|&term| tape::bound(term, self.value, self.value));
        self.value
    }

    pub(crate) fn min(self, other: impl Into<Size>) -> Size {
        let other = other.into();
        if self <= other { self } else { other }
    }

    pub(crate) fn max(self, other: impl Into<Size>) -> Size {
        let other = other.into();
        if self >= other { self } else { other }
    }

    pub(crate) fn clamp(self, least: impl Into<Size>, most: impl Into<Size>) -> Size {
        self.max(least).min(most)
    }

    pub(crate) fn div_ceil(self, divisor: impl Into<Size>) -> Size {
        let divisor = divisor.into();
        // Adding the divisor first could saturate.
        if divisor == 0 { Size::ZERO } else { -(-self / divisor) }
    }

    pub(crate) fn is_multiple_of(self, divisor: impl Into<Size>) -> bool {
        self % divisor == 0
    }

    /// Refuses a size above `most`. Messages call it `what`.
    pub(crate) fn check_limit(self, what: &'static str, most: u64) -> Result<()> {
        if self <= most as i64 { Ok(()) } else { Error::check_limit(what, self.value as _, most) }
    }

    #[inline]
    fn apply(self, operator: Operator, other: Size) -> Size {
        if !(self.is_constant() && other.is_constant())
            && let Some(result) = tape::apply(operator, self, other)
        {
            return result;
        }
        Size::constant(operator.saturating(self.concrete_signed(), other.concrete_signed()))
    }

    #[inline]
    fn is_less(self, other: Size) -> bool {
        let (a, b) = if self.is_constant() || other.is_constant() {
            (self, other)
        } else {
            (self - other, Size::ZERO)
        };
        let is_less = a.value < b.value;
        match (a.term, b.term, is_less) {
            (Some(a), _, true) => tape::bound(a, i64::MIN, b.value - 1),
            (Some(a), _, false) => tape::bound(a, b.value, i64::MAX),
            (_, Some(b), true) => tape::bound(b, a.value + 1, i64::MAX),
            (_, Some(b), false) => tape::bound(b, i64::MIN, a.value),
            (None, None, _) => {}
        }
        is_less
    }
}

/// [`Size::concrete`] of each size.
pub(crate) fn concrete(shape: &[Size]) -> Dims {
    shape.iter().map(|size| size.concrete()).collect()
}

pub(crate) fn has_symbol(sizes: &[Size]) -> bool {
    sizes.iter().any(|size| !size.is_constant())
}

pub(crate) fn to_shape(dims: &[usize]) -> Shape {
    dims.iter().map(|&size| size.into()).collect()
}

/// As [`TensorType::check_size`].
pub(crate) fn check_size(shape: &[Size]) -> Result<()> {
    let count: Size = shape.iter().map(|&size| size.max(1)).product();
    if count <= MAX_ELEMENTS as i64 { Ok(()) } else { TensorType::check_size(&concrete(shape)) }
}

/// A [`TensorType`] whose sizes need not be constant.
#[derive(Clone, Debug, PartialEq, Hash)]
pub(crate) struct SymbolicType {
    pub dtype: DType,
    pub shape: Shape,
}

impl From<&TensorType> for SymbolicType {
    fn from(ty: &TensorType) -> Self {
        SymbolicType { dtype: ty.dtype(), shape: to_shape(ty.shape()) }
    }
}

impl From<i64> for Size {
    fn from(value: i64) -> Size {
        Size::constant(value)
    }
}

/// For literals.
impl From<i32> for Size {
    fn from(value: i32) -> Size {
        Size::constant(value.into())
    }
}

impl From<usize> for Size {
    fn from(value: usize) -> Size {
        Size::constant(value.try_into().unwrap_or(i64::MAX))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<T: Into<Size>> ops::$operator<T> for Size {
            type Output = Size;

            #[inline]
            fn $method(self, other: T) -> Size {
                self.apply(Operator::$operator, other.into())
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<T: Into<Size>> ops::Rem<T> for Size {
    type Output = Size;

    fn rem(self, divisor: T) -> Size {
        let divisor = divisor.into();
        self - self / divisor * divisor
    }
}

impl ops::Neg for Size {
    type Output = Size;

    fn neg(self) -> Size {
        Size::ZERO - self
    }
}

impl Product for Size {
    fn product<I: Iterator<Item = Size>>(factors: I) -> Size {
        // The constants go first, so that there is less to record.
        let (mut constant, mut symbolic) = (Size::ONE, None);
        for factor in factors {
            match factor.is_constant() {
                true => constant = constant * factor,
                false => symbolic = Some(symbolic.map_or(factor, |product: Size| product * factor)),
            }
        }
        symbolic.map_or(constant, |product| product * constant)
    }
}

impl<'a> Product<&'a Size> for Size {
    fn product<I: Iterator<Item = &'a Size>>(factors: I) -> Size {
        factors.copied().product()
    }
}

impl<'a> Sum<&'a Size> for Size {
    fn sum<I: Iterator<Item = &'a Size>>(terms: I) -> Size {
        terms.fold(Size::ZERO, |sum, &term| sum + term)
    }
}

impl<T: Into<Size> + Copy> PartialEq<T> for Size {
    #[inline]
    fn eq(&self, other: &T) -> bool {
        let other = (*other).into();
        if self.term == other.term {
            return self.is_identical(other);
        }
        let (size, number) = match (self.term, other.term) {
            (None, _) => (other, self.value),
            (_, None) => (*self, other.value),
            _ => (*self - other, 0),
        };
        match size.term {
            Some(term) if size.value != number => tape::exclude(term, number),
            _ => return size.concrete_signed() == number,
        }
        false
    }
}

impl Eq for Size {}

impl<T: Into<Size> + Copy> PartialOrd<T> for Size {
    fn partial_cmp(&self, other: &T) -> Option<Ordering> {
        Some(if self.lt(other) { Ordering::Less } else { self.gt(other).cmp(&false) })
    }

    fn lt(&self, other: &T) -> bool {
        self.is_less((*other).into())
    }

    fn gt(&self, other: &T) -> bool {
        (*other).into().is_less(*self)
    }

    fn le(&self, other: &T) -> bool {
        !self.gt(other)
    }

    fn ge(&self, other: &T) -> bool {
        !self.lt(other)
    }
}

/// Sizes that are equal only by chance hash apart, and so the values that have them stay apart.
impl Hash for Size {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_i64(self.term.map_or(self.value, |term| i64::MIN + term.index() as i64 + 1));
        state.write_u8(self.is_constant().into());
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.value.fmt(f)
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.value.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Some arithmetic and branches that `seed` chooses, and the outcome of each.
    fn exercise(seed: u64, variables: &[i64], symbolic: bool) -> Vec<Size> {
        let mut random = fastrand::Rng::with_seed(seed);
        let start = |(number, &value): (usize, &i64)| match symbolic {
            true => Size::variable(number).given(variables),
            false => value.into(),
        };
        let mut sizes: Vec<Size> = variables.iter().enumerate().map(start).collect();
        sizes.extend([0, 1, 2, -3, 8, i64::MAX, i64::MIN].map(Size::from));
        for _ in 0..8 {
            let [a, b] = [(); 2].map(|()| sizes[random.usize(..sizes.len())]);
            sizes.push(match random.u8(..11) {
                0 | 1 => a + b,
                2 => a - b,
                3 | 4 => a * b,
                5 => a / b,
                6 => a % b,
                7 => a.min(b),
                8 => usize::from(a < b).into(),
                9 => usize::from(a == b).into(),
                _ => a.concrete_signed().into(),
            });
        }
        sizes
    }

    #[test]
    fn a_tape_gives_what_plain_numbers_would_wherever_its_guards_hold() {
        let (mut random, mut admitted) = (fastrand::Rng::with_seed(1), 0);
        for seed in 0..20_000 {
            let [traced, other] = [(); 2].map(|()| [(); 3].map(|()| random.i64(-2..9)));
            let (sizes, tape) = Tape::record(&traced, || exercise(seed, &traced, true));
            assert!(tape.replay(&traced).is_some(), "seed {seed}");
            for variables in [traced, other] {
                let Some(valuation) = tape.replay(&variables) else { continue };
                let replayed = sizes.iter().map(|&size| valuation.signed(size));
                let plain = exercise(seed, &variables, false).into_iter().map(|size| size.value);
                assert!(replayed.eq(plain), "seed {seed}, traced {traced:?}, at {variables:?}");
                admitted += usize::from(variables != traced);
            }
        }
        assert!(admitted > 2000, "only {admitted} tapes served other values");
    }

    #[test]
    fn factors_and_terms_cancel() {
        let variables = [2, 9];
        let ((), tape) = Tape::record(&variables, || {
            let [batch, length] = [0, 1].map(|number| Size::variable(number).given(&variables));
            let heads = (length + 1) * batch * 384 / (batch * 32 * (length + 1));
            assert!(heads.is_identical(12.into()));
            assert!((length + batch - batch).is_identical(length));
        });
        assert!(tape.replay(&[7, 100]).is_some());
        assert!(tape.replay(&[0, 100]).is_none());
    }
}
