//! Conversions between element types, which always round.

use tensorproof_ir::DType;

use super::integer::Int;
use super::interval::Interval;
use super::math::Math;
use super::scalar::Scalar;
use crate::codec::{Format, exponent, integer_range, power_of_two, upper_half};

/// The choices in a conversion to a float8 type.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Conversion {
    /// Whether overflow gives the largest finite value.
    pub(crate) saturate: bool,
    /// Whether an infinity may give NaN all the same, as ONNX once had it for the FNUZ types.
    pub(crate) infinity_may_be_nan: bool,
    pub(crate) power_rounding: PowerRounding,
}

/// How a number becomes an E8M0 power of two.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum PowerRounding {
    #[default]
    Up,
    Down,
    Nearest,
}

impl Math<'_> {
    /// Casts `x`, of any type, to this one, without saturating.
    pub(crate) fn cast(&self, x: Scalar) -> Scalar {
        self.convert(x, Conversion::default())
    }

    /// The same, with the choices that float8 leaves.
    pub(crate) fn convert(&self, x: Scalar, how: Conversion) -> Scalar {
        match (self.dtype, x) {
            (DType::Bool, _) => {
                let Int { lo, hi, .. } = x.equals(Scalar::integer(0)).int();
                Int::range(1 - hi, 1 - lo).into()
            }
            (DType::F8E8M0, _) => self.to_power_of_two(x.bounds(), how),
            _ if self.is_float() => self.to_float(x, how),
            (_, Scalar::Int(int)) => self.narrow(int, |n| self.wrap(n)),
            (_, Scalar::Real(real)) => self.to_integer(real.bounds),
        }
    }

    /// A formula on floats. For integers ONNX does not say how its result is made whole.
    pub(crate) fn on_floats(&self, formula: impl FnOnce(&Math) -> Scalar) -> Scalar {
        if self.is_float() {
            return formula(self);
        }
        let y = formula(&self.of(DType::F32)).bounds();
        let whole = |y: Interval| self.cast(y.into());
        self.either(whole(y), whole(y.map(f64::floor).hull(y.map(f64::round))))
    }

    fn to_integer(self, x: Interval) -> Scalar {
        let (min, max) = integer_range(self.dtype);
        let (lo, hi) = (x.lo as i128, x.hi as i128);
        if !x.nan && min <= lo && hi <= max { Int::range(lo, hi).into() } else { self.anything() }
    }

    fn to_float(self, x: Scalar, how: Conversion) -> Scalar {
        let format = &self.declared;
        let round_to = |format: &Format| match x {
            Scalar::Int(int) => {
                Interval::new(format.round_integer(int.lo), format.round_integer(int.hi))
            }
            Scalar::Real(real) => real.bounds.map(|x| format.round(x)),
        };
        let mut rounded = round_to(format);
        if matches!(self.dtype, DType::F16 | DType::BF16) && !self.rules.concrete {
            // Hardware converts to these types from `f32` alone, and ONNX does not forbid that.
            rounded = rounded.hull(round_to(&Format::F32).map(|x| format.round(x)));
        }
        if self.may_truncate(format) {
            rounded = rounded.hull(round_to(&Format::F32).map(upper_half));
        }
        if rounded.nan && !format.has_nan {
            return self.either((-0.0).into(), self.anything());
        }
        let saturates = !format.has_nan || (how.saturate && self.dtype.is_float8());
        let overflows = rounded.has_numbers() && !rounded.is_finite();
        if overflows && saturates {
            let may_be_nan = how.infinity_may_be_nan && !x.bounds().is_finite();
            let largest = rounded.map(|x| x.clamp(-format.max, format.max));
            if may_be_nan && !format.has_negative_zero {
                return self.either(f64::NAN.into(), largest.into());
            }
            rounded = largest;
        } else if overflows && !format.has_infinity {
            rounded = rounded.within(-format.max, format.max).or_nan(true);
        }
        self.read(rounded.into())
    }

    fn to_power_of_two(self, x: Interval, how: Conversion) -> Scalar {
        let (min, max) = (self.declared.min_normal(), self.declared.max);
        let round = |x: f64| {
            let x = x.clamp(min, max);
            let below = power_of_two(exponent(x));
            match how.power_rounding {
                PowerRounding::Up if x > below => 2.0 * below,
                PowerRounding::Nearest if x >= 1.5 * below => 2.0 * below,
                _ => below,
            }
        };
        let mut power = Scalar::from(x.abs().map(round));
        if !how.saturate && x.has_numbers() && (x.lo < min || x.hi > max) {
            // ONNX does not say whether the range is tested before rounding or after.
            let near = x.within(min / 2.0, 2.0 * max).map(round);
            power = self.either(x.within(min, max).map(round).or_nan(true).into(), near.into());
        }
        if x.lo.is_sign_negative() { self.either(power, self.anything()) } else { power }
    }
}
