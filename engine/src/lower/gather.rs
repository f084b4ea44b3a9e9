//! Ops that read at positions given by data.

use tensorproof_ir::require;

use super::call::Call;
use crate::build::formula::{less, select};
use crate::build::{Builder, Built, spliced};

pub(super) fn gather(b: &mut Builder, call: &Call) -> Built {
    let [x, indices] = call.required();
    b.take(x, call.axis(b, x, 0)?, indices)
}

pub(super) fn elements(b: &mut Builder, call: &Call) -> Built {
    let [x, indices] = call.required();
    b.gather(x, call.axis(b, x, 0)?, indices)
}

/// GatherND.
pub(super) fn tuples(b: &mut Builder, call: &Call) -> Built {
    let [x, tuples] = call.required();
    let (shape, indexing) = (b.dims(x), b.dims(tuples));
    let asked = call.int("batch_dims").unwrap_or(0);
    let (batch, length) = (asked as usize, indexing.last().map_or(0, |size| size.concrete()));
    require!(
        batch < shape.len().min(indexing.len())
            && shape[..batch] == indexing[..batch]
            && (1..=shape.len() - batch).contains(&length),
        "indices {indexing:?} with {asked} batch axes do not fit data {shape:?}"
    );
    let (indexed, lists) = (batch..batch + length, &indexing[..indexing.len() - 1]);
    let positions = b.locate(tuples, &shape[indexed.clone()])?;
    let positions = b.flatten(positions, batch..lists.len())?;
    let rows = b.flatten(x, indexed.clone())?;
    let positions = b.align(positions, 0, b.rank(rows))?;
    let taken = b.take_along(rows, batch, positions)?;
    b.reshape(taken, &spliced(&shape, 0..indexed.end, lists))
}

pub(super) fn compress(b: &mut Builder, call: &Call) -> Built {
    let [mut x, condition] = call.required();
    require!(b.rank(x) > 0, "the input cannot be a scalar");
    b.sizes::<1>(condition, "the condition")?;
    if call.int("axis").is_none() {
        x = b.flatten(x, 0..b.rank(x))?;
    }
    let axis = call.axis(b, x, 0)?;
    let kept = b.non_zero(condition)?;
    let kept = b.squeeze(kept, &[0])?;
    b.take(x, axis, kept)
}

pub(super) fn reverse_sequence(b: &mut Builder, call: &Call) -> Built {
    let [x, lengths] = call.required();
    let shape = b.dims(x);
    require!(shape.len() >= 2, "the input must have a batch and a time axis, not shape {shape:?}");
    let axes = [call.int("batch_axis").unwrap_or(1), call.int("time_axis").unwrap_or(0)];
    require!(matches!(axes, [0, 1] | [1, 0]), "the batch and time axes cannot be {axes:?}");
    let [batch, time] = axes.map(|axis| axis as usize);
    b.require_shape(lengths, "sequence_lens", &[shape[batch]])?;

    let (lengths, times) = (b.checked_indices(lengths, shape[time] + 1)?, b.iota(shape[time])?);
    let (lengths, times) =
        (b.align(lengths, batch, shape.len())?, b.align(times, time, shape.len())?);
    let sources = b.compute(select(less(times, lengths), lengths - times - 1.0, times))?;
    b.take_along(x, time, sources)
}
