//! Ends a stage before the end of its graph, and hands what is still needed on to the next.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorproof_ir::{Datum, Result};

use super::Next;
use super::start::{Form, Held};
use super::walk::Walk;
use crate::program::{Size, SymbolicType, Value};
use crate::session::listing::Id;

/// The symbolic sizes that are handed on, each of which is a variable of the next stage.
#[derive(Default)]
struct Variables(Vec<Size>);

impl Variables {
    fn of(&mut self, size: Size) -> Size {
        if size.is_constant() {
            return size;
        }
        Size::variable(self.0.iter().position(|known| known.is_identical(size)).unwrap_or_else(
            || {
                self.0.push(size);
                self.0.len() - 1
            },
        ))
    }

    fn of_type(&mut self, SymbolicType { dtype, shape }: &SymbolicType) -> SymbolicType {
        SymbolicType { dtype: *dtype, shape: shape.iter().map(|&size| self.of(size)).collect() }
    }
}

impl Walk<'_> {
    /// Prepares to stop before `position`, whose instruction has had these `answers`. Returns what
    /// must be computed for later instructions, and where they start.
    pub(super) fn suspend(
        &mut self,
        position: usize,
        answers: &[Value],
    ) -> Result<(Vec<Value>, Next)> {
        let is_live = |(id, _): &(Id, Datum<Value>)| {
            self.listing.read_until[*id] > position && !self.listing.constants.contains_key(id)
        };
        let live = std::mem::take(&mut self.values).into_iter().filter(is_live);
        let live = live.sorted_by_key(|(id, _)| *id).collect_vec();
        let read: FxHashSet<&Value> = live.iter().flat_map(|(_, it)| it.tensors()).collect();
        let (given, fed, mut variables) =
            (std::mem::take(&mut self.inputs), self.fed, Variables::default());
        let kept = (fed..given.len()).filter(|&at| read.contains(&given[at].0)).collect_vec();
        let passed_on = (0..fed).chain(kept.iter().copied()).map(|at| &given[at]);
        let mut inputs = passed_on.clone().map(|(_, ty)| variables.of_type(ty)).collect_vec();
        let mut positions: FxHashMap<Value, usize> = passed_on.map(|it| it.0).zip(0..).collect();

        let (mut outputs, instruction) = (Vec::new(), &self.listing.instructions[position]);
        let mut hold = |&value: &Value| -> Result<Held> {
            let ty = variables.of_type(&self.builder.symbolic_type(value));
            if let Some(sizes) = self.builder.symbolic_list(value) {
                return Ok(Held::Sizes(sizes.iter().map(|&size| variables.of(size)).collect(), ty));
            }
            let constant = self.builder.evaluate(value);
            if let Some(constant) = constant.map_err(|halt| self.explain(halt, instruction))? {
                return Ok(Held::Constant(constant, ty));
            }
            let position = *positions.entry(value).or_insert(inputs.len());
            if position == inputs.len() {
                inputs.push(ty);
                outputs.push(value);
            }
            Ok(Held::Input(position))
        };
        let values = live.iter().map(|(id, datum)| Ok((*id, datum.try_map(&mut hold)?)));
        let values = values.collect::<Result<_>>()?;
        let answers = answers.iter().map(hold).collect::<Result<_>>()?;
        let kept = kept.into_iter().map(|position| position - fed).collect();
        let form = Form { position, inputs, fed, values, answers };
        Ok((outputs, Next { kept, form, variables: variables.0 }))
    }
}
