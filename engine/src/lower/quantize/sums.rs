//! The exact sums of products of quantised tensors, less their zero points.
//!
//! CPUs multiply `u8` by `i8` twice as fast as they would the differences. So constant weights are
//! multiplied as bytes, and the zero points come off the sums:
//!
//! ```text
//! Σ (x - a)(w - b) = Σ x w - a Σ (w - b) - b Σ x
//! ```

use itertools::izip;
use tensorproof_ir::DType;

use super::affine::{flip_sign, is_byte};
use super::{less_zero, unless_zero};
use crate::build::formula::cast;
use crate::build::{Border, Builder, Built, resized};
use crate::lower::call::Call;
use crate::lower::convolution::correlate;
use crate::lower::window::Sliding;
use crate::program::{Convolution, Dims, Size, Value, Window, shape};

/// An operand, with a zero point that broadcasts to it.
#[derive(Clone, Copy)]
pub(super) struct Bytes {
    pub codes: Value,
    pub zero: Option<Value>,
}

impl Bytes {
    /// The differences, in a type that holds them.
    fn centred(self, b: &mut Builder) -> Built {
        let dtype = if b.dtype(self.codes).is_float() { DType::F32 } else { DType::I16 };
        less_zero(b, self.codes, self.zero, dtype)
    }

    /// The same differences from codes of `dtype`, and a zero point in `i32` that may be needed.
    fn recoded(self, b: &mut Builder, dtype: DType) -> Built<Bytes> {
        if b.dtype(self.codes) == dtype {
            let zero = unless_zero(b, self.zero)?;
            return Ok(Bytes { zero: zero.map(|it| b.cast(it, DType::I32)).transpose()?, ..self });
        }
        let shift: i64 = if dtype == DType::U8 { 128 } else { -128 };
        let zero = match self.zero {
            Some(zero) if b.uniform(zero)? == Some(-shift as f64) => None,
            Some(zero) => Some(b.compute(cast(zero, DType::I32) + shift)?),
            None => Some(b.compute(cast(shift, DType::I32))?),
        };
        Ok(Bytes { codes: flip_sign(b, self.codes)?, zero })
    }
}

/// Both operands as `u8` and `i8`, if that pays. `Σ x` must have one factor for all the sums.
fn as_bytes(b: &mut Builder, x: Bytes, weights: Bytes) -> Built<Option<[Bytes; 2]>> {
    let are_bytes = [x, weights].iter().all(|operand| is_byte(b.dtype(operand.codes)));
    if !are_bytes || !b.is_constant(weights.codes) {
        return Ok(None);
    }
    let weights = weights.recoded(b, DType::I8)?;
    match weights.zero.is_none_or(|zero| b.rank(zero) == 0) {
        true => Ok(Some([x.recoded(b, DType::U8)?, weights])),
        false => Ok(None),
    }
}

/// `sums` less the zero points' shares. The `totals` of the weights, of which `depth` go into each
/// sum, and those of `x` are computed only if they are needed.
fn centre(
    b: &mut Builder,
    mut sums: Value,
    [x, weights]: [Bytes; 2],
    depth: Size,
    totals: [&dyn Fn(&mut Builder) -> Built; 2],
) -> Built {
    if let Some(zero) = x.zero {
        let mut total = totals[1](b)?;
        if let Some(own) = weights.zero {
            total = b.compute(total - own * depth)?;
        }
        sums = b.compute(sums - zero * total)?;
    }
    if let Some(zero) = weights.zero {
        let total = totals[0](b)?;
        sums = b.compute(sums - zero * total)?;
    }
    Ok(sums)
}

pub(super) fn product(b: &mut Builder, left: Bytes, right: Bytes) -> Built {
    if b.rank(left.codes).min(b.rank(right.codes)) >= 2
        && let Some([x, weights]) = as_bytes(b, left, right)?
    {
        b.keep_signed(right.codes, weights.codes)?;
        let (sums, depth) =
            (b.matmul(x.codes, weights.codes)?, b.shape(x.codes)[b.rank(x.codes) - 1]);
        let of_rows = |b: &mut Builder| {
            let ones = b.full(DType::I8, &shape![depth, 1], 1.0)?;
            b.matmul(x.codes, ones)
        };
        let of_columns = |b: &mut Builder| {
            let ones = b.full(DType::U8, &shape![1, depth], 1.0)?;
            b.matmul(ones, weights.codes)
        };
        return centre(b, sums, [x, weights], depth, [&of_rows, &of_columns]);
    }
    let mut operands = [left.centred(b)?, right.centred(b)?];
    if operands.iter().any(|&operand| b.dtype(operand).is_float()) {
        operands = [b.cast(operands[0], DType::F32)?, b.cast(operands[1], DType::F32)?];
    }
    b.matmul(operands[0], operands[1])
}

/// The convolution that `call`'s attributes describe. The image has one zero point.
pub(super) fn correlation(b: &mut Builder, call: &Call, image: Bytes, filters: Bytes) -> Built {
    let (shape, groups) = (b.dims(filters.codes), call.positive("group", Some(1))?);
    let Sliding { mut windows, field, .. } =
        Sliding::new(call, b.shape(image.codes), Some(&shape))?;
    let is_local = |window: &Window| {
        window.size.saturating_mul(window.dilation).max(window.before.unsigned_abs()) <= 64
    };
    if shape[1] > 1
        && windows.iter().all(|window| is_local(window) && window.stride <= 4)
        && let Some([x, weights]) = as_bytes(b, image, filters)?
        && (groups == 1 || weights.zero.is_none())
    {
        b.keep_signed(filters.codes, weights.codes)?;
        // Padding with the zero point makes it cancel there too.
        let mut padded = x.codes;
        if let Some(zero) = x.zero {
            let mut pads = vec![[Size::ZERO; 2]; 2];
            for (window, &inputs, &outputs) in izip!(&mut windows, &b.shape(padded)[2..], &field) {
                let reach = (outputs - 1) * window.stride + (window.size - 1) * window.dilation + 1;
                let before = Size::from(std::mem::take(&mut window.before) as i64);
                pads.push([before, (reach - before - inputs).max(0)]);
            }
            let zero = b.cast(zero, DType::U8)?;
            padded = b.pad(padded, &pads, Border::Constant(zero))?;
        }
        let convolution = Convolution { groups, windows };
        let sums = b.conv(padded, weights.codes, convolution.clone(), &field)?;
        let of_windows = |b: &mut Builder| {
            let ones = b.full(DType::I8, &resized(&shape, 0, 1), 1.0)?;
            b.conv(padded, ones, convolution.clone(), &field)
        };
        let of_filters = |b: &mut Builder| {
            let totals =
                b.sum(cast(weights.codes, DType::I32), &(1..shape.len()).collect::<Dims>())?;
            b.swap_axes(totals, 0, 1)
        };
        return centre(
            b,
            sums,
            [x, weights],
            shape[1..].iter().product(),
            [&of_windows, &of_filters],
        );
    }
    let [x, weights] = [image.centred(b)?, filters.centred(b)?];
    correlate(b, call, x, weights)
}
