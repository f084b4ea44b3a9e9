//! Control flow.

use tensorproof_ir::{DType, Op};

use super::data::SUMMABLE;
use crate::generate::draft::Fill::Dyadic;
use crate::generate::draft::{Generated, Role, Value};

/// An `If` whose branches capture `x` and keep its shape.
pub(super) fn branch(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape = x.prefer(SUMMABLE).shape()?;
    let body = || {
        let y = match g.below(8) {
            0..3 => g.attempt(|| {
                let op = g.pick(&[Op::Add, Op::Sub, Op::Mul]);
                Some(x.either_way(op, x.peer(&g.narrower(&shape))))
            }),
            3..6 => x.apply_any(&[Op::Neg, Op::Relu, Op::Abs, Op::Clip, Op::CumSum, Op::Softmax]),
            6 if shape.len() < 3 => g.attempt(|| branch(op, x)),
            _ => None,
        };
        // A branch's result must be made inside it.
        y.or_else(|| Some(if g.chance(50) { x } else { x.peer(&shape) }.then(Op::Identity)))
    };
    let condition = g.leaf(Role::Peer, DType::Bool, g.pick(&[&[][..], &[], &[1]]), Dyadic);
    Some(g.node(op, [condition]).branch("then_branch", body)?.branch("else_branch", body)?.output())
}
