//! Padding and cropping.

use itertools::Itertools;
use tensorproof_ir::require;

use super::movement::remap;
use crate::call::Call;
use crate::value::Value;
use crate::{Result, shape};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Constant,
    Reflect,
    Edge,
    Wrap,
}

/// The pads of an axis of `size`. A negative one crops.
struct Axis {
    size: i128,
    before: i128,
    after: i128,
}

impl Axis {
    /// The size after cropping.
    fn kept(&self) -> i128 {
        self.size + self.before.min(0) + self.after.min(0)
    }

    fn widest_pad(&self) -> i128 {
        self.before.max(self.after).max(0)
    }

    /// The text does not say that cropping comes first, or how far a reflection may go.
    fn is_open(&self, mode: Mode) -> bool {
        let (kept, widest) = (self.kept(), self.widest_pad());
        match mode {
            _ if kept < 0 => true,
            Mode::Wrap => widest > 0 && kept < self.size,
            Mode::Reflect => widest > 0 && widest >= kept,
            Mode::Constant | Mode::Edge => false,
        }
    }

    /// The element of the input that lands at `index`, unless the constant does.
    fn source(&self, mode: Mode, index: usize) -> Option<usize> {
        let (size, at) = (self.kept(), index as i128 - self.before.max(0));
        let among_kept = match mode {
            Mode::Constant => (0..size).contains(&at).then_some(at)?,
            Mode::Edge => at.clamp(0, size - 1),
            Mode::Wrap => at.rem_euclid(size),
            Mode::Reflect => {
                let period = 2 * size - 2;
                let phase = at.rem_euclid(period.max(1));
                phase.min(period - phase)
            }
        };
        Some((among_kept - self.before.min(0)) as usize)
    }
}

pub(super) fn pad(call: &Call) -> Result<Value> {
    use Mode::*;
    let (x, pads) = (call.input(0)?, call.required_list("pads", 1)?);
    let modes = [("constant", Constant), ("reflect", Reflect), ("edge", Edge), ("wrap", Wrap)];
    let mode = call.choice("mode", &modes)?;
    let padded = shape::axes_or_all(call.list("axes", 3)?.as_deref(), x.rank())?;
    require!(pads.len() == 2 * padded.len(), "'pads' must have {} entries", 2 * padded.len());
    let fill = match (call.optional(2), call.node.float("value")) {
        (Some(fill), _) => fill.reshape(&[])?,
        (None, Some(value)) => {
            call.result(x.dtype(), &[], vec![call.math.on_floats(|m| m.constant(value))])?
        }
        (None, None) => Value::zero(x.dtype())?,
    };

    let unpadded = |&size: &usize| Axis { size: size as i128, before: 0, after: 0 };
    let mut axes = x.shape().iter().map(unpadded).collect_vec();
    let mut shape = x.shape().to_vec();
    for (i, &along) in padded.iter().enumerate() {
        let axis = &mut axes[along];
        (axis.before, axis.after) = (pads[i].into(), pads[padded.len() + i].into());
        let has_source = mode == Constant || axis.kept() > 0 || axis.widest_pad() == 0;
        require!(has_source, "axis {along} has nothing to pad with");
        shape[along] = shape::size("a padded size", axis.size + axis.before + axis.after)?;
    }
    let y = remap(call, x, Some(&fill), &shape, |along, i| axes[along].source(mode, i))?;
    call.open_if(axes.iter().any(|axis| axis.is_open(mode)), y)
}

pub(super) fn center_crop_pad(call: &Call) -> Result<Value> {
    let (x, sizes) = (call.input(0)?, call.sizes("shape", 1)?);
    let axes = shape::axes_or_all(call.node.ints("axes"), x.rank())?;
    require!(sizes.len() == axes.len(), "'shape' must have {} entries", axes.len());
    let mut shape = x.shape().to_vec();
    axes.into_iter().zip(sizes).for_each(|(axis, size)| shape[axis] = size);
    remap(call, x, Some(&Value::zero(x.dtype())?), &shape, |axis, i| {
        let (from, to) = (x.shape()[axis], shape[axis]);
        let (cropped, padded) = (from.saturating_sub(to) / 2, to.saturating_sub(from) / 2);
        (i + cropped).checked_sub(padded).filter(|&at| at < from)
    })
}
