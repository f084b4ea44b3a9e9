//! Replaying the stored case of a known failure.

use super::triage::{Triage, triage};
use super::{Counterexample, Finding, Origin, Suspect};
use crate::backend::{Kind, Settings};
use crate::judge::is_vacuous;
use crate::vector::Vector;
use crate::{Judge, Law, Property, Trial, Verdict};

/// What became of a known failure's stored case.
pub(crate) enum Replayed {
    /// It fails in the way that its name says.
    StillFails(Box<Finding>),
    /// It fails in another way, which the list does not excuse.
    FailsOtherwise(Box<Suspect>),
    Passes,
    /// The run shows nothing either way.
    Unsettled,
}

/// Runs `vector`, whose id is a finding's name, under its own settings and the `fixed` ones.
pub(crate) fn replay(judge: &mut Judge, vector: &Vector, fixed: &Settings) -> Replayed {
    /// A fault that depends on chance must not be called fixed on one lucky run.
    const PASSES: usize = 3;
    let Some(case) = vector.test.case().cloned() else { return Replayed::Unsettled };
    let law = Property::named(&vector.property).map_or(Law::Allowed, |property| property.law);
    let settings = judge.backend.description().adopt(&vector.settings, fixed);
    // A fault that needs a setting is not cured by the user's choice of another.
    let is_faithful = vector.settings.iter().all(|(name, value)| settings.get(name) == Some(value));
    let trial = Trial { case, law, settings };
    for _ in 0..PASSES {
        let failure = match judge.verdict(&trial) {
            Verdict::Passed(evidence) if !is_vacuous(evidence.coverage) => continue,
            Verdict::Failed(failure) if failure.kind != Kind::Skipped => failure,
            _ => return Replayed::Unsettled,
        };
        let Triage::Fault(failure) = triage(judge, &trial, failure) else {
            return Replayed::Unsettled;
        };
        let origin = Origin { property: vector.property.clone(), seed: vector.seed };
        let example = Counterexample::examined(judge, trial, failure);
        // A list may name a liberty by one op that takes it, and then excuses it only there.
        let mut narrow = example.clone();
        narrow.failure.output.iter_mut().for_each(|bad| bad.excuse = None);
        let findings = [example.clone(), narrow].map(|it| Finding::new(origin.clone(), it));
        return match findings.into_iter().find(|finding| finding.name == vector.id) {
            Some(finding) => Replayed::StillFails(finding.shrunk().into()),
            None => Replayed::FailsOtherwise(Suspect::new(origin, example).into()),
        };
    }
    let is_erratic = vector.id.split('-').any(|word| word == super::cause::ERRATIC);
    if is_faithful && !is_erratic { Replayed::Passes } else { Replayed::Unsettled }
}
