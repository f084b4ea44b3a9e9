//! The activations that a recurrent layer names in its attributes.

use tensorproof_ir::{Op, invalid, require};

use crate::build::formula::{max, sigmoid, tanh};
use crate::build::{Built, Formula};
use crate::lower::activation::{self, Activation, Coefficients};
use crate::lower::call::Call;
use crate::program::Value;

#[derive(Clone, Copy)]
pub(super) struct Function {
    formula: Activation,
    coefficients: Coefficients,
    /// Whether it is the one that its place has unless another is named.
    pub is_default: bool,
}

impl Function {
    pub(super) fn of(&self, x: Value) -> Formula {
        (self.formula)(x, &self.coefficients)
    }
}

/// The activations of all directions in a row. Each takes the next alpha or beta if it has one.
pub(super) fn functions(call: &Call, defaults: &[&str], directions: usize) -> Built<Vec<Function>> {
    let count = defaults.len() * directions;
    let names: Vec<&str> = match call.strings("activations") {
        Some(names) => names.iter().map(String::as_str).collect(),
        None => defaults.repeat(directions),
    };
    // RNN's own default has two entries, whatever the direction.
    let fits = names.len() == count || call.op == Op::RNN && names.len() == 2;
    require!(fits, "'activations' must have {count} entries, not {names:?}");
    let [mut alphas, mut betas] = ["activation_alpha", "activation_beta"]
        .map(|name| call.floats(name).unwrap_or_default().iter().copied());
    let function = |(name, default): (&str, &&str)| {
        let (formula, takes): (Activation, _) = match &*name.to_lowercase() {
            "relu" => (|x, _| max(x, 0.0), 0),
            "tanh" => (|x, _| tanh(x), 0),
            "sigmoid" => (|x, _| sigmoid(x), 0),
            "softsign" => (activation::softsign, 0),
            "softplus" => (activation::softplus, 0),
            "elu" => (activation::elu, 1),
            "leakyrelu" => (activation::leaky_relu, 1),
            "thresholdedrelu" => (activation::thresholded_relu, 1),
            "affine" => (|x, given| x * given.alpha(1.0) + given.beta(0.0), 2),
            "scaledtanh" => (|x, given| given.alpha(1.0) * tanh(x * given.beta(1.0)), 2),
            "hardsigmoid" => (activation::hard_sigmoid, 2),
            _ => return Err(invalid!("there is no activation '{name}'").into()),
        };
        let alpha = if takes >= 1 { alphas.next() } else { None };
        let beta = if takes >= 2 { betas.next() } else { None };
        let coefficients = Coefficients { alpha, beta, ..Default::default() };
        Ok(Function { formula, coefficients, is_default: name.eq_ignore_ascii_case(default) })
    };
    names.into_iter().zip(defaults.iter().cycle()).map(function).collect()
}
