//! Fetches the next block of a right factor while this one is multiplied, a line at each step.

use crate::runtime::CACHE_LINE;

/// Distances are in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Prefetch {
    pub start: *const u8,
    /// From one step of a tile to the next.
    pub step: isize,
    /// From one tile to the one beside it.
    pub panel: isize,
    /// From one band of tiles to the one below it, for as many bands as have anything to fetch.
    band: isize,
    bands: usize,
}

impl Prefetch {
    pub(crate) const NONE: Prefetch = Prefetch { start: &0, step: 0, panel: 0, band: 0, bands: 0 };

    /// For panels that are each one run of `steps` times `pitch` bytes. The work is spread over
    /// all `bands`, as memory may be slow.
    pub(crate) fn packed(
        start: *const u8,
        panel: isize,
        pitch: usize,
        steps: usize,
        bands: usize,
    ) -> Prefetch {
        let step = pitch.div_ceil(bands).min(CACHE_LINE);
        Prefetch { start, step: step as isize, panel, band: (step * steps) as isize, bands }
    }

    /// For `count` runs of `bytes` each that start `stride` apart. Each tile takes one run.
    pub(crate) fn runs(
        start: *const u8,
        [count, bytes]: [usize; 2],
        stride: isize,
        steps: usize,
        panels: usize,
    ) -> Prefetch {
        let step = bytes.div_ceil(steps.max(1)).min(CACHE_LINE) as isize;
        Prefetch {
            start,
            step,
            panel: stride,
            band: panels as isize * stride,
            bands: count.div_ceil(panels),
        }
    }

    /// What is left after some bands.
    #[inline(always)]
    pub(crate) fn after(self, bands: usize) -> Prefetch {
        if bands >= self.bands {
            return Prefetch::NONE;
        }
        Prefetch {
            start: self.start.wrapping_offset(bands as isize * self.band),
            bands: self.bands - bands,
            ..self
        }
    }
}
