//! Recognises normalisation, softmax, GELU, Mish and Swish where an exporter spelled them out.

use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};

use super::Readers;
use super::matcher::{Matcher, uniform_f32};
use crate::program::{Binary, Map, Operation, Primitive, Program, Reduction, Size, Unary, Value};

pub(super) fn fuse(program: &mut Program, readers: &Readers) {
    for &value in &readers.needed {
        let matcher = Matcher(program);
        let layers = [
            Matcher::normalization,
            Matcher::softmax,
            Matcher::log_softmax,
            Matcher::gelu,
            Matcher::mish,
            Matcher::swish,
        ];
        if let Some((primitive, x)) = layers.iter().find_map(|layer| layer(&matcher, value)) {
            program.redefine(value, primitive, &[x]);
        }
    }
}

impl Matcher<'_> {
    /// `d / sqrt(mean(d * d) + epsilon)`, where `d` may be `x - mean(x)`.
    fn normalization(&self, value: Value) -> Option<(Primitive, Value)> {
        let quotient =
            self.binary(Binary::Div, value).and_then(|[d, root]| Some((d, self.spread(root)?)));
        let (d, root) = quotient.or_else(|| {
            self.either_way(Binary::Mul, value, |d, scale| {
                let [one, root] = self.binary(Binary::Div, self.spread(scale)?)?;
                self.is(one, 1.0).then_some((d, root))
            })
        })?;
        let shifted = self.unary(Unary::Sqrt, root)?;
        let (variance, epsilon) =
            self.either_way(Binary::Add, shifted, |v, e| Some((v, uniform_f32(self.0, e)?)))?;
        let (square, axis) = self.trailing_mean(variance)?;
        (self.binary(Binary::Mul, square)? == [d, d]).then_some(())?;
        let is_centring = |&[x, mean]: &[Value; 2]| {
            self.spread(mean).and_then(|mean| self.trailing_mean(mean)) == Some((x, axis))
        };
        let x = self.binary(Binary::Sub, d).filter(is_centring).map(|[x, _]| x);
        let epsilon = f64::from(epsilon).to_bits();
        Some((
            Operation::Normalize { axis, centred: x.is_some(), epsilon, epilogue: vec![] }.into(),
            x.unwrap_or(d),
        ))
    }

    /// `e / sum(e)` along the last axis, for `e = exp(x - max(x))`.
    fn softmax(&self, value: Value) -> Option<(Primitive, Value)> {
        let [powers, total] = self.binary(Binary::Div, value)?;
        let (x, axis) = self.sum_of_powers(self.spread(total)?, self.unary(Unary::Exp, powers)?)?;
        (axis + 1 == self.0[x].shape.len())
            .then_some((Operation::Softmax { axis, log: false }.into(), x))
    }

    /// `d - ln(sum(exp(d)))`, for `d = x - max(x)`.
    fn log_softmax(&self, value: Value) -> Option<(Primitive, Value)> {
        let [shifted, logarithm] = self.binary(Binary::Sub, value)?;
        let (x, axis) =
            self.sum_of_powers(self.unary(Unary::Log, self.spread(logarithm)?)?, shifted)?;
        Some((Operation::Softmax { axis, log: true }.into(), x))
    }

    /// `sum(exp(shifted))` along one axis, where `shifted` is `x - max(x)` along the same.
    fn sum_of_powers(&self, value: Value, shifted: Value) -> Option<(Value, usize)> {
        let (powers, &[axis]) = self.reduced(Reduction::Sum, value)? else { return None };
        let [x, top] = self.binary(Binary::Sub, shifted)?;
        let is_shifted = self.reduced(Reduction::Max, self.spread(top)?)? == (x, &[axis][..]);
        (is_shifted && self.unary(Unary::Exp, powers)? == shifted).then_some((x, axis))
    }

    /// `x * (1 + erf(x / sqrt(2))) * 0.5`, with the factors in any order.
    fn gelu(&self, value: Value) -> Option<(Primitive, Value)> {
        let x = self.either_way(Binary::Mul, value, |pair, c| {
            let [a, b] = self.binary(Binary::Mul, pair)?;
            let orders = [[a, b, c], [a, c, b], [b, a, c], [b, c, a], [c, a, b], [c, b, a]];
            let is_gelu = |&[x, half, gate]: &[Value; 3]| {
                self.is(half, 0.5) && self.erf_gate(gate) == Some(x)
            };
            orders.into_iter().find(is_gelu).map(|[x, ..]| x)
        })?;
        Some((Primitive::Map(Map::Unary(Unary::Gelu)), x))
    }

    /// `x * tanh(softplus(x))`.
    fn mish(&self, value: Value) -> Option<(Primitive, Value)> {
        let is_mish =
            |x, gate| self.softplus(self.unary(Unary::Tanh, gate)?).filter(|&inner| inner == x);
        let x = self.either_way(Binary::Mul, value, is_mish)?;
        Some((Primitive::Map(Map::Unary(Unary::Mish)), x))
    }

    /// `x * sigmoid(x)`.
    fn swish(&self, value: Value) -> Option<(Primitive, Value)> {
        let is_swish = |x, gate| self.unary(Unary::Sigmoid, gate).filter(|&inner| inner == x);
        let x = self.either_way(Binary::Mul, value, is_swish)?;
        Some((Primitive::Map(Map::Unary(Unary::Swish)), x))
    }

    /// `ln(e^x + 1)`, or `max(x, 0) + log1p(e^-|x|)`, as Softplus is lowered.
    fn softplus(&self, value: Value) -> Option<Value> {
        if let Some(sum) = self.unary(Unary::Log, value) {
            return self.unary(Unary::Exp, self.with_number(Binary::Add, sum, 1.0)?);
        }
        let [ramp, rest] = self.binary(Binary::Add, value)?;
        let nested = [Unary::Log1p, Unary::Exp, Unary::Neg, Unary::Abs];
        let x = nested.into_iter().try_fold(rest, |value, op| self.unary(op, value))?;
        self.with_number(Binary::Max, ramp, 0.0).filter(|&ramped| ramped == x)
    }

    /// `1 + erf(x / sqrt(2))`.
    fn erf_gate(&self, value: Value) -> Option<Value> {
        let scaled = self.unary(Unary::Erf, self.with_number(Binary::Add, value, 1.0)?)?;
        let quotient = self.binary(Binary::Div, scaled).filter(|&[_, root]| self.is(root, SQRT_2));
        quotient.map(|[x, _]| x).or_else(|| self.with_number(Binary::Mul, scaled, FRAC_1_SQRT_2))
    }

    /// The mean of a value over all its axes from some axis on.
    fn trailing_mean(&self, value: Value) -> Option<(Value, usize)> {
        let [sum, count] = self.binary(Binary::Div, value)?;
        let (x, axes) = self.reduced(Reduction::Sum, sum)?;
        let first = *axes.iter().min()?;
        let is_trailing = self.0[sum].shape[first..].iter().all(|&size| size == 1);
        let size: Size = self.0[x].shape[first..].iter().product();
        (is_trailing && self.is_size(count, size)).then_some((x, first))
    }
}
