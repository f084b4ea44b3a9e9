//! The positions of the greatest or least elements.

use std::cmp::Ordering;
use std::hint::select_unpredictable;

use bytemuck::{Pod, cast_slice_mut};
use tensorproof_ir::{DType, OpError, unsupported};

use super::{Function, Lines, Work};
use crate::kernels::reduce::{Fold, Max, Min};
use crate::program::Rank;
use crate::runtime::Workers;
use crate::schedule::{Placed, Request, Schedule};
use crate::simd::{Lanes, dispatch};

/// Elements that are tested at once, without a branch for each.
const GROUP: usize = 32;

pub(crate) fn top(
    schedule: &mut Schedule,
    rank: Rank,
    axis: usize,
    x: &Placed,
    request: Request,
) -> Result<Placed, OpError> {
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
    let (length, count, mut order) = (x.shape()[axis], request.shape[axis], x.layout.order());
    if count > 1 {
        order.retain(|other| *other != axis);
        order.push(axis);
    }
    let work = |inner: usize| match count {
        1 => Work { name: "rank", function, grain: inner.min(4 * GROUP), cost: length },
        _ => Work { name: "select from", function, grain: count, cost: 2 * length / count + 64 },
    };
    Ok(Lines::plan(schedule, &[x], axis, &order, request, work))
}

/// An order in which [`Fold::combine`] gives the element that comes first.
trait Order<T: Copy + PartialOrd>: Fold<T> {
    /// Whether `a` is NaN, or a number that comes no later than `b`.
    fn may_precede(a: T, b: T) -> bool;

    #[inline(always)]
    fn precedes(a: T, b: T) -> bool {
        Self::may_precede(a, b) & (a != b) & !is_nan(b)
    }

    #[inline(always)]
    fn compare(a: T, b: T) -> Ordering {
        Self::precedes(b, a).cmp(&Self::precedes(a, b))
    }
}

#[inline(always)]
#[expect(clippy::eq_op, reason = "this is the test that integers have too")]
fn is_nan<T: PartialEq>(x: T) -> bool {
    x != x
}

impl<T: Copy + PartialOrd> Order<T> for Max
where
    Max: Fold<T>,
{
    #[inline(always)]
    fn may_precede(a: T, b: T) -> bool {
        (a >= b) | is_nan(a)
    }
}

impl<T: Copy + PartialOrd> Order<T> for Min
where
    Min: Fold<T>,
{
    #[inline(always)]
    fn may_precede(a: T, b: T) -> bool {
        (a <= b) | is_nan(a)
    }
}

fn run<T: Pod + PartialOrd + Send + Sync, O: Order<T>>(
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
fn contenders<T: Copy + PartialOrd, O: Order<T>>(group: &[T], bar: T) -> u32 {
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
fn first_of<S: Lanes, T: Copy + PartialOrd, O: Order<T>>(simd: S, row: &[T]) -> usize {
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
#[inline(always)]
fn select<T: Copy + PartialOrd, O: Order<T>>(
    row: &[T],
    positions: &mut [i64],
    candidates: &mut Vec<(T, usize)>,
) {
    let count = positions.len();
    let order = |a: &(T, usize), b: &(T, usize)| O::compare(a.0, b.0).then(a.1.cmp(&b.1));
    let mut bar = opening_bar::<T, O>(row, count);
    candidates.clear();
    for (index, group) in row.chunks(GROUP).enumerate() {
        let mut bits = contenders::<T, O>(group, bar);
        while bits != 0 {
            let at = bits.trailing_zeros() as usize;
            candidates.push((group[at], index * GROUP + at));
            bits &= bits - 1;
        }
        if candidates.len() >= 3 * count + GROUP {
            bar = candidates.select_nth_unstable_by(count - 1, order).1.0;
            candidates.truncate(count);
        }
    }
    if candidates.len() > 2 * count {
        candidates.select_nth_unstable_by(count - 1, order);
        candidates.truncate(count);
    }
    candidates.sort_unstable_by(order);
    positions.iter_mut().zip(candidates).for_each(|(to, candidate)| *to = candidate.1 as i64);
}

/// A bar that at least `count` elements pass: the best elements of that many lanes do.
#[inline(always)]
fn opening_bar<T: Copy + PartialOrd, O: Order<T>>(row: &[T], count: usize) -> T {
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
fn columns<T: Copy + PartialOrd, O: Order<T>>(
    lines: &Lines,
    input: &[T],
    mut first: usize,
    mut output: &mut [i64],
) {
    /// Keeps the running results in the first-level cache.
    const WIDEST: usize = 1024;
    let Lines { length, inner, .. } = *lines;
    let mut best = [O::IDENTITY; WIDEST];
    while !output.is_empty() {
        let (slab, column) = (first / inner, first % inner);
        let (positions, rest) = output.split_at_mut((inner - column).min(output.len()).min(WIDEST));
        let (matrix, len) = (&input[slab * length * inner + column..], positions.len());
        let best = &mut best[..len];
        best.copy_from_slice(&matrix[..len]);
        positions.fill(0);
        for index in 1..length {
            let row = &matrix[index * inner..][..len];
            for at in 0..len {
                let wins = O::precedes(row[at], best[at]);
                best[at] = select_unpredictable(wins, row[at], best[at]);
                positions[at] = select_unpredictable(wins, index as i64, positions[at]);
            }
        }
        (first, output) = (first + positions.len(), rest);
    }
}
