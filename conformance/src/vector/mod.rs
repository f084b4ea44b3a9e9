//! Test vectors: self-contained JSON files that need neither Python nor Rust to use.
//! `docs/vectors.md` specifies the format.
//!
//! ```
//! use tensorproof_conformance::vector::{Test, Vector};
//! use tensorproof_conformance::{Property, Target};
//! use tensorproof_reference::Profile;
//!
//! let property = Property::named("arithmetic/Add").unwrap();
//! let test = Test::results(property.case(7, &Target::default()), Profile::default())?;
//! let vector = Vector::new(&property.name, 7, test);
//! assert_eq!(Vector::from_json(vector.to_json().as_bytes())?, vector);
//! # Ok::<(), tensorproof_ir::Error>(())
//! ```

mod document;
mod elements;
mod graph;
mod layout;
mod scalars;

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tensorproof_ir::{Error, ErrorKind, Result, file, unsupported};
use tensorproof_reference::{self as reference, AllowedTensor, Profile};

use self::document::{Document, VERSION};
use crate::Case;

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
        expected: Vec<Vec<AllowedTensor>>,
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
        let allowed = |inputs: &Vec<_>| reference::allowed(&case.model, inputs, &profile);
        let expected = case.runs.iter().map(allowed).collect::<Result<_>>()?;
        Ok(Test::Results { case, profile, expected })
    }

    /// The allowed sets, if this asks for results.
    pub fn expected(&self) -> Option<&Vec<Vec<AllowedTensor>>> {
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

/// The fields that say whether a JSON file is meant as a vector, and of which version.
#[derive(Deserialize)]
struct Label {
    format: Option<Value>,
    version: Option<Value>,
    test: Option<IgnoredAny>,
}

impl Vector {
    /// A vector whose id is `PROPERTY-SEED`.
    pub fn new(property: &str, seed: u64, test: Test) -> Vector {
        let (id, property) = (format!("{property}-{seed}"), property.into());
        Vector { id, property, seed, note: None, settings: BTreeMap::new(), test }
    }

    /// Reads a vector file.
    pub fn read(path: impl AsRef<Path>) -> Result<Vector> {
        file::read(path, |bytes| Vector::from_json(&bytes))
    }

    /// Replaces `path` with this vector.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        file::write(path, self.to_json())
    }

    /// Parses a vector, however it is indented and ordered. An error names the field at fault.
    pub fn from_json(bytes: &[u8]) -> Result<Vector> {
        let malformed = |reason: String| Error::Malformed { format: "test vector", reason };
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        // A newer version is named as the cause before any of its fields can be.
        if let Ok(Label { version: Some(Value::Number(version)), .. }) = serde_json::from_str(&text)
            && version.as_u64().is_some_and(|version| version > VERSION.into())
        {
            return Err(unsupported!("vector version {version}; only {VERSION} is known").into());
        }
        let mut json = serde_json::Deserializer::from_str(&text);
        let document: Document =
            serde_path_to_error::deserialize(&mut json).map_err(|e| malformed(e.to_string()))?;
        json.end().map_err(|error| malformed(error.to_string()))?;
        document.try_into().map_err(malformed)
    }

    /// The vector as JSON. Equal vectors give equal bytes.
    pub fn to_json(&self) -> String {
        layout::to_string(&Document::from(self))
    }

    /// The JSON Schema that every vector satisfies.
    pub fn schema() -> String {
        layout::to_string(&schemars::schema_for!(Document))
    }

    /// Whether `bytes` are sound JSON of some other kind, such as a report or the schema.
    pub(crate) fn is_foreign(bytes: &[u8]) -> bool {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        match serde_json::from_str(&text) {
            Ok(Label { format, test, .. }) => {
                test.is_none() && format.is_none_or(|name| name != "tensorproof-vector")
            }
            Err(error) => error.is_data() && text.trim_start().starts_with('['),
        }
    }
}
