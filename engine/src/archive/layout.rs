//! The byte format, and the rules that the reader and the writer both enforce.
//!
//! ```text
//! archive = MAGIC version:u32 record* end
//! record  = description_len:u32 data_len:u64 description checksum:u64 data checksum:u64
//! ```
//!
//! A description is JSON, padded with spaces so that the data is aligned; that of `end` is `null`.
//! Each checksum covers the bytes since the last one and is seeded with it, so records cannot be
//! dropped, repeated or reordered unnoticed.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use tensorproof_ir::{Error, Result, require};

use super::blob::Content;

/// How every archive begins. Its line ends show damage from a transfer in text mode.
pub const MAGIC: [u8; 8] = *b"\x89TPA\r\n\x1a\n";

/// The format version that is read and written.
pub const VERSION: u32 = 1;

/// Each blob's data starts at a multiple of this many bytes into the file.
pub const ALIGNMENT: u64 = 64;

/// The most that one blob's description may take.
pub const MAX_DESCRIPTION_BYTES: u64 = 1 << 26;

pub(super) const LENGTHS_BYTES: u64 = 12;
pub(super) const CHECKSUM_BYTES: u64 = 8;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Description {
    pub(super) name: String,
    pub(super) content: Content,
}

pub(super) fn check_description_len(len: u64) -> Result<()> {
    Error::check_limit("the size of a blob's description", len.into(), MAX_DESCRIPTION_BYTES)
}

/// The kind and name of each blob so far.
#[derive(Debug, Default)]
pub(super) struct Catalogue(HashSet<(&'static str, String)>);

impl Catalogue {
    /// Admits the next blob, unless its description is wrong for `len` bytes or its name is taken.
    pub(super) fn admit(&mut self, description: &Description, len: u64) -> Result<()> {
        let Description { name, content } = description;
        content.check(name, len)?;
        let kind = content.kind();
        require!(self.0.insert((kind, name.clone())), "two {kind} blobs are named '{name}'");
        Ok(())
    }
}
