//! Determinants, by Gaussian elimination with partial pivoting.
//!
//! A matrix and its transpose have one determinant, so this exchanges columns, and seeks each pivot
//! along a row. Rows are eliminated a panel at a time, so that each element below a panel is read and
//! written once for all of the panel's pivots.

use super::{Float, Run};
use crate::simd::dispatch;

const PANEL: usize = 8;

pub(super) fn run<T: Float>(run: &Run, output: &mut [u8]) {
    let (x, [_, n]) = (run.arg::<T>(0), run.sizes(0));
    run.for_each_task::<T>(output, |first, results| {
        let mut matrix = vec![T::zeroed(); n * n];
        dispatch!(run.bound.isa, _ => for (at, result) in (first..).zip(results) {
            matrix.copy_from_slice(&x[at * n * n..][..n * n]);
            result[0] = T::of(eliminate(&mut matrix, n));
        });
    });
}

/// The product of the pivots, with the sign of the exchanges.
#[inline(always)]
fn eliminate<T: Float>(a: &mut [T], n: usize) -> f64 {
    let mut product = 1.0;
    for start in (0..n).step_by(PANEL) {
        let (panel, below) = a[start * n..].split_at_mut(PANEL.min(n - start) * n);
        let mut exchanges = [0; PANEL];
        for (at, column) in (start..n).take(PANEL).enumerate() {
            exchanges[at] = column + largest(&panel[at * n..][column..n]);
            if exchanges[at] != column {
                panel.chunks_exact_mut(n).for_each(|row| row.swap(column, exchanges[at]));
                product = -product;
            }
            let (row, later) = panel[at * n..].split_at_mut(n);
            let pivot = row[column];
            product *= pivot.into();
            if pivot == T::zeroed() {
                return product;
            }
            row[column + 1..].iter_mut().for_each(|x| *x = *x / pivot);
            for other in later.chunks_exact_mut(n) {
                let factor = other[column];
                for (x, &y) in other[column + 1..].iter_mut().zip(&row[column + 1..]) {
                    *x = *x - factor * y;
                }
            }
        }
        if !below.is_empty() {
            update_below(panel, below, start, exchanges);
        }
    }
    product
}

/// The position of the first greatest magnitude, or of a NaN.
#[inline(always)]
fn largest<T: Float>(row: &[T]) -> usize {
    let size = |x: &T| (*x).into().abs().to_bits();
    let greatest = row.iter().map(size).fold(0, u64::max);
    row.iter().position(|x| size(x) == greatest).unwrap_or(0)
}

/// Applies a whole panel's exchanges and eliminations to the rows below it.
#[inline(always)]
fn update_below<T: Float>(panel: &[T], below: &mut [T], start: usize, exchanges: [usize; PANEL]) {
    let (n, end) = (panel.len() / PANEL, start + PANEL);
    let pivots: [&[T]; PANEL] = std::array::from_fn(|at| &panel[at * n + end..][..n - end]);
    for row in below.chunks_exact_mut(n) {
        (start..).zip(exchanges).for_each(|(column, other)| row.swap(column, other));
        let mut factors: [T; PANEL] = std::array::from_fn(|at| row[start + at]);
        for at in 0..PANEL {
            for later in at + 1..PANEL {
                factors[later] = factors[later] - factors[at] * panel[at * n + start + later];
            }
        }
        // The compiler would leave up to four vectors of each row to scalar code.
        let (pieces, rest) = row[end..].as_chunks_mut::<PANEL>();
        for (index, piece) in pieces.iter_mut().enumerate() {
            let mut sums = *piece;
            for at in 0..PANEL {
                let pivots = &pivots[at].as_chunks::<PANEL>().0[index];
                sums = std::array::from_fn(|lane| sums[lane] - factors[at] * pivots[lane]);
            }
            *piece = sums;
        }
        for (column, x) in (pieces.len() * PANEL..).zip(rest) {
            *x = (0..PANEL).fold(*x, |x, at| x - factors[at] * pivots[at][column]);
        }
    }
}
