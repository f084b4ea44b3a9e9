//! Plans a loop, in the first of three ways that works.
//!
//! 1. As one step with a plan of its own, if it runs a known number of times and no shape in it
//!    changes.
//! 2. Unrolled, if it is short and its shapes depend on no data.
//! 3. With stages of its own, which the session plans as it meets them and runs in turn.

use itertools::Itertools;
use tensorproof_ir::limits::MAX_NODES;
use tensorproof_ir::{DType, Datum, Tensor, invalid, require, unsupported};

use super::walk::{Flow, Walk};
use crate::build::{Built, Halt, Yielded, spliced};
use crate::lower::{axis_of, containers};
use crate::program::{Size, Value, to_shape};
use crate::session::listing::{Direction, Id, Repetition};

/// The instructions that a stage may follow in trying the first two ways.
pub(super) const EFFORT: usize = 1 << 15;
/// A loop that is one step may be folded, so one that is much longer must wait for a run.
const LONGEST_STEP: u64 = 1 << 24;

type Results = Vec<Datum<Value>>;

impl Walk<'_> {
    pub(super) fn repeat(&mut self, number: usize) -> Built<Flow> {
        let repetition = &self.listing.loops[number];
        let trips = self.trips(repetition)?;
        let initial: Results = repetition.header.initial.iter().map(|&id| self.datum(id)).collect();
        let origin = repetition.instructions.start - 1;
        let planned = match trips {
            0 => Some(self.skip(repetition, &initial)?),
            _ => [Self::as_step, Self::unroll]
                .iter()
                .find_map(|plan| plan(self, repetition, trips, &initial).ok()),
        };
        repetition.locals.clone().for_each(|id| _ = self.values.remove(&id));
        self.builder.begin_node(origin, &[]);
        let Some(results) = planned else { return Ok(Flow::Repeat { number, trips, initial }) };
        self.values.extend(repetition.outputs.iter().copied().zip(results));
        Ok(Flow::Jump(repetition.instructions.end + 1))
    }

    /// The most iterations that the loop can have.
    fn trips(&mut self, Repetition { header, .. }: &Repetition) -> Built<u64> {
        let mut length = None;
        for (position, &(id, Direction { axis, .. })) in header.sources.iter().enumerate() {
            let own = match (self.datum(id), header.maps) {
                (Datum::Sequence(tensors), true) => tensors.len(),
                (Datum::Tensor(_), true) if position > 0 => continue,
                (Datum::Tensor(x), false) => {
                    self.builder.shape(x)[axis_of(axis, self.builder.rank(x))?].concrete()
                }
                (other, _) => return Err(invalid!("it cannot go through {}", other.kind()).into()),
            };
            let first = *length.get_or_insert(own as u64);
            require!(first == own as u64, "its inputs have {first} and {own} entries");
        }
        let limit = header.limit.map(|id| self.known_scalar(id, DType::I64)).transpose()?;
        if let Some((limit, length)) = limit.zip(length) {
            require!(
                (0..=length as i64).contains(&limit),
                "cannot scan {limit} of {length} entries"
            );
        }
        match header.condition.map(|id| self.known_scalar(id, DType::Bool)).transpose()? {
            Some(0) => Ok(0),
            _ => Ok(limit.map(|limit| limit.max(0) as u64).or(length).unwrap_or(u64::MAX)),
        }
    }

    /// The results of no iteration, whose types must be declared or follow from the body.
    fn skip(&mut self, repetition: &Repetition, initial: &Results) -> Built<Results> {
        let mut results = initial.clone();
        for declared in &repetition.declared {
            results.push(match declared {
                Some(ty) => {
                    let shape = spliced(&to_shape(ty.shape()), 0..0, &[Size::ZERO]);
                    Datum::Tensor(self.builder.full(ty.dtype(), &shape, 0.0)?)
                }
                None => {
                    let inferred = self.as_step(repetition, 0, initial);
                    let unknown = |_| unsupported!("no iteration, and an output of unknown shape");
                    let stacks = inferred.map_err(unknown)?.split_off(initial.len());
                    return Ok([initial.clone(), stacks].concat());
                }
            });
        }
        results.extend(repetition.lists.iter().map(|_| Datum::Sequence(Vec::new())));
        Ok(results)
    }

    fn as_step(
        &mut self,
        repetition: &Repetition,
        trips: u64,
        initial: &Results,
    ) -> Built<Results> {
        let longest = if repetition.lists.is_empty() { LONGEST_STEP } else { MAX_NODES as u64 };
        require!(trips <= longest && !repetition.header.maps, "it cannot be one step");
        let trips = trips as usize;
        let (states, counts) = (tensors(initial)?, self.builder.iota(trips)?);
        let (open, states, counter) =
            self.builder.open_loop(trips.into(), false, [&states, &[counts]])?;
        let states = states.into_iter().map(Datum::Tensor).collect();
        let (proceeds, results) = self.iteration(repetition, counter[0], states)?;
        require!(proceeds == Some(true) || trips <= 1, "it may stop early");
        let mut states = tensors(&results)?;
        let outputs = states.split_off(initial.len());
        self.builder.begin_node(repetition.instructions.start - 1, &[]);
        let Yielded { states, outputs } =
            self.builder.close_loop(open, Yielded { states, outputs })?;
        let (stacks, lists) = outputs.split_at(repetition.declared.len());
        let mut results = states.iter().chain(stacks).copied().map(Datum::Tensor).collect_vec();
        for &list in lists {
            let entries = (0..trips).map(|entry| self.builder.pick(list, 0, entry));
            results.push(Datum::Sequence(entries.try_collect()?));
        }
        Ok(results)
    }

    fn unroll(&mut self, repetition: &Repetition, trips: u64, initial: &Results) -> Built<Results> {
        let effort = trips.saturating_mul(repetition.instructions.len() as u64);
        require!(effort <= self.effort as u64, "it is too long to unroll");
        let mut states = initial.clone();
        let mut yields = vec![Vec::new(); repetition.results.len() - initial.len()];
        for count in 0..trips {
            let counter = self.builder.constant(Tensor::scalar(count as i64));
            let proceeds;
            (proceeds, states) = self.iteration(repetition, counter, states)?;
            let yielded = tensors(&states.split_off(initial.len()))?;
            yields.iter_mut().zip(yielded).for_each(|(all, one)| all.push(one));
            if !proceeds.ok_or_else(|| invalid!("data decides when it stops"))? {
                break;
            }
        }
        for (position, all) in yields.into_iter().enumerate() {
            states.push(match position >= repetition.declared.len() {
                true => Datum::Sequence(all),
                false => Datum::Tensor(self.builder.stack(&all, 0)?),
            });
        }
        Ok(states)
    }

    /// Lowers the body once. Returns whether the loop goes on, unless data decides, and the results.
    fn iteration(
        &mut self,
        repetition: &Repetition,
        counter: Value,
        states: Results,
    ) -> Built<(Option<bool>, Results)> {
        let Repetition { parameters, instructions, .. } = repetition;
        self.values.insert(parameters.counter, Datum::Tensor(counter));
        self.values.extend(parameters.states.iter().copied().zip(states));
        let mut position = instructions.start;
        while position != instructions.end {
            self.effort =
                self.effort.checked_sub(1).ok_or_else(|| invalid!("it takes too long"))?;
            self.builder.begin_node(position, &[]);
            position = match self.follow(position)? {
                Flow::Next => position + 1,
                Flow::Jump(target) => target,
                _ => return Err(invalid!("a loop within it needs stages").into()),
            };
        }
        let proceeds = match repetition.proceeds.map(|id| self.known_scalar(id, DType::Bool)) {
            None => Some(true),
            Some(Err(Halt::Needs(_))) => None,
            Some(known) => Some(known? != 0),
        };
        Ok((proceeds, repetition.results.iter().map(|&id| self.datum(id)).collect()))
    }

    /// Whether to go on, unless that is ignored, and then the results of an iteration.
    pub(super) fn results(&mut self, repetition: &Repetition) -> Built<Results> {
        let proceeds = repetition.proceeds.map(|id| self.scalar(id, DType::Bool)).transpose()?;
        let results = repetition.results.iter().map(|&id| self.datum(id));
        Ok(proceeds.map(Datum::Tensor).into_iter().chain(results).collect())
    }

    /// Defines the parameters that follow from the count.
    pub(super) fn enter(
        &mut self,
        Repetition { header, parameters, .. }: &Repetition,
    ) -> Built<()> {
        let counter = self.value(parameters.counter)?;
        if let Some(controls) = parameters.controls {
            let values = [counter, self.builder.scalar(DType::Bool, 1.0)?];
            for ((id, rank), value) in controls.into_iter().zip(values) {
                let value = self.builder.reshape(value, &[Size::ONE][..rank])?;
                self.values.insert(id, Datum::Tensor(value));
            }
        }
        let count = header.maps.then(|| self.builder.known_integers(counter)).transpose()?;
        for (&(source, direction), &id) in header.sources.iter().zip(&parameters.entries) {
            let entry = match (self.datum(source), &count) {
                (Datum::Sequence(tensors), Some(count)) => tensors[count[0] as usize],
                (_, Some(_)) => self.value(source)?,
                (_, None) => self.entry(source, direction, header.limit, counter)?,
            };
            self.values.insert(id, Datum::Tensor(entry));
        }
        Ok(())
    }

    fn entry(&mut self, source: Id, direction: Direction, limit: Option<Id>, at: Value) -> Built {
        let (x, limit) = (self.value(source)?, limit.map(|id| self.value(id)).transpose()?);
        let b = &mut self.builder;
        let axis = axis_of(direction.axis, b.rank(x))?;
        let (x, position) = match limit {
            _ if !direction.reverses => (x, at),
            Some(limit) => (x, b.compute(limit - at - 1i64)?),
            None => (b.flip(x, axis)?, at),
        };
        b.take(x, axis, position)
    }

    pub(super) fn leave(&mut self, repetition: &Repetition) -> Built<()> {
        let Repetition { header, outputs, lists, .. } = repetition;
        for (&id, &earlier) in outputs[outputs.len() - lists.len()..].iter().zip(lists) {
            if let Some(earlier) = earlier {
                let parts = [earlier, id].map(|id| self.datum(id));
                self.values.insert(id, containers::joined(&self.builder, &parts)?);
            }
        }
        let stacks = outputs[header.initial.len()..].iter().zip(&header.directions);
        for (&id, &Direction { axis, reverses }) in stacks {
            let mut y = self.value(id)?;
            if let Some((&(source, _), _)) = header.sources.first().zip(header.limit) {
                let source = self.value(source)?;
                let missing = self.builder.shape(source)[0] - self.builder.shape(y)[0];
                y = self.builder.pad_with(y, 0, [Size::ZERO, missing], 0.0)?;
            }
            let b = &mut self.builder;
            if reverses {
                y = b.flip(y, 0)?;
            }
            let mut order: Vec<usize> = (1..b.rank(y)).collect();
            order.insert(axis_of(axis, b.rank(y))?, 0);
            self.values.insert(id, Datum::Tensor(b.transpose(y, &order)?));
        }
        outputs.iter().try_for_each(|&id| {
            let output = self.datum(id);
            self.assign(id, output)
        })
    }
}

fn tensors(data: &[Datum<Value>]) -> Built<Vec<Value>> {
    data.iter().map(containers::tensor).collect()
}
