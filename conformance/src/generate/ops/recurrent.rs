//! Recurrent layers.

use tensorproof_ir::{DType, Op};

use super::quantize::BYTES;
use crate::generate::draft::Fill::*;
use crate::generate::draft::{Generated, Role, Value, ensure};

pub(super) fn layer(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let sizes =
        || [g.size(1..=4), g.size(1..=3), g.extent(2000)].map(|size| g.resizable(size)).into();
    let shape = x.prefer(&[(1, Within(-1.5, 1.5))]).shape_or(sizes)?;
    let [mut steps, mut batch, features] = shape[..] else { return None };
    // Worst-case bounds widen with every step.
    ensure(!shape.contains(&0) && steps.max(batch) <= 5 && features <= 64)?;
    let (is_lstm, is_quantized) = (!matches!(op, Op::GRU | Op::RNN), op == Op::DynamicQuantizeLSTM);
    let batch_first = g.chance(25) && g.has(op, "layout");
    if batch_first {
        (steps, batch) = (batch, steps);
    }
    let direction = g.pick(&["forward", "reverse", "bidirectional"]);
    let ways = if direction == "bidirectional" { 2 } else { 1 };
    let (gates, functions) = match op {
        _ if is_lstm => (4, 3),
        Op::GRU => (3, 2),
        _ => (1, 1),
    };
    let hidden = g.weighted(&[(9, g.size(1..=4)), (1, 9), (1, g.pick(&[16, 17, 35]))]);
    let weights = |shape: &[usize]| x.filled(shape, Within(-0.6, 0.6));
    let state = if batch_first { [batch, ways, hidden] } else { [ways, batch, hidden] };
    let lengths = || g.leaf(Role::Peer, DType::I32, &[batch], Whole(1, steps as i64));

    let stored = is_quantized.then(|| g.pick(&BYTES));
    let matrices = [features, hidden].map(|columns| match stored {
        Some(stored) => g.leaf(Role::Weight, stored, &[ways, columns, gates * hidden], Bits),
        None => weights(&[ways, gates * hidden, columns]),
    });
    let mut node = g
        .node(op, [x, matrices[0], matrices[1]])
        .input(g.sometimes(70, || weights(&[ways, 2 * gates * hidden])))
        .input(g.sometimes(35, lengths))
        .input(g.sometimes(50, || x.peer(&state)))
        .with("hidden_size", hidden as i64)
        .or_default("direction", direction, "forward")
        .or_default("layout", batch_first, false)
        .given("clip", g.sometimes(20, || g.pick(&[0.5, 1.0])))
        .flag("linear_before_reset");
    if is_lstm {
        node = node.input(g.sometimes(50, || x.peer(&state)));
        node = node.input(g.sometimes(30, || weights(&[ways, 3 * hidden])));
    }
    for stored in [stored; 2].into_iter().flatten() {
        let shape = &[ways, gates * hidden][..g.size(1..=2)];
        let zero = if stored == DType::U8 { g.pick(&[128, 120]) } else { g.pick(&[0, 0, 3]) };
        node = node.input(x.filled(shape, Within(0.001, 0.005)));
        node = node.input(g.leaf(Role::Parameter, stored, shape, Whole(zero, zero)));
    }
    if g.chance(25) {
        let name = |_| g.pick(&["Sigmoid", "Tanh", "Relu", "Softsign"]).to_string();
        node = node.with("activations", (0..ways * functions).map(name).collect::<Vec<_>>());
    }
    let wanted = [g.chance(85), true, is_lstm && g.chance(80)];
    Some(node.some_outputs(&wanted[..g.schema(op)?.outputs.len()])[0])
}
