//! What the kernels need of a CPU beyond `fearless_simd`: narrow loads and stores.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

#[cfg(target_arch = "x86_64")]
pub(crate) type Portable = fearless_simd::Sse2;
#[cfg(target_arch = "x86_64")]
// SAFETY: every x86-64 CPU has SSE2.
pub(crate) const PORTABLE: Portable = unsafe { Portable::assume_supported() };
#[cfg(not(target_arch = "x86_64"))]
pub(crate) type Portable = fearless_simd::Fallback;
#[cfg(not(target_arch = "x86_64"))]
pub(crate) const PORTABLE: Portable = Portable::new();

/// A CPU's vectors. Loads and stores use the first [`Lanes::LANES`] elements of their slice.
///
/// The vector types are the token's native ones, but for the tests' instance in `wide.rs`.
pub(crate) trait Lanes: Simd {
    type F32s: SimdFloat<
            Self,
            Element = f32,
            Mask = Self::Mask32s,
            ByteVector = Self::U8s,
            Bits = Self::U32s,
        > + SimdCvtFloat<Self::I32s>;
    type F64s: SimdFloat<Self, Element = f64, ByteVector = Self::U8s>;
    type U8s: SimdInt<Self, Element = u8, Mask = Self::Mask8s, ByteVector = Self::U8s>;
    type I8s: SimdInt<Self, Element = i8, Mask = Self::Mask8s, ByteVector = Self::U8s>;
    type U16s: SimdInt<Self, Element = u16, Mask = Self::Mask16s, ByteVector = Self::U8s>
        + SimdNarrow<Self, Narrowed = Self::U8s>;
    type I16s: SimdInt<
            Self,
            Element = i16,
            Mask = Self::Mask16s,
            ByteVector = Self::U8s,
            Unsigned = Self::U16s,
        > + SimdNarrow<Self, Narrowed = Self::I8s>;
    type U32s: SimdInt<
            Self,
            Element = u32,
            Mask = Self::Mask32s,
            ByteVector = Self::U8s,
            Signed = Self::I32s,
        > + SimdNarrow<Self, Narrowed = Self::U16s>;
    type I32s: SimdInt<
            Self,
            Element = i32,
            Mask = Self::Mask32s,
            ByteVector = Self::U8s,
            Unsigned = Self::U32s,
        > + SimdCvtTruncate<Self::F32s>
        + SimdNarrow<Self, Narrowed = Self::I16s>;
    type I64s: SimdInt<Self, Element = i64, ByteVector = Self::U8s>;
    type Mask32s: SimdMask<Self, Element = i32, Ints = Self::I32s>
        + Select<Self::F32s>
        + Select<Self::U32s>
        + Select<Self::I32s>
        + MaskNarrow<Self, Narrowed = Self::Mask16s>;
    type Mask16s: SimdMask<Self, Element = i16> + MaskNarrow<Self, Narrowed = Self::Mask8s>;
    type Mask8s: SimdMask<Self, Element = i8>;

    /// The `f32`s in a vector.
    const LANES: usize = Self::F32s::LEN;
    /// The vector registers.
    const REGISTERS: usize =
        if cfg!(target_arch = "aarch64") || Self::LANES == 16 { 32 } else { 16 };

    #[inline(always)]
    fn splat(self, value: f32) -> Self::F32s {
        Self::F32s::splat(self, value)
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> Self::F32s {
        Self::F32s::from_slice(self, &from[..Self::LANES])
    }

    #[inline(always)]
    fn store(self, value: Self::F32s, to: &mut [f32]) {
        value.store_slice(&mut to[..Self::LANES]);
    }

    #[inline(always)]
    fn load_u8(self, from: &[u8]) -> Self::U32s {
        Self::U32s::from_fn(self, |lane| from[lane].into())
    }

    #[inline(always)]
    fn load_u16(self, from: &[u16]) -> Self::U32s {
        Self::U32s::from_fn(self, |lane| from[lane].into())
    }

    /// Keeps the low byte of each lane.
    #[inline(always)]
    fn store_u8(self, value: Self::U32s, to: &mut [u8]) {
        let halves = (value & 0xff).relaxed_narrow(value & 0xff);
        to[..Self::LANES].copy_from_slice(&halves.relaxed_narrow(halves).as_slice()[..Self::LANES]);
    }

    /// Each lane must fit in 16 bits.
    #[inline(always)]
    fn store_u16(self, value: Self::U32s, to: &mut [u16]) {
        to[..Self::LANES].copy_from_slice(&value.relaxed_narrow(value).as_slice()[..Self::LANES]);
    }

    /// `value`, computed after all those that were passed here before it. The compiler would rather
    /// finish one chain of instructions before it starts the next. With few registers the chains
    /// then fail to overlap, or what they share is spilled.
    #[inline(always)]
    fn pin_order(self, value: Self::F32s) -> Self::F32s {
        value
    }

    /// [`Lanes::pin_order`] for each register of a wide vector.
    #[inline(always)]
    fn pin_order_wide(self, value: f32x16<Self>) -> f32x16<Self> {
        value
    }

    /// Widens halves, if the CPU has an instruction for it.
    #[inline(always)]
    fn load_f16(self, _from: &[u16]) -> Option<Self::F32s> {
        None
    }

    /// Rounds to halves, if the CPU has an instruction for it.
    #[inline(always)]
    fn store_f16(self, _value: Self::F32s, _to: &mut [u16]) -> Option<()> {
        None
    }
}

macro_rules! native_vectors {
    () => {
        type F32s = <Self as Simd>::f32s;
        type F64s = <Self as Simd>::f64s;
        type U8s = <Self as Simd>::u8s;
        type I8s = <Self as Simd>::i8s;
        type U16s = <Self as Simd>::u16s;
        type I16s = <Self as Simd>::i16s;
        type U32s = <Self as Simd>::u32s;
        type I32s = <Self as Simd>::i32s;
        type I64s = <Self as Simd>::i64s;
        type Mask32s = <Self as Simd>::mask32s;
        type Mask16s = <Self as Simd>::mask16s;
        type Mask8s = <Self as Simd>::mask8s;
    };
}

impl Lanes for Portable {
    native_vectors!();
}

/// Implements the narrow loads and stores with an instruction set's own conversions.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! native_lanes {
    (
        $token:ident, $lanes:literal,
        load_u8: |$bytes:ident| $load_u8:expr,
        load_u16: $load_u16:expr,
        load_f16: $load_f16:expr,
        store_f16: $store_f16:expr,
        $($extra:item)*
    ) => {
        impl Lanes for fearless_simd::$token {
            native_vectors!();
            $($extra)*

            #[inline(always)]
            fn load_u8(self, from: &[u8]) -> Self::U32s {
                let mut $bytes = [0u8; 16];
                $bytes[..$lanes].copy_from_slice(&from[..$lanes]);
                // SAFETY: the token proves that the CPU has the instruction.
                unsafe { $load_u8 }.simd_into(self)
            }

            #[inline(always)]
            fn load_u16(self, from: &[u16]) -> Self::U32s {
                let halves = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&from[..$lanes]));
                // SAFETY: the token proves that the CPU has the instruction.
                unsafe { $load_u16(halves) }.simd_into(self)
            }

            #[inline(always)]
            fn load_f16(self, from: &[u16]) -> Option<Self::F32s> {
                let halves = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&from[..$lanes]));
                // SAFETY: the token proves that the CPU has the instruction.
                Some(unsafe { $load_f16(halves) }.simd_into(self))
            }

            #[inline(always)]
            fn store_f16(self, value: Self::F32s, to: &mut [u16]) -> Option<()> {
                // SAFETY: the token proves that the CPU has the instruction.
                let halves: [u16; $lanes] = bytemuck::cast(unsafe { $store_f16(value.into()) });
                to[..$lanes].copy_from_slice(&halves);
                Some(())
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::*;

    native_lanes! {
        Avx2, 8,
        load_u8: |bytes| _mm256_cvtepu8_epi32(bytemuck::cast(bytes)),
        load_u16: _mm256_cvtepu16_epi32,
        load_f16: _mm256_cvtph_ps,
        store_f16: _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>,

        #[inline(always)]
        fn store_u8(self, value: Self::U32s, to: &mut [u8]) {
            // SAFETY: the token proves that the CPU has the instructions.
            let bytes = unsafe {
                let in_halves = _mm256_shuffle_epi8(value.into(), _mm256_set1_epi32(0x0c08_0400));
                let high = _mm256_extracti128_si256::<1>(in_halves);
                _mm_cvtsi128_si64(_mm_unpacklo_epi32(_mm256_castsi256_si128(in_halves), high))
            };
            to[..8].copy_from_slice(&bytes.to_le_bytes());
        }

        #[inline(always)]
        fn pin_order(self, value: Self::F32s) -> Self::F32s {
            // SAFETY: the token proves that the CPU has the registers.
            unsafe { pinned(value.into()) }.simd_into(self)
        }

        #[inline(always)]
        fn pin_order_wide(self, value: f32x16<Self>) -> f32x16<Self> {
            let (low, high) = value.split();
            self.pin_order(low).combine(self.pin_order(high))
        }
    }

    /// # Safety
    /// The CPU must have AVX.
    #[inline]
    #[target_feature(enable = "avx")]
    fn pinned(mut value: __m256) -> __m256 {
        // SAFETY: there is no instruction.
        unsafe {
            std::arch::asm!("/* {} */", inout(ymm_reg) value, options(nomem, nostack, preserves_flags))
        };
        value
    }

    native_lanes! {
        Avx512, 16,
        load_u8: |bytes| _mm512_cvtepu8_epi32(bytemuck::cast(bytes)),
        load_u16: _mm512_cvtepu16_epi32,
        load_f16: _mm512_cvtph_ps,
        store_f16: _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>,

        #[inline(always)]
        fn store_u8(self, value: Self::U32s, to: &mut [u8]) {
            // SAFETY: the token proves that the CPU has the instruction.
            let bytes: [u8; 16] = bytemuck::cast(unsafe { _mm512_cvtepi32_epi8(value.into()) });
            to[..16].copy_from_slice(&bytes);
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::*;

    use super::*;

    native_lanes! {
        Neon, 4,
        load_u8: |bytes| vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8(bytemuck::cast(bytes))))),
        load_u16: vmovl_u16,
        load_f16: (|halves| vcvt_f32_f16(vreinterpret_f16_u16(halves))),
        store_f16: (|value| vreinterpret_u16_f16(vcvt_f16_f32(value))),
    }
}
