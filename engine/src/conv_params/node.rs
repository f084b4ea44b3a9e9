//! A general convolution and its gradients as nodes of a graph.

use tensorproof_ir::{
    Error, GraphBuilder, Model, Node, NodeBuilder, Op, Result, TensorType, invalid, require,
};

use super::ConvParams;
use crate::nodes::{model_of, reshape, transpose};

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
    pub(crate) fn add_input_gradient(
        &self,
        graph: &mut GraphBuilder,
        [gradient, weights]: [&str; 2],
    ) -> Result<String> {
        let node = self.input_gradient()?.node(graph, &[gradient, weights])?;
        Ok(node.with("transpose_and_flip_weights", true).output())
    }

    /// Adds the nodes that give the weights' gradient from the output's and the input.
    pub(crate) fn add_weight_gradient(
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

    /// What a `GeneralConv` node computes from operands of these types.
    pub(crate) fn of_node(node: &Node, input: &TensorType, weights: &TensorType) -> Result<Self> {
        let &[batch, _, ref field @ ..] = input.shape() else {
            return Err(
                invalid!("the input must be [batch, channels, field..], not {input}").into()
            );
        };
        let omitted_groups = vec![1; usize::from(weights.shape().len() == input.shape().len())];
        let [groups, rows, columns, ref kernel @ ..] =
            [&omitted_groups, weights.shape()].concat()[..]
        else {
            return Err(invalid!("weights {weights} do not fit input {input}").into());
        };
        let is_transposed = node.flag("transpose_and_flip_weights") == Some(true);
        let (in_channels, out_channels) =
            if is_transposed { (rows, columns) } else { (columns, rows) };
        let mut params =
            ConvParams::new(input.dtype(), batch, field, kernel, in_channels, out_channels, groups);
        params.output_type = node.dtype("to")?.unwrap_or(params.output_type);
        params.read_transforms(node)?;
        params.validate()?;
        let weights = TensorType::new(weights.dtype(), params.weights()?.shape())?;
        params.check_operands(input, &weights)?;
        Ok(params)
    }

    /// The 17 lists of the transforms, each under the name of its attribute.
    pub(super) fn lists(&self) -> impl Iterator<Item = (&'static str, Vec<usize>)> + use<> {
        let mut copy = self.clone();
        let flips =
            copy.flips().map(|(name, list)| (name, list.iter().map(|&f| f.into()).collect()));
        copy.amounts().map(|(name, list)| (name, std::mem::take(list))).into_iter().chain(flips)
    }

    fn read_transforms(&mut self, node: &Node) -> Result<()> {
        for (name, list) in self.amounts() {
            let Some(given) = node.ints(name) else { continue };
            require!(given.iter().all(|&n| n >= 0), "{name} {given:?} holds a negative number");
            *list = given.iter().map(|&n| n as usize).collect();
        }
        for (name, list) in self.flips() {
            let Some(given) = node.ints(name) else { continue };
            *list = given.iter().map(|&flag| flag != 0).collect();
        }
        Ok(())
    }

    fn amounts(&mut self) -> [(&'static str, &mut Vec<usize>); 15] {
        let ConvParams {
            input_transform: input,
            kernel_transform: kernel,
            output_transform: output,
            ..
        } = self;
        [
            ("input_truncation_lower", &mut input.truncation_lower),
            ("input_truncation_upper", &mut input.truncation_upper),
            ("input_dilation", &mut input.dilation),
            ("input_padding_lower", &mut input.padding_lower),
            ("input_padding_upper", &mut input.padding_upper),
            ("kernel_truncation_lower", &mut kernel.truncation_lower),
            ("kernel_truncation_upper", &mut kernel.truncation_upper),
            ("kernel_dilation", &mut kernel.dilation),
            ("kernel_padding_lower", &mut kernel.padding_lower),
            ("kernel_padding_upper", &mut kernel.padding_upper),
            ("output_truncation_lower", &mut output.truncation_lower),
            ("output_truncation_upper", &mut output.truncation_upper),
            ("output_stride", &mut output.stride),
            ("output_padding_lower", &mut output.padding_lower),
            ("output_padding_upper", &mut output.padding_upper),
        ]
    }

    fn flips(&mut self) -> [(&'static str, &mut Vec<bool>); 2] {
        [
            ("input_flip", &mut self.input_transform.flip),
            ("kernel_flip", &mut self.kernel_transform.flip),
        ]
    }
}
