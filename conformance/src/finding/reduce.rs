//! Running one failure to ground: confirm it and shrink it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::blame::{self, Blame};
use super::cause::Cause;
use super::triage::provoke;
use super::{Counterexample, Finding, Origin, Suspect, Tracker};
use crate::backend::{Failure, Kind, Limit};
use crate::case::Traced;
use crate::judge::coverage;
use crate::shrink::{self, Stage};
use crate::{Case, Judge, Law, Trial, Verdict};

/// How many times slower than the reference a runtime may be. One that loops over elements in
/// Python is a few hundred times slower.
const SLOWNESS: u32 = 2000;

/// What shrinking leaves of a campaign's time, for trying other settings and the script.
const BLAME_TIME: Duration = Duration::from_millis(400);

/// An error, as a multiple of its bound, that is beyond dispute.
const GROSS: f64 = 4.0;

/// A failing trial, which each step replaces by a simpler one that fails in the same way.
struct Reducer<'a> {
    judge: &'a mut Judge,
    trial: Trial,
    failure: Failure,
}

/// Looks into `suspect`, shrinking for about `allowance`, and enters the result in `tracker`.
pub(crate) fn investigate(
    judge: &mut Judge,
    Suspect { origin, example: Counterexample { trial, failure, .. }, .. }: Suspect,
    allowance: Duration,
    tracker: &Mutex<Tracker>,
) {
    let tracker = || tracker.lock().expect("no worker panicked");
    let (usual, kind, started) = (judge.limit, failure.kind, Instant::now());
    let mut reducer = Reducer { judge, trial, failure };
    let is_real = if kind == Kind::TimedOut { reducer.hangs() } else { Some(true) };
    let finding = match is_real {
        Some(true) => {
            reducer.pursue(origin, allowance, &|it, origin| tracker().settles(it, origin))
        }
        Some(false) => None,
        None => {
            tracker().abandon(origin, Cause::of(&reducer.trial, &reducer.failure));
            None
        }
    };
    judge.limit = usual;
    if let Some(mut finding) = finding {
        let lookalikes = tracker().lookalikes(&finding);
        // A pass that moves nodes past one another has one fault for many such nodes.
        let mut lookalikes = lookalikes.into_iter().filter(|_| !finding.passes.is_empty());
        let is_cured = |(_, trial): &(String, Trial)| {
            matches!(judge.verdict(&blame::without(trial, &finding.passes)), Verdict::Passed(_))
        };
        match lookalikes.find(is_cured) {
            Some((name, _)) if name != finding.name => tracker().record_under(&name, finding),
            _ => {
                if tracker().would_keep(&finding) {
                    finding.add_script(judge);
                }
                tracker().record(finding);
            }
        }
    }
    tracker().charge(kind, started.elapsed());
}

/// Looks into `suspect` as [`investigate`] does, and gives the finding if it comes to one.
pub(crate) fn reduce(judge: &mut Judge, suspect: Suspect, allowance: Duration) -> Option<Finding> {
    let tracker = Mutex::default();
    investigate(judge, suspect, allowance, &tracker);
    tracker.into_inner().expect("nothing panicked").close().0.pop()
}

impl Reducer<'_> {
    /// Tells a hang from a slow case or a busy machine, by waiting far longer than the work needs.
    /// There is no answer if the case may rightly take very long, or longer than there is time for.
    fn hangs(&mut self) -> Option<bool> {
        let started = Instant::now();
        drop(self.judge.allowed(&self.trial));
        let (timeout, work) = (self.judge.timeout(), started.elapsed() * SLOWNESS);
        let wait = (timeout * 2 + work.min(timeout * 15)).min(self.judge.limit.left() / 5 * 4);
        self.judge.limit.timeout = wait;
        let verdict = (wait > timeout).then(|| self.judge.verdict(&self.trial))?;
        // From here on the hang is a fact, and a short wait lets more steps be tried.
        self.judge.limit.timeout = timeout / 8 + work / 8;
        match verdict {
            Verdict::Passed(_) => Some(false),
            Verdict::Failed(failure) if failure.is_declined() => Some(false),
            Verdict::Failed(failure) if failure.kind == Kind::TimedOut => {
                self.failure = failure;
                (wait >= timeout + work).then_some(true)
            }
            // Given time, it fails in another way.
            Verdict::Failed(failure) if failure.kind != Kind::Skipped => {
                (self.failure, self.judge.limit.timeout) = (failure, wait);
                Some(true)
            }
            _ => None,
        }
    }

    /// The finding, unless the failure comes to nothing or `is_known` once its nodes are isolated.
    fn pursue(
        mut self,
        origin: Origin,
        allowance: Duration,
        is_known: &dyn Fn(&Cause, &Origin) -> bool,
    ) -> Option<Finding> {
        let kind = self.failure.kind;
        if kind != Kind::TimedOut && !(0..3).any(|_| self.adopt(self.trial.clone())) {
            return self.unconfirmed(origin);
        }
        // Each step that succeeds with a crash costs a restart.
        let allowance = if kind == Kind::Crashed { allowance * 2 } else { allowance };
        let allowance = allowance.min(self.judge.limit.left().saturating_sub(BLAME_TIME));
        let limit = Limit { deadline: Some(Instant::now() + allowance), ..self.judge.limit };
        self.shrink(limit, Stage::Isolate);
        let isolated =
            Counterexample::examined(self.judge, self.trial.clone(), self.failure.clone());
        if is_known(&isolated.cause(), &origin) {
            return None;
        }
        self.restore_defaults();
        self.shrink(limit, Stage::Finish);
        let is_shrunk = !limit.has_expired();
        self.restore_defaults();
        let Blame { needs_optimisation, passes, remarks } =
            Blame::find(self.judge, &self.trial, &self.failure, is_shrunk);
        let finding = Finding { needs_optimisation, passes, remarks, ..self.into_finding(origin) };
        Some(if is_shrunk { finding.shrunk() } else { finding })
    }

    /// What to make of a failure that was seen once but not again.
    fn unconfirmed(self, origin: Origin) -> Option<Finding> {
        if self.judge.limit.has_expired() || self.judge.is_down() {
            return Some(self.into_finding(origin));
        }
        // An error may have been the machine's: a full disk, or no memory.
        let mut finding =
            (self.failure.kind != Kind::Refused).then(|| self.into_finding(origin))?;
        finding.cause.make_erratic();
        finding.name = finding.cause.name();
        let remark = "It did not happen again, so it depends on chance or on what ran before.";
        finding.remarks.push(remark.into());
        Some(finding)
    }

    fn into_finding(self, origin: Origin) -> Finding {
        Finding::new(origin, Counterexample::examined(self.judge, self.trial, self.failure))
    }

    /// Moves on to `trial` if it fails in the same way.
    fn adopt(&mut self, trial: Trial) -> bool {
        let Some(failure) = provoke(self.judge, &trial, self.failure.kind) else { return false };
        // A gross error must not dwindle to one that a reader could take for rounding.
        let is_float = failure.output.as_ref().is_some_and(|bad| bad.actual.dtype().is_float());
        let excesses = failure.excess().zip(self.failure.excess()).filter(|_| is_float);
        // Nor may it turn into a milder fault, which may be a known one.
        let is_as_grave = failure.deviation().covers(self.failure.deviation())
            && excesses.is_none_or(|(new, old)| new >= old.min(GROSS));
        let (needed, excuses) = (failure.liberties(), self.failure.liberties());
        let is_alike = failure.symptom == self.failure.symptom
            && needed.is_subset(&excuses)
            && (is_as_grave || !needed.is_empty());
        if is_alike {
            (self.trial, self.failure) = (trial, failure);
        }
        is_alike
    }

    fn shrink(&mut self, limit: Limit, stage: Stage) {
        // The reference, which vets each step, can only keep a case valid.
        let is_valid = self.trial.law != Law::Refused;
        let Some(traced) = is_valid.then(|| Traced::new(self.trial.case.clone())).flatten() else {
            return;
        };
        // A runtime may trap where the specification leaves the result open, as on dividing by 0.
        // Only a wrong value proves by itself that the result was not left open.
        let must_be_defined = self.failure.excess().is_none() && self.is_defined(&self.trial);
        let mut still_fails = |case: &Case| {
            let trial = self.trial.with_case(case.clone());
            (!must_be_defined || self.is_defined(&trial)) && self.adopt(trial)
        };
        shrink::shrink(traced, stage, limit, &mut still_fails);
    }

    fn is_defined(&self, trial: &Trial) -> bool {
        self.judge.allowed(trial).is_ok_and(|expected| coverage(&expected).vacuous == 0)
    }

    /// Drops each setting that the failure does not need.
    fn restore_defaults(&mut self) {
        for name in self.trial.settings.clone().keys() {
            let mut settings = self.trial.settings.clone();
            settings.remove(name);
            self.adopt(self.trial.with_settings(settings));
        }
    }
}
