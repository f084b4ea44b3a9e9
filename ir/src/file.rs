//! Reading and writing whole files, with errors that name them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use same_file::is_same_file;

use crate::{Error, Result, invalid};

/// Reads `path` and parses its bytes.
pub fn read<T>(path: impl AsRef<Path>, parse: impl FnOnce(Vec<u8>) -> Result<T>) -> Result<T> {
    fs::read(&path).map_err(Error::from).and_then(parse).map_err(|error| error.in_file(path))
}

/// Makes a folder and any that lead to it, unless it is there.
pub fn create_folder(path: impl AsRef<Path>) -> Result<()> {
    fs::create_dir_all(&path).map_err(|error| Error::from(error).in_file(path))
}

/// Replaces `path` with `bytes`, as [`write_with`] does.
pub fn write(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
    write_with(path, |file| Ok(file.write_all(bytes.as_ref())?))
}

/// Replaces `path` with what `fill` writes. The new file takes the name only once it is whole,
/// so a failure or a kill leaves the old one intact.
pub fn write_with(
    path: impl AsRef<Path>,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let replace = || {
        // Renaming onto a symbolic link would replace the link and leave its target stale.
        let target = fs::canonicalize(&path).unwrap_or_else(|_| path.as_ref().into());
        let old = fs::metadata(&target).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(std::io::Error::other("exists and is not a regular file").into());
        }
        let folder = target.parent().unwrap_or(Path::new(""));
        let draft = tempfile::Builder::new().make_in(folder, |draft| File::create_new(draft))?;
        if let Some(old) = old {
            draft.as_file().set_permissions(old.permissions())?;
        }
        let mut writer = BufWriter::new(draft.as_file());
        fill(&mut writer)?;
        writer.into_inner().map_err(|failure| failure.into_error())?;
        draft.persist(target).map_err(|failure| failure.error)?;
        Ok(())
    };
    replace().map_err(|error: Error| error.in_file(&path))
}

/// The files that some work reads, and so must not write over.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sources {
    /// Each file, by any of its names.
    pub files: Vec<PathBuf>,
}

impl Sources {
    /// Refuses an `output` that is one of the files, under whatever name or link. A folder is
    /// refused if anything in it or below it is one.
    pub fn spare(&self, output: impl AsRef<Path>) -> Result<()> {
        let mut folders = BTreeSet::new();
        let mut waiting = vec![output.as_ref().to_path_buf()];
        while let Some(path) = waiting.pop().filter(|_| !self.files.is_empty()) {
            if let Some(source) = self.find(&path) {
                let source = source.display();
                let cause = invalid!("writing there would replace the file being read, {source}");
                return Err(Error::from(cause).in_file(output));
            }
            // Links can lead in a circle.
            if path.is_dir() && fs::canonicalize(&path).is_ok_and(|real| folders.insert(real)) {
                waiting
                    .extend(fs::read_dir(path).into_iter().flatten().flatten().map(|e| e.path()));
            }
        }
        Ok(())
    }

    fn find(&self, path: &Path) -> Option<&PathBuf> {
        // Comparing opens both, and opening a pipe can wait for ever.
        let mut files = self.files.iter().filter(|file| path.is_file() && file.is_file());
        files.find(|file| is_same_file(file, path).unwrap_or(false))
    }
}
