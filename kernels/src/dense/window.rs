//! The geometry of sliding windows.

use std::ops::Range;

use num_integer::gcd;

use crate::operation::{Dims, Window};
use crate::schedule::Layout;

/// The order of the axes of `[N, C, field..]` in which the channels of a pixel are neighbours.
pub(super) fn channels_last(rank: usize) -> Dims {
    itertools::chain!([0], 2..rank, [1]).collect()
}

/// Tap `k + period` of output `p` reads the same element as tap `k` of output `p + shift`.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Overlap {
    pub period: usize,
    pub shift: usize,
}

impl Overlap {
    /// The nearest overlap among `outputs` windows. Without one, the period is the whole window.
    pub(super) fn of(window: &Window, outputs: usize) -> Overlap {
        let common = gcd(window.stride, window.dilation);
        let (period, shift) = (window.stride / common, window.dilation / common);
        if period < window.size && shift <= outputs {
            return Overlap { period, shift };
        }
        Overlap::none(window)
    }

    pub(super) fn none(window: &Window) -> Overlap {
        Overlap { period: window.size.max(1), shift: 0 }
    }

    /// The elements that a strip needs for `outputs` outputs.
    pub(super) fn strip_len(self, window: &Window, outputs: usize) -> usize {
        outputs + window.size.saturating_sub(1) / self.period * self.shift
    }
}

/// Drops a stride or dilation that is never used, and so might be too large to compute with.
pub(super) fn normalized(window: Window, outputs: usize) -> Window {
    Window {
        stride: if outputs > 1 { window.stride } else { 1 },
        dilation: if window.size > 1 { window.dilation } else { 1 },
        ..window
    }
}

/// Each window, [`normalized`] for its axis of `field`.
pub(super) fn all_normalized(windows: &[Window], field: &[usize]) -> Vec<Window> {
    windows.iter().zip(field).map(|(&window, &outputs)| normalized(window, outputs)).collect()
}

/// Where the first tap of each output lies in `input`, or would if it were not padding. There is
/// a window for each axis.
pub(super) fn first_taps(input: &Layout, windows: &[Window], outputs: &[usize]) -> Layout {
    let mut layout = Layout { shape: outputs.into(), ..input.clone() };
    for (stride, window) in layout.strides.iter_mut().zip(windows) {
        layout.offset = layout.offset.wrapping_add_signed(stride.wrapping_mul(-window.before));
        *stride = stride.wrapping_mul(window.stride as isize);
    }
    layout
}

/// How far each tap lies from the first, in row-major order.
pub(super) fn tap_offsets(strides: &[isize], windows: &[Window]) -> Vec<isize> {
    offsets(
        windows
            .iter()
            .zip(strides)
            .map(|(window, stride)| (window.size, stride.wrapping_mul(window.dilation as isize))),
    )
}

/// The row-major positions along axes that are each a size and a stride.
pub(super) fn offsets(axes: impl IntoIterator<Item = (usize, isize)>) -> Vec<isize> {
    axes.into_iter().fold(vec![0], |outer, (size, stride)| {
        let along: Vec<_> = (0..size as isize).map(|index| stride.wrapping_mul(index)).collect();
        outer_sum(outer.into_iter(), &along)
    })
}

/// Each of `outer` plus each of `inner`, in row-major order.
pub(super) fn outer_sum(outer: impl Iterator<Item = isize>, inner: &[isize]) -> Vec<isize> {
    let mut sums = Vec::with_capacity(outer.size_hint().0 * inner.len());
    outer.for_each(|base| sums.extend(inner.iter().map(|&offset| base.wrapping_add(offset))));
    sums
}

/// Which of `count` positions, `step` apart from `first` on, lie on an axis of `size` elements.
#[inline]
pub(super) fn within(first: isize, step: usize, count: usize, size: usize) -> Range<usize> {
    let reaching = |position: usize| {
        let distance = (position as isize - first).max(0) as usize;
        count.min(if step == 1 { distance } else { distance.div_ceil(step) })
    };
    reaching(0)..reaching(size)
}
