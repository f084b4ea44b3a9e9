//! Aligned memory that is reused, because fresh pages cost more than most kernels.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use tensorproof_ir::Result;

use super::storage::{HUGE_PAGE, Storage};
use super::{ForkSafeMutex, Workers};

/// Bytes that start on a cache line.
#[derive(Debug, Default)]
pub struct Buffer {
    storage: Storage,
    len: usize,
    home: Weak<BufferPool>,
    is_arena: bool,
}

impl Buffer {
    /// A buffer of zeros.
    pub fn zeroed(len: usize) -> Result<Buffer> {
        Ok(Buffer { storage: Storage::zeroed(len)?, len, home: Weak::new(), is_arena: false })
    }

    /// A buffer of zeros for one thread to fill. New pages cost more than filling them does, and
    /// `workers` share that cost.
    pub fn paged_in(len: usize, workers: &Workers) -> Result<Buffer> {
        let mut buffer = Buffer::zeroed(len)?;
        workers.for_each_chunk(&mut buffer, HUGE_PAGE, |_, page| page[0] = 0);
        Ok(buffer)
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
            let storage = std::mem::take(&mut self.storage);
            if self.is_arena { home.keep_arena(storage) } else { home.keep(storage) }
        }
    }
}

/// A session's spare memory. The buffers it gives out come back when they are dropped.
#[derive(Debug, Default)]
pub struct BufferPool {
    /// The most recently returned comes last.
    spares: ForkSafeMutex<Vec<Storage>>,
    /// One for each run that was under way at the same time. Every plan uses the same ones.
    arenas: ForkSafeMutex<Vec<Storage>>,
    /// The most bytes that one run's results have needed.
    demand: AtomicUsize,
}

impl BufferPool {
    /// Below this the system allocator reuses memory as well as we could.
    const SMALLEST: usize = 4096;
    /// Enough for the results of a decoder that returns its whole cache.
    const MOST_SPARES: usize = 256;
    /// The runs at once whose memory is kept. Any more allocate their own.
    const MOST_RUNS: usize = 8;

    /// Notes that a run's results take `bytes`. The spares come to no more than a few runs' worth.
    pub fn expect(&self, bytes: usize) {
        if bytes > self.demand.load(Relaxed) {
            self.demand.fetch_max(bytes, Relaxed);
        }
    }

    /// A buffer whose contents are arbitrary.
    pub fn take(self: &Arc<Self>, len: usize) -> Result<Buffer> {
        if len < Self::SMALLEST {
            return Buffer::zeroed(len);
        }
        // A result that the caller keeps should not hold on to much more than it needs.
        let fits = |spare: &Storage| (len..=len.saturating_mul(2)).contains(&spare.len());
        let spare = self.spares.with(|spares| {
            let (spare, count) = (spares.iter().rposition(fits), spares.len());
            spare.map(|index| spares.remove(index)).ok_or_else(|| {
                // The new buffer will serve most of what these served, so sizes do not pile up.
                spares.retain(|spare| !(len / 2..len).contains(&spare.len()));
                spares.len() < count
            })
        });
        // Results that have outgrown their buffers will likely grow again.
        let fresh = |grows| Storage::zeroed(if grows { len.saturating_add(len / 2) } else { len });
        let storage = spare.or_else(fresh).or_else(|_| Storage::zeroed(len))?;
        Ok(Buffer { storage, len, home: Arc::downgrade(self), is_arena: false })
    }

    /// Memory for the intermediate tensors of a run, whose contents are arbitrary.
    pub fn take_arena(self: &Arc<Self>, len: usize) -> Result<Buffer> {
        if len < Self::SMALLEST {
            return Buffer::zeroed(len);
        }
        let storage = match self.arenas.with(Vec::pop) {
            Some(arena) if arena.len() >= len => arena,
            outgrown => {
                drop(outgrown);
                Storage::with_room(len)?
            }
        };
        Ok(Buffer { storage, len, home: Arc::downgrade(self), is_arena: true })
    }

    fn keep_arena(&self, storage: Storage) {
        self.arenas
            .with(|arenas| arenas.extend((arenas.len() < Self::MOST_RUNS).then_some(storage)));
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
