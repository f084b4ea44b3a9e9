//! GridSample, and AffineGrid, which makes grids for it.

use itertools::Itertools;
use tensorproof_ir::{DType, require, unsupported};

use super::interpolation::Kernel;
use crate::Result;
use crate::budget::STEPS_PER_ELEMENT;
use crate::call::Call;
use crate::number::{Interval, Math, Row, Scalar};
use crate::shape::{elements, flatten, volume};
use crate::value::Value;

pub(super) fn affine_grid(call: &Call) -> Result<Value> {
    let (m, theta, is_aligned) = (&call.math, call.operand(0)?, call.flag("align_corners", false));
    let size = call.sizes("size", 1)?;
    require!(matches!(size.len(), 4 | 5), "'size' must have 4 or 5 entries, not {size:?}");
    let (batch, field, rank) = (size[0], &size[2..], size.len() - 2);
    call.expect_shape(0, &[batch, rank, rank + 1])?;
    let position = |index: usize, size: usize| {
        let (index, size) = (index as f64, size as f64);
        let exact = match is_aligned {
            true if size == 1.0 => return m.either(m.zero(), Interval::new(-1.0, 1.0).into()),
            true => 2.0 * index / (size - 1.0) - 1.0,
            false => (2.0 * index + 1.0) / size - 1.0,
        };
        // The specification's own function adds up the steps in `f32`, whatever the type.
        let error = (size + 4.0) * m.of(DType::F32).unit + 8.0 * m.unit;
        m.inexact(Interval::point(exact), |_| error).into()
    };
    call.tabulate(m.dtype, &[&[batch], field, &[rank]].concat(), |index| {
        let point = (0..rank).rev().map(|axis| position(index[1 + axis], field[axis]));
        let row = (0..=rank).map(|column| theta[[index[0], index[rank + 1], column]]);
        m.dot(&row.collect(), &point.chain([m.one()]).collect())
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    Linear,
    Cubic,
}

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Zeros,
    Border,
    Reflection,
}

/// One way to read along an axis. A position of `None` lies in the zeros around the input.
enum Reading {
    Element(Option<usize>),
    Blend(Vec<Option<usize>>, Row),
}

struct Sampler<'a> {
    mode: Mode,
    padding: Padding,
    is_aligned: bool,
    data: Math<'a>,
    /// Coordinates and weights may be worked out in the type of either input.
    geometry: Math<'a>,
}

pub(super) fn grid_sample(call: &Call) -> Result<Value> {
    let sampler = Sampler::new(call)?;
    let ((batch, channels, field), grid) = (call.image()?, call.operand(1)?);
    let (rank, points) = (field.len(), &grid.shape()[..grid.ndim().saturating_sub(1)]);
    let fits = grid.ndim() == rank + 2 && (points[0], grid.shape()[rank + 1]) == (batch, rank);
    require!(rank > 0 && fits, "the grid {:?} does not fit the input", grid.shape());
    require!(!field.contains(&0), "the input has no element to sample");
    let shape = [&[batch, channels], &points[1..]].concat();
    call.budget.reserve(&shape)?;
    let reads = if sampler.mode == Mode::Cubic { 6usize } else { 4 }.saturating_pow(rank as u32);
    call.budget.spend(&shape, reads.saturating_mul(STEPS_PER_ELEMENT))?;

    // A point lists its coordinates from the innermost axis on.
    let locate = |point: &[Scalar]| -> Option<Vec<Vec<Reading>>> {
        point.iter().rev().zip(field).map(|(&at, &size)| sampler.readings(at, size)).collect()
    };
    let located = elements(&grid).chunks(rank).map(locate).collect_vec();
    let (x, area) = (call.operand(0)?, volume(field));
    call.tabulate(sampler.data.dtype, &shape, |index| {
        let image = &elements(&x)[(index[0] * channels + index[1]) * area..][..area];
        match &located[flatten(index[..1].iter().chain(&index[2..]), points)] {
            Some(axes) => sampler.sample(image, field, axes),
            None => sampler.data.anything(),
        }
    })
}

impl<'a> Sampler<'a> {
    fn new(call: &Call<'a>) -> Result<Self> {
        let [linear, cubic] =
            if call.opset < 20 { ["bilinear", "bicubic"] } else { ["linear", "cubic"] };
        let modes = [(linear, Mode::Linear), ("nearest", Mode::Nearest), (cubic, Mode::Cubic)];
        let paddings = [
            ("zeros", Padding::Zeros),
            ("border", Padding::Border),
            ("reflection", Padding::Reflection),
        ];
        let (mode, data) = (call.choice("mode", &modes)?, call.math);
        if mode != Mode::Nearest && !data.is_float() {
            return Err(unsupported!("interpolating {}", data.dtype));
        }
        let of_data = if data.is_float() { data } else { data.of(DType::F32) };
        let of_grid = data.of(call.input(1)?.dtype());
        let geometry = if of_grid.unit > of_data.unit { of_grid } else { of_data };
        let padding = call.choice("padding_mode", &paddings)?;
        let is_aligned = call.flag("align_corners", false);
        Ok(Sampler { mode, padding, is_aligned, data, geometry })
    }

    /// What any of the readings along each of the `axes` gives of an image of the shape `field`.
    fn sample(&self, image: &[Scalar], field: &[usize], axes: &[Vec<Reading>]) -> Scalar {
        let Some((readings, inner)) = axes.split_first() else { return image[0] };
        let (m, part) = (&self.data, image.len() / field[0]);
        let at = |position: &Option<usize>| match position {
            Some(position) => self.sample(&image[position * part..][..part], &field[1..], inner),
            None => m.zero(),
        };
        let read = |reading: &Reading| match reading {
            Reading::Element(position) => at(position),
            Reading::Blend(positions, weights) => {
                let y = m.either_zero(m.dot(&positions.iter().map(at).collect(), weights));
                // `a + (b - a) * t` turns an infinity into NaN.
                m.or_nan_if_unbounded(y)
            }
        };
        readings.iter().map(read).reduce(|a, b| m.either(a, b)).unwrap_or_else(|| m.anything())
    }

    /// The legal ways to read at a `normalized` coordinate, the usual one first. It is undefined
    /// if it is not finite, or if rounding may move it by a whole element.
    fn readings(&self, normalized: Scalar, size: usize) -> Option<Vec<Reading>> {
        let (x, last) = (self.coordinate(normalized, size), size as f64 - 1.0);
        if x.nan || !x.is_finite() {
            return None;
        }
        let x = match self.padding {
            Padding::Reflection => x,
            Padding::Border if self.mode != Mode::Cubic => x.map(|x| x.clamp(0.0, last)),
            // From there on, no tap reaches the input.
            _ => x.map(|x| x.clamp(-3.0, last + 3.0)),
        };
        if x.hi - x.lo > 1.0 {
            return None;
        }
        let is_outside = x.lo < 0.0 || x.hi > last;
        Some(match (self.mode, self.padding) {
            (Mode::Nearest, _) => {
                let mut nearest = vec![x.lo.round_ties_even(), x.hi.round_ties_even()];
                // A mirror swaps odd and even, and it may come before the rounding or after.
                if is_outside && self.padding == Padding::Reflection {
                    nearest.extend([(x.lo - 0.5).ceil(), (x.hi + 0.5).floor()]);
                }
                let positions = nearest.into_iter().map(|at| self.position(at, size));
                positions.unique().map(Reading::Element).collect()
            }
            // ONNX's own code moves a point that is off the image to the border, and PyTorch, which
            // the text defers to, moves only its taps.
            (Mode::Cubic, Padding::Border) if is_outside => {
                let mut points = [x, x.map(|x| x.clamp(0.0, last))];
                if self.is_aligned || x.lo < -0.5 || x.hi > last + 0.5 {
                    points.reverse();
                }
                points.map(|x| self.blend(x, size)).into()
            }
            _ => vec![self.blend(x, size)],
        })
    }

    /// The place among `size` elements of a coordinate that runs from -1 to 1.
    fn coordinate(&self, normalized: Scalar, size: usize) -> Interval {
        let (m, size) = (&self.geometry, size as f64);
        let (shifted, half) = (m.add(m.store(normalized), m.one()), Scalar::from(0.5));
        let mut x = match self.is_aligned {
            true => m.mul(m.mul(shifted, half), m.constant(size - 1.0)),
            false => m.mul(m.sub(m.mul(shifted, m.constant(size)), m.one()), half),
        };
        if self.padding == Padding::Reflection && !m.rules.concrete {
            // Mirroring rounds distances to the edges, of up to twice the size.
            let distance = Scalar::from(2.0 * size + 0.5);
            x = m.sub(m.add(x, distance), distance);
        }
        x.bounds()
    }

    fn blend(&self, x: Interval, size: usize) -> Reading {
        // The coefficient is PyTorch's.
        let kernel = if self.mode == Mode::Cubic { Kernel::Cubic(-0.75) } else { Kernel::Linear };
        // The kernel's steepest slope, and the roundings' worth of error in a weight: the outer
        // cubic's terms come to 36, and each is rounded about twice.
        let (slope, roundings) = if self.mode == Mode::Cubic { (1.5, 72.0) } else { (1.0, 4.0) };
        let (m, mut reach) = (&self.geometry, kernel.reach());
        if self.padding == Padding::Reflection && self.mode == Mode::Linear {
            // A mirrored point is clamped, and its new neighbour's zero weight may spread NaN.
            reach += 1.0;
        }
        let (centre, first) = (x.lo.midpoint(x.hi), (x.lo - reach).ceil());
        let error = slope * (x.hi - x.lo) / 2.0 + roundings * m.unit;
        let taps = (0..=(x.hi + reach - first) as usize).map(|tap| first + tap as f64);
        let weighted = taps.map(|at| (self.position(at, size), kernel.at((at - centre).abs())));
        let (positions, weights): (_, Vec<Scalar>) = weighted
            .filter(|tap| !m.rules.concrete || tap.1 != 0.0)
            .map(|(at, weight)| (at, Scalar::from(m.inexact(Interval::point(weight), |_| error))))
            .unzip();
        Reading::Blend(positions, weights.into_iter().collect())
    }

    /// The element that stands at the whole coordinate `at`.
    fn position(&self, at: f64, size: usize) -> Option<usize> {
        let last = size as f64 - 1.0;
        let inside = match self.padding {
            Padding::Zeros => at,
            Padding::Border => at.clamp(0.0, last),
            Padding::Reflection if size == 1 => 0.0,
            Padding::Reflection => {
                // The mirrors stand on the outermost elements, or else just beyond them.
                let repeats = if self.is_aligned { 0.0 } else { 1.0 };
                let at = at.rem_euclid(2.0 * (last + repeats));
                if at > last { 2.0 * last + repeats - at } else { at }
            }
        };
        (0.0..=last).contains(&inside).then_some(inside as usize)
    }
}
