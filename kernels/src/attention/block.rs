//! The arithmetic for one block of queries, which lie across the lanes of a vector.

use std::ops::Range;

use fearless_simd::f32x16;

use crate::simd::math::exp_lifted;
use crate::simd::*;

/// The queries in a block. It is the same on every CPU.
pub(super) const BLOCK: usize = 16;

pub(super) type Vector<S> = f32x16<S>;

/// One number for each query of a block, in memory.
pub(super) type Column = [f32; BLOCK];

#[inline(always)]
pub(super) fn load<S: Lanes>(simd: S, column: &Column) -> Vector<S> {
    Vector::from_slice(simd, column)
}

/// `in_tiles!(S, len, [heights], first, R => body)` covers `0..len` with tiles of `R` from `first` on,
/// each as tall as the registers allow.
macro_rules! in_tiles {
    ($S:ty, $len:expr, [$($rows:literal)*], $first:ident, $R:ident => $body:expr) => {{
        let (len, mut $first) = ($len, 0);
        $(if const { $rows * BLOCK / <$S>::LANES <= <$S>::REGISTERS * 3 / 4 } {
            const $R: usize = $rows;
            // Two tiles of four beat one of six and one of two.
            while len - $first >= $R && ($R != 6 || len - $first != 8) {
                $body;
                $first += $R;
            }
        })*
    }};
}

/// Sets each of `scores` to the product of the queries with one packed key.
#[inline(always)]
pub(super) fn score<S: Lanes>(
    simd: S,
    queries: &[Column],
    (keys, pitch): (&[f32], usize),
    scores: &mut [Column],
) {
    // Each key takes a general register for its address.
    in_tiles!(S, scores.len(), [8 6 4 2 1], first, R => {
        let mut rows = [keys; R];
        for (key, row) in rows.iter_mut().enumerate() {
            *row = &keys[(first + key) * pitch..][..queries.len()];
        }
        let mut sums = [Vector::splat(simd, 0.0); R];
        for (step, column) in queries.iter().enumerate() {
            let factor = load(simd, column);
            for key in 0..R {
                sums[key] = factor.mul_add(Vector::splat(simd, rows[key][step]), sums[key]);
            }
        }
        for key in 0..R {
            sums[key].store_slice(&mut scores[first + key]);
        }
    });
}

/// Scales `results` by `keep`, and adds the packed values weighted by `shares`.
#[inline(always)]
pub(super) fn blend<S: Lanes>(
    simd: S,
    shares: &[Column],
    (values, pitch): (&[f32], usize),
    keep: Vector<S>,
    results: &mut [Column],
) {
    in_tiles!(S, results.len(), [16 8 6 4 2 1], first, R => {
        let mut sums = [keep; R];
        for element in 0..R {
            sums[element] = keep * load(simd, &results[first + element]);
        }
        let mut at = first;
        for share in shares {
            let (factor, row) = (load(simd, share), &values[at..at + R]);
            for element in 0..R {
                sums[element] = factor.mul_add(Vector::splat(simd, row[element]), sums[element]);
            }
            at += pitch;
        }
        for element in 0..R {
            sums[element].store_slice(&mut results[first + element]);
        }
    });
}

/// A softmax that takes its scores a chunk at a time. The shares always sum to one, so the results
/// are averages of the values and cannot overflow on the way.
#[derive(Clone)]
pub(super) struct Softmax {
    /// The keys that can have a share.
    pub keys: Range<usize>,
    /// The greatest score so far, and the sum of the exponentials relative to it.
    peak: Column,
    total: Column,
}

impl Softmax {
    pub(super) fn over(keys: Range<usize>) -> Softmax {
        Softmax { keys, peak: [f32::MIN; BLOCK], total: [0.0; BLOCK] }
    }

    /// Turns `scores` into shares, once `adjust` has finished each. Returns the share left to the
    /// earlier chunks. A query whose softmax is NaN gets zeros.
    #[inline(always)]
    pub(super) fn absorb<S: Lanes>(
        &mut self,
        simd: S,
        scores: &mut [Column],
        adjust: impl Fn(usize, Vector<S>) -> Vector<S>,
    ) -> Vector<S> {
        let (zero, earlier_peak) = (Vector::splat(simd, 0.0), load(simd, &self.peak));
        let mut peak = earlier_peak;
        for (key, column) in scores.iter_mut().enumerate() {
            let score = adjust(key, load(simd, column));
            // This passes over NaN, which spreads through the total anyway.
            peak = peak.at_least(score);
            score.store_slice(column);
        }
        let fade = exp_lifted(simd, earlier_peak - peak) * (1.0 / math::LIFT);
        let earlier = load(simd, &self.total) * fade;
        let mut total = earlier;
        for column in scores.iter_mut() {
            let weight = exp_lifted(simd, load(simd, column) - peak);
            total += weight;
            weight.store_slice(column);
        }
        let (is_sound, scale) = (total.simd_gt(0.0), Vector::splat(simd, 1.0) / total);
        for column in scores.iter_mut() {
            is_sound.select(load(simd, column) * scale, zero).store_slice(column);
        }
        peak.store_slice(&mut self.peak);
        total.store_slice(&mut self.total);
        is_sound.select(earlier * scale, zero)
    }

    /// Whether a query's softmax is NaN: a score was NaN or infinite, or all were negative
    /// infinity.
    pub(super) fn is_nan(&self, lane: usize) -> bool {
        Softmax::is_nan_total(self.total[lane])
    }

    pub(super) fn is_nan_total(total: f32) -> bool {
        total.is_nan() || total == 0.0
    }
}
