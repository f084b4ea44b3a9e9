//! Unique, by sorting.

use tensorproof_ir::DType;

use super::call::{Call, axis_of};
use crate::build::formula::{cast, equal, less, not, select};
use crate::build::{Builder, Built};
use crate::program::{Plain, Reduction, Scan, Size, Value};

pub(super) fn unique(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let x = call.input(0);
    let (x, axis) = match call.int("axis") {
        Some(axis) => (x, axis_of(axis, b.rank(x))?),
        None => (b.flatten(x, 0..b.rank(x))?, 0),
    };
    let count = b.shape(x)[axis];
    if count == 0 {
        let none = b.iota(0)?;
        return Ok(vec![x, none, none, none]);
    }
    let keys = keys(b, x, axis)?;
    let order = sorting(b, keys)?;
    let sorted = b.take(keys, 0, order)?;
    let (earlier, later) = (b.prefix(sorted, 0, count - 1)?, b.slice(sorted, 0, Size::ONE..count)?);
    let differs = b.compute(cast(not(equal(earlier, later)), DType::U8))?;
    let is_new = b.reduce(differs, Reduction::Max, &[1])?;
    let is_new = b.squeeze(is_new, &[1])?;
    let is_new = b.pad_with(is_new, 0, [1, 0], 1.0)?;

    let starts = b.non_zero(is_new)?;
    let starts = b.squeeze(starts, &[0])?;
    let ends = b.slice(starts, 0, Size::ONE..b.count(starts))?;
    let ends = b.pad_with(ends, 0, [0, 1], count.concrete() as f64)?;
    let (mut firsts, mut counts) = (b.take(order, 0, starts)?, b.compute(ends - starts)?);
    let steps = b.cast(is_new, DType::I64)?;
    let groups = b.scan(steps, Scan::Sum, 0)?;
    let mut groups = b.compute(groups - 1i64)?;
    if !call.flag("sorted").unwrap_or(true) {
        let column = b.unsqueeze(firsts, 1)?;
        let (by_first, places) = (sorting(b, column)?, b.iota(b.count(firsts))?);
        (firsts, counts) = (b.take(firsts, 0, by_first)?, b.take(counts, 0, by_first)?);
        let renumbered = b.scatter(places, 0, by_first, places, None)?;
        groups = b.take(renumbered, 0, groups)?;
    }
    Ok(vec![b.take(x, axis, firsts)?, firsts, b.scatter(groups, 0, order, groups, None)?, counts])
}

fn sorting(b: &mut Builder, rows: Value) -> Built {
    b.plain(Plain::SortRows, &[rows], DType::I64, &[b.shape(rows)[0]])
}

/// A row of `i64`s for each slice along `axis`, in the same order as its elements. The two zeros
/// are equal, and so are all NaNs, which come last.
fn keys(b: &mut Builder, x: Value, axis: usize) -> Built {
    if b.count(x) == 0 {
        return b.full(DType::I64, &[b.shape(x)[axis], Size::ONE], 0.0);
    }
    let mut order: Vec<usize> = (0..b.rank(x)).collect();
    order[..=axis].rotate_right(1);
    let rows = b.transpose(x, &order)?;
    let rows = b.flatten(rows, 1..order.len())?;
    match b.dtype(x) {
        DType::U64 => {
            let bits = b.reinterpret(rows, DType::I64)?;
            b.compute(bits ^ i64::MIN)
        }
        dtype if dtype.is_float() => {
            let rows = b.cast(rows, DType::F64)?;
            let bits = b.reinterpret(rows, DType::I64)?;
            let signed = select(less(bits, 0i64), -(bits & i64::MAX), bits);
            b.compute(select(equal(rows, rows), signed, i64::MAX))
        }
        _ => b.cast(rows, DType::I64),
    }
}
