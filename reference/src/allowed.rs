//! Sets of allowed results, and checking a tensor against them.

use std::iter::Sum;
use std::ops::{Add, AddAssign};

use tensorproof_ir::{DType, Result, Tensor, TensorType, require};

use crate::codec::{Format, decode, decode_integer, describe, integer_range};

/// The results allowed for one element, as bit patterns. A NaN pattern stands for every NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Allowed {
    /// One value.
    Exactly(u64),
    /// One of two values.
    Either(u64, u64),
    /// A closed range, in which -0 lies below +0.
    Between {
        /// The least value.
        low: u64,
        /// The greatest value.
        high: u64,
        /// Whether NaN is allowed as well.
        nan: bool,
    },
    /// The result is undefined.
    Anything,
}

/// An element's place in the order of its type. NaN has none.
fn rank(dtype: DType, bits: u64) -> Option<i128> {
    if !dtype.is_float() {
        return Some(decode_integer(dtype, bits));
    }
    let value = decode(dtype, bits);
    let magnitude = i128::from(value.abs().to_bits());
    (!value.is_nan()).then_some(if value.is_sign_negative() { -1 - magnitude } else { magnitude })
}

impl Allowed {
    /// Whether the element `bits` is in the set.
    pub fn contains(&self, dtype: DType, bits: u64) -> bool {
        let is = |other| other == bits || rank(dtype, other) == rank(dtype, bits);
        match *self {
            Allowed::Exactly(only) => is(only),
            Allowed::Either(first, second) => is(first) || is(second),
            Allowed::Between { low, high, nan } => match rank(dtype, bits) {
                None => nan,
                actual => rank(dtype, low) <= actual && actual <= rank(dtype, high),
            },
            Allowed::Anything => true,
        }
    }

    /// The set as text, such as `[0.99, 1.01] or NaN`.
    pub fn describe(&self, dtype: DType) -> String {
        let show = |bits| describe(dtype, bits);
        match *self {
            Allowed::Exactly(only) => show(only),
            Allowed::Either(first, second) => format!("{} or {}", show(first), show(second)),
            Allowed::Between { low, high, nan } => {
                format!("[{}, {}]{}", show(low), show(high), if nan { " or NaN" } else { "" })
            }
            Allowed::Anything => "anything".into(),
        }
    }

    /// The distance of `bits` from the set's centre, over its half-width or half an ULP.
    fn excess(&self, dtype: DType, bits: u64) -> f64 {
        let (low, high) = match *self {
            Allowed::Exactly(only) => (only, only),
            Allowed::Either(first, second) => {
                let from = |member| Allowed::Exactly(member).excess(dtype, bits);
                return from(first).min(from(second));
            }
            Allowed::Between { low, high, .. } => (low, high),
            Allowed::Anything => return 0.0,
        };
        let difference = |a, b| match dtype.is_float() {
            true => decode(dtype, a) - decode(dtype, b),
            false => (decode_integer(dtype, a) - decode_integer(dtype, b)) as f64,
        };
        let ulp = Format::of(dtype).map_or(1.0, |format| format.ulp(decode(dtype, low)));
        let excess =
            (difference(bits, low) + difference(bits, high)).abs() / difference(high, low).max(ulp);
        if excess.is_nan() { f64::INFINITY } else { excess }
    }
}

/// The results allowed for a whole tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedTensor {
    pub(crate) ty: TensorType,
    pub(crate) elements: Vec<Allowed>,
}

impl AllowedTensor {
    /// Takes `elements` in row-major order.
    pub fn new(ty: TensorType, elements: Vec<Allowed>) -> Result<Self> {
        let count = elements.len();
        require!(count == ty.count(), "{ty} has {} elements, not {count}", ty.count());
        Ok(AllowedTensor { ty, elements })
    }

    /// Allows `tensor` alone.
    pub fn exactly(tensor: &Tensor) -> Self {
        let elements = tensor.bits().map(Allowed::Exactly).collect();
        AllowedTensor { ty: tensor.ty().clone(), elements }
    }

    /// The element type and shape, which a result must have exactly.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// Each element's set, in row-major order.
    pub fn elements(&self) -> &[Allowed] {
        &self.elements
    }

    /// Judges a backend's result.
    pub fn check(&self, actual: &Tensor) -> Result<(), Mismatch> {
        const LISTED: usize = 8;
        if *actual.ty() != self.ty {
            return Err(Mismatch::Type { expected: self.ty.clone(), actual: actual.ty().clone() });
        }
        let dtype = self.ty.dtype();
        let (mut count, mut first, mut worst) = (0, Vec::new(), 0f64);
        for (index, (&allowed, actual)) in self.elements.iter().zip(actual.bits()).enumerate() {
            if !allowed.contains(dtype, actual) {
                let excess = allowed.excess(dtype, actual);
                count += 1;
                worst = worst.max(excess);
                if first.len() < LISTED {
                    first.push(Offender { index, actual, allowed, excess });
                }
            }
        }
        if count == 0 { Ok(()) } else { Err(Mismatch::Values { count, first, worst }) }
    }

    /// How sharply the elements are pinned down.
    pub fn coverage(&self) -> Coverage {
        let dtype = self.ty.dtype();
        let max = Format::of(dtype).map_or_else(|| integer_range(dtype).1 as f64, |f| f.max);
        let value = |bits| decode(dtype, bits).clamp(-max, max);
        let certain_magnitude = |allowed: &Allowed| match *allowed {
            Allowed::Exactly(only) if decode(dtype, only).is_finite() => value(only).abs(),
            Allowed::Between { low, high, .. } => value(low).max(-value(high)),
            _ => 0.0,
        };
        // Results near zero are judged against the smallest scale that anyone would look at.
        let least_scale = if dtype.is_float() { 1.0 / 1024.0 } else { 4.0 };
        let scale = self.elements.iter().map(certain_magnitude).fold(least_scale, f64::max);
        let mut coverage = Coverage::default();
        for allowed in &self.elements {
            *match *allowed {
                Allowed::Exactly(_) => &mut coverage.exact,
                Allowed::Either(..) => &mut coverage.bounded,
                Allowed::Between { low, high, nan } => match value(high) - value(low) {
                    0.0 if dtype.is_float() && !nan => &mut coverage.exact,
                    width if width <= scale / 2.0 => &mut coverage.bounded,
                    _ => &mut coverage.vacuous,
                },
                Allowed::Anything => &mut coverage.vacuous,
            } += 1;
        }
        coverage
    }
}

/// How a result falls outside what is allowed.
#[derive(Clone, Debug, PartialEq)]
pub enum Mismatch {
    /// The element type or the shape is wrong.
    Type {
        /// What the reference worked out.
        expected: TensorType,
        /// What the result has.
        actual: TensorType,
    },
    /// Some elements are wrong.
    Values {
        /// How many.
        count: usize,
        /// The first few.
        first: Vec<Offender>,
        /// The largest [`Offender::excess`] among all of them.
        worst: f64,
    },
}

/// An element outside its set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Offender {
    /// Its row-major position.
    pub index: usize,
    /// Its bit pattern.
    pub actual: u64,
    /// What it should have been.
    pub allowed: Allowed,
    /// Its distance from the set's centre, over the set's half-width or half an ULP. It is zero
    /// for a zero of the wrong sign, and infinite where NaN or an infinity is involved.
    pub excess: f64,
}

/// Counts of elements, by how much a check of them shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    /// One value is allowed, or the two zeros.
    pub exact: usize,
    /// Two values are allowed, or a narrow range.
    pub bounded: usize,
    /// The range spans over half of the largest magnitude that the tensor is sure to hold.
    pub vacuous: usize,
}

impl Add for Coverage {
    type Output = Coverage;

    fn add(self, other: Coverage) -> Coverage {
        Coverage {
            exact: self.exact + other.exact,
            bounded: self.bounded + other.bounded,
            vacuous: self.vacuous + other.vacuous,
        }
    }
}

impl AddAssign for Coverage {
    fn add_assign(&mut self, other: Coverage) {
        *self = *self + other;
    }
}

impl Sum for Coverage {
    fn sum<I: Iterator<Item = Coverage>>(parts: I) -> Coverage {
        parts.fold(Coverage::default(), Add::add)
    }
}
