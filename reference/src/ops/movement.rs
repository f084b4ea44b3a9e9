//! Ops that cut, join and repeat. Each says where every element of its result comes from.

use itertools::{Itertools, izip};
use tensorproof_ir::require;

use crate::Result;
use crate::call::Call;
use crate::shape::{self, broadcast_shape, flatten, volume, with_rank};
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
    let (outer, inner) = (volume(&shape[..axis]), volume(&shape[axis + 1..]));
    let mut positions = Vec::with_capacity(volume(&shape));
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
    let length = x.shape()[axis];
    let sizes = split_sizes(call, length, count)?;
    let total = sizes.iter().fold(0, |total: usize, &size| total.saturating_add(size));
    let fits = sizes.len() == count && total == length;
    require!(fits, "{sizes:?} does not split {length} into {count} parts");
    let mut indices = 0..length;
    let part = |&size| select(call, x, axis, &indices.by_ref().take(size).collect_vec());
    sizes.iter().map(part).collect()
}

/// The sizes that are given, or else equal ones, of which from opset 18 the last may be smaller.
fn split_sizes(call: &Call, length: usize, count: usize) -> Result<Vec<usize>> {
    let (given, stated_count) = (call.list("split", 1)?, call.node.int("num_outputs"));
    let counts_agree = count > 0 && stated_count.is_none_or(|n| n == count as i64);
    require!(counts_agree, "'num_outputs' is not the number of outputs");
    let has_one = call.opset < 18 || given.is_some() != stated_count.is_some();
    require!(has_one, "exactly one of 'split' and 'num_outputs' must be given");
    if let Some(sizes) = given {
        return shape::sizes("a size", &sizes);
    }
    let divides = call.opset >= 18 || length.is_multiple_of(count);
    require!(divides, "{length} does not split into {count} equal parts");
    let most = length.div_ceil(count);
    let size = |i| if i + 1 < count { most } else { length.saturating_sub(i * most) };
    Ok((0..count).map(size).collect())
}

pub(super) fn slice(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let (starts, ends) = (call.required_list("starts", 1)?, call.required_list("ends", 2)?);
    let axes = call.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = call.list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    let lengths = [&starts, &ends, &axes, &steps].map(Vec::len);
    require!(lengths.iter().all_equal(), "the lists differ in length");
    let (mut shape, mut walks) = (x.shape().to_vec(), vec![(0, 1); x.rank()]);
    for (axis, start, end, step) in izip!(shape::axes(&axes, x.rank())?, starts, ends, steps) {
        require!(step != 0, "a step is zero");
        let (size, step) = (shape[axis] as i128, i128::from(step));
        let [start, end] = [start, end].map(|at| i128::from(at) + if at < 0 { size } else { 0 });
        if step < 0 && start < 0 && end < 0 && size > 0 {
            call.open_shape("a backward slice starts before the first element")?;
        }
        let (start, end) = match step > 0 {
            true => (start.clamp(0, size), end.clamp(0, size)),
            false => (start.max(0).min(size - 1), end.clamp(-1, size - 1)),
        };
        let distance = (end - start) * step.signum();
        shape[axis] = (distance.max(0) as u128).div_ceil(step.unsigned_abs()) as usize;
        walks[axis] = (start, step);
    }
    remap(call, x, None, &shape, |axis, i| {
        let (start, step) = walks[axis];
        Some((start + step * i as i128) as usize)
    })
}

pub(super) fn expand(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let shape = broadcast_shape([x.shape(), &call.sizes("shape", 1)?])?;
    let x = x.reshape(&with_rank(x.shape(), shape.len()))?;
    remap(call, &x, None, &shape, |axis, i| Some(i % x.shape()[axis]))
}

pub(super) fn tile(call: &Call) -> Result<Value> {
    let (x, repeats) = (call.input(0)?, call.sizes("repeats", 1)?);
    require!(repeats.len() == x.rank(), "'repeats' must have {} entries", x.rank());
    let shape = izip!(x.shape(), repeats).map(|(size, n)| size.saturating_mul(n)).collect_vec();
    remap(call, x, None, &shape, |axis, i| Some(i % x.shape()[axis]))
}

pub(super) fn trilu(call: &Call) -> Result<Value> {
    let (x, is_upper) = (call.input(0)?, call.flag("upper", true));
    require!(x.rank() >= 2, "the input must hold matrices");
    let k = if call.optional(1).is_some() { call.integer(1)? } else { 0 };
    let with_zero = Value::join(x.dtype(), &[x, &Value::zero(x.dtype())?])?;
    call.rearrange(&with_zero, x.shape(), |index| {
        let diagonal = index[x.rank() - 1] as i64 - index[x.rank() - 2] as i64;
        let is_kept = if is_upper { diagonal >= k } else { diagonal <= k };
        if is_kept { flatten(index, x.shape()) } else { x.count() }
    })
}

pub(super) fn reverse_sequence(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let (batch_axis, time_axis) = (call.int("batch_axis", 1), call.int("time_axis", 0));
    let are_leading = matches!((batch_axis, time_axis), (0, 1) | (1, 0));
    require!(are_leading, "the batch and time axes must be 0 and 1");
    require!(x.rank() >= 2, "the input must have a batch and a time axis");
    let (batch_axis, time_axis) = (batch_axis as usize, time_axis as usize);
    call.expect_shape(1, &[x.shape()[batch_axis]])?;
    let lengths = shape::sizes("a length", &call.input(1)?.integers()?)?;
    let fits = lengths.iter().all(|&length| length <= x.shape()[time_axis]);
    require!(fits, "a sequence is longer than the time axis");
    call.rearrange(x, x.shape(), |index| {
        let length = lengths[index[batch_axis]];
        let source = |(axis, &i): (usize, &usize)| {
            if axis == time_axis && i < length { length - 1 - i } else { i }
        };
        flatten(index.iter().enumerate().map(source), x.shape())
    })
}
