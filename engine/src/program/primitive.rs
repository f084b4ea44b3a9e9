//! What the engine computes directly. Every ONNX op is lowered to these.

use std::sync::Arc;

use super::{Constant, Map, Operation, Plain, Program, Value, View};

/// A way of computing a value from its arguments. The result's type and shape are those of its
/// [`Definition`](super::Definition), and lowering has checked that they fit the arguments. Nothing
/// is computed for an empty result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Primitive {
    /// The input at this position.
    Input(usize),
    /// Row-major data. The constant's own type and shape mean nothing: the definition has those.
    Constant(Constant),
    /// The same elements in the same row-major order.
    Reshape,
    /// A transposition, broadcast, slice, diagonal or any mix of them. It moves no data.
    View(View),
    /// One element-wise operation, which a pass may join with its neighbours. Every argument has the
    /// result's shape.
    Map(Map),
    /// The work of a kernel.
    Kernel(Operation),
    /// What changes from one iteration to the next, in the body of a loop that is being built.
    Parameter(usize),
    /// It has no value of its own, only [`Primitive::LoopResult`]s.
    Loop(Arc<Loop>),
    /// One of a loop's last states or, counting on from those, of its stacked outputs.
    LoopResult(usize),
}

impl Primitive {
    /// Whether equal arguments may give another result each time.
    pub(crate) fn is_random(&self) -> bool {
        match self {
            Primitive::Kernel(operation) => {
                matches!(operation, Operation::Plain(Plain::Random { .. }))
            }
            Primitive::Loop(repeated) => {
                repeated.body.values().any(|value| repeated.body[value].primitive.is_random())
            }
            _ => false,
        }
    }
}

impl From<Operation> for Primitive {
    fn from(operation: Operation) -> Self {
        Primitive::Kernel(operation)
    }
}

/// A program that runs again and again, as in ONNX's `Scan`.
///
/// The loop's arguments are the first states, the sequences, and whatever else the body reads. The
/// body's inputs are the same, but for having the present states and one entry of each sequence.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Loop {
    pub body: Program,
    /// The next states, and then what this iteration adds to each output.
    pub results: Vec<Value>,
    pub states: usize,
    pub sequences: usize,
    /// The length of the first axis of each sequence and output.
    pub iterations: usize,
    /// Whether it goes from the last entry to the first.
    pub reverses: bool,
}
