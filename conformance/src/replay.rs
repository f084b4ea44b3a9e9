//! Stored tests put to a backend: JSON vectors, and ONNX test folders from anywhere.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;
use tensorproof_engine::archive::Archive;
use tensorproof_ir::{Error, ErrorKind, Result, Tensor, invalid};
use tensorproof_reference::AllowedTensor;

use crate::Case;
use crate::backend::{Failure, Kind, Settings};
use crate::judge::{Expected, Judge, Trial, compare};
use crate::test_folder::{TOLERANCE_FILE, TestFolder, entries};
use crate::vector::{Test, Vector};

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
    /// The test's own files are at fault.
    Unreadable(String),
}

/// Every vector and test folder at or under `path`, in order of name. A test folder's model
/// stands for its folder.
pub fn discover(path: &Path) -> Result<Vec<PathBuf>> {
    let is_folder = fs::metadata(path).map_err(|error| Error::from(error).in_file(path))?.is_dir();
    let mut tests = Vec::new();
    let beside = path.with_file_name(".");
    if is_folder {
        walk(path, &mut Vec::new(), &mut tests)?;
    } else if has_extension(path, "onnx") && TestFolder::exists(&beside) {
        tests.push(beside);
    } else {
        tests.push(path.into());
    }
    if tests.is_empty() {
        return Err(Error::from(invalid!("it holds no vector and no test folder")).in_file(path));
    }
    Ok(tests)
}

/// `above` holds the real paths of the folders that lead here, so that a link cannot lead in a circle.
fn walk(folder: &Path, above: &mut Vec<PathBuf>, tests: &mut Vec<PathBuf>) -> Result<()> {
    let real = fs::canonicalize(folder).map_err(|error| Error::from(error).in_file(folder))?;
    if above.contains(&real) {
        return Ok(());
    }
    above.push(real);
    let (mut vectors, is_test) = (Vec::new(), TestFolder::exists(folder));
    for path in entries(folder)? {
        // Hidden files include the `._NAME.json` that macOS leaves beside each file it copies.
        let is_hidden =
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if is_hidden || is_test && path.ends_with(TOLERANCE_FILE) {
            continue;
        } else if path.is_dir() {
            walk(&path, above, tests)?;
        } else if has_extension(&path, "json")
            && path.is_file()
            && !fs::read(&path).is_ok_and(|bytes| Vector::is_foreign(&bytes))
        {
            vectors.push(path);
        }
    }
    // A finding holds one test in both forms, of which the vector is the sharper.
    tests.extend((vectors.is_empty() && is_test).then(|| folder.into()));
    tests.extend(vectors);
    above.pop();
    Ok(())
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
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
        let knobs = self.judge.backend.description();
        let own = vector
            .settings
            .iter()
            .filter(|(name, value)| knobs.knob(name).is_some_and(|k| k.values.contains(value)));
        let settings: Settings =
            own.chain(&self.settings).map(|(k, v)| (k.clone(), v.clone())).collect();
        match &vector.test {
            Test::Results { case, profile, expected } => {
                let outcome = self.run(case, &settings).and_then(|outputs| {
                    // The sets are worked out anew for a backend with other liberties, but only if
                    // they are the reference's own: a vector that was edited is taken at its word.
                    let is_rederived = self.judge.profile_for(&settings) != *profile
                        && Test::results(case.clone(), *profile)
                            .is_ok_and(|test| test.expected() == Some(expected));
                    let adapted = is_rederived.then(|| self.allowed(case, &settings)).flatten();
                    compare(&case.model.graph, adapted.as_ref().unwrap_or(expected), &outputs)
                        .map(drop)
                });
                self.classify(outcome)
            }
            Test::Refusal { case, error } => self.refusal(case, *error, &settings),
            Test::BadArchive { bytes, error } => self.bad_archive(bytes, *error),
        }
    }

    /// Runs a test folder. A result passes if it is within the folder's tolerance of the stored
    /// one, or if the reference finds them both right.
    pub fn folder(&mut self, folder: &TestFolder) -> Result<Outcome> {
        let TestFolder { case, outputs: stored, tolerance } = folder;
        let around =
            |run: &Vec<Tensor>| run.iter().map(|output| tolerance.around(output)).try_collect();
        let close: Expected = stored.iter().map(around).collect::<Result<_>>()?;
        let (graph, settings) = (&case.model.graph, self.settings.clone());
        let outcome = self.run(case, &settings).and_then(|outputs| {
            compare(graph, &close, &outputs).map(drop).or_else(|failure| {
                // A lone op may be undefined in places. Over several, a loose set is only ignorance.
                let is_telling =
                    |set: &AllowedTensor| graph.nodes.len() == 1 || set.coverage().vacuous == 0;
                let both_are_right = self.allowed(case, &settings).is_some_and(|allowed| {
                    allowed.iter().flatten().all(is_telling)
                        && [stored, &outputs]
                            .iter()
                            .all(|results| compare(graph, &allowed, results).is_ok())
                });
                if both_are_right { Ok(()) } else { Err(failure) }
            })
        });
        Ok(self.classify(outcome))
    }

    fn run(&mut self, case: &Case, settings: &Settings) -> Result<Vec<Vec<Tensor>>, Failure> {
        let (opset, newest) =
            (case.model.opset, *self.judge.backend.description().target.opsets.end());
        if opset > newest {
            return Err(Failure::new(
                Kind::Unsupported,
                format!("opset {opset}; its newest is {newest}"),
            ));
        }
        self.judge.run(case, settings)
    }

    fn allowed(&self, case: &Case, settings: &Settings) -> Option<Expected> {
        self.judge.allowed(&Trial::of(case.clone()).with_settings(settings.clone())).ok()
    }

    fn classify(&self, outcome: Result<(), Failure>) -> Outcome {
        match outcome {
            Ok(()) => Outcome::Passed,
            Err(Failure { kind: Kind::Unsupported | Kind::Skipped, message, .. }) => {
                Outcome::Unsupported(message)
            }
            Err(Failure { kind: Kind::Refused, message, .. }) if !self.judge.strict => {
                Outcome::Unsupported(message)
            }
            Err(failure) => Outcome::Failed(failure.to_string()),
        }
    }

    fn refusal(&mut self, case: &Case, error: ErrorKind, settings: &Settings) -> Outcome {
        let expected = if error == ErrorKind::Invalid { Kind::Refused } else { Kind::Unsupported };
        match self.run(case, settings) {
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
