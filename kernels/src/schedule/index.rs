//! Row-major positions as indices along each axis.

use crate::operation::Dims;

/// The index of the element at `position` in a tensor of `shape`.
#[inline]
pub(crate) fn unravel(shape: &[usize], mut position: usize) -> Dims {
    let mut index = Dims::from_slice(shape);
    for at in index.iter_mut().rev() {
        (*at, position) = (position % *at, position / *at);
    }
    index
}

/// Moves `index` on by `steps` elements, which reach no further than the end of its row.
#[inline]
pub(crate) fn step_index(shape: &[usize], index: &mut [usize], mut steps: usize) {
    for (at, &size) in index.iter_mut().zip(shape).rev() {
        *at += steps;
        if *at < size {
            return;
        }
        (*at, steps) = (0, 1);
    }
}
