//! The gates of each kind of layer, and their repetition over time.

use std::ops::Range;

use tensorproof_ir::Op;

use super::functions::Function;
use crate::build::formula::{clamp, less, select};
use crate::build::{Builder, Built, Formula};
use crate::lower::call::Call;
use crate::program::Value;

/// One direction of a layer.
pub(super) struct Cell<'a> {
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
    pub(super) fn new(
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
    pub(super) fn unroll(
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
    fn recur(&self, b: &mut Builder, state: Value, gates: Range<usize>) -> Built {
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
        b.compute(self.functions[index].of(sum))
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
        let emit = gate(b, 1, cell)?;
        Ok(vec![b.compute(emit * self.functions[2].of(cell))?, cell])
    }
}
