//! The values that fill a tensor.
//!
//! Only exactly rounded arithmetic is used, so the data is the same on every platform.

use tensorproof_ir::{DType, Tensor, TensorType};
use tensorproof_reference::codec::{decode, encode, integer_range};

use super::layout::{Layout, power_of_two};
use crate::Source;

/// A kind of data. Each has a meaning for floats and for integers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fill {
    /// Small multiples of a power of two, whose dot products are exact in any order.
    Dyadic,
    /// Dyadic, and mostly zero.
    Sparse,
    /// Dyadic, with a few NaNs, infinities or integer extremes.
    Spiked,
    /// Dyadic and below zero, so that a zero from padding or initialisation would win a maximum.
    Negative,
    /// Moderate values that use every bit. Integers are as large as dot products allow.
    Smooth,
    /// Smooth, with minus infinity here and there, or over one end of each row.
    Masked,
    /// Each row has the same two stretches, which differ widely: zeros, a mask, noise, a large mean,
    /// a huge constant or rare outliers.
    Patchy,
    /// Magnitudes whose exponentials or squares overflow. Integers are as large as sums allow.
    Large,
    /// Magnitudes near an epsilon or near underflow.
    Small,
    /// A large mean with a small spread.
    Offset,
    /// Finite values of many magnitudes.
    Wide,
    /// A few values, the same throughout a case, repeated.
    Ties,
    /// Adjacent values, the same throughout a case, which a narrower type cannot tell apart.
    Close,
    /// Rising throughout, so that the least value is in the first vector and the greatest in the
    /// last.
    Rising,
    /// The reverse.
    Falling,
    /// Something of everything, special values above all.
    Mixed,
    /// Any bit pattern.
    Bits,
    /// Mostly 1 and -1, so that long products stay in range.
    Factors,
    /// Integers that any integer can be divided by.
    Divisors,
    /// Multiples of a quarter that reach past the range of a byte.
    Quarters,
    /// 1/4 to 2.
    PowersOfTwo,
    /// Whole numbers between two bounds, both included.
    Whole(i64, i64),
    /// Real numbers between two bounds.
    Within(f64, f64),
    /// Values that are hard to convert to a type, but whose conversion is defined.
    BoundFor(DType),
}

use Fill::*;

impl Fill {
    /// Whether sums of products of such data and [`Dyadic`] weights tend to be exact.
    pub(crate) fn is_exact(self) -> bool {
        matches!(self, Dyadic | Sparse | Spiked | Negative | Ties | Quarters | Whole(..))
    }

    /// Makes a tensor. Tensors with the same `palette` share their [`Ties`] and [`Close`] values.
    pub(super) fn tensor(self, ty: TensorType, seed: u64, palette: u64) -> Tensor {
        let (dtype, count) = (ty.dtype(), ty.count());
        let longest = ty.shape().iter().copied().max().unwrap_or(1).max(1);
        let terms = if ty.shape().len() > 2 { longest.max(count.min(64)) } else { longest };
        let row = ty.shape().last().copied().unwrap_or(1);
        let source = Source::from_seed(seed);
        let style = if matches!(self, Ties | Close) { palette } else { source.bits() };
        let painter = Painter { dtype, terms, row, source, style: Source::from_seed(style) };
        let mut bits = if dtype == DType::Bool {
            let percent = painter.style.pick(&[50, 50, 50, 50, 15, 85, 0, 100]);
            painter.repeat(count, || painter.source.chance(percent).into())
        } else if dtype.is_float() {
            painter.floats(self, count)
        } else {
            painter.integers(self, count)
        };
        if self == Spiked && count > 0 && dtype != DType::Bool {
            painter.spike(&mut bits);
        }
        Tensor::from_bits(ty, bits).expect("there is a value for each element")
    }
}

const INFINITY: f64 = f64::INFINITY;

/// Where functions change their formula, and where conversions change their mind.
#[rustfmt::skip]
const LANDMARKS: [f64; 30] = [
    0.5, 1.0, 1.0, 1.5, 2.0, 2.5, 3.0, 6.0, 9.0, 17.0, 20.0, 50.0, 88.0, 89.0, 104.0, 127.0, 255.0,
    710.0, 65504.0, 4194304.5, 8388609.0, 16777216.0, 2147483648.0, 4294967296.0,
    4503599627370497.0, 9223372036854775808.0, 1e-4, 1e-8, std::f64::consts::FRAC_PI_2,
    std::f64::consts::PI,
];

/// Chooses the elements of one tensor.
struct Painter {
    dtype: DType,
    /// About how many elements one sum may take in.
    terms: usize,
    /// The size of the last axis.
    row: usize,
    /// Choices for each element.
    source: Source,
    /// Choices for the whole tensor.
    style: Source,
}

impl Painter {
    fn repeat(&self, count: usize, element: impl Fn() -> u64) -> Vec<u64> {
        (0..count).map(|_| element()).collect()
    }

    /// Consecutive whole numbers that end near zero, where every type can tell them apart.
    fn ramp(&self, fill: Fill, count: usize) -> impl Iterator<Item = i128> {
        let (step, last) =
            (if fill == Rising { 1 } else { -1 }, i128::from(self.style.int(-3..=9)));
        (0..count as i128).rev().map(move |left| last - step * left)
    }

    fn floats(&self, fill: Fill, count: usize) -> Vec<u64> {
        let Painter { dtype, source, style, .. } = self;
        let layout = Layout::of(*dtype);
        let values = |value: &dyn Fn() -> f64| self.repeat(count, || encode(*dtype, value()));
        let scaled = |exponents: &[i64]| {
            let scale = power_of_two(style.pick(exponents));
            values(&|| signed_unit(source) * scale)
        };
        match fill {
            Dyadic | Sparse | Spiked | Negative | Divisors => {
                // A sum of `terms` products must stay among the integers that the type holds.
                let room = 1usize << layout.precision.min(24);
                let reach = (room / self.terms).isqrt().clamp(1, 8) as i64;
                let percent = if fill == Sparse { 25 } else { (100 * room / self.terms).min(100) };
                let step = power_of_two(style.int(-2..=0));
                values(&|| match fill {
                    Negative => source.int(-2 * reach..=-1) as f64 * step,
                    _ if source.chance(percent.max(1)) => source.int(-reach..=reach) as f64 * step,
                    _ => 0.0,
                })
            }
            Smooth => scaled(&[0, 0, 1, 2, 3]),
            Masked => {
                let edge = style.below(self.row).max(style.below(self.row));
                let (hidden, percent) = style.pick(&[
                    (0..0, 30),
                    (0..edge, 0),
                    (0..edge, 0),
                    (self.row - edge..self.row, 0),
                ]);
                let is_masked = |at| hidden.contains(&(at % self.row)) || source.chance(percent);
                let value = |at| if is_masked(at) { -INFINITY } else { signed_unit(source) };
                (0..count).map(|at| encode(*dtype, value(at))).collect()
            }
            Patchy => {
                let (edge, kinds) = (style.below(self.row), [style.below(6), style.below(6)]);
                let huge = power_of_two(style.pick(&[13, 20, 30]).min(layout.max_exponent / 2));
                let value = |at: usize| match kinds[usize::from(at % self.row > edge)] {
                    0 => 0.0,
                    1 => source.below(2) as f64,
                    2 => huge + signed_unit(source),
                    3 => huge,
                    4 if source.below(256) == 0 => huge * signed_unit(source),
                    _ => signed_unit(source),
                };
                (0..count).map(|at| encode(*dtype, value(at))).collect()
            }
            Large => scaled(&[5, 7, 8, 10, layout.max_exponent / 2 + 3]),
            Small => scaled(&[-5, -8, -8, -11, -layout.max_exponent / 2 - 6, -layout.max_exponent]),
            Offset => {
                let mean = style.pick(&[100.0, -120.0, 1000.0, -1000.0, 10000.0]);
                values(&|| mean + source.int(-16..=16) as f64 / 4.0)
            }
            Wide => values(&|| wide(source, layout.max_exponent.min(80) / 2)),
            Ties => {
                let any = || match style.below(8) {
                    0 => encode(*dtype, style.pick(&[INFINITY, -INFINITY, -INFINITY])),
                    1 => layout.largest | style.pick(&[0, layout.sign, layout.sign]),
                    2 => encode(*dtype, style.pick(&[0.0, -0.0])),
                    _ => encode(*dtype, style.int(-3..=3) as f64),
                };
                let mut palette = self.repeat(style.pick(&[1, 2, 2, 3, 3, 4]), any);
                // The two zeros tie as well.
                if style.chance(12) {
                    palette =
                        [0.0, -0.0, style.pick(&[1.0, -1.0])].map(|x| encode(*dtype, x)).into();
                }
                self.repeat(count, || source.pick(&palette))
            }
            Close => {
                let centre = encode(*dtype, (1.25 + unit(style) / 2.0) * style.pick(&[1.0, -4.0]));
                self.repeat(count, || centre + source.below(3) as u64)
            }
            Rising | Falling => {
                let step = power_of_two(style.pick(&[-6, -3, 2]));
                self.ramp(fill, count).map(|height| encode(*dtype, height as f64 * step)).collect()
            }
            Mixed => self.repeat(count, || self.mixed_float(&layout)),
            Bits => self.repeat(count, || layout.quiet(source.bits())),
            Factors => values(&|| match source.below(self.terms) {
                ..6 => source.pick(&[2.0, 0.5, -2.0, 0.5, 1.5, 0.75, 3.0, -0.25]),
                _ => source.pick(&[1.0, -1.0]),
            }),
            Quarters => {
                let reach = style.pick(&[24, 200, 1200]);
                values(&|| source.int(-reach..=reach) as f64 / 4.0)
            }
            PowersOfTwo => values(&|| power_of_two(source.int(-2..=1))),
            Whole(low, high) => values(&|| source.int(low..=high) as f64),
            Within(low, high) => values(&|| low + unit(source) * (high - low)),
            BoundFor(to) if to.is_integer() => values(&|| self.within_range_of(to, &layout)),
            BoundFor(DType::F8E8M0) => values(&|| wide(source, layout.max_exponent).abs()),
            BoundFor(to) if to.is_float() && to.bits() <= dtype.bits() => {
                self.repeat(count, || match self.midpoint(to) {
                    Some(midpoint) => self.nudged(encode(*dtype, midpoint), &layout),
                    None => self.mixed_float(&layout),
                })
            }
            BoundFor(_) => self.floats(Mixed, count),
        }
    }

    fn mixed_float(&self, layout: &Layout) -> u64 {
        let Painter { dtype, source, .. } = self;
        let value = |value| encode(*dtype, value);
        let sign = if source.chance(50) { layout.sign } else { 0 };
        match source.below(20) {
            _ if dtype.bits() <= 8 => source.bits(),
            0..3 | 19 => value(source.pick(&[0.0, 0.0, INFINITY, INFINITY, f64::NAN])) | sign,
            3 => source.pick(&[1, layout.normal - 1, layout.normal, layout.largest]) | sign,
            4..7 => self.nudged(value(source.pick(&LANDMARKS)), layout) | sign,
            7..10 => value(source.int(-12..=12) as f64 / 2.0),
            10..12 => layout.quiet(source.bits()),
            12..14 => value(wide(source, layout.max_exponent.min(30))),
            _ => value(signed_unit(source) * source.pick(&[1.0, 1.0, 4.0, 4.0, 12.0, 100.0])),
        }
    }

    /// `bits`, or the float next to it.
    fn nudged(&self, bits: u64, layout: &Layout) -> u64 {
        let is_inner = (1..layout.largest).contains(&(bits & !layout.sign));
        if is_inner { bits.wrapping_add_signed(self.source.pick(&[0, 0, 1, -1])) } else { bits }
    }

    /// More often than not, a value half way between two neighbours in `to`.
    fn midpoint(&self, to: DType) -> Option<f64> {
        let (source, layout) = (&self.source, Layout::of(to));
        let below = match source.below(12) {
            0 => layout.largest,
            1 => source.below(4) as u64,
            2..8 => source.bits() % layout.largest,
            _ => return None,
        };
        let neighbour = if below == layout.largest { below - 1 } else { below + 1 };
        let (low, next) = (decode(to, below), decode(to, neighbour));
        Some((low + (next - low).abs() / 2.0) * source.pick(&[1.0, -1.0]))
    }

    /// A float, often with a fraction, whose whole part fits the integer type `to`.
    fn within_range_of(&self, to: DType, layout: &Layout) -> f64 {
        let source = &self.source;
        let width = (to.bits() - usize::from(to.is_signed_integer())) as i64;
        let width = width.min(layout.max_exponent);
        let below_one = 1.0 - power_of_two(-(layout.precision as i64));
        let magnitude = match source.below(6) {
            0 => below_one * power_of_two(source.pick(&[0, 1, width])),
            1 | 2 => source.below(4 << width.min(3)) as f64 / 4.0,
            3 => unit(source) * below_one * power_of_two(width),
            _ => unit(source) * below_one * power_of_two(source.int(0..=width)),
        };
        if to.is_signed_integer() && source.chance(50) { -magnitude } else { magnitude }
    }

    fn integers(&self, fill: Fill, count: usize) -> Vec<u64> {
        let Painter { dtype, source, style, .. } = self;
        let (min, max) = integer_range(*dtype);
        let values = |value: &dyn Fn() -> i128| {
            let fit = |value: i128| if min == 0 { value.abs() } else { value }.clamp(min, max);
            self.repeat(count, || fit(value()) as u64)
        };
        let up_to = |reach: i128| i128::from(source.bits()) % (2 * reach + 1) - reach;
        let sum_reach = (max / self.terms as i128).max(1);
        // Past these, f32 and f64 no longer hold every integer.
        let beyond_floats = match dtype.bits() {
            64 => style.pick(&[1 << 24, 1 << 32, 1 << 53, 1 << 53, 1 << 55]),
            32 => 1 << 24,
            _ => max / 4,
        };
        match fill {
            Dyadic | Spiked | Small | Masked | Patchy => {
                values(&|| up_to(sum_reach.isqrt().min(8)))
            }
            Sparse => values(&|| if source.chance(25) { up_to(4) } else { 0 }),
            Negative => values(&|| up_to(4) - 5),
            Smooth => values(&|| up_to(sum_reach.isqrt())),
            Large => values(&|| up_to(sum_reach)),
            Offset => values(&|| beyond_floats.min(sum_reach) + up_to(8)),
            Close => {
                let centre = style.pick(&[beyond_floats, -beyond_floats, max - 1, max / 2 + 1]);
                values(&|| centre + up_to(1))
            }
            Ties => {
                let any = |_| style.pick(&[min, max, -2, -1, 0, 1, 2, 3]);
                let palette: Vec<i128> = (0..style.size(1..=4)).map(any).collect();
                values(&|| source.pick(&palette))
            }
            Rising | Falling => {
                self.ramp(fill, count).map(|height| height.clamp(min, max) as u64).collect()
            }
            Wide | Mixed | BoundFor(_) => values(&|| self.mixed_integer()),
            Bits | Quarters => self.repeat(count, || source.bits()),
            Factors => {
                let reach = (1 << (dtype.bits() / 5)) - 1;
                let reach = style.pick(&[3, reach]);
                values(&|| if source.below(self.terms) < 5 { up_to(reach) | 1 } else { 1 })
            }
            Divisors => {
                let large = style.pick(&[0, 0, 30]);
                let any = || if source.chance(large) { self.mixed_integer() } else { up_to(8) };
                values(&|| match any() {
                    0 | -1 => 2,
                    divisor => divisor,
                })
            }
            PowersOfTwo => values(&|| 1 << source.below(3)),
            Whole(low, high) => values(&|| match source.below(8) {
                0 => low.into(),
                1 => high.into(),
                _ => source.int(low..=high).into(),
            }),
            Within(low, high) => values(&|| source.int(low as i64..=high as i64).max(1).into()),
        }
    }

    fn mixed_integer(&self) -> i128 {
        let (source, width) = (&self.source, self.dtype.bits());
        let (min, max) = integer_range(self.dtype);
        let magnitude = match source.below(10) {
            0 => return source.pick(&[min, min + 1, max, max - 1]),
            1 | 2 => (1 << source.below(width)) + source.pick(&[-1, 0, 1]),
            3 => {
                // Half way between two floats of some precision, or next to it.
                let top = source.below(width);
                let half = top.saturating_sub(source.pick(&[8, 11, 24, 53]));
                (1 << top) + (source.pick(&[1, 3]) << half) + source.pick(&[-1, 0, 1])
            }
            4 | 5 => i128::from(source.bits() >> (63 - source.below(width))),
            _ => source.below(10) as i128,
        };
        magnitude * source.pick(&[1, -1])
    }

    /// Overwrites a few elements with special values, favouring the first and the last.
    fn spike(&self, bits: &mut [u64]) {
        let (dtype, source) = (self.dtype, &self.source);
        for _ in 0..source.size(1..=3).min(bits.len().div_ceil(4)) {
            let anywhere = source.below(bits.len());
            let special = if dtype.is_float() {
                encode(dtype, source.pick(&[f64::NAN, f64::NAN, INFINITY, -INFINITY, -0.0]))
            } else {
                let (min, max) = integer_range(dtype);
                source.pick(&[min, max]) as u64
            };
            bits[source.weighted(&[(4, anywhere), (1, 0), (1, bits.len() - 1)])] = special;
        }
    }
}

/// From 0 up to but excluding 1.
fn unit(source: &Source) -> f64 {
    (source.bits() >> 11) as f64 * power_of_two(-53)
}

fn signed_unit(source: &Source) -> f64 {
    2.0 * unit(source) - 1.0
}

fn wide(source: &Source, max_exponent: i64) -> f64 {
    signed_unit(source) * power_of_two(source.int(-max_exponent..=max_exponent))
}
