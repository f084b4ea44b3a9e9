//! Writing an archive front to back, to a stream that need not seek.

use std::hash::Hasher;
use std::io::{self, Write};

use tensorproof_ir::{Result, require};
use twox_hash::XxHash3_64;

use super::blob::{Blob, Content};
use super::layout::{self, Catalogue, Description};
use super::layout::{ALIGNMENT, CHECKSUM_BYTES, LENGTHS_BYTES, MAGIC, VERSION};

/// Writes blobs one at a time. Readers refuse the result until [`Writer::finish`] has ended it.
pub struct Writer<W> {
    stream: Checksummed<W>,
    catalogue: Catalogue,
    /// Set while a record is half written, and for good if that fails.
    is_mid_record: bool,
}

impl<W: Write> Writer<W> {
    /// Starts an archive.
    pub fn new(mut stream: W) -> Result<Self> {
        let preamble = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        stream.write_all(&preamble)?;
        let (hasher, position) = (XxHash3_64::with_seed(0), preamble.len() as u64);
        let stream = Checksummed { stream, hasher, position };
        Ok(Writer { stream, catalogue: Catalogue::default(), is_mid_record: false })
    }

    /// Adds a blob that is in memory.
    pub fn write(&mut self, blob: &Blob) -> Result<()> {
        let (content, data) = (blob.content().clone(), blob.data());
        self.write_with(blob.name(), content, data.len() as u64, |stream| stream.write_all(data))
    }

    /// Adds a blob whose `len` bytes `fill` writes, in as many pieces as it likes.
    pub fn write_with(
        &mut self,
        name: &str,
        content: Content,
        len: u64,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let description = Description { name: name.into(), content };
        self.catalogue.admit(&description, len)?;
        self.begin_record(Some(&description), len)?;
        let start = self.stream.position;
        fill(&mut self.stream)?;
        let written = self.stream.position - start;
        require!(written == len, "blob '{name}' was to have {len} bytes, but got {written}");
        self.end_record()
    }

    /// Ends the archive, and gives the flushed stream back.
    pub fn finish(mut self) -> Result<W> {
        self.begin_record(None, 0)?;
        self.end_record()?;
        self.stream.flush()?;
        Ok(self.stream.stream)
    }

    fn begin_record(&mut self, description: Option<&Description>, data_len: u64) -> Result<()> {
        require!(!self.is_mid_record, "the archive cannot go on after a blob that failed midway");
        let mut text = serde_json::to_vec(&description).map_err(io::Error::from)?;
        let around = self.stream.position + LENGTHS_BYTES + CHECKSUM_BYTES;
        let padded_len = (around + text.len() as u64).next_multiple_of(ALIGNMENT) - around;
        layout::check_description_len(padded_len)?;
        text.resize(padded_len as usize, b' ');
        self.is_mid_record = true;
        let lengths = [&(padded_len as u32).to_le_bytes()[..], &data_len.to_le_bytes()];
        self.stream.write_all(&[lengths[0], lengths[1], &text].concat())?;
        Ok(self.stream.write_checksum()?)
    }

    fn end_record(&mut self) -> Result<()> {
        self.stream.write_checksum()?;
        self.is_mid_record = false;
        Ok(())
    }
}

struct Checksummed<W> {
    stream: W,
    hasher: XxHash3_64,
    position: u64,
}

impl<W: Write> Checksummed<W> {
    fn write_checksum(&mut self) -> io::Result<()> {
        let checksum = self.hasher.finish();
        self.hasher = XxHash3_64::with_seed(checksum);
        self.position += CHECKSUM_BYTES;
        self.stream.write_all(&checksum.to_le_bytes())
    }
}

impl<W: Write> Write for Checksummed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        /// A piece is hashed from the cache that writing it has just filled. Pieces end where huge
        /// pages do, which lets the system cache and later map the file in those.
        const PIECE: u64 = 1 << 21;
        let room = (PIECE - self.position % PIECE) as usize;
        let written = self.stream.write(&bytes[..bytes.len().min(room)])?;
        self.hasher.write(&bytes[..written]);
        self.position += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
