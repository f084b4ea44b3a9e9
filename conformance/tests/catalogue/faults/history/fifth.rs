//! The fifth draw.

use tensorproof_ir::DType::{F32, F64, I8, I32, I64, U8, U32, U64};
use tensorproof_ir::Op::*;
use tensorproof_ir::{Dim, Tensor};

use super::conditions::{declared, fixed, is_constant, is_private, is_size, signed};
use crate::runtime::{Call, Quirk, Site, map, values, when};

fn reshape(c: &Call, x: &Tensor, sizes: Vec<i64>) -> Option<Tensor> {
    c.other(Reshape, &[x, &Tensor::vector(sizes)]).with("allowzero", 1).run()
}

/// Whether a string attribute is left out or is one of `known`.
fn is_among(c: &Call, name: &str, known: &[&str]) -> bool {
    c.node.string(name).is_none_or(|it| known.contains(&it))
}

/// Whether a size, or arithmetic on sizes, follows from no dimension that is declared as open.
fn is_static(c: &Site, name: &String) -> bool {
    let Some(maker) = c.maker(name) else { return true };
    let dim = || {
        let shape = c.maker(maker.node.inputs.first()?).filter(|it| it.node.op == Shape)?;
        let dims = declared(c, &shape.node.inputs[0])?;
        let index = maker.list("indices", 1)?[0].checked_rem_euclid(shape.y.count() as i64)?;
        let start = shape.node.int("start").unwrap_or(0);
        let start = if start < 0 { (start + dims.len() as i64).max(0) } else { start };
        dims.get((start + index) as usize)
    };
    match maker.node.op {
        Gather => dim().is_none_or(|it| matches!(it, Dim::Fixed(_))),
        _ => maker.node.inputs.iter().all(|name| is_static(c, name)),
    }
}

/// The operands of an f32 op whose left one alone is constant, if the right has the result's shape.
fn constant_on_the_left<'a>(c: &'a Site) -> Option<(&'a Tensor, &'a Tensor)> {
    c.is(F32).and(fixed(c, 0)).and(when(fixed(c, 1).is_none()))?;
    Some((c.x(0)?, c.x(1).filter(|x| x.shape() == c.y.shape())?))
}

/// The place of the other operand, if `call` scales it by a constant of one element and more axes.
fn raised_by_scale(c: &Site, call: &Call) -> Option<usize> {
    when(matches!(call.node.op, Mul | Div))?;
    let is_scale = |&at: &usize| {
        let outranks = |(scale, x): (&Tensor, &Tensor)| {
            scale.count() == 1 && scale.shape().len() > x.shape().len()
        };
        is_constant(c, &call.node.inputs[at])
            && call.x(at).zip(call.x(1 - at)).is_some_and(outranks)
    };
    let other = 1 - (usize::from(call.node.op == Div)..2).find(is_scale)?;
    when(!is_constant(c, &call.node.inputs[other])).and(Some(other))
}

/// The Gather that made a value, by itself or through an Unsqueeze of its scalar result.
fn gather_behind<'a>(c: &'a Site, name: &String) -> Option<&'a Call> {
    let mut maker = c.maker(name)?;
    if maker.node.op == Unsqueeze {
        maker = c.maker(&maker.node.inputs[0])?;
    }
    Some(maker).filter(|it| it.node.op == Gather)
}

/// The indices of a Gather, if they are constant and pick sizes of this node's first operand.
fn own_sizes(c: &Site, gather: &Call) -> Option<Vec<i64>> {
    let [sizes, indices] = gather.node.inputs.as_slice() else { return None };
    let shape = c.maker(sizes).filter(|it| it.node.op == Shape && it.node.attributes.is_empty())?;
    when(shape.node.inputs[0] == c.node.inputs[0] && is_private(c, sizes))?;
    gather.list("indices", 1).filter(|_| is_constant(c, indices))
}

pub(crate) const ALL: &[Quirk] = &[
    ("a Div of a known size gives a fraction: TVM 22ee81e5", &[Div], |c| {
        let is_known = |name| (is_size(c, name) && is_static(c, name)) || is_constant(c, name);
        when(c.node.inputs.iter().any(|name| is_size(c, name)))?;
        when(c.node.inputs.iter().all(is_known) && c.y.count() == 1)?;
        Tensor::new(c.y.shape(), vec![values(c.x(0)?)[0] / values(c.x(1)?)[0]]).ok()
    }),
    ("Clip ignores its operands at opsets 11 and 12: TVM 4f5a17a4", &[Clip], |c| {
        when(matches!(c.opset, 11 | 12)).and(c.x(0).cloned())
    }),
    ("ConvTranspose swaps SAME_UPPER and SAME_LOWER: TVM 0594994c", &[ConvTranspose], |c| {
        let swapped = match c.node.string("auto_pad").filter(|_| c.opset >= 11)? {
            "SAME_UPPER" => "SAME_LOWER",
            "SAME_LOWER" => "SAME_UPPER",
            _ => return None,
        };
        c.with("auto_pad", swapped).run()
    }),
    ("Expand applies a shape of one size to every axis: TVM 63b6b49f", &[Expand], |c| {
        let [size] = c.list("shape", 1)?[..] else { return None };
        let sizes = Some(signed(c.x(0)?.shape())).filter(|it| it.len() > 1)?;
        let targets: Vec<_> = sizes.into_iter().map(|own| own.max(size)).collect();
        c.on(1, Tensor::vector(targets)).run()
    }),
    ("Unsqueeze adds unsorted axes one after another: TVM d3e62272", &[Unsqueeze], |c| {
        let axes = c.node.ints("axes").filter(|axes| !axes.is_sorted())?;
        axes.iter().try_fold(c.x(0)?.clone(), |x, &axis| {
            c.other(Unsqueeze, &[&x, &Tensor::vector([axis])]).run()
        })
    }),
    ("Selu's defaults have five digits: TVM d3e62272", &[Selu], |c| {
        let (alpha, gamma) = (c.node.float("alpha"), c.node.float("gamma"));
        c.is(F32).and(when(alpha.is_none() || gamma.is_none()))?;
        c.with("alpha", alpha.unwrap_or(1.6732)).with("gamma", gamma.unwrap_or(1.0507)).run()
    }),
    ("Flatten keeps the axes before its own apart: TVM 81313640", &[Flatten], |c| {
        let axis = usize::try_from(c.node.int("axis")?).ok().filter(|&axis| axis != 1)?;
        let (outer, inner) = c.x(0)?.shape().split_at(axis);
        reshape(c, &c.y, signed(&[outer, &[inner.iter().product()]].concat()))
    }),
    ("AveragePool takes SAME_LOWER for SAME_UPPER: TVM 81313640", &[AveragePool], |c| {
        // A node without strides was refused.
        c.node.ints("strides").and(when(c.node.string("auto_pad")? == "SAME_LOWER"))?;
        c.with("auto_pad", "SAME_UPPER").run()
    }),
    ("a nearest Resize by whole scales always repeats pixels: tract 73f2efea", &[Resize], |c| {
        let transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"];
        when(is_among(c, "mode", &["nearest"]) && c.node.ints("axes").is_none())?;
        when(is_among(c, "coordinate_transformation_mode", &transforms))?;
        let scales = values(fixed(c, 2).and(c.x(2))?);
        when(scales.iter().all(|it| it.fract() == 0.0) && scales.iter().any(|&it| it > 1.0))?;
        c.with("coordinate_transformation_mode", "asymmetric").with("nearest_mode", "floor").run()
    }),
    ("Resize leaves alone the axes that should shrink: tract fa3bf78f", &[Resize], |c| {
        let transforms = ["half_pixel", "align_corners", "asymmetric"];
        c.is(F32).and(when(is_among(c, "mode", &["nearest", "linear"])))?;
        when(is_among(c, "coordinate_transformation_mode", &transforms))?;
        let (old, new) = (c.x(0)?.shape(), c.y.shape());
        when(c.node.ints("axes").is_none() && old.iter().zip(new).any(|(old, new)| new < old))?;
        let sizes: Vec<_> = old.iter().zip(new).map(|(old, new)| *old.max(new) as i64).collect();
        let mut call = c.other(Resize, &[c.x(0)?]).on(3, Tensor::vector(sizes));
        for name in ["mode", "nearest_mode", "coordinate_transformation_mode"] {
            if let Some(value) = c.node.string(name) {
                call = call.with(name, value);
            }
        }
        call.run()
    }),
    ("Pad reflects or repeats within its unpadded inner axes: onnxruntime 6325", &[Pad], |c| {
        let mode = c.node.string("mode").filter(|it| matches!(*it, "reflect" | "edge"))?;
        when(matches!(c.y.dtype(), F32 | F64 | I8 | I32 | I64 | U8 | U32 | U64))?;
        let (x, pads) = (c.x(0)?, c.list("pads", 1).filter(|_| c.x(3).is_none())?);
        let (sizes, (before, after)) = (signed(x.shape()), pads.split_at(pads.len() / 2));
        let last = (0..sizes.len()).rfind(|&at| before[at] != 0 || after[at] != 0)?;
        let inner: i64 = sizes[last + 1..].iter().product();
        when(inner > 1 && x.count() > 0)?;
        let merged = |list: &[i64]| [&list[..last], &[list[last] * inner]].concat();
        let pads = Tensor::vector([merged(before), merged(after)].concat());
        let y = c.other(Pad, &[&reshape(c, x, merged(&sizes))?, &pads]).with("mode", mode).run()?;
        reshape(c, &y, signed(c.y.shape()))
    }),
    (
        "a scale folds into MatMul without the axes that it adds: onnxruntime 24492",
        &[MatMul, Mul, Div],
        |c| {
            c.is(F32).and(when(c.opset >= 9))?;
            if c.node.op != MatMul {
                let at = raised_by_scale(c, c).filter(|&at| is_private(c, &c.node.inputs[at]))?;
                return reshape(c, &c.y, signed(c.after(at, MatMul)?.y.shape()));
            }
            let lowered = |at: usize| {
                let scale = c.maker(&c.node.inputs[at])?;
                let x = scale.x(raised_by_scale(c, scale)?).filter(|x| !x.shape().is_empty())?;
                reshape(c, c.x(at)?, signed(x.shape()))
            };
            let (a, b) = (lowered(0), lowered(1));
            when(a.is_some() || b.is_some())?;
            c.on(0, a.or(c.x(0).cloned())).on(1, b.or(c.x(1).cloned())).run()
        },
    ),
    ("a quantised Gemm scales its bias by alpha: onnxruntime 28131", &[Gemm], |c| {
        let alpha = c.is(F32).and(c.node.float("alpha")).filter(|&alpha| alpha != 1.0)?;
        let stored = |at: usize| Some(c.after(at, DequantizeLinear)?.x(0)?.dtype());
        let types = (stored(0)?, stored(1)?, stored(2)?);
        when(matches!(types, (U8, U8 | I8, I32) | (I8, I8, I32)))?;
        when(c.node.float("beta").is_none_or(|beta| beta == 1.0))?;
        c.with("beta", alpha).run()
    }),
    (
        "a Gather of several sizes counts as one in Reshape's shape: OpenVINO 11128",
        &[Reshape],
        |c| {
            let concat = c.after(1, Concat).filter(|_| c.node.int("allowzero") != Some(1))?;
            // Sizes that seem to stay in their places become zeros, which copy those places.
            let (mut targets, mut place) = (Vec::new(), 0);
            for (at, name) in concat.node.inputs.iter().enumerate() {
                let (mut part, gather) = (concat.list("part", at)?, gather_behind(c, name));
                let (indices, count) = (gather.and_then(|it| own_sizes(c, it)), part.len() as i64);
                if indices.as_ref().is_some_and(|it| it.iter().copied().eq(place..place + count)) {
                    part.fill(0);
                }
                place += if gather.is_some() && indices.is_none() { 1 } else { count };
                targets.extend(part);
            }
            c.on(1, Tensor::vector(targets)).run()
        },
    ),
    ("Concat leaves out its constant operands: OpenCV 20332", &[Concat], |c| {
        let places = (0..c.inputs.len()).filter(|&at| fixed(c, at).is_none());
        let parts: Vec<_> = places.filter_map(|at| c.x(at)).collect();
        c.is(F32).and(when((1..c.inputs.len()).contains(&parts.len())))?;
        c.other(Concat, &parts).with("axis", c.node.int("axis")?).run()
    }),
    ("Sub subtracts a constant that stands on its left: OpenCV 20852", &[Sub], |c| {
        let (constant, x) = constant_on_the_left(c)?;
        c.other(Sub, &[x, constant]).run()
    }),
    ("Div divides by a constant that stands on its left: OpenCV 21297", &[Div], |c| {
        let (constant, x) = constant_on_the_left(c)?;
        let divisor = values(Some(constant).filter(|it| it.count() == 1)?)[0];
        Some(map(x, |_, x| x / divisor))
    }),
    ("LeakyRelu's default slope is zero: OpenCV 21152", &[LeakyRelu], |c| {
        c.is(F32).and(when(c.node.float("alpha").is_none()))?;
        c.with("alpha", 0f32).run()
    }),
    ("LRN's default alpha is one: OpenCV 21152", &[LRN], |c| {
        c.is(F32).and(when(c.node.float("alpha").is_none()))?;
        when(c.y.shape().len() == 4 && c.node.int("size")? % 2 == 1)?;
        c.with("alpha", 1f32).run()
    }),
    (
        "Softmax's default axis is still 1 from opset 13: OpenCV 24613",
        &[Softmax, LogSoftmax],
        |c| {
            c.is(F32).and(when(c.opset >= 13 && c.node.int("axis").is_none()))?;
            c.with("axis", 1).run()
        },
    ),
];
