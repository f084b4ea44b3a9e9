//! Constant folding, which runs the same kernels as any other plan.

use tensorproof_ir::{DType, Tensor};
use tensorproof_kernels::width;

use super::{Builder, Built, Halt, packed_bytes};
use crate::Pass;
use crate::plan::{NodeError, Optimized};
use crate::program::{Constant, Definition, Operation, Primitive, Value, fingerprint};

/// Folded constants may total this many bytes, plus [`GROWTH`] times those that they come from.
/// Past that they are computed at each run, so a small file cannot pin a huge tensor in memory.
const ALLOWANCE: usize = 16 << 20;
/// Enough to widen 4-bit weights to `f32`.
const GROWTH: usize = 8;

impl Builder<'_> {
    /// The elements of `value`, in ONNX's storage, if it is constant.
    pub(crate) fn evaluate(&mut self, value: Value) -> Built<Option<Constant>> {
        if !self.is_constant(value) {
            return Ok(None);
        }
        let stored = self.storable(value);
        self.fold(stored).map(Some).map_err(Halt::Failed)
    }

    /// `value` as a tensor, unless it needs data. The sizes that it depends on become concrete.
    pub(crate) fn data(&mut self, value: Value) -> Built<Option<Tensor>> {
        let bytes = match self.evaluate(value)? {
            Some(constant) => constant.tensor()?.bytes().clone(),
            None if self.needs_data(value) => return Ok(None),
            None => {
                let stored = self.storable(value);
                self.planner.evaluate(&self.program, stored).map_err(Halt::Failed)?.bytes().clone()
            }
        };
        Ok(Some(Tensor::from_bytes(self.concrete_type(value)?, bytes)?))
    }

    /// Frees `codes`, if they are a weight of `u8`, in favour of `signed`, which are 128 less.
    pub(crate) fn keep_signed(&mut self, codes: Value, signed: Value) -> Built<()> {
        if let Primitive::Constant(weight) = &self.program[self.unreshaped(codes)].primitive
            && self.dtype(codes) == DType::U8
            && self.planner.options.uses(Pass::Fold)
        {
            weight.clone().release_for_flipped(&self.fold(signed).map_err(Halt::Failed)?);
        }
        Ok(())
    }

    /// The program for `outputs`, which come out in ONNX's storage, and what was folded for it.
    pub(crate) fn finish(
        mut self,
        outputs: &[Value],
    ) -> Result<(Optimized, Vec<Constant>), NodeError> {
        let outputs: Vec<Value> = outputs.iter().map(|&output| self.storable(output)).collect();
        if self.planner.options.uses(Pass::Fold) {
            self.fold_all(&outputs)?;
        }
        Ok((Optimized::new(self.program, &outputs, self.planner.options), self.folded))
    }

    fn storable(&mut self, value: Value) -> Value {
        let definition = &self.program[value];
        if !definition.dtype.is_packed() {
            return value;
        }
        let bytes = packed_bytes(definition.dtype, &definition.shape);
        self.define(Definition::new(Operation::Pack, &[value], DType::U8, &[bytes]))
    }

    /// The bytes that folded constants may total.
    pub(crate) fn fold_budget(&self) -> usize {
        let definitions = self.program.values().map(|value| &self.program[value]);
        ALLOWANCE + GROWTH * definitions.filter(|d| is_data(d)).map(bytes).sum::<usize>()
    }

    /// Folds each constant that an output or a run-time computation reads.
    fn fold_all(&mut self, outputs: &[Value]) -> Result<(), NodeError> {
        let mut budget = self.fold_budget();
        let mut read = vec![false; self.program.len()];
        outputs.iter().for_each(|output| read[output.index()] = true);
        let mut chosen = Vec::new();
        for value in self.program.values().rev() {
            let definition = &self.program[value];
            if !read[value.index()] || is_data(definition) {
                continue;
            }
            // A view costs nothing, and folding a broadcast would only spread it out.
            let has_no_data =
                matches!(definition.primitive, Primitive::View(_) | Primitive::Loop(_));
            if self.is_constant(value) && !has_no_data && bytes(definition) <= budget {
                budget -= bytes(definition);
                chosen.push(value);
            } else {
                definition.args.iter().for_each(|arg| read[arg.index()] = true);
            }
        }
        chosen.into_iter().rev().try_for_each(|value| self.fold(value).map(drop))
    }

    /// What every plan calls the data of a constant value.
    fn identity(&mut self, value: Value) -> u64 {
        let mut pending = vec![value];
        while let Some(next) = pending.pop() {
            let Definition { primitive, args, dtype, shape } = &self.program[next];
            let known = |arg| self.identities.get(arg).copied();
            if known(&next).is_some() {
                continue;
            }
            match args.iter().map(known).collect::<Option<Vec<u64>>>() {
                Some(args) => {
                    _ = self.identities.insert(next, fingerprint((primitive, args, dtype, shape)))
                }
                None => pending.extend(std::iter::once(&next).chain(args)),
            }
        }
        self.identities[&value]
    }

    /// Computes a constant value, and redefines it as its data.
    fn fold(&mut self, value: Value) -> Result<Constant, NodeError> {
        let constant = match &self.program[self.unreshaped(value)].primitive {
            Primitive::Constant(constant) => constant.clone(),
            _ => {
                let identity = self.identity(value);
                let compute = || self.planner.evaluate(&self.program, value);
                let constant = self.planner.cache.get_or_make(identity, compute)?;
                self.folded.push(constant.clone());
                constant
            }
        };
        self.program.redefine(value, Primitive::Constant(constant.clone()), &[]);
        Ok(constant)
    }

    fn unreshaped(&self, mut value: Value) -> Value {
        while matches!(self.program[value].primitive, Primitive::Reshape) {
            value = self.program[value].args[0];
        }
        value
    }
}

fn bytes(definition: &Definition) -> usize {
    definition.count().concrete() * width(definition.dtype)
}

fn is_data(definition: &Definition) -> bool {
    matches!(definition.primitive, Primitive::Constant(_))
}
