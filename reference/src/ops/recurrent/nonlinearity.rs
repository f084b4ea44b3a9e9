//! The functions that the attribute `activations` names.

use tensorproof_ir::{invalid, require};

use crate::Result;
use crate::call::Call;
use crate::number::{Elementary, Math, Scalar};
use crate::ops::activation::Activation;

#[derive(Clone, Copy)]
pub(super) enum Nonlinearity {
    Function(Elementary),
    /// One that is also an op.
    Op(Activation),
    Affine {
        alpha: f32,
        beta: f32,
    },
    ScaledTanh {
        alpha: f32,
        beta: f32,
    },
}

impl Nonlinearity {
    /// Those of all directions. Each takes the next alpha and beta if it has a use for them.
    pub(super) fn all(call: &Call, defaults: &[&str], directions: usize) -> Result<Vec<Self>> {
        let names = match call.node.strings("activations") {
            Some(names) => names.iter().map(String::as_str).collect(),
            None => defaults.repeat(directions),
        };
        let count = defaults.len() * directions;
        // RNN's default lists two activations whatever the direction.
        let fits = names.len() == count || (count, names.len()) == (1, 2);
        require!(fits, "'activations' must have {count} entries");
        let [mut alphas, mut betas] = ["activation_alpha", "activation_beta"]
            .map(|name| call.node.floats(name).unwrap_or_default().iter());
        let mut alpha = |default| alphas.next().copied().unwrap_or(default);
        let mut beta = |default| betas.next().copied().unwrap_or(default);
        let named = |name: &str| {
            use Activation::*;
            Ok(match &*name.to_ascii_lowercase() {
                "affine" => Self::Affine { alpha: alpha(1.0), beta: beta(0.0) },
                "elu" => Self::Op(Elu { alpha: alpha(1.0) }),
                "hardsigmoid" => Self::Op(HardSigmoid { alpha: alpha(0.2), beta: beta(0.5) }),
                "leakyrelu" => Self::Op(LeakyRelu { alpha: alpha(0.01) }),
                "relu" => Self::Op(Relu),
                "scaledtanh" => Self::ScaledTanh { alpha: alpha(1.0), beta: beta(1.0) },
                "sigmoid" => Self::Function(Elementary::Sigmoid),
                "softplus" => Self::Function(Elementary::Softplus),
                "softsign" => Self::Op(Softsign),
                "tanh" => Self::ScaledTanh { alpha: 1.0, beta: 1.0 },
                "thresholdedrelu" => Self::Op(ThresholdedRelu { alpha: alpha(1.0) }),
                _ => return Err(invalid!("there is no activation '{name}'")),
            })
        };
        names.into_iter().map(named).collect()
    }

    pub(super) fn apply(self, m: &Math, x: Scalar) -> Scalar {
        let y = match self {
            Self::Function(function) => m.apply(function, x),
            // Here ThresholdedRelu keeps `x` at the threshold, and the op of that name does not.
            Self::Op(op @ Activation::ThresholdedRelu { alpha }) => {
                m.constant(alpha).equals(x).select(|| m.either(x, m.zero()), || op.apply(m, x))
            }
            Self::Op(op) => op.apply(m, x),
            Self::Affine { alpha, beta } => m.add(m.mul(m.constant(alpha), x), m.constant(beta)),
            Self::ScaledTanh { alpha, beta } => {
                m.mul(m.constant(alpha), tanh(m, m.mul(m.constant(beta), x)))
            }
        };
        m.store(y).settled()
    }
}

/// The formula that these ops give for tanh cancels near zero, so its error is absolute.
fn tanh(m: &Math, x: Scalar) -> Scalar {
    let y = m.apply(Elementary::Tanh, x);
    if m.stable_formulas {
        return y;
    }
    let limit = y.bounds().magnitude().max(1.0);
    m.inexact(y.bounds(), |_| m.function_roundings() * m.unit).within(-limit, limit).into()
}
