//! Grids, and sampling at their points.

use tensorproof_ir::{DType, Op};

use super::data::{DISTINCT, SUMMABLE};
use crate::generate::draft::Fill::*;
use crate::generate::draft::{Generated, Role, Value, ensure, signed, volume};

pub(super) fn affine_grid(op: Op, theta: Value) -> Generated {
    let (g, rank) = (theta.draft, theta.draft.pick(&[2, 2, 3]));
    let shape = theta.prefer(SUMMABLE).shape_or(|| vec![g.size(1..=3), rank, rank + 1])?;
    let [batch, rank @ (2 | 3), columns] = shape[..] else { return None };
    ensure(columns == rank + 1)?;
    let (mut size, is_aligned) = (g.image(rank), g.chance(50));
    size[0] = batch;
    // Where the one element of an axis lies between its two corners is not specified.
    size[2..].iter_mut().for_each(|length| *length = (*length).max(1 + usize::from(is_aligned)));
    let node = g.node(op, [theta]).list("size", signed(&size));
    Some(node.or_default("align_corners", is_aligned, false).output())
}

pub(super) fn grid_sample(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let [linear, cubic] = if g.opset < 20 { ["bilinear", "bicubic"] } else { ["linear", "cubic"] };
    let mode =
        g.pick(&["nearest", linear, linear, cubic][..if x.dtype().is_float() { 4 } else { 1 }]);
    x.prefer(if mode == "nearest" { DISTINCT } else { SUMMABLE });
    // The first version is for two spatial axes alone.
    let rank = if g.opset < 20 { 2 } else { g.pick(&[1, 2, 2, 2, 2, 3]) };
    let shape = x.shape_or(|| g.image(rank))?;
    ensure(shape.len() == rank + 2 && !shape[1..].contains(&0))?;
    let mut points = [&shape[..1], &g.image(rank)[2..], &[rank]].concat();
    if volume(&points) * shape[1] > 2000 {
        points[1..=rank].fill(2);
    }
    let dtype = match x.dtype() {
        _ if g.chance(15) => g.operand_dtype(op, 1)?,
        dtype if dtype.is_float() => dtype,
        _ => DType::F32,
    };
    // Quarters fall on elements, edges and ties, and far enough out to be mirrored many times.
    let fill = g.pick(&[Within(-1.0, 1.0), Within(-1.3, 1.3), Within(-4.0, 4.0), Dyadic]);
    let node = g.node(op, [x, g.leaf(Role::Peer, dtype, &points, fill)]);
    let padding = g.pick(&["zeros", "border", "reflection"]);
    let node = node.or_default("mode", mode, linear).or_default("padding_mode", padding, "zeros");
    Some(node.flag("align_corners").output())
}
