//! Runs an expression.

use smallvec::SmallVec;
use tensorproof_ir::{Result, Tensor, TensorView};

use super::Expr;
use crate::session::Routines;
use crate::{CacheCounts, Options, TensorMut};

/// An expression, and a plan for each list of argument types that it has met lately. Any number of
/// threads may share one. The [module](super) has an example.
pub struct Mapper {
    expr: Expr,
    routines: Routines<Destination>,
}

/// Where the result goes.
#[derive(Clone, Copy, PartialEq)]
enum Destination {
    New,
    FirstTensor,
    /// It is not an argument.
    LastTensor,
}

impl Mapper {
    /// Types are checked when the expression first meets them.
    pub fn new(expr: impl Into<Expr>, options: &Options) -> Mapper {
        Mapper { expr: expr.into(), routines: Routines::new(options) }
    }

    /// The result in a new tensor, of the shape that `arguments` broadcast to.
    pub fn map(&self, arguments: &[TensorView]) -> Result<Tensor> {
        let model = |types: &_| self.expr.model(types, None);
        self.routines.get(&Destination::New, arguments, model)?.run(arguments)
    }

    /// Overwrites the `first` argument, whose type and shape the result must have.
    pub fn map_in_place(&self, first: TensorMut, others: &[TensorView]) -> Result<()> {
        let routine = {
            let all: SmallVec<[_; 4]> = [first.view()].iter().chain(others).copied().collect();
            let model = |types: &[_]| self.expr.model(types, types.first());
            self.routines.get(&Destination::FirstTensor, &all, model)?
        };
        routine.run_in_place(first, others)
    }

    /// Overwrites `output`. The result must have its type, and a shape that broadcasts to its.
    pub fn map_with_output(&self, arguments: &[TensorView], output: TensorMut) -> Result<()> {
        let routine = {
            let all: SmallVec<[_; 4]> = arguments.iter().copied().chain([output.view()]).collect();
            let model = |types: &[_]| self.expr.model(&types[..arguments.len()], types.last());
            self.routines.get(&Destination::LastTensor, &all, model)?
        };
        routine.run_into(arguments, output)
    }

    /// The kernels that [`map`](Self::map) runs for such arguments. There is one, unless a part of
    /// the expression is smaller than the result, or the whole would overflow the cache.
    pub fn steps(&self, arguments: &[TensorView]) -> Result<Vec<String>> {
        let model = |types: &_| self.expr.model(types, None);
        Ok(self.routines.get(&Destination::New, arguments, model)?.steps())
    }

    /// How often a call found its plan ready.
    pub fn plan_counts(&self) -> CacheCounts {
        self.routines.counts()
    }
}
