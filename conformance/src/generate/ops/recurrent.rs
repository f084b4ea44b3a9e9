//! Recurrent layers.

use tensorproof_ir::{DType, Op};

use super::contrib::dares;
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
    let wide = if g.is_broad() { 20 } else { 1 };
    let hidden = g.weighted(&[(9, g.size(1..=4)), (1, 9), (wide, g.pick(&[16, 17, 35]))]);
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
        let zero = if stored == DType::U8 {
            g.pick(&[128, 120])
        } else {
            3 * i64::from(g.chance(30) && dares(g))
        };
        node = node.input(x.filled(shape, Within(0.001, 0.005)));
        node = node.input(g.leaf(Role::Parameter, stored, shape, Whole(zero, zero)));
    }
    if g.chance(30) {
        // The text does not say whether a function that has no coefficients uses up any.
        let has_coefficients = g.chance(40) && !is_quantized;
        let names: &[&str] = match has_coefficients {
            true => &["HardSigmoid", "ScaledTanh"],
            false => &["Sigmoid", "Tanh", "Relu", "Softsign"],
        };
        let each = || 0..ways * functions;
        node =
            node.with("activations", each().map(|_| g.pick(names).to_string()).collect::<Vec<_>>());
        for name in ["activation_alpha", "activation_beta"].into_iter().filter(|_| has_coefficients)
        {
            node =
                node.with(name, each().map(|_| g.pick(&[0.25f32, 0.5, 0.75])).collect::<Vec<_>>());
        }
    }
    let wanted = [g.chance(85), true, is_lstm && g.chance(80)];
    Some(node.some_outputs(&wanted[..g.schema(op)?.outputs.len()])[0])
}

pub(super) fn linear_attention(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let (batch, steps) = (g.resizable(g.size(1..=2)), g.resizable(g.pick(&[0, 1, 1, 2, 3, 4, 5])));
    let (keys, ratio, rows) = (g.size(1..=2), g.size(1..=3), g.pick(&[1, 2, 3, 4, 9]));
    let columns = g.pick(&[1, 2, 3, 8, 11, 41]);
    let has_more_values = g.chance(35) && g.has(op, "v_num_heads");
    let (queries, heads) =
        if has_more_values { (keys, keys * ratio) } else { (keys * ratio, keys) };
    let tokens = |size: usize, low, high| {
        g.leaf(Role::Peer, x.dtype(), &[batch, steps, size], Within(low, high))
    };
    let (rule, is_gated, is_delta) = g.pick(&[
        ("linear", false, false),
        ("gated", true, false),
        ("delta", false, true),
        ("gated_delta", true, true),
    ]);
    let kept = g.pick(&[x.dtype(), DType::F32]);
    let past = g.sometimes(60, || g.leaf(Role::Peer, kept, &[batch, heads, rows, columns], Smooth));
    let node = g
        .node(
            op,
            [queries * rows, keys * rows, heads * columns].map(|size| tokens(size, -1.0, 1.0)),
        )
        .input(past)
        .input(is_gated.then(|| tokens(heads * g.pick(&[1, rows]), -2.0, 0.0)))
        .input(is_delta.then(|| tokens(g.pick(&[1, heads]), 0.0, 1.0)))
        .with("q_num_heads", queries as i64)
        .with("kv_num_heads", keys as i64)
        .given("v_num_heads", has_more_values.then_some(heads as i64))
        .or_default("update_rule", rule, "gated_delta")
        .maybe("scale", g.coefficient())
        .maybe("chunk_size", g.int(1..=64));
    let count = g.size(2..=g.schema(op)?.outputs.len());
    Some(node.giving(x.dtype()).outputs(count)[0])
}
