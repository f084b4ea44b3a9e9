//! The ATen ops that copy elements. Views are no ops of a trace.

use itertools::Itertools;
use tensorproof_ir::{DType, Op, Result, unsupported};

use super::build::Builder;
use super::trace::{Arg, Call};
use crate::kernel::reference::{Layout, strides};

impl Builder {
    pub(super) fn copy(&mut self, call: &Call) -> Result<String> {
        let result = call.result()?;
        let source = match call.op.as_str() {
            "zero" => &Arg::Int(0),
            "copy" => call.arg("src")?,
            "fill" => call.arg("value")?,
            _ => call.arg("self")?,
        };
        let value = match source {
            Arg::Tensor(place) if place.dtype == result.dtype => self.read(place)?,
            Arg::Tensor(place) => {
                let value = self.read(place)?;
                self.stored(&value, result.dtype)?
            }
            number => self.beside(number, result.dtype)?,
        };
        self.expand(&value, &result.shape)
    }

    pub(super) fn bitcast(&mut self, call: &Call) -> Result<String> {
        let (place, result) = (call.place("self")?, call.result()?);
        if place.dtype.bits() != result.dtype.bits() {
            return Err(unsupported!("a view of {} as {}", place.dtype, result.dtype).into());
        }
        let (x, to) =
            (self.operand(call.arg("self")?, place.dtype)?, [("to", result.dtype.into())]);
        let bits = self.node_of(Op::BitCast, &[&x], &to, &[(result.dtype, &result.shape)])?;
        self.cast(&bits[0], self.holder(result.dtype))
    }

    pub(super) fn concat(&mut self, call: &Call) -> Result<String> {
        let result = call.result()?;
        let (dtype, axis) = (self.holder(result.dtype), call.axis(result.shape.len()));
        // PyTorch skips an empty vector, whatever the rank of the others.
        let parts = call
            .list("tensors")
            .iter()
            .filter(|it| matches!(it, Arg::Tensor(it) if !it.shape.contains(&0)));
        let parts = parts.map(|part| self.operand(part, dtype)).try_collect()?;
        self.moved(parts, dtype, &result.shape, Layout::Joined(axis))
    }

    pub(super) fn flip(&mut self, call: &Call) -> Result<String> {
        let x = self.get(call, "self")?;
        let (shape, mut offset) = (self.shape(&x), 0);
        let mut steps = strides(&shape);
        for axis in
            call.axes("dims", shape.len()).into_iter().filter(|_| !call.ints("dims").is_empty())
        {
            offset += shape[axis].saturating_sub(1) * steps[axis] as usize;
            steps[axis] = -steps[axis];
        }
        self.view(&x, &shape, offset, steps)
    }

    pub(super) fn gather(&mut self, call: &Call) -> Result<String> {
        let (x, result) = (self.get(call, "self")?, call.result()?);
        let mut index = self.operand(call.arg("index")?, DType::I64)?;
        let axis = call.axis(result.shape.len());
        let attributes = [("axis", (axis as i64).into())];
        if call.op == "index_select" {
            index = self.reshape(&index, &[self.reference.ty(&index).count()])?;
            return self.node(Op::Gather, &[&x, &index], &attributes, &result.shape);
        }
        // A loss takes one element of each row, so the others need not be computed.
        match self.log_softmaxes.get(&x).cloned() {
            Some((scores, parts)) if self.shape(&parts.1) == result.shape => {
                let picked =
                    self.node(Op::GatherElements, &[&scores, &index], &attributes, &result.shape)?;
                self.log_shares(&picked, &parts, self.type_of_log_sum(call)?)
            }
            _ => self.node(Op::GatherElements, &[&x, &index], &attributes, &result.shape),
        }
    }

    pub(super) fn scatter(&mut self, call: &Call) -> Result<String> {
        let (x, shape) = (self.get(call, "self")?, &call.result()?.shape);
        let index = self.operand(call.arg("index")?, DType::I64)?;
        let updates = if call.optional("src").is_some() {
            // The source may be larger than the index.
            let source = self.get(call, "src")?;
            self.view(&source, &self.shape(&index), 0, strides(&self.shape(&source)))?
        } else {
            let value = self.get(call, "value")?;
            self.expand(&value, &self.shape(&index))?
        };
        let reduction = match call.text("reduce") {
            _ if call.number("include_self", 1.0) == 0.0 || call.text("reduce") == Some("mean") => {
                return Err(
                    unsupported!("a scatter that averages, or leaves out the old values").into()
                );
            }
            Some("multiply" | "prod") => "mul",
            Some("amax") => "max",
            Some("amin") => "min",
            None if call.op == "scatter" => "none",
            _ => "add",
        };
        let attributes =
            [("axis", (call.axis(shape.len()) as i64).into()), ("reduction", reduction.into())];
        self.node(Op::ScatterElements, &[&x, &index, &updates], &attributes, shape)
    }
}
