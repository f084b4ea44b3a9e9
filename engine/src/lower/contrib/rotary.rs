//! Rotary embedding by tables of angles and each token's position in them.

use tensorproof_ir::require;

use super::refuse_if;
use crate::build::{Builder, Built};
use crate::lower::attention::{join_heads, split_heads};
use crate::lower::call::{Call, bounded_size};
use crate::program::{Size, Value, shape};

pub(in crate::lower) fn embedding(b: &mut Builder, call: &Call) -> Built {
    refuse_if(call.real("scale", 1.0) != 1.0, "a 'scale' other than 1")?;
    refuse_if(call.is_set("is_packed_batching"), "'is_packed_batching'")?;
    let [mut x, mut positions, cos, sin] = call.required();
    let size = |name| bounded_size(name, call.int(name).unwrap_or(0).into(), 0);
    let (mut heads, asked) = (size("num_heads")?, size("rotary_embedding_dim")?);
    let widest = b.sizes::<2>(cos, "cos_cache")?[1] * 2;
    if let [_, _, hidden] = *b.shape(x) {
        if heads == 0 {
            require!(asked == 0, "'rotary_embedding_dim' needs 'num_heads'");
            let fits = hidden > 0 && hidden.is_multiple_of(widest);
            require!(fits, "a hidden size of {hidden} makes no heads of {widest}");
            heads = hidden / widest;
        }
        x = split_heads(b, x, heads)?;
    }
    let [batch, _, length, depth] = b.sizes(x, "an input that is not of rank 3")?;
    let rotated = if asked == 0 { depth } else { asked };
    require!(
        widest == rotated || widest == depth,
        "tables for {widest} elements fit neither {rotated} nor {depth}"
    );
    if b.is_single(positions) {
        let (first, steps) = (b.reshape(positions, &shape![1, 1])?, b.iota(length)?);
        positions = b.compute(first + steps)?;
    } else {
        b.require_shape(positions, "position_ids", &[batch, length])?;
    }
    let angles = angles(b, [cos, sin], positions, rotated)?;
    let y = rotate(b, x, angles, call.is_set("interleaved"))?;
    join_heads(b, call, y)
}

/// The cosines and sines that turn `rotated` elements at `[batch, length]` positions.
pub(super) fn angles(
    b: &mut Builder,
    tables: [Value; 2],
    positions: Value,
    rotated: Size,
) -> Built<[Value; 2]> {
    let [rows, width] = b.sizes(tables[0], "cos_cache")?;
    b.require_shape(tables[1], "sin_cache", &[rows, width])?;
    let fits = rotated.is_multiple_of(2) && rotated <= width * 2;
    require!(fits, "{width} angles cannot turn {rotated} elements in pairs");
    let positions = b.checked_indices(positions, rows)?;
    let mut found = |table: Value| {
        let angles = b.take(table, 0, positions)?;
        let angles = b.prefix(angles, 2, rotated / 2)?;
        let angles = b.unsqueeze(angles, 1)?;
        b.widen(angles)
    };
    Ok([found(tables[0])?, found(tables[1])?])
}

/// Turns `[batch, heads, length, head size]` by its [`angles`]. The result is wide.
pub(super) fn rotate(
    b: &mut Builder,
    x: Value,
    [cos, sin]: [Value; 2],
    interleaved: bool,
) -> Built {
    let ([batch, heads, length, depth], pairs) = (b.sizes(x, "a head")?, b.shape(cos)[3]);
    require!(pairs * 2 <= depth, "cannot rotate {pairs} pairs of a head's {depth} elements");
    let shape = [batch, heads, length, pairs];
    let (x, angles) = (b.widen(x)?, [b.broadcast(cos, &shape)?, b.broadcast(sin, &shape)?]);
    b.rotate(x, angles, interleaved)
}
