//! Ops that make a tensor from a pattern.

use std::f64::consts::TAU;

use tensorproof_ir::{DType, Op, require};

use super::call::{Call, known_size, scalar_of, shape_of};
use crate::build::formula::{cast, equal, less_or_equal, select, unary};
use crate::build::{Builder, Built, Formula};
use crate::program::{Map, Move, Size, Unary, Value, View};

pub(super) fn constant_of_shape(b: &mut Builder, call: &Call) -> Built {
    let shape = call.shape(b, "the shape", 0)?;
    let Some(value) = call.tensor("value") else { return b.full(DType::F32, &shape, 0.0) };
    require!(value.count() == 1, "'value' must have one element, not be {}", value.ty());
    let value = b.constant(value.clone());
    let value = b.reshape(value, &[])?;
    b.broadcast(value, &shape)
}

pub(super) fn range(b: &mut Builder, call: &Call) -> Built {
    let [start, limit, delta] = call.required();
    let bounds = [
        scalar_of(b, start, "start")?,
        scalar_of(b, limit, "limit")?,
        scalar_of(b, delta, "delta")?,
    ];
    let dtype = match b.dtype(start) {
        DType::F16 | DType::BF16 if call.precision("stash_type")? == Some(DType::F64) => DType::F64,
        DType::F16 | DType::BF16 => DType::F32,
        dtype => dtype,
    };
    let len = if dtype.is_float() { real_steps(b, bounds)? } else { integer_steps(b, bounds)? };
    let [start, _, delta] = bounds.map(|bound| cast(bound, dtype));
    let steps = b.iota(len)?;
    call.finish(b, cast(steps, dtype) * delta + start)
}

fn real_steps(b: &mut Builder, bounds: [Value; 3]) -> Built<Size> {
    let [start, limit, delta] = bounds;
    // Exporters count up to a size in floats too, and `f32` holds such a size exactly.
    if let Some((Map::Cast(_), size)) = b.mapped(limit)
        && let Some(&[size]) = b.symbolic_list(size)
        && b.dtype(limit).bits() >= 32
        && size.clamp(0, 1 << f32::MANTISSA_DIGITS) == size
        && [b.uniform(start)?, b.uniform(delta)?] == [Some(0.0), Some(1.0)]
    {
        return Ok(size);
    }
    let [start, limit, delta] =
        [b.known_reals(start)?[0], b.known_reals(limit)?[0], b.known_reals(delta)?[0]];
    let steps = ((limit - start) / delta).ceil();
    require!(delta != 0.0 && !steps.is_nan(), "cannot go from {start} to {limit} by {delta}");
    Ok((steps as usize).into())
}

fn integer_steps(b: &mut Builder, bounds: [Value; 3]) -> Built<Size> {
    let mut known = |bound| b.known_sizes(bound).map(|sizes| sizes[0]);
    let [start, limit, delta] = [known(bounds[0])?, known(bounds[1])?, known(bounds[2])?];
    if delta == 1 {
        return Ok((limit - start).max(0));
    }
    // Longer steps can cover a distance that no size holds.
    let [start, limit, delta] = [start, limit, delta].map(|it| i128::from(it.concrete_signed()));
    require!(delta != 0, "cannot go from {start} to {limit} by 0");
    let distance = ((limit - start) * delta.signum()).max(0) as u128;
    Ok((distance.div_ceil(delta.unsigned_abs()) as usize).into())
}

/// HannWindow, HammingWindow and BlackmanWindow.
pub(super) fn cosine_window(b: &mut Builder, call: &Call) -> Built {
    let size = known_size(b, call.input(0), "the size")?;
    let (size, dtype) = (shape_of(&[size])?[0], call.dtype("output_datatype")?);
    let dtype = dtype.unwrap_or(DType::F32);
    let period = if call.flag("periodic").unwrap_or(true) { size } else { (size - 1).max(0) };
    if period == 0 {
        return b.full(dtype, &[size], 1.0);
    }
    let [level, first, second] = match call.op {
        Op::HannWindow => [0.5, 0.5, 0.0],
        Op::BlackmanWindow => [0.42, 0.5, 0.08],
        _ if call.opset >= 29 => [call.real("alpha", 0.54), call.real("beta", 0.46), 0.0],
        _ => [25.0 / 46.0, 21.0 / 46.0, 0.0],
    };
    let steps = b.iota(size)?;
    let cos = b.compute(unary(Unary::Cos, cast(steps, DType::F64) * TAU / period))?;
    b.compute(cast(level - first * cos + second * (2.0 * cos * cos - 1.0), dtype))
}

pub(super) fn eye_like(b: &mut Builder, call: &Call) -> Built {
    let x = call.input(0);
    let (sizes, dtype) = (b.sizes(x, "the input")?, call.dtype("dtype")?.unwrap_or(b.dtype(x)));
    by_diagonal(b, sizes, |diagonal| cast(equal(diagonal, call.int("k").unwrap_or(0)), dtype))
}

pub(super) fn trilu(b: &mut Builder, call: &Call) -> Built {
    let x = call.input(0);
    let shape = b.dims(x);
    require!(shape.len() >= 2, "the input must hold matrices, not have shape {shape:?}");
    let k = match call.optional(1) {
        Some(k) => scalar_of(b, k, "k")?,
        None => b.scalar(DType::I64, 0.0)?,
    };
    let is_upper = call.flag("upper").unwrap_or(true);
    let kept = by_diagonal(b, [shape[shape.len() - 2], shape[shape.len() - 1]], |diagonal| {
        if is_upper { less_or_equal(k, diagonal) } else { less_or_equal(diagonal, k) }
    })?;
    b.compute(select(kept, x, 0.0))
}

/// A matrix whose elements depend only on their column less their row. Each diagonal is computed
/// and stored once. `element` may broadcast the vector of diagonals to more, leading, axes.
pub(super) fn by_diagonal(
    b: &mut Builder,
    [rows, columns]: [Size; 2],
    element: impl FnOnce(Value) -> Formula,
) -> Built {
    let positions = b.iota(rows + columns)?;
    let diagonals = b.compute(positions - rows)?;
    let diagonals = b.compute(element(diagonals))?;
    let (mut shape, last) = (b.dims(diagonals), b.rank(diagonals) - 1);
    shape[last] = rows;
    shape.push(columns);
    let mut view = View::identity(last + 1);
    (view.start[last], view.moves[last].step) = (rows, -1);
    view.moves.push(Move::along(last + 1, last));
    b.view(diagonals, view, &shape)
}
