//! Ops that report a tensor's shape or give its elements another.

use itertools::Itertools;
use strum::EnumString;
use tensorproof_ir::{DType, require};

use super::call::{Call, axes_of, axis_of, check_rank, shape_of};
use crate::build::{Builder, Built, broadcast_shapes};
use crate::program::Size;

pub(super) fn shape(b: &mut Builder, call: &Call) -> Built {
    let shape = b.dims(call.input(0));
    let rank = shape.len() as i64;
    let [start, end] = [("start", 0), ("end", rank)].map(|(name, default)| {
        let axis = call.int(name).unwrap_or(default);
        (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize
    });
    let sizes = &shape[start..end.max(start)];
    Ok(b.list_of(DType::I64, &[sizes.len().into()], sizes))
}

pub(super) fn size(b: &mut Builder, call: &Call) -> Built {
    Ok(b.list_of(DType::I64, &[], &[b.count(call.input(0))]))
}

pub(super) fn reshape(b: &mut Builder, call: &Call) -> Built {
    let (x, asked) = (call.input(0), call.required_sizes(b, "shape", 1)?);
    check_rank(asked.len())?;
    let (from, mut sizes) = (b.dims(x), asked.clone());
    if !call.is_set("allowzero") {
        for axis in asked.iter().positions(|&size| size == 0) {
            require!(axis < from.len(), "{asked:?} copies an axis that {from:?} lacks");
            sizes[axis] = from[axis];
        }
    }
    if let Some(free) = sizes.iter().position(|&size| size == -1) {
        sizes[free] = Size::ONE;
        let others: Size = shape_of(&sizes)?.iter().product();
        let divides = others > 0 && b.count(x).is_multiple_of(others);
        require!(divides, "cannot reshape {from:?} to {asked:?}");
        sizes[free] = b.count(x) / others;
    }
    b.reshape(x, &shape_of(&sizes)?)
}

pub(super) fn flatten(b: &mut Builder, call: &Call) -> Built {
    let x = call.input(0);
    let (shape, axis) = (b.dims(x), call.int("axis").unwrap_or(1));
    let axis = if axis == shape.len() as i64 { shape.len() } else { axis_of(axis, shape.len())? };
    b.reshape(x, &[shape[..axis].iter().product(), shape[axis..].iter().product()])
}

pub(super) fn squeeze(b: &mut Builder, call: &Call) -> Built {
    let x = call.input(0);
    let shape = b.dims(x);
    let axes = match call.list(b, "axes", 1)? {
        Some(axes) => axes_of(&axes, shape.len())?,
        None => shape.iter().positions(|&size| size == 1).collect(),
    };
    require!(axes.iter().all(|&axis| shape[axis] == 1), "cannot squeeze {axes:?} of {shape:?}");
    b.squeeze(x, &axes)
}

pub(super) fn unsqueeze(b: &mut Builder, call: &Call) -> Built {
    let x = call.input(0);
    // Exporters sometimes give a single axis as a scalar.
    let axes = match call.optional(1) {
        Some(axis) if b.rank(axis) == 0 => b.known_integers(axis)?,
        _ => call.list(b, "axes", 1)?.unwrap_or_default(),
    };
    let mut shape = b.dims(x);
    check_rank(shape.len() + axes.len())?;
    for axis in axes_of(&axes, shape.len() + axes.len())?.into_iter().sorted() {
        shape.insert(axis, Size::ONE);
    }
    b.reshape(x, &shape)
}

pub(super) fn transpose(b: &mut Builder, call: &Call) -> Built {
    let x = call.input(0);
    let order = match call.ints("perm") {
        Some(order) => {
            require!(order.iter().all(|&axis| axis >= 0), "'perm' {order:?} has a negative axis");
            axes_of(order, b.rank(x))?
        }
        None => (0..b.rank(x)).rev().collect(),
    };
    b.transpose(x, &order)
}

pub(super) fn expand(b: &mut Builder, call: &Call) -> Built {
    let (x, asked) = (call.input(0), call.shape(b, "shape", 1)?);
    b.broadcast(x, &broadcast_shapes([b.shape(x), &asked])?)
}

pub(super) fn tile(b: &mut Builder, call: &Call) -> Built {
    let (x, repeats) = (call.input(0), call.shape(b, "repeats", 1)?);
    b.tile(x, &repeats)
}

/// The order of the depth, a block's column and its row in the channels.
#[derive(Default, EnumString)]
#[strum(serialize_all = "UPPERCASE")]
enum BlockOrder {
    #[default]
    Dcr,
    Crd,
}

pub(super) fn depth_to_space(b: &mut Builder, call: &Call) -> Built {
    let (x, block) = (call.input(0), Size::from(call.positive("blocksize", None)?));
    let [batch, channels, height, width] = b.sizes(x, "the input")?;
    require!(
        channels.is_multiple_of(block * block),
        "{channels} channels fill no blocks of {block}"
    );
    let depth = channels / (block * block);
    let (parts, order) = match call.choice("mode")?.unwrap_or_default() {
        BlockOrder::Dcr => ([block, block, depth], [0, 3, 4, 1, 5, 2]),
        BlockOrder::Crd => ([depth, block, block], [0, 1, 4, 2, 5, 3]),
    };
    let x = b.regroup(x, 1..2, &parts)?;
    let x = b.transpose(x, &order)?;
    b.reshape(x, &[batch, depth, height * block, width * block])
}

pub(super) fn space_to_depth(b: &mut Builder, call: &Call) -> Built {
    let (x, block) = (call.input(0), Size::from(call.positive("blocksize", None)?));
    let [_, _, height, width] = b.sizes(x, "the input")?;
    require!(
        height.is_multiple_of(block) && width.is_multiple_of(block),
        "blocks of {block} do not tile {height} by {width}"
    );
    let order = match call.choice("mode")?.unwrap_or_default() {
        BlockOrder::Dcr => [0, 3, 5, 1, 2, 4],
        BlockOrder::Crd => [0, 1, 3, 5, 2, 4],
    };
    let x = b.regroup(x, 2..4, &[height / block, block, width / block, block])?;
    let x = b.transpose(x, &order)?;
    b.flatten(x, 1..4)
}
