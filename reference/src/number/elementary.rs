//! The elementary functions as mathematics has them. `functions` adds what a runtime may lose.
//!
//! The values come from `pxfm`, which the engine does not use.

use std::f64::consts::{FRAC_PI_2, PI};

use super::interval::Interval;

/// An elementary function, which runtimes approximate.
#[derive(Clone, Copy, Debug, PartialEq)]
#[rustfmt::skip]
pub(crate) enum Elementary {
    Acos, Acosh, Asin, Asinh, Atan, Atanh, Cbrt, Cos, Cosh, Erf, Exp, Exp2, Expm1, Log, Log1p,
    Sigmoid, Sin, Sinh, Softplus, Tan, Tanh,
}

use Elementary::*;

impl Elementary {
    /// The true image of `x`, to within two ULPs of `f64`.
    pub(super) fn image(self, x: Interval) -> Interval {
        let on = |lo: f64, hi: f64, f: fn(f64) -> f64| {
            x.within(lo, hi).or_nan(x.lo < lo || x.hi > hi).map(f)
        };
        match self {
            Acos => on(-1.0, 1.0, pxfm::f_acos),
            Acosh => on(1.0, f64::INFINITY, pxfm::f_acosh),
            Asin => on(-1.0, 1.0, pxfm::f_asin),
            Asinh => x.map(pxfm::f_asinh),
            Atan => x.map(pxfm::f_atan),
            Atanh => on(-1.0, 1.0, pxfm::f_atanh),
            Cbrt => x.map(pxfm::f_cbrt),
            Cos => wave(x, pxfm::f_cos),
            Cosh => x.abs().map(pxfm::f_cosh),
            Erf => x.map(pxfm::f_erf),
            Exp => x.map(pxfm::f_exp),
            Exp2 => x.map(pxfm::f_exp2),
            Expm1 => x.map(pxfm::f_expm1),
            Log => on(-0.0, f64::INFINITY, pxfm::f_log),
            Log1p => on(-1.0, f64::INFINITY, pxfm::f_log1p),
            Sigmoid => x.map(sigmoid),
            Sin => wave(x, pxfm::f_sin),
            Sinh => x.map(pxfm::f_sinh),
            Softplus => x.map(|x| x.max(0.0) + pxfm::f_log1p(pxfm::f_exp(-x.abs()))),
            Tan if x.lo < x.hi && has_pole(x) => Interval::ANYTHING,
            Tan => x.map(pxfm::f_tan),
            Tanh => x.map(pxfm::f_tanh),
        }
    }

    /// Every value that the function takes or tends to.
    pub(super) fn range(self) -> Interval {
        match self {
            Acos => Interval::new(-0.0, PI),
            Acosh | Softplus => Interval::new(-0.0, f64::INFINITY),
            Asin | Atan => Interval::new(-FRAC_PI_2, FRAC_PI_2),
            Cos | Erf | Sin | Tanh => Interval::new(-1.0, 1.0),
            Cosh => Interval::new(1.0, f64::INFINITY),
            Exp | Exp2 => Interval::new(0.0, f64::INFINITY),
            Expm1 => Interval::new(-1.0, f64::INFINITY),
            Sigmoid => Interval::new(-0.0, 1.0),
            Asinh | Atanh | Cbrt | Log | Log1p | Sinh | Tan => Interval::NUMBERS,
        }
    }

    /// Whether it only tends to zero, and does not pass through it.
    pub(super) fn decays(self) -> bool {
        matches!(self, Exp | Exp2 | Sigmoid | Softplus)
    }
}

fn sigmoid(x: f64) -> f64 {
    let small = pxfm::f_exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// The image under sine or cosine, whose second derivatives are at most 1.
fn wave(x: Interval, f: fn(f64) -> f64) -> Interval {
    if x.lo < x.hi && !x.is_finite() {
        return Interval::new(-1.0, 1.0).or_nan(true);
    }
    let width = if x.lo < x.hi { x.hi - x.lo } else { 0.0 };
    x.map(f).widen(|_| width * width / 8.0).within(-1.0, 1.0)
}

fn has_pole(x: Interval) -> bool {
    x.hi - x.lo > FRAC_PI_2 || pxfm::f_tan(x.lo) > pxfm::f_tan(x.hi)
}
