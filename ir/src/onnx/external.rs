//! Weights that a model keeps in other files.

use std::collections::hash_map::Entry;
use std::fs;
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::proto;
use crate::{Error, Result, TensorType, file, invalid, require};

/// The data files of one model, each read once however many tensors point into it.
pub(super) struct ExternalData {
    model: Option<PathBuf>,
    files: FxHashMap<PathBuf, Bytes>,
}

impl ExternalData {
    pub(super) fn none() -> Self {
        ExternalData { model: None, files: FxHashMap::default() }
    }

    pub(super) fn beside(model: impl AsRef<Path>) -> Self {
        ExternalData { model: Some(model.as_ref().into()), ..Self::none() }
    }

    pub(super) fn read(&mut self, entries: &[proto::Entry], ty: &TensorType) -> Result<Bytes> {
        let text = |key: &str| entries.iter().find(|e| e.key == key).map(|e| e.value.as_str());
        let number = |key: &str, default: usize| match text(key) {
            Some(value) => value.parse().map_err(|_| invalid!("'{value}' is no external {key}")),
            None => Ok(default),
        };
        let location = text("location").ok_or_else(|| invalid!("external data has no location"))?;
        let (offset, length) = (number("offset", 0)?, number("length", ty.byte_len())?);
        let path = self.locate(location)?;
        let bytes = match self.files.entry(path) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let bytes = file::read(new.key(), |bytes| Ok(bytes.into()))?;
                new.insert(bytes)
            }
        };
        let (size, end) = (bytes.len(), offset.saturating_add(length));
        require!(end <= size, "'{location}' ends at byte {size}, but the data ends at byte {end}");
        Ok(bytes.slice(offset..end))
    }

    /// Resolves `location`, which must not lead out of the model's folder, even by a link.
    fn locate(&self, location: &str) -> Result<PathBuf> {
        let Some(model) = &self.model else {
            return Err(invalid!("its data is in '{location}', so load the model by path").into());
        };
        let outside = || invalid!("external data '{location}' lies outside the model's folder");
        let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(descends) {
            return Err(outside().into());
        }
        let resolve =
            |path: &Path| fs::canonicalize(path).map_err(|e| Error::from(e).in_file(path));
        let path = resolve(&model.with_file_name(location))?;
        // Model caches link both files to a store elsewhere, so the model's real folder counts too.
        let folders = [resolve(&model.with_file_name("."))?, resolve(model)?.with_file_name("")];
        if !folders.iter().any(|folder| path.starts_with(folder)) {
            return Err(outside().into());
        }
        require!(path.is_file(), "external data '{location}' is not a regular file");
        Ok(path)
    }
}

/// Writes the main graph's larger weights to a file beside `path`, and points `model` at it.
pub(super) fn move_weights_out(model: &mut proto::Model, path: &Path) -> Result<()> {
    /// Shape inference in other tools reads small tensors, and only from the model itself.
    const KEPT_INLINE: usize = 1024;
    let data_path = path.with_added_extension("data");
    let location = data_path.file_name().unwrap_or_default().to_string_lossy();
    file::write_with(&data_path, |file| {
        let mut offset = 0;
        for tensor in model.graph.iter_mut().flat_map(|graph| &mut graph.initializer) {
            let Some(bytes) = tensor.raw_data.take_if(|b| b.len() > KEPT_INLINE) else { continue };
            file.write_all(&bytes)?;
            let entry = |key: &str, value| proto::Entry { key: key.into(), value };
            tensor.data_location = proto::EXTERNAL;
            tensor.external_data = vec![
                entry("location", location.to_string()),
                entry("offset", offset.to_string()),
                entry("length", bytes.len().to_string()),
            ];
            offset += bytes.len();
        }
        Ok(())
    })
}
