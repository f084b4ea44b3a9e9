//! One step of a recurrent layer, under the names that the specification uses.

use itertools::Itertools;
use tensorproof_ir::Op;

use super::nonlinearity::Nonlinearity;
use crate::call::Call;
use crate::number::{Row, Scalar};

// The positions of the activations `f`, `g` and `h`.
const F: usize = 0;
const G: usize = 1;
const H: usize = 2;

/// The parameters of one direction. They hold one gate after another, with a row for each unit.
pub(super) struct Cell<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) hidden: usize,
    pub(super) input_weights: &'a [Row],
    pub(super) state_weights: &'a [Row],
    pub(super) input_biases: &'a [Scalar],
    pub(super) state_biases: &'a [Scalar],
    pub(super) peepholes: Option<&'a [Scalar]>,
    pub(super) activations: &'a [Nonlinearity],
}

impl Cell<'_> {
    /// Advances the hidden state `h`, and LSTM's cell state `c`, by the input `x`.
    /// `x` and `previous` have each form in which the input and `h` may enter their products.
    pub(super) fn step(&self, x: &[Row], previous: &[Row], h: &mut [Scalar], c: &mut [Scalar]) {
        match self.call.node.op {
            Op::GRU => self.gru(x, previous, h),
            Op::LSTM | Op::DynamicQuantizeLSTM => self.lstm(x, previous, h, c),
            _ => self.rnn(x, previous, h),
        }
    }

    fn rnn(&self, x: &[Row], previous: &[Row], h: &mut [Scalar]) {
        for (unit, h) in h.iter_mut().enumerate() {
            *h = self.kept(self.activate(F, self.linear(x, previous, 0, unit)));
        }
    }

    fn gru(&self, x: &[Row], previous: &[Row], h: &mut [Scalar]) {
        const UPDATE: usize = 0;
        const RESET: usize = 1;
        const HIDDEN: usize = 2;
        let m = &self.call.math;
        let gate = |gate, unit| self.activate(F, self.linear(x, previous, gate, unit));
        let resets = (0..self.hidden).map(|unit| gate(RESET, unit)).collect_vec();
        let reset_state = [resets.iter().zip(&*h).map(|(&r, &h)| m.store(m.mul(r, h))).collect()];
        for (unit, h) in h.iter_mut().enumerate() {
            let recurrent = match self.call.flag("linear_before_reset", false) {
                true => m.mul(resets[unit], self.of_state(previous, HIDDEN, unit)),
                false => self.of_state(&reset_state, HIDDEN, unit),
            };
            let candidate = self.activate(G, m.add(self.of_input(x, HIDDEN, unit), recurrent));
            let update = gate(UPDATE, unit);
            *h = self.kept(m.add(m.mul(self.complement(update), candidate), m.mul(update, *h)));
        }
    }

    fn lstm(&self, x: &[Row], previous: &[Row], h: &mut [Scalar], c: &mut [Scalar]) {
        const INPUT: usize = 0;
        const OUTPUT: usize = 1;
        const FORGET: usize = 2;
        const CELL: usize = 3;
        let m = &self.call.math;
        let is_coupled = self.call.flag("input_forget", false);
        for (unit, (h, c)) in h.iter_mut().zip(c).enumerate() {
            let gate = |gate: usize, c: Scalar| {
                let linear = self.linear(x, previous, gate, unit);
                let peeping = |p: &[Scalar]| m.add(linear, m.mul(p[gate * self.hidden + unit], c));
                self.activate(F, self.peepholes.map_or(linear, peeping))
            };
            let input = gate(INPUT, *c);
            let forget = if is_coupled { self.complement(input) } else { gate(FORGET, *c) };
            let candidate = self.activate(G, self.linear(x, previous, CELL, unit));
            *c = self.kept(m.add(m.mul(forget, *c), m.mul(input, candidate)));
            // Runtimes differ on whether the cell state is clipped as the input of an activation.
            let squashed = self.activations[H].apply(m, m.either(*c, self.clip(*c)));
            *h = self.kept(m.mul(gate(OUTPUT, *c), squashed));
        }
    }

    /// `Xt * W^T + Ht-1 * R^T + Wb + Rb`, for one unit of one gate.
    fn linear(&self, x: &[Row], h: &[Row], gate: usize, unit: usize) -> Scalar {
        self.call.math.add(self.of_input(x, gate, unit), self.of_state(h, gate, unit))
    }

    /// `Xt * W^T + Wb`.
    fn of_input(&self, x: &[Row], gate: usize, unit: usize) -> Scalar {
        let (m, row) = (&self.call.math, gate * self.hidden + unit);
        m.store(m.add(self.dot(x, &self.input_weights[row]), self.input_biases[row]))
    }

    /// `Ht-1 * R^T + Rb`.
    fn of_state(&self, h: &[Row], gate: usize, unit: usize) -> Scalar {
        let (m, row) = (&self.call.math, gate * self.hidden + unit);
        m.store(m.add(self.dot(h, &self.state_weights[row]), self.state_biases[row]))
    }

    fn dot(&self, forms: &[Row], weights: &Row) -> Scalar {
        let m = &self.call.math;
        let products = forms.iter().map(|form| m.dot(form, weights));
        products.reduce(|usual, other| m.either(usual, other)).unwrap_or(m.anything())
    }

    fn activate(&self, function: usize, x: Scalar) -> Scalar {
        let m = &self.call.math;
        self.activations[function].apply(m, self.clip(m.store(x)))
    }

    fn clip(&self, x: Scalar) -> Scalar {
        let m = &self.call.math;
        let clip = |limit| m.min(m.max(x, m.neg(m.constant(limit))), m.constant(limit));
        self.call.node.float("clip").map_or(x, clip)
    }

    /// `1 - gate`.
    fn complement(&self, gate: Scalar) -> Scalar {
        let m = &self.call.math;
        m.store(m.sub(m.one(), gate))
    }

    /// A state as the next step finds it.
    fn kept(&self, state: Scalar) -> Scalar {
        let m = &self.call.math;
        m.either_zero(m.store(state).settled())
    }
}
