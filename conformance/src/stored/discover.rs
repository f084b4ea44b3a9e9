//! Finding the stored tests under a path.

use std::fs;
use std::path::{Path, PathBuf};

use tensorproof_ir::{Error, Result, invalid};

use super::entries;
use super::test_folder::{TestFolder, Tolerance};
use super::vector::Vector;

/// Every vector and test folder at or under `path`, in order of name. A test folder's model
/// stands for its folder.
pub fn discover(path: &Path) -> Result<Vec<PathBuf>> {
    let is_folder = fs::metadata(path).map_err(|error| Error::from(error).in_file(path))?.is_dir();
    let mut tests = Vec::new();
    let beside = path.with_file_name(".");
    if is_folder {
        walk(path, &mut Vec::new(), &mut tests)?;
    } else if has_extension(path, "onnx") && TestFolder::exists(&beside) {
        tests.push(beside);
    } else {
        tests.push(path.into());
    }
    if tests.is_empty() {
        return Err(Error::from(invalid!("it holds no vector and no test folder")).in_file(path));
    }
    Ok(tests)
}

/// Adds the tests in `folder`. `above` holds the real paths of the folders that lead here, so that
/// a link cannot lead in a circle.
fn walk(folder: &Path, above: &mut Vec<PathBuf>, tests: &mut Vec<PathBuf>) -> Result<()> {
    let real = fs::canonicalize(folder).map_err(|error| Error::from(error).in_file(folder))?;
    if above.contains(&real) {
        return Ok(());
    }
    above.push(real);
    let (mut vectors, is_test) = (Vec::new(), TestFolder::exists(folder));
    for path in entries(folder)?.into_iter().filter(|path| !is_hidden(path)) {
        if path.is_dir() {
            walk(&path, above, tests)?;
        } else if !(is_test && path.ends_with(Tolerance::FILE)) && may_be_vector(&path) {
            vectors.push(path);
        }
    }
    // A finding holds one test in both forms, of which the vector is the sharper.
    tests.extend((vectors.is_empty() && is_test).then(|| folder.into()));
    tests.extend(vectors);
    above.pop();
    Ok(())
}

/// Hidden files include the `._NAME.json` that macOS leaves beside each file it copies.
fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// A damaged file counts, so that it is reported and not passed over.
fn may_be_vector(path: &Path) -> bool {
    let is_foreign = || fs::read(path).is_ok_and(|bytes| Vector::is_foreign(&bytes));
    has_extension(path, "json") && path.is_file() && !is_foreign()
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}
