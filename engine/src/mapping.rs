//! Files as shared bytes, mapped where that is possible.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use memmap2::Mmap;
use tensorproof_ir::Result;

/// Parses the bytes of `path`, naming the file in any error.
pub(crate) fn read<T>(path: impl AsRef<Path>, parse: impl FnOnce(Bytes) -> Result<T>) -> Result<T> {
    map(path.as_ref()).and_then(parse).map_err(|error| error.in_file(path))
}

fn map(path: &Path) -> Result<Bytes> {
    let mut file = File::open(path)?;
    if !file.metadata()?.is_file() {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        return Ok(bytes.into());
    }
    // SAFETY: the mapping is read-only, and tensorproof replaces files by rename, which leaves
    // mapped pages as they were. Callers' docs forbid changing the file in place meanwhile.
    let mapping = unsafe { Mmap::map(&file)? };
    Ok(Bytes::from_owner(mapping))
}
