//! The general convolution: each transform is carried out, zeros and all, around a plain one.

use itertools::{Itertools, izip};
use tensorproof_ir::{DType, require};

use super::float8::{as_f32, scale_sums};
use crate::Result;
use crate::call::Call;
use crate::ops::convolution::convolve;
use crate::ops::window::{Axis, Window};
use crate::shape::{self, elements, flatten, map_indices};
use crate::value::Value;

/// What is done to a tensor along one spatial axis. For an output the `step` is a stride, and for
/// an operand a dilation.
#[derive(Clone, Copy)]
struct Transform {
    truncation: [i128; 2],
    step: i128,
    padding: [i128; 2],
    flip: bool,
}

/// What is done to each tensor along one spatial axis.
#[derive(Clone, Copy)]
struct Transforms {
    input: Transform,
    kernel: Transform,
    output: Transform,
}

impl Transform {
    const NONE: Transform = Transform { truncation: [0; 2], step: 1, padding: [0; 2], flip: false };

    fn remaining(&self, size: i128) -> Result<i128> {
        let remaining = size - self.truncation[0] - self.truncation[1];
        require!(remaining >= 0, "{:?} cannot be truncated from {size}", self.truncation);
        Ok(remaining)
    }

    /// The size of a transformed operand.
    fn spread(&self, size: usize) -> Result<i128> {
        let remaining = self.remaining(size as i128)?;
        let zeros_between = (remaining - 1).max(0) * (self.step - 1);
        Ok(self.padding[0] + remaining + zeros_between + self.padding[1])
    }

    /// Which of an operand's `size` elements is at `position` of the `spread` ones, if any.
    fn source(&self, position: usize, size: usize, spread: usize) -> Option<usize> {
        let position = if self.flip { spread - 1 - position } else { position };
        let unpadded = position as i128 - self.padding[0];
        let source = unpadded / self.step + self.truncation[0];
        let is_element = unpadded >= 0
            && unpadded % self.step == 0
            && source < size as i128 - self.truncation[1];
        is_element.then_some(source as usize)
    }
}

pub(in crate::ops) fn general(call: &Call) -> Result<Value> {
    let (x, mut w) = (call.input(0)?, call.input(1)?.clone());
    if w.rank() == x.rank() {
        w = w.reshape(&[&[1], w.shape()].concat())?;
    }
    require!(x.rank() >= 2 && w.rank() == x.rank() + 1, "the ranks of the operands do not fit");
    if call.flag("transpose_and_flip_weights", false) {
        w = transposed_and_flipped(call, &w)?;
    }
    let rank = x.rank() - 2;
    let inputs = stated_transforms(call, "input", "dilation", rank)?;
    let kernels = stated_transforms(call, "kernel", "dilation", rank)?;
    let outputs = stated_transforms(call, "output", "stride", rank)?;
    let axis = |(input, kernel, output)| Transforms { input, kernel, output };
    let axes = izip!(inputs, kernels, outputs).map(axis).collect_vec();

    let dtype = call.node.dtype("to")?.unwrap_or(usual_result(x));
    let is_possible = match x.dtype() {
        DType::F64 => dtype == DType::F64,
        from => {
            matches!(dtype, DType::F16 | DType::F32) || dtype == DType::BF16 && !from.is_float8()
        }
    };
    require!(is_possible, "the result cannot be {dtype}");
    require!(x.dtype().is_float8() || call.optional(2).is_none(), "a scale needs float8 operands");
    scale_sums(call, &sums(call, x, &w, &axes)?, dtype)
}

/// Swaps the two channel axes of the weights, and reverses each axis of the kernel.
fn transposed_and_flipped(call: &Call, w: &Value) -> Result<Value> {
    let (stored, mut shape) = (w.shape(), w.shape().to_vec());
    shape.swap(1, 2);
    call.rearrange(w, &shape, |i| {
        let mirrored = (3..i.len()).map(|axis| stored[axis] - 1 - i[axis]);
        flatten([i[0], i[2], i[1]].into_iter().chain(mirrored), stored)
    })
}

/// The transform along each axis, from the attributes whose names start with `tensor`.
fn stated_transforms(call: &Call, tensor: &str, step: &str, rank: usize) -> Result<Vec<Transform>> {
    let list = |name: &str, least| call.per_axis(&format!("{tensor}_{name}"), rank, least);
    let flips = call.node.ints(&format!("{tensor}_flip"));
    require!(flips.is_none_or(|flips| flips.len() == rank), "there must be {rank} flips");
    let truncation = [list("truncation_lower", 0)?, list("truncation_upper", 0)?];
    let padding = [list("padding_lower", 0)?, list("padding_upper", 0)?];
    let steps = list(step, 1)?;
    let along = |axis: usize| Transform {
        truncation: [truncation[0][axis], truncation[1][axis]],
        step: steps[axis],
        padding: [padding[0][axis], padding[1][axis]],
        flip: flips.is_some_and(|flips| flips[axis] != 0),
    };
    Ok((0..rank).map(along).collect())
}

/// Ordinary convolutions with biases, whose attributes are listed one after another.
pub(in crate::ops) fn multi(call: &Call) -> Result<Vec<Value>> {
    let count = call.positive("numConvs")?;
    require!(call.inputs.len().div_ceil(3) == count, "there are not {count} sets of inputs");
    require!(call.node.outputs.len() == count, "there are not {count} outputs");
    call.choice("planType", &[("parallel", ()), ("serial", ())])?;
    let shares = [call.int("perConvReservedTiles", 0) as f32, call.float("cycleBackOff", 0.0)];
    require!(shares.iter().all(|&share| share >= 0.0), "tiles and cycles cannot be negative");
    let operands = |conv: usize| Ok((call.input(3 * conv)?, call.input(3 * conv + 1)?));
    let operands: Vec<_> = (0..count).map(operands).collect::<Result<_>>()?;
    let fits = |(x, w): &(&Value, &Value)| x.rank() >= 3 && w.rank() == x.rank();
    require!(operands.iter().all(fits), "data and weights must share a rank of 3 or more");
    let total: usize = operands.iter().map(|(x, _)| x.rank() - 2).sum();
    let list = |name, length, least: i64| match call.node.ints(name) {
        Some([]) => Ok(vec![least.into(); length]),
        _ => call.per_axis(name, length, least),
    };
    let (strides, pads) = (list("strides", total, 1)?, list("pads", 2 * total, 0)?);
    let (dilations, in_dilations) = (list("dilations", total, 1)?, list("inDilations", total, 1)?);
    let out_pads = list("outPads", 2 * total, 0)?;

    let (mut outputs, mut earlier) = (Vec::new(), 0);
    for (conv, (x, w)) in operands.into_iter().enumerate() {
        let rank = x.rank() - 2;
        let along = |axis: usize| {
            let ends = |pads: &[i128]| [0, rank].map(|end| pads[2 * earlier + end + axis]);
            let stepped = |steps: &[i128], padding| Transform {
                step: steps[earlier + axis],
                padding,
                ..Transform::NONE
            };
            Transforms {
                input: stepped(&in_dilations, ends(&pads)),
                kernel: stepped(&dilations, [0, 0]),
                output: stepped(&strides, ends(&out_pads)),
            }
        };
        let axes = (0..rank).map(along).collect_vec();
        outputs.push(biased(call, x, w, call.optional(3 * conv + 2), &axes)?);
        earlier += rank;
    }
    Ok(outputs)
}

fn biased(
    call: &Call,
    x: &Value,
    w: &Value,
    bias: Option<&Value>,
    axes: &[Transforms],
) -> Result<Value> {
    let (maps, depth) = (w.shape()[0], w.shape()[1]);
    let groups = x.shape()[1].checked_div(depth).unwrap_or(0);
    require!(groups > 0, "the channels make no groups");
    let w = w.reshape(&[&[groups, maps / groups], &w.shape()[1..]].concat())?;
    let (sums, dtype) = (sums(call, x, &w, axes)?, usual_result(x));
    let fits = |bias: &Value| bias.dtype() == dtype && bias.shape() == [maps];
    require!(bias.is_none_or(fits), "the bias must be {dtype}[{maps}]");
    let (m, array, bias) = (call.math.of(sums.dtype()), sums.array(), bias.map(|b| call.read(b)));
    call.tabulate(dtype, sums.shape(), |index| {
        bias.as_ref().map_or(array[index], |bias| m.add(array[index], bias[[index[1]]]))
    })
}

fn usual_result(x: &Value) -> DType {
    if x.dtype().is_float8() { DType::F16 } else { x.dtype() }
}

/// The result in `f32` or `f64`, for weights `[groups, maps, depth, kernel..]`.
fn sums(call: &Call, x: &Value, w: &Value, axes: &[Transforms]) -> Result<Value> {
    let (groups, maps, depth) = (w.shape()[0], w.shape()[1], w.shape()[2]);
    let are_float8 = x.dtype().is_float8() && w.dtype().is_float8();
    require!(x.dtype() == w.dtype() || are_float8, "the input and the weights differ in type");
    require!(x.shape()[1] == groups * depth, "the channels are not {groups} groups of {depth}");
    let along = |(axis, Transforms { input, kernel, output }): (usize, &Transforms)| {
        let input = input.spread(x.shape()[2 + axis])?;
        let kernel = kernel.spread(w.shape()[3 + axis])?;
        let slides = (1..=input).contains(&kernel);
        require!(slides, "a kernel of {kernel} cannot slide over {input} positions");
        let (stride, pad_before) = (output.step, -output.truncation[0]);
        let output = (output.remaining(input - kernel + 1)? + stride - 1) / stride;
        Ok(Axis { input, output, kernel, stride, dilation: 1, pad_before, pad_after: 0 })
    };
    let slides: Result<_> = axes.iter().enumerate().map(along).collect();
    let window = Window { axes: slides?, is_transposed: false };

    let transformed = |value: &Value, which: fn(&Transforms) -> Transform| {
        let transforms = axes.iter().map(which).collect_vec();
        match value.dtype() {
            DType::F64 => transform(call, value, &transforms),
            _ => transform(call, &as_f32(call, value)?, &transforms),
        }
    };
    let filters = [&[groups * maps, if groups > 0 { depth } else { 0 }], &w.shape()[3..]].concat();
    let x = transformed(x, |axis| axis.input)?;
    let w = transformed(&w.reshape(&filters)?, |axis| axis.kernel)?;
    let sums = convolve(call, &window, groups.max(1), &x, &w, None)?;
    let padded = |axis: &Transforms| Transform { padding: axis.output.padding, ..Transform::NONE };
    transform(call, &sums, &axes.iter().map(padded).collect_vec())
}

/// Truncates, dilates, pads and flips each axis of `value` past the first two.
fn transform(call: &Call, value: &Value, transforms: &[Transform]) -> Result<Value> {
    let (sizes, mut shape) = (value.shape(), value.shape()[..2].to_vec());
    for (transform, &size) in transforms.iter().zip(&sizes[2..]) {
        shape.push(shape::size("a transformed size", transform.spread(size)?)?);
    }
    call.budget.reserve(&shape)?;
    let (array, zero) = (value.array(), call.math.of(value.dtype()).zero());
    let element = |index: &[usize]| {
        let mut position = index[0] * sizes[1] + index[1];
        for (transform, axis) in transforms.iter().zip(2..) {
            let source = transform.source(index[axis], sizes[axis], shape[axis])?;
            position = position * sizes[axis] + source;
        }
        Some(elements(&array)[position])
    };
    Value::new(value.dtype(), &shape, map_indices(&shape, |index| element(index).unwrap_or(zero)))
}
