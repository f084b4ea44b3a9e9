//! A finding as a folder that can be attached to a bug report.

use std::fs;
use std::path::{Path, PathBuf};

use tensorproof_ir::{Error, Result, file, onnx};

use super::{Exhibit, Finding, script};
use crate::backend::Spec;
use crate::test_folder::TestFolder;
use crate::vector::{Test, Vector};

const SCRIPT: &str = "reproduce.py";
const VECTOR: &str = "vector.json";

impl Finding {
    /// Where this finding's folder lies within a campaign's.
    pub fn folder(&self, out: &Path) -> PathBuf {
        out.join("findings").join(&self.name)
    }

    /// Writes the finding's [folder](Self::folder). `runtime` is the backend's name and version.
    pub(crate) fn save(&self, out: &Path, backend: &Spec, runtime: &str) -> Result<()> {
        let Some(exhibit) = &self.exhibit else { return Ok(()) };
        let folder = self.folder(out);
        file::create_folder(&folder)?;
        // Not every finding has these, and those of an earlier run would show another fault.
        for stale in [SCRIPT, VECTOR].map(|name| folder.join(name)).iter().filter(|it| it.exists())
        {
            fs::remove_file(stale).map_err(|error| Error::from(error).in_file(stale))?;
        }
        self.save_case(&folder, exhibit)?;
        let mut readme = format!("# {runtime}: {}\n\n", self.name);
        // Indenting, unlike fencing, cannot be undone by what a name holds.
        readme.extend(self.to_string().lines().map(|line| format!("    {line}\n")));
        if let Spec::Python(runtime) = backend {
            file::write(folder.join(SCRIPT), script::write(runtime, exhibit))?;
            readme += "\n`python reproduce.py` shows it without tensorproof, and fails while the fault is there.\n";
        }
        file::write(folder.join("README.md"), readme)
    }

    /// Writes the model and its inputs, as an ONNX test folder and as a vector.
    fn save_case(&self, folder: &Path, Exhibit { trial, profile, .. }: &Exhibit) -> Result<()> {
        let case = || trial.case.clone();
        match TestFolder::of(case()) {
            Ok(test) => test.write(folder)?,
            Err(_) => onnx::write(folder.join("model.onnx"), &trial.case.model)?,
        }
        // A piece of a user's model may be beyond the reference.
        let Ok(test) = Test::of(case(), trial.law, *profile) else { return Ok(()) };
        let plain = Vector::new(&self.origin.property, self.origin.seed, test);
        let (id, note) = (self.name.clone(), Some(self.message.clone()));
        Vector { id, note, settings: self.settings.clone(), ..plain }.write(folder.join(VECTOR))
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
