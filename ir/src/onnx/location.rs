//! Where a model's external data may lie. A model from a stranger must not reach other files.

use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::{Error, Result, invalid, require};

/// The real path of the data file that the model at `model` calls `location`. It must not lead out
/// of the model's folder, even by a link, unless both files are blobs of one cache.
pub(super) fn resolve(model: &Path, location: &str) -> Result<PathBuf> {
    let outside = || invalid!("external data '{location}' lies outside the model's folder");
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if !Path::new(location).components().all(descends) {
        return Err(outside().into());
    }
    let real = |path: &Path| fs::canonicalize(path).map_err(|e| Error::from(e).in_file(path));
    let (data, real_model) = (real(&model.with_file_name(location))?, real(model)?);
    // Model caches link both files to a store elsewhere, so the model's real folder counts too.
    let folders = [real(&model.with_file_name("."))?, real_model.with_file_name("")];
    let shares_a_cache = hub_cache(&data).is_some_and(|it| hub_cache(&real_model) == Some(it));
    if !shares_a_cache && !folders.iter().any(|folder| data.starts_with(folder)) {
        return Err(outside().into());
    }
    require!(data.is_file(), "external data '{location}' is not a regular file");
    Ok(data)
}

/// The Hugging Face cache that `file` is a blob of: either `CACHE/blobs/HA/HASH`, in the store that
/// all repositories share, or `CACHE/models--OWNER--NAME/blobs/HASH`.
fn hub_cache(file: &Path) -> Option<&Path> {
    let mut names = file.iter().rev().map(|name| name.to_str());
    let (hash, folder, above) = (names.next()??, names.next()??, names.next()??);
    // SHA-1 for a file kept in Git, and otherwise 256 bits.
    let is_hash = matches!(hash.len(), 40 | 64) && hash.bytes().all(|c| c.is_ascii_hexdigit());
    let is_shared = above == "blobs" && hash.get(..2) == Some(folder);
    let is_private = folder == "blobs" && above.contains("--");
    file.ancestors().nth(3).filter(|_| is_hash && (is_shared || is_private))
}
