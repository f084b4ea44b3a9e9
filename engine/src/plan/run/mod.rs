//! A finished plan, and running it.

mod side_by_side;

use std::ops::{DerefMut, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Either::{self, Left, Right};
use itertools::izip;
use smallvec::SmallVec;
use tensorproof_ir::Tensor;

use super::Fault;
use super::memory::Berths;
use crate::program::Seat;
use crate::runtime::{Buffer, Recycler, Workers};
use crate::schedule::{self, Kernel, Slot};
use crate::{Options, Pass};

/// Kernels in order, each with the memory that it reads and writes.
pub(crate) struct Plan {
    steps: Vec<Step>,
    arena_bytes: usize,
    /// The size of each output, and the node that it comes from.
    outputs: Vec<(usize, usize)>,
    /// The node with the largest intermediate result, to blame if memory runs out.
    hungriest: usize,
}

struct Step {
    kernel: Box<dyn Kernel>,
    inputs: SmallVec<[Source; 3]>,
    output: Target,
    origin: usize,
    seat: Option<Seat>,
    /// Whether it may run while the step before it does.
    overlaps: bool,
}

enum Source {
    Input(usize),
    Constant { tensor: Arc<Tensor>, aligned: bool },
    Written(Target),
}

#[derive(Clone)]
enum Target {
    Arena(Range<usize>),
    Output(usize),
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
                Slot::Constant(constant) => Source::Constant { tensor: constant.tensor, aligned },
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

    /// Whether the only output is written last, by a kernel that [works in
    /// place](Kernel::works_in_place).
    pub(crate) fn works_in_place(&self) -> bool {
        let writes = |step: &Step| matches!(step.output, Target::Output(_));
        self.outputs.len() == 1
            && self.steps.last().is_some_and(|last| writes(last) && last.kernel.works_in_place())
    }

    /// As [`Plan::run`], into aligned memory of the caller's. If the plan [works in
    /// place](Plan::works_in_place), an empty input stands for what the output holds on entry.
    pub(crate) fn run_into(
        &self,
        workers: &Workers,
        memory: &Arc<Recycler>,
        inputs: &[&[u8]],
        outputs: &mut [impl DerefMut<Target = [u8]>],
        mut observer: Option<&mut Observer>,
    ) -> Result<(), Fault> {
        memory.expect(
            self.outputs.iter().fold(self.arena_bytes, |sum, output| sum.saturating_add(output.0)),
        );
        let mut arena = memory.take(self.arena_bytes).map_err(Fault::at(self.hungriest))?;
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
}

/// The size of the arena, and where each step writes.
fn targets(
    steps: &[schedule::Step],
    overlaps: &[bool],
    outputs: &[usize],
    options: &Options,
) -> (usize, Vec<Target>) {
    fn writers(step: &schedule::Step) -> impl Iterator<Item = usize> {
        step.inputs
            .iter()
            .filter_map(|slot| if let Slot::Step(at) = slot { Some(*at) } else { None })
    }
    let (mut positions, mut readers) =
        (vec![None::<usize>; steps.len()], vec![0usize; steps.len()]);
    outputs.iter().enumerate().for_each(|(position, &step)| positions[step] = Some(position));
    steps.iter().flat_map(writers).for_each(|writer| readers[writer] += 1);

    let (mut berths, mut dead) = (Berths::default(), Vec::new());
    // For each step, its berth or else its position among the outputs.
    let mut dealt: Vec<Either<usize, usize>> = Vec::with_capacity(steps.len());
    for (step, position, &overlaps) in izip!(steps, &positions, overlaps) {
        if !overlaps && options.uses(Pass::ReuseBuffers) {
            dead.drain(..).for_each(|berth| berths.vacate(berth));
        }
        dealt.push(position.map_or_else(|| Left(berths.take(step.output_bytes)), Right));
        for writer in writers(step) {
            readers[writer] -= 1;
            dead.extend(dealt[writer].left().filter(|_| readers[writer] == 0));
        }
    }
    let (bytes, place) = berths.lay_out();
    let target = |(step, dealt): (&schedule::Step, _)| match dealt {
        Left(berth) => Target::Arena(place(berth, step.output_bytes)),
        Right(position) => Target::Output(position),
    };
    (bytes, steps.iter().zip(dealt).map(target).collect())
}

impl Step {
    fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        arena: &mut [u8],
        outputs: &mut [impl DerefMut<Target = [u8]>],
    ) -> Result<(), Fault> {
        let (written_bytes, written_outputs) = match &self.output {
            Target::Arena(range) => (range.clone(), 0..0),
            Target::Output(position) => (0..0, *position..position + 1),
        };
        let (arena, in_arena) = Around::split(arena, written_bytes);
        let (outputs, in_outputs) = Around::split(outputs, written_outputs);
        let written = |target: &Target| match target {
            Target::Arena(range) => arena.get(range.clone()),
            Target::Output(position) => &outputs.get(*position..position + 1)[0][..],
        };
        let output = in_outputs.first_mut().map_or(in_arena, |buffer| buffer);
        self.compute(workers, inputs, written, output)
    }

    /// Runs the kernel, given a way to read what earlier steps have `written`.
    fn compute<'a>(
        &'a self,
        workers: &Workers,
        inputs: &[&'a [u8]],
        written: impl Fn(&Target) -> &'a [u8],
        output: &mut [u8],
    ) -> Result<(), Fault> {
        let sources = self.inputs.iter().map(|source| match source {
            Source::Input(position) => match (inputs[*position], &self.output) {
                ([], Target::Arena(_)) => written(&Target::Output(0)),
                (input, _) => input,
            },
            Source::Constant { tensor, aligned: true } => tensor.aligned_bytes(),
            Source::Constant { tensor, aligned: false } => tensor.bytes(),
            Source::Written(target) => written(target),
        });
        let sources: SmallVec<[&[u8]; 8]> = sources.collect();
        self.kernel
            .run(workers, &sources, output)
            .map_err(|cause| Fault { origin: self.origin, cause })
    }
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
