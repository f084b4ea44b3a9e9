//! What the axes of a node's operands have to do with those of its result.
//!
//! This only says where a node may be cut and where a probe should put its data. The reference
//! still works out every result.

use std::ops::Range;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorproof_ir::{Node, Op, TensorType};
use tensorproof_reference::codec;

use super::cut::Values;

/// The type of each value in one run.
pub(crate) type Types = FxHashMap<String, TensorType>;

/// Ops whose every result element depends on one element of each broadcast operand.
#[rustfmt::skip]
const ELEMENTWISE: &[Op] = {
    use Op::*;
    &[
        Abs, Acos, Acosh, Add, And, Asin, Asinh, Atan, Atanh, BitShift, BitwiseAnd, BitwiseNot,
        BitwiseOr, BitwiseXor, Cast, Ceil, Celu, Clip, Cos, Cosh, Div, Elu, Equal, Erf, Exp, Expm1,
        Floor, Gelu, Greater, GreaterOrEqual, HardSigmoid, HardSwish, Identity, IsInf, IsNaN,
        LeakyRelu, Less, LessOrEqual, Log, Log1p, Max, Mean, Min, Mish, Mod, Mul, Neg, Not, Or,
        PRelu, Pow, Reciprocal, Relu, Round, Selu, Shrink, Sigmoid, Sign, Sin, Sinh, Softplus,
        Softsign, Sqrt, Sub, Sum, Swish, Tan, Tanh, ThresholdedRelu, Where, Xor,
        BiasGelu, FastGelu, MsGelu, QuickGelu,
    ]
};

pub(crate) fn is_elementwise(op: Op) -> bool {
    ELEMENTWISE.contains(&op)
}

/// Whether `op` turns whole numbers and their scales into floats.
pub(crate) fn is_dequantize(op: Op) -> bool {
    matches!(op, Op::DequantizeLinear | Op::MsDequantizeLinear)
}

/// One axis of one of a node's operands, as their positions.
pub(crate) type OperandAxis = (usize, usize);

/// A node among the values of one run.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub(crate) node: &'a Node,
    pub(crate) opset: u32,
    pub(crate) types: &'a Types,
    /// At least the operands that list axes.
    pub(crate) values: &'a Values,
}

impl<'a> Site<'a> {
    pub(crate) fn shape(&self, operand: usize) -> Option<&'a [usize]> {
        Some(self.types.get(self.node.inputs.get(operand)?)?.shape())
    }

    fn rank(&self, operand: usize) -> Option<usize> {
        self.shape(operand).map(<[usize]>::len)
    }

    /// The operands that are given, with their shapes.
    fn operands(&self) -> impl Iterator<Item = (usize, &'a [usize])> + '_ {
        (0..self.node.inputs.len()).filter_map(|operand| Some((operand, self.shape(operand)?)))
    }

    /// An axis of the first operand, which may count from the end.
    fn axis(&self, given: i64) -> Option<usize> {
        let rank = self.rank(0)? as i64;
        (-rank..rank).contains(&given).then(|| given.rem_euclid(rank) as usize)
    }

    fn axis_attribute(&self, default: i64) -> Option<usize> {
        self.axis(self.node.int("axis").unwrap_or(default))
    }

    /// The axes that the attribute `axes` or the second operand lists.
    fn listed_axes(&self) -> Option<Vec<usize>> {
        let given = match self.node.inputs.get(1).filter(|name| !name.is_empty()) {
            Some(name) => codec::values(self.values.get(name)?).map(|axis| axis as i64).collect(),
            None => self.node.ints("axes").unwrap_or_default().to_vec(),
        };
        given.into_iter().map(|axis| self.axis(axis)).collect()
    }

    /// The axes along which a reduction, a pool, a softmax or a normalisation combines the
    /// elements of its first operand.
    pub(crate) fn lane_axes(&self) -> Option<Vec<usize>> {
        use Op::*;
        let rank = self.rank(0)?;
        Some(match self.node.op {
            ReduceL1 | ReduceL2 | ReduceLogSum | ReduceLogSumExp | ReduceMax | ReduceMean
            | ReduceMin | ReduceProd | ReduceSum | ReduceSumSquare | CumSum | CumProd => {
                let is_noop = self.node.flag("noop_with_empty_axes") == Some(true);
                let axes = self.listed_axes()?;
                if axes.is_empty() && !is_noop { (0..rank).collect() } else { axes }
            }
            ArgMax | ArgMin => vec![self.axis_attribute(0)?],
            Softmax | LogSoftmax | Hardmax if self.opset < 13 => {
                (self.axis_attribute(1)?..rank).collect()
            }
            Softmax | LogSoftmax | Hardmax | LpNormalization => vec![self.axis_attribute(-1)?],
            SkipLayerNormalization | SkipSimplifiedLayerNormalization => vec![self.axis(-1)?],
            LayerNormalization | RMSNormalization | SimplifiedLayerNormalization => {
                (self.axis_attribute(-1)?..rank).collect()
            }
            GroupNormalization => (1..rank).collect(),
            MeanVarianceNormalization if self.node.ints("axes").is_none() => vec![0, 2, 3],
            MeanVarianceNormalization => self.listed_axes().filter(|axes| !axes.is_empty())?,
            InstanceNormalization
            | AveragePool
            | LpPool
            | MaxPool
            | GlobalAveragePool
            | GlobalLpPool
            | GlobalMaxPool => (2..rank).collect(),
            _ => return None,
        })
    }

    /// The position of the second factor of a product or a convolution. The first is at 0.
    pub(crate) fn second_factor(&self) -> usize {
        if matches!(self.node.op, Op::QLinearMatMul | Op::QLinearConv) { 3 } else { 1 }
    }

    /// The operands' axes that must be cut in step with `axis` of a result of `shape`, if a part of
    /// the result can be had in that way.
    pub(crate) fn tied_to(&self, shape: &[usize], axis: usize) -> Option<Vec<OperandAxis>> {
        use Op::*;
        let broadcast = |(operand, own): (usize, &[usize])| {
            let own_axis = (axis + own.len()).checked_sub(shape.len())?;
            (own[own_axis] == shape[axis]).then_some((operand, own_axis))
        };
        let flag = |name| self.node.flag(name) == Some(true);
        // The scales, zero points and biases that have an element for each index of the axis.
        let vectors = |from: usize| {
            let is_vector = move |&(operand, own): &(usize, &[usize])| {
                operand >= from && own == [shape[axis]] && shape[axis] > 1
            };
            self.operands().filter(is_vector).map(|(operand, _)| (operand, 0))
        };
        let second = self.second_factor();
        Some(match self.node.op {
            op if is_elementwise(op) => self.operands().filter_map(broadcast).collect(),
            Transpose => match self.node.ints("perm") {
                Some(order) => vec![(0, self.axis(*order.get(axis)?)?)],
                None => vec![(0, shape.len() - 1 - axis)],
            },
            QuantizeLinear | DequantizeLinear | MsQuantizeLinear | MsDequantizeLinear => {
                let is_blocked = self.node.int("block_size").is_some_and(|size| size > 0);
                match (is_blocked, self.axis_attribute(1) == Some(axis)) {
                    (true, true) => return None,
                    (true, false) => self.operands().filter_map(broadcast).collect(),
                    (false, true) => vectors(1).chain([(0, axis)]).collect(),
                    (false, false) => vec![(0, axis)],
                }
            }
            MatMul | MatMulInteger | QLinearMatMul => {
                let [a, b] = [self.rank(0)?.checked_sub(2)?, self.rank(second)?.checked_sub(2)?];
                let is_factor = |operand: usize| operand == 0 || operand == second;
                let of_columns = if second == 1 { 3..4 } else { 4..6 };
                let is_plain = |(operand, own): (usize, &[usize])| {
                    let is_scalar = own.iter().all(|&size| size == 1);
                    is_factor(operand)
                        || is_scalar
                        || of_columns.contains(&operand) && own.len() == 1
                };
                match shape.len() - axis {
                    _ if !self.operands().all(is_plain) => return None,
                    1 => vectors(of_columns.start).chain([(second, b + 1)]).collect(),
                    2 => vec![(0, a)],
                    _ => {
                        self.operands().filter(|it| is_factor(it.0)).filter_map(broadcast).collect()
                    }
                }
            }
            MatMulNBits if axis + 1 < shape.len() => vec![(0, axis)],
            MatMulNBits => self.operands().skip(1).map(|(operand, _)| (operand, 0)).collect(),
            DynamicQuantizeMatMul | MatMulIntegerToFloat if axis + 1 == shape.len() => {
                vectors(2).chain([(1, self.rank(1)?.checked_sub(2)? + 1)]).collect()
            }
            Gemm | FusedGemm if self.rank(0)? == 2 => {
                let factor = [(0, flag("transA").into()), (1, (!flag("transB")).into())];
                self.operands().skip(2).filter_map(broadcast).chain([*factor.get(axis)?]).collect()
            }
            FusedConv if self.shape(3).is_some() => return None,
            Conv | FusedConv | ConvInteger | QLinearConv | ConvTranspose => match axis {
                0 => vec![(0, 0)],
                1 if self.node.int("group").unwrap_or(1) == 1 => {
                    vectors(2).chain([(second, (self.node.op == ConvTranspose).into())]).collect()
                }
                _ => return None,
            },
            Attention if self.rank(0)? == 4 && axis < 2 && self.node.inputs.len() <= 4 => {
                let has_own_keys = self.shape(1)?.get(axis) == Some(&shape[axis]);
                has_own_keys.then(|| self.operands().filter_map(broadcast).collect())?
            }
            BatchNormalization if flag("training_mode") || self.rank(1)? != 1 => return None,
            BatchNormalization | InstanceNormalization if axis == 1 => {
                vectors(1).chain([(0, 1)]).collect()
            }
            BatchNormalization => vec![(0, axis)],
            op => {
                let (lanes, rank) = (self.lane_axes()?, self.rank(0)?);
                let mut others = (0..rank).filter(|axis| !lanes.contains(axis));
                let own = match shape.len() == rank {
                    true => others.find(|&other| other == axis)?,
                    false => others.nth(axis)?,
                };
                let broadcasts = matches!(
                    op,
                    LayerNormalization
                        | RMSNormalization
                        | SimplifiedLayerNormalization
                        | SkipLayerNormalization
                        | SkipSimplifiedLayerNormalization
                );
                let parameters = self.operands().skip(1).filter(|_| broadcasts);
                parameters.filter_map(broadcast).chain([(0, own)]).collect()
            }
        })
    }

    /// For a convolution whose result has `shape`, the pads and the part of its input that give
    /// the `part` of that result along the spatial `axis`. `pads` has any other axis's crop.
    pub(crate) fn crop(
        &self,
        shape: &[usize],
        (axis, part): (usize, &Range<usize>),
        pads: Option<&[i64]>,
    ) -> Option<(Vec<i64>, Range<usize>)> {
        let (node, spatial, count) = (self.node, axis.checked_sub(2)?, shape.len() - 2);
        let is_explicit = matches!(node.string("auto_pad"), None | Some("NOTSET"))
            && node.ints("output_shape").is_none();
        let mut pads = pads.map_or(vec![0; 2 * count], Vec::from);
        (is_explicit && pads.len() == 2 * count).then_some(())?;
        let length = *self.shape(0)?.get(axis)?;
        let [start, end, whole] = [part.start, part.end, shape[axis]].map(|n| n as i64);
        let (before, after, input) = match node.op {
            Op::ConvTranspose => {
                (pads[spatial] + start, pads[count + spatial] + whole - end, 0..length)
            }
            Op::FusedConv if self.shape(3).is_some() => return None,
            Op::Conv | Op::FusedConv | Op::ConvInteger | Op::QLinearConv => {
                let step = |name| node.ints(name).map_or(Some(1), |it| it.get(spatial).copied());
                let kernel = *self.shape(self.second_factor())?.get(axis)? as i64;
                let span = (kernel - 1).checked_mul(step("dilations")?)? + 1;
                let (stride, padded) =
                    (step("strides")?, length as i64 + pads[spatial] + pads[count + spatial]);
                ((padded - span).checked_div_euclid(stride)? + 1 == whole).then_some(())?;
                let first = start * stride - pads[spatial];
                let last = first + (end - start - 1) * stride + span;
                let [from, to] = [first, last].map(|at| at.clamp(0, length as i64));
                let before = (from - first).clamp(0, last - first);
                (before, last - first - before - (to - from), from as usize..to as usize)
            }
            _ => return None,
        };
        (pads[spatial], pads[count + spatial]) = (before, after);
        Some((pads, input))
    }

    /// The axes of the factor at `operand` that a product or a convolution sums over, and the
    /// number of terms in each sum.
    pub(crate) fn summed_axes(&self, operand: usize) -> Option<(Vec<usize>, usize)> {
        use Op::*;
        let (shape, is_first) = (self.shape(operand)?, operand == 0);
        let last = shape.len().checked_sub(1)?;
        let is_flipped = self.node.flag(if is_first { "transA" } else { "transB" }) == Some(true);
        let is_batch_flipped =
            self.node.flag(if is_first { "transBatchA" } else { "transBatchB" }) == Some(true);
        let axes = match self.node.op {
            MatMulNBits | DynamicQuantizeMatMul if is_first => vec![last],
            FusedMatMul if is_first == is_flipped && is_batch_flipped => vec![0],
            MatMul | FusedMatMul | Gemm | FusedGemm | GroupedMatMul => {
                vec![if is_first == is_flipped { last.saturating_sub(1) } else { last }]
            }
            Conv | FusedConv | CausalConvWithState if is_first => {
                return Some((vec![1], self.shape(1)?.iter().skip(1).product()));
            }
            ConvTranspose if is_first => {
                let [channels, _, kernel @ ..] = self.shape(1)? else { return None };
                let strides = self.node.ints("strides").unwrap_or_default().iter();
                let spread = strides.chain([&self.node.int("group").unwrap_or(1)]).product::<i64>();
                let terms = channels * kernel.iter().product::<usize>();
                return Some((vec![1], terms.div_ceil(spread.max(1) as usize)));
            }
            Einsum => {
                let equation = self.node.string("equation")?.replace(' ', "");
                let (terms, kept) = equation.split_once("->").unwrap_or((&equation, ""));
                let is_summed = |letter: char| match equation.contains("->") {
                    true => !kept.contains(letter),
                    false => terms.matches(letter).count() > 1,
                };
                let term = terms.split(',').nth(operand)?;
                let dots = ".".repeat((shape.len() + 3).saturating_sub(term.len()));
                let letters = term.replace("...", &dots);
                letters.chars().positions(|letter| letter != '.' && is_summed(letter)).collect()
            }
            _ => return None,
        };
        let terms = axes.iter().map(|&axis| shape.get(axis)).product::<Option<usize>>()?;
        Some((axes, terms))
    }
}
