//! The forms in which a layer's inputs and states enter their products.
//!
//! DynamicQuantizeLSTM quantises both as DynamicQuantizeLinear does. Its text does not say which
//! values share a scale, so there is a form for each sensible answer.

use itertools::Itertools;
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

/// The forms of each batch entry's state before `step`. A scale serves the whole batch, the
/// sequences that still run, or one alone.
pub(super) fn states(call: &Call, h: &[Scalar], lengths: &[usize], step: usize) -> Vec<Vec<Row>> {
    let rows = || split(h, lengths.len());
    let grid = |values: &[Scalar]| ByteGrid::of(call.math, values.iter().copied());
    let shared = is_quantized(call).then(|| {
        let running = rows().zip(lengths).filter(|entry| step < *entry.1);
        let running = running.flat_map(|entry| entry.0).copied().collect_vec();
        [h, &running].into_iter().dedup_by(|a, b| a.len() == b.len()).map(grid).collect_vec()
    });
    let of_row = |row| {
        let own = (shared.is_some() && lengths.len() > 1).then(|| grid(row));
        forms(row, shared.as_ref().map(|shared| shared.iter().chain(&own)))
    };
    rows().map(of_row).collect()
}

fn is_quantized(call: &Call) -> bool {
    call.node.op == Op::DynamicQuantizeLSTM
}

fn split(all: &[Scalar], rows: usize) -> impl Iterator<Item = &[Scalar]> {
    (0..rows).map(move |row| &all[row * (all.len() / rows)..][..all.len() / rows])
}

fn forms<'a>(row: &[Scalar], grids: Option<impl Iterator<Item = &'a ByteGrid<'a>>>) -> Vec<Row> {
    match grids {
        Some(grids) => grids.map(|grid| row.iter().map(|&x| grid.snap(x)).collect()).collect(),
        None => vec![row.iter().copied().collect()],
    }
}
