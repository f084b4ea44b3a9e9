//! Files as shared bytes, mapped where that is possible.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use memmap2::Mmap;
use tensorproof_ir::Result;

use super::storage::HUGE_PAGE;
use super::{Buffer, Workers};

/// Parses the bytes of `path`, naming the file in any error.
pub(crate) fn read<T>(path: impl AsRef<Path>, parse: impl FnOnce(Bytes) -> Result<T>) -> Result<T> {
    map(path.as_ref()).and_then(parse).map_err(|error| error.in_file(path))
}

/// The bytes of `path`, in memory of their own, so that the file may change afterwards.
pub(crate) fn load(path: &Path, workers: &Workers) -> Result<Bytes> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    match usize::try_from(metadata.len()) {
        Ok(len) if metadata.is_file() => {
            let mut buffer = Buffer::zeroed(len)?;
            // New pages cost more than reading into them does, and threads can share that work.
            workers.for_each_chunk(&mut buffer, HUGE_PAGE, |_, page| page[0] = 0);
            file.read_exact(&mut buffer)?;
            Ok(Bytes::from_owner(buffer))
        }
        _ => drain(file),
    }
}

fn drain(mut file: File) -> Result<Bytes> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

fn map(path: &Path) -> Result<Bytes> {
    let file = File::open(path)?;
    if !file.metadata()?.is_file() {
        return drain(file);
    }
    // SAFETY: the mapping is read-only, and tensorproof replaces files by rename, which leaves
    // mapped pages as they were. Callers' docs forbid changing the file in place meanwhile.
    let mapping = unsafe { Mmap::map(&file)? };
    Ok(Bytes::from_owner(mapping))
}
