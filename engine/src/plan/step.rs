//! One step of a plan: a kernel, or a loop over a plan of its own.

use itertools::Either::{Left, Right};
use tensorproof_kernels::{BufferId, Workers};

use super::NodeError;
use super::loops::BoundLoop;

/// Some work that writes one buffer.
pub(crate) struct Step {
    pub(super) action: Action,
    /// The number of the node that it works for.
    pub origin: usize,
}

pub(super) enum Action {
    Kernel(tensorproof_kernels::Step),
    Loop(Box<BoundLoop>),
}

impl Step {
    /// What a profile calls it.
    pub(crate) fn name(&self) -> String {
        match &self.action {
            Action::Kernel(kernel) => kernel.name(),
            Action::Loop(repeated) => repeated.name(),
        }
    }

    pub(super) fn kernel(&self) -> Option<&tensorproof_kernels::Step> {
        if let Action::Kernel(kernel) = &self.action { Some(kernel) } else { None }
    }

    /// Whether it only puts an operand into the form that a later step reads.
    pub(crate) fn only_rearranges(&self) -> bool {
        self.kernel().is_some_and(|kernel| kernel.only_rearranges())
    }

    pub(super) fn reads(&self) -> impl Iterator<Item = BufferId> {
        match &self.action {
            Action::Kernel(kernel) => Left(kernel.reads()),
            Action::Loop(repeated) => Right(repeated.reads()),
        }
    }

    pub(super) fn output_bytes(&self) -> usize {
        match &self.action {
            Action::Kernel(kernel) => kernel.output_bytes(),
            Action::Loop(repeated) => repeated.output_bytes(),
        }
    }

    /// About the memory that it takes, apart from its constants.
    pub(super) fn own_bytes(&self) -> usize {
        match &self.action {
            Action::Kernel(kernel) => kernel.own_bytes(),
            Action::Loop(repeated) => repeated.own_bytes(),
        }
    }

    #[inline]
    pub(super) fn run<'a>(
        &'a self,
        workers: &Workers,
        read: impl Fn(BufferId) -> &'a [u8],
        output: &mut [u8],
    ) -> Result<(), NodeError> {
        match &self.action {
            Action::Kernel(kernel) => kernel
                .run(workers, read, output)
                .map_err(|cause| NodeError { origin: self.origin, cause }),
            Action::Loop(repeated) => repeated.run(workers, &read, output),
        }
    }
}
