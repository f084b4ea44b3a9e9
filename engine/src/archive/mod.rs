//! The `.tpa` archive: a checksummed sequence of named blobs, with PopEF's logical model in a byte
//! format of our own. `docs/archive.md` specifies it.
//!
//! ```
//! use tensorproof_engine::archive::{Archive, Blob, Writer};
//! use tensorproof_ir::{Tensor, TensorType};
//!
//! let codes = Tensor::from_bytes(TensorType::parse("FLOAT8_143", "(2)")?, vec![0x40, 0x48])?;
//! let mut writer = Writer::new(Vec::new())?;
//! writer.write(&Blob::scaled_tensor("weights", &codes, -3)?)?;
//!
//! let archive = Archive::from_bytes(writer.finish()?)?;
//! assert_eq!(archive.blobs[0].to_scaled_tensor()?, (codes, -3));
//! # Ok::<(), tensorproof_ir::Error>(())
//! ```

mod blob;
mod layout;
mod model;
mod reader;
mod writer;

use std::io::{Read, Write};
use std::path::Path;

use bytes::Bytes;
use itertools::Itertools;
use tensorproof_ir::{Result, Tensor, file, invalid};
pub use tensorproof_kernels::map_file;

pub use self::blob::{Anchor, Blob, Content, Direction};
pub use self::layout::{ALIGNMENT, MAGIC, MAX_DESCRIPTION_BYTES, VERSION};
pub(crate) use self::model::MAIN;
pub use self::reader::Reader;
pub use self::writer::Writer;
use crate::formats::load;

/// The blobs of a whole archive, in file order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Archive {
    /// No two of one kind share a name. A model that spans files is their blobs joined.
    pub blobs: Vec<Blob>,
}

impl Archive {
    /// Reads a file and verifies it. Its tensors are aligned views of one buffer. To spare that
    /// memory, give [`Archive::from_bytes`] the result of [`map_file`].
    pub fn open(path: impl AsRef<Path>) -> Result<Archive> {
        load::read(path, Archive::from_bytes)
    }

    /// Verifies an archive in memory. Its blobs share `bytes`.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Archive> {
        Ok(Archive { blobs: Reader::from_bytes(bytes)?.collect::<Result<_>>()? })
    }

    /// Reads a stream to its end. Each blob owns its data.
    pub fn from_stream(stream: impl Read) -> Result<Archive> {
        Ok(Archive { blobs: Reader::new(stream)?.collect::<Result<_>>()? })
    }

    /// Writes the archive to a stream, and gives the stream back.
    pub fn write_to<W: Write>(&self, stream: W) -> Result<W> {
        let mut writer = Writer::new(stream)?;
        self.blobs.iter().try_for_each(|blob| writer.write(blob))?;
        writer.finish()
    }

    /// Replaces `path`. If this fails or is killed, the old file is left intact.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        file::write_with(path, |file| self.write_to(file).map(drop))
    }

    /// The blobs that hold one tensor each.
    pub fn tensors(&self) -> impl Iterator<Item = &Blob> {
        self.blobs.iter().filter(|blob| blob.is_tensor())
    }

    /// An archive of named tensors alone.
    pub fn from_tensors(tensors: &[(String, Tensor)]) -> Result<Archive> {
        if let Some(name) = tensors.iter().map(|(name, _)| name).duplicates().next() {
            return Err(invalid!("two tensors are named '{name}'").into());
        }
        let blobs = tensors.iter().map(|(name, tensor)| Blob::tensor(name, tensor));
        Ok(Archive { blobs: blobs.collect::<Result<_>>()? })
    }

    /// Every tensor with its name, as [`Blob::to_tensor`] gives it.
    pub fn to_tensors(&self) -> Result<Vec<(String, Tensor)>> {
        self.tensors().map(|blob| Ok((blob.name().into(), blob.to_tensor()?))).collect()
    }
}
