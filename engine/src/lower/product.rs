//! Matrix products.

use tensorproof_ir::{DType, require};

use super::call::Call;
use super::quantize::dequantized;
use crate::build::formula::cast;
use crate::build::{Builder, Built};
use crate::program::{Plain, Size, Value, shape};

pub(super) fn matmul(b: &mut Builder, call: &Call) -> Built {
    let product = multiply(b, call.required(), false)?;
    call.finish(b, product)
}

/// `left` times `right`, or times its transpose.
fn multiply(b: &mut Builder, [left, right]: [Value; 2], transposes: bool) -> Built {
    if let Some(product) = dequantized::matmul(b, [left, right], transposes)? {
        return Ok(product);
    }
    let right = if transposes { b.swap_axes(right, 0, 1)? } else { right };
    b.matmul(left, right)
}

pub(super) fn gemm(b: &mut Builder, call: &Call) -> Built {
    let [mut left, right] = call.required();
    b.sizes::<2>(right, "B")?;
    if call.opset < 29 {
        b.sizes::<2>(left, "A")?;
    }
    if let (true, rank @ 2..) = (call.is_set("transA"), b.rank(left)) {
        left = b.swap_axes(left, rank - 2, rank - 1)?;
    }
    let product = multiply(b, [left, right], call.is_set("transB"))?;
    let (alpha, beta) = (call.real("alpha", 1.0), call.real("beta", 1.0));
    // Integers stay exact if both factors are whole.
    let is_whole = |factor: f64| f64::from(factor as i32) == factor;
    let dtype = match b.dtype(product) {
        dtype if dtype.is_float() || is_whole(alpha) && is_whole(beta) => dtype,
        _ => DType::F64,
    };
    let scaled = |b: &mut Builder, x: Value, factor: f64| match factor {
        1.0 => b.cast(x, dtype),
        _ if dtype.is_float() => b.compute(cast(x, dtype) * factor),
        _ => b.compute(x * factor as i64),
    };
    let mut y = scaled(b, product, alpha)?;
    if let Some(addend) = call.optional(2) {
        let addend = scaled(b, addend, beta)?;
        let addend = b.broadcast(addend, &b.dims(y))?;
        if beta != 0.0 {
            y = b.compute(y + addend)?;
        }
    }
    call.finish(b, y)
}

pub(super) fn grouped(b: &mut Builder, call: &Call) -> Built {
    let [x, mut weights, chosen] = call.required();
    b.sizes::<3>(weights, "the weights")?;
    if call.is_set("transB") {
        weights = b.swap_axes(weights, 1, 2)?;
    }
    let ([rows, _], [groups, _, columns]) =
        (b.sizes(x, "the input")?, b.sizes(weights, "weights")?);
    let [chosen_rows, choices] = b.sizes(chosen, "the group indices")?;
    require!(chosen_rows == rows, "{chosen_rows} rows of group indices do not fit {rows} of input");
    let chosen = b.checked_indices(chosen, groups)?;

    let mut y = if rows * choices < groups {
        let matrices = b.take(weights, 0, chosen)?;
        let vectors = b.regroup(x, 0..1, &shape![rows, 1, 1])?;
        let products = b.matmul(vectors, matrices)?;
        b.squeeze(products, &[2])?
    } else {
        // With this many rows it is cheaper to multiply by every group than to copy their weights.
        let products = b.matmul(x, weights)?;
        let (products, chosen) = (b.swap_axes(products, 0, 1)?, b.unsqueeze(chosen, 2)?);
        b.take_along(products, 1, chosen)?
    };
    if let Some(biases) = call.optional(3) {
        b.require_shape(biases, "the bias", &[groups, columns])?;
        let bias = b.take(biases, 0, chosen)?;
        y = b.compute(y + cast(bias, b.dtype(y)))?;
    }
    call.finish(b, y)
}

pub(super) fn determinant(b: &mut Builder, call: &Call) -> Built {
    let (x, shape) = (b.widen(call.input(0))?, b.dims(call.input(0)));
    let is_square = matches!(shape[..], [.., rows, columns] if rows == columns);
    require!(is_square, "the input must hold square matrices, not have shape {shape:?}");
    let batch = &shape[..shape.len() - 2];
    if shape.contains(&Size::ZERO) {
        return b.full(b.dtype(call.input(0)), batch, 1.0);
    }
    let matrices = b.flatten(x, 0..batch.len())?;
    let y = b.plain(Plain::Determinant, &[matrices], b.dtype(x), &[b.shape(matrices)[0]])?;
    let y = b.reshape(y, batch)?;
    call.finish(b, y)
}
