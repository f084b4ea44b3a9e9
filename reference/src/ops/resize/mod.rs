//! Resize and Upsample, one axis at a time.

mod axis;
mod sample;

use itertools::Itertools;
use tensorproof_ir::{DType, require};

use self::axis::{Transform, resized_axes};
use self::sample::{interpolate, nearest};
use super::interpolation::Kernel;
use crate::Result;
use crate::call::Call;
use crate::codec::integer_range;
use crate::number::{Int, Interval, Math, Scalar};
use crate::shape::Lanes;
use crate::value::Value;

pub(super) fn resize(call: &Call) -> Result<Value> {
    let cubic = Kernel::Cubic(call.float("cubic_coeff_a", -0.75).into());
    let modes = [("nearest", None), ("linear", Some(Kernel::Linear)), ("cubic", Some(cubic))];
    let (kernel, transform) = (call.choice("mode", &modes)?, Transform::of(call)?);
    let axes = resized_axes(call, transform)?;
    let (m, x) = (&call.math, call.input(0)?);
    let mut y = x.clone();
    if kernel.is_some() {
        require!(m.dtype != DType::Bool, "bool cannot be interpolated");
        let float = if m.is_float() { *m } else { m.of(DType::F32) };
        y = call.zip(float.dtype, &[call.read(x)], &|x| float.store(x[0]))?;
    }
    // Along an axis that stays as it is, a neighbour's weight is zero, which still spreads NaN.
    let spreads_nan = kernel.is_some() && x.iter().any(|x| !x.bounds().is_finite());
    // Coordinates are worked out in `f32` at best, whatever the type of the data.
    let geometry = m.of(DType::F32);

    // For each cropped axis, whether each element of the result comes from outside the input.
    let mut outside = Vec::new();
    for axis in axes.iter().sorted_by_key(|axis| axis.output > axis.input) {
        let mut shape = y.shape().to_vec();
        shape[axis.axis] = axis.output;
        call.budget.reserve(&shape)?;
        require!(axis.input > 0 || axis.output == 0, "the empty axis {} cannot grow", axis.axis);
        if axis.is_unchanged(transform) && !spreads_nan {
            continue;
        }
        let sources = (0..axis.output).map(|i| axis.source(&geometry, transform, i)).collect_vec();
        let lanes = match kernel {
            Some(kernel) => interpolate(call, &y, axis, &sources, kernel)?,
            None => nearest(call, &y, axis, &sources)?,
        };
        y = Value::new(y.dtype(), &shape, Lanes::new(&shape, &[axis.axis]).assemble(lanes))?;
        if transform == Transform::CropAndResize {
            outside.push((axis.axis, sources.iter().map(|&x| axis.is_outside(x)).collect_vec()));
        }
    }

    let fill = m.on_floats(|m| m.constant(call.float("extrapolation_value", 0.0)));
    let mut values = y.iter();
    call.tabulate(m.dtype, y.shape(), |index| {
        let value = values.next().unwrap_or(fill);
        let value = if y.dtype() == m.dtype { value } else { to_integer(m, value.bounds()) };
        outside.iter().fold(value, |value, (axis, is_outside)| {
            is_outside[index[*axis]].select(|| fill, || value)
        })
    })
}

/// ONNX does not say how an interpolated integer is rounded.
fn to_integer(m: &Math, y: Interval) -> Scalar {
    let (min, max) = integer_range(m.dtype);
    let clamped = |y: f64| (y as i128).clamp(min, max);
    let usual = Scalar::integer(clamped(y.lo.round_ties_even()));
    let wraps = y.lo <= min as f64 - 1.0 || y.hi >= max as f64 + 1.0;
    let around = Int::range(clamped(y.lo.floor()), clamped(y.hi.ceil()));
    m.either(usual, if wraps || y.nan { m.anything() } else { around.into() })
}
