//! A campaign: generated cases put to a backend on every core, and each failure run to ground.
//!
//! The `schedule` says whose turn it is, the `guide` picks the case most worth the backend's time,
//! and a `worker` has it judged. Failures wait in the [tracker](crate::finding) until a worker
//! has time to shrink them.

mod features;
mod guide;
mod schedule;
mod scope;
mod worker;

use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use itertools::Itertools;
use tensorproof_ir::{Error, Result, invalid, require};

use self::guide::Guide;
use self::schedule::Schedule;
pub use self::scope::Scope;
use self::worker::Worker;
use crate::backend::{Backend, Limit};
use crate::finding::{Origin, Tracker};
use crate::report::{Reason, Report, Unchecked};
use crate::threads::{cores, in_parallel};
use crate::vector::Vector;
use crate::{Judge, Property, Terms};

/// Starts one instance of the backend under test.
pub type Launcher<'a> = dyn Fn(&Limit) -> Result<Box<dyn Backend>> + Sync + 'a;

/// When a campaign ends.
#[derive(Clone, Copy, Debug)]
pub enum Budget {
    /// After this many cases of each property: the same ones every time.
    Cases(u64),
    /// Within this time, shrinking included. Cases are chosen in the light of earlier ones.
    Time(Duration),
}

/// One of several equal parts of a campaign. It parses from `I/N`, counting from 0 or from 1.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    index: u64,
    count: u64,
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Shard> {
        match text.split('/').map(|part| part.parse::<u32>().ok().map(u64::from)).collect_tuple() {
            Some((Some(index), Some(count @ 1..))) if index <= count => {
                Ok(Shard { index: index % count, count })
            }
            _ => Err(invalid!("a shard is I/N with I at most N, such as 1/4, not '{text}'").into()),
        }
    }
}

/// Counts that another thread may read while a campaign runs.
#[derive(Debug, Default)]
pub struct Progress {
    /// Cases run.
    pub cases: AtomicU64,
    /// Cases to run in all, or 0 if time is the limit.
    pub total: AtomicU64,
    /// Distinct findings.
    pub findings: AtomicU64,
}

/// What to check, and for how long.
#[derive(Clone, Debug)]
pub struct Campaign {
    /// Globs that select properties by name. If there are none, all are checked.
    pub only: Vec<String>,
    /// The opsets and types that cases may use.
    pub scope: Scope,
    /// What every case follows from.
    pub seed: u64,
    /// When to stop.
    pub budget: Budget,
    /// Whether a model may hold several independent samples, which tests more in the same time.
    pub bundles: bool,
    /// The part of the cases to run.
    pub shard: Shard,
    /// Instances of the backend that run at once.
    pub jobs: usize,
    /// How long a small case may take before it is suspected of hanging.
    pub timeout: Duration,
    /// What the backend is held to.
    pub terms: Terms,
    /// The [stored cases](crate::report::Expectations::cases) of known failures. A failure that one
    /// of them explains is reported under its name.
    pub known: Vec<Vector>,
    /// The start of a command that checks this backend on these terms, for findings to quote.
    pub command: String,
    /// How far the campaign has got.
    pub progress: Arc<Progress>,
}

impl Default for Campaign {
    fn default() -> Campaign {
        Campaign {
            only: Vec::new(),
            scope: Scope::default(),
            seed: 0,
            budget: Budget::Time(Duration::from_secs(25)),
            bundles: true,
            shard: Shard { index: 0, count: 1 },
            jobs: cores(),
            timeout: Duration::from_secs(2),
            terms: Terms::default(),
            known: Vec::new(),
            command: "tensorproof check".into(),
            progress: Arc::default(),
        }
    }
}

/// What the workers of one campaign have in common.
struct Shared<'a> {
    campaign: &'a Campaign,
    schedule: Mutex<Schedule>,
    guide: Guide,
    tracker: Mutex<Tracker>,
    /// The stored cases that have yet to be run again.
    unreplayed: Mutex<Vec<Vector>>,
}

impl Campaign {
    /// Runs the campaign on backends from `launch`. It is an error if one cannot start.
    pub fn run(&self, launch: &Launcher) -> Result<Report> {
        let started = Instant::now();
        let selected = Property::select(&self.only)?;
        let deadline = match self.budget {
            // The rest is for writing the results.
            Budget::Time(time) => {
                started.checked_add(time - (time / 10).min(Duration::from_secs(1)))
            }
            Budget::Cases(_) => None,
        };
        let limit = Limit { timeout: self.timeout, deadline };
        let start =
            |_| Ok(self.terms.judge(launch(&limit)?, limit)?.seeking_liberties(&self.terms));
        let judges: Vec<Judge> = in_parallel(0..self.jobs.max(1), start).collect::<Result<_>>()?;
        let description = judges[0].backend.description().clone();
        let target = self.scope.narrow(&description.target);
        let properties = selected.into_iter().filter(|p| p.applies_to(&target));
        let schedule = Schedule::new(properties.collect(), self);
        require!(!schedule.is_empty(), "no selected property applies to {}", description.name);
        self.progress.total.store(schedule.total().unwrap_or(0), Ordering::Relaxed);
        let shared = Shared {
            campaign: self,
            schedule: schedule.into(),
            guide: Guide::new(),
            tracker: Mutex::default(),
            unreplayed: self.known.clone().into(),
        };
        let mut report = Report::new(&description, self.seed);
        for part in in_parallel(judges, |judge| Worker::new(&shared, judge).work()) {
            report.absorb(part);
        }
        let (findings, unchecked) =
            shared.tracker.into_inner().expect("no worker panicked").close();
        report.absorb(Report { unchecked, ..Report::default() });
        report.now_passing.retain(|name| findings.iter().all(|finding| finding.name != *name));
        report.findings = findings;
        let schedule = shared.schedule.into_inner().expect("no worker panicked");
        for property in schedule.due().filter(|it| !has_had_turn(&report, it)).collect_vec() {
            let message = "the run ended before they had a case";
            report.leave(Unchecked::new(Reason::NoTurn, message).of(&property.name));
        }
        for finding in &mut report.findings {
            let Origin { property, seed } = &finding.origin;
            let options = format!("--only {property} --seed {seed} --cases 1");
            finding.command = format!("{} {options}", self.command);
        }
        report.left_out = self.scope.left_out();
        report.is_partial = self.shard.count > 1 && matches!(self.budget, Budget::Cases(_));
        report.finish(started);
        Ok(report)
    }
}

/// Whether a case of `property` came to an end before the run did.
fn has_had_turn(report: &Report, property: &Property) -> bool {
    report.properties.contains_key(&property.name)
        || report.unchecked.iter().any(|part| part.properties.contains(&property.name))
}
