//! Sums, products and extremes along axes.
//!
//! The order of a float sum or product depends on the shape and the axes alone: not on the layout,
//! the threads or the instruction set.
//!
//! 1. Neighbouring axes that are reduced form a run. The longest run goes first, each in a step of
//!    its own that reduces the middle axis of `[outer, length, inner]`.
//! 2. A long run is cut into equal segments, whose results are reduced by a further step.
//! 3. Term `i` of a segment is added to accumulator `i` modulo [`accumulators`]. Then the second
//!    half of those is added to the first until 16 bytes are left, and last neighbours are added.
//!    That is how a vector's lanes are summed on every CPU.
//!
//! That order suits vectors along the terms, where each lane is an accumulator, and vectors across
//! the columns, where each accumulator is a row.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use itertools::Itertools;
use tensorproof_ir::{OpError, unsupported};

use super::copy;
use super::fold::{Fold, SHORT, with_fold};
use crate::operation::{Dims, Reduction};
use crate::runtime::{Workers, with_scratch};
use crate::schedule::{Kernel, Layout, Operand, Request, Schedule, row_major_order};
use crate::simd::*;

/// The most terms in a segment. That lets threads share one sum, and keeps its rounding error small.
const SEGMENT: usize = 16384;
/// Threads cannot share out a few columns, so a few sums have shorter segments, down to this.
const SHORTEST_SEGMENT: usize = 1024;
/// Up to this many columns, a row for each of 32 accumulators fits the partial results.
const NARROW: usize = PENDING * WIDEST / 32;
/// The columns that are folded at once. Their few rows of partial results fit the first-level cache.
const WIDEST: usize = 1024;
/// The rows of partial results that 32 accumulators need when they are folded as they come.
const PENDING: usize = 6;

/// Some neighbouring axes in memory.
struct Run {
    size: usize,
    /// The first of them, if they are still to be reduced.
    reduced: Option<usize>,
}

/// The order of axes to work in, and its runs. The operand is copied only if a run of a sum that
/// rounds does not lie in row-major order.
fn runs(layout: &Layout, axes: &[usize], rounds: bool) -> (Dims, Vec<Run>) {
    let moving = |order: &Dims| -> Dims {
        order.iter().copied().filter(|&axis| layout.shape[axis] != 1).collect()
    };
    let are_reduced = |a: &usize, b: &usize| axes.contains(a) && axes.contains(b);
    let (mut order, rows) = (layout.order(), row_major_order(layout.shape.len()));
    let (in_memory, summed) = (moving(&order), moving(if rounds { &rows } else { &order }));
    let mut summed_runs = summed.chunk_by(are_reduced);
    if !summed_runs.all(|run| in_memory.windows(run.len()).contains(run)) {
        order = rows;
    }
    let continues =
        |&a: &usize, &b: &usize| are_reduced(&a, &b) && summed.windows(2).contains(&[a, b][..]);
    let run = |run: &[usize]| Run {
        size: run.iter().map(|&axis| layout.shape[axis]).product(),
        reduced: Some(run[0]).filter(|first| axes.contains(first)),
    };
    let runs = moving(&order).chunk_by(continues).map(run).collect();
    (order, runs)
}

pub(crate) fn bind(
    schedule: &mut Schedule,
    mut reduction: Reduction,
    axes: &[usize],
    arg: &Operand,
    request: Request,
) -> Result<Operand, OpError> {
    let rounds = arg.dtype.is_float() && !matches!(reduction, Reduction::Min | Reduction::Max);
    let (order, mut runs) = runs(&arg.layout, axes, rounds);
    let mut value = copy::arrange(schedule, arg, &order);
    if arg.layout.count() == 0 {
        let results = Run { size: request.shape.iter().product(), reduced: None };
        runs = vec![results, Run { size: 0, reduced: Some(0) }];
    }
    // The longest run goes first, since it leaves the least for later steps.
    while let Some((.., at)) =
        runs.iter().zip(0usize..).filter_map(|(run, at)| Some((run.size, run.reduced?, at))).max()
    {
        let [outer, inner] = [&runs[..at], &runs[at + 1..]]
            .map(|runs| runs.iter().map(|run| run.size).product::<usize>());
        let length = runs[at].size;
        let function = with_fold!(reduction, arg.dtype, Step::run)
            .ok_or_else(|| unsupported!("{reduction:?} of {}", arg.dtype))?;
        let longest = match outer * inner {
            sums @ ..=NARROW => (SEGMENT / sums).max(SHORTEST_SEGMENT),
            _ => SEGMENT,
        };
        let segments = length.div_ceil(longest).max(1);
        let (segment, results) = (length.div_ceil(segments), outer * segments * inner);
        let mut task = schedule.items_per_task(results, segment.div_ceil(2));
        // Narrow columns are folded as whole rows, and a sliver of wide ones wastes cache lines.
        let sliver = inner
            .div_ceil(schedule.config.threads.max(1))
            .min(WIDEST / 2)
            .next_multiple_of(4 * MAX_LANES);
        task = task.next_multiple_of(if inner <= NARROW { inner } else { sliver });
        let step = Step {
            isa: schedule.config.isa,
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
        runs[at] = Run { size: segments, reduced: runs[at].reduced.filter(|_| segments > 1) };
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

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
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
            |first, output| with_scratch(PENDING * WIDEST, |partial| {
                dispatch!(self.isa, simd => self.run_task::<_, T, F>(simd, input, first, output, partial))
            }),
        );
    }

    #[inline(always)]
    fn run_task<S: Lanes, T: Pod, F: Fold<T>>(
        &self,
        simd: S,
        input: &[T],
        mut first: usize,
        mut output: &mut [T],
        partial: &mut [T],
    ) {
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
                ..=NARROW => fold_narrow_columns::<T, F>(rows, results, partial),
                _ => fold_columns::<T, F>(&rows[column..], inner, results, partial),
            }
            (first, output) = (first + results.len(), rest);
        }
    }
}

/// How many accumulators share `terms` terms: the lanes of two vectors of 64 bytes. Those that would
/// get no term are left out, since they hold the identity.
#[inline(always)]
fn accumulators<T>(terms: usize) -> usize {
    if terms < SHORT { 1 } else { terms.next_power_of_two().min(128 / size_of::<T>().max(4)) }
}

/// Folds the first columns of a matrix whose rows start `stride` apart. One accumulator is finished
/// after another, in the order in which halving will meet them, so that few are held at once.
#[inline(always)]
fn fold_columns<T: Copy, F: Fold<T>>(
    matrix: &[T],
    stride: usize,
    results: &mut [T],
    partial: &mut [T],
) {
    let (len, rows) = (results.len(), matrix.len().div_ceil(stride));
    let count = if F::ROUNDS { accumulators::<T>(rows) } else { 1 };
    if count == 1 {
        return accumulate::<T, F>(matrix, stride, results);
    }
    let mut held = 0;
    for turn in 0..count {
        let mut first = turn.reverse_bits() >> (usize::BITS - count.ilog2());
        if size_of::<T>() == 4 {
            // The last four are added to their neighbours.
            first = first & !3 | [0, 2, 1, 3][first & 3];
        }
        let own = matrix.get(first * stride..).unwrap_or_default();
        accumulate::<T, F>(own, count * stride, &mut partial[held * len..][..len]);
        held += 1;
        for _ in 0..turn.trailing_ones() {
            held -= 1;
            fold_within::<T, F>(partial, (held - 1) * len, held * len, len);
        }
    }
    results.copy_from_slice(&partial[..len]);
}

/// Folds all the columns of a narrow matrix. The accumulators' rows lie side by side,
/// and so count as one long row.
#[inline(always)]
fn fold_narrow_columns<T: Copy, F: Fold<T>>(matrix: &[T], results: &mut [T], partial: &mut [T]) {
    let inner = results.len();
    let partial = &mut partial[..accumulators::<T>(matrix.len() / inner) * inner];
    accumulate::<T, F>(matrix, partial.len(), partial);
    let mut count = partial.len() / inner;
    while count > 1 {
        if count == 4 && size_of::<T>() == 4 {
            for (to, from) in [(0, 1), (2, 3), (0, 2)] {
                fold_within::<T, F>(partial, to * inner, from * inner, inner);
            }
            break;
        }
        count /= 2;
        fold_within::<T, F>(partial, 0, count * inner, count * inner);
    }
    results.copy_from_slice(&partial[..inner]);
}

/// Combines the `len` partial results from `to` on with the later ones from `from` on.
#[inline(always)]
fn fold_within<T: Copy, F: Fold<T>>(partial: &mut [T], to: usize, from: usize, len: usize) {
    let (front, back) = partial.split_at_mut(from);
    for (result, &other) in front[to..][..len].iter_mut().zip(&*back) {
        *result = F::combine(*result, other);
    }
}

/// Folds the start of each row of `matrix` into `results`, strictly in order. The rows start
/// `stride` apart, and the last may be cut short.
#[inline(always)]
fn accumulate<T: Copy, F: Fold<T>>(matrix: &[T], stride: usize, results: &mut [T]) {
    let (len, add) = (results.len(), |sum, x| F::combine(sum, F::term(x)));
    let (first, mut rest) = matrix.split_at(stride.min(matrix.len()));
    for (result, &x) in results.iter_mut().zip(first) {
        *result = F::term(x);
    }
    results[len.min(first.len())..].fill(F::IDENTITY);
    // Four rows share each load and store of the results.
    while rest.len() >= 3 * stride + len {
        let row = |index: usize| &rest[index * stride..][..len];
        let (a, b, c, d) = (row(0), row(1), row(2), row(3));
        for (at, result) in results.iter_mut().enumerate() {
            *result = add(add(add(add(*result, a[at]), b[at]), c[at]), d[at]);
        }
        rest = rest.get(4 * stride..).unwrap_or_default();
    }
    for row in rest.chunks(stride) {
        for (result, &x) in results.iter_mut().zip(row) {
            *result = add(*result, x);
        }
    }
}
