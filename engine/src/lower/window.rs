//! The geometry that convolutions and pooling share: kernel, strides, dilations and padding.

use strum::EnumString;
use tensorproof_ir::require;

use super::call::{Call, bounded};
use crate::build::Built;
use crate::program::{Dims, Shape, Size, Window};

#[derive(Clone, Copy, Default, PartialEq, EnumString)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub(super) enum AutoPad {
    #[default]
    #[strum(serialize = "NOTSET", serialize = "")]
    NotSet,
    Valid,
    SameUpper,
    SameLower,
}

impl AutoPad {
    pub(super) fn is_same(self) -> bool {
        matches!(self, AutoPad::SameUpper | AutoPad::SameLower)
    }

    /// Shares out padding between the two ends of an axis.
    pub(super) fn split(self, total: Size) -> [usize; 2] {
        let total = total.max(0).concrete();
        let before = if self == AutoPad::SameUpper { total / 2 } else { total.div_ceil(2) };
        [before, total - before]
    }
}

/// What a node's attributes say of one spatial axis.
pub(super) struct Axis {
    pub input: Size,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub pads: [usize; 2],
}

impl Axis {
    /// The positions from the first tap to the last.
    pub(super) fn span(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// The positions that `steps` windows cover.
    pub(super) fn reach(&self, steps: Size) -> Size {
        (steps - 1) * self.stride + self.span()
    }
}

/// The attribute `name` as `len` sizes of at least `least`, which is also the default.
pub(super) fn sizes(call: &Call, name: &str, len: usize, least: i64) -> Built<Dims> {
    let Some(given) = call.ints(name) else { return Ok(Dims::from_elem(least as usize, len)) };
    require!(given.len() == len, "'{name}' must have {len} entries, not {given:?}");
    given.iter().map(|&size| bounded(name, size, least)).collect()
}

/// The spatial axes of `input`, with their explicit padding. A convolution has `weights`.
pub(super) fn axes(
    call: &Call,
    input: &[Size],
    weights: Option<&[Size]>,
) -> Built<(Vec<Axis>, AutoPad)> {
    require!(input.len() >= 3, "the input must be [N, C, field..], not {input:?}");
    let rank = input.len() - 2;
    let mut kernel = sizes(call, "kernel_shape", rank, 1)?;
    if let Some(weights) = weights {
        require!(weights.len() == input.len(), "weights {weights:?} do not fit input {input:?}");
        require!(
            call.ints("kernel_shape").is_none() || weights[2..] == kernel[..],
            "'kernel_shape' {kernel:?} does not fit weights {weights:?}"
        );
        let positive = |&size: &Size| bounded("kernel_shape", size, 1);
        kernel = weights[2..].iter().map(positive).collect::<Built<Dims>>()?;
    }
    let (strides, dilations) =
        (sizes(call, "strides", rank, 1)?, sizes(call, "dilations", rank, 1)?);
    let pads = sizes(call, "pads", 2 * rank, 0)?;
    let auto_pad: AutoPad = call.choice("auto_pad")?.unwrap_or_default();
    require!(
        auto_pad == AutoPad::NotSet || pads.iter().all(|&pad| pad == 0),
        "'pads' cannot be used with 'auto_pad'"
    );
    let axis = |axis: usize| {
        let (kernel, stride, dilation) = (kernel[axis], strides[axis], dilations[axis]);
        let pads = [pads[axis], pads[rank + axis]];
        let axis = Axis { input: input[2 + axis], kernel, stride, dilation, pads };
        bounded("kernel_shape", axis.span(), 1).map(|_| axis)
    };
    Ok(((0..rank).map(axis).collect::<Built<_>>()?, auto_pad))
}

/// A window sliding over an input.
pub(super) struct Sliding {
    /// With `auto_pad` worked out.
    pub axes: Vec<Axis>,
    pub windows: Vec<Window>,
    /// The result's spatial shape.
    pub field: Shape,
}

impl Sliding {
    pub(super) fn new(call: &Call, input: &[Size], weights: Option<&[Size]>) -> Built<Sliding> {
        let (mut axes, auto_pad) = axes(call, input, weights)?;
        let rounds_up = auto_pad == AutoPad::NotSet && call.is_set("ceil_mode");
        let mut field = Shape::new();
        for axis in &mut axes {
            if auto_pad.is_same() {
                let steps = axis.input.div_ceil(axis.stride);
                axis.pads = auto_pad.split(axis.reach(steps) - axis.input);
                field.push(steps);
                continue;
            }
            let padded = axis.input + axis.pads[0] + axis.pads[1];
            let room = padded - axis.span() + if rounds_up { axis.stride - 1 } else { 0 };
            require!(room >= 0, "a window over {} positions does not fit in {padded}", axis.span());
            let last = room / axis.stride;
            let starts_past_input = || last * axis.stride >= axis.input + axis.pads[0];
            field.push(if rounds_up && starts_past_input() { last } else { last + 1 });
        }
        let window = |axis: &Axis| Window {
            size: axis.kernel,
            stride: axis.stride,
            dilation: axis.dilation,
            before: axis.pads[0] as isize,
            input_dilation: 1,
        };
        Ok(Sliding { windows: axes.iter().map(window).collect(), axes, field })
    }
}
