//! Ops that write at indices.

use itertools::Itertools;
use tensorproof_ir::{DType, require};

use super::indexing::{element_positions, slice_positions};
use crate::Result;
use crate::call::Call;
use crate::number::{Extreme, Int, Math, Scalar};
use crate::shape::{self, flatten, map_indices};
use crate::value::Value;

/// `data` with each element that has updates replaced by `f` of itself and of them, in order.
fn update(
    data: &Value,
    targets: &[usize],
    updates: &Value,
    f: impl Fn(&[Scalar]) -> Scalar,
) -> Result<Value> {
    let mut scalars = data.iter().collect_vec();
    let order = (0..targets.len()).sorted_by_key(|&i| targets[i]).collect_vec();
    for writes in order.chunk_by(|&a, &b| targets[a] == targets[b]) {
        let target = &mut scalars[targets[writes[0]]];
        let written = writes.iter().map(|&i| updates.get(i));
        *target = f(&[*target].into_iter().chain(written).collect_vec());
    }
    Value::new(data.dtype(), data.shape(), scalars)
}

/// `data` with `updates` written at `targets`. Of several writes to one place, any may come last.
pub(super) fn overwrite(
    call: &Call,
    data: &Value,
    targets: &[usize],
    updates: &Value,
) -> Result<Value> {
    update(data, targets, updates, |x| {
        let (last, earlier) = (x[x.len() - 1], &x[1..x.len() - 1]);
        earlier.iter().fold(last, |any, &earlier| call.math.either(any, earlier))
    })
}

/// A mean of integers rounds down.
fn mean(m: &Math, x: &[Scalar]) -> Scalar {
    if m.is_float() {
        return m.mean(x);
    }
    let (lo, hi) = x.iter().fold((0, 0), |(lo, hi), x| (lo + x.int().lo, hi + x.int().hi));
    Int::range(i128::div_euclid(lo, x.len() as i128), i128::div_euclid(hi, x.len() as i128)).into()
}

fn scatter(call: &Call, targets: &[usize]) -> Result<Value> {
    type Reduction = fn(&Math, &[Scalar]) -> Scalar;
    let (m, data, updates) = (&call.math, call.input(0)?, call.input(2)?);
    let options: [(&str, Option<Reduction>); 6] = [
        ("none", None),
        ("add", Some(|m, x| m.sum(x))),
        ("mul", Some(|m, x| m.product(x))),
        ("max", Some(|m, x| m.extreme(Extreme::Max, x))),
        ("min", Some(|m, x| m.extreme(Extreme::Min, x))),
        ("mean", Some(mean)),
    ];
    // Later opsets added the options in this order.
    let known = match call.opset {
        ..18 => 3,
        29.. if m.dtype != DType::Bool => 6,
        _ => 5,
    };
    let Some(reduction) = call.choice("reduction", &options[..known])? else {
        return overwrite(call, data, targets, updates);
    };
    update(data, targets, updates, |x| {
        m.store(reduction(m, &x.iter().map(|&x| m.read(x)).collect_vec()))
    })
}

pub(super) fn scatter_elements(call: &Call) -> Result<Value> {
    call.expect_shape(2, call.input(1)?.shape())?;
    scatter(call, &element_positions(call)?)
}

pub(super) fn scatter_nd(call: &Call) -> Result<Value> {
    let (shape, targets) = slice_positions(call, 0)?;
    call.expect_shape(2, &shape)?;
    scatter(call, &targets)
}

pub(super) fn tensor_scatter(call: &Call) -> Result<Value> {
    let (cache, updates, axis) = (call.input(0)?, call.input(1)?, call.axis(-2)?);
    let is_circular = call.choice("mode", &[("linear", false), ("circular", true)])?;
    require!(axis > 0, "the sequence axis cannot be the batch axis");
    let (mut shape, capacity) = (cache.shape().to_vec(), cache.shape()[axis]);
    shape[axis] = updates.shape().get(axis).map_or(0, |&length| length.min(capacity));
    call.expect_shape(1, &shape)?;
    call.expect_shape(2, &shape[..1])?;
    let mut starts = call.list("write_indices", 2)?.unwrap_or(vec![0; shape[0]]);
    if is_circular {
        starts.iter_mut().for_each(|start| *start = start.rem_euclid(capacity.max(1) as i64));
    }
    let starts = shape::sizes("a write index", &starts)?;
    let fits = |&start: &usize| is_circular || start <= capacity - shape[axis];
    require!(starts.iter().all(fits), "an update runs past the end of the cache");
    let targets = map_indices(&shape, |index| {
        let target = |(along, &i): (usize, &usize)| {
            if along == axis { (starts[index[0]] + i) % capacity } else { i }
        };
        flatten(index.iter().enumerate().map(target), cache.shape())
    });
    overwrite(call, cache, &targets, updates)
}
