//! Stored tests put to a backend: JSON vectors, and ONNX test folders from anywhere.

use std::path::Path;

use itertools::Itertools;
use serde::Serialize;
use tensorproof_engine::archive::Archive;
use tensorproof_ir::{ErrorKind, Result, Tensor};
use tensorproof_reference::Profile;

pub use super::discover::discover;
use super::test_folder::TestFolder;
use super::vector::{Test, Vector};
use crate::backend::{Failure, Kind, Outputs, Settings};
use crate::case::{Case, Expected};
use crate::judge::{Judge, compare, coverage};

/// How a stored test went.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "outcome", content = "reason", rename_all = "lowercase")]
pub enum Outcome {
    /// The backend did as the test asks.
    Passed,
    /// It did not.
    Failed(String),
    /// The test needs something that the backend or tensorproof lacks. This is no failure.
    Unsupported(String),
    /// The backend was down, or the run was interrupted.
    Skipped(String),
    /// The test's own files are at fault.
    Unreadable(String),
}

/// A backend that is given stored tests.
pub struct Replay {
    /// The backend, and what it is held to.
    pub judge: Judge,
    /// Its settings, which take precedence over a vector's own.
    pub settings: Settings,
}

impl Replay {
    /// Runs the test at a path that [`discover`] gave.
    pub fn path(&mut self, path: &Path) -> Outcome {
        if self.judge.limit.has_expired() {
            return Outcome::Skipped("a signal ended the run early".into());
        }
        if self.judge.is_down() {
            return Outcome::Skipped("the backend has stopped working".into());
        }
        let outcome = match path.is_dir() {
            true => TestFolder::read(path).and_then(|folder| self.folder(&folder)),
            false => Vector::read(path).map(|vector| self.vector(&vector)),
        };
        outcome.unwrap_or_else(|error| match error.kind() {
            ErrorKind::Unsupported if path.is_dir() => Outcome::Unsupported(error.to_string()),
            _ => Outcome::Unreadable(error.to_string()),
        })
    }

    /// Runs a vector.
    pub fn vector(&mut self, vector: &Vector) -> Outcome {
        let settings = self.judge.backend.description().adopt(&vector.settings, &self.settings);
        match &vector.test {
            Test::Results { case, profile, expected } => {
                let wanted = self.judge.profile_for(&settings);
                let outcome = (self.judge.run(case, &settings))
                    .and_then(|outputs| judge_stored(case, expected, [profile, &wanted], &outputs));
                self.classify(outcome.map(drop))
            }
            Test::Refusal { case, error } => self.refusal(case, *error, &settings),
            Test::BadArchive { bytes, error } => self.bad_archive(bytes, *error),
        }
    }

    /// Runs a test folder. A result passes if it is within the folder's tolerance of the stored
    /// one, or if the reference finds them both right.
    fn folder(&mut self, folder: &TestFolder) -> Result<Outcome> {
        let TestFolder { case, outputs: stored, tolerance } = folder;
        let around =
            |run: &Vec<Tensor>| run.iter().map(|output| tolerance.around(output)).try_collect();
        let close: Expected = stored.iter().map(around).collect::<Result<_>>()?;
        let outcome = self.judge.run(case, &self.settings).and_then(|outputs| {
            match compare(&case.model.graph, &close, &outputs) {
                Err(failure) if !self.are_both_right(case, [stored, &outputs]) => Err(failure),
                _ => Ok(()),
            }
        });
        Ok(self.classify(outcome))
    }

    fn are_both_right(&self, case: &Case, results: [&Outputs; 2]) -> bool {
        let graph = &case.model.graph;
        case.allowed(&self.judge.profile_for(&self.settings)).is_ok_and(|allowed| {
            // A lone op may be undefined in places. Over several, a loose set is only ignorance,
            // unless chance widened it.
            let is_random = graph.all_nodes().iter().any(|node| node.op.is_random());
            let is_telling = graph.nodes.len() == 1 || is_random || coverage(&allowed).vacuous == 0;
            is_telling && results.iter().all(|result| compare(graph, &allowed, result).is_ok())
        })
    }

    fn classify(&self, outcome: Result<(), Failure>) -> Outcome {
        match outcome {
            Ok(()) => Outcome::Passed,
            Err(Failure { kind: Kind::Skipped, message, .. }) => Outcome::Skipped(message),
            Err(Failure { kind: Kind::Unsupported, message, .. }) => Outcome::Unsupported(message),
            Err(Failure { kind: Kind::Refused, message, .. }) if !self.judge.strict => {
                Outcome::Unsupported(message)
            }
            Err(failure) => Outcome::Failed(failure.to_string()),
        }
    }

    fn refusal(&mut self, case: &Case, error: ErrorKind, settings: &Settings) -> Outcome {
        let expected = if error == ErrorKind::Invalid { Kind::Refused } else { Kind::Unsupported };
        match self.judge.run(case, settings) {
            Err(failure) if failure.kind == expected => Outcome::Passed,
            Err(failure) => self.classify(Err(failure)),
            Ok(_) if self.judge.strict => {
                Outcome::Failed(format!("it accepted a model that is {error}"))
            }
            // ONNX does not oblige a runtime to check its input.
            Ok(_) => Outcome::Unsupported(format!("it does not notice that the model is {error}")),
        }
    }

    fn bad_archive(&self, bytes: &[u8], error: ErrorKind) -> Outcome {
        if self.judge.backend.description().target.standard_only {
            return Outcome::Unsupported("only the engine reads archives".into());
        }
        match Archive::from_stream(bytes) {
            Err(refusal) if refusal.kind() == error => Outcome::Passed,
            Err(refusal) => {
                Outcome::Failed(format!("the archive is {error}, but the error was: {refusal}"))
            }
            Ok(_) => Outcome::Failed(format!("it accepted an archive that is {error}")),
        }
    }
}

/// Judges `outputs` by a vector's `sets`, for a backend that may have other liberties than the
/// vector was `made` for.
fn judge_stored(
    case: &Case,
    sets: &Expected,
    [made, wanted]: [&Profile; 2],
    outputs: &Outputs,
) -> Result<(), Failure> {
    let judge = |sets: &Expected| compare(&case.model.graph, sets, outputs).map(drop);
    if made != wanted
        && let (Ok(own), Ok(adapted)) = (case.allowed(made), case.allowed(wanted))
    {
        // Other sets than the reference's were edited, or written by another release. They are
        // taken at their word, except against a result that needs the backend's liberties.
        if own == *sets || (judge(&own).is_err() && judge(&adapted).is_ok()) {
            return judge(&adapted);
        }
    }
    judge(sets)
}
