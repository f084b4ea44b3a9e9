//! RNN, GRU and LSTM.

use itertools::Itertools;
use tensorproof_ir::{Op, invalid, require};

use super::activation::Activation;
use super::product::rows;
use crate::Result;
use crate::budget::STEPS_PER_ELEMENT;
use crate::call::Call;
use crate::number::{Function, Math, Row, Scalar};
use crate::shape::{self, flatten};
use crate::value::Value;

#[derive(Clone, Copy)]
enum Gate {
    Function(Function),
    Activation(Activation),
    Affine { alpha: f32, beta: f32 },
    ScaledTanh { alpha: f32, beta: f32 },
}

impl Gate {
    /// The activations of all directions. Each takes the next alpha and beta if it has a use for them.
    fn all(call: &Call, defaults: &[&str], directions: usize) -> Result<Vec<Gate>> {
        let names = match call.node.strings("activations") {
            Some(names) => names.iter().map(String::as_str).collect(),
            None => defaults.repeat(directions),
        };
        let count = defaults.len() * directions;
        // RNN's default lists two activations whatever the direction.
        require!(
            names.len() == count || (count, names.len()) == (1, 2),
            "'activations' must have {count} entries"
        );
        let [mut alphas, mut betas] = ["activation_alpha", "activation_beta"]
            .map(|name| call.node.floats(name).unwrap_or_default().iter());
        let mut alpha = |default| alphas.next().copied().unwrap_or(default);
        let mut beta = |default| betas.next().copied().unwrap_or(default);
        let gate = |name: &str| {
            Ok(match &*name.to_ascii_lowercase() {
                "affine" => Gate::Affine { alpha: alpha(1.0), beta: beta(0.0) },
                "elu" => Gate::Activation(Activation::Elu { alpha: alpha(1.0) }),
                "hardsigmoid" => {
                    Gate::Activation(Activation::HardSigmoid { alpha: alpha(0.2), beta: beta(0.5) })
                }
                "leakyrelu" => Gate::Activation(Activation::LeakyRelu { alpha: alpha(0.01) }),
                "relu" => Gate::Activation(Activation::Relu),
                "scaledtanh" => Gate::ScaledTanh { alpha: alpha(1.0), beta: beta(1.0) },
                "sigmoid" => Gate::Function(Function::Sigmoid),
                "softplus" => Gate::Function(Function::Softplus),
                "softsign" => Gate::Activation(Activation::Softsign),
                "tanh" => Gate::ScaledTanh { alpha: 1.0, beta: 1.0 },
                "thresholdedrelu" => {
                    Gate::Activation(Activation::ThresholdedRelu { alpha: alpha(1.0) })
                }
                _ => return Err(invalid!("there is no activation '{name}'")),
            })
        };
        names.into_iter().map(gate).collect()
    }

    fn apply(self, m: &Math, x: Scalar) -> Scalar {
        m.store(match self {
            Gate::Function(function) => m.apply(function, x),
            // Here ThresholdedRelu keeps `x` at the threshold, and the op of that name does not.
            Gate::Activation(activation @ Activation::ThresholdedRelu { alpha }) => m
                .constant(alpha)
                .equals(x)
                .select(|| m.either(x, m.zero()), || activation.apply(m, x)),
            Gate::Activation(activation) => activation.apply(m, x),
            Gate::Affine { alpha, beta } => m.add(m.mul(m.constant(alpha), x), m.constant(beta)),
            Gate::ScaledTanh { alpha, beta } => {
                // The formula given for tanh cancels near zero, so its error is absolute.
                let tanh = m.apply(Function::Tanh, m.mul(m.constant(beta), x)).bounds();
                m.mul(
                    m.constant(alpha),
                    m.inexact(tanh, |_| m.function_roundings() * m.unit).into(),
                )
            }
        })
        .settled()
    }
}

/// The parameters of one direction.
struct Cell<'a> {
    call: &'a Call<'a>,
    hidden: usize,
    input_weights: &'a [Row],
    state_weights: &'a [Row],
    /// The input biases and then the recurrent ones.
    biases: &'a [Scalar],
    peepholes: Option<&'a [Scalar]>,
    gates: &'a [Gate],
}

impl Cell<'_> {
    /// `Xt * W^T + Wb`, for one unit of one gate.
    fn of_input(&self, x: &Row, gate: usize, unit: usize) -> Scalar {
        let (m, row) = (&self.call.math, gate * self.hidden + unit);
        m.store(m.add(m.dot(x, &self.input_weights[row]), self.biases[row]))
    }

    /// `Ht-1 * R^T + Rb`, for one unit of one gate.
    fn of_state(&self, h: &Row, gate: usize, unit: usize) -> Scalar {
        let (m, row) = (&self.call.math, gate * self.hidden + unit);
        m.store(
            m.add(m.dot(h, &self.state_weights[row]), self.biases[self.state_weights.len() + row]),
        )
    }

    fn clip(&self, x: Scalar) -> Scalar {
        let m = &self.call.math;
        let clip = |limit| m.min(m.max(x, m.neg(m.constant(limit))), m.constant(limit));
        self.call.node.float("clip").map_or(x, clip)
    }

    fn activate(&self, function: usize, x: Scalar) -> Scalar {
        self.gates[function].apply(&self.call.math, self.clip(self.call.math.store(x)))
    }

    /// Advances the hidden state `h` and LSTM's cell state `c` by the input `x`.
    fn step(&self, x: &Row, h: &mut [Scalar], c: &mut [Scalar]) {
        let (m, previous) = (&self.call.math, h.iter().copied().collect());
        let linear =
            |gate, unit| m.add(self.of_input(x, gate, unit), self.of_state(&previous, gate, unit));
        let kept = |x| m.either_zero(m.store(x).settled());
        match self.call.node.op {
            Op::GRU => {
                let resets =
                    (0..self.hidden).map(|unit| self.activate(0, linear(1, unit))).collect_vec();
                let reset_state =
                    resets.iter().zip(&*h).map(|(&r, &h)| m.store(m.mul(r, h))).collect();
                for (unit, h) in h.iter_mut().enumerate() {
                    let recurrent = match self.call.flag("linear_before_reset", false) {
                        true => m.mul(resets[unit], self.of_state(&previous, 2, unit)),
                        false => self.of_state(&reset_state, 2, unit),
                    };
                    let candidate = self.activate(1, m.add(self.of_input(x, 2, unit), recurrent));
                    let update = self.activate(0, linear(0, unit));
                    *h = kept(
                        m.add(m.mul(m.store(m.sub(m.one(), update)), candidate), m.mul(update, *h)),
                    );
                }
            }
            Op::LSTM => {
                for (unit, (h, c)) in h.iter_mut().zip(c).enumerate() {
                    let gate = |gate: usize, c: Scalar| {
                        let peeping = |p: &[Scalar]| {
                            m.add(linear(gate, unit), m.mul(p[gate * self.hidden + unit], c))
                        };
                        self.activate(0, self.peepholes.map_or_else(|| linear(gate, unit), peeping))
                    };
                    let input = gate(0, *c);
                    let forget = if self.call.flag("input_forget", false) {
                        m.store(m.sub(m.one(), input))
                    } else {
                        gate(2, *c)
                    };
                    *c = kept(
                        m.add(m.mul(forget, *c), m.mul(input, self.activate(1, linear(3, unit)))),
                    );
                    // Runtimes differ on whether the cell state counts as the input of an activation.
                    *h = kept(
                        m.mul(gate(1, *c), self.gates[2].apply(m, m.either(*c, self.clip(*c)))),
                    );
                }
            }
            _ => {
                (0..self.hidden).for_each(|unit| h[unit] = kept(self.activate(0, linear(0, unit))))
            }
        }
    }
}

pub(super) fn recurrent(call: &Call) -> Result<Vec<Value>> {
    let m = &call.math;
    let (gate_count, defaults): (usize, &[&str]) = match call.node.op {
        Op::GRU => (3, &["Sigmoid", "Tanh"]),
        Op::LSTM => (4, &["Sigmoid", "Tanh", "Tanh"]),
        _ => (1, &["Tanh"]),
    };
    let options: [(&str, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let reversals = call.choice("direction", &options)?;
    let (directions, gates) = (reversals.len(), Gate::all(call, defaults, reversals.len())?);
    let is_batch_first = call.switch("layout")?;
    let swapped =
        |x: &Value| if is_batch_first { call.transpose(x, &[1, 0, 2]) } else { Ok(x.clone()) };
    let ([first, second, features], [_, _, hidden]) = (call.dimensions(0)?, call.dimensions(2)?);
    let (steps, batch) = if is_batch_first { (second, first) } else { (first, second) };
    require!(
        call.int("hidden_size", hidden as i64) == hidden as i64,
        "'hidden_size' is not that of R"
    );
    let width = gate_count * hidden;
    let state_shape =
        if is_batch_first { [batch, directions, hidden] } else { [directions, batch, hidden] };
    let shapes: [&[usize]; 7] = [
        &[directions, width, features],
        &[directions, width, hidden],
        &[directions, 2 * width],
        &[batch],
        &state_shape,
        &state_shape,
        &[directions, 3 * hidden],
    ];
    shapes.iter().zip(1..).try_for_each(|(shape, index)| call.expect_shape(index, shape))?;
    let y_shape = [steps, directions, batch, hidden];
    call.budget.reserve(&y_shape)?;
    call.budget.spend(&y_shape, gate_count * (features + hidden + 8 * STEPS_PER_ELEMENT))?;
    let lengths = shape::sizes(
        "a length",
        &call.list("sequence_lens", 4)?.unwrap_or(vec![steps as i64; batch]),
    )?;
    require!(lengths.iter().all(|&length| length <= steps), "a sequence is longer than the input");

    let listed = |value: &Value| value.iter().map(|x| m.read(x)).collect_vec();
    let state = |index| match call.optional(index) {
        Some(state) => swapped(state).map(|state| listed(&state)),
        None => Ok(vec![m.zero(); directions * batch * hidden]),
    };
    let (mut h, mut c) = (state(5)?, state(6)?);
    let x = rows(call, &swapped(call.input(0)?)?, 2);
    let (w, r) = (rows(call, call.input(1)?, 2), rows(call, call.input(2)?, 2));
    let biases = call.optional(3).map_or_else(|| vec![m.zero(); directions * 2 * width], listed);
    let peepholes = call.optional(7).map(listed);
    let mut y = vec![m.zero(); y_shape.iter().product()];
    for (d, &is_reversed) in reversals.iter().enumerate() {
        let cell = Cell {
            call,
            hidden,
            input_weights: &w[d * width..][..width],
            state_weights: &r[d * width..][..width],
            biases: &biases[d * 2 * width..],
            peepholes: peepholes.as_ref().map(|peepholes| &peepholes[d * 3 * hidden..]),
            gates: &gates[d * defaults.len()..],
        };
        for (entry, &length) in lengths.iter().enumerate() {
            let start = (d * batch + entry) * hidden;
            let (h, c) = (&mut h[start..][..hidden], &mut c[start..][..hidden]);
            for t in (0..length).map(|step| if is_reversed { length - 1 - step } else { step }) {
                cell.step(&x[t * batch + entry], h, c);
                y[flatten([t, d, entry, 0], &y_shape)..][..hidden].copy_from_slice(h);
            }
            if length == 0 {
                // With no step taken, the last state is the initial one or zero.
                h.iter_mut().chain(c).for_each(|state| *state = m.either(*state, m.zero()));
            }
        }
    }
    let y = call.result(m.dtype, &y_shape, y)?;
    let last = |state| swapped(&call.result(m.dtype, &[directions, batch, hidden], state)?);
    Ok(vec![
        if is_batch_first { call.transpose(&y, &[2, 0, 1, 3])? } else { y },
        last(h)?,
        last(c)?,
    ])
}
