//! Matrix products.

use itertools::Itertools;
use tensorproof_ir::{invalid, require};

use crate::Result;
use crate::call::Call;
use crate::number::{Math, Row, Scalar};
use crate::shape::{Lanes, broadcast, broadcast_shape, flatten, for_each_index, volume};
use crate::value::Value;

/// The lanes of `value` along `axis`, ready for dot products.
pub(super) fn rows(call: &Call, value: &Value, axis: usize) -> Vec<Row> {
    let m = call.math.of(value.dtype());
    let row = |lane: &[usize]| lane.iter().map(|&position| m.read(value.get(position))).collect();
    Lanes::new(value.shape(), &[axis]).iter().map(row).collect()
}

/// `numpy.matmul`, in the type of `a`.
pub(super) fn mat_mul(call: &Call, a: &Value, b: &Value) -> Result<Value> {
    require!(a.rank() > 0 && b.rank() > 0, "a scalar is not a matrix");
    let (a_axis, b_axis) = (a.rank() - 1, b.rank().saturating_sub(2));
    let (a_batch, b_batch) = (&a.shape()[..a.rank().saturating_sub(2)], &b.shape()[..b_axis]);
    let (height, width) = (&a.shape()[a_batch.len()..a_axis], &b.shape()[b_axis + 1..]);
    let batch = broadcast_shape([a_batch, b_batch])?;
    let shape = [&batch, height, width].concat();
    reserve_products(call, &shape, a.shape()[a_axis], b.shape()[b_axis])?;
    let m = call.math.of(a.dtype());
    let a_rows = rows(call, a, a_axis);
    let b_columns = rows(call, b, b_axis);
    let (height, width) = (volume(height), volume(width));
    let mut scalars = Vec::with_capacity(volume(&shape));
    for_each_index(&batch, |index| {
        let matrix = |batch: &[usize]| {
            let own = index[index.len() - batch.len()..].iter().zip(batch);
            flatten(own.map(|(&i, &size)| i % size), batch)
        };
        let columns = &b_columns[matrix(b_batch) * width..][..width];
        for row in &a_rows[matrix(a_batch) * height..][..height] {
            scalars.extend(columns.iter().map(|column| m.dot(row, column)));
        }
    });
    call.result(m.dtype, &shape, scalars)
}

pub(super) fn reserve_products(
    call: &Call,
    shape: &[usize],
    a_length: usize,
    b_length: usize,
) -> Result<()> {
    require!(a_length == b_length, "rows of {a_length} do not match columns of {b_length}");
    call.budget.reserve(shape)?;
    call.budget.spend(shape, a_length)
}

pub(super) fn gemm(call: &Call) -> Result<Value> {
    let (m, a, b) = (&call.math, call.input(0)?, call.input(1)?);
    call.dimensions::<2>(1)?;
    let has_rank = a.rank() == 2 || (a.rank() > 0 && call.opset >= 29);
    require!(has_rank, "A cannot have rank {}", a.rank());
    let a_axis = a.rank() - if call.flag("transA", false) && a.rank() > 1 { 2 } else { 1 };
    let b_axis = usize::from(call.flag("transB", false));
    let mut shape = a.shape().to_vec();
    let length = shape.remove(a_axis);
    shape.push(b.shape()[1 - b_axis]);
    reserve_products(call, &shape, length, b.shape()[b_axis])?;
    let (alpha, beta) = (call.float("alpha", 1.0), call.float("beta", 1.0));
    let c = call.optional_operand(2);
    let c = c.as_ref().map(|c| broadcast(c, &shape)).transpose()?;
    let mut addends = c.iter().flatten().filter(|_| beta != 0.0 || call.opset < 29);
    let (a_rows, b_columns) = (rows(call, a, a_axis), rows(call, b, b_axis));
    let formula = |m: &Math, product, addend: Option<Scalar>| {
        let product = scaled(m, alpha, product);
        m.either_zero(addend.map_or(product, |c| m.add(product, scaled(m, beta, c))))
    };
    let is_whole = |x: f32| x.fract() == 0.0 && x.abs() <= (1 << f32::MANTISSA_DIGITS) as f32;
    let element = |(row, column)| {
        let (product, addend) = (m.dot(row, column), addends.next().copied());
        if m.is_float() || (is_whole(alpha) && is_whole(beta)) {
            return formula(m, product, addend);
        }
        // ONNX does not say when a fractional factor makes integers whole again.
        let late = m.on_floats(|m| formula(m, m.store(product), addend.map(|c| m.store(c))));
        m.either(late, m.anything())
    };
    call.result(m.dtype, &shape, a_rows.iter().cartesian_product(&b_columns).map(element).collect())
}

/// `factor * x`. As in BLAS, a zero factor may leave `x` unread.
pub(super) fn scaled(m: &Math, factor: f32, x: Scalar) -> Scalar {
    match factor {
        1.0 => x,
        0.0 => m.either(m.zero(), m.mul(m.zero(), x)),
        _ => m.mul(m.constant(factor), x),
    }
}

pub(super) fn grouped_mat_mul(call: &Call) -> Result<Value> {
    let m = &call.math;
    let ([tokens, length], weight_shape) = (call.dimensions(0)?, call.dimensions::<3>(1)?);
    let [_, selections] = call.dimensions(2)?;
    let axis = if call.flag("transB", false) { 2 } else { 1 };
    let (groups, width) = (weight_shape[0], weight_shape[3 - axis]);
    call.expect_shape(2, &[tokens, selections])?;
    call.expect_shape(3, &[groups, width])?;
    let shape = [tokens, selections, width];
    reserve_products(call, &shape, length, weight_shape[axis])?;
    let chosen = call.input(2)?.integers()?;
    if let Some(group) = chosen.iter().find(|group| !(0..groups as i64).contains(group)) {
        return Err(invalid!("group {group} is not one of the {groups}"));
    }
    let (inputs, weights) = (rows(call, call.input(0)?, 1), rows(call, call.input(1)?, axis));
    let bias = call.optional_operand(3);
    call.tabulate(m.dtype, &shape, |index| {
        let (group, column) = (chosen[index[0] * selections + index[1]] as usize, index[2]);
        let product = m.dot(&inputs[index[0]], &weights[group * width + column]);
        bias.as_ref().map_or(product, |bias| m.add(product, bias[[group, column]]))
    })
}
