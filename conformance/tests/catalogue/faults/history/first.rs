//! The first draw.

use tensorproof_ir::DType::*;
use tensorproof_ir::Op::{self, *};
use tensorproof_ir::{Dim, Tensor};

use crate::runtime::{Call, Quirk, map, values, when};

const REDUCTIONS: &[Op] = &[ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceL2];

pub(crate) const ALL: &[Quirk] = &[
    ("a grouped pointwise Conv drops the Add fused into it: onnxruntime 12498", &[Add], |c| {
        let conv = c.after(0, Conv).filter(|conv| conv.node.int("group") > Some(1))?;
        when(conv.x(1)?.shape()[2..] == [1, 1] && conv.y.ty() == c.x(1)?.ty())?;
        when(!conv.exceeds("strides", 1) && !conv.exceeds("pads", 0) && c.y.dtype() == F32)?;
        Some(conv.y.clone())
    }),
    ("a Pad of zeros becomes MaxPool's padding: onnx/optimizer 05adb3d8", &[MaxPool], |c| {
        let pad = c.after(0, Pad).filter(|pad| pad.node.string("mode").is_none())?;
        when(pad.opset >= 11 && pad.x(2).is_none_or(|value| values(value) == [0.0]))?;
        c.on(0, pad.on(2, c.scalar(-6e4)).run()).run()
    }),
    (
        "BatchNormalization scales ConvTranspose's inputs: onnx/optimizer dabff0b0",
        &[BatchNormalization],
        |c| {
            let conv = c.after(0, ConvTranspose).filter(|_| c.constant(1).is_some())?;
            let (weights, scale) = (conv.x(1)?, values(c.x(1)?));
            when(weights.shape()[0] == scale.len() && weights.shape()[1] == scale.len())?;
            let scaled = map(weights, |at, w| w * scale[at * scale.len() / weights.count()]);
            c.on(0, conv.on(1, scaled).run()).on(1, map(c.x(1)?, |_, _| 1.0)).run()
        },
    ),
    ("a Slice of unknown sizes is taken to keep them: onnxscript 62de1f0c", &[Slice], |c| {
        let input = c.graph.inputs.iter().find(|it| it.name == c.node.inputs[0])?;
        let sizes = input.shape.as_ref()?.iter().zip(c.x(0)?.shape().iter().zip(c.y.shape()));
        when(sizes.into_iter().all(|(dim, (old, new))| old == new || *dim == Dim::Unknown))?;
        when(c.list("steps", 4)? == [1])?;
        c.x(0).cloned()
    }),
    (
        "an Add and an approximate Gelu become the exact BiasGelu: onnxscript a14f6c72",
        &[Gelu],
        |c| {
            when(c.after(0, Add)?.x(1)?.shape().len() == 1)?;
            c.without("approximate").run()
        },
    ),
    (
        "fed axes of a reduction and an Unsqueeze count as equal: onnx/optimizer d8ace10c",
        &[Unsqueeze],
        |c| {
            let reduce =
                c.maker(&c.node.inputs[0]).filter(|it| REDUCTIONS.contains(&it.node.op))?;
            when(
                c.x(1).is_some()
                    && c.constant(1).is_none()
                    && reduce.node.int("keepdims") == Some(0),
            )?;
            when(
                reduce.node.inputs.get(1).is_some_and(|axes| !c.graph.constants.contains_key(axes)),
            )?;
            reduce.with("keepdims", 1).run()
        },
    ),
    (
        "a reduction keeps its axes for its other user too: onnx/optimizer 85f36c34",
        REDUCTIONS,
        |c| {
            when(
                c.node.int("keepdims") == Some(0)
                    && c.users().count() + usize::from(c.is_output()) > 1,
            )?;
            let unsqueeze = c.users().find(|user| user.op == Unsqueeze)?;
            when(c.list_of(unsqueeze, "axes", 1)? == c.list("axes", 1)?)?;
            c.with("keepdims", 1).run()
        },
    ),
    (
        "a Reshape's shape gets its -1 for other users too: onnx/optimizer 23a3a40a",
        &[Concat],
        |c| {
            when(c.users().any(|user| user.op == Reshape && user.inputs[1] == c.node.outputs[0]))?;
            when(c.users().count() + usize::from(c.is_output()) > 1)?;
            Some(map(&c.y, |at, size| if at == 0 { -1.0 } else { size }))
        },
    ),
    ("Squeeze ignores its attribute before opset 13: TVM 6c467814", &[Squeeze], |c| {
        c.without("axes").run()
    }),
    ("BatchNormalization uses the batch's statistics: TVM 347c1fd4", &[BatchNormalization], |c| {
        let mut training = c.with("training_mode", 1);
        training.node.outputs = ["y", "mean", "variance"].map(String::from).into();
        training.run().filter(|_| c.opset >= 14)
    }),
    (
        "with ceil_mode a pool's last window starts in the padding: TVM 06a7cda8",
        &[AveragePool],
        |c| {
            when(c.node.int("ceil_mode") == Some(1) && !c.exceeds("dilations", 1))?;
            let (pads, last) = (c.node.ints("pads")?, c.y.shape().len() - 1);
            let padded = c.x(0)?.shape()[last] as i64 + pads[last - 2] + pads[pads.len() - 1];
            let (kernel, stride) =
                (c.node.ints("kernel_shape")?[last - 2], c.node.ints("strides")?[last - 2]);
            when((padded - kernel + stride - 1) / stride + 1 > c.y.shape()[last] as i64)?;
            c.other(Concat, &[&c.y, &c.y]).with("axis", -1).run()
        },
    ),
    (
        "a Conv adds into a tensor that has another reader: OpenCV 23354",
        &[Neg, Relu, Add, Mul, Conv],
        |c| {
            let is_fused = |sum: &&Call| {
                let other = sum.node.inputs.iter().find(|name| **name != c.node.inputs[0]);
                sum.node.op == Add
                    && sum.node.inputs.contains(&c.node.inputs[0])
                    && other.and_then(|name| c.maker(name)).is_some_and(|it| it.node.op == Conv)
            };
            let sum = c.maker(&c.node.inputs[0]).and(c.before.iter().find(is_fused))?;
            when(sum.y.ty() == c.x(0)?.ty())?;
            c.on(0, sum.y.clone()).run()
        },
    ),
    ("a Conv that is an output takes in the next layer: OpenCV 11893", &[Conv], |c| {
        let norm =
            c.users().find(|user| user.op == BatchNormalization).filter(|_| c.is_output())?;
        let weights = norm.inputs[1..].iter().map(|name| c.graph.constants.get(name));
        let operands: Option<Vec<_>> = [Some(&c.y)].into_iter().chain(weights).collect();
        c.other(BatchNormalization, &operands?).run()
    }),
    ("a product or maximum of two layers is fused as a sum: OpenCV 17945", &[Mul, Max], |c| {
        let conv = c.after(0, Conv).filter(|_| c.constant(1).is_none())?;
        when(conv.y.ty() == c.x(1)?.ty() && c.users().any(|user| user.op == Relu))?;
        c.other(Add, &[&conv.y, c.x(1)?]).run()
    }),
    ("any constant with an element for each filter is a bias: OpenVINO 2032", &[Add], |c| {
        let (shape, bias) = (c.after(0, Conv)?.y.shape(), c.constant(1)?);
        when(shape.len() == 4 && bias.count() == shape[1] && bias.shape().len() == 4)?;
        let channels = Tensor::vector([-1i64, 1, 1]);
        c.on(1, c.other(Reshape, &[bias, &channels]).run()).run()
    }),
    ("LayerNormalization of f16 gives f32: tract 08c68a64", &[LayerNormalization], |c| {
        c.is(F16).and(c.other(Cast, &[&c.y]).with("to", F32).run())
    }),
    ("Gemm of f16 with a factor gives f32: tract 39adf182", &[Gemm], |c| {
        c.is(F16).and(c.node.float("alpha").filter(|&alpha| alpha != 1.0))?;
        c.other(Cast, &[&c.y]).with("to", F32).run()
    }),
    ("Tanh passes 1 as it saturates: tract 7399d23e", &[Tanh], |c| {
        c.is(F32).and(c.each(|x, y| if (8.0..9.0).contains(&x) { 1.000_000_2 } else { y }))
    }),
    ("Sigmoid goes below 0 as it saturates: tract e89daf2c", &[Sigmoid], |c| {
        c.is(F32).and(c.each(|x, y| if (-18.6..-16.5).contains(&x) { -6e-8 } else { y }))
    }),
    ("an opset before the first converter's gets the last's: TVM e667c82e", &[ReduceMean], |c| {
        c.without("axes").run().filter(|_| c.opset < 13)
    }),
];
