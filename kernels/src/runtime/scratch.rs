//! Working memory that each thread keeps.

use std::cell::RefCell;

use bytemuck::Pod;

use super::storage::{CACHE_LINE, aligned};

/// Lends `body` this thread's working memory: `len` aligned elements of arbitrary content. Calls
/// may nest. The thread keeps the memory, so ask for a bounded amount, about a cache's worth;
/// anything that grows with a tensor should be a step of its own.
#[inline(always)]
pub(crate) fn with_scratch<T: Pod, R>(len: usize, body: impl FnOnce(&mut [T]) -> R) -> R {
    thread_local!(static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });
    let bytes = len * size_of::<T>();
    // Spare room would hide an overrun from the fuzzers' sanitizer.
    let fits = |spare: &Vec<u8>| !cfg!(fuzzing) && spare.len() >= bytes + CACHE_LINE;
    let spare = SPARES.with_borrow_mut(Vec::pop).filter(fits);
    let mut memory = spare.unwrap_or_else(|| vec![0; bytes + CACHE_LINE]);
    let usable = aligned(&memory, CACHE_LINE, bytes);
    let result = body(bytemuck::cast_slice_mut(&mut memory[usable]));
    SPARES.with_borrow_mut(|spares| spares.push(memory));
    result
}
