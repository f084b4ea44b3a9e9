//! LinearAttention.

use itertools::Itertools;
use tensorproof_ir::{DType, require};

use crate::Result;
use crate::budget::STEPS_PER_ELEMENT;
use crate::call::Call;
use crate::number::{Elementary, Row, Scalar};
use crate::shape::flatten;
use crate::value::Value;

pub(super) fn linear_attention(call: &Call) -> Result<Vec<Value>> {
    let rules = [
        ("gated_delta", [true, true]),
        ("linear", [false, false]),
        ("gated", [true, false]),
        ("delta", [false, true]),
    ];
    let given = [4, 5].map(|index| call.optional(index).is_some());
    require!(
        call.choice("update_rule", &rules)? == given,
        "'decay' or 'beta' does not fit the rule"
    );
    let (h_q, h_kv, stated) =
        (call.positive("q_num_heads")?, call.positive("kv_num_heads")?, call.size("v_num_heads")?);
    let (h_v, h_o) = if stated == 0 { (h_kv, h_q) } else { (stated, stated) };
    require!(
        h_o.is_multiple_of(h_kv) && (stated == 0 || h_q == h_kv),
        "the heads do not make groups"
    );
    let ([batch, steps, packed], [_, _, packed_values]) =
        (call.dimensions(0)?, call.dimensions(2)?);
    let (d_k, d_v) = (packed / h_q, packed_values / h_v);
    require!(d_k > 0 && d_v > 0, "a head is empty");
    let last = |index| call.optional(index).and_then(|it| it.shape().last().copied());
    let (decays, rates) =
        (if last(4) == Some(h_v) { 1 } else { d_k }, if last(5) == Some(1) { 1 } else { h_v });
    for (index, size) in
        [(0, h_q * d_k), (1, h_kv * d_k), (2, h_v * d_v), (4, h_v * decays), (5, rates)]
    {
        call.expect_shape(index, &[batch, steps, size])?;
    }
    let (state_shape, shape) = ([batch, h_v, d_k, d_v], [batch, steps, h_o * d_v]);
    let states_shape = [batch, if call.wants(2) { steps } else { 0 }, h_v, d_k, d_v];
    call.expect_shape(3, &state_shape)?;
    call.budget.reserve(&shape)?;
    call.budget.reserve(&states_shape)?;
    call.budget.reserve(&state_shape)?;
    call.budget.spend(&[batch, steps, h_o, d_k, d_v], 2 * STEPS_PER_ELEMENT)?;

    let m = call.math.of(DType::F32);
    let (q, k, v) = (call.operand(0)?, call.operand(1)?, call.operand(2)?);
    let [past, decay, beta] = [3, 4, 5].map(|index| call.optional_operand(index));
    let scale = match call.float("scale", 0.0) {
        0.0 => m.reciprocal(m.sqrt(m.constant(d_k as f64))),
        scale => m.constant(scale),
    };
    let zeros = |shape: &[usize]| vec![m.zero(); shape.iter().product()];
    let (mut y, mut present, mut states) =
        (zeros(&shape), zeros(&state_shape), zeros(&states_shape));
    // Each column of a state goes its own way.
    for (b, h, j) in itertools::iproduct!(0..batch, 0..h_v, 0..d_v) {
        let mut s = (0..d_k)
            .map(|i| past.as_ref().map_or(m.zero(), |past| past[[b, h, i, j]]))
            .collect_vec();
        for t in 0..steps {
            let key = (0..d_k).map(|i| k[[b, t, h / (h_v / h_kv) * d_k + i]]).collect_vec();
            if let Some(decay) = &decay {
                let factor =
                    |i: usize| m.apply(Elementary::Exp, decay[[b, t, h * decays + i % decays]]);
                s = (0..d_k).map(|i| m.mul(factor(i), s[i])).collect();
            }
            let row = |scalars: &[Scalar]| scalars.iter().copied().collect::<Row>();
            let mut u = v[[b, t, h * d_v + j]];
            if let Some(beta) = &beta {
                u = m.mul(beta[[b, t, h % rates]], m.sub(u, m.dot(&row(&s), &row(&key))));
            }
            s = (0..d_k).map(|i| m.either_zero(m.add(s[i], m.mul(key[i], u)))).collect();
            for o in h * (h_o / h_v)..(h + 1) * (h_o / h_v) {
                let query = (0..d_k).map(|i| q[[b, t, o / (h_o / h_q) * d_k + i]]).collect();
                y[flatten([b, t, o * d_v + j], &shape)] =
                    m.either_zero(m.mul(scale, m.dot(&query, &row(&s))));
            }
            for i in (0..d_k).filter(|_| call.wants(2)) {
                states[flatten([b, t, h, i, j], &states_shape)] = s[i];
            }
        }
        (0..d_k).for_each(|i| present[flatten([b, h, i, j], &state_shape)] = s[i]);
    }
    let kept = call.optional(3).map_or(call.math.dtype, Value::dtype);
    Ok(vec![
        call.result(call.math.dtype, &shape, y)?,
        call.result(kept, &state_shape, present)?,
        call.result(kept, &states_shape, states)?,
    ])
}
