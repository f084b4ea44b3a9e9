//! The ways in which a case can fail to pass.

use serde::{Deserialize, Serialize};
use tensorproof_ir::Tensor;
use tensorproof_reference::Mismatch;

/// What kind of [`Failure`] a case met with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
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

    /// Requires that a backend has returned the `expected` number of `things`.
    pub(crate) fn check_count(things: &str, expected: usize, actual: usize) -> Result<(), Failure> {
        let message = || format!("it returned {actual} {things} instead of {expected}");
        if expected == actual { Ok(()) } else { Err(Failure::new(Kind::Wrong, message())) }
    }

    /// The largest error as a multiple of its bound, if values are what is wrong.
    pub(crate) fn excess(&self) -> Option<f64> {
        match self.output.as_ref()?.mismatch {
            Mismatch::Values { worst, .. } => Some(worst),
            Mismatch::Type { .. } => None,
        }
    }
}
