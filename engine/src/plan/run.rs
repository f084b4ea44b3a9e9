//! A finished plan, and running it.

use std::ops::{DerefMut, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::chain;
use smallvec::SmallVec;
use tensorproof_kernels::{Buffer, BufferId, BufferPool, Constant, Workers};

use super::NodeError;
use super::memory::{Slots, Target};
use super::step::{Action, Step};
use crate::interrupt;

/// A step that writes this much takes so long that asking first whether to stop costs nothing.
const LARGE_STEP: usize = 4096;

/// Steps in order, and the memory that each writes.
pub(crate) struct Plan {
    inputs: usize,
    steps: Vec<Step>,
    pub(super) slots: Slots,
    targets: Vec<Target>,
    arena_bytes: usize,
    /// The step that writes each output.
    outputs: Vec<usize>,
    /// What was folded or packed for this plan. Other plans find these for as long as it lives.
    pub derived: Vec<Constant>,
}

/// Is told how long each step took.
pub(crate) type Observer<'a> = dyn FnMut(&Step, Duration) + 'a;

impl Plan {
    pub(super) fn new(
        inputs: usize,
        mut steps: Vec<Step>,
        outputs: Vec<usize>,
        slots: Slots,
        derived: Vec<Constant>,
    ) -> Plan {
        steps.shrink_to_fit();
        let (arena_bytes, targets) = slots.lay_out(&steps);
        Plan { inputs, steps, slots, targets, arena_bytes, outputs, derived }
    }

    pub(crate) fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// About the memory that the plan takes, apart from its constants.
    pub(crate) fn own_bytes(&self) -> usize {
        size_of_val(&self.targets[..]) + self.steps.iter().map(Step::own_bytes).sum::<usize>()
    }

    pub(super) fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    pub(super) fn output_bytes(&self) -> impl Iterator<Item = usize> {
        self.outputs.iter().map(|&step| self.steps[step].output_bytes())
    }

    /// Runs on `inputs`, which are aligned and have the types that were planned for.
    pub(crate) fn run(
        &self,
        workers: &Workers,
        memory: &Arc<BufferPool>,
        inputs: &[&[u8]],
        observer: Option<&mut Observer>,
    ) -> Result<SmallVec<[Buffer; 2]>, NodeError> {
        let mut outputs = SmallVec::<[Buffer; 2]>::new();
        for step in self.outputs.iter().map(|&step| &self.steps[step]) {
            outputs.push(memory.take(step.output_bytes()).map_err(NodeError::at(step.origin))?);
        }
        self.run_into(workers, memory, inputs, &mut outputs, observer)?;
        Ok(outputs)
    }

    /// As [`Plan::run`], into aligned memory of the caller's.
    pub(crate) fn run_into(
        &self,
        workers: &Workers,
        memory: &Arc<BufferPool>,
        inputs: &[&[u8]],
        outputs: &mut [impl DerefMut<Target = [u8]>],
        observer: Option<&mut Observer>,
    ) -> Result<(), NodeError> {
        self.run_in(workers, inputs, &mut self.arena(memory)?, outputs, observer)
    }

    /// As [`Plan::run_into`], with an arena of the caller's too.
    pub(super) fn run_in(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        arena: &mut [u8],
        outputs: &mut [impl DerefMut<Target = [u8]>],
        mut observer: Option<&mut Observer>,
    ) -> Result<(), NodeError> {
        for (position, step) in self.steps.iter().enumerate() {
            if position > 0 && step.output_bytes() >= LARGE_STEP {
                interrupt::check().map_err(|cause| NodeError { origin: step.origin, cause })?;
            }
            let started = observer.is_some().then(Instant::now);
            self.run_step(position, workers, inputs, arena, outputs)?;
            if let Some((observer, started)) = observer.as_mut().zip(started) {
                observer(step, started.elapsed());
            }
        }
        Ok(())
    }

    /// Runs so that the only output replaces the first input. The output must have the type of
    /// `first`, and each of its elements may depend on only the same element of that.
    pub(crate) fn run_in_place(
        &self,
        workers: &Workers,
        memory: &Arc<BufferPool>,
        first: &mut [u8],
        others: &[&[u8]],
    ) -> Result<(), NodeError> {
        let (last, origin) = (self.steps.len() - 1, self.steps[self.outputs[0]].origin);
        let kernel = match &self.steps[last].action {
            Action::Kernel(kernel) if kernel.can_run_in_place() && self.outputs == [last] => kernel,
            _ => {
                let mut saved = memory.take(first.len()).map_err(NodeError::at(origin))?;
                saved.copy_from_slice(first);
                return self.run_into(workers, memory, &joined(&saved, others), &mut [first], None);
            }
        };
        let (mut arena, no_outputs): (_, &mut [Buffer]) = (self.arena(memory)?, &mut []);
        for position in 0..last {
            self.run_step(position, workers, &joined(first, others), &mut arena, no_outputs)?;
        }
        let (inputs, (arena, _)) = (joined(&[], others), Around::split(&mut arena, 0..0));
        let (outputs, _) = Around::split(no_outputs, 0..0);
        let read = |buffer| self.read(buffer, &inputs, &arena, &outputs);
        kernel
            .run_in_place(workers, read, BufferId(0), first)
            .map_err(|cause| NodeError { origin, cause })
    }

    #[inline]
    fn run_step(
        &self,
        position: usize,
        workers: &Workers,
        inputs: &[&[u8]],
        arena: &mut [u8],
        outputs: &mut [impl DerefMut<Target = [u8]>],
    ) -> Result<(), NodeError> {
        let (written_bytes, written_outputs) = match &self.targets[position] {
            Target::Arena(range) => (range.clone(), 0..0),
            Target::Output(position) => (0..0, *position..position + 1),
        };
        let (arena, in_arena) = Around::split(arena, written_bytes);
        let (outputs, in_outputs) = Around::split(outputs, written_outputs);
        let output = in_outputs.first_mut().map_or(in_arena, |buffer| buffer);
        self.steps[position].run(
            workers,
            |buffer| self.read(buffer, inputs, &arena, &outputs),
            output,
        )
    }

    #[inline]
    fn read<'a>(
        &self,
        BufferId(buffer): BufferId,
        inputs: &[&'a [u8]],
        arena: &Around<'a, u8>,
        outputs: &Around<'a, impl DerefMut<Target = [u8]>>,
    ) -> &'a [u8] {
        match buffer.checked_sub(self.inputs).map(|writer| &self.targets[writer]) {
            None => inputs[buffer],
            Some(Target::Arena(range)) => arena.get(range.clone()),
            Some(Target::Output(position)) => &outputs.get(*position..position + 1)[0],
        }
    }

    #[inline]
    fn arena(&self, memory: &Arc<BufferPool>) -> Result<Buffer, NodeError> {
        memory.expect(self.output_bytes().fold(0, usize::saturating_add));
        memory.take_arena(self.arena_bytes).map_err(|error| {
            let largest = self.steps.iter().max_by_key(|step| step.output_bytes());
            NodeError::at(largest.map_or(0, |step| step.origin))(error)
        })
    }
}

fn joined<'a>(first: &'a [u8], others: &[&'a [u8]]) -> SmallVec<[&'a [u8]; 4]> {
    chain!([first], others.iter().copied()).collect()
}

/// What can still be read of a slice while one range of it is being written.
struct Around<'a, T> {
    before: &'a [T],
    after: &'a [T],
    resumes_at: usize,
}

impl<'a, T> Around<'a, T> {
    fn split(all: &'a mut [T], written: Range<usize>) -> (Self, &'a mut [T]) {
        let (front, after) = all.split_at_mut(written.end);
        let (before, middle) = front.split_at_mut(written.start);
        (Around { before, after, resumes_at: written.end }, middle)
    }

    fn get(&self, range: Range<usize>) -> &'a [T] {
        match range.start.checked_sub(self.resumes_at) {
            Some(start) => &self.after[start..][..range.len()],
            None => &self.before[range],
        }
    }
}
