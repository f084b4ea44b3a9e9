//! Where each position of a resized axis lies in the input.

use strum::EnumString;
use tensorproof_ir::require;

use crate::build::Built;
use crate::lower::call::Call;

/// The `coordinate_transformation_mode` attribute.
#[derive(Clone, Copy, PartialEq, EnumString)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Transform {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixelForNn,
    TfCropAndResize,
}

impl Transform {
    pub(super) fn of(call: &Call, is_early: bool) -> Built<Transform> {
        let default = if is_early { Transform::Asymmetric } else { Transform::HalfPixel };
        let transform = call.choice("coordinate_transformation_mode")?.unwrap_or(default);
        let exists = match transform {
            Transform::HalfPixelSymmetric => call.opset >= 19,
            Transform::TfHalfPixelForNn => call.opset < 13,
            _ => true,
        };
        require!(exists, "opset {} lacks this 'coordinate_transformation_mode'", call.opset);
        Ok(transform)
    }
}

pub(super) struct Mapping {
    pub input: usize,
    pub output: usize,
    /// A numerator and a denominator, kept apart so that ties between two sources stay exact.
    scale: [f64; 2],
    pub transform: Transform,
    /// The part of the input to crop, from 0 to 1.
    pub region: [f64; 2],
}

impl Mapping {
    pub(super) fn identity(size: usize) -> Mapping {
        let (scale, transform, region) = ([1.0; 2], Transform::Asymmetric, [0.0, 1.0]);
        Mapping { input: size, output: size, scale, transform, region }
    }

    pub(super) fn scale_by(&mut self, scale: f64) {
        self.scale = [scale, 1.0];
        // Rounding to `f32` makes 10 times 0.7 be 7, as whoever wrote 0.7 meant.
        let size = self.input as f64 * scale;
        self.output = if size < f64::from(1 << 24) { size as f32 as usize } else { size as usize };
    }

    /// Scales by a ratio of sizes, rounding the result's size to the nearest.
    pub(super) fn scale_to(&mut self, [to, from]: [usize; 2]) {
        self.scale = [to as f64, from as f64];
        let doubled = (2 * self.input as u128 * to as u128).checked_div(from as u128);
        let rounded = doubled.map_or(to as u128, |doubled| doubled.div_ceil(2));
        self.output = rounded.try_into().unwrap_or(usize::MAX);
    }

    pub(super) fn scale(&self) -> f64 {
        self.scale[0] / self.scale[1]
    }

    pub(super) fn is_identity(&self) -> bool {
        self.scale() == 1.0 && !self.crops()
    }

    pub(super) fn crops(&self) -> bool {
        self.region != [0.0, 1.0]
    }

    /// The coordinate in the input of the result's position `at`.
    pub(super) fn source(&self, at: usize) -> f64 {
        let (at, input, output) = (at as f64, self.input as f64, self.output as f64);
        let unscaled = |length: f64| length * self.scale[1] / self.scale[0];
        let [start, end] = self.region;
        match self.transform {
            Transform::PytorchHalfPixel | Transform::AlignCorners if self.output == 1 => 0.0,
            Transform::HalfPixel | Transform::PytorchHalfPixel => unscaled(at + 0.5) - 0.5,
            Transform::HalfPixelSymmetric => {
                unscaled(at + 0.5 - output / 2.0) + (input - 1.0) / 2.0
            }
            Transform::AlignCorners => at * (input - 1.0) / (output - 1.0),
            Transform::Asymmetric => unscaled(at),
            Transform::TfHalfPixelForNn => unscaled(at + 0.5),
            Transform::TfCropAndResize if self.output == 1 => (start + end) * (input - 1.0) / 2.0,
            Transform::TfCropAndResize => {
                start * (input - 1.0) + at * (end - start) * (input - 1.0) / (output - 1.0)
            }
        }
    }

    pub(super) fn is_outside(&self, at: usize) -> bool {
        !self.holds(self.source(at))
    }

    pub(super) fn holds(&self, coordinate: f64) -> bool {
        (0.0..=self.input as f64 - 1.0).contains(&coordinate)
    }

    /// The position of the input that is nearest to a whole `coordinate`.
    pub(super) fn clamp(&self, coordinate: f64) -> i64 {
        (coordinate as i64).clamp(0, self.input as i64 - 1)
    }
}
