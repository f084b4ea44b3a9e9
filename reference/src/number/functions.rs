//! What a runtime may return for transcendental functions, roots and powers.

use std::f64::consts::{LN_2, PI};

use tensorproof_ir::DType;

use super::elementary::Elementary::{self, *};
use super::integer::{Int, times};
use super::interval::Interval;
use super::math::Math;
use super::scalar::Scalar;
use crate::codec::{Format, exponent};

/// What a function may lose beyond the profile's relative budget.
#[derive(Clone, Copy)]
struct Allowance {
    /// The result is an exponential whose argument was rounded so many times. Each rounding costs
    /// a relative error in proportion to that argument.
    argument_roundings: f64,
    /// Further relative error, in ULPs of 1.
    relative_ulps: f64,
    /// Absolute error, in ULPs of 1.
    absolute_ulps: f64,
    /// Whether a result near underflow may be lost.
    underflows_early: bool,
    /// What no error may leave.
    range: Interval,
}

impl Allowance {
    const fn none(range: Interval) -> Allowance {
        let (argument_roundings, relative_ulps, absolute_ulps) = (0.0, 0.0, 0.0);
        Allowance {
            argument_roundings,
            relative_ulps,
            absolute_ulps,
            underflows_early: false,
            range,
        }
    }
}

/// A cheap upper bound on `|ln(y)|`.
fn log_magnitude(y: f64) -> f64 {
    f64::from(exponent(y).abs() + 1) * LN_2
}

impl Math<'_> {
    /// `function` of `x`, within the profile's budget.
    pub(crate) fn apply(&self, function: Elementary, x: Scalar) -> Scalar {
        let (real, mut x) = (x.real(), x.real().unrounded_bounds());
        if function == Exp && !real.is_leaf() {
            x = self.scaled_exponent(x, real.terms.mass);
        }
        let image = function.image(x);
        let allowance = self.with_liberties(function, x, self.usual_allowance(function, image));
        let is_exact_zero = image.only() == Some(0.0) && (function == Log || x.only() == Some(0.0));
        if is_exact_zero && (function != Erf || allowance.absolute_ulps == 0.0) {
            return image.into();
        }
        let y = self.approximated(image, allowance).into();
        // A runtime with a kernel for `f32` alone falls back on ONNX's function body, which before
        // opset 29 takes the exponential as it is.
        let may_overflow =
            function == Softplus && self.exponentials_may_overflow() && self.dtype != DType::F32;
        if may_overflow && x.hi > pxfm::f_log(self.declared.max) {
            return self.either(y, f64::INFINITY.into());
        }
        y
    }

    /// Whether an op may take exponentials as they are, as the formula in its text does.
    pub(crate) fn exponentials_may_overflow(&self) -> bool {
        !self.stable_formulas && !self.rules.profile.stable_exponentials
    }

    /// What the usual ways to compute `function` lose.
    fn usual_allowance(&self, function: Elementary, image: Interval) -> Allowance {
        let (profile, none) = (&self.rules.profile, Allowance::none(function.range()));
        if profile.strict_functions {
            return none;
        }
        // `exp(x)` is often `exp2(x * log2(e))`.
        let is_exponential = match function {
            Exp | Cosh => true,
            Expm1 | Sinh => image.magnitude() >= 1.0,
            Sigmoid | Softplus => image.lo < 0.5,
            _ => false,
        };
        let absolute_ulps = match function {
            // It may be `(1 + tanh(x / 2)) / 2`.
            Sigmoid => profile.function_ulps / 2.0,
            // ONNX's `ln(exp(x) + 1)` rounds a sum near 1.
            Softplus if !self.stable_formulas => 1.0,
            _ => 0.0,
        };
        let argument_roundings = if is_exponential { 2.0 } else { 0.0 };
        Allowance { argument_roundings, absolute_ulps, underflows_early: function.decays(), ..none }
    }

    /// Adds what the profile declares for `function`.
    fn with_liberties(
        &self,
        function: Elementary,
        x: Interval,
        mut allowance: Allowance,
    ) -> Allowance {
        /// Where `exp` overflows in `f32`.
        const LARGEST_EXPONENT: f64 = 89.0;
        let profile = &self.rules.profile;
        if matches!(function, Cos | Erf | Sigmoid | Sin | Softplus) {
            allowance.absolute_ulps += profile.absolute_ulps;
        }
        match function {
            Erf => allowance.absolute_ulps += profile.absolute_erf_ulps,
            Cos | Sin => allowance.absolute_ulps += profile.absolute_sine_ulps,
            Softplus if profile.reflected_softplus => {
                // The two terms cancel, for as long as the exponential is finite.
                allowance.absolute_ulps += 1.0 + (-x.lo).clamp(0.0, LARGEST_EXPONENT);
                allowance.range = Interval::NUMBERS;
            }
            Tanh if profile.rational_tanh => {
                allowance.underflows_early = true;
                allowance.range = Interval::NUMBERS;
            }
            _ => {}
        }
        allowance
    }

    /// What a library may return for results in `exact`.
    fn approximated(&self, exact: Interval, allowance: Allowance) -> Interval {
        if self.rules.concrete {
            return exact;
        }
        // The inside of a function runs in `f32` at least.
        let inner = if self.is_narrow() { &Format::F32 } else { &self.working };
        let underflows_early = allowance.underflows_early || self.may_flush();
        let floor = if underflows_early { 2.0 * inner.min_normal() } else { 0.0 };
        let error = |y: f64| {
            let argument =
                if y > 0.0 { allowance.argument_roundings * log_magnitude(y) } else { 0.0 };
            let roundings = argument + 2.0 * allowance.relative_ulps;
            let further =
                roundings * inner.unit() * y + allowance.absolute_ulps * 2.0 * inner.unit();
            self.function_error(y) + further + floor
        };
        let mut bounds = exact.widen(error).within(allowance.range.lo, allowance.range.hi);
        if allowance.absolute_ulps == 0.0 {
            // A relative error changes no sign, and makes no zero of a result that the type holds.
            let least = |y: f64| match !underflows_early && self.declared.round(y) > 0.0 {
                true => y.min(self.declared.min_subnormal()),
                false if y >= 0.0 => -0.0,
                false => f64::NEG_INFINITY,
            };
            bounds = bounds.within(least(exact.lo), -least(-exact.hi));
        }
        let rounded = self.rounded(bounds);
        // A flush keeps the sign.
        if allowance.range.lo.is_sign_positive() {
            rounded.within(0.0, f64::INFINITY)
        } else {
            rounded
        }
    }

    /// The profile's budget for a result of magnitude `y`, and our own error.
    fn function_error(&self, y: f64) -> f64 {
        let (roundings, format) = (self.function_roundings(), &self.working);
        let relative = roundings * format.unit() * y;
        let last_place = match self.rules.profile.strict_functions {
            // A true result nearby may lie above a power of two, where the places are twice as wide.
            true => format.ulp((y + relative).min(f64::MAX)),
            false => (2.0 * format.unit() * y).max(format.min_subnormal()),
        };
        roundings / 2.0 * last_place + 2.0 * f64::EPSILON * y
    }

    fn is_narrow(&self) -> bool {
        self.working.precision < Format::F32.precision
    }

    /// How many roundings' worth of error one transcendental function may have.
    pub(crate) fn function_roundings(&self) -> f64 {
        let profile = &self.rules.profile;
        2.0 * if self.is_narrow() { profile.narrow_function_ulps } else { profile.function_ulps }
    }

    pub(crate) fn exp(&self, x: Scalar) -> Scalar {
        self.apply(Exp, x)
    }

    pub(crate) fn log(&self, x: Scalar) -> Scalar {
        self.apply(Log, x)
    }

    /// The angle of the point `(x, y)`.
    pub(crate) fn atan2(&self, y: Scalar, x: Scalar) -> Scalar {
        // The quotient of the operands may underflow.
        let underflows_early = !self.rules.profile.strict_functions;
        let allowance = Allowance { underflows_early, ..Allowance::none(Interval::new(-PI, PI)) };
        self.approximated(y.bounds().combine(x.bounds(), pxfm::f_atan2), allowance).into()
    }

    /// A square root, which may be an estimate refined by Newton's method.
    pub(crate) fn sqrt(&self, x: Scalar) -> Scalar {
        let x = x.bounds();
        let root = x.within(-0.0, f64::INFINITY).or_nan(x.lo < 0.0).map(f64::sqrt);
        self.blur(root.into(), self.function_roundings() / 2.0)
    }

    /// `1 / x`, which may be such an estimate too.
    pub(crate) fn reciprocal(&self, x: Scalar) -> Scalar {
        self.blur(self.div(self.one(), x), self.function_roundings() / 2.0)
    }

    /// `base^exponent`, where the exponent may be of another type.
    pub(crate) fn pow(&self, base: Scalar, exponent: Scalar) -> Scalar {
        if !self.is_float() {
            return self.integer_pow(base, exponent);
        }
        let (x, y) = (base.bounds(), exponent.bounds());
        let mut image = x.combine(y, pxfm::f_pow);
        if x.lo < 0.0 && y.lo < y.hi {
            return self.anything();
        }
        // IEEE 754 has `NaN^0` and `1^NaN` be 1.
        if (x.nan && y.has_zero()) || (y.nan && x.contains(1.0)) {
            let is_sure = y.only() == Some(0.0) || x.only() == Some(1.0);
            image = Interval::point(1.0).hull(if is_sure { Interval::EMPTY } else { image });
        }
        if let Scalar::Int(Int { lo, hi, .. }) = exponent
            && x.lo.is_sign_negative()
            && lo.abs().max(hi.abs()) >= 1 << self.working.precision
            && !self.rules.concrete
        {
            // The exponent loses its parity if it is converted to a float.
            image = image.hull(-image);
        }
        let mut allowance = Allowance::none(Interval::NUMBERS);
        if !self.rules.profile.strict_functions {
            // `exp(y * log(x))` errs twice as `exp` does, and a product once for each factor.
            allowance.argument_roundings = 4.0;
            allowance.relative_ulps = y.magnitude().min(64.0) / 2.0;
            allowance.underflows_early = true;
        }
        let mut power = self.approximated(image, allowance);
        if image.lo >= 0.0 {
            power = power.within(if x.lo.is_sign_positive() { 0.0 } else { -0.0 }, f64::INFINITY);
        }
        // Runtimes rewrite these powers, which differ at zeros, infinities and under regrouping.
        match y.only() {
            Some(0.5) => self.either(power.into(), self.sqrt(base)),
            Some(-0.5) => self.either(power.into(), self.reciprocal(self.sqrt(base))),
            Some(2.0) => self.either(power.into(), self.square(base)),
            _ => power.into(),
        }
    }

    fn integer_pow(&self, base: Scalar, exponent: Scalar) -> Scalar {
        let Scalar::Real(real) = exponent else {
            return self.integer_op(base, exponent, |base, exponent| {
                let power = power_by_squaring(base, exponent.try_into().ok()?);
                // Runtimes that go through floats leave overflow undefined.
                let fits = self.wrap(power) == Int::point(power);
                (fits || self.rules.profile.wraps_integers || self.rules.concrete)
                    .then(|| self.wrap(power))
            });
        };
        self.on_floats(|m| m.pow(m.store(base), real.into()))
    }
}

fn power_by_squaring(base: i128, exponent: u64) -> i128 {
    (0..u64::BITS - exponent.leading_zeros()).rev().fold(1, |power, bit| {
        let squared = times(power, power);
        if exponent >> bit & 1 == 1 { times(squared, base) } else { squared }
    })
}
