//! Ops that cut, join and pad tensors, or pass them on.

use itertools::{Itertools, izip};
use tensorproof_ir::{DType, require, unsupported};

use super::call::{Call, axes_of, axes_or_all, known_integer, scalar_of};
use crate::Pass;
use crate::build::{Border, Builder, Built};
use crate::program::{Size, Value};

/// The result of an op that only copies `x`.
pub(super) fn unchanged(b: &mut Builder, x: Value) -> Built {
    if b.planner.options.uses(Pass::RemoveCopies) {
        return Ok(x);
    }
    let copy = b.copy(b.unrounded(x).unwrap_or(x))?;
    b.narrow(copy, b.dtype(x))
}

pub(super) fn dropout(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let x = call.input(0);
    let ratio = call.optional(1).map(|ratio| scalar_of(b, ratio, "ratio")).transpose()?;
    if let Some(training) = call.optional(2)
        && known_integer(b, training, "training_mode")? != 0
        && ratio.map(|ratio| b.known_reals(ratio)).transpose()?.is_none_or(|ratio| ratio != [0.0])
    {
        return Err(unsupported!("dropping elements at random in training mode").into());
    }
    let mask_type = if call.opset < 10 { b.dtype(x) } else { DType::Bool };
    Ok(vec![unchanged(b, x)?, b.full(mask_type, &b.dims(x), 1.0)?])
}

pub(super) fn concat(b: &mut Builder, call: &Call) -> Built {
    b.concat(&call.all(), call.axis(b, call.input(0), 0)?)
}

pub(super) fn split(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let x = call.input(0);
    let (axis, count) = (call.axis(b, x, 0)?, call.outputs.len());
    let size = b.shape(x)[axis];
    let sizes = match (call.sizes(b, "split", 1)?, call.int("num_outputs")) {
        (Some(sizes), asked) => {
            require!(asked.is_none(), "'split' cannot be used with 'num_outputs'");
            sizes
        }
        (None, Some(asked)) => {
            require!(asked == count as i64, "'num_outputs' is {asked}, but there are {count}");
            let mut sizes = vec![size.div_ceil(count); count];
            sizes[count - 1] = size - sizes[0] * (asked - 1);
            sizes
        }
        (None, None) => {
            require!(call.opset < 18, "one of 'split' and 'num_outputs' must be given");
            vec![size / count; count]
        }
    };
    require!(sizes.len() == count, "sizes {sizes:?} do not fit {count} parts");
    b.split(x, axis, &sizes)
}

pub(super) fn slice(b: &mut Builder, call: &Call) -> Built {
    let mut x = call.input(0);
    let (starts, ends) = (call.required_sizes(b, "starts", 1)?, call.required_sizes(b, "ends", 2)?);
    let axes = call.list(b, "axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = call.list(b, "steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    require!(
        [starts.len(), ends.len(), axes.len(), steps.len()].iter().all_equal(),
        "starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} differ in length"
    );
    for (axis, start, end, step) in izip!(axes_of(&axes, b.rank(x))?, starts, ends, steps) {
        require!(step != 0, "a step cannot be 0");
        let size = b.shape(x)[axis];
        let [start, end] = [start, end].map(|at| if at < 0 { at + size } else { at });
        let (start, distance) = match step {
            _ if size == 0 => continue,
            1.. => (start.clamp(0, size), end.clamp(0, size) - start.clamp(0, size)),
            _ => (start.clamp(0, size - 1), start.clamp(0, size - 1) - end.clamp(-1, size - 1)),
        };
        let len = distance.max(0).div_ceil(step.saturating_abs());
        x = b.stride(x, axis, start, step as isize, len)?;
    }
    Ok(x)
}

pub(super) fn pad(b: &mut Builder, call: &Call) -> Built {
    let x = call.input(0);
    let amounts = call.required_sizes(b, "pads", 1)?;
    let axes = axes_or_all(call.list(b, "axes", 3)?.as_deref(), b.rank(x))?;
    require!(amounts.len() == 2 * axes.len(), "pads {amounts:?} do not fit {} axes", axes.len());
    let mut pads = vec![[Size::ZERO; 2]; b.rank(x)];
    for (index, &axis) in axes.iter().enumerate() {
        pads[axis] = [amounts[index], amounts[axes.len() + index]];
    }
    let border = match (call.string("mode").unwrap_or("constant"), call.optional(2)) {
        ("constant", Some(fill)) => Border::Constant(scalar_of(b, fill, "constant_value")?),
        ("constant", None) => Border::Constant(b.scalar(b.dtype(x), call.real("value", 0.0))?),
        _ => call.choice("mode")?.unwrap_or(Border::Edge),
    };
    require!(border != Border::Wrap || call.opset >= 19, "'mode' cannot be 'wrap' before opset 19");
    if amounts.iter().all(|&amount| amount == 0) {
        unchanged(b, x)
    } else {
        b.pad(x, &pads, border)
    }
}

pub(super) fn center_crop_pad(b: &mut Builder, call: &Call) -> Built {
    let (x, sizes) = (call.input(0), call.shape(b, "shape", 1)?);
    let axes = axes_or_all(call.ints("axes"), b.rank(x))?;
    require!(sizes.len() == axes.len(), "shape {sizes:?} does not fit {} axes", axes.len());
    let mut pads = vec![[Size::ZERO; 2]; b.rank(x)];
    for (axis, size) in axes.into_iter().zip(sizes) {
        let growth = size - b.shape(x)[axis];
        let before = if growth < 0 { -(-growth / 2) } else { growth / 2 };
        pads[axis] = [before, growth - before];
    }
    let zero = b.scalar(b.dtype(x), 0.0)?;
    b.pad(x, &pads, Border::Constant(zero))
}
