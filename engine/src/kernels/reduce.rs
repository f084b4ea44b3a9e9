//! Sums, products and extremes along axes.
//!
//! Each step reduces the middle axis of `[outer, length, inner]`. The order of the operations
//! depends on those sizes alone, not on the threads.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use itertools::Itertools;
use tensorproof_ir::{OpError, unsupported};

use super::copy;
use super::fold::{Fold, with_fold};
use crate::program::{Dims, Reduction};
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Placed, Request, Schedule};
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
        let [outer, inner] =
            [&sizes[..axis], &sizes[axis + 1..]].map(|run| run.iter().product::<usize>());
        let length = sizes[axis];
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
