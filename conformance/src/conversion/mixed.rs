//! AFTER with some regions kept as they were, as converting again with a list would make it.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::noise::{self, Snr};
use super::ops;
use super::region::{Change, Pairing, Region};
use crate::case::cut::Values;

impl Pairing<'_> {
    /// The worst error in the outputs, when each region that `is_kept` has BEFORE's steps and types.
    pub(super) fn run_mixed(&self, is_kept: &[bool]) -> Snr {
        let changed = self.mixed_values(is_kept);
        changed
            .map_or(Snr::LOST, |changed| self.output_snr(|name| self.after.value(name, &changed)))
    }

    fn mixed_values(&self, is_kept: &[bool]) -> Option<Values> {
        let kept = self.regions.iter().zip(is_kept).filter(|it| *it.1).map(|it| it.0);
        let kept: FxHashMap<usize, &Region> =
            kept.map(|it| (it.steps[it.steps.len() - 1], it)).collect();
        // The results of kept regions, before they are rounded for a user that is not kept.
        let (mut changed, mut wide) = (Values::default(), Values::default());
        for position in 0..self.after.steps.len() {
            let Some(region) = kept.get(&position) else {
                self.after.rerun(position, &mut changed).ok()?;
                continue;
            };
            let value = |name: &str| wide.get(name).or_else(|| self.after.value(name, &changed));
            let results = self.run_originals(region, value)?;
            // Its results that stand for nothing can come only from the step itself.
            if self.after.steps[position].results().count() > region.results.len() {
                self.after.rerun(position, &mut changed).ok()?;
            }
            for &(name, counterpart) in &region.results {
                let result = self.before.value(counterpart, &results)?;
                let rounded = noise::convert(result, self.matching.values[name].ty());
                self.after.change(&mut changed, name.into(), rounded);
                wide.insert(name.into(), result.clone());
            }
        }
        Some(changed)
    }

    /// Whether a region only casts or quantises a tensor that passes between two others.
    pub(super) fn is_wrapping(&self, region: &Region) -> bool {
        let nodes = region.steps.iter().map(|&position| self.after.node(position)).collect_vec();
        region.change != Change::Nothing
            && nodes.iter().all(|node| ops::is_wrapper(node.op))
            && !region.originals.iter().any(|&at| ops::is_wrapper(self.before.node(at).op))
    }
}
