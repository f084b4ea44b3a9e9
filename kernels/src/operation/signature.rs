//! What each operation requires of its arguments. Kernels that follow addresses rely on it.

use itertools::{Itertools, izip};
use tensorproof_ir::{DType, OpError, TensorType, require};

use super::{Convolution, Dims, Expression, LowBit, Operation, Pooling, PostOp, Term, Window};
use crate::schedule::{Operand, Request};

/// Whether a product that sums in `to` reads `from` directly: the cast changes no value.
pub fn widens_exactly(from: DType, to: DType) -> bool {
    use DType::*;
    match to {
        F32 | F16 | BF16 => from.is_float() && from != F8E8M0 && from.bits() < to.bits(),
        I32 | I16 => matches!(from, U8 | I8 | I16) && from != to,
        _ => false,
    }
}

/// The type in which a product that gives `result` sums factors of type `factor`.
pub fn sum_type(factor: DType, result: DType) -> DType {
    if result == DType::F32 && factor.is_integer() { DType::I32 } else { result }
}

pub(crate) fn check(
    operation: &Operation,
    args: &[&Operand],
    request: Request,
) -> Result<(), OpError> {
    let Request { dtype, shape, order } = request;
    let is_order = |order: &Dims| {
        order.len() == shape.len() && (0..shape.len()).all(|axis| order.contains(&axis))
    };
    require!(
        !shape.contains(&0)
            && TensorType::check_size(shape).is_ok()
            && order.is_none_or(is_order)
            && fits(operation, args, dtype, shape),
        "{operation:?} cannot make {dtype}{shape:?} of {}",
        args.iter().map(|arg| format!("{}{:?}", arg.dtype, arg.shape())).format(", ")
    );
    Ok(())
}

fn fits(operation: &Operation, args: &[&Operand], dtype: DType, shape: &[usize]) -> bool {
    use DType::{Bool, F32, F64, I32, I64};
    use Operation::*;
    let is = |x: &Operand, dtype: DType, shape: &[usize]| x.dtype == dtype && x.shape() == shape;
    let is_epilogue = |steps: &[PostOp], operands: &[&Operand], sum: DType| {
        let fits = |(at, (step, x)): (usize, (&PostOp, &&Operand))| match step {
            PostOp::Centre => {
                sum == I32 && steps[..at].iter().all(|it| it == step) && is(x, I32, shape)
            }
            _ => is(x, F32, shape),
        };
        steps.len() == operands.len()
            && (steps.is_empty() || dtype == F32)
            && steps.iter().zip(operands).enumerate().all(fits)
    };
    let multiplies = |factors: [&Operand; 2], steps: &[PostOp], operands: &[&Operand]| {
        let sum = sum_type(factors[0].dtype, dtype);
        factors.iter().all(|x| x.dtype == sum || widens_exactly(x.dtype, sum))
            && is_epilogue(steps, operands, sum)
    };
    let differs_along = |x: &Operand, axis: usize| {
        axis < shape.len() && same_but(x.shape(), shape, |other| other == axis)
    };
    match (operation, args) {
        (Iota, []) => dtype == I64 && shape.len() == 1,
        (Copy, [x]) => is(x, dtype, shape),
        (Concat(corners), parts) => is_tiling(corners, parts, dtype, shape),
        (Unpack, [x]) => dtype.is_packed() && x.dtype == DType::U8,
        (Pack, [x]) => x.dtype.is_packed() && dtype == DType::U8,
        (Scale(_), [x]) => x.dtype == I32 && dtype == F32 && shape.is_empty(),
        (Map(expression), args) => is_expression(expression, args, dtype, shape),
        (Reduce { axes, .. }, [x]) => {
            x.dtype == dtype
                && axes.iter().all(|&axis| shape.get(axis) == Some(&1))
                && same_but(x.shape(), shape, |axis| axes.contains(&axis))
        }
        (Softmax { axis, .. } | Scan { axis, .. }, [x]) => {
            *axis < shape.len() && is(x, dtype, shape)
        }
        (Normalize { axis, epilogue, .. }, [x, rest @ ..]) => {
            *axis <= shape.len() && is(x, dtype, shape) && is_epilogue(epilogue, rest, dtype)
        }
        (MatMul { epilogue }, [a, b, rest @ ..]) => {
            is_product(a.shape(), b.shape(), shape) && multiplies([a, b], epilogue, rest)
        }
        (Conv { convolution, epilogue }, [x, weights, rest @ ..]) => {
            is_convolution(convolution, x.shape(), weights.shape(), shape)
                && multiplies([x, weights], epilogue, rest)
        }
        (Pool { pooling, windows }, [x]) => {
            matches!(x.dtype, F32 | F64)
                && dtype == if *pooling == Pooling::ArgMax { I64 } else { x.dtype }
                && slides(windows, shape)
                && same_but(x.shape(), shape, |axis| axis >= 2)
        }
        (Col2Im(windows), [x]) => x.dtype == dtype && shape.len() == 2 + windows.len(),
        (Gather(axis), [x, indices]) => {
            x.dtype == dtype
                && is(indices, I64, shape)
                && x.shape().len() == shape.len()
                && *axis < shape.len()
        }
        (Scatter(_), [x, indices, updates]) => {
            shape.len() == 3
                && is(x, dtype, shape)
                && is(updates, dtype, indices.shape())
                && indices.dtype == I64
                && differs_along(indices, 1)
        }
        (Locate { sizes, .. }, [x]) => {
            (x.dtype, dtype) == (I64, I64) && x.shape().split_last() == Some((&sizes.len(), shape))
        }
        (CountTrue | FindTrue, [x]) => (x.dtype, dtype) == (Bool, I64),
        (Top { axis, .. }, [x]) => dtype == I64 && differs_along(x, *axis),
        (Resample(axis), [x, sources, weights]) => {
            x.dtype == dtype && differs_along(x, *axis) && is(sources, I64, weights.shape())
        }
        (LowBitMatMul { form, epilogue }, [x, codes, scales, rest @ ..]) => {
            let LowBit { bits, block, quantizes } = *form;
            let (zeros, rest) = rest.split_at(rest.len().saturating_sub(epilogue.len()));
            let Some((&depth, &columns)) = x.shape().last().zip(shape.last()) else { return false };
            matches!(bits, 2 | 4 | 8)
                && (block >= 16 && block.is_power_of_two())
                && (depth > 0 && depth.is_multiple_of(block))
                && (!quantizes || block <= LowBit::LONGEST_QUANTIZED)
                && (x.dtype, dtype) == (F32, F32)
                && differs_along(x, shape.len() - 1)
                && is(codes, DType::U8, &[columns, depth * bits / 8])
                && (scales.dtype == F32 || widens_exactly(scales.dtype, F32))
                && scales.shape() == [columns, depth / block]
                && zeros.len() <= 1
                && zeros.iter().all(|zeros| is(zeros, F32, scales.shape()))
                && is_epilogue(epilogue, rest, F32)
        }
        (ByteRange, [x]) => (x.dtype, dtype, shape) == (F32, F32, &[2]),
        (Append, [before, after, rows @ ..]) => {
            let is_part =
                |x: &&Operand| x.dtype == dtype && differs_along(x, 2) && x.shape()[2] > 0;
            shape.len() == 4
                && [before, after].iter().all(|lengths| is(lengths, I64, &[shape[0], 1]))
                && (1..=2).contains(&rows.len())
                && rows.iter().all(is_part)
        }
        (Rotate { .. }, [x, cos, sin]) => {
            dtype == F32 && is(x, F32, shape) && cos.dtype == F32 && is(sin, F32, cos.shape())
        }
        (Attention(_), [queries, keys, values, bias @ ..]) => {
            let mut scores = Dims::from_slice(shape);
            if let Some((last, &count)) = scores.last_mut().zip(keys.shape().last()) {
                *last = count;
            }
            dtype == F32
                && is_product(queries.shape(), keys.shape(), &scores)
                && is_product(&scores, values.shape(), shape)
                && bias.len() <= 1
                && bias.iter().all(|bias| bias.shape() == &scores[..])
        }
        (Plain(plain), args) => plain.fits(args, dtype, shape),
        (LstmCell, [sums, cell]) => {
            let &[2, batch, hidden] = shape else { return false };
            dtype == F32 && is(sums, F32, &[batch, 4 * hidden]) && is(cell, F32, &[batch, hidden])
        }
        (GruCell, [recurred, input, state]) => {
            let &[batch, hidden] = shape else { return false };
            dtype == F32
                && is(state, F32, shape)
                && [recurred, input].iter().all(|x| is(x, F32, &[batch, 3 * hidden]))
        }
        _ => false,
    }
}

/// Whether two shapes have one rank, and agree on each axis that is not `exempt`.
fn same_but(a: &[usize], b: &[usize], exempt: impl Fn(usize) -> bool) -> bool {
    a.len() == b.len() && (0..a.len()).all(|axis| exempt(axis) || a[axis] == b[axis])
}

fn is_product(left: &[usize], right: &[usize], result: &[usize]) -> bool {
    let Some(rows) = result.len().checked_sub(2) else { return false };
    same_but(left, result, |axis| axis == rows + 1)
        && same_but(right, result, |axis| axis == rows)
        && left[rows + 1] == right[rows]
}

pub(crate) fn is_convolution(
    Convolution { groups, windows }: &Convolution,
    input: &[usize],
    weights: &[usize],
    result: &[usize],
) -> bool {
    slides(windows, result)
        && same_but(input, result, |axis| axis > 0)
        && weights.len() == result.len()
        && weights[0] == result[1]
        && weights[0].is_multiple_of(*groups)
        && weights[1].checked_mul(*groups) == Some(input[1])
        && weights[2..].iter().eq(windows.iter().map(|window| &window.size))
}

/// Whether `result` is `[N, C, field..]` for these windows, and no tap's position overflows.
fn slides(windows: &[Window], result: &[usize]) -> bool {
    let is_sound = |(window, &outputs): (&Window, &usize)| {
        let reach = |count: usize, step: usize| count.saturating_sub(1).saturating_mul(step);
        let last =
            reach(outputs, window.stride).saturating_add(reach(window.size, window.dilation));
        window.stride.min(window.dilation).min(window.input_dilation) > 0
            && isize::try_from(last).is_ok_and(|last| last.checked_sub(window.before).is_some())
    };
    result.len() == 2 + windows.len() && windows.iter().zip(&result[2..]).all(is_sound)
}

fn is_expression(
    Expression { terms }: &Expression,
    args: &[&Operand],
    dtype: DType,
    shape: &[usize],
) -> bool {
    let is_defined = |(position, (term, dtype)): (usize, &(Term, DType))| match term {
        Term::Argument(at) => args.get(*at).is_some_and(|arg| arg.dtype == *dtype),
        Term::Apply(_, operands) => operands.iter().all(|&operand| operand < position),
    };
    args.iter().all(|arg| arg.shape() == shape)
        && terms.last().is_some_and(|last| last.1 == dtype)
        && terms.iter().enumerate().all(is_defined)
}

/// Whether the parts cover `shape` once. Threads write them at the same time.
fn is_tiling(corners: &[Dims], parts: &[&Operand], dtype: DType, shape: &[usize]) -> bool {
    let is_inside = |(corner, part): (&Dims, &&Operand)| {
        (part.dtype, corner.len(), part.shape().len()) == (dtype, shape.len(), shape.len())
            && izip!(corner, part.shape(), shape)
                .all(|(at, &n, &size)| at.saturating_add(n) <= size)
    };
    let precedes =
        |a: usize, b: usize, axis| corners[a][axis] + parts[a].shape()[axis] <= corners[b][axis];
    let (mut axes, count) = (0..shape.len(), parts.len());
    let are_apart =
        |a, b| (0..shape.len()).any(|axis| precedes(a, b, axis) || precedes(b, a, axis));
    corners.len() == count
        && corners.iter().zip(parts).all(is_inside)
        && parts.iter().map(|part| part.layout.count()).sum::<usize>() == shape.iter().product()
        // Only parts that follow each other along one axis are ever many.
        && (axes.any(|axis| (1..count).all(|at| precedes(at - 1, at, axis)))
            || (0..count).all(|a| (0..a).all(|b| are_apart(a, b))))
}
