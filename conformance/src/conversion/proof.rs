//! Proofs that a region computes another function than the one it replaces.
//!
//! The reference is slow, so the engine first runs both sides. Only where they part by more than
//! rounding usually does are their allowed sets worked out. A model's own values may hide a change, as
//! a large variance hides an epsilon, so the two sides are also run on other data.

use itertools::Itertools;
use tensorproof_engine::{Options, Session};
use tensorproof_ir::{DType, Tensor};
use tensorproof_reference::codec::{self, Format};

use super::disjoint::{Arithmetic, Disjoint, USUAL_ULPS};
use super::noise::{self, Elements, Snr};
use super::pair::Pair;
use super::region::{Change, Pairing, Region};
use crate::Case;

/// A difference this large is not put down to rounding, even if the bounds are too wide to show more.
/// It is given in ULPs of the largest element, and as a share of it, whichever is less.
const GROSS_ULPS: f64 = 8192.0;
const GROSS_SHARE: f64 = 1.0 / 16.0;

/// A narrowed region is put to the reference only if its error is a tenth of the signal. Converters
/// swap in approximations on purpose, which stay far above that.
const NARROWED: Snr = Snr(20.0);

/// Factors that bring a variance of 1 down to the epsilons in use, from 10⁻⁵ to 10⁻¹².
const SHRINKING: [f64; 2] = [1.0 / (1 << 10) as f64, 1.0 / (1 << 20) as f64];

/// Factors that reach the other branch of an activation, and the bounds of a Clip.
const SPREADING: [f64; 2] = [16.0, -16.0];

/// What is known of whether a region keeps its function.
pub(super) enum Outcome {
    /// Nothing shows that it does not.
    Alike,
    Proved(Box<Proof>),
    /// Its results differ, but not provably, for this reason.
    Undecided(String),
}

pub(super) struct Proof {
    pub(super) pair: Pair,
    pub(super) disjoint: Disjoint,
    /// Whether the two sides have the same ops in the same order.
    pub(super) are_twins: bool,
    /// Whether it needs other values than the model's own.
    pub(super) is_probed: bool,
}

impl<'a> Pairing<'a> {
    /// Whether the results of a region part from BEFORE's by enough to ask for a proof.
    pub(super) fn differs(&self, region: &Region<'a>) -> bool {
        match region.change {
            Change::Rewritten if self.twins(region).is_some() => self.own_snr(region) < Snr::EXACT,
            Change::Rewritten => self.parts_by(region, |ulp| USUAL_ULPS * ulp),
            Change::Narrowed(_) => self.own_snr(region) < NARROWED,
            Change::Nothing | Change::Quantised => false,
        }
    }

    /// Whether any result parts by the share of its largest element that `share` makes of an ULP.
    fn parts_by(&self, region: &Region<'a>, share: fn(f64) -> f64) -> bool {
        self.own(region).any(|(name, own)| parts_by(&self.before.values[name], own, share))
    }

    pub(super) fn prove(&self, region: &Region<'a>) -> Outcome {
        let (differs, are_twins) = (self.differs(region), self.twins(region).is_some());
        let is_gross = self.parts_by(region, |ulp| (GROSS_ULPS * ulp).min(GROSS_SHARE));
        let is_guessed = region.operands.iter().any(|&name| self.matching.guessed.contains(name));
        let reason = match is_guessed {
            true => "its operands may not be BEFORE's",
            false => "the bounds are too wide",
        };
        let mut doubt = is_gross.then(|| reason.to_owned());
        for pair in region.results.iter().filter_map(|&result| Pair::new(self, region, result)) {
            // Inputs of one side alone were rounded on their way, which the bounds do not know.
            let is_fair = pair.shares_inputs();
            let real =
                (differs && !is_guessed && (is_fair || is_gross)).then(|| (pair.clone(), false));
            let probes = self.probes(region, &pair).filter(|_| is_fair && !(is_guessed && differs));
            let probes = probes.filter(|probe| parts_on_engine(probe, are_twins));
            for (pair, is_probed) in real.into_iter().chain(probes.map(|it| (it, true))) {
                let wide = || Disjoint::find(&pair, Arithmetic::Wide).ok().flatten();
                match Disjoint::find(&pair, Arithmetic::Declared).map(|it| it.or_else(wide)) {
                    Ok(Some(disjoint)) => {
                        return Outcome::Proved(
                            Proof { pair, disjoint, are_twins, is_probed }.into(),
                        );
                    }
                    Err(error) if is_gross || are_twins && !is_probed => {
                        doubt = Some(error.to_string())
                    }
                    _ => {}
                }
            }
        }
        doubt.map_or(Outcome::Alike, Outcome::Undecided)
    }

    /// `pair` on other data. A rewrite may rely on the range of an operand, as when it drops a Relu of
    /// what is positive, so only twins and normalisations are given any.
    fn probes(&self, region: &Region<'a>, pair: &Pair) -> impl Iterator<Item = Pair> {
        let has_epsilon = pair.case.model.graph.nodes.iter().any(|node| {
            node.op.schema(self.after.opset).is_some_and(|it| it.attribute("epsilon").is_some())
        });
        let factors = match self.twins(region) {
            // Masks of different sizes are meant for scores of the usual size.
            _ if region.change != Change::Rewritten
                || self.own_elements(region).any(|it| it.has_mask()) =>
            {
                vec![]
            }
            Some(_) => [SHRINKING, SPREADING].concat(),
            None => SHRINKING.into_iter().filter(|_| has_epsilon).collect(),
        };
        factors.into_iter().map(move |factor| {
            pair.with_shared(|tensor, is_constant| {
                // A fused normalisation adds a bias or looks up tables, whose variance would remain.
                let is_data = !is_constant
                    || has_epsilon && factor < 1.0 && factor > 0.0 && !tensor.bits().all_equal();
                (is_data && tensor.dtype().is_float()).then(|| scaled(tensor, factor))?
            })
        })
    }
}

fn parts_by(expected: &Tensor, actual: &Tensor, share: fn(f64) -> f64) -> bool {
    let share = Format::of(actual.dtype()).map_or(0.0, |format| share(format.ulp(1.0)));
    Elements::of(expected, actual).is_none_or(|it| it.differ_by(share))
}

/// Whether the engine's results for the two sides part by enough to ask for a proof.
pub(super) fn parts_on_engine(pair: &Pair, are_twins: bool) -> bool {
    let run = |Case { model, runs }| {
        let session = Session::new(model, &Options { threads: 1, ..Options::default() }).ok()?;
        session.run(&runs[0]).ok()?.pop()
    };
    match pair.sides().map(run) {
        [Some(old), Some(new)] if are_twins => noise::snr(&old, &new) < Snr::EXACT,
        [Some(old), Some(new)] => parts_by(&old, &new, |ulp| USUAL_ULPS * ulp),
        _ => false,
    }
}

fn scaled(tensor: &Tensor, factor: f64) -> Option<Tensor> {
    let elements = noise::numbers(tensor).into_iter().map(|x| x * factor);
    match tensor.dtype() {
        DType::F32 => Tensor::new(tensor.shape(), elements.map(|x| x as f32).collect()).ok(),
        dtype => codec::tensor(dtype, tensor.shape(), elements).ok(),
    }
}
