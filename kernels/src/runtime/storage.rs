//! Zeroed, aligned memory from the allocator or, if it is large, from the system.

use std::ops::{Deref, DerefMut, Range};

use memmap2::MmapMut;
use tensorproof_ir::{Error, Result};

/// The bytes in a line of the cache.
pub const CACHE_LINE: usize = 64;

/// Small pages cost a fault each when they are new, and misses in the TLB ever after.
pub(super) const HUGE_PAGE: usize = 2 << 20;

/// Less than this comes from the allocator.
const SMALLEST_MAPPING: usize = HUGE_PAGE / 8;

/// Bytes that start on a cache line.
#[derive(Debug, Default)]
pub(super) struct Storage {
    source: Source,
    /// The aligned part. The allocator gives zeroed pages for free only at small alignments.
    usable: Range<usize>,
}

#[derive(Debug)]
enum Source {
    Heap(Vec<u8>),
    Pages(MmapMut),
}

impl Default for Source {
    fn default() -> Self {
        Source::Heap(Vec::new())
    }
}

impl Storage {
    /// At least `len` zeros. Shapes may grow, and pages cost only once they are used, so a large
    /// arena is far longer than asked for and then keeps the pages that it has.
    pub(super) fn with_room(len: usize) -> Result<Storage> {
        const GROWTH: usize = 16;
        let roomy = len.saturating_mul(GROWTH).min(len.saturating_add(u32::MAX as usize));
        let roomy = roomy.checked_next_multiple_of(HUGE_PAGE).filter(|_| len >= SMALLEST_MAPPING);
        roomy.and_then(|roomy| Storage::zeroed(roomy).ok()).map_or_else(|| Storage::zeroed(len), Ok)
    }

    pub(super) fn zeroed(len: usize) -> Result<Storage> {
        let exhausted = Error::OutOfMemory { bytes: len };
        if len < SMALLEST_MAPPING {
            let heap = bytemuck::try_zeroed_vec(len + CACHE_LINE).map_err(|()| exhausted)?;
            return Ok(Storage {
                usable: aligned(&heap, CACHE_LINE, len),
                source: Source::Heap(heap),
            });
        }
        let pages = MmapMut::map_anon(len.saturating_add(HUGE_PAGE)).map_err(|_| exhausted)?;
        let usable = aligned(&pages, HUGE_PAGE, len);
        #[cfg(target_os = "linux")]
        {
            // Both are hints, and the pages come one by one if the system declines.
            let (whole, rest) = (len - len % HUGE_PAGE, len % HUGE_PAGE);
            _ = pages.advise_range(memmap2::Advice::HugePage, usable.start, whole);
            _ = pages.advise_range(memmap2::Advice::PopulateWrite, usable.start + whole, rest);
        }
        Ok(Storage { source: Source::Pages(pages), usable })
    }
}

/// The first `len` bytes of `memory` that start at a multiple of `alignment`.
#[inline(always)]
pub(super) fn aligned(memory: &[u8], alignment: usize, len: usize) -> Range<usize> {
    let start = memory.as_ptr().addr().wrapping_neg() % alignment;
    start..start + len
}

impl Deref for Storage {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.source {
            Source::Heap(heap) => &heap[self.usable.clone()],
            Source::Pages(pages) => &pages[self.usable.clone()],
        }
    }
}

impl DerefMut for Storage {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.source {
            Source::Heap(heap) => &mut heap[self.usable.clone()],
            Source::Pages(pages) => &mut pages[self.usable.clone()],
        }
    }
}
