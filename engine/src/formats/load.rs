//! Files as shared bytes. They are read and not mapped, so they may change afterwards.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use tensorproof_ir::Result;
use tensorproof_kernels::{Buffer, Workers};

/// Parses the bytes of `path`, naming the file in any error.
pub(crate) fn read<T>(path: impl AsRef<Path>, parse: impl FnOnce(Bytes) -> Result<T>) -> Result<T> {
    let file = File::open(&path).map_err(Into::into);
    file.and_then(whole).and_then(parse).map_err(|error| error.in_file(path))
}

/// All of a file that nothing has been read from, starting on a cache line if it is a regular one.
fn whole(mut file: File) -> Result<Bytes> {
    let metadata = file.metadata()?;
    match usize::try_from(metadata.len()) {
        Ok(len) if metadata.is_file() => part(&mut file, len, &Workers::new(1)),
        _ => {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            Ok(bytes.into())
        }
    }
}

/// The next `len` bytes, in memory of their own that starts on a cache line.
pub(super) fn part(source: &mut dyn Read, len: usize, workers: &Workers) -> Result<Bytes> {
    let mut buffer = Buffer::paged_in(len, workers)?;
    source.read_exact(&mut buffer)?;
    Ok(Bytes::from_owner(buffer))
}
