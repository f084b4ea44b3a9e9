//! The third draw.

use tensorproof_ir::DType::{F16, F32};
use tensorproof_ir::Op::*;
use tensorproof_ir::{DType, Dim, Tensor};

use super::conditions::{declared, fixed, is_constant, is_private};
use crate::runtime::{Call, Quirk, Site, integers, map, values, when};

/// Whether a value follows from constants and shapes alone.
fn is_foldable(c: &Site, name: &String) -> bool {
    let folds =
        |it: &Call| it.node.op == Shape || it.node.inputs.iter().all(|name| is_foldable(c, name));
    name.is_empty() || is_constant(c, name) || c.maker(name).is_some_and(folds)
}

/// The type that a value had before any Casts that made it.
fn type_before_casts(c: &Site, name: &String) -> Option<DType> {
    match c.maker(name).filter(|it| it.node.op == Cast) {
        Some(cast) => type_before_casts(c, &cast.node.inputs[0]),
        None => Some(c.values.tensor(name)?.dtype()),
    }
}

/// A Resize without an attribute of opset 18, if tract accepted the rest of the node.
fn resize_without(c: &Site, name: &str) -> Option<Tensor> {
    let mode = c.node.string("coordinate_transformation_mode");
    when(mode.is_none_or(|it| it != "half_pixel_symmetric" && it != "tf_crop_and_resize"))?;
    when(c.node.ints("axes").is_none_or(|axes| axes.len() == c.y.shape().len()))?;
    when(c.node.attributes.contains_key(name))?;
    c.without(name).run()
}

/// Gives each zero before the -1 the first of `sizes` that the targets before it have not used up.
/// A target of 1 uses up nothing.
fn fill_zeros(sizes: &[usize], targets: &mut [i64]) -> Option<()> {
    let (mut used, mut spare) = (0, 1);
    for target in targets.iter_mut().take_while(|it| **it != -1) {
        if *target == 0 {
            *target = *sizes.get(used).filter(|_| spare == 1)? as i64;
        }
        while spare % *target != 0 {
            spare *= *sizes.get(used)? as i64;
            used += 1;
        }
        spare /= *target;
    }
    Some(())
}

fn swaps_nothing(call: &Call) -> bool {
    call.node.op == Transpose && call.node.ints("perm").is_some_and(|perm| perm == [0, 1])
}

pub(crate) const ALL: &[Quirk] = &[
    ("LpPool raises its elements with their signs: TVM ecf42c12", &[LpPool], |c| {
        let p = c.node.int("p").filter(|p| p % 2 == 1)? as f64;
        let norms =
            |sign: f64| Some(values(&c.on(0, map(c.x(0)?, |_, x| (sign * x).max(0.0))).run()?));
        let (above, below) = (norms(1.0)?, norms(-1.0)?);
        let signed = |at: usize| (above[at].powf(p) - below[at].powf(p)).powf(1.0 / p);
        Some(map(&c.y, |at, y| if below[at] > 0.0 { signed(at) } else { y }))
    }),
    ("Shape ignores start and end: TVM ba24a424", &[Shape], |c| {
        c.without("start").without("end").run()
    }),
    (
        "a Gather from a Shape takes a vector of indices for its first: TVM d02a68e4",
        &[Gather],
        |c| {
            c.after(0, Shape).and(fixed(c, 1))?;
            let [count @ (1..)] = *c.y.shape() else { return None };
            // Concat took the scalar for a vector of one, which hid the fault.
            when(count > 1 || c.is_output() || c.users().any(|user| user.op != Concat))?;
            c.scalar(values(&c.y)[0])
        },
    ),
    ("QuantizeLinear ignores output_dtype: TVM 1729c726", &[QuantizeLinear], |c| {
        when(c.x(2).is_none() && c.node.int("block_size").unwrap_or(0) == 0)?;
        c.is(F32).or(c.is(F16)).and(c.without("output_dtype").run())
    }),
    ("DequantizeLinear always gives f32: TVM 1729c726", &[DequantizeLinear], |c| {
        when(c.y.dtype() != F32 && c.node.int("block_size").unwrap_or(0) == 0)?;
        when(!c.x(0)?.dtype().is_packed() && matches!(c.x(1)?.dtype(), F16 | F32))?;
        c.other(Cast, &[&c.y]).with("to", F32).run()
    }),
    ("Pad ignores the order of its axes: TVM d5c6f2d4", &[Pad], |c| {
        when(c.opset >= 19 && c.node.string("mode").is_none_or(|it| it != "wrap"))?;
        fixed(c, 1).and(fixed(c, 3)).and(when(c.x(3)?.count() == c.y.shape().len()))?;
        c.on(3, None).run()
    }),
    ("NonMaxSuppression keeps 100 boxes by default: TVM bedfcb2b", &[NonMaxSuppression], |c| {
        when(c.x(2).is_none())?;
        c.on(2, Tensor::vector([100i64])).run()
    }),
    ("ScatterElements ignores its reduction: TVM 378c4f30", &[ScatterElements], |c| {
        c.node.string("reduction").and_then(|_| c.without("reduction").run())
    }),
    ("Reshape ignores allowzero: tract 55c2425c", &[Reshape], |c| {
        when(c.node.int("allowzero") == Some(1) && is_foldable(c, &c.node.inputs[1]))?;
        c.without("allowzero").run()
    }),
    // The scale may come from a reciprocal, and then either neighbour of a tie is allowed.
    ("DynamicQuantizeLinear rounds ties away: tract b1b71e47", &[DynamicQuantizeLinear], |c| {
        let x: Vec<_> = values(c.x(0)?).into_iter().map(|it| it as f32).collect();
        let [low, high] = [f32::min, f32::max].map(|pick| x.iter().copied().fold(0.0, pick));
        let scale = Some((high - low) / 255.0).filter(|it| it.is_normal())?;
        let code = |at: usize, round: fn(f32) -> f32| {
            f64::from(round(x[at] / scale) + round(-low / scale)).clamp(0.0, 255.0)
        };
        let away =
            |at| Some(code(at, f32::round)).filter(|&it| it != code(at, f32::round_ties_even));
        Some(map(&c.y, |at, y| away(at).unwrap_or(y)))
    }),
    ("Resize ignores antialias: tract 85313728", &[Resize], |c| resize_without(c, "antialias")),
    ("Resize ignores keep_aspect_ratio_policy: tract 85313728", &[Resize], |c| {
        resize_without(c, "keep_aspect_ratio_policy")
    }),
    (
        "a zero in Reshape's shape is matched by volume, not place: tract 37e66541",
        &[Reshape],
        |c| {
            let (mut sizes, mut targets) = (c.x(0)?.shape().to_vec(), c.list("shape", 1)?);
            when(c.y.count() > 0 && targets.contains(&0) && is_foldable(c, &c.node.inputs[1]))?;
            for _ in ["from the front", "from the back"] {
                fill_zeros(&sizes, &mut targets)?;
                sizes.reverse();
                targets.reverse();
            }
            c.on(1, Tensor::vector(targets)).run()
        },
    ),
    ("a Slice that reverses whole axes is removed: onnxscript 74074312", &[Slice], |c| {
        (1..5).try_for_each(|at| fixed(c, at))?;
        let dims = declared(c, &c.node.inputs[0]);
        let is_known = |&axis: &i64| {
            dims.is_none_or(|it| {
                matches!(it[axis.rem_euclid(it.len() as i64) as usize], Dim::Fixed(_))
            })
        };
        when(c.list("axes", 3)?.iter().all(is_known))?;
        c.x(0).filter(|x| x.shape() == c.y.shape()).cloned()
    }),
    (
        "CastLike takes a Cast's result for its operand's type: onnxscript 5ccb0f35",
        &[CastLike],
        |c| {
            when(c.after(0, Cast).or(c.after(1, Cast)).is_some())?;
            let [from, to] = [0, 1].map(|at| type_before_casts(c, &c.node.inputs[at]));
            if from == to {
                return c.x(0).cloned();
            }
            c.other(Cast, &[c.x(0)?]).with("to", to.filter(|&to| to != c.y.dtype())?).run()
        },
    ),
    ("two Squeezes merge as if no axis were negative: onnx/optimizer 7942e191", &[Squeeze], |c| {
        let first = c.after(0, Squeeze)?;
        let axes = |call: &Call| {
            let is_fixed = call.node.inputs.get(1).is_none_or(|name| is_constant(c, name));
            call.list("axes", 1).filter(|axes| is_fixed && !axes.is_empty())
        };
        let (mut inner, outer) = (axes(first)?, axes(c)?);
        when(inner.iter().chain(&outer).any(|&axis| axis < 0))?;
        inner.sort_unstable();
        let shift = |axis: i64| {
            axis + inner.iter().zip(0i64..).take_while(|&(&gone, at)| gone - at <= axis).count()
                as i64
        };
        let merged: Vec<_> = inner.iter().copied().chain(outer.into_iter().map(shift)).collect();
        c.other(Squeeze, &[first.x(0)?, &Tensor::vector(merged)]).run()
    }),
    (
        "a Reshape with -1 for a known size passes for a no-op: onnx/optimizer a8671190",
        &[Reshape],
        |c| {
            let (dims, targets) = (declared(c, &c.node.inputs[0])?, c.list("shape", 1)?);
            fixed(c, 1).and(when(dims.len() == targets.len()))?;
            let (copies, mut unknown) = (c.node.int("allowzero") != Some(1), 0);
            for (dim, &target) in dims.iter().zip(&targets).filter(|(_, it)| **it != 0 || !copies) {
                match dim {
                    Dim::Fixed(size) => when(target == -1 || target == *size as i64)?,
                    _ => unknown += 1,
                }
            }
            when(unknown == 1 && targets.contains(&-1)).and(c.x(0).cloned())
        },
    ),
    ("several unknown sizes in a Concat become one -1: onnx/optimizer 8d4540d7", &[Reshape], |c| {
        let (concat, mut targets) = (c.after(1, Concat)?, Vec::new());
        for (at, name) in concat.node.inputs.iter().enumerate() {
            if is_constant(c, name) {
                targets.extend(integers(concat.x(at)?).map(|size| size as i64));
            } else {
                targets.push(-1);
            }
        }
        when(targets.len() != concat.y.count())?;
        when(targets.iter().filter(|&&size| size == -1).count() == 1)?;
        c.on(1, Tensor::vector(targets)).run()
    }),
    (
        "a Transpose that swaps nothing folds into Gemm as a swap: onnxruntime 32435",
        &[Gemm, MatMul, Transpose],
        |c| {
            when(c.y.dtype().is_float() && c.y.shape().len() == 2)?;
            if c.node.op == Transpose {
                when(c.after(0, Gemm)?.x(2).is_none() && is_private(c, &c.node.inputs[0]))?;
                return when(swaps_nothing(c)).and(c.without("perm").run());
            }
            // A MatMul becomes a Gemm when an Add alone uses it.
            let is_biased = is_private(c, &c.node.outputs[0]) && c.users().all(|it| it.op == Add);
            when(c.users().count() <= 1 && (c.node.op == Gemm || is_biased))?;
            let swapped = |at: usize| {
                let before = c.after(at, Transpose).filter(|it| swaps_nothing(it))?;
                when(is_private(c, &c.node.inputs[at])).and(before.without("perm").run())
            };
            let (a, b) = (swapped(0), swapped(1));
            when(a.is_some() || b.is_some())?;
            c.on(0, a.or(c.x(0).cloned())).on(1, b.or(c.x(1).cloned())).run()
        },
    ),
    ("ReduceMean ignores its axes from opset 18: OpenVINO 23148", &[ReduceMean], |c| {
        when(c.opset >= 18)?;
        c.on(1, None).without("noop_with_empty_axes").run()
    }),
];
