//! The ops of PopART and PopLibs, which only tensorproof's own engine is sent.

use itertools::Itertools;
use tensorproof_ir::{DType, Function, Op};

use super::data::{ANYTHING, SUMMABLE, ordered};
use crate::generate::draft::Fill::*;
use crate::generate::draft::{Draft, Generated, Role, Value, ensure};

pub(super) const FLOAT8: [DType; 4] = [DType::F143, DType::F152, DType::F8E4M3FN, DType::F8E5M2];

/// The exponent of a float8 scale: often small, and sometimes at the end of its range.
pub(super) fn log2_scale(g: &Draft, greatest: i64) -> Value<'_> {
    let run = g.per_run();
    let exponents =
        [(2, 0), (8, run.int(-4..=4)), (3, run.int(-32..=greatest)), (1, -32), (1, greatest)];
    g.integers(DType::I32, &[], &[run.weighted(&exponents)])
}

pub(super) fn scaled_cast(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let listed = &g.schema(op)?.outputs[0].dtypes;
    let to =
        g.pick(if x.dtype().is_float8() || op != Op::ScaledCast { listed } else { &FLOAT8[..] });
    // Most scaled values lie outside an integer's range, where the conversion is undefined.
    let (fill, scale) = match to.is_integer() {
        true => (Whole(0, 15), g.integers(DType::I32, &[], &[g.int(-3..=2)])),
        false => (BoundFor(to), log2_scale(g, if op == Op::ScaledCast { 32 } else { 31 })),
    };
    x.prefer(&[(1, fill)]).shape_or(|| vec![g.size(1..=3), g.size(1..=90)])?;
    let node = g.node(op, [x, scale]).giving(to);
    let overflows = ["saturate", "saturate-finite", "non-finite"];
    let node = match to {
        _ if op == Op::ScaledCast => node.with("to", to).maybe("overflow", g.pick(&overflows)),
        DType::F143 => node.with("to", "FLOAT8_143"),
        DType::F152 => node.with("to", "FLOAT8_152"),
        _ => node.or_default("to", if to == DType::F16 { "FLOAT16" } else { "FLOAT" }, "FLOAT16"),
    };
    Some(node.output())
}

pub(super) fn scaled_matmul(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape = x.prefer(SUMMABLE).ranked(1..=3)?;
    let (depth, batch) = (shape[shape.len() - 1], &shape[..shape.len().saturating_sub(2)]);
    let matrices = [&g.narrower(batch)[..], &[depth, g.extent(shape.iter().product())]].concat();
    let shape = g.weighted(&[(9, matrices), (1, vec![depth])]);
    let weights = g.leaf(Role::Weight, g.pick(&FLOAT8), &shape, g.pick(&[Dyadic, Smooth]));
    let to = g.pick(&[DType::F16, DType::F32]);
    let node = g.node(op, [x, weights, log2_scale(g, 32)]).or_default("to", to, DType::F16);
    Some(node.giving(to).output())
}

pub(super) fn l1(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let is_float = x.dtype().is_float();
    x.prefer(if is_float { SUMMABLE } else { &[(1, Dyadic), (1, Smooth)] }).occupied(1..=4)?;
    let lambda = if is_float { g.coefficient() } else { g.coefficient().abs() };
    let reduction = g.pick(&["Sum", "Mean", "None"]);
    Some(g.node(op, [x]).with("lambda", lambda).with("reduction", reduction).output())
}

pub(super) fn masked_one_hot(op: Op, x: Value) -> Generated {
    let g = x.draft;
    ensure(x.is_blank())?;
    let (rows, length) = (g.resizable(g.size(0..=24)), g.extent(100) * usize::from(g.chance(97)));
    let (run, last) = (g.per_run(), length as i64 - 1);
    // The masked label, and others that name no column.
    let strays = [-1, -1, -1, -2, -last - 1, last + 1, i32::MIN.into(), i32::MAX.into()];
    let index = |_| run.weighted(&[(4, run.int(0..=last)), (1, run.pick(&strays))]) as i32;
    let stored =
        |index: i32| if x.dtype() == DType::U32 { (index as u32).into() } else { index.into() };
    let indices = g.integers(x.dtype(), &[rows], &(0..rows).map(index).map(stored).collect_vec());
    let dtype = g.operand_dtype(op, 1)?;
    let [on, off] = match g.chance(50) {
        true => [1.0, 0.0].map(|value| g.numbers(dtype, &[], &[value])),
        false => [(); 2].map(|()| g.leaf(Role::Parameter, dtype, &[], Mixed)),
    };
    Some(g.node(op, [indices, on, off]).with("length", length as i64).output())
}

pub(super) fn elementwise(op: Op, x: Value) -> Generated {
    use Function::*;
    let (g, dtype) = (x.draft, x.dtype());
    let functions = Function::ALL.iter().copied().filter(|f| f.takes(dtype)).collect_vec();
    let function = *functions.get(g.below(functions.len()))?;
    let compares = matches!(
        function,
        Equal | NotEqual | GreaterThan | GreaterThanEqual | LessThan | LessThanEqual
    );
    let fills = match function {
        Sqrt if dtype.is_integer() => &[(1, Whole(0, i32::MAX.into())), (1, Whole(-3, 300))],
        Clamp | Maximum | Minimum => ordered(x),
        _ if compares => ordered(x),
        _ => ANYTHING,
    };
    let shape = x.prefer(fills).shape()?;
    let shapes = [g.partner(&shape), g.narrower(&shape)];
    let second = |fill| g.leaf(Role::Peer, dtype, &shapes[0], fill);
    let mut operands = vec![x];
    if function.arity() > 1 {
        operands.push(match function {
            ShiftLeft | ShiftRight | ShiftRightSignExtend => {
                second(Whole(-2, dtype.bits() as i64 + 2))
            }
            Divide | Remainder if dtype.is_integer() && g.chance(60) => second(Divisors),
            Power if g.chance(30) => x.scalar(g.pick(&[0.5, -0.5, 1.0, -1.0, 2.0])),
            Power if g.chance(70) => second(Whole(-3, 12)),
            InvStdDevToVariance | VarianceToInvStdDev => x.scalar(g.pick(&[0.0, 1e-3, 0.5])),
            _ => x.peer(&shapes[0]),
        });
    }
    match function {
        Clamp => operands.push(x.peer(&shapes[1])),
        Select => operands.push(g.leaf(Role::Peer, DType::Bool, &shapes[1], Dyadic)),
        _ => {}
    }
    let gives_bool = compares || matches!(function, IsFinite | IsInf | IsNan);
    let node = g.node(op, operands).with("function", function.to_string());
    Some(node.giving(if gives_bool { DType::Bool } else { dtype }).output())
}
