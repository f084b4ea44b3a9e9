//! Sums, products and extremes along axes.
//!
//! Each step reduces the middle axis of `[outer, length, inner]`. The order of the operations
//! depends on those sizes alone, not on the threads.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use itertools::Itertools;
use tensorproof_ir::{OpError, unsupported};

use super::copy;
use crate::program::{Dims, Reduction};
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Placed, Request, Schedule};
use crate::simd::fold::fold_lanes;
use crate::simd::*;

/// Long axes are reduced in segments of about this many elements, and the segments' results by a
/// further step. That lets threads share one sum, and keeps its rounding error small.
const SEGMENT: usize = 16384;
/// The fewest rows in a segment, so that its results are few beside its input.
const FEWEST_ROWS: usize = 256;
/// Fewer columns than this would leave vectors half empty.
const NARROW: usize = 32;

pub(crate) fn plan(
    schedule: &mut Schedule,
    mut reduction: Reduction,
    axes: &[usize],
    arg: &Placed,
    request: Request,
) -> Result<Placed, OpError> {
    let order = arg.layout.order();
    let mut value = copy::arrange(schedule, arg, &order);
    let in_memory =
        order.iter().map(|axis| (axes.contains(axis), arg.shape()[*axis])).filter(|run| run.1 != 1);
    let (mut reduced, mut sizes): (Vec<bool>, Dims) = in_memory
        .coalesce(|a, b| if a.0 == b.0 { Ok((a.0, a.1 * b.1)) } else { Err((a, b)) })
        .unzip();

    if arg.layout.count() == 0 {
        (reduced, sizes) =
            (vec![false, true], [request.shape.iter().product(), 0].into_iter().collect());
    }

    // The longest axis goes first, since it leaves the least for later steps.
    while let Some(axis) =
        (0..sizes.len()).filter(|&axis| reduced[axis]).max_by_key(|&axis| sizes[axis])
    {
        let (outer, length, inner) = (
            sizes[..axis].iter().product::<usize>(),
            sizes[axis],
            sizes[axis + 1..].iter().product::<usize>(),
        );
        let function = with_fold!(reduction, arg.dtype, Step::run)
            .ok_or_else(|| unsupported!("{reduction:?} of {}", arg.dtype))?;
        let segments = length.div_ceil((SEGMENT / inner).max(FEWEST_ROWS)).max(1);
        let (segment, results) = (length.div_ceil(segments), outer * segments * inner);
        let mut task = schedule.items_per_task(results, segment.div_ceil(2));
        // Narrow columns are folded as whole rows, and a sliver of wide ones wastes cache lines.
        task = task.next_multiple_of(if inner < NARROW { inner } else { NARROW });
        let step = Step {
            isa: schedule.options.isa,
            offset: value.layout.offset,
            length,
            inner,
            segment,
            segments,
            task,
        };
        value = schedule.emit(
            Reduce { reduction, function, step },
            &[&value],
            arg.dtype,
            Layout::row_major(&[results]),
        );
        (sizes[axis], reduced[axis]) = (segments, segments > 1);
        if matches!(reduction, Reduction::SumOfSquares | Reduction::SumOfMagnitudes) {
            reduction = Reduction::Sum;
        }
    }
    Ok(value.with_layout(Layout {
        offset: value.layout.offset,
        ..Layout::dense(request.shape, &order)
    }))
}

type Function = fn(&Step, &Workers, &[u8], &mut [u8]);

/// `with_fold!(reduction, dtype, function)` is `function::<T, F>` for that type and [`Fold`], if
/// they go together.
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
                Some($owner::$function::<$type, $crate::kernels::reduce::$fold> as Function)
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

struct Reduce {
    reduction: Reduction,
    function: Function,
    step: Step,
}

impl Kernel for Reduce {
    fn name(&self) -> String {
        let direction = if self.step.inner == 1 { "rows" } else { "columns" };
        format!("{:?} of {direction}", self.reduction).to_lowercase()
    }

    fn run(&self, workers: &Workers, inputs: &[&[u8]], output: &mut [u8]) -> Result<(), OpError> {
        (self.function)(&self.step, workers, inputs[0], output);
        Ok(())
    }
}

/// From `[outer, length, inner]` to `[outer, segments, inner]`.
struct Step {
    isa: Isa,
    offset: usize,
    length: usize,
    inner: usize,
    segment: usize,
    segments: usize,
    /// The results that one task computes.
    task: usize,
}

impl Step {
    fn run<T: Pod + Send + Sync, F: Fold<T>>(
        &self,
        workers: &Workers,
        input: &[u8],
        output: &mut [u8],
    ) {
        let output: &mut [T] = cast_slice_mut(output);
        if self.length == 0 {
            return output.fill(F::EMPTY);
        }
        let input = &cast_slice(input)[self.offset..];
        workers.for_each_chunk(
            output,
            self.task,
            |first, output| dispatch!(self.isa, simd => self.run_task::<_, T, F>(simd, input, first, output)),
        );
    }

    #[inline(always)]
    fn run_task<S: Lanes, T: Copy, F: Fold<T>>(
        &self,
        simd: S,
        input: &[T],
        mut first: usize,
        mut output: &mut [T],
    ) {
        /// Keeps the running results in the first-level cache.
        const WIDEST: usize = 2048;
        let Step { length, inner, segment, segments, .. } = *self;
        if inner == 1 && segments == 1 {
            for (number, result) in output.iter_mut().enumerate() {
                *result = F::row(simd, &input[(first + number) * length..], length);
            }
            return;
        }
        while !output.is_empty() {
            let (matrix, column) = (first / inner, first % inner);
            let (outer, top) = (matrix / segments, (matrix % segments * segment).min(length));
            let rows =
                &input[(outer * length + top) * inner..][..segment.min(length - top) * inner];
            let (results, rest) =
                output.split_at_mut((inner - column).min(output.len()).min(WIDEST));
            match inner {
                1 => results[0] = F::row(simd, rows, rows.len()),
                ..NARROW => fold_narrow_columns::<T, F>(rows, results),
                _ => fold_columns::<T, F>(rows, inner, column, results, F::term),
            }
            (first, output) = (first + results.len(), rest);
        }
    }
}

/// Folds the columns from `column` on of a matrix whose rows are `stride` long. The last may be
/// cut short.
#[inline(always)]
fn fold_columns<T: Copy, F: Fold<T>>(
    matrix: &[T],
    stride: usize,
    column: usize,
    results: &mut [T],
    term: impl Fn(T) -> T,
) {
    let len = results.len();
    results.fill(F::IDENTITY);
    let mut fours = matrix.chunks_exact(4 * stride);
    for four in fours.by_ref() {
        let row = |index: usize| &four[index * stride + column..][..len];
        let (a, b, c, d) = (row(0), row(1), row(2), row(3));
        for (index, result) in results.iter_mut().enumerate() {
            let join = F::combine;
            *result = join(
                *result,
                join(join(term(a[index]), term(b[index])), join(term(c[index]), term(d[index]))),
            );
        }
    }
    for row in fours.remainder().chunks(stride) {
        for (result, &x) in results.iter_mut().zip(&row[column..]) {
            *result = F::combine(*result, term(x));
        }
    }
}

/// Folds all the columns of a matrix too narrow for vectors, by taking several rows as one.
#[inline(always)]
fn fold_narrow_columns<T: Copy, F: Fold<T>>(matrix: &[T], results: &mut [T]) {
    let mut partial = [F::IDENTITY; 8 * NARROW];
    let inner = results.len();
    let stride = (partial.len() / (8 * inner)) * 8 * inner;
    if matrix.len() < 2 * stride {
        return fold_columns::<T, F>(matrix, inner, 0, results, F::term);
    }
    fold_columns::<T, F>(matrix, stride, 0, &mut partial[..stride], F::term);
    fold_columns::<T, F>(&partial[..stride], inner, 0, results, |x| x);
}
