//! Packs the intermediate tensors of a plan into one arena.
//!
//! Tensors whose lives do not overlap share a slot, and each lies in the middle of it. Threads
//! split every tensor in the same proportions, so a core mostly overwrites what its own cache
//! holds. Taking a line from another core's cache can cost as much as fetching it from memory.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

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

/// For each step, the number of its slot, or else its position among the outputs.
#[derive(Clone)]
pub(super) struct Slots {
    dealt: Arc<[Either<usize, usize>]>,
    count: usize,
    /// What the steps wrote in all when these were dealt.
    bytes: usize,
}

impl Slots {
    /// The plan has so many `inputs`.
    pub(super) fn deal(
        inputs: usize,
        steps: &[Step],
        outputs: &[usize],
        options: &Options,
    ) -> Slots {
        fn writers(step: &Step, inputs: usize) -> impl Iterator<Item = usize> {
            step.reads().filter_map(move |BufferId(buffer)| buffer.checked_sub(inputs))
        }
        let (mut positions, mut readers) =
            (vec![None::<usize>; steps.len()], vec![0usize; steps.len()]);
        outputs.iter().enumerate().for_each(|(position, &step)| positions[step] = Some(position));
        steps.iter().flat_map(|step| writers(step, inputs)).for_each(|writer| readers[writer] += 1);

        let (mut dealer, mut dead) = (Dealer::default(), Vec::new());
        let mut dealt = Vec::with_capacity(steps.len());
        for (step, position) in izip!(steps, &positions) {
            if options.uses(Pass::ReuseBuffers) {
                dead.drain(..).for_each(|slot| dealer.vacate(slot));
            }
            dealt.push(position.map_or_else(|| Left(dealer.take(step.output_bytes())), Right));
            for writer in writers(step, inputs) {
                readers[writer] -= 1;
                dead.extend(dealt[writer].left().filter(|_| readers[writer] == 0));
            }
        }
        Slots { dealt: dealt.into(), count: dealer.sizes.len(), bytes: total_bytes(steps) }
    }

    /// Whether these serve `steps` too, which read what those did that they were dealt to.
    pub(super) fn suit(&self, steps: &[Step], outputs: &[usize]) -> bool {
        /// Tensors that were of a size when the slots were dealt drift apart as sizes grow.
        const MOST_GROWTH: usize = 8;
        let is_in_place = |(position, &step)| self.dealt[step] == Right(position);
        steps.len() == self.dealt.len()
            && outputs.iter().enumerate().all(is_in_place)
            && total_bytes(steps) / MOST_GROWTH <= self.bytes
    }

    /// The size of the arena, and where each step writes.
    pub(super) fn lay_out(&self, steps: &[Step]) -> (usize, Vec<Target>) {
        let mut slots = vec![0..0usize; self.count];
        for (step, dealt) in izip!(steps, &*self.dealt) {
            if let &Left(slot) = dealt {
                slots[slot].end = slots[slot].end.max(padded(step.output_bytes()));
            }
        }
        let mut end = 0usize;
        for slot in &mut slots {
            *slot = end..end.saturating_add(slot.end);
            end = slot.end;
        }
        let target = |(step, dealt): (&Step, &Either<usize, usize>)| match *dealt {
            Left(slot) => {
                let margin = slots[slot].len().saturating_sub(padded(step.output_bytes())) / 2;
                let start = slots[slot].start + (margin - margin % CACHE_LINE);
                Target::Arena(start..start.saturating_add(step.output_bytes()))
            }
            Right(position) => Target::Output(position),
        };
        (end, izip!(steps, &*self.dealt).map(target).collect())
    }
}

/// Deals out slots, which may grow until all have been dealt.
#[derive(Default)]
struct Dealer {
    sizes: Vec<usize>,
    /// The size and number of each that is vacant.
    vacant: BTreeSet<(usize, usize)>,
}

impl Dealer {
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
}

fn total_bytes(steps: &[Step]) -> usize {
    steps.iter().map(Step::output_bytes).fold(0, usize::saturating_add)
}

fn padded(bytes: usize) -> usize {
    bytes.max(1).checked_next_multiple_of(CACHE_LINE).unwrap_or(usize::MAX)
}
