//! Decodes a message as it is read, so that each large field gets memory of its own and can be
//! freed by itself.

use std::io::Read;

use bytes::{Buf, Bytes};
use prost::Message;

use super::{LFS_POINTER, decode_from};
use crate::{Error, Result};

/// A field shorter than this is not worth a call to the loader.
const LARGE_FIELD: usize = 1024;
/// What is buffered for the small fields.
const WINDOW: usize = 8192;

/// Decodes the `len` bytes of `source`. `load` takes the bytes of each large field from it.
pub(super) fn parse<M: Message + Default>(
    source: impl Read,
    len: u64,
    load: impl FnMut(&mut dyn Read, usize) -> Result<Bytes>,
) -> Result<M> {
    let remaining = usize::try_from(len).unwrap_or(usize::MAX);
    let mut stream = Stream { source, load, remaining, window: Vec::new(), at: 0, failure: None };
    stream.refill();
    let is_pointer = stream.chunk().starts_with(LFS_POINTER);
    let message = decode_from(&mut stream, is_pointer);
    stream.failure.map_or(message, Err)
}

/// [`Buf`] cannot fail. So after a failure this yields zeros, with which no field starts.
struct Stream<R, L> {
    source: R,
    load: L,
    remaining: usize,
    /// The next bytes are those from `at` on. There is at least one, if any remain.
    window: Vec<u8>,
    at: usize,
    failure: Option<Error>,
}

impl<R: Read, L> Stream<R, L> {
    fn refill(&mut self) {
        self.window.clear();
        self.window.resize(self.remaining.min(WINDOW), 0);
        self.at = 0;
        if self.failure.is_none() {
            self.failure = self.source.read_exact(&mut self.window).err().map(Error::from);
        }
    }
}

impl<R: Read, L: FnMut(&mut dyn Read, usize) -> Result<Bytes>> Buf for Stream<R, L> {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        &self.window[self.at..]
    }

    fn advance(&mut self, mut count: usize) {
        while count > 0 && self.remaining > 0 {
            let step = count.min(self.window.len() - self.at);
            (self.at, self.remaining, count) =
                (self.at + step, self.remaining - step, count - step);
            if self.at == self.window.len() {
                self.refill();
            }
        }
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        if len < LARGE_FIELD {
            let mut bytes = vec![0; len];
            self.copy_to_slice(&mut bytes);
            return bytes.into();
        }
        let buffered = &self.window[self.at..];
        let mut field = Read::take(Read::chain(buffered, &mut self.source), len as u64);
        let loaded = self.failure.take().map_or_else(|| (self.load)(&mut field, len), Err);
        let bytes = loaded.map_err(|error| self.failure = Some(error)).unwrap_or_default();
        self.remaining -= len;
        if len < buffered.len() {
            self.at += len;
        } else {
            self.refill();
        }
        bytes
    }
}
