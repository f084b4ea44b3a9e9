//! Conversions between element types.

use tensorproof_ir::{DType, Op};

use crate::generate::draft::Fill::*;
use crate::generate::draft::{Generated, Role, Value, ensure};

pub(super) fn cast(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let dtypes = &g.schema(op)?.outputs[0].dtypes;
    // Casts are where the rare types are met, so they come up more often here.
    let share = |&dtype: &DType| match dtype {
        _ if dtype == x.dtype() => (1, dtype),
        DType::F32 | DType::F16 | DType::I32 | DType::I64 => (10, dtype),
        DType::Bool | DType::F64 | DType::I8 | DType::U8 => (5, dtype),
        _ if dtype.is_packed() => (1, dtype),
        _ => (2, dtype),
    };
    let to = g.weighted(&dtypes.iter().map(share).collect::<Vec<_>>());
    // Most values of a wider type are out of range, and their conversion is undefined.
    let is_hazardous = x.dtype().is_float() && to.is_integer() || to == DType::F8E8M0;
    let is_tame = x.fill() == Dyadic && (to.is_signed_integer() && !to.is_packed());
    ensure(x.is_blank() || is_tame || !is_hazardous)?;
    ensure(to != DType::F8E8M0 || x.dtype().is_float())?;
    x.prefer(&[(1, BoundFor(to))]).shape_or(|| match g.chance(60) && !g.is_long() {
        true => vec![g.size(40..=200)],
        false => g.shape(g.size(0..=4)),
    })?;

    let mut node = match op {
        Op::Cast => g.node(op, [x]).with("to", to),
        _ => g.node(op, [x, g.leaf(Role::Peer, to, &vec![g.size(0..=2); g.size(0..=2)], Dyadic)]),
    };
    if to == DType::F8E8M0 {
        node = node.maybe("round_mode", g.pick(&["up", "down", "nearest"]));
    }
    if to.is_float() && to.bits() == 8 || g.chance(10) {
        node = node.flag("saturate");
    }
    Some(node.giving(to).output())
}

pub(super) fn bit_cast(op: Op, x: Value) -> Generated {
    let g = x.draft;
    // Only 0 and 1 are bools.
    let fits =
        |to: &DType| to.bits() == x.dtype().bits() && (*to != DType::Bool || *to == x.dtype());
    let to =
        g.pick(&g.schema(op)?.outputs[0].dtypes.iter().copied().filter(fits).collect::<Vec<_>>());
    Some(g.node(op, [x.prefer(&[(1, Bits)])]).with("to", to).giving(to).output())
}
