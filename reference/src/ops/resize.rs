//! Resize and Upsample, one axis at a time.

use itertools::Itertools;
use tensorproof_ir::{DType, Op, invalid, require};

use crate::Result;
use crate::budget::STEPS_PER_ELEMENT;
use crate::call::Call;
use crate::codec::integer_range;
use crate::number::{Int, Interval, Math, Row, Scalar};
use crate::shape::{self, Lanes};
use crate::value::Value;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

/// The weight of an element, by its distance from the point that is sampled.
#[derive(Clone, Copy)]
pub(super) enum Kernel {
    Linear,
    /// Keys's, with its coefficient.
    Cubic(f64),
}

impl Kernel {
    pub(super) fn at(self, d: f64) -> f64 {
        match self {
            Kernel::Cubic(a) if d <= 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            Kernel::Cubic(a) if d < 2.0 => a * (((d - 5.0) * d + 8.0) * d - 4.0),
            _ => (1.0 - d).max(0.0),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Transform {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    HalfPixelForNearest,
    CropAndResize,
}

/// How one axis is resized.
struct Axis {
    axis: usize,
    input: usize,
    output: usize,
    /// The scale, as a quotient.
    scale: (f64, f64),
    /// The start and the end of the region of interest.
    region: (f64, f64),
}

/// Whether this is Upsample or the first Resize, which have no choice of coordinates.
fn is_early(call: &Call) -> bool {
    call.node.op == Op::Upsample || call.opset < 11
}

pub(super) fn resize(call: &Call) -> Result<Value> {
    use Transform::*;
    let mode = call.choice(
        "mode",
        &[("nearest", Mode::Nearest), ("linear", Mode::Linear), ("cubic", Mode::Cubic)],
    )?;
    let transforms = [
        ("half_pixel", HalfPixel),
        ("half_pixel_symmetric", HalfPixelSymmetric),
        ("pytorch_half_pixel", PytorchHalfPixel),
        ("align_corners", AlignCorners),
        ("asymmetric", Asymmetric),
        ("tf_half_pixel_for_nn", HalfPixelForNearest),
        ("tf_crop_and_resize", CropAndResize),
    ];
    let transform = if is_early(call) {
        Asymmetric
    } else {
        call.choice("coordinate_transformation_mode", &transforms)?
    };
    let axes = resized_axes(call, transform)?;
    let (x, m) = (call.input(0)?, &call.math);
    require!(mode == Mode::Nearest || m.dtype != DType::Bool, "bool cannot be interpolated");
    let has_unbounded = mode != Mode::Nearest && x.iter().any(|x| !x.bounds().is_finite());
    let float = if m.is_float() { *m } else { m.of(DType::F32) };
    let mut y = match mode {
        Mode::Nearest => x.clone(),
        _ => call.zip(float.dtype, &[call.read(x)], &|x| float.store(x[0]))?,
    };
    // Coordinates are worked out in `f32` at best, whatever the type of the data.
    let geometry = m.of(DType::F32);
    let mut outside = Vec::new();
    for axis in axes.iter().sorted_by_key(|axis| axis.output > axis.input) {
        let mut shape = y.shape().to_vec();
        shape[axis.axis] = axis.output;
        call.budget.reserve(&shape)?;
        require!(axis.input > 0 || axis.output == 0, "the empty axis {} cannot grow", axis.axis);
        let is_kept =
            axis.scale.0 == axis.scale.1 && axis.input == axis.output && axis.region == (0.0, 1.0);
        // Along a kept axis a neighbour's weight is zero, which still spreads NaN.
        if is_kept && !has_unbounded && transform != HalfPixelForNearest {
            continue;
        }
        let sources = (0..axis.output).map(|i| axis.source(&geometry, transform, i)).collect_vec();
        let scalars = match mode {
            Mode::Nearest => nearest(call, &y, axis, &sources)?,
            _ => interpolate(call, &y, axis, &sources, mode)?,
        };
        y = Value::new(y.dtype(), &shape, Lanes::new(&shape, &[axis.axis]).assemble(scalars))?;
        if transform == CropAndResize {
            let last = axis.input as f64 - 1.0;
            let is_outside =
                |x: &Interval| Int::truth(x.lo < 0.0 || x.hi > last, x.hi >= 0.0 && x.lo <= last);
            outside.push((axis.axis, sources.iter().map(is_outside).collect_vec()));
        }
    }
    let fill = m.on_floats(|m| m.constant(call.float("extrapolation_value", 0.0)));
    let mut values = y.iter();
    call.tabulate(m.dtype, y.shape(), |index| {
        let value = values.next().unwrap_or(fill);
        let value = if y.dtype() == m.dtype { value } else { to_integer(m, value.bounds()) };
        outside.iter().fold(value, |value, (axis, outside)| {
            Scalar::Int(outside[index[*axis]]).select(|| fill, || value)
        })
    })
}

/// ONNX does not say how an interpolated integer is rounded.
fn to_integer(m: &Math, y: Interval) -> Scalar {
    let (min, max) = integer_range(m.dtype);
    let clamped = |y: f64| (y as i128).clamp(min, max);
    let usual = Scalar::integer(clamped(y.lo.round_ties_even()));
    let wraps = y.lo <= min as f64 - 1.0 || y.hi >= max as f64 + 1.0;
    let around = Int::range(clamped(y.lo.floor()), clamped(y.hi.ceil()));
    m.either(usual, if wraps || y.nan { m.anything() } else { around.into() })
}

fn resized_axes(call: &Call, transform: Transform) -> Result<Vec<Axis>> {
    let shape = call.input(0)?.shape();
    let axes = call
        .node
        .ints("axes")
        .map_or(Ok((0..shape.len()).collect()), |axes| shape::axes(axes, shape.len()))?;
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

/// An output size, and the scale as a quotient.
type Target = (usize, (f64, f64));

fn from_scales(
    call: &Call,
    inputs: &[usize],
    scales: &[f64],
    regions: &[f64],
) -> Result<Vec<Target>> {
    require!(scales.len() == inputs.len(), "'scales' must have {} entries", inputs.len());
    let least = if call.node.op == Op::Upsample { 1.0 } else { f64::MIN_POSITIVE };
    require!(
        scales.iter().all(|scale| (least..f64::INFINITY).contains(scale)),
        "the scales {scales:?} are out of range"
    );
    let target = |(i, (&input, &scale)): (usize, (&usize, &f64))| {
        let (size, extent) = (input as f64 * scale, regions[inputs.len() + i] - regions[i]);
        if size.floor() != f64::from(size as f32).floor() || size.floor() != (size * extent).floor()
        {
            call.open_shape("a scaled size depends on rounding or on 'roi'")?;
        }
        Ok((size as usize, (scale, 1.0)))
    };
    inputs.iter().zip(scales).enumerate().map(target).collect()
}

fn from_sizes(call: &Call, inputs: &[usize], sizes: &[usize]) -> Result<Vec<Target>> {
    require!(sizes.len() == inputs.len(), "'sizes' must have {} entries", inputs.len());
    let scales = sizes.iter().zip(inputs).map(|(&size, &input)| (size as f64, input as f64));
    let by_value = |a: &(f64, f64), b: &(f64, f64)| (a.0 / a.1).total_cmp(&(b.0 / b.1));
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
        let size = m.mul(m.div(scale.0.into(), scale.1.into()), (input as f64).into());
        if size.bounds().map(f64::round).only().is_none() {
            call.open_shape("a scaled size depends on rounding")?;
        }
        Ok(((scale.0 * input as f64 / scale.1).round() as usize, scale))
    };
    inputs.iter().map(target).collect()
}

impl Axis {
    /// The coordinate in the input of the output's element `index`.
    fn source(&self, m: &Math, transform: Transform, index: usize) -> Interval {
        let [x, input, output, half, one] =
            [index as f64, self.input as f64, self.output as f64, 0.5, 1.0].map(Scalar::from);
        let (start, end) = (m.constant(self.region.0), m.constant(self.region.1));

        // The scale itself may have been rounded, unless it is a power of two.
        let scale = m.div(self.scale.0.into(), self.scale.1.into());
        let unscaled = |x| match m.rules.concrete {
            true => m.div(m.mul(x, self.scale.1.into()), self.scale.0.into()),
            false => m.div(x, scale),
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
        let may_be_copied = self.input == self.output && self.region == (0.0, 1.0);
        if may_be_copied { m.either(source, x) } else { source }.bounds()
    }

    fn clamp(&self, coordinate: f64) -> usize {
        (coordinate as usize).min(self.input - 1)
    }
}

fn nearest(call: &Call, x: &Value, axis: &Axis, sources: &[Interval]) -> Result<Vec<Vec<Scalar>>> {
    type Rounding = fn(f64) -> f64;
    let options: [(&str, Rounding); 4] = [
        ("round_prefer_floor", |x| (x - 0.5).ceil()),
        ("round_prefer_ceil", |x| (x + 0.5).floor()),
        ("floor", f64::floor),
        ("ceil", f64::ceil),
    ];
    let round = if is_early(call) { f64::floor } else { call.choice("nearest_mode", &options)? };
    // The first Resize names no rounding, and runtimes differ when it shrinks.
    let is_open = is_early(call) && axis.scale.0 < axis.scale.1 && !call.math.rules.concrete;
    let reach = |x: &Interval| {
        axis.clamp(round(x.lo))..=axis.clamp(if is_open { x.hi.ceil() } else { round(x.hi) })
    };
    let reaches = sources.iter().map(reach).collect_vec();
    let widest = reaches.iter().map(|reach| reach.clone().count()).max().unwrap_or(0);
    call.budget.spend(&[x.count() / axis.input.max(1), axis.output], widest)?;
    Ok(Lanes::new(x.shape(), &[axis.axis]).map(&x.array(), |lane| {
        reaches
            .iter()
            .filter_map(|reach| lane[reach.clone()].iter().copied().reduce(Scalar::union))
            .collect()
    }))
}

fn interpolate(
    call: &Call,
    x: &Value,
    axis: &Axis,
    sources: &[Interval],
    mode: Mode,
) -> Result<Vec<Vec<Scalar>>> {
    let m = call.math.of(x.dtype());
    let a = f64::from(call.float("cubic_coeff_a", -0.75));
    let kernel = if mode == Mode::Cubic { Kernel::Cubic(a) } else { Kernel::Linear };
    // The kernel's half-width, its steepest slope, and the roundings' worth of error in a weight.
    let (support, slope, roundings) = match mode {
        Mode::Cubic => (2.0, 2.0 + a.abs(), 16.0 + 64.0 * a.abs()),
        _ => (1.0, 1.0, 4.0),
    };
    let is_antialiased = call.flag("antialias", false);
    let stretch = if is_antialiased { (axis.scale.0 / axis.scale.1).min(1.0) } else { 1.0 };
    let (excludes_outside, last) = (call.flag("exclude_outside", false), axis.input as f64 - 1.0);
    let weight_unit = m.unit.max(m.of(DType::F32).unit);
    let filter = |source: &Interval| -> Result<(Vec<usize>, Row)> {
        // A source further out is extrapolated, and its value is not used.
        let source = source.map(|x| x.clamp(-1.0, last + 1.0));
        let (centre, radius) = (source.lo.midpoint(source.hi), (source.hi - source.lo) / 2.0);
        let (first, end) =
            ((source.lo - support / stretch).ceil(), (source.hi + support / stretch).floor());
        let taps = ((end - first) as usize).saturating_add(1);
        call.budget.spend(&[x.count() / axis.input, taps], STEPS_PER_ELEMENT)?;
        let weight = |at: f64| kernel.at(((at - centre) * stretch).abs());
        let is_used = |at: &f64| {
            (!excludes_outside || (0.0..=last).contains(at))
                && (!m.rules.concrete || weight(*at) != 0.0)
        };
        let taps = (0..taps).map(|tap| first + tap as f64).filter(is_used).collect_vec();
        let total: f64 = taps.iter().map(|&at| weight(at)).sum();
        let error = (slope * stretch * radius + roundings * weight_unit) / total.abs();
        let renormalized = if is_antialiased || excludes_outside { taps.len() as f64 } else { 0.0 };
        let bounds = |at: &f64| {
            m.inexact(Interval::point(weight(*at) / total), |w| error * (1.0 + renormalized * w))
        };
        // A source that is moved to the edge has a new neighbour, whose zero weight may spread NaN.
        let neighbours = [(source.lo < 0.0, 1.0), (source.hi > last, last - 1.0)].into_iter();
        let neighbours = neighbours.filter(|&(is_moved, _)| is_moved && !m.rules.concrete);
        let weighted = taps.iter().map(|at| (*at, bounds(at).into()));
        let all = weighted.chain(neighbours.map(|(_, at)| (at, m.zero())));
        Ok((all.clone().map(|tap| axis.clamp(tap.0)).collect(), all.map(|tap| tap.1).collect()))
    };
    let filters: Vec<_> = sources.iter().map(filter).try_collect()?;
    Ok(Lanes::new(x.shape(), &[axis.axis]).map(&x.array(), |lane| {
        let sample = |(taps, weights): &(Vec<usize>, Row)| {
            let y = m
                .store(m.either_zero(m.dot(&taps.iter().map(|&tap| lane[tap]).collect(), weights)));
            // `a + (b - a) * t` turns an infinity into NaN.
            if y.bounds().is_finite() { y } else { m.either(y, f64::NAN.into()) }
        };
        filters.iter().map(sample).collect()
    }))
}
