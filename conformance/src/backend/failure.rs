//! The ways in which a case can fail to pass.

use serde::{Deserialize, Serialize};
use tensorproof_ir::Tensor;
use tensorproof_reference::{Allowed, Coverage, Mismatch};

use crate::judge::{Deviation, Liberties};

/// What kind of [`Failure`] a case met with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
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

/// How a [`Failure`] came to light. Failures with different symptoms are different faults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Symptom {
    /// The backend said so. Every other message is in tensorproof's words.
    #[default]
    Reported,
    /// An output lies outside its allowed set.
    Output,
    /// There are too many outputs or runs, or too few.
    OutputCount,
    /// An output is not a tensor of numbers.
    NotATensor,
    /// A run wrote to its input.
    ModifiesInput,
    /// A run changed what an earlier one had returned.
    ChangesEarlierOutput,
    /// An invalid model ran.
    AcceptsInvalid,
    /// Two runs that must give the same bits do not.
    Differs,
    /// A model's outputs move further than rounding can explain when its inner values are hidden.
    Drift,
    /// A rewriter made an invalid model of a valid one.
    InvalidRewrite,
    /// A rewriter changed the names of a model's inputs or outputs.
    RenamesValues,
    /// A rewriter fixed a size that an input had left open, and need not have.
    NarrowsInputs,
    /// The process ended.
    Death,
    /// The engine panicked.
    Panic,
    /// A message is malformed.
    Protocol,
    /// No answer came.
    Silence,
    /// The backend fails on the simplest model at this opset.
    LacksOpset,
    /// Time ran out, or the run was interrupted.
    Expired,
    /// The backend does not start again, or no longer runs what it ran before.
    Down,
    /// The model could not be handed over.
    Unsent,
}

/// Why a case did not pass.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{kind}: {message}")]
pub struct Failure {
    /// How it failed.
    pub kind: Kind,
    /// How that came to light.
    pub symptom: Symptom,
    /// What went wrong.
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
    /// The gravest way in which it does so.
    pub deviation: Deviation,
    /// The first element that shows that, and its set. There is none if the type is wrong.
    pub element: Option<(usize, Allowed)>,
    /// The liberties under which the whole case would have passed, and how tightly.
    pub excuse: Option<(Liberties, Coverage)>,
}

impl Failure {
    /// A failure in the backend's own words.
    pub fn new(kind: Kind, message: impl Into<String>) -> Failure {
        Failure { kind, symptom: Symptom::Reported, message: message.into(), output: None }
    }

    /// A failure that tensorproof saw for itself.
    pub(crate) fn observed(symptom: Symptom, message: impl Into<String>) -> Failure {
        use Symptom::*;
        let kind = match symptom {
            Output | OutputCount | NotATensor | ModifiesInput | ChangesEarlierOutput
            | AcceptsInvalid | Differs | Drift | InvalidRewrite | RenamesValues | NarrowsInputs => {
                Kind::Wrong
            }
            Death | Panic | Protocol => Kind::Crashed,
            Silence => Kind::TimedOut,
            Reported => Kind::Refused,
            LacksOpset => Kind::Unsupported,
            Expired | Down | Unsent => Kind::Skipped,
        };
        Failure { symptom, ..Failure::new(kind, message) }
    }

    /// Requires that a backend has returned the `expected` number of `things`.
    pub(crate) fn check_count(things: &str, expected: usize, actual: usize) -> Result<(), Failure> {
        if expected == actual {
            return Ok(());
        }
        let message = format!("it returned {actual} {things} instead of {expected}");
        Err(Failure::observed(Symptom::OutputCount, message))
    }

    /// Whether the backend gave an error in place of results.
    pub(crate) fn is_declined(&self) -> bool {
        matches!(self.kind, Kind::Refused | Kind::Unsupported)
    }

    /// How the output at fault deviates, if one is.
    pub(crate) fn deviation(&self) -> Deviation {
        self.output.as_ref().map_or(Deviation::Gross, |output| output.deviation)
    }

    /// The liberties that would excuse it, if any would.
    pub(crate) fn liberties(&self) -> Liberties {
        let excuse = self.output.as_ref().and_then(|output| output.excuse.as_ref());
        excuse.map(|it| it.0.clone()).unwrap_or_default()
    }

    /// The largest error as a multiple of its bound, if values are what is wrong.
    pub(crate) fn excess(&self) -> Option<f64> {
        match self.output.as_ref()?.mismatch {
            Mismatch::Values { worst, .. } => Some(worst),
            Mismatch::Type { .. } => None,
        }
    }
}
