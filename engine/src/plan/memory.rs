//! Packs the intermediate tensors of a plan into one arena.
//!
//! Tensors whose lives do not overlap share a slot, and each lies in the middle of it. Threads
//! split every tensor in the same proportions, so a core mostly overwrites what its own cache
//! holds. Taking a line from another core's cache can cost as much as fetching it from memory.

use std::collections::BTreeSet;
use std::ops::Range;

use itertools::Either::{self, Left, Right};
use itertools::izip;
use tensorproof_kernels::{BufferId, CACHE_LINE};

use super::Step;
use crate::{Options, Pass};

/// A slot is no more than this many times larger or smaller than the tensor that it is given to,
/// so that a small tensor with a long life does not hold much memory.
const SLACK: usize = 4;

/// Where a step writes.
#[derive(Clone)]
pub(super) enum Target {
    Arena(Range<usize>),
    /// The caller's buffer at this position.
    Output(usize),
}

/// The size of the arena, and where each step writes. The plan has so many `inputs`.
pub(super) fn targets(
    inputs: usize,
    steps: &[Step],
    outputs: &[usize],
    options: &Options,
) -> (usize, Vec<Target>) {
    fn writers(step: &Step, inputs: usize) -> impl Iterator<Item = usize> {
        step.reads().filter_map(move |BufferId(buffer)| buffer.checked_sub(inputs))
    }
    let (mut positions, mut readers) =
        (vec![None::<usize>; steps.len()], vec![0usize; steps.len()]);
    outputs.iter().enumerate().for_each(|(position, &step)| positions[step] = Some(position));
    steps.iter().flat_map(|step| writers(step, inputs)).for_each(|writer| readers[writer] += 1);

    let (mut slots, mut dead) = (Slots::default(), Vec::new());
    // For each step, its slot or else its position among the outputs.
    let mut dealt: Vec<Either<usize, usize>> = Vec::with_capacity(steps.len());
    for (step, position) in izip!(steps, &positions) {
        if options.uses(Pass::ReuseBuffers) {
            dead.drain(..).for_each(|slot| slots.vacate(slot));
        }
        dealt.push(position.map_or_else(|| Left(slots.take(step.output_bytes())), Right));
        for writer in writers(step, inputs) {
            readers[writer] -= 1;
            dead.extend(dealt[writer].left().filter(|_| readers[writer] == 0));
        }
    }
    let (bytes, place) = slots.lay_out();
    let target = |(step, dealt): (&Step, _)| match dealt {
        Left(slot) => Target::Arena(place(slot, step.output_bytes())),
        Right(position) => Target::Output(position),
    };
    (bytes, steps.iter().zip(dealt).map(target).collect())
}

/// Deals out slots, which may grow until all have been dealt.
#[derive(Default)]
struct Slots {
    sizes: Vec<usize>,
    /// The size and number of each that is vacant.
    vacant: BTreeSet<(usize, usize)>,
}

impl Slots {
    /// The number of a slot for `bytes`: the smallest that is large enough, or else one that
    /// grows.
    fn take(&mut self, bytes: usize) -> usize {
        let size = padded(bytes);
        let larger = self.vacant.range((size, 0)..=(size.saturating_mul(SLACK), usize::MAX)).next();
        let smaller = || self.vacant.range((size / SLACK, 0)..(size, 0)).next_back();
        let Some(&(old, slot)) = larger.or_else(smaller) else {
            self.sizes.push(size);
            return self.sizes.len() - 1;
        };
        self.vacant.remove(&(old, slot));
        self.sizes[slot] = old.max(size);
        slot
    }

    fn vacate(&mut self, slot: usize) {
        self.vacant.insert((self.sizes[slot], slot));
    }

    /// The size of the arena, and where some bytes in a slot lie.
    fn lay_out(self) -> (usize, impl Fn(usize, usize) -> Range<usize>) {
        let mut end = 0usize;
        let start = |&size| {
            let next = end.saturating_add(size);
            std::mem::replace(&mut end, next)
        };
        let starts: Vec<usize> = self.sizes.iter().map(start).collect();
        (end, move |slot: usize, bytes| {
            let margin = (self.sizes[slot] - padded(bytes)) / 2;
            let start = starts[slot].saturating_add(margin - margin % CACHE_LINE);
            start..start.saturating_add(bytes)
        })
    }
}

fn padded(bytes: usize) -> usize {
    bytes.max(1).checked_next_multiple_of(CACHE_LINE).unwrap_or(usize::MAX)
}
