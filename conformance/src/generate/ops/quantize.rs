//! Quantisation, and products of quantised operands.

use tensorproof_ir::{DType, Op};

use super::product::right_shape;
use super::window::{Window, filters};
use crate::generate::draft::Fill::{self, *};
use crate::generate::draft::{Draft, Generated, Pending, Role, Value, ensure, signed};

pub(super) const BYTES: [DType; 2] = [DType::U8, DType::I8];
/// Bytes at their extremes overflow the 16-bit sums that some instructions use.
pub(super) const OPERANDS: &[(usize, Fill)] = &[(5, Bits), (2, Dyadic), (1, Ties)];

/// One of `dtypes` to store quantised values in.
pub(super) fn stored_dtype(g: &Draft, dtypes: &[DType]) -> DType {
    if g.chance(65) { g.pick(&BYTES) } else { g.pick(dtypes) }
}

/// A scale and zero point, for a whole tensor, along an axis or in blocks.
#[derive(Clone, Copy)]
pub(crate) struct Quantizer<'g> {
    scale: Value<'g>,
    zero_point: Option<Value<'g>>,
    stored: DType,
    axis: Option<i64>,
    block: Option<i64>,
}

impl<'g> Quantizer<'g> {
    /// One scale for a whole tensor of f32, stored in bytes.
    pub(crate) fn per_tensor(g: &'g Draft) -> Self {
        Self::new(g, DType::F32, g.pick(&BYTES), &[])
    }

    /// Scales of `real` type for a tensor of `shape`, which is stored as `stored`.
    pub(crate) fn new(g: &'g Draft, real: DType, stored: DType, shape: &[usize]) -> Self {
        let axis = (g.chance(55) && g.opset >= 13 && shape.len() > 1).then(|| g.below(shape.len()));
        let block = (g.chance(35) && g.opset >= 21)
            .then(|| g.pick(&[2, 2, 3, 4, 16, 32]))
            .filter(|_| axis.is_some());
        let mut scales = Vec::new();
        match (axis, block) {
            (Some(axis), Some(block)) => {
                scales = shape.to_vec();
                scales[axis] = shape[axis].div_ceil(block);
            }
            (Some(axis), None) => scales.push(shape[axis]),
            _ => {}
        }
        let fill = g.pick(&[PowersOfTwo, PowersOfTwo, Within(0.05, 2.0)]);
        let scale = g.leaf(Role::Parameter, real, &scales, fill);
        let is_offset = stored.is_integer() && stored != DType::I32;
        let zero =
            if is_offset { g.pick(&[Bits, Dyadic, Dyadic, Whole(0, 0)]) } else { Whole(0, 0) };
        let is_implied = g.chance(25) && (stored == DType::U8 || g.opset >= 21);
        let zero_point = (!is_implied).then(|| g.leaf(Role::Parameter, stored, &scales, zero));
        let (axis, block) =
            (axis.map(|axis| g.spell_axis(axis, shape.len())), block.map(|block| block as i64));
        Quantizer { scale, zero_point, stored, axis, block }
    }

    /// The given `scales`, of which there is one unless they lie along an `axis`.
    pub(crate) fn stated(
        g: &'g Draft,
        stored: DType,
        scales: &[f64],
        zero: i64,
        axis: Option<usize>,
    ) -> Self {
        let shape = Vec::from_iter(axis.map(|_| scales.len()));
        let zero_point = Some(g.integers(stored, &shape, &vec![zero; scales.len()]));
        let (scale, axis) = (g.numbers(DType::F32, &shape, scales), axis.map(|axis| axis as i64));
        Quantizer { scale, zero_point, stored, axis, block: None }
    }

    pub(crate) fn is_per_tensor(self) -> bool {
        self.axis.is_none()
    }

    /// Another scale for a whole tensor, stored in the same type.
    pub(crate) fn sibling(self) -> Self {
        Self::new(self.scale.draft, DType::F32, self.stored, &[])
    }

    /// A new quantised operand, dequantised.
    pub(crate) fn operand(self, role: Role, shape: &[usize]) -> Value<'g> {
        let g = self.scale.draft;
        self.dequantize(g.leaf(role, self.stored, shape, g.pick(&[Dyadic, Dyadic, Bits])))
    }

    pub(crate) fn quantize(self, x: Value<'g>) -> Value<'g> {
        let names_type = self.zero_point.is_none() && self.stored != DType::U8;
        let node = self.node(Op::QuantizeLinear, x).giving(self.stored);
        let node = node.given("output_dtype", names_type.then_some(self.stored));
        if self.stored.is_float8() { node.flag("saturate") } else { node }.output()
    }

    pub(crate) fn dequantize(self, x: Value<'g>) -> Value<'g> {
        self.node(Op::DequantizeLinear, x).giving(self.scale.dtype()).output()
    }

    fn node(self, op: Op, x: Value<'g>) -> Pending<'g> {
        let node = x.draft.node(op, [x, self.scale]).input(self.zero_point);
        node.given("block_size", self.block).or_default("axis", self.axis.unwrap_or(1), 1)
    }
}

pub(super) fn quantize(op: Op, x: Value) -> Generated {
    let g = x.draft;
    let shape = x.prefer(&[(6, Quarters), (2, Smooth), (2, Large), (1, Wide)]).occupied(0..=4)?;
    let real = if x.dtype().is_float() { x.dtype() } else { DType::F32 };
    ensure(real == x.dtype() || !(19..23).contains(&g.opset))?;
    let stored = stored_dtype(g, &g.schema(op)?.outputs[0].dtypes);
    Some(Quantizer::new(g, real, stored, &shape).quantize(x))
}

pub(super) fn dequantize(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(&[(1, Bits)]).occupied(0..=4)?);
    let reals = &g.schema(op)?.outputs[0].dtypes;
    let real = if g.chance(50) && g.is_first_sample() { g.pick(reals) } else { g.dtype(reals) };
    let quantizer = Quantizer::new(g, real, x.dtype(), &shape);
    let stated = (g.chance(60) && g.has(op, "output_dtype")).then(|| g.pick(reals));
    let node = quantizer.node(op, x).given("output_dtype", stated);
    Some(node.giving(stated.unwrap_or(quantizer.scale.dtype())).output())
}

pub(super) fn dynamic(op: Op, x: Value) -> Generated {
    let shape = x
        .prefer(&[(4, Smooth), (2, Quarters), (2, Negative), (2, Within(0.5, 9.0))])
        .occupied(1..=4)?;
    // A range of zero gives a scale of zero, and a result that is not defined.
    ensure(shape.iter().any(|&size| size > 3))?;
    Some(x.draft.node(op, [x]).outputs(3)[0])
}

/// The operands of an integer product of `x` and weights of `shape`, which may have a zero point
/// and scale for each of `channels`.
fn product<'g>(op: Op, x: Value<'g>, shape: &[usize], channels: Option<usize>) -> Pending<'g> {
    let g = x.draft;
    let is_float = x.dtype().is_float();
    let stored =
        if is_float || x.dtype() == DType::I8 && g.chance(70) { x.dtype() } else { g.pick(&BYTES) };
    let weights = g.leaf(Role::Weight, stored, shape, x.fill());
    let each = Vec::from_iter(channels.filter(|_| g.chance(35)));
    let zero = |dtype, shape: &[usize]| {
        let fill = if is_float { Whole(0, 0) } else { g.pick(&[x.fill(), Dyadic]) };
        g.leaf(Role::Parameter, dtype, shape, fill)
    };
    if matches!(op, Op::MatMulInteger | Op::ConvInteger) {
        let node = g.node(op, [x, weights]).input(g.sometimes(70, || zero(x.dtype(), &[])));
        return node.input(g.sometimes(70, || zero(stored, &each)));
    }
    let kind = g.pick(&[PowersOfTwo, Within(0.25, 2.0)]);
    let scale = |shape: &[usize]| g.leaf(Role::Parameter, DType::F32, shape, kind);
    // Chosen so that most results stay within a byte.
    let step =
        if x.fill() == Dyadic { g.pick(&[1.0, 2.0, 4.0]) } else { g.pick(&[256.0, 1024.0, 700.0]) };
    let output = [g.numbers(DType::F32, &[], &[step]), zero(x.dtype(), &[])];
    let operands =
        [x, scale(&[]), zero(x.dtype(), &[]), weights, scale(&each), zero(stored, &each)];
    g.node(op, operands.into_iter().chain(output))
}

pub(super) fn matmul(op: Op, x: Value) -> Generated {
    let fills = if x.dtype().is_float() { &[(1, Dyadic)] } else { OPERANDS };
    let shape = right_shape(x, &x.prefer(fills).occupied(2..=4)?);
    Some(product(op, x, &shape, (shape.len() == 2).then(|| shape[1])).output())
}

pub(super) fn conv(op: Op, x: Value) -> Generated {
    let (g, shape) = (x.draft, x.prefer(OPERANDS).image()?);
    let window = Window::over(g, op, &shape[2..]);
    let (groups, filters) = filters(g, &shape, &window);
    let weights = [&[groups * filters, shape[1] / groups], &window.kernel[..]].concat();
    let bias = || g.leaf(Role::Weight, DType::I32, &weights[..1], Whole(-2000, 2000));
    let node = product(op, x, &weights, Some(weights[0]))
        .input((g.chance(60) && op == Op::QLinearConv).then(bias));
    let node =
        node.or_default("group", groups as i64, 1).maybe("kernel_shape", signed(&window.kernel));
    Some(window.describe(node).output())
}
