//! Exact decoding and correctly rounded encoding of every element type.

use tensorproof_ir::{DType, Result, Tensor, TensorType};

/// The values that a floating-point type can hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    /// Significant bits, the implicit one included.
    pub precision: i32,
    /// The exponent of the smallest normal number.
    pub min_exponent: i32,
    /// The largest finite value.
    pub max: f64,
    /// Whether there are infinities.
    pub has_infinity: bool,
    /// Whether there is a NaN.
    pub has_nan: bool,
    /// Whether there are two zeros.
    pub has_negative_zero: bool,
}

impl Format {
    pub(crate) const F32: Format = Format::ieee(24, -126, f32::MAX as f64);
    pub(crate) const F64: Format = Format::ieee(53, -1022, f64::MAX);

    /// The format of `dtype`, if that is a float type.
    pub const fn of(dtype: DType) -> Option<Format> {
        Some(match dtype {
            DType::F64 => Format::F64,
            DType::F32 => Format::F32,
            DType::BF16 => Format::ieee(8, -126, 255.0 * power_of_two(120)),
            DType::F16 => Format::ieee(11, -14, 65504.0),
            DType::F8E5M2 => Format::ieee(3, -14, 57344.0),
            DType::F8E4M3FN => Format { has_infinity: false, ..Format::ieee(4, -6, 448.0) },
            DType::F8E4M3FNUZ => Format::finite_unsigned_zero(4, -7, 240.0),
            DType::F8E5M2FNUZ => Format::finite_unsigned_zero(3, -15, 57344.0),
            DType::F8E8M0 => Format::finite_unsigned_zero(1, -127, power_of_two(127)),
            DType::F4E2M1 => {
                Format { has_infinity: false, has_nan: false, ..Format::ieee(2, 0, 6.0) }
            }
            _ => return None,
        })
    }

    const fn ieee(precision: i32, min_exponent: i32, max: f64) -> Format {
        let (has_infinity, has_nan, has_negative_zero) = (true, true, true);
        Format { precision, min_exponent, max, has_infinity, has_nan, has_negative_zero }
    }

    const fn finite_unsigned_zero(precision: i32, min_exponent: i32, max: f64) -> Format {
        let ieee = Format::ieee(precision, min_exponent, max);
        Format { has_infinity: false, has_negative_zero: false, ..ieee }
    }

    /// The smallest positive normal number.
    pub fn min_normal(&self) -> f64 {
        power_of_two(self.min_exponent)
    }

    /// The smallest positive number.
    pub fn min_subnormal(&self) -> f64 {
        self.ulp(0.0)
    }

    /// The distance from `|x|` to the next larger number.
    pub fn ulp(&self, x: f64) -> f64 {
        power_of_two(exponent(x).max(self.min_exponent) - self.precision + 1)
    }

    /// The largest relative error of one rounding.
    pub(crate) fn unit(&self) -> f64 {
        power_of_two(-self.precision)
    }

    /// Rounds to nearest, ties to even. Overflow gives an infinity even if the format has none.
    #[inline]
    pub(crate) fn round(&self, x: f64) -> f64 {
        match self.precision {
            53 => x,
            24 => (x as f32).into(),
            _ => self.round_narrow(x),
        }
    }

    fn round_narrow(&self, x: f64) -> f64 {
        // Adding a number whose last bit weighs one ULP makes the f64 adder do the rounding.
        let magnitude = if x.abs() > 2.0 * self.max { 2.0 * self.max } else { x.abs() };
        let weight = exponent(magnitude).clamp(self.min_exponent, 256) - self.precision + 1;
        let shifter = power_of_two(weight + 52);
        let rounded = (magnitude + shifter) - shifter;
        if rounded == 0.0 && !self.has_negative_zero {
            return 0.0;
        }
        (if rounded > self.max { f64::INFINITY } else { rounded }).copysign(x)
    }

    /// Rounds an integer once, though it may have more bits than an `f64`.
    pub(crate) fn round_integer(&self, n: i128) -> f64 {
        let spare = (128 - n.unsigned_abs().leading_zeros()).saturating_sub(53);
        if spare == 0 || self.precision == Format::F64.precision {
            return self.round(n as f64);
        }
        // Rounding to odd keeps a trace of the lost bits, so that no false tie appears.
        let sticky = i128::from(n & ((1 << spare) - 1) != 0);
        self.round(((n >> spare | sticky) << spare) as f64)
    }
}

/// `2^exponent`, for exponents that `f64` can hold.
pub(crate) const fn power_of_two(exponent: i32) -> f64 {
    if exponent < -1022 {
        f64::from_bits(1 << (exponent + 1074))
    } else {
        f64::from_bits(((exponent + 1023) as u64) << 52)
    }
}

/// `floor(log2 |x|)`, and -1023 for zero and the subnormals of `f64`.
pub(crate) fn exponent(x: f64) -> i32 {
    (x.to_bits() >> 52 & 0x7ff) as i32 - 1023
}

/// `x` as a `bf16`, by way of `f32` and without rounding.
pub(crate) fn upper_half(x: f64) -> f64 {
    f32::from_bits((x as f32).to_bits() & 0xffff_0000).into()
}

/// The least and the greatest value of an integer type or of bool.
pub fn integer_range(dtype: DType) -> (i128, i128) {
    let count = if dtype == DType::Bool { 2 } else { 1 << dtype.bits() };
    if dtype.is_signed_integer() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
}

/// The value of an element. Only integers beyond 2^53 are rounded.
#[inline]
pub fn decode(dtype: DType, bits: u64) -> f64 {
    match dtype {
        DType::F32 => f32::from_bits(bits as u32).into(),
        DType::F64 => f64::from_bits(bits),
        _ => decode_narrow(dtype, bits),
    }
}

fn decode_narrow(dtype: DType, bits: u64) -> f64 {
    match (dtype, bits) {
        (DType::F8E8M0, 0xff) | (DType::F8E4M3FN, 0x7f | 0xff) => f64::NAN,
        (DType::F8E4M3FNUZ | DType::F8E5M2FNUZ, 0x80) => f64::NAN,
        (DType::F8E8M0, _) => power_of_two(bits as u8 as i32 - 127),
        _ => match Format::of(dtype) {
            Some(format) => decode_float(&format, sign_bit(dtype), bits),
            None => decode_integer(dtype, bits) as f64,
        },
    }
}

fn decode_float(format: &Format, sign_bit: u64, bits: u64) -> f64 {
    let implicit = 1 << (format.precision - 1);
    let field = (bits & (sign_bit - 1)) >> (format.precision - 1);
    let fraction = bits & (implicit - 1);
    let significand = if field == 0 { fraction } else { implicit + fraction };
    let weight = format.min_exponent + field.max(1) as i32 - format.precision;
    let magnitude = match significand as f64 * power_of_two(weight) {
        finite if finite <= format.max => finite,
        _ if fraction == 0 => f64::INFINITY,
        _ => f64::NAN,
    };
    if bits & sign_bit == 0 { magnitude } else { -magnitude }
}

/// The value of an integer or bool element. A float is truncated.
pub fn decode_integer(dtype: DType, bits: u64) -> i128 {
    if dtype.is_float() {
        return decode(dtype, bits) as i128;
    }
    let unused = 64 - dtype.bits();
    if dtype.is_signed_integer() {
        ((bits << unused) as i64 >> unused).into()
    } else {
        (bits << unused >> unused).into()
    }
}

/// The element nearest to `x`, ties to even.
///
/// Overflow gives an infinity, or else NaN, or else the largest value. Integer types truncate and
/// clamp, and E8M0 takes `|x|` and has its smallest value for zero.
#[inline]
pub fn encode(dtype: DType, x: f64) -> u64 {
    match dtype {
        DType::F64 => x.to_bits(),
        DType::F32 => (x as f32).to_bits().into(),
        DType::Bool => (x != 0.0).into(),
        _ => encode_narrow(dtype, x),
    }
}

fn encode_narrow(dtype: DType, x: f64) -> u64 {
    let Some(format) = Format::of(dtype) else {
        let (min, max) = integer_range(dtype);
        let whole = if x < 0.0 { i128::from(x as i64) } else { i128::from(x as u64) };
        return encode_integer(dtype, whole.clamp(min, max));
    };
    let rounded = format.round(x);
    let sign = if rounded.is_sign_negative() { sign_bit(dtype) } else { 0 };
    match dtype {
        DType::F8E8M0 if rounded.is_finite() => (exponent(rounded) + 127).max(0) as u64,
        DType::F8E8M0 => 0xff,
        _ if rounded.is_finite() => sign | encode_magnitude(&format, rounded.abs()),
        _ if !format.has_nan && x.is_nan() => sign_bit(dtype),
        _ if !format.has_nan => sign | encode_magnitude(&format, format.max),
        _ if !format.has_negative_zero => sign_bit(dtype),
        _ => {
            let after_max = encode_magnitude(&format, format.max) + 1;
            let quiet = u64::from(format.has_infinity && x.is_nan()) << (format.precision - 2);
            sign | after_max | quiet
        }
    }
}

/// Finite magnitudes are numbered in order, so each binade starts where the last one ended.
fn encode_magnitude(format: &Format, magnitude: f64) -> u64 {
    let binades = (exponent(magnitude) - format.min_exponent).max(0) as u64;
    (binades << (format.precision - 1)) + u64::from((magnitude / format.ulp(magnitude)) as u32)
}

/// Like [`encode`], but overflow and infinities give the largest finite value.
pub fn encode_saturating(dtype: DType, x: f64) -> u64 {
    encode(dtype, Format::of(dtype).map_or(x, |format| x.clamp(-format.max, format.max)))
}

/// The element for `n`: integer types wrap, floats round once, and bool is true unless zero.
pub fn encode_integer(dtype: DType, n: i128) -> u64 {
    match Format::of(dtype) {
        Some(format) => encode(dtype, format.round_integer(n)),
        None if dtype == DType::Bool => (n != 0).into(),
        None => n as u64 & (u64::MAX >> (64 - dtype.bits())),
    }
}

fn sign_bit(dtype: DType) -> u64 {
    1 << (dtype.bits() - 1)
}

/// An element as text that reads back as the same element.
pub fn describe(dtype: DType, bits: u64) -> String {
    match dtype {
        DType::Bool => (bits != 0).to_string(),
        DType::F64 => format!("{:?}", decode(dtype, bits)),
        _ if dtype.is_float() => format!("{:?}", decode(dtype, bits) as f32),
        _ => decode_integer(dtype, bits).to_string(),
    }
}

/// A tensor of `values`, each rounded by [`encode`].
pub fn tensor(
    dtype: DType,
    shape: impl Into<Vec<usize>>,
    values: impl IntoIterator<Item = f64>,
) -> Result<Tensor> {
    Tensor::from_bits(TensorType::new(dtype, shape)?, values.into_iter().map(|x| encode(dtype, x)))
}

/// A tensor's elements, each read by [`decode`].
pub fn values(tensor: &Tensor) -> impl ExactSizeIterator<Item = f64> + Clone + '_ {
    let dtype = tensor.dtype();
    tensor.bits().map(move |bits| decode(dtype, bits))
}
