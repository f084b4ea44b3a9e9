//! A kernel's memory as addresses.

/// The memory of one run of a kernel, for tasks that each write their own strided part of it.
/// [`Step::run`](super::Step::run) has checked that it holds the kernel's extents.
pub(crate) struct Buffers<'a> {
    inputs: &'a [&'a [u8]],
    output: *mut u8,
}

// SAFETY: this only hands out addresses. Whoever writes through one vouches for that.
unsafe impl Sync for Buffers<'_> {}

impl<'a> Buffers<'a> {
    pub(crate) fn new(inputs: &'a [&'a [u8]], output: &'a mut [u8]) -> Self {
        Buffers { inputs, output: output.as_mut_ptr() }
    }

    #[inline(always)]
    pub(crate) fn input<T>(&self, position: usize) -> *const T {
        self.inputs[position].as_ptr().cast()
    }

    /// The last few inputs.
    #[inline(always)]
    pub(crate) fn last(&self, count: usize) -> &'a [&'a [u8]] {
        &self.inputs[self.inputs.len() - count..]
    }

    #[inline(always)]
    pub(crate) fn output<T>(&self) -> *mut T {
        self.output.cast()
    }

    /// The output for 0, and then each term's operand, of which the first is input `first_term`.
    #[inline(always)]
    pub(crate) fn result(&self, operand: usize, first_term: usize) -> *const f32 {
        if operand == 0 { self.output() } else { self.input(first_term + operand - 1) }
    }
}
