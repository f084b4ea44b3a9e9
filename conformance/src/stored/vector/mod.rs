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
mod test;

use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tensorproof_ir::{Error, Node, Result, file, unsupported};

use self::document::{Document, VERSION};
pub use self::test::{Test, Vector};

/// The fields that say whether a JSON file is meant as a vector, and of which version.
#[derive(Deserialize)]
struct Label {
    format: Option<Value>,
    version: Option<Value>,
    test: Option<IgnoredAny>,
}

impl Vector {
    /// Reads a vector file.
    pub fn read(path: impl AsRef<Path>) -> Result<Vector> {
        file::read(path, |bytes| Vector::from_json(&bytes))
    }

    /// Replaces `path` with this vector. The format has no place for an unknown op.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut nodes = self.test.case().into_iter().flat_map(|case| case.model.graph.all_nodes());
        if let Some(op) = nodes.find_map(Node::unknown_op) {
            return Err(Error::from(unsupported!("op {op} in a vector")).in_file(path));
        }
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
