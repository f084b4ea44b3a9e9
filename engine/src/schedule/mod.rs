//! The list of kernels that a plan will run, and what a primitive needs to add its own.

mod buffers;
mod derived;
mod index;
mod layout;

use std::ops::Range;

use smallvec::SmallVec;
use tensorproof_ir::{DType, OpError};

pub(crate) use self::buffers::Buffers;
pub(crate) use self::derived::Derived;
pub(crate) use self::index::{step_index, unravel};
pub(crate) use self::layout::{Layout, coalesce, row_major_order};
use crate::Options;
use crate::program::{Constant, Dims, Seat};
use crate::runtime::Workers;

/// A computation whose every choice has been made.
pub(crate) trait Kernel: Send + Sync + 'static {
    /// What a profile calls this step, such as `winograd 4x4`.
    fn name(&self) -> String;

    /// Fills all of `output`, whose contents on entry are arbitrary. Each input is a whole buffer,
    /// into which the operand's [`Layout`] points. The result must not depend on `workers`.
    fn run(&self, workers: &Workers, inputs: &[&[u8]], output: &mut [u8]) -> Result<(), OpError>;

    /// This kernel, if it can write its result over an operand.
    fn in_place(&self) -> Option<&dyn InPlace> {
        None
    }

    /// Whether this only puts an operand into the form that a later step reads.
    fn only_rearranges(&self) -> bool {
        false
    }

    /// Whether inputs must be aligned for their type, which may cost a copy of a weight.
    fn needs_alignment(&self) -> bool {
        true
    }
}

/// A kernel that reads an element of an operand only to write the same element of its result.
pub(crate) trait InPlace {
    /// As [`Kernel::run`]. An input that is `None` is what `output` holds on entry, and must have
    /// the result's type and layout.
    fn run_in_place(&self, workers: &Workers, inputs: &[Option<&[u8]>], output: &mut [u8]);
}

/// A buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Slot {
    Input(usize),
    Constant(Constant),
    /// The output of the step with this number.
    Step(usize),
}

/// A tensor in memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Placed {
    pub slot: Slot,
    pub dtype: DType,
    pub layout: Layout,
}

impl Placed {
    pub(crate) fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The same buffer, read another way.
    pub(crate) fn with_layout(&self, layout: Layout) -> Placed {
        Placed { slot: self.slot.clone(), dtype: self.dtype, layout }
    }

    /// See [`Layout::permuted`].
    pub(crate) fn permuted(&self, axes: &[usize]) -> Placed {
        self.with_layout(self.layout.permuted(axes))
    }

    /// See [`Layout::swapped`].
    pub(crate) fn swapped(&self, a: usize, b: usize) -> Placed {
        self.with_layout(self.layout.swapped(a, b))
    }

    /// The whole buffer, at any alignment, if it is known while planning. A constant `Placed` is
    /// a good key for [`Derived`].
    pub(crate) fn constant_bytes(&self) -> Option<&[u8]> {
        match &self.slot {
            Slot::Constant(constant) => Some(constant.tensor.bytes()),
            Slot::Input(_) | Slot::Step(_) => None,
        }
    }
}

/// The result that a primitive is asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    /// The order of axes that would spare a later copy, if any would. It is only a wish.
    pub order: Option<&'a Dims>,
}

pub(crate) struct Step {
    pub kernel: Box<dyn Kernel>,
    pub inputs: SmallVec<[Slot; 3]>,
    pub output_bytes: usize,
    /// The number of the node that this step works for.
    pub origin: usize,
    pub seat: Option<Seat>,
}

/// Collects steps. Each primitive has a function that takes this, its placed arguments and a
/// [`Request`], adds the steps it needs, and returns where its result will be.
pub(crate) struct Schedule<'a> {
    pub options: &'a Options,
    pub derived: &'a Derived,
    /// For work done while planning, such as packing weights.
    pub workers: &'a Workers,
    pub steps: Vec<Step>,
    pub origin: usize,
}

impl<'a> Schedule<'a> {
    pub(crate) fn new(options: &'a Options, derived: &'a Derived, workers: &'a Workers) -> Self {
        Schedule { options, derived, workers, steps: Vec::new(), origin: 0 }
    }

    /// Adds a step that writes a new tensor with the dense `layout`.
    pub(crate) fn emit(
        &mut self,
        kernel: impl Kernel,
        inputs: &[&Placed],
        dtype: DType,
        layout: Layout,
    ) -> Placed {
        self.steps.push(Step {
            kernel: Box::new(kernel),
            inputs: inputs.iter().map(|input| input.slot.clone()).collect(),
            output_bytes: layout.count() * width(dtype),
            origin: self.origin,
            seat: None,
        });
        Placed { slot: Slot::Step(self.steps.len() - 1), dtype, layout }
    }

    /// How many of `items` one task should take, if each costs about `cost` simple elements.
    pub(crate) fn items_per_task(&self, items: usize, cost: usize) -> usize {
        /// Spare tasks let a thread that finishes early help the others.
        const TASKS_PER_THREAD: usize = 4;
        let Options { threads, task_size, .. } = *self.options;
        let worthwhile = items.saturating_mul(cost) / task_size.max(1);
        let tasks = if threads == 1 { 1 } else { worthwhile.min(threads * TASKS_PER_THREAD) };
        let balanced = if tasks > threads { tasks - tasks % threads } else { tasks };
        items.div_ceil(balanced.max(1)).max(1)
    }
}

/// The bytes that the engine gives one element.
pub(crate) const fn width(dtype: DType) -> usize {
    dtype.bytes_for(1)
}

/// `with_width!(bytes, T => body)` runs `body` with `T` as an unsigned integer of that width.
macro_rules! with_width {
    ($bytes:expr, $T:ident => $body:expr) => {
        match $bytes {
            1 => {
                type $T = u8;
                $body
            }
            2 => {
                type $T = u16;
                $body
            }
            4 => {
                type $T = u32;
                $body
            }
            _ => {
                type $T = u64;
                $body
            }
        }
    };
}
pub(crate) use with_width;

/// Share number `index` of `items` that are dealt evenly into `shares`.
#[inline]
pub(crate) fn share(items: usize, index: usize, shares: usize) -> Range<usize> {
    if shares == 1 { 0..items } else { items * index / shares..items * (index + 1) / shares }
}
