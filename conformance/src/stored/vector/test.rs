//! What a vector holds.

use std::collections::BTreeMap;

use tensorproof_ir::{ErrorKind, Result};
use tensorproof_reference::Profile;

use crate::case::{Case, Expected, Law};

/// One test, with all that is needed to run it and to judge the result.
#[derive(Clone, Debug, PartialEq)]
pub struct Vector {
    /// A name that stays the same from one export to the next.
    pub id: String,
    /// The property that it came from.
    pub property: String,
    /// The seed that it came from.
    pub seed: u64,
    /// A remark for people, such as the fault that it once showed.
    pub note: Option<String>,
    /// Settings to run it under, on a backend that has them.
    pub settings: BTreeMap<String, String>,
    /// What to do, and what must come of it.
    pub test: Test,
}

/// What a [`Vector`] asks.
#[derive(Clone, Debug, PartialEq)]
pub enum Test {
    /// Each output of each run must lie in its allowed set.
    Results {
        /// What to run.
        case: Case,
        /// The liberties that the sets make room for.
        profile: Profile,
        /// The sets, by run and then by output.
        expected: Expected,
    },
    /// Preparing the model or one of the runs must fail.
    Refusal {
        /// What to run.
        case: Case,
        /// Why it must fail.
        error: ErrorKind,
    },
    /// Reading these bytes as an archive must fail.
    BadArchive {
        /// The whole file.
        bytes: Vec<u8>,
        /// Why it must fail.
        error: ErrorKind,
    },
}

impl Test {
    /// Asks for the results that the reference allows for `case` under `profile`.
    pub fn results(case: Case, profile: Profile) -> Result<Test> {
        Ok(Test::Results { expected: case.allowed(&profile)?, case, profile })
    }

    /// As much of `law` as a file can ask of `case`: a refusal, or else allowed results.
    pub(crate) fn of(case: Case, law: Law, profile: Profile) -> Result<Test> {
        match law {
            Law::Refused => Ok(Test::Refusal { case, error: ErrorKind::Invalid }),
            _ => Test::results(case, profile),
        }
    }

    /// The allowed sets, if this asks for results.
    pub fn expected(&self) -> Option<&Expected> {
        if let Test::Results { expected, .. } = self { Some(expected) } else { None }
    }

    /// The model and its inputs, unless this tests an archive.
    pub fn case(&self) -> Option<&Case> {
        match self {
            Test::Results { case, .. } | Test::Refusal { case, .. } => Some(case),
            Test::BadArchive { .. } => None,
        }
    }
}

impl Vector {
    /// A vector whose id is `PROPERTY-SEED`.
    pub fn new(property: &str, seed: u64, test: Test) -> Vector {
        let (id, property) = (format!("{property}-{seed}"), property.into());
        Vector { id, property, seed, note: None, settings: BTreeMap::new(), test }
    }
}
