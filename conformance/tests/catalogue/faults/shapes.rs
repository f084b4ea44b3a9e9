//! Faults that only particular sizes show.

use tensorproof_ir::DType::*;
use tensorproof_ir::Op::*;
use tensorproof_ir::Tensor;

use crate::runtime::{Quirk, cut, map, values, when};

pub(super) const ALL: &[Quirk] = &[
    ("MatMul drops the last partial block of 256", &[MatMul], |c| {
        let shape = c.x(0)?.shape();
        let depth = *shape.last()?;
        when(depth > 256)?;
        c.on(0, cut(c.x(0)?, shape.len() - 1, depth / 256 * 256)).run()
    }),
    ("ReduceSum drops a vector's tail past 1024", &[ReduceSum], |c| {
        let shape = c.x(0)?.shape();
        let length = *shape.last()?;
        when(length > 1024 && c.y.count() * length <= c.x(0)?.count())?;
        c.on(0, cut(c.x(0)?, shape.len() - 1, length / 8 * 8)).run()
    }),
    ("Add loses an element between threads", &[Add], |c| {
        let count = c.y.count();
        when(count > 1 << 16 && count % 2 == 1)?;
        Some(map(&c.y, |at, y| if at == count - 1 { 0.0 } else { y }))
    }),
    ("Elu skips a vector's tail past 4096", &[Elu], |c| {
        let count = c.y.count();
        c.is(F32)
            .and(when(count > 4096))
            .map(|()| map(&c.y, |at, y| if at < count / 16 * 16 { y } else { 0.0 }))
    }),
    ("ReduceMin skips the tail of a row past 256", &[ReduceMin], |c| {
        let x = c.x(0)?;
        let (length, all) = (*x.shape().last()?, values(x));
        when(length > 256 && c.y.count() * length == x.count())?;
        c.on(0, map(x, |at, own| if at % length < length / 8 * 8 { own } else { all[at - 8] }))
            .run()
    }),
    ("Concat takes 32 operands", &[Concat], |c| {
        when(c.inputs.len() > 32).map(|()| map(&c.y, |_, _| 0.0))
    }),
    ("Pad reflects only 8 elements", &[Pad], |c| {
        when(c.node.string("mode")? == "reflect" && c.list("pads", 1)?.iter().any(|&pad| pad > 8))?;
        c.with("mode", "edge").run()
    }),
    ("Sub swaps its operands when the left is a scalar", &[Sub], |c| {
        when(c.x(0)?.count() == 1 && c.y.count() >= 16)?;
        c.other(Sub, &[c.x(1)?, c.x(0)?]).run()
    }),
    ("Transpose does nothing when the shape stays", &[Transpose], |c| {
        when(c.y.shape() == c.x(0)?.shape() && c.y.shape().len() > 2)?;
        c.x(0).cloned()
    }),
    ("an empty ReduceProd is zero", &[ReduceProd], |c| {
        when(c.x(0)?.count() == 0)?;
        Some(map(&c.y, |_, _| 0.0))
    }),
    ("Gather keeps the axis of a scalar index", &[Gather], |c| {
        when(c.x(1)?.shape().is_empty() && c.axis(0)? > 0)?;
        c.on(1, Tensor::vector([values(c.x(1)?)[0] as i64])).run()
    }),
    ("Conv skips channels past the last block of 16", &[Conv], |c| {
        let channels = c.x(1)?.shape()[1];
        when(channels > 16)?;
        c.on(1, cut(c.x(1)?, 1, channels / 16 * 16)).run()
    }),
    ("ArgMax counts in a byte", &[ArgMax], |c| {
        c.is(F32)?;
        Some(map(&c.y, |_, index| index % 256.0))
    }),
    ("PRelu reads a slope by channel", &[PRelu], |c| {
        let (shape, slope) = (c.x(0)?.shape(), c.x(1)?);
        when(shape.len() > 2 && slope.shape() == [shape[1]])?;
        let per_channel = Tensor::vector([&[-1], &vec![1i64; shape.len() - 2][..]].concat());
        c.on(1, c.other(Reshape, &[slope, &per_channel]).run()).run()
    }),
    ("a batched MatMul past 16 each way loses its last row", &[MatMul], |c| {
        let [(2..), rows @ (17..), (17..)] = *c.y.shape() else { return None };
        when(*c.x(0)?.shape().last()? > 16)?;
        Some(cut(&c.y, 1, rows - 1))
    }),
    ("a strided Conv stops after 64 outputs of a line", &[Conv], |c| {
        when(c.y.shape().len() == 4 && c.node.ints("strides")?[1] > 1)?;
        Some(cut(&c.y, 3, 64))
    }),
    ("Conv stops after 64 filters", &[Conv], |c| Some(cut(&c.y, 1, 64))),
    ("a 1 by 1 Conv stops after 3 images", &[Conv], |c| {
        when(c.x(1)?.shape()[2..] == [1, 1])?;
        Some(cut(&c.y, 0, 3))
    }),
    ("Gather of over 64 int32 indices does not wrap them", &[Gather], |c| {
        when(c.x(1)?.dtype() == I32 && c.x(1)?.count() > 64)?;
        c.on(1, map(c.x(1)?, |_, index| index.max(0.0))).run()
    }),
    ("a padded MaxPool loses channels past the last 8", &[MaxPool], |c| {
        when(c.y.shape()[1] > 32 && c.exceeds("pads", 0))?;
        Some(cut(&c.y, 1, c.y.shape()[1] / 8 * 8))
    }),
    ("the smallest TopK repeats its last value when k is over 16", &[TopK], |c| {
        when(c.y.shape()[c.axis(-1)?] > 16 && c.node.flag("largest") == Some(false))?;
        let (size, inner) =
            (c.y.shape()[c.axis(-1)?], c.y.shape()[c.axis(-1)? + 1..].iter().product::<usize>());
        let sorted = values(&c.y);
        Some(map(&c.y, |at, y| if at / inner % size == size - 1 { sorted[at - inner] } else { y }))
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
];
