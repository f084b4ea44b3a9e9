//! The general convolution, and several ordinary ones in a node.

use tensorproof_ir::{Node, Result, TensorType, invalid, require};

use super::conv_params::{ConvParams, MultiConvOptions, Transform};
use super::float8::scale_sums;
use crate::build::{Border, Builder, Built, spliced, wide};
use crate::lower::call::Call;
use crate::lower::convolution::add_bias;
use crate::lower::window::Sliding;
use crate::program::{Size, Value, to_shape};

pub(in crate::lower) fn general(b: &mut Builder, call: &Call) -> Built {
    let [x, mut weights] = call.required();
    let params = ConvParams::of_node(call, &b.concrete_type(x)?, &b.concrete_type(weights)?)?;
    let dtype = params.input_type;
    require!(
        call.optional(2).is_none() || dtype.is_float8(),
        "only float8 has a scale, not {dtype}"
    );
    if b.rank(weights) == b.rank(x) {
        weights = b.unsqueeze(weights, 0)?;
    }
    if call.is_set("transpose_and_flip_weights") {
        weights = b.swap_axes(weights, 1, 2)?;
        for axis in 3..b.rank(weights) {
            weights = b.flip(weights, axis)?;
        }
    }
    let weights = b.flatten(weights, 0..2)?;
    let sums = convolve(b, &params, x, weights)?;
    let scaled = scale_sums(b, call, sums)?;
    b.cast(scaled, params.output_type)
}

pub(in crate::lower) fn multi(b: &mut Builder, call: &Call) -> Built<Vec<Value>> {
    let count = call.positive("numConvs", None)?;
    require!(
        (3 * count - 1..=3 * count).contains(&call.inputs.len()) && call.outputs.len() == count,
        "{count} convolutions each need data, weights, a bias or a gap, and an output"
    );
    let mut lists = Lists { node: call, dims: 0 };
    let mut all = Vec::new();
    for first in (0..count).map(|index| 3 * index) {
        let [x, weights] = [first, first + 1].map(|position| b.concrete_type(call.input(position)));
        all.push(lists.next(&x?, &weights?)?);
    }
    lists.finish()?;
    // They only say how threads are shared, which in a graph is the plan's business.
    MultiConvOptions::of_node(call)?;

    let mut outputs = Vec::new();
    for (index, params) in all.iter().enumerate() {
        let (dtype, bias) = (params.output_type, call.optional(3 * index + 2));
        require!(bias.is_none_or(|bias| b.dtype(bias) == dtype), "bias {index} must be {dtype}");
        let sums = convolve(b, params, call.input(3 * index), call.input(3 * index + 1))?;
        let biased = add_bias(b, sums, bias)?;
        outputs.push(b.cast(biased, dtype)?);
    }
    Ok(outputs)
}

/// What an ONNX `Conv` node computes from operands of these types, before its bias is added.
pub(crate) fn params_of_conv(
    node: &Node,
    opset: u32,
    [x, w]: [&TensorType; 2],
) -> Built<ConvParams> {
    let mut params = ConvParams::grouped(x, w)?;
    let sliding = Sliding::new(
        &Call { node, opset, inputs: &[] },
        &to_shape(x.shape()),
        Some(&to_shape(w.shape())),
    )?;
    for (dim, axis) in sliding.axes.iter().enumerate() {
        let input = &mut params.input_transform;
        [input.padding_lower[dim], input.padding_upper[dim]] = axis.pads;
        params.kernel_transform.dilation[dim] = axis.dilation;
        params.output_transform.stride[dim] = axis.stride;
    }
    Ok(params)
}

/// Hands out the attributes of `MultiConv`, which hold each convolution's entries in turn.
struct Lists<'a> {
    node: &'a Node,
    /// The spatial dimensions of the convolutions so far.
    dims: usize,
}

impl Lists<'_> {
    /// Each attribute, the entries that it has for each dimension, and its least and default value.
    const ALL: [(&'static str, usize, i64); 5] = [
        ("strides", 1, 1),
        ("dilations", 1, 1),
        ("inDilations", 1, 1),
        ("pads", 2, 0),
        ("outPads", 2, 0),
    ];

    fn next(&mut self, x: &TensorType, weights: &TensorType) -> Result<ConvParams> {
        let mut params = ConvParams::grouped(x, weights)?;
        let rank = params.field.len();
        let entries = |(name, each, least): (&str, usize, i64)| {
            let Some(all) = self.given(name) else { return Ok(vec![least as usize; each * rank]) };
            let own = all.get(each * self.dims..each * (self.dims + rank));
            let own = own.filter(|own| own.iter().all(|&entry| entry >= least));
            let own =
                own.ok_or_else(|| invalid!("'{name}' {all:?} does not fit the convolutions"))?;
            Result::<_>::Ok(own.iter().map(|&entry| entry as usize).collect())
        };
        let [strides, dilations, input_dilations, pads, output_pads] = Self::ALL.map(entries);
        let ends = |pads: Vec<usize>| (pads[..rank].to_vec(), pads[rank..].to_vec());
        let ConvParams { input_transform: input, output_transform: output, .. } = &mut params;
        (output.stride, input.dilation) = (strides?, input_dilations?);
        (input.padding_lower, input.padding_upper) = ends(pads?);
        (output.padding_lower, output.padding_upper) = ends(output_pads?);
        params.kernel_transform.dilation = dilations?;
        self.dims += rank;
        Ok(params)
    }

    fn finish(self) -> Result<()> {
        for (name, each, _) in Self::ALL {
            let expected = each * self.dims;
            let fits = self.given(name).is_none_or(|all| all.len() == expected);
            require!(fits, "'{name}' must have {expected} entries");
        }
        Ok(())
    }

    /// PopART writes an empty list for the default.
    fn given(&self, name: &str) -> Option<&[i64]> {
        self.node.ints(name).filter(|all| !all.is_empty())
    }
}

/// The unrounded result, for `weights` of the shape `[groups * out_channels, in_channels, ..]`.
/// Truncations and flips are views, and all other transforms are window arithmetic.
fn convolve(b: &mut Builder, params: &ConvParams, x: Value, weights: Value) -> Built {
    let (output, params) = (params.output()?, params.canonical()?);
    if params.is_all_zero() {
        return b.full(wide(params.input_type), &to_shape(output.shape()), 0.0);
    }
    let mut x = truncate_and_flip(b, x, &params.input_transform)?;
    let mut weights = truncate_and_flip(b, weights, &params.kernel_transform)?;
    if params.field.is_empty() {
        (x, weights) = (b.unsqueeze(x, 2)?, b.unsqueeze(weights, 2)?);
    }
    let (convolution, field) = params.core()?;
    let sums = b.conv(x, weights, convolution, &to_shape(&field))?;
    let shape = spliced(b.shape(sums), output.shape().len()..b.rank(sums), &[]);
    let sums = b.reshape(sums, &shape)?;

    let transform = &params.output_transform;
    let pads = transform.padding_lower.iter().zip(&transform.padding_upper);
    let pads = pads.map(|(&lower, &upper)| [lower, upper].map(Size::from));
    let zero = b.scalar(b.dtype(sums), 0.0)?;
    b.pad(
        sums,
        &[[Size::ZERO; 2]; 2].into_iter().chain(pads).collect::<Vec<_>>(),
        Border::Constant(zero),
    )
}

fn truncate_and_flip(b: &mut Builder, mut x: Value, transform: &Transform) -> Built {
    for (dim, &is_flipped) in transform.flip.iter().enumerate() {
        let end = b.shape(x)[2 + dim] - transform.truncation_upper[dim];
        x = b.slice(x, 2 + dim, transform.truncation_lower[dim].into()..end)?;
        if is_flipped {
            x = b.flip(x, 2 + dim)?;
        }
    }
    Ok(x)
}
