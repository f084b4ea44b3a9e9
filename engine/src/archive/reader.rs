//! Reading an archive front to back, from a stream or from memory.

use std::io::Read;

use bytes::{Buf, Bytes};
use tensorproof_ir::{Error, Result, unsupported};
use twox_hash::XxHash3_64;

use super::blob::Blob;
use super::layout::{self, Catalogue, Description};
use super::layout::{ALIGNMENT, CHECKSUM_BYTES, LENGTHS_BYTES, MAGIC, VERSION};

/// Yields each blob once its checksums have been verified, and stops after the first error.
pub struct Reader<'a> {
    source: Source<'a>,
    position: u64,
    last_checksum: u64,
    catalogue: Catalogue,
    is_done: bool,
}

enum Source<'a> {
    Memory(Bytes),
    Stream(Box<dyn Read + 'a>),
}

impl Source<'_> {
    /// The next `len` bytes, or fewer at the end. Memory grows only with what really arrives.
    fn take(&mut self, len: u64) -> Result<Bytes> {
        match self {
            Source::Memory(rest) => Ok(rest.split_to(len.min(rest.len() as u64) as usize)),
            Source::Stream(stream) => {
                let mut bytes = Vec::new();
                stream.take(len).read_to_end(&mut bytes)?;
                Ok(bytes.into())
            }
        }
    }
}

impl<'a> Reader<'a> {
    /// Reads from a stream, holding one blob in memory at a time.
    pub fn new(stream: impl Read + 'a) -> Result<Self> {
        Reader::start(Source::Stream(Box::new(stream)))
    }

    /// Reads from memory, without copying.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self> {
        Reader::start(Source::Memory(bytes.into()))
    }

    fn start(mut source: Source<'a>) -> Result<Self> {
        if source.take(MAGIC.len() as u64)? != MAGIC[..] {
            return Err(malformed("it does not begin with an archive's signature"));
        }
        let (position, catalogue) = (MAGIC.len() as u64, Catalogue::default());
        let mut reader = Reader { source, position, last_checksum: 0, catalogue, is_done: false };
        match reader.exactly(4)?.get_u32_le() {
            VERSION => Ok(reader),
            other => Err(unsupported!("archive version {other}; only {VERSION} is known").into()),
        }
    }

    fn exactly(&mut self, len: u64) -> Result<Bytes> {
        let bytes = self.source.take(len)?;
        self.position += bytes.len() as u64;
        if (bytes.len() as u64) < len {
            return Err(malformed(format!("it is cut short at byte {}", self.position)));
        }
        Ok(bytes)
    }

    /// Reads the checksum that follows `bytes`, and tells whether it is theirs.
    fn verify(&mut self, bytes: &[u8]) -> Result<bool> {
        let actual = XxHash3_64::oneshot_with_seed(self.last_checksum, bytes);
        self.last_checksum = self.exactly(CHECKSUM_BYTES)?.get_u64_le();
        Ok(actual == self.last_checksum)
    }

    /// Reads a record up to its data: the description, unless this is the end, and the data's size.
    fn read_head(&mut self) -> Result<(Option<Description>, u64)> {
        let start = self.position;
        let error = |what: String| malformed(format!("the record at byte {start} {what}"));
        let lengths = self.exactly(LENGTHS_BYTES)?;
        let (text_len, data_len) = ((&lengths[..4]).get_u32_le(), (&lengths[4..]).get_u64_le());
        layout::check_description_len(text_len.into())?;
        let text = self.exactly(text_len.into())?;
        if !self.verify(&[&lengths[..], &text].concat())? {
            return Err(error("fails its checksum".into()));
        }
        if !self.position.is_multiple_of(ALIGNMENT) {
            return Err(error(format!("does not align its data to {ALIGNMENT} bytes")));
        }
        let description = serde_json::from_slice(&text);
        Ok((description.map_err(|e| error(format!("has a bad description: {e}")))?, data_len))
    }

    fn read_blob(&mut self) -> Result<Option<Blob>> {
        let (description, len) = self.read_head()?;
        let Some(description) = description else { return self.read_end(len).map(|()| None) };
        self.catalogue.admit(&description, len)?;
        let blob = Blob::new(description.name, description.content, self.exactly(len)?)?;
        if !self.verify(blob.data())? {
            return Err(malformed(format!("the data of {blob} fails its checksum")));
        }
        Ok(Some(blob))
    }

    /// Reads the rest of the end record, which claims `len` bytes of data.
    fn read_end(&mut self, len: u64) -> Result<()> {
        if len != 0 || !self.verify(&[])? {
            return Err(malformed("its end record is damaged"));
        }
        if !self.source.take(1)?.is_empty() {
            return Err(malformed(format!("it goes on past its end at byte {}", self.position)));
        }
        Ok(())
    }
}

impl Iterator for Reader<'_> {
    type Item = Result<Blob>;

    fn next(&mut self) -> Option<Result<Blob>> {
        if self.is_done {
            return None;
        }
        let next = self.read_blob().transpose();
        self.is_done = !matches!(next, Some(Ok(_)));
        next
    }
}

fn malformed(reason: impl Into<String>) -> Error {
    Error::Malformed { format: "archive", reason: reason.into() }
}
