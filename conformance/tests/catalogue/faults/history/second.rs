//! The second draw.

use tensorproof_ir::Op::*;
use tensorproof_ir::{Node, Tensor};

use crate::runtime::{Call, Quirk, Site, integers, map, values, when};

/// The Pad before a node, if it adds a constant to the spatial axes alone, and its amounts there.
fn spatial_pad<'a>(c: &'a Site) -> Option<(&'a Call, Vec<i64>)> {
    let pad =
        c.after(0, Pad).filter(|pad| pad.node.string("mode").is_none_or(|it| it == "constant"))?;
    let pads = c.list_of(&pad.node, "pads", 1).filter(|_| pad.x(3).is_none())?;
    let (before, after) = pads.split_at(pads.len() / 2);
    when(pads.iter().all(|&it| it >= 0) && before[..2] == [0, 0] && after[..2] == [0, 0])?;
    Some((pad, [&before[2..], &after[2..]].concat()))
}

/// An AveragePool that has taken in the Pad of zeros before it.
fn with_pad_folded(c: &Site) -> Option<Call> {
    let (pad, mut pads) = spatial_pad(c).filter(|_| c.node.string("auto_pad").is_none())?;
    when(pad.x(2).is_none_or(|value| values(value) == [0.0]) && pad.node.float("value").is_none())?;
    pads.iter_mut().zip(c.node.ints("pads").unwrap_or_default()).for_each(|(sum, own)| *sum += own);
    Some(c.with("pads", pads).on(0, pad.x(0)?.clone()))
}

/// The input of an Expand that only adds axes of size one.
fn unexpanded(c: &Site) -> Option<Tensor> {
    let (x, target) = (c.x(0)?, c.list("shape", 1)?);
    let is_whole = target.iter().map(|&size| size as usize).eq(c.y.shape().iter().copied());
    (is_whole && x.count() == c.y.count() && x.count() > 0).then(|| x.clone())
}

pub(crate) const ALL: &[Quirk] = &[
    ("an uneven SplitToSequence becomes an even Split: onnxscript 449e5daf", &[SequenceAt], |c| {
        let split = c.graph.nodes.iter().find(|it| it.outputs.contains(&c.node.inputs[0]))?;
        let size =
            c.graph.constants.get(split.inputs.get(1).filter(|_| split.op == SplitToSequence)?)?;
        let (x, size) = (
            c.values.tensor(&split.inputs[0])?,
            integers(size).next().filter(|_| size.shape().is_empty())?,
        );
        let axis = split.int("axis").unwrap_or(0).rem_euclid(x.shape().len() as i64);
        let length = x.shape()[axis as usize];
        let even = length.div_ceil(length.div_ceil(size as usize).max(1));
        when(c.constant(1).is_some() && even > 0 && even != size as usize)?;
        let [start, end, axis] = [0, even as i64, axis].map(|it| Tensor::vector([it]));
        c.other(Slice, &[&x, &start, &end, &axis]).run()
    }),
    (
        "a Pad folds into AveragePool, which does not count it: onnx/optimizer 26018a15",
        &[AveragePool],
        |c| with_pad_folded(c).filter(|_| !c.exceeds("pads", 0))?.run(),
    ),
    (
        "a Pad folds into AveragePool, whose own padding then counts: onnxruntime 23190",
        &[AveragePool],
        |c| with_pad_folded(c).filter(|_| c.exceeds("pads", 0))?.with("count_include_pad", 1).run(),
    ),
    (
        "a constant that absorbs the other operand is not broadcast: tract bb255a85",
        &[And, Or],
        |c| {
            let absorbing = f64::from(u8::from(c.node.op == Or));
            let absorbs =
                |it: &&Tensor| it.count() > 0 && values(it).iter().all(|&value| value == absorbing);
            (0..2).filter_map(|at| c.constant(at)).find(absorbs).cloned()
        },
    ),
    ("only a Pad that is not of zeros folds into Conv: tract 966cc059", &[Conv], |c| {
        let (pad, _) = spatial_pad(c).filter(|(pad, _)| pad.x(2).is_some())?;
        c.on(0, pad.on(2, None).run()).run()
    }),
    ("a matrix by a vector skips the fused Add in its last rows: tract c69d983f", &[Add], |c| {
        let product = c.after(0, MatMul).filter(|it| it.y.ty() == c.y.ty())?;
        let [rows @ (9..), 1] = *product.y.shape() else { return None };
        let bare = values(&product.y);
        Some(map(&c.y, |at, y| if at >= rows / 8 * 8 { bare[at] } else { y }))
    }),
    ("a folded Max takes a scalar operand for an axis: TVM 15755159", &[Max, Min, Sum], |c| {
        let (x, axis) = (c.constant(0)?, c.constant(1).filter(|it| it.dtype().is_integer())?);
        when(c.inputs.len() == 2 && axis.shape().is_empty())?;
        let axes = Tensor::vector([i64::try_from(integers(axis).next()?).ok()?]);
        c.other(if c.node.op == Max { ReduceMax } else { ReduceMin }, &[x, &axes])
            .with("keepdims", 0)
            .run()
    }),
    ("an Expand to a computed shape adds no axes: TVM af4c3f4d", &[Expand], |c| {
        c.maker(&c.node.inputs[1]).filter(|it| it.node.op != Constant).and(unexpanded(c))
    }),
    ("an Expand to a constant shape adds no axes: TVM 87b37b4d", &[Expand], |c| {
        c.constant(1).and(unexpanded(c))
    }),
    (
        "AveragePool takes the left padding for the bottom's: onnxruntime 27375",
        &[AveragePool],
        |c| {
            let [top, left, bottom, right] = *c.node.ints("pads")? else { return None };
            when(c.opset >= 19 && c.node.int("count_include_pad") == Some(1) && left < bottom)?;
            when(top == 0 && left == 0)?;
            let pads = Tensor::vector([0, 0, 0, 0, 0, 0, 0, right]);
            let wider = c.other(Pad, &[c.x(0)?, &pads]).run();
            c.with("pads", [0, 0, bottom, 0]).without("count_include_pad").on(0, wider).run()
        },
    ),
    // ONNX's text leaves this divisor open, so the oracle allows both and no generator can show it.
    ("AveragePool counts what ceil_mode overhangs: onnxruntime 29629", &[AveragePool], |c| {
        when(c.opset < 19 && c.node.int("ceil_mode")? + c.node.int("count_include_pad")? == 2)?;
        let (mut pads, strides) = (c.node.ints("pads")?.to_vec(), c.node.ints("strides")?);
        pads[strides.len()..].iter_mut().zip(strides).for_each(|(pad, stride)| *pad += stride - 1);
        c.with("pads", pads).without("ceil_mode").run()
    }),
    ("Gelu ignores approximate: TVM 993c785b", &[Gelu], |c| c.without("approximate").run()),
    ("a reverse CumSum flips only its result: TVM a5195179", &[CumSum], |c| {
        let axis = c.list("axis", 1).filter(|_| c.node.int("reverse") == Some(1))?[0];
        let [start, end, axis, step] = [-1, i64::MIN, axis, -1].map(|it| Tensor::vector([it]));
        c.other(Slice, &[&c.without("reverse").run()?, &start, &end, &axis, &step]).run()
    }),
    ("Clip ignores its attributes before opset 11: TVM 8fe01647", &[Clip], |c| {
        c.without("min").without("max").run()
    }),
    (
        "parallel dense layers are cut along the last axis after an Unsqueeze: TVM ec9fcc0d",
        &[Unsqueeze],
        |c| {
            let maker = |name: &String| c.graph.nodes.iter().find(|it| it.outputs.contains(name));
            let source = |node: &Node| {
                let before = maker(&node.inputs[0])?;
                let dense = if before.op == Add { maker(&before.inputs[0])? } else { before };
                matches!(dense.op, Gemm | MatMul).then(|| dense.inputs[0].clone())
            };
            let own = source(&c.node)
                .filter(|_| c.y.shape().starts_with(c.x(0).map_or(&[], |x| x.shape())))?;
            let siblings = c
                .graph
                .nodes
                .iter()
                .filter(|it| it.op == Unsqueeze && source(it).as_ref() == Some(&own));
            when(siblings.count() > 1)?;
            c.other(Concat, &[&c.y, &c.y]).with("axis", -2).run()
        },
    ),
    ("a Cast of an integer to a narrower float counts as widening: TVM f06896f3", &[Cast], |c| {
        let first = c.after(0, Cast).filter(|first| first.y.dtype().is_float())?;
        let x = first
            .x(0)
            .filter(|x| x.dtype().is_integer() && x.dtype().bits() > first.y.dtype().bits())?;
        c.on(0, x.clone()).run()
    }),
    (
        "GatherElements resets its outermost index for each row: onnxruntime 2130",
        &[GatherElements],
        |c| {
            let [(3..), columns] = *c.y.shape() else { return None };
            let x = values(c.x(0).filter(|x| c.axis(0) == Some(1) && x.shape()[1] > 0)?);
            let (width, indices) = (c.x(0)?.shape()[1], values(c.x(1)?));
            let read = |at: usize| x[width + indices[at].rem_euclid(width as f64) as usize];
            Some(map(&c.y, |at, y| if at / columns > 1 { read(at) } else { y }))
        },
    ),
    ("PRelu lays any slope along the channels: TVM 18120609", &[PRelu], |c| {
        let (shape, slope) = (c.y.shape(), c.x(1)?);
        when(shape.len() > 2 && slope.count() == shape[1])?;
        let channels = Tensor::vector([vec![-1i64], vec![1; shape.len() - 2]].concat());
        c.on(1, c.other(Reshape, &[slope, &channels]).run()).run()
    }),
    ("Conv takes pads of a, a, b, b for symmetric: TVM 455d4013", &[Conv], |c| {
        let [top, left, bottom, right] = *c.node.ints("pads")? else { return None };
        c.with("pads", [top, bottom, top, bottom]).run().filter(|_| top == left && bottom == right)
    }),
    ("Mod has fmod the wrong way round: TVM 87f90107", &[Mod], |c| {
        when(c.y.dtype().is_integer())?;
        c.with("fmod", 1 - c.node.int("fmod").unwrap_or(0)).run()
    }),
];
