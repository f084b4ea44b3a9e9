//! How much a finding matters, and whose rule it breaks.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use strum::VariantArray;
use tensorproof_ir::{Node, Op};
use tensorproof_reference::Allowed;
use tensorproof_reference::codec::{self, Format};

use super::cause::{Cause, hazards};
use super::mark::Mark;
use super::{Counterexample, Finding};
use crate::backend::{BadOutput, Kind, Symptom};
use crate::{Case, Deviation, Liberty, Property};

/// How much a [`Finding`] matters, the worst first.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    VariantArray,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[expect(missing_docs, reason = "`meaning` describes each")]
pub enum Rank {
    #[default]
    Wrong,
    Crash,
    Load,
    Extreme,
    Imprecise,
    ZeroOrNan,
}

impl Rank {
    /// Every rank, the worst first.
    pub const ALL: &[Rank] = Rank::VARIANTS;

    /// What it means, in a phrase.
    pub fn meaning(self) -> &'static str {
        match self {
            Rank::Wrong => "a wrong result on ordinary values, with no error",
            Rank::Crash => "the process dies or hangs",
            Rank::Load => "a valid model is refused, or is rewritten to an invalid one",
            Rank::Extreme => "a wrong result on infinite, huge or tiny values, or on empty tensors",
            Rank::Imprecise => {
                "digits are lost: to a narrow type, an approximation or cancellation"
            }
            Rank::ZeroOrNan => "a zero has the wrong sign, or a NaN is mishandled",
        }
    }
}

/// Whose rule a [`Finding`] breaks.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, VariantArray, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "`meaning` describes each")]
pub enum Standard {
    #[default]
    #[strum(to_string = "ONNX")]
    Onnx,
    #[strum(to_string = "IEEE 754")]
    Ieee754,
    #[strum(to_string = "profile")]
    Profile,
}

impl Standard {
    /// Every standard, the most binding first.
    pub const ALL: &[Standard] = Standard::VARIANTS;

    /// What it means to break it, in a phrase.
    pub fn meaning(self) -> &'static str {
        match self {
            Standard::Onnx => "it contradicts the op's text",
            Standard::Ieee754 => {
                "the text is silent, and its formula in IEEE 754 gives another result"
            }
            Standard::Profile => {
                "it breaks only what tensorproof asks, such as a bound on the error"
            }
        }
    }
}

/// The rank of `example`, and what it breaks. Only shrinking shows that a fault needs its awkward
/// values, so until then it is taken not to.
pub(super) fn grade(example: &Counterexample, cause: &Cause, is_shrunk: bool) -> (Rank, Standard) {
    use {Rank::*, Standard::*};
    let Counterexample { trial, failure, .. } = example;
    let takes = |liberty| cause.liberties.contains(&liberty);
    match (failure.kind, failure.symptom, &cause.mark, &failure.output) {
        (Kind::Crashed | Kind::TimedOut, ..) => (Crash, Onnx),
        (Kind::Refused, ..) | (_, Symptom::InvalidRewrite | Symptom::NarrowsInputs, ..) => {
            (Load, Onnx)
        }
        _ if takes(Liberty::UnsignedZeros) && cause.liberties.len() == 1 => (ZeroOrNan, Ieee754),
        _ if takes(Liberty::SubnormalsFlushed) => (Imprecise, Ieee754),
        _ if !cause.liberties.is_empty() => (Imprecise, Profile),
        (.., Some(Mark::I64InI32), _) => (Extreme, Onnx),
        (.., Some(Mark::F64InF32 | Mark::IntegerInF32 | Mark::CastNotRounded), _) => {
            (Imprecise, Onnx)
        }
        (.., Some(bad)) => grade_output(&trial.case, bad, cause.deviation, is_shrunk),
        (_, Symptom::OutputCount | Symptom::NotATensor | Symptom::RenamesValues, ..) => {
            (Wrong, Onnx)
        }
        _ => (Wrong, Profile),
    }
}

fn grade_output(
    case: &Case,
    bad: &BadOutput,
    deviation: Deviation,
    is_shrunk: bool,
) -> (Rank, Standard) {
    use {Rank::*, Standard::*};
    let nodes = &case.model.graph.nodes;
    // Exporters write the largest integer for the open end of a Slice.
    let bounds =
        nodes.iter().filter(|it| it.op == Op::Slice).flat_map(|it| it.inputs.iter().skip(1));
    let bounds: Vec<_> = bounds.collect();
    let found = if is_shrunk { hazards(case, &|name| bounds.contains(&name)) } else { Vec::new() };
    let has = |hazards: &[&str]| hazards.iter().any(|it| found.contains(it));
    let usual = if has(&["empty", "nonfinite", "huge", "tiny"]) { Extreme } else { Wrong };
    let Some((_, allowed)) = bad.element else { return (usual, Onnx) };

    let (dtype, is_exact) = (bad.actual.dtype(), matches!(allowed, Allowed::Exactly(_)));
    let is_due = |value| dtype.is_float() && allowed.contains(dtype, codec::encode(dtype, value));
    let is_fed_nan = case.all_leaves().any(|it| codec::values(it.1).any(f64::is_nan));
    let is_about_nan = is_fed_nan && is_shrunk || is_exact && is_due(f64::NAN);
    // These texts spell out what becomes of every special value.
    let is_explicit = |node: &Node| {
        matches!(node.op, Op::Cast | Op::CastLike | Op::IsNaN | Op::IsInf | Op::Constant)
    };
    let special = if nodes.iter().all(is_explicit) { Onnx } else { Ieee754 };
    match deviation {
        Deviation::ZeroSign => (ZeroOrNan, special),
        Deviation::Flushed => (Imprecise, special),
        Deviation::Imprecise if dtype.is_integer() => (Imprecise, Onnx),
        Deviation::Imprecise => (Imprecise, if is_exact { special } else { Profile }),
        _ if is_about_nan => (ZeroOrNan, special),
        _ if has(&["nonfinite"]) || is_due(f64::INFINITY) || is_due(-f64::INFINITY) => {
            (Extreme, special)
        }
        _ if is_shrunk && is_slightly_off(bad, allowed) => (Imprecise, Profile),
        _ if has(&["huge", "tiny"]) && !is_exact => (Extreme, Profile),
        Deviation::Infinity | Deviation::Nan if is_shrunk && may_overflow(case) => {
            (Extreme, Profile)
        }
        _ => (usual, Onnx),
    }
}

/// Whether an inexact result is off by only a few ULPs of 1, as when a formula cancels near zero.
fn is_slightly_off(BadOutput { actual, element, .. }: &BadOutput, allowed: Allowed) -> bool {
    let (dtype, Allowed::Between { low, high, .. }) = (actual.dtype(), allowed) else {
        return false;
    };
    let (Some(format), Some((index, _))) = (Format::of(dtype), element) else { return false };
    let error =
        |end| (codec::decode(dtype, end) - codec::decode(dtype, actual.bits_at(*index))).abs();
    error(low).min(error(high)) <= 8.0 * format.ulp(1.0).min(f32::EPSILON.into())
}

/// Whether `case` has a number whose exponential is near the end of `f32`.
fn may_overflow(case: &Case) -> bool {
    let floats = case.all_leaves().filter(|leaf| leaf.1.dtype().is_float());
    floats.flat_map(|leaf| codec::values(leaf.1)).any(|value| value.abs() >= 40.0)
}

/// Puts the worst findings first. Within a rank, the plainest cases of the commonest ops lead, and a
/// second finding in an op waits until every other op has had its first.
pub(super) fn sort(findings: &mut Vec<Finding>) {
    findings.sort_by_cached_key(|it| {
        let (is_special, use_) = (it.cause.conditions.need_special_types(), popularity(it));
        (it.rank, !it.is_shrunk, is_special, Reverse(use_), it.name.clone())
    });
    let repeats = |(at, finding): (usize, &Finding)| {
        let is_kin = |it: &&Finding| {
            it.rank == finding.rank && it.cause.conditions.share_an_op(&finding.cause.conditions)
        };
        findings[..at].iter().filter(is_kin).count()
    };
    let repeats: Vec<usize> = findings.iter().enumerate().map(repeats).collect();
    let mut all: Vec<_> = repeats.into_iter().zip(findings.drain(..)).collect();
    all.sort_by_key(|(repeats, finding)| (finding.rank, *repeats));
    findings.extend(all.into_iter().map(|it| it.1));
}

/// The weight of the rarest of a finding's ops.
fn popularity(finding: &Finding) -> usize {
    let weight = |op: &str| {
        let is_about = |it: &&Property| it.name.split_once('/').is_some_and(|name| name.1 == op);
        Property::all().iter().find(is_about).map_or(0, |it| it.weight)
    };
    finding.ops().map(weight).min().unwrap_or(0)
}
