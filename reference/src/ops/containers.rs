//! Sequences and optionals.

use itertools::Itertools;
use tensorproof_ir::{DType, Datum, Op, Tensor, invalid, require};

use super::movement::{concat, select};
use crate::Result;
use crate::call::Call;
use crate::shape;
use crate::value::Value;

pub(crate) fn tensor(datum: &Datum<Value>) -> Result<&Value> {
    match datum {
        Datum::Tensor(value) => Ok(value),
        other => Err(invalid!("it needs a tensor, not {}", other.kind())),
    }
}

/// `parts` joined along a new axis.
pub(crate) fn stack(call: &Call, parts: &[&Value], axis: usize) -> Result<Value> {
    require!(parts.iter().map(|part| part.ty()).all_equal(), "the stacked tensors differ in type");
    let (before, after) = parts[0].shape().split_at(axis);
    let shape = [before, &[1], after].concat();
    let layers: Vec<Value> = parts.iter().map(|part| part.reshape(&shape)).try_collect()?;
    concat(call, &layers.iter().collect_vec(), axis)
}

/// Each position of `axis`, without that axis.
pub(crate) fn unstack(call: &Call, x: &Value, axis: usize) -> Result<Vec<Value>> {
    let shape = shape::reduced_shape(x.shape(), &[axis], false);
    call.budget.reserve(x.shape())?;
    (0..x.shape()[axis]).map(|index| select(call, x, axis, &[index])?.reshape(&shape)).collect()
}

/// The result of a [container op](Op::is_container_op).
pub(crate) fn eval(call: &Call, inputs: &[Option<Datum<Value>>]) -> Result<Datum<Value>> {
    let first = inputs.first().cloned().flatten().unwrap_or(Datum::Absent);
    call.budget.spend(&[first.tensors().len()], 64)?;
    let operand = |index: usize| inputs.get(index).and_then(Option::as_ref).map(tensor).transpose();
    let required =
        |index: usize| operand(index)?.ok_or_else(|| invalid!("input {index} is missing"));
    let sequence = || match &first {
        Datum::Sequence(tensors) => Ok(tensors.clone()),
        other => Err(invalid!("it needs a sequence, not {}", other.kind())),
    };
    let position = |index: usize, default: i64| match operand(index)? {
        Some(given) if given.count() == 1 => Ok(indices(given)?[0]),
        Some(given) => Err(invalid!("the position must be a scalar, not {}", given.ty())),
        None => Ok(default),
    };
    let length = first.tensors().len();
    let result = match call.node.op {
        Op::Optional => first,
        Op::OptionalGetElement if matches!(first, Datum::Absent) => {
            return Err(invalid!("the optional is empty"));
        }
        Op::OptionalGetElement => first,
        Op::OptionalHasElement => {
            Datum::Tensor(Tensor::scalar(!matches!(first, Datum::Absent)).into())
        }
        Op::SequenceLength => Datum::Tensor(Tensor::scalar(sequence()?.len() as i64).into()),
        Op::SequenceEmpty => call.node.dtype("dtype").map(|_| Datum::Sequence(Vec::new()))?,
        Op::SequenceConstruct => {
            Datum::Sequence((0..inputs.len()).map(|index| required(index).cloned()).try_collect()?)
        }
        Op::SequenceAt => {
            Datum::Tensor(sequence()?.remove(shape::position("position", position(1, 0)?, length)?))
        }
        Op::SequenceErase => {
            let mut tensors = sequence()?;
            tensors.remove(shape::position("position", position(1, -1)?, length)?);
            Datum::Sequence(tensors)
        }
        Op::SequenceInsert => {
            let (mut tensors, given) = (sequence()?, position(2, length as i64)?);
            let place = if given == length as i64 {
                length
            } else {
                shape::position("position", given, length)?
            };
            tensors.insert(place, required(1)?.clone());
            Datum::Sequence(tensors)
        }
        Op::SplitToSequence => Datum::Sequence(split(call, required(0)?, operand(1)?)?),
        _ => Datum::Tensor(join(call, &sequence()?)?),
    };
    require!(result.tensors().iter().map(Value::dtype).all_equal(), "the tensors differ in type");
    Ok(result)
}

fn indices(value: &Value) -> Result<Vec<i64>> {
    let fits = matches!(value.dtype(), DType::I32 | DType::I64) && value.rank() <= 1;
    require!(fits, "{} cannot hold positions or sizes", value.ty());
    value.integers()
}

fn join(call: &Call, tensors: &[Value]) -> Result<Value> {
    let rank = tensors.first().ok_or_else(|| invalid!("the sequence is empty"))?.rank();
    let (parts, axis) = (tensors.iter().collect_vec(), call.int("axis", 0));
    match call.flag("new_axis", false) {
        true => stack(call, &parts, shape::axis(axis, rank + 1)?),
        false => concat(call, &parts, shape::axis(axis, rank)?),
    }
}

fn split(call: &Call, x: &Value, split: Option<&Value>) -> Result<Vec<Value>> {
    let axis = shape::axis(call.int("axis", 0), x.rank())?;
    if split.is_none() && !call.flag("keepdims", true) {
        return unstack(call, x, axis);
    }
    call.budget.reserve(x.shape())?;
    let positions = (0..x.shape()[axis]).collect_vec();
    let sizes = shape::sizes("a size", &split.map_or(Ok(vec![1]), indices)?)?;
    if split.is_none_or(|split| split.rank() == 0) {
        require!(sizes[0] > 0, "'split' must be positive");
        return positions.chunks(sizes[0]).map(|part| select(call, x, axis, part)).collect();
    }
    let total = sizes.iter().map(|&size| size as u128).sum::<u128>();
    require!(total == positions.len() as u128, "{sizes:?} does not split {}", positions.len());
    let mut rest = positions.into_iter();
    sizes
        .iter()
        .map(|&size| select(call, x, axis, &rest.by_ref().take(size).collect_vec()))
        .collect()
}
