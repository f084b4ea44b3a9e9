//! The parameters of the primitives that index, rank and scan.

use tensorproof_ir::{OpError, invalid};

/// Which elements come first. NaN comes before any number, and of equal ones the earliest does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rank {
    Greatest,
    Least,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scan {
    Sum,
    Product,
    /// Only for `f64`.
    LogSumExp,
}

/// The position that `index` names among `size`. A negative index counts from the end.
#[inline(always)]
pub fn position_of(index: i64, size: usize) -> Option<usize> {
    let position = index.wrapping_add((index >> 63) & size as i64) as u64;
    (position < size as u64).then_some(position as usize)
}

#[cold]
pub fn out_of_range(index: i64, size: usize) -> OpError {
    invalid!("index {index} is out of range for an axis of size {size}")
}
