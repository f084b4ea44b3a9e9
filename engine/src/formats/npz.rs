//! NumPy's `.npz`: a zip of `.npy` files, stored or deflated.

use std::io::{self, Cursor, Seek, Write};

use bytes::Bytes;
use tensorproof_ir::{Error, Result, Tensor, require};
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::npy;
use crate::archive::Archive;

pub(super) fn decode(bytes: Bytes) -> Result<Archive> {
    let malformed = |e: ZipError| Error::Malformed { format: "npz file", reason: e.to_string() };
    let mut zip = ZipArchive::new(Cursor::new(bytes)).map_err(malformed)?;
    // Members that share their bytes could inflate without bound.
    require!(!zip.has_overlapping_files().map_err(malformed)?, "the zip's members overlap");
    let mut tensors = Vec::new();
    for index in 0..zip.len() {
        let member = zip.by_index(index).map_err(malformed)?;
        let name = member.name().map_err(malformed)?;
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_string();
        let tensor = npy::read(member).map_err(|error| error.in_tensor(&name))?;
        tensors.push((name, tensor));
    }
    Archive::from_tensors(&tensors)
}

pub(super) fn write(file: &mut (impl Write + Seek), tensors: &[(String, Tensor)]) -> Result<()> {
    let options =
        SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let mut zip = ZipWriter::new(file);
    for (name, tensor) in tensors {
        zip.start_file(format!("{name}.npy"), options).map_err(io::Error::from)?;
        npy::write(&mut zip, tensor)?;
    }
    zip.finish().map_err(io::Error::from)?;
    Ok(())
}
