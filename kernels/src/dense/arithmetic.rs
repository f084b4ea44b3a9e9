//! The ways to multiply and add. A vector of any type travels as `f32` lanes, called words.

use tensorproof_ir::{DType, OpError, unsupported};

use crate::schedule::{Inquiries, Operand, width};
use crate::simd::dense::Dense;
use crate::simd::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Arithmetic {
    F32,
    F64,
    I32,
    I64,
    /// Two `i16`s to a word, summed in `i32`.
    I16Pairs,
    /// Four `u8`s on the left and four `i8`s on the right, summed in `i32`.
    ByteQuads,
    /// Two bf16s to a word, summed in `f32`.
    Bf16Pairs,
}

impl Arithmetic {
    /// The arithmetic whose operands have the type of its sums.
    pub(super) fn plain(sum: DType) -> Result<Arithmetic, OpError> {
        Ok(match sum {
            DType::F32 => Arithmetic::F32,
            DType::F64 => Arithmetic::F64,
            DType::I32 | DType::U32 => Arithmetic::I32,
            DType::I64 | DType::U64 => Arithmetic::I64,
            other => return Err(unsupported!("products that sum in {other}")),
        })
    }

    /// The fastest arithmetic that is exact wherever the plain one is.
    pub(super) fn fastest(
        isa: Isa,
        inquiries: &Inquiries,
        sum: DType,
        [left, right]: [&Operand; 2],
    ) -> Result<Arithmetic, OpError> {
        let is_small = |bytes: &[u8]| {
            bytes.iter().fold(true, |all, byte| all & (byte.wrapping_add(64) <= 128))
        };
        let has_quads = || {
            isa == Isa::Avx512 || isa == Isa::Avx2 && inquiries.passes(right, "within 64", is_small)
        };
        match (sum, [left.dtype, right.dtype]) {
            (DType::I32, [DType::U8, DType::I8]) if has_quads() => Ok(Arithmetic::ByteQuads),
            (DType::I32, [left, right]) if width(left).max(width(right)) <= 2 => {
                Ok(Arithmetic::I16Pairs)
            }
            _ => Arithmetic::plain(sum),
        }
    }

    /// The type that an operand of type `given` must have when it is multiplied.
    pub(super) fn operand(self, given: DType) -> DType {
        match self {
            Arithmetic::F32 => DType::F32,
            Arithmetic::I32 if width(given) < 4 => DType::I32,
            Arithmetic::I16Pairs => DType::I16,
            Arithmetic::Bf16Pairs => DType::BF16,
            _ => given,
        }
    }

    /// How many neighbouring terms of a sum one step takes.
    pub(super) fn group(self) -> usize {
        match self {
            Arithmetic::I16Pairs | Arithmetic::Bf16Pairs => 2,
            Arithmetic::ByteQuads => 4,
            _ => 1,
        }
    }

    /// The words of one sum, and of one group of either operand.
    pub(super) fn words(self) -> usize {
        if matches!(self, Arithmetic::F64 | Arithmetic::I64) { 2 } else { 1 }
    }
}

/// An [`Arithmetic`] as code.
pub(super) trait MultiplyAdd {
    /// The type of the sums. An epilogue may follow those of 32 bits.
    const SUMS: DType;

    /// # Safety
    /// `from` must point at one group of an operand.
    #[inline(always)]
    unsafe fn splat<S: Dense>(simd: S, from: *const f32) -> S::F32s {
        // SAFETY: such a group is one word.
        unsafe { simd.read_splat(from) }
    }

    fn add<S: Dense>(a: S::F32s, b: S::F32s) -> S::F32s;

    fn multiply_add<S: Dense>(simd: S, sum: S::F32s, a: S::F32s, b: S::F32s) -> S::F32s;
}

macro_rules! multiply_adds {
    ($($name:ident: $dtype:ident, $sums:ident, $operands:ident, |$simd:tt, $sum:ident, $a:ident, $b:ident| $new:expr
        $(, { $($extra:item)* })?;)*) => {$(
        pub(super) struct $name;

        impl MultiplyAdd for $name {
            const SUMS: DType = DType::$dtype;

            $($($extra)*)?

            #[inline(always)]
            fn add<S: Dense>(a: S::F32s, b: S::F32s) -> S::F32s {
                (a.bitcast::<S::$sums>() + b.bitcast::<S::$sums>()).bitcast()
            }

            #[inline(always)]
            fn multiply_add<S: Dense>($simd: S, sum: S::F32s, a: S::F32s, b: S::F32s) -> S::F32s {
                let $sum: S::$sums = sum.bitcast();
                let ($a, $b): (S::$operands, S::$operands) = (a.bitcast(), b.bitcast());
                $new.bitcast()
            }
        }
    )*};
}

macro_rules! splat_two_words {
    () => {
        #[inline(always)]
        unsafe fn splat<S: Dense>(simd: S, from: *const f32) -> S::F32s {
            // SAFETY: a group is two words here.
            S::F64s::splat(simd, unsafe { from.cast::<f64>().read_unaligned() }).bitcast()
        }
    };
}

multiply_adds! {
    F32: F32, F32s, F32s, |_, sum, a, b| a.mul_add(b, sum);
    F64: F64, F64s, F64s, |_, sum, a, b| a.mul_add(b, sum), { splat_two_words!(); };
    I32: I32, I32s, I32s, |_, sum, a, b| a * b + sum;
    I64: I64, I64s, I64s, |_, sum, a, b| a * b + sum, { splat_two_words!(); };
    I16Pairs: I32, I32s, I32s, |simd, sum, a, b| simd.dot_i16(sum, a, b);
    ByteQuads: I32, I32s, I32s, |simd, sum, a, b| simd.dot_u8_i8(sum, a, b);
    Bf16Pairs: F32, F32s, U32s, |simd, sum, a, b| simd.dot_bf16(sum, a, b);
}

/// The `f32` lanes of a vector.
pub(crate) fn lanes(isa: Isa) -> usize {
    fn of<S: Lanes>(_: S) -> usize {
        S::LANES
    }
    dispatch!(isa, simd => of(simd))
}
