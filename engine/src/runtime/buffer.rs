//! Aligned memory that is reused, because fresh pages cost more than most kernels.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use tensorproof_ir::Result;

use super::ForkSafeMutex;
use super::storage::Storage;

/// Bytes that start on a cache line.
#[derive(Debug, Default)]
pub struct Buffer {
    storage: Storage,
    len: usize,
    home: Weak<Recycler>,
}

impl Buffer {
    /// A buffer of zeros.
    pub(crate) fn zeroed(len: usize) -> Result<Buffer> {
        Ok(Buffer { storage: Storage::zeroed(len)?, len, home: Weak::new() })
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.storage[..self.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[..self.len]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            home.keep(std::mem::take(&mut self.storage));
        }
    }
}

/// A session's spare memory. The buffers it gives out come back when they are dropped.
#[derive(Debug, Default)]
pub(crate) struct Recycler {
    /// The most recently returned comes last.
    spares: ForkSafeMutex<Vec<Storage>>,
    /// The most bytes that one run has needed.
    demand: AtomicUsize,
}

impl Recycler {
    /// Below this the system allocator reuses memory as well as we could.
    const SMALLEST: usize = 4096;
    const MOST_SPARES: usize = 64;
    const MOST_RUNS: usize = 8;

    /// Notes that a run needs `bytes` in all. The spares come to no more than a few runs' worth.
    pub(crate) fn expect(&self, bytes: usize) {
        if bytes > self.demand.load(Relaxed) {
            self.demand.fetch_max(bytes, Relaxed);
        }
    }

    /// A buffer whose contents are arbitrary.
    pub(crate) fn take(self: &Arc<Self>, len: usize) -> Result<Buffer> {
        if len < Self::SMALLEST {
            return Buffer::zeroed(len);
        }
        // A result that the caller keeps should not hold on to much more than it needs.
        let fits = |spare: &Storage| (len..=len.saturating_mul(2)).contains(&spare.len());
        let spare = self.spares.with(|spares| {
            let spare = spares.iter().rposition(fits).map(|index| spares.remove(index));
            if spare.is_none() {
                // The new buffer will serve most of what these served, so sizes do not pile up.
                spares.retain(|spare| !(len / 2..len).contains(&spare.len()));
            }
            spare
        });
        let storage = spare.map_or_else(|| Storage::zeroed(len), Ok)?;
        Ok(Buffer { storage, len, home: Arc::downgrade(self) })
    }

    fn keep(&self, storage: Storage) {
        let most = self.demand.load(Relaxed).saturating_mul(Self::MOST_RUNS);
        self.spares.with(|spares| {
            spares.push(storage);
            let mut bytes: usize = spares.iter().map(|spare| spare.len()).sum();
            while spares.len() > Self::MOST_SPARES || bytes > most {
                bytes -= spares.remove(0).len();
            }
        });
    }
}
