//! One thread of a campaign, with a backend of its own.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use itertools::Itertools;
use tensorproof_ir::{DType, ErrorKind, Op};

use super::features::{Features, data_operand};
use super::schedule::{Schedule, Turn};
use super::{Budget, Campaign, Shared};
use crate::backend::{Failure, Kind, Settings, Symptom};
use crate::case::cut;
use crate::finding::{self, Counterexample, Origin, Replayed, Suspect, Tracker, Triage};
use crate::generate::sibling_seed;
use crate::report::{Outcome, Reason, Report, Unchecked};
use crate::threads::catch_panic;
use crate::vector::Vector;
use crate::{Case, Judge, Law, Property, Source, Target, Trial, Verdict};

/// The cases from which a turn picks the newest.
const CANDIDATES: usize = 6;

/// The further cases that a turn may generate in place of those that are not worth running.
const SPARE_CANDIDATES: usize = 4;

/// The most that shrinking one failure is given.
const SHRINK_TIME: Duration = Duration::from_secs(8);

/// The steps that shrinking is given however slow the backend, if time is not the limit.
const SHRINK_STEPS: u32 = 100;

pub(super) struct Worker<'a> {
    shared: &'a Shared<'a>,
    judge: Judge,
    report: Report,
    /// The time spent on each of its three tasks, which are kept in proportion.
    generating: Duration,
    judging: Duration,
    shrinking: Duration,
}

struct Candidate {
    case: Case,
    origin: Origin,
    features: Features,
}

impl<'a> Worker<'a> {
    pub(super) fn new(shared: &'a Shared<'a>, judge: Judge) -> Worker<'a> {
        let report = Report::new(judge.backend.description(), shared.campaign.seed);
        let [generating, judging, shrinking] = [Duration::ZERO; 3];
        Worker { shared, judge, report, generating, judging, shrinking }
    }

    /// Runs until the budget is spent. The report lacks findings, which are in the tracker.
    pub(super) fn work(mut self) -> Report {
        let shared = self.shared;
        self.replay_known(&|vector| {
            shared.schedule.lock().expect("no worker panicked").has(&vector.property)
        });
        while self.may_go_on() {
            if self.may_shrink() && self.investigate() {
                continue;
            }
            let Some(turn) = self.schedule().next().filter(|_| self.may_start_case()) else {
                break;
            };
            let started = Instant::now();
            let has_run = self.choose(turn).is_some_and(|it| self.try_case(turn.property, it));
            self.schedule().charge(turn, started.elapsed(), has_run);
        }
        if self.judge.is_down() {
            self.report.leave(Unchecked::new(Reason::BackendDown, "it has stopped working"));
        }
        Report { restarts: self.judge.restarts(), ..self.report }
    }

    fn may_go_on(&self) -> bool {
        !self.judge.limit.has_expired() && !self.judge.is_down()
    }

    /// A failure in the last moments could not be told from a known one.
    fn may_start_case(&self) -> bool {
        let Budget::Time(time) = self.shared.campaign.budget else { return true };
        self.shrinking.is_zero() || self.judge.limit.left() > (time / 20).min(SHRINK_TIME)
    }

    /// Runs the stored cases of known failures that are `wanted`, unless a worker has already.
    fn replay_known(&mut self, wanted: &dyn Fn(&Vector) -> bool) {
        let Shared { unreplayed, campaign, .. } = self.shared;
        let next = || {
            let mut unreplayed = unreplayed.lock().expect("no worker panicked");
            let position = unreplayed.iter().position(wanted)?;
            Some(unreplayed.remove(position))
        };
        while let Some(vector) = self.may_go_on().then(next).flatten() {
            match finding::replay(&mut self.judge, &vector, &campaign.terms.settings) {
                Replayed::StillFails(finding) => self.tracker().record_listed(*finding),
                Replayed::FailsOtherwise(suspect) => self.tracker().file(*suspect),
                Replayed::Passes => self.report.now_passing.push(vector.id),
                Replayed::Unsettled => {}
            }
        }
    }

    fn schedule(&self) -> MutexGuard<'a, Schedule> {
        self.shared.schedule.lock().expect("no worker panicked")
    }

    fn tracker(&self) -> MutexGuard<'a, Tracker> {
        self.shared.tracker.lock().expect("no worker panicked")
    }

    /// Shrinking gets a third of the time and all of the last eighth, so that no fault is missed
    /// because an earlier one was slow to shrink.
    fn may_shrink(&self) -> bool {
        let Budget::Time(time) = self.shared.campaign.budget else { return true };
        self.shrinking <= (self.generating + self.judging) / 2 || self.judge.limit.left() < time / 8
    }

    /// Looks into the next suspect, and says whether there was one.
    fn investigate(&mut self) -> bool {
        let Some(suspect) = self.tracker().next_suspect() else { return false };
        let started = Instant::now();
        let allowance = match self.shared.campaign.budget {
            Budget::Time(time) => (time / 6).min(SHRINK_TIME),
            Budget::Cases(_) => SHRINK_TIME.max(self.judge.pace() * SHRINK_STEPS),
        };
        let ops = |case: &Case| case.model.graph.all_nodes().iter().map(|it| it.op).collect_vec();
        let suspects = ops(suspect.case());
        let shares_an_op = |case: &Case| ops(case).iter().any(|op| suspects.contains(op));
        self.replay_known(&|vector| vector.test.case().is_some_and(shares_an_op));
        let before = self.tracker().len();
        finding::investigate(&mut self.judge, suspect, allowance, &self.shared.tracker);
        let findings = self.tracker().len();
        // Known faults turn up again without end, and must not take shrinking's whole share.
        self.shrinking += started.elapsed() * if findings > before { 1 } else { 3 };
        self.shared.campaign.progress.findings.store(findings as u64, Relaxed);
        true
    }

    /// The case for a turn: the newest of a few that the backend is likely to take. Failing that
    /// it is the least hopeless, since what has been learnt of the backend may be wrong.
    fn choose(&mut self, turn: Turn) -> Option<Candidate> {
        if !self.is_timed() || turn.property.law == Law::Refused {
            return self.generate(turn.property, turn.seed);
        }
        let guide = &self.shared.guide;
        let started = Instant::now();
        let dice = Source::from_seed(!turn.seed);
        let happens = |chance: f32| (dice.below(10_000) as f32) < chance * 1e4;
        // Novelty is a guess at where faults lie, so some turns go to the generator's own choice.
        let can_afford = self.generating < self.judging / 4;
        let wanted = if can_afford && dice.chance(70) { CANDIDATES } else { 1 };
        let (mut likely, mut unlikely) = (Vec::new(), Vec::new());
        for attempt in 0..wanted + SPARE_CANDIDATES {
            let candidate =
                self.generate(turn.property, sibling_seed(turn.seed, attempt as u64))?;
            if !happens(self.tracker().appeal(&candidate.case)) {
                // Even if all its cases meet known faults, a property has its first turn.
                let is_first = !self.report.properties.contains_key(&turn.property.name);
                unlikely.extend(is_first.then_some((-1.0, candidate)));
                continue;
            }
            match guide.support(&candidate.features) {
                support if !happens(support) => unlikely.push((support, candidate)),
                _ => likely.push((guide.novelty(&candidate.features), candidate)),
            }
            if likely.len() == wanted {
                break;
            }
        }
        self.generating += started.elapsed();
        let offers = if likely.is_empty() { unlikely } else { likely };
        offers.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|offer| offer.1)
    }

    /// The case for `seed`, at the nearest opset that the backend is not known to lack. So it does
    /// not depend on when that was learnt. A generator that panics is noted as a defect.
    fn generate(&mut self, property: &Property, seed: u64) -> Option<Candidate> {
        let Campaign { bundles, ref scope, .. } = *self.shared.campaign;
        let target = Target { bundles, ..scope.narrow(&self.judge.backend.description().target) };
        let mut origin = Origin { property: property.name.clone(), seed };
        let generate = |seed| {
            let case = property.case(seed, &target);
            let at = |opset| Target { opsets: opset..=opset, ..target.clone() };
            let opsets = target.opsets.clone().filter(|&opset| !self.judge.lacks_opset(opset));
            let opsets = opsets.filter(|&opset| property.applies_to(&at(opset)));
            let is_lacking = self.judge.lacks_opset(case.model.opset);
            let nearest = is_lacking.then(|| opsets.min_by_key(|it| it.abs_diff(case.model.opset)));
            nearest.flatten().map_or(case, |opset| property.case(seed, &at(opset)))
        };
        match catch_panic(|| scope.first_case(&mut origin.seed, generate)) {
            Ok(Some(case)) => Some(Candidate { features: Features::of(&case), case, origin }),
            Ok(None) => {
                let lack = Failure::new(Kind::Skipped, "it needs a type that was left out");
                self.report.count(origin.property.clone(), None, Outcome::SKIPPED);
                self.report.note_gap(origin, lack);
                None
            }
            Err(panic) => {
                self.note_defect(&origin, &panic);
                None
            }
        }
    }

    fn note_defect(&mut self, Origin { property, seed }: &Origin, what: &str) {
        let message = format!("tensorproof went wrong on {property}, seed {seed}: {what}");
        self.report.leave(Unchecked::new(Reason::Defect, message).of(property));
    }

    /// Has a case judged and counted, and says whether the backend ran any of it.
    fn try_case(&mut self, property: &Property, candidate: Candidate) -> bool {
        let Candidate { case, origin, features } = candidate;
        let started = Instant::now();
        let trial = Trial { case, law: property.law, settings: self.settings(origin.seed) };
        let opset = trial.case.model.opset;
        let was_lacking = self.judge.lacks_opset(opset);
        let mut outcome = self.examine(&origin, &trial, &features);
        let is_lacking = self.judge.lacks_opset(opset);
        if is_lacking && !was_lacking {
            self.report.gaps.remove(&origin.property);
            let again = self.generate(property, origin.seed);
            return again.is_some_and(|candidate| self.try_case(property, candidate));
        }
        if matches!(outcome, Outcome::Failed(Kind::Skipped, _)) && self.judge.limit.has_expired() {
            return false;
        }
        let mut has_run = outcome.has_run();
        // A model holds several samples, and what the backend lacks for one must not hide the rest.
        if outcome.is_declined() && !is_lacking && trial.law == Law::Allowed {
            for part in cut::parts(&trial.case) {
                let features = Features::of(&part);
                if self.is_timed() && self.shared.guide.support(&features) < 0.5 {
                    continue;
                }
                let partial = self.examine(&origin, &trial.with_case(part), &features);
                has_run |= partial.has_run();
                if let Outcome::Failed(Kind::Wrong | Kind::Crashed | Kind::TimedOut, _) = partial {
                    outcome = partial;
                    break;
                }
            }
        }
        self.report.count(origin.property, subject(&trial), outcome);
        self.shared.campaign.progress.cases.fetch_add(1, Relaxed);
        self.judging += started.elapsed();
        has_run
    }

    /// Has a trial judged, and tells the guide and the tracker.
    fn examine(&mut self, origin: &Origin, trial: &Trial, features: &Features) -> Outcome {
        let verdict = catch_panic(|| self.judge.verdict(trial));
        let defect = match verdict.map(|verdict| self.tracker().admit(verdict, origin)) {
            Ok(Verdict::Passed(evidence)) => {
                if trial.law != Law::Refused {
                    self.shared.guide.ran(features);
                    self.tracker().note_pass(&trial.case);
                }
                return Outcome::Passed(evidence);
            }
            Ok(Verdict::Failed(failure)) => {
                return self.note_failure(origin, trial, features, failure);
            }
            Ok(Verdict::Undecided(error)) => match error.kind() {
                ErrorKind::Undecided | ErrorKind::TooLarge => return Outcome::SKIPPED,
                _ => error.to_string(),
            },
            Err(panic) => panic,
        };
        self.note_defect(origin, &defect);
        Outcome::SKIPPED
    }

    fn note_failure(
        &mut self,
        origin: &Origin,
        trial: &Trial,
        features: &Features,
        failure: Failure,
    ) -> Outcome {
        let outcome = Outcome::of(&failure);
        match failure.kind {
            Kind::Skipped => {
                if failure.symptom == Symptom::Down {
                    let part = Unchecked::new(Reason::BackendDown, failure.message);
                    self.report.leave(part.of(&origin.property));
                }
                return outcome;
            }
            Kind::Wrong => self.shared.guide.ran(features),
            _ => self.shared.guide.declined(features),
        }
        match finding::triage(&mut self.judge, trial, failure) {
            Triage::Fault(fault) => {
                let example = Counterexample::examined(&mut self.judge, trial.clone(), fault);
                self.tracker().file(Suspect::new(origin.clone(), example));
            }
            Triage::Gap(gap) => self.report.note_gap(origin.clone(), gap),
        }
        outcome
    }

    /// Whether cases may be chosen in the light of earlier ones.
    fn is_timed(&self) -> bool {
        matches!(self.shared.campaign.budget, Budget::Time(_))
    }

    /// The settings that go with a case's seed.
    fn settings(&self, seed: u64) -> Settings {
        // The seed is scrambled so that these choices do not follow the generator's.
        let dice = Source::from_seed(seed.rotate_left(32) ^ 0x5e77_1265);
        let backend = self.judge.backend.description();
        let fixed = self.shared.campaign.terms.settings.iter();
        fixed.fold(backend.random_settings(&dice), |all, (name, value)| {
            backend.set(all, name, value)
        })
    }
}

/// The op and element type that a trial is about, if all its nodes have one op.
fn subject(Trial { case, law, .. }: &Trial) -> Option<(Op, DType)> {
    let graph = &case.model.graph;
    let node = graph.nodes.first().filter(|_| *law != Law::Refused)?;
    graph.nodes.iter().map(|node| node.op).all_equal_value().ok()?;
    let name = node.inputs.get(data_operand(node));
    let operand = case.leaves(0).find(|leaf| Some(leaf.0) == name);
    Some((node.op, operand.map(|leaf| leaf.1.dtype()).or(graph.outputs.first()?.dtype)?))
}
