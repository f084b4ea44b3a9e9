//! Which instructions the CPU has, and entering the code for them.

use fearless_simd::Level;
use strum::{Display, EnumString, VariantArray};

use super::lanes;
use crate::runtime::ForkGuard;

/// A family of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Isa {
    /// What every CPU of the architecture has.
    Portable,
    /// AVX-512's geometry on SSE's instructions.
    #[cfg(all(test, target_arch = "x86_64"))]
    Wide,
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
        // The first call detects the CPU.
        let _no_fork = ForkGuard::new();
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
            #[cfg(all(test, target_arch = "x86_64"))]
            Isa::Wide => level.as_sse4_2().map(Token::Wide),
            _ => None,
        };
        token.unwrap_or(Token::Portable(lanes::PORTABLE))
    }
}

/// Proof that the CPU has an [`Isa`].
pub(crate) enum Token {
    Portable(lanes::Portable),
    #[cfg(all(test, target_arch = "x86_64"))]
    Wide(super::wide::Wide),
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
            #[cfg(all(test, target_arch = "x86_64"))]
            $crate::simd::Token::Wide(token) => $crate::simd::dispatch!(@ token, $simd => $body),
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
