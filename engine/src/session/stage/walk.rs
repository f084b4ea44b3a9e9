//! Lowers a listing's instructions, from a stage's start until one needs data.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tensorproof_ir::{DType, Datum, Error, Op, Result, invalid, require};

use super::start::Held;
use super::{Continuation, Start, loops};
use crate::build::{Builder, Built, Halt};
use crate::lower;
use crate::plan::{Optimized, Planner};
use crate::program::{Constant, Shape, Size, SymbolicType, Value};
use crate::session::listing::{Action, Id, Instruction, Listing};

/// The parts of a [`Template`](super::Template) that lowering makes.
pub(super) struct Traced {
    pub program: Optimized,
    pub folded: Vec<Constant>,
    pub results: Vec<Datum<SymbolicType>>,
    pub continuation: Continuation,
}

/// A tape for the variables of `start` must be recording.
pub(super) fn walk(planner: &Planner, listing: &Listing, start: &Start) -> Result<Traced> {
    let (mut builder, form) = (Builder::new(planner), &start.form);
    let given =
        |sizes: &[Size]| sizes.iter().map(|it| it.given(&start.variables)).collect::<Shape>();
    let input = |(position, SymbolicType { dtype, shape }): (usize, &SymbolicType)| {
        let ty = SymbolicType { dtype: *dtype, shape: given(shape) };
        (builder.input(position, &ty), ty)
    };
    let inputs = form.inputs.iter().enumerate().map(input).collect_vec();
    let mut restore = |held: &Held| match held {
        Held::Input(position) => inputs[*position].0,
        Held::Constant(constant, ty) => builder.evaluated(constant, ty),
        Held::Sizes(sizes, ty) => builder.list_of(ty.dtype, &ty.shape, &given(sizes)),
    };
    let values = form.values.iter().map(|(id, held)| (*id, held.map(&mut restore))).collect();
    let answers = form.answers.iter().map(restore).collect_vec();
    let (repeated, effort) = (FxHashMap::default(), loops::EFFORT);
    let mut walk = Walk { builder, listing, inputs, fed: form.fed, values, repeated, effort };
    // Most models have one stage, and about two values for each node.
    let expected = if start.depth == 0 { listing.instructions.len() } else { 0 };
    walk.builder.reserve(2 * expected);
    walk.values.reserve(2 * expected);

    let (mut position, mut answers) = (form.position, &answers[..]);
    while let Some(instruction) = listing.instructions.get(position) {
        walk.builder.begin_node(position, answers);
        position = match walk.follow(position) {
            Ok(Flow::Next) => position + 1,
            Ok(Flow::Jump(target)) => target,
            Ok(Flow::Return(results)) => return walk.finish(vec![], &results, Continuation::End),
            Ok(Flow::Repeat { number, trips, initial }) => {
                let (carried, next) = walk.suspend(position + 1, &[])?;
                return walk.finish(
                    carried,
                    &initial,
                    Continuation::Repeat { number, trips, next },
                );
            }
            Err(Halt::Needs(question)) => {
                let (carried, next) = walk.suspend(position, answers)?;
                return walk.finish(
                    carried,
                    &[Datum::Tensor(question)],
                    Continuation::Resume(next),
                );
            }
            Err(halt) => return Err(walk.explain(halt, instruction)),
        };
        answers = &[];
    }
    let outputs = listing.outputs.iter().map(|&id| walk.datum(id)).collect_vec();
    walk.finish(vec![], &outputs, Continuation::End)
}

type Operands = SmallVec<[Option<Value>; 4]>;

/// What comes after an instruction.
pub(super) enum Flow {
    Next,
    Jump(usize),
    /// See [`Continuation::Repeat`].
    Repeat {
        number: usize,
        trips: u64,
        initial: Vec<Datum<Value>>,
    },
    /// The end of a loop's body, with its results.
    Return(Vec<Datum<Value>>),
}

pub(super) struct Walk<'a> {
    pub builder: Builder<'a>,
    pub listing: &'a Listing,
    pub inputs: Vec<(Value, SymbolicType)>,
    /// See [`Form::fed`](super::start::Form::fed).
    pub fed: usize,
    pub values: FxHashMap<Id, Datum<Value>>,
    /// The results of each form on operands that need no data. Every layer of a model tends to
    /// repeat the same arithmetic on shapes.
    repeated: FxHashMap<(usize, Operands), Vec<Value>>,
    /// What is left of [`loops::EFFORT`].
    pub effort: usize,
}

impl Walk<'_> {
    /// Lowers the instruction at `position`.
    pub(super) fn follow(&mut self, position: usize) -> Built<Flow> {
        let listing = self.listing;
        match &listing.instructions[position].action {
            Action::Apply { form, inputs, outputs } => {
                if let Some(stream) = listing.streams.get(&position) {
                    self.builder.stream = stream.clone();
                }
                self.apply(*form, inputs, outputs)?;
            }
            Action::Branch { condition, otherwise } => {
                if self.known_scalar(*condition, DType::Bool)? == 0 {
                    return Ok(Flow::Jump(*otherwise));
                }
            }
            Action::Yield { results, end } => {
                for &(from, to) in results {
                    let datum = self.datum(from);
                    self.values.insert(to, datum);
                }
                return Ok(Flow::Jump(*end));
            }
            Action::Repeat(number) => return self.repeat(*number),
            Action::Enter(number) => self.enter(&listing.loops[*number])?,
            Action::Return(number) => {
                return self.results(&listing.loops[*number]).map(Flow::Return);
            }
            Action::Leave(number) => self.leave(&listing.loops[*number])?,
        }
        Ok(Flow::Next)
    }

    fn apply(&mut self, form: usize, inputs: &[Option<Id>], outputs: &[Option<Id>]) -> Built<()> {
        let node = &self.listing.forms[form];
        let is_container = |id| !matches!(self.values.get(id), None | Some(Datum::Tensor(_)));
        let copies_container = node.op == Op::Identity && inputs.iter().flatten().any(is_container);
        if node.op.is_container_op() || copies_container {
            let inputs = inputs.iter().map(|input| input.map(|id| self.datum(id))).collect_vec();
            let result =
                lower::containers::node(&mut self.builder, node, self.listing.opset, &inputs)?;
            return outputs[0].map_or(Ok(()), |id| self.assign(id, result));
        }
        let operand = |input: &Option<Id>| input.map(|id| self.value(id)).transpose();
        let key: (_, Operands) = (form, inputs.iter().map(operand).collect::<Built<_>>()?);
        let is_constant = key.1.iter().flatten().all(|&input| !self.builder.needs_data(input))
            && !node.op.is_random();
        let results = match is_constant.then(|| self.repeated.get(&key)).flatten() {
            Some(known) => known.clone(),
            None => {
                let results = lower::node(&mut self.builder, node, self.listing.opset, &key.1)?;
                self.repeated.extend(is_constant.then(|| (key, results.clone())));
                results
            }
        };
        for (position, id) in outputs.iter().enumerate().filter_map(|(at, id)| Some((at, (*id)?))) {
            let result =
                *results.get(position).ok_or_else(|| invalid!("it has no output {position}"))?;
            self.assign(id, Datum::Tensor(result))?;
        }
        Ok(())
    }

    pub(super) fn assign(&mut self, id: Id, mut result: Datum<Value>) -> Built<()> {
        // What the caller is shown is what the rest of the graph must work on.
        if self.listing.read_until[id] == usize::MAX {
            result = result.try_map(|&tensor| self.builder.settle(tensor))?;
        }
        self.values.insert(id, result);
        Ok(())
    }

    pub(super) fn datum(&mut self, id: Id) -> Datum<Value> {
        let constant =
            || Datum::Tensor(self.builder.identified_constant(&self.listing.constants[&id]));
        self.values.entry(id).or_insert_with(constant).clone()
    }

    pub(super) fn value(&mut self, id: Id) -> Built {
        lower::containers::tensor(&self.datum(id))
    }

    /// A value that steers a branch or a loop.
    pub(super) fn scalar(&mut self, id: Id, dtype: DType) -> Built {
        let value = self.value(id)?;
        let ty = self.builder.concrete_type(value)?;
        require!(ty.dtype() == dtype && ty.count() == 1, "it needs one {dtype}, not {ty}");
        Ok(value)
    }

    pub(super) fn known_scalar(&mut self, id: Id, dtype: DType) -> Built<i64> {
        let value = self.scalar(id, dtype)?;
        Ok(self.builder.known(value)?.bits_at(0) as i64)
    }

    pub(super) fn explain(
        &mut self,
        halt: Halt,
        Instruction { node, action }: &Instruction,
    ) -> Error {
        let inputs = if let Action::Apply { inputs, .. } = action { &inputs[..] } else { &[] };
        let operands = inputs.iter().flatten().filter_map(|&id| self.value(id).ok()).collect_vec();
        let operands =
            operands.into_iter().filter_map(|operand| self.builder.concrete_type(operand).ok());
        match halt {
            Halt::Refused(cause) => node.error(operands, cause),
            Halt::Failed(error) => self.listing.blame(error),
            Halt::Needs(_) => unreachable!("a question suspends the stage, and constants ask none"),
        }
    }

    /// Ends the stage, whose outputs are the values that are `carried` and then the `results`.
    fn finish(
        self,
        mut carried: Vec<Value>,
        results: &[Datum<Value>],
        continuation: Continuation,
    ) -> Result<Traced> {
        carried.extend(results.iter().flat_map(Datum::tensors));
        let types = |datum: &Datum<Value>| datum.map(|&value| self.builder.symbolic_type(value));
        let results = results.iter().map(types).collect();
        let finished = self.builder.finish(&carried);
        let (program, folded) = finished.map_err(|error| self.listing.blame(error))?;
        Ok(Traced { program, folded, results, continuation })
    }
}
