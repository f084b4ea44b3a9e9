//! Gelu and its approximations.

use tensorproof_ir::Op;

use super::biased;
use crate::Result;
use crate::call::Call;
use crate::number::{Elementary, Math, Scalar};
use crate::ops::activation::Activation;
use crate::value::Value;

pub(in crate::ops) fn gelu(call: &Call) -> Result<Value> {
    let (m, x) = (&call.math, biased(call, call.input(0)?, call.optional(1))?);
    let formula = |x| match call.node.op {
        Op::QuickGelu => Activation::Swish { alpha: call.float("alpha", 1.702) }.apply(m, x),
        Op::FastGelu => {
            m.either(Activation::Gelu { with_tanh: true }.apply(m, x), as_printed(m, x))
        }
        _ => Activation::Gelu { with_tanh: false }.apply(m, x),
    };
    call.result(m.dtype, x.shape(), x.iter().map(|x| formula(m.read(x))).collect())
}

/// FastGelu's text prints the usual constants to six places, and either form may be meant.
fn as_printed(m: &Math, x: Scalar) -> Scalar {
    let x = x.settled();
    let cube = m.mul(m.constant(0.035677), m.mul(x, m.square(x)));
    let curve = m.apply(Elementary::Tanh, m.add(m.mul(m.constant(0.797885), x), cube));
    m.mul(m.mul(m.constant(0.5), x), m.add(m.one(), curve).settled())
}
