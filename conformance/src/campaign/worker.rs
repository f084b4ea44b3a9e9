//! One thread of a campaign, with a backend of its own.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use itertools::Itertools;
use tensorproof_ir::{DType, ErrorKind, Op};

use super::features::{Features, data_operand};
use super::schedule::{Schedule, Turn};
use super::{Budget, Shared, case_seed};
use crate::backend::{Kind, Settings};
use crate::finding::{self, Casebook, Origin, Suspect};
use crate::report::{Outcome, Report};
use crate::surgery::leaves;
use crate::{Case, Judge, Law, Source, Trial, Verdict, panics};

/// The most cases that are generated to fill one turn.
const CANDIDATES: u64 = 24;

pub(super) struct Worker<'a> {
    shared: &'a Shared<'a>,
    judge: Judge,
    report: Report,
    generating: Duration,
    judging: Duration,
    shrinking: Duration,
}

struct Candidate {
    case: Case,
    seed: u64,
    features: Features,
}

impl<'a> Worker<'a> {
    pub(super) fn new(shared: &'a Shared<'a>, judge: Judge) -> Worker<'a> {
        let report = Report::new(judge.backend.description(), shared.campaign.seed);
        let [generating, judging, shrinking] = [Duration::ZERO; 3];
        Worker { shared, judge, report, generating, judging, shrinking }
    }

    /// Runs until the budget is spent. The report lacks findings, which are in the casebook.
    pub(super) fn work(mut self) -> Report {
        while !self.judge.limit.has_expired() {
            if self.may_shrink() && self.investigate() {
                continue;
            }
            let Some(turn) = self.schedule().next() else { break };
            let started = Instant::now();
            let origin = |seed| Origin { property: turn.property.name.clone(), seed };
            let choice = self.choose(turn);
            let was_filled = matches!(choice, Ok(Some(_)));
            match choice {
                Ok(Some(candidate)) => self.try_case(origin(candidate.seed), turn, candidate),
                Ok(None) => {}
                Err((seed, panic)) => self.report.note_defect(origin(seed), panic),
            }
            self.schedule().charge(turn, started.elapsed(), was_filled);
        }
        self.report
    }

    fn schedule(&self) -> MutexGuard<'a, Schedule> {
        self.shared.schedule.lock().expect("no worker panicked")
    }

    fn casebook(&self) -> MutexGuard<'a, Casebook> {
        self.shared.casebook.lock().expect("no worker panicked")
    }

    /// Shrinking gets a third of the time and all of the last eighth, so that no fault is missed
    /// because an earlier one was slow to shrink.
    fn may_shrink(&self) -> bool {
        let Budget::Time(time) = self.shared.campaign.budget else { return true };
        self.shrinking <= (self.generating + self.judging) / 2 || self.judge.limit.left() < time / 8
    }

    fn investigate(&mut self) -> bool {
        let Some(suspect) = self.casebook().next_suspect() else { return false };
        let started = Instant::now();
        let allowance = match self.shared.campaign.budget {
            Budget::Time(time) => (time / 6).min(Duration::from_secs(8)),
            Budget::Cases(_) => Duration::from_secs(8),
        };
        finding::investigate(&mut self.judge, suspect, allowance, &self.shared.casebook);
        self.shrinking += started.elapsed();
        self.shared.campaign.progress.findings.store(self.casebook().len() as u64, Relaxed);
        true
    }

    /// The case for a turn, unless the backend is unlikely to take any that was offered.
    fn choose(&mut self, turn: Turn) -> Result<Option<Candidate>, (u64, String)> {
        let (guide, target) = (&self.shared.guide, &self.judge.backend.description().target);
        let generate = |seed| {
            let case = panics::catch(|| turn.property.case(seed, target)).map_err(|e| (seed, e))?;
            Ok(Candidate { features: Features::of(&case), case, seed })
        };
        if let Budget::Cases(_) = self.shared.campaign.budget {
            return generate(turn.seed).map(Some);
        }
        let started = Instant::now();
        let dice = Source::from_seed(!turn.seed);
        // Novelty is a guess at where faults lie, so some turns go to the generator's own choice.
        let can_afford = self.generating < self.judging / 4;
        let wanted = if can_afford && dice.chance(70) { 6 } else { 1 };
        let mut offers = Vec::new();
        for attempt in 0..CANDIDATES {
            let candidate = generate(case_seed(turn.seed, attempt << 56))?;
            let appeal =
                guide.support(&candidate.features) * self.casebook().appeal(&candidate.case);
            if turn.property.law == Law::Refused || dice.below(10_000) as f32 <= appeal * 1e4 {
                offers.push((guide.novelty(&candidate.features), candidate));
            }
            // A property whose first few offers are all hopeless has little else to give.
            if offers.len() == wanted || (offers.is_empty() && attempt >= 3 && !can_afford) {
                break;
            }
        }
        self.generating += started.elapsed();
        Ok(offers.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|offer| offer.1))
    }

    fn try_case(
        &mut self,
        origin: Origin,
        turn: Turn,
        Candidate { case, seed, features }: Candidate,
    ) {
        let started = Instant::now();
        let trial = Trial { case, law: turn.property.law, settings: self.settings(seed) };
        let subject = subject(&trial);
        let outcome = match panics::catch(|| self.judge.verdict(&trial)) {
            Ok(Verdict::Passed(evidence)) => {
                if trial.law != Law::Refused {
                    self.shared.guide.ran(&features);
                    self.casebook().note_pass(&trial.case);
                }
                Outcome::Passed(evidence)
            }
            Ok(Verdict::Failed(failure)) => {
                let (kind, outcome) = (failure.kind, Outcome::of(&failure));
                match kind {
                    Kind::Wrong => self.shared.guide.ran(&features),
                    Kind::Skipped => {}
                    _ => self.shared.guide.declined(&features),
                }
                match finding::indict(&mut self.judge, &trial, failure) {
                    Ok(failure) => {
                        let profile = self.judge.profile_for(&trial.settings);
                        self.casebook().file(Suspect::new(origin.clone(), trial, failure, profile));
                    }
                    Err(_) if kind == Kind::Skipped => {}
                    Err(failure) => self.report.note_gap(origin.clone(), failure),
                }
                outcome
            }
            Ok(Verdict::Undecided(error)) => {
                if !matches!(error.kind(), ErrorKind::Undecided | ErrorKind::TooLarge) {
                    self.report.note_defect(origin.clone(), error.to_string());
                }
                Outcome::SKIPPED
            }
            Err(panic) => {
                self.report.note_defect(origin.clone(), panic);
                Outcome::SKIPPED
            }
        };
        self.report.count(origin.property, subject, outcome);
        self.shared.campaign.progress.cases.fetch_add(1, Relaxed);
        self.judging += started.elapsed();
    }

    /// The settings that go with a case's seed.
    fn settings(&self, seed: u64) -> Settings {
        let dice = Source::from_seed(seed.rotate_left(32) ^ 0x5e77_1265);
        let fixed = &self.shared.campaign.terms.settings;
        self.judge.backend.description().knobs.iter().fold(Settings::new(), |settings, knob| {
            let varied =
                dice.chance(knob.varied).then(|| &knob.values[dice.below(knob.values.len())]);
            fixed
                .get(&knob.name)
                .or(varied)
                .map(|value| knob.set(&settings, value))
                .unwrap_or(settings)
        })
    }
}

/// The op and element type that a trial is about, if all its nodes have one op.
fn subject(Trial { case, law, .. }: &Trial) -> Option<(Op, DType)> {
    let graph = &case.model.graph;
    let node = graph.nodes.first().filter(|_| *law != Law::Refused)?;
    graph.nodes.iter().map(|node| node.op).all_equal_value().ok()?;
    let name = node.inputs.get(data_operand(node));
    let operand = leaves(graph, case.runs.first()?).find(|leaf| Some(leaf.0) == name);
    Some((node.op, operand.map(|leaf| leaf.1.dtype()).or(graph.outputs.first()?.dtype)?))
}
