//! Verdicts: what a backend did with a case, set against what the reference allows.

mod assess;
mod compare;
mod deviation;
mod liberty;
mod supervisor;
mod terms;
mod tiles;

use std::time::Duration;

use tensorproof_ir::{Error, Result};
use tensorproof_reference::Profile;

pub(crate) use self::assess::{Allowance, Assessment, Assessor};
use self::compare::require_same;
pub use self::compare::{Evidence, compare};
pub(crate) use self::compare::{coverage, is_vacuous};
pub use self::deviation::Deviation;
pub(crate) use self::deviation::is_tiny;
pub use self::liberty::{Liberties, Liberty};
use self::supervisor::Supervisor;
pub use self::terms::Terms;
pub(crate) use self::tiles::Claim;
use crate::backend::{Backend, Description, Failure, Kind, Knob};
use crate::backend::{Limit, Outputs, Settings, Symptom};
use crate::case::{Case, Expected, Law};

/// A case, the law that it must obey, and the backend's options while it does.
#[derive(Clone, Debug)]
pub struct Trial {
    /// What to run.
    pub case: Case,
    /// What must hold.
    pub law: Law,
    /// How to run it.
    pub settings: Settings,
}

impl Trial {
    /// Asks that a backend at its default settings give allowed results for `case`.
    pub fn of(case: Case) -> Trial {
        Trial { case, law: Law::Allowed, settings: Settings::new() }
    }

    /// The same law and settings, for another case.
    pub(crate) fn with_case(&self, case: Case) -> Trial {
        Trial { case, law: self.law, settings: self.settings.clone() }
    }

    /// The same case and law, under other settings.
    pub(crate) fn with_settings(&self, settings: Settings) -> Trial {
        Trial { case: self.case.clone(), law: self.law, settings }
    }
}

/// The outcome of a [`Trial`].
#[derive(Debug)]
pub enum Verdict {
    /// The law held.
    Passed(Evidence),
    /// It did not, or the backend gave no answer.
    Failed(Failure),
    /// The reference could not say what is allowed.
    Undecided(Error),
}

/// Puts trials to a backend.
pub struct Judge {
    /// The runtime under test.
    pub backend: Box<dyn Backend>,
    /// The liberties that it may take.
    pub profile: Profile,
    /// Whether every refusal of a valid model is a finding.
    pub strict: bool,
    /// How long to wait for it.
    pub limit: Limit,
    /// The further liberties that a failure may be put down to.
    open: Liberties,
    /// None for a backend that tells the truth about its own errors.
    supervisor: Option<Supervisor>,
}

impl Judge {
    /// Holds `backend` to the profile that it declares.
    pub fn new(backend: Box<dyn Backend>) -> Judge {
        let &Description { profile, strict, .. } = backend.description();
        let supervisor = (!strict).then(Supervisor::default);
        let (limit, open) = Default::default();
        Judge { backend, profile, strict, limit, open, supervisor }
    }

    /// From now on, says which liberties would excuse a failure, of those that `terms` leave open.
    /// A variance in one pass becomes one of them, unless the backend declares it.
    pub(crate) fn seeking_liberties(mut self, terms: &Terms) -> Judge {
        let stated: Vec<&str> = terms.profile.iter().map(|it| it.0.as_str()).collect();
        self.open = Liberty::unstated(&stated);
        let is_declared = self.backend.description().declares_one_pass_variance;
        if self.profile.one_pass_variance && !is_declared {
            self.profile.one_pass_variance = !self.open.contains(&Liberty::OnePassVariance);
        } else {
            self.open.remove(&Liberty::OnePassVariance);
        }
        self
    }

    /// Holds tensorproof's own engine to its profile.
    #[cfg(feature = "engine")]
    pub fn of_engine() -> Judge {
        Judge::new(Box::new(crate::backend::Engine::new()))
    }

    /// Runs `trial` and judges the results.
    pub fn verdict(&mut self, trial: &Trial) -> Verdict {
        if trial.law == Law::Refused {
            return match self.run(&trial.case, &trial.settings) {
                Err(failure) if failure.kind == Kind::Refused => {
                    Verdict::Passed(Evidence::default())
                }
                Err(failure) => Verdict::Failed(failure),
                Ok(_) => Verdict::Failed(Failure::observed(
                    Symptom::AcceptsInvalid,
                    "it accepted an invalid model",
                )),
            };
        }
        match self.allowed(trial).map(|expected| self.uphold(trial, &expected)) {
            Ok(Ok(evidence)) => Verdict::Passed(evidence),
            Ok(Err(failure)) => Verdict::Failed(failure),
            Err(error) => Verdict::Undecided(error),
        }
    }

    /// The liberties that the backend may take under `settings`.
    pub(crate) fn profile_for(&self, settings: &Settings) -> Profile {
        self.backend.widen(self.profile, settings)
    }

    pub(crate) fn allowed(&self, trial: &Trial) -> Result<Expected> {
        trial.case.allowed(&self.profile_for(&trial.settings))
    }

    pub(crate) fn run(&mut self, case: &Case, settings: &Settings) -> Result<Outputs, Failure> {
        match &mut self.supervisor {
            Some(supervisor) => supervisor.run(&mut *self.backend, case, settings, &self.limit),
            None => self.backend.run(case, settings, &self.limit),
        }
    }

    /// The time that a result usually takes, if the backend is slow enough for that to matter.
    pub(crate) fn pace(&self) -> Duration {
        self.supervisor.as_ref().map_or(Duration::ZERO, Supervisor::pace)
    }

    /// How long a result is waited for, given the backend's pace.
    pub(crate) fn timeout(&self) -> Duration {
        self.supervisor.as_ref().map_or(self.limit.timeout, |it| it.timeout(&self.limit))
    }

    /// Whether the backend has been found to lack `opset`.
    pub(crate) fn lacks_opset(&self, opset: u32) -> bool {
        self.supervisor.as_ref().is_some_and(|it| it.lacks_opset(opset))
    }

    /// Whether the backend has stopped working for good.
    pub(crate) fn is_down(&self) -> bool {
        self.supervisor.as_ref().is_some_and(Supervisor::has_given_up)
    }

    /// How often a restart has cured the backend of refusing what it ran before.
    pub(crate) fn restarts(&self) -> u64 {
        self.supervisor.as_ref().map_or(0, |it| it.restarts)
    }

    /// Runs `trial`, and requires the `expected` results and whatever more its law asks.
    fn uphold(&mut self, trial: &Trial, expected: &Expected) -> Result<Evidence, Failure> {
        let Trial { case, law, settings } = trial;
        let outputs = self.run(case, settings)?;
        let evidence = compare(&case.model.graph, expected, &outputs).or_else(|failure| {
            liberty::explain(case, &outputs, (self.profile_for(settings), &self.open), failure)
        })?;
        let backend = self.backend.description();
        let without = |passes: &[&str]| {
            passes.iter().fold(settings.clone(), |so_far, pass| backend.set(so_far, pass, "off"))
        };
        match law {
            Law::Allowed | Law::Refused => {}
            Law::SameAsUnfolded => {
                let unfolded = without(&Knob::FOLDING);
                require_same(&outputs, &self.run(case, &unfolded)?, "constant folding")?;
            }
            Law::SameAsUnfused => {
                let unfused = without(&Knob::FUSION);
                require_same(&outputs, &self.run(case, &unfused)?, "fusion")?;
            }
            Law::SameOnAnyThreadCount => {
                let threads = if settings.contains_key(Knob::THREADS) { "1" } else { "3" };
                let other = backend.set(settings.clone(), Knob::THREADS, threads);
                require_same(&outputs, &self.run(case, &other)?, "the thread count")?;
            }
            Law::SameAsFreshPlan => {
                for (alone, output) in case.single_runs().zip(outputs.chunks(1)).skip(1) {
                    require_same(output, &self.run(&alone, settings)?, "an earlier run")?;
                }
            }
        }
        Ok(evidence)
    }
}
