//! Packs the intermediate tensors of a plan into one arena.
//!
//! Tensors whose lives do not overlap share a berth, and each lies in the middle of it. Threads
//! split every tensor in the same proportions, so a core mostly overwrites what its own cache
//! holds. Taking a line from another core's cache can cost as much as fetching it from memory.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::runtime::CACHE_LINE;

/// A berth is no more than this many times larger or smaller than the tensor that it is given to,
/// so that a small tensor with a long life does not hold much memory.
const SLACK: usize = 4;

/// Deals out berths, which may grow until all have been dealt.
#[derive(Default)]
pub(super) struct Berths {
    sizes: Vec<usize>,
    /// The size and number of each that is vacant.
    vacant: BTreeSet<(usize, usize)>,
}

impl Berths {
    /// The number of a berth for `bytes`: the smallest that is large enough, or else one that
    /// grows.
    pub(super) fn take(&mut self, bytes: usize) -> usize {
        let size = padded(bytes);
        let larger = self.vacant.range((size, 0)..=(size.saturating_mul(SLACK), usize::MAX)).next();
        let smaller = || self.vacant.range((size / SLACK, 0)..(size, 0)).next_back();
        let Some(&(old, berth)) = larger.or_else(smaller) else {
            self.sizes.push(size);
            return self.sizes.len() - 1;
        };
        self.vacant.remove(&(old, berth));
        self.sizes[berth] = old.max(size);
        berth
    }

    pub(super) fn vacate(&mut self, berth: usize) {
        self.vacant.insert((self.sizes[berth], berth));
    }

    /// The size of the arena, and where some bytes in a berth lie.
    pub(super) fn lay_out(self) -> (usize, impl Fn(usize, usize) -> Range<usize>) {
        let mut end = 0usize;
        let start = |&size| {
            let next = end.saturating_add(size);
            std::mem::replace(&mut end, next)
        };
        let starts: Vec<usize> = self.sizes.iter().map(start).collect();
        (end, move |berth: usize, bytes| {
            let margin = (self.sizes[berth] - padded(bytes)) / 2;
            let start = starts[berth].saturating_add(margin - margin % CACHE_LINE);
            start..start.saturating_add(bytes)
        })
    }
}

fn padded(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(CACHE_LINE)
}
