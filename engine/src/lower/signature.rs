//! Checks element types against an op's signature.

use itertools::Itertools;
use smallvec::SmallVec;
use tensorproof_ir::schema::{Parameter, Presence, Schema};
use tensorproof_ir::{DType, Op, invalid, require};

use super::call::{Call, check_rank};
use crate::build::{Builder, Built};
use crate::program::Value;

pub(super) fn check_inputs(b: &Builder, call: &Call) -> Built<()> {
    let schema = schema(call)?;
    let mut bound: SmallVec<[(&Parameter, DType); 4]> = SmallVec::new();
    for position in 0..call.inputs.len().max(schema.inputs.len()) {
        let parameter = schema.input(position).ok_or_else(|| invalid!("too many inputs"))?;
        let Some(input) = call.optional(position) else {
            let name = parameter.name;
            let is_bias = call.op == Op::MultiConv && position % 3 == 2;
            require!(
                parameter.presence == Presence::Optional || is_bias,
                "input '{name}' is missing"
            );
            continue;
        };
        let dtype = b.dtype(input);
        check_dtype(call, parameter, dtype)?;
        match bound.iter().find(|(other, _)| other.is_tied_to(parameter)) {
            Some(&(other, expected)) => require!(
                dtype == expected,
                "'{}' is {expected} and '{}' is {dtype}, but they must have one type",
                other.name,
                parameter.name
            ),
            None => bound.push((parameter, dtype)),
        }
    }
    Ok(())
}

/// An attribute may have asked for a type that the op cannot give.
pub(super) fn check_outputs(b: &Builder, call: &Call, outputs: &[Value]) -> Built<()> {
    let schema = schema(call)?;
    for (position, &output) in outputs.iter().enumerate() {
        check_rank(b.rank(output))?;
        if let Some(parameter) = schema.output(position) {
            check_dtype(call, parameter, b.dtype(output))?;
        }
    }
    Ok(())
}

fn schema(call: &Call) -> Built<&'static Schema> {
    Ok(call.schema(call.opset)?)
}

fn check_dtype(call: &Call, parameter: &Parameter, dtype: DType) -> Built<()> {
    require!(
        parameter.dtypes.contains(&dtype) || is_extension(call.op, dtype),
        "'{}' cannot be {dtype} at opset {}; it can be {}",
        parameter.name,
        call.opset,
        parameter.dtypes.iter().format(", ")
    );
    Ok(())
}

/// What is accepted beyond ONNX's lists, at every opset.
fn is_extension(op: Op, dtype: DType) -> bool {
    let is_whole_integer = dtype.is_integer() && !dtype.is_packed();
    match op {
        Op::Add | Op::Mul => is_whole_integer || dtype == DType::Bool,
        Op::Sub | Op::Div => is_whole_integer,
        _ => false,
    }
}
