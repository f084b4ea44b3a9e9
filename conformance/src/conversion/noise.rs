//! How far a tensor lies from the one that it stands for.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Add;

use serde::Serialize;
use tensorproof_ir::{DType, Tensor, TensorType, f16};
use tensorproof_reference::codec::{self, Format};

/// A signal-to-noise ratio in decibels. At 6 the error is half the signal, and each 20 more make it
/// ten times smaller.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Snr(pub f64);

impl Snr {
    /// There is no error, or none above 10⁻¹⁰ of the signal.
    pub const EXACT: Snr = Snr(200.0);
    /// Nothing is left of the signal: there is a NaN, an infinity, or another shape.
    pub const LOST: Snr = Snr(-200.0);

    /// The error is as large as the signal, as when all is rounded to zero.
    pub(super) const ZERO: Snr = Snr(0.0);

    /// A ratio that only rounding to `dtype` explains: 70% of its bits are right.
    pub(super) fn clean(dtype: DType) -> Snr {
        let decibels = |format: Format| Snr(0.7 * 6.02 * f64::from(format.precision));
        Format::of(dtype).map_or(Snr::EXACT, decibels).min(Snr::EXACT)
    }

    /// The lowest of `ratios`.
    pub(super) fn worst(ratios: impl IntoIterator<Item = Snr>) -> Snr {
        ratios.into_iter().fold(Snr::EXACT, Snr::min)
    }

    fn of_energies(signal: f64, noise: f64) -> Snr {
        match 10.0 * (signal / noise).log10() {
            _ if noise == 0.0 => Snr::EXACT,
            ratio if ratio.is_nan() => Snr::LOST,
            ratio => Snr(ratio.clamp(Snr::LOST.0, Snr::EXACT.0)),
        }
    }
}

impl Eq for Snr {}

impl Ord for Snr {
    fn cmp(&self, other: &Snr) -> Ordering {
        // Adding zero makes the two zeros one.
        (self.0 + 0.0).total_cmp(&(other.0 + 0.0))
    }
}

impl PartialOrd for Snr {
    fn partial_cmp(&self, other: &Snr) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Raises it by some decibels.
impl Add<f64> for Snr {
    type Output = Snr;

    fn add(self, decibels: f64) -> Snr {
        Snr(self.0 + decibels)
    }
}

impl fmt::Display for Snr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Snr::EXACT => f.pad("exact"),
            Snr::LOST => f.pad("lost"),
            Snr(decibels) => f.pad(&format!("{:.1} dB", decibels + 0.0)),
        }
    }
}

/// A masked score lies below this. The mildest mask in use adds -10,000.
const MASKED: f64 = -9e3;

/// A tensor holds a mask only if none of its elements lies between this and [`MASKED`].
const UNMASKED: f64 = -1e3;

/// The elements of a tensor, beside those of the one that it stands for.
pub(super) struct Elements {
    pub(super) expected: Vec<f64>,
    pub(super) actual: Vec<f64>,
    /// Whether they are labels or truth values, which are either right or wrong.
    are_labels: bool,
}

impl Elements {
    /// There are none unless the two have equally many.
    pub(super) fn of(expected: &Tensor, actual: &Tensor) -> Option<Elements> {
        Elements::read(expected, actual, numbers)
    }

    /// A few hundred of them, which is enough to recognise a tensor by.
    pub(super) fn sample(expected: &Tensor, actual: &Tensor) -> Option<Elements> {
        const SIZE: usize = 512;
        // A prime stride visits every row and column, whatever their lengths.
        const STRIDE: usize = 1_000_000_007;
        Elements::read(expected, actual, |tensor| {
            let element = |n| tensor.bits_at(n * STRIDE % tensor.count());
            (0..SIZE.min(tensor.count()))
                .map(|n| codec::decode(tensor.dtype(), element(n)))
                .collect()
        })
    }

    fn read(expected: &Tensor, actual: &Tensor, read: fn(&Tensor) -> Vec<f64>) -> Option<Elements> {
        // Bytes are pixels or quantised numbers.
        let are_labels = match expected.dtype() {
            DType::U8 | DType::I8 => false,
            dtype => !dtype.is_float(),
        };
        let is_comparable = expected.count() == actual.count();
        is_comparable.then(|| Elements {
            expected: read(expected),
            actual: read(actual),
            are_labels,
        })
    }

    /// Whether some of the expected elements are masked scores.
    pub(super) fn has_mask(&self) -> bool {
        let has = |test: fn(f64) -> bool| self.expected.iter().any(|&x| test(x));
        has(|x| x <= MASKED) && has(|x| x > UNMASKED) && !has(|x| x > MASKED && x <= UNMASKED)
    }

    /// Each expected element with the actual one. Masked scores that stay masked are left out: their
    /// size means nothing, and would drown every other error.
    pub(super) fn pairs(&self) -> impl Iterator<Item = (f64, f64)> + Clone {
        self.pairs_above(MASKED)
    }

    fn pairs_above(&self, masked: f64) -> impl Iterator<Item = (f64, f64)> + Clone {
        let has_mask = self.has_mask();
        let counts = move |&(x, y): &(f64, f64)| {
            let is_same_special = !x.is_finite() && (x == y || x.is_nan() && y.is_nan());
            !(is_same_special || has_mask && x <= masked && y <= masked)
        };
        self.expected.iter().copied().zip(self.actual.iter().copied()).filter(counts)
    }

    pub(super) fn snr(&self) -> Snr {
        self.snr_above(MASKED)
    }

    /// The ratio for a model's output, in which a large negative number may be a result. Only what
    /// lies beyond the range of `f16` is sure to be a mask.
    pub(super) fn output_snr(&self) -> Snr {
        self.snr().min(self.snr_above(f16::MIN.into()))
    }

    fn snr_above(&self, masked: f64) -> Snr {
        let energies = |(x, y): (f64, f64)| match self.are_labels {
            true => (1.0, f64::from(x != y)),
            false => (x * x, (x - y) * (x - y)),
        };
        let pairs = self.pairs_above(masked).map(energies);
        let (signal, noise) = pairs.fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        Snr::of_energies(signal, noise)
    }

    /// The ratio when each element counts alike, however small it is. It shows a small divisor
    /// that has become zero.
    pub(super) fn relative_snr(&self) -> Snr {
        let errors =
            self.pairs().filter(|(x, y)| x != y).map(|(x, y)| ((x - y) / x).powi(2).min(1.0));
        Snr::of_energies(self.expected.len() as f64, errors.sum())
    }

    /// The largest finite magnitude that is expected.
    pub(super) fn largest(&self) -> f64 {
        self.pairs().map(|(x, _)| x.abs()).filter(|x| x.is_finite()).fold(0.0, f64::max)
    }

    /// Whether any error exceeds this share of the [largest](Self::largest) element.
    pub(super) fn differ_by(&self, share: f64) -> bool {
        let bound = share * self.largest();
        !self.pairs().all(|(x, y)| (x - y).abs() <= bound)
    }
}

/// The ratio for an inner tensor.
pub(super) fn snr(expected: &Tensor, actual: &Tensor) -> Snr {
    match expected == actual {
        true => Snr::EXACT,
        false => Elements::of(expected, actual).map_or(Snr::LOST, |it| it.snr()),
    }
}

/// The ratio for a model's output, which must also keep its shape.
pub(super) fn output_snr(expected: &Tensor, actual: &Tensor) -> Snr {
    let elements = Elements::of(expected, actual).filter(|_| expected.shape() == actual.shape());
    elements.map_or(Snr::LOST, |it| it.output_snr())
}

pub(super) fn numbers(tensor: &Tensor) -> Vec<f64> {
    match (tensor.as_slice::<f32>(), tensor.as_slice::<f16>()) {
        (Ok(singles), _) => singles.iter().map(|&x| x.into()).collect(),
        (_, Ok(halves)) => halves.iter().map(|&x| x.into()).collect(),
        _ => codec::values(tensor).collect(),
    }
}

/// The elements of `tensor`, rounded to the type of `like`, and in its shape if they fill it.
pub(super) fn convert(tensor: &Tensor, like: &TensorType) -> Tensor {
    let shape = if tensor.count() == like.count() { like.shape() } else { tensor.shape() };
    let converted = match (like.dtype(), tensor.as_slice::<f32>(), tensor.as_slice::<f16>()) {
        (dtype, ..) if dtype == tensor.dtype() => TensorType::new(dtype, shape)
            .and_then(|ty| Tensor::from_bytes(ty, tensor.bytes().clone())),
        (DType::F16, Ok(singles), _) => {
            Tensor::new(shape, singles.iter().map(|&x| f16::from_f32(x)).collect())
        }
        (DType::F32, _, Ok(halves)) => {
            Tensor::new(shape, halves.iter().map(|x| x.to_f32()).collect())
        }
        (dtype, ..) => codec::tensor(dtype, shape, codec::values(tensor)),
    };
    converted.expect("the count is that of a tensor")
}

/// As [`convert`], but a finite element stays finite, as converters keep it in a constant.
pub(super) fn convert_saturating(tensor: &Tensor, like: &TensorType) -> Tensor {
    let is_narrower = |_: &Format| like.dtype().bits() < tensor.dtype().bits();
    let Some(Format { max, .. }) = Format::of(like.dtype()).filter(is_narrower) else {
        return convert(tensor, like);
    };
    let overflows = |x: f64| x.is_finite() && x.abs() > max;
    let elements = numbers(tensor);
    if !elements.iter().any(|&x| overflows(x)) {
        return convert(tensor, like);
    }
    let clamped = elements.into_iter().map(|x| if overflows(x) { max.copysign(x) } else { x });
    let clamped = codec::tensor(like.dtype(), tensor.shape(), clamped);
    convert(&clamped.expect("the shape is that of a tensor"), like)
}
