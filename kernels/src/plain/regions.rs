//! RoiAlign and MaxRoiPool. Channels lie innermost, so that a pixel is a run of vectors.

use std::ops::Range;

use tensorproof_ir::{Error, OpError, require};

use super::{Float, Run};
use crate::operation::RegionPooling;
use crate::simd::dispatch;

/// Samples along one axis of a bin. A region far larger than its image would ask for billions.
const MOST_SAMPLES: u64 = 1 << 12;

pub(super) fn run<T: Float>(
    run: &Run,
    how: RegionPooling,
    output: &mut [u8],
) -> Result<(), OpError> {
    let (x, regions, images) = (run.arg::<T>(0), run.arg::<T>(1), run.arg::<i64>(2));
    let ([batch, height, width, channels], shape) = (run.sizes(0), &run.bound.shape);
    let axes = |region: usize| {
        let corners = &regions[4 * region..][..4];
        [
            Axis::new(how, [corners[1], corners[3]], shape[1], height),
            Axis::new(how, [corners[0], corners[2]], shape[2], width),
        ]
    };
    for (region, &image) in images.iter().enumerate() {
        require!((0..batch as i64).contains(&image), "there is no image {image} among {batch}");
        let samples = axes(region).iter().map(|axis| axis.samples).max().unwrap_or(0);
        Error::check_limit("the samples along a bin", samples as u128, MOST_SAMPLES)?;
    }
    let area = height * width * channels;
    run.for_each_task::<T>(output, |first, rows| {
        let (mut down, mut across) = (Vec::new(), Vec::new());
        for (at, row) in (first..).zip(rows) {
            let (region, bin) = (at / shape[1], at % shape[1]);
            let (image, [vertical, horizontal]) =
                (&x[images[region] as usize * area..], axes(region));
            let image = Image { pixels: &image[..area], width, channels };
            vertical.sample(bin, &mut down);
            dispatch!(run.bound.isa, _ => for (column, y) in row.chunks_mut(channels).enumerate() {
                horizontal.sample(column, &mut across);
                match how {
                    RegionPooling::Max => {
                        image.greatest([vertical.touched(bin), horizontal.touched(column)], y);
                    }
                    RegionPooling::Align { is_max, .. } => image.align([&down, &across], is_max, y),
                }
            });
        }
    });
    Ok(())
}

/// The two positions around a sample, each with its weight. One outside the image has none.
type Sample<T> = Option<[(usize, T); 2]>;

/// How a region's bins lie along an axis of `size` pixels.
struct Axis<T> {
    start: T,
    bin: T,
    samples: usize,
    size: usize,
}

impl<T: Float> Axis<T> {
    fn new(how: RegionPooling, [start, end]: [T; 2], bins: usize, size: usize) -> Axis<T> {
        let RegionPooling::Align { samples, is_exact, .. } = how else {
            let [start, end] = [start, end].map(|edge| edge.into().round());
            let bin = T::of((end - start + 1.0).max(1.0)) / T::of(bins as f64);
            return Axis { start: T::of(start), bin, samples: 0, size };
        };
        let length = if is_exact { end - start } else { T::of((end - start).into().max(1.0)) };
        let bin = length / T::of(bins as f64);
        let samples = if samples > 0 { samples } else { bin.into().ceil() as usize };
        Axis { start, bin, samples, size }
    }

    fn touched(&self, bin: usize) -> Range<usize> {
        let edge = |bin: usize| (T::of(bin as f64) * self.bin).into();
        let pixel = |offset: f64| ((offset + self.start.into()) as usize).min(self.size);
        pixel(edge(bin).floor())..pixel(edge(bin + 1).ceil())
    }

    #[inline(always)]
    fn sample(&self, bin: usize, samples: &mut Vec<Sample<T>>) {
        let (first, last) = (self.start + T::of(bin as f64) * self.bin, self.size - 1);
        samples.clear();
        for step in 0..self.samples {
            let at: f64 =
                (first + T::of(step as f64 + 0.5) * self.bin / T::of(self.samples as f64)).into();
            samples.push((at >= -1.0 && at <= self.size as f64).then(|| {
                let at = at.clamp(0.0, last as f64);
                let (low, beyond) = (at as usize, T::of(at - (at as usize) as f64));
                [(low, T::of(1.0) - beyond), (last.min(low + 1), beyond)]
            }));
        }
    }
}

struct Image<'a, T> {
    pixels: &'a [T],
    width: usize,
    channels: usize,
}

/// NaN if either is.
#[inline(always)]
#[expect(clippy::eq_op, reason = "it tests for NaN")]
fn greater<T: Float>(a: T, b: T) -> T {
    if (b > a) | (b != b) { b } else { a }
}

impl<T: Float> Image<'_, T> {
    #[inline(always)]
    fn pixel(&self, row: usize, column: usize) -> &[T] {
        &self.pixels[(row * self.width + column) * self.channels..][..self.channels]
    }

    #[inline(always)]
    fn greatest(&self, [rows, columns]: [Range<usize>; 2], y: &mut [T]) {
        let is_empty = rows.is_empty() || columns.is_empty();
        y.fill(T::of(if is_empty { 0.0 } else { f64::NEG_INFINITY }));
        for row in rows {
            for column in columns.clone() {
                y.iter_mut().zip(self.pixel(row, column)).for_each(|(y, &x)| *y = greater(*y, x));
            }
        }
    }

    #[inline(always)]
    fn align(&self, [down, across]: [&[Sample<T>]; 2], is_max: bool, y: &mut [T]) {
        let (count, y) = (down.len() * across.len(), &mut y[..self.channels]);
        let has_zero = count == 0 || down.iter().chain(across).any(Option::is_none);
        y.fill(T::of(if is_max && !has_zero { f64::NEG_INFINITY } else { 0.0 }));
        for &[top, bottom] in down.iter().flatten() {
            for &[left, right] in across.iter().flatten() {
                let [a, b] = [self.pixel(top.0, left.0), self.pixel(top.0, right.0)];
                let [c, d] = [self.pixel(bottom.0, left.0), self.pixel(bottom.0, right.0)];
                let w = [top.1 * left.1, top.1 * right.1, bottom.1 * left.1, bottom.1 * right.1];
                let terms = |at: usize| [w[0] * a[at], w[1] * b[at], w[2] * c[at], w[3] * d[at]];
                if is_max {
                    // ONNX's own tests take the greatest weighted corner, and not their sum.
                    for (at, y) in y.iter_mut().enumerate() {
                        let [a, b, c, d] = terms(at);
                        *y = greater(*y, greater(greater(a, b), greater(c, d)));
                    }
                } else {
                    for (at, y) in y.iter_mut().enumerate() {
                        let [a, b, c, d] = terms(at);
                        *y = *y + ((a + b) + (c + d));
                    }
                }
            }
        }
        if !is_max && count > 1 {
            y.iter_mut().for_each(|y| *y = *y / T::of(count as f64));
        }
    }
}
