//! Activations, each as the formula in its specification.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use tensorproof_ir::{Op, require, unsupported};

use crate::Result;
use crate::call::Call;
use crate::number::{Elementary, Interval, Math, Scalar};
use crate::shape::broadcast;
use crate::value::Value;

/// An activation with its attributes.
#[derive(Clone, Copy)]
pub(super) enum Activation {
    Celu { alpha: f32 },
    Elu { alpha: f32 },
    Gelu { with_tanh: bool },
    HardSigmoid { alpha: f32, beta: f32 },
    HardSwish,
    LeakyRelu { alpha: f32 },
    Mish,
    Relu,
    Selu { alpha: f32, gamma: f32 },
    Shrink { bias: f32, lambda: f32 },
    Softsign,
    Swish { alpha: f32 },
    ThresholdedRelu { alpha: f32 },
}

impl Activation {
    fn of(call: &Call) -> Result<Activation> {
        let alpha = |default| call.float("alpha", default);
        Ok(match call.node.op {
            Op::Celu => Self::Celu { alpha: alpha(1.0) },
            Op::Elu => Self::Elu { alpha: alpha(1.0) },
            Op::Gelu | Op::GeGLU => Self::Gelu {
                with_tanh: call.choice("approximate", &[("none", false), ("tanh", true)])?,
            },
            Op::HardSigmoid => {
                Self::HardSigmoid { alpha: alpha(0.2), beta: call.float("beta", 0.5) }
            }
            Op::HardSwish => Self::HardSwish,
            Op::LeakyRelu => Self::LeakyRelu { alpha: alpha(0.01) },
            Op::Mish => Self::Mish,
            Op::Relu => Self::Relu,
            Op::Selu => {
                Self::Selu { alpha: alpha(1.673_263_2), gamma: call.float("gamma", 1.050_701) }
            }
            Op::Shrink => {
                Self::Shrink { bias: call.float("bias", 0.0), lambda: call.float("lambd", 0.5) }
            }
            Op::Softsign => Self::Softsign,
            Op::Swish | Op::SwiGLU => Self::Swish { alpha: alpha(1.0) },
            Op::ThresholdedRelu => Self::ThresholdedRelu { alpha: alpha(1.0) },
            op => return Err(unsupported!("{op} as an activation")),
        })
    }

    pub(super) fn apply(self, m: &Math, x: Scalar) -> Scalar {
        let x = x.settled();
        let negative = || x.less(m.zero());

        let y = match self {
            Self::Celu { alpha } => {
                let curve = || scaled_exp_minus_one(m, alpha, m.div(x, m.constant(alpha)));
                let formula = m.add(m.max(m.zero(), x), m.min(m.zero(), curve()));
                m.either(formula, negative().select(curve, || x))
            }
            Self::Elu { alpha } => negative().select(|| scaled_exp_minus_one(m, alpha, x), || x),
            Self::Gelu { with_tanh } => gelu(m, x, with_tanh),
            Self::HardSigmoid { alpha, beta } => hard_sigmoid(m, x, alpha.into(), beta),
            Self::HardSwish => gated(m, x, hard_sigmoid(m, x, 1.0 / 6.0, 0.5)),
            Self::LeakyRelu { alpha } => leaky(m, x, m.constant(alpha)),
            Self::Mish => gated(m, x, m.apply(Elementary::Tanh, m.apply(Elementary::Softplus, x))),
            Self::Relu => m.max(x, m.zero()),
            Self::Selu { alpha, gamma } => {
                let unscaled =
                    x.at_most(m.zero()).select(|| scaled_exp_minus_one(m, alpha, x), || x);
                m.blur(m.mul(m.constant(gamma), unscaled), 1.0)
            }
            Self::Shrink { bias, lambda } => shrink(m, x, bias, lambda),
            Self::Softsign => {
                // The formula has `inf / inf`, where the function has a limit.
                let softsign =
                    |x: f64| if x.is_finite() { x / (1.0 + x.abs()) } else { x.signum() };
                let limit = x.bounds().map(softsign);
                let formula = m.blur(m.div(x, m.add(m.one(), m.abs(x))), 2.0);
                m.either(formula.within(-1.0, 1.0), limit.into())
            }
            Self::Swish { alpha } => {
                gated(m, x, m.apply(Elementary::Sigmoid, m.mul(m.constant(alpha), x)))
            }
            Self::ThresholdedRelu { alpha } => {
                keeping_nan(m, x, m.constant(alpha).less(x).select(|| x, || m.zero()))
            }
        };
        m.either_zero(y.settled())
    }
}

/// `alpha * (exp(x) - 1)`, which unless it must be stable may cancel, grouped either way.
fn scaled_exp_minus_one(m: &Math, alpha: f32, x: Scalar) -> Scalar {
    let curve = match m.stable_formulas {
        true => m.apply(Elementary::Expm1, x),
        false => m.sub(m.exp(x), m.one()),
    };
    let y = m.blur(m.mul(m.constant(alpha), curve), m.function_roundings());
    if x.bounds().hi > 0.0 {
        return y;
    }
    let range = m.neg(m.constant(alpha)).bounds().hull(Interval::ZEROS);
    y.within(range.lo, range.hi)
}

fn gelu(m: &Math, x: Scalar, with_tanh: bool) -> Scalar {
    let curve = if with_tanh {
        let cubic = m.add(x, m.mul(m.constant(0.044715), m.mul(x, m.square(x))));
        // The function body takes the root of a constant that it holds in `f32`.
        let roots = [FRAC_2_PI, (FRAC_2_PI as f32).into()].map(|x: f64| m.constant(x.sqrt()));
        m.apply(Elementary::Tanh, m.mul(m.either(roots[0], roots[1]), cubic))
    } else {
        m.apply(Elementary::Erf, m.blur(m.mul(x, m.constant(FRAC_1_SQRT_2)), 2.0))
    };
    let (half, gate) = (m.constant(0.5), m.add(m.one(), curve));
    // However it is grouped, the gate is no more negative than its curve makes it.
    let share = m.mul(half, gate).within(gate.bounds().lo.min(-0.0), f64::INFINITY);
    // Halving last overflows a little sooner.
    m.either(gated(m, x, share), m.mul(m.mul(x, gate.settled()), half))
}

fn hard_sigmoid(m: &Math, x: Scalar, alpha: f64, beta: f32) -> Scalar {
    let line = m.add(m.mul(m.constant(alpha), x), m.constant(beta));
    m.max(m.zero(), m.min(m.one(), line))
}

/// `x * gate`, which may be approximated as a whole. For `inf * 0` the limit is allowed too.
fn gated(m: &Math, x: Scalar, gate: Scalar) -> Scalar {
    let y = m.blur(m.mul(x, gate.settled()), m.function_roundings());
    let is_limit = x.bounds().has_numbers() && !x.bounds().is_finite() && gate.bounds().has_zero();
    if is_limit { m.either(y, m.zero()) } else { y }
}

fn leaky(m: &Math, x: Scalar, slope: Scalar) -> Scalar {
    x.less(m.zero()).select(|| m.mul(slope, x), || x)
}

fn shrink(m: &Math, x: Scalar, bias: f32, lambda: f32) -> Scalar {
    let shifted = |bias: f32| match bias.fract() == 0.0 {
        true => m.add(x, m.constant(bias)),
        false => m.on_floats(|m| m.add(m.store(x), m.constant(bias))),
    };
    // The function body casts `lambd` to the element type, and the text does not.
    let threshold = |lambda: f32| m.either(f64::from(lambda).into(), m.constant(lambda));
    let above = || threshold(lambda).less(x).select(|| shifted(-bias), || m.zero());
    keeping_nan(m, x, x.less(threshold(-lambda)).select(|| shifted(bias), above))
}

/// The formula gives zero for NaN only because comparisons fail, so NaN may also stay.
fn keeping_nan(m: &Math, x: Scalar, y: Scalar) -> Scalar {
    if x.bounds().nan { m.either(y, Interval::NAN.into()) } else { y }
}

pub(super) fn activation(call: &Call) -> Result<Value> {
    let (activation, m) = (Activation::of(call)?, call.math.at_opset(call.opset));
    call.map(m.dtype, &|x| activation.apply(&m, x))
}

pub(super) fn softplus(call: &Call) -> Result<Value> {
    let m = call.math.at_opset(call.opset);
    call.map(m.dtype, &|x| m.apply(Elementary::Softplus, x))
}

/// GeGLU and SwiGLU.
pub(super) fn gated_unit(call: &Call) -> Result<Value> {
    require!(call.input(0)?.shape() == call.input(1)?.shape(), "the inputs must have one shape");
    let m = if call.node.op == Op::GeGLU { call.math.in_f32_or_wider() } else { call.math };
    let activation = Activation::of(call)?;
    call.zip_inputs(m.dtype, &|x| m.blur(m.mul(activation.apply(&m, x[0]), x[1]), 1.0))
}

pub(super) fn prelu(call: &Call) -> Result<Value> {
    let m = &call.math;
    broadcast(&call.operand(1)?, call.input(0)?.shape())?;
    call.zip_inputs(m.dtype, &|x| m.either_zero(leaky(m, x[0].settled(), x[1])))
}
