//! A kernel with its inputs, not yet scheduled, and ways to run one.

use std::ops::Range;

use smallvec::SmallVec;
use tensorproof_ir::{DType, OpError};

use crate::runtime::{Buffer, Workers};
use crate::schedule::{
    BufferId, Config, ConstantCache, Extents, Kernel, Layout, Operand, Schedule, Slot, Step,
};

/// A kernel that writes some or all of a result. It must take its inputs at any alignment.
pub(super) struct Part {
    pub kernel: Box<dyn Kernel>,
    pub inputs: Vec<Operand>,
}

/// Adds one step that runs `parts` in turn. Between them they must write the whole of `layout`.
pub(super) fn emit(
    schedule: &mut Schedule,
    parts: Vec<Part>,
    dtype: DType,
    layout: Layout,
) -> Operand {
    let mut inputs = Vec::with_capacity(parts.iter().map(|part| part.inputs.len()).sum());
    let mut kernels = SmallVec::new();
    for part in parts {
        kernels.push((part.kernel, inputs.len()..inputs.len() + part.inputs.len()));
        inputs.extend(part.inputs);
    }
    schedule.emit(Sequence(kernels), &inputs.iter().collect::<SmallVec<[_; 8]>>(), dtype, layout)
}

struct Sequence(SmallVec<[Phase; 1]>);

/// A kernel, with its range of the step's inputs.
type Phase = (Box<dyn Kernel>, Range<usize>);

impl Kernel for Sequence {
    fn name(&self) -> String {
        match &self.0[..] {
            [(only, _)] => only.name(),
            [.., (last, _)] => format!("{} in phases", last.name()),
            [] => String::new(),
        }
    }

    fn extents(&self, inputs: &[&Operand]) -> Extents {
        let mut all = Extents::default();
        for (kernel, own) in &self.0 {
            let extents = kernel.extents(&inputs[own.clone()]);
            all.inputs.extend(extents.inputs);
            all.output = all.output.join(extents.output);
        }
        all
    }

    fn table_bytes(&self) -> usize {
        self.0.iter().map(|(kernel, _)| size_of_val(&**kernel) + kernel.table_bytes()).sum()
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        // SAFETY: our extents include each kernel's, and all were bound to the same result.
        self.0.iter().try_for_each(|(kernel, own)| unsafe {
            kernel.run(workers, &inputs[own.clone()], output)
        })
    }

    fn needs_alignment(&self) -> bool {
        false
    }
}

type Rebind = dyn Fn(&mut Schedule) -> Result<Part, OpError> + Send + Sync;

/// The plain way to a result, for data on which a fast one fails. Such data is rare, so this is
/// bound only when it is needed.
pub(super) struct Fallback {
    config: Config,
    bind: Box<Rebind>,
}

impl Fallback {
    /// `bind` may read only values that [`Fallback::carry`] has been given.
    pub(super) fn new(
        config: &Config,
        bind: impl Fn(&mut Schedule) -> Result<Part, OpError> + Send + Sync + 'static,
    ) -> Fallback {
        Fallback { config: *config, bind: Box::new(bind) }
    }

    /// Adds `value` to a kernel's `inputs`, and makes it refer to that input. A constant needs no
    /// carrying, and so can be freed, but then the kernel serves no other.
    pub(super) fn carry(schedule: &Schedule, value: &mut Operand, inputs: &mut Vec<Operand>) {
        if value.is_constant() {
            return schedule.inquiries.note(&value.slot);
        }
        inputs.push(value.clone());
        value.slot = Slot::Buffer(BufferId(inputs.len() - 1));
    }

    /// # Safety
    /// `output` must have the size of the result.
    pub(super) unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let cache = ConstantCache::default();
        let mut schedule = Schedule::new(&self.config, &cache, workers, inputs.len());
        let Part { kernel, inputs: operands } = (self.bind)(&mut schedule)?;
        let mut results: Vec<Buffer> = Vec::new();
        for step in schedule.take_steps() {
            let step = step?;
            let mut result = Buffer::zeroed(step.output_bytes())?;
            step.run(workers, |buffer| bytes_of(buffer, inputs, &results), &mut result)?;
            results.push(result);
        }
        let operands: Vec<&Operand> = operands.iter().collect();
        let last = Step::new(kernel, &operands, output.len())?;
        last.run(workers, |buffer| bytes_of(buffer, inputs, &results), output)
    }
}

fn bytes_of<'a>(BufferId(at): BufferId, inputs: &[&'a [u8]], results: &'a [Buffer]) -> &'a [u8] {
    inputs.get(at).copied().unwrap_or_else(|| &results[at - inputs.len()])
}
