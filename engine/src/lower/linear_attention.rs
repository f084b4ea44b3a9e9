//! LinearAttention.

use strum::EnumString;
use tensorproof_ir::{DType, require};

use super::call::{Call, bounded};
use crate::build::formula::exp;
use crate::build::{Builder, Built};
use crate::program::{Plain, Size, Value, shape};

#[derive(Clone, Copy, Default, EnumString)]
#[strum(serialize_all = "snake_case")]
enum Rule {
    Linear,
    Gated,
    Delta,
    #[default]
    GatedDelta,
}

/// The sizes that all operands share.
#[derive(Clone, Copy)]
struct Tokens {
    batch: Size,
    steps: Size,
    /// Those of the state.
    heads: usize,
}

impl Tokens {
    /// `[batch, steps, own * width]` as `[batch * heads, steps, width]`, each head repeated.
    fn by_head(self, b: &mut Builder, x: Value, name: &str, [own, width]: [usize; 2]) -> Built {
        let Tokens { batch, steps, heads } = self;
        b.require_shape(x, name, &[batch, steps, Size::from(own) * width])?;
        let x = b.widen(x)?;
        let x = b.reshape(x, &shape![batch, steps, own, 1, width])?;
        let x = b.broadcast(x, &shape![batch, steps, own, heads / own, width])?;
        let x = b.transpose(x, &[0, 2, 3, 1, 4])?;
        b.flatten(x, 0..3)
    }
}

pub(super) fn linear_attention(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let ([query, key, value], [past, decay, beta]) =
        (call.required(), [3, 4, 5].map(|at| call.optional(at)));
    let wanted = match call.choice("update_rule")?.unwrap_or_default() {
        Rule::Linear => [false, false],
        Rule::Gated => [true, false],
        Rule::Delta => [false, true],
        Rule::GatedDelta => [true, true],
    };
    let given = [decay.is_some(), beta.is_some()];
    require!(given == wanted, "'decay' goes with the gated rules, and 'beta' with the delta rules");
    let (queries, keys) =
        (call.positive("q_num_heads", None)?, call.positive("kv_num_heads", None)?);
    let stated = bounded("v_num_heads", call.int("v_num_heads").unwrap_or(0), 0)?;
    let heads = if stated > 0 { stated } else { keys };
    let fits = if stated > 0 { queries == keys } else { queries.is_multiple_of(keys) };
    require!(fits && heads.is_multiple_of(keys), "{queries}, {keys} and {heads} heads do not fit");
    let ([batch, steps, packed], [_, _, packed_values]) =
        (b.sizes(query, "the query")?, b.sizes(value, "the value")?);
    let (rows, columns, readers) =
        (packed.concrete() / queries, packed_values.concrete() / heads, queries / keys);
    require!(rows > 0 && columns > 0, "a head is empty");

    let tokens = Tokens { batch, steps, heads };
    let q = tokens.by_head(b, query, "the query", [keys, readers * rows])?;
    let state_shape = shape![batch, heads, rows, columns];
    let state = past.map_or_else(|| b.full(b.dtype(query), &state_shape, 0.0), Ok)?;
    b.require_shape(state, "'past_state'", &state_shape)?;
    let (kept, initial) = (b.dtype(state), b.widen(state)?);
    let mut args = vec![
        b.regroup(q, 2..3, &shape![readers, rows])?,
        tokens.by_head(b, key, "the key", [keys, rows])?,
        tokens.by_head(b, value, "the value", [heads, columns])?,
        b.flatten(initial, 0..2)?,
    ];
    args.push(match decay {
        Some(decay) => {
            let width = if b.shape(decay).last() == Some(&heads.into()) { 1 } else { rows };
            let decay = tokens.by_head(b, decay, "'decay'", [heads, width])?;
            b.compute(exp(decay))?
        }
        None => b.full(DType::F32, &shape![batch * heads, steps, 1], 1.0)?,
    });
    if let Some(beta) = beta {
        let own = if b.shape(beta).last() == Some(&Size::ONE) { 1 } else { heads };
        let beta = tokens.by_head(b, beta, "'beta'", [own, 1])?;
        args.push(b.squeeze(beta, &[2])?);
    }

    let states = if call.wants_from(2) { steps } else { steps.min(1) };
    let split = steps * readers * columns;
    let end = split + states * rows * columns;
    let all = b.plain(Plain::LinearAttention, &args, DType::F32, &[batch * heads, end])?;
    let (y, trajectory) = (b.prefix(all, 1, split)?, b.slice(all, 1, split..end)?);
    let y = b.reshape(y, &shape![batch, heads, steps, readers * columns])?;
    let y = b.swap_axes(y, 1, 2)?;
    let scale = Some(call.real("scale", 0.0)).filter(|&scale| scale != 0.0);
    let y = call.finish(b, y * scale.unwrap_or(1.0 / (rows as f64).sqrt()))?;
    let trajectory = b.reshape(trajectory, &shape![batch, heads, states, rows, columns])?;
    let trajectory = b.cast(trajectory, kept)?;
    let present = if steps == 0 { state } else { b.pick(trajectory, 2, states - 1)? };
    Ok(vec![b.flatten(y, 2..4)?, present, b.swap_axes(trajectory, 1, 2)?])
}
