//! Ops that find the greatest or least elements.

use tensorproof_ir::require;

use super::call::{Call, known_size};
use crate::build::{Builder, Built};
use crate::program::{Rank, Size, Value};

/// ArgMax and ArgMin.
pub(super) fn arg(b: &mut Builder, call: &Call, rank: Rank) -> Built {
    let x = call.input(0);
    let axis = call.axis(b, x, 0)?;
    let position = if call.is_set("select_last_index") {
        let flipped = b.flip(x, axis)?;
        let from_end = b.top(flipped, rank, axis, Size::ONE)?;
        b.compute(-from_end + (b.shape(x)[axis] - 1))?
    } else {
        b.top(x, rank, axis, Size::ONE)?
    };
    if call.flag("keepdims").unwrap_or(true) { Ok(position) } else { b.squeeze(position, &[axis]) }
}

pub(super) fn top_k(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let x = call.input(0);
    let axis = call.axis(b, x, -1)?;
    let k = match call.int("k") {
        Some(k) => k.into(),
        None => known_size(b, call.input(1), "K")?,
    };
    require!(k >= 0, "K cannot be {k}");
    let rank = if call.flag("largest").unwrap_or(true) { Rank::Greatest } else { Rank::Least };
    let positions = b.top(x, rank, axis, k)?;
    Ok(vec![b.gather(x, axis, positions)?, positions])
}
