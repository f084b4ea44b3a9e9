//! ONNX's test folders: `model.onnx`, and `test_data_set_N/` with `input_N.pb` and `output_N.pb`.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tensorproof_ir::{Error, Result, Tensor, ValueInfo, file, invalid, onnx, unsupported};
use tensorproof_reference::{self as reference, AllowedTensor};

use super::entries;
pub use super::tolerance::Tolerance;
use crate::Case;

const DATA_SET: &str = "test_data_set_";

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

impl TestFolder {
    /// Stores what the reference computes for `case`, with the default tolerance.
    pub fn of(case: Case) -> Result<TestFolder> {
        let outputs =
            case.runs.iter().map(|inputs| reference::run(&case.model, inputs)).try_collect()?;
        Ok(TestFolder { case, outputs, tolerance: Tolerance::default() })
    }

    /// Only the model and its inputs, for a case that is beyond the reference.
    pub(crate) fn without_outputs(case: Case) -> TestFolder {
        let outputs = vec![Vec::new(); case.runs.len()];
        TestFolder { case, outputs, tolerance: Tolerance::default() }
    }

    /// Sets a tolerance that passes everything in `expected`. There is none if an element may be
    /// one of several unlike values.
    pub(super) fn admitting(self, expected: &[Vec<AllowedTensor>]) -> Option<TestFolder> {
        let mut pairs = self.outputs.iter().flatten().zip(expected.iter().flatten());
        let tolerance = pairs
            .try_fold(self.tolerance, |so_far, (stored, allowed)| so_far.admit(stored, allowed))?;
        Some(TestFolder { tolerance, ..self })
    }

    /// Whether `folder` is laid out as a test folder.
    pub(super) fn exists(folder: &Path) -> bool {
        folder.join(format!("{DATA_SET}0")).is_dir()
    }

    /// Reads a folder. Its model may have another name, if it is the only one.
    pub fn read(folder: impl AsRef<Path>) -> Result<TestFolder> {
        let folder = folder.as_ref();
        let is_model = |path: &PathBuf| path.extension().is_some_and(|it| it == "onnx");
        let model = entries(folder)?.into_iter().filter(is_model).exactly_one();
        let path = model.unwrap_or(folder.join("model.onnx"));
        let model = onnx::read(&path)?;
        // An unknown op may be random, or take values that are stored as something else.
        model.validate().map_err(|error| error.in_file(path))?;
        let mut values = model.graph.inputs.iter().chain(&model.graph.outputs);
        if let Some(value) = values.find(|value| value.container().is_some()) {
            let cause = unsupported!("a case that takes or gives {}", value.describe_type());
            return Err(Error::from(cause).in_tensor(&value.name));
        }
        let (mut runs, mut outputs) = (Vec::new(), Vec::new());
        for data in data_sets(folder)? {
            runs.push(read_tensors(&data, "input", &model.graph.inputs)?);
            outputs.push(read_tensors(&data, "output", &model.graph.outputs)?);
        }
        Ok(TestFolder { case: Case { model, runs }, outputs, tolerance: Tolerance::read(folder)? })
    }

    /// Writes the folder, in place of any test that it held.
    pub fn write(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, Case { model, runs }) = (folder.as_ref(), &self.case);
        file::create_folder(folder)?;
        // The tensors of an earlier test would be read along with the new one's.
        for data in data_sets(folder)? {
            fs::remove_dir_all(&data).map_err(|error| Error::from(error).in_file(data))?;
        }
        onnx::write(folder.join("model.onnx"), model)?;
        self.tolerance.write(folder)?;
        for (run, (inputs, outputs)) in runs.iter().zip(&self.outputs).enumerate() {
            let data = folder.join(format!("{DATA_SET}{run}"));
            file::create_folder(&data)?;
            write_tensors(&data, "input", &model.graph.inputs, inputs)?;
            write_tensors(&data, "output", &model.graph.outputs, outputs)?;
        }
        Ok(())
    }
}

/// The folder of each run, in the order of their numbers.
fn data_sets(folder: &Path) -> Result<impl Iterator<Item = PathBuf>> {
    let is_data = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default();
        path.is_dir() && name.to_string_lossy().starts_with(DATA_SET)
    };
    // They come sorted as text, which puts 10 before 2.
    Ok(entries(folder)?.into_iter().filter(is_data).sorted_by_key(|path| path.as_os_str().len()))
}

/// Reads one tensor for each of `values`: by name if they all have their names, or else in turn.
fn read_tensors(data: &Path, role: &str, values: &[ValueInfo]) -> Result<Vec<Tensor>> {
    let path = |index| tensor_file(data, role, index);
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
    for (index, (value, tensor)) in values.iter().zip(tensors).enumerate() {
        file::write(tensor_file(data, role, index), onnx::encode_tensor(&value.name, tensor))?;
    }
    Ok(())
}

fn tensor_file(data: &Path, role: &str, index: usize) -> PathBuf {
    data.join(format!("{role}_{index}.pb"))
}
