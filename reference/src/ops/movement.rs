//! Ops that cut, join, repeat and pad. Each says where every element of its result comes from.

use itertools::{Itertools, izip};
use tensorproof_ir::require;

use crate::Result;
use crate::call::Call;
use crate::shape::{self, broadcast_shape, flatten};
use crate::value::Value;

/// A result of `shape` whose index `i` along each `axis` comes from index `source(axis, i)` of `x`,
/// or from `fill` where some axis has no source.
pub(super) fn remap(
    call: &Call,
    x: &Value,
    fill: Option<&Value>,
    shape: &[usize],
    source: impl Fn(usize, usize) -> Option<usize>,
) -> Result<Value> {
    call.budget.reserve(shape)?;
    let positions = shape.iter().enumerate().fold(vec![Some(0)], |outer, (axis, &size)| {
        let inner = (0..size).map(|i| source(axis, i)).collect_vec();
        let mut positions = Vec::with_capacity(outer.len() * size);
        for outer in outer {
            positions.extend(inner.iter().map(|&i| Some(outer? * x.shape()[axis] + i?)));
        }
        positions
    });
    let positions =
        positions.into_iter().map(|position| position.unwrap_or(x.count())).collect_vec();
    match fill {
        Some(fill) => Value::join(x.dtype(), &[x, fill])?.take(shape, &positions),
        None => x.take(shape, &positions),
    }
}

/// The slices of `x` at these `indices` along `axis`.
pub(super) fn select(call: &Call, x: &Value, axis: usize, indices: &[usize]) -> Result<Value> {
    let mut shape = x.shape().to_vec();
    shape[axis] = indices.len();
    remap(call, x, None, &shape, |along, i| Some(if along == axis { indices[i] } else { i }))
}

pub(super) fn concat(call: &Call, parts: &[&Value], axis: usize) -> Result<Value> {
    let mut shape = parts[0].shape().to_vec();
    for part in parts {
        let mut sizes = part.shape().iter().zip(&shape).enumerate();
        let fits =
            part.rank() == shape.len() && sizes.all(|(along, (a, b))| along == axis || a == b);
        require!(fits, "{} and {} differ outside axis {axis}", parts[0].ty(), part.ty());
    }
    shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
    call.budget.reserve(&shape)?;
    let (outer, inner): (usize, usize) =
        (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
    let mut positions = Vec::with_capacity(shape.iter().product());
    call.budget.spend(&[outer], parts.len())?;
    for i in 0..outer {
        let mut start = 0;
        for part in parts {
            let run = part.shape()[axis] * inner;
            positions.extend(start + i * run..start + (i + 1) * run);
            start += part.count();
        }
    }
    Value::join(parts[0].dtype(), parts)?.take(&shape, &positions)
}

pub(super) fn split(call: &Call) -> Result<Vec<Value>> {
    let (x, axis, count) = (call.input(0)?, call.axis(0)?, call.node.outputs.len());
    let (length, given) = (x.shape()[axis], call.list("split", 1)?);
    let stated_count = call.node.int("num_outputs");
    require!(
        count > 0 && stated_count.is_none_or(|n| n == count as i64),
        "'num_outputs' is not the number of outputs"
    );
    require!(
        call.opset < 18 || given.is_some() != stated_count.is_some(),
        "exactly one of 'split' and 'num_outputs' must be given"
    );
    let sizes = match given {
        Some(sizes) => shape::sizes("a size", &sizes)?,
        None => {
            require!(
                call.opset >= 18 || length.is_multiple_of(count),
                "{length} does not split into {count} equal parts"
            );
            let most = length.div_ceil(count);
            (0..count)
                .map(|i| if i + 1 < count { most } else { length.saturating_sub(i * most) })
                .collect()
        }
    };
    let total = sizes.iter().fold(0, |total: usize, &size| total.saturating_add(size));
    require!(
        sizes.len() == count && total == length,
        "{sizes:?} does not split {length} into {count} parts"
    );
    let mut indices = 0..length;
    sizes
        .iter()
        .map(|&size| select(call, x, axis, &indices.by_ref().take(size).collect_vec()))
        .collect()
}

pub(super) fn slice(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let (starts, ends) = (call.required_list("starts", 1)?, call.required_list("ends", 2)?);
    let axes = call.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = call.list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    require!(
        [starts.len(), ends.len(), axes.len(), steps.len()].iter().all_equal(),
        "the lists differ in length"
    );
    let (mut shape, mut walks) = (x.shape().to_vec(), vec![(0, 1); x.rank()]);
    for (axis, start, end, step) in izip!(shape::axes(&axes, x.rank())?, starts, ends, steps) {
        require!(step != 0, "a step is zero");
        let (size, step) = (shape[axis] as i128, i128::from(step));
        let [start, end] = [start, end].map(|at| i128::from(at) + if at < 0 { size } else { 0 });
        if step < 0 && start < 0 && end < 0 && size > 0 {
            call.open_shape("a backward slice starts before the first element")?;
        }
        let (start, distance) = match step > 0 {
            true => (start.clamp(0, size), end.clamp(0, size) - start.clamp(0, size)),
            false => {
                (start.max(0).min(size - 1), start.max(0).min(size - 1) - end.clamp(-1, size - 1))
            }
        };
        shape[axis] = (distance.max(0) as u128).div_ceil(step.unsigned_abs()) as usize;
        walks[axis] = (start, step);
    }
    remap(call, x, None, &shape, |axis, i| {
        Some((walks[axis].0 + walks[axis].1 * i as i128) as usize)
    })
}

pub(super) fn expand(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let shape =
        broadcast_shape([x.shape(), &shape::sizes("a size", &call.required_list("shape", 1)?)?])?;
    let x = x.reshape(&[&vec![1; shape.len() - x.rank()], x.shape()].concat())?;
    remap(call, &x, None, &shape, |axis, i| Some(i % x.shape()[axis]))
}

pub(super) fn tile(call: &Call) -> Result<Value> {
    let (x, repeats) =
        (call.input(0)?, shape::sizes("a repeat count", &call.required_list("repeats", 1)?)?);
    require!(repeats.len() == x.rank(), "'repeats' must have {} entries", x.rank());
    let shape = x
        .shape()
        .iter()
        .zip(repeats)
        .map(|(size, repeats)| size.saturating_mul(repeats))
        .collect_vec();
    remap(call, x, None, &shape, |axis, i| Some(i % x.shape()[axis]))
}

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

pub(super) fn pad(call: &Call) -> Result<Value> {
    use Padding::*;
    let (x, given) = (call.input(0)?, call.required_list("pads", 1)?);
    let mode = call.choice(
        "mode",
        &[("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)],
    )?;
    let axes = call
        .list("axes", 3)?
        .map_or(Ok((0..x.rank()).collect()), |axes| shape::axes(&axes, x.rank()))?;
    require!(given.len() == 2 * axes.len(), "'pads' must have {} entries", 2 * axes.len());
    let fill = match (call.optional(2), call.node.float("value")) {
        (Some(fill), _) => fill.reshape(&[])?,
        (None, Some(value)) => {
            call.result(x.dtype(), &[], vec![call.math.on_floats(|m| m.constant(value))])?
        }
        (None, None) => Value::zero(x.dtype())?,
    };
    let (mut shape, mut is_open) = (x.shape().to_vec(), false);
    // For each axis: where the cropped input starts, its size, and the padding before it.
    let mut layouts = shape.iter().map(|&size| (0, size as i128, 0)).collect_vec();
    for (i, &axis) in axes.iter().enumerate() {
        let (size, before, after) =
            (shape[axis] as i128, i128::from(given[i]), i128::from(given[axes.len() + i]));
        let (kept, most) = (size + before.min(0) + after.min(0), before.max(after));
        require!(mode == Constant || kept > 0 || most <= 0, "axis {axis} has nothing to pad with");
        // The text does not say that cropping comes first, or how far a reflection may go.
        let reads_far_end = mode == Wrap || (mode == Reflect && most >= kept);
        is_open |= kept < 0 || (reads_far_end && most > 0 && (kept < size || mode == Reflect));
        shape[axis] = shape::size("a padded size", size + before + after)?;
        layouts[axis] = (-before.min(0), kept, before.max(0));
    }
    let y = remap(call, x, Some(&fill), &shape, |axis, i| {
        let (start, size, before) = layouts[axis];
        let at = i as i128 - before;
        let source = match mode {
            Constant => (0..size).contains(&at).then_some(at)?,
            Edge => at.clamp(0, size - 1),
            Wrap => at.rem_euclid(size),
            Reflect => {
                let phase = at.rem_euclid((2 * size - 2).max(1));
                phase.min(2 * size - 2 - phase)
            }
        };
        Some((start + source) as usize)
    })?;
    call.open_if(is_open, y)
}

pub(super) fn center_crop_pad(call: &Call) -> Result<Value> {
    let (x, sizes) = (call.input(0)?, shape::sizes("a size", &call.required_list("shape", 1)?)?);
    let axes = call
        .node
        .ints("axes")
        .map_or(Ok((0..x.rank()).collect()), |axes| shape::axes(axes, x.rank()))?;
    require!(sizes.len() == axes.len(), "'shape' must have {} entries", axes.len());
    let mut shape = x.shape().to_vec();
    axes.into_iter().zip(sizes).for_each(|(axis, size)| shape[axis] = size);
    remap(call, x, Some(&Value::zero(x.dtype())?), &shape, |axis, i| {
        let (from, to) = (x.shape()[axis], shape[axis]);
        (i + from.saturating_sub(to) / 2)
            .checked_sub(to.saturating_sub(from) / 2)
            .filter(|&at| at < from)
    })
}

pub(super) fn trilu(call: &Call) -> Result<Value> {
    let (x, is_upper) = (call.input(0)?, call.flag("upper", true));
    require!(x.rank() >= 2, "the input must hold matrices");
    let k = if call.optional(1).is_some() { call.integer(1)? } else { 0 };
    let with_zero = Value::join(x.dtype(), &[x, &Value::zero(x.dtype())?])?;
    call.rearrange(&with_zero, x.shape(), |index| {
        let diagonal = index[x.rank() - 1] as i64 - index[x.rank() - 2] as i64;
        let is_kept = if is_upper { diagonal >= k } else { diagonal <= k };
        if is_kept { flatten(index.iter().copied(), x.shape()) } else { x.count() }
    })
}

pub(super) fn reverse_sequence(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let (batch_axis, time_axis) = (call.int("batch_axis", 1), call.int("time_axis", 0));
    require!(
        matches!((batch_axis, time_axis), (0, 1) | (1, 0)),
        "the batch and time axes must be 0 and 1"
    );
    require!(x.rank() >= 2, "the input must have a batch and a time axis");
    let (batch_axis, time_axis) = (batch_axis as usize, time_axis as usize);
    call.expect_shape(1, &[x.shape()[batch_axis]])?;
    let lengths = shape::sizes("a length", &call.input(1)?.integers()?)?;
    require!(
        lengths.iter().all(|&length| length <= x.shape()[time_axis]),
        "a sequence is longer than the time axis"
    );
    call.rearrange(x, x.shape(), |index| {
        let length = lengths[index[batch_axis]];
        let source = |(axis, &i): (usize, &usize)| {
            if axis == time_axis && i < length { length - 1 - i } else { i }
        };
        flatten(index.iter().enumerate().map(source), x.shape())
    })
}
