//! From pieces that fail to findings, each with its nodes and its effect on the model.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::Study;
use super::drift::{Drifts, RESHAPED};
use super::flow::Span;
use super::piece::{Nest, Piece};
use crate::Verdict;
use crate::backend::{Failure, Kind, Symptom};
use crate::finding::{self, Counterexample, Finding, Origin, Suspect};
use crate::report::Outcome;

/// The time for shrinking one finding, and all of them.
const SHRINKING: Duration = Duration::from_secs(5);
const ALL_SHRINKING: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(super) struct Faults {
    all: Vec<Fault>,
    shrinking: Duration,
}

struct Fault {
    finding: Finding,
    /// The names that its failures had before they were shrunk.
    aliases: Vec<String>,
    /// The nodes that are wrong even when they are exposed.
    nodes: Span,
    /// The last node of each span that is wrong only when it is not.
    fused: Span,
    outcome: Outcome,
}

impl Faults {
    /// The number of a fault in any of the nodes of `span`.
    pub(super) fn among(&self, span: &Span) -> Option<usize> {
        self.all.iter().position(|it| it.nodes.union(&it.fused).any(|at| span.contains(at)))
    }

    /// The nodes whose results cannot be relied on.
    pub(super) fn positions(&self) -> impl Iterator<Item = usize> {
        self.all.iter().flat_map(|fault| fault.nodes.union(&fault.fused)).copied()
    }
}

impl Study<'_> {
    /// The number of the fault that explains the `failure` of `piece`, which was cut around `span`.
    pub(super) fn accuse(&mut self, span: &Span, piece: Piece, failure: Failure) -> usize {
        let origin = Origin { property: self.subject.describe(span), seed: 0 };
        let (trial, outcome) = (self.subject.trial(piece.as_sent()), Outcome::of(&failure));
        let example = Counterexample::new(self.subject.judge, trial, failure.clone());
        let suspect = Suspect::new(origin.clone(), example.clone());
        let alias = suspect.name();
        let explains = |it: &Fault| it.finding.explains(&suspect) || it.aliases.contains(&alias);
        if let Some(known) = self.faults.all.iter().position(explains) {
            return known;
        }
        let finding = self.reduce(&origin, &piece, &failure);
        let mut finding = finding.unwrap_or_else(|| Finding::new(origin, example.without_proof()));
        let all = &mut self.faults.all;
        let known = all.iter().position(|it| it.finding.name == finding.name).unwrap_or(all.len());
        if known == all.len() {
            (finding.hits, finding.properties) = Default::default();
            let (aliases, nodes, fused) = Default::default();
            all.push(Fault { finding, aliases, nodes, fused, outcome });
        }
        all[known].aliases.push(alias);
        known
    }

    /// The finding for a piece that fails when it is simply put to the judge, as far shrunk as time
    /// allows.
    fn reduce(&mut self, origin: &Origin, piece: &Piece, failure: &Failure) -> Option<Finding> {
        if piece.case.is_huge() || failure.symptom == Symptom::Drift {
            return None;
        }
        let started = Instant::now();
        let forms = [piece.case.clone(), piece.as_sent()].map(|case| self.subject.trial(case));
        let judge = &mut *self.subject.judge;
        let example = forms.into_iter().take(1 + usize::from(piece.nest != Nest::Main)).find_map(
            |trial| {
                let failure = match failure.kind {
                    Kind::Wrong => (0..3).find_map(|_| match judge.verdict(&trial) {
                        Verdict::Failed(again) if again.kind == Kind::Wrong => Some(again),
                        _ => None,
                    })?,
                    _ if trial.case == piece.as_sent() => failure.clone(),
                    _ => return None,
                };
                Some(Counterexample::new(judge, trial, failure))
            },
        )?;
        let allowance = SHRINKING.min(ALL_SHRINKING.saturating_sub(self.faults.shrinking));
        let finding = finding::reduce(judge, Suspect::new(origin.clone(), example), allowance);
        self.faults.shrinking += started.elapsed();
        finding
    }

    /// Puts the nodes of `span` down to a fault, and gives its outcome.
    pub(super) fn charge(&mut self, fault: usize, span: &Span) -> Outcome {
        let fault = &mut self.faults.all[fault];
        fault.finding.hits += 1;
        fault.finding.properties.insert(self.subject.describe(span));
        let is_exposed = span.len() == 1 && span.last() >= Some(&self.judged);
        if is_exposed { &mut fault.nodes } else { &mut fault.fused }.extend(span.last());
        self.settled.extend(span.last());
        fault.outcome
    }

    /// The findings, those that move the outputs furthest first. `fused` is how far the outputs of
    /// the untouched model lie from the exposed ones.
    pub(super) fn findings(&mut self, fused: &Drifts) -> Vec<Finding> {
        let mut findings = Vec::new();
        for Fault { mut finding, nodes, .. } in std::mem::take(&mut self.faults.all) {
            let drifts = match nodes.is_empty() {
                _ if finding.kind != Kind::Wrong || self.has_stopped() => None,
                true => Some(fused.clone()),
                false => self
                    .subject
                    .effect(&nodes.iter().map(|&at| self.subject.flow.original(at)).collect()),
            };
            let furthest = drifts.into_iter().flatten().max_by(|a, b| a.1.total_cmp(&b.1));
            let unknown = "How far it moves the model's outputs could not be measured.";
            let remark = furthest.as_ref().map_or(unknown.into(), |(name, it)| describe(name, *it));
            // A finding lists its nodes itself if there are several.
            let at_fault =
                finding.properties.iter().exactly_one().map(|it| format!("At fault: {it}"));
            let remark = (finding.kind == Kind::Wrong).then_some(remark);
            finding.remarks.splice(..0, at_fault.into_iter().chain(remark).collect_vec());
            finding.effect = furthest.map(|(_, drift)| drift.min(f64::MAX));
            findings.push(finding);
        }
        // A crash, or an effect that is unknown, may be the worst of all.
        let effect = |finding: &Finding| finding.effect.unwrap_or(f64::INFINITY);
        findings.sort_by(|a, b| effect(b).total_cmp(&effect(a)));
        findings
    }
}

fn describe(output: &str, drift: f64) -> String {
    match drift {
        0.0 => "On these inputs it does not move the model's outputs.".into(),
        f64::INFINITY => format!("It changes which elements of the output {output} are finite."),
        RESHAPED => format!("It changes the type or shape of the output {output}."),
        _ => format!("It moves the output {output} by {}.", share(drift)),
    }
}

/// A finite drift in words.
pub(super) fn share(drift: f64) -> String {
    match drift {
        0.001..100.0 => format!("{:.1}% of its largest value", drift * 100.0),
        _ => format!("{drift:.1e} of its largest value"),
    }
}
