//! The data that pins down each family of ops.

use std::iter::zip;

use itertools::Itertools;
use tensorproof_ir::{Node, Op, Tensor, TensorType, ValueInfo};
use tensorproof_reference::codec::{self, Format};

use super::data::{self, Draw, Sweep, mantissa, sign, signed_mantissa};
use super::{Changes, Gauge, Probe, Prober};
use crate::case::axes::is_elementwise;
use crate::{Case, Source};

/// The live terms of a sum that is to be bounded by a few roundings.
const FEW: usize = 4;

/// How many times the effort that was asked for a sweep may take, to touch every position. Past
/// that it is cut short, and leaves the rest to whole numbers.
const OVERRUN: usize = 32;

/// The largest weights, in bytes, of which a probe makes a changed copy.
const LARGEST_COPY: usize = 1 << 29;

/// A score that has no share in a softmax, and that every type can hold.
const MASKED: f64 = -10_000.0;

/// The significant bits of a float type.
fn precision(ty: &TensorType) -> Option<i32> {
    Format::of(ty.dtype()).map(|format| format.precision)
}

impl Prober<'_> {
    fn dense(&self, operand: usize, draw: Draw) -> Option<(usize, Tensor)> {
        let ty = self
            .leaf(operand)
            .filter(|ty| ty.dtype().is_float() && ty.byte_len() <= LARGEST_COPY)?;
        Some((operand, data::dense(ty, self.source, draw)))
    }

    /// The same for an operand that is not a constant.
    fn fed_dense(&self, operand: usize, draw: Draw) -> Option<(usize, Tensor)> {
        self.fed(operand).and_then(|_| self.dense(operand, draw))
    }

    /// Whether the node asks for its first operand to be narrowed.
    fn quantises(&self) -> bool {
        let node = self.site.node;
        node.op == Op::DynamicQuantizeMatMul || node.int("accuracy_level") > Some(1)
    }

    /// The runs that `elements` pay for.
    fn affordable(&self, elements: usize) -> usize {
        let outputs = self.case.model.graph.outputs.iter();
        let results = outputs.filter_map(|it| self.site.types.get(&it.name)).map(TensorType::count);
        let each: usize = self.case.runs[0].iter().map(Tensor::count).chain(results).sum();
        (elements / each.max(1)).clamp(1, 4096)
    }

    /// A sweep for sums of so many `terms`. It has as few live ones as can be afforded, and never
    /// so many that their roundings could hide the loss of one.
    fn sparse<'a>(&self, ty: &'a TensorType, axes: &'a [usize], terms: usize) -> Sweep<'a> {
        let bits = if self.quantises() { 8 } else { precision(ty).unwrap_or(24) };
        let most = FEW.max(1 << ((bits - 3) / 2).max(0));
        let lanes = Sweep { ty, axes, period: 1 }.lanes() * self.affordable(self.effort);
        let live = terms.div_ceil(lanes).clamp(FEW, most);
        Sweep { ty, axes, period: terms.div_ceil(live).max(1) }
    }

    /// A sweep of ±1 whose sums are exact.
    fn exact<'a>(&self, ty: &'a TensorType, axes: &'a [usize], terms: usize) -> Sweep<'a> {
        let most = 1 << (precision(ty).unwrap_or(24) - 1);
        Sweep { ty, axes, period: terms.div_ceil(most).max(1) }
    }

    fn runs(&self, operand: usize, sweep: &Sweep, live: Draw, dead: f64) -> Vec<Changes> {
        let first = self.source.below(sweep.period);
        let runs = (first..).take(sweep.runs().min(self.affordable(self.effort * OVERRUN)));
        runs.map(|run| vec![(operand, sweep.tensor(run, self.source, live, dead))]).collect()
    }

    /// The position and type of the first of a product's factors that is fed.
    fn fed_factor(&self) -> Option<(usize, &TensorType)> {
        (0..2).find_map(|operand| Some((operand, self.fed(operand)?)))
    }

    fn bias(&self) -> usize {
        match self.site.node.op {
            Op::GroupedMatMul | Op::SkipSimplifiedLayerNormalization => 3,
            Op::DynamicQuantizeMatMul | Op::SkipLayerNormalization => 4,
            Op::MatMulNBits => 5,
            _ => 2,
        }
    }

    pub(super) fn passing_through(&self) -> Option<[Probe; 2]> {
        let (swept, ty) = self.fed_factor()?;
        let (axes, terms) = self.site.summed_axes(swept)?;
        let probe = |live: Draw, other: Draw| {
            let fixed = [self.dense(1 - swept, other)?]
                .into_iter()
                .chain(self.dense(self.bias(), &|_| 0.0));
            let one_term =
                Sweep { ty, axes: &axes, period: terms }.tensor(0, self.source, live, 0.0);
            Some(self.probe(fixed.collect(), [vec![(swept, one_term)]]))
        };
        Some([probe(&mantissa, &sign)?, probe(&sign, &mantissa)?])
    }

    pub(super) fn product(&self) -> Option<Vec<Probe>> {
        let (swept, ty) = self.fed_factor()?;
        let (bits, (axes, terms)) = (precision(ty)?, self.site.summed_axes(swept)?);
        let (other, bias) = (1 - swept, self.bias());
        let usual: Changes = self.fed_dense(other, &signed_mantissa).into_iter().collect();
        let unbiased = usual.iter().cloned().chain(self.dense(bias, &|_| 0.0)).collect_vec();

        let one_term = Sweep { ty, axes: &axes, period: terms };
        let one_term = vec![(swept, one_term.tensor(0, self.source, &signed_mantissa, 0.0))];
        let mut probes = vec![Probe {
            gauge: (!self.quantises()).then_some(Gauge::Operands),
            ..self.probe(unbiased.clone(), [one_term])
        }];
        let few_terms = self.sparse(ty, &axes, terms);
        probes.push(self.probe(usual, self.runs(swept, &few_terms, &signed_mantissa, 0.0)));
        // Weights that are decoded on the way in must stay as they are.
        if let Some(weights) = self.dense(other, &sign) {
            let whole = [weights].into_iter().chain(self.dense(bias, &sign)).collect();
            probes.push(
                self.probe(whole, self.runs(swept, &self.exact(ty, &axes, terms), &sign, 0.0)),
            );
        }
        if bits < 24 && !self.quantises() && terms >= 16 * FEW {
            let small = self.dense(swept, &|source| signed_mantissa(source) / 16.0);
            let probe = self.probe(unbiased, [small.into_iter().collect()]);
            probes.push(Probe { gauge: Some(Gauge::Accumulator), ..probe });
        }
        Some(probes)
    }

    /// Integer sums are exact, but real activations leave some terms zero and reach no extreme.
    pub(super) fn integer_product(&self) -> Option<Vec<Probe>> {
        let any = |operand| Some((operand, data::any_bits(self.fed(operand)?, self.source)));
        let changes = [0, self.site.second_factor()].into_iter().filter_map(any).collect_vec();
        (!changes.is_empty()).then(|| vec![self.probe(Vec::new(), [changes])])
    }

    /// The type of the first operand, if that is fed and of floats, with its lanes' axes and length.
    fn lanes(&self) -> Option<(&TensorType, Vec<usize>, usize)> {
        let (ty, axes) = (self.fed(0).filter(|ty| ty.dtype().is_float())?, self.site.lane_axes()?);
        let length = axes.iter().map(|&axis| ty.shape().get(axis)).product::<Option<_>>()?;
        Some((ty, axes, length))
    }

    pub(super) fn sum(&self) -> Option<Vec<Probe>> {
        let (ty, axes, length) = self.lanes()?;
        // Large enough to stay normal in a mean, and small enough to be squared.
        let mut runs = self.runs(0, &self.sparse(ty, &axes, length), &|it| 8.0 * mantissa(it), 0.0);
        runs.extend(self.runs(0, &self.exact(ty, &axes, length), &|_| 1.0, 0.0));
        Some(vec![self.probe(Vec::new(), runs)])
    }

    pub(super) fn exponentials(&self) -> Option<Vec<Probe>> {
        let (ty, axes, length) = self.lanes()?;
        let mut runs = self.runs(0, &self.sparse(ty, &axes, length), &mantissa, MASKED);
        let alone = Sweep { ty, axes: &axes, period: length };
        runs.push(vec![(0, alone.tensor(0, self.source, &signed_mantissa, MASKED))]);
        Some(vec![self.probe(Vec::new(), runs)])
    }

    /// An epsilon shows only beside a variance that is about as small.
    pub(super) fn normalization(&self) -> Option<Vec<Probe>> {
        let (ty, axes, length) = self.lanes()?;
        let groups = self.site.node.int("num_groups").unwrap_or(1).max(1) as usize;
        let sweep = self.sparse(ty, &axes, length / groups);
        let mut runs = self.runs(0, &sweep, &signed_mantissa, 0.0);
        let epsilon = f64::from(self.site.node.float("epsilon").unwrap_or(1e-5));
        for scale in [1.0 / 256.0, epsilon.abs().sqrt()] {
            runs.extend(self.dense(0, &|it| scale * signed_mantissa(it)).map(|it| vec![it]));
        }
        // What is added beforehand would swamp that data.
        let adds = matches!(
            self.site.node.op,
            Op::SkipLayerNormalization | Op::SkipSimplifiedLayerNormalization
        );
        let addends = [1, self.bias()].into_iter().filter(|_| adds);
        Some(vec![self.probe(addends.filter_map(|it| self.dense(it, &|_| 0.0)).collect(), runs)])
    }

    /// Each query has one live feature, in which all keys but a few score too low to count. Values
    /// are live at the same keys.
    pub(super) fn attention(&self) -> Option<Vec<Probe>> {
        const KEYS: [usize; 2] = [1, 4];
        const VALUES: [usize; 2] = [2, 5];
        /// The score of a key that is not to count. A rounding of it must stay far below 1.
        const FLOOR: f64 = -24.0;
        let (q, node) = (self.fed(0)?, self.site.node);
        let last = q.shape().len().checked_sub(1).filter(|&last| last >= 2)?;
        let heads = if last == 2 { node.int("q_num_heads")?.max(1) as usize } else { 1 };
        let features = (q.shape()[last] / heads).max(1);
        let scale = node.float("scale").map_or((features as f64).sqrt().recip(), f64::from);
        let length = |operand| self.fed(operand).and_then(|ty| ty.shape().iter().nth_back(1));
        let period = KEYS.into_iter().filter_map(length).sum::<usize>().div_ceil(FEW);
        let run = |run| {
            let along_keys = |operand, live: Draw, dead| {
                let ty = self.fed(operand)?;
                let sweep = Sweep { ty, axes: &[ty.shape().len().checked_sub(2)?], period };
                Some((operand, sweep.tensor(run, self.source, live, dead)))
            };
            let queries = Sweep { ty: q, axes: &[last], period: features };
            let queries = (0, queries.tensor(run, self.source, &|it| mantissa(it) / scale, 0.0));
            let keys = KEYS.map(|it| along_keys(it, &|it| mantissa(it) / 2.0, FLOOR));
            let values = VALUES.map(|it| along_keys(it, &signed_mantissa, 0.0));
            keys.into_iter().chain(values).flatten().chain([queries]).collect_vec()
        };
        let runs = period.div_ceil(features).clamp(1, self.affordable(self.effort));
        let mild = [0, 1, 2, 4, 5].map(|it| self.fed_dense(it, &|it| signed_mantissa(it) / 2.0));
        let mild = mild.into_iter().flatten().collect();
        Some(vec![self.probe(Vec::new(), (0..runs).map(run).chain([mild]))])
    }

    /// With a few live features in each token, projections and scores are tight, and the shares are
    /// all about equal, so that every key counts.
    pub(super) fn fused_attention(&self) -> Option<Vec<Probe>> {
        let node = self.site.node;
        // A projection mixes the features of all heads.
        let heads = if node.op == Op::MsAttention { 1 } else { node.int("num_heads")?.max(1) };
        let sweep = |operand| {
            let ty = self.fed(operand).filter(|ty| ty.dtype().is_float())?;
            let (last, features) = ty.shape().iter().enumerate().next_back()?;
            let sweep =
                Sweep { ty, axes: &[last], period: features.div_ceil(heads as usize * FEW) };
            Some(self.runs(operand, &sweep, &|it| signed_mantissa(it) / 2.0, 0.0))
        };
        let together = |a: Vec<Changes>, b| zip(a, b).map(|(a, b)| [a, b].concat()).collect();
        let sparse = (0..3).filter_map(sweep).reduce(together)?;
        let mild = (0..3).filter_map(|it| self.fed_dense(it, &|it| signed_mantissa(it) / 4.0));
        Some(vec![self.probe(Vec::new(), sparse), self.probe(Vec::new(), [mild.collect()])])
    }

    /// The state is taken from the backend at each step, which leaves the input's sum to shorten.
    pub(super) fn recurrent(&self) -> Option<Vec<Probe>> {
        let ty = self.fed(0)?;
        let sweep = self.sparse(ty, &[2], *ty.shape().get(2)?);
        Some(vec![self.probe(Vec::new(), self.runs(0, &sweep, &signed_mantissa, 0.0))])
    }
}

/// Finite data of many sizes, in place of each float input that does not steer a node.
pub(super) fn plain(Case { model, runs }: &Case, source: &Source) -> Vec<Probe> {
    let is_data = |name: &String| {
        let takes = |node: &Node| {
            node.inputs.first() == Some(name) || is_elementwise(node.op) && node.op != Op::Clip
        };
        model.graph.nodes.iter().filter(|node| node.inputs.contains(name)).all(takes)
    };
    let replace = |(input, real): (&ValueInfo, &Tensor)| {
        if !real.dtype().is_float() || !is_data(&input.name) {
            return real.clone();
        }
        // A root or a logarithm needs the sign that the model gives it.
        let is_signed = codec::values(real).any(|value| value < 0.0);
        let draw = |source: &Source| {
            let size = mantissa(source) * f64::from(1 << source.below(13)) / 2048.0;
            if is_signed { sign(source) * size } else { size }
        };
        data::dense(real.ty(), source, &draw)
    };
    let run = model.graph.inputs.iter().zip(&runs[0]).map(replace).collect_vec();
    let is_new = run != runs[0];
    let case = Case { model: model.clone(), runs: vec![run] };
    Vec::from_iter(is_new.then_some(Probe { case, gauge: None }))
}
