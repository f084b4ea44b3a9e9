//! Memory for weights. Taking a fault for each small page would cost more than filling it.

use bytes::Bytes;
use memmap2::MmapMut;
use tensorproof_ir::Error;

use super::Buffer;

const HUGE_PAGE: usize = 2 << 20;

/// `len` aligned bytes, zero but for what `fill` writes.
pub(crate) fn filled_pages<E: From<Error>>(
    len: usize,
    fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
) -> Result<Bytes, E> {
    if len < HUGE_PAGE / 8 {
        let mut buffer = Buffer::zeroed(len)?;
        fill(&mut buffer)?;
        return Ok(Bytes::from_owner(buffer));
    }
    let mut map = MmapMut::map_anon(len.saturating_add(HUGE_PAGE))
        .map_err(|_| Error::OutOfMemory { bytes: len })?;
    let start = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    #[cfg(target_os = "linux")]
    {
        // Both are hints, and the pages come one by one if the system declines.
        let whole = len - len % HUGE_PAGE;
        _ = map.advise_range(memmap2::Advice::HugePage, start, whole);
        _ = map.advise_range(memmap2::Advice::PopulateWrite, start + whole, len - whole);
    }
    fill(&mut map[start..start + len])?;
    Ok(Bytes::from_owner(map).slice(start..start + len))
}
