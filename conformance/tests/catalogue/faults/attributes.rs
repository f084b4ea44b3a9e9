//! Faults that take two attributes together.

use tensorproof_ir::Op::*;

use crate::runtime::{Quirk, map, values, when};

pub(super) const ALL: &[Quirk] = &[
    ("a dilated Conv takes SAME_LOWER for SAME_UPPER", &[Conv], |c| {
        when(c.exceeds("dilations", 1) && c.node.string("auto_pad")? == "SAME_LOWER")?;
        c.with("auto_pad", "SAME_UPPER").run()
    }),
    ("a grouped, strided Conv swaps its pads", &[Conv], |c| {
        when(c.node.int("group")? > 1 && c.exceeds("strides", 1))?;
        let mut pads = c.node.ints("pads")?.to_vec();
        let rank = pads.len() / 2;
        pads.rotate_left(rank);
        c.with("pads", pads).run()
    }),
    ("AveragePool forgets count_include_pad under ceil_mode", &[AveragePool], |c| {
        when(c.node.flag("ceil_mode")?)?;
        c.without("count_include_pad").run()
    }),
    ("Gemm ignores beta when both operands are transposed", &[Gemm], |c| {
        when(c.node.flag("transA")? && c.node.flag("transB")?)?;
        c.without("beta").run()
    }),
    ("a reversed CumSum is never exclusive", &[CumSum], |c| {
        when(c.node.flag("reverse")?)?;
        c.without("exclusive").run()
    }),
    ("ArgMin forgets select_last_index without keepdims", &[ArgMin], |c| {
        when(!c.node.flag("keepdims")? && c.node.int("axis")? < 0)?;
        c.without("select_last_index").run()
    }),
    ("Resize rounds ties down when it aligns corners", &[Resize], |c| {
        when(c.node.string("coordinate_transformation_mode")? == "align_corners")?;
        when(c.node.string("nearest_mode")? == "round_prefer_ceil")?;
        c.without("nearest_mode").run()
    }),
    ("Softmax before opset 13 does not flatten", &[Softmax], |c| {
        when(c.opset < 13)?;
        c.other(Softmax, &[c.x(0)?]).with("axis", c.axis(1)? as i64).run()
    }),
    ("a grouped ConvTranspose leaves its output padding without bias", &[ConvTranspose], |c| {
        when(c.node.int("group")? > 1 && *c.node.ints("output_padding")?.last()? > 0)?;
        let width = *c.y.shape().last()?;
        Some(map(&c.y, |at, y| if at % width == width - 1 { 0.0 } else { y }))
    }),
    ("Slice clamps a negative step's end to zero", &[Slice], |c| {
        let (steps, shape) = (c.list("steps", 4)?, c.x(0)?.shape());
        let longest = *shape.iter().max()? as f64;
        c.on(2, map(c.x(2)?, |at, end| if steps[at] < -1 && end < -longest { 0.0 } else { end }))
            .run()
    }),
    ("ReduceSumSquare with no axes to reduce does not square", &[ReduceSumSquare], |c| {
        when(
            c.node.flag("noop_with_empty_axes")?
                && c.list("axes", 1).is_none_or(|axes| axes.is_empty()),
        )?;
        c.x(0).cloned()
    }),
    ("a cubic Resize forgets exclude_outside with its own coefficient", &[Resize], |c| {
        c.node.float("cubic_coeff_a").and(c.without("exclude_outside").run())
    }),
    ("GatherND with batch_dims does not wrap indices", &[GatherND], |c| {
        when(c.node.int("batch_dims")? > 1)?;
        c.on(1, map(c.x(1)?, |_, index| index.max(0.0))).run()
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
];
