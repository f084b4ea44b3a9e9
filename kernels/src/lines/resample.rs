//! Interpolates along one axis. The taps of a result come in pairs, and are summed in order.

use std::ops::{Add, Mul};

use bytemuck::{Pod, cast_slice_mut};
use tensorproof_ir::{DType, OpError, unsupported};

use super::{Function, Lines, Work};
use crate::operation::Dims;
use crate::runtime::Workers;
use crate::schedule::{Layout, Operand, Request, Schedule};
use crate::simd::{MAX_LANES, dispatch};

/// Rows that share one reading of the taps.
const INTERLEAVED: usize = 4;

pub(crate) fn resample(
    schedule: &mut Schedule,
    axis: usize,
    args: &[&Operand],
    request: Request,
) -> Result<Operand, OpError> {
    let (x, taps) = (args[0], args[1].shape()[1]);
    let function: Function = match x.dtype {
        DType::F32 => run::<f32>,
        DType::F64 => run::<f64>,
        dtype => return Err(unsupported!("resampling {dtype}")),
    };
    let work = |inner| match inner {
        1 => Work { name: "resample", function, grain: request.shape[axis], cost: 2 * taps },
        _ => Work { name: "resample", function, grain: inner, cost: taps / 2 },
    };
    Ok(Lines::plan(schedule, args, axis, &choose_order(&x.layout, axis, taps), request, work))
}

/// Along the innermost axis each tap is a scalar load. With many taps and lines it is cheaper to
/// transpose, so that vectors run across the lines.
fn choose_order(layout: &Layout, axis: usize, taps: usize) -> Dims {
    let mut order = layout.order();
    if layout.strides[axis] == 1 && taps > 2 && layout.count() >= MAX_LANES * layout.shape[axis] {
        order.sort_by_key(|&other| other != axis);
    }
    order
}

trait Real: Pod + Send + Sync + Add<Output = Self> + Mul<Output = Self> {}

impl Real for f32 {}
impl Real for f64 {}

/// Each result's sources and weights, in pairs.
struct Table<'a, T> {
    sources: &'a [[u64; 2]],
    weights: &'a [[T; 2]],
    pairs: usize,
}

impl<T: Real> Table<'_, T> {
    #[inline(always)]
    fn pair(&self, result: usize, pair: usize) -> ([usize; 2], [T; 2]) {
        let ([a, b], weights) =
            (self.sources[result * self.pairs + pair], self.weights[result * self.pairs + pair]);
        ([a as usize, b as usize], weights)
    }
}

fn run<T: Real>(lines: &Lines, workers: &Workers, inputs: &[&[u8]], output: &mut [u8]) {
    let (input, &Lines { length, results, inner, .. }) = (lines.input::<T>(inputs, 0), lines);
    let (sources, weights) =
        (lines.input(inputs, 1).as_chunks().0, lines.input(inputs, 2).as_chunks().0);
    let table = Table { sources, weights, pairs: lines.taps / 2 };
    workers.for_each_chunk(cast_slice_mut(output), lines.task, |first, output: &mut [T]| {
        if inner > 1 {
            let rows = output.chunks_exact_mut(inner).zip(first / inner..);
            return dispatch!(lines.isa, _ => for (row, index) in rows {
                blend(&table, &input[index / results * length * inner..], index % results, row);
            });
        }
        let input = &input[first / results * length..];
        let (grouped, rest) =
            output.split_at_mut(output.len() - output.len() % (INTERLEAVED * results));
        rows::<T, INTERLEAVED>(lines, &table, input, grouped);
        rows::<T, 1>(lines, &table, &input[grouped.len() / results * length..], rest);
    });
}

/// Makes row number `result` from the rows of `slab`.
#[inline(always)]
fn blend<T: Real>(table: &Table<T>, slab: &[T], result: usize, row: &mut [T]) {
    let inner = row.len();
    for pair in 0..table.pairs {
        let ([a, b], [p, q]) = table.pair(result, pair);
        let (x, y) = (&slab[a * inner..][..inner], &slab[b * inner..][..inner]);
        for at in 0..inner {
            let terms = x[at] * p + y[at] * q;
            row[at] = if pair == 0 { terms } else { row[at] + terms };
        }
    }
}

fn rows<T: Real, const N: usize>(lines: &Lines, table: &Table<T>, input: &[T], output: &mut [T]) {
    let Lines { length, results, .. } = *lines;
    for (output, input) in output.chunks_exact_mut(N * results).zip(input.chunks(N * length)) {
        let mut targets = output.chunks_exact_mut(results);
        let mut targets: [&mut [T]; N] =
            std::array::from_fn(|_| &mut targets.next().unwrap_or_default()[..results]);
        let sources: [&[T]; N] = std::array::from_fn(|row| &input[row * length..][..length]);
        for result in 0..results {
            let terms = |pair| {
                let ([a, b], [p, q]) = table.pair(result, pair);
                sources.map(|row| row[a] * p + row[b] * q)
            };
            let mut sums = terms(0);
            for pair in 1..table.pairs {
                sums.iter_mut().zip(terms(pair)).for_each(|(sum, term)| *sum = *sum + term);
            }
            targets.iter_mut().zip(sums).for_each(|(target, sum)| target[result] = sum);
        }
    }
}
