//! Identities of real arithmetic, which floats, integers and broadcasting do not always keep.

use tensorproof_ir::Op::{self, *};
use tensorproof_ir::{Attribute, DType};

use super::{NUMBERS, TAME, affine, float_input, input, number_input, with_weights};
use crate::generate::Entry;
use crate::generate::draft::Fill::*;
use crate::generate::draft::{ALL_CONSTANT, ALL_FED, Draft, Generated, Role, Value, ensure};
use crate::generate::ops::unsqueeze_at;

pub(super) const ALL: &[Entry] = &[
    ("simplify/neutral-operand", 14, 7, neutral),
    ("simplify/inverse-pair", 8, 7, inverse_pair),
    ("simplify/constant-chain", 10, 7, constant_chain),
    ("simplify/exchange", 36, 7, exchange),
    ("simplify/clamp-chain", 12, 8, clamp_chain),
    ("simplify/cast-chain", 22, 9, cast_chain),
    ("simplify/cast-around", 5, 9, cast_around),
    ("simplify/not-where", 10, 9, not_where),
    ("simplify/common-subexpression", 14, 7, twins),
    ("simplify/similar-constants", 3, 7, similar_constants),
    ("simplify/constant-subgraph", 24, 7, constant_subgraph),
];

/// A number that may be NaN, infinite or extreme, and that another node has often made.
fn wild_input(g: &Draft) -> Value<'_> {
    let x = input(g, g.dtype(&NUMBERS), &[(3, Spiked), (2, Mixed), (2, Smooth), (1, Small)]);
    x.elementwise();
    x.perhaps(40, &[Neg, Transpose])
}

/// Optimisers leave alone a node that makes one of the graph's outputs.
fn buried(y: Value) -> Value {
    y.perhaps(70, &[Neg, Neg, Flatten, Transpose])
}

fn neutral(g: &Draft) -> Generated<'_> {
    let x = wild_input(g);
    let shape = x.shape()?;
    #[rustfmt::skip]
    let (op, value) = g.pick(&[
        (Add, 0.0), (Add, 0.0), (Sub, 0.0), (Mul, 1.0), (Mul, 1.0), (Div, 1.0), (Mul, 0.0),
        (Mul, 0.0), (Pow, 1.0), (Mul, -1.0),
    ]);
    let constant = if g.chance(55) {
        x.roughly(value)
    } else {
        // All of one value but perhaps not the last, in a shape that may enlarge the result.
        let shape = g.partner(&shape);
        let mut values = vec![value; shape.iter().product()];
        values.last_mut().filter(|_| g.chance(25)).into_iter().for_each(|last| *last += 2.0);
        g.numbers(x.dtype(), &shape, &values)
    };
    let may_swap = x.dtype().is_float() || !matches!(op, Div | Pow);
    Some(buried(if may_swap { x.either_way(op, constant) } else { x.and(op, constant) }))
}

fn inverse_pair(g: &Draft) -> Generated<'_> {
    let x = wild_input(g);
    let other = x.peer(&g.partner(&x.shape()?));
    let y = match g.below(if x.dtype().is_float() { 12 } else { 4 }) {
        0 => x.and(Sub, x),
        1 => x + other - other,
        2 => x.either_way(g.pick(&[Add, Sub, Mul]), other.then(Neg)),
        3 => {
            let divisor = x.filled(&[], if x.dtype().is_float() { PowersOfTwo } else { Divisors });
            if g.chance(50) { x / divisor * divisor } else { x * (x.scalar(1.0) / divisor) }
        }
        4 => x.and(g.pick(&[Div, Equal]), x),
        5 => x.roughly(1.0) / x * other,
        6 => g.pick(&[x * x, x.and(Pow, x.scalar(2.0))]).then(Sqrt),
        7 => {
            let [first, second] = g.pick(&[[2.0, 0.5], [0.5, 2.0], [2.0, 1.5], [-1.0, -1.0]]);
            x.and(Pow, x.scalar(first)).and(Pow, x.scalar(second))
        }
        _ => {
            #[rustfmt::skip]
            let [first, second] = g.pick(&[
                [Neg, Neg], [Log, Exp], [Exp, Log], [Reciprocal, Reciprocal], [Sqrt, Reciprocal],
                [Neg, Abs], [Abs, Neg], [Neg, Relu], [Floor, Ceil], [Neg, Floor],
            ]);
            x.then(first).then(second)
        }
    };
    Some(buried(y))
}

fn constant_chain(g: &Draft) -> Generated<'_> {
    let (mut y, ops) =
        (number_input(g), g.pick(&[&[Add, Sub][..], &[Mul, Div], &[Add, Sub, Mul, Div]]));
    for _ in 0..g.size(2..=3) {
        let shape = if g.chance(55) { Vec::new() } else { g.partner(&y.shape()?) };
        y = with_weights(y, g.pick(ops), &shape);
    }
    Some(y)
}

/// An element-wise op beside one that pools, reduces or pads. Moving the first to the smaller side
/// saves work, and is right only for some pairs, signs and shapes.
fn exchange(g: &Draft) -> Generated<'_> {
    #[rustfmt::skip]
    const OPS: &[Op] = &[
        MaxPool, MaxPool, AveragePool, AveragePool, GlobalAveragePool, ReduceMax, ReduceMax,
        ReduceMin, ReduceSum, ReduceMean, ReduceL2, ArgMax, TopK, Softmax, Resize, Pad, Concat,
    ];
    fn pointwise(x: Value) -> Generated {
        let g = x.draft;
        match g.below(10) {
            0..3 => Some(x * x.scalar(g.pick(&[-1.0, -2.0, -0.5, 2.0]))),
            3..5 => Some(affine(x, &g.narrower(&x.shape()?))),
            5..8 => Some(x.then(Relu)),
            _ => x.apply_any(&[Neg, Neg, Abs, Clip, LeakyRelu, Sigmoid, Floor, Exp]),
        }
    }
    let x = float_input(g);
    x.image()?;
    if g.chance(50) { pointwise(x)?.apply_any(OPS) } else { pointwise(x.apply_any(OPS)?) }
}

fn clamp_chain(g: &Draft) -> Generated<'_> {
    let mut y = input(g, g.dtype(&NUMBERS), &[(3, Dyadic), (1, Quarters)]);
    y.shape_or(|| vec![g.size(1..=3), g.size(5..=20)])?;
    let any = || g.pick(&[Relu, Clip, Clip, Min, Max, LeakyRelu, Abs, Neg]);
    let chains = [
        (4, vec![Relu, Clip]),
        (1, vec![Clip, Relu]),
        (2, vec![Clip, Clip]),
        (1, vec![Max, Min]),
        (1, vec![Min, Max]),
        (2, vec![any(), any()]),
        (1, vec![any(), any(), any()]),
    ];
    for op in g.weighted(&chains) {
        y = if matches!(op, Min | Max) { y.either_way(op, y.weights(&[])) } else { y.apply(op)? };
    }
    Some(y.perhaps(30, &[Neg]))
}

/// There and back again, or on to a third type. What the middle type loses must stay lost.
fn cast_chain(g: &Draft) -> Generated<'_> {
    use DType::*;
    let usual = || g.pick(&[F32, F32, F32, F32, I64, I64, I32, I32, F64, F16]);
    let any = || g.pick(&[F32, F16, F64, BF16, I64, I32, I16, I8, U32, U8, Bool]);
    let (from, through) = match g.below(10) {
        0 | 1 => (F32, g.pick(&[F16, F16, I32])),
        2..9 => (usual(), any()),
        _ => (any(), any()),
    };
    ensure(from != through)?;
    let to = if g.chance(70) { from } else { any() };
    let ends_in_integer = to.is_integer() && through.is_float();
    let fill = if ends_in_integer && from.is_float() { BoundFor(to) } else { BoundFor(through) };
    let fill = if ends_in_integer && !from.is_float() { g.pick(&[Offset, Smooth]) } else { fill };
    let x = input(g, from, &[(1, fill)]);
    x.shape_or(|| vec![g.size(1..=2), g.size(8..=40)])?;
    let y = x.cast(through).perhaps(12, &[Transpose, Reshape, Identity]);
    let y = match g.chance(20) && g.opset >= 15 {
        true => g.node(CastLike, [y, g.leaf(Role::Peer, to, &[], Dyadic)]).giving(to).output(),
        false => y.cast(to),
    };
    let y = if g.chance(15) { y.cast(g.pick(&[F32, F64, Bool])) } else { y };
    Some(y.perhaps(30, &[Transpose]))
}

/// An op between casts, which runtimes like to do in the outer type instead.
fn cast_around(g: &Draft) -> Generated<'_> {
    use DType::*;
    #[rustfmt::skip]
    let (outer, inner) = g.pick(&[
        (F16, F32), (F16, F32), (F32, F16), (F32, F64), (F32, I32), (I64, F32), (I32, I64),
        (U8, I32), (Bool, F32),
    ]);
    let ops = [Add, Mul, Div, ReduceSum, ReduceMax, MatMul, Gather, Greater, ArgMax, Abs];
    let fill = if outer.is_float() { g.pick(&[Smooth, Quarters]) } else { Dyadic };
    let y = input(g, outer, &[(1, fill)]).cast(inner).apply_any(&ops)?;
    Some(if outer.is_float() { y.cast(outer) } else { y })
}

fn not_where(g: &Draft) -> Generated<'_> {
    let x = input(g, g.dtype(&NUMBERS), &[(3, Spiked), (1, Ties), (2, Mixed)]);
    let shape = x.elementwise()?;
    let other = if g.chance(30) { x.scalar(0.0) } else { x.peer(&g.narrower(&shape)) };
    let mut condition = match g.below(5) {
        0 => g.leaf(Role::Peer, DType::Bool, &g.partner(&shape), Dyadic),
        1 => {
            x.and(g.pick(&[Less, Greater]), other).and(g.pick(&[Or, And, Xor]), x.and(Equal, other))
        }
        _ => x.either_way(
            g.pick(&[Less, Less, Greater, Greater, Equal, LessOrEqual, GreaterOrEqual]),
            other,
        ),
    };
    let plain = condition;
    for _ in 0..g.pick(&[0, 1, 1, 1, 1, 1, 2]) {
        condition = condition.then(Not);
    }
    let select =
        |condition| g.node(Where, [&[condition], &g.shuffled([x, other])[..]].concat()).output();
    match g.below(8) {
        0 => return Some(condition.cast(x.dtype()) * x),
        1 => return Some(condition),
        2 => select(g.pick(&[plain, condition])).expose(),
        _ => {}
    }
    Some(buried(select(condition)))
}

/// Two nodes that are the same, or that differ in one attribute or in their operands' order.
fn twins(g: &Draft) -> Generated<'_> {
    #[rustfmt::skip]
    const OPS: &[Op] = &[
        ArgMax, AveragePool, BatchNormalization, Cast, Conv, CumSum, Elu, Gemm, HardSigmoid,
        LayerNormalization, LeakyRelu, LeakyRelu, LogSoftmax, MaxPool, ReduceMax, ReduceMean,
        ReduceSum, Softmax, Softmax, Sub, Div, Less, Concat, TopK, Transpose, Transpose, Trilu,
    ];
    let (x, op) = (float_input(g), g.pick(OPS));
    if op == BatchNormalization {
        // On a blank operand it might train, and then its twin would need three results.
        x.ranked(2..=4)?;
    }
    let first = x.apply(op)?;
    let node = first.again()?;
    let changed = |(name, value): (&String, _)| Some((name.clone(), other_value(g, name, value)?));
    let changes = g.shuffled(node.attributes().iter().filter_map(changed));
    let second = match changes.first() {
        _ if matches!(op, Sub | Div | Less) => node.swapped().output(),
        Some((name, value)) if g.chance(70) => {
            node.with(name, value.clone()).outputs(1 + usize::from(op == TopK))[0]
        }
        _ => x.apply(op)?,
    };
    ensure(first.shape()?.len() < 6)?;
    let hide = |y| unsqueeze_at(y, vec![0]);
    hide(first).expose();
    Some(hide(second))
}

/// Another value for an attribute, if one is sure to keep its node valid.
fn other_value(g: &Draft, name: &str, value: &Attribute) -> Option<Attribute> {
    #[rustfmt::skip]
    const FLAGS: [&str; 7] = [
        "keepdims", "select_last_index", "exclusive", "reverse", "upper", "largest",
        "count_include_pad",
    ];
    Some(match (name, value) {
        (_, Attribute::Float(value)) => (value + 0.5).into(),
        (_, Attribute::Int(flag)) if FLAGS.contains(&name) => (1 - flag).into(),
        ("perm", Attribute::Ints(order)) => g.shuffled(order.clone()).into(),
        ("strides", Attribute::Ints(strides)) => vec![1; strides.len()].into(),
        _ => return None,
    })
}

/// Constants that are nearly the same, in value, in shape or in their first elements.
fn similar_constants(g: &Draft) -> Generated<'_> {
    let (x, size) = (input(g, g.dtype(&NUMBERS), TAME), g.pick(&[1, 2, 3, 9, 40]));
    x.shape_or(|| vec![size, size])?;
    let mut values: Vec<f64> = (0..size).map(|_| g.int(0..=4) as f64).collect();
    let op = if x.dtype().is_float() { g.pick(&[Add, Mul, Div]) } else { Add };
    buried(x.and(op, g.numbers(x.dtype(), &[size], &values))).expose();
    let (last, mut shape) = (&mut values[size - 1], vec![size]);
    match g.below(4) {
        0 => *last = -*last,
        1 => *last += g.pick(&[1.0, 1e-3, 1e-6]),
        _ => shape = g.pick(&[vec![size, 1], vec![1, 1, size]]),
    }
    Some(buried(x.and(op, g.numbers(x.dtype(), &shape, &values))))
}

/// Folding uses other kernels than running does, so any op may be wrong only there.
fn constant_subgraph(g: &Draft) -> Generated<'_> {
    #[rustfmt::skip]
    const OPS: &[Op] = &[
        Div, Div, Div, Mod, Mod, Pow, Cast, Cast, Cast, Add, Sub, Mul, Round, Slice, Gather, Range,
        ReduceSum, ReduceMean, Transpose, Reshape, Concat, Where, Equal, Clip, Max, Sqrt, MatMul,
        Min, Sum, Less, Neg, Abs, Floor, Expand, Tile, Squeeze, Unsqueeze, Flatten, Split, Pad, Shape,
        ReduceMax, ReduceProd, Trilu, ScatterND, CumSum, ArgMax,
    ];
    g.economize();
    g.constancy.set(ALL_CONSTANT);
    let folded = if g.chance(45) {
        size_arithmetic(g)?.perhaps(40, OPS)
    } else {
        g.blank(g.dtype(&NUMBERS)).apply_any(OPS)?
    };
    g.constancy.set(ALL_FED);
    let fed = g.leaf(Role::Data, folded.dtype(), &g.narrower(&folded.shape()?), Dyadic);
    let op = if folded.dtype() == DType::Bool { Xor } else { g.pick(&[Add, Mul]) };
    Some(folded.either_way(op, fed))
}

/// A few steps on short lists and scalars, as exporters leave them. That is most of what gets folded.
fn size_arithmetic(g: &Draft) -> Generated<'_> {
    let shape = vec![g.size(1..=4); g.pick(&[0, 1, 1, 1, 2])];
    let mut y = g.leaf(Role::Data, DType::I64, &shape, Whole(-2, 6));
    for _ in 0..g.size(1..=2) {
        let op = g.pick(&[Add, Sub, Mul, Div, Mod, Max, Min]);
        let fill = if matches!(op, Div | Mod) { Whole(1, 4) } else { Whole(-2, 3) };
        let other = y.filled(if g.chance(60) { &[] } else { &shape }, fill);
        y = g.attempt(|| Some(y.and(op, other)))?;
    }
    Some(y)
}
