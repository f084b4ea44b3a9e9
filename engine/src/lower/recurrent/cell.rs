//! The gates of each kind of layer, and their repetition over time.

use std::ops::Range;

use tensorproof_ir::{DType, Op};

use super::functions::Function;
use crate::build::formula::{clamp, less, select};
use crate::build::{Builder, Built, Formula, Yielded, spliced};
use crate::lower::call::Call;
use crate::lower::contrib::quantized::dynamic_product;
use crate::program::{Operation, Value, shape};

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
    /// The scale and zero point of the input's weights and of the recurrence, if they are bytes.
    quantization: Option<[[Value; 2]; 2]>,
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
            let all = super::weights(b, call, position)?;
            let own = b.pick(all, 0, direction)?;
            b.swap_axes(own, 0, 1)
        };
        let (input_weights, recurrence) = (matrix(1)?, matrix(2)?);
        let mut vector = |position| {
            let Some(all) = call.optional(position) else { return Ok(None) };
            let own = b.slice(all, 0, direction..direction + 1)?;
            b.widen(own).map(Some)
        };
        let (biases, peepholes) = (vector(3)?, vector(7)?);
        let mut own = |position| b.pick(call.input(position), 0, direction);
        let quantization = match call.op {
            Op::DynamicQuantizeLSTM => Some([[own(8)?, own(9)?], [own(10)?, own(11)?]]),
            _ => None,
        };
        Ok(Cell {
            call,
            hidden,
            functions,
            input_weights,
            recurrence,
            biases,
            peepholes,
            quantization,
        })
    }

    /// The hidden state at every step, then each final state. A sequence that is over keeps its
    /// state and yields zeros.
    pub(super) fn run(
        &self,
        b: &mut Builder,
        x: Value,
        mut states: Vec<Value>,
        lengths: Option<Value>,
        reverses: bool,
    ) -> Built<Vec<Value>> {
        let steps = b.shape(x)[0];
        if let Some(lengths) = lengths.filter(|_| reverses && self.quantization.is_some()) {
            // The batch's states share a scale, so all sequences must take their first step together.
            let times = b.iota(steps)?;
            let times = b.align(times, 0, 3)?;
            let mirror = b.compute(select(less(times, lengths), lengths - times - 1i64, times))?;
            let x = b.take_along(x, 0, mirror)?;
            let mut results = self.run(b, x, states, Some(lengths), false)?;
            results[0] = b.take_along(results[0], 0, mirror)?;
            return Ok(results);
        }
        let mut sequences = vec![self.affine(b, x, self.input_weights, 0)?];
        if lengths.is_some() {
            sequences.push(b.iota(steps)?);
        }
        // The kernel writes both of an LSTM's states as one tensor.
        let is_stacked = states.len() == 2 && self.has_kernel(b, states[0]);
        if is_stacked {
            let layers = [b.unsqueeze(states[0], 0)?, b.unsqueeze(states[1], 0)?];
            states = vec![b.concat(&layers, 0)?];
        }
        let unstack = |b: &mut Builder, states: &[Value]| match is_stacked {
            true => (0..2).map(|layer| b.pick(states[0], 0, layer)).collect(),
            false => Built::Ok(states.to_vec()),
        };
        let last = b.iterate(steps, reverses, [&states, &sequences], |b, states, entries| {
            let present = unstack(b, states)?;
            let mut next = self.step(b, entries[0], &present)?;
            let mut output = unstack(b, &next)?[0];
            if let Some(lengths) = lengths {
                let is_running = b.compute(less(entries[1], lengths))?;
                output = b.compute(select(is_running, output, 0.0))?;
                for (next, &state) in next.iter_mut().zip(states) {
                    *next = b.compute(select(is_running, *next, state))?;
                }
            }
            Ok(Yielded { states: next, outputs: vec![output] })
        })?;
        Ok([last.outputs, unstack(b, &last.states)?].concat())
    }

    /// Whether the gates are the usual ones, which one kernel computes.
    fn has_kernel(&self, b: &Builder, state: Value) -> bool {
        let is_usual = match self.call.op {
            Op::LSTM | Op::DynamicQuantizeLSTM => {
                self.peepholes.is_none() && !self.call.is_set("input_forget")
            }
            Op::GRU => self.call.is_set("linear_before_reset"),
            _ => false,
        };
        is_usual
            && b.dtype(state) == DType::F32
            && self.call.float("clip").is_none()
            && self.functions.iter().all(|function| function.is_default)
    }

    /// `x` times `weights`, plus the biases from position `first` on.
    fn affine(&self, b: &mut Builder, x: Value, weights: Value, first: usize) -> Built {
        let product = match self.quantization.map(|both| both[usize::from(first > 0)]) {
            Some([scale, zero]) => dynamic_product(b, x, [weights, scale], Some(zero))?,
            None => b.matmul(x, weights)?,
        };
        let Some(biases) = self.biases else { return Ok(product) };
        let bias = b.stride(biases, 1, first, 1, b.shape(weights)[1])?;
        b.compute(product + bias)
    }

    /// The recurrence's share, from `state`, of the gates in `gates`.
    fn recur(&self, b: &mut Builder, state: Value, gates: Range<usize>) -> Built {
        let columns = gates.start * self.hidden..gates.end * self.hidden;
        let first = b.shape(self.recurrence)[1].concrete() + columns.start;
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
            Op::LSTM | Op::DynamicQuantizeLSTM => self.lstm(b, input, states[0], states[1]),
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
        if self.has_kernel(b, state) {
            return b.push(
                Operation::GruCell,
                &[recurred, input, state],
                DType::F32,
                &b.dims(state),
            );
        }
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
        if self.has_kernel(b, state) {
            let shape = spliced(b.shape(state), 0..0, &shape![2]);
            return Ok(vec![b.push(Operation::LstmCell, &[sums, cell], DType::F32, &shape)?]);
        }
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
