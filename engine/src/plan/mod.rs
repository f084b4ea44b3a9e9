//! From a [`Program`] to a [`Plan`]: fuse once, and for each set of sizes bind kernels and assign
//! memory.

mod loops;
mod memory;
mod optimized;
mod orders;
mod place;
mod precedent;
mod run;
mod step;

use std::sync::Arc;

use bytes::Bytes;
use tensorproof_ir::{DType, Error, OpError, Tensor, TensorType};
use tensorproof_kernels::{BufferPool, ConstantCache, ForkSafeMutex, Operand, Workers};

pub(crate) use self::optimized::Optimized;
use self::place::Placer;
pub(crate) use self::precedent::Precedent;
pub(crate) use self::run::{Observer, Plan};
pub(crate) use self::step::Step;
use crate::Options;
use crate::program::{Program, Valuation, Value};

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
    /// Binds `optimized` for these `sizes`. See [`Placer::given`].
    fn plan(
        &self,
        optimized: &Optimized,
        sizes: &Valuation,
        given: &[Option<Operand>],
    ) -> Result<Plan, NodeError> {
        let config = self.options.kernel_config();
        let mut placer = Placer::new(self, &config, optimized, sizes);
        placer.given = given;
        Ok(placer.bind_all()?.0)
    }

    /// Binds a program that may be bound for other sizes too, by the `precedent` if that applies.
    /// If not, this plan sets the next. With `None` nothing is remembered.
    pub(crate) fn plan_by(
        &self,
        optimized: &Optimized,
        sizes: &Valuation,
        precedent: Option<&ForkSafeMutex<Option<Arc<Precedent>>>>,
    ) -> Result<Plan, NodeError> {
        let config = self.options.kernel_config();
        let placer = || Placer::new(self, &config, optimized, sizes);
        let latest = precedent.and_then(|cell| cell.with(|latest| latest.clone()));
        if let Some(plan) = latest.and_then(|latest| latest.follow(placer())) {
            return Ok(plan);
        }
        let (plan, bindings) = placer().bind_all()?;
        if let Some(cell) = precedent {
            let next = Arc::new(Precedent::new(optimized, &plan, &bindings));
            cell.with(|latest| *latest = Some(next));
        }
        Ok(plan)
    }

    /// Computes a value that needs no data, as a vector of its elements.
    pub(crate) fn evaluate(&self, program: &Program, value: Value) -> Result<Tensor, NodeError> {
        let (part, outputs) = program.extract(&[], &[value]);
        let plan =
            self.plan(&Optimized::new(part, &outputs, self.options), &Valuation::Concrete, &[])?;
        let buffer = plan.run(self.workers, &Arc::<BufferPool>::default(), &[], None)?.remove(0);
        let definition = &program[value];
        let dtype = if definition.dtype.is_packed() { DType::U8 } else { definition.dtype };
        TensorType::new(dtype, [definition.count().concrete()])
            .and_then(|ty| Tensor::from_bytes(ty, Bytes::from_owner(buffer)))
            .map_err(NodeError::at(program.origin(value)))
    }
}
