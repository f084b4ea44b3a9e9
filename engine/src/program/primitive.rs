//! What the engine computes directly. Every ONNX op is lowered to these.

use std::sync::Arc;

use super::{Constant, Definition, Map, Operation, Plain, Shape, Size, has_symbol};
use crate::plan::Optimized;

pub(crate) type View = tensorproof_kernels::operation::View<Size>;

/// A way of computing a value from its arguments. The result's type and shape are those of its
/// [`Definition`](super::Definition), and lowering has checked that they fit the arguments. Nothing
/// is computed for an empty result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Primitive {
    /// The input at this position.
    Input(usize),
    /// Row-major data. The constant's own type and shape mean nothing: the definition has those.
    Constant(Constant),
    /// A few `i64`s or `i32`s that follow from the inputs' sizes, in row-major order.
    Sizes(Vec<Size>),
    /// The same elements in the same row-major order.
    Reshape,
    /// A transposition, broadcast, slice, diagonal or any mix of them. It moves no data.
    View(View),
    /// One element-wise operation, which a pass may join with its neighbours. Every argument has the
    /// result's shape.
    Map(Map),
    /// [`Operation::Concat`], with these corners.
    Concat(Vec<Shape>),
    /// [`Operation::Locate`].
    Locate { sizes: Shape, from_end: bool },
    /// The work of a kernel, where no parameter is a size.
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
            Primitive::Loop(repeated) => repeated.has(|it| it.primitive.is_random()),
            _ => false,
        }
    }

    /// Whether it has a size that is not constant.
    pub(super) fn is_symbolic(&self) -> bool {
        match self {
            Primitive::Sizes(_) => true,
            Primitive::View(View { start: sizes, .. }) => has_symbol(sizes),
            Primitive::Locate { sizes, .. } => has_symbol(sizes),
            Primitive::Concat(corners) => corners.iter().any(|corner| has_symbol(corner)),
            Primitive::Loop(repeated) => {
                !repeated.iterations.is_constant() || repeated.has(Definition::is_symbolic)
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
    /// Its outputs are the next states, and then what this iteration adds to each of the loop's.
    pub body: Optimized,
    pub states: usize,
    pub sequences: usize,
    /// The length of the first axis of each sequence and output.
    pub iterations: Size,
    /// Whether it goes from the last entry to the first.
    pub reverses: bool,
}

impl Loop {
    fn has(&self, test: impl Fn(&Definition) -> bool) -> bool {
        let program = &self.body.program;
        program.values().any(|value| test(&program[value]))
    }
}
