//! Whose turn it is.

use std::time::Duration;

use super::{Budget, Campaign, Shard};
use crate::generate::{Property, case_seed};

/// Gives every property one turn, and then turns in proportion to its weight, but fewer if they
/// are slow. This is stride scheduling.
pub(super) struct Schedule {
    entries: Vec<Entry>,
    seed: u64,
    shard: Shard,
    /// Cases of each property, over all shards.
    quota: Option<u64>,
    /// Seconds that a turn usually takes.
    usual: f64,
}

struct Entry {
    property: &'static Property,
    /// The number of its next case.
    next: u64,
    /// The turns that it has had, weighted. The lowest goes next.
    clock: f64,
    /// How many of its latest turns in a row gave the backend nothing that it would run.
    declined: u32,
}

/// The right to run one case of a property.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) property: &'static Property,
    pub(super) seed: u64,
    position: usize,
}

impl Schedule {
    pub(super) fn new(properties: Vec<&'static Property>, campaign: &Campaign) -> Schedule {
        let &Campaign { seed, shard, budget, .. } = campaign;
        // Each property starts on a different shard, so that even single cases are shared out.
        let entry = |(position, property)| Entry {
            property,
            next: (shard.index + position) % shard.count,
            clock: 0.0,
            declined: 0,
        };
        let quota = if let Budget::Cases(count) = budget { Some(count) } else { None };
        let entries = (0..).zip(properties).map(entry).collect();
        Schedule { entries, seed, shard, quota, usual: 1e-3 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn has(&self, property: &str) -> bool {
        self.entries.iter().any(|entry| entry.property.name == property)
    }

    /// The properties that are due at least one case in this shard.
    pub(super) fn due(&self) -> impl Iterator<Item = &'static Property> {
        let is_due =
            |entry: &&Entry| self.quota.is_none_or(|quota| entry.next % self.shard.count < quota);
        self.entries.iter().filter(is_due).map(|entry| entry.property)
    }

    /// The turns that are left, if they are counted.
    pub(super) fn total(&self) -> Option<u64> {
        let left =
            |quota: u64, entry: &Entry| quota.saturating_sub(entry.next).div_ceil(self.shard.count);
        self.quota
            .map(|quota| self.entries.iter().map(|e| left(quota, e)).fold(0, u64::saturating_add))
    }

    pub(super) fn next(&mut self) -> Option<Turn> {
        let waiting = self.entries.iter_mut().enumerate();
        let waiting =
            waiting.filter(|(_, entry)| self.quota.is_none_or(|quota| entry.next < quota));
        let (position, entry) = waiting.min_by(|a, b| a.1.clock.total_cmp(&b.1.clock))?;
        // Properties that share a seed tend to share shapes. Counted cases put up with that, so as
        // not to depend on which other properties were selected.
        let stream = if self.quota.is_some() { 0 } else { (position as u64) << 40 };
        let seed = case_seed(self.seed, stream + entry.next);
        entry.next += self.shard.count;
        entry.clock += 1.0 / entry.property.weight as f64;
        Some(Turn { property: entry.property, seed, position })
    }

    /// Charges a property for the time that its turn took, and ever more for a run of turns whose
    /// cases the backend would not take.
    pub(super) fn charge(&mut self, turn: Turn, time: Duration, has_run: bool) {
        // One stall, which may be the machine's doing, must not silence a property for good.
        let turns = (time.as_secs_f64() / self.usual).min(10.0);
        let entry = &mut self.entries[turn.position];
        entry.declined = if has_run { 0 } else { (entry.declined + 1).min(16) };
        let penalty = f64::from(entry.declined.saturating_sub(2).pow(2));
        entry.clock += (turns + penalty) / entry.property.weight as f64;
        if has_run {
            // A moving average over about a hundred turns.
            self.usual += (turns - 1.0) * self.usual / 100.0;
        }
    }
}
