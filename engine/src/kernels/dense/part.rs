//! A kernel with its inputs, not yet scheduled, and ways to run one.

use std::ops::Range;

use tensorproof_ir::{DType, OpError};

use crate::Options;
use crate::runtime::{Buffer, Workers};
use crate::schedule::{Derived, Kernel, Layout, Placed, Schedule, Slot};

/// A kernel that writes some or all of a result. It must take its inputs at any alignment.
pub(super) struct Part {
    pub kernel: Box<dyn Kernel>,
    pub inputs: Vec<Placed>,
}

/// Adds one step that runs `parts` in turn. Between them they must write the whole of `layout`.
pub(super) fn emit(
    schedule: &mut Schedule,
    parts: Vec<Part>,
    dtype: DType,
    layout: Layout,
) -> Placed {
    let mut inputs = Vec::new();
    let mut kernels = Vec::new();
    for part in parts {
        kernels.push((part.kernel, inputs.len()..inputs.len() + part.inputs.len()));
        inputs.extend(part.inputs);
    }
    schedule.emit(Sequence(kernels), &inputs.iter().collect::<Vec<_>>(), dtype, layout)
}

/// Kernels, each with its range of the step's inputs.
struct Sequence(Vec<(Box<dyn Kernel>, Range<usize>)>);

impl Kernel for Sequence {
    fn name(&self) -> String {
        match &self.0[..] {
            [(only, _)] => only.name(),
            [.., (last, _)] => format!("{} in phases", last.name()),
            [] => String::new(),
        }
    }

    fn run(&self, workers: &Workers, inputs: &[&[u8]], output: &mut [u8]) -> Result<(), OpError> {
        self.0
            .iter()
            .try_for_each(|(kernel, own)| kernel.run(workers, &inputs[own.clone()], output))
    }

    fn needs_alignment(&self) -> bool {
        false
    }
}

type Replan = dyn Fn(&mut Schedule) -> Result<Part, OpError> + Send + Sync;

/// The plain way to a result, for data on which a fast one fails. Such data is rare, so this is
/// planned only when it is needed, and keeps no packed weights.
pub(super) struct Detour {
    options: Options,
    plan: Box<Replan>,
}

impl Detour {
    /// `plan` may read only values that [`Detour::carry`] has been given.
    pub(super) fn new(
        options: &Options,
        plan: impl Fn(&mut Schedule) -> Result<Part, OpError> + Send + Sync + 'static,
    ) -> Detour {
        Detour { options: options.clone(), plan: Box::new(plan) }
    }

    /// Adds `value` to a kernel's `inputs`, and makes it refer to that input.
    pub(super) fn carry(value: &mut Placed, inputs: &mut Vec<Placed>) {
        inputs.push(value.clone());
        value.slot = Slot::Input(inputs.len() - 1);
    }

    pub(super) fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let derived = Derived::default();
        let mut schedule = Schedule::new(&self.options, &derived, workers);
        let last = (self.plan)(&mut schedule)?;
        let mut results: Vec<Buffer> = Vec::new();
        for step in &schedule.steps {
            let mut result = Buffer::zeroed(step.output_bytes)?;
            let own: Vec<_> =
                step.inputs.iter().map(|slot| bytes_of(slot, inputs, &results)).collect();
            step.kernel.run(workers, &own, &mut result)?;
            results.push(result);
        }
        let own = last.inputs.iter().map(|input| bytes_of(&input.slot, inputs, &results));
        last.kernel.run(workers, &own.collect::<Vec<_>>(), output)
    }
}

fn bytes_of<'a>(slot: &'a Slot, inputs: &[&'a [u8]], results: &'a [Buffer]) -> &'a [u8] {
    match slot {
        Slot::Input(position) => inputs[*position],
        Slot::Constant(constant) => constant.tensor.bytes(),
        Slot::Step(step) => &results[*step],
    }
}
