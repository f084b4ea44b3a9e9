//! What a campaign found, and the files that say so.

mod drawing;
mod expect;
mod files;
mod html;
mod junit;
mod model;
mod tally;
mod unchecked;

use std::collections::BTreeMap;
use std::time::Instant;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tensorproof_ir::{DType, Op};

pub use self::expect::Expectations;
pub use self::html::page;
pub use self::model::{ModelReport, NodeReport, Standing};
pub(crate) use self::tally::Outcome;
pub use self::tally::{Errors, Tally};
pub use self::unchecked::{Reason, Unchecked};
use crate::backend::{self, Description, Failure};
use crate::finding::{self, Finding, Origin, Rank};

/// The results of a campaign, or of several shards of one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// The runtime's name.
    pub backend: String,
    /// The runtime's version.
    pub version: String,
    /// The campaign's seed.
    pub seed: u64,
    /// How long it took.
    pub seconds: f64,
    /// Whether it was stopped early.
    pub interrupted: bool,
    /// Whether it covers only a shard's share of a fixed number of cases, which may be none.
    #[serde(default)]
    pub is_partial: bool,
    /// The verdicts over all properties.
    #[serde(flatten)]
    pub total: Tally,
    /// The faults, one for each cause, the worst first.
    pub findings: Vec<Finding>,
    /// The least rank that fails the run, if not every finding does.
    #[serde(default)]
    pub fail_on: Option<Rank>,
    /// The opsets and types that the user left out.
    #[serde(default)]
    pub left_out: Vec<String>,
    /// The parts of the job that were not done.
    #[serde(default)]
    pub unchecked: Vec<Unchecked>,
    /// How often the backend was restarted because it had begun to refuse what it ran before.
    #[serde(default)]
    pub restarts: u64,
    /// The known failures whose stored cases were run again, and passed.
    pub now_passing: Vec<String>,
    /// The verdicts of each property.
    pub properties: BTreeMap<String, Tally>,
    /// The verdicts of cases with one op, by op and then by element type.
    pub grid: BTreeMap<String, BTreeMap<String, Tally>>,
    /// How near those cases came to their bounds, by op.
    pub errors: BTreeMap<String, Errors>,
    /// For each property, one case that the backend declined without being at fault.
    pub gaps: BTreeMap<String, Note>,
    /// What was learnt of a user's model, if that is what was judged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelReport>,
}

/// Something that happened to a case, short of a finding.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note {
    /// The case's seed.
    pub seed: u64,
    /// What happened.
    pub message: String,
}

impl Report {
    pub(crate) fn new(backend: &Description, seed: u64) -> Report {
        let (backend, version) = (backend.name.clone(), backend.version.clone());
        Report { backend, version, seed, ..Report::default() }
    }

    /// The runtime's name and version.
    pub fn runtime(&self) -> String {
        format!("{} {}", self.backend, self.version).trim().into()
    }

    /// The findings that were not [expected](Expectations).
    pub fn new_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.known.is_none())
    }

    /// Whether `finding` fails the run: it is new, and of a rank that counts.
    pub fn fails_on(&self, finding: &Finding) -> bool {
        finding.known.is_none() && self.fail_on.is_none_or(|least| finding.rank <= least)
    }

    /// The parts of the job that were not done, and were not [expected](Expectations) to be left.
    pub fn left_unchecked(&self) -> impl Iterator<Item = &Unchecked> {
        self.unchecked.iter().filter(|part| part.known.is_none())
    }

    /// What became of the cases, if they show nothing: none passed a real check, and none led to a
    /// finding.
    pub fn why_inconclusive(&self) -> Option<String> {
        if self.total.passed() > 0 || !self.findings.is_empty() {
            return None;
        }
        let example = self.gaps.iter().next();
        let example = example.map(|(name, note)| format!("; in {name}, {}", note.message));
        Some(format!("{}{}", self.total, example.unwrap_or_default()))
    }

    /// Counts a case. `subject` is its place in the grid, if it has one.
    pub(crate) fn count(
        &mut self,
        property: String,
        subject: Option<(Op, DType)>,
        outcome: Outcome,
    ) {
        let tally = Tally::of(outcome);
        self.total += tally;
        *self.properties.entry(property).or_default() += tally;
        if let Some((op, dtype)) = subject {
            *self.grid.entry(op.to_string()).or_default().entry(dtype.to_string()).or_default() +=
                tally;
            if let Some(error) = outcome.error() {
                self.errors.entry(op.to_string()).or_default().add(error);
            }
        }
    }

    pub(crate) fn note_gap(&mut self, Origin { property, seed }: Origin, failure: Failure) {
        self.gaps.entry(property).or_insert_with(|| Note { seed, message: failure.to_string() });
    }

    /// Notes that part of the job was not done, along with others of the same name.
    pub(crate) fn leave(&mut self, part: Unchecked) {
        match self.unchecked.iter_mut().find(|other| other.name == part.name) {
            Some(other) => other.properties.extend(part.properties),
            None => self.unchecked.push(part),
        }
    }

    /// Notes how long the job took, and whether a signal ended it.
    pub(crate) fn finish(&mut self, started: Instant) {
        self.seconds = started.elapsed().as_secs_f64();
        self.interrupted = backend::is_interrupted();
        if self.interrupted {
            self.leave(Unchecked::new(Reason::Interrupted, "a signal ended the run early"));
        }
    }

    /// Adds the results of a part that ran beside this one.
    pub(crate) fn absorb(&mut self, other: Report) {
        self.seconds = self.seconds.max(other.seconds);
        self.interrupted |= other.interrupted;
        self.total += other.total;
        add_all(&mut self.properties, other.properties);
        for (op, row) in other.grid {
            add_all(self.grid.entry(op).or_default(), row);
        }
        add_all(&mut self.errors, other.errors);
        self.gaps.extend(other.gaps);
        other.unchecked.into_iter().for_each(|part| self.leave(part));
        self.restarts += other.restarts;
        self.left_out = self.left_out.drain(..).chain(other.left_out).unique().collect();
        self.findings = finding::merge(self.findings.drain(..).chain(other.findings).collect());
        let passing = self.now_passing.drain(..).chain(other.now_passing).sorted().dedup();
        let still_fails = |name: &String| self.findings.iter().any(|it| it.name == *name);
        self.now_passing = passing.filter(|name| !still_fails(name)).collect();
    }
}

fn add_all<T: Default + std::ops::AddAssign>(
    sums: &mut BTreeMap<String, T>,
    more: BTreeMap<String, T>,
) {
    more.into_iter().for_each(|(key, value)| *sums.entry(key).or_default() += value);
}
