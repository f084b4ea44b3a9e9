//! The ways of combining elements, which reductions, scans, scatters and rankings share.

use crate::simd::fold::fold_lanes;
use crate::simd::*;

/// `with_fold!(reduction, dtype, function)` is `function::<T, F>` for that type and [`Fold`], as
/// the caller's `Function`, if they go together.
macro_rules! with_fold {
    ($reduction:expr, $dtype:expr, $owner:ident::$function:ident) => {
        with_fold! { @ $reduction, $dtype, $owner, $function,
            Sum: F32 => f32, F64 => f64, I32 | U32 => u32, I64 | U64 => u64;
            SumOfSquares: F32 => f32;
            SumOfMagnitudes: F32 => f32;
            Product: F32 => f32, F64 => f64, I32 | U32 => u32, I64 | U64 => u64;
            Min: F32 => f32, F64 => f64, I32 => i32, U32 => u32, I64 => i64, U64 => u64, U8 => u8;
            Max: F32 => f32, F64 => f64, I32 => i32, U32 => u32, I64 => i64, U64 => u64, U8 => u8;
        }
    };
    (@ $reduction:expr, $dtype:expr, $owner:ident, $function:ident,
        $($fold:ident: $($($name:ident)|+ => $type:ty),*;)*) => {
        match ($reduction, $dtype) {
            $($(($crate::operation::Reduction::$fold, $(tensorproof_ir::DType::$name)|+) => {
                Some($owner::$function::<$type, $crate::fold::$fold> as Function)
            })*)*
            _ => None,
        }
    };
}
pub(crate) use with_fold;

/// Rows shorter than this are folded one element after another, as vectors would be mostly empty.
pub(crate) const SHORT: usize = 8;

/// A commutative way of combining elements, which is associative but for rounding.
pub(crate) trait Fold<T: Copy> {
    const IDENTITY: T;
    /// The result for no elements.
    const EMPTY: T = Self::IDENTITY;

    /// Whether rounding makes the result depend on the order of the elements.
    const ROUNDS: bool = false;

    fn combine(a: T, b: T) -> T;

    /// What an element contributes.
    #[inline(always)]
    fn term(x: T) -> T {
        x
    }

    /// Folds the first `len` elements of `row`, in [the order of every sum](mod@crate::reduce).
    #[inline(always)]
    fn row<S: Lanes>(_: S, row: &[T], len: usize) -> T {
        in_order::<T, Self>(&row[..len])
    }
}

pub(crate) struct Sum;
pub(crate) struct SumOfSquares;
pub(crate) struct SumOfMagnitudes;
pub(crate) struct Product;
pub(crate) struct Min;
pub(crate) struct Max;

/// Implements [`Fold`] for each listed type, which the items call `T`.
macro_rules! fold {
    ($fold:ident, [$($type:ident)*], $items:tt) => {
        $(const _: () = {
            type T = $type;
            impl Fold<T> for $fold $items
        };)*
    };
    ($fold:ident, $types:tt, $identity:expr, |$a:ident, $b:ident| $combine:expr $(, $($extra:tt)*)?) => {
        fold!($fold, $types, {
            const IDENTITY: T = $identity;
            $($($extra)*)?

            #[inline(always)]
            fn combine($a: T, $b: T) -> T {
                $combine
            }
        });
    };
}

/// The [`Fold::term`] and [`Fold::row`] of a float fold, from its operations on vectors.
macro_rules! on_vectors {
    (|$x:ident| $term:expr, |$a:ident, $b:ident| $combine:expr, |$lanes:ident, $row:pat_param| $finish:expr) => {
        #[inline(always)]
        fn term($x: T) -> T {
            $term
        }

        #[inline(always)]
        fn row<S: Lanes>(simd: S, row: &[T], len: usize) -> T {
            if len < SHORT {
                return in_order::<T, Self>(&row[..len]);
            }
            let $lanes = fold_lanes(
                simd,
                (row, len),
                Self::IDENTITY,
                #[inline(always)]
                |$x| $term,
                #[inline(always)]
                |$a, $b| $combine,
            );
            let $row = &row[..len];
            $finish
        }
    };
}

/// The bits that either candidate for a maximum has, with the sign only if both have it.
macro_rules! greater_bits {
    ($first:expr, $second:expr) => {{
        let (first, second) = ($first.to_bits(), $second.to_bits());
        (first | second) ^ ((first ^ second) & (-0.0 as T).to_bits())
    }};
}

/// The `extreme` of `lanes`, or NaN if one is. If it is zero, it is the `winning` one if `row` has that.
macro_rules! extreme {
    ($lanes:ident, $extreme:expr, $row:ident, $winning:expr) => {{
        let (extreme, winning): (T, T) = ($extreme, $winning);
        match extreme {
            _ if $lanes.is_nan().any_true() => T::NAN,
            0.0 if $row.iter().any(|x| x.to_bits() == winning.to_bits()) => winning,
            _ => extreme,
        }
    }};
}

// Starting from +0 would turn a sum of negative zeros positive.
fold! { Sum, [f32 f64], -0.0, |a, b| a + b,
    const EMPTY: T = 0.0;
    on_vectors!(|x| x, |a, b| a + b, |lanes, _| lanes.reduce_sum());
    const ROUNDS: bool = true;
}
fold! { SumOfSquares, [f32], 0.0, |a, b| a + b,
    on_vectors!(|x| x * x, |a, b| a + b, |lanes, _| lanes.reduce_sum());
    const ROUNDS: bool = true;
}
fold! { SumOfMagnitudes, [f32], 0.0, |a, b| a + b,
    on_vectors!(|x| x.abs(), |a, b| a + b, |lanes, _| lanes.reduce_sum());
    const ROUNDS: bool = true;
}
fold! { Product, [f32 f64], 1.0, |a, b| a * b,
    on_vectors!(|x| x, |a, b| a * b, |lanes, _| lanes.reduce_product());
    const ROUNDS: bool = true;
}
// Which of two zeros or of a NaN and a number the CPU picks depends on their order, so each pair is
// taken both ways and the bits are joined. That keeps a NaN, and makes -0 less than +0.
fold! { Min, [f32 f64], T::INFINITY,
    |a, b| T::from_bits(if b < a { b } else { a }.to_bits() | if a < b { a } else { b }.to_bits()),
    on_vectors!(|x| x, |a, b| a.minimum(b), |lanes, row| extreme!(lanes, lanes.reduce_min(), row, -0.0));
}
fold! { Max, [f32 f64], T::NEG_INFINITY,
    |a, b| T::from_bits(greater_bits!(if b > a { b } else { a }, if a > b { a } else { b })),
    on_vectors!(|x| x, |a, b| a.maximum(b), |lanes, row| extreme!(lanes, lanes.reduce_max(), row, 0.0));
}
fold!(Sum, [u32 u64], 0, |a, b| a.wrapping_add(b));
fold!(Product, [u32 u64], 1, |a, b| a.wrapping_mul(b));
fold!(Min, [i32 u32 i64 u64 u8], T::MAX, |a, b| a.min(b));
fold!(Max, [i32 u32 i64 u64 u8], T::MIN, |a, b| a.max(b));

#[inline(always)]
fn in_order<T: Copy, F: Fold<T> + ?Sized>(row: &[T]) -> T {
    let mut result = F::IDENTITY;
    for &x in row {
        result = F::combine(result, F::term(x));
    }
    result
}
