//! How far two runs of a model lie apart, and how far they may.

use std::collections::BTreeMap;

use itertools::Itertools;
use tensorproof_ir::{DType, Node, Op, Tensor, ValueInfo};
use tensorproof_reference::codec::{self, Format};

use super::flow::Span;
use super::subject::{Shown, Subject};
use crate::Source;
use crate::case::cut::Values;

/// The drift of some values, by name.
pub(super) type Drifts = BTreeMap<String, f64>;

/// The drift of a value whose type or shape has changed. Only a new infinity or NaN is further.
pub(super) const RESHAPED: f64 = 1e30;

/// How many times the drift that a disturbance causes another legal run may show.
pub(super) const LUCK: f64 = 16.0;

/// A score at or below this is a mask, and says nothing of the size of the others.
const MASK: f64 = -9_000.0;

/// The places at which noise is added to a long span.
const NOISY_PLACES: usize = 8;

/// The largest difference between two tensors, as a share of the first one's largest element.
pub(super) fn drift(a: &Tensor, b: &Tensor) -> f64 {
    if a == b || a.ty() != b.ty() {
        return if a == b { 0.0 } else { RESHAPED };
    }
    let sizes = codec::values(a).filter(|value| value.is_finite() && *value > MASK).map(f64::abs);
    let least = Format::of(a.dtype()).map_or(1.0, |format| format.min_normal());
    let scale = sizes.fold(least, f64::max);
    let difference = |(a, b): (f64, f64)| match () {
        // A mask may overflow, and masks all the same.
        _ if a == b || a.is_nan() && b.is_nan() || a.max(b) <= MASK && (a + b).is_infinite() => 0.0,
        _ if !(a.is_finite() && b.is_finite()) => f64::INFINITY,
        _ => ((a - b).abs() / scale.max(a.abs())).min(RESHAPED / 2.0),
    };
    codec::values(a).zip(codec::values(b)).map(difference).fold(0.0, f64::max)
}

/// The drift that reordering a few sums causes in a float of 16 bits or more.
fn noise_in(dtype: DType) -> Option<f64> {
    let ulps = if dtype.bits() >= 32 { 32.0 } else { 4.0 };
    Format::of(dtype).filter(|_| dtype.bits() >= 16).map(|format| ulps * format.ulp(1.0))
}

/// Whether a tiny change of a float operand can make the result jump.
fn is_step(node: &Node, result: DType) -> bool {
    use Op::*;
    #[rustfmt::skip]
    const STEPS: &[Op] = &[
        ArgMax, ArgMin, Ceil, DynamicQuantizeLinear, Equal, Floor, Greater, GreaterOrEqual, Hardmax,
        IsInf, Less, LessOrEqual, Mod, NonZero, QLinearConv, QLinearMatMul, QuantizeLinear, Round,
        Shrink, Sign, ThresholdedRelu, TopK,
        DynamicQuantizeLSTM, DynamicQuantizeMatMul, MsQuantizeLinear,
        MaxRoiPool, MelWeightMatrix, NonMaxSuppression, Unique,
    ];
    match node.op {
        Cast | CastLike => noise_in(result).is_none(),
        GridSample => node.string("mode") == Some("nearest"),
        MatMulNBits => node.int("accuracy_level") > Some(1),
        FusedGemm => node.string("activation") == Some("ThresholdedRelu"),
        op => STEPS.contains(&op),
    }
}

impl Subject<'_> {
    fn result_types(&self, position: usize) -> impl Iterator<Item = DType> {
        self.node(position).results().filter_map(|name| self.types.get(name)).map(|ty| ty.dtype())
    }

    /// The drift that is not worth looking into, in the narrowest float that `span` computes in.
    pub(super) fn noise(&self, span: &Span) -> f64 {
        let dtypes = span.iter().flat_map(|&position| self.result_types(position));
        dtypes.filter_map(noise_in).reduce(f64::max).or(noise_in(DType::F32)).unwrap_or_default()
    }

    /// The nodes of `span` that round or compare.
    pub(super) fn steps(&self, span: &Span) -> Span {
        let is_step = |&position: &usize| {
            let node = self.node(position);
            let takes_floats = matches!(node.op, Op::QLinearConv | Op::QLinearMatMul)
                || node.uses().filter_map(|it| self.types.get(it)).any(|ty| ty.dtype().is_float());
            takes_floats
                && self.flow.is_live(position)
                && self.result_types(position).any(|dtype| is_step(node, dtype))
        };
        span.iter().copied().filter(is_step).collect()
    }

    /// How far each of `outputs` lies from the exposed value.
    pub(super) fn drifts<'a>(
        &self,
        outputs: impl Iterator<Item = (&'a String, &'a Tensor)>,
    ) -> Drifts {
        let known =
            outputs.filter_map(|(name, it)| Some((name.clone(), self.values.get(name)?, it)));
        known.map(|(name, exposed, actual)| (name, drift(exposed, actual))).collect()
    }

    /// How far the outputs of `span` move on the backend itself when its values are disturbed by
    /// about as much as another order of summing would. That needs no knowledge of the ops.
    pub(super) fn sensitivity(&mut self, span: &Span) -> Option<Drifts> {
        let source = Source::from_seed(0);
        let live =
            span.iter().copied().filter(|&position| self.flow.is_live(position)).collect_vec();
        let places = live.iter().copied().step_by((live.len() / NOISY_PLACES).max(1)).collect();
        self.twice(span, &places, &mut |this, names, values| {
            for name in names.iter().filter(|name| !this.flow.is_foldable(name)) {
                values.entry(name.clone()).and_modify(|it| *it = disturbed(it, &source));
            }
        })
    }

    /// How far the model's outputs move when the engine computes the `faulty` nodes instead.
    pub(super) fn effect(&mut self, faulty: &Span) -> Option<Drifts> {
        let span = self.flow.originals(self.flow.nodes().len()).split_off(faulty.first()?);
        let mut is_corrected = true;
        let drifts = self.twice(&span, faulty, &mut |this, names, values| {
            let makers = names.iter().filter_map(|name| this.flow.maker(name));
            let Some(at) = makers.rev().find(|at| faulty.contains(at)) else { return };
            let mut correct = || {
                let (span, runs) = (Span::from([at]), std::slice::from_ref(&*values));
                let piece = this.piece_on(&span, &span, Shown::All, runs)?;
                let ours = piece.on_engine()?;
                values.extend(piece.named(&ours).map(|(name, it)| (name.clone(), it.clone())));
                Some(())
            };
            is_corrected &= correct().is_some();
        })?;
        is_corrected.then(|| drifts.into_iter().filter(|it| self.flow.is_output(&it.0)).collect())
    }

    /// Runs `span` twice, in pieces, and gives how far apart its outputs end. Each node of `alone`
    /// is a piece of its own. Between pieces, `alter` may change the second run's new values.
    fn twice(
        &mut self,
        span: &Span,
        alone: &Span,
        alter: &mut dyn FnMut(&Self, &[String], &mut Values),
    ) -> Option<Drifts> {
        let whole = self.piece(span, Shown::NEEDED)?.case.model.graph;
        let names =
            |values: &[ValueInfo]| values.iter().map(|value| value.name.clone()).collect_vec();
        let (mut runs, ends) = ([self.values.clone(), self.values.clone()], names(&whole.outputs));
        alter(self, &names(&whole.inputs), &mut runs[1]);
        let key = |at: &usize| (alone.contains(at) || self.random.contains(at)).then_some(*at);
        let chunks = span.iter().copied().chunk_by(key);
        for chunk in chunks.into_iter().map(|(_, chunk)| Span::from_iter(chunk)).collect_vec() {
            let Some(piece) = self.piece_on(&chunk, &chunk, Shown::NEEDED, &runs) else { continue };
            let mut outputs = self.run(&piece).ok()?;
            let types = |run: &[Tensor]| run.iter().map(|it| it.ty().clone()).collect_vec();
            if chunk.is_subset(&self.random) && types(&outputs[0]) == types(&outputs[1]) {
                outputs[1] = outputs[0].clone();
            }
            for (values, outputs) in runs.iter_mut().zip(&outputs) {
                values.extend(piece.named(outputs).map(|(name, it)| (name.clone(), it.clone())));
            }
            alter(self, &names(&piece.case.model.graph.outputs), &mut runs[1]);
            let operands = chunk.iter().flat_map(|&position| self.node(position).uses());
            let is_spent = |name: &&str| {
                self.flow.users(name).last() <= chunk.last() && !ends.iter().any(|end| end == name)
            };
            for name in operands.filter(|name| self.flow.maker(name).is_some()).filter(is_spent) {
                runs.iter_mut().for_each(|values| _ = values.remove(name));
            }
        }
        let [plain, altered] = &runs;
        let apart =
            |name: &String| Some((name.clone(), drift(altered.get(name)?, plain.get(name)?)));
        Some(ends.iter().filter_map(apart).collect())
    }
}

/// `tensor` with a relative error in each element that may have been rounded.
fn disturbed(tensor: &Tensor, source: &Source) -> Tensor {
    let Some(noise) = noise_in(tensor.dtype()) else { return tensor.clone() };
    let error = noise / 4.0;
    let disturb = |x: f64| match x.fract() == 0.0 {
        true => x,
        false => x * (1.0 + error * source.pick(&[-1.0, 0.0, 1.0])),
    };
    codec::tensor(tensor.dtype(), tensor.shape(), codec::values(tensor).map(disturb))
        .expect("the type is unchanged")
}
