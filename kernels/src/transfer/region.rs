//! Boxes of a target tensor, each filled from a source and padded where the source ends.

use std::ops::Range;

use smallvec::SmallVec;

use super::axis::{Axis, Conversion};
use super::nest::Transfer;
use crate::schedule::{Extent, width};

/// One axis of a [`Region`].
#[derive(Clone, Debug, Hash)]
pub(crate) struct Span {
    pub size: usize,
    /// The indices that have a source. The others are padding.
    pub valid: Range<usize>,
    pub from: isize,
    pub to: usize,
}

impl Span {
    pub(crate) fn whole(size: usize, from: isize, to: usize) -> Span {
        Span { size, valid: 0..size, from, to }
    }
}

#[derive(Clone, Debug, Hash)]
pub(crate) struct Region {
    pub spans: SmallVec<[Span; 6]>,
    /// The source's position for the first valid element.
    pub from: isize,
    /// The target's position for the first element, valid or not.
    pub to: usize,
}

impl Region {
    pub(crate) fn count(&self) -> usize {
        self.spans.iter().map(|span| span.size).product()
    }

    /// What is read of the source, and what is written of the target.
    pub(super) fn extents(&self, types: Conversion) -> [Extent; 2] {
        let [from, to] = [types.from, types.to].map(width);
        let mut read = Extent::run(from).shifted(self.from, from);
        let mut written = Extent::run(to).shifted(self.to as isize, to);
        for span in &self.spans {
            read = read.repeated(span.valid.len(), span.from, from);
            written = written.repeated(span.size, span.to as isize, to);
        }
        [read, written]
    }

    /// The copy of the same elements back to the source, which must have no negative stride.
    pub(crate) fn reversed(&self) -> Region {
        let back = |span: &Span| {
            Span::whole(span.valid.len(), span.to as isize, span.from.max(0) as usize)
        };
        let skipped: usize = self.spans.iter().map(|span| span.valid.start * span.to).sum();
        let spans = self.spans.iter().map(back).collect();
        Region { spans, from: (self.to + skipped) as isize, to: self.from as usize }
    }

    /// Cuts the region into `bands` along the first of `axes` that has room, and gives each with
    /// the fraction of the way through the region at which it starts.
    pub(crate) fn into_bands(self, axes: &[usize], bands: usize) -> Vec<(f64, Region)> {
        let (mut done, mut pending) = (Vec::new(), vec![(0.0, 1.0, self)]);
        while let Some((start, share, region)) = pending.pop() {
            let has_room =
                |&&axis: &&usize| region.spans.get(axis).is_some_and(|span| span.size > 1);
            let Some(&axis) = axes.iter().find(has_room).filter(|_| share * bands as f64 > 1.25)
            else {
                done.push((start, region));
                continue;
            };
            let size = region.spans[axis].size;
            let (lower, [first, second]) =
                (share * (size / 2) as f64 / size as f64, region.split(axis, size / 2));
            pending.extend([(start + lower, share - lower, second), (start, lower, first)]);
        }
        done
    }

    /// Halves the region until no piece has over `limit` elements, keeping runs long on both sides.
    pub(super) fn cut(self, limit: usize, emit: &mut impl FnMut(Region)) {
        let extent = |span: &Span| match (span.from, span.to) {
            // Rows that are copied or filled whole gain nothing from being short.
            (0 | 1, 1) if span.size <= limit => 0,
            (from, to) => span.size * to.min(from.unsigned_abs().max(1)),
        };
        let spans = self.spans.iter().enumerate().filter(|(_, span)| span.size > 1);
        let longest = spans.max_by_key(|(_, span)| (extent(span), span.to)).map(|(axis, _)| axis);
        let Some(axis) = longest.filter(|_| self.count() > limit) else { return emit(self) };
        let size = self.spans[axis].size;
        let middle = if size > 32 { (size / 2).next_multiple_of(16) } else { size / 2 };
        for half in self.split(axis, middle) {
            half.cut(limit, emit);
        }
    }

    fn split(mut self, axis: usize, middle: usize) -> [Region; 2] {
        let Span { size, valid, from, to } = self.spans[axis].clone();
        let mut upper = self.clone();
        upper.spans[axis].size = size - middle;
        upper.spans[axis].valid =
            valid.start.saturating_sub(middle)..valid.end.saturating_sub(middle);
        upper.from += middle.min(valid.end).saturating_sub(valid.start) as isize * from;
        upper.to += middle * to;
        self.spans[axis].size = middle;
        self.spans[axis].valid = valid.start.min(middle)..valid.end.min(middle);
        [self, upper]
    }

    pub(crate) fn plan(&self, conversion: Conversion) -> Fill {
        let spans = || self.spans.iter();
        let pad = spans().any(|span| span.valid.len() < span.size).then(|| {
            let axes = spans().map(|span| Axis { size: span.size, from: 0, to: span.to as isize });
            Transfer::new(Conversion { from: conversion.to, ..conversion }, (0, self.to), axes)
        });
        let copy = spans().all(|span| !span.valid.is_empty()).then(|| {
            let to = self.to + spans().map(|span| span.valid.start * span.to).sum::<usize>();
            let axis = |span: &Span| Axis {
                size: span.valid.len(),
                from: span.from,
                to: span.to as isize,
            };
            Transfer::new(conversion, (self.from, to), spans().map(axis))
        });
        Fill { pad, copy }
    }
}

/// How a [`Region`] is written: padding all over, if it has any, and then the source's elements.
pub(crate) struct Fill {
    pad: Option<Transfer>,
    copy: Option<Transfer>,
}

impl Fill {
    /// `padding` is the bits of one element of the target, unless that is padded already.
    ///
    /// # Safety
    /// The region must lie within both buffers, and nothing else may use that part of the target.
    pub(crate) unsafe fn run(&self, source: *const u8, target: *mut u8, padding: Option<u64>) {
        // SAFETY: padding reads one element, and both transfers stay within the region.
        unsafe {
            if let Some((pad, padding)) = self.pad.as_ref().zip(padding) {
                pad.run(padding.to_le_bytes().as_ptr(), target);
            }
            self.copy.iter().for_each(|copy| copy.run(source, target));
        }
    }
}
