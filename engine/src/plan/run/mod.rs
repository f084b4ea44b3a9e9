//! A finished plan, and running it.

mod in_place;
mod side_by_side;
mod step;

use std::ops::DerefMut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::izip;
use smallvec::SmallVec;

use self::step::{Source, Step};
use super::Fault;
use super::memory::{Target, targets};
use crate::Options;
use crate::program::Constant;
use crate::runtime::{Buffer, Recycler, Workers};
use crate::schedule::{self, Kernel, Slot};

/// Kernels in order, each with the memory that it reads and writes.
pub(crate) struct Plan {
    steps: Vec<Step>,
    arena_bytes: usize,
    /// The size of each output, and the node that it comes from.
    outputs: Vec<(usize, usize)>,
    /// The node with the largest intermediate result, to blame if memory runs out.
    hungriest: usize,
}

/// Is told each step's kernel, node and duration.
pub(crate) type Observer<'a> = dyn FnMut(&dyn Kernel, usize, Duration) + 'a;

impl Plan {
    /// `outputs` are the numbers of the steps whose results go to the caller.
    pub(super) fn new(
        scheduled: Vec<schedule::Step>,
        outputs: &[usize],
        options: &Options,
    ) -> Plan {
        let overlaps = side_by_side::overlaps(&scheduled);
        let (arena_bytes, targets) = targets(&scheduled, &overlaps, outputs, options);
        let outputs = outputs
            .iter()
            .map(|&step| (scheduled[step].output_bytes, scheduled[step].origin))
            .collect();
        let hungriest =
            scheduled.iter().max_by_key(|step| step.output_bytes).map_or(0, |step| step.origin);

        let step = |(step, output, overlaps): (schedule::Step, &Target, bool)| {
            let schedule::Step { kernel, inputs, origin, seat, .. } = step;
            let aligned = kernel.needs_alignment();
            let source = |slot| match slot {
                Slot::Input(position) => Source::Input(position),
                Slot::Constant(Constant { tensor, .. }) => {
                    if aligned {
                        // Any copy is made now, so that a run never waits for another's.
                        tensor.aligned_bytes();
                    }
                    Source::Constant { tensor, aligned }
                }
                Slot::Step(writer) => Source::Written(targets[writer].clone()),
            };
            let inputs = inputs.into_iter().map(source).collect();
            Step { kernel, inputs, output: output.clone(), origin, seat, overlaps }
        };
        let steps = izip!(scheduled, &targets, overlaps).map(step).collect();
        Plan { steps, arena_bytes, outputs, hungriest }
    }

    /// Each step's kernel and node.
    pub(crate) fn kernels(&self) -> impl Iterator<Item = (&dyn Kernel, usize)> {
        self.steps.iter().map(|step| (&*step.kernel, step.origin))
    }

    /// Runs on `inputs`, which are aligned and have the types that were planned for.
    pub(crate) fn run(
        &self,
        workers: &Workers,
        memory: &Arc<Recycler>,
        inputs: &[&[u8]],
        observer: Option<&mut Observer>,
    ) -> Result<SmallVec<[Buffer; 2]>, Fault> {
        let mut outputs = SmallVec::<[Buffer; 2]>::new();
        for &(bytes, origin) in &self.outputs {
            outputs.push(memory.take(bytes).map_err(Fault::at(origin))?);
        }
        self.run_into(workers, memory, inputs, &mut outputs, observer)?;
        Ok(outputs)
    }

    /// As [`Plan::run`], into aligned memory of the caller's.
    pub(crate) fn run_into(
        &self,
        workers: &Workers,
        memory: &Arc<Recycler>,
        inputs: &[&[u8]],
        outputs: &mut [impl DerefMut<Target = [u8]>],
        mut observer: Option<&mut Observer>,
    ) -> Result<(), Fault> {
        let mut arena = self.arena(memory)?;
        for group in self.steps.chunk_by(|_, next| next.overlaps) {
            if observer.is_none() && side_by_side::has_several_crews(group) {
                side_by_side::run(group, workers, inputs, &mut arena, outputs)?;
                continue;
            }
            for step in group {
                let started = observer.is_some().then(Instant::now);
                step.run(workers, inputs, &mut arena, outputs)?;
                if let Some((observer, started)) = observer.as_mut().zip(started) {
                    observer(&*step.kernel, step.origin, started.elapsed());
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn arena(&self, memory: &Arc<Recycler>) -> Result<Buffer, Fault> {
        let outputs = self.outputs.iter().map(|&(bytes, _)| bytes);
        memory.expect(outputs.fold(self.arena_bytes, usize::saturating_add));
        memory.take(self.arena_bytes).map_err(Fault::at(self.hungriest))
    }
}
