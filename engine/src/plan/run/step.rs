//! One kernel of a plan, and the memory that it reads and writes.

use std::ops::{DerefMut, Range};
use std::sync::Arc;

use smallvec::SmallVec;
use tensorproof_ir::Tensor;

use crate::plan::Fault;
use crate::plan::memory::Target;
use crate::program::Seat;
use crate::runtime::Workers;
use crate::schedule::Kernel;

pub(super) struct Step {
    pub kernel: Box<dyn Kernel>,
    pub inputs: SmallVec<[Source; 3]>,
    pub output: Target,
    pub origin: usize,
    pub seat: Option<Seat>,
    /// Whether it may run while the step before it does.
    pub overlaps: bool,
}

pub(super) enum Source {
    Input(usize),
    Constant { tensor: Arc<Tensor>, aligned: bool },
    Written(Target),
}

impl Source {
    /// Its bytes, given the plan's `inputs` and a way to read what earlier steps have `written`.
    #[inline]
    pub(super) fn read<'a>(
        &'a self,
        inputs: &[&'a [u8]],
        written: impl Fn(&Target) -> &'a [u8],
    ) -> &'a [u8] {
        match self {
            Source::Input(position) => inputs[*position],
            Source::Constant { tensor, aligned: true } => tensor.aligned_bytes(),
            Source::Constant { tensor, aligned: false } => tensor.bytes(),
            Source::Written(target) => written(target),
        }
    }
}

impl Step {
    pub(super) fn run(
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
    pub(super) fn compute<'a>(
        &'a self,
        workers: &Workers,
        inputs: &[&'a [u8]],
        written: impl Fn(&Target) -> &'a [u8],
        output: &mut [u8],
    ) -> Result<(), Fault> {
        let sources = self.inputs.iter().map(|source| source.read(inputs, &written));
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
