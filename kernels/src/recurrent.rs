//! The gates of one step of an LSTM or a GRU, in a single pass.
//!
//! A step of a small layer takes less time than starting the several maps that it would otherwise
//! be. The functions and the order of the arithmetic are theirs, so the bits are too.

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::f32x16;
use smallvec::SmallVec;
use tensorproof_ir::{DType, OpError};

use crate::copy;
use crate::runtime::Workers;
use crate::schedule::{Kernel, Layout, Operand, Request, Schedule};
use crate::simd::math::{sigmoid, tanh};
use crate::simd::*;

/// An output takes up to five transcendental functions, each worth a few simple elements.
const COST: usize = 12;

#[derive(Clone, Copy)]
pub(crate) enum Cell {
    Lstm,
    Gru,
}

pub(crate) fn bind(
    schedule: &mut Schedule,
    cell: Cell,
    args: &[&Operand],
    request: Request,
) -> Operand {
    let args: Vec<Operand> = args.iter().map(|arg| copy::row_major(schedule, arg)).collect();
    let [batch, hidden] = [2, 1].map(|back| request.shape[request.shape.len() - back]);
    let kernel = Gates {
        isa: schedule.config.isa,
        cell,
        offsets: std::array::from_fn(|at| args.get(at).map_or(0, |arg| arg.layout.offset)),
        hidden,
        task: hidden * schedule.items_per_task(batch, COST * hidden),
    };
    let layout = Layout::row_major(request.shape);
    schedule.emit(kernel, &args.iter().collect::<Vec<_>>(), DType::F32, layout)
}

struct Gates {
    isa: Isa,
    cell: Cell,
    /// Where each input starts in its buffer.
    offsets: [usize; 3],
    hidden: usize,
    /// The elements of a state that one task computes, which are whole rows.
    task: usize,
}

impl Kernel for Gates {
    fn name(&self) -> String {
        match self.cell {
            Cell::Lstm => "lstm cell",
            Cell::Gru => "gru cell",
        }
        .into()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let (output, hidden) = (cast_slice_mut::<u8, f32>(output), self.hidden);
        // Row number `row` of an input that has `gates` times `hidden` columns.
        let row = |input: usize, gates: usize, row: usize| {
            let start = self.offsets[input] + row * gates * hidden;
            &cast_slice::<u8, f32>(inputs[input])[start..][..gates * hidden]
        };
        match self.cell {
            Cell::Lstm => {
                let (states, cells) = output.split_at_mut(output.len() / 2);
                let mut tasks: SmallVec<[_; 8]> =
                    states.chunks_mut(self.task).zip(cells.chunks_mut(self.task)).collect();
                workers.for_each_chunk(&mut tasks, 1, |task, own| {
                    let rows = own[0].0.chunks_mut(hidden).zip(own[0].1.chunks_mut(hidden));
                    for (at, (state, cell)) in (task * self.task / hidden..).zip(rows) {
                        dispatch!(self.isa, simd => lstm(simd, row(0, 4, at), row(1, 1, at), state, cell));
                    }
                });
            }
            Cell::Gru => workers.for_each_chunk(output, self.task, |first, states| {
                for (at, state) in (first / hidden..).zip(states.chunks_mut(hidden)) {
                    dispatch!(self.isa, simd => gru(simd, row(0, 3, at), row(1, 3, at), row(2, 1, at), state));
                }
            }),
        }
        Ok(())
    }
}

/// The gates lie in ONNX's order: input, output, forget, and the candidate.
#[inline(always)]
fn lstm<S: Lanes>(simd: S, sums: &[f32], earlier: &[f32], state: &mut [f32], cell: &mut [f32]) {
    let gate = |index: usize| &sums[index * earlier.len()..];
    map_vectors::<S, f32x16<S>, 4>(
        simd,
        [gate(0), gate(2), gate(3), earlier],
        cell,
        #[inline(always)]
        |[input, forget, candidate, earlier]| {
            sigmoid(simd, forget) * earlier + sigmoid(simd, input) * tanh(simd, candidate)
        },
    );
    map_vectors::<S, f32x16<S>, 2>(
        simd,
        [gate(1), cell],
        state,
        #[inline(always)]
        |[output, cell]| sigmoid(simd, output) * tanh(simd, cell),
    );
}

/// The gates lie in ONNX's order: update, reset, and the candidate.
#[inline(always)]
fn gru<S: Lanes>(simd: S, recurred: &[f32], input: &[f32], earlier: &[f32], state: &mut [f32]) {
    let [reset, candidate] = [earlier.len(), 2 * earlier.len()];
    let (r, x) = (recurred, input);
    map_vectors::<S, f32x16<S>, 7>(
        simd,
        [r, x, &r[reset..], &x[reset..], &r[candidate..], &x[candidate..], earlier],
        state,
        #[inline(always)]
        |[r_update, x_update, r_reset, x_reset, r_candidate, x_candidate, earlier]| {
            let update = sigmoid(simd, r_update + x_update);
            let reset = sigmoid(simd, r_reset + x_reset);
            let candidate = tanh(simd, reset * r_candidate + x_candidate);
            (f32x16::splat(simd, 1.0) - update) * candidate + update * earlier
        },
    );
}
