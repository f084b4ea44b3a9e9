//! The parameters as the attributes of a `GeneralConv` node.

use tensorproof_ir::{Node, Result, TensorType, invalid, require};

use super::ConvParams;

impl ConvParams {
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
    pub(crate) fn lists(&self) -> impl Iterator<Item = (&'static str, Vec<usize>)> + use<> {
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
