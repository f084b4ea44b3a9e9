//! The plan of one convolution, and the routines that carry it out.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tensorproof_ir::{Model, Result, Tensor, TensorType, TensorView, require};
use tensorproof_kernels::Workers;

use super::operand::Variant;
use super::{ConvArgs, ConvParams, Convolved, Operand};
use crate::Options;
use crate::graphcore::graphs::{model_of, transpose};
use crate::plan::Step;
use crate::program::Dims;
use crate::session::{Routine, Routines};

/// What is decided for all parameters that share a canonical form.
pub struct ConvPlan {
    params: ConvParams,
    cycles: f64,
    input_order: Dims,
    routines: Routines<Job>,
}

#[derive(Clone, PartialEq)]
enum Job {
    LayOutInput,
    Convolve(Variant),
    Differentiate(Gradient),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gradient {
    OfInput,
    OfWeights,
}

impl ConvPlan {
    pub(super) fn new(params: ConvParams, options: &Options) -> Result<ConvPlan> {
        let (cycles, input_order) = params.estimate(options)?;
        Ok(ConvPlan { params, cycles, input_order, routines: Routines::new(options) })
    }

    /// The canonical parameters.
    pub fn params(&self) -> &ConvParams {
        &self.params
    }

    /// The cost model's estimate for one thread.
    pub fn cycles(&self) -> f64 {
        self.cycles
    }

    /// The input's axes, outermost first, in the order that the chosen kernel reads best.
    pub fn input_order(&self) -> &[usize] {
        &self.input_order
    }

    /// The kernels that run for these operands.
    pub fn steps(&self, args: &ConvArgs) -> Result<Vec<String>> {
        Ok(self.routine(args)?.0.steps())
    }

    pub(super) fn lay_out_input(&self, input: Tensor) -> Result<Operand> {
        let stored = self.routines.get(&Job::LayOutInput, &[input.view()], |types| {
            self.params.check_operands(&types[0], &self.params.weights()?)?;
            model_of(types, |graph, x| Ok(transpose(graph, x[0], &self.input_order)))
        })?;
        Operand::with_order(stored.run(&[input.view()])?, &self.input_order)
    }

    pub(super) fn pack_weights(&self, weights: Tensor, options: &Options) -> Result<Operand> {
        self.params.check_operands(&self.params.input()?, weights.ty())?;
        Ok(Operand { packed: Some(Arc::new(Routines::new(options))), ..weights.into() })
    }

    pub(super) fn convolve(&self, args: &ConvArgs, workers: &Workers) -> Result<Convolved> {
        let (routine, fed) = self.routine(args)?;
        let operands = &[args.input.stored.view(), args.weights.stored.view()][..fed];
        if !args.options.time_transforms {
            return Ok(Convolved {
                output: routine.run_on(workers, operands, None)?,
                transform_time: None,
            });
        }
        let mut total = Duration::ZERO;
        let mut add = |step: &Step, time| {
            if step.only_rearranges() {
                total += time;
            }
        };
        let output = routine.run_on(workers, operands, Some(&mut add))?;
        Ok(Convolved { output, transform_time: Some(total) })
    }

    pub(super) fn gradient(&self, which: Gradient, operands: [TensorView; 2]) -> Result<Tensor> {
        let params = &self.params;
        let model = |types: &[TensorType]| {
            let (expected, actual) = (params.output()?, &types[0]);
            let fits = actual.shape() == expected.shape();
            require!(fits, "the gradient is {actual}, but the output is {expected}");
            model_of(types, |graph, names| match which {
                Gradient::OfInput => {
                    params.check_operands(&params.input()?, &types[1])?;
                    params.add_input_gradient(graph, [names[0], names[1]])
                }
                Gradient::OfWeights => {
                    params.check_operands(&types[1], &params.weights()?)?;
                    params.add_weight_gradient(graph, [names[0], names[1]])
                }
            })
        };
        self.routines.get(&Job::Differentiate(which), &operands, model)?.run(&operands)
    }

    /// The routine for `args`, and how many of the operands it must be fed.
    fn routine(&self, args: &ConvArgs) -> Result<(Arc<Routine>, usize)> {
        let &ConvArgs { input, weights, transpose_and_flip_weights, log2_scale, .. } = args;
        let orders = [input.order.clone(), weights.order.clone()];
        let variant = Variant { orders, transpose_and_flip_weights, log2_scale };
        let operands = [input.stored.view(), weights.stored.view()];
        let model = |types: &[TensorType]| self.model(args, types);
        Ok(match &weights.packed {
            Some(packed) => {
                (packed.get(&(self.params.clone(), variant), &operands[..1], model)?, 1)
            }
            None => (self.routines.get(&Job::Convolve(variant), &operands, model)?, 2),
        })
    }

    /// Weights that are not among the inputs' `types` become a constant.
    fn model(&self, args: &ConvArgs, types: &[TensorType]) -> Result<Model> {
        let [input, weights] = [args.input, args.weights].map(|operand| {
            let inverse = (0..operand.order.len()).sorted_by_key(|&axis| operand.order[axis]);
            (operand.stored.ty(), inverse.collect_vec())
        });
        let logical = |(ty, inverse): &(&TensorType, Vec<usize>), swaps_channels: bool| {
            let mut shape = inverse.iter().map(|&axis| ty.shape()[axis]).collect_vec();
            if let (true, Some(at)) =
                (swaps_channels, shape.len().checked_sub(self.params.field.len() + 2))
            {
                shape.swap(at, at + 1);
            }
            TensorType::new(ty.dtype(), shape)
        };
        let is_transposed = args.transpose_and_flip_weights;
        self.params.check_operands(&logical(&input, false)?, &logical(&weights, is_transposed)?)?;
        model_of(types, |graph, names| {
            let w = match names.get(1) {
                Some(&fed) => fed.into(),
                None => graph.constant(args.weights.stored.clone()),
            };
            let (x, w) = (transpose(graph, names[0], &input.1), transpose(graph, &w, &weights.1));
            let scale = args.log2_scale.map(|exponent| graph.constant(Tensor::scalar(exponent)));
            let node = self.params.node(graph, &[&x, &w, &scale.unwrap_or_default()])?;
            Ok(node.with("transpose_and_flip_weights", is_transposed).output())
        })
    }
}
