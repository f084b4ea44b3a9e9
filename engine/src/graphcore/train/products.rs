//! The gradients of matrix products and convolutions.

use itertools::Itertools;
use tensorproof_ir::{Node, Op, Result, unsupported};

use super::tape::{Tape, Typed};
use crate::build::broadcast_shapes;
use crate::lower;
use crate::program::concrete;

fn factors(tape: &Tape, node: &Node) -> Result<[Typed; 2]> {
    Ok([tape.differentiable(&node.inputs[0])?, tape.differentiable(&node.inputs[1])?])
}

pub(super) fn matmul(tape: &mut Tape, node: &Node, position: usize, dy: &Typed) -> Result<Typed> {
    product(tape, &factors(tape, node)?, position, dy)
}

pub(super) fn gemm(tape: &mut Tape, node: &Node, position: usize, dy: &Typed) -> Result<Typed> {
    let factor = |name| f64::from(node.float(name).unwrap_or(1.0));
    if position == 2 {
        let sum = tape.unbroadcast(dy, tape.differentiable(&node.inputs[2])?.shape())?;
        return tape.scaled(sum, factor("beta"));
    }
    let turned = |tape: &mut Tape, x: Typed, position: usize| {
        let is_transposed = node.flag(["transA", "transB"][position]) == Some(true);
        if is_transposed && x.shape().len() > 1 { swapped(tape, &x) } else { Ok(x) }
    };
    let [a, b] = factors(tape, node)?;
    let factors = [turned(tape, a, 0)?, turned(tape, b, 1)?];
    let gradient = product(tape, &factors, position, dy)?;
    let gradient = turned(tape, gradient, position)?;
    tape.scaled(gradient, factor("alpha"))
}

/// For NumPy's `matmul`.
fn product(tape: &mut Tape, factors: &[Typed; 2], position: usize, dy: &Typed) -> Result<Typed> {
    let [a, b] = factors;
    let depth = a.shape()[a.shape().len() - 1];
    // With one matrix on the right, every row on the left belongs to one product.
    let (a, b) = match *b.shape() {
        [_] | [_, _] => {
            let (rows, columns) = (a.ty.count() / depth, b.ty.count() / depth);
            (tape.reshape(a, &[rows, depth])?, tape.reshape(b, &[depth, columns])?)
        }
        _ if a.shape().len() == 1 => (tape.reshape(a, &[1, depth])?, b.clone()),
        _ => (a.clone(), b.clone()),
    };
    let dy = tape.reshape(dy, &product_shape(&a, &b)?)?;
    let (left, right, own) = match position {
        0 => (dy, swapped(tape, &b)?, a),
        _ => (swapped(tape, &a)?, dy, b),
    };
    let name = tape.graph.op(Op::MatMul, [&left.name, &right.name]);
    let sum = tape.unbroadcast(&left.like(name, &product_shape(&left, &right)?)?, own.shape())?;
    tape.reshape(&sum, factors[position].shape())
}

fn product_shape(a: &Typed, b: &Typed) -> Result<Vec<usize>> {
    let [a, b] = [a, b].map(|x| x.shape().split_at(x.shape().len() - 2));
    Ok([&concrete(&broadcast_shapes([a.0, b.0])?)[..], &[a.1[0], b.1[1]]].concat())
}

/// Transposes each matrix.
fn swapped(tape: &mut Tape, x: &Typed) -> Result<Typed> {
    let rank = x.shape().len();
    tape.transpose(x, &(0..rank - 2).chain([rank - 1, rank - 2]).collect_vec())
}

pub(super) fn conv(tape: &mut Tape, node: &Node, position: usize, dy: &Typed) -> Result<Typed> {
    if position == 2 {
        let mut channels = vec![1; dy.shape().len() - 1];
        channels[0] = dy.shape()[1];
        let sum = tape.unbroadcast(dy, &channels)?;
        return tape.reshape(&sum, &channels[..1]);
    }
    let [x, weights] = factors(tape, node)?;
    let params = lower::params_of_conv(node, tape.inference.model.opset, [&x.ty, &weights.ty]);
    let params =
        tape.inference.explain(node, params)?.ok_or_else(|| unsupported!("this window"))?;
    let grouped = tape.reshape(&weights, params.weights()?.shape())?;
    if position == 0 {
        let name = params.add_input_gradient(&mut tape.graph, [&dy.name, &grouped.name])?;
        return Ok(Typed { name, ..x });
    }
    let name = params.add_weight_gradient(&mut tape.graph, [&dy.name, &x.name])?;
    tape.reshape(&Typed { name, ..grouped }, weights.shape())
}
