//! onnxruntime's own ops, as its `ContribOperators.md` describes them. Most are fusions, and are
//! written as the standard ops that they fuse. docs/contrib-ops.md lists what the text leaves open.

pub(super) mod attention;
pub(super) mod blocks;
pub(super) mod fused;
pub(super) mod gelu;
pub(super) mod group_query;
pub(super) mod normalization;
pub(super) mod quantized;
pub(super) mod rotary;

use tensorproof_ir::{Attribute, Node, Op, unsupported};

use crate::Result;
use crate::call::Call;
use crate::value::Value;

/// The opset at which the fused ops are meant.
const OPSET: u32 = 23;

/// A step of a fused op.
struct Step(Node);

impl Step {
    /// It has as many outputs as any step needs.
    fn new(op: Op) -> Step {
        Step(Node::new(op, Vec::new(), vec![op.name().into(); 3]))
    }

    /// `op` with the attributes of `call`.
    fn like(call: &Call, op: Op) -> Step {
        Step(Node { attributes: call.node.attributes.clone(), ..Step::new(op).0 })
    }

    fn with(mut self, name: &str, value: impl Into<Attribute>) -> Step {
        self.0.attributes.insert(name.into(), value.into());
        self
    }

    fn outputs(&self, call: &Call, inputs: &[Option<&Value>]) -> Result<Vec<Value>> {
        let math = inputs[0].map_or(call.math, |first| call.math.of(first.dtype()));
        super::eval(&Call { node: &self.0, opset: OPSET, inputs: inputs.to_vec(), math, ..*call })
    }

    fn of(&self, call: &Call, inputs: &[&Value]) -> Result<Value> {
        let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
        Ok(self.outputs(call, &inputs)?.swap_remove(0))
    }
}

/// `x` plus a vector along its last axis, if there is one.
fn biased(call: &Call, x: &Value, bias: Option<&Value>) -> Result<Value> {
    let Some(bias) = bias else { return Ok(x.clone()) };
    let fits = x.shape().last().is_some_and(|&last| bias.shape() == [last]);
    tensorproof_ir::require!(fits, "the bias {} does not fit {}", bias.ty(), x.ty());
    Step::new(Op::Add).of(call, &[x, bias])
}

/// Refuses the first of `features` that is in use.
fn refuse(features: &[(bool, &str)]) -> Result<()> {
    features
        .iter()
        .find(|feature| feature.0)
        .map_or(Ok(()), |(_, name)| Err(unsupported!("{name}")))
}
