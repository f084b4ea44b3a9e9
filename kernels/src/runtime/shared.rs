//! A slice that several tasks write at once.

use std::marker::PhantomData;
use std::ops::Range;

/// Lends out parts of one slice to parallel tasks. Prefer
/// [`Workers::for_each_chunk`](super::Workers::for_each_chunk), which is safe, wherever each
/// task's part is contiguous.
pub(crate) struct SharedSlice<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: this is a `&mut [T]` whose parts go to different threads, which needs only `T: Send`.
unsafe impl<T: Send> Sync for SharedSlice<'_, T> {}

impl<'a, T> SharedSlice<'a, T> {
    pub(crate) fn new(slice: &'a mut [T]) -> Self {
        SharedSlice { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// The elements in `range`, which is checked against the slice's length.
    ///
    /// # Safety
    /// No other part that overlaps `range` may be in use while the result is.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the caller promises that parts are disjoint")]
    pub(crate) unsafe fn part(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is in bounds, and the caller vouches that it is not aliased.
        unsafe {
            std::slice::from_raw_parts_mut(self.start.add(range.start), range.end - range.start)
        }
    }
}
