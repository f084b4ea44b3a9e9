//! The kernels with which Resize and GridSample interpolate.

use crate::number::{Interval, Math, Scalar};

/// The weight of an element, by its distance from the point that is sampled.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kernel {
    Linear,
    /// Keys's, with its coefficient.
    Cubic(f64),
}

impl Kernel {
    pub(super) fn at(self, d: f64) -> f64 {
        match self {
            Kernel::Cubic(a) if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            Kernel::Cubic(a) if d < 2.0 => a * (((d - 5.0) * d + 8.0) * d - 4.0),
            _ => (1.0 - d).max(0.0),
        }
    }

    /// The distance from which on the weight is zero.
    pub(super) fn reach(self) -> f64 {
        if self == Kernel::Linear { 1.0 } else { 2.0 }
    }
}

/// The whole coordinates around `x`, each with its weight in linear interpolation. There are none
/// if `x` is undefined, or if rounding may move it by a whole element.
pub(super) fn neighbours(m: &Math, x: Interval) -> Option<Vec<(i64, Scalar)>> {
    let weight = |at: i64| {
        let distance = m.abs(m.sub(x.into(), (at as f64).into()));
        (at, m.max(m.sub(m.one(), distance), m.zero()))
    };
    let is_sharp = !x.nan && x.is_finite() && x.hi - x.lo <= 1.0;
    is_sharp.then(|| (x.lo.floor() as i64..=x.hi.floor() as i64 + 1).map(weight).collect())
}
