//! Faults of all six kinds, which the generators were not designed around.

use tensorproof_ir::DType::*;
use tensorproof_ir::Op::*;
use tensorproof_ir::Tensor;

use crate::runtime::{Quirk, cut, integers, map, through, values, when};

pub(super) const ALL: &[Quirk] = &[
    ("Mod adds the divisor to a zero remainder", &[Mod], |c| {
        c.is(I64).and(when(c.node.flag("fmod") != Some(true)))?;
        c.zip(|a, b, y| if y == 0.0 && a < 0.0 && b > 1.0 { b } else { y })
    }),
    ("Pow by an integer tensor loses the sign of a negative base", &[Pow], |c| {
        c.is(F32).and(when(c.x(1)?.dtype().is_integer() && c.x(1)?.count() > 1))?;
        Some(map(&c.y, |_, y| if y < 0.0 { -y } else { y }))
    }),
    ("the smallest TopK repeats its last value when k is over 16", &[TopK], |c| {
        when(c.y.shape()[c.axis(-1)?] > 16 && c.node.flag("largest") == Some(false))?;
        let (size, inner) =
            (c.y.shape()[c.axis(-1)?], c.y.shape()[c.axis(-1)? + 1..].iter().product::<usize>());
        let sorted = values(&c.y);
        Some(map(&c.y, |at, y| if at / inner % size == size - 1 { sorted[at - inner] } else { y }))
    }),
    ("Where blends by multiplying", &[Where], |c| {
        when(c.x(0)?.shape() != c.y.shape() && c.y.dtype() == F32)?;
        let poison =
            c.other(Add, &[&map(c.x(1)?, |_, x| x * 0.0), &map(c.x(2)?, |_, x| x * 0.0)]).run()?;
        c.other(Add, &[&c.y, &poison]).run()
    }),
    ("ScatterND adds only one of its duplicates", &[ScatterND], |c| {
        when(c.node.string("reduction")? == "add")?;
        let indices: Vec<_> = integers(c.x(1)?).collect();
        let tuples: Vec<_> = indices.chunks(*c.x(1)?.shape().last()?).collect();
        let slice = c.x(2)?.count().checked_div(tuples.len())?;
        let is_overwritten = |at: usize| tuples[at + 1..].contains(&tuples[at]);
        c.on(2, map(c.x(2)?, |at, update| if is_overwritten(at / slice) { 0.0 } else { update }))
            .run()
    }),
    ("a depthwise Conv with a multiplier reads the wrong bias", &[Conv], |c| {
        let (groups, bias) = (c.node.int("group")? as usize, c.x(2)?);
        when(
            groups > 1
                && c.x(1)?.shape()[1] == 1
                && bias.count() > groups
                && c.exceeds("dilations", 1),
        )?;
        let biases = values(bias);
        c.on(2, map(bias, |at, _| biases[at % groups])).run()
    }),
    ("MatMul broadcasts only its left batch", &[MatMul], |c| {
        let (a, b) = (c.x(0)?.shape(), c.x(1)?.shape());
        when(a.len() == 4 && b.len() == 4 && a[0] == 1 && b[0] > 1 && a[1] > 1 && b[1] == 1)?;
        Some(cut(&c.y, 0, 1))
    }),
    ("Softmax along an inner axis stops at 512", &[Softmax], |c| {
        let axis = c.axis(-1).filter(|&axis| c.opset >= 13 && axis + 1 < c.y.shape().len())?;
        when(c.y.shape()[axis] > 512 && c.y.shape()[axis + 1] > 1)?;
        Some(cut(&c.y, axis, 512))
    }),
    ("Concat misplaces what follows an empty part", &[Concat], |c| {
        let is_empty = |at| c.x(at).is_some_and(|part| part.count() == 0);
        when(
            c.inputs.len() > 2
                && is_empty(1)
                && !is_empty(0)
                && !is_empty(2)
                && c.node.int("axis")? < 0,
        )?;
        c.on(0, c.x(2)?.clone()).on(2, c.x(0)?.clone()).run()
    }),
    ("Transpose's 16 by 16 tiles miss their corner", &[Transpose], |c| {
        let [.., rows, columns] = *c.y.shape() else { return None };
        when(
            rows > 16
                && columns > 16
                && rows % 16 > 0
                && columns % 16 > 0
                && c.y.dtype().bits() == 32,
        )?;
        Some(map(&c.y, |at, y| if at == rows * columns - 1 { 0.0 } else { y }))
    }),
    ("Gemm's rows past a tile of 6 miss a column bias", &[Gemm], |c| {
        let [rows @ (7..), 1] = *c.x(2)?.shape() else { return None };
        c.on(2, cut(c.x(2)?, 0, rows / 6 * 6)).run()
    }),
    ("a 3-D MaxPool drops its dilation under ceil_mode", &[MaxPool], |c| {
        when(c.y.shape().len() == 5 && c.node.flag("ceil_mode")?)?;
        c.without("dilations").run()
    }),
    ("a linear Resize to one pixel ignores pytorch_half_pixel", &[Resize], |c| {
        when(c.node.string("mode")? == "linear")?;
        when(c.node.string("coordinate_transformation_mode")? == "pytorch_half_pixel")?;
        c.without("coordinate_transformation_mode").run()
    }),
    ("Pad reflects like edge along named negative axes", &[Pad], |c| {
        when(
            c.node.string("mode")? == "reflect" && c.list("axes", 3)?.iter().any(|&axis| axis < -1),
        )?;
        c.with("mode", "edge").run()
    }),
    ("ReduceMean with unordered axes divides by the first only", &[ReduceMean], |c| {
        let (axes, shape) = (c.list("axes", 1)?, c.x(0)?.shape());
        let axes: Vec<_> =
            axes.iter().map(|axis| axis.rem_euclid(shape.len() as i64) as usize).collect();
        when(!axes.is_sorted() && c.node.flag("keepdims") == Some(false))?;
        Some(map(&c.y, |_, y| y * shape[axes[1]] as f64))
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
    ("Conv keeps its SAME padding when the input's size changes", &[Conv], |c| {
        when(c.node.string("auto_pad")? == "SAME_UPPER" && c.exceeds("strides", 1))?;
        let old = c.history().next()?.x(0)?.shape();
        when(old[2..] != c.x(0)?.shape()[2..])?;
        c.with("auto_pad", "SAME_LOWER").run()
    }),
    ("MatMul repeats its second result on the third run", &[MatMul], |c| {
        c.constant(1)?;
        Some(c.history().nth(1).filter(|old| old.y.ty() == c.y.ty())?.y.clone())
    }),
    ("a wide LayerNormalization reads its input in 11 bits", &[LayerNormalization], |c| {
        c.is(F32).and(when(*c.y.shape().last()? >= 32))?;
        c.on(0, through(c.x(0)?, F16)).run()
    }),
    ("Sin reduces its argument in f32", &[Sin], |c| {
        c.is(F32)?;
        c.each(
            |x, y| {
                if x.abs() < 1e4 { f64::from(x as f32 % std::f32::consts::TAU).sin() } else { y }
            },
        )
    }),
];
