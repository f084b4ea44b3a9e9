//! Quantisation, and products of quantised tensors.

use itertools::izip;
use tensorproof_ir::{DType, invalid, require};

use super::call::{Call, scalar_of};
use super::cast::{packed_range, rounding};
use super::convolution::{add_bias, correlate};
use super::window::Sliding;
use crate::build::formula::{cast, clamp, equal, max, min, round_even, select};
use crate::build::{Border, Builder, Built, Formula, resized};
use crate::program::{Convolution, Dims, Reduction, Value, Window};

pub(super) fn quantize(b: &mut Builder, call: &Call) -> Built {
    let dtype = match (call.dtype("output_dtype")?, call.optional(2).map(|zero| b.dtype(zero))) {
        (Some(asked), Some(zero)) if asked != zero => {
            return Err(invalid!("'output_dtype' is {asked}, but the zero point is {zero}").into());
        }
        (asked, zero) => asked.or(zero).unwrap_or(DType::U8),
    };
    let Aligned { x, scale, zero } = Aligned::new(b, call)?;
    let precision = call.precision("precision")?.unwrap_or(match b.dtype(scale) {
        DType::F8E8M0 => DType::F32,
        DType::I32 => DType::F64,
        dtype => dtype,
    });
    let y = store(b, call, cast(x, precision) / cast(scale, precision), zero, dtype)?;
    b.reshape(y, &b.dims(call.input(0)))
}

/// Rounds `scaled`, adds the zero point and saturates to `dtype`.
fn store(
    b: &mut Builder,
    call: &Call,
    scaled: Formula,
    zero: Option<Value>,
    dtype: DType,
) -> Built {
    let scaled = b.compute(scaled)?;
    let mut y = b.widen_stored(scaled)?;
    if dtype.is_integer() {
        y = b.compute(round_even(y))?;
    }
    // Adding zero to a float would change -0, whether or not the zero is a constant.
    if let Some(zero) = if dtype.is_float() { zero } else { unless_zero(b, zero)? } {
        y = b.compute(y + cast(zero, b.dtype(y)))?;
    }
    // A cast saturates only to whole bytes.
    if let Some([lowest, highest]) = packed_range(dtype) {
        y = b.compute(clamp(y, lowest, highest))?;
    }
    b.cast_with(y, dtype, rounding(call, dtype)?)
}

pub(super) fn dequantize(b: &mut Builder, call: &Call) -> Built {
    let Aligned { x, scale, zero } = Aligned::new(b, call)?;
    let dtype = call.dtype("output_dtype")?.unwrap_or(b.dtype(scale));
    let exact = if b.dtype(x) == DType::I32 { DType::I64 } else { DType::F32 };
    let x = less_zero(b, x, zero, exact)?;
    let y = b.compute(cast(cast(x, DType::F32) * cast(scale, DType::F32), dtype))?;
    b.reshape(y, &b.dims(call.input(0)))
}

fn unless_zero(b: &mut Builder, zero: Option<Value>) -> Built<Option<Value>> {
    let Some(zero) = zero else { return Ok(None) };
    Ok(b.uniform(zero)?.is_none_or(|number| number.to_bits() != 0).then_some(zero))
}

/// `x` less its zero point, in `dtype` if there is anything to subtract.
fn less_zero(b: &mut Builder, x: Value, zero: Option<Value>, dtype: DType) -> Built {
    match unless_zero(b, zero)? {
        Some(zero) => b.compute(cast(x, dtype) - cast(zero, dtype)),
        None => Ok(x),
    }
}

/// The three inputs of QuantizeLinear or DequantizeLinear, in shapes that broadcast.
struct Aligned {
    x: Value,
    scale: Value,
    zero: Option<Value>,
}

impl Aligned {
    fn new(b: &mut Builder, call: &Call) -> Built<Aligned> {
        let ([x, scale], zero) = (call.required(), call.optional(2));
        let (shape, block) = (b.dims(x), call.int("block_size").unwrap_or(0));
        require!(block >= 0, "'block_size' cannot be {block}");
        let parts = Aligned { x, scale, zero };
        if b.rank(scale) == 0 || block == 0 && (b.shape(scale) == [1] || call.opset < 13) {
            return parts.map(b, |b, parameter| scalar_of(b, parameter, "a scale or zero point"));
        }
        if let Some(zero) = zero {
            b.require_shape(zero, "the zero point", b.shape(scale))?;
        }
        let axis = call.axis(b, x, 1)?;
        let size = shape[axis];
        if block == 0 {
            b.require_shape(scale, "the scale", &[size])?;
            return parts.map(b, |b, parameter| b.align(parameter, axis, shape.len()));
        }
        let block = (block as usize).min(size.max(1));
        b.require_shape(scale, "the scale", &resized(&shape, axis, size.div_ceil(block)))?;
        if size.is_multiple_of(block) {
            let x = b.regroup(x, axis..axis + 1, &[size / block, block])?;
            return Aligned { x, ..parts }.map(b, |b, parameter| b.unsqueeze(parameter, axis + 1));
        }
        parts.map(b, |b, parameter| {
            let stretched = b.stretch(parameter, &resized(&vec![1; shape.len()], axis, block))?;
            b.slice(stretched, axis, 0..size)
        })
    }

    fn map(self, b: &mut Builder, change: impl Fn(&mut Builder, Value) -> Built) -> Built<Aligned> {
        let zero = self.zero.map(|zero| change(b, zero)).transpose()?;
        Ok(Aligned { x: self.x, scale: change(b, self.scale)?, zero })
    }
}

pub(super) fn dynamic(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let x = call.input(0);
    let axes: Dims = (0..b.rank(x)).collect();
    let mut extreme = |reduction| {
        let reduced = b.reduce(x, reduction, &axes)?;
        b.reshape(reduced, &[])
    };
    let (low, high) = (min(extreme(Reduction::Min)?, 0.0), max(extreme(Reduction::Max)?, 0.0));
    let range = b.compute(high - low.clone())?;
    let scale = b.compute(select(equal(range, 0.0), 1.0, range / 255.0))?;
    let zero = b.compute(cast(round_even(-low / scale), DType::U8))?;
    Ok(vec![store(b, call, x / scale, Some(zero), DType::U8)?, scale, zero])
}

/// Which operand of a product a scale or zero point belongs to.
#[derive(Clone, Copy)]
enum Side {
    /// The left matrix, which may have one for each row.
    Rows,
    /// The right matrix, which may have one for each column.
    Columns,
    Image,
    /// A convolution's weights, which may have one for each filter.
    Filters,
}

impl Side {
    /// `parameter` in a shape that broadcasts to that of the operand `x`.
    fn align(self, b: &mut Builder, parameter: Value, x: Value) -> Built {
        let (shape, given) = (b.dims(x), b.dims(parameter));
        let rank = shape.len();
        let (aligned, summed) = match (self, given.len()) {
            (_, 0 | 1) if b.count(parameter) == 1 => return b.reshape(parameter, &[]),
            (Side::Image, _) => return scalar_of(b, parameter, "the input's scale or zero point"),
            (Side::Filters, _) => {
                b.require_shape(
                    parameter,
                    "the weights' scale or zero point",
                    &shape[..rank.min(1)],
                )?;
                return b.align(parameter, 0, rank);
            }
            (Side::Rows, 1) => (b.unsqueeze(parameter, 1)?, 0),
            (Side::Rows, _) => (parameter, 0),
            (Side::Columns, _) => (parameter, 1),
        };
        let along_sum = b.shape(aligned).iter().rev().nth(summed).copied().unwrap_or(1);
        require!(
            rank >= 2 && along_sum == 1 && b.broadcast(aligned, &shape).is_ok(),
            "a scale or zero point of shape {given:?} does not fit an operand of shape {shape:?}"
        );
        Ok(aligned)
    }

    /// Input number `operand` less input number `zero`, in a type that holds the difference.
    fn centred(self, b: &mut Builder, call: &Call, operand: usize, zero: usize) -> Built {
        let x = call.input(operand);
        let zero = call.optional(zero).map(|zero| self.align(b, zero, x)).transpose()?;
        less_zero(b, x, zero, if b.dtype(x).is_float() { DType::F32 } else { DType::I16 })
    }
}

/// The product of two inputs, each given with the number of its zero point.
fn centred_product(
    b: &mut Builder,
    call: &Call,
    [left, left_zero]: [usize; 2],
    [right, right_zero]: [usize; 2],
) -> Built {
    let (bytes, right) = (call.input(left), Side::Columns.centred(b, call, right, right_zero)?);
    // Bytes multiply faster than their differences, and constant weights have constant sums.
    if let Some(zero) = call.optional(left_zero)
        && [b.dtype(bytes), b.dtype(right)] == [DType::U8, DType::I8]
        && b.is_constant(right)
        && b.rank(bytes).min(b.rank(right)) >= 2
    {
        let (zero, sums) = (Side::Rows.align(b, zero, bytes)?, b.matmul(bytes, right)?);
        let ones = b.full(DType::U8, &[1, b.shape(right)[b.rank(right) - 2]], 1.0)?;
        let totals = b.matmul(ones, right)?;
        return b.compute(sums - cast(zero, DType::I32) * totals);
    }
    let mut operands = [Side::Rows.centred(b, call, left, left_zero)?, right];
    if operands.iter().any(|&operand| b.dtype(operand).is_float()) {
        operands = [b.cast(operands[0], DType::F32)?, b.cast(operands[1], DType::F32)?];
    }
    b.matmul(operands[0], operands[1])
}

pub(super) fn matmul_integer(b: &mut Builder, call: &Call) -> Built {
    centred_product(b, call, [0, 2], [1, 3])
}

/// Correlates input 0, less its zero point, with centred `weights`.
fn centred_correlation(b: &mut Builder, call: &Call, weights: Value) -> Built {
    let bytes = call.input(0);
    let Sliding { mut windows, field, .. } =
        Sliding::new(call, b.shape(bytes), Some(b.shape(weights)))?;
    let is_local = |window: &Window| {
        window.size.saturating_mul(window.dilation).max(window.before.unsigned_abs()) <= 64
    };
    // As for products, and padding with the zero point makes it cancel there too.
    if let Some(zero) = call.optional(2)
        && [b.dtype(bytes), b.dtype(weights)] == [DType::U8, DType::I8]
        && b.is_constant(weights)
        && b.shape(weights)[1] > 1
        && windows.iter().all(|window| is_local(window) && window.stride <= 4)
    {
        let (zero, mut pads) = (Side::Image.align(b, zero, bytes)?, vec![[0; 2]; 2]);
        for (window, &inputs, &outputs) in izip!(&mut windows, &b.shape(bytes)[2..], &field) {
            let reach = (outputs as i64 - 1) * window.stride as i64
                + (window.size as i64 - 1) * window.dilation as i64
                + 1;
            let before = std::mem::take(&mut window.before) as i64;
            pads.push([before, (reach - before - inputs as i64).max(0)]);
        }
        let (padded, groups) =
            (b.pad(bytes, &pads, Border::Constant(zero))?, call.positive("group", Some(1))?);
        let sums = b.conv(padded, weights, Convolution { groups, windows }, &field)?;
        let totals = b.sum(cast(weights, DType::I32), &(1..b.rank(weights)).collect::<Dims>())?;
        let totals = b.swap_axes(totals, 0, 1)?;
        return b.compute(sums - cast(zero, DType::I32) * totals);
    }
    let x = Side::Image.centred(b, call, 0, 2)?;
    correlate(b, call, x, weights)
}

pub(super) fn conv_integer(b: &mut Builder, call: &Call) -> Built {
    let weights = Side::Filters.centred(b, call, 1, 3)?;
    centred_correlation(b, call, weights)
}

pub(super) fn linear_matmul(b: &mut Builder, call: &Call) -> Built {
    let sums = centred_product(b, call, [0, 2], [3, 5])?;
    let mut scales = [
        Side::Rows.align(b, call.input(1), call.input(0))?,
        Side::Columns.align(b, call.input(4), call.input(3))?,
    ];
    // Beside a vector the product lacks the axis that was summed, so the other's scale must too.
    for (side, summed) in [(0, 1), (1, 2)] {
        let rank = b.rank(scales[side]);
        if b.rank(call.input([3, 0][side])) == 1 && rank >= summed {
            scales[side] = b.squeeze(scales[side], &[rank - summed])?;
        }
    }
    requantize(b, call, sums, scales)
}

pub(super) fn linear_conv(b: &mut Builder, call: &Call) -> Built {
    let (x, weights) = (call.input(0), Side::Filters.centred(b, call, 3, 5)?);
    let sums = centred_correlation(b, call, weights)?;
    let sums = add_bias(b, sums, call.optional(8))?;
    let mut per_filter = Side::Filters.align(b, call.input(4), weights)?;
    if b.rank(per_filter) > 0 {
        per_filter = b.swap_axes(per_filter, 0, 1)?;
    }
    let scales = [Side::Image.align(b, call.input(1), x)?, per_filter];
    requantize(b, call, sums, scales)
}

/// Quantises a product's `sums` by inputs 6 and 7.
fn requantize(b: &mut Builder, call: &Call, sums: Value, scales: [Value; 2]) -> Built {
    let scale = scalar_of(b, call.input(6), "y_scale")?;
    let zero = scalar_of(b, call.input(7), "y_zero_point")?;
    let [sums, left, right, scale] =
        [sums, scales[0], scales[1], scale].map(|x| cast(x, DType::F32));
    store(b, call, sums * (left * right / scale), Some(zero), b.dtype(zero))
}
