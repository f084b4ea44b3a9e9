//! Verdicts: what a backend did with a case, set against what the reference allows.

use itertools::izip;
use tensorproof_engine::Pass;
use tensorproof_ir::{Error, Graph, Result, Tensor};
use tensorproof_reference::{self as reference, AllowedTensor, Coverage, Mismatch, Profile, codec};

use crate::backend::{Backend, BadOutput, Description, Failure, Kind, Limit, Outputs, Settings};
use crate::{Case, Law, text};

/// The allowed results of each run of a case, in the order of the graph's outputs.
pub type Expected = Vec<Vec<AllowedTensor>>;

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

/// How much a pass is worth.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// How tightly the outputs' elements were checked.
    pub coverage: Coverage,
    /// The largest error in a sample of the bounded elements, as a share of its bound.
    pub error: Option<f64>,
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
}

impl Judge {
    /// Holds `backend` to the profile that it declares.
    pub fn new(backend: Box<dyn Backend>) -> Judge {
        let &Description { profile, strict, .. } = backend.description();
        Judge { backend, profile, strict, limit: Limit::default() }
    }

    /// Runs `trial` and judges the results.
    pub fn verdict(&mut self, trial: &Trial) -> Verdict {
        if trial.law == Law::Refused {
            return match self.run(&trial.case, &trial.settings) {
                Err(failure) if failure.kind == Kind::Refused => {
                    Verdict::Passed(Evidence::default())
                }
                Err(failure) => Verdict::Failed(failure),
                Ok(_) => Verdict::Failed(Failure::new(Kind::Wrong, "it accepted an invalid model")),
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
        let (Case { model, runs }, profile) = (&trial.case, self.profile_for(&trial.settings));
        runs.iter().map(|inputs| reference::allowed(model, inputs, &profile)).collect()
    }

    pub(crate) fn run(&mut self, case: &Case, settings: &Settings) -> Result<Outputs, Failure> {
        self.backend.run(case, settings, &self.limit)
    }

    fn uphold(&mut self, trial: &Trial, expected: &Expected) -> Result<Evidence, Failure> {
        let Trial { case, law, settings } = trial;
        let outputs = self.run(case, settings)?;
        let evidence = compare(&case.model.graph, expected, &outputs)?;
        let mut without = |passes: &[Pass]| {
            let plain = self.turn(settings, passes.iter().map(|pass| (pass.to_string(), "off")));
            self.run(case, &plain)
        };
        match law {
            Law::Allowed | Law::Refused => {}
            Law::SameAsUnfolded => {
                require_same(&outputs, &without(&[Pass::Fold])?, "constant folding changes")?;
            }
            Law::SameAsUnfused => {
                let unfused = without(&[Pass::FuseMaps, Pass::FuseEpilogues])?;
                require_same(&outputs, &unfused, "fusion changes")?;
            }
            Law::SameOnAnyThreadCount => {
                let threads = if settings.contains_key("threads") { "1" } else { "3" };
                let other = self.turn(settings, [("threads".into(), threads)]);
                require_same(&outputs, &self.run(case, &other)?, "the thread count changes")?;
            }
            Law::SameAsFreshPlan => {
                for (inputs, output) in case.runs.iter().zip(outputs.chunks(1)).skip(1) {
                    let alone = Case { model: case.model.clone(), runs: vec![inputs.clone()] };
                    require_same(output, &self.run(&alone, settings)?, "an earlier run changes")?;
                }
            }
        }
        Ok(evidence)
    }

    /// `settings`, with those of `changes` that the backend has a knob for.
    fn turn<'a>(
        &self,
        settings: &Settings,
        changes: impl IntoIterator<Item = (String, &'a str)>,
    ) -> Settings {
        changes.into_iter().fold(settings.clone(), |settings, (name, value)| {
            let knob = self.backend.description().knob(&name);
            knob.map(|knob| knob.set(&settings, value)).unwrap_or(settings)
        })
    }
}

/// Checks the outputs of each run of `graph` against their allowed sets.
pub fn compare(
    graph: &Graph,
    expected: &[Vec<AllowedTensor>],
    outputs: &[Vec<Tensor>],
) -> Result<Evidence, Failure> {
    let miscount = |what, expected: usize, actual: usize| {
        let message = || format!("it returned {actual} {what} instead of {expected}");
        if expected == actual { Ok(()) } else { Err(Failure::new(Kind::Wrong, message())) }
    };
    miscount("runs", expected.len(), outputs.len())?;
    for (run, (allowed, actual)) in expected.iter().zip(outputs).enumerate() {
        miscount("outputs", allowed.len(), actual.len())?;
        for (position, (info, allowed, actual)) in
            izip!(&graph.outputs, allowed, actual).enumerate()
        {
            allowed.check(actual).map_err(|mismatch| {
                let when = if run > 0 { format!("on run {}, ", run + 1) } else { String::new() };
                let message = when + &describe(&info.name, actual, &mismatch);

                let output =
                    Some(BadOutput { run, position, actual: actual.clone(), mismatch }.into());
                Failure { kind: Kind::Wrong, message, output }
            })?;
        }
    }
    let pairs = expected.iter().flatten().zip(outputs.iter().flatten());
    Ok(Evidence {
        coverage: expected.iter().flatten().map(AllowedTensor::coverage).sum(),
        error: pairs.flat_map(|(allowed, actual)| errors(allowed, actual)).reduce(f64::max),
    })
}

fn describe(name: &str, tensor: &Tensor, mismatch: &Mismatch) -> String {
    match mismatch {
        Mismatch::Type { expected, actual } => {
            format!("{name} is {actual}, but must be {expected}")
        }
        Mismatch::Values { count, first, .. } => format!(
            "{name}{} is {}, but must be {} ({count} of {} elements wrong)",
            text::subscript(first[0].index, tensor.shape()),
            codec::describe(tensor.dtype(), first[0].actual),
            first[0].allowed.describe(tensor.dtype()),
            tensor.count(),
        ),
    }
}

/// Requires equal bits, except that any NaN equals any other.
fn require_same(one: &[Vec<Tensor>], other: &[Vec<Tensor>], cause: &str) -> Result<(), Failure> {
    let mut pairs = one.iter().flatten().zip(other.iter().flatten());
    match pairs.find(|(a, b)| a != b && AllowedTensor::exactly(a).check(b).is_err()) {
        Some((a, b)) => {
            let (a, b) = (text::tensor(a), text::tensor(b));
            Err(Failure::new(Kind::Wrong, format!("{cause} the bits of a result:\n{a}\n{b}")))
        }
        None => Ok(()),
    }
}

/// How far the first few elements lie from the middle of their intervals, in half-widths.
fn errors<'a>(allowed: &'a AllowedTensor, actual: &'a Tensor) -> impl Iterator<Item = f64> + 'a {
    let value = |bits| codec::decode(actual.dtype(), bits);
    let sample = allowed.elements().iter().zip(actual.bits()).take(32);
    let error = move |(allowed, bits): (&_, u64)| match *allowed {
        reference::Allowed::Between { low, high, .. } if actual.dtype().is_float() => {
            let (low, high) = (value(low), value(high));
            Some(((value(bits) - low.midpoint(high)) / (high - low) * 2.0).abs())
        }
        _ => None,
    };
    sample.filter_map(error).filter(|error| error.is_finite())
}
