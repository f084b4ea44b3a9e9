//! Rotary embedding: turns pairs of each row's elements by that row's angles.

use bytemuck::{cast_slice, cast_slice_mut};
use tensorproof_ir::{DType, OpError};

use super::copy;
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Operand, Schedule, coalesce};
use crate::simd::{Isa, dispatch};

pub(crate) fn bind(schedule: &mut Schedule, interleaved: bool, args: &[&Operand]) -> Operand {
    let (shape, last) = (args[0].shape(), args[0].shape().len() - 1);
    let mut order = args[0].layout.order();
    order.sort_by_key(|&axis| axis == last);
    let args = [0, 1, 2].map(|at| match args[at].layout.strides[last] {
        1 => args[at].clone(),
        _ => copy::arrange(schedule, args[at], &order),
    });
    let rows = coalesce(args.each_ref().map(|arg| arg.layout.permuted(&order[..last])));
    let (length, pairs) = (shape[last], args[1].shape()[last]);
    let task = length * schedule.items_per_task(rows[0].count(), length);
    let kernel = Rotate { isa: schedule.config.isa, rows, length, pairs, interleaved, task };
    schedule.emit(kernel, &args.each_ref(), DType::F32, Layout::dense(shape, &order))
}

struct Rotate {
    isa: Isa,
    /// Where each row starts: of the operand, the cosines and the sines.
    rows: [Layout; 3],
    length: usize,
    pairs: usize,
    interleaved: bool,
    /// The elements in a task.
    task: usize,
}

impl Kernel for Rotate {
    fn name(&self) -> String {
        "rotate".into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let inputs = [0, 1, 2].map(|at| cast_slice::<u8, f32>(inputs[at]));
        workers.for_each_chunk(cast_slice_mut(output), self.task, |first, output: &mut [f32]| {
            dispatch!(self.isa, _ => self.run_task(inputs, first / self.length, output));
        });
        Ok(())
    }
}

impl Rotate {
    /// Fills the rows from number `first` on.
    #[inline(always)]
    fn run_task(&self, inputs: [&[f32]; 3], first: usize, output: &mut [f32]) {
        let last = self.rows[0].shape.len() - 1;
        let (height, strides) =
            (self.rows[0].shape[last], self.rows.each_ref().map(|rows| rows.strides[last]));
        // How many more rows lie evenly spaced after `starts`.
        let (mut starts, mut even) = ([0; 3], 0);
        for (index, row) in (first..).zip(output.chunks_exact_mut(self.length)) {
            if even == 0 {
                starts = self.rows.each_ref().map(|rows| rows.locate(index));
                even = height - index % height;
            }
            self.turn(
                &inputs[0][starts[0]..],
                &inputs[1][starts[1]..],
                &inputs[2][starts[2]..],
                row,
            );
            for operand in 0..3 {
                starts[operand] = starts[operand].wrapping_add_signed(strides[operand]);
            }
            even -= 1;
        }
    }

    #[inline(always)]
    fn turn(&self, x: &[f32], cos: &[f32], sin: &[f32], row: &mut [f32]) {
        let (pairs, cos, sin) = (self.pairs, &cos[..self.pairs], &sin[..self.pairs]);
        let turned =
            |at: usize, [a, b]: [f32; 2]| [a * cos[at] - b * sin[at], a * sin[at] + b * cos[at]];
        let (turning, still) = row.split_at_mut(2 * pairs);
        if self.interleaved {
            let (from, to) = (&x.as_chunks().0[..pairs], &mut turning.as_chunks_mut().0[..pairs]);
            for at in 0..pairs {
                to[at] = turned(at, from[at]);
            }
        } else {
            let (from, to) = ((&x[..pairs], &x[pairs..][..pairs]), turning.split_at_mut(pairs));
            for at in 0..pairs {
                [to.0[at], to.1[at]] = turned(at, [from.0[at], from.1[at]]);
            }
        }
        if !still.is_empty() {
            still.copy_from_slice(&x[2 * pairs..self.length]);
        }
    }
}
