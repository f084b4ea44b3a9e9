//! Sampling an image at points that are data.

use itertools::Itertools;
use strum::EnumString;
use tensorproof_ir::{DType, Error, require, unsupported};

use super::call::Call;
use crate::build::formula::{abs, cast, clamp, equal, less, min, round_even, select, unary};
use crate::build::{Builder, Built, Formula};
use crate::program::{Size, Unary, Value, concrete, shape};

/// Each adds steps of its own to the plan.
const MAX_TAPS: u64 = 256;

pub(super) fn affine_grid(b: &mut Builder, call: &Call) -> Built {
    let size = call.shape(b, "size", 1)?;
    require!(matches!(size.len(), 4 | 5), "'size' must have 4 or 5 entries, not {size:?}");
    let (batch, rank) = (size[0], size.len() - 2);
    b.require_shape(call.input(0), "theta", &shape![batch, rank, rank + 1])?;
    let theta = b.widen(call.input(0))?;
    let theta = b.regroup(theta, 2..2, &vec![Size::ONE; rank])?;
    // Each coordinate has a plane of its own, for long rows. Only the last sum fills a whole one.
    let mut planes = b.pick(theta, rank + 2, rank)?;
    for (axis, &length) in size[2..].iter().enumerate() {
        let span = if call.is_set("align_corners") { length.max(2) - 1 } else { length };
        let steps = b.iota(length)?;
        let steps = b.align(steps, 2 + axis, rank + 2)?;
        let column = b.pick(theta, rank + 2, rank - 1 - axis)?;
        let positions = cast(steps + steps + 1.0 - length, b.dtype(theta)) / span;
        planes = b.compute(positions * column + planes)?;
    }
    let planes = call.finish(b, planes)?;
    let planes = b.flatten(planes, 2..rank + 2)?;
    let points = b.swap_axes(planes, 1, 2)?;
    b.regroup(points, 1..2, &size[2..])
}

#[derive(Clone, Copy, Default, PartialEq, EnumString)]
#[strum(serialize_all = "lowercase")]
enum Mode {
    Nearest,
    #[default]
    #[strum(serialize = "linear", serialize = "bilinear")]
    Linear,
    #[strum(serialize = "cubic", serialize = "bicubic")]
    Cubic,
}

#[derive(Clone, Copy, Default, PartialEq, EnumString)]
#[strum(serialize_all = "lowercase")]
enum Padding {
    #[default]
    Zeros,
    Border,
    Reflection,
}

/// One of the elements that each point takes in.
#[derive(Clone, Copy)]
struct Tap {
    /// Always within the images.
    position: Value,
    /// Zero if the element lies in the zeros around the image.
    weight: Value,
}

pub(super) fn grid_sample(b: &mut Builder, call: &Call) -> Built {
    let [x, grid] = call.required();
    let (shape, points, dtype) = (b.dims(x), b.dims(grid), b.dtype(x));
    let rank = shape.len().saturating_sub(2);
    require!(
        rank > 0
            && points.len() == rank + 2
            && [points[0], points[rank + 1]] == [shape[0], rank.into()],
        "grid {points:?} does not fit input {shape:?}"
    );
    require!(!shape[2..].contains(&Size::ZERO), "input {shape:?} has no element to sample");
    let mode = call.choice("mode")?.unwrap_or_default();
    if let Some(name) = call.string("mode").filter(|_| mode != Mode::Nearest) {
        let opset = call.opset;
        require!(name.starts_with("bi") == (opset < 20), "opset {opset} has no mode '{name}'");
    }
    if mode != Mode::Nearest && !dtype.is_float() {
        return Err(unsupported!("interpolating {dtype}").into());
    }
    // Each channel is one line, which holds the pixels of every image.
    let lines = b.swap_axes(x, 0, 1)?;
    let (lines, grid) = (b.flatten(lines, 1..rank + 2)?, b.widen(grid)?);
    let grid = b.regroup(grid, 1..rank + 1, &[points[1..=rank].iter().product()])?;
    let sampler = Sampler {
        mode,
        padding: call.choice("padding_mode")?.unwrap_or_default(),
        is_aligned: call.is_set("align_corners"),
        index: index_type(b.shape(lines)[1]),
    };
    let taps = sampler.taps(b, grid, &concrete(&shape[2..]))?;

    let samples = sampler.sample(b, lines, &taps)?;
    let samples = call.finish(b, samples)?;
    let y = b.regroup(samples, 1..2, &points[..=rank])?;
    b.swap_axes(y, 0, 1)
}

fn index_type(positions: Size) -> DType {
    if positions <= i32::MAX { DType::I32 } else { DType::I64 }
}

struct Sampler {
    mode: Mode,
    padding: Padding,
    is_aligned: bool,
    /// The narrowest type that holds any position in a line.
    index: DType,
}

impl Sampler {
    /// The taps of the `[batch, points, axes]` grid in images of the shape `field`.
    fn taps(&self, b: &mut Builder, grid: Value, field: &[usize]) -> Built<Vec<Tap>> {
        let images = b.iota(b.shape(grid)[0])?;
        let images = b.cast(images, self.index)?;
        let mut taps =
            vec![Tap { position: b.unsqueeze(images, 1)?, weight: b.scalar(b.dtype(grid), 1.0)? }];
        for (axis, &size) in field.iter().enumerate() {
            let normalized = b.pick(grid, 2, field.len() - 1 - axis)?;
            let last = size as f64 - 1.0;
            let x = b.compute(normalized * (last / 2.0 + self.rim()) + last / 2.0)?;
            taps = self.extend(b, &taps, x, size)?;
        }
        Ok(taps)
    }

    /// `taps` with a further axis of `size`, at the coordinates `x`.
    fn extend(&self, b: &mut Builder, taps: &[Tap], x: Value, size: usize) -> Built<Vec<Tap>> {
        let along = self.taps_along(b, x, size)?;
        let count = taps.len() * along.len();
        Error::check_limit("the taps of a sample", count as u128, MAX_TAPS)?;
        let join = |(outer, inner): (&Tap, &Tap)| {
            let position = b.compute(outer.position * size + inner.position)?;
            Ok(Tap { position, weight: b.compute(outer.weight * inner.weight)? })
        };
        taps.iter().cartesian_product(&along).map(join).collect()
    }

    /// How far the image reaches beyond the centres of its outermost elements.
    fn rim(&self) -> f64 {
        if self.is_aligned { 0.0 } else { 0.5 }
    }

    /// Each line's value at each point of each image.
    fn sample(&self, b: &mut Builder, mut lines: Value, taps: &[Tap]) -> Built {
        let end = b.shape(lines)[1];
        // Taps outside read a zero after the line, for their weight would not clear an infinity.
        if self.padding == Padding::Zeros {
            lines = b.pad_with(lines, 1, [0, 1], 0.0)?;
        }
        let (mut positions, mut weights) = (Vec::new(), Vec::new());
        for &Tap { mut position, weight } in taps {
            if self.padding == Padding::Zeros {
                position = b.compute(select(equal(weight, 0.0), end, position))?;
            }
            let position = b.cast(position, DType::I64)?;
            let weight = b.broadcast(weight, &b.dims(position))?;
            let column = [b.count(position), Size::ONE];
            positions.push(b.reshape(position, &column)?);
            weights.push(b.reshape(weight, &column)?);
        }
        if self.mode == Mode::Nearest {
            let nearest = b.squeeze(positions[0], &[1])?;
            return b.take(lines, 1, nearest);
        }
        let (lines, positions) = (b.widen(lines)?, b.concat(&positions, 1)?);
        let weights = b.concat(&weights, 1)?;
        b.resample(lines, 1, positions, weights)
    }

    fn taps_along(&self, b: &mut Builder, mut x: Value, size: usize) -> Built<Vec<Tap>> {
        let (last, rim) = (size as f64 - 1.0, self.rim());
        if self.padding == Padding::Border {
            let is_off = less(x, -rim) | less(last + rim, x);
            x = b.compute(match self.mode {
                Mode::Cubic => select(is_off, clamp(x, 0.0, last), x),
                _ => clamp(x, 0.0, last),
            })?;
        }
        let below = b.compute(unary(Unary::Floor, x))?;
        let t = b.compute(x - below)?;
        let near = |d: Formula| (d.clone() * 1.25 - 2.25) * d.clone() * d + 1.0;
        let far = |d: Formula| (d.clone() * -0.75) * (1.0 - d.clone()) * (1.0 - d);
        let taps: Vec<(Formula, Formula)> = match self.mode {
            Mode::Nearest => vec![(round_even(x), cast(1.0, b.dtype(x)))],
            Mode::Linear => vec![(below.into(), 1.0 - t), (below + 1.0, t.into())],
            Mode::Cubic => vec![
                (below - 1.0, far(t.into())),
                (below.into(), near(t.into())),
                (below + 1.0, near(1.0 - t)),
                (below + 2.0, far(1.0 - t)),
            ],
        };
        let tap = |(at, weight): (Formula, Formula)| {
            let (mut at, mut weight) = (b.compute(at)?, b.compute(weight)?);
            match self.padding {
                Padding::Zeros => {
                    weight = b.compute(select(less(at, 0.0) | less(last, at), 0.0, weight))?;
                }
                Padding::Border => {}
                Padding::Reflection => {
                    let period = 2.0 * last + 4.0 * rim;
                    let phase = b.compute(abs(at + rim) % period)?;
                    at = b.compute(min(phase, period - phase) - rim)?;
                }
            }
            Ok(Tap { position: b.compute(clamp(cast(at, self.index), 0.0, size - 1))?, weight })
        };
        taps.into_iter().map(tap).collect()
    }
}
