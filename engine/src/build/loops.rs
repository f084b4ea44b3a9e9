//! Loops whose number of iterations is known.

use std::sync::Arc;

use itertools::{Itertools, chain};
use rustc_hash::FxHashSet;
use tensorproof_ir::{DType, require};

use super::{Builder, Built, spliced};
use crate::program::{Definition, Loop, Primitive, Value};

/// What a loop's body yields, and what the whole loop does.
pub(crate) struct Yielded {
    /// The next states, or the last.
    pub states: Vec<Value>,
    /// One entry of each output, or all of them stacked along a new first axis.
    pub outputs: Vec<Value>,
}

impl Builder<'_> {
    /// Runs `body` on the states and one entry of each sequence, for each of `iterations` entries.
    /// It is called once, may read any earlier value, and must not need the data of one that
    /// changes. Whatever it computes without those is computed once, before the loop.
    pub(crate) fn iterate(
        &mut self,
        iterations: usize,
        reverses: bool,
        [states, sequences]: [&[Value]; 2],
        body: impl FnOnce(&mut Self, &[Value], &[Value]) -> Built<Yielded>,
    ) -> Built<Yielded> {
        for &sequence in sequences {
            let shape = self.shape(sequence);
            require!(shape.first() == Some(&iterations), "{shape:?} lacks {iterations} entries");
        }
        let first = self.program.len();
        let present = states.iter().map(|&state| self.parameter(state, 0)).collect_vec();
        let entries = sequences.iter().map(|&sequence| self.parameter(sequence, 1)).collect_vec();
        let Yielded { states: next, outputs } = body(self, &present, &entries)?;
        let types =
            |values: &[Value]| values.iter().map(|&x| (self.dtype(x), self.dims(x))).collect_vec();
        let (before, after) = (types(states), types(&next));
        require!(before == after, "a loop turns states {before:?} into {after:?}");
        let stacked = types(&outputs)
            .into_iter()
            .map(|(dtype, shape)| (dtype, spliced(&shape, 0..0, &[iterations])));

        let (mut inputs, results) = ([present, entries].concat(), [next, outputs].concat());
        let invariants = self.invariants(first, &inputs, &results);
        inputs.extend(&invariants);
        let (body, results) = self.program.extract(&inputs, &results);
        let (args, count) = ([states, sequences, &invariants].concat(), states.len());
        let repeated =
            Loop { body, results, states: count, sequences: sequences.len(), iterations, reverses };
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
        let mut read = Vec::new();
        for value in self.program.values().skip(first) {
            let args = &self.program[value].args;
            if args.iter().any(|arg| varying.contains(arg)) {
                varying.insert(value);
                read.extend(args);
            }
        }
        chain!(read, results).copied().filter(|value| !varying.contains(value)).unique().collect()
    }
}
