//! Ops that read or change a tensor's shape and keep all of its elements.

use itertools::Itertools;
use tensorproof_ir::{DType, Tensor, require, unsupported};

use crate::Result;
use crate::call::Call;
use crate::shape::{self, volume};
use crate::value::Value;

pub(super) fn shape(call: &Call) -> Result<Value> {
    let shape = call.input(0)?.shape();
    let rank = shape.len() as i64;
    let clamped = |axis: i64| if axis < 0 { axis + rank } else { axis }.clamp(0, rank) as usize;
    let (start, end) = (clamped(call.int("start", 0)), clamped(call.int("end", rank)));
    let sizes = shape.get(start..end).unwrap_or_default();
    Ok(Tensor::vector(sizes.iter().map(|&size| size as i64).collect_vec()).into())
}

pub(super) fn size(call: &Call) -> Result<Value> {
    Ok(Tensor::scalar(call.input(0)?.count() as i64).into())
}

pub(super) fn reshape(call: &Call) -> Result<Value> {
    let (x, wanted) = (call.input(0)?, call.required_list("shape", 1)?);
    let copies_zeros = !call.flag("allowzero", false);
    let size = |(axis, &size): (usize, &i64)| match size {
        -1 => Ok(1),
        0 if copies_zeros => Ok(x.shape()[shape::axis(axis as i64, x.rank())?]),
        _ => shape::size("a size", size),
    };
    let mut shape: Vec<usize> = wanted.iter().enumerate().map(size).try_collect()?;
    let inferred = wanted.iter().positions(|&size| size == -1).collect_vec();
    require!(inferred.len() <= 1, "the shape {wanted:?} has more than one -1");
    let known = shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
    if let Some(&axis) = inferred.first() {
        require!(known > 0, "the -1 in {wanted:?} could be any size");
        shape[axis] = x.count() / known;
    }
    let count = inferred.first().map_or(known, |&axis| known * shape[axis]);
    require!(count == x.count(), "{} cannot be reshaped to {wanted:?}", x.ty());
    x.reshape(&shape)
}

pub(super) fn flatten(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let axis = if call.int("axis", 1) == x.rank() as i64 { x.rank() } else { call.axis(1)? };
    let (outer, inner) = x.shape().split_at(axis);
    x.reshape(&[volume(outer), volume(inner)])
}

pub(super) fn squeeze(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let axes = match call.list("axes", 1)? {
        Some(axes) => shape::axes(&axes, x.rank())?,
        None => x.shape().iter().positions(|&size| size == 1).collect(),
    };
    if axes.is_empty() && x.shape().contains(&1) {
        call.open_shape("the list of axes is given but empty")?;
    }
    let are_single = axes.iter().all(|&axis| x.shape()[axis] == 1);
    require!(are_single, "not all of the axes {axes:?} have size 1");
    x.reshape(&shape::reduced_shape(x.shape(), &axes, false))
}

pub(super) fn unsqueeze(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    // Exporters give a single axis as a scalar.
    let given = call.optional(1).map_or_else(|| call.required_list("axes", 1), Value::integers)?;
    let mut shape = vec![1; x.rank() + given.len()];
    call.budget.reserve(&shape)?;
    let added = shape::axes(&given, shape.len())?;
    let kept = (0..shape.len()).filter(|axis| !added.contains(axis));
    kept.zip(x.shape()).for_each(|(axis, &size)| shape[axis] = size);
    x.reshape(&shape)
}

pub(super) fn transpose(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let order = match call.node.ints("perm") {
        Some(order) => shape::sizes("an axis in 'perm'", order)?,
        None => (0..x.rank()).rev().collect(),
    };
    let permutes = order.iter().copied().sorted().eq(0..x.rank());
    require!(permutes, "{order:?} does not permute {} axes", x.rank());
    call.transpose(x, &order)
}

/// Whether the channel comes before the place in the block, as in mode `CRD`.
fn is_channel_first(call: &Call) -> Result<bool> {
    call.choice("mode", &[("DCR", false), ("CRD", true)])
}

pub(super) fn depth_to_space(call: &Call) -> Result<Value> {
    let ([n, depth, h, w], b) = (call.dimensions(0)?, call.positive("blocksize")?);
    let divides = depth.is_multiple_of(b.saturating_mul(b));
    require!(divides, "{depth} channels do not fill blocks of {b} by {b}");
    let c = depth / b / b;
    let (shape, order) = match is_channel_first(call)? {
        false => ([n, b, b, c, h, w], [0, 3, 4, 1, 5, 2]),
        true => ([n, c, b, b, h, w], [0, 1, 4, 2, 5, 3]),
    };
    call.transpose(&call.input(0)?.reshape(&shape)?, &order)?.reshape(&[n, c, h * b, w * b])
}

pub(super) fn space_to_depth(call: &Call) -> Result<Value> {
    let ([n, c, h, w], b) = (call.dimensions(0)?, call.positive("blocksize")?);
    let divides = h.is_multiple_of(b) && w.is_multiple_of(b);
    require!(divides, "{h} by {w} does not divide into blocks of {b}");
    let order = if is_channel_first(call)? { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    let blocks = call.input(0)?.reshape(&[n, c, h / b, b, w / b, b])?;
    call.transpose(&blocks, &order)?.reshape(&[n, c * b * b, h / b, w / b])
}

pub(super) fn dropout(call: &Call) -> Result<Vec<Value>> {
    let is_training = call.optional(2).is_some() && call.integer(2)? != 0;
    if is_training && call.scalar(1)?.is_none_or(|ratio| ratio.bounds().only() != Some(0.0)) {
        return Err(unsupported!("random dropout"));
    }
    let x = call.input(0)?;
    let m = call.math.of(if call.opset < 10 { x.dtype() } else { DType::Bool });
    let mask = Value::new(m.dtype, x.shape(), vec![m.one(); x.count()])?;
    // Until opset 12 the mask is defined only for training.
    Ok(vec![x.clone(), call.open_if(call.opset < 12, mask)?])
}
