//! Judging each node on the operands that the backend had.

use std::ops::Range;

use itertools::Itertools;
use tensorproof_ir::{Op, Tensor};
use tensorproof_reference::codec;

use super::Study;
use super::flow::{Span, may_be_random};
use super::observe::Observation;
use super::piece::Piece;
use super::probing::Probed;
use super::subject::{Shown, Subject};
use crate::backend::{Failure, Kind, Symptom};
use crate::case::axes::is_elementwise;
use crate::case::cut::Values;
use crate::case::has_non_finite_value;
use crate::judge::{Allowance, Assessment, Claim, Evidence, is_vacuous};
use crate::report::{NodeReport, Outcome, Reason, Standing, Unchecked};
use crate::{Verdict, probe};

/// How many nodes back a runtime may have gone its own way, whatever it showed.
const CARRY: usize = 3;

/// How often a node that seems wrong is run alone.
const TRIES: usize = 3;

impl Study<'_> {
    pub(super) fn judge_nodes(&mut self, slice: Range<usize>, seen: Observation) {
        let Observation { reruns, failures } = seen;
        let with_first = |rerun| self.subject.values.clone().into_iter().chain(rerun).collect();
        let reruns: Vec<Values> = reruns.into_iter().map(with_first).collect();
        let (mut places, mut claims) = (Vec::new(), Vec::new());
        for position in slice.clone() {
            let (subject, span) = (&self.subject, Span::from([position]));
            let node = subject.node(position);
            let differs =
                |run: &&Values| node.results().any(|it| run.get(it) != subject.values.get(it));
            let others = reruns.iter().filter(differs).collect_vec();
            let is_random = !others.is_empty() && may_be_random(node);
            for (run, values) in [&subject.values].into_iter().chain(others).enumerate() {
                let claim = subject.claim(&span, values);
                places
                    .extend(claim.is_some().then(|| (position, (run > 0).then(|| values.clone()))));
                claims.extend(claim);
            }
            self.subject.random.extend(is_random.then_some(position));
            self.note_overflow(position);
        }
        let assessments = self.subject.assessor().assess_all(&claims);
        let mut judged = places.into_iter().zip(assessments).into_group_map_by(|it| it.0.0);
        for position in slice {
            let is_wrong = |it: &(_, Assessment)| matches!(it.1.verdict, Verdict::Failed(_));
            let gravest =
                judged.remove(&position).and_then(|it| it.into_iter().find_or_first(is_wrong));
            match (gravest, failures.iter().find(|it| it.0 == position)) {
                (Some(((_, rerun), assessment)), _) => self.settle(position, rerun, assessment),
                (None, Some((_, failure))) => self.settle_unseen(position, failure),
                (None, None) => {
                    _ = self.unseen.insert(position, "no node reads its results".into())
                }
            }
        }
    }

    fn settle(&mut self, position: usize, rerun: Option<Values>, assessment: Assessment) {
        let is_steady_loop = self.steady_loops.contains_key(&position);
        match assessment.verdict {
            Verdict::Passed(evidence) if is_steady_loop && is_vacuous(evidence.coverage) => {
                self.enter_by_iterations(position);
            }
            Verdict::Undecided(_) if is_steady_loop => self.enter_by_iterations(position),
            // Its type, its shape and its range are all that there is to check.
            Verdict::Passed(_) if self.subject.node(position).op.is_random() => {
                self.enter(position, Standing::Proved, Outcome::BOUNDED);
            }
            Verdict::Passed(evidence) => self.settle_pass(position, evidence, assessment.allowance),
            Verdict::Undecided(error) => self.leave(position, Reason::Skipped, error),
            Verdict::Failed(failure) if failure.kind == Kind::Skipped => {
                self.leave(position, Reason::Skipped, failure.message);
            }
            Verdict::Failed(failure) => {
                let values = rerun.unwrap_or_else(|| self.subject.values.clone());
                self.settle_failure(position, &values, failure);
            }
        }
    }

    /// A pass stands if it was a real check, and probes do not overturn it.
    fn settle_pass(&mut self, position: usize, evidence: Evidence, allowance: Allowance) {
        let (subject, node) = (&self.subject, self.subject.node(position));
        let results = || node.results().filter_map(|name| subject.values.get(name));
        let is_narrow = |it: &Tensor| it.dtype().is_float() && it.dtype().bits() == 16;
        let is_loose = is_vacuous(evidence.coverage)
            || allowance > Allowance::None
            || probe::has_long_sums(node.op)
            // Beside the model's own values, a small term may round away.
            || is_elementwise(node.op) && results().any(is_narrow)
            || matches!(node.op, Op::Add | Op::Sub | Op::Sum)
            || results().any(|it| it.dtype().is_float() && !codec::values(it).any(f64::is_finite));
        let probed = match is_loose && subject.flow.is_live(position) {
            true => self.probe_node(position, evidence, allowance),
            false => Probed::Nothing,
        };
        match probed {
            Probed::Passed(evidence) => {
                self.enter(position, Standing::Probed, Outcome::Passed(evidence))
            }
            Probed::Failed(fault) => self.blame(position, fault),
            Probed::Nothing if is_vacuous(evidence.coverage) => {
                let message = match allowance {
                    Allowance::NarrowSums => {
                        "it is not what sums in f32 give, and in its own type nearly anything is allowed"
                    }
                    _ => "nearly any result is allowed, even on probes",
                };
                self.leave_as(position, Reason::Vacuous, message, Outcome::Passed(evidence));
            }
            Probed::Nothing => self.enter(position, Standing::Proved, Outcome::Passed(evidence)),
        }
    }

    /// A node that seems wrong is wrong if it is so alone, or if no account of its operands fits.
    fn settle_failure(&mut self, position: usize, values: &Values, seen: Failure) {
        let (alone, runs) = (Span::from([position]), std::slice::from_ref(values));
        let Some(piece) = self.subject.piece_on(&alone, &alone, Shown::All, runs) else { return };
        if let Some(fault) = self.retry(&alone, &piece) {
            self.measure_fault(&piece);
            return self.blame(position, fault);
        }
        let mut cone = alone.clone();
        for layer in 0..CARRY {
            let subject = &self.subject;
            let is_known = |&at: &usize| subject.can_feed(at) && subject.node(at).op != Op::Unknown;
            cone.extend(
                cone.iter().flat_map(|&at| subject.flow.makers(at)).filter(is_known).collect_vec(),
            );
            let assessment = subject.claim(&cone, values).map(|it| subject.assessor().assess(it));
            match assessment.map(|it| it.verdict) {
                Some(Verdict::Passed(evidence)) if !is_vacuous(evidence.coverage) => {
                    return self.settle_pass(position, evidence, Allowance::WiderOperands);
                }
                Some(Verdict::Passed(evidence)) => {
                    let message = "it is right alone, but in the model its result does not follow from the operands shown";
                    return self.leave_as(
                        position,
                        Reason::Vacuous,
                        message,
                        Outcome::Passed(evidence),
                    );
                }
                _ => {}
            }
            let wider = self.subject.piece_on(&cone, &alone, Shown::All, runs);
            if let Some(fault) = wider.filter(|_| layer == 0).and_then(|it| self.retry(&alone, &it))
            {
                return self.blame(position, fault);
            }
        }
        let fault = self.accuse(&alone, piece, seen);
        self.blame(position, fault);
    }

    /// Runs a piece a few times, and gives the fault if any result is wrong.
    fn retry(&mut self, span: &Span, piece: &Piece) -> Option<usize> {
        let outputs = self.subject.run(&piece.clone().repeated(TRIES)).ok()?;
        let assess = |run| match self.subject.assessor().assess_runs(&piece.case, &[run]).verdict {
            Verdict::Failed(failure) if failure.kind == Kind::Wrong => Some(failure),
            _ => None,
        };
        let failure = outputs.into_iter().dedup().find_map(assess)?;
        Some(self.accuse(span, piece.clone(), failure))
    }

    /// A node that runs in the model, but gives no results when it is cut out.
    fn settle_unseen(&mut self, position: usize, failure: &Failure) {
        let is_fault = match failure.kind {
            Kind::Crashed | Kind::TimedOut => true,
            Kind::Wrong => failure.symptom != Symptom::NotATensor,
            _ => false,
        };
        let alone = Span::from([position]);
        match self.subject.piece(&alone, Shown::All).filter(|_| is_fault) {
            Some(piece) => {
                let fault = self.accuse(&alone, piece, failure.clone());
                self.blame(position, fault);
            }
            None => {
                let message = format!("the backend did not give its results: {}", failure.message);
                self.unseen.insert(position, message);
            }
        }
    }

    /// Notes a node that makes an infinity or a NaN, and says so if it is the first.
    fn note_overflow(&mut self, position: usize) {
        let (subject, node) = (&self.subject, self.subject.node(position));
        let results = node.results().filter_map(|name| subject.values.get(name));
        let results = results.filter(|it| has_non_finite_value(it)).collect_vec();
        if results.is_empty() || node.op == Op::Constant {
            return;
        }
        let operands = node.uses().filter_map(|name| subject.values.get(name)).collect_vec();
        let has_nan =
            |tensors: &[&Tensor]| tensors.iter().any(|it| codec::values(it).any(f64::is_nan));
        let what = match has_nan(&results) {
            true if !has_nan(&operands) => "NaN",
            false if !operands.iter().any(|it| has_non_finite_value(it)) => "infinite",
            _ => return,
        };
        let opening = format!("The first result to turn {what} is that of");
        if subject.flow.is_live(position)
            && !self.model.notes.iter().any(|it| it.starts_with(&opening))
        {
            self.model.notes.push(format!("{opening} {} ({}).", node.label(), node.op_name()));
        }
        self.subject.overflows.insert(position);
    }

    pub(super) fn blame(&mut self, position: usize, fault: usize) {
        let outcome = self.charge(fault, &Span::from([position]));
        self.enter(position, Standing::Wrong, outcome);
    }

    pub(super) fn leave(&mut self, position: usize, reason: Reason, message: impl ToString) {
        self.leave_as(position, reason, &message.to_string(), Outcome::SKIPPED);
    }

    fn leave_as(&mut self, position: usize, reason: Reason, message: &str, outcome: Outcome) {
        let node = self.subject.node(position);
        let op = node.op_name();
        let part = match node.op {
            // That there is more left for the same reason is said once, of the whole run.
            _ if self.has_stopped() => None,
            Op::Unknown => Some((Reason::Unknown, format!("tensorproof does not know {op}"))),
            _ => Some((reason, message.into())),
        };
        if let Some((reason, message)) = part {
            self.report.leave(Unchecked::for_op(reason, &op, message).of(node.label()));
        }
        self.enter(position, Standing::Left, outcome);
    }

    pub(super) fn enter(&mut self, position: usize, standing: Standing, outcome: Outcome) {
        if standing != Standing::Left {
            for maker in self.subject.closure(&Span::from([position]), &self.subject.values) {
                if self.unseen.remove(&maker).is_some() {
                    self.enter(maker, standing, outcome);
                }
            }
        }
        let node = self.subject.node(position);
        let ty = node.results().next().and_then(|name| self.subject.types.get(name));
        let place = ty.filter(|_| node.op != Op::Unknown).map(|ty| (node.op, ty.dtype()));
        self.report.count(node.label().into(), place, outcome);
        let (name, result) = (node.label().into(), ty.map(|it| it.to_string()).unwrap_or_default());
        self.model.nodes.push(NodeReport { name, op: node.op_name(), result, standing });
    }
}

impl Subject<'_> {
    /// That the last node of `span` gave its `values`, from those that the span started with.
    fn claim(&self, span: &Span, values: &Values) -> Option<Claim> {
        let results = self.node(*span.last()?).results();
        let results = results.map(|name| Some((name.into(), values.get(name)?.clone())));
        let results = results.collect::<Option<_>>()?;
        let all = self.closure(span, values);
        let is_outer = |name: &&str| self.flow.maker(name).is_none_or(|at| !all.contains(&at));
        let names = all.iter().flat_map(|&position| self.node(position).uses()).filter(is_outer);
        let operands = names.map(|name| Some((name.into(), values.get(name)?.clone())));
        let operands: Values = operands.collect::<Option<_>>()?;
        // A Cast must round, and what no node computed has nothing to hide.
        let is_shown = |(name, operand): &(&String, &Tensor)| {
            let maker = self.flow.maker(name).map(|position| self.node(position).op);
            operand.dtype().is_float()
                && maker.is_some_and(|op| !matches!(op, Op::Cast | Op::CastLike | Op::Constant))
        };
        let shown = operands.iter().filter(is_shown).map(|it| it.0.clone()).collect();
        let nodes = all.iter().map(|&position| self.node(position).clone()).collect();
        Some(Claim { nodes, operands, results, shown })
    }
}
