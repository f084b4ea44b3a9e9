//! Aligned memory that is reused, because fresh pages cost more than most kernels.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytemuck::Pod;
use tensorproof_ir::Result;

use super::storage::{LINE, Storage};

/// Bytes that start on a cache line.
#[derive(Debug, Default)]
pub struct Buffer {
    storage: Storage,
    len: usize,
    home: Weak<Recycler>,
}

impl Buffer {
    pub(crate) const ALIGNMENT: usize = LINE;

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
    spares: Mutex<Vec<Storage>>,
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
        let mut spares = self.spares.lock().unwrap_or_else(PoisonError::into_inner);
        // A result that the caller keeps should not hold on to much more than it needs.
        let fits = |spare: &Storage| (len..=len.saturating_mul(2)).contains(&spare.len());
        let storage = match spares.iter().rposition(fits) {
            Some(index) => spares.remove(index),
            None => {
                // The new buffer will serve most of what these served, so sizes do not pile up.
                spares.retain(|spare| !(len / 2..len).contains(&spare.len()));
                Storage::zeroed(len)?
            }
        };
        Ok(Buffer { storage, len, home: Arc::downgrade(self) })
    }

    fn keep(&self, storage: Storage) {
        let mut spares = self.spares.lock().unwrap_or_else(PoisonError::into_inner);
        spares.push(storage);
        let most = self.demand.load(Relaxed).saturating_mul(Self::MOST_RUNS);
        while spares.len() > Self::MOST_SPARES
            || spares.iter().map(|spare| spare.len()).sum::<usize>() > most
        {
            spares.remove(0);
        }
    }
}

/// Lends `body` this thread's working memory: `len` aligned elements of arbitrary content. Calls
/// may nest. The thread keeps the memory, so ask for a bounded amount, about a cache's worth;
/// anything that grows with a tensor should be a step of its own.
#[inline(always)]
pub(crate) fn with_scratch<T: Pod, R>(len: usize, body: impl FnOnce(&mut [T]) -> R) -> R {
    thread_local!(static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });
    let bytes = len * size_of::<T>();
    let spare = SPARES.with_borrow_mut(Vec::pop).filter(|spare| spare.len() >= bytes + LINE);
    let mut memory = spare.unwrap_or_else(|| vec![0; bytes + LINE]);
    let start = memory.as_ptr().addr().wrapping_neg() % LINE;
    let result = body(bytemuck::cast_slice_mut(&mut memory[start..][..bytes]));
    SPARES.with_borrow_mut(|spares| spares.push(memory));
    result
}
