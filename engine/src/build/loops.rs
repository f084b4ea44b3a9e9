//! Loops whose number of iterations is known.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tensorproof_ir::{DType, require};

use super::{Builder, Built, spliced};
use crate::plan::Optimized;
use crate::program::{Definition, Loop, Primitive, Size, Value};

/// What a loop's body yields, and what the whole loop does.
pub(crate) struct Yielded {
    /// The next states, or the last.
    pub states: Vec<Value>,
    /// One entry of each output, or all of them stacked along a new first axis.
    pub outputs: Vec<Value>,
}

/// A loop whose body is being built.
pub(crate) struct OpenLoop {
    iterations: Size,
    reverses: bool,
    states: Vec<Value>,
    sequences: Vec<Value>,
    parameters: Vec<Value>,
    /// The number of the first value that was defined for it.
    first: usize,
}

impl Builder<'_> {
    /// Runs `body` on the states and one entry of each sequence, for each of `iterations` entries.
    /// It is called once, may read any earlier value, and must not need the data of one that
    /// changes. Whatever it computes without those is computed once, before the loop.
    pub(crate) fn iterate(
        &mut self,
        iterations: Size,
        reverses: bool,
        operands: [&[Value]; 2],
        body: impl FnOnce(&mut Self, &[Value], &[Value]) -> Built<Yielded>,
    ) -> Built<Yielded> {
        let (open, present, entries) = self.open_loop(iterations, reverses, operands)?;
        let yielded = body(self, &present, &entries)?;
        self.close_loop(open, yielded)
    }

    /// The first half of [`Builder::iterate`]. It also gives the body's states and entries.
    pub(crate) fn open_loop(
        &mut self,
        iterations: Size,
        reverses: bool,
        [states, sequences]: [&[Value]; 2],
    ) -> Built<(OpenLoop, Vec<Value>, Vec<Value>)> {
        for &sequence in sequences {
            let shape = self.shape(sequence);
            require!(shape.first() == Some(&iterations), "{shape:?} lacks {iterations} entries");
        }
        let first = self.program.len();
        let present = states.iter().map(|&state| self.parameter(state, 0)).collect_vec();
        let entries = sequences.iter().map(|&sequence| self.parameter(sequence, 1)).collect_vec();
        let (states, sequences) = (states.to_vec(), sequences.to_vec());
        let parameters = [&present[..], &entries].concat();
        Ok((
            OpenLoop { iterations, reverses, states, sequences, parameters, first },
            present,
            entries,
        ))
    }

    /// The second half, given what the body yields.
    pub(crate) fn close_loop(&mut self, open: OpenLoop, yielded: Yielded) -> Built<Yielded> {
        let OpenLoop { iterations, reverses, ref states, ref sequences, parameters, first } = open;
        let Yielded { states: next, outputs } = yielded;
        let types =
            |values: &[Value]| values.iter().map(|&x| (self.dtype(x), self.dims(x))).collect_vec();
        let (before, after) = (types(states), types(&next));
        require!(before == after, "a loop turns states {before:?} into {after:?}");
        let stacked = types(&outputs)
            .into_iter()
            .map(|(dtype, shape)| (dtype, spliced(&shape, 0..0, &[iterations])));

        let (mut inputs, results) = (parameters, [next, outputs].concat());
        let invariants = self.invariants(first, &inputs, &results);
        inputs.extend(&invariants);
        let (body, results) = self.program.extract(&inputs, &results);
        let body = Optimized::new(body, &results, self.planner.options);
        let (args, count) = ([&states[..], sequences, &invariants].concat(), states.len());
        let repeated =
            Loop { body, states: count, sequences: sequences.len(), iterations, reverses };
        let whole = self.push(Primitive::Loop(Arc::new(repeated)), &args, DType::U8, &[])?;
        let mut states = Vec::new();
        for (position, (dtype, shape)) in before.into_iter().chain(stacked).enumerate() {
            states.push(self.push(Primitive::LoopResult(position), &[whole], dtype, &shape)?);
        }
        let outputs = states.split_off(count);
        Ok(Yielded { states, outputs })
    }

    /// A value like `model` without its first `dropped` axes, which equals no other.
    fn parameter(&mut self, model: Value, dropped: usize) -> Value {
        let parameter = Primitive::Parameter(self.program.len());
        self.define(Definition::new(
            parameter,
            &[],
            self.dtype(model),
            &self.shape(model)[dropped..],
        ))
    }

    /// The values that do not depend on `parameters`, but are read by one that does or are
    /// `results`. No value before number `first` depends on them.
    fn invariants(&self, first: usize, parameters: &[Value], results: &[Value]) -> Vec<Value> {
        let mut varying: FxHashSet<Value> = parameters.iter().copied().collect();
        for value in self.program.values().skip(first) {
            let Definition { primitive, args, .. } = &self.program[value];
            if primitive.is_random() || args.iter().any(|arg| varying.contains(arg)) {
                varying.insert(value);
            }
        }
        // What the results do not need may be the remains of a loop within this one.
        let (mut pending, mut seen, mut read) =
            (results.to_vec(), FxHashSet::default(), Vec::new());
        while let Some(value) = pending.pop() {
            match (seen.insert(value), varying.contains(&value)) {
                (false, _) => {}
                (true, true) => pending.extend(&self.program[value].args),
                (true, false) => read.push(value),
            }
        }
        read
    }
}
