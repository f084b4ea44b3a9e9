//! Failures that a wider profile would have passed.
//!
//! A runtime that flushes subnormals fails in dozens of ops for one reason. The results of a failed
//! case are therefore judged again with more granted, which takes no further run.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use strum::VariantArray;
use tensorproof_ir::Op;
use tensorproof_reference::Profile;

use super::{Deviation, Evidence, compare};
use crate::Case;
use crate::backend::{Failure, Outputs};

/// A change to the profile that a runtime may declare, the broadest first. Each is displayed as the
/// name of its finding.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    VariantArray,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[expect(missing_docs, reason = "each stands for the field of `Profile` that it names")]
pub enum Liberty {
    FastConvolution,
    AbsoluteFunctionError,
    AbsoluteErfError,
    AbsoluteSineError,
    ReflectedSoftplus,
    TextbookFormulas,
    RunningLrnSum,
    RationalTanh,
    OnePassVariance,
    SubnormalsFlushed,
    UnsignedZeros,
}

/// Liberties that are taken together.
pub type Liberties = BTreeSet<Liberty>;

/// No runtime uses a fast convolution on so few elements, so there the error has another cause.
const FEW_ELEMENTS: usize = 256;

impl Liberty {
    /// `profile`, with this liberty.
    fn grant(self, mut profile: Profile) -> Profile {
        let at_least = |ulps: &mut f64| *ulps = ulps.max(16.0);
        match self {
            Liberty::FastConvolution => profile.fast_convolution = true,
            Liberty::AbsoluteFunctionError => at_least(&mut profile.absolute_ulps),
            Liberty::AbsoluteErfError => at_least(&mut profile.absolute_erf_ulps),
            Liberty::AbsoluteSineError => at_least(&mut profile.absolute_sine_ulps),
            Liberty::ReflectedSoftplus => profile.reflected_softplus = true,
            Liberty::TextbookFormulas => profile.textbook_formulas = true,
            Liberty::RunningLrnSum => profile.running_lrn_sum = true,
            Liberty::RationalTanh => profile.rational_tanh = true,
            Liberty::OnePassVariance => profile.one_pass_variance = true,
            Liberty::SubnormalsFlushed => profile.flush_subnormals = true,
            Liberty::UnsignedZeros => profile.signed_zeros = false,
        }
        profile
    }

    /// The field of the profile that declares it, and the value that does.
    pub fn declaration(self) -> (String, String) {
        let without = Profile { one_pass_variance: false, ..Profile::default() };
        let [old, new] = [without, self.grant(without)].map(super::terms::fields);
        let change = new.into_iter().find(|(name, value)| old[name] != *value);
        change.map(|(name, value)| (name, value.to_string())).expect("each changes a field")
    }

    /// The liberties that a backend may be found to take, given the fields of its profile that were
    /// `stated`. Whoever states a function's error does not want a further one suggested.
    pub(crate) fn unstated(stated: &[&str]) -> Liberties {
        let is_stated = |field: &str| {
            let is_kin = |name: &str| name.ends_with("_ulps") && field.ends_with("_ulps");
            stated.iter().any(|name| *name == field || is_kin(name))
        };
        Liberty::VARIANTS.iter().copied().filter(|it| !is_stated(&it.declaration().0)).collect()
    }

    /// Whether it could bear on `case`. This only spares the reference work.
    fn concerns(self, case: &Case) -> bool {
        use Op::*;
        let nodes = case.model.graph.all_nodes();
        let has = |ops: &[Op]| nodes.iter().any(|node| ops.contains(&node.op));
        match self {
            Liberty::FastConvolution => has(&[Conv, FusedConv]) && case.elements() > FEW_ELEMENTS,
            Liberty::AbsoluteFunctionError => has(&[Sigmoid, Softplus, Swish, Mish]),
            Liberty::AbsoluteErfError => has(&[Erf, Gelu]),
            Liberty::AbsoluteSineError => has(&[Sin, Cos]),
            Liberty::ReflectedSoftplus => has(&[Softplus, Mish]),
            Liberty::TextbookFormulas => case.model.opset >= 29,
            Liberty::RunningLrnSum => has(&[LRN]),
            Liberty::RationalTanh => has(&[Tanh, Gelu, Mish]),
            Liberty::OnePassVariance | Liberty::SubnormalsFlushed | Liberty::UnsignedZeros => true,
        }
    }
}

/// Looks among `open` for the fewest liberties under which the `outputs` of `case` pass, and notes
/// them in the `failure` that they had under `profile`.
pub(super) fn explain(
    case: &Case,
    outputs: &Outputs,
    (profile, open): (Profile, &Liberties),
    mut failure: Failure,
) -> Result<Evidence, Failure> {
    let Some(bad) = failure.output.as_mut() else { return Err(failure) };
    let Some((index, _)) = bad.element else { return Err(failure) };
    let is_open = |it: &Liberty| it.grant(profile) != profile && it.concerns(case);
    let mut needed: Liberties = open.iter().copied().filter(is_open).collect();
    let allowed = |liberties: &Liberties| {
        case.allowed(&liberties.iter().fold(profile, |so_far, it| it.grant(so_far))).ok()
    };
    let Some(widest) = (!needed.is_empty()).then(|| allowed(&needed)).flatten() else {
        return Err(failure);
    };
    let mut evidence = match compare(&case.model.graph, &widest, outputs) {
        Ok(evidence) => evidence,
        // The element to show is one that nothing excuses.
        Err(inexcusable) => {
            let set = widest[bad.run][bad.position].elements().get(index);
            let (dtype, bits) = (bad.actual.dtype(), bad.actual.bits_at(index));
            let is_excused = set.is_some_and(|set| set.contains(dtype, bits));
            return Err(if is_excused { inexcusable } else { failure });
        }
    };
    for liberty in needed.clone() {
        let fewer: Liberties = needed.iter().copied().filter(|it| *it != liberty).collect();
        let sets = (!fewer.is_empty()).then(|| allowed(&fewer)).flatten();
        if let Some(Ok(passed)) = sets.map(|sets| compare(&case.model.graph, &sets, outputs)) {
            (needed, evidence) = (fewer, passed);
        }
    }
    // ONNX's own function bodies take one pass, so only a result that is lost to it counts.
    if bad.deviation <= Deviation::Imprecise {
        needed.remove(&Liberty::OnePassVariance);
    }
    if needed.is_empty() {
        return Ok(evidence);
    }
    bad.excuse = Some((needed, evidence.coverage));
    Err(failure)
}
