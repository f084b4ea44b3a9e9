//! Softmax and normalisation: a few passes over each row while it is in the cache.

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tensorproof_ir::{DType, OpError, unsupported};

use super::copy;
use super::reduce::{Fold, Sum, fold_row};
use crate::program::Dims;
use crate::runtime::{Workers, with_scratch};
use crate::schedule::{Kernel, Layout, Placed, Schedule};
use crate::simd::math::{self, double};
use crate::simd::*;

#[derive(Clone, Copy, Debug)]
pub(crate) enum RowFunction {
    Softmax,
    LogSoftmax,
    Normalize { centred: bool, epsilon: f64 },
}

/// Applies `function` to each set of elements that differ only along `axes`.
pub(crate) fn plan(
    schedule: &mut Schedule,
    function: RowFunction,
    axes: std::ops::Range<usize>,
    arg: &Placed,
) -> Result<Placed, OpError> {
    if !matches!(arg.dtype, DType::F32 | DType::F64) {
        return Err(unsupported!("{function:?} of {}", arg.dtype));
    }
    let mut order: Dims = arg.layout.order();
    order.sort_by_key(|axis| axes.contains(axis));
    let arg = copy::arrange(schedule, arg, &order);
    let length: usize = arg.shape()[axes].iter().product();
    let task = length * schedule.items_per_task(arg.layout.count() / length, 4 * length);
    let kernel = Rows {
        isa: schedule.options.isa,
        function,
        dtype: arg.dtype,
        offset: arg.layout.offset,
        length,
        task,
    };
    Ok(schedule.emit(kernel, &[&arg], arg.dtype, Layout::dense(arg.shape(), &order)))
}

struct Rows {
    isa: Isa,
    function: RowFunction,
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

    fn run(&self, workers: &Workers, inputs: &[&[u8]], output: &mut [u8]) -> Result<(), OpError> {
        match self.dtype {
            DType::F32 => {
                self.run_as::<f32>(workers, cast_slice(inputs[0]), cast_slice_mut(output))
            }
            _ => self.run_as::<f64>(workers, cast_slice(inputs[0]), cast_slice_mut(output)),
        }
        Ok(())
    }
}

/// About this many elements go through each pass together, so that short rows still fill vectors.
const BATCH: usize = 2048;

impl Rows {
    fn run_as<T: Real>(&self, workers: &Workers, input: &[T], output: &mut [T])
    where
        Sum: Fold<T>,
    {
        let length = self.length;
        let batch = length * (BATCH / length).max(1);
        workers.for_each_chunk(output, self.task, |first, output| {
            with_scratch(BATCH, |scratch| {
                for (input, output) in input[self.offset + first..].chunks(batch).zip(output.chunks_mut(batch)) {
                    let input = &input[..output.len()];
                    dispatch!(self.isa, simd => match self.function {
                        RowFunction::Softmax => softmax(simd, input, length, output, scratch),
                        RowFunction::LogSoftmax => log_softmax(simd, input, length, output, scratch),
                        RowFunction::Normalize { centred, epsilon } => normalize(input, length, centred, T::from(epsilon), output),
                    })
                }
            })
        });
    }
}

/// Writes `e^(x - the row's greatest)` times [`Real::LIFT`].
#[inline(always)]
fn exponentials<S: Lanes, T: Real>(
    simd: S,
    input: &[T],
    length: usize,
    output: &mut [T],
    scratch: &mut [T],
) {
    if length > BATCH {
        let top = fold_row::<T, Greatest>(input, |x| x);
        for (input, output) in input.chunks(BATCH).zip(output.chunks_mut(BATCH)) {
            write(input, scratch, |x| x - top);
            T::exp_lifted(simd, scratch, output);
        }
        return;
    }
    for (row, shifted) in input.chunks_exact(length).zip(scratch.chunks_exact_mut(length)) {
        let top = fold_row::<T, Greatest>(row, |x| x);
        write(row, shifted, |x| x - top);
    }
    T::exp_lifted(simd, scratch, output);
}

#[inline(always)]
fn softmax<S: Lanes, T: Real>(
    simd: S,
    input: &[T],
    length: usize,
    output: &mut [T],
    scratch: &mut [T],
) where
    Sum: Fold<T>,
{
    exponentials(simd, input, length, output, scratch);
    for row in output.chunks_exact_mut(length) {
        let scale = T::from(1.0) / sum(row, |x| x);
        for x in row {
            *x = *x * scale;
        }
    }
}

#[inline(always)]
fn log_softmax<S: Lanes, T: Real>(
    simd: S,
    input: &[T],
    length: usize,
    output: &mut [T],
    scratch: &mut [T],
) where
    Sum: Fold<T>,
{
    exponentials(simd, input, length, output, scratch);
    for (row, output) in input.chunks_exact(length).zip(output.chunks_exact_mut(length)) {
        let (top, total) =
            (fold_row::<T, Greatest>(row, |x| x), (sum(output, |x| x) / T::LIFT).ln());
        write(row, output, |x| x - top - total);
    }
}

#[inline(always)]
fn normalize<T: Real>(input: &[T], length: usize, centred: bool, epsilon: T, output: &mut [T])
where
    Sum: Fold<T>,
{
    let count = T::from(length as f64);
    for (row, output) in input.chunks_exact(length).zip(output.chunks_exact_mut(length)) {
        let mean = if centred { sum(row, |x| x) / count } else { T::from(0.0) };
        let variance = sum(row, |x| (x - mean) * (x - mean)) / count;
        let scale = T::from(1.0) / (variance + epsilon).sqrt();
        write(row, output, |x| (x - mean) * scale);
    }
}

/// Sums a long row in pieces, which keeps the rounding error small.
#[inline(always)]
fn sum<T: Real>(row: &[T], term: impl Fn(T) -> T) -> T
where
    Sum: Fold<T>,
{
    let mut total = Sum::IDENTITY;
    for piece in row.chunks(4 * BATCH) {
        total = total + fold_row::<T, Sum>(piece, &term);
    }
    total
}

#[inline(always)]
fn write<T: Copy>(from: &[T], to: &mut [T], f: impl Fn(T) -> T) {
    for (result, &x) in to.iter_mut().zip(from) {
        *result = f(x);
    }
}

/// A maximum that skips NaN, which spreads to the whole row through the sum anyway.
struct Greatest;

impl<T: Real> Fold<T> for Greatest {
    const IDENTITY: T = T::LOWEST;

    #[inline(always)]
    fn combine(a: T, b: T) -> T {
        if b > a { b } else { a }
    }
}

trait Real:
    Pod
    + Send
    + Sync
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    const LOWEST: Self;
    /// The factor on the results of [`Real::exp_lifted`].
    const LIFT: Self;

    fn from(x: f64) -> Self;
    fn sqrt(self) -> Self;
    fn ln(self) -> Self;
    fn exp_lifted<S: Lanes>(simd: S, from: &[Self], to: &mut [Self]);
}

macro_rules! real {
    ($type:ident, $lift:expr, $ln:path, $exp:expr) => {
        impl Real for $type {
            const LOWEST: Self = $type::NEG_INFINITY;
            const LIFT: Self = $lift;

            #[inline(always)]
            fn from(x: f64) -> Self {
                x as _
            }

            #[inline(always)]
            fn sqrt(self) -> Self {
                $type::sqrt(self)
            }

            fn ln(self) -> Self {
                $ln(self)
            }

            #[inline(always)]
            fn exp_lifted<S: Lanes>(simd: S, from: &[Self], to: &mut [Self]) {
                map_vectors(
                    simd,
                    [from],
                    to,
                    #[inline(always)]
                    |[x]| $exp(simd, x),
                );
            }
        }
    };
}

real!(f32, math::LIFT, libm::logf, math::exp_lifted);
real!(f64, 1.0, libm::log, double::exp::<S, { double::EXP_TERMS }>);
