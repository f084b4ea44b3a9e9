//! Attention for one query at a time, as when decoding. Vectors run along each key and value, which
//! are read where they lie.

use super::block::{BLOCK, Softmax, Vector, load};
use super::head::Head;
use crate::simd::math::{LIFT, exp_lifted};
use crate::simd::*;

/// The keys whose scores are held at once.
const CHUNK: usize = 32 * BLOCK;

impl Head<'_> {
    /// The scratch that [`Head::attend_one`] needs. Its rows must be whole blocks.
    pub(super) fn query_scratch_len(&self) -> usize {
        self.keys.columns + self.values.columns + CHUNK
    }

    /// One query's row of the result, by the same online softmax as [`Softmax`].
    #[inline(always)]
    pub(super) fn attend_one<'s, S: Lanes>(
        &self,
        simd: S,
        query: usize,
        scratch: &'s mut [f32],
    ) -> &'s [f32] {
        let (scaled, rest) = scratch.split_at_mut(self.keys.columns);
        let (results, scores) = rest.split_at_mut(self.values.columns);
        self.queries.pack(query..query + 1, f32::from_bits(self.attention.scales[0]), scaled);
        results.fill(0.0);
        let (mut peak, mut total) = (f32::MIN, 0.0);
        for first in (0..self.keys.rows).step_by(CHUNK) {
            let count = CHUNK.min(self.keys.rows - first);
            let blocks = &mut scores.as_chunks_mut().0[..count.div_ceil(BLOCK)];
            let mut peaks = Vector::splat(simd, peak);
            for (index, block) in blocks.iter_mut().enumerate() {
                let scores = self.score_keys(simd, scaled, query, first + index * BLOCK);
                // This passes over NaN, which spreads through the total anyway.
                peaks = peaks.at_least(scores);
                scores.store_slice(block);
            }
            let earlier_peak = std::mem::replace(&mut peak, peaks.reduce_max());
            let fade = exp_lifted(simd, Vector::splat(simd, earlier_peak - peak))[0] / LIFT;
            let mut totals = Vector::splat(simd, 0.0);
            for block in blocks.iter_mut() {
                let weights = exp_lifted(simd, load(simd, block) - peak);
                totals += weights;
                weights.store_slice(block);
            }
            let earlier = total * fade;
            total = earlier + totals.reduce_sum();
            let [keep, scale] = if total > 0.0 { [earlier / total, 1.0 / total] } else { [0.0; 2] };
            for block in blocks.iter_mut() {
                let shares = load(simd, block) * scale;
                (if total > 0.0 { shares } else { Vector::splat(simd, 0.0) }).store_slice(block);
            }
            self.blend_values(simd, &scores[..count], first, keep, results);
        }
        if Softmax::is_nan_total(total) && !self.attention.clears_nan {
            results.fill(f32::NAN);
        }
        results
    }

    /// The scores of a block of keys, with minus infinity for those past the last.
    #[inline(always)]
    fn score_keys<S: Lanes>(
        &self,
        simd: S,
        scaled: &[f32],
        query: usize,
        first: usize,
    ) -> Vector<S> {
        let (last, scaled) = (self.keys.rows - 1, scaled.as_chunks().0);
        let key_scale = f32::from_bits(self.attention.scales[1]);
        let mut sums = [Vector::splat(simd, 0.0); BLOCK];
        for (lane, sum) in sums.iter_mut().enumerate() {
            let key = &self.keys.onwards((first + lane).min(last)).as_chunks().0[..scaled.len()];
            for part in 0..scaled.len() {
                *sum =
                    (load(simd, &key[part]) * key_scale).mul_add(load(simd, &scaled[part]), *sum);
            }
        }
        // Each round adds neighbouring lanes, and so halves the vectors.
        for vectors in [8, 4, 2, 1] {
            for pair in 0..vectors {
                let (even, odd) = sums[2 * pair].deinterleave(sums[2 * pair + 1]);
                sums[pair] = even + odd;
            }
        }
        let mut scores = self.scaled(sums[0]);
        if let Some(bias) = &self.bias {
            scores += bias.lanes(simd, query, first);
        }
        let is_real = Vector::from_fn(simd, |lane| lane as f32).simd_le((last - first) as f32);
        is_real.select(scores, Vector::splat(simd, f32::NEG_INFINITY))
    }

    /// Scales `results` by `keep`, and adds the values from `first` on, weighted by `shares`.
    #[inline(always)]
    fn blend_values<S: Lanes>(
        &self,
        simd: S,
        shares: &[f32],
        first: usize,
        keep: f32,
        results: &mut [f32],
    ) {
        let (results, mut done) = (results.as_chunks_mut::<BLOCK>().0, 0);
        macro_rules! in_tiles_of {
            ($($blocks:literal)*) => {$(
                while results.len() - done >= $blocks {
                    let mut sums = [Vector::splat(simd, 0.0); $blocks];
                    for (key, &share) in (first..).zip(shares) {
                        let value = &self.values.onwards(key).as_chunks().0[done..][..$blocks];
                        for part in 0..$blocks {
                            sums[part] = load(simd, &value[part]).mul_add(share, sums[part]);
                        }
                    }
                    for part in 0..$blocks {
                        let result = &mut results[done + part];
                        load(simd, result).mul_add(keep, sums[part]).store_slice(result);
                    }
                    done += $blocks;
                }
            )*};
        }
        in_tiles_of!(4 1);
    }
}
