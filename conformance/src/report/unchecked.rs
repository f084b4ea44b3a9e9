//! The parts of a job that were not done.

use std::collections::BTreeSet;
use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::finding::slug;

/// Why something was not checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    /// A signal ended the run.
    Interrupted,
    /// tensorproof's own generator or reference went wrong.
    Defect,
    /// The backend stopped working, and a restart did not help.
    BackendDown,
    /// The run ended before some properties had a case.
    NoTurn,
    /// Some failures were neither shrunk nor put down to a finding.
    Unexplained,
    /// tensorproof does not know a node's op.
    Unknown,
    /// Nearly any result would have been allowed for a node, even on probes.
    Vacuous,
    /// A node's results could not be had from the backend, or from the reference.
    Skipped,
}

impl Reason {
    /// Whether a [list](super::Expectations) may accept it. That is so of what a model will always
    /// have, and not of a run that went wrong.
    pub(super) fn may_be_known(self) -> bool {
        matches!(self, Reason::Unknown | Reason::Vacuous | Reason::Skipped)
    }
}

/// Part of a job that was not done.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unchecked {
    /// The reason, and for nodes their op, such as `unknown-com-microsoft-qmoe`.
    pub name: String,
    /// Why it was not done.
    pub reason: Reason,
    /// The same in words, for the first of several.
    pub message: String,
    /// The properties or nodes that it concerns.
    pub properties: BTreeSet<String>,
    /// If it was [expected](super::Expectations), the reason that was given.
    pub known: Option<String>,
}

impl Unchecked {
    pub(crate) fn new(reason: Reason, message: impl Into<String>) -> Unchecked {
        let (name, message) = (reason.to_string(), message.into());
        Unchecked { name, reason, message, properties: BTreeSet::new(), known: None }
    }

    /// Nodes that were not judged, under the name of their op.
    pub(crate) fn for_op(reason: Reason, op: &str, message: impl Into<String>) -> Unchecked {
        Unchecked { name: slug([&reason.to_string(), op]), ..Unchecked::new(reason, message) }
    }

    /// The same, of one more property or node.
    pub(crate) fn of(mut self, property: impl Into<String>) -> Unchecked {
        self.properties.insert(property.into());
        self
    }
}

/// Prints on one line, without the name.
impl fmt::Display for Unchecked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 3;
        write!(f, "{}", self.message.split_whitespace().format(" "))?;
        let some = self.properties.iter().take(SHOWN).format(", ");
        match self.properties.len() {
            0 => Ok(()),
            1..=SHOWN => write!(f, " (in {some})"),
            count => write!(f, " (in {some} and {} more)", count - SHOWN),
        }
    }
}
