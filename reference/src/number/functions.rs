//! Transcendental functions, roots and powers.

use std::f64::consts::{FRAC_PI_2, LN_2};

use tensorproof_ir::DType;

use super::integer::{Int, times};
use super::interval::Interval;
use super::math::Math;
use super::scalar::Scalar;
use crate::codec::{Format, exponent};

/// An elementary function, which runtimes approximate.
#[derive(Clone, Copy, Debug, PartialEq)]
#[rustfmt::skip]
pub(crate) enum Elementary {
    Acos, Acosh, Asin, Asinh, Atan, Atanh, Cbrt, Cos, Cosh, Erf, Exp, Exp2, Expm1, Log, Log1p,
    Sigmoid, Sin, Sinh, Softplus, Tan, Tanh,
}

impl Elementary {
    /// The true image of `x`, to within two ULPs of `f64`.
    fn image(self, x: Interval) -> Interval {
        let on = |lo: f64, hi: f64, f: fn(f64) -> f64| {
            x.within(lo, hi).or_nan(x.lo < lo || x.hi > hi).map(f)
        };
        match self {
            Elementary::Acos => on(-1.0, 1.0, libm::acos),
            Elementary::Acosh => on(1.0, f64::INFINITY, libm::acosh),
            Elementary::Asin => on(-1.0, 1.0, libm::asin),
            Elementary::Asinh => x.map(libm::asinh),
            Elementary::Atan => x.map(libm::atan),
            Elementary::Atanh => on(-1.0, 1.0, libm::atanh),
            Elementary::Cbrt => x.map(libm::cbrt),
            Elementary::Cos => wave(x, libm::cos),
            Elementary::Cosh => x.abs().map(libm::cosh),
            Elementary::Erf => x.map(libm::erf),
            Elementary::Exp => x.map(libm::exp),
            Elementary::Exp2 => x.map(libm::exp2),
            Elementary::Expm1 => x.map(libm::expm1),
            Elementary::Log => on(-0.0, f64::INFINITY, libm::log),
            Elementary::Log1p => on(-1.0, f64::INFINITY, libm::log1p),
            Elementary::Sigmoid => x.map(|x| 1.0 / (1.0 + libm::exp(-x))),
            Elementary::Sin => wave(x, libm::sin),
            Elementary::Sinh => x.map(libm::sinh),
            Elementary::Softplus => x.map(|x| x.max(0.0) + libm::log1p(libm::exp(-x.abs()))),
            Elementary::Tan if x.lo < x.hi && has_pole(x) => Interval::ANYTHING,
            Elementary::Tan => x.map(libm::tan),
            Elementary::Tanh => x.map(libm::tanh),
        }
    }
}

/// The image under sine or cosine, whose second derivatives are at most 1.
fn wave(x: Interval, f: fn(f64) -> f64) -> Interval {
    if x.lo < x.hi && !x.is_finite() {
        return Interval::new(-1.0, 1.0).or_nan(true);
    }
    let bulge = if x.lo < x.hi { (x.hi - x.lo).powi(2) / 8.0 } else { 0.0 };
    x.map(f).widen(|_| bulge).within(-1.0, 1.0)
}

/// A cheap upper bound on `|ln(y)|`.
fn log_magnitude(y: f64) -> f64 {
    f64::from(exponent(y).abs() + 1) * LN_2
}

fn has_pole(x: Interval) -> bool {
    x.hi - x.lo > FRAC_PI_2 || libm::tan(x.lo) > libm::tan(x.hi)
}

impl Math<'_> {
    /// `function` of `x`, within the profile's budget.
    pub(crate) fn apply(&self, function: Elementary, x: Scalar) -> Scalar {
        use Elementary::*;
        let x = x.real().unrounded_bounds();
        let image = function.image(x);
        let is_exact_zero = image.only() == Some(0.0) && (function == Log || x.only() == Some(0.0));
        if is_exact_zero && function != Erf {
            return image.into();
        }
        // `exp(x)` is often `exp2(x * log2(e))`, and the product's error grows with `x`.
        let argument_ulps = |y: f64| match function {
            Exp => log_magnitude(y),
            Expm1 | Sinh | Cosh => log_magnitude(1.0 + y),
            _ => 0.0,
        };
        /// Where `exp` overflows in `f32`.
        const LARGEST_EXPONENT: f64 = 89.0;
        let absolute_ulps = match function {
            Cos | Erf | Sigmoid | Sin => self.rules.profile.absolute_ulps,
            // It may be `x + log(1 + exp(-x))`, for as long as the exponential is finite.
            Softplus => self.rules.profile.absolute_ulps + (-x.lo).clamp(0.0, LARGEST_EXPONENT),
            _ => 0.0,
        };

        let bounds = self.approximated(image, argument_ulps, absolute_ulps);
        match function {
            Exp => bounds.within(0.0, f64::INFINITY).into(),
            // A runtime with a kernel for `f32` alone falls back on ONNX's function body, which
            // takes the exponential as it is.
            Softplus if self.dtype != DType::F32 && x.hi > self.declared.max.ln() => {
                self.either(bounds.into(), f64::INFINITY.into())
            }
            _ => bounds.into(),
        }
    }

    /// What a library may return for results in `exact`. `argument_ulps` is the further relative
    /// error of a result of some magnitude.
    fn approximated(
        &self,
        exact: Interval,
        argument_ulps: impl Fn(f64) -> f64,
        absolute_ulps: f64,
    ) -> Interval {
        let ulps = self.function_roundings() / 2.0;
        // The inside of a function runs in `f32` at least, and may stop short of underflow.
        let inner = if self.is_narrow() { &Format::F32 } else { &self.working };
        let relative = ulps * 2.0 * self.working.unit() + 2.0 * f64::EPSILON;
        let absolute = (ulps * self.working.min_subnormal()).max(2.0 * inner.min_normal())
            + absolute_ulps * 2.0 * inner.unit();
        self.inexact(exact, |y| {
            let argument = if y > 0.0 { argument_ulps(y) * 2.0 * inner.unit() } else { 0.0 };
            (relative + argument) * y + absolute
        })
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
        self.apply(Elementary::Exp, x)
    }

    pub(crate) fn log(&self, x: Scalar) -> Scalar {
        self.apply(Elementary::Log, x)
    }

    /// The angle of the point `(x, y)`.
    pub(crate) fn atan2(&self, y: Scalar, x: Scalar) -> Scalar {
        self.approximated(y.bounds().combine(x.bounds(), libm::atan2), |_| 0.0, 0.0).into()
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
        let mut image = x.combine(y, libm::pow);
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
        // `exp(y * log(x))` errs as `exp` does, and repeated multiplication once for each factor.
        let factors = y.magnitude().min(64.0) / 2.0;
        let mut power = self.approximated(image, |z| 2.0 * log_magnitude(z) + factors, 0.0);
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
