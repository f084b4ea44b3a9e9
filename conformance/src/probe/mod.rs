//! Probes: the same nodes at the same shapes, on data for which the bounds are tight.
//!
//! The bound of a sum grows with its number of terms, and in a narrow type soon allows anything.
//! But shapes and weights are what choose a kernel, and zeros cost no rounding. So a probe keeps
//! the former, and has either a few live terms in each sum, which shows lost precision, or small
//! whole numbers, whose sums are exact and show a lost or misplaced term.

pub(crate) mod data;
mod recipes;

use itertools::Itertools;
use tensorproof_ir::{Op, Tensor, TensorType};

use crate::case::axes::{Site, Types};
use crate::{Case, Source};

/// A case that is made to have tight bounds.
pub(crate) struct Probe {
    pub(crate) case: Case,
    pub(crate) gauge: Option<Gauge>,
}

/// What a probe of a product measures, besides giving a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gauge {
    /// Each result is one product, so its error is that of the operands.
    Operands,
    /// Each result is a long sum, so its error is that of the accumulator.
    Accumulator,
}

/// The kinds of op whose bounds grow with the size of their operands.
#[derive(Clone, Copy, PartialEq)]
enum Family {
    Product,
    IntegerProduct,
    Sum,
    Exponentials,
    Normalization,
    Attention,
    /// Attention whose operands may be packed together, projected or rotated.
    FusedAttention,
    Recurrent,
}

impl Family {
    fn of(op: Op) -> Option<Family> {
        use Op::*;
        Some(match op {
            MatMul
            | Gemm
            | GroupedMatMul
            | Einsum
            | Conv
            | ConvTranspose
            | CausalConvWithState
            | FusedMatMul
            | FusedGemm
            | FusedConv
            | MatMulNBits
            | DynamicQuantizeMatMul => Family::Product,
            MatMulInteger | ConvInteger | QLinearMatMul | QLinearConv | MatMulIntegerToFloat => {
                Family::IntegerProduct
            }
            ReduceSum | ReduceMean | ReduceL1 | ReduceL2 | ReduceSumSquare | ReduceLogSum
            | CumSum | GlobalAveragePool | GlobalLpPool => Family::Sum,
            Softmax | LogSoftmax | ReduceLogSumExp => Family::Exponentials,
            LayerNormalization
            | RMSNormalization
            | InstanceNormalization
            | GroupNormalization
            | LpNormalization
            | MeanVarianceNormalization
            | SimplifiedLayerNormalization
            | SkipLayerNormalization
            | SkipSimplifiedLayerNormalization => Family::Normalization,
            GRU | LSTM | RNN => Family::Recurrent,
            Attention => Family::Attention,
            GroupQueryAttention | MultiHeadAttention | MsAttention => Family::FusedAttention,
            _ => return None,
        })
    }
}

/// Whether dense data leaves the bounds of `op` loose, or some of its terms unseen.
pub(crate) fn has_long_sums(op: Op) -> bool {
    Family::of(op).is_some()
}

/// Probes of the nodes of `case`, whose values have these `types`. With no long sum to aim at, they
/// have plain data of several sizes.
pub(crate) fn of(case: &Case, types: &Types) -> Vec<Probe> {
    /// The elements that a sweep over a real model's node should come to.
    const EFFORT: usize = 1 << 20;
    let source = Source::from_seed(0);
    of_sums(case, types, &source, EFFORT).unwrap_or_else(|| recipes::plain(case, &source))
}

/// Probes that are aimed at the first node of `case` that has long sums and is fed. The runs of a
/// sweep are to be fed and give back about `effort` elements.
pub(crate) fn of_sums(
    case: &Case,
    types: &Types,
    source: &Source,
    effort: usize,
) -> Option<Vec<Probe>> {
    let values = case.values(0);
    case.model.graph.nodes.iter().find_map(|node| {
        let site = Site { node, opset: case.model.opset, types, values: &values };
        let prober = Prober { case, site, source, effort };
        match Family::of(node.op)? {
            Family::Product => prober.product(),
            Family::IntegerProduct => prober.integer_product(),
            Family::Sum => prober.sum(),
            Family::Exponentials => prober.exponentials(),
            Family::Normalization => prober.normalization(),
            Family::Attention => prober.attention(),
            Family::FusedAttention => prober.fused_attention(),
            Family::Recurrent => prober.recurrent(),
        }
    })
}

/// For a lone product, two cases whose results are the elements of one factor and of the other, as
/// the kernel had them.
pub(crate) fn passing_through(case: &Case, types: &Types) -> Vec<Case> {
    let (values, source) = (case.values(0), &Source::from_seed(0));
    let cases = case.model.graph.nodes.iter().exactly_one().ok().and_then(|node| {
        let site = Site { node, opset: case.model.opset, types, values: &values };
        Prober { case, site, source, effort: 0 }.passing_through()
    });
    cases.into_iter().flatten().map(|probe| probe.case).collect()
}

/// Makes probes of a case, for one of its nodes.
struct Prober<'a> {
    case: &'a Case,
    site: Site<'a>,
    source: &'a Source,
    effort: usize,
}

/// New tensors for some of a node's operands, by position.
type Changes = Vec<(usize, Tensor)>;

impl Prober<'_> {
    /// The type of an operand that is a non-empty input of the case.
    fn fed(&self, operand: usize) -> Option<&TensorType> {
        let name = self.site.node.inputs.get(operand)?;
        self.leaf(operand).filter(|_| !self.case.model.graph.constants.contains_key(name))
    }

    /// The type of an operand that is a non-empty input or constant of the case.
    fn leaf(&self, operand: usize) -> Option<&TensorType> {
        let tensor = self.site.values.get(self.site.node.inputs.get(operand)?)?;
        Some(tensor.ty()).filter(|ty| ty.count() > 0)
    }

    /// The case with the `fixed` changes, to be run once with each of the others.
    fn probe(&self, fixed: Changes, runs: impl IntoIterator<Item = Changes>) -> Probe {
        let (mut model, names) = (self.case.model.clone(), &self.site.node.inputs);
        let feed = |run: &mut Vec<Tensor>, (operand, tensor): (usize, Tensor)| {
            let inputs = &self.case.model.graph.inputs;
            let position = inputs.iter().position(|input| input.name == names[operand]);
            position.into_iter().for_each(|position| run[position] = tensor.clone());
        };
        let mut usual = self.case.runs[0].clone();
        for (operand, tensor) in fixed {
            match model.graph.constants.get_mut(&names[operand]) {
                Some(constant) => *constant = tensor,
                None => feed(&mut usual, (operand, tensor)),
            }
        }
        let run = |changes: Changes| {
            let mut run = usual.clone();
            changes.into_iter().for_each(|change| feed(&mut run, change));
            run
        };
        Probe { case: Case { model, runs: runs.into_iter().map(run).collect() }, gauge: None }
    }
}
