//! Binding: from an operation and its operands to the steps that compute it.

mod buffers;
mod cache;
mod constant;
mod dispatch;
mod extent;
mod index;
mod inquiries;
mod layout;
mod operand;
mod step;
#[cfg(test)]
mod tests;

use std::ops::Range;

use tensorproof_ir::{DType, OpError};

pub(crate) use self::buffers::Buffers;
pub use self::cache::{ConstantCache, fingerprint};
pub use self::constant::Constant;
pub(crate) use self::extent::{Extent, Extents};
pub(crate) use self::index::{step_index, unravel};
pub(crate) use self::inquiries::Inquiries;
pub use self::layout::row_major_order;
pub(crate) use self::layout::{Layout, coalesce};
pub(crate) use self::operand::Slot;
pub use self::operand::{BufferId, Operand};
pub use self::step::Step;
pub(crate) use self::step::{InPlace, Kernel};
use crate::operation::Dims;
use crate::runtime::Workers;
use crate::simd::Isa;

/// What can be varied about how kernels run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// The threads that work is cut up for. Results do not depend on it.
    pub threads: usize,
    /// The vector instructions to use. The CPU must have them.
    pub isa: Isa,
    /// The least work worth giving to a thread, in elements of a simple element-wise operation.
    pub task_size: usize,
    /// Whether a convolution may use Winograd's algorithm.
    pub winograd: bool,
}

/// The result that an operation is asked for.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The element type.
    pub dtype: DType,
    /// The dimensions, none of which is 0.
    pub shape: &'a [usize],
    /// The order of axes that would spare a later copy, if any would. A kernel may ignore it.
    pub order: Option<&'a Dims>,
}

/// Collects the steps that operations are bound to. The caller's inputs are the first buffers, and
/// each step writes the next.
pub struct Schedule<'a> {
    pub(crate) config: &'a Config,
    pub(crate) cache: &'a ConstantCache,
    /// For work done while binding, such as packing weights.
    pub(crate) workers: &'a Workers,
    pub(crate) inquiries: Inquiries,
    /// The bytes of the constants that the steps so far read, if Winograd's algorithm may be used.
    pub(crate) constant_bytes: usize,
    pub(crate) derived: Vec<Constant>,
    buffers: usize,
    steps: Vec<Result<Step, OpError>>,
}

impl<'a> Schedule<'a> {
    /// A schedule whose first `inputs` buffers are the caller's.
    pub fn new(
        config: &'a Config,
        cache: &'a ConstantCache,
        workers: &'a Workers,
        inputs: usize,
    ) -> Self {
        let (inquiries, constant_bytes, derived, steps) = Default::default();
        Schedule {
            config,
            cache,
            workers,
            inquiries,
            constant_bytes,
            derived,
            buffers: inputs,
            steps,
        }
    }

    /// Numbers the next buffer, for a step of the caller's own to write.
    pub fn next_buffer(&mut self) -> BufferId {
        self.buffers += 1;
        BufferId(self.buffers - 1)
    }

    /// The steps that were added since the last call, in order. One is an error if there was no
    /// memory for a constant that it reads.
    pub fn take_steps(&mut self) -> impl Iterator<Item = Result<Step, OpError>> {
        self.steps.drain(..)
    }

    /// Stands for all that binding has learnt since the last call, beyond its operands'
    /// [forms](Operand::form). An operation gets the same kernels for operands of the same forms,
    /// if this is the same too and [`Config::winograd`] is off.
    pub fn take_inquiries(&mut self) -> u64 {
        self.inquiries.take()
    }

    /// The step that writes the next buffer, by the kernel of `model` from what `earlier` reads.
    /// It is as sound as any, for [`Step::run`] checks each buffer against its kernel.
    pub fn repeat(&mut self, earlier: &Step, model: &Step) -> Step {
        self.next_buffer();
        earlier.with_kernel_of(model)
    }

    /// The packed forms that only the [`ConstantCache`] knows. Other schedules find them there
    /// for as long as the caller keeps these.
    pub fn into_derived(self) -> Vec<Constant> {
        self.derived
    }

    /// Adds a step that writes a new tensor with the dense `layout`.
    pub(crate) fn emit(
        &mut self,
        kernel: impl Kernel,
        inputs: &[&Operand],
        dtype: DType,
        layout: Layout,
    ) -> Operand {
        if self.config.winograd {
            let constants = inputs.iter().filter_map(|input| input.constant());
            self.constant_bytes += constants.map(|it| it.ty().byte_len()).sum::<usize>();
        }
        self.steps.push(Step::new(Box::new(kernel), inputs, layout.count() * width(dtype)));
        Operand { slot: Slot::Buffer(self.next_buffer()), dtype, layout }
    }

    /// How many of `items` one task should take, if each costs about `cost` simple elements.
    pub(crate) fn items_per_task(&self, items: usize, cost: usize) -> usize {
        /// Spare tasks let a thread that finishes early help the others.
        const TASKS_PER_THREAD: usize = 4;
        let Config { threads, task_size, .. } = *self.config;
        let worthwhile = items.saturating_mul(cost) / task_size.max(1);
        let tasks =
            if threads <= 1 { 1 } else { worthwhile.min(threads.saturating_mul(TASKS_PER_THREAD)) };
        let balanced = if tasks > threads { tasks - tasks % threads.max(1) } else { tasks };
        items.div_ceil(balanced.max(1)).max(1)
    }
}

/// The bytes that kernels give one element. A type narrower than a byte takes a whole one.
pub const fn width(dtype: DType) -> usize {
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
