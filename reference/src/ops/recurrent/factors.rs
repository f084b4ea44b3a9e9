//! The forms in which a layer's inputs and states enter their products.
//!
//! DynamicQuantizeLSTM quantises both as DynamicQuantizeLinear does. Its text does not say which
//! values share a scale, or that any is quantised, so there is a form for each sensible answer.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorproof_ir::Op;

use crate::call::Call;
use crate::number::{Row, Scalar};
use crate::ops::quantization::ByteGrid;

/// The forms of each row of `x`. A scale serves all steps, or those that the `longest` sequence has.
pub(super) fn inputs(
    call: &Call,
    x: &[Scalar],
    [steps, batch]: [usize; 2],
    longest: usize,
) -> Vec<Vec<Row>> {
    let grid =
        |used: usize| ByteGrid::of(call.math, x[..x.len() / steps.max(1) * used].iter().copied());
    let grids =
        is_quantized(call).then(|| [steps, longest].into_iter().dedup().map(grid).collect_vec());
    split(x, steps * batch)
        .map(|row| forms(row, grids.as_ref().map(|grids| grids.iter())))
        .collect()
}

/// The forms of each batch entry's state before `step`.
pub(super) fn states(call: &Call, h: &[Scalar], lengths: &[usize], step: usize) -> Vec<Vec<Row>> {
    let rows = split(h, lengths.len()).collect_vec();
    let grid = |peers: &Vec<usize>| {
        ByteGrid::of(call.math, peers.iter().flat_map(|&peer| rows[peer]).copied())
    };
    let mut grids = FxHashMap::default();
    let of_entry = |(entry, row)| {
        let groups = is_quantized(call).then(|| scale_groups(entry, lengths, step));
        for group in groups.iter().flatten() {
            grids.entry(group.clone()).or_insert_with(|| grid(group));
        }
        forms(row, groups.as_ref().map(|groups| groups.iter().map(|group| &grids[group])))
    };
    rows.iter().copied().enumerate().map(of_entry).collect()
}

/// The sets of batch entries whose states may share a scale with that of `entry`. The batch is whole,
/// or in equal parts as threads would have it. A sequence that has ended counts for ever, for one
/// more step, or no longer.
fn scale_groups(entry: usize, lengths: &[usize], step: usize) -> Vec<Vec<usize>> {
    let batch = lengths.len();
    let sizes = (1..=batch).map(|parts| batch.div_ceil(parts)).dedup();
    let group = |(size, least_length): (usize, usize)| {
        let part = (entry - entry % size..batch).take(size);
        part.filter(|&peer| peer == entry || lengths[peer] >= least_length).collect_vec()
    };
    sizes.cartesian_product([0, step, step + 1]).map(group).unique().collect()
}

fn is_quantized(call: &Call) -> bool {
    call.node.op == Op::DynamicQuantizeLSTM
}

fn split(all: &[Scalar], rows: usize) -> impl Iterator<Item = &[Scalar]> {
    (0..rows).map(move |row| &all[row * (all.len() / rows)..][..all.len() / rows])
}

fn forms<'a>(row: &[Scalar], grids: Option<impl Iterator<Item = &'a ByteGrid<'a>>>) -> Vec<Row> {
    let snapped = |grid: &ByteGrid| row.iter().map(|&x| grid.snap(x)).collect();
    grids.into_iter().flatten().map(snapped).chain([row.iter().copied().collect()]).collect()
}
