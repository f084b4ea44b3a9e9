//! Ops that make a tensor from little or nothing. Of `x` they take the type and perhaps the shape.

use tensorproof_ir::{DType, Op};

use crate::generate::draft::Fill::*;
use crate::generate::draft::{Generated, Value, signed};

pub(super) fn constant(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.ranked(0..=3)?);
    let node = g.node(op, []).giving(x.dtype());
    let node = match (x.dtype(), g.below(if g.opset >= 12 { 3 } else { 1 })) {
        (DType::F32, 1) => node.with("value_float", g.coefficient()),
        (DType::F32, 2) => node.with("value_floats", vec![g.coefficient(), -0.0]),
        (DType::I64, 1) => node.with("value_int", g.bits() as i64),
        (DType::I64, 2) => node.with("value_ints", vec![g.bits() as i64, -1]),
        (dtype, _) => node.with("value", g.tensor(dtype, &shape, Mixed)),
    };
    Some(node.output())
}

pub(super) fn constant_of_shape(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let value = (g.chance(80) || x.dtype() != DType::F32).then(|| g.tensor(x.dtype(), &[1], Mixed));
    let node =
        g.node(op, []).list("input", signed(&x.shape()?)).given("value", value).giving(x.dtype());
    Some(node.output())
}

pub(super) fn eye(op: Op, x: Value) -> Generated {
    let g = x.draft;
    x.ranked(2..=2)?;
    let dtypes = &g.schema(op)?.outputs[0].dtypes;
    let dtype = g.sometimes(40, || g.dtype(dtypes));
    let node = g.node(op, [x]).given("dtype", dtype).maybe("k", g.int(-4..=4));
    Some(node.giving(dtype.unwrap_or(x.dtype())).output())
}

pub(super) fn window(op: Op, x: Value) -> Generated {
    let (g, run) = (x.draft, x.draft.per_run());
    let dtype = g.sometimes(60, || g.float());
    let longest = if dtype == Some(DType::F16) { 16 } else { run.pick(&[9, 9, 70, 520]) };
    let node = g.node(op, [g.integers(x.dtype(), &[], &[run.int(2..=longest)])]);
    let node = node.maybe("periodic", g.chance(40)).maybe("alpha", 0.625).maybe("beta", 0.25);
    Some(node.given("output_datatype", dtype).giving(dtype.unwrap_or(DType::F32)).output())
}

pub(super) fn range(op: Op, x: Value) -> Generated {
    let (g, dtype, run) = (x.draft, x.dtype(), x.draft.per_run());
    let longest = if dtype.bits() == 16 { 8 } else { run.pick(&[8, 8, 70, 1100]) };
    let delta = run.pick(&[1, 1, 2, 3, 5, -1, -2, -3]);
    let start = run.int(-9..=9);
    // The limit falls on a step, between two, or behind the start.
    let limit = start + delta * run.int(-1..=longest) + run.int(-1..=1);
    // Floats are kept dyadic: otherwise the count is ambiguous near a whole quotient.
    let step = run.pick(&[1.0, 0.5, 0.25]);
    let offset = match dtype {
        DType::I64 => run.pick(&[0, 0, 1 << 24, 1 << 32, 1 << 53, -(1 << 60)]),
        DType::I32 => run.pick(&[0, 0, 1 << 24, -(1 << 30)]),
        _ => 0,
    };
    let scalar = |value: i64| match dtype.is_float() {
        true => x.scalar(value as f64 * step),
        false => g.integers(dtype, &[], &[value]),
    };
    Some(g.node(op, [start + offset, limit + offset, delta].map(scalar)).output())
}
