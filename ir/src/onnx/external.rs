//! Weights that a model keeps in other files.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::{location, proto, tensor};
use crate::{Error, Result, file, invalid, require};

/// Gives each tensor of `model` the data that it points at. `path` is the model's, if it has one.
pub(super) fn move_in(model: &mut proto::Model, path: Option<&Path>) -> Result<()> {
    let mut files = FxHashMap::default();
    for tensor in external_tensors(model) {
        let data = read(tensor, path, &mut files).map_err(|error| error.in_tensor(&tensor.name))?;
        (tensor.raw_data, tensor.data_location, tensor.external_data) = (Some(data), 0, Vec::new());
    }
    Ok(())
}

/// The files that [`move_in`] would read.
pub(super) fn files(model: &mut proto::Model, path: &Path) -> Vec<PathBuf> {
    let locations: BTreeSet<&str> =
        external_tensors(model).filter_map(|tensor| entry(tensor, "location")).collect();
    locations.into_iter().filter_map(|name| location::resolve(path, name).ok()).collect()
}

fn external_tensors(model: &mut proto::Model) -> impl Iterator<Item = &mut proto::Tensor> {
    model.tensors().into_iter().filter(|tensor| tensor.data_location == proto::EXTERNAL)
}

fn entry<'a>(tensor: &'a proto::Tensor, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &*entry.value)
}

fn read(
    tensor: &proto::Tensor,
    model: Option<&Path>,
    files: &mut FxHashMap<PathBuf, DataFile>,
) -> Result<Bytes> {
    let number = |key: &str| {
        let parse =
            |text: &str| text.parse().map_err(|_| invalid!("'{text}' is no external {key}"));
        entry(tensor, key).map(parse).transpose()
    };
    let name =
        entry(tensor, "location").ok_or_else(|| invalid!("external data has no location"))?;
    let model =
        model.ok_or_else(|| invalid!("its data is in '{name}', so load the model by path"))?;
    let path = location::resolve(model, name)?;
    let size = path.metadata()?.len() as usize;
    let offset: usize = number("offset")?.unwrap_or(0);
    let length = number("length")?.or_else(|| Some(tensor::ty(tensor).ok()?.byte_len()));
    let end = length.map_or(size.max(offset), |length| offset.saturating_add(length));
    require!(end <= size, "'{name}' ends at byte {size}, but the data ends at byte {end}");
    let file = files.entry(path.clone()).or_insert(DataFile::Unread(size));
    file.read(&path, offset..end, size).map_err(|error| error.in_file(path))
}

/// A file that tensors point into. Each gets memory of its own, which is aligned whatever its
/// offset, so that it need not be copied again. Only if they overlap do they share the whole file.
enum DataFile {
    /// How many more bytes can be handed out before some must have been handed out twice.
    Unread(usize),
    Whole(Bytes),
}

impl DataFile {
    fn read(&mut self, path: &Path, range: Range<usize>, size: usize) -> Result<Bytes> {
        match self {
            DataFile::Unread(left) if range.len() <= *left => {
                *left -= range.len();
                read_range(path, range)
            }
            DataFile::Unread(_) => {
                *self = DataFile::Whole(read_range(path, 0..size)?);
                self.read(path, range, size)
            }
            DataFile::Whole(whole) => {
                require!(range.end <= whole.len(), "it changed while it was being read");
                Ok(whole.slice(range))
            }
        }
    }
}

fn read_range(path: &Path, range: Range<usize>) -> Result<Bytes> {
    let bytes = range.len();
    let mut data: Vec<u8> =
        bytemuck::allocation::try_zeroed_vec(bytes).map_err(|()| Error::OutOfMemory { bytes })?;
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(range.start as u64))?;
    file.read_exact(&mut data)?;
    Ok(data.into())
}

/// Writes the larger tensors of `model` to `path`, which is beside it, and points them there.
pub(super) fn move_out(model: &mut proto::Model, path: &Path) -> Result<()> {
    /// Shape inference in other tools reads small tensors, and only from the model itself.
    const KEPT_INLINE: usize = 1024;
    /// ONNX asks for offsets that let a tensor be mapped.
    const PAGE: usize = 4096;
    let location = path.file_name().unwrap_or_default().to_string_lossy();
    file::write_with(path, |file| {
        let mut end = 0usize;
        for tensor in model.tensors() {
            let Some(bytes) = tensor.raw_data.take_if(|b| b.len() > KEPT_INLINE) else { continue };
            let offset = end.next_multiple_of(PAGE);
            file.write_all(&[0; PAGE][..offset - end])?;
            file.write_all(&bytes)?;
            let entry = |key: &str, value| proto::Entry { key: key.into(), value };
            tensor.data_location = proto::EXTERNAL;
            tensor.external_data = vec![
                entry("location", location.to_string()),
                entry("offset", offset.to_string()),
                entry("length", bytes.len().to_string()),
            ];
            end = offset + bytes.len();
        }
        Ok(())
    })
}
