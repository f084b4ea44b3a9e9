//! Constant folding, which runs the same kernels as any other plan.

use std::sync::Arc;

use tensorproof_ir::{DType, Tensor, TensorType};

use super::{Builder, Built, Halt};
use crate::Pass;
use crate::plan::{Fault, Plan};
use crate::program::{Constant, Definition, Primitive, Value};
use crate::schedule::width;

/// Folded constants may total this many bytes, plus [`GROWTH`] times those that they come from.
/// Past that they are computed at each run, so a small file cannot pin a huge tensor in memory.
const ALLOWANCE: usize = 16 << 20;
/// Enough to widen 4-bit weights to `f32`.
const GROWTH: usize = 8;

impl Builder<'_> {
    /// The elements of `value`, in ONNX's storage, if it depends on no input.
    pub(crate) fn evaluate(&mut self, value: Value) -> Built<Option<Constant>> {
        let Some(identity) = self.identities[value.index()] else { return Ok(None) };
        let ty = TensorType::new(self.dtype(value), self.shape(value))?;
        let stored = self.storable(value);
        let data = self.fold(stored).map_err(Halt::Failed)?;
        let tensor = Arc::new(Tensor::from_bytes(ty, data.tensor.bytes().clone())?);
        Ok(Some(Constant { tensor, identity }))
    }

    /// Plans the computation of `outputs`, which come out in ONNX's storage.
    pub(crate) fn finish(mut self, outputs: &[Value]) -> Result<Plan, Fault> {
        let outputs: Vec<Value> = outputs.iter().map(|&output| self.storable(output)).collect();
        if self.planner.options.uses(Pass::Fold) {
            self.fold_all(&outputs)?;
        }
        self.planner.plan(&self.program, &outputs)
    }

    fn storable(&mut self, value: Value) -> Value {
        let definition = &self.program[value];
        if !definition.dtype.is_packed() {
            return value;
        }
        let bytes = definition.dtype.bytes_for(definition.count());
        self.define(Definition::new(Primitive::Pack, &[value], DType::U8, &[bytes]))
    }

    /// The bytes that folded constants may total.
    pub(crate) fn fold_budget(&self) -> usize {
        let definitions = self.program.values().map(|value| &self.program[value]);
        ALLOWANCE + GROWTH * definitions.filter(|d| is_data(d)).map(bytes).sum::<usize>()
    }

    /// Folds each constant that an output or a run-time computation reads.
    fn fold_all(&mut self, outputs: &[Value]) -> Result<(), Fault> {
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
            let is_view = matches!(definition.primitive, Primitive::View(_));
            if self.is_constant(value) && !is_view && bytes(definition) <= budget {
                budget -= bytes(definition);
                chosen.push(value);
            } else {
                definition.args.iter().for_each(|arg| read[arg.index()] = true);
            }
        }
        chosen.into_iter().rev().try_for_each(|value| self.fold(value).map(drop))
    }

    /// Computes a value that depends on no input, and redefines it as its data.
    fn fold(&mut self, value: Value) -> Result<Constant, Fault> {
        let mut source = value;
        while self.program[source].primitive == Primitive::Reshape {
            source = self.program[source].args[0];
        }
        let constant = match &self.program[source].primitive {
            Primitive::Constant(constant) => constant.clone(),
            _ => {
                let identity = self.identities[value.index()].expect("only constants are folded");
                let compute = || self.planner.evaluate(&self.program, value);
                Constant { tensor: self.planner.derived.get_or_make(identity, compute)?, identity }
            }
        };
        self.program.redefine(value, Primitive::Constant(constant.clone()), &[]);
        Ok(constant)
    }
}

fn bytes(definition: &Definition) -> usize {
    definition.count() * width(definition.dtype)
}

fn is_data(definition: &Definition) -> bool {
    matches!(definition.primitive, Primitive::Constant(_))
}
