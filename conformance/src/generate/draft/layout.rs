//! The bit patterns at the edges of a float format.

use tensorproof_ir::DType;
use tensorproof_reference::codec::{Format, decode, encode};

/// What data generation needs to know about a float type.
pub(super) struct Layout {
    dtype: DType,
    /// Bits in the significand.
    pub(super) precision: usize,
    /// The exponent of the largest value.
    pub(super) max_exponent: i64,
    /// The sign bit.
    pub(super) sign: u64,
    /// The smallest normal value.
    pub(super) normal: u64,
    /// The largest finite value.
    pub(super) largest: u64,
}

impl Layout {
    pub(super) fn of(dtype: DType) -> Layout {
        let format = Format::of(dtype).expect("only float types have a layout");
        Layout {
            dtype,
            precision: format.precision as usize,
            max_exponent: (format.max.to_bits() >> 52) as i64 - 1023,
            sign: 1 << (dtype.bits() - 1),
            normal: encode(dtype, format.min_normal()),
            largest: encode(dtype, format.max),
        }
    }

    /// The low bits of `word`. A signalling NaN, on which libraries disagree, is made quiet.
    pub(super) fn quiet(&self, word: u64) -> u64 {
        let bits = word & (self.sign | (self.sign - 1));
        let is_nan = self.dtype.bits() > 8 && decode(self.dtype, bits).is_nan();
        if is_nan { encode(self.dtype, f64::NAN) } else { bits }
    }
}

/// 2^`exponent`, or the nearest normal `f64`.
pub(super) fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023).clamp(1, 2046) as u64) << 52)
}
