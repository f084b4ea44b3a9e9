//! A finding as a folder that can be attached to a bug report.

use std::fs;
use std::path::{Path, PathBuf};

use tensorproof_ir::{Error, Result, file};

use super::{Counterexample, Finding};
use crate::test_folder::TestFolder;
use crate::vector::{Test, Vector};

pub(super) const SCRIPT: &str = "reproduce.py";
const VECTOR: &str = "vector.json";

impl Finding {
    /// The folder that holds those of all findings.
    pub(crate) const FOLDER: &str = "findings";

    /// Where this finding's folder lies within a campaign's.
    pub fn folder(&self, out: &Path) -> PathBuf {
        folder(out, &self.name)
    }

    /// Where a campaign that wrote to `out` would have put the vector of the finding `name`.
    pub(crate) fn saved_vector(out: &Path, name: &str) -> PathBuf {
        folder(out, name).join(VECTOR)
    }

    /// Writes the finding's [folder](Self::folder). `runtime` is the backend's name and version.
    pub(crate) fn save(&self, out: &Path, runtime: &str) -> Result<()> {
        let Some(example) = &self.example else { return Ok(()) };
        let folder = self.folder(out);
        file::create_folder(&folder)?;
        // Not every finding has these, and those of an earlier run would show another fault.
        for stale in [SCRIPT, VECTOR].map(|name| folder.join(name)).iter().filter(|it| it.exists())
        {
            fs::remove_file(stale).map_err(|error| Error::from(error).in_file(stale))?;
        }
        self.save_case(&folder, example)?;
        let mut readme = format!("# {runtime}: {}\n\n", self.name);
        // Indenting, unlike fencing, cannot be undone by what a name holds.
        readme.extend(self.to_string().lines().map(|line| format!("    {line}\n")));
        if let Some(script) = &self.script {
            file::write(folder.join(SCRIPT), script)?;
            readme += "\n`python reproduce.py` shows it without tensorproof, and fails while the fault is there.\n";
        }
        file::write(folder.join("README.md"), readme)
    }

    /// Writes the model and its inputs, as an ONNX test folder and as a vector.
    fn save_case(
        &self,
        folder: &Path,
        Counterexample { trial, is_proof, .. }: &Counterexample,
    ) -> Result<()> {
        let test = is_proof.then(|| TestFolder::of(trial.case.clone()).ok()).flatten();
        test.unwrap_or_else(|| TestFolder::without_outputs(trial.case.clone())).write(folder)?;
        self.vector().map_or(Ok(()), |vector| vector.write(folder.join(VECTOR)))
    }

    /// The case as a vector. A piece of a user's model may be beyond the reference.
    pub(crate) fn vector(&self) -> Option<Vector> {
        let Counterexample { trial, profile, .. } =
            self.example.as_ref().filter(|it| it.is_proof)?;
        let test = Test::of(trial.case.clone(), trial.law, *profile).ok()?;
        let plain = Vector::new(&self.origin.property, self.origin.seed, test);
        let (id, note) = (self.name.clone(), Some(self.message.clone()));
        Some(Vector { id, note, settings: self.settings.clone(), ..plain })
    }

    /// Copies this finding's folder from one campaign's to another's, if it is there.
    pub(crate) fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        let (from, to) = (self.folder(from), self.folder(to));
        if from.is_dir() && fs::canonicalize(&from).ok() != fs::canonicalize(&to).ok() {
            copy_tree(&from, &to).map_err(|error| error.in_file(from))?;
        }
        Ok(())
    }
}

fn folder(out: &Path, name: &str) -> PathBuf {
    out.join(Finding::FOLDER).join(name)
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_dir() => copy_tree(&entry.path(), &to.join(entry.file_name()))?,
            kind if kind.is_file() => {
                file::write(to.join(entry.file_name()), fs::read(entry.path())?)?
            }
            _ => {}
        }
    }
    Ok(())
}
