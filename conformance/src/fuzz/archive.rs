//! Archives, as raw bytes and as records that are given good checksums, and tensor files.

use itertools::Itertools;
use tensorproof_engine::archive::{Archive, MAGIC};
use tensorproof_engine::formats::{self, Format};
use tensorproof_ir::{Result, require};

use crate::stored::bad_archive::seal;

/// What separates each description from its data, and that from the next description, in input
/// that is not a file. Unlike lengths, a separator stays right when bytes are added or removed.
const SEPARATOR: u8 = 0xfe;

pub(super) fn check(input: &[u8]) -> Result<()> {
    let format = match input {
        [first, ..] if *first == MAGIC[0] => return check_archive(input),
        [b'P', b'K', ..] => Format::Npz,
        [0x93, ..] => Format::Npy,
        [_, _, 0, 0, 0, 0, 0, 0, ..] => Format::Safetensors,
        _ => return check_archive(&seal(input.split(|&byte| byte == SEPARATOR).tuples())),
    };
    formats::decode(format, input.to_vec().into(), "tensor")
        .map_or(Ok(()), |archive| check_content(&archive))
}

fn check_archive(bytes: &[u8]) -> Result<()> {
    let [from_memory, from_stream] =
        [Archive::from_bytes(bytes.to_vec()), Archive::from_stream(bytes)]
            .map(|archive| archive.map_err(|error| error.to_string()));
    require!(from_memory == from_stream, "the readers differ: {from_memory:?} and {from_stream:?}");
    from_memory.map_or(Ok(()), |archive| check_content(&archive))
}

fn check_content(archive: &Archive) -> Result<()> {
    let again = Archive::from_bytes(archive.write_to(Vec::new())?)?;
    require!(again == *archive, "{archive:?} was written as {again:?}");
    for blob in &archive.blobs {
        if blob.is_tensor() {
            blob.to_scaled_tensor()?;
        }
        blob.batches().into_iter().flatten().take(64).try_for_each(|batch| batch.map(drop))?;
    }
    archive.model().map_or(Ok(()), |model| model.validate_form())
}
