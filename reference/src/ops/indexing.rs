//! Ops that read at indices, or find them.

use itertools::Itertools;
use tensorproof_ir::{DType, Tensor, require};

use super::movement::select;
use crate::Result;
use crate::call::Call;
use crate::number::Scalar;
use crate::shape::{self, flatten, map_indices, volume};
use crate::value::Value;

fn positions_along(indices: &Value, size: usize) -> Result<Vec<usize>> {
    indices.integers()?.into_iter().map(|index| shape::position("index", index, size)).collect()
}

pub(super) fn gather(call: &Call) -> Result<Value> {
    let (x, indices, axis) = (call.input(0)?, call.input(1)?, call.axis(0)?);
    let shape = [&x.shape()[..axis], indices.shape(), &x.shape()[axis + 1..]].concat();
    select(call, x, axis, &positions_along(indices, x.shape()[axis])?)?.reshape(&shape)
}

/// The position in the data that each element of the indices names, in GatherElements and
/// ScatterElements.
pub(super) fn element_positions(call: &Call) -> Result<Vec<usize>> {
    let (shape, indices, axis) = (call.input(0)?.shape(), call.input(1)?, call.axis(0)?);
    let mut sizes = indices.shape().iter().zip(shape).enumerate();
    let fits =
        indices.rank() == shape.len() && sizes.all(|(along, (a, b))| along == axis || a <= b);
    require!(fits, "the indices do not fit within the data");
    let chosen = positions_along(indices, shape[axis])?;
    Ok(map_indices(indices.shape(), |index| {
        let chosen = chosen[flatten(index, indices.shape())];
        let source = |(along, &i): (usize, &usize)| if along == axis { chosen } else { i };
        flatten(index.iter().enumerate().map(source), shape)
    }))
}

pub(super) fn gather_elements(call: &Call) -> Result<Value> {
    call.input(0)?.take(call.input(1)?.shape(), &element_positions(call)?)
}

/// The shape of the slices that the index tuples name together, in GatherND and ScatterND, and the
/// position in the data of each of their elements.
pub(super) fn slice_positions(call: &Call, batch_rank: usize) -> Result<(Vec<usize>, Vec<usize>)> {
    let (data, indices) = (call.input(0)?.shape(), call.input(1)?);
    let has_rank = batch_rank < data.len().min(indices.rank());
    require!(has_rank, "the data and the indices need a rank above {batch_rank}");
    let last = indices.rank() - 1;
    let (tuples, length) = (&indices.shape()[..last], indices.shape()[last]);
    require!(tuples[..batch_rank] == data[..batch_rank], "the batch dimensions differ");
    require!(batch_rank + length <= data.len(), "index tuples of {length} are too long");
    let (indexed, slice) = data[batch_rank..].split_at(length);
    let shape = [tuples, slice].concat();
    call.budget.reserve(&shape)?;
    let (per_batch, slice_size) = (volume(&tuples[batch_rank..]), volume(slice));
    let (coordinates, mut positions) = (indices.integers()?, Vec::new());
    for tuple in 0..volume(tuples) {
        let mut slice = tuple / per_batch;
        for (&index, &size) in coordinates[tuple * length..].iter().zip(indexed) {
            slice = slice * size + shape::position("index", index, size)?;
        }
        positions.extend(slice * slice_size..(slice + 1) * slice_size);
    }
    Ok((shape, positions))
}

pub(super) fn gather_nd(call: &Call) -> Result<Value> {
    require!(call.input(1)?.shape().last() != Some(&0), "the index tuples are empty");
    let (shape, positions) = slice_positions(call, call.size("batch_dims")?)?;
    call.input(0)?.take(&shape, &positions)
}

pub(super) fn compress(call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let (x, axis) = match call.node.int("axis") {
        Some(_) => (x.clone(), call.axis(0)?),
        None => (x.reshape(&[x.count()])?, 0),
    };
    let kept =
        call.required_list("condition", 1)?.iter().positions(|&keep| keep != 0).collect_vec();
    let fits = kept.iter().all(|&index| index < x.shape()[axis]);
    require!(fits, "the condition selects beyond the input");
    select(call, &x, axis, &kept)
}

pub(super) fn non_zero(call: &Call) -> Result<Value> {
    let (shape, truth) = (call.input(0)?.shape(), call.math.of(DType::Bool));
    if shape.is_empty() {
        call.open_shape("the input is a scalar")?;
    }
    let is_non_zero = call.map(DType::Bool, &|x| truth.cast(x))?.integers()?;
    let positions = is_non_zero.iter().positions(|&truth| truth != 0).collect_vec();
    let coordinates = (0..shape.len()).flat_map(|axis| {
        let stride = volume(&shape[axis + 1..]);
        positions.iter().map(move |position| (position / stride % shape[axis]) as i64)
    });
    call.budget.reserve(&[shape.len(), positions.len()])?;
    Ok(Tensor::new([shape.len(), positions.len()], coordinates.collect())?.into())
}

pub(super) fn one_hot(call: &Call) -> Result<Value> {
    let (indices, values, depth) = (call.operand(0)?, call.input(2)?, call.integer(1)?);
    require!(depth >= 1, "the depth must be positive, not {depth}");
    call.expect_shape(2, &[2])?;
    let axis = shape::axis(call.int("axis", -1), indices.ndim() + 1)?;
    let mut shape = indices.shape().to_vec();
    shape.insert(axis, depth as usize);
    let (m, off, on) = (call.math.of(DType::I64), values.get(0), values.get(1));
    let whole = |&x: &Scalar| if call.math.is_float() { m.cast(x) } else { x };
    let classes = indices.iter().map(whole).collect_vec();
    call.tabulate(values.dtype(), &shape, |index| {
        let others = index.iter().enumerate().filter(|(along, _)| *along != axis).map(|(_, &i)| i);
        let class = classes[flatten(others, indices.shape())];
        let is = |candidate: i64| class.equals(Scalar::integer(candidate));
        // Opset 11 made negative indices count from the back, as runtimes already had them.
        let from_back = || if call.opset >= 11 { on } else { m.either(off, on) };
        is(index[axis] as i64)
            .select(|| on, || is(index[axis] as i64 - depth).select(from_back, || off))
    })
}
