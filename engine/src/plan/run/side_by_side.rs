//! Runs the steps of a parallel multi-convolution, each crew on threads of its own.

use std::ops::DerefMut;
use std::sync::OnceLock;

use itertools::Itertools;
use smallvec::SmallVec;

use super::step::Step;
use crate::plan::Fault;
use crate::plan::memory::Target;
use crate::runtime::{SharedSlice, Workers};
use crate::schedule::{self, Slot};

/// For each step, whether it may overlap in time with the one before it. It may if both are seated
/// for one node, and it reads nothing that another crew of their group writes.
pub(super) fn overlaps(steps: &[schedule::Step]) -> Vec<bool> {
    let mut first = 0;
    let mut overlaps = |(position, step): (usize, &schedule::Step)| {
        let is_ready = |slot: &Slot| match *slot {
            Slot::Step(writer) => writer < first || steps[writer].seat == step.seat,
            Slot::Input(_) | Slot::Constant(_) => true,
        };
        let overlaps = position > first
            && step.seat.and(steps[first].seat).is_some()
            && step.origin == steps[first].origin
            && step.inputs.iter().all(is_ready);
        if !overlaps {
            first = position;
        }
        overlaps
    };
    steps.iter().enumerate().map(&mut overlaps).collect()
}

/// Whether there is anything to gain.
pub(super) fn has_several_crews(group: &[Step]) -> bool {
    !group.iter().map(|step| step.seat).all_equal()
}

/// Runs a group of steps that [overlap](overlaps), within which no memory is reused.
pub(super) fn run(
    group: &[Step],
    workers: &Workers,
    inputs: &[&[u8]],
    arena: &mut [u8],
    outputs: &mut [impl DerefMut<Target = [u8]>],
) -> Result<(), Fault> {
    let seats: SmallVec<[_; 8]> = group.iter().filter_map(|step| step.seat).unique().collect();
    let arena = SharedSlice::new(arena);
    let outputs: SmallVec<[_; 8]> =
        outputs.iter_mut().map(|output| (0..output.len(), SharedSlice::new(output))).collect();
    let place = |target: &Target| match target {
        Target::Arena(range) => (&arena, range.clone()),
        Target::Output(position) => (&outputs[*position].1, outputs[*position].0.clone()),
    };
    let fault = OnceLock::new();
    workers.for_each(seats.len(), |crew| {
        let workers = Workers::new(seats[crew].threads);
        let mut own = group.iter().filter(|step| step.seat == Some(seats[crew]));
        let outcome = own.try_for_each(|step| {
            let read = |target: &Target| {
                let (memory, range) = place(target);
                // SAFETY: it was written before the group or earlier by this crew.
                unsafe { memory.read(range) }
            };
            let (memory, range) = place(&step.output);
            // SAFETY: no other step of the group writes there, and only this crew reads it, later.
            step.compute(&workers, inputs, read, unsafe { memory.part(range) })
        });
        _ = outcome.map_err(|error| fault.set(error));
    });
    fault.into_inner().map_or(Ok(()), Err)
}
