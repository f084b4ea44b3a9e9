//! Vector code that is written once and chosen at run time.
//!
//! A kernel is an `#[inline(always)]` function generic over a [`Lanes`] token, entered through
//! [`dispatch!`]. Whatever it calls must be inlined too, or it is compiled without the token's
//! instructions and runs many times slower.

pub(crate) mod chain;
pub(crate) mod dense;
pub(crate) mod floats;
pub(crate) mod fold;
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

/// Minima and maxima that keep NaN, which the CPU's own may lose.
pub(crate) trait Bounds<S: Simd>: SimdFloat<S> {
    /// `self` where it is NaN or at least `floor`, else `floor`.
    #[inline(always)]
    fn at_least(self, floor: impl SimdInto<Self, S>) -> Self {
        let floor = floor.simd_into(self.token());
        // x86's instruction gives its second operand on a tie or a NaN.
        if cfg!(target_arch = "x86_64") {
            floor.max(self)
        } else {
            floor.simd_gt(self).select(floor, self)
        }
    }

    /// `self` where it is NaN or at most `ceiling`, else `ceiling`.
    #[inline(always)]
    fn at_most(self, ceiling: impl SimdInto<Self, S>) -> Self {
        let ceiling = ceiling.simd_into(self.token());
        if cfg!(target_arch = "x86_64") {
            ceiling.min(self)
        } else {
            ceiling.simd_lt(self).select(ceiling, self)
        }
    }

    /// The greater of each pair, and NaN where either is.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        or_nan(self.at_least(other), other)
    }

    /// The lesser of each pair, and NaN where either is.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        or_nan(self.at_most(other), other)
    }
}

impl<S: Simd, V: SimdFloat<S>> Bounds<S> for V {}

/// `value`, but all ones, which is a NaN, where `other` is NaN. That compiles to a plain OR.
#[inline(always)]
fn or_nan<S: Simd, V: SimdFloat<S>>(value: V, other: V) -> V {
    let ones = V::from_bits(!V::splat(value.token(), V::Element::default()).to_bits());
    other.is_nan().select(ones, value)
}

/// Transposes the square that the first few vectors form.
#[inline(always)]
pub(crate) fn transpose_square<S: Simd, V: SimdBase<S>>(square: &mut [V; MAX_LANES]) {
    for _ in 0..V::LEN.ilog2() {
        let rows = *square;
        for pair in 0..V::LEN / 2 {
            (square[2 * pair], square[2 * pair + 1]) =
                rows[pair].interleave(rows[pair + V::LEN / 2]);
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
    // One loop serves short slices too, so that `f` is compiled once.
    let mut padded = [[V::Element::default(); MAX_LANES]; N];
    let mut padded_output = [V::Element::default(); MAX_LANES];
    let is_short = len < V::LEN;
    let mut sources = operands;
    if is_short {
        for (source, padded) in sources.iter_mut().zip(&mut padded) {
            padded[..len].copy_from_slice(&source[..len]);
            *source = padded;
        }
    }
    let target = if is_short { &mut padded_output[..V::LEN] } else { &mut *output };
    let mut vectors = [V::splat(simd, V::Element::default()); N];
    let (end, last) = (target.len(), target.len() - V::LEN);
    // The last vector overlaps the one before it.
    for start in (0..end).step_by(V::LEN).map(|start| start.min(last)) {
        for (vector, source) in vectors.iter_mut().zip(sources) {
            *vector = V::from_slice(simd, &source[..end][start..][..V::LEN]);
        }
        f(vectors).store_slice(&mut target[start..][..V::LEN]);
    }
    if is_short {
        output.copy_from_slice(&padded_output[..len]);
    }
}
