//! What products need of a CPU beyond [`Lanes`]: unchecked access and dot-product instructions.

use super::lanes::Portable;
use super::*;

/// A pointer here needs no alignment. It must be valid for the lanes that are read or written.
pub(crate) trait Dense: Lanes {
    /// Whether [`Dense::dot_in_halves`] is faster than [`Dense::dot_u8_i8`].
    const SUMS_IN_HALVES: bool = false;

    /// # Safety
    /// `from` must have a whole vector.
    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> Self::F32s {
        // SAFETY: the caller vouches for the memory, and a vector is just its lanes.
        unsafe { from.cast::<Self::F32s>().read_unaligned() }
    }

    /// # Safety
    /// `to` must have a whole vector that nothing else uses.
    #[inline(always)]
    unsafe fn write(self, value: Self::F32s, to: *mut f32) {
        // SAFETY: as for `read`.
        unsafe { to.cast::<Self::F32s>().write_unaligned(value) }
    }

    /// One element, in every lane.
    ///
    /// # Safety
    /// `from` must have an element.
    #[inline(always)]
    unsafe fn read_splat(self, from: *const f32) -> Self::F32s {
        // SAFETY: the caller vouches for the element.
        self.splat(unsafe { from.read_unaligned() })
    }

    /// Reads the first `lanes` elements, and gives zeros for the rest.
    ///
    /// # Safety
    /// `from` must have `lanes` elements, which are no more than a vector.
    #[inline(always)]
    unsafe fn read_first(self, from: *const f32, lanes: usize) -> Self::F32s {
        let mut padded = [0.0f32; MAX_LANES];
        // SAFETY: only `lanes` elements of the caller's memory are read.
        unsafe {
            if lanes == Self::LANES {
                return self.read(from);
            }
            from.cast::<u8>().copy_to_nonoverlapping(padded.as_mut_ptr().cast(), 4 * lanes);
        }
        self.load(&padded)
    }

    /// Writes the first `lanes` elements. It goes by halves, as Zen's masked store is slow.
    ///
    /// # Safety
    /// As for [`Dense::read_first`], and nothing else may use the elements.
    #[inline(always)]
    unsafe fn write_first(self, value: Self::F32s, to: *mut f32, lanes: usize) {
        // SAFETY: the pieces add up to `lanes` elements.
        unsafe {
            if lanes == Self::LANES {
                return self.write(value, to);
            }
            let (mut from, mut to) = (value.as_slice().as_ptr().cast::<u8>(), to.cast::<u8>());
            for piece in [8, 4, 2, 1] {
                if piece < Self::LANES && lanes & piece != 0 {
                    from.copy_to_nonoverlapping(to, 4 * piece);
                    (from, to) = (from.add(4 * piece), to.add(4 * piece));
                }
            }
        }
    }

    /// The columns of a square whose rows start `pitch` elements apart.
    ///
    /// # Safety
    /// Each row of the square must have a whole vector.
    #[inline(always)]
    unsafe fn read_transposed(self, from: *const f32, pitch: isize) -> [Self::F32s; MAX_LANES] {
        let mut square = [self.splat(0.0); MAX_LANES];
        for (row, vector) in square.iter_mut().enumerate().take(Self::LANES) {
            // SAFETY: the caller vouches for the square.
            *vector = unsafe { self.read(from.wrapping_offset(row as isize * pitch)) };
        }
        transpose_square(&mut square);
        square
    }

    /// Extends the sign of as many bytes as a vector has `i16`s.
    #[inline(always)]
    fn load_i8(self, from: &[u8; 2 * MAX_LANES]) -> Self::I16s {
        Self::I16s::from_fn(self, |lane| from[lane].cast_signed().into())
    }

    /// Adds to each lane the products of its two pairs of `i16`s.
    #[inline(always)]
    fn dot_i16(self, sum: Self::I32s, a: Self::I32s, b: Self::I32s) -> Self::I32s {
        sum + ((a << 16) >> 16) * ((b << 16) >> 16) + (a >> 16) * (b >> 16)
    }

    /// Adds to each lane the products of the four `u8`s of `a` and the four `i8`s of `b`. AVX2
    /// saturates each pair's sum to 16 bits, so there `b` must lie within ±64.
    #[inline(always)]
    fn dot_u8_i8(self, mut sum: Self::I32s, a: Self::I32s, b: Self::I32s) -> Self::I32s {
        for shift in [0, 8, 16, 24] {
            sum += ((a >> shift) & 0xff) * ((b << (24 - shift)) >> 24);
        }
        sum
    }

    /// Adds to each `i16` of `sum` the products of its two `u8`s of `a` and its two `i8`s of `b`.
    /// Nothing may overflow.
    #[inline(always)]
    fn dot_in_halves(self, sum: Self::I32s, a: Self::I32s, b: Self::I32s) -> Self::I32s {
        let [sum, a, b]: [Self::I16s; 3] = [sum.bitcast(), a.bitcast(), b.bitcast()];
        (sum + (a & 0xff) * ((b << 8) >> 8) + ((a >> 8) & 0xff) * (b >> 8)).bitcast()
    }

    /// Adds to each lane the products of its two pairs of bf16s, the upper pair first. The
    /// instruction for it flushes subnormal operands and sums to zero.
    #[inline(always)]
    fn dot_bf16(self, sum: Self::F32s, a: Self::U32s, b: Self::U32s) -> Self::F32s {
        let float = Self::F32s::from_bits;
        let upper = float(a & 0xffff_0000).mul_add(float(b & 0xffff_0000), sum);
        float(a << 16).mul_add(float(b << 16), upper)
    }
}

impl Isa {
    /// Whether [`Dense::dot_bf16`] is one instruction. AVX-512 must not call it otherwise.
    pub(crate) fn has_bf16_dot(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return self == Isa::Avx512 && is_x86_feature_detected!("avx512bf16");
        #[cfg(not(target_arch = "x86_64"))]
        false
    }
}

/// Makes the compiler store `value`, and load from there whatever is next read of it.
#[inline(always)]
pub(crate) fn in_memory<T>(value: &mut T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: there is no instruction.
    unsafe {
        let address = std::ptr::from_mut(value);
        std::arch::asm!("/* {} */", in(reg) address, options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

#[cfg(not(target_arch = "x86_64"))]
impl Dense for Portable {}

#[cfg(target_arch = "aarch64")]
impl Dense for fearless_simd::Neon {}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use fearless_simd::{Avx2, Avx512};

    use super::*;

    impl Dense for Portable {
        #[inline(always)]
        fn dot_i16(self, sum: Self::I32s, a: Self::I32s, b: Self::I32s) -> Self::I32s {
            // SAFETY: every x86-64 CPU has the instructions.
            unsafe { _mm_add_epi32(sum.into(), _mm_madd_epi16(a.into(), b.into())) }.simd_into(self)
        }
    }

    impl Dense for Avx2 {
        const SUMS_IN_HALVES: bool = true;

        #[inline(always)]
        fn dot_in_halves(self, sum: Self::I32s, a: Self::I32s, b: Self::I32s) -> Self::I32s {
            // SAFETY: the token proves that the CPU has the instructions.
            unsafe { _mm256_add_epi16(sum.into(), _mm256_maddubs_epi16(a.into(), b.into())) }
                .simd_into(self)
        }

        #[inline(always)]
        unsafe fn read_first(self, from: *const f32, lanes: usize) -> Self::F32s {
            // SAFETY: the token proves the instructions, and masked lanes are not touched.
            unsafe {
                let indices = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
                let mask = _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes as i32), indices);
                _mm256_maskload_ps(from, mask).simd_into(self)
            }
        }

        #[inline(always)]
        fn load_i8(self, from: &[u8; 2 * MAX_LANES]) -> Self::I16s {
            // SAFETY: the token proves that the CPU has the instruction.
            unsafe { _mm256_cvtepi8_epi16(bytemuck::pod_read_unaligned(&from[..16])) }
                .simd_into(self)
        }

        // Loading halves does the shuffles across 128-bit blocks for free.
        #[inline(always)]
        unsafe fn read_transposed(self, from: *const f32, pitch: isize) -> [Self::F32s; MAX_LANES] {
            let mut square = [self.splat(0.0); MAX_LANES];
            for left in [0, 4] {
                // SAFETY: the token proves the instructions; the caller vouches for the square.
                unsafe {
                    let mut rows = [_mm256_setzero_ps(); 4];
                    for (row, vector) in rows.iter_mut().enumerate() {
                        let low = from.wrapping_offset(row as isize * pitch).wrapping_add(left);
                        *vector = _mm256_loadu2_m128(low.wrapping_offset(4 * pitch), low);
                    }
                    let [a, b, c, d] = rows;
                    let (ab, cd) = (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
                    square[left] = _mm256_shuffle_ps::<0x44>(ab, cd).simd_into(self);
                    square[left + 1] = _mm256_shuffle_ps::<0xee>(ab, cd).simd_into(self);
                    let (ab, cd) = (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
                    square[left + 2] = _mm256_shuffle_ps::<0x44>(ab, cd).simd_into(self);
                    square[left + 3] = _mm256_shuffle_ps::<0xee>(ab, cd).simd_into(self);
                }
            }
            square
        }

        #[inline(always)]
        fn dot_i16(self, sum: Self::I32s, a: Self::I32s, b: Self::I32s) -> Self::I32s {
            // SAFETY: the token proves that the CPU has the instructions.
            unsafe { _mm256_add_epi32(sum.into(), _mm256_madd_epi16(a.into(), b.into())) }
                .simd_into(self)
        }

        #[inline(always)]
        fn dot_u8_i8(self, sum: Self::I32s, a: Self::I32s, b: Self::I32s) -> Self::I32s {
            // SAFETY: the token proves that the CPU has the instruction.
            let pairs = unsafe { _mm256_maddubs_epi16(a.into(), b.into()) }.simd_into(self);
            self.dot_i16(sum, pairs, Self::I32s::splat(self, 0x0001_0001))
        }
    }

    impl Dense for Avx512 {
        #[inline(always)]
        unsafe fn read_first(self, from: *const f32, lanes: usize) -> Self::F32s {
            // SAFETY: the token proves the instruction, and masked lanes are not touched.
            unsafe { _mm512_maskz_loadu_ps(first_lanes(lanes), from) }.simd_into(self)
        }

        #[inline(always)]
        unsafe fn write_first(self, value: Self::F32s, to: *mut f32, lanes: usize) {
            // SAFETY: as for `read_first`.
            unsafe { _mm512_mask_storeu_ps(to, first_lanes(lanes), value.into()) }
        }

        #[inline(always)]
        fn load_i8(self, from: &[u8; 2 * MAX_LANES]) -> Self::I16s {
            // SAFETY: the token proves that the CPU has the instruction.
            unsafe { _mm512_cvtepi8_epi16(bytemuck::cast(*from)) }.simd_into(self)
        }

        #[inline(always)]
        fn dot_i16(self, sum: Self::I32s, a: Self::I32s, b: Self::I32s) -> Self::I32s {
            // SAFETY: the token proves that the CPU has VNNI.
            unsafe { _mm512_dpwssd_epi32(sum.into(), a.into(), b.into()) }.simd_into(self)
        }

        #[inline(always)]
        fn dot_u8_i8(self, sum: Self::I32s, a: Self::I32s, b: Self::I32s) -> Self::I32s {
            // SAFETY: the token proves that the CPU has VNNI.
            unsafe { _mm512_dpbusd_epi32(sum.into(), a.into(), b.into()) }.simd_into(self)
        }

        #[inline(always)]
        fn dot_bf16(self, sum: Self::F32s, a: Self::U32s, b: Self::U32s) -> Self::F32s {
            // SAFETY: the token proves AVX-512, and planning has asked `Isa::has_bf16_dot`.
            unsafe { vdpbf16ps(sum.into(), a.into(), b.into()) }.simd_into(self)
        }
    }

    #[inline(always)]
    fn first_lanes(lanes: usize) -> __mmask16 {
        ((1u32 << lanes) - 1) as __mmask16
    }

    /// The intrinsic would not be inlined, because the token's features do not include it.
    ///
    /// # Safety
    /// The CPU must have AVX512-BF16.
    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn vdpbf16ps(mut sum: __m512, a: __m512i, b: __m512i) -> __m512 {
        // SAFETY: the caller vouches for the instruction, which touches only its registers.
        unsafe {
            std::arch::asm!(
                "vdpbf16ps {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sum
    }
}
