//! Which nodes of a user's model a backend gets wrong.
//!
//! Error bounds are useless after a few layers, so the model is never bounded whole. Its nodes are
//! put in the order of their edges (`flow`), and the backend runs a slice of them at a time with
//! every value exposed (`observe`). Each of the `nodes` is judged on the operands that the backend
//! itself had, and by `probing` where that says little. Exposing values prevents `fusions`, which
//! are then tried apart, and told from rounding by their `drift`. The nodes of `branches` and of
//! `loops` join the flow as they are reached.

mod branches;
mod drift;
mod faults;
pub(crate) mod flow;
mod fusions;
mod loops;
mod measure;
mod nodes;
mod observe;
mod piece;
mod probing;
mod subject;

use std::collections::BTreeMap;
use std::time::Instant;

use itertools::Itertools;
use tensorproof_ir::{Model, Result, Tensor, require, unsupported};

use self::drift::Drifts;
use self::faults::Faults;
use self::flow::Span;
use self::loops::Unrolling;
use self::measure::Measurements;
use self::piece::Piece;
use self::probing::Probing;
use self::subject::{Shown, Subject};
use crate::backend::{self, Failure, Kind, Settings};
use crate::finding::{self, Triage};
use crate::report::{ModelReport, Reason, Report, Unchecked};
use crate::{Case, Judge};

/// How often the untouched model is run, so that a race has a chance to show.
const REPEATS: usize = 5;

/// Judges how the backend runs `model` on `inputs`, with the threads that it would usually have
/// unless `settings` say otherwise. In the report each node counts as a property.
///
/// It is an error if the backend lacks something that the model needs.
pub fn diff(
    judge: &mut Judge,
    settings: &Settings,
    model: Model,
    inputs: Vec<Tensor>,
) -> Result<Report> {
    diff_with_progress(judge, settings, model, inputs, &|_, _| {})
}

/// As [`diff`], and tells `progress` how many nodes have been judged, and of how many.
pub fn diff_with_progress(
    judge: &mut Judge,
    settings: &Settings,
    mut model: Model,
    inputs: Vec<Tensor>,
    progress: &dyn Fn(usize, usize),
) -> Result<Report> {
    let started = Instant::now();
    let (given, needed) = (inputs.len(), model.graph.inputs.len());
    require!(given == needed, "the model has {needed} inputs, but {given} were given");
    for (info, input) in model.graph.inputs.iter().zip(&inputs) {
        info.check(input.ty())?;
    }
    // What is not a tensor of numbers cannot be fetched. The node that makes it is an unknown one.
    model.graph.outputs.retain(|output| output.unknown.is_none());
    let (description, whole) = (judge.backend.description(), Case { model, runs: vec![inputs] });
    let (report, settings) = (Report::new(description, 0), description.deployed(settings));
    let mut study = Study::new(Subject::new(judge, settings, &whole), report);
    let fused = study.run(whole, progress)?;
    let mut report = study.conclude(&fused);
    report.finish(started);
    Ok(report)
}

/// All that is learnt of a model as it is judged.
struct Study<'a> {
    subject: Subject<'a>,
    report: Report,
    model: ModelReport,
    faults: Faults,
    probing: Probing,
    measurements: Measurements,
    /// The nodes before this one have been judged.
    judged: usize,
    /// The nodes at which a drift has been looked into, and which windows then leave out.
    settled: Span,
    /// The steps and overflows that a drift has been put down to.
    excuses: Span,
    /// The loops that are being unrolled, by their first results.
    loops: BTreeMap<String, Unrolling>,
    /// The loops that go on past so many iterations, at the shapes that those came to.
    steady_loops: BTreeMap<usize, usize>,
    /// The nodes whose results the backend would not give, and why. A user's verdict is theirs too.
    unseen: BTreeMap<usize, String>,
    /// How many nodes lie in branches that were not taken.
    unreached: usize,
}

impl<'a> Study<'a> {
    fn new(subject: Subject<'a>, report: Report) -> Self {
        let (model, faults, probing, measurements, settled, excuses) = Default::default();
        let (loops, steady_loops, unseen, judged, unreached) = Default::default();
        Study {
            subject,
            report,
            model,
            faults,
            probing,
            measurements,
            settled,
            excuses,
            loops,
            steady_loops,
            unseen,
            judged,
            unreached,
        }
    }

    fn has_stopped(&self) -> bool {
        backend::is_interrupted() || self.subject.judge.is_down()
    }

    /// Judges everything, and gives how far the outputs of the untouched model drift.
    fn run(&mut self, whole: Case, progress: &dyn Fn(usize, usize)) -> Result<Drifts> {
        progress(0, whole.model.graph.nodes.len());
        let untouched = Piece::from(whole.clone()).repeated(REPEATS);
        let outputs = match whole.model.graph.outputs.is_empty() {
            true => Ok(Vec::new()),
            false => self.subject.run(&untouched),
        };
        let fatal = outputs.as_ref().err().filter(|failure| failure.kind != Kind::Skipped);
        let is_fatal = |failure: &Failure| fatal.is_some_and(|fatal| is_alike(fatal, failure));
        while self.judged < self.subject.flow.nodes().len() && !self.has_stopped() {
            if self.enter_branch(self.judged) || self.enter_iteration(self.judged) {
                continue;
            }
            let slice = self.subject.slice_from(self.judged);
            let seen = self.subject.observe(slice.clone(), &is_fatal);
            if let Some((position, failure)) = seen.failures.iter().find(|it| is_fatal(&it.1)) {
                return self
                    .locate(&Span::from([*position]), failure.clone())
                    .map(|()| Drifts::new());
            }
            if !self.settle_loop(slice.start) {
                self.judge_nodes(slice.clone(), seen);
            }
            self.judged = slice.end;
            self.judge_windows(slice.clone());
            self.subject.forget_before(slice.start);
            progress(self.judged, self.subject.flow.nodes().len());
        }
        match outputs {
            _ if self.has_stopped() => {}
            Ok(outputs) => return Ok(self.judge_whole(whole, &outputs)),
            Err(Failure { kind: Kind::Skipped, message, .. }) => self.leave_whole(message),
            Err(failure) => self.locate_in_whole(untouched.repeated(1), failure)?,
        }
        Ok(Drifts::new())
    }

    /// The fewest nodes of `span` that keep the backend from running it, if it does fail so.
    fn isolate(&mut self, span: &Span, failure: &Failure) -> Option<(Span, Piece, Failure)> {
        let fails = |subject: &mut Subject, span: &Span| {
            let shown = if span.len() == 1 { Shown::All } else { Shown::NEEDED };
            let piece = subject.fused_piece(span, shown)?;
            let again = subject.run(&piece).err().filter(|again| is_alike(failure, again))?;
            Some((span.clone(), piece, again))
        };
        let span = self.subject.narrow(span, &mut |subject, span| fails(subject, span).is_some());
        fails(&mut self.subject, &span)
    }

    /// Makes a finding of the nodes of `span` that fail. It is an error if they show only a gap.
    fn locate(&mut self, span: &Span, failure: Failure) -> Result<()> {
        let as_it_was = |this: &Self| {
            Some((span.clone(), this.subject.piece(span, Shown::All)?, failure.clone()))
        };
        let found = self.isolate(span, &failure).or_else(|| as_it_was(self));
        found.map_or(Ok(()), |(span, piece, failure)| self.triage(&span, piece, failure))
    }

    fn locate_in_whole(&mut self, whole: Piece, failure: Failure) -> Result<()> {
        let found = self.isolate(&self.subject.flow.originals(self.judged), &failure);
        let (span, piece, failure) = found.unwrap_or((Span::new(), whole, failure));
        self.triage(&span, piece, failure)
    }

    fn triage(&mut self, span: &Span, piece: Piece, failure: Failure) -> Result<()> {
        let trial = self.subject.trial(piece.as_sent());
        let triage = match piece.case.is_huge() && failure.is_declined() {
            true => Triage::Gap(failure),
            false => finding::triage(self.subject.judge, &trial, failure),
        };
        match triage {
            Triage::Fault(failure) => {
                let fault = self.accuse(span, piece, failure);
                self.charge(fault, span);
                Ok(())
            }
            Triage::Gap(Failure { message, .. }) => {
                let (name, nodes) = (&self.report.backend, self.subject.describe(span));
                Err(unsupported!("{name} cannot run {nodes}: {message}").into())
            }
        }
    }

    fn leave_whole(&mut self, message: impl Into<String>) {
        self.report.leave(Unchecked::for_op(Reason::Skipped, "end-to-end", message));
    }

    fn conclude(mut self, fused: &Drifts) -> Report {
        for (position, message) in std::mem::take(&mut self.unseen) {
            self.leave(position, Reason::Skipped, message);
        }
        for position in self.judged..self.subject.flow.nodes().len() {
            self.leave(position, Reason::Skipped, "the backend fails before this node's turn");
        }
        if self.subject.judge.is_down() {
            self.report.leave(Unchecked::new(Reason::BackendDown, "the backend stopped working"));
        }
        if !self.excuses.is_empty() {
            let steps = self.excuses.iter().map(|&position| self.subject.node(position).label());
            self.model.notes.push(format!(
                "With inner values hidden, some results drift because a rounding, a comparison or an \
                 overflow tips the other way, which is legal: at {}{}",
                steps.take(3).format(", "),
                if self.excuses.len() > 3 { ", ..." } else { "." },
            ));
        }
        if self.unreached > 0 {
            let note =
                format!("These inputs do not reach {} nodes in other branches.", self.unreached);
            self.model.notes.push(note);
        }
        self.model.measurements = self.measurements.sentences();
        let (findings, restarts) = (self.findings(fused), self.subject.judge.restarts());
        Report { findings, restarts, model: Some(self.model), ..self.report }
    }
}

fn is_alike(a: &Failure, b: &Failure) -> bool {
    a.kind == b.kind || a.is_declined() && b.is_declined()
}
