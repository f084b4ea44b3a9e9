//! Running sums and products. Every line is combined strictly in order.

use bytemuck::{Pod, cast_slice_mut};
use tensorproof_ir::{DType, OpError, unsupported};

use super::{Function, Lines, Work};
use crate::fold::{Fold, Product, Sum};
use crate::operation::Scan;
use crate::runtime::Workers;
use crate::schedule::{Operand, Request, Schedule};
use crate::simd::dispatch;

/// Rows that advance together, to hide the latency of each step.
const INTERLEAVED: usize = 4;

pub(crate) fn scan(
    schedule: &mut Schedule,
    scan: Scan,
    axis: usize,
    x: &Operand,
    request: Request,
) -> Result<Operand, OpError> {
    use DType::{F32, F64, I32, I64, U32, U64};
    let function: Function = match (scan, x.dtype) {
        (Scan::Sum, F32) => run::<f32, Sum>,
        (Scan::Sum, F64) => run::<f64, Sum>,
        (Scan::Sum, I32 | U32) => run::<u32, Sum>,
        (Scan::Sum, I64 | U64) => run::<u64, Sum>,
        (Scan::Product, F32) => run::<f32, Product>,
        (Scan::Product, F64) => run::<f64, Product>,
        (Scan::Product, I32 | U32) => run::<u32, Product>,
        (Scan::Product, I64 | U64) => run::<u64, Product>,
        (Scan::LogSumExp, F64) => run::<f64, LogSumExp>,
        (_, dtype) => return Err(unsupported!("a running {scan:?} of {dtype}")),
    };
    let cost = if scan == Scan::LogSumExp { 100 } else { 2 };
    let work = |inner| Work { name: "scan", function, grain: x.shape()[axis] * inner, cost };
    Ok(Lines::plan(schedule, &[x], axis, &x.layout.order(), request, work))
}

struct LogSumExp;

impl Fold<f64> for LogSumExp {
    const IDENTITY: f64 = f64::NEG_INFINITY;

    #[inline(always)]
    fn combine(a: f64, b: f64) -> f64 {
        // Equal infinities have no distance to speak of.
        let distance = if a == b { 0.0 } else { (a - b).abs() };
        a.max(b) + libm::log1p(libm::exp(-distance))
    }
}

fn run<T: Pod + Send + Sync, F: Fold<T>>(
    lines: &Lines,
    workers: &Workers,
    inputs: &[&[u8]],
    output: &mut [u8],
) {
    let (input, &Lines { length, inner, .. }) = (lines.input::<T>(inputs, 0), lines);
    workers.for_each_chunk(cast_slice_mut(output), lines.task, |first, output: &mut [T]| {
        let input = &input[first..][..output.len()];
        if inner > 1 {
            let slabs = output.chunks_exact_mut(length * inner).zip(input.chunks(length * inner));
            return dispatch!(lines.isa, _ => for (output, input) in slabs {
                columns::<T, F>(input, output, inner);
            });
        }
        let (grouped, rest) =
            output.split_at_mut(output.len() - output.len() % (INTERLEAVED * length));
        rows::<T, F, INTERLEAVED>(input, grouped, length);
        rows::<T, F, 1>(&input[grouped.len()..], rest, length);
    });
}

fn rows<T: Copy, F: Fold<T>, const N: usize>(input: &[T], output: &mut [T], length: usize) {
    for (output, input) in output.chunks_exact_mut(N * length).zip(input.chunks_exact(N * length)) {
        let mut targets = output.chunks_exact_mut(length);
        let targets: [&mut [T]; N] =
            std::array::from_fn(|_| &mut targets.next().unwrap_or_default()[..length]);
        let sources: [&[T]; N] = std::array::from_fn(|row| &input[row * length..][..length]);
        let mut running = [F::IDENTITY; N];
        for position in 0..length {
            for row in 0..N {
                running[row] = F::combine(running[row], sources[row][position]);
                targets[row][position] = running[row];
            }
        }
    }
}

#[inline(always)]
fn columns<T: Copy, F: Fold<T>>(input: &[T], output: &mut [T], inner: usize) {
    let (mut previous, rest) = output.split_at_mut(inner);
    previous.copy_from_slice(&input[..inner]);
    let mut terms = input;
    for row in rest.chunks_exact_mut(inner) {
        terms = &terms[inner..];
        let (before, terms) = (&previous[..row.len()], &terms[..row.len()]);
        for at in 0..row.len() {
            row[at] = F::combine(before[at], terms[at]);
        }
        previous = row;
    }
}
