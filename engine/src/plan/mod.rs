//! From a [`Program`] to a [`Plan`]: fuse, choose kernels and layouts, and assign memory.

mod memory;
mod orders;
mod place;
mod run;

use std::sync::Arc;

use bytes::Bytes;
use tensorproof_ir::{DType, Error, OpError, Tensor, TensorType};

pub(crate) use self::run::{Observer, Plan};
use crate::program::{Program, Value};
use crate::runtime::{Recycler, Workers};
use crate::schedule::{Derived, Schedule};
use crate::{Options, passes};

/// A refusal while planning or running, and the number of the node that it is about.
#[derive(Debug)]
pub(crate) struct Fault {
    pub origin: usize,
    pub cause: OpError,
}

impl Fault {
    fn at(origin: usize) -> impl Fn(Error) -> Fault {
        move |error| Fault { origin, cause: error.into() }
    }
}

/// What planning draws on.
pub(crate) struct Planner<'a> {
    pub options: &'a Options,
    pub derived: &'a Derived,
    pub workers: &'a Workers,
}

impl Planner<'_> {
    pub(crate) fn plan(&self, program: &Program, outputs: &[Value]) -> Result<Plan, Fault> {
        let (program, outputs) = passes::apply(program, outputs, self.options);
        let mut schedule = Schedule::new(self.options, self.derived, self.workers);
        let outputs = place::all(&mut schedule, &program, &outputs)?;
        Ok(Plan::new(schedule.steps, &outputs, self.options))
    }

    /// Computes a value that depends on no input, as a vector of its elements.
    pub(crate) fn evaluate(&self, program: &Program, value: Value) -> Result<Tensor, Fault> {
        let plan = self.plan(program, &[value])?;
        let buffer = plan.run(self.workers, &Arc::<Recycler>::default(), &[], None)?.remove(0);
        let definition = &program[value];
        let dtype = if definition.dtype.is_packed() { DType::U8 } else { definition.dtype };
        TensorType::new(dtype, [definition.count()])
            .and_then(|ty| Tensor::from_bytes(ty, Bytes::from_owner(buffer)))
            .map_err(Fault::at(program.origin(value)))
    }
}
