//! ONNX's test folders: `model.onnx`, and `test_data_set_N/` with `input_N.pb` and `output_N.pb`.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tensorproof_ir::{DType, Error, Result, Tensor, ValueInfo, file, invalid, onnx, require};
use tensorproof_reference::{self as reference, Allowed, AllowedTensor, codec};

use crate::Case;

const DATA_SET: &str = "test_data_set_";

/// The file in which a folder may set its [`Tolerance`].
pub(crate) const TOLERANCE_FILE: &str = "data.json";

/// A case, with one stored result for each output of each run.
#[derive(Clone, Debug, PartialEq)]
pub struct TestFolder {
    /// What to run.
    pub case: Case,
    /// The stored results, by run and then by output.
    pub outputs: Vec<Vec<Tensor>>,
    /// How far a result may lie from the stored one.
    pub tolerance: Tolerance,
}

/// The distance that ONNX's test runner accepts, which a folder may set in `data.json`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tolerance {
    /// As a share of the stored value.
    pub rtol: f64,
    /// In addition to that.
    pub atol: f64,
}

impl Default for Tolerance {
    fn default() -> Tolerance {
        Tolerance { rtol: 1e-3, atol: 1e-7 }
    }
}

impl Tolerance {
    /// The results that lie close enough to `stored`. Integers must be equal.
    pub fn around(&self, stored: &Tensor) -> Result<AllowedTensor> {
        let dtype = stored.dtype();
        // ONNX's runner allows bfloat16 two units in the last place, where `rtol` would allow none.
        let rtol = if dtype == DType::BF16 { self.rtol.max(1.0 / 64.0) } else { self.rtol };
        let set = |bits| {
            let value = codec::decode(dtype, bits);
            // The one-byte floats and below are too coarse for any neighbour to be close.
            if !dtype.is_float() || !value.is_finite() || (dtype.bits() <= 8 && value != 0.0) {
                return Allowed::Exactly(bits);
            }
            // Written so that a zero stands for both zeros even if the reach is none.
            let reach = self.atol + rtol * value.abs();
            let [low, high] =
                [-(reach - value), value + reach].map(|end| codec::encode_saturating(dtype, end));
            Allowed::Between { low, high, nan: false }
        };
        AllowedTensor::new(stored.ty().clone(), stored.bits().map(set).collect())
    }

    /// Widens this until it takes in all that is `allowed` in place of `stored`, if any can.
    fn admit(mut self, stored: &Tensor, allowed: &AllowedTensor) -> Option<Tolerance> {
        let value = |bits| codec::decode(stored.dtype(), bits);
        for (set, stored_bits) in allowed.elements().iter().zip(stored.bits()) {
            let ends = match *set {
                Allowed::Exactly(_) => continue,
                Allowed::Between { low, high, nan: false } if stored.dtype().is_float() => {
                    [low, high]
                }
                Allowed::Either(first, second)
                    if stored.dtype().is_float() && value(first) == value(second) =>
                {
                    continue;
                }
                _ => return None,
            };
            let centre = value(stored_bits);
            for distance in ends.map(|end| (value(end) - centre).abs()) {
                distance.is_finite().then_some(())?;
                self.atol = self.atol.max(distance - self.rtol * centre.abs());
            }
        }
        Some(self)
    }
}

impl TestFolder {
    /// Stores what the reference computes for `case`, with the default tolerance.
    pub fn of(case: Case) -> Result<TestFolder> {
        let outputs =
            case.runs.iter().map(|inputs| reference::run(&case.model, inputs)).try_collect()?;
        Ok(TestFolder { case, outputs, tolerance: Tolerance::default() })
    }

    /// Sets a tolerance that passes everything in `expected`. There is none if an element may be
    /// one of several unlike values.
    pub(crate) fn admitting(self, expected: &[Vec<AllowedTensor>]) -> Option<TestFolder> {
        let mut pairs = self.outputs.iter().flatten().zip(expected.iter().flatten());
        let tolerance = pairs
            .try_fold(self.tolerance, |so_far, (stored, allowed)| so_far.admit(stored, allowed))?;
        Some(TestFolder { tolerance, ..self })
    }

    /// Whether `folder` is laid out as a test folder.
    pub fn exists(folder: &Path) -> bool {
        folder.join(format!("{DATA_SET}0")).is_dir()
    }

    /// Reads a folder. Its model may have another name, if it is the only one.
    pub fn read(folder: impl AsRef<Path>) -> Result<TestFolder> {
        let folder = folder.as_ref();
        let entries = entries(folder)?;
        let models = entries.iter().filter(|path| path.extension().is_some_and(|e| e == "onnx"));
        let model = onnx::read(models.exactly_one().cloned().unwrap_or(folder.join("model.onnx")))?;
        let (mut runs, mut outputs) = (Vec::new(), Vec::new());
        let is_data = |path: &&PathBuf| path.is_dir() && file_name(path).starts_with(DATA_SET);
        for data in entries.iter().filter(is_data).sorted_by_key(|path| path.as_os_str().len()) {
            runs.push(read_tensors(data, "input", &model.graph.inputs)?);
            outputs.push(read_tensors(data, "output", &model.graph.outputs)?);
        }
        let settings = folder.join(TOLERANCE_FILE);
        let tolerance = if settings.exists() {
            file::read(settings, parse_tolerance)?
        } else {
            Tolerance::default()
        };
        Ok(TestFolder { case: Case { model, runs }, outputs, tolerance })
    }

    /// Writes the folder, in place of any test that it held.
    pub fn write(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, Case { model, runs }) = (folder.as_ref(), &self.case);
        file::create_folder(folder)?;
        remove_data_sets(folder)?;
        onnx::write(folder.join("model.onnx"), model)?;
        file::write(
            folder.join(TOLERANCE_FILE),
            format!("{:#}\n", serde_json::json!(self.tolerance)),
        )?;
        for (run, (inputs, outputs)) in runs.iter().zip(&self.outputs).enumerate() {
            let data = folder.join(format!("{DATA_SET}{run}"));
            file::create_folder(&data)?;
            write_tensors(&data, "input", &model.graph.inputs, inputs)?;
            write_tensors(&data, "output", &model.graph.outputs, outputs)?;
        }
        Ok(())
    }
}

/// What `folder` holds, sorted by name.
pub(crate) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || {
        fs::read_dir(folder)?
            .map_ok(|entry| entry.path())
            .process_results(|paths| paths.sorted().collect())
    };
    list().map_err(|error| Error::from(error).in_file(folder))
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Removes the tensors of an earlier test, which would be read along with the new one's.
fn remove_data_sets(folder: &Path) -> Result<()> {
    for data in entries(folder)?.iter().filter(|path| file_name(path).starts_with(DATA_SET)) {
        fs::remove_dir_all(data).map_err(|error| Error::from(error).in_file(data))?;
    }
    Ok(())
}

fn parse_tolerance(bytes: Vec<u8>) -> Result<Tolerance> {
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let tolerance: Tolerance = serde_json::from_str(&text).map_err(|error| invalid!("{error}"))?;
    require!(tolerance.rtol >= 0.0 && tolerance.atol >= 0.0, "a tolerance cannot be negative");
    Ok(tolerance)
}

/// Reads one tensor for each of `values`: by name if they all have their names, or else in turn.
fn read_tensors(data: &Path, role: &str, values: &[ValueInfo]) -> Result<Vec<Tensor>> {
    let path = |index| data.join(format!("{role}_{index}.pb"));
    if path(values.len()).exists() {
        let cause = invalid!("the model has only {} {role}s", values.len());
        return Err(Error::from(cause).in_file(path(values.len())));
    }
    let stored: Vec<_> =
        (0..values.len()).map(|i| file::read(path(i), onnx::decode_tensor)).try_collect()?;
    let named =
        |value: &ValueInfo| Some(stored.iter().find(|(name, _)| *name == value.name)?.1.clone());
    let by_name: Option<_> = values.iter().map(named).collect();
    Ok(by_name.unwrap_or_else(|| stored.into_iter().map(|(_, tensor)| tensor).collect()))
}

fn write_tensors(data: &Path, role: &str, values: &[ValueInfo], tensors: &[Tensor]) -> Result<()> {
    values.iter().zip(tensors).enumerate().try_for_each(|(index, (value, tensor))| {
        file::write(
            data.join(format!("{role}_{index}.pb")),
            onnx::encode_tensor(&value.name, tensor),
        )
    })
}
