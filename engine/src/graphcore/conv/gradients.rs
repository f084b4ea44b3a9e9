//! A convolution's gradients, each of which is another convolution.

use itertools::izip;
use tensorproof_ir::Result;

use super::{ConvParams, OutputTransform, Transform};

impl ConvParams {
    /// The convolution that takes the output's gradient and the transposed, flipped weights, and
    /// gives the input's gradient.
    pub fn input_gradient(&self) -> Result<ConvParams> {
        // A canonical kernel has no padding, and no sums are left over after the last stride.
        let forward = self.canonical()?;
        let ConvParams { input_transform: input, kernel_transform: kernel, .. } = &forward;
        let mut spread = forward.output_transform.undone(input.flip.clone());
        for (dim, &size) in self.kernel.iter().enumerate() {
            let overhang = kernel.size("kernel", dim, size)? as usize - 1;
            spread.padding_lower[dim] += overhang;
            spread.padding_upper[dim] += overhang;
        }
        Ok(ConvParams {
            field: self.output()?.shape()[2..].into(),
            in_channels: self.out_channels,
            out_channels: self.in_channels,
            input_transform: spread,
            kernel_transform: Transform {
                truncation_lower: kernel.truncation_upper.clone(),
                truncation_upper: kernel.truncation_lower.clone(),
                flip: forward.net_flip(),
                ..kernel.clone()
            },
            output_transform: input.undone(),
            ..self.clone()
        })
    }

    /// The convolution that takes the input with its batch and channels swapped, and the output's
    /// gradient as weights `[groups, out_channels, batch, ..]`. It gives the weights' gradient as
    /// `[in_channels, groups * out_channels, kernel..]`.
    pub fn weight_gradient(&self) -> Result<ConvParams> {
        let forward = self.canonical()?;
        let ConvParams { input_transform: input, kernel_transform: kernel, .. } = &forward;
        Ok(ConvParams {
            batch: self.in_channels,
            kernel: self.output()?.shape()[2..].into(),
            in_channels: self.batch,
            input_transform: Transform { flip: forward.net_flip(), ..input.clone() },
            kernel_transform: forward.output_transform.undone(kernel.flip.clone()),
            output_transform: kernel.undone(),
            ..self.clone()
        })
    }

    /// Where just one of the input and the kernel is flipped.
    fn net_flip(&self) -> Vec<bool> {
        izip!(&self.input_transform.flip, &self.kernel_transform.flip).map(|(a, b)| a ^ b).collect()
    }
}

impl Transform {
    /// Takes an array without the flip back to where its elements came from.
    fn undone(&self) -> OutputTransform {
        OutputTransform {
            truncation_lower: self.padding_lower.clone(),
            truncation_upper: self.padding_upper.clone(),
            stride: self.dilation.clone(),
            padding_lower: self.truncation_lower.clone(),
            padding_upper: self.truncation_upper.clone(),
        }
    }
}

impl OutputTransform {
    /// Takes an output back to where its sums came from, and then applies `flip`.
    fn undone(&self, flip: Vec<bool>) -> Transform {
        Transform {
            truncation_lower: self.padding_lower.clone(),
            truncation_upper: self.padding_upper.clone(),
            dilation: self.stride.clone(),
            padding_lower: self.truncation_lower.clone(),
            padding_upper: self.truncation_upper.clone(),
            flip,
        }
    }
}
