//! Element-wise ops.

use tensorproof_ir::{AttributeKind, DType, Op};

use super::data::{ANYTHING, SUMMABLE, ordered};
use crate::generate::draft::Fill::*;
use crate::generate::draft::{Generated, Pending, Role, Value, ensure};

pub(super) fn unary(op: Op, x: Value) -> Generated {
    // Opset 9 allowed Erf on integers without saying how it rounds.
    ensure(op != Op::Erf || x.dtype().is_float() || !x.draft.standard_only)?;
    let g = x.draft;
    // A coarse approximation is worst over some short stretch, which only many values will find.
    x.prefer(ANYTHING).shape_or(|| {
        if g.chance(25) && !g.is_long() { vec![g.size(100..=300)] } else { g.operand_shape() }
    })?;
    Some(coefficients(op, x, g.node(op, [x]))?.output())
}

pub(super) fn gated(op: Op, x: Value) -> Generated {
    let shape = x.prefer(ANYTHING).elementwise()?;
    Some(coefficients(op, x, x.draft.node(op, [x, x.weights(&shape)]))?.output())
}

/// Sets the attributes of an activation.
fn coefficients<'g>(op: Op, x: Value<'g>, mut node: Pending<'g>) -> Option<Pending<'g>> {
    let g = x.draft;
    for attribute in &g.schema(op)?.attributes {
        let (name, coefficient) = (attribute.name, g.coefficient());
        node = match attribute.kind {
            AttributeKind::Int => node.flag(name),
            AttributeKind::String => node.maybe(name, g.pick(&["tanh", "tanh", "none"])),
            _ if x.dtype().is_integer() => node.maybe(name, g.int(0..=3) as f32),
            _ if op == Op::Celu || name == "lambd" => {
                node.maybe(name, coefficient.abs().max(0.125))
            }
            _ => node.maybe(name, coefficient),
        };
    }
    Some(node)
}

/// A second operand: `x` itself, a constant with a fast path, or more data like it.
fn other(x: Value) -> Generated {
    let (g, shape) = (x.draft, x.elementwise()?);
    Some(match g.below(20) {
        0 => x,
        1 | 2 if x.dtype() != DType::Bool => {
            x.scalar(g.pick(&[0.0, -0.0, 1.0, -1.0, 2.0, 0.5, 3.0, 0.1]))
        }
        _ => x.peer(&g.partner(&shape)),
    })
}

pub(super) fn binary(op: Op, x: Value) -> Generated {
    match op {
        Op::Add | Op::Sub | Op::Mul => {
            x.prefer(&[(8, Mixed), (4, Smooth), (4, Dyadic), (1, Offset), (1, Close), (1, Small)])
        }
        _ => x.prefer(&[(6, Mixed), (5, Close), (4, Ties), (3, Dyadic)]),
    };
    Some(x.either_way(op, other(x)?))
}

pub(super) fn divide(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape =
        x.prefer(&[(7, Mixed), (5, Dyadic), (3, Smooth), (2, Large), (1, Small)]).elementwise()?;
    let is_float = x.dtype().is_float();
    // Division by zero, and of the least integer by -1, may trap.
    let node = if is_float {
        let y = other(x)?;
        g.node(op, if g.chance(25) { [y, x] } else { [x, y] })
    } else if g.chance(20) {
        let minus_one = if x.fill() == Dyadic && x.dtype().bits() > 16 { -1.0 } else { -2.0 };
        let divisor: f64 = g.pick(&[1.0, 2.0, 4.0, 8.0, 3.0, 7.0, -4.0, minus_one]);
        let divisor = if x.dtype().is_signed_integer() { divisor } else { divisor.abs() };
        g.node(op, [x, x.scalar(divisor)])
    } else {
        g.node(op, [x, g.leaf(Role::Peer, x.dtype(), &g.partner(&shape), Divisors)])
    };
    let must_truncate = op == Op::Mod && is_float && g.opset < 28;
    Some(if must_truncate { node.with("fmod", 1) } else { node.flag("fmod") }.output())
}

pub(super) fn power(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let is_float = x.dtype().is_float();
    x.prefer(if is_float { ANYTHING } else { &[(2, Dyadic), (2, Whole(-3, 3)), (1, Smooth)] });
    let shape = g.partner(&x.elementwise()?);
    let dtype = if g.chance(30) && g.opset >= 12 { g.operand_dtype(op, 1)? } else { x.dtype() };
    let exponents = |fill| g.leaf(Role::Peer, dtype, &shape, fill);
    let exponent = match (is_float, x.fill()) {
        (true, _) if g.chance(45) => {
            let value = g.pick(&[2.0, 3.0, 0.5, 0.5, -1.0, -0.5, 0.0, 1.0, -2.0, 1.5, 4.0]);
            g.numbers(dtype, &vec![1; g.pick(&[0, 0, 1])], &[value])
        }
        (true, _) => exponents(g.pick(&[Whole(-4, 5), Dyadic, Smooth, x.fill()])),
        // 3^39 is the last power of three in 64 bits, and far past what f64 holds exactly.
        (false, Whole(..)) => exponents(Whole(0, if x.dtype().bits() == 64 { 39 } else { 19 })),
        (false, Smooth) => exponents(Whole(0, 2)),
        (false, _) => exponents(Whole(0, 5)),
    };
    Some(x.and(op, exponent))
}

pub(super) fn shift(op: Op, x: Value) -> Generated {
    let (g, width) = (x.draft, x.dtype().bits() as i64);
    let shape = g.partner(&x.prefer(&[(1, Bits), (1, Mixed)]).elementwise()?);
    let amounts = if g.opset >= 28 { Whole(-2, width + 2) } else { Whole(0, width - 1) };
    let amounts = g.leaf(Role::Peer, x.dtype(), &shape, amounts);
    Some(g.node(op, [x, amounts]).with("direction", g.pick(&["LEFT", "RIGHT"])).output())
}

pub(super) fn variadic(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape = x
        .prefer(if matches!(op, Op::Max | Op::Min) { ordered(x) } else { SUMMABLE })
        .elementwise()?;
    let operand = |at| match at {
        0 => x,
        _ if g.chance(8) => x,
        _ if g.opset < 8 => x.peer(&shape),
        1 => x.peer(&g.partner(&shape)),
        _ => x.peer(&g.narrower(&shape)),
    };
    let many = if g.is_long() { 5 } else { g.size(5..=18) };
    let count = g.weighted(&[(2, 1), (7, 2), (7, 3), (3, 4), (1, many)]);
    Some(g.node(op, g.shuffled((0..count).map(operand))).output())
}

pub(super) fn clip(op: Op, x: Value) -> Generated {
    let g = x.draft;
    x.prefer(&[(4, Mixed), (3, Dyadic), (2, Smooth), (1, Close)]).elementwise()?;
    let run = g.per_run();
    let low =
        run.pick(&[0.0, 0.0, -1.0, 1.0, -2.5, -0.5, -2.0, 0.5, -6.0, 2.0, 0.1, f64::NEG_INFINITY]);
    let high = low.max(-3.0) + run.pick(&[6.0, 1.0, 2.0, 0.5, 3.0, 0.0, -1.0, -2.0, f64::INFINITY]);
    let [low, high] = [low, high].map(|bound| g.chance(78).then_some(bound));
    let node = g.node(op, [x]);
    if g.opset < 11 {
        let [low, high] = [low, high].map(|bound| bound.map(|bound| bound as f32));
        return Some(node.given("min", low).given("max", high).output());
    }
    let like_data = x.fill() == Close || x.dtype().is_integer() && g.chance(30);
    let bound = |value| if like_data { x.peer(&[]) } else { x.scalar(value) };
    Some(node.input(low.map(bound)).input(high.map(bound)).output())
}

pub(super) fn select(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape = x.prefer(ANYTHING).elementwise()?;
    let shapes = g.shuffled([g.partner(&shape), g.narrower(&shape)]);
    let condition = g.leaf(Role::Peer, DType::Bool, &shapes[0], Dyadic);
    let choices = g.shuffled([x, x.peer(&shapes[1])]);
    Some(g.node(op, [condition, choices[0], choices[1]]).output())
}

pub(super) fn prelu(op: Op, x: Value) -> Generated {
    let g = x.draft;
    if g.chance(25) && x.is_blank() && !g.is_long() {
        // A vector of slopes runs along the last axis, however much it looks like one per channel.
        let shape = x.shape_or(|| vec![g.size(2..=3); g.size(3..=4)])?;
        return Some(x.and(op, x.weights(&shape[..1])));
    }
    let shape = x.prefer(&[(2, Mixed), (2, Dyadic), (1, Smooth)]).elementwise()?;
    Some(x.and(op, x.weights(&g.narrower(&shape))))
}
