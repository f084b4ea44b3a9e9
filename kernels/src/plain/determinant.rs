//! Determinants, by Gaussian elimination with partial pivoting.
//!
//! Columns are eliminated a panel at a time, so that each element to the right of a panel is read
//! and written once for all of the panel's pivots.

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
        let end = n.min(start + PANEL);
        for column in start..end {
            let size = |row: usize| a[row * n + column].into().abs().to_bits();
            let best = (column..n).rev().max_by_key(|&row| size(row)).unwrap_or(column);
            let (row, below) = a[column * n..].split_at_mut(n);
            if best != column {
                row[start..].swap_with_slice(&mut below[(best - column - 1) * n..][start..n]);
                product = -product;
            }
            let pivot = row[column];
            product *= pivot.into();
            if pivot == T::zeroed() {
                return product;
            }
            for other in below.chunks_exact_mut(n) {
                let factor = other[column] / pivot;
                other[column] = factor;
                subtract(&mut other[column + 1..end], factor, &row[column + 1..end]);
            }
        }
        if end < n {
            update_right(&mut a[start * n..], n, start);
        }
    }
    product
}

/// Applies a whole panel's eliminations to the columns after it. `a` starts at the panel's row.
#[inline(always)]
fn update_right<T: Float>(a: &mut [T], n: usize, start: usize) {
    let (end, (panel, below)) = (start + PANEL, a.split_at_mut(PANEL * n));
    for at in 1..PANEL {
        let (above, row) = panel[..(at + 1) * n].split_at_mut(at * n);
        for (step, earlier) in above.chunks_exact(n).enumerate() {
            let factor = row[start + step];
            subtract(&mut row[end..], factor, &earlier[end..]);
        }
    }
    let pivots: [&[T]; PANEL] = std::array::from_fn(|at| &panel[at * n + end..][..n - end]);
    for row in below.chunks_exact_mut(n) {
        let factors: [T; PANEL] = std::array::from_fn(|at| row[start + at]);
        for (column, x) in row[end..][..n - end].iter_mut().enumerate() {
            *x = (0..PANEL).fold(*x, |x, at| x - factors[at] * pivots[at][column]);
        }
    }
}

#[inline(always)]
fn subtract<T: Float>(row: &mut [T], factor: T, other: &[T]) {
    row.iter_mut().zip(other).for_each(|(x, &y)| *x = *x - factor * y);
}
