//! A vector as it is written. The schema is derived from these types and their comments.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tensorproof_ir::{self as ir, ErrorKind, Tensor};
use tensorproof_reference::Profile;

use super::elements::{Stored, StoredSets};
use super::graph::Model;
use super::scalars::{Number, Text};
use super::test::{Test, Vector};
use crate::Case;

pub(super) const VERSION: u32 = 1;

/// One test of a tensor runtime, with all that is needed to run it and to judge the result.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "tensorproof test vector")]
pub(super) struct Document {
    format: Format,
    #[schemars(extend("const" = VERSION))]
    version: u32,
    /// A name that stays the same from one export to the next.
    id: String,
    /// The property that the test came from.
    property: String,
    seed: Number<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    /// Settings to run the test under, on a runtime that has them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    settings: BTreeMap<String, String>,
    test: StoredTest,
}

#[derive(Serialize, Deserialize, JsonSchema)]
enum Format {
    #[serde(rename = "tensorproof-vector")]
    Vector,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename = "Test", rename_all = "snake_case", deny_unknown_fields)]
enum StoredTest {
    /// Prepare the model once. Each output of each run must lie in its allowed set.
    Results {
        model: Model,
        #[schemars(length(min = 1))]
        runs: Vec<Run>,
        /// The liberties that the sets make room for.
        #[schemars(with = "BTreeMap<String, serde_json::Value>")]
        profile: Profile,
    },
    /// Preparing the model or one of the runs must fail.
    Refusal { model: Model, runs: Vec<Inputs>, error: Text<ErrorKind> },
    /// Reading these bytes as a .tpa archive must fail.
    BadArchive {
        #[serde(with = "hex")]
        #[schemars(with = "String", regex(pattern = "^([0-9a-f]{2})*$"))]
        bytes: Vec<u8>,
        error: Text<ErrorKind>,
    },
}

/// Inputs and allowed outputs, each in the order in which the graph lists them.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Run {
    inputs: Vec<Stored>,
    outputs: Vec<StoredSets>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Inputs {
    inputs: Vec<Stored>,
}

impl From<&Vector> for Document {
    fn from(vector: &Vector) -> Document {
        let Vector { id, property, seed, note, settings, test } = vector.clone();
        let (format, seed, test) = (Format::Vector, Number(seed), test.into());
        Document { format, version: VERSION, id, property, seed, note, settings, test }
    }
}

impl TryFrom<Document> for Vector {
    type Error = String;

    fn try_from(document: Document) -> Result<Vector, String> {
        let Document { version, id, property, seed: Number(seed), note, settings, test, .. } =
            document;
        if version != VERSION {
            return Err(format!("version: it must be {VERSION}, not {version}"));
        }
        Ok(Vector { id, property, seed, note, settings, test: test.try_into()? })
    }
}

impl From<Test> for StoredTest {
    fn from(test: Test) -> StoredTest {
        let store = |inputs: Vec<Tensor>| inputs.into_iter().map(Stored).collect();
        match test {
            Test::Results { case, profile, expected } => {
                let run = |(inputs, outputs): (_, Vec<_>)| Run {
                    inputs: store(inputs),
                    outputs: outputs.into_iter().map(StoredSets).collect(),
                };
                let runs = case.runs.into_iter().zip(expected).map(run).collect();
                StoredTest::Results { model: case.model.into(), runs, profile }
            }
            Test::Refusal { case, error } => {
                let runs = case.runs.into_iter().map(|run| Inputs { inputs: store(run) }).collect();
                StoredTest::Refusal { model: case.model.into(), runs, error: Text(error) }
            }
            Test::BadArchive { bytes, error } => {
                StoredTest::BadArchive { bytes, error: Text(error) }
            }
        }
    }
}

impl TryFrom<StoredTest> for Test {
    type Error = String;

    fn try_from(test: StoredTest) -> Result<Test, String> {
        let load = |inputs: Vec<Stored>| inputs.into_iter().map(|input| input.0).collect();
        Ok(match test {
            StoredTest::Results { model, runs, profile } => {
                let model =
                    ir::Model::try_from(model).map_err(|e| format!("test.results.model: {e}"))?;
                check_results(&model, &runs).map_err(|fault| format!("test.results.{fault}"))?;
                let split =
                    |run: Run| (load(run.inputs), run.outputs.into_iter().map(|o| o.0).collect());
                let (runs, expected) = runs.into_iter().map(split).unzip();
                Test::Results { case: Case { model, runs }, profile, expected }
            }
            StoredTest::Refusal { model, runs, error: Text(error) } => {
                let model = model.try_into().map_err(|e| format!("test.refusal.model: {e}"))?;
                let runs = runs.into_iter().map(|run| load(run.inputs)).collect();
                Test::Refusal { case: Case { model, runs }, error }
            }
            StoredTest::BadArchive { bytes, error: Text(error) } => {
                Test::BadArchive { bytes, error }
            }
        })
    }
}

/// Refuses runs that do not fit the model, which would otherwise be blamed on the backend.
fn check_results(model: &ir::Model, runs: &[Run]) -> Result<(), String> {
    model.validate().map_err(|error| format!("model: {error}"))?;
    if runs.is_empty() {
        return Err("runs: there must be at least one".into());
    }
    for (index, Run { inputs, outputs }) in runs.iter().enumerate() {
        let inputs: Vec<_> = inputs.iter().map(|input| input.0.ty()).collect();
        let outputs: Vec<_> = outputs.iter().map(|output| output.0.ty()).collect();
        for (field, given, declared) in
            [("inputs", inputs, &model.graph.inputs), ("outputs", outputs, &model.graph.outputs)]
        {
            let field = format!("runs[{index}].{field}");
            if given.len() != declared.len() {
                return Err(format!(
                    "{field}: the graph has {}, not {}",
                    declared.len(),
                    given.len()
                ));
            }
            if let Some(at) =
                declared.iter().zip(&given).position(|(value, ty)| value.check(ty).is_err())
            {
                let (name, declared) = (&declared[at].name, declared[at].describe_type());
                return Err(format!(
                    "{field}[{at}]: '{name}' is declared {declared}, not {}",
                    given[at]
                ));
            }
        }
    }
    Ok(())
}
