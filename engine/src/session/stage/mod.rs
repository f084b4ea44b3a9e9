//! Plans a model as far as its shapes are known.
//!
//! Usually that is all the way. Where a shape or a branch depends on data, the stage ends by
//! computing that data, and a further stage is planned for each value that it turns out to have.

mod loops;
mod start;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use tensorproof_ir::{DType, Datum, Error, Op, Result, Tensor, TensorType, invalid, require};

use self::start::Held;
pub(super) use self::start::Start;
use super::forecast::Forecast;
use super::listing::{Action, Id, Instruction, Listing};
use crate::build::{Builder, Built, Halt};
use crate::lower;
use crate::plan::{Plan, Planner};
use crate::program::{Constant, Value};

pub(super) struct Stage {
    pub plan: Plan,
    pub continuation: Continuation,
    /// How many stages come before this one.
    pub depth: usize,
    /// About the memory that it holds, apart from its large constants.
    pub own_bytes: usize,
    /// About all the memory that it and the stages before it hold.
    pub run_bytes: usize,
    pub forecast: Option<Forecast>,
}

impl Stage {
    fn new(plan: Plan, continuation: Continuation, start: &Start) -> Stage {
        let small = plan.derived.iter().filter_map(Constant::small_bytes);
        // The cache's key has a copy of the last answer.
        let answers = start.answers.iter().map(|answer| 2 * answer.bytes().len());
        let own_bytes = plan.own_bytes() + small.map(<[u8]>::len).chain(answers).sum::<usize>();
        let mut stage = Stage {
            plan,
            continuation,
            depth: start.depth,
            own_bytes,
            run_bytes: 0,
            forecast: None,
        };
        let large: usize = stage.large_constants().map(Constant::resident_bytes).sum();
        stage.run_bytes = start.earlier_bytes + own_bytes + large;
        stage
    }

    /// The types of its graph's outputs, if it is the last stage.
    pub(super) fn outputs(&self) -> &[Datum<TensorType>] {
        if let Continuation::End(types) = &self.continuation { types } else { &[] }
    }

    /// What was folded or packed for it, and may be shared with others.
    pub(super) fn large_constants(&self) -> impl Iterator<Item = &Constant> {
        self.plan.derived.iter().filter(|constant| constant.small_bytes().is_none())
    }
}

pub(super) enum Continuation {
    /// The plan's outputs are those of the model or of a loop's body, and have these types.
    End(Vec<Datum<TensorType>>),
    /// The plan's last output, of type `question`, decides the next stage. That stage's inputs are
    /// the model's, then those that are `kept` of the rest of this one's, then the other outputs.
    Resume { question: TensorType, kept: Vec<usize>, next: Start },
    /// The plan's last outputs are the first states of a loop, and the rest is as for `Resume`.
    Repeat { repeat: Repeat, kept: Vec<usize>, next: Start },
}

/// A loop that has stages of its own.
pub(super) struct Repeat {
    /// Its position among [`Listing::loops`].
    pub number: usize,
    /// The most iterations.
    pub trips: u64,
    pub initial: Vec<Datum<TensorType>>,
}

pub(super) fn plan(
    planner: &Planner,
    listing: &Listing,
    opset: u32,
    start: &Start,
) -> Result<Stage> {
    let mut builder = Builder::new(planner);
    let inputs: Vec<Value> =
        start.inputs.iter().enumerate().map(|(at, ty)| builder.input(at, ty)).collect();
    let mut restore = |held: &Held| match held {
        Held::Input(position) => inputs[*position],
        Held::Constant(constant, ty) => builder.evaluated(constant, ty),
    };
    let values = start.values.iter().map(|(id, held)| (*id, held.map(&mut restore))).collect();
    let (repeated, effort) = (FxHashMap::default(), loops::EFFORT);
    let mut walk = Walk { values, repeated, effort, builder, listing, opset, start };
    // Most models have one stage, and about two values for each node.
    let expected = if start.depth == 0 { listing.instructions.len() } else { 0 };
    walk.builder.reserve(2 * expected);
    walk.values.reserve(2 * expected);

    let (mut position, mut answers) = (start.position, &start.answers[..]);
    while let Some(instruction) = listing.instructions.get(position) {
        walk.builder.begin_node(position, answers);
        position = match walk.follow(position) {
            Ok(Flow::Next) => position + 1,
            Ok(Flow::Jump(target)) => target,
            Ok(Flow::Return(results)) => return walk.end(&results),
            Ok(Flow::Repeat { number, trips, initial }) => {
                let (mut outputs, kept, next) = walk.suspend(&inputs, position + 1, &[])?;
                outputs.extend(initial.iter().flat_map(Datum::tensors));
                let repeat = Repeat { number, trips, initial: walk.types(&initial)? };
                return walk.finish(&outputs, Continuation::Repeat { repeat, kept, next });
            }
            Err(Halt::Needs(question)) => {
                let (mut outputs, kept, next) = walk.suspend(&inputs, position, answers)?;
                outputs.push(question);
                let question = walk.ty(question)?;
                return walk.finish(&outputs, Continuation::Resume { question, kept, next });
            }
            Err(halt) => return Err(walk.explain(halt, instruction)),
        };
        answers = &[];
    }
    let outputs = listing.outputs.iter().map(|&id| walk.datum(id)).collect_vec();
    walk.end(&outputs)
}

type Operands = SmallVec<[Option<Value>; 4]>;

/// What comes after an instruction.
enum Flow {
    Next,
    Jump(usize),
    /// See [`Repeat`].
    Repeat {
        number: usize,
        trips: u64,
        initial: Vec<Datum<Value>>,
    },
    /// The end of a loop's body, with its results.
    Return(Vec<Datum<Value>>),
}

struct Walk<'a> {
    builder: Builder<'a>,
    listing: &'a Listing,
    opset: u32,
    start: &'a Start,
    values: FxHashMap<Id, Datum<Value>>,
    /// The results of each form on operands that are all constant. Every layer of a model tends to
    /// repeat the same arithmetic on shapes.
    repeated: FxHashMap<(usize, Operands), Vec<Value>>,
    /// What is left of [`loops::EFFORT`].
    effort: usize,
}

impl Walk<'_> {
    /// Lowers the instruction at `position`.
    fn follow(&mut self, position: usize) -> Built<Flow> {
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
            let result = lower::containers::node(&mut self.builder, node, self.opset, &inputs)?;
            return outputs[0].map_or(Ok(()), |id| self.assign(id, result));
        }
        let operand = |input: &Option<Id>| input.map(|id| self.value(id)).transpose();
        let key: (_, Operands) = (form, inputs.iter().map(operand).collect::<Built<_>>()?);
        let is_constant = key.1.iter().flatten().all(|&input| self.builder.is_constant(input))
            && !node.op.is_random();
        let results = match is_constant.then(|| self.repeated.get(&key)).flatten() {
            Some(known) => known.clone(),
            None => {
                let results = lower::node(&mut self.builder, node, self.opset, &key.1)?;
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

    fn assign(&mut self, id: Id, mut result: Datum<Value>) -> Built<()> {
        // What the caller is shown is what the rest of the graph must work on.
        if self.listing.read_until[id] == usize::MAX {
            result = result.try_map(|&tensor| self.builder.settle(tensor))?;
        }
        self.values.insert(id, result);
        Ok(())
    }

    fn datum(&mut self, id: Id) -> Datum<Value> {
        let constant =
            || Datum::Tensor(self.builder.identified_constant(&self.listing.constants[&id]));
        self.values.entry(id).or_insert_with(constant).clone()
    }

    fn value(&mut self, id: Id) -> Built {
        lower::containers::tensor(&self.datum(id))
    }

    /// A value that steers a branch or a loop.
    fn scalar(&mut self, id: Id, dtype: DType) -> Built {
        let value = self.value(id)?;
        let ty = self.ty(value)?;
        require!(ty.dtype() == dtype && ty.count() == 1, "it needs one {dtype}, not {ty}");
        Ok(value)
    }

    fn known_scalar(&mut self, id: Id, dtype: DType) -> Built<i64> {
        let value = self.scalar(id, dtype)?;
        Ok(self.builder.known(value)?.bits_at(0) as i64)
    }

    fn ty(&self, value: Value) -> Result<TensorType> {
        TensorType::new(self.builder.dtype(value), self.builder.shape(value))
    }

    fn types(&self, data: &[Datum<Value>]) -> Result<Vec<Datum<TensorType>>> {
        data.iter().map(|datum| datum.try_map(|&value| self.ty(value))).collect()
    }

    fn explain(&mut self, halt: Halt, Instruction { node, action }: &Instruction) -> Error {
        let inputs = if let Action::Apply { inputs, .. } = action { &inputs[..] } else { &[] };
        let operands = inputs.iter().flatten().filter_map(|&id| self.value(id).ok()).collect_vec();
        let operands = operands.into_iter().filter_map(|operand| self.ty(operand).ok());
        match halt {
            Halt::Refused(cause) => node.error(operands, cause),
            Halt::Failed(error) => self.listing.blame(error),
            Halt::Needs(_) => unreachable!("a question suspends the stage, and constants ask none"),
        }
    }

    /// Prepares to stop before `position`. Returns what must be computed for later instructions,
    /// the inputs that are kept for them, and where they start.
    fn suspend(
        &mut self,
        inputs: &[Value],
        position: usize,
        answers: &[Tensor],
    ) -> Result<(Vec<Value>, Vec<usize>, Start)> {
        let is_live = |(id, _): &(Id, Datum<Value>)| {
            self.listing.read_until[*id] > position && !self.listing.constants.contains_key(id)
        };
        let live = std::mem::take(&mut self.values).into_iter().filter(is_live);
        let live = live.sorted_by_key(|(id, _)| *id).collect_vec();
        let read: FxHashSet<&Value> = live.iter().flat_map(|(_, it)| it.tensors()).collect();
        let fed = self.start.fed;
        let kept = (fed..inputs.len()).filter(|&at| read.contains(&inputs[at])).collect_vec();
        let passed_on = (0..fed).chain(kept.iter().copied());
        let mut types = passed_on.clone().map(|at| self.start.inputs[at].clone()).collect_vec();
        let mut positions: FxHashMap<Value, usize> =
            passed_on.map(|old| inputs[old]).zip(0..).collect();

        let (mut outputs, instruction) = (Vec::new(), &self.listing.instructions[position]);
        let mut hold = |&value: &Value| -> Result<Held> {
            let constant = self.builder.evaluate(value);
            if let Some(constant) = constant.map_err(|halt| self.explain(halt, instruction))? {
                return Ok(Held::Constant(constant, self.ty(value)?));
            }
            let position = *positions.entry(value).or_insert(types.len());
            if position == types.len() {
                types.push(self.ty(value)?);
                outputs.push(value);
            }
            Ok(Held::Input(position))
        };
        let values = live.iter().map(|(id, datum)| Ok((*id, datum.try_map(&mut hold)?)));
        let (values, answers) = (values.collect::<Result<_>>()?, answers.to_vec());
        let next = Start { position, inputs: types, values, answers, ..*self.start };
        Ok((outputs, kept.into_iter().map(|position| position - fed).collect(), next))
    }

    fn end(self, results: &[Datum<Value>]) -> Result<Stage> {
        let outputs = results.iter().flat_map(Datum::tensors).copied().collect_vec();
        let types = self.types(results)?;
        self.finish(&outputs, Continuation::End(types))
    }

    fn finish(self, outputs: &[Value], continuation: Continuation) -> Result<Stage> {
        let plan = self.builder.finish(outputs).map_err(|error| self.listing.blame(error))?;
        Ok(Stage::new(plan, continuation, self.start))
    }
}
