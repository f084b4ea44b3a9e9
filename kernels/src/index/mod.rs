//! Kernels that read or write at positions given by data, and one that finds such positions.

mod find;
mod gather;
mod locate;
mod scatter;

use std::sync::{Mutex, PoisonError};

use tensorproof_ir::OpError;

pub(crate) use self::find::{count_true, find_true};
pub(crate) use self::gather::gather;
pub(crate) use self::locate::locate;
pub(crate) use self::scatter::scatter;
use crate::runtime::Workers;

/// [`Workers::for_each_chunk`] for tasks that can fail. The earliest chunk's error is returned, so
/// that it does not depend on which thread ran first.
fn try_each_chunk<T: Send>(
    workers: &Workers,
    data: &mut [T],
    chunk_len: usize,
    task: impl Fn(usize, &mut [T]) -> Result<(), OpError> + Sync,
) -> Result<(), OpError> {
    let earliest: Mutex<Option<(usize, OpError)>> = Mutex::new(None);
    workers.for_each_chunk(data, chunk_len, |first, chunk| {
        if let Err(error) = task(first, chunk) {
            let mut earliest = earliest.lock().unwrap_or_else(PoisonError::into_inner);
            if earliest.as_ref().is_none_or(|&(other, _)| first < other) {
                *earliest = Some((first, error));
            }
        }
    });
    let earliest = earliest.into_inner().unwrap_or_else(PoisonError::into_inner);
    earliest.map_or(Ok(()), |(_, error)| Err(error))
}

/// The place `steps` strides on from `start`.
#[inline(always)]
fn advance(start: usize, steps: usize, stride: isize) -> usize {
    start.wrapping_add_signed(steps as isize * stride)
}
