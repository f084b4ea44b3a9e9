//! Measuring each region, and choosing those that are causes of damage.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorproof_ir::Node;

use super::diagnosis::Diagnosis;
use super::noise::Snr;
use super::region::{Change, Pairing, Region};
use super::report::{Cause, Damage, Measured};
use crate::case::cut::Values;

/// The most causes that are given.
const MOST: usize = 50;

/// Causes of one kind at like places are given as one if their own errors are at least this bad.
/// Milder ones differ too much in their effects.
const RUINED: Snr = Snr(6.0);

impl<'a> Pairing<'a> {
    /// The errors at each region, given the values that AFTER has as it is `written`.
    pub(super) fn measure(&self, written: &Values) -> Vec<Measured> {
        let mut depths = FxHashMap::<&str, usize>::default();
        let measure = |region: &Region<'a>| {
            let deepest = region.operands.iter().filter_map(|name| depths.get(name)).max();
            let (depth, node) = (deepest.unwrap_or(&0) + 1, self.principal(region));
            depths.extend(region.results.iter().map(|it| (it.0, depth)));
            Measured {
                node: node.label().into(),
                op: node.op_name(),
                tensor: region.results[0].0.into(),
                counterpart: region.results[0].1.into(),
                depth,
                own: (!self.inherits(region)).then(|| self.own_snr(region)),
                so_far: self.snr(region, written),
                effect: None,
            }
        };
        self.regions.iter().map(measure).collect()
    }

    /// The causes, the gravest first: the regions that are `proved` to have changed, and those whose
    /// effect is below `enough`.
    pub(super) fn causes(&self, nodes: &[Measured], proved: &[usize], enough: Snr) -> Vec<Cause> {
        let effect = |number: usize| nodes[number].effect.unwrap_or(Snr::EXACT);
        let is_cause = |number: &usize| proved.contains(number) || effect(*number) < enough;
        let mut groups = BTreeMap::<usize, (Diagnosis, Vec<usize>)>::new();
        let mut leaders = FxHashMap::default();
        for number in (0..nodes.len()).filter(is_cause) {
            let (region, diagnosis) =
                (&self.regions[number], self.diagnose(&self.regions[number], effect(number)));
            let is_grouped = diagnosis.0 != Damage::DifferentFunction
                && (diagnosis.0 != Damage::Coarse || self.own_snr(region) < RUINED);
            let place = (diagnosis.0, self.surroundings(region));
            let leader = if is_grouped { *leaders.entry(place).or_insert(number) } else { number };
            groups.entry(leader).or_insert((diagnosis, Vec::new())).1.push(number);
        }
        let cause = |((kind, detail), members): (Diagnosis, Vec<usize>)| {
            let mut at = nodes[members[0]].clone();
            if members.len() > 1 {
                let is_kept = (0..nodes.len())
                    .map(|it| self.regions[it].change != Change::Nothing && !members.contains(&it));
                at.effect = Some(self.run_mixed(&is_kept.collect_vec()));
            }
            Cause {
                at,
                kind,
                detail,
                between: self.between(&self.regions[members[0]]),
                is_proved: proved.contains(&members[0]),
                others: members[1..].iter().map(|&it| nodes[it].node.clone()).collect(),
            }
        };
        // Of those that each leave nothing of the signal, the first to run is the one to mend first.
        let gravity = |cause: &Cause| cause.at.effect.unwrap_or(Snr::EXACT).max(Snr(1.0));
        let causes = groups.into_values().map(cause);
        let causes = causes.sorted_by_key(gravity);
        // A node whose result stands for nothing lies in each region that reads it.
        causes.unique_by(|cause| cause.at.node.clone()).take(MOST).collect()
    }

    /// The node of BEFORE that makes a region's result, and those that read it.
    fn neighbours(&self, region: &Region) -> (Option<&'a Node>, Vec<&'a Node>) {
        let (before, tensor) = (self.before, region.results[0].1);
        let readers = before.users(tensor).iter().map(|&position| before.node(position));
        let readers = readers.filter(|node| node.results().any(|name| before.is_live(name)));
        (before.maker(tensor).map(|position| before.node(position)), readers.collect())
    }

    /// The ops at and around a region, which are the same in each layer of a model.
    fn surroundings(&self, region: &Region) -> Vec<String> {
        let (maker, readers) = self.neighbours(region);
        [self.principal(region)]
            .into_iter()
            .chain(maker)
            .chain(readers)
            .map(Node::op_name)
            .collect()
    }

    /// Where a cast or a quantiser lies, in the names of AFTER.
    fn between(&self, region: &Region<'a>) -> Option<String> {
        self.is_wrapping(region).then_some(())?;
        let tensor = region.results[0].1;
        let mut others = self.regions.iter().filter(|other| !self.is_wrapping(other));
        let maker = others.clone().find(|other| other.results.iter().any(|it| it.1 == tensor));
        let reader =
            others.find(|it| it.operands.iter().any(|name| self.counterpart(name) == Some(tensor)));
        let name = |region: Option<&Region>, end: &str| match region.map(|it| self.principal(it)) {
            Some(node) => format!("{} {}", node.op_name(), node.label()),
            None => end.into(),
        };
        Some(format!("{} and {}", name(maker, "the input"), name(reader, "the output")))
    }
}
