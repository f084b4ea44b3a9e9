//! The bytes that a kernel touches in each of its buffers.

use smallvec::SmallVec;

use super::{Layout, Operand, width};

/// The smallest range of bytes that holds some accesses. Its numbers are too wide to overflow, so
/// that a wild stride gives a wild extent and not a plausible one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Extent(Option<(i128, i128)>);

impl Extent {
    /// The first `bytes` of a buffer.
    pub(crate) fn run(bytes: usize) -> Extent {
        Extent((bytes > 0).then_some((0, bytes as i128)))
    }

    /// Every element of `operand`.
    pub(crate) fn of(operand: &Operand) -> Extent {
        let bytes = width(operand.dtype);
        Extent::run(bytes).at_each(&operand.layout, bytes)
    }

    /// These accesses, `distance` elements of `bytes` further on.
    pub(crate) fn shifted(self, distance: isize, bytes: usize) -> Extent {
        let shift = distance as i128 * bytes as i128;
        Extent(self.0.map(|(start, end)| (start + shift, end + shift)))
    }

    /// These accesses `count` times, each `stride` elements of `bytes` after the last.
    pub(crate) fn repeated(self, count: usize, stride: isize, bytes: usize) -> Extent {
        let reach = (count as i128 - 1) * stride as i128 * bytes as i128;
        let widen = |(start, end)| (start + reach.min(0), end + reach.max(0));
        Extent(self.0.filter(|_| count > 0).map(widen))
    }

    /// These accesses at each position of a `layout` of elements of `bytes`.
    pub(crate) fn at_each(self, layout: &Layout, bytes: usize) -> Extent {
        let axes = layout.shape.iter().zip(&layout.strides);
        let first = self.shifted(layout.offset as isize, bytes);
        axes.fold(first, |extent, (&size, &stride)| extent.repeated(size, stride, bytes))
    }

    /// The accesses of both.
    pub(crate) fn join(self, other: Extent) -> Extent {
        let both = self.0.zip(other.0).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
        Extent(both.or(self.0).or(other.0))
    }

    /// The length that a buffer needs. None is long enough for an access before its start.
    pub(crate) fn needed(self) -> usize {
        match self.0 {
            None => 0,
            Some((0.., end)) => end.try_into().unwrap_or(usize::MAX),
            Some(_) => usize::MAX,
        }
    }
}

/// What a kernel reads of each input, and writes of its output.
#[derive(Default)]
pub(crate) struct Extents {
    pub inputs: SmallVec<[Extent; 4]>,
    /// It need not be given by a kernel that writes through the slice or the result's layout.
    pub output: Extent,
}
