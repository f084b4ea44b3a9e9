//! The discrete Fourier transform of each row of a matrix, in products and maps.
//!
//! A short transform is one product with a table. A longer one splits in two by Cooley and Tukey's
//! rule, into a product, a turn of each element, and shorter transforms. One whose length has no
//! small factor becomes a convolution by Bluestein's rule. Tables are made in `f64`, and folded.

use std::f64::consts::TAU;

use tensorproof_ir::DType;

use crate::build::formula::{cast, equal, less, min, select, unary};
use crate::build::{Builder, Built};
use crate::program::{Unary, Value, shape};

/// The longest transforms that are one product: where the length splits, and where it does not.
const DIRECT: [usize; 2] = [64, 512];
/// The largest factor that is split off by choice.
const FACTOR: usize = 32;

/// Complex numbers, in a plane for each part. Real ones have only the first.
#[derive(Clone, Copy)]
pub(super) struct Complex {
    pub re: Value,
    pub im: Option<Value>,
}

impl Complex {
    pub(super) fn map(self, mut f: impl FnMut(Value) -> Built) -> Built<Complex> {
        Ok(Complex { re: f(self.re)?, im: self.im.map(f).transpose()? })
    }

    pub(super) fn planes(self) -> Vec<Value> {
        [self.re].into_iter().chain(self.im).collect()
    }

    /// The product with `other`, which is not real.
    fn times(self, b: &mut Builder, other: Complex) -> Built<Complex> {
        let [c, d] = [other.re, other.im.expect("a factor is complex")];
        let (re, im) = match self.im {
            Some(im) => (self.re * c - im * d, self.re * d + im * c),
            None => (self.re * c, self.re * d),
        };
        Ok(Complex { re: b.compute(re)?, im: Some(b.compute(im)?) })
    }

    /// The two halves of `axis`.
    fn halves(b: &mut Builder, x: Value, axis: usize) -> Built<Complex> {
        let half = b.shape(x)[axis] / 2;
        Ok(Complex { re: b.prefix(x, axis, half)?, im: Some(b.slice(x, axis, half..half * 2)?) })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Fourier {
    pub dtype: DType,
    /// The sign of the exponent, which is -1 for the forward transform.
    pub sign: f64,
}

impl Fourier {
    /// The first `bins` of the transform of each row of `x`.
    pub(super) fn transform(self, b: &mut Builder, x: Complex, bins: usize) -> Built<Complex> {
        let [rows, length] = b.sizes(x.re, "the signal")?;
        let length = length.concrete();
        let divides = |factor: &usize| length.is_multiple_of(*factor) && *factor < length;
        let small = (2..=FACTOR.min(length.isqrt())).rev().find(divides);
        let first = match small.or_else(|| (2..=DIRECT[1]).find(divides)) {
            Some(factor) if length > DIRECT[0] => factor,
            None if length > DIRECT[1] => return self.by_convolution(b, x, bins),
            _ => {
                let (planes, table) = (b.concat(&x.planes(), 1)?, self.table(b, x, length, bins)?);
                let product = b.matmul(planes, table)?;
                return Complex::halves(b, product, 1);
            }
        };
        let rest = length / first;
        let planes = x.map(|plane| b.reshape(plane, &shape![rows, first, rest]))?.planes();
        let (planes, table) = (b.concat(&planes, 1)?, self.table(b, x, first, first)?);
        let table = b.swap_axes(table, 0, 1)?;
        let product = b.matmul(table, planes)?;
        let turns = self.powers(b, [first, rest], length)?;
        let turned = Complex::halves(b, product, 1)?.times(b, turns)?;
        let turned = turned.map(|plane| b.flatten(plane, 0..2))?;
        let kept = bins.div_ceil(first);
        self.transform(b, turned, kept)?.map(|plane| {
            let plane = b.reshape(plane, &shape![rows, first, kept])?;
            let plane = b.swap_axes(plane, 1, 2)?;
            let plane = b.flatten(plane, 1..3)?;
            b.slice(plane, 1, 0..bins)
        })
    }

    fn by_convolution(self, b: &mut Builder, x: Complex, bins: usize) -> Built<Complex> {
        let length = b.shape(x.re)[1].concrete();
        let size = (length + bins - 1).next_power_of_two();
        let steps = b.iota(length)?;
        let squares = b.compute(steps * steps)?;
        let chirp = self.roots(b, squares, 2 * length)?;
        // The filter is the chirp's conjugate, at each distance from a sample to a bin.
        let places = b.iota(size)?;
        let places = b.unsqueeze(places, 0)?;
        let distances =
            b.compute(min(select(less(places, bins), places, -places + size), length))?;
        let (squares, inverse) =
            (b.compute(distances * distances)?, Fourier { sign: -self.sign, ..self });
        let filter = inverse.roots(b, squares, 2 * length)?;
        let filter = self.transform(b, filter, size)?.map(|plane| b.compute(plane / size))?;
        let padded =
            x.times(b, chirp)?.map(|plane| b.pad_with(plane, 1, [0, size - length], 0.0))?;
        let filtered = self.transform(b, padded, size)?.times(b, filter)?;
        let chirp = chirp.map(|plane| b.slice(plane, 0, 0..bins))?;
        inverse.transform(b, filtered, bins)?.times(b, chirp)
    }

    /// The real matrix that takes the planes of a row like `x` to those of its transform.
    fn table(self, b: &mut Builder, x: Complex, length: usize, bins: usize) -> Built {
        let roots = self.powers(b, [length, bins], length)?.planes();
        let of_real = b.concat(&roots, 1)?;
        if x.im.is_none() {
            return Ok(of_real);
        }
        let negated = b.compute(-roots[1])?;
        let of_imaginary = b.concat(&[negated, roots[0]], 1)?;
        b.concat(&[of_real, of_imaginary], 0)
    }

    /// The root of unity of this `order`, to the power of the row times the column.
    fn powers(self, b: &mut Builder, [rows, columns]: [usize; 2], order: usize) -> Built<Complex> {
        let (rows, columns) = (b.iota(rows)?, b.iota(columns)?);
        let rows = b.unsqueeze(rows, 1)?;
        let exponents = b.compute(rows * columns)?;
        self.roots(b, exponents, order)
    }

    fn roots(self, b: &mut Builder, exponents: Value, order: usize) -> Built<Complex> {
        let angles =
            b.compute(cast(exponents % order, DType::F64) * (self.sign * TAU / order as f64))?;
        // On an axis a part is exactly 0, so that the first bin of a real signal is real.
        let quarters = b.compute(exponents % order * 4usize % (2 * order))?;
        let mut part = |function, vanishes_at: usize| {
            let vanishes = equal(quarters, vanishes_at);
            b.compute(cast(select(vanishes, 0.0, unary(function, angles)), self.dtype))
        };
        Ok(Complex { re: part(Unary::Cos, order)?, im: Some(part(Unary::Sin, 0)?) })
    }
}
