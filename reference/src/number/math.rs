//! The setting of a computation: its types, its profile, and what rounding does in it.

use tensorproof_ir::DType;

use super::accumulator::Origin;
use super::integer::Int;
use super::interval::Interval;
use super::real::{Real, Terms};
use super::scalar::Scalar;
use crate::Profile;
use crate::codec::{Format, decode_integer, encode_integer, integer_range, upper_half};

/// Which results count.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    pub(crate) profile: Profile,
    /// Only the ideal result counts: nothing errs, and each open choice goes the usual way.
    pub(crate) concrete: bool,
    /// Where the terms of the node in hand came from.
    pub(crate) origin: Origin,
    /// Whether the node in hand may cut `f32` factors to TF32.
    pub(crate) tf32: bool,
}

/// Arithmetic on the [`Scalar`]s of one element type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Math<'a> {
    pub(crate) rules: &'a Rules,
    pub(crate) dtype: DType,
    /// The format of `dtype`, in which values may be kept between nodes.
    pub(super) declared: Format,
    /// The narrowest format in which a runtime may compute within the node.
    pub(super) working: Format,
    /// The relative error of one operation in that format.
    pub(crate) unit: f64,
    /// Whether an op must avoid the overflow and cancellation of the formula in its text.
    pub(crate) stable_formulas: bool,
}

impl<'a> Math<'a> {
    pub(crate) fn new(rules: &'a Rules, dtype: DType) -> Self {
        let declared = Format::of(dtype).unwrap_or(Format::F64);
        let stable_formulas = rules.profile.strict_functions;
        let math = Math { rules, dtype, declared, working: declared, unit: 0.0, stable_formulas };
        if rules.profile.wide_accumulator {
            math.in_f32_or_wider()
        } else {
            math.working_in(declared)
        }
    }

    /// For ops whose function bodies are stable from opset 29.
    pub(crate) fn at_opset(self, opset: u32) -> Self {
        let has_stable_bodies = opset >= 29 && !self.rules.profile.textbook_formulas;
        Math { stable_formulas: self.stable_formulas || has_stable_bodies, ..self }
    }

    /// For ops whose specification has narrow floats computed in `f32`.
    pub(crate) fn in_f32_or_wider(self) -> Self {
        self.working_in(if self.dtype == DType::F64 { Format::F64 } else { Format::F32 })
    }

    fn working_in(self, format: Format) -> Self {
        let working = if self.rules.concrete { Format::F64 } else { format };
        Math { working, unit: self.unit_of(&working), ..self }
    }

    /// The relative error of one operation in `format`: the runtime's, and ours in `f64`.
    fn unit_of(&self, format: &Format) -> f64 {
        format.unit() * if self.may_truncate(format) { 2.0 } else { 1.0 } + Format::F64.unit()
    }

    /// Whether `format` is `bf16`, and may be had by dropping the lower half of an `f32`.
    pub(super) fn may_truncate(&self, format: &Format) -> bool {
        format.precision == 8 && !self.rules.profile.rounds_bf16 && !self.rules.concrete
    }

    /// The same rules for another type.
    pub(crate) fn of(self, dtype: DType) -> Self {
        Math { stable_formulas: self.stable_formulas, ..Math::new(self.rules, dtype) }
    }

    pub(crate) fn is_float(&self) -> bool {
        self.dtype.is_float()
    }

    pub(crate) fn zero(&self) -> Scalar {
        self.exactly(0.0)
    }

    pub(crate) fn one(&self) -> Scalar {
        self.exactly(1.0)
    }

    fn exactly(&self, x: f64) -> Scalar {
        if self.is_float() { x.into() } else { Scalar::integer(x as i64) }
    }

    /// An attribute or a number in a formula, which a runtime may first round to `f32` or to the
    /// element type.
    pub(crate) fn constant(&self, x: impl Into<f64>) -> Scalar {
        let x = x.into();
        if !self.is_float() || self.rules.concrete {
            return self.exactly(x);
        }
        let roundings = [Format::F32.round(x), self.declared.round(x)].map(Interval::point);
        self.read(roundings.into_iter().fold(Interval::point(x), Interval::hull).into())
    }

    /// An undefined result.
    pub(crate) fn anything(&self) -> Scalar {
        let (min, max) = integer_range(self.dtype);
        let all =
            if self.is_float() { Interval::ANYTHING.into() } else { Int::range(min, max).into() };
        self.either(self.zero(), all)
    }

    /// A choice that is left to the runtime.
    pub(crate) fn either(&self, usual: Scalar, other: Scalar) -> Scalar {
        if self.rules.concrete { usual } else { usual.union(other) }
    }

    /// For formulas that say nothing of the sign of a zero.
    pub(crate) fn either_zero(&self, x: Scalar) -> Scalar {
        match x {
            Scalar::Real(real) if !self.rules.concrete => {
                Real { bounds: real.bounds.either_zero(), ..real }.into()
            }
            _ => x,
        }
    }

    /// Adds NaN to an `x` that may be infinite, for a formula that may subtract it from itself.
    pub(crate) fn or_nan_if_unbounded(&self, x: Scalar) -> Scalar {
        if x.bounds().is_finite() { x } else { self.either(x, f64::NAN.into()) }
    }

    /// `x` with the error of so many more roundings, relative to its own size.
    pub(crate) fn blur(&self, x: Scalar, roundings: f64) -> Scalar {
        self.inexact(x.bounds(), |magnitude| roundings * self.unit * magnitude).into()
    }

    /// An operand as arithmetic sees it.
    pub(crate) fn read(&self, x: Scalar) -> Scalar {
        match x {
            Scalar::Real(real) if self.flushes(real.bounds, &self.declared) => {
                real.bounds.hull(Interval::ZEROS).into()
            }
            _ => x,
        }
    }

    /// Whether [`Math::read`] can change anything.
    pub(crate) fn may_flush(&self) -> bool {
        self.rules.profile.flush_subnormals && self.dtype.bits() >= 16
    }

    fn flushes(&self, x: Interval, format: &Format) -> bool {
        self.may_flush() && x.abs().lo < format.min_normal() && x.magnitude() > 0.0
    }

    /// A value that may or may not be rounded to the element type here, as a node's result is.
    pub(crate) fn store(&self, x: Scalar) -> Scalar {
        if !self.is_float() || self.rules.concrete {
            return x;
        }
        let real = x.real();
        if self.rules.profile.local_rounding && self.declared.precision < self.working.precision {
            return self.narrowed(real, &self.declared).into();
        }
        let bounds = self.rounded_to(real.bounds, &self.declared);
        if real.is_leaf() {
            return bounds.into();
        }
        if f64::from(real.terms.slack) >= self.declared.unit() {
            return Real { bounds, ..real }.into();
        }
        let terms = self.after_rounding(real.terms, &self.declared);
        Real { bounds, terms, ..real }.into()
    }

    /// Every value that a runtime may have held, if it gave `x` as a result.
    pub(crate) fn unrounded(&self, x: Scalar) -> Scalar {
        let (Scalar::Real(Real { bounds, .. }), format) = (x, &self.declared) else { return x };
        let steps = if self.may_truncate(format) { 1.0 } else { 0.5 };
        let finite = bounds.map(|x| x.clamp(-format.max, format.max));
        let around = finite.widen(|magnitude| steps * format.ulp(magnitude)).hull(bounds);
        // Rounding keeps the sign.
        match bounds.lo.is_sign_negative() {
            true => around.within(f64::NEG_INFINITY, -0.0).into(),
            false => around.within(0.0, f64::INFINITY).into(),
        }
    }

    /// Values within `error` of `exact`, and then perhaps rounded.
    pub(crate) fn inexact(&self, exact: Interval, error: impl Fn(f64) -> f64) -> Interval {
        if self.rules.concrete { exact } else { self.rounded(exact.widen(error)) }
    }

    /// Values that may or may not be rounded to the working format.
    pub(super) fn rounded(&self, exact: Interval) -> Interval {
        self.rounded_to(exact, &self.working)
    }

    pub(super) fn rounded_to(&self, exact: Interval, format: &Format) -> Interval {
        let mut all = match format.precision {
            53 => exact,
            24 => exact.or_rounded(&Format::F32),
            _ => exact.or_rounded(&Format::F32).or_rounded(format),
        };
        if self.may_truncate(format) {
            all = all.hull(exact.map(upper_half));
        }
        if self.flushes(all, format) || (!self.rules.profile.signed_zeros && all.has_zero()) {
            all = all.hull(Interval::ZEROS);
        }
        all
    }

    /// The result of a sum or product. `terms.slack` counts every rounding but the last.
    pub(super) fn finish(&self, ideal: Interval, terms: Terms) -> Real {
        if self.rules.concrete {
            return Real::leaf(ideal);
        }
        let slack = f64::from(terms.slack);
        // Once an operand may have been stored, regrouped operands may have been stored too.
        let is_stored = slack >= self.declared.unit() && !self.rules.profile.local_rounding;
        let format = if is_stored { &self.declared } else { &self.working };
        let mut unrounded = ideal;
        if slack > 0.0 && !terms.are_exact_in(format, self.may_flush()) {
            let error = (slack + 2.0 * f64::EPSILON) * self.underflow_floor(format).max(terms.mass);
            if terms.positive && terms.negative && terms.mass + error > self.working.max {
                return Real::leaf(Interval::ANYTHING);
            }
            unrounded = if error.is_finite() { ideal.widen(|_| error) } else { Interval::NUMBERS };
            let lo = if terms.negative { f64::NEG_INFINITY } else { 0.0 };
            let hi = if terms.positive { f64::INFINITY } else { 0.0 };
            unrounded = unrounded.within(lo, hi).or_nan(ideal.nan);
        }
        let mut bounds = self.rounded(unrounded);
        if slack > 0.0 && terms.negative {
            bounds = bounds.either_zero();
        }
        Real { bounds, ideal: (ideal.lo, ideal.hi), terms: self.after_rounding(terms, format) }
    }

    fn after_rounding(&self, terms: Terms, format: &Format) -> Terms {
        let mut terms = terms.rounded_by(self.unit_of(format));
        if !terms.are_exact_in(format, self.may_flush()) {
            terms.quantum = Terms::INEXACT;
            terms.mass = terms.mass.max(self.underflow_floor(format));
        }
        terms
    }

    /// The magnitude at which a rounding's relative error equals the absolute error of underflow.
    fn underflow_floor(&self, format: &Format) -> f64 {
        format.min_normal() / if self.may_flush() { format.unit() } else { 1.0 }
    }

    /// The integer results that stand for the mathematical result `n`.
    pub(crate) fn fit(&self, n: i128) -> Int {
        let (min, max) = integer_range(self.dtype);
        if (min..=max).contains(&n) {
            return Int::point(n);
        }
        let wrapped = self.wrap(n);
        let may_saturate = !self.rules.profile.wraps_integers && !self.rules.concrete;
        if may_saturate { wrapped.union(Int::point(n.clamp(min, max))) } else { wrapped }
    }

    /// The low bits of `n`.
    pub(crate) fn wrap(&self, n: i128) -> Int {
        Int::point(decode_integer(self.dtype, encode_integer(self.dtype, n)))
    }

    /// `f` of each member of `exact` that the type cannot hold.
    pub(super) fn narrow(&self, exact: Int, f: impl Fn(i128) -> Int) -> Scalar {
        let (min, max) = integer_range(self.dtype);
        if min <= exact.lo && exact.hi <= max {
            return exact.into();
        }
        self.integer_op(exact.into(), Scalar::integer(0), |n, _| Some(f(n)))
    }

    /// Any function of two integers. `None` marks an undefined result.
    pub(crate) fn integer_op(
        &self,
        a: Scalar,
        b: Scalar,
        f: impl Fn(i128, i128) -> Option<Int>,
    ) -> Scalar {
        let image =
            a.int().each_pair(b.int(), |a, b| f(a, b).unwrap_or_else(|| self.anything().int()));
        image.map_or_else(|| self.anything(), Scalar::Int)
    }
}
