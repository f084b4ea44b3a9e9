//! The record of what was done with symbolic sizes, and its replay for other values.

use std::cell::RefCell;
use std::num::NonZero;
use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorproof_ir::{Result, TensorType};

use super::polynomial::Polynomial;
use super::{Size, SymbolicType};
use crate::program::Dims;

thread_local! {
    /// Operators take no context, so this is where they find the tape.
    static RECORDER: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

/// A place on a tape. The variables come first, and then the result of each operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Term(NonZero<u32>);

impl Term {
    pub(super) fn new(index: usize) -> Term {
        Term(NonZero::<u32>::MIN.saturating_add(index as u32))
    }

    pub(super) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operator {
    Add,
    Sub,
    Mul,
    Div,
}

impl Operator {
    fn checked(self, a: i64, b: i64) -> Option<i64> {
        match self {
            Operator::Add => a.checked_add(b),
            Operator::Sub => a.checked_sub(b),
            Operator::Mul => a.checked_mul(b),
            Operator::Div => a.checked_div_euclid(b),
        }
    }

    #[inline]
    pub(super) fn saturating(self, a: i64, b: i64) -> i64 {
        match self {
            Operator::Add => a.saturating_add(b),
            Operator::Sub => a.saturating_sub(b),
            Operator::Mul => a.saturating_mul(b),
            Operator::Div if b == 0 => 0,
            Operator::Div => a.checked_div_euclid(b).unwrap_or(i64::MAX),
        }
    }
}

/// Arithmetic on some variables, and the guards on its results.
#[derive(Default)]
pub(crate) struct Tape {
    operations: Vec<(Operator, Size, Size)>,
    /// For each term, the values that it may have.
    bounds: Vec<RangeInclusive<i64>>,
    exclusions: FxHashSet<(Term, i64)>,
}

impl Tape {
    /// Records what `body` does with the [variables](Size::variable), which have these values.
    pub(crate) fn record<R>(variables: &[i64], body: impl FnOnce() -> R) -> (R, Tape) {
        let mut recorder = Recorder::default();
        (0..variables.len()).for_each(|number| _ = recorder.add(Polynomial::atom(number)));
        // A signal handler may run a session while this one folds a constant.
        let outer = RECORDER.replace(Some(recorder));
        let result = body();
        (result, RECORDER.replace(outer).expect("only this takes the recorder").tape)
    }

    /// Every term's value for other `variables`, if all the guards hold.
    pub(crate) fn replay(&self, variables: &[i64]) -> Option<Valuation> {
        let mut values = Vec::with_capacity(self.bounds.len());
        values.extend(variables);
        for &(operator, a, b) in &self.operations {
            values.push(operator.checked(a.given(&values).value, b.given(&values).value)?);
        }
        let holds = self.bounds.iter().zip(&values).all(|(bounds, value)| bounds.contains(value))
            && self.exclusions.iter().all(|&(term, value)| values[term.index()] != value);
        holds.then_some(Valuation::Replayed(values))
    }

    pub(crate) fn own_bytes(&self) -> usize {
        size_of_val(&self.operations[..]) + size_of_val(&self.bounds[..])
    }
}

/// The numbers that a program's sizes stand for.
pub(crate) enum Valuation {
    /// Their [concrete](Size::concrete) values, while a tape is being recorded.
    Concrete,
    Replayed(Vec<i64>),
}

impl Valuation {
    #[inline]
    pub(crate) fn signed(&self, size: Size) -> i64 {
        match self {
            Valuation::Concrete => size.concrete_signed(),
            Valuation::Replayed(values) => size.given(values).value,
        }
    }

    #[inline]
    pub(crate) fn of(&self, size: Size) -> usize {
        self.signed(size) as usize
    }

    #[inline]
    pub(crate) fn dims(&self, shape: &[Size]) -> Dims {
        shape.iter().map(|&size| self.of(size)).collect()
    }

    pub(crate) fn ty(&self, SymbolicType { dtype, shape }: &SymbolicType) -> Result<TensorType> {
        TensorType::new(*dtype, &self.dims(shape)[..])
    }
}

type Key = (Option<Term>, i64);

#[derive(Default)]
struct Recorder {
    tape: Tape,
    /// Each term's, and the way back.
    polynomials: Vec<Polynomial>,
    terms: FxHashMap<Polynomial, Term>,
    results: FxHashMap<(Operator, Key, Key), Size>,
}

impl Recorder {
    fn add(&mut self, polynomial: Polynomial) -> Term {
        let term = Term::new(self.polynomials.len());
        self.tape.bounds.push(i64::MIN..=i64::MAX);
        self.polynomials.push(polynomial.clone());
        self.terms.insert(polynomial, term);
        term
    }

    fn apply(&mut self, operator: Operator, a: Size, b: Size) -> Option<Size> {
        let key = (operator, a.key(), b.key());
        if let Some(&known) = self.results.get(&key) {
            return Some(known);
        }
        let value = operator.checked(a.value, b.value)?;
        let [x, y] = [a, b].map(|size| match size.term {
            Some(term) => self.polynomials[term.index()].clone(),
            None => Polynomial::constant(size.value),
        });
        let polynomial = match operator {
            Operator::Add => x.plus(&y, 1)?,
            Operator::Sub => x.plus(&y, -1)?,
            Operator::Mul => x.times(&y)?,
            Operator::Div => {
                self.tape.exclusions.extend(b.term.map(|divisor| (divisor, 0)));
                x.divided_by(&y).unwrap_or_else(|| Polynomial::atom(self.polynomials.len()))
            }
        };
        let term = (!polynomial.is_constant()).then(|| {
            self.terms.get(&polynomial).copied().unwrap_or_else(|| {
                self.tape.operations.push((operator, a, b));
                self.add(polynomial)
            })
        });
        self.results.insert(key, Size { value, term });
        Some(Size { value, term })
    }
}

fn with_recorder<R>(body: impl FnOnce(&mut Recorder) -> R) -> R {
    RECORDER.with_borrow_mut(|recorder| {
        body(recorder.as_mut().expect("symbolic sizes are used only while a tape is recorded"))
    })
}

/// The exact result, unless there is none or it is too involved to follow.
pub(super) fn apply(operator: Operator, a: Size, b: Size) -> Option<Size> {
    with_recorder(|recorder| recorder.apply(operator, a, b))
}

pub(super) fn bound(term: Term, least: i64, most: i64) {
    with_recorder(|recorder| {
        let bounds = &mut recorder.tape.bounds[term.index()];
        *bounds = least.max(*bounds.start())..=most.min(*bounds.end());
    });
}

pub(super) fn exclude(term: Term, value: i64) {
    with_recorder(|Recorder { tape, .. }| {
        tape.exclusions.extend(tape.bounds[term.index()].contains(&value).then_some((term, value)));
    });
}
