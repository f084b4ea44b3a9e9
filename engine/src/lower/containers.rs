//! Sequences and optionals. Their lengths are known while planning, so they are only lists of values.

use itertools::Itertools;
use tensorproof_ir::limits::MAX_NODES;
use tensorproof_ir::{DType, Datum, Node, Op, Tensor, invalid, require};

use super::call::{Call, axis_of, known_integer, scalar_of};
use crate::build::{Builder, Built};
use crate::program::{Size, Value, position_of};

pub(crate) fn tensor(datum: &Datum<Value>) -> Built {
    match datum {
        Datum::Tensor(value) => Ok(*value),
        other => Err(invalid!("it needs a tensor, not {}", other.kind()).into()),
    }
}

/// The result of a [container op](Op::is_container_op), or of `Identity`.
pub(crate) fn node(
    b: &mut Builder,
    node: &Node,
    opset: u32,
    inputs: &[Option<Datum<Value>>],
) -> Built<Datum<Value>> {
    let call = Call { node, opset, inputs: &[] };
    let first = inputs.first().and_then(Option::as_ref);
    let operand = |at: usize| inputs.get(at).and_then(Option::as_ref).map(tensor).transpose();
    let required =
        |at: usize| -> Built { Ok(operand(at)?.ok_or_else(|| invalid!("input {at} is missing"))?) };
    let sequence = || match first {
        Some(Datum::Sequence(tensors)) => Ok(tensors),
        other => Err(invalid!("it needs a sequence, not {}", other.map_or("nothing", Datum::kind))),
    };
    let tensors = match node.op {
        Op::OptionalHasElement => {
            let has_element = first.is_some_and(|it| *it != Datum::Absent);
            return Ok(Datum::Tensor(b.constant(Tensor::scalar(has_element))));
        }
        Op::SequenceLength => {
            return Ok(Datum::Tensor(b.constant(Tensor::scalar(sequence()?.len() as i64))));
        }
        Op::SequenceAt => return element(b, sequence()?, required(1)?).map(Datum::Tensor),
        Op::ConcatFromSequence => return concat(b, &call, sequence()?).map(Datum::Tensor),
        Op::SequenceEmpty => call.dtype("dtype").map(|_| Vec::new())?,
        Op::SequenceConstruct => (0..inputs.len()).map(required).try_collect()?,
        Op::SplitToSequence => split(b, &call, required(0)?, operand(1)?)?,
        Op::SequenceInsert => {
            let mut tensors = sequence()?.clone();
            let end = tensors.len();
            tensors.insert(position(b, operand(2)?, end, true)?, required(1)?);
            tensors
        }
        Op::SequenceErase => {
            let mut tensors = sequence()?.clone();
            tensors.remove(position(b, operand(1)?, tensors.len(), false)?);
            tensors
        }
        _ => {
            let datum = first.cloned().unwrap_or(Datum::Absent);
            let may_be_absent = node.op != Op::OptionalGetElement;
            require!(may_be_absent || datum != Datum::Absent, "the optional is empty");
            return Ok(datum);
        }
    };
    of_one_type(b, tensors)
}

/// The tensors of one sequence, and then those of another.
pub(crate) fn joined(b: &Builder, [first, second]: &[Datum<Value>; 2]) -> Built<Datum<Value>> {
    require!(matches!(first, Datum::Sequence(_)), "it cannot append to {}", first.kind());
    of_one_type(b, [first.tensors(), second.tensors()].concat())
}

fn of_one_type(b: &Builder, tensors: Vec<Value>) -> Built<Datum<Value>> {
    let dtypes = || tensors.iter().map(|&x| b.dtype(x));
    require!(dtypes().all_equal(), "a sequence cannot mix {}", dtypes().unique().join(" and "));
    Ok(Datum::Sequence(tensors))
}

fn require_index(b: &Builder, x: Value, name: &str) -> Built<()> {
    let dtype = b.dtype(x);
    require!(matches!(dtype, DType::I32 | DType::I64), "'{name}' cannot be {dtype}");
    Ok(())
}

/// A place among `len` tensors, or after them if it `may_append`. The default is the last.
fn position(b: &mut Builder, given: Option<Value>, len: usize, may_append: bool) -> Built<usize> {
    let index = match given {
        Some(given) => {
            require_index(b, given, "position").and(known_integer(b, given, "position"))?
        }
        None if may_append => len as i64,
        None => -1,
    };
    let position = position_of(index, len).or((may_append && index == len as i64).then_some(len));
    Ok(position.ok_or_else(|| invalid!("a sequence of {len} has no position {index}"))?)
}

fn element(b: &mut Builder, tensors: &[Value], at: Value) -> Built {
    if b.is_constant(at) || tensors.iter().map(|&x| b.shape(x)).all_equal_value().is_err() {
        return Ok(tensors[position(b, Some(at), tensors.len(), false)?]);
    }
    // The result's shape does not depend on the position, so one plan serves for all.
    require_index(b, at, "position")?;
    let (stacked, at) = (b.stack(tensors, 0)?, scalar_of(b, at, "position")?);
    b.take(stacked, 0, at)
}

fn concat(b: &mut Builder, call: &Call, tensors: &[Value]) -> Built {
    require!(!tensors.is_empty(), "the sequence is empty");
    let is_new = call.is_set("new_axis");
    let axis = axis_of(call.int("axis").unwrap_or(0), b.rank(tensors[0]) + usize::from(is_new))?;
    if is_new { b.stack(tensors, axis) } else { b.concat(tensors, axis) }
}

fn split(b: &mut Builder, call: &Call, x: Value, split: Option<Value>) -> Built<Vec<Value>> {
    let axis = call.axis(b, x, 0)?;
    let length = b.shape(x)[axis];
    let given = match split {
        Some(split) => {
            require_index(b, split, "split")?;
            require!(b.rank(split) <= 1, "'split' cannot have shape {:?}", b.shape(split));
            b.known_sizes(split)?
        }
        None => vec![Size::ONE],
    };
    if split.is_some_and(|split| b.rank(split) == 1) {
        return b.split(x, axis, &given);
    }
    let size = given[0];
    require!(size > 0, "'split' must be positive, not {size}");
    let count = length.div_ceil(size);
    count.check_limit("the length of a sequence", MAX_NODES as u64)?;
    let keeps_axis = split.is_some() || call.flag("keepdims").unwrap_or(true);
    let part = |at: usize| match keeps_axis {
        true => b.stride(x, axis, size * at, 1, size.min(length - size * at)),
        false => b.pick(x, axis, at),
    };
    (0..count.concrete()).map(part).collect()
}
