//! RNN, GRU and LSTM, as loops over time. The input's share of every step is one product.

mod cell;
mod functions;

use strum::EnumString;
use tensorproof_ir::{Op, require};

use self::cell::Cell;
use self::functions::functions;
use super::call::Call;
use crate::build::{Builder, Built};
use crate::program::{Size, Value, shape};

#[derive(Clone, Copy, Default, EnumString)]
#[strum(serialize_all = "lowercase")]
enum Direction {
    #[default]
    Forward,
    Reverse,
    Bidirectional,
}

/// Input `position` as `[directions, gates * hidden, features]`.
fn weights(b: &mut Builder, call: &Call, position: usize) -> Built {
    let given = call.input(position);
    if call.op != Op::DynamicQuantizeLSTM {
        return Ok(given);
    }
    let [directions, _, width] = b.sizes(given, "a quantised weight")?;
    for parameter in [6, 7].map(|first| call.input(first + 2 * position)) {
        let shape = &[directions, width][..b.rank(parameter).clamp(1, 2)];
        b.require_shape(parameter, "a weight's scale or zero point", shape)?;
    }
    b.swap_axes(given, 1, 2)
}

pub(super) fn layer(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let (gates, states, defaults): (usize, usize, &[&str]) = match call.op {
        Op::LSTM | Op::DynamicQuantizeLSTM => (4, 2, &["Sigmoid", "Tanh", "Tanh"]),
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

    let x = call.input(0);
    let [input_weights, recurrence] = [weights(b, call, 1)?, weights(b, call, 2)?];
    b.sizes::<3>(x, "X")?;
    let x = relaid(b, x)?;
    let [steps, batch, features] = b.sizes(x, "X")?;
    let hidden =
        call.positive("hidden_size", Some(b.sizes::<3>(recurrence, "R")?[2].concrete()))?;
    b.require_shape(input_weights, "W", &shape![directions, gates * hidden, features])?;
    b.require_shape(recurrence, "R", &shape![directions, gates * hidden, hidden])?;
    let state_shape = if layout == 0 {
        shape![directions, batch, hidden]
    } else {
        shape![batch, directions, hidden]
    };
    let optional: [(&str, &[Size]); 5] = [
        ("B", &shape![directions, 2 * gates * hidden]),
        ("sequence_lens", &[batch]),
        ("initial_h", &state_shape),
        ("initial_c", &state_shape),
        ("P", &shape![directions, 3 * hidden]),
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
        let functions = &functions[direction * defaults.len()..][..defaults.len()];
        let cell = Cell::new(b, call, direction, hidden, functions)?;
        let mut initial = Vec::new();
        for position in 5..5 + states {
            let all = match call.optional(position) {
                Some(all) => relaid(b, all)?,
                None => b.full(b.dtype(x), &shape![directions, batch, hidden], 0.0)?,
            };
            let own = b.pick(all, 0, direction)?;
            initial.push(b.widen(own)?);
        }
        let results = cell.run(b, x, initial, lengths, reverses)?;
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
