//! Products and convolutions of quantised tensors.

use tensorproof_ir::{DType, require};

use super::store;
use super::sums::{self, Bytes};
use crate::build::formula::cast;
use crate::build::{Builder, Built};
use crate::lower::call::{Call, scalar_of};
use crate::lower::convolution::add_bias;
use crate::program::{Size, Value};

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
        let along_sum = b.shape(aligned).iter().rev().nth(summed).copied().unwrap_or(Size::ONE);
        require!(
            rank >= 2 && along_sum == 1 && b.broadcast(aligned, &shape).is_ok(),
            "a scale or zero point of shape {given:?} does not fit an operand of shape {shape:?}"
        );
        Ok(aligned)
    }

    /// Input number `operand`, with input number `zero`.
    fn bytes(self, b: &mut Builder, call: &Call, [operand, zero]: [usize; 2]) -> Built<Bytes> {
        let codes = call.input(operand);
        let zero = call.optional(zero).map(|zero| self.align(b, zero, codes)).transpose()?;
        Ok(Bytes { codes, zero })
    }
}

/// The product of input 0 and another, which is given with the number of its zero point.
fn centred_product(b: &mut Builder, call: &Call, right: [usize; 2]) -> Built {
    let [left, right] = [Side::Rows.bytes(b, call, [0, 2])?, Side::Columns.bytes(b, call, right)?];
    sums::product(b, left, right)
}

/// The same for a convolution.
fn centred_correlation(b: &mut Builder, call: &Call, weights: [usize; 2]) -> Built {
    let [x, weights] =
        [Side::Image.bytes(b, call, [0, 2])?, Side::Filters.bytes(b, call, weights)?];
    sums::correlation(b, call, x, weights)
}

pub(in crate::lower) fn matmul_integer(b: &mut Builder, call: &Call) -> Built {
    centred_product(b, call, [1, 3])
}

pub(in crate::lower) fn conv_integer(b: &mut Builder, call: &Call) -> Built {
    centred_correlation(b, call, [1, 3])
}

pub(in crate::lower) fn linear_matmul(b: &mut Builder, call: &Call) -> Built {
    let sums = centred_product(b, call, [3, 5])?;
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
    let (x, weights) = (call.input(0), call.input(3));
    let sums = centred_correlation(b, call, [3, 5])?;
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
