//! Some blocks of one head's queries, taken through its keys a chunk at a time.

use std::ops::Range;

use smallvec::SmallVec;

use super::MOST_BLOCKS;
use super::block::{self, BLOCK, Softmax, Vector};
use super::rows::{Matrix, transpose};
use crate::operation::Attention;
use crate::simd::*;

/// The keys that are packed and scored together. Their scores fill half the first-level cache.
const CHUNK: usize = 256;

pub(super) struct Head<'a> {
    pub attention: Attention,
    pub queries: Matrix<'a>,
    pub keys: Matrix<'a>,
    pub values: Matrix<'a>,
    /// A row for each key, but for each query in [`Head::attend_one`].
    pub bias: Option<Matrix<'a>>,
}

impl Head<'_> {
    /// The lengths of the queries, results, keys, values and scores in the scratch memory.
    fn sections(&self, blocks: usize) -> [usize; 5] {
        let (depth, width) = (self.keys.packed_pitch(), self.values.packed_pitch());
        // The queries and the results pass through the places of the keys and the values.
        let rows = self.keys.rows.clamp(BLOCK, CHUNK);
        [blocks * BLOCK * depth, blocks * BLOCK * width, rows * depth, rows * width, rows * BLOCK]
    }

    pub(super) fn scratch_len(&self, blocks: usize) -> usize {
        self.sections(blocks).iter().sum()
    }

    /// Gives `store` each query of `blocks` and its row of the result.
    #[inline(always)]
    pub(super) fn attend<S: Lanes>(
        &self,
        simd: S,
        blocks: Range<usize>,
        mut scratch: &mut [f32],
        store: &mut dyn FnMut(usize, &[f32]),
    ) {
        let [queries, results, keys, values, scores] =
            self.sections(blocks.len()).map(|len| scratch.split_off_mut(..len).unwrap_or_default());
        let (depth, width) = (self.keys.packed_pitch(), self.values.packed_pitch());
        let [query_scale, key_scale, _] = self.attention.scales.map(f32::from_bits);
        let queries_of = |block: usize| block * BLOCK..self.queries.rows.min((block + 1) * BLOCK);

        let mut softmaxes = SmallVec::<[Softmax; MOST_BLOCKS]>::new();
        let mut key_bound = None;
        for (place, block) in blocks.clone().enumerate() {
            let rows = queries_of(block);
            keys[rows.len() * depth..BLOCK * depth].fill(0.0);
            self.queries.pack(rows.clone(), query_scale, keys);
            let columns = &mut queries[place * BLOCK * depth..];
            transpose(simd, [BLOCK, self.keys.columns], (keys, depth), (columns, BLOCK));
            softmaxes.push(Softmax::over(self.keys_in_sight(simd, rows, &mut key_bound)));
        }
        results.fill(0.0);

        let (queries, scores) = (queries.as_chunks().0, scores.as_chunks_mut().0);
        let end = softmaxes.iter().map(|softmax| softmax.keys.end).max().unwrap_or(0);
        for first in (0..end).step_by(CHUNK) {
            let chunk = first..end.min(first + CHUNK);
            self.keys.pack(chunk.clone(), key_scale, keys);
            self.values.pack(chunk.clone(), 1.0, values);
            for (place, softmax) in softmaxes.iter_mut().enumerate() {
                let seen = softmax.keys.start.max(first)..softmax.keys.end.min(chunk.end);
                if seen.is_empty() {
                    continue;
                }
                let (scores, skipped) = (&mut scores[..seen.len()], seen.start - first);
                let queries = &queries[place * depth..][..self.keys.columns];
                block::score(simd, queries, (&keys[skipped * depth..], depth), scores);
                let query = (blocks.start + place) * BLOCK;
                let keep = softmax.absorb(
                    simd,
                    scores,
                    #[inline(always)]
                    |key, product| self.score(simd, product, seen.start + key, query),
                );
                let results =
                    &mut results.as_chunks_mut().0[place * width..][..self.values.columns];
                block::blend(simd, scores, (&values[skipped * width..], width), keep, results);
            }
        }

        for (place, block) in blocks.enumerate() {
            let columns = &results[place * BLOCK * width..];
            transpose(simd, [self.values.columns, BLOCK], (columns, BLOCK), (values, width));
            for (lane, query) in queries_of(block).enumerate() {
                let row = &mut values[lane * width..][..self.values.columns];
                if softmaxes[place].is_nan(lane) && !self.attention.clears_nan {
                    row.fill(f32::NAN);
                }
                store(query, row);
            }
        }
    }

    /// Scales the products of a block of queries with one key, and adds their bias.
    #[inline(always)]
    fn score<S: Lanes>(&self, simd: S, product: Vector<S>, key: usize, query: usize) -> Vector<S> {
        let scaled = self.scaled(product);
        match &self.bias {
            Some(bias) => scaled + bias.lanes(simd, key, query),
            None => scaled,
        }
    }

    #[inline(always)]
    pub(super) fn scaled<S: Lanes>(&self, product: Vector<S>) -> Vector<S> {
        let scale = f32::from_bits(self.attention.scales[2]);
        if self.attention.divides { product / scale } else { product * scale }
    }

    /// The keys but for those at either end whose bias leaves them a share of exactly zero, as a
    /// causal or padding mask does. `key_bound` caches [`Head::key_bound`].
    #[inline(always)]
    fn keys_in_sight<S: Lanes>(
        &self,
        simd: S,
        queries: Range<usize>,
        key_bound: &mut Option<f32>,
    ) -> Range<usize> {
        /// The exponential of minus this is zero, even lifted.
        const VANISHING: f32 = 140.0;
        let Some(bias) = &self.bias else { return 0..self.keys.rows };
        // Any lower bound on each query's greatest bias will do, so a sample does.
        let mut peak = Vector::splat(simd, f32::NEG_INFINITY);
        for key in (0..self.keys.rows).step_by(8) {
            peak = peak.at_least(bias.lanes(simd, key, queries.start));
        }
        // The slack covers the rounding of each score as its bias is added.
        let floor = peak - peak.abs() * 1e-6 - VANISHING;
        let (mut start, mut end) = (0, self.keys.rows);
        let query = queries.start;
        if !is_below(simd, bias, start, query, floor)
            && !is_below(simd, bias, end - 1, query, floor)
        {
            return start..end;
        }
        let bound = match *key_bound {
            Some(bound) => bound,
            None => *key_bound.insert(self.key_bound(simd)),
        };
        let [query_scale, _, scale] = self.attention.scales.map(f32::from_bits);
        let product = 3.0 * self.queries.magnitude(simd, queries.clone()) * query_scale * bound;
        let spread = if self.attention.divides { product / scale } else { product * scale };
        let floor = floor - spread.abs();
        while start < end && is_below(simd, bias, start, query, floor) {
            start += 1;
        }
        while start < end && is_below(simd, bias, end - 1, query, floor) {
            end -= 1;
        }
        start..end
    }

    /// Bounds the product of any key with a query of ones. It is NaN unless every value is finite,
    /// because a share of zero does not cancel an infinity.
    #[inline(always)]
    fn key_bound<S: Lanes>(&self, simd: S) -> f32 {
        let (all, scale) = (0..self.keys.rows, f32::from_bits(self.attention.scales[1]));
        let bound = self.keys.magnitude(simd, all.clone()) * scale * self.keys.columns as f32;
        if self.values.magnitude(simd, all).is_finite() { bound } else { f32::NAN }
    }
}

/// Whether one key's bias is below `floor` for every query of a block.
#[inline(always)]
fn is_below<S: Lanes>(simd: S, bias: &Matrix, key: usize, query: usize, floor: Vector<S>) -> bool {
    bias.lanes(simd, key, query).simd_lt(floor).all_true()
}
