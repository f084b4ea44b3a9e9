//! What a campaign has learnt so far: what the backend lacks, and what has not been tried.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::features::Features;

/// The chance that a backend lacks something that it has never been sent.
const PRIOR: f32 = 0.05;

/// The chance that it declines a case for a reason that no feature captures.
const LEAK: f32 = 0.02;

/// Workers share it without a lock. A lost update or a collision only makes for a poorer choice.
pub(super) struct Guide {
    /// For each need, the bits of the chance that the backend lacks it.
    lacking: Table,
    /// For each pair, the cases that have had it.
    tried: Table,
}

/// Counters by hash.
struct Table(Box<[AtomicU32]>);

impl Table {
    fn new(value: u32) -> Table {
        Table((0..1 << 20).map(|_| value.into()).collect())
    }

    fn at(&self, hash: u64) -> &AtomicU32 {
        &self.0[(hash ^ hash >> 32) as usize % self.0.len()]
    }
}

impl Guide {
    pub(super) fn new() -> Guide {
        Guide { lacking: Table::new(PRIOR.to_bits()), tried: Table::new(0) }
    }

    /// The chance that the backend takes the case. Anything untried gets the benefit of the doubt.
    pub(super) fn support(&self, features: &Features) -> f32 {
        self.suspicions(features).map(|lack| ((1.0 - lack) / (1.0 - PRIOR)).min(1.0)).product()
    }

    /// How much of the case is new. Large graphs have more pairs but also cost more.
    pub(super) fn novelty(&self, features: &Features) -> f32 {
        let freshness = |&pair| (1.0 + self.tried.at(pair).load(Relaxed) as f32).powi(-2);
        features.pairs.iter().map(freshness).sum::<f32>()
            / (features.pairs.len() as f32 + 1.0).sqrt()
    }

    /// Notes that the backend ran the case.
    pub(super) fn ran(&self, features: &Features) {
        features.needs.iter().for_each(|&need| self.lacking.at(need).store(0, Relaxed));
        for &pair in &features.pairs {
            self.tried.at(pair).fetch_add(1, Relaxed);
        }
    }

    /// Notes that it would not. Bayes's rule shares the blame among the needs that it has never
    /// met, so that one which is already suspect excuses the others.
    pub(super) fn declined(&self, features: &Features) {
        let taken =
            (1.0 - LEAK) * self.suspicions(features).map(|lack| 1.0 - lack).product::<f32>();
        for &need in &features.needs {
            let raise = |bits| Some((f32::from_bits(bits) / (1.0 - taken)).min(0.999).to_bits());
            let _ = self.lacking.at(need).fetch_update(Relaxed, Relaxed, raise);
        }
    }

    /// For each of the case's needs, the chance that the backend lacks it.
    fn suspicions(&self, features: &Features) -> impl Iterator<Item = f32> {
        features.needs.iter().map(|&need| f32::from_bits(self.lacking.at(need).load(Relaxed)))
    }
}
