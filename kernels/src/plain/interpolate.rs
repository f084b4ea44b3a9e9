//! Linear interpolation at points that are data. Channels lie innermost, so that a pixel is a run
//! of vectors.

use super::{Float, Run};
use crate::operation::Plain;
use crate::simd::dispatch;

pub(super) fn run<T: Float>(run: &Run, field: &[usize], output: &mut [u8]) {
    let (pixels, coordinates, scales) = (run.arg::<T>(0), run.arg::<T>(1), run.optional::<T>(2));
    let ([_, sets, area, channels], [_, points]) = (run.sizes(0), run.sizes(1));
    run.for_each_task::<T>(output, |first, samples| {
        let (mut set, mut point) = (first % sets, first / sets % points);
        let mut batch = first / sets / points;
        dispatch!(run.bound.isa, _ => for (at, sample) in (first..).zip(samples) {
            let image = &pixels[(batch * sets + set) * area * channels..];
            let scale = scales.map_or(T::of(1.0), |scales| scales[at]);
            // The usual rank gets code with its loops unrolled.
            match *field {
                [rows, columns] => blend(image, &[rows, columns], &coordinates[2 * at..], scale, sample),
                _ => blend(image, field, &coordinates[field.len() * at..], scale, sample),
            }
            set += 1;
            if set == sets {
                (set, point) = (0, point + 1);
            }
            if point == points {
                (point, batch) = (0, batch + 1);
            }
        });
    });
}

#[inline(always)]
fn blend<T: Float>(image: &[T], field: &[usize], coordinates: &[T], scale: T, sample: &mut [T]) {
    let mut sides = [[(0, T::zeroed()); 2]; Plain::MOST_INTERPOLATED_AXES];
    for (axis, &size) in field.iter().enumerate() {
        let below = coordinates[axis].into().floor();
        let fraction = coordinates[axis] - T::of(below);
        let side = |at: f64, weight| match at < 0.0 || at >= size as f64 {
            true => (0, T::zeroed()),
            false => (at as usize, weight),
        };
        sides[axis] = [side(below, T::of(1.0) - fraction), side(below + 1.0, fraction)];
    }
    let (corners, channels) = (1usize << field.len(), sample.len());
    // Four corners share each pass over the channels.
    for first in (0..corners).step_by(4) {
        let (mut weights, mut pixels) = ([T::zeroed(); 4], [&image[..channels]; 4]);
        for corner in 0..corners.min(4) {
            let (mut position, mut weight) = (0, scale);
            for (axis, &size) in field.iter().enumerate() {
                let (at, share) = sides[axis][(first + corner) >> axis & 1];
                (position, weight) = (position * size + at, weight * share);
            }
            (weights[corner], pixels[corner]) = (weight, &image[position * channels..][..channels]);
        }
        for (channel, sum) in sample.iter_mut().enumerate() {
            let mut total = if first == 0 { T::zeroed() } else { *sum };
            for (weight, pixel) in weights.into_iter().zip(pixels) {
                // A weight of zero would not clear an infinity.
                let x = pixel[channel];
                total = total + weight * if weight == T::zeroed() { weight } else { x };
            }
            *sum = total;
        }
    }
}
