//! From a [`Program`] to a [`Plan`]: fuse, bind kernels, and assign memory.

mod loops;
mod memory;
mod orders;
mod place;
mod run;
mod step;

use std::sync::Arc;

use bytes::Bytes;
use tensorproof_ir::{DType, Error, OpError, Tensor, TensorType};
use tensorproof_kernels::{BufferPool, ConstantCache, Operand, Schedule, Workers};

pub(crate) use self::run::{Observer, Plan};
pub(crate) use self::step::Step;
use crate::program::{Program, Value};
use crate::{Options, passes};

/// A refusal while planning or running, and the number of the node that it is about.
#[derive(Debug)]
pub(crate) struct NodeError {
    pub origin: usize,
    pub cause: OpError,
}

impl NodeError {
    fn at(origin: usize) -> impl Fn(Error) -> NodeError {
        move |error| NodeError { origin, cause: error.into() }
    }
}

/// What planning draws on.
pub(crate) struct Planner<'a> {
    pub options: &'a Options,
    pub cache: &'a ConstantCache,
    pub workers: &'a Workers,
}

impl Planner<'_> {
    pub(crate) fn plan(&self, program: Program, outputs: &[Value]) -> Result<Plan, NodeError> {
        self.plan_with(program, outputs, &[])
    }

    /// An input that is `given` lies as that says, and any other in row-major order.
    fn plan_with(
        &self,
        mut program: Program,
        outputs: &[Value],
        given: &[Option<Operand>],
    ) -> Result<Plan, NodeError> {
        passes::apply(&mut program, outputs, self.options);
        let (config, inputs) = (self.options.kernel_config(), program.inputs());
        let schedule = Schedule::new(&config, self.cache, self.workers, inputs);
        place::all(self, schedule, &program, outputs, given)
    }

    /// Computes a value that depends on no input, as a vector of its elements.
    pub(crate) fn evaluate(&self, program: &Program, value: Value) -> Result<Tensor, NodeError> {
        let (part, outputs) = program.extract(&[], &[value]);
        let plan = self.plan(part, &outputs)?;
        let buffer = plan.run(self.workers, &Arc::<BufferPool>::default(), &[], None)?.remove(0);
        let definition = &program[value];
        let dtype = if definition.dtype.is_packed() { DType::U8 } else { definition.dtype };
        TensorType::new(dtype, [definition.count()])
            .and_then(|ty| Tensor::from_bytes(ty, Bytes::from_owner(buffer)))
            .map_err(NodeError::at(program.origin(value)))
    }
}
