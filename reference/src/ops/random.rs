//! Random tensors. No one result says anything of a distribution, so each allows its whole range.

use tensorproof_ir::{DType, Op, require};

use crate::Result;
use crate::call::Call;
use crate::codec::Format;
use crate::number::{Int, Interval, Math, Scalar};
use crate::shape::{self, Lanes};
use crate::value::Value;

/// A normal number lies further out than this many deviations once in 10^32 draws.
const DEVIATIONS: f64 = 12.0;

/// RandomUniform, RandomNormal and their likes.
pub(super) fn real(call: &Call) -> Result<Value> {
    let m = call.math.of(call.node.dtype("dtype")?.unwrap_or(call.math.dtype));
    require!(m.is_float() && m.dtype.bits() >= 16, "it cannot give {}", m.dtype);
    let shape = match call.optional(0) {
        Some(x) => x.shape().to_vec(),
        None => shape::sizes("a size", call.node.ints("shape").unwrap_or_default())?,
    };
    let number = |name, default| f64::from(call.float(name, default));
    let [low, high] = match call.node.op {
        Op::RandomUniform | Op::RandomUniformLike => [number("low", 0.0), number("high", 1.0)],
        _ => [-DEVIATIONS, DEVIATIONS].map(|z| number("mean", 0.0) + z * number("scale", 1.0)),
    };
    let range = between(&m, low, high);
    call.tabulate(m.dtype, &shape, |_| range)
}

/// `low + u * (high - low)` for any `u` from 0 to 1, with the attributes' own `f32` rounding.
fn between(m: &Math, low: f64, high: f64) -> Scalar {
    if !(low.is_finite() && high.is_finite()) {
        return m.anything();
    }
    let error = 3.0 * m.unit.max(Format::F32.unit()) * (low.abs() + high.abs());
    let range = m.inexact(Interval::new(low.min(high), low.max(high)), |_| error);
    m.either(low.midpoint(high).into(), m.either_zero(range.into()))
}

pub(super) fn bernoulli(call: &Call) -> Result<Value> {
    let m = call.math.of(call.node.dtype("dtype")?.unwrap_or(call.math.dtype));
    call.map(m.dtype, &|p| match p.bounds() {
        p if p.nan || p.lo < 0.0 || p.hi > 1.0 => m.anything(),
        p if p.hi == 0.0 => m.zero(),
        p if p.lo == 1.0 => m.one(),
        _ => m.either(m.zero(), m.one()),
    })
}

pub(super) fn multinomial(call: &Call) -> Result<Value> {
    let m = call.math.of(call.node.dtype("dtype")?.unwrap_or(DType::I32));
    require!(matches!(m.dtype, DType::I32 | DType::I64), "it cannot give {}", m.dtype);
    let ([batch, classes], x) = (call.dimensions(0)?, call.operand(0)?);
    require!(classes > 0, "there is no class to choose");
    let outcomes = Lanes::new(x.shape(), &[1]).map(&x, |logits| {
        let is_defined = logits.iter().all(|x| !x.bounds().nan && x.bounds().hi < f64::INFINITY);
        let possible = (0..classes).filter(|&class| logits[class].bounds().hi > f64::NEG_INFINITY);
        let possible = possible.map(|class| Int::point(class as i128)).reduce(Int::union);
        possible.filter(|_| is_defined).unwrap_or(Int::range(0, classes as i128 - 1))
    });
    let samples = shape::size("'sample_size'", call.int("sample_size", 1))?;
    call.tabulate(m.dtype, &[batch, samples], |index| outcomes[index[0]].into())
}
