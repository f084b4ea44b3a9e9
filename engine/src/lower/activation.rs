//! Activation functions, in forms that neither overflow nor cancel.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use strum::EnumString;
use tensorproof_ir::DType;

use super::call::Call;
use crate::build::formula::{abs, clamp, exp, expm1, less, log1p, max, select, sigmoid, unary};
use crate::build::{Builder, Built, Formula, wide};
use crate::program::{Unary, Value};

/// A function of an `f32` or `f64` tensor.
pub(super) type Activation = fn(Value, &Coefficients) -> Formula;

/// What a node's attributes say. Each function has its own defaults.
#[derive(Clone, Copy, Default)]
pub(super) struct Coefficients {
    pub alpha: Option<f32>,
    /// `beta`, or Selu's `gamma`.
    pub beta: Option<f32>,
    pub approximation: Approximation,
}

#[derive(Clone, Copy, Default, EnumString)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Approximation {
    #[default]
    None,
    Tanh,
}

impl Coefficients {
    fn of(call: &Call) -> Built<Self> {
        Ok(Coefficients {
            alpha: call.float("alpha"),
            beta: call.float("beta").or(call.float("gamma")),
            approximation: call.choice("approximate")?.unwrap_or_default(),
        })
    }

    pub(super) fn alpha(&self, default: f32) -> f64 {
        self.alpha.unwrap_or(default).into()
    }

    pub(super) fn beta(&self, default: f32) -> f64 {
        self.beta.unwrap_or(default).into()
    }
}

pub(super) fn apply(b: &mut Builder, call: &Call, activation: Activation) -> Built {
    let x = b.widen(call.input(0))?;
    call.finish(b, activation(x, &Coefficients::of(call)?))
}

/// The activation of the first input times the second.
pub(super) fn gated(b: &mut Builder, call: &Call, activation: Activation) -> Built {
    let (gate, x) = (b.widen(call.input(0))?, b.widen(call.input(1))?);
    b.require_shape(x, "B", b.shape(gate))?;
    call.finish(b, activation(gate, &Coefficients::of(call)?) * x)
}

pub(super) fn relu(b: &mut Builder, call: &Call) -> Built {
    let x = b.widen(call.input(0))?;
    call.finish(b, max(x, 0.0))
}

pub(super) fn prelu(b: &mut Builder, call: &Call) -> Built {
    let [x, slope] = call.required();
    let slope = b.broadcast(slope, &b.dims(x))?;
    b.compute(select(less(x, 0.0), slope * x, x))
}

pub(super) fn shrink(b: &mut Builder, call: &Call) -> Built {
    let (given, threshold, bias) = (call.input(0), call.real("lambd", 0.5), call.real("bias", 0.0));
    let is_float = b.dtype(given).is_float();
    let real = b.cast(given, if is_float { wide(b.dtype(given)) } else { DType::F64 })?;
    // A whole bias is applied in the integer type, where it is exact and wraps.
    let is_whole = !is_float && f64::from(bias as i32) == bias;
    let (x, bias) =
        if is_whole { (given, Formula::from(bias as i64)) } else { (real, Formula::from(bias)) };
    let above = select(less(threshold, real), x - bias.clone(), 0.0);
    call.finish(b, select(less(real, -threshold), x + bias, above))
}

pub(super) fn celu(x: Value, given: &Coefficients) -> Formula {
    let alpha = given.alpha(1.0);
    select(less(x, 0.0), alpha * expm1(x / alpha), x)
}

pub(super) fn elu(x: Value, given: &Coefficients) -> Formula {
    select(less(x, 0.0), given.alpha(1.0) * expm1(x), x)
}

pub(super) fn selu(x: Value, given: &Coefficients) -> Formula {
    let (alpha, gamma) = (given.alpha(1.673_263_2), given.beta(1.050_701));
    gamma * select(less(0.0, x), x, alpha * expm1(x))
}

pub(super) fn gelu(x: Value, given: &Coefficients) -> Formula {
    match given.approximation {
        Approximation::None => unary(Unary::Gelu, x),
        // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel.
        Approximation::Tanh => {
            let slope = SQRT_2 * FRAC_2_SQRT_PI;
            x * sigmoid(x * (x * x * (0.044715 * slope) + slope))
        }
    }
}

pub(super) fn hard_sigmoid(x: Value, given: &Coefficients) -> Formula {
    clamp(x * given.alpha(0.2) + given.beta(0.5), 0.0, 1.0)
}

pub(super) fn hard_swish(x: Value, _: &Coefficients) -> Formula {
    // Adding first is exact near -3, where the result is small.
    x * clamp((x + 3.0) * (1.0 / 6.0), 0.0, 1.0)
}

pub(super) fn leaky_relu(x: Value, given: &Coefficients) -> Formula {
    match given.alpha(0.01) {
        alpha if alpha > 0.0 && alpha <= 1.0 => max(alpha * x, x),
        alpha => select(less(x, 0.0), alpha * x, x),
    }
}

pub(super) fn mish(x: Value, _: &Coefficients) -> Formula {
    unary(Unary::Mish, x)
}

pub(super) fn softplus(x: Value, _: &Coefficients) -> Formula {
    max(x, 0.0) + log1p(exp(-abs(x)))
}

pub(super) fn softsign(x: Value, _: &Coefficients) -> Formula {
    x / (abs(x) + 1.0)
}

pub(super) fn swish(x: Value, given: &Coefficients) -> Formula {
    match given.alpha(1.0) {
        1.0 => x * sigmoid(x),
        alpha => x * sigmoid(alpha * x),
    }
}

pub(super) fn thresholded_relu(x: Value, given: &Coefficients) -> Formula {
    select(less(given.alpha(1.0), x), x, 0.0)
}
