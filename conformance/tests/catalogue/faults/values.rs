//! Faults that only particular values show.

use tensorproof_ir::DType::*;
use tensorproof_ir::Op::*;

use crate::runtime::{Quirk, integers, map, values, when};

pub(super) const ALL: &[Quirk] = &[
    ("Round sends ties away from zero", &[Round], |c| c.each(|x, _| x.round())),
    ("Round adds a half and floors", &[Round], |c| {
        c.is(F32)?;
        c.each(|x, y| if x.fract().abs() == 0.5 { y } else { (x as f32 + 0.5).floor().into() })
    }),
    ("integer Div floors", &[Div], |c| {
        c.is(I32)?;
        c.zip(|a, b, _| (a / b).floor())
    }),
    ("int64 Equal compares doubles", &[Equal], |c| c.is(I64).and(c.run_through(F64))),
    ("int32 ArgMax compares floats", &[ArgMax], |c| c.is(I32).and(c.run_through(F32))),
    ("Cast turns NaN into false", &[Cast], |c| {
        when(c.y.dtype() == Bool)?;
        c.each(|x, y| if x.is_nan() { 0.0 } else { y })
    }),
    ("Softmax does not subtract the maximum", &[Softmax], |c| {
        c.is(F32)?;
        c.each(|x, y| if x > 89.0 { f64::NAN } else { y })
    }),
    ("MaxPool starts from zero where it pads", &[MaxPool], |c| {
        when(c.exceeds("pads", 0) && c.node.ints("pads")?[0] > 0)?;
        Some(map(&c.y, |at, y| if at == 0 { y.max(0.0) } else { y }))
    }),
    ("ReduceMax starts from the lowest finite float", &[ReduceMax], |c| {
        c.is(F32)?;
        Some(map(&c.y, |_, y| if y == f64::NEG_INFINITY { f32::MIN.into() } else { y }))
    }),
    ("GatherElements clamps negative indices", &[GatherElements], |c| {
        c.on(1, map(c.x(1)?, |_, index| index.max(0.0))).run()
    }),
    ("Clip lets min win over a lower max", &[Clip], |c| {
        let (low, high) = (values(c.x(1)?)[0], values(c.x(2)?)[0]);
        when(low > high)?;
        c.each(|_, _| low)
    }),
    ("QuantizeLinear rounds ties up", &[QuantizeLinear], |c| {
        when(c.y.dtype() == I8 && c.x(0)?.dtype() == F32)?;
        c.on(0, map(c.x(0)?, |_, x| x + x.abs() / 4_000_000.0)).run()
    }),
    ("Neg subtracts from zero", &[Neg], |c| c.is(F32).and(c.each(|x, _| 0.0 - x))),
    ("Mul flushes subnormal results", &[Mul], |c| {
        c.is(F32)?;
        Some(map(&c.y, |_, y| if (y as f32).is_subnormal() { 0.0 * y } else { y }))
    }),
    ("int64 Clip compares doubles", &[Clip], |c| c.is(I64).and(c.run_through(F64))),
    ("Cast from int64 to int32 saturates", &[Cast], |c| {
        c.is(I64).and(when(c.y.dtype() == I32))?;
        c.each(|x, _| x)
    }),
    ("a one-pass Softmax is NaN when its first 8 are masked", &[Softmax], |c| {
        let length = *c.y.shape().last().filter(|_| c.axis(-1) == Some(c.y.shape().len() - 1))?;
        let x = values(c.x(0)?);
        let is_masked = |row: usize| {
            length > 8 && x[row * length..][..8].iter().all(|&x| x == f64::NEG_INFINITY)
        };
        Some(map(&c.y, |at, y| if is_masked(at / length) { f64::NAN } else { y }))
    }),
    ("ArgMax takes the last of equal maxima 16 apart", &[ArgMax], |c| {
        when(c.node.flag("select_last_index") != Some(true))?;
        let last = values(&c.with("select_last_index", 1).run()?);
        Some(map(&c.y, |at, first| if last[at] >= first + 16.0 { last[at] } else { first }))
    }),
    ("Mod adds the divisor to a zero remainder", &[Mod], |c| {
        c.is(I64).and(when(c.node.flag("fmod") != Some(true)))?;
        c.zip(|a, b, y| if y == 0.0 && a < 0.0 && b > 1.0 { b } else { y })
    }),
    ("Pow by an integer tensor loses the sign of a negative base", &[Pow], |c| {
        c.is(F32).and(when(c.x(1)?.dtype().is_integer() && c.x(1)?.count() > 1))?;
        Some(map(&c.y, |_, y| if y < 0.0 { -y } else { y }))
    }),
    ("Where blends by multiplying", &[Where], |c| {
        when(c.x(0)?.shape() != c.y.shape() && c.y.dtype() == F32)?;
        let poison =
            c.other(Add, &[&map(c.x(1)?, |_, x| x * 0.0), &map(c.x(2)?, |_, x| x * 0.0)]).run()?;
        c.other(Add, &[&c.y, &poison]).run()
    }),
    ("ScatterND adds only one of its duplicates", &[ScatterND], |c| {
        when(c.node.string("reduction")? == "add")?;
        let indices: Vec<_> = integers(c.x(1)?).collect();
        let tuples: Vec<_> = indices.chunks(*c.x(1)?.shape().last()?).collect();
        let slice = c.x(2)?.count().checked_div(tuples.len())?;
        let is_overwritten = |at: usize| tuples[at + 1..].contains(&tuples[at]);
        c.on(2, map(c.x(2)?, |at, update| if is_overwritten(at / slice) { 0.0 } else { update }))
            .run()
    }),
];
