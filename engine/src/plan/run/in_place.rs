//! Runs a plan so that its only output replaces its first input.

use std::sync::Arc;

use itertools::chain;
use smallvec::SmallVec;

use super::Plan;
use super::step::{Source, Step};
use crate::plan::Fault;
use crate::plan::memory::Target;
use crate::runtime::{Buffer, Recycler, Workers};
use crate::schedule::InPlace;

impl Plan {
    /// The output must have the type of `first`, and each of its elements may depend on only the
    /// same element of that.
    pub(crate) fn run_in_place(
        &self,
        workers: &Workers,
        memory: &Arc<Recycler>,
        first: &mut [u8],
        others: &[&[u8]],
    ) -> Result<(), Fault> {
        let Some((earlier, last, kernel)) = self.ending_in_place() else {
            let mut saved = memory.take(first.len()).map_err(Fault::at(self.hungriest))?;
            saved.copy_from_slice(first);
            return self.run_into(workers, memory, &joined(&saved, others), &mut [first], None);
        };
        let (mut arena, no_outputs): (_, &mut [Buffer]) = (self.arena(memory)?, &mut []);
        for step in earlier {
            step.run(workers, &joined(first, others), &mut arena, no_outputs)?;
        }
        let written = |target: &Target| match target {
            Target::Arena(range) => &arena[range.clone()],
            Target::Output(_) => unreachable!("only the last step writes the output"),
        };
        let sources = last.inputs.iter().map(|source| match source {
            Source::Input(0) => None,
            Source::Input(position) => Some(others[position - 1]),
            _ => Some(source.read(&[], written)),
        });
        kernel.run_in_place(workers, &sources.collect::<SmallVec<[_; 8]>>(), first);
        Ok(())
    }

    /// The steps before the last, and that one with its kernel, if it can write the output in place.
    fn ending_in_place(&self) -> Option<(&[Step], &Step, &dyn InPlace)> {
        let (last, earlier) = self.steps.split_last()?;
        let kernel = last.kernel.in_place().filter(|_| matches!(last.output, Target::Output(_)))?;
        Some((earlier, last, kernel))
    }
}

fn joined<'a>(first: &'a [u8], others: &[&'a [u8]]) -> SmallVec<[&'a [u8]; 4]> {
    chain!([first], others.iter().copied()).collect()
}
