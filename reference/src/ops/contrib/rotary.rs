//! Rotary embedding by positions, which is the standard op with its inputs in another order.

use tensorproof_ir::{DType, Op, invalid, require};

use super::{Step, refuse};
use crate::Result;
use crate::call::Call;
use crate::number::Scalar;
use crate::ops::movement::select;
use crate::value::Value;

pub(in crate::ops) fn embedding(call: &Call) -> Result<Value> {
    refuse(&[
        // The text does not say what it multiplies.
        (call.float("scale", 1.0) != 1.0, "a 'scale' other than 1"),
        (call.flag("is_packed_batching", false), "'is_packed_batching'"),
    ])?;
    let (x, [_, width]) = (call.input(0)?, call.dimensions(2)?);
    let (heads, asked) = (call.size("num_heads")?, call.size("rotary_embedding_dim")?);
    let (batch, length, heads, size) = match *x.shape() {
        [batch, heads, length, size] => (batch, length, heads, size),
        [batch, length, hidden] if heads > 0 => (batch, length, heads, hidden / heads),
        [batch, length, hidden] => {
            require!(asked == 0, "'rotary_embedding_dim' needs 'num_heads'");
            let is_whole = width > 0 && hidden.is_multiple_of(2 * width);
            require!(is_whole, "{hidden} features do not make heads of {width} pairs");
            (batch, length, hidden / (2 * width), 2 * width)
        }
        _ => return Err(invalid!("the input must have rank 3 or 4")),
    };
    let rotated = if asked == 0 { size } else { asked };
    let fits = [rotated, size].contains(&(2 * width));
    require!(fits, "{width} angles do not fit {rotated} of a head's {size} features");
    let ids = call.input(1)?.integers()?;
    let positions = match (call.input(1)?.shape(), &ids[..]) {
        // One position is that of the first token.
        ([] | [1], &[first]) => {
            (0..batch * length).map(|at| first.saturating_add((at % length) as i64)).collect()
        }
        _ => call.expect_shape(1, &[batch, length]).map(|()| ids)?,
    };
    let step = Step::like(call, Op::RotaryEmbedding).with("num_heads", heads as i64);
    rotate(call, step, x, [2, 3], ([batch, length], &positions), rotated)
}

/// Turns the first `rotated` features of each head of `x`, by the cosines and sines that the inputs
/// `tables` have for each token's position.
pub(super) fn rotate(
    call: &Call,
    step: Step,
    x: &Value,
    tables: [usize; 2],
    (tokens, positions): ([usize; 2], &[i64]),
    rotated: usize,
) -> Result<Value> {
    let [rows, width] = call.dimensions(tables[0])?;
    call.expect_shape(tables[1], &[rows, width])?;
    require!(rotated <= 2 * width, "{width} angles cannot turn {rotated} features");
    if let Some(position) = positions.iter().find(|at| !(0..rows as i64).contains(at)) {
        return Err(invalid!("position {position} is not among the {rows} that have angles"));
    }
    let rows: Vec<_> = positions.iter().map(|&position| position as usize).collect();
    let [cos, sin] = tables.map(|table| {
        let angles = select(call, call.input(table)?, 0, &rows)?;
        select(call, &angles, 1, &Vec::from_iter(0..rotated / 2))
    });
    let ids = (0..rows.len()).map(|token| Scalar::integer(token as i64)).collect();
    let ids = Value::new(DType::I64, &tokens, ids)?;
    step.with("rotary_embedding_dim", rotated as i64).of(call, &[x, &cos?, &sin?, &ids])
}
