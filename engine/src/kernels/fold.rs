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
            $($(($crate::program::Reduction::$fold, $(tensorproof_ir::DType::$name)|+) => {
                Some($owner::$function::<$type, $crate::kernels::fold::$fold> as Function)
            })*)*
            _ => None,
        }
    };
}
pub(super) use with_fold;

/// An associative way of combining elements.
pub(super) trait Fold<T: Copy> {
    const IDENTITY: T;
    /// The result for no elements.
    const EMPTY: T = Self::IDENTITY;

    fn combine(a: T, b: T) -> T;

    /// What an element contributes.
    #[inline(always)]
    fn term(x: T) -> T {
        x
    }

    /// Folds the first `len` elements of `row`.
    #[inline(always)]
    fn row<S: Lanes>(_: S, row: &[T], len: usize) -> T {
        in_order::<T, Self>(&row[..len])
    }
}

pub(super) struct Sum;
pub(super) struct SumOfSquares;
pub(super) struct SumOfMagnitudes;
pub(super) struct Product;
pub(super) struct Min;
pub(super) struct Max;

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
    (|$x:ident| $term:expr, |$a:ident, $b:ident| $combine:expr, |$lanes:ident| $finish:expr) => {
        #[inline(always)]
        fn term($x: T) -> T {
            $term
        }

        #[inline(always)]
        fn row<S: Lanes>(simd: S, row: &[T], len: usize) -> T {
            if len < 8 {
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
            $finish
        }
    };
}

/// `value`, or NaN if `other` is. Setting bits keeps it off the slower path through a blend.
macro_rules! or_nan {
    ($value:expr, $other:ident) => {
        T::from_bits($value.to_bits() | if $other.is_nan() { !0 } else { 0 })
    };
}

// Starting from +0 would turn a sum of negative zeros positive.
fold! { Sum, [f32 f64], -0.0, |a, b| a + b,
    const EMPTY: T = 0.0;
    on_vectors!(|x| x, |a, b| a + b, |lanes| lanes.reduce_sum());
}
fold! { SumOfSquares, [f32], 0.0, |a, b| a + b,
    on_vectors!(|x| x * x, |a, b| a + b, |lanes| lanes.reduce_sum());
}
fold! { SumOfMagnitudes, [f32], 0.0, |a, b| a + b,
    on_vectors!(|x| x.abs(), |a, b| a + b, |lanes| lanes.reduce_sum());
}
fold! { Product, [f32 f64], 1.0, |a, b| a * b,
    on_vectors!(|x| x, |a, b| a * b, |lanes| lanes.reduce_product());
}
fold! { Min, [f32 f64], T::INFINITY, |a, b| or_nan!(if b < a { b } else { a }, b),
    on_vectors!(|x| x, |a, b| a.minimum(b), |lanes| if lanes.is_nan().any_true() { T::NAN } else { lanes.reduce_min() });
}
fold! { Max, [f32 f64], T::NEG_INFINITY, |a, b| or_nan!(if b > a { b } else { a }, b),
    on_vectors!(|x| x, |a, b| a.maximum(b), |lanes| if lanes.is_nan().any_true() { T::NAN } else { lanes.reduce_max() });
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
