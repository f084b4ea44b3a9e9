//! Recognises a softmax between two products.

use tensorproof_ir::DType;

use super::Readers;
use super::matcher::{Matcher, uniform_f32};
use crate::program::{Attention, Binary, Map, Operation, Primitive, Program, Unary, Value};

/// Keeps a chunk of keys and values within the second-level cache.
const WIDEST_HEAD: usize = 256;

pub(super) fn fuse(program: &mut Program, readers: &Readers) {
    for &value in &readers.needed {
        if let Some((attention, args)) = recognise(program, readers, value) {
            program.redefine(value, Operation::Attention(attention), &args);
        }
    }
}

fn recognise(
    program: &Program,
    readers: &Readers,
    value: Value,
) -> Option<(Attention, Vec<Value>)> {
    let matcher = Matcher(program);
    let is_private = |value: &Value| readers.of(*value) == 1;
    let product = |value: Value| match (program[value].operation()?, &program[value].args[..]) {
        (Operation::MatMul { .. }, &[a, b]) if program[value].dtype == DType::F32 => Some([a, b]),
        _ => None,
    };
    let times_number = |value: Value| {
        matcher.either_way(Binary::Mul, value, |x, number| Some((x, uniform_f32(program, number)?)))
    };
    // A product, what it is scaled by, and whether that divides it.
    let scaled_product = |value: Value| {
        let quotient = matcher.binary(Binary::Div, value);
        let quotient = quotient.and_then(|[x, number]| Some((x, uniform_f32(program, number)?)));
        let (inner, scale) = quotient.or_else(|| times_number(value)).unwrap_or((value, 1.0));
        let factors = product(inner).filter(|_| is_private(&value) && is_private(&inner))?;
        Some((factors, scale, quotient.is_some()))
    };

    let [shares, values] = product(value).filter(|[shares, _]| is_private(shares))?;
    let cleared = without_nan(program, shares).filter(|&softmax| readers.of(softmax) == 3);
    let softmax = &program[cleared.unwrap_or(shares)];
    let last = softmax.shape.len() - 1;
    if softmax.operation() != Some(&Operation::Softmax { axis: last, log: false }) {
        return None;
    }
    let scores = Some(softmax.args[0]).filter(is_private)?;
    let biased =
        matcher.either_way(Binary::Add, scores, |x, bias| Some((scaled_product(x)?, Some(bias))));
    let ((factors, scale, divides), bias) =
        biased.or_else(|| Some((scaled_product(scores)?, None)))?;
    let [(queries, query_scale), (keys, key_scale)] =
        factors.map(|factor| times_number(factor).unwrap_or((factor, 1.0)));

    let (rows, sizes) =
        (softmax.shape[last - 1], [queries, values].map(|x| program[x].shape[last]));
    let suits = sizes.iter().all(|&size| size > 0 && size <= WIDEST_HEAD)
        && (sizes.iter().all(|size| size.is_multiple_of(Attention::FEATURES_BY_QUERY))
            || rows >= Attention::FEWEST_QUERIES)
        && softmax.shape[last] > 0;
    let scales = [query_scale, key_scale, scale].map(f32::to_bits);
    let attention = Attention { scales, divides, clears_nan: cleared.is_some() };
    suits.then(|| (attention, [queries, keys, values].into_iter().chain(bias).collect()))
}

/// `x`, if `value` is `x` with zero for NaN, as PyTorch guards a row that is wholly masked.
fn without_nan(program: &Program, value: Value) -> Option<Value> {
    let (Primitive::Map(Map::Select), &[is_nan, zero, x]) =
        (&program[value].primitive, &program[value].args[..])
    else {
        return None;
    };
    let matcher = Matcher(program);
    let compared = matcher.binary(Binary::Equal, matcher.unary(Unary::Not, is_nan)?)?;
    (compared == [x, x] && uniform_f32(program, zero)?.to_bits() == 0).then_some(x)
}
