//! Products and convolutions of quantised tensors.

use itertools::izip;
use tensorproof_ir::{DType, require};

use super::{less_zero, store};
use crate::build::formula::cast;
use crate::build::{Border, Builder, Built};
use crate::lower::call::{Call, scalar_of};
use crate::lower::convolution::{add_bias, correlate};
use crate::lower::window::Sliding;
use crate::program::{Convolution, Dims, Value, Window};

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

pub(in crate::lower) fn matmul_integer(b: &mut Builder, call: &Call) -> Built {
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

pub(in crate::lower) fn conv_integer(b: &mut Builder, call: &Call) -> Built {
    let weights = Side::Filters.centred(b, call, 1, 3)?;
    centred_correlation(b, call, weights)
}

pub(in crate::lower) fn linear_matmul(b: &mut Builder, call: &Call) -> Built {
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

pub(in crate::lower) fn linear_conv(b: &mut Builder, call: &Call) -> Built {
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
