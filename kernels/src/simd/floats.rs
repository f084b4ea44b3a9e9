//! Vector conversions between `f32` and the narrower floats, rounding once to nearest even.

use bytemuck::Pod;

use crate::simd::*;

/// What a cast to float8 makes of a value that is too large for the format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Overflow {
    /// The largest finite value, from infinity too.
    #[default]
    Saturate,
    /// The largest finite value, but NaN from infinity. Graphcore's formats do so, as do ONNX's
    /// FNUZ formats before opset 24.
    SaturateFinite,
    /// Infinity where the format has one, else NaN.
    NonFinite,
}

/// A type that widens to `f32` exactly. [`with_format!`] picks a float by its `DType`.
pub(crate) trait Format: Copy + Send + Sync + 'static {
    /// One stored element.
    type Bits: Pod + Send + Sync;

    /// Widens the first [`Lanes::LANES`] elements.
    fn load<S: Lanes>(simd: S, from: &[Self::Bits]) -> S::F32s;

    /// Rounds into the first [`Lanes::LANES`] elements. Only float8 heeds `overflow`.
    fn store<S: Lanes>(simd: S, value: S::F32s, overflow: Overflow, to: &mut [Self::Bits]);

    /// Widens fewer elements than a vector holds, filling the rest with zeros.
    #[inline(always)]
    fn load_partial<S: Lanes>(simd: S, from: &[Self::Bits]) -> S::F32s {
        let mut padded = [bytemuck::Zeroable::zeroed(); MAX_LANES];
        padded[..from.len()].copy_from_slice(from);
        Self::load(simd, &padded)
    }

    /// Rounds into fewer elements than a vector holds.
    #[inline(always)]
    fn store_partial<S: Lanes>(simd: S, value: S::F32s, overflow: Overflow, to: &mut [Self::Bits]) {
        let mut padded = [bytemuck::Zeroable::zeroed(); MAX_LANES];
        Self::store(simd, value, overflow, &mut padded);
        to.copy_from_slice(&padded[..to.len()]);
    }
}

/// `with_format!(dtype, F => body, else other)` runs `body` with `F` as the dtype's [`Format`].
macro_rules! with_format {
    ($dtype:expr, $F:ident => $body:expr, else $other:expr) => {
        $crate::simd::floats::with_format!(@ $dtype, $F, $body, $other,
            F32 F16 BF16 F8E4M3FN F8E4M3FNUZ F8E5M2 F8E5M2FNUZ F4E2M1)
    };
    (@ $dtype:expr, $F:ident, $body:expr, $other:expr, $($name:ident)*) => {
        match $dtype {
            $(tensorproof_ir::DType::$name => {
                type $F = $crate::simd::floats::$name;
                $body
            })*
            _ => $other,
        }
    };
}
pub(crate) use with_format;

/// Converts `from` into `to`, which is as long.
#[inline(always)]
pub(crate) fn convert<S: Lanes, A: Format, B: Format>(
    simd: S,
    from: &[A::Bits],
    to: &mut [B::Bits],
    overflow: Overflow,
) {
    let (mut from, mut to) = (from.chunks_exact(S::LANES), to.chunks_exact_mut(S::LANES));
    for (from, to) in from.by_ref().zip(to.by_ref()) {
        B::store(simd, A::load(simd, from), overflow, to);
    }
    if !from.remainder().is_empty() {
        let last = A::load_partial(simd, from.remainder());
        B::store_partial(simd, last, overflow, to.into_remainder());
    }
}

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = f32::INFINITY.to_bits();

#[derive(Clone, Copy)]
pub(crate) struct F32;

impl Format for F32 {
    type Bits = f32;

    #[inline(always)]
    fn load<S: Lanes>(simd: S, from: &[f32]) -> S::F32s {
        simd.load(from)
    }

    #[inline(always)]
    fn store<S: Lanes>(simd: S, value: S::F32s, _: Overflow, to: &mut [f32]) {
        simd.store(value, to);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct F16;

impl Format for F16 {
    type Bits = u16;

    #[inline(always)]
    fn load<S: Lanes>(simd: S, from: &[u16]) -> S::F32s {
        match simd.load_f16(from) {
            Some(wide) => wide,
            None => HALF.decode(simd, simd.load_u16(from)),
        }
    }

    #[inline(always)]
    fn store<S: Lanes>(simd: S, value: S::F32s, _: Overflow, to: &mut [u16]) {
        if simd.store_f16(value, to).is_none() {
            simd.store_u16(HALF.encode(simd, value, Overflow::NonFinite) & 0xffff, to);
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct BF16;

impl Format for BF16 {
    type Bits = u16;

    #[inline(always)]
    fn load<S: Lanes>(simd: S, from: &[u16]) -> S::F32s {
        S::F32s::from_bits(simd.load_u16(from) << 16)
    }

    // By integer arithmetic, because the CPU's own instruction flushes subnormals.
    #[inline(always)]
    fn store<S: Lanes>(simd: S, value: S::F32s, _: Overflow, to: &mut [u16]) {
        let bits = value.to_bits();
        let rounded = bits + 0x7fff + ((bits >> 16) & 1);
        simd.store_u16(value.is_nan().select(bits | 0x0040_0000, rounded) >> 16, to);
    }
}

/// How a small float lays out its sign, exponent and mantissa.
struct Encoding {
    exponent_bits: u32,
    mantissa_bits: u32,
    bias: u32,
    specials: Specials,
}

/// Which codes are not finite numbers.
#[derive(Clone, Copy)]
enum Specials {
    /// The top exponent holds infinity and NaN.
    Ieee,
    /// Only the top code is NaN.
    TopIsNan,
    /// The code of negative zero is NaN.
    NegativeZeroIsNan,
    None,
}

const HALF: Encoding = Encoding::new(5, 10, 15, Specials::Ieee);

impl Encoding {
    const fn new(exponent_bits: u32, mantissa_bits: u32, bias: u32, specials: Specials) -> Self {
        Encoding { exponent_bits, mantissa_bits, bias, specials }
    }

    #[inline(always)]
    const fn sign_position(&self) -> u32 {
        self.exponent_bits + self.mantissa_bits
    }

    #[inline(always)]
    const fn largest_finite(&self) -> u32 {
        let top = (1 << self.sign_position()) - 1;
        match self.specials {
            Specials::Ieee => top - (1 << self.mantissa_bits),
            Specials::TopIsNan => top - 1,
            Specials::NegativeZeroIsNan | Specials::None => top,
        }
    }

    /// The `f32` bits of the smallest normal number.
    #[inline(always)]
    const fn smallest_normal(&self) -> u32 {
        (128 - self.bias) << 23
    }

    #[inline(always)]
    fn decode<S: Lanes>(&self, simd: S, code: S::U32s) -> S::F32s {
        let sign_bit = 1 << self.sign_position();
        let magnitude = code & (sign_bit - 1);
        let aligned = magnitude << (23 - self.mantissa_bits);
        let normal = S::F32s::from_bits(aligned + ((127 - self.bias) << 23));
        // Taking away the implicit bit gives the smaller number just for subnormal codes.
        let subnormal = normal.mul_add(simd.splat(2.0), -f32::from_bits(self.smallest_normal()));
        let sign = (code << (31 - self.sign_position())) & SIGN;
        let bits = normal.min(subnormal).to_bits() | sign;
        let not_finite = magnitude.cast_signed().simd_gt(self.largest_finite() as i32);
        let nan = S::U32s::splat(simd, f32::NAN.to_bits());
        S::F32s::from_bits(match self.specials {
            Specials::Ieee => not_finite.select(bits | INFINITY, bits),
            Specials::TopIsNan => not_finite.select(nan | sign, bits),
            Specials::NegativeZeroIsNan => code.simd_eq(sign_bit).select(nan, bits),
            Specials::None => bits,
        })
    }

    /// The code is in the low 16 bits of each lane.
    #[inline(always)]
    fn encode<S: Lanes>(&self, simd: S, value: S::F32s, overflow: Overflow) -> S::U32s {
        let (dropped, sign_bit) = (23 - self.mantissa_bits, 1 << self.sign_position());
        let magnitude = value.to_bits() & !SIGN;
        let has_more = !matches!(self.specials, Specials::None);
        let ceiling =
            self.largest_finite() + u32::from(has_more && overflow == Overflow::NonFinite);
        // The number that the ceiling would be as an ordinary code.
        let bounded = magnitude.min((ceiling << dropped) + ((127 - self.bias) << 23));
        let exponent = (bounded & INFINITY).max(self.smallest_normal());
        // Adding a number whose last place is the format's makes the CPU do the rounding. Its low
        // bits count the codes below this exponent, so those of the sum are the code.
        let rounder = exponent
            + ((dropped << 23) - (self.smallest_normal() >> dropped))
            + (exponent >> dropped);
        let code = (S::F32s::from_bits(bounded) + S::F32s::from_bits(rounder)).to_bits();

        let last_number = INFINITY - u32::from(overflow == Overflow::SaturateFinite);
        let is_nan = magnitude.cast_signed().simd_gt(last_number as i32);
        let sign = (value.to_bits() >> (31 - self.sign_position())) & sign_bit;
        let top = S::U32s::splat(simd, sign_bit - 1);
        match self.specials {
            Specials::Ieee | Specials::TopIsNan => is_nan.select(top, code) | sign,
            Specials::NegativeZeroIsNan => {
                // Any code but zero carries into the sign's bit.
                is_nan.select(top + 1, code | (sign & (code + top)))
            }
            Specials::None => is_nan.select(top, code | sign),
        }
    }
}

/// Narrow integers, to which a float is truncated and saturated, with NaN as zero.
macro_rules! integer_formats {
    ($($type:ident: $bits:ident, $load:ident, $store:ident;)*) => {$(
        impl Format for $type {
            type Bits = $bits;

            #[inline(always)]
            fn load<S: Lanes>(simd: S, from: &[$bits]) -> S::F32s {
                let sign = i32::from($type::MIN as $bits);
                ((simd.$load(from).cast_signed() ^ sign) - sign).to_float()
            }

            #[inline(always)]
            fn store<S: Lanes>(simd: S, value: S::F32s, _: Overflow, to: &mut [$bits]) {
                let number = value.is_nan().select(simd.splat(0.0), value);
                let bounded = number.at_least(f32::from($type::MIN)).at_most(f32::from($type::MAX));
                simd.$store(bounded.to_int::<S::I32s>().cast_unsigned() & u32::from($bits::MAX), to);
            }
        }
    )*};
}

integer_formats! {
    u8: u8, load_u8, store_u8;
    i8: u8, load_u8, store_u8;
    u16: u16, load_u16, store_u16;
    i16: u16, load_u16, store_u16;
}

macro_rules! byte_formats {
    ($($name:ident = $encoding:expr;)*) => {$(
        #[derive(Clone, Copy)]
        pub(crate) struct $name;

        impl Format for $name {
            type Bits = u8;

            #[inline(always)]
            fn load<S: Lanes>(simd: S, from: &[u8]) -> S::F32s {
                const { $encoding }.decode(simd, simd.load_u8(from))
            }

            #[inline(always)]
            fn store<S: Lanes>(simd: S, value: S::F32s, overflow: Overflow, to: &mut [u8]) {
                simd.store_u8(const { $encoding }.encode(simd, value, overflow), to);
            }
        }
    )*};
}

byte_formats! {
    F8E4M3FN = Encoding::new(4, 3, 7, Specials::TopIsNan);
    F8E4M3FNUZ = Encoding::new(4, 3, 8, Specials::NegativeZeroIsNan);
    F8E5M2 = Encoding::new(5, 2, 15, Specials::Ieee);
    F8E5M2FNUZ = Encoding::new(5, 2, 16, Specials::NegativeZeroIsNan);
    F4E2M1 = Encoding::new(2, 1, 1, Specials::None);
}
