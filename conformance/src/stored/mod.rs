//! Tests as files: JSON [`vector`]s and ONNX's [`test_folder`]s, which [`export`] writes and
//! [`replay`] runs.

#[cfg(feature = "engine")]
pub(crate) mod bad_archive;
#[cfg(feature = "engine")]
mod discover;
#[cfg(feature = "engine")]
pub mod export;
#[cfg(feature = "engine")]
pub mod replay;
pub mod test_folder;
mod tolerance;
pub mod vector;

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use tensorproof_ir::{Error, Result};

/// What `folder` holds, sorted by name.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = || fs::read_dir(folder)?.map_ok(|entry| entry.path()).try_collect();
    let paths: Vec<_> = paths().map_err(|error| Error::from(error).in_file(folder))?;
    Ok(paths.into_iter().sorted().collect())
}
