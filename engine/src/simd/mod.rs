//! Vector code that is written once and chosen at run time.
//!
//! A kernel is an `#[inline(always)]` function generic over a [`Lanes`] token, entered through
//! [`dispatch!`]. Whatever it calls must be inlined too, or it is compiled without the token's
//! instructions and runs many times slower.

pub(crate) mod chain;
pub(crate) mod dense;
pub(crate) mod floats;
mod lanes;
pub(crate) mod math;

use fearless_simd::Level;
pub(crate) use fearless_simd::prelude::*;
use strum::{Display, EnumString, VariantArray};

pub(crate) use self::lanes::Lanes;

/// The most `f32` lanes that a vector has on any CPU.
pub(crate) const MAX_LANES: usize = 16;

/// A family of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Isa {
    /// What every CPU of the architecture has.
    Portable,
    /// Arm's 128-bit vectors.
    Neon,
    /// x86's 256-bit vectors, with FMA and F16C.
    Avx2,
    /// x86's 512-bit vectors, as from Ice Lake and Zen 4 on.
    Avx512,
}

impl Isa {
    /// The families that this CPU has, the slowest first.
    pub fn available() -> Vec<Isa> {
        Isa::VARIANTS.iter().copied().filter(|isa| isa.is_available()).collect()
    }

    /// The fastest family that this CPU has.
    pub fn best() -> Isa {
        Isa::VARIANTS.iter().copied().rfind(|isa| isa.is_available()).unwrap_or(Isa::Portable)
    }

    /// Whether this CPU has these instructions.
    pub fn is_available(self) -> bool {
        self == Isa::Portable || !matches!(self.token(), Token::Portable(_))
    }

    #[inline]
    pub(crate) fn token(self) -> Token {
        let level = Level::new();
        let token = match self {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => level.as_avx2().map(Token::Avx2),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => level.as_avx512().map(Token::Avx512),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => level.as_neon().map(Token::Neon),
            _ => None,
        };
        token.unwrap_or(Token::Portable(lanes::PORTABLE))
    }
}

/// Proof that the CPU has an [`Isa`].
pub(crate) enum Token {
    Portable(lanes::Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
}

/// `dispatch!(isa, simd => body)` compiles `body` for each [`Isa`] and runs the one asked for.
macro_rules! dispatch {
    ($isa:expr, $simd:pat => $body:expr) => {
        match $isa.token() {
            $crate::simd::Token::Portable(token) => $crate::simd::dispatch!(@ token, $simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx2(token) => $crate::simd::dispatch!(@ token, $simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Token::Avx512(token) => $crate::simd::dispatch!(@ token, $simd => $body),
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Token::Neon(token) => $crate::simd::dispatch!(@ token, $simd => $body),
        }
    };
    (@ $token:ident, $simd:pat => $body:expr) => {{
        let $simd = $token;
        fearless_simd::Simd::vectorize($token, #[inline(always)] || $body)
    }};
}
pub(crate) use dispatch;

/// `x` where it is NaN or at least `floor`, else `floor`. One instruction on x86.
#[inline(always)]
pub(crate) fn at_least<S: Lanes>(x: S::f32s, floor: S::f32s) -> S::f32s {
    floor.simd_gt(x).select(floor, x)
}

/// `x` where it is NaN or at most `ceiling`, else `ceiling`.
#[inline(always)]
pub(crate) fn at_most<S: Lanes>(x: S::f32s, ceiling: S::f32s) -> S::f32s {
    ceiling.simd_lt(x).select(ceiling, x)
}

/// The greater of each pair, and NaN where either is.
#[inline(always)]
pub(crate) fn maximum<S: Lanes>(a: S::f32s, b: S::f32s) -> S::f32s {
    b.is_nan().select(b, at_least::<S>(a, b))
}

/// The lesser of each pair, and NaN where either is.
#[inline(always)]
pub(crate) fn minimum<S: Lanes>(a: S::f32s, b: S::f32s) -> S::f32s {
    b.is_nan().select(b, at_most::<S>(a, b))
}

/// Transposes the square that the first [`Lanes::LANES`] vectors form.
#[inline(always)]
pub(crate) fn transpose_square<S: Lanes>(square: &mut [S::f32s; MAX_LANES]) {
    for _ in 0..S::LANES.ilog2() {
        let rows = *square;
        for pair in 0..S::LANES / 2 {
            (square[2 * pair], square[2 * pair + 1]) =
                rows[pair].interleave(rows[pair + S::LANES / 2]);
        }
    }
}

/// Fills `output` with `f` of each vector of the operands, which are at least as long.
#[inline(always)]
pub(crate) fn map_vectors<S: Lanes, V: SimdBase<S, Element: Default>, const N: usize>(
    simd: S,
    operands: [&[V::Element]; N],
    output: &mut [V::Element],
    f: impl Fn([V; N]) -> V,
) {
    let len = output.len();
    let mut padded = [[V::Element::default(); MAX_LANES]; N];
    let mut vectors = [V::splat(simd, V::Element::default()); N];
    if len < V::LEN {
        for ((vector, padded), operand) in vectors.iter_mut().zip(&mut padded).zip(operands) {
            padded[..len].copy_from_slice(&operand[..len]);
            *vector = V::from_slice(simd, &padded[..V::LEN]);
        }
        return output.copy_from_slice(&f(vectors).as_slice()[..len]);
    }
    // The last vector overlaps the one before it.
    for start in (0..len).step_by(V::LEN).map(|start| start.min(len - V::LEN)) {
        for (vector, operand) in vectors.iter_mut().zip(operands) {
            *vector = V::from_slice(simd, &operand[..len][start..][..V::LEN]);
        }
        f(vectors).store_slice(&mut output[start..][..V::LEN]);
    }
}
