//! Reductions and cumulative ops.

use tensorproof_ir::DType;

use super::call::{Call, axes_of, axis_of, known_integer};
use crate::build::formula::{abs, exp, less, log, log1p, select, sqrt};
use crate::build::{Builder, Built};
use crate::program::{Dims, Reduction, Scan, Value};

/// Reduces a tensor along axes, which it keeps. The result may have a wider type.
pub(super) type Reducer = fn(&mut Builder, Value, &[usize]) -> Built;

pub(super) fn reduce(b: &mut Builder, call: &Call, reducer: Reducer) -> Built {
    let x = call.input(0);
    let mut axes = axes_of(&call.list(b, "axes", 1)?.unwrap_or_default(), b.rank(x))?;
    if axes.is_empty() && !call.is_set("noop_with_empty_axes") {
        axes = (0..b.rank(x)).collect::<Dims>();
    }
    let reduced = reducer(b, x, &axes)?;
    let reduced = call.finish(b, reduced)?;
    if call.flag("keepdims").unwrap_or(true) { Ok(reduced) } else { b.squeeze(reduced, &axes) }
}

pub(super) fn sum(b: &mut Builder, x: Value, axes: &[usize]) -> Built {
    b.sum(x, axes)
}

pub(super) fn product(b: &mut Builder, x: Value, axes: &[usize]) -> Built {
    b.reduce(x, Reduction::Product, axes)
}

pub(super) fn greatest(b: &mut Builder, x: Value, axes: &[usize]) -> Built {
    extreme(b, x, Reduction::Max, axes)
}

pub(super) fn least(b: &mut Builder, x: Value, axes: &[usize]) -> Built {
    extreme(b, x, Reduction::Min, axes)
}

fn extreme(b: &mut Builder, x: Value, reduction: Reduction, axes: &[usize]) -> Built {
    match b.dtype(x) {
        DType::Bool => {
            let bytes = b.cast(x, DType::U8)?;
            b.reduce(bytes, reduction, axes)
        }
        // Flipping the sign bit keeps the order, and gives the right identity for no elements.
        DType::I8 => {
            let bytes = b.reinterpret(x, DType::U8)?;
            let shifted = b.compute(bytes ^ 0x80usize)?;
            let reduced = b.reduce(shifted, reduction, axes)?;
            let bytes = b.compute(reduced ^ 0x80usize)?;
            b.reinterpret(bytes, DType::I8)
        }
        _ => b.reduce(x, reduction, axes),
    }
}

/// The mean of integers truncates.
pub(super) fn mean(b: &mut Builder, x: Value, axes: &[usize]) -> Built {
    let x = roomy(b, x)?;
    b.mean(x, axes)
}

pub(super) fn l1(b: &mut Builder, x: Value, axes: &[usize]) -> Built {
    b.sum(abs(x), axes)
}

pub(super) fn sum_square(b: &mut Builder, x: Value, axes: &[usize]) -> Built {
    let x = b.widen(x)?;
    b.sum(x * x, axes)
}

pub(super) fn l2(b: &mut Builder, x: Value, axes: &[usize]) -> Built {
    let x = real(b, x)?;
    let squares = b.sum(x * x, axes)?;
    b.compute(sqrt(squares))
}

pub(super) fn log_sum(b: &mut Builder, x: Value, axes: &[usize]) -> Built {
    let x = real(b, x)?;
    let sum = b.sum(x, axes)?;
    b.compute(log(sum))
}

pub(super) fn log_sum_exp(b: &mut Builder, x: Value, axes: &[usize]) -> Built {
    let x = real(b, x)?;
    let peak = b.reduce(x, Reduction::Max, axes)?;
    let shift = b.compute(select(less(abs(peak), f64::INFINITY), peak, 0.0))?;
    // The greatest term is 1, and adding it would round away the others' digits.
    let (terms, is_lesser) = (b.compute(exp(x - shift))?, || less(x, shift));
    let lesser = b.sum(select(is_lesser(), terms, 0.0), axes)?;
    let greatest = b.sum(select(is_lesser(), 0.0, terms), axes)?;
    b.compute(log1p(lesser + (greatest - 1.0)) + shift)
}

/// `x` as `f32` or `f64`.
fn real(b: &mut Builder, x: Value) -> Built {
    if b.dtype(x).is_float() { b.widen(x) } else { b.cast(x, DType::F64) }
}

/// `x` in a type that a sum of many such is unlikely to overflow.
pub(super) fn roomy(b: &mut Builder, x: Value) -> Built {
    let is_short_integer = b.dtype(x).is_integer() && b.dtype(x).bits() < 64;
    if is_short_integer { b.cast(x, DType::I64) } else { b.widen(x) }
}

pub(super) fn cumulative(b: &mut Builder, call: &Call, scan: Scan) -> Built {
    let mut x = b.widen(call.input(0))?;
    let axis = match call.optional(1) {
        Some(axis) => axis_of(known_integer(b, axis, "axis")?, b.rank(x))?,
        None => call.axis(b, x, 0)?,
    };
    let (size, reverses) = (b.shape(x)[axis], call.is_set("reverse"));
    if reverses {
        x = b.flip(x, axis)?;
    }
    x = b.scan(x, scan, axis)?;
    if call.is_set("exclusive") && size > 0 {
        let earlier = b.prefix(x, axis, size - 1)?;
        x = b.pad_with(earlier, axis, [1, 0], if scan == Scan::Product { 1.0 } else { 0.0 })?;
    }
    if reverses {
        x = b.flip(x, axis)?;
    }
    call.finish(b, x)
}
