//! The runtimes under test, behind one trait.

mod child;
mod engine;
mod protocol;
mod remote;
mod runtimes;
mod spec;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tensorproof_ir::Tensor;
use tensorproof_reference::{Mismatch, Profile};

pub use self::runtimes::Runtime;
pub use self::spec::Spec;
use crate::{Case, Target};

/// The outputs of each run of a [`Case`], in the order of the graph's outputs.
pub type Outputs = Vec<Vec<Tensor>>;

/// The [`Knob`]s that are not at their defaults, by name.
pub type Settings = BTreeMap<String, String>;

/// Something that runs models.
pub trait Backend: Send {
    /// What this backend is, and what it takes.
    fn description(&self) -> &Description;

    /// Prepares the case's model once and runs it on each set of inputs in turn. The backend must
    /// stay usable after any failure.
    fn run(&mut self, case: &Case, settings: &Settings, limit: &Limit) -> Result<Outputs, Failure>;

    /// `profile`, with any further liberty that `settings` give the backend.
    fn widen(&self, profile: Profile, _settings: &Settings) -> Profile {
        profile
    }
}

/// What a [`Backend`] says of itself.
#[derive(Clone, Debug)]
pub struct Description {
    /// The runtime's name.
    pub name: String,
    /// The runtime's version.
    pub version: String,
    /// What it may be sent.
    pub target: Target,
    /// The liberties that it may take with arithmetic.
    pub profile: Profile,
    /// Its options.
    pub knobs: Vec<Knob>,
    /// Whether it tells a lack of support from an error, so that any refusal of a valid model is
    /// a finding.
    pub strict: bool,
}

impl Description {
    /// A backend with no options and the default profile, which promises nothing more.
    pub fn new(name: impl Into<String>, version: impl Into<String>, target: Target) -> Self {
        Description {
            name: name.into(),
            version: version.into(),
            target,
            profile: Profile::default(),
            knobs: Vec::new(),
            strict: false,
        }
    }

    /// The option called `name`.
    pub fn knob(&self, name: &str) -> Option<&Knob> {
        self.knobs.iter().find(|knob| knob.name == name)
    }
}

/// An option of a backend. Campaigns vary it, and findings say whether it matters.
#[derive(Clone, Debug, Deserialize)]
pub struct Knob {
    /// The key in [`Settings`].
    pub name: String,
    /// The values, the plainest first.
    pub values: Vec<String>,
    /// The value when none is set.
    pub default: String,
    /// The percentage of cases for which a campaign picks a value at random.
    #[serde(default)]
    pub varied: usize,
}

impl Knob {
    /// The knob whose plainest value turns every graph rewrite off.
    pub const OPTIMISATION: &str = "optimisation";

    /// An option that takes `values`, the plainest first.
    pub fn new(
        name: impl ToString,
        values: impl IntoIterator<Item = impl ToString>,
        default: impl ToString,
        varied: usize,
    ) -> Knob {
        let values = values.into_iter().map(|value| value.to_string()).collect();
        Knob { name: name.to_string(), values, default: default.to_string(), varied }
    }

    /// `settings`, with this option at `value`.
    pub fn set(&self, settings: &Settings, value: &str) -> Settings {
        let mut settings = settings.clone();
        settings.insert(self.name.clone(), value.into());
        settings.retain(|name, value| *name != self.name || *value != self.default);
        settings
    }
}

/// The ways in which a case can fail to pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[derive(strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    /// The backend answered, and the answer is not allowed.
    Wrong,
    /// It died, panicked or broke the protocol.
    Crashed,
    /// It did not answer in time.
    TimedOut,
    /// It reported an error.
    Refused,
    /// It said that it lacks something that the model needs.
    Unsupported,
    /// The case was given up through no fault of its own, as when a campaign's time ran out.
    Skipped,
}

/// Why a case did not pass.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{kind}: {message}")]
pub struct Failure {
    /// How it failed.
    pub kind: Kind,
    /// What went wrong, in the backend's own words if it had any.
    pub message: String,
    /// The output at fault, if one is.
    pub output: Option<Box<BadOutput>>,
}

/// An output that lies outside its allowed set.
#[derive(Clone, Debug, PartialEq)]
pub struct BadOutput {
    /// Which run gave it, from 0.
    pub run: usize,
    /// Its place among the graph's outputs.
    pub position: usize,
    /// What the backend returned.
    pub actual: Tensor,
    /// How it differs from what is allowed.
    pub mismatch: Mismatch,
}

impl Failure {
    /// A failure that belongs to no one output.
    pub fn new(kind: Kind, message: impl Into<String>) -> Failure {
        Failure { kind, message: message.into(), output: None }
    }

    /// The largest error as a multiple of its bound, if values are what is wrong.
    pub(crate) fn excess(&self) -> Option<f64> {
        match self.output.as_ref()?.mismatch {
            Mismatch::Values { worst, .. } => Some(worst),
            Mismatch::Type { .. } => None,
        }
    }
}

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Makes every [`Limit`] in this process expire, so that campaigns end and keep what they found.
/// This is for a Ctrl-C handler to call.
pub fn interrupt() {
    INTERRUPTED.store(true, Ordering::Relaxed);
}

/// Whether [`interrupt`] has been called.
pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// How long to wait for a backend.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// The time after which a case has [timed out](Kind::TimedOut).
    pub timeout: Duration,
    /// The moment at which a case is [skipped](Kind::Skipped), however short its wait.
    pub deadline: Option<Instant>,
}

impl Default for Limit {
    fn default() -> Limit {
        Limit { timeout: Duration::from_secs(60), deadline: None }
    }
}

impl Limit {
    /// Whether the deadline has passed, or the process was [interrupted](interrupt).
    pub fn has_expired(&self) -> bool {
        is_interrupted() || self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    /// The time until the deadline.
    pub(crate) fn left(&self) -> Duration {
        self.deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    /// The next message, or `None` if its sender is gone.
    fn receive<T>(&self, messages: &Receiver<T>) -> Result<Option<T>, Failure> {
        const POLL: Duration = Duration::from_millis(20);
        // Counting polls, where a clock would not, forgives time spent suspended.
        for _ in 0..=self.timeout.div_duration_f64(POLL) as u64 {
            match messages.recv_timeout(POLL) {
                Err(RecvTimeoutError::Timeout) if self.has_expired() => {
                    return Err(Failure::new(Kind::Skipped, "time ran out"));
                }
                Err(RecvTimeoutError::Timeout) => {}
                message => return Ok(message.ok()),
            }
        }
        Err(Failure::new(Kind::TimedOut, format!("no answer in {:.1?}", self.timeout)))
    }
}
