//! RNN, GRU and LSTM.

mod cell;
mod factors;
mod nonlinearity;

use itertools::Itertools;
use tensorproof_ir::{Op, require};

use self::cell::Cell;
use self::nonlinearity::Nonlinearity;
use super::product::rows;
use crate::Result;
use crate::budget::STEPS_PER_ELEMENT;
use crate::call::Call;
use crate::shape::{self, flatten, volume};
use crate::value::Value;

// The positions of the inputs.
const X: usize = 0;
const W: usize = 1;
const R: usize = 2;
const B: usize = 3;
const SEQUENCE_LENS: usize = 4;
const INITIAL_H: usize = 5;
const INITIAL_C: usize = 6;
const P: usize = 7;

#[derive(Clone, Copy)]
enum Direction {
    Forward,
    Reverse,
}

struct Sizes {
    steps: usize,
    batch: usize,
    hidden: usize,
    /// The units of all gates together.
    width: usize,
}

impl Sizes {
    /// Reads the sizes from `X` and `R`, and holds the other inputs and the budget to them.
    fn of(call: &Call, gates: usize, directions: usize, is_batch_first: bool) -> Result<Sizes> {
        let [first, second, features] = call.dimensions(X)?;
        let [_, _, hidden] = call.dimensions(R)?;
        let (steps, batch) = if is_batch_first { (second, first) } else { (first, second) };
        let stated = call.int("hidden_size", hidden as i64);
        require!(stated == hidden as i64, "'hidden_size' is {stated}, but R has {hidden}");
        let width = gates * hidden;
        let state =
            if is_batch_first { [batch, directions, hidden] } else { [directions, batch, hidden] };
        call.expect_shape(W, &[directions, width, features])?;
        call.expect_shape(R, &[directions, width, hidden])?;
        call.expect_shape(B, &[directions, 2 * width])?;
        call.expect_shape(SEQUENCE_LENS, &[batch])?;
        call.expect_shape(INITIAL_H, &state)?;
        call.expect_shape(INITIAL_C, &state)?;
        call.expect_shape(P, &[directions, 3 * hidden])?;
        let y_shape = [steps, directions, batch, hidden];
        call.budget.reserve(&y_shape)?;
        call.budget.spend(&y_shape, gates * (features + hidden + 8 * STEPS_PER_ELEMENT))?;
        Ok(Sizes { steps, batch, hidden, width })
    }
}

/// The hidden states that a backend had, in the shape `y_shape`, if it is known to have shown them.
fn observed_states(
    call: &Call,
    y_shape: [usize; 4],
    is_batch_first: bool,
) -> Result<Option<Value>> {
    let Some(y) = call.observed.filter(|y| y.shape().len() == 4) else { return Ok(None) };
    let y = Value::from(y.clone());
    let y = if is_batch_first { call.transpose(&y, &[1, 2, 0, 3])? } else { y };
    let fits = y.shape() == y_shape && y.dtype() == call.math.dtype;
    Ok(fits.then(|| y.unrounded(call.math.rules)))
}

pub(super) fn recurrent(call: &Call) -> Result<Vec<Value>> {
    use Direction::*;
    let m = &call.math;
    let (gates, defaults): (usize, &[&str]) = match call.node.op {
        Op::GRU => (3, &["Sigmoid", "Tanh"]),
        Op::LSTM | Op::DynamicQuantizeLSTM => (4, &["Sigmoid", "Tanh", "Tanh"]),
        _ => (1, &["Tanh"]),
    };
    let options: [(&str, &[Direction]); 3] =
        [("forward", &[Forward]), ("reverse", &[Reverse]), ("bidirectional", &[Forward, Reverse])];
    let directions = call.choice("direction", &options)?;
    let activations = Nonlinearity::all(call, defaults, directions.len())?;
    let is_batch_first = call.switch("layout")?;
    let Sizes { steps, batch, hidden, width } =
        Sizes::of(call, gates, directions.len(), is_batch_first)?;
    let lengths = call.list("sequence_lens", SEQUENCE_LENS)?.unwrap_or(vec![steps as i64; batch]);
    let lengths = shape::sizes("a length", &lengths)?;
    require!(lengths.iter().all(|&length| length <= steps), "a sequence is longer than the input");

    // The work is done with the batch second.
    let swap_batch =
        |x: &Value| if is_batch_first { call.transpose(x, &[1, 0, 2]) } else { Ok(x.clone()) };
    let listed = |value: &Value| value.iter().map(|x| m.read(x)).collect_vec();
    let state_shape = [directions.len(), batch, hidden];
    let initial = |index| match call.optional(index) {
        Some(state) => swap_batch(state).map(|state| listed(&state)),
        None => Ok(vec![m.zero(); volume(&state_shape)]),
    };
    let (mut h, mut c) = (initial(INITIAL_H)?, initial(INITIAL_C)?);
    let longest = lengths.iter().copied().max().unwrap_or(0);
    let x = factors::inputs(call, &listed(&swap_batch(call.input(X)?)?), [steps, batch], longest);
    let (w, r) = (rows(call, call.input(W)?, 2), rows(call, call.input(R)?, 2));
    let biases = call.optional(B).map_or(vec![m.zero(); directions.len() * 2 * width], listed);
    let peepholes = call.optional(P).map(listed);

    let y_shape = [steps, directions.len(), batch, hidden];
    let mut y = vec![m.zero(); volume(&y_shape)];
    let observed = observed_states(call, y_shape, is_batch_first)?;
    for (d, direction) in directions.iter().enumerate() {
        let cell = Cell {
            call,
            hidden,
            input_weights: &w[d * width..],
            state_weights: &r[d * width..],
            input_biases: &biases[2 * d * width..],
            state_biases: &biases[(2 * d + 1) * width..],
            peepholes: peepholes.as_ref().map(|peepholes| &peepholes[d * 3 * hidden..]),
            activations: &activations[d * defaults.len()..],
        };
        let own = d * batch * hidden..(d + 1) * batch * hidden;
        let (h, c) = (&mut h[own.clone()], &mut c[own]);
        for step in 0..longest {
            let previous = factors::states(call, h, &lengths, step);
            for (entry, &length) in lengths.iter().enumerate().filter(|entry| step < *entry.1) {
                let t = match direction {
                    Forward => step,
                    Reverse => length - 1 - step,
                };
                let (h, c) =
                    (&mut h[entry * hidden..][..hidden], &mut c[entry * hidden..][..hidden]);
                cell.step(&x[t * batch + entry], &previous[entry], h, c);
                let at = flatten([t, d, entry, 0], &y_shape);
                y[at..][..hidden].copy_from_slice(h);
                if let Some(observed) = &observed {
                    h.iter_mut().zip(at..).for_each(|(h, at)| *h = m.read(observed.get(at)));
                }
            }
        }
        // With no step taken, the last state is the initial one or zero.
        for unit in (0..batch * hidden).filter(|unit| lengths[unit / hidden] == 0) {
            (h[unit], c[unit]) = (m.either(h[unit], m.zero()), m.either(c[unit], m.zero()));
        }
    }

    let y = call.result(m.dtype, &y_shape, y)?;
    let y = if is_batch_first { call.transpose(&y, &[2, 0, 1, 3])? } else { y };
    let last = |state| swap_batch(&call.result(m.dtype, &state_shape, state)?);
    Ok(vec![y, last(h)?, last(c)?])
}
