//! onnxruntime's own ops. docs/contrib-ops.md says which reading we take where their text has several.

pub(super) mod attention;
pub(super) mod blocks;
pub(super) mod fused;
pub(super) mod group_query;
pub(super) mod normalization;
pub(super) mod quantized;
pub(super) mod rotary;

use tensorproof_ir::{Node, Op, require, unsupported};

use super::call::Call;
use crate::build::{Builder, Built};
use crate::program::Value;

/// The opset at which a fused op's parts are meant.
const OPSET: u32 = 22;

/// A node to stand for one part of a fused op, with these float attributes.
fn part<'a>(op: Op, attributes: impl IntoIterator<Item = (&'a str, f32)>) -> Node {
    let attributes = attributes.into_iter().map(|(name, value)| (name.into(), value.into()));
    Node { attributes: attributes.collect(), ..Node::new(op, Vec::new(), vec![op.name().into()]) }
}

/// `x` in its wide type, plus a vector along its last axis if there is one.
fn add_bias(b: &mut Builder, x: Value, bias: Option<Value>) -> Built {
    let x = b.widen(x)?;
    let Some(bias) = bias else { return Ok(x) };
    require!(b.rank(x) > 0, "a scalar cannot take a bias");
    b.require_shape(bias, "the bias", &b.shape(x)[b.rank(x) - 1..])?;
    let bias = b.widen(bias)?;
    b.compute(x + bias)
}

fn refuse_if(is_used: bool, feature: &str) -> Built<()> {
    if is_used { Err(unsupported!("{feature}").into()) } else { Ok(()) }
}

/// Two optional inputs that come together.
fn pair(call: &Call, positions: [usize; 2], names: &str) -> Built<Option<[Value; 2]>> {
    let [first, second] = positions.map(|position| call.optional(position));
    require!(first.is_some() == second.is_some(), "{names} must be given together");
    Ok(first.zip(second).map(Into::into))
}
