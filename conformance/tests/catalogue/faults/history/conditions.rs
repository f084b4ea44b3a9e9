//! What a runtime knows of a value before the model runs.

use tensorproof_ir::Dim;
use tensorproof_ir::Op::{Add, Constant, Gather, Mul, Shape, Sub, Transpose};

use crate::runtime::{Site, when};

/// Whether a value is an initializer or the result of a Constant.
pub(super) fn is_constant(c: &Site, name: &String) -> bool {
    c.graph.constants.contains_key(name) || c.maker(name).is_some_and(|it| it.node.op == Constant)
}

/// Goes on only if operand number `at` is a constant.
pub(super) fn fixed(c: &Site, at: usize) -> Option<()> {
    when(is_constant(c, c.node.inputs.get(at)?))
}

/// The declared dimensions of the input that a value has its shape from, through unary ops.
pub(super) fn declared<'a>(c: &'a Site, name: &String) -> Option<&'a [Dim]> {
    let Some(maker) = c.maker(name) else {
        return c.graph.inputs.iter().find(|it| it.name == *name)?.shape.as_deref();
    };
    when(maker.inputs.len() == 1 && maker.node.op != Transpose)?;
    when(maker.x(0)?.shape() == maker.y.shape())?;
    declared(c, &maker.node.inputs[0])
}

/// Whether a value has a single user and is no output.
pub(super) fn is_private(c: &Site, name: &String) -> bool {
    c.graph.nodes.iter().filter(|it| it.inputs.contains(name)).count() == 1
        && c.graph.outputs.iter().all(|it| it.name != *name)
}

/// Whether a value is one size out of a Shape, or arithmetic on such a size.
pub(super) fn is_size(c: &Site, name: &String) -> bool {
    c.maker(name).filter(|it| it.y.count() == 1).is_some_and(|it| {
        match (it.node.op, it.node.inputs.as_slice()) {
            (Gather, [data, index]) => {
                c.maker(data).is_some_and(|it| it.node.op == Shape) && is_constant(c, index)
            }
            (Add | Sub | Mul, [a, b]) => is_size(c, a) && (is_size(c, b) || is_constant(c, b)),
            _ => false,
        }
    })
}

pub(super) fn signed(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}
