//! The recurrence of linear attention.
//!
//! The columns of a head's state never mix. So a strip of them goes through all tokens at once,
//! with its part of the state in the first-level cache and its sums in registers.

use super::Run;
use crate::simd::dispatch;

/// One head's share of each argument.
struct Head<'a> {
    queries: &'a [f32],
    keys: &'a [f32],
    values: &'a [f32],
    state: &'a [f32],
    decay: &'a [f32],
    rates: Option<&'a [f32]>,
    /// The tokens, the queries of each, and the rows and columns of the state.
    sizes: [usize; 4],
}

pub(super) fn run(run: &Run, output: &mut [u8]) {
    let ([heads, steps, readers, rows], [_, _, columns]) = (run.sizes(0), run.sizes(2));
    let (args, rates) = ([0, 1, 2, 3, 4].map(|at| run.arg::<f32>(at)), run.optional::<f32>(5));
    run.for_each_task::<f32>(output, |first, results| {
        let mut strip = vec![0.0; rows * columns.min(32)];
        for (at, result) in (first..).zip(results) {
            let share = |all| share(all, at, heads);
            let [queries, keys, values, state, decay] = args.map(share);
            let (rates, sizes) = (rates.map(share), [steps, readers, rows, columns]);
            let head = Head { queries, keys, values, state, decay, rates, sizes };
            let mut column = 0;
            dispatch!(run.bound.isa, _ => while column < columns {
                column += match columns - column {
                    32.. => head.strip::<32>(column, &mut strip, result),
                    8.. => head.strip::<8>(column, &mut strip, result),
                    _ => head.strip::<1>(column, &mut strip, result),
                };
            });
        }
    });
}

fn share(all: &[f32], head: usize, heads: usize) -> &[f32] {
    &all[head * (all.len() / heads)..][..all.len() / heads]
}

#[inline(always)]
fn add_scaled<const N: usize>(sum: &mut [f32; N], factor: f32, row: &[f32; N]) {
    for lane in 0..N {
        sum[lane] += factor * row[lane];
    }
}

impl Head<'_> {
    /// Computes the `N` columns from `column` on, and returns `N`.
    #[inline(always)]
    fn strip<const N: usize>(&self, column: usize, strip: &mut [f32], result: &mut [f32]) -> usize {
        let [steps, readers, rows, columns] = self.sizes;
        let (outputs, states) = result.split_at_mut(steps * readers * columns);
        let (first_kept, factors) =
            (steps - states.len() / (rows * columns), self.decay.len() / steps);
        let state = &mut strip.as_chunks_mut::<N>().0[..rows];
        for (row, given) in state.iter_mut().zip(self.state.chunks(columns)) {
            row.copy_from_slice(&given[column..][..N]);
        }
        for step in 0..steps {
            let (key, decay) = (&self.keys[step * rows..][..rows], &self.decay[step * factors..]);
            let factor = |row: usize| decay[if factors > 1 { row } else { 0 }];
            let mut update = [0.0; N];
            update.copy_from_slice(&self.values[step * columns + column..][..N]);
            if let Some(rates) = self.rates {
                let mut recalled = [0.0; N];
                for (at, row) in state.iter().enumerate() {
                    add_scaled(&mut recalled, key[at] * factor(at), row);
                }
                for lane in 0..N {
                    update[lane] = rates[step] * (update[lane] - recalled[lane]);
                }
            }
            for reader in step * readers..(step + 1) * readers {
                let (query, mut output) = (&self.queries[reader * rows..][..rows], [0.0; N]);
                let is_first = reader == step * readers;
                for (at, row) in state.iter_mut().enumerate() {
                    if is_first {
                        let (factor, key) = (factor(at), key[at]);
                        for lane in 0..N {
                            row[lane] = factor * row[lane] + key * update[lane];
                        }
                    }
                    add_scaled(&mut output, query[at], row);
                }
                outputs[reader * columns + column..][..N].copy_from_slice(&output);
            }
            if let Some(kept) = step.checked_sub(first_kept) {
                for (row, saved) in
                    state.iter().zip(states[kept * rows * columns..].chunks_mut(columns))
                {
                    saved[column..][..N].copy_from_slice(row);
                }
            }
        }
        N
    }
}
