//! Gives each value a place in memory, adding the steps that put it there.
//!
//! Views move no data, and each kernel picks the order of its result's axes. So a convolution's
//! channels-last result stays that way through the layers after it, until something needs rows.

use std::ops::Range;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tensorproof_ir::{OpError, Tensor, TensorType, unsupported};
use tensorproof_kernels::operation::View;
use tensorproof_kernels::{BufferId, Config, Operand, Request, Schedule};

use super::memory::Slots;
use super::step::{Action, Step};
use super::{NodeError, Optimized, Plan, Planner};
use crate::program::{
    Constant, Definition, Dims, Expression, Operation, Primitive, Valuation, Value, fingerprint,
};

/// What binding one value came to.
#[derive(Clone)]
pub(super) struct Binding {
    pub operand: Operand,
    /// The steps that it added.
    pub steps: Range<usize>,
    /// See [`Schedule::take_inquiries`].
    pub inquiries: u64,
}

/// Step number `n` writes the buffer that comes `n` after the inputs.
pub(super) struct Placer<'a> {
    pub planner: &'a Planner<'a>,
    pub schedule: Schedule<'a>,
    optimized: &'a Optimized,
    pub sizes: &'a Valuation,
    /// An input that is given lies as that says, and any other in row-major order.
    pub given: &'a [Option<Operand>],
    /// The node that is being placed.
    pub origin: usize,
    pub steps: Vec<Step>,
    /// See [`Plan::derived`].
    pub derived: Vec<Constant>,
    /// The results of each loop, by the buffer that they lie in.
    pub loops: FxHashMap<BufferId, Vec<Operand>>,
}

impl<'a> Placer<'a> {
    pub(super) fn new(
        planner: &'a Planner<'a>,
        config: &'a Config,
        optimized: &'a Optimized,
        sizes: &'a Valuation,
    ) -> Self {
        let schedule = Schedule::new(config, planner.cache, planner.workers, optimized.inputs);
        let (given, origin, steps, derived, loops) = Default::default();
        Placer { planner, schedule, optimized, sizes, given, origin, steps, derived, loops }
    }

    /// Binds every value, in order.
    pub(super) fn bind_all(mut self) -> Result<(Plan, Vec<Binding>), NodeError> {
        let Optimized { program, orders, outputs, .. } = self.optimized;
        let mut bindings: Vec<Binding> = Vec::with_capacity(program.len());
        for (value, order) in program.values().zip(orders) {
            let args = program[value].args.iter().map(|arg| &bindings[arg.index()].operand);
            self.origin = program.origin(value);
            let binding =
                self.bind(&program[value], &args.collect::<SmallVec<[_; 8]>>(), order.as_ref())?;
            bindings.push(binding);
        }
        let outputs = outputs.iter().map(|output| bindings[output.index()].operand.clone());
        Ok((self.finish(outputs, None)?, bindings))
    }

    pub(super) fn bind(
        &mut self,
        definition: &Definition,
        args: &[&Operand],
        order: Option<&Dims>,
    ) -> Result<Binding, NodeError> {
        let first = self.steps.len();
        let operand = self.place(definition, args, order)?;
        let inquiries = self.schedule.take_inquiries();
        Ok(Binding { operand, steps: first..self.steps.len(), inquiries })
    }

    /// Gives each output, which lies in one of `operands`, a step of its own. Any `earlier` slots
    /// must have been dealt to steps that read what those so far do.
    pub(super) fn finish(
        mut self,
        operands: impl Iterator<Item = Operand>,
        earlier: Option<&Slots>,
    ) -> Result<Plan, NodeError> {
        let Optimized { program, inputs, outputs, .. } = self.optimized;
        let mut is_taken = vec![false; self.steps.len()];
        let deliver = |(&output, operand): (&Value, Operand)| {
            let whole = self.writer_of_all(&operand);
            if let Some(step) = whole.filter(|&step| !std::mem::replace(&mut is_taken[step], true))
            {
                return Ok(step);
            }
            self.origin = program.origin(output);
            self.schedule.copy_to_rows(&operand);
            self.collect_steps().map(|()| self.steps.len() - 1)
        };
        let outputs =
            outputs.iter().zip(operands).map(deliver).collect::<Result<Vec<usize>, _>>()?;
        let Placer { planner, schedule, steps, mut derived, .. } = self;
        derived.extend(schedule.into_derived());
        let slots = earlier.filter(|slots| slots.suit(&steps, &outputs)).cloned();
        let slots =
            slots.unwrap_or_else(|| Slots::deal(*inputs, &steps, &outputs, planner.options));
        Ok(Plan::new(*inputs, steps, outputs, slots, derived))
    }

    fn place(
        &mut self,
        definition: &Definition,
        args: &[&Operand],
        order: Option<&Dims>,
    ) -> Result<Operand, NodeError> {
        static NOTHING: LazyLock<Constant> =
            LazyLock::new(|| Constant::new(Tensor::vector::<u64>([]), 0));
        let sizes = self.sizes;
        let (dtype, shape) = (definition.dtype, &sizes.dims(&definition.shape)[..]);
        let request = Request { dtype, shape, order };
        let operand = match &definition.primitive {
            _ if shape.contains(&0) => Ok(Operand::of_constant(&NOTHING, dtype, shape)),
            Primitive::Input(position) => Ok(match self.given.get(*position) {
                Some(Some(given)) => given.renumbered(BufferId(*position)),
                _ => Operand::in_buffer(BufferId(*position), 0, dtype, shape),
            }),
            Primitive::Constant(constant) => Ok(Operand::of_constant(constant, dtype, shape)),
            Primitive::Sizes(list) => {
                let bits = list.iter().map(|&size| sizes.signed(size) as u64);
                let tensor =
                    TensorType::new(dtype, shape).and_then(|ty| Tensor::from_bits(ty, bits));
                let tensor = tensor.map_err(NodeError::at(self.origin))?;
                let identity = fingerprint(&tensor);
                // In a buffer, so that its readers are bound alike whatever the sizes are.
                let list = Operand::of_constant(&Constant::new(tensor, identity), dtype, shape);
                Ok(self.schedule.copy_to_rows(&list))
            }
            Primitive::View(View { start, moves }) => {
                let start = start.iter().map(|&at| sizes.of(at)).collect();
                args[0].viewed(&View { start, moves: moves.clone() }, shape)
            }
            Primitive::Concat(corners) => {
                let corners = corners.iter().map(|corner| sizes.dims(corner)).collect();
                self.schedule.bind(&Operation::Concat(corners), args, request)
            }
            Primitive::Locate { sizes: bounds, from_end } => {
                let locate = Operation::Locate { sizes: sizes.dims(bounds), from_end: *from_end };
                self.schedule.bind(&locate, args, request)
            }
            Primitive::Reshape => self.schedule.reshape(args[0], shape),
            Primitive::Map(map) => {
                let expression =
                    Expression::of_one(*map, args.iter().map(|arg| arg.dtype()), dtype);
                self.schedule.bind(&Operation::Map(expression), args, request)
            }
            Primitive::Kernel(operation) => self.schedule.bind(operation, args, request),
            Primitive::Parameter(_) => Err(unsupported!("a shape that changes within a loop")),
            Primitive::Loop(repeated) => Ok(self.place_loop(repeated, args)?),
            Primitive::LoopResult(position) => {
                Ok(self.loops[&args[0].buffer().expect("a loop has a buffer")][*position].clone())
            }
        };
        let operand = operand.map_err(|cause| self.blame(cause))?;
        self.collect_steps().map(|()| operand)
    }

    /// Takes over the steps that have been bound.
    pub(super) fn collect_steps(&mut self) -> Result<(), NodeError> {
        let origin = self.origin;
        for step in self.schedule.take_steps() {
            let action = Action::Kernel(step.map_err(|cause| NodeError { origin, cause })?);
            self.steps.push(Step { action, origin });
        }
        Ok(())
    }

    pub(super) fn blame(&self, cause: OpError) -> NodeError {
        NodeError { origin: self.origin, cause }
    }

    /// The step whose whole result `operand` is, in row-major order.
    fn writer_of_all(&self, operand: &Operand) -> Option<usize> {
        let (BufferId(buffer), _) = operand.row_major_start()?;
        let step = buffer.checked_sub(self.optimized.inputs)?;
        (self.steps[step].output_bytes() == operand.byte_len()).then_some(step)
    }
}
