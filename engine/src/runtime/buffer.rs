//! Aligned memory that is reused, because fresh pages cost more than most kernels.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytemuck::Pod;
use tensorproof_ir::{Error, Result};

/// Bytes that start on a cache line.
#[derive(Debug, Default)]
pub struct Buffer {
    /// Over-allocated, since the allocator gives zeroed pages for free only at small alignments.
    storage: Vec<u8>,
    start: usize,
    len: usize,
    home: Weak<Recycler>,
}

impl Buffer {
    pub(crate) const ALIGNMENT: usize = 64;

    /// A buffer of zeros.
    pub(crate) fn zeroed(len: usize) -> Result<Buffer> {
        let storage = bytemuck::try_zeroed_vec(len.saturating_add(Self::ALIGNMENT));
        Ok(Buffer::within(storage.map_err(|()| Error::OutOfMemory { bytes: len })?, len))
    }

    fn within(storage: Vec<u8>, len: usize) -> Buffer {
        let start = storage.as_ptr().addr().wrapping_neg() % Self::ALIGNMENT;
        Buffer { storage, start, len, home: Weak::new() }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.storage[self.start..][..self.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..][..self.len]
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
    spares: Mutex<Vec<Vec<u8>>>,
}

impl Recycler {
    /// Below this the system allocator reuses memory as well as we could.
    const SMALLEST: usize = 4096;
    const MOST_SPARES: usize = 64;

    /// A buffer whose contents are arbitrary.
    pub(crate) fn take(self: &Arc<Self>, len: usize) -> Result<Buffer> {
        if len < Self::SMALLEST {
            return Buffer::zeroed(len);
        }
        let needed = len.saturating_add(Buffer::ALIGNMENT);
        let mut spares = self.spares.lock().unwrap_or_else(PoisonError::into_inner);
        // A result that the caller keeps should not hold on to much more than it needs.
        let fits = |spare: &Vec<u8>| (needed..=needed.saturating_mul(2)).contains(&spare.len());
        let mut buffer = match spares.iter().rposition(fits) {
            Some(index) => Buffer::within(spares.remove(index), len),
            None => {
                // The new buffer will serve most of what these served, so sizes do not pile up.
                spares.retain(|spare| !(needed / 2..needed).contains(&spare.len()));
                Buffer::zeroed(len)?
            }
        };
        buffer.home = Arc::downgrade(self);
        Ok(buffer)
    }

    fn keep(&self, storage: Vec<u8>) {
        let mut spares = self.spares.lock().unwrap_or_else(PoisonError::into_inner);
        if spares.len() == Self::MOST_SPARES {
            spares.remove(0);
        }
        spares.push(storage);
    }
}

/// Lends `body` this thread's working memory: `len` aligned elements of arbitrary content. Calls
/// may nest. The thread keeps the memory, so ask for a bounded amount, about a cache's worth;
/// anything that grows with a tensor should be a step of its own.
#[inline(always)]
pub(crate) fn with_scratch<T: Pod, R>(len: usize, body: impl FnOnce(&mut [T]) -> R) -> R {
    thread_local!(static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });
    let bytes = len * size_of::<T>();
    let spare = SPARES.with_borrow_mut(Vec::pop).filter(|s| s.len() >= bytes + Buffer::ALIGNMENT);
    let mut buffer =
        Buffer::within(spare.unwrap_or_else(|| vec![0; bytes + Buffer::ALIGNMENT]), bytes);
    let result = body(bytemuck::cast_slice_mut(&mut buffer));
    SPARES.with_borrow_mut(|spares| spares.push(std::mem::take(&mut buffer.storage)));
    result
}
