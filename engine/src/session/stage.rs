//! Plans a model as far as its shapes are known.
//!
//! Usually that is all the way. Where a shape or a branch depends on data, the stage ends by
//! computing that data, and a further stage is planned for each value that it turns out to have.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tensorproof_ir::{DType, Error, Result, Tensor, TensorType, invalid, require};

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
}

impl Stage {
    fn new(plan: Plan, continuation: Continuation, start: &Start) -> Stage {
        let small = plan.derived.iter().filter_map(Constant::small_bytes);
        // The cache's key has a copy of the last answer.
        let answers = start.answers.iter().map(|answer| 2 * answer.bytes().len());
        let own_bytes = plan.own_bytes() + small.map(<[u8]>::len).chain(answers).sum::<usize>();
        let mut stage = Stage { plan, continuation, depth: start.depth, own_bytes, run_bytes: 0 };
        let large: usize = stage.large_constants().map(Constant::resident_bytes).sum();
        stage.run_bytes = start.earlier_bytes + own_bytes + large;
        stage
    }

    /// What was folded or packed for it, and may be shared with others.
    pub(super) fn large_constants(&self) -> impl Iterator<Item = &Constant> {
        self.plan.derived.iter().filter(|constant| constant.small_bytes().is_none())
    }
}

pub(super) enum Continuation {
    /// The plan's outputs are the model's, and have these types.
    End(Vec<TensorType>),
    /// The plan's last output, of type `question`, decides the next stage. That stage's inputs are
    /// the model's, then those that are `kept` of the rest of this one's, then the other outputs.
    Resume { question: TensorType, kept: Vec<usize>, next: Start },
}

/// Where a stage begins.
#[derive(Clone)]
pub(super) struct Start {
    position: usize,
    depth: usize,
    /// See [`Stage::run_bytes`].
    earlier_bytes: usize,
    inputs: Vec<TensorType>,
    /// How many of the inputs are the model's.
    fed: usize,
    values: Vec<(Id, Held)>,
    /// What the first instruction has asked for so far.
    answers: Vec<Tensor>,
}

#[derive(Clone)]
enum Held {
    Input(usize),
    Constant(Constant, TensorType),
}

impl Start {
    pub(super) fn of_model(inputs: Vec<TensorType>) -> Start {
        let values = (0..inputs.len()).map(|position| (position, Held::Input(position))).collect();
        Start {
            position: 0,
            depth: 0,
            earlier_bytes: 0,
            fed: inputs.len(),
            inputs,
            values,
            answers: Vec::new(),
        }
    }

    pub(super) fn answered(&self, answer: Tensor, after: &Stage) -> Start {
        let mut start = self.clone();
        start.answers.push(answer);
        (start.depth, start.earlier_bytes) = (after.depth + 1, after.run_bytes);
        start
    }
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
    let values = start.values.iter().map(|(id, held)| match held {
        Held::Input(position) => (*id, inputs[*position]),
        Held::Constant(constant, ty) => (*id, builder.evaluated(constant, ty)),
    });
    let mut walk = Walk {
        values: values.collect(),
        repeated: FxHashMap::default(),
        builder,
        listing,
        opset,
        start,
    };
    // Most models have one stage, and about two values for each node.
    let expected = if start.depth == 0 { listing.instructions.len() } else { 0 };
    walk.builder.reserve(2 * expected);
    walk.values.reserve(2 * expected);

    let (mut position, mut answers) = (start.position, &start.answers[..]);
    while let Some(instruction) = listing.instructions.get(position) {
        walk.builder.begin_node(position, answers);
        match walk.follow(instruction) {
            Ok(jump) => (position, answers) = (jump.unwrap_or(position + 1), &[]),
            Err(Halt::Needs(question)) => {
                let next =
                    Start { position, answers: answers.to_vec(), values: vec![], ..start.clone() };
                return walk.suspend(question, &inputs, next);
            }
            Err(halt) => return Err(walk.explain(halt, instruction)),
        }
    }
    let outputs: Vec<Value> = listing.outputs.iter().map(|&id| walk.value(id)).collect();
    let types = outputs.iter().map(|&output| walk.ty(output)).collect::<Result<_>>()?;
    walk.finish(&outputs, Continuation::End(types))
}

type Operands = SmallVec<[Option<Value>; 4]>;

struct Walk<'a> {
    builder: Builder<'a>,
    listing: &'a Listing,
    opset: u32,
    start: &'a Start,
    values: FxHashMap<Id, Value>,
    /// The results of each form on operands that are all constant. Every layer of a model tends to
    /// repeat the same arithmetic on shapes.
    repeated: FxHashMap<(usize, Operands), Vec<Value>>,
}

impl Walk<'_> {
    /// Lowers one instruction, and returns where it jumps to, if it does.
    fn follow(&mut self, instruction: &Instruction) -> Built<Option<usize>> {
        match &instruction.action {
            Action::Apply { form, inputs, outputs } => {
                self.apply(*form, inputs, outputs).map(|()| None)
            }
            Action::Branch { condition, otherwise } => {
                let condition = self.value(*condition);
                let ty = self.ty(condition)?;
                require!(
                    ty.dtype() == DType::Bool && ty.count() == 1,
                    "the condition must be one bool, not {ty}"
                );
                Ok((self.builder.known(condition)?.bytes()[0] == 0).then_some(*otherwise))
            }
            Action::Yield { results, end } => {
                for &(from, to) in results {
                    let value = self.value(from);
                    self.values.insert(to, value);
                }
                Ok(Some(*end))
            }
        }
    }

    fn apply(&mut self, form: usize, inputs: &[Option<Id>], outputs: &[Option<Id>]) -> Built<()> {
        let key: (_, Operands) =
            (form, inputs.iter().map(|input| input.map(|id| self.value(id))).collect());
        let is_constant = key.1.iter().flatten().all(|&input| self.builder.is_constant(input));
        let results = match is_constant.then(|| self.repeated.get(&key)).flatten() {
            Some(known) => known.clone(),
            None => {
                let results =
                    lower::node(&mut self.builder, &self.listing.forms[form], self.opset, &key.1)?;
                self.repeated.extend(is_constant.then(|| (key, results.clone())));
                results
            }
        };
        for (position, id) in outputs.iter().enumerate().filter_map(|(at, id)| Some((at, (*id)?))) {
            let result =
                *results.get(position).ok_or_else(|| invalid!("it has no output {position}"))?;
            // What the caller is shown is what the rest of the graph must work on.
            let is_output = self.listing.read_until[id] == usize::MAX;
            let result = if is_output { self.builder.settle(result)? } else { result };
            self.values.insert(id, result);
        }
        Ok(())
    }

    fn value(&mut self, id: Id) -> Value {
        let constant = || self.builder.identified_constant(&self.listing.constants[&id]);
        *self.values.entry(id).or_insert_with(constant)
    }

    fn ty(&self, value: Value) -> Result<TensorType> {
        TensorType::new(self.builder.dtype(value), self.builder.shape(value))
    }

    fn explain(&mut self, halt: Halt, Instruction { node, action }: &Instruction) -> Error {
        let inputs = if let Action::Apply { inputs, .. } = action { &inputs[..] } else { &[] };
        let operands: Vec<Value> = inputs.iter().flatten().map(|&id| self.value(id)).collect();
        let operands = operands.into_iter().filter_map(|operand| self.ty(operand).ok());
        match halt {
            Halt::Refused(cause) => node.error(operands, cause),
            Halt::Failed(error) => self.listing.blame(error),
            Halt::Needs(_) => unreachable!("a question suspends the stage, and constants ask none"),
        }
    }

    /// Ends the stage with `question`, and everything that later instructions read.
    fn suspend(mut self, question: Value, inputs: &[Value], mut next: Start) -> Result<Stage> {
        let is_live = |(id, _): &(Id, Value)| {
            self.listing.read_until[*id] > next.position && !self.listing.constants.contains_key(id)
        };
        let live: Vec<(Id, Value)> =
            std::mem::take(&mut self.values).into_iter().filter(is_live).sorted().collect();
        let is_read = |position: &usize| live.iter().any(|(_, value)| *value == inputs[*position]);
        let kept: Vec<usize> = (next.fed..inputs.len()).filter(is_read).collect();

        let passed_on = (0..next.fed).chain(kept.iter().copied());
        next.inputs = passed_on.clone().map(|position| next.inputs[position].clone()).collect();
        let mut positions: FxHashMap<Value, usize> =
            passed_on.map(|old| inputs[old]).zip(0..).collect();
        let mut outputs = Vec::new();
        for (id, value) in live {
            let instruction = &self.listing.instructions[next.position];
            let held = match self
                .builder
                .evaluate(value)
                .map_err(|halt| self.explain(halt, instruction))?
            {
                Some(constant) => Held::Constant(constant, self.ty(value)?),
                None => Held::Input(*positions.entry(value).or_insert(next.inputs.len())),
            };
            if matches!(held, Held::Input(position) if position == next.inputs.len()) {
                next.inputs.push(self.ty(value)?);
                outputs.push(value);
            }
            next.values.push((id, held));
        }
        outputs.push(question);
        let kept = kept.into_iter().map(|position| position - next.fed).collect();
        let continuation = Continuation::Resume { question: self.ty(question)?, kept, next };
        self.finish(&outputs, continuation)
    }

    fn finish(self, outputs: &[Value], continuation: Continuation) -> Result<Stage> {
        let plan = self.builder.finish(outputs).map_err(|error| self.listing.blame(error))?;
        Ok(Stage::new(plan, continuation, self.start))
    }
}
