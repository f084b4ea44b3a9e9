//! Rewrites that miss one of their conditions.

use tensorproof_ir::DType::*;
use tensorproof_ir::Op::*;
use tensorproof_ir::Tensor;

use crate::runtime::{Quirk, map, values, when};

pub(super) const ALL: &[Quirk] = &[
    ("Relu moves in front of AveragePool", &[Relu], |c| {
        let pool = c.after(0, AveragePool)?;
        pool.on(0, c.on(0, pool.x(0)?.clone()).run()?).run()
    }),
    ("Conv and BatchNormalization fold with the default epsilon", &[BatchNormalization], |c| {
        c.after(0, Conv).and(c.constant(4))?;
        c.without("epsilon").run()
    }),
    ("a Mul folds into Conv's weights but not its bias", &[Mul], |c| {
        let conv = c.after(0, Conv).filter(|_| c.constant(1).is_some())?;
        let bare = conv.on(2, None).run()?;
        let bias = c.other(Sub, &[&conv.y, &bare]).run()?;
        c.other(Add, &[&c.on(0, bare).run()?, &bias]).run()
    }),
    ("Pad folds into Conv whatever its value", &[Conv], |c| {
        let pad = c.after(0, Pad).filter(|pad| pad.node.string("mode").is_none())?;
        c.on(0, pad.on(2, None).run()).run()
    }),
    ("a Pad of zeros folds into MaxPool", &[MaxPool], |c| {
        let pad = c.after(0, Pad).filter(|pad| pad.x(2).is_none() && pad.opset >= 11)?;
        let lowest = c.other(Cast, &[&Tensor::scalar(-6e4f32)]).with("to", c.y.dtype());
        c.on(0, pad.on(2, lowest.run()).run()).run()
    }),
    ("two Transposes compose in the wrong order", &[Transpose], |c| {
        let first = c.after(0, Transpose)?;
        first.on(0, c.on(0, first.x(0)?.clone()).run()).run()
    }),
    ("a Cast to f16 and back is removed", &[Cast], |c| {
        let first = c.after(0, Cast).filter(|first| first.y.dtype() == F16)?;
        first.x(0).filter(|x| x.dtype() == c.y.dtype()).cloned()
    }),
    ("Relu before Clip is dropped", &[Clip], |c| {
        c.constant(1)?;
        c.on(0, c.after(0, Relu)?.x(0)?.clone()).run()
    }),
    ("adding zeros is dropped although it broadcasts", &[Add], |c| {
        when(!c.is_output() && values(c.constant(1)?).iter().all(|&value| value == 0.0))?;
        c.x(0).cloned()
    }),
    ("a product with zero is zero", &[Mul], |c| {
        when(values(c.constant(1)?) == [0.0])?;
        Some(map(&c.y, |_, _| 0.0))
    }),
    ("common subexpressions ignore float attributes", &[LeakyRelu, Elu, HardSigmoid], |c| {
        let twin = c
            .before
            .iter()
            .find(|call| (call.node.op, &call.node.inputs) == (c.node.op, &c.node.inputs))?;
        Some(twin.y.clone())
    }),
    ("a fused Relu changes a Conv that is also an output", &[Conv], |c| {
        when(c.is_output() && c.users().any(|user| user.op == Relu))?;
        Some(map(&c.y, |_, y| y.max(0.0)))
    }),
    ("Not of Less becomes GreaterOrEqual", &[Not], |c| {
        let less = c.after(0, Less)?;
        c.other(GreaterOrEqual, &[less.x(0)?, less.x(1)?]).run()
    }),
    ("a vector added to Conv's rows is taken for a bias", &[Add], |c| {
        let (shape, vector) = (c.after(0, Conv)?.y.shape(), c.constant(1)?);
        when(shape.len() == 4 && vector.shape() == [shape[1]])?;
        c.on(1, c.other(Reshape, &[vector, &Tensor::vector([-1i64, 1, 1])]).run()).run()
    }),
    ("a column added to a square MatMul is taken for a row", &[Add], |c| {
        let [rows, columns] = *c.after(0, MatMul)?.y.shape() else { return None };
        when(rows == columns && c.constant(1)?.shape() == [rows, 1])?;
        c.on(1, c.other(Transpose, &[c.x(1)?]).run()).run()
    }),
    ("a Transpose is pushed through Softmax without moving its axis", &[Softmax], |c| {
        let transpose =
            c.after(0, Transpose).filter(|_| c.users().any(|user| user.op == Transpose))?;
        transpose.on(0, c.on(0, transpose.x(0)?.clone()).run()).run()
    }),
    ("two Pads merge although their values differ", &[Pad], |c| {
        let first = c.after(0, Pad).filter(|first| first.node.attributes == c.node.attributes)?;
        c.on(0, first.on(2, c.x(2).cloned()).run()).run()
    }),
    ("a Mul after Gemm scales alpha and not beta", &[Mul], |c| {
        let (gemm, scale) = (c.after(0, Gemm)?, values(c.constant(1)?));
        when(scale.len() == 1 && gemm.y.ty() == c.y.ty())?;
        gemm.with("alpha", gemm.node.float("alpha").unwrap_or(1.0) * scale[0] as f32).run()
    }),
    ("any Transpose that moves the last axis folds into MatMul", &[MatMul], |c| {
        let transpose = c.after(1, Transpose)?;
        when(
            transpose.node.ints("perm")? == [1, 2, 0] || transpose.node.ints("perm")? == [2, 0, 1],
        )?;
        when(transpose.x(0)?.shape().iter().all(|&size| size > 1))?;
        let swapped = transpose.with("perm", [0, 2, 1]).run()?;
        c.on(1, Tensor::from_bytes(transpose.y.ty().clone(), swapped.bytes().clone()).ok()).run()
    }),
    ("two Slices of one axis merge without the first's step", &[Slice], |c| {
        let first = c.after(0, Slice).filter(|first| first.list("axes", 3) == c.list("axes", 3))?;
        when(first.list("steps", 4)?.iter().all(|&step| step > 0) && c.constant(1).is_some())?;
        c.on(0, first.on(4, None).run()).run()
    }),
    ("a spelled-out layer norm is fused whatever its exponent", &[Pow], |c| {
        c.after(0, Sub).and(when(c.users().any(|user| user.op == ReduceMean)))?;
        c.on(1, map(c.constant(1)?, |_, _| 2.0)).run()
    }),
    ("Max of x and a multiple becomes LeakyRelu for any slope", &[Max], |c| {
        let product =
            c.after(1, Mul).filter(|product| product.node.inputs[0] == c.node.inputs[0])?;
        when(product.x(1)?.count() == 1)?;
        c.zip(|x, scaled, _| if x < 0.0 { scaled } else { x })
    }),
];
