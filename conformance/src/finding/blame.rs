//! The settings and the optimiser's passes that a failure depends on.

use itertools::Itertools;

use super::triage::unoptimised;
use crate::backend::{Failure, Knob};
use crate::{Judge, Trial, Verdict};

/// The most passes that are named. Where several can make the same rewrite, all must be off.
const PASSES: usize = 3;

/// What was learnt by running a failing trial under other settings.
pub(super) struct Blame {
    pub(super) needs_optimisation: Option<bool>,
    pub(super) passes: Vec<String>,
    pub(super) remarks: Vec<String>,
}

struct Search<'a> {
    judge: &'a mut Judge,
    trial: &'a Trial,
    failure: &'a Failure,
}

impl Blame {
    pub(super) fn find(
        judge: &mut Judge,
        trial: &Trial,
        failure: &Failure,
        is_shrunk: bool,
    ) -> Blame {
        let shown = judge.backend.show(&trial.case, &trial.settings, &judge.limit);
        let mut remarks = Vec::from_iter(shown);
        let needed = trial.settings.iter().map(|(name, value)| format!("{name}={value}"));
        if !trial.settings.is_empty() {
            remarks.push(format!("It appears with {}.", needed.format(" and ")));
        }
        let (plain, knobs) = (unoptimised(judge, trial), judge.backend.description().knobs.clone());
        let mut search = Search { judge, trial, failure };
        let needs_optimisation = plain.and_then(|plain| search.passes(&trial.with_settings(plain)));
        match needs_optimisation {
            Some(true) => remarks.push("It goes away with optimisation off.".into()),
            Some(false) => remarks.push("It stays with optimisation off.".into()),
            None if trial.case.model.graph.nodes.len() > 1 && is_shrunk => {
                remarks.push("No node fails alone.".into());
            }
            None => {}
        }
        let may_be_pass = needs_optimisation != Some(false);
        let passes = may_be_pass.then(|| search.culprits()).flatten().unwrap_or_default();
        let disabling = (!passes.is_empty()).then(|| format!("disable={}", passes.join(",")));
        let cures = knobs.iter().filter_map(|knob| search.cure(knob));
        let cures = disabling.into_iter().chain(cures).join(", or ");
        if !cures.is_empty() {
            remarks.push(format!("It goes away with {cures}."));
        }
        Blame { needs_optimisation, passes, remarks }
    }
}

/// `trial`, with the optimiser's `passes` turned off.
pub(super) fn without(trial: &Trial, passes: &[String]) -> Trial {
    let mut settings = trial.settings.clone();
    let disabled = settings.get(Knob::DISABLE).into_iter().chain(passes).join(",");
    settings.insert(Knob::DISABLE.into(), disabled);
    trial.with_settings(settings)
}

impl Search<'_> {
    /// The latest passes without which the trial passes, by bisection. An earlier one that would
    /// also do has most likely only prepared the way, as constant folding does.
    fn culprits(&mut self) -> Option<Vec<String>> {
        let all = self.judge.backend.description().passes.clone();
        let (mut found, mut rest) = (Vec::new(), &all[..]);
        if all.is_empty() || !self.passes_without(&all)? {
            return None;
        }
        while found.len() < PASSES && !rest.is_empty() {
            // It passes without the suffix from `low`, and fails without that from `high`.
            let (mut low, mut high) = (0, rest.len());
            while high - low > 1 {
                let middle = low.midpoint(high);
                let is_cured = self.passes_without(&[&found, &rest[middle..]].concat())?;
                *if is_cured { &mut low } else { &mut high } = middle;
            }
            found.push(rest[low].clone());
            rest = &rest[high..];
            if self.passes_without(&found)? {
                return Some(found);
            }
        }
        None
    }

    fn passes_without(&mut self, passes: &[String]) -> Option<bool> {
        self.passes(&without(self.trial, passes))
    }

    /// The least step towards a knob's plainest value that makes the trial pass.
    fn cure(&mut self, knob: &Knob) -> Option<String> {
        let current = self.trial.settings.get(&knob.name).unwrap_or(&knob.default);
        let position = knob.values.iter().take_while(|value| *value != current).count();
        // Turning optimisation off has a remark of its own.
        let plainest = usize::from(knob.name == Knob::OPTIMISATION);
        let plainer = knob.values.get(plainest..position)?;
        plainer.iter().rev().find_map(|value| {
            let trial = self.trial.with_settings(knob.set(&self.trial.settings, value));
            self.passes(&trial)?.then(|| format!("{}={value}", knob.name))
        })
    }

    /// Whether `trial` passes, unless the backend has no answer either way.
    fn passes(&mut self, trial: &Trial) -> Option<bool> {
        match self.judge.verdict(trial) {
            Verdict::Passed(_) => Some(true),
            Verdict::Failed(failure) if failure.kind == self.failure.kind => Some(false),
            // An error may say "unsupported" and be a refusal all the same.
            Verdict::Failed(failure) if failure.is_declined() && self.failure.is_declined() => {
                Some(false)
            }
            _ => None,
        }
    }
}
