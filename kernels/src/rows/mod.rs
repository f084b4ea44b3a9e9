//! Softmax and normalisation: a few passes over each row while it is in the cache.

mod real;
mod short;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use tensorproof_ir::{DType, OpError, unsupported};

use self::real::{Real, clamp, combine, update, write};
use super::copy;
use crate::operation::{Dims, PostOp, SHORT_ROW};
use crate::runtime::{Workers, with_scratch};
use crate::schedule::{Kernel, Layout, Operand, Schedule};
use crate::simd::fold::fold_lanes;
use crate::simd::*;

#[derive(Clone, Copy, Debug)]
pub(crate) enum RowFunction {
    Softmax,
    LogSoftmax,
    Normalize { centred: bool, epsilon: f64 },
}

/// Applies `function` to each set of elements that differ only along `axes`.
pub(crate) fn bind(
    schedule: &mut Schedule,
    function: RowFunction,
    axes: Range<usize>,
    epilogue: &[PostOp],
    args: &[&Operand],
) -> Result<Operand, OpError> {
    let (dtype, shape) = (args[0].dtype, args[0].shape());
    if !matches!(dtype, DType::F32 | DType::F64) {
        return Err(unsupported!("{function:?} of {dtype}"));
    }
    let mut order: Dims = args[0].layout.order();
    // A row is summed in row-major order, however it lay.
    order.sort_by_key(|axis| axes.contains(axis).then_some(*axis));
    let (across, along) = order.split_at(order.len() - axes.len());
    let stride_along = |arg: &Operand| match arg.layout.permuted(along).coalesced().strides[..] {
        [stride @ (0 | 1)] => Some(stride),
        _ => None,
    };
    let mut operand = vec![copy::arrange(schedule, args[0], &order)];
    for &arg in &args[1..] {
        operand.push(if stride_along(arg).is_some() {
            arg.clone()
        } else {
            copy::arrange(schedule, arg, &order)
        });
    }
    let post_step = |(&post, arg): (&PostOp, &Operand)| {
        let rows = arg.layout.permuted(across).coalesced();
        PostStep { post, rows, is_uniform: stride_along(arg) == Some(0) }
    };
    let epilogue = epilogue.iter().zip(&operand[1..]).map(post_step).collect();
    let (layout, length) = (Layout::dense(shape, &order), shape[axes].iter().product::<usize>());
    let task = length * schedule.items_per_task(layout.count() / length, 2 * length);
    let (isa, offset) = (schedule.config.isa, operand[0].layout.offset);
    let kernel = Rows { isa, function, epilogue, dtype, offset, length, task };
    Ok(schedule.emit(kernel, &operand.iter().collect::<Vec<_>>(), dtype, layout))
}

struct PostStep {
    post: PostOp,
    /// Where the operand of each row starts.
    rows: Layout,
    /// Whether the operand is one number along a row.
    is_uniform: bool,
}

impl PostStep {
    #[inline(always)]
    fn apply<S: Lanes, T: Real>(&self, simd: S, operand: &[T], row_number: usize, row: &mut [T]) {
        let operand = &operand[self.rows.locate(row_number)..];
        let (first, bound) = (operand[0], <T::Vector<S>>::splat(simd, operand[0]));
        match (self.post, self.is_uniform) {
            (PostOp::Add, false) => combine(row, operand, |x, y| x + y),
            (PostOp::Mul, false) => combine(row, operand, |x, y| x * y),
            (PostOp::Add, true) => update(row, |x| x + first),
            (PostOp::Mul, true) => update(row, |x| x * first),
            (PostOp::Centre, _) => unreachable!("only a product sums integers"),
            (PostOp::AtLeast, _) => clamp(
                simd,
                row,
                #[inline(always)]
                |x| x.at_least(bound),
            ),
            (PostOp::AtMost, _) => clamp(
                simd,
                row,
                #[inline(always)]
                |x| x.at_most(bound),
            ),
        }
    }
}

struct Rows {
    isa: Isa,
    function: RowFunction,
    epilogue: Vec<PostStep>,
    dtype: DType,
    offset: usize,
    length: usize,
    /// The elements in a task.
    task: usize,
}

impl Kernel for Rows {
    fn name(&self) -> String {
        match self.function {
            RowFunction::Softmax | RowFunction::LogSoftmax => "softmax",
            RowFunction::Normalize { .. } => "normalize",
        }
        .into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        match self.dtype {
            DType::F32 => self.run_as::<f32>(workers, inputs, cast_slice_mut(output)),
            _ => self.run_as::<f64>(workers, inputs, cast_slice_mut(output)),
        }
        Ok(())
    }
}

/// About this many elements go through each pass together, so that short rows still fill vectors.
const BATCH: usize = 2048;

impl Rows {
    fn is_short(&self) -> bool {
        self.length <= SHORT_ROW && !matches!(self.function, RowFunction::LogSoftmax)
    }

    fn run_as<T: Real>(&self, workers: &Workers, inputs: &[&[u8]], output: &mut [T]) {
        // Short rows lie in lanes, and a ragged end would cost as much as all the rest.
        let multiple = if self.is_short() { 4 * MAX_LANES } else { 1 };
        let batch = self.length * multiple * (BATCH / self.length / multiple).max(1);
        workers.for_each_chunk(output, self.task, |first, output| {
            with_scratch(2 * BATCH, |scratch| {
                for (first, output) in (first..).step_by(batch).zip(output.chunks_mut(batch)) {
                    dispatch!(self.isa, simd => self.run_batch(simd, inputs, first, output, scratch));
                }
            })
        });
    }

    #[inline(always)]
    fn run_batch<S: Lanes, T: Real>(
        &self,
        simd: S,
        inputs: &[&[u8]],
        first: usize,
        output: &mut [T],
        scratch: &mut [T],
    ) {
        let (input, length) =
            (&cast_slice(inputs[0])[self.offset + first..][..output.len()], self.length);
        if self.is_short() {
            return short::apply((simd, self.isa), self.function, input, length, output, scratch);
        }
        if let RowFunction::Normalize { centred, epsilon } = self.function {
            normalize(simd, input, length, centred, T::of(epsilon), output, scratch);
        } else {
            exponentials(simd, input, length, output, scratch);
        }
        for (number, start) in (first / length..).zip((0..input.len()).step_by(length)) {
            match self.function {
                RowFunction::Softmax => {
                    let scale = T::of(1.0) / sum(simd, &output[start..], length, |x| x);
                    update(&mut output[start..][..length], |x| x * scale);
                }
                RowFunction::LogSoftmax => {
                    let top = scratch[BATCH + start / length];
                    let total = log_of_sum(simd, &output[start..], length);
                    write(&input[start..], &mut output[start..][..length], |x| x - top - total);
                }
                RowFunction::Normalize { .. } => {}
            }
            for (step, operand) in self.epilogue.iter().zip(&inputs[1..]) {
                step.apply(simd, cast_slice(operand), number, &mut output[start..][..length]);
            }
        }
    }
}

/// Writes `e^(x - the row's greatest)` times [`Real::LIFT`], and leaves each row's greatest in the
/// second half of `scratch`.
#[inline(always)]
fn exponentials<S: Lanes, T: Real>(
    simd: S,
    input: &[T],
    length: usize,
    output: &mut [T],
    scratch: &mut [T],
) {
    let (shifted, tops) = scratch.split_at_mut(BATCH);
    for (top, start) in tops.iter_mut().zip((0..input.len()).step_by(length)) {
        // A NaN may be skipped here, as it spreads to the whole row through the sum.
        *top = fold_lanes(
            simd,
            (&input[start..], length),
            T::LOWEST,
            |x| x,
            #[inline(always)]
            |a, b| a.at_least(b),
        )
        .reduce_max();
    }
    // A row longer than a batch is alone in it.
    for (input, output) in input.chunks(BATCH).zip(output.chunks_mut(BATCH)) {
        for ((row, shifted), &top) in
            input.chunks(length).zip(shifted.chunks_mut(length)).zip(&*tops)
        {
            write(row, shifted, |x| x - top);
        }
        T::exp_lifted(simd, shifted, output);
    }
}

/// The logarithm of the sum of a row of [`exponentials`].
#[inline(always)]
fn log_of_sum<S: Lanes, T: Real>(simd: S, row: &[T], length: usize) -> T {
    let total = sum(simd, row, length, |x| x) / T::LIFT;
    if total < T::of(2.0) {
        // The greatest term is 1, and adding it would round away the others' digits.
        let zero = <T::Vector<S>>::splat(simd, T::of(0.0));
        let others = sum(
            simd,
            row,
            length,
            #[inline(always)]
            |x| x.simd_lt(zero + T::LIFT).select(x, zero),
        );
        return (others / T::LIFT).ln_1p();
    }
    total.ln()
}

/// The means come first, all together, so that one row's sums do not hold up the next row.
#[inline(always)]
fn normalize<S: Lanes, T: Real>(
    simd: S,
    input: &[T],
    length: usize,
    centred: bool,
    epsilon: T,
    output: &mut [T],
    means: &mut [T],
) {
    let (count, starts) = (T::of(length as f64), (0..input.len()).step_by(length));
    for (mean, start) in means.iter_mut().zip(starts.clone()) {
        *mean =
            if centred { sum(simd, &input[start..], length, |x| x) / count } else { T::of(0.0) };
    }
    for (&mean, start) in means.iter().zip(starts) {
        let squares = sum(
            simd,
            &input[start..],
            length,
            #[inline(always)]
            |x| (x - mean) * (x - mean),
        );
        let scale = T::of(1.0) / (squares / count + epsilon).sqrt();
        write(&input[start..], &mut output[start..][..length], |x| (x - mean) * scale);
    }
}

/// Sums `term` of the first `length` elements, in pieces, which keeps the rounding error small.
#[inline(always)]
fn sum<S: Lanes, T: Real>(
    simd: S,
    row: &[T],
    length: usize,
    term: impl Fn(T::Vector<S>) -> T::Vector<S> + Copy,
) -> T {
    /// Each lane then adds up a few hundred terms.
    const PIECE: usize = 8192;
    let mut total = T::of(0.0);
    for start in (0..length).step_by(PIECE) {
        let piece = (&row[start..], PIECE.min(length - start));
        total += fold_lanes(
            simd,
            piece,
            T::of(0.0),
            term,
            #[inline(always)]
            |a, b| a + b,
        )
        .reduce_sum();
    }
    total
}
