//! The positions of the greatest or least elements.
//!
//! One element is found by folding the row and then searching for the result. For more, vectors test
//! the row against a bar, and only the few elements that pass are sorted.

use bytemuck::cast_slice_mut;
use tensorproof_ir::{DType, OpError, unsupported};

use super::order::{Order, Ranked};
use super::{Function, Lines, Work};
use crate::fold::{Max, Min};
use crate::operation::{Dims, Rank};
use crate::runtime::Workers;
use crate::schedule::{Layout, Operand, Request, Schedule};
use crate::simd::{Lanes, dispatch};

/// Elements that are tested at once, without a branch for each.
const GROUP: usize = 32;

pub(crate) fn top(
    schedule: &mut Schedule,
    rank: Rank,
    axis: usize,
    x: &Operand,
    request: Request,
) -> Result<Operand, OpError> {
    macro_rules! table {
        ($($dtype:ident => $type:ty),*) => {
            match (rank, x.dtype) {
                $((Rank::Greatest, DType::$dtype) => run::<$type, Max> as Function,
                (Rank::Least, DType::$dtype) => run::<$type, Min>,)*
                (_, dtype) => return Err(unsupported!("ranking {dtype}")),
            }
        };
    }
    let function = table!(F32 => f32, F64 => f64, I32 => i32, U32 => u32, I64 => i64, U64 => u64);
    let (length, count) = (x.shape()[axis], request.shape[axis]);
    let order = choose_order(&x.layout, axis, count);
    let work = |inner: usize| match count {
        1 => Work { name: "rank", function, grain: inner.min(4 * GROUP), cost: length },
        _ => Work { name: "select from", function, grain: count, cost: 2 * length / count + 64 },
    };
    Ok(Lines::plan(schedule, &[x], axis, &order, request, work))
}

/// The order of axes to work in. Transposing first costs less than leaving vectors mostly empty.
fn choose_order(layout: &Layout, axis: usize, count: usize) -> Dims {
    let (mut order, length) = (layout.order(), layout.shape[axis]);
    let inside = order.iter().skip_while(|&&other| other != axis).skip(1);
    let inner: usize = inside.map(|&other| layout.shape[other]).product();
    let suits_columns = count == 1 && u32::try_from(length).is_ok();
    if suits_columns && inner < GROUP / 2 && length < GROUP && layout.count() >= GROUP * GROUP {
        order.sort_by_key(|&other| other != axis);
    } else if !suits_columns || inner < GROUP / 4 && length >= 2 * GROUP {
        order.sort_by_key(|&other| other == axis);
    }
    order
}

fn run<T: Ranked, O: Order<T>>(
    lines: &Lines,
    workers: &Workers,
    inputs: &[&[u8]],
    output: &mut [u8],
) {
    let (input, &Lines { length, results, inner, .. }) = (lines.input::<T>(inputs, 0), lines);
    workers.for_each_chunk(cast_slice_mut(output), lines.task, |first, output: &mut [i64]| {
        if inner > 1 {
            return dispatch!(lines.isa, _ => columns::<T, O>(lines, input, first, output));
        }
        let rows = input[first / results * length..].chunks_exact(length);
        let mut candidates = Vec::new();
        dispatch!(lines.isa, simd => for (positions, row) in output.chunks_exact_mut(results).zip(rows) {
            match positions {
                [only] => *only = first_of::<_, T, O>(simd, row) as i64,
                _ => select::<T, O>(row, positions, &mut candidates),
            }
        });
    });
}

/// A bit for each element of `group` that may precede `bar`.
#[inline(always)]
fn contenders<T: Ranked, O: Order<T>>(group: &[T], bar: T) -> u32 {
    let mut bits = 0;
    match <&[T; GROUP]>::try_from(group) {
        Ok(whole) => {
            (0..GROUP).for_each(|at| bits |= u32::from(O::may_precede(whole[at], bar)) << at)
        }
        Err(_) => {
            (0..group.len()).for_each(|at| bits |= u32::from(O::may_precede(group[at], bar)) << at)
        }
    }
    bits
}

#[inline(always)]
fn first_of<S: Lanes, T: Ranked, O: Order<T>>(simd: S, row: &[T]) -> usize {
    let best = O::row(simd, row, row.len());
    for (index, group) in row.chunks(GROUP).enumerate() {
        let bits = contenders::<T, O>(group, best);
        if bits != 0 {
            return index * GROUP + bits.trailing_zeros() as usize;
        }
    }
    0
}

/// Collects the elements that pass a bar, and raises the bar whenever there are too many.
/// A candidate is its place in the order and then its position, so that they sort as integers.
#[inline(always)]
fn select<T: Ranked, O: Order<T>>(row: &[T], positions: &mut [i64], candidates: &mut Vec<u128>) {
    let count = positions.len();
    let mut bar = opening_bar::<T, O>(row, count);
    candidates.clear();
    for (index, group) in row.chunks(GROUP).enumerate() {
        let mut bits = contenders::<T, O>(group, bar);
        while bits != 0 {
            let at = bits.trailing_zeros() as usize;
            candidates.push(u128::from(O::place(group[at])) << 64 | (index * GROUP + at) as u128);
            bits &= bits - 1;
        }
        if candidates.len() >= 3 * count + GROUP {
            bar = row[*candidates.select_nth_unstable(count - 1).1 as u64 as usize];
            candidates.truncate(count);
        }
    }
    if candidates.len() > (2 * count).max(GROUP / 2) {
        candidates.select_nth_unstable(count - 1);
        candidates.truncate(count);
    }
    candidates.sort_unstable();
    positions.iter_mut().zip(candidates).for_each(|(to, candidate)| *to = *candidate as i64);
}

/// A bar that at least `count` elements pass: the best elements of that many lanes do.
#[inline(always)]
fn opening_bar<T: Ranked, O: Order<T>>(row: &[T], count: usize) -> T {
    if count > GROUP || row.len() < 2 * GROUP {
        return O::IDENTITY;
    }
    let mut best = [O::IDENTITY; GROUP];
    for group in row.as_chunks::<GROUP>().0 {
        for lane in 0..GROUP {
            best[lane] = O::combine(best[lane], group[lane]);
        }
    }
    let mut bar = O::IDENTITY;
    for candidate in best {
        if contenders::<T, O>(&best, candidate).count_ones() as usize >= count {
            bar = O::combine(bar, candidate);
        }
    }
    bar
}

/// The first element of each of the columns from number `first` on.
#[inline(always)]
fn columns<T: Ranked, O: Order<T>>(
    lines: &Lines,
    input: &[T],
    mut first: usize,
    mut output: &mut [i64],
) {
    /// Keeps the running results in the first-level cache.
    const WIDEST: usize = 1024;
    let Lines { length, inner, .. } = *lines;
    let (mut best, mut rows) = ([O::IDENTITY; WIDEST], [0u32; WIDEST]);
    while !output.is_empty() {
        let (slab, column) = (first / inner, first % inner);
        let (positions, rest) = output.split_at_mut((inner - column).min(output.len()).min(WIDEST));
        let (matrix, len) = (&input[slab * length * inner + column..], positions.len());
        let (best, rows) = (&mut best[..len], &mut rows[..len]);
        best.copy_from_slice(&matrix[..len]);
        rows.fill(0);
        for index in 1..length {
            let row = &matrix[index * inner..][..len];
            // A choice of what to store would become a masked store, which is slow.
            for at in 0..len {
                let wins = u32::from(O::precedes(row[at], best[at]));
                rows[at] = rows[at].max(index as u32 & wins.wrapping_neg());
                best[at] = O::combine(best[at], row[at]);
            }
        }
        positions.iter_mut().zip(rows).for_each(|(position, row)| *position = (*row).into());
        (first, output) = (first + positions.len(), rest);
    }
}
