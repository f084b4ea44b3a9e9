//! A plan that runs again and again, as one step of another.
//!
//! The body is bound once, whatever the number of iterations. The step's buffer holds all that the
//! loop writes: two copies of each state, which take turns at being read and written, the stacked
//! outputs, and the body's arena.

use std::ops::Range;

use itertools::{Itertools, chain};
use smallvec::SmallVec;
use tensorproof_ir::{DType, TensorType};
use tensorproof_kernels::{BufferId, CACHE_LINE, Operand, Workers, width};

use super::place::Placer;
use super::step::{Action, Step};
use super::{NodeError, Plan};
use crate::interrupt;
use crate::program::{Definition, Loop};

pub(super) struct BoundLoop {
    body: Plan,
    origin: usize,
    iterations: usize,
    reverses: bool,
    /// The first value of each state, and the first entry of each sequence.
    states: Vec<Section>,
    sequences: Vec<Section>,
    /// The buffer of each other input of the body, unless it is a constant.
    invariants: Vec<Option<BufferId>>,
    /// The bytes of one entry of each output.
    entries: Vec<usize>,
}

/// Some bytes of a buffer.
struct Section {
    buffer: BufferId,
    bytes: Range<usize>,
}

impl Placer<'_> {
    /// Adds the loop's step, and returns a stand-in for it by which its results are found.
    pub(super) fn place_loop(
        &mut self,
        repeated: &Loop,
        args: &[&Operand],
    ) -> Result<Operand, NodeError> {
        let &Loop { ref body, states, sequences, iterations, reverses } = repeated;
        let iterations = self.sizes.of(iterations);
        let (varying, invariants) = args.split_at(states + sequences);
        let given =
            chain!(varying.iter().map(|_| None), invariants.iter().copied().cloned().map(Some));
        let mut plan = self.planner.plan(body, self.sizes, &given.collect_vec())?;
        self.derived.append(&mut plan.derived);

        let mut sections = Vec::new();
        for (position, &arg) in varying.iter().enumerate() {
            let start =
                arg.row_major_start().or_else(|| self.schedule.copy_to_rows(arg).row_major_start());
            let (buffer, start) = start.expect("a copy is row-major");
            let parts = if position < states { 1 } else { iterations.max(1) };
            sections.push(Section { buffer, bytes: start..start + arg.byte_len() / parts });
        }
        self.collect_steps()?;

        let (buffer, mut offset, mut operands) = (self.schedule.next_buffer(), 0, Vec::new());
        for (position, &result) in body.outputs.iter().enumerate() {
            let (&Definition { dtype, ref shape, .. }, is_state) =
                (&body.program[result], position < states);
            let mut shape = self.sizes.dims(shape);
            shape.insert_many(0, (!is_state).then_some(iterations));
            TensorType::check_size(&shape).map_err(|error| self.blame(error.into()))?;
            operands.push(Operand::in_buffer(buffer, offset / width(dtype), dtype, &shape));
            offset += padded(operands[position].byte_len()) * if is_state { 2 } else { 1 };
        }
        self.loops.insert(buffer, operands);
        let bound = BoundLoop {
            // A loop that writes nothing may be very long.
            iterations: if offset == 0 { 0 } else { iterations },
            reverses,
            sequences: sections.split_off(states),
            states: sections,
            invariants: invariants.iter().map(|arg| arg.buffer()).collect(),
            entries: plan.output_bytes().skip(states).collect(),
            body: plan,
            origin: self.origin,
        };
        self.steps.push(Step { action: Action::Loop(Box::new(bound)), origin: self.origin });
        Ok(Operand::in_buffer(buffer, 0, DType::U8, &[0]))
    }
}

/// Asking whether to stop can cost a fifth of a small cell's turn. Large steps ask for themselves.
const TURNS_BETWEEN_CHECKS: usize = 64;

impl BoundLoop {
    pub(super) fn name(&self) -> String {
        format!("loop of [{}]", self.body.steps().iter().map(Step::name).format("; "))
    }

    pub(super) fn reads(&self) -> impl Iterator<Item = BufferId> {
        let sections = chain!(&self.states, &self.sequences).map(|section| section.buffer);
        sections.chain(self.invariants.iter().flatten().copied())
    }

    pub(super) fn output_bytes(&self) -> usize {
        let states = self.states.iter().map(|state| 2 * padded(state.bytes.len()));
        let outputs = self.entries.iter().map(|entry| padded(entry * self.iterations));
        states.chain(outputs).fold(self.body.arena_bytes(), usize::saturating_add)
    }

    pub(super) fn own_bytes(&self) -> usize {
        size_of::<Self>() + self.body.own_bytes()
    }

    pub(super) fn run<'a>(
        &self,
        workers: &Workers,
        read: &dyn Fn(BufferId) -> &'a [u8],
        mut memory: &mut [u8],
    ) -> Result<(), NodeError> {
        let mut take = |bytes: usize| {
            &mut memory.split_off_mut(..padded(bytes)).expect("the buffer has every section")
                [..bytes]
        };
        // For each state, the present value and the next. The last lands in the first copy.
        let mut states = Vec::new();
        for Section { buffer, bytes } in &self.states {
            let mut copies = [take(bytes.len()), take(bytes.len())];
            copies.rotate_left(self.iterations % 2);
            copies[0].copy_from_slice(&read(*buffer)[bytes.clone()]);
            states.push(copies);
        }
        let mut stacks =
            self.entries.iter().map(|&entry| (entry, take(entry * self.iterations))).collect_vec();
        let sequences =
            self.sequences.iter().map(|it| (it.bytes.len(), &read(it.buffer)[it.bytes.start..]));
        let invariants = self.invariants.iter().map(|buffer| buffer.map_or(&[][..], read));
        let (sequences, invariants) = (sequences.collect_vec(), invariants.collect_vec());
        for turn in 0..self.iterations {
            if turn.is_multiple_of(TURNS_BETWEEN_CHECKS) {
                interrupt::check().map_err(|cause| NodeError { origin: self.origin, cause })?;
            }
            let at = if self.reverses { self.iterations - 1 - turn } else { turn };
            {
                let mut inputs = SmallVec::<[&[u8]; 16]>::new();
                let mut outputs = SmallVec::<[&mut [u8]; 4]>::new();
                for [present, next] in &mut states {
                    inputs.push(present);
                    outputs.push(next);
                }
                sequences.iter().for_each(|&(entry, all)| inputs.push(&all[at * entry..][..entry]));
                invariants.iter().for_each(|&bytes| inputs.push(bytes));
                for (entry, all) in &mut stacks {
                    outputs.push(&mut all[at * *entry..][..*entry]);
                }
                self.body.run_in(workers, &inputs, memory, &mut outputs, None)?;
            }
            states.iter_mut().for_each(|copies| copies.swap(0, 1));
        }
        Ok(())
    }
}

fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(CACHE_LINE)
}
