//! Rows so short that it pays to transpose them, and so have one in each lane.

use super::RowFunction;
use super::real::{Real, combine, update};
use crate::simd::*;
use crate::transfer::transpose;

/// Applies a softmax or a normalisation to each row. `scratch` is twice as long as `input`.
#[inline(always)]
pub(super) fn apply<S: Lanes, T: Real>(
    (simd, isa): (S, Isa),
    function: RowFunction,
    input: &[T],
    length: usize,
    output: &mut [T],
    scratch: &mut [T],
) {
    let rows = input.len() / length;
    let (results, folded) = scratch.split_at_mut(input.len());
    let (folded, zero, count) = (&mut folded[..rows], T::of(0.0), T::of(length as f64));
    if let RowFunction::Normalize { centred, epsilon } = function {
        transpose(isa, input, length, results);
        if centred {
            fold(results, zero, folded, |sum, x| sum + x);
            update(folded, |sum| sum / count);
            spread(folded, results, |x, mean| x - mean);
        }
        fold(results, zero, folded, |sum, x| sum + x * x);
        update(folded, |squares| T::of(1.0) / (squares / count + T::of(epsilon)).sqrt());
    } else {
        transpose(isa, input, length, output);
        fold(output, T::LOWEST, folded, T::max);
        spread(folded, output, |x, top| x - top);
        T::exp_lifted(simd, output, results);
        fold(results, zero, folded, |sum, x| sum + x);
        update(folded, |sum| T::of(1.0) / sum);
    }
    spread(folded, results, |x, scale| x * scale);
    transpose(isa, results, rows, output);
}

/// Folds each row, which is a column of `transposed`.
#[inline(always)]
fn fold<T: Copy>(transposed: &[T], start: T, folded: &mut [T], f: impl Fn(T, T) -> T) {
    folded.fill(start);
    for elements in transposed.chunks_exact(folded.len()) {
        combine(folded, elements, &f);
    }
}

/// Combines each element with what was folded of its row.
#[inline(always)]
fn spread<T: Copy>(folded: &[T], transposed: &mut [T], f: impl Fn(T, T) -> T) {
    for elements in transposed.chunks_exact_mut(folded.len()) {
        combine(elements, folded, &f);
    }
}
