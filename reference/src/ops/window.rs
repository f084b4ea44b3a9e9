//! The geometry of sliding windows.

use itertools::Itertools;
use tensorproof_ir::{invalid, require};

use crate::Result;
use crate::call::Call;
use crate::shape;

#[derive(Clone, Copy, PartialEq)]
enum AutoPad {
    NotSet,
    SameUpper,
    SameLower,
    Valid,
}

impl AutoPad {
    fn is_same(self) -> bool {
        matches!(self, AutoPad::SameUpper | AutoPad::SameLower)
    }
}

/// How a window moves along one spatial axis.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub(super) input: i128,
    pub(super) output: i128,
    pub(super) kernel: i128,
    pub(super) stride: i128,
    pub(super) dilation: i128,
    pub(super) pad_before: i128,
    pub(super) pad_after: i128,
}

impl Axis {
    fn span(&self) -> i128 {
        (self.kernel - 1) * self.dilation + 1
    }

    /// Shares `total` between the two ends. An odd one goes at the end only for `SAME_UPPER`.
    fn share_padding(&mut self, total: i128, auto_pad: AutoPad) {
        let half = total.div_euclid(2);
        self.pad_before = if auto_pad == AutoPad::SameUpper { half } else { total - half };
        self.pad_after = total - self.pad_before;
    }
}

pub(super) struct Window {
    pub(super) axes: Vec<Axis>,
    /// Whether each input spreads over the outputs, rather than each output gathering inputs.
    pub(super) is_transposed: bool,
}

/// The attributes that all windows share. `kernel` is that of the weights, if there are any.
fn common(call: &Call, input: &[usize], kernel: Option<&[usize]>) -> Result<(Vec<Axis>, AutoPad)> {
    use AutoPad::*;
    let rank = input.len();
    require!(rank > 0, "the input has no spatial axes");
    let stated = call.node.ints("kernel_shape").map(|sizes| shape::sizes("a kernel size", sizes));
    let stated = stated.transpose()?;
    let stated = stated.as_deref();
    let kernel = kernel.or(stated).ok_or_else(|| invalid!("'kernel_shape' is missing"))?;
    require!(stated.unwrap_or(kernel) == kernel, "'kernel_shape' is not that of the weights");
    let is_kernel = kernel.len() == rank && !kernel.contains(&0);
    require!(is_kernel, "{kernel:?} is no kernel for {rank} spatial axes");
    let strides = call.per_axis("strides", rank, 1)?;
    let dilations = call.per_axis("dilations", rank, 1)?;
    let pads = call.per_axis("pads", 2 * rank, 0)?;
    let options = [
        ("NOTSET", NotSet),
        ("SAME_UPPER", SameUpper),
        ("SAME_LOWER", SameLower),
        ("VALID", Valid),
        ("", NotSet),
    ];
    let auto_pad = call.choice("auto_pad", &options)?;
    let has_pads = pads.iter().any(|&pad| pad != 0);
    require!(auto_pad == NotSet || !has_pads, "'pads' and 'auto_pad' exclude each other");
    let axis = |i: usize| Axis {
        input: input[i] as i128,
        output: 0,
        kernel: kernel[i] as i128,
        stride: strides[i],
        dilation: dilations[i],
        pad_before: pads[i],
        pad_after: pads[rank + i],
    };
    Ok(((0..rank).map(axis).collect(), auto_pad))
}

impl Window {
    /// The window of a convolution or a pool.
    pub(super) fn forward(
        call: &Call,
        input: &[usize],
        kernel: Option<&[usize]>,
    ) -> Result<Window> {
        let (mut axes, auto_pad) = common(call, input, kernel)?;
        let ceils = call.flag("ceil_mode", false) && auto_pad == AutoPad::NotSet;
        for axis in &mut axes {
            if auto_pad.is_same() {
                axis.output = (axis.input + axis.stride - 1) / axis.stride;
                let total = (axis.output - 1) * axis.stride + axis.span() - axis.input;
                // Shared out as the text says, a negative total would crop the start.
                let crops = total < if auto_pad == AutoPad::SameUpper { -1 } else { 0 };
                if crops && axis.output > 0 && !call.math.rules.profile.clamps_padding {
                    call.open_shape("'auto_pad' asks for a negative padding")?;
                }
                axis.share_padding(total.max(0), auto_pad);
                continue;
            }
            let room = axis.input + axis.pad_before + axis.pad_after - axis.span();
            axis.output =
                (room + if ceils { axis.stride - 1 } else { 0 }).div_euclid(axis.stride) + 1;
            require!(axis.output >= 0, "the kernel is larger than the padded input");
            if room < 0 {
                call.open_shape("the kernel is larger than the padded input")?;
            }
            let last_start = (axis.output - 1) * axis.stride - axis.pad_before;
            if ceils && axis.output > 0 && last_start >= axis.input {
                if call.opset < 22 {
                    call.open_shape("a window starts in the end padding, before opset 22")?;
                }
                axis.output -= 1;
            }
        }
        Ok(Window { axes, is_transposed: false })
    }

    /// The window of ConvTranspose or MaxUnpool, and whether ONNX leaves its placement open.
    pub(super) fn transposed(
        call: &Call,
        input: &[usize],
        kernel: Option<&[usize]>,
    ) -> Result<(Window, bool)> {
        let (mut axes, auto_pad) = common(call, input, kernel)?;
        let extras = call.per_axis("output_padding", axes.len(), 0)?;
        let stated = call.per_axis("output_shape", axes.len(), 0)?;
        let is_stated = call.node.ints("output_shape").is_some();
        let mut is_open = false;
        for ((axis, extra), stated) in axes.iter_mut().zip(extras).zip(stated) {
            let fits = extra < axis.stride.max(axis.dilation);
            require!(fits, "'output_padding' must be below the stride or the dilation");
            let full = axis.stride * (axis.input - 1) + extra + axis.span();
            if !is_stated && !auto_pad.is_same() {
                axis.output = full - axis.pad_before - axis.pad_after;
                require!(axis.output >= 0, "the padding is larger than the output");
                continue;
            }
            axis.output = if is_stated { stated } else { axis.input * axis.stride };
            let total = full - axis.output;
            if !is_stated && (extra > 0 || total < 0) {
                call.open_shape("'auto_pad' meets 'output_padding' or a stride beyond the kernel")?;
            }
            // The first version's text puts an odd pad at the other end.
            is_open |= total < 0 || (call.opset < 11 && total % 2 == 1);
            axis.share_padding(total.max(0), auto_pad);
        }
        Ok((Window { axes, is_transposed: true }, is_open))
    }

    pub(super) fn output_shape(&self) -> Result<Vec<usize>> {
        self.axes.iter().map(|axis| shape::size("an output size", axis.output)).collect()
    }

    pub(super) fn kernel_shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.kernel as usize).collect()
    }

    /// For each kernel element at output `index`, the spatial position that it reads, if any.
    pub(super) fn taps(&self, index: &[usize]) -> Vec<Option<usize>> {
        self.axes.iter().zip(index).fold(vec![Some(0)], |outer, (axis, &i)| {
            let along = (0..axis.kernel).map(|k| self.source(axis, i as i128, k));
            let inside = along.map(|at| at.filter(|at| (0..axis.input).contains(at))).collect_vec();
            let mut taps = Vec::with_capacity(outer.len() * inside.len());
            for outer in outer {
                taps.extend(
                    inside.iter().map(|&at| Some(outer? * axis.input as usize + at? as usize)),
                );
            }
            taps
        })
    }

    fn source(&self, axis: &Axis, output: i128, k: i128) -> Option<i128> {
        if !self.is_transposed {
            return Some(output * axis.stride + k * axis.dilation - axis.pad_before);
        }
        let scaled = output + axis.pad_before - k * axis.dilation;
        (scaled % axis.stride == 0).then(|| scaled / axis.stride)
    }

    /// How many taps at output `index` lie in the input or its padding, and not beyond.
    pub(super) fn padded_count(&self, index: &[usize]) -> usize {
        let count = |(axis, &i): (&Axis, &usize)| {
            let is_inside =
                |k: &i128| self.source(axis, i as i128, *k) < Some(axis.input + axis.pad_after);
            (0..axis.kernel).filter(is_inside).count()
        };
        self.axes.iter().zip(index).map(count).product()
    }
}
