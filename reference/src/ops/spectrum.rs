//! DFT, STFT and MelWeightMatrix.

use itertools::Itertools;
use tensorproof_ir::{DType, require};

use crate::Result;
use crate::call::Call;
use crate::codec::Format;
use crate::number::{Interval, Math, Scalar};
use crate::shape::{self, flatten};
use crate::value::Value;

/// Sums `x[n] * exp(sign * 2πi * k * n / length)` for any signal and any `k`.
struct Transform<'a> {
    m: Math<'a>,
    /// The cosine and the signed sine of each multiple of the angle.
    roots: Vec<[f64; 2]>,
}

impl<'a> Transform<'a> {
    fn new(call: &Call<'a>, length: usize, sign: f64) -> Result<Self> {
        require!(length > 0, "the transform is empty");
        call.budget.reserve(&[length])?;
        let half_turns = (0..length).map(|n| 2.0 * n as f64 / length as f64);
        let roots = half_turns.map(|x| [pxfm::f_cospi(x), sign * pxfm::f_sinpi(x)]).collect();
        Ok(Transform { m: call.math, roots })
    }

    /// Both parts of the first `bins` sums.
    fn of(&self, signal: &[[Scalar; 2]], bins: usize) -> Vec<[Scalar; 2]> {
        let bounds = signal.iter().map(|x| x.map(Scalar::bounds)).collect_vec();
        let Some(error) = self.error(&bounds) else { return vec![[self.m.anything(); 2]; bins] };
        let centres = bounds.iter().map(|x| x.map(|x| x.lo.midpoint(x.hi))).collect_vec();
        let bin = |k: usize| {
            let terms =
                centres.iter().enumerate().map(|(n, x)| (x, self.roots[k * n % self.roots.len()]));
            terms.fold([0.0; 2], |[re, im], ([a, b], [c, d])| {
                [re + (a * c - b * d), im + (a * d + b * c)]
            })
        };
        let part = |y| self.m.either_zero(self.m.inexact(Interval::point(y), |_| error).into());
        (0..bins).map(|k| bin(k).map(part)).collect()
    }

    /// How far any bin may be off, unless the signal leaves the result undefined.
    ///
    /// A fast transform mixes every sample into every bin, so the error goes by the sum of all
    /// magnitudes. A plain sum rounds once for each sample. A fast one has a turn and a sum at each
    /// halving, some 8 roundings with those of the root, and Bluestein's method takes three such
    /// transforms of up to four times the length.
    fn error(&self, signal: &[[Interval; 2]]) -> Option<f64> {
        let (parts, length) = (signal.as_flattened(), self.roots.len() as f64);
        let format = Format::of(self.m.dtype)?;
        let mass: f64 = parts.iter().map(|x| x.magnitude()).sum();
        let is_finite = parts.iter().all(|x| x.is_finite() && !x.nan);
        let may_overflow = 4.0 * mass > format.max && !self.m.rules.concrete;
        let roundings = length + 24.0 * (4.0 * length).log2();
        let underflow =
            if self.m.may_flush() { format.min_normal() } else { format.min_subnormal() };
        let each = if mass > 0.0 { self.m.unit * mass + underflow } else { 0.0 };
        let given: f64 = parts.iter().map(|x| (x.hi - x.lo) / 2.0).sum();
        (is_finite && !may_overflow).then_some(given + roundings * each)
    }
}

/// The number whose parts start at `position` of `x`.
fn number(m: &Math, x: &Value, position: usize, parts: usize) -> [Scalar; 2] {
    [0, 1].map(|part| if part < parts { m.read(x.get(position + part)) } else { m.zero() })
}

pub(super) fn dft(call: &Call) -> Result<Value> {
    let (m, x) = (&call.math, call.input(0)?);
    let default = call.int("axis", if call.opset < 20 { 1 } else { -2 });
    let axis = shape::axis(call.optional(2).map_or(Ok(default), |_| call.integer(2))?, x.rank())?;
    let (last, given) = (x.rank() - 1, x.shape()[axis]);
    let parts = x.shape()[last];
    require!(axis < last && matches!(parts, 1 | 2), "the last axis must hold a number's parts");
    let (is_inverse, is_half) = (call.flag("inverse", false), call.flag("onesided", false));
    require!(
        !is_half || is_inverse == (parts == 2),
        "a one-sided spectrum is that of a real signal"
    );
    let gives_real = is_half && is_inverse;
    let default = if gives_real { 2 * (given as i64 - 1) } else { given as i64 };
    let length =
        shape::size("the length", call.optional(1).map_or(Ok(default), |_| call.integer(1))?)?;
    let transform = Transform::new(call, length, if is_inverse { 1.0 } else { -1.0 })?;

    let mut shape = x.shape().to_vec();
    shape[axis] = if is_half && !is_inverse { length / 2 + 1 } else { length };
    shape[last] = if gives_real { 1 } else { 2 };
    call.budget.reserve(&shape)?;
    call.budget.spend(&shape, 2 * length)?;
    let lanes = shape::reduced_shape(&shape, &[axis, last], true);
    let spectra = shape::map_indices(&lanes, |index| {
        let (start, stride) = (flatten(index, x.shape()), shape::volume(&x.shape()[axis + 1..]));
        let at =
            |n| if n < given { number(m, x, start + n * stride, parts) } else { [m.zero(); 2] };
        let conjugate = |[re, im]: [Scalar; 2]| [re, m.neg(im)];
        let sample =
            |n| if gives_real && 2 * n > length { conjugate(at(length - n)) } else { at(n) };
        transform.of(&(0..length).map(sample).collect_vec(), shape[axis])
    });
    call.tabulate(m.dtype, &shape, |index| {
        let lane = flatten(index.iter().zip(&lanes).map(|(i, size)| i % size), &lanes);
        let y = spectra[lane][index[axis]][index[last]];
        if is_inverse { m.div(y, m.constant(length as f64)) } else { y }
    })
}

pub(super) fn stft(call: &Call) -> Result<Value> {
    let (m, x, window) = (&call.math, call.input(0)?, call.optional(2));
    // PyTorch exports a real signal without its last axis, and onnxruntime takes that.
    let [batch, samples, parts] = match *x.shape() {
        [batch, samples] => [batch, samples, 1],
        _ => call.dimensions(0)?,
    };
    let is_half = call.flag("onesided", true);
    require!(
        parts == 1 || parts == 2 && !is_half,
        "the signal must be real, or complex and two-sided"
    );
    let step = shape::size("the step", call.integer(1)?)?;
    let length = match call.optional(3) {
        Some(_) => shape::size("the frame's length", call.integer(3)?)?,
        None => window.map_or(samples, Value::count),
    };
    call.expect_shape(2, &[length])?;
    require!(
        step > 0 && length <= samples,
        "frames of {length}, {step} apart, do not fit {samples}"
    );
    let transform = Transform::new(call, length, -1.0)?;
    let (frames, bins) =
        ((samples - length) / step + 1, if is_half { length / 2 + 1 } else { length });
    let shape = [batch, frames, bins, 2];
    call.budget.reserve(&shape)?;
    call.budget.spend(&shape, 2 * length)?;
    let spectra = shape::map_indices(&[batch, frames], |index| {
        let sample = |n: usize| {
            let x = number(m, x, (index[0] * samples + index[1] * step + n) * parts, parts);
            window.map_or(x, |window| x.map(|x| m.mul(x, m.read(window.get(n)))))
        };
        transform.of(&(0..length).map(sample).collect_vec(), bins)
    });
    call.result(m.dtype, &shape, spectra.concat().into_flattened())
}

/// The text gives the scale and says that the bands are triangles. Where their corners lie is only
/// in ONNX's own code, which its test follows.
pub(super) fn mel_weight_matrix(call: &Call) -> Result<Value> {
    let output = call.math.of(call.node.dtype("output_datatype")?.unwrap_or(DType::F32));
    let size = |index| shape::size("a size", call.integer(index)?);
    let (bands, length, rate) = (size(0)?, size(1)?, size(2)? as f64);
    let hertz = |index| -> Result<f64> { Ok(call.input(index)?.reshape(&[])?.floats()?[0]) };
    let (lower, upper) = (hertz(3)?, hertz(4)?);
    let fits = rate > 0.0 && 0.0 <= lower && lower <= upper && upper <= rate / 2.0;
    require!(fits, "{lower} to {upper} Hz does not lie below half of the rate of {rate}");
    call.budget.reserve(&[length / 2 + 1, bands])?;

    // The scale's factor cancels on the way back to hertz.
    let [low, high] = [lower, upper].map(|hertz| pxfm::f_log1p(hertz / 700.0));
    let unit = call.math.of(call.input(3)?.dtype()).unit.max(Format::F32.unit());
    let corner = |index: usize| {
        let mel = low + (high - low) * index as f64 / (bands + 2) as f64;
        let hertz = 700.0 * pxfm::f_expm1(mel);
        // Each of some eight roundings of the exponent is relative to it, and grows with it.
        let error = if call.math.rules.concrete {
            0.0
        } else {
            8.0 * unit * (1.0 + high) * (700.0 + hertz)
        };
        [hertz - error, hertz + error]
            .map(|hertz| ((length + 1) as f64 * hertz.max(0.0) / rate).floor())
    };
    let corners = (0..bands + 2).map(corner).collect_vec();
    let m =
        if output.is_float() && output.dtype.bits() < 32 { output } else { output.of(DType::F32) };
    call.tabulate(output.dtype, &[length / 2 + 1, bands], |index| {
        let (bin, [left, peak, right]) =
            (index[0] as f64, [0, 1, 2].map(|at| corners[index[1] + at]));
        let weight = |end: usize, peak: f64| match bin {
            _ if bin == peak => m.one(),
            _ if bin <= left[end] || bin >= right[end] => m.zero(),
            _ if bin < peak => m.div(m.constant(bin - left[end]), m.constant(peak - left[end])),
            _ => m.div(m.constant(right[end] - bin), m.constant(right[end] - peak)),
        };
        let is_near_peak = (peak[0]..=peak[1]).contains(&bin);
        let weights =
            [0, 1].into_iter().cartesian_product(peak).map(|(end, peak)| weight(end, peak));
        let y =
            weights.chain(is_near_peak.then(|| m.one())).reduce(Scalar::union).unwrap_or(m.zero());
        if output.is_float() { output.either_zero(y.settled()) } else { output.cast(y) }
    })
}
