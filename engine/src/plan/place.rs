//! Gives each value a place in memory, adding the steps that put it there.
//!
//! Views move no data, and each kernel picks the order of its result's axes. So a convolution's
//! channels-last result stays that way through the layers after it, until something needs rows.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tensorproof_ir::{OpError, Tensor, unsupported};
use tensorproof_kernels::{BufferId, Operand, Request, Schedule};

use super::orders::preferred_orders;
use super::step::{Action, Step};
use super::{NodeError, Plan, Planner};
use crate::passes::Readers;
use crate::program::{
    Constant, Definition, Dims, Expression, Operation, Primitive, Program, Value,
};

/// Binds what `outputs` need of `program`.
pub(super) fn all(
    planner: &Planner,
    schedule: Schedule,
    program: &Program,
    outputs: &[Value],
    given: &[Option<Operand>],
) -> Result<Plan, NodeError> {
    let needed = Readers::count(program, outputs).needed;
    let preferences = preferred_orders(program, &needed, outputs);
    let (steps, derived, loops) = Default::default();
    let inputs = program.inputs();
    let mut placer = Placer { planner, schedule, given, inputs, origin: 0, steps, derived, loops };
    // The position among `operands` of each value that is needed.
    let (mut positions, mut operands) = (vec![0; program.len()], Vec::with_capacity(needed.len()));
    for value in needed {
        let definition = &program[value];
        let args = definition.args.iter().map(|arg| &operands[positions[arg.index()]]);
        placer.origin = program.origin(value);
        let order = preferences[value.index()].as_ref();
        let operand = placer.place(definition, &args.collect::<SmallVec<[_; 4]>>(), order)?;
        positions[value.index()] = operands.len();
        operands.push(operand);
    }
    let mut is_taken = vec![false; placer.steps.len()];
    let mut deliver = |&output: &Value| {
        let operand = &operands[positions[output.index()]];
        let whole = placer.writer_of_all(operand);
        if let Some(step) = whole.filter(|&step| !std::mem::replace(&mut is_taken[step], true)) {
            return Ok(step);
        }
        placer.origin = program.origin(output);
        placer.schedule.copy_to_rows(operand);
        placer.collect_steps().map(|()| placer.steps.len() - 1)
    };
    let outputs = outputs.iter().map(&mut deliver).collect::<Result<Vec<usize>, _>>()?;
    let Placer { schedule, steps, mut derived, .. } = placer;
    derived.extend(schedule.into_derived());
    Ok(Plan::new(inputs, steps, &outputs, derived, planner.options))
}

/// Step number `n` writes the buffer that comes `n` after the inputs.
pub(super) struct Placer<'a, 's> {
    pub planner: &'a Planner<'a>,
    pub schedule: Schedule<'s>,
    given: &'a [Option<Operand>],
    inputs: usize,
    /// The node that is being placed.
    pub origin: usize,
    pub steps: Vec<Step>,
    /// See [`Plan::derived`].
    pub derived: Vec<Constant>,
    /// The results of each loop, by the buffer that they lie in.
    pub loops: FxHashMap<BufferId, Vec<Operand>>,
}

impl Placer<'_, '_> {
    fn place(
        &mut self,
        definition: &Definition,
        args: &[&Operand],
        order: Option<&Dims>,
    ) -> Result<Operand, NodeError> {
        static NOTHING: LazyLock<Constant> =
            LazyLock::new(|| Constant::new(Tensor::vector::<u64>([]), 0));
        let (dtype, shape) = (definition.dtype, &definition.shape[..]);
        let request = Request { dtype, shape, order };
        let operand = match &definition.primitive {
            _ if shape.contains(&0) => Ok(Operand::of_constant(&NOTHING, dtype, shape)),
            Primitive::Input(position) => Ok(match self.given.get(*position) {
                Some(Some(given)) => given.renumbered(BufferId(*position)),
                _ => Operand::in_buffer(BufferId(*position), 0, dtype, shape),
            }),
            Primitive::Constant(constant) => Ok(Operand::of_constant(constant, dtype, shape)),
            Primitive::View(view) => args[0].viewed(view, shape),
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
        let step = buffer.checked_sub(self.inputs)?;
        (self.steps[step].output_bytes() == operand.byte_len()).then_some(step)
    }
}
