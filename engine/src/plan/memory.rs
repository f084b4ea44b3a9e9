//! Packs the intermediate tensors of a plan into one arena.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::runtime::Buffer;

/// Hands out ranges of an arena that grows as needed, best fit first.
#[derive(Default)]
pub(super) struct Arena {
    pub size: usize,
    /// The end of each free range, by its start.
    gaps: BTreeMap<usize, usize>,
    /// The length and start of the same ranges.
    by_length: BTreeSet<(usize, usize)>,
}

impl Arena {
    pub(super) fn allocate(&mut self, bytes: usize) -> Range<usize> {
        let padded = padded(bytes);
        let at_end = self.gaps.last_key_value().filter(|gap| *gap.1 == self.size).map(|gap| *gap.0);
        let fitting = self.by_length.range((padded, 0)..).next().map(|gap| gap.1);
        let start = fitting.or(at_end).unwrap_or(self.size);
        if let Some(end) = self.remove(start) {
            self.insert(start + padded..end);
        }
        self.size = self.size.max(start + padded);
        start..start + bytes
    }

    pub(super) fn release(&mut self, range: &Range<usize>) {
        let (mut start, end) = (range.start, range.start + padded(range.len()));
        if let Some((&before, _)) =
            self.gaps.range(..start).next_back().filter(|gap| *gap.1 == start)
        {
            self.remove(before);
            start = before;
        }
        let end = self.remove(end).unwrap_or(end);
        self.insert(start..end);
    }

    fn insert(&mut self, gap: Range<usize>) {
        if !gap.is_empty() {
            self.gaps.insert(gap.start, gap.end);
            self.by_length.insert((gap.len(), gap.start));
        }
    }

    fn remove(&mut self, start: usize) -> Option<usize> {
        let end = self.gaps.remove(&start)?;
        self.by_length.remove(&(end - start, start));
        Some(end)
    }
}

fn padded(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(Buffer::ALIGNMENT)
}
