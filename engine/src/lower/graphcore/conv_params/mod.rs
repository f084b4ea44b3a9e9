//! The parameters of PopLibs' general convolution: their rules, their canonical form, and their
//! spelling as a node.

mod attributes;
mod canonical;
mod options;
mod transforms;

use tensorproof_ir::limits::MAX_ELEMENTS;
use tensorproof_ir::{DType, Error, Result, TensorType, invalid, require};

pub use self::options::{ConvOptions, MultiConvOptions, PlanType};
pub use self::transforms::{OutputTransform, Transform};

/// A grouped cross-correlation in any number of spatial dimensions, with a transform on each of
/// its input, kernel and output.
///
/// The input is `[batch, groups * in_channels, field..]`, the weights are
/// `[groups, out_channels, in_channels, kernel..]` and the output is
/// `[batch, groups * out_channels, ..]`. Any size may be zero.
///
/// ```
/// use tensorproof_engine::graphcore::conv::ConvParams;
/// use tensorproof_ir::DType;
///
/// let mut params = ConvParams::new(DType::F16, 4, [8, 8], [3, 3], 16, 32, 1);
/// params.input_transform.padding_lower = vec![1, 1];
/// params.output_transform.stride = vec![2, 2];
/// assert_eq!(params.output()?.shape(), [4, 32, 4, 4]);
/// # Ok::<(), tensorproof_ir::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvParams {
    /// The type of the input and the weights. With float8, each may be in any of the formats.
    pub input_type: DType,
    /// The type of the output.
    pub output_type: DType,
    /// The number of images.
    pub batch: usize,
    /// The input's spatial shape.
    pub field: Vec<usize>,
    /// The weights' spatial shape.
    pub kernel: Vec<usize>,
    /// The input channels of each group.
    pub in_channels: usize,
    /// The output channels of each group.
    pub out_channels: usize,
    /// The number of independent convolutions that share the tensors.
    pub groups: usize,
    /// What is done to the input first.
    pub input_transform: Transform,
    /// What is done to the weights first.
    pub kernel_transform: Transform,
    /// What is done to the sums afterwards.
    pub output_transform: OutputTransform,
}

impl ConvParams {
    /// A convolution without transforms. Its output has the type `dtype`, or `f16` for float8.
    /// Nothing is checked until [`validate`](Self::validate).
    pub fn new(
        dtype: DType,
        batch: usize,
        field: impl Into<Vec<usize>>,
        kernel: impl Into<Vec<usize>>,
        in_channels: usize,
        out_channels: usize,
        groups: usize,
    ) -> ConvParams {
        let field = field.into();
        ConvParams {
            input_type: dtype,
            output_type: if dtype.is_float8() { DType::F16 } else { dtype },
            batch,
            kernel: kernel.into(),
            in_channels,
            out_channels,
            groups,
            input_transform: Transform::identity(field.len()),
            kernel_transform: Transform::identity(field.len()),
            output_transform: OutputTransform::identity(field.len()),
            field,
        }
    }

    /// Reports the first rule that is broken, in the order in which PopLibs checks them.
    pub fn validate(&self) -> Result<()> {
        self.output().and(self.input()).and(self.weights()).map(drop)
    }

    /// The type and shape of the input.
    pub fn input(&self) -> Result<TensorType> {
        self.images(self.input_type, self.in_channels, &self.field)
    }

    /// The type and shape of the weights.
    pub fn weights(&self) -> Result<TensorType> {
        let channels = [self.groups, self.out_channels, self.in_channels];
        TensorType::new(self.input_type, [&channels[..], &self.kernel].concat())
    }

    /// The type and shape of the output, if the parameters are valid.
    pub fn output(&self) -> Result<TensorType> {
        self.check_lists()?;
        let sizes = (0..self.field.len()).map(|dim| self.sizes(dim)).collect::<Result<Vec<_>>>()?;
        self.check_types()?;
        let mut field = Vec::new();
        for [input, output] in sizes {
            Error::check_limit("a transformed input's size", input, MAX_ELEMENTS)?;
            field.push(output.try_into().unwrap_or(usize::MAX));
        }
        self.images(self.output_type, self.out_channels, &field)
    }

    /// The convolution without transforms of ONNX's operands: `[batch, channels, field..]` and
    /// `[filters, channels / groups, kernel..]`.
    pub(crate) fn grouped(input: &TensorType, weights: &TensorType) -> Result<ConvParams> {
        let misfit = || invalid!("weights {weights} do not fit input {input}");
        let (&[batch, channels, ref field @ ..], &[filters, depth, ref kernel @ ..]) =
            (input.shape(), weights.shape())
        else {
            return Err(misfit().into());
        };
        let groups = channels.checked_div(depth).filter(|&groups| groups > 0).ok_or_else(misfit)?;
        require!(!field.is_empty() && filters % groups == 0, "{}", misfit().reason);
        let params =
            ConvParams::new(input.dtype(), batch, field, kernel, depth, filters / groups, groups);
        params
            .check_operands(input, &TensorType::new(weights.dtype(), params.weights()?.shape())?)?;
        Ok(params)
    }

    /// Refuses operands other than those described.
    pub(crate) fn check_operands(&self, input: &TensorType, weights: &TensorType) -> Result<()> {
        let expected = [("input", self.input()?, input), ("weights", self.weights()?, weights)];
        for (name, expected, actual) in expected {
            let (dtype, shape) = (expected.dtype(), expected.shape());
            let may_omit_groups = name == "weights" && self.groups == 1;
            require!(
                (actual.dtype() == dtype || actual.dtype().is_float8() && dtype.is_float8())
                    && (actual.shape() == shape
                        || may_omit_groups && *actual.shape() == shape[1..]),
                "the {name} must be {expected}, not {actual}"
            );
        }
        Ok(())
    }

    fn images(&self, dtype: DType, channels: usize, field: &[usize]) -> Result<TensorType> {
        TensorType::new(
            dtype,
            [&[self.batch, self.groups.saturating_mul(channels)], field].concat(),
        )
    }

    fn check_lists(&self) -> Result<()> {
        let ConvParams { field, kernel, .. } = self;
        let rank = field.len();
        require!(kernel.len() == rank, "kernel {kernel:?} and field {field:?} differ in rank");
        for (name, steps) in [
            ("stride", &self.output_transform.stride),
            ("input dilation", &self.input_transform.dilation),
            ("kernel dilation", &self.kernel_transform.dilation),
        ] {
            require!(!steps.contains(&0), "the {name} {steps:?} holds a 0");
        }
        for (name, list) in self.lists() {
            require!(list.len() == rank, "{name} {list:?} must have {rank} entries");
        }
        Ok(())
    }

    /// The sizes of the transformed input and of the output in one dimension.
    fn sizes(&self, dim: usize) -> Result<[u128; 2]> {
        let input = self.input_transform.size("input", dim, self.field[dim])?;
        let kernel = self.kernel_transform.size("kernel", dim, self.kernel[dim])?;
        require!(kernel > 0, "the transformed kernel is empty in dimension {dim}");
        require!(
            kernel <= input,
            "the transformed kernel ({kernel}) is larger than the transformed input ({input}) \
             in dimension {dim}"
        );
        Ok([input, self.output_transform.size(dim, input - kernel + 1)?])
    }

    fn check_types(&self) -> Result<()> {
        use DType::{BF16, F16, F32, F64};
        let (input, output) = (self.input_type, self.output_type);
        let outputs: &[DType] = match input {
            F16 | BF16 | F32 => &[F16, BF16, F32],
            F64 => &[F64],
            _ if input.is_float8() => &[F16, F32],
            _ => &[],
        };
        require!(!outputs.is_empty(), "the input of a convolution cannot be {input}");
        require!(outputs.contains(&output), "a convolution of {input} cannot give {output}");
        Ok(())
    }
}
