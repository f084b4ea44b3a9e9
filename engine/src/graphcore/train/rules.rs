//! The gradient of each op.

use itertools::Itertools;
use tensorproof_ir::{Node, Op, Result, unsupported};

use super::products;
use super::tape::{Tape, Typed};
use crate::graphcore::expr::arg;
use crate::program::position_of;

/// What a node's input at `position` gets of the gradient `dy` of its output.
pub(super) fn gradient(tape: &mut Tape, node: &Node, position: usize, dy: &Typed) -> Result<Typed> {
    type Rule = fn(&mut Tape, &Node, usize, &Typed) -> Result<Typed>;
    let rule: Rule = match node.op {
        Op::Add | Op::Div | Op::Mean | Op::Mul | Op::Neg | Op::Relu | Op::Sub | Op::Sum => {
            elementwise
        }
        Op::Cast => cast,
        Op::Conv => products::conv,
        Op::Flatten | Op::Identity | Op::Reshape | Op::Squeeze | Op::Unsqueeze => reshape,
        Op::Gemm => products::gemm,
        Op::L1 => l1,
        Op::MatMul => products::matmul,
        Op::ReduceMean | Op::ReduceSum => reduce,
        Op::Transpose => transpose,
        op => return Err(node.error([], unsupported!("the gradient of {op}"))),
    };
    let x = tape.differentiable(&node.inputs[position]).map_err(|e| node.error([], e.into()))?;
    if x.ty.count() == 0 || dy.ty.count() == 0 {
        return tape.filled(0, &x.ty);
    }
    rule(tape, node, position, dy)
}

fn elementwise(tape: &mut Tape, node: &Node, position: usize, dy: &Typed) -> Result<Typed> {
    let x = tape.differentiable(&node.inputs[position])?;
    let y = tape.differentiable(&node.outputs[0])?;
    let part = match (node.op, position) {
        (Op::Neg, _) | (Op::Sub, 1) => tape.compute(-arg(0), &[dy])?,
        (Op::Mul, _) | (Op::Div, 0) => {
            let other = tape.differentiable(&node.inputs[1 - position])?;
            let expr = if node.op == Op::Mul { arg(0) * arg(1) } else { arg(0) / arg(1) };
            tape.compute(expr, &[dy, &other])?
        }
        (Op::Div, _) => tape.compute(-arg(0) * arg(1) / arg(2), &[dy, &y, &x])?,
        (Op::Mean, _) => tape.scaled(dy.clone(), 1.0 / node.inputs.len() as f64)?,
        (Op::Relu, _) => tape.compute(arg(0).select(0, arg(1).greater_than(0)), &[dy, &y])?,
        _ => dy.clone(),
    };
    tape.unbroadcast(&part, x.shape())
}

fn cast(tape: &mut Tape, node: &Node, _: usize, dy: &Typed) -> Result<Typed> {
    let Typed { ty, .. } = tape.differentiable(&node.inputs[0])?;
    Ok(Typed { name: tape.graph.node(Op::Cast, [&dy.name]).with("to", ty.dtype()).output(), ty })
}

fn reshape(tape: &mut Tape, node: &Node, _: usize, dy: &Typed) -> Result<Typed> {
    let x = tape.differentiable(&node.inputs[0])?;
    tape.reshape(dy, x.shape())
}

fn transpose(tape: &mut Tape, node: &Node, _: usize, dy: &Typed) -> Result<Typed> {
    let (axes, forward) = (0..dy.shape().len(), node.ints("perm"));
    let source = |axis: usize| forward.map(|order| position_of(order[axis], order.len()));
    tape.transpose(dy, &axes.rev().sorted_by_key(|&axis| source(axis)).collect_vec())
}

fn reduce(tape: &mut Tape, node: &Node, _: usize, dy: &Typed) -> Result<Typed> {
    let x = tape.differentiable(&node.inputs[0])?;
    let rank = x.shape().len();
    let listed = match tape.inference.data(node, node.inputs.get(1).map_or("", String::as_str))? {
        Some(axes) => axes.as_slice()?.to_vec(),
        None => node.ints("axes").unwrap_or_default().to_vec(),
    };
    let mut axes = listed.into_iter().filter_map(|axis| position_of(axis, rank)).collect_vec();
    if axes.is_empty() && node.flag("noop_with_empty_axes") != Some(true) {
        axes.extend(0..rank);
    }
    let terms = if node.op == Op::ReduceMean { x.ty.count() / dy.ty.count() } else { 1 };
    let share = tape.scaled(dy.clone(), 1.0 / terms as f64)?;
    tape.spread(&share, &axes, x.shape())
}

fn l1(tape: &mut Tape, node: &Node, _: usize, dy: &Typed) -> Result<Typed> {
    let x = tape.differentiable(&node.inputs[0])?;
    let terms = if node.string("reduction") == Some("Mean") { x.ty.count() } else { 1 };
    let lambda = f64::from(node.float("lambda").unwrap_or_default());
    let share = tape.scaled(dy.clone(), lambda / terms as f64)?;
    tape.compute(arg(0).signum() * arg(1), &[&x, &share])
}
