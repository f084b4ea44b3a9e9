//! Ops on tensors of bytes, with a scale for each tensor or column.

use tensorproof_ir::{DType, Op};

use super::dares;
use crate::generate::draft::Fill::*;
use crate::generate::draft::{Generated, Role, Value, volume};
use crate::generate::ops::quantize::{BYTES, OPERANDS, stored_dtype};

/// QuantizeLinear and DequantizeLinear.
pub(in crate::generate::ops) fn linear(op: Op, x: Value) -> Generated {
    let (g, quantizes) = (x.draft, op == Op::MsQuantizeLinear);
    let fills: &[_] =
        if quantizes { &[(3, Quarters), (1, Smooth), (1, Large)] } else { &[(1, Bits)] };
    let (shape, results) = (x.prefer(fills).occupied(0..=4)?, &g.schema(op)?.outputs[0].dtypes);
    let (real, stored) = match quantizes {
        true => (x.dtype(), stored_dtype(g, results)),
        false => (g.dtype(results), x.dtype()),
    };
    let axis = (g.chance(50) && !shape.is_empty()).then(|| g.below(shape.len()));
    let each = Vec::from_iter(axis.map(|axis| shape[axis]));
    let scale = g.leaf(Role::Parameter, real, &each, g.pick(&[PowersOfTwo, Within(0.05, 2.0)]));
    let is_implied = stored == DType::I32 || g.chance(25) && (stored == DType::U8 || !quantizes);
    let zero =
        (!is_implied).then(|| g.leaf(Role::Parameter, stored, &each, g.pick(&[Bits, Dyadic])));
    let node = g.node(op, [x, scale]).input(zero).giving(stored);
    Some(node.given("axis", axis.map(|axis| g.spell_axis(axis, shape.len()))).output())
}

/// MatMulIntegerToFloat and DynamicQuantizeMatMul.
pub(in crate::generate::ops) fn matmul(op: Op, x: Value) -> Generated {
    let (g, is_dynamic) = (x.draft, op == Op::DynamicQuantizeMatMul);
    let shape = x
        .prefer(if is_dynamic { &[(3, Smooth), (1, Quarters), (1, Negative)] } else { OPERANDS })
        .occupied(1..=4)?;
    let (columns, stored) = (g.extent(volume(&shape)), g.pick(&BYTES));
    let batch =
        if g.chance(20) { g.narrower(&shape[..shape.len().saturating_sub(2)]) } else { vec![] };
    let weights = [&batch[..], &[shape[shape.len() - 1], columns]].concat();
    let weights = g.leaf(Role::Weight, stored, &weights, g.weighted(OPERANDS));
    let real = if is_dynamic { DType::F32 } else { g.dtype(&[DType::F32, DType::F16]) };
    let (each, fill) = (
        Vec::from_iter(g.sometimes(45, || columns).filter(|_| batch.is_empty() || dares(g))),
        g.pick(&[PowersOfTwo, Within(0.01, 0.1)]),
    );
    let scale = |shape: &[usize]| g.leaf(Role::Parameter, real, shape, fill);
    let zero = |dtype, shape: &[usize]| {
        g.sometimes(65, || g.leaf(Role::Parameter, dtype, shape, g.pick(&[Bits, Dyadic])))
    };
    let node = match is_dynamic {
        true => g.node(op, [x, weights, scale(&each)]),
        false => g.node(op, [x, weights, scale(&[]), scale(&each)]).input(zero(x.dtype(), &[])),
    };
    let bias = g.sometimes(50, || g.leaf(Role::Weight, real, &[columns], Dyadic));
    Some(node.input(zero(stored, &each)).input(bias).output())
}
