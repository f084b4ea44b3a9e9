//! A general convolution and its gradients as nodes of a graph.

use tensorproof_ir::{Error, GraphBuilder, Model, NodeBuilder, Op, Result, TensorType};

use super::ConvParams;
use crate::graphcore::graphs::{model_of, reshape, transpose};

impl ConvParams {
    /// A model of one `GeneralConv` node, on the input and the weights. The parameters are not
    /// validated: that is left to whatever runs it.
    pub fn model(&self) -> Result<Model> {
        let types = [self.input()?, self.weights()?];
        model_of(&types, |graph, operands| Ok(self.node(graph, operands)?.output()))
    }

    /// Starts a `GeneralConv` node on the input, the weights and, for float8, perhaps a scale.
    pub fn node<'g>(
        &self,
        graph: &'g mut GraphBuilder,
        inputs: &[&str],
    ) -> Result<NodeBuilder<'g>> {
        let mut node = graph.node(Op::GeneralConv, inputs).with("to", self.output_type);
        let plain = ConvParams::new(self.input_type, 0, &*self.field, [], 0, 0, 0);
        for ((name, list), (_, default)) in self.lists().zip(plain.lists()) {
            let greatest = list.iter().max().map_or(0, |&number| number as u128);
            Error::check_limit("a number in a transform", greatest, i64::MAX as u64)?;
            if list != default {
                node = node.with(name, list.iter().map(|&n| n as i64).collect::<Vec<_>>());
            }
        }
        Ok(node)
    }

    /// Adds the node that gives the input's gradient from the output's and the weights.
    pub(in crate::graphcore) fn add_input_gradient(
        &self,
        graph: &mut GraphBuilder,
        [gradient, weights]: [&str; 2],
    ) -> Result<String> {
        let node = self.input_gradient()?.node(graph, &[gradient, weights])?;
        Ok(node.with("transpose_and_flip_weights", true).output())
    }

    /// Adds the nodes that give the weights' gradient from the output's and the input.
    pub(in crate::graphcore) fn add_weight_gradient(
        &self,
        graph: &mut GraphBuilder,
        [gradient, input]: [&str; 2],
    ) -> Result<String> {
        let derived = self.weight_gradient()?;
        // Splits the channels of `x` by group, and puts the three leading axes in `order`.
        let regroup = |graph: &mut _, x: &str, ty: TensorType, channels, order: [usize; 3]| {
            let shape = [&[ty.shape()[0], self.groups, channels], &ty.shape()[2..]].concat();
            let order: Vec<usize> = order.into_iter().chain(3..shape.len()).collect();
            reshape(graph, x, ty.dtype(), &shape).map(|split| transpose(graph, &split, &order))
        };
        let images = regroup(graph, input, self.input()?, self.in_channels, [2, 1, 0])?;
        let images = reshape(graph, &images, self.input_type, derived.input()?.shape())?;
        let deltas = TensorType::new(self.input_type, self.output()?.shape())?;
        let filters = regroup(graph, gradient, deltas, self.out_channels, [1, 2, 0])?;
        let sums = derived.node(graph, &[&images, &filters])?.output();
        regroup(graph, &sums, derived.output()?, self.out_channels, [1, 2, 0])
    }
}
