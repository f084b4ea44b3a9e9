//! Adds nodes on tensors of known types, spelled so that the model's opset takes them.

use itertools::Itertools;
use tensorproof_ir::{
    DType, Error, GraphBuilder, Op, Result, Tensor, TensorType, invalid, unsupported,
};

use crate::build::{broadcast_shapes, wide};
use crate::graphcore::expr::{Expr, arg};
use crate::graphcore::graphs::{self, integers};
use crate::graphcore::inference::Inference;
use crate::program::concrete;

/// A tensor of the graph.
#[derive(Clone)]
pub(super) struct Typed {
    pub name: String,
    pub ty: TensorType,
}

impl Typed {
    pub(super) fn new(name: String, dtype: DType, shape: &[usize]) -> Result<Typed> {
        Ok(Typed { name, ty: TensorType::new(dtype, shape)? })
    }

    pub(super) fn shape(&self) -> &[usize] {
        self.ty.shape()
    }

    /// The result of a node that keeps this tensor's element type.
    pub(super) fn like(&self, name: String, shape: &[usize]) -> Result<Typed> {
        Typed::new(name, self.ty.dtype(), shape)
    }
}

pub(super) struct Tape<'s, 'a> {
    pub inference: &'s mut Inference<'a>,
    pub graph: GraphBuilder,
}

impl<'s, 'a> Tape<'s, 'a> {
    pub(super) fn new(inference: &'s mut Inference<'a>) -> Self {
        Tape { graph: GraphBuilder::extending(inference.model.graph.clone()), inference }
    }

    /// A tensor of the forward graph, if it can have a gradient.
    pub(super) fn differentiable(&self, name: &str) -> Result<Typed> {
        let cause = match self.inference.ty(name) {
            Some(ty) if ty.dtype().is_float() && ty.dtype().bits() >= 16 => {
                return Ok(Typed { name: name.into(), ty });
            }
            Some(ty) => unsupported!("a gradient for {ty}"),
            None if self.inference.model.graph.definitions().contains(name) => {
                unsupported!("a gradient for a shape that is not fixed")
            }
            None => invalid!("the model does not have it"),
        };
        Err(Error::from(cause).in_tensor(name))
    }

    /// An expression whose result has the type of its first operand.
    pub(super) fn compute(&mut self, expr: Expr, operands: &[&Typed]) -> Result<Typed> {
        let arguments = operands.iter().map(|x| (x.name.as_str(), x.ty.dtype())).collect_vec();
        let shape = concrete(&broadcast_shapes(operands.iter().map(|x| x.shape()))?);
        operands[0].like(expr.add_to(&mut self.graph, &arguments)?, &shape)
    }

    /// The factor is not rounded to a narrow type first.
    pub(super) fn scaled(&mut self, x: Typed, factor: f64) -> Result<Typed> {
        if factor == 1.0 {
            return Ok(x);
        }
        let dtype = x.ty.dtype();
        self.compute((arg(0).cast(wide(dtype)) * factor).cast(dtype), &[&x])
    }

    pub(super) fn filled(&mut self, number: i32, ty: &TensorType) -> Result<Typed> {
        let scalar = Expr::from(number).cast(ty.dtype()).add_to(&mut self.graph, &[])?;
        let axes = (0..ty.shape().len()).collect_vec();
        self.spread(&Typed::new(scalar, ty.dtype(), &[])?, &axes, ty.shape())
    }

    pub(super) fn reshape(&mut self, x: &Typed, shape: &[usize]) -> Result<Typed> {
        if x.shape() == shape {
            return Ok(x.clone());
        }
        x.like(graphs::reshape(&mut self.graph, &x.name, x.ty.dtype(), shape)?, shape)
    }

    pub(super) fn transpose(&mut self, x: &Typed, order: &[usize]) -> Result<Typed> {
        let shape = order.iter().map(|&axis| x.shape()[axis]).collect_vec();
        x.like(graphs::transpose(&mut self.graph, &x.name, order), &shape)
    }

    /// Repeats the result of a reduction along its `axes`, to fill `shape`.
    pub(super) fn spread(&mut self, x: &Typed, axes: &[usize], shape: &[usize]) -> Result<Typed> {
        let split = |(axis, &size)| if axes.contains(&axis) { (1, size) } else { (size, 1) };
        let (kept, repeats): (Vec<usize>, Vec<usize>) = shape.iter().enumerate().map(split).unzip();
        let x = self.reshape(x, &kept)?;
        if kept == shape {
            return Ok(x);
        }
        let repeats = self.graph.constant(Tensor::vector(integers(&repeats)));
        x.like(self.graph.op(Op::Tile, [&x.name, &repeats]), shape)
    }

    /// Sums along the axes where `shape` was broadcast to that of `x`.
    pub(super) fn unbroadcast(&mut self, x: &Typed, shape: &[usize]) -> Result<Typed> {
        let kept = [&vec![1; x.shape().len() - shape.len()], shape].concat();
        let axes = integers(&kept.iter().zip(x.shape()).positions(|(a, b)| a != b).collect_vec());
        if axes.is_empty() {
            return self.reshape(x, shape);
        }
        let sum = if self.inference.model.opset < 13 {
            self.graph.node(Op::ReduceSum, [&x.name]).with("axes", axes).output()
        } else {
            let axes = self.graph.constant(Tensor::vector(axes));
            self.graph.op(Op::ReduceSum, [&x.name, &axes])
        };
        self.reshape(&x.like(sum, &kept)?, shape)
    }
}
