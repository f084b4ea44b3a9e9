//! RNN, GRU and LSTM, unrolled over time. The input's share of every step is one product.

use strum::EnumString;
use tensorproof_ir::{Error, Op, invalid, require};

use super::activation::{self, Coefficients};
use super::call::Call;
use crate::build::formula::{clamp, less, max, select, sigmoid, tanh};
use crate::build::{Builder, Built, Formula};
use crate::program::Value;

/// Each step adds to the plan.
const MOST_STEPS: u64 = 1 << 15;

#[derive(Clone, Copy, Default, EnumString)]
#[strum(serialize_all = "lowercase")]
enum Direction {
    #[default]
    Forward,
    Reverse,
    Bidirectional,
}

#[derive(Clone, Copy)]
struct Function {
    formula: fn(Value, &Coefficients) -> Formula,
    coefficients: Coefficients,
}

/// The activations of all directions in a row. Each takes the next alpha or beta if it has one.
fn functions(call: &Call, defaults: &[&str], directions: usize) -> Built<Vec<Function>> {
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
    let function = |name: &str| {
        let (formula, takes): (fn(Value, &Coefficients) -> Formula, _) = match &*name.to_lowercase()
        {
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
        Ok(Function { formula, coefficients: Coefficients { alpha, beta, ..Default::default() } })
    };
    names.into_iter().map(function).collect()
}

pub(super) fn layer(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let (gates, states, defaults): (usize, usize, &[&str]) = match call.op {
        Op::LSTM => (4, 2, &["Sigmoid", "Tanh", "Tanh"]),
        Op::GRU => (3, 1, &["Sigmoid", "Tanh"]),
        _ => (1, 1, &["Tanh"]),
    };
    let reversals: &[bool] = match call.choice("direction")?.unwrap_or_default() {
        Direction::Forward => &[false],
        Direction::Reverse => &[true],
        Direction::Bidirectional => &[false, true],
    };
    let (directions, layout) = (reversals.len(), call.int("layout").unwrap_or(0));
    require!(matches!(layout, 0 | 1), "'layout' must be 0 or 1, not {layout}");
    // Puts the batch second, as layout 0 has it, or back.
    let relaid = |b: &mut Builder, x: Value| b.swap_axes(x, 0, layout as usize);

    let [x, input_weights, recurrence] = call.required();
    b.sizes::<3>(x, "X")?;
    let x = relaid(b, x)?;
    let [steps, batch, features] = b.sizes(x, "X")?;
    Error::check_limit("the length of a recurrent layer's sequence", steps as u128, MOST_STEPS)?;
    let hidden = call.positive("hidden_size", Some(b.sizes::<3>(recurrence, "R")?[2]))?;
    b.require_shape(input_weights, "W", &[directions, gates * hidden, features])?;
    b.require_shape(recurrence, "R", &[directions, gates * hidden, hidden])?;
    let state_shape =
        if layout == 0 { [directions, batch, hidden] } else { [batch, directions, hidden] };
    let optional: [(&str, &[usize]); 5] = [
        ("B", &[directions, 2 * gates * hidden]),
        ("sequence_lens", &[batch]),
        ("initial_h", &state_shape),
        ("initial_c", &state_shape),
        ("P", &[directions, 3 * hidden]),
    ];
    for (position, (name, shape)) in (3..).zip(optional) {
        call.optional(position).map_or(Ok(()), |given| b.require_shape(given, name, shape))?;
    }
    let lengths = match call.optional(4) {
        Some(lengths) => {
            let lengths = b.checked_indices(lengths, steps + 1)?;
            Some(b.unsqueeze(lengths, 1)?)
        }
        None => None,
    };

    let functions = functions(call, defaults, directions)?;
    let mut outputs = vec![Vec::new(); 1 + states];
    for (direction, &reverses) in reversals.iter().enumerate() {
        let functions = &functions[direction * defaults.len()..];
        let cell = Cell::new(b, call, direction, hidden, functions)?;
        let mut initial = Vec::new();
        for position in 5..5 + states {
            let all = match call.optional(position) {
                Some(all) => relaid(b, all)?,
                None => b.full(b.dtype(x), &[directions, batch, hidden], 0.0)?,
            };
            let own = b.pick(all, 0, direction)?;
            initial.push(b.widen(own)?);
        }
        let results = cell.unroll(b, x, initial, lengths, reverses)?;
        for (output, result) in outputs.iter_mut().zip(results) {
            let result = call.finish(b, result)?;
            output.push(b.unsqueeze(result, b.rank(result) - 2)?);
        }
    }
    let join = |parts: &Vec<Value>| {
        let joined = b.concat(parts, b.rank(parts[0]) - 3)?;
        if b.rank(joined) == 4 && layout == 1 {
            b.transpose(joined, &[2, 0, 1, 3])
        } else {
            relaid(b, joined)
        }
    };
    outputs.iter().map(join).collect()
}

/// One direction of a layer.
struct Cell<'a> {
    call: &'a Call<'a>,
    hidden: usize,
    functions: &'a [Function],
    /// `[features, gates * hidden]`.
    input_weights: Value,
    /// `[hidden, gates * hidden]`.
    recurrence: Value,
    /// The input's and the recurrence's biases side by side.
    biases: Option<Value>,
    peepholes: Option<Value>,
}

impl<'a> Cell<'a> {
    fn new(
        b: &mut Builder,
        call: &'a Call,
        direction: usize,
        hidden: usize,
        functions: &'a [Function],
    ) -> Built<Self> {
        let mut matrix = |position| {
            let own = b.pick(call.input(position), 0, direction)?;
            b.swap_axes(own, 0, 1)
        };
        let (input_weights, recurrence) = (matrix(1)?, matrix(2)?);
        let mut vector = |position| {
            let Some(all) = call.optional(position) else { return Ok(None) };
            let own = b.slice(all, 0, direction..direction + 1)?;
            b.widen(own).map(Some)
        };
        let (biases, peepholes) = (vector(3)?, vector(7)?);
        Ok(Cell { call, hidden, functions, input_weights, recurrence, biases, peepholes })
    }

    /// The hidden state at every step, then each final state. A sequence that is over keeps its
    /// state and yields zeros.
    fn unroll(
        &self,
        b: &mut Builder,
        x: Value,
        mut states: Vec<Value>,
        lengths: Option<Value>,
        reverses: bool,
    ) -> Built<Vec<Value>> {
        let [steps, batch, _] = b.sizes(x, "X")?;
        let inputs = self.affine(b, x, self.input_weights, 0)?;
        let mut history = vec![b.full(b.dtype(inputs), &[0, batch, self.hidden], 0.0)?; steps + 1];
        for turn in 0..steps {
            let time = if reverses { steps - 1 - turn } else { turn };
            let input = b.pick(inputs, 0, time)?;
            let mut next = self.step(b, input, &states)?;
            let mut yielded = next[0];
            if let Some(lengths) = lengths {
                let is_running = b.compute(less(time, lengths))?;
                yielded = b.compute(select(is_running, yielded, 0.0))?;
                for (next, &state) in next.iter_mut().zip(&states) {
                    *next = b.compute(select(is_running, *next, state))?;
                }
            }
            (history[time], states) = (b.unsqueeze(yielded, 0)?, next);
        }
        states.insert(0, b.concat(&history, 0)?);
        Ok(states)
    }

    /// `x` times `weights`, plus the biases from position `first` on.
    fn affine(&self, b: &mut Builder, x: Value, weights: Value, first: usize) -> Built {
        let product = b.matmul(x, weights)?;
        let Some(biases) = self.biases else { return Ok(product) };
        let bias = b.slice(biases, 1, first..first + b.shape(weights)[1])?;
        b.compute(product + bias)
    }

    /// The recurrence's share, from `state`, of the gates in `gates`.
    fn recur(&self, b: &mut Builder, state: Value, gates: std::ops::Range<usize>) -> Built {
        let columns = gates.start * self.hidden..gates.end * self.hidden;
        let first = b.shape(self.recurrence)[1] + columns.start;
        let weights = b.slice(self.recurrence, 1, columns)?;
        self.affine(b, state, weights, first)
    }

    fn gate(&self, b: &mut Builder, all: Value, index: usize) -> Built {
        b.slice(all, 1, index * self.hidden..(index + 1) * self.hidden)
    }

    /// Clips a gate's sum, and applies function number `index` to it.
    fn activate(&self, b: &mut Builder, index: usize, sum: impl Into<Formula>) -> Built {
        let sum = match self.call.float("clip").map(f64::from) {
            Some(bound) => b.compute(clamp(sum, -bound, bound))?,
            None => b.compute(sum)?,
        };
        let Function { formula, coefficients } = &self.functions[index];
        b.compute(formula(sum, coefficients))
    }

    fn step(&self, b: &mut Builder, input: Value, states: &[Value]) -> Built<Vec<Value>> {
        match self.call.op {
            Op::LSTM => self.lstm(b, input, states[0], states[1]),
            Op::GRU => Ok(vec![self.gru(b, input, states[0])?]),
            _ => {
                let recurred = self.recur(b, states[0], 0..1)?;
                Ok(vec![self.activate(b, 0, recurred + input)?])
            }
        }
    }

    fn gru(&self, b: &mut Builder, input: Value, state: Value) -> Built {
        let resets_last = self.call.is_set("linear_before_reset");
        let recurred = self.recur(b, state, 0..2 + usize::from(resets_last))?;
        let mut gate = |index| {
            let sum = self.gate(b, recurred, index)? + self.gate(b, input, index)?;
            self.activate(b, 0, sum)
        };
        let (update, reset) = (gate(0)?, gate(1)?);
        let share = if resets_last {
            reset * self.gate(b, recurred, 2)?
        } else {
            let kept = b.compute(reset * state)?;
            self.recur(b, kept, 2..3)?.into()
        };
        let sum = share + self.gate(b, input, 2)?;
        let candidate = self.activate(b, 1, sum)?;
        b.compute((1.0 - update) * candidate + update * state)
    }

    fn lstm(&self, b: &mut Builder, input: Value, state: Value, cell: Value) -> Built<Vec<Value>> {
        let recurred = self.recur(b, state, 0..4)?;
        let sums = b.compute(recurred + input)?;
        let gate = |b: &mut Builder, index, cell: Value| {
            let mut sum = Formula::from(self.gate(b, sums, index)?);
            if let Some(peepholes) = self.peepholes {
                sum = sum + self.gate(b, peepholes, index)? * cell;
            }
            self.activate(b, 0, sum)
        };
        let admit = gate(b, 0, cell)?;
        let keep = if self.call.is_set("input_forget") {
            b.compute(1.0 - admit)?
        } else {
            gate(b, 2, cell)?
        };
        let candidate = self.gate(b, sums, 3)?;
        let candidate = self.activate(b, 1, candidate)?;
        let cell = b.compute(keep * cell + admit * candidate)?;
        let (emit, Function { formula, coefficients }) = (gate(b, 1, cell)?, &self.functions[2]);
        Ok(vec![b.compute(emit * formula(cell, coefficients))?, cell])
    }
}
