//! Files mapped into memory.

use std::fs::File;
use std::path::Path;

use bytes::Bytes;
use memmap2::Mmap;
use tensorproof_ir::{Error, Result};

/// The bytes of a regular file, mapped and not read. They start on a page.
///
/// # Safety
/// No process may change or shorten the file while the result, or any slice of it, lives.
/// Replacing it by a rename, as tensorproof's own writers do, is harmless.
pub unsafe fn map_file(path: impl AsRef<Path>) -> Result<Bytes> {
    // SAFETY: the caller vouches that the file stays as it is.
    let mapping = File::open(&path).and_then(|file| unsafe { Mmap::map(&file) });
    mapping.map(Bytes::from_owner).map_err(|error| Error::from(error).in_file(path))
}
