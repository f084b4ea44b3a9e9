//! The size of each resized axis, and where in the input each element of the result lies.

use itertools::Itertools;
use tensorproof_ir::{DType, Op, invalid, require};

use crate::call::Call;
use crate::number::{Int, Interval, Math, Scalar};
use crate::value::Value;
use crate::{Result, shape};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transform {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    HalfPixelForNearest,
    CropAndResize,
}

impl Transform {
    pub(super) fn of(call: &Call) -> Result<Transform> {
        use Transform::*;
        let options = [
            ("half_pixel", HalfPixel),
            ("half_pixel_symmetric", HalfPixelSymmetric),
            ("pytorch_half_pixel", PytorchHalfPixel),
            ("align_corners", AlignCorners),
            ("asymmetric", Asymmetric),
            ("tf_half_pixel_for_nn", HalfPixelForNearest),
            ("tf_crop_and_resize", CropAndResize),
        ];
        if is_early(call) {
            return Ok(Asymmetric);
        }
        call.choice("coordinate_transformation_mode", &options)
    }
}

/// Whether this is Upsample or the first Resize, which have no choice of coordinates.
pub(super) fn is_early(call: &Call) -> bool {
    call.node.op == Op::Upsample || call.opset < 11
}

/// A scale, kept as a quotient so that one which comes from two sizes is exact.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    to: f64,
    from: f64,
}

impl Scale {
    pub(super) fn value(self) -> f64 {
        self.to / self.from
    }

    /// The quotient as a runtime has it, which is rounded unless it is a power of two.
    fn computed(self, m: &Math) -> Scalar {
        m.div(self.to.into(), self.from.into())
    }
}

/// How one axis is resized.
pub(super) struct Axis {
    pub(super) axis: usize,
    pub(super) input: usize,
    pub(super) output: usize,
    pub(super) scale: Scale,
    /// The start and the end of the region of interest.
    region: (f64, f64),
}

impl Axis {
    /// The coordinate in the input of the output's element `index`.
    pub(super) fn source(&self, m: &Math, transform: Transform, index: usize) -> Interval {
        let [x, input, output, half, one] =
            [index as f64, self.input as f64, self.output as f64, 0.5, 1.0].map(Scalar::from);
        let (start, end) = (m.constant(self.region.0), m.constant(self.region.1));
        let unscaled = |x| match m.rules.concrete {
            true => m.div(m.mul(x, self.scale.from.into()), self.scale.to.into()),
            false => m.div(x, self.scale.computed(m)),
        };
        let half_pixel = || m.sub(unscaled(m.add(x, half)), half);
        let (last, steps) = (m.sub(input, one).settled(), m.sub(output, one));
        let source = match transform {
            Transform::PytorchHalfPixel | Transform::AlignCorners if self.output == 1 => m.zero(),
            Transform::HalfPixel | Transform::PytorchHalfPixel => half_pixel(),
            Transform::HalfPixelSymmetric => {
                m.add(m.mul(half, m.sub(input, unscaled(output))), half_pixel())
            }
            Transform::AlignCorners => m.div(m.mul(x, last), steps),
            Transform::Asymmetric => unscaled(x),
            Transform::HalfPixelForNearest => unscaled(m.add(x, half)),
            Transform::CropAndResize if self.output == 1 => {
                m.mul(m.mul(half, m.add(start, end)), last)
            }
            Transform::CropAndResize => {
                m.add(m.mul(start, last), m.div(m.mul(m.mul(x, m.sub(end, start)), last), steps))
            }
        };
        // The text defines the scale by the two sizes, so an axis that keeps its size may be copied.
        if self.keeps_size() { m.either(source, x) } else { source }.bounds()
    }

    fn keeps_size(&self) -> bool {
        self.input == self.output && self.region == (0.0, 1.0)
    }

    /// Whether each element is its own source.
    pub(super) fn is_unchanged(&self, transform: Transform) -> bool {
        let is_shifted = transform == Transform::HalfPixelForNearest;
        self.keeps_size() && self.scale.to == self.scale.from && !is_shifted
    }

    /// The coordinate of the input's last element.
    pub(super) fn last(&self) -> f64 {
        self.input as f64 - 1.0
    }

    pub(super) fn is_outside(&self, x: Interval) -> Scalar {
        Int::truth(x.lo < 0.0 || x.hi > self.last(), x.hi >= 0.0 && x.lo <= self.last()).into()
    }

    /// The element at a whole `coordinate`, or else the nearest.
    pub(super) fn clamp(&self, coordinate: f64) -> usize {
        (coordinate as usize).min(self.input - 1)
    }
}

pub(super) fn resized_axes(call: &Call, transform: Transform) -> Result<Vec<Axis>> {
    let shape = call.input(0)?.shape();
    let axes = shape::axes_or_all(call.node.ints("axes"), shape.len())?;
    // An empty `roi`, `scales` or `sizes` stands for none, unless there are no axes to resize.
    let given = |index| {
        call.optional(index).filter(|value| value.count() > 0 || (axes.is_empty() && index < 3))
    };
    let scales = match call.node.floats("scales") {
        Some(scales) => Some(scales.iter().map(|&scale| scale.into()).collect()),
        None => given(if is_early(call) { 1 } else { 2 }).map(Value::floats).transpose()?,
    };
    let regions = match given(1).filter(|_| transform == Transform::CropAndResize) {
        Some(roi) => roi.floats()?,
        None if transform == Transform::CropAndResize => return Err(invalid!("'roi' is missing")),
        None => [vec![0.0; axes.len()], vec![1.0; axes.len()]].concat(),
    };
    require!(regions.len() == 2 * axes.len(), "'roi' must have {} entries", 2 * axes.len());
    require!(regions.iter().all(|end| end.abs() < 1e9), "'roi' is far outside the input");
    let inputs = axes.iter().map(|&axis| shape[axis]).collect_vec();
    let targets = match (scales, given(3)) {
        (Some(scales), None) => from_scales(call, &inputs, &scales, &regions)?,
        (None, Some(sizes)) => {
            from_sizes(call, &inputs, &shape::sizes("a size", &sizes.integers()?)?)?
        }
        _ => return Err(invalid!("exactly one of 'scales' and 'sizes' must be given")),
    };
    let axis = |(i, (output, scale)): (usize, _)| Axis {
        axis: axes[i],
        input: inputs[i],
        output,
        scale,
        region: (regions[i], regions[axes.len() + i]),
    };
    Ok(targets.into_iter().enumerate().map(axis).collect())
}

/// An output size, and its scale.
type Target = (usize, Scale);

fn from_scales(
    call: &Call,
    inputs: &[usize],
    scales: &[f64],
    regions: &[f64],
) -> Result<Vec<Target>> {
    require!(scales.len() == inputs.len(), "'scales' must have {} entries", inputs.len());
    let least = if call.node.op == Op::Upsample { 1.0 } else { f64::MIN_POSITIVE };
    let fits = |scale| (least..f64::INFINITY).contains(scale);
    require!(scales.iter().all(fits), "the scales {scales:?} are out of range");
    let target = |(i, (&input, &scale)): (usize, (&usize, &f64))| {
        let (size, extent) = (input as f64 * scale, regions[inputs.len() + i] - regions[i]);
        let readings = [size, (size as f32).into(), size * extent];
        if !readings.map(f64::floor).iter().all_equal() {
            call.open_shape("a scaled size depends on rounding or on 'roi'")?;
        }
        Ok((size as usize, Scale { to: scale, from: 1.0 }))
    };
    inputs.iter().zip(scales).enumerate().map(target).collect()
}

fn from_sizes(call: &Call, inputs: &[usize], sizes: &[usize]) -> Result<Vec<Target>> {
    require!(sizes.len() == inputs.len(), "'sizes' must have {} entries", inputs.len());
    let scale = |(&to, &from): (&usize, &usize)| Scale { to: to as f64, from: from as f64 };
    let scales = sizes.iter().zip(inputs).map(scale);
    let by_value = |a: &Scale, b: &Scale| a.value().total_cmp(&b.value());
    let options = [
        ("stretch", None),
        ("not_larger", scales.clone().min_by(by_value)),
        ("not_smaller", scales.clone().max_by(by_value)),
    ];
    let Some(scale) = call.choice("keep_aspect_ratio_policy", &options)? else {
        return Ok(sizes.iter().copied().zip(scales).collect());
    };
    require!(!inputs.contains(&0), "an empty input has no aspect ratio");
    let target = |&input: &usize| {
        let m = call.math.of(DType::F32);
        let size = m.mul(scale.computed(&m), (input as f64).into());
        if size.bounds().map(f64::round).only().is_none() {
            call.open_shape("a scaled size depends on rounding")?;
        }
        Ok(((scale.to * input as f64 / scale.from).round() as usize, scale))
    };
    inputs.iter().map(target).collect()
}
