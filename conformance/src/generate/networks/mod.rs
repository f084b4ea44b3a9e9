//! Small blocks of real networks, in float and quantised forms, with mutations.
//!
//! A block is written once, in the layers of a [`Net`]. Those quantise it as a static quantiser would,
//! and now and then change it as no exporter would: a layer is left out, added or made unusual.

mod text;
mod vision;

use tensorproof_ir::DType;
use tensorproof_ir::Op::{self, *};

use super::Entry;
use super::draft::Fill::{Dyadic, Whole};
use super::draft::{Draft, Generated, Role, Value, ensure};
use super::ops::{Quantizer, Window, reshape_to, transpose_by};
use super::patterns::{ACTIVATIONS, float_input, foldable};

pub(super) fn all() -> impl Iterator<Item = &'static Entry> {
    vision::ALL.iter().chain(text::ALL)
}

/// The form of one block.
#[derive(Clone, Copy)]
struct Net<'g> {
    g: &'g Draft,
    /// If it is quantised, the type and the usual scale of its activations.
    quantized: Option<(DType, f64)>,
    /// The percentage of its layers that are mutated.
    mutation: usize,
}

impl<'g> Net<'g> {
    /// A block, and its input of `shape`.
    fn new(g: &'g Draft, shape: &[usize]) -> (Net<'g>, Value<'g>) {
        let x = float_input(g);
        x.shape_or(|| shape.into());
        let is_quantized = g.chance(30) && g.opset >= 13 && x.dtype() == DType::F32;
        let form = (g.pick(&[DType::U8, DType::I8]), g.pick(&[0.125, 0.25, 0.5, 0.3]));
        let net =
            Net { g, quantized: is_quantized.then_some(form), mutation: g.pick(&[0, 10, 25]) };
        (net, net.store(x))
    }

    fn mutates(self) -> bool {
        self.g.chance(self.mutation)
    }

    /// `usual`, unless this layer is mutated.
    fn or_other<T: Clone>(self, usual: T, others: &[T]) -> T {
        if self.mutates() { self.g.pick(others) } else { usual }
    }

    /// `y` as the next layer sees it.
    fn store(self, y: Value<'g>) -> Value<'g> {
        let g = self.g;
        let Some((stored, scale)) = self.quantized else { return y };
        let lowest = if stored == DType::U8 { 0 } else { -128 };
        let zero = lowest + g.pick(&[128, 128, 128, 125, 20, 0]);
        let scale = scale * self.or_other(1.0, &[0.5, 2.0]);
        let quantizer = Quantizer::stated(g, stored, &[scale], zero, None);
        quantizer.dequantize(quantizer.quantize(y))
    }

    /// New weights for `x`, with their outputs along `axis`, and a bias for those.
    fn weights(self, x: Value<'g>, shape: &[usize], axis: usize) -> [Value<'g>; 2] {
        let (g, outputs) = (self.g, shape[axis]);
        let Some((_, step)) = self.quantized else {
            return [x.weights(shape), x.weights(&[outputs])];
        };
        let along = g.sometimes(50, || axis);
        let scale = |_| g.pick(&[0.0625, 0.125, 0.25]);
        let scales: Vec<f64> = (0..along.map_or(1, |_| outputs)).map(scale).collect();
        let zero = self.or_other(0, &[1, -2]);
        let stored = g.leaf(Role::Weight, DType::I8, shape, Dyadic);
        // A fused kernel takes the bias to be in units of the product of the two scales.
        let step = step * self.or_other(1.0, &[0.5, 4.0]);
        let units: Vec<f64> = scales.iter().map(|scale| scale * step).collect();
        let bias = g.leaf(Role::Weight, DType::I32, &[outputs], Whole(-60, 60));
        [
            Quantizer::stated(g, DType::I8, &scales, zero, along).dequantize(stored),
            Quantizer::stated(g, DType::I32, &units, 0, along.map(|_| 0)).dequantize(bias),
        ]
    }

    /// A convolution that keeps the size, but for its `stride`.
    fn conv(
        self,
        x: Value<'g>,
        filters: usize,
        [kernel, stride, groups]: [usize; 3],
    ) -> Generated<'g> {
        let (g, channels) = (self.g, *x.shape()?.get(1)?);
        let groups = self.or_other(groups, &[1, 2, channels]);
        let groups = if channels % groups + filters % groups == 0 { groups } else { 1 };
        let dilation = self.or_other(1, &[2]);
        let mut window = Window::square(kernel, stride, dilation * (kernel / 2));
        window.dilations.fill(dilation);
        let [weights, bias] = self.weights(x, &[filters, channels / groups, kernel, kernel], 0);
        let node = g.node(Conv, [x, weights]).input(g.chance(60).then_some(bias));
        Some(window.describe(node.or_default("group", groups as i64, 1)).output())
    }

    /// A dense layer, in one of the ways that exporters write it.
    fn linear(self, x: Value<'g>, outputs: usize) -> Generated<'g> {
        let (g, shape) = (self.g, x.shape()?);
        let (&inputs, leading) = shape.split_last()?;
        let is_flipped = g.chance(40);
        let stored = if is_flipped { [outputs, inputs] } else { [inputs, outputs] };
        let [weights, bias] = self.weights(x, &stored, usize::from(!is_flipped));
        if g.chance(if leading.len() == 1 { 35 } else { 80 }) {
            let y =
                x.and(MatMul, if is_flipped { transpose_by(weights, &[1, 0]) } else { weights });
            return Some(if g.chance(75) { y + bias } else { y });
        }
        let rows =
            if leading.len() == 1 { x } else { reshape_to(x, &[leading.iter().product(), inputs]) };
        let [alpha, beta] = [(); 2].map(|()| self.mutates().then(|| g.coefficient()));
        let node = g.node(Gemm, [rows, weights, bias]).given("alpha", alpha).given("beta", beta);
        let y = node.or_default("transB", is_flipped, false).output();
        Some(if leading.len() == 1 { y } else { reshape_to(y, &[leading, &[outputs]].concat()) })
    }

    /// What follows a layer's product: a normalisation that was not folded, and one of `activations`.
    fn finish(self, y: Value<'g>, activations: &[Op]) -> Value<'g> {
        let g = self.g;
        let y = y.perhaps(if self.quantized.is_some() { 5 } else { 35 }, &[BatchNormalization]);
        let y = self.mutates().then(|| g.attempt(|| foldable(y, 1))).flatten().unwrap_or(y);
        let activations = self.or_other(activations, &[&[], ACTIVATIONS]);
        self.store(if activations.is_empty() { y } else { y.perhaps(100, activations) })
    }

    /// Two paths that meet, and whose shapes must broadcast.
    fn join(self, op: Op, a: Value<'g>, b: Value<'g>) -> Generated<'g> {
        let (left, right) = (a.shape()?, b.shape()?);
        let fit = |(m, n): (&usize, &usize)| m == n || *m == 1 || *n == 1;
        ensure(left.iter().rev().zip(right.iter().rev()).all(fit))?;
        // Max broadcasts only from opset 8.
        let others = &[Add, Sub, Mul, Max][..if left == right { 4 } else { 3 }];
        Some(a.either_way(self.or_other(op, others), b))
    }

    /// `parts` side by side along `axis`.
    fn concat(self, parts: Vec<Value<'g>>, axis: usize) -> Generated<'g> {
        let shapes: Vec<_> = parts.iter().map(|part| part.shape()).collect::<Option<_>>()?;
        let rank = shapes[0].len();
        let fits =
            |shape: &Vec<usize>| (0..rank).all(|at| at == axis || shape[at] == shapes[0][at]);
        ensure(shapes.iter().all(fits))?;
        let parts = if self.mutates() { self.g.shuffled(parts) } else { parts };
        Some(self.g.node(Concat, parts).with("axis", self.g.spell_axis(axis, rank)).output())
    }

    /// `x` with its axes in `order`, or in nearly that order.
    fn transpose(self, x: Value<'g>, order: &[usize]) -> Value<'g> {
        let (g, mut order) = (self.g, order.to_vec());
        if self.mutates() {
            let rank = order.len();
            order.swap(g.below(rank), g.below(rank));
        }
        transpose_by(x, &order)
    }
}

/// `x` in another shape, if that holds as many elements.
fn reshaped<'g>(x: Value<'g>, shape: &[usize]) -> Generated<'g> {
    ensure(x.shape()?.iter().product::<usize>() == shape.iter().product::<usize>())?;
    Some(reshape_to(x, shape))
}
