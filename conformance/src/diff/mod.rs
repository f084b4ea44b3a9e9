//! Which nodes of a user's model a backend gets wrong.
//!
//! Error bounds are useless after a few layers, so the model is never judged whole. The backend
//! runs it with every value exposed, and each of the `nodes` is judged on the operands that the
//! backend itself had. Exposing values prevents `fusions`, which are then tried apart.

mod fusions;
mod nodes;

use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rustc_hash::FxHashSet;
use tensorproof_engine::{Options, Session};
use tensorproof_ir::{Dim, Model, Op, Result, Tensor, ValueInfo, require, unsupported};

use crate::backend::{self, Failure, Kind, Settings};
use crate::case::cut::{self, Values};
use crate::finding::{self, Counterexample, Origin, Tracker, Triage};
use crate::report::Report;
use crate::{Case, Judge, Trial};

/// Judges how the backend runs `model` on `inputs`. In the report each node counts as a property.
///
/// It is an error if the backend lacks something that the model needs.
pub fn diff(
    judge: &mut Judge,
    settings: &Settings,
    model: Model,
    inputs: Vec<Tensor>,
) -> Result<Report> {
    let started = Instant::now();
    let (given, needed) = (inputs.len(), model.graph.inputs.len());
    require!(given == needed, "the model has {needed} inputs, but {given} were given");
    for (info, input) in model.graph.inputs.iter().zip(&inputs) {
        info.check(input.ty())?;
    }
    let mut report = Report::new(judge.backend.description(), 0);
    let mut subject = Subject::new(judge, settings, Case { model, runs: vec![inputs] });
    match subject.observe() {
        Ok(outputs) => {
            nodes::judge_each(&mut subject, &mut report);
            fusions::judge_all(&mut subject, &outputs);
        }
        Err(failure) => subject.locate(failure)?,
    }
    (report.findings, report.unchecked) =
        subject.tracker.into_inner().expect("nothing panicked").close();
    for finding in &mut report.findings {
        finding.remarks.insert(0, format!("At fault: {}", finding.properties.iter().join(", ")));
    }
    report.finish(started);
    Ok(report)
}

/// A model under study.
struct Subject<'a> {
    judge: &'a mut Judge,
    whole: Trial,
    /// Every value, as the backend computed it.
    values: Values,
    /// The values that follow from constants and shapes alone, which an optimiser knows.
    foldable: FxHashSet<String>,
    tracker: Mutex<Tracker>,
}

impl<'a> Subject<'a> {
    fn new(judge: &'a mut Judge, settings: &Settings, case: Case) -> Subject<'a> {
        let graph = &case.model.graph;
        let values = case.leaves(0).map(|(name, t)| (name.clone(), t.clone())).collect();
        let mut foldable: FxHashSet<String> = graph.constants.keys().cloned().collect();
        for node in &graph.nodes {
            if matches!(node.op, Op::Shape | Op::Size)
                || node.uses().all(|name| foldable.contains(name))
            {
                foldable.extend(node.results().map(String::from));
            }
        }
        let whole = Trial { settings: settings.clone(), ..Trial::of(case) };
        Subject { judge, whole, values, foldable, tracker: Mutex::default() }
    }

    fn model(&self) -> &Model {
        &self.whole.case.model
    }

    fn tracker(&mut self) -> &mut Tracker {
        self.tracker.get_mut().expect("nothing panicked")
    }

    fn run(&mut self, case: &Case) -> Result<Vec<Tensor>, Failure> {
        let outputs = self.judge.run(case, &self.whole.settings)?.concat();
        Failure::check_count("outputs", case.model.graph.outputs.len(), outputs.len())?;
        Ok(outputs)
    }

    /// Fills in [`Subject::values`], and gives the outputs of the model as it stands.
    fn observe(&mut self) -> Result<Vec<Tensor>, Failure> {
        let exposed = self.expose();
        let outputs = self.run(&self.whole.case.clone())?;
        let theirs = self.run(&exposed)?;
        let names = exposed.model.graph.outputs.into_iter().map(|output| output.name);
        self.values.extend(names.zip(theirs));
        Ok(outputs)
    }

    /// The model with every value as an output.
    ///
    /// Valid ONNX declares the type of each output, and the engine is the quickest way to learn
    /// them. Its values are kept, to stand in if the backend gives none.
    fn expose(&mut self) -> Case {
        let mut exposed = self.whole.case.clone();
        let results = self.model().graph.nodes.iter().flat_map(|node| node.results());
        exposed.model.graph.outputs = results.map(ValueInfo::untyped).collect();
        let session = Session::new(exposed.model.clone(), &Options::default());
        let ours = session.and_then(|session| session.run(&exposed.runs[0])).unwrap_or_default();
        for (output, tensor) in exposed.model.graph.outputs.iter_mut().zip(ours) {
            output.dtype = Some(tensor.dtype());
            output.shape = Some(vec![Dim::Unknown; tensor.shape().len()]);
            self.values.insert(output.name.clone(), tensor);
        }
        exposed
    }

    /// Some of the nodes, on the operands that they had in the whole model.
    fn piece(&self, positions: impl IntoIterator<Item = usize>) -> Option<Case> {
        let (values, positions) =
            (std::slice::from_ref(&self.values), positions.into_iter().collect_vec());
        cut::piece(self.model(), values, &positions, &|name| self.foldable.contains(name))
    }

    /// Trims a span of nodes from each end for as long as it `shows` something.
    fn narrow(
        &mut self,
        mut span: Range<usize>,
        shows: &dyn Fn(&mut Self, &Case) -> bool,
    ) -> Range<usize> {
        for from_end in [true, false] {
            let mut step = span.len() / 2;
            while step > 0 && !backend::is_interrupted() {
                let Range { start, end } = span;
                let rest = if from_end { start..end - step } else { start + step..end };
                match self.piece(rest.clone()) {
                    Some(piece) if shows(self, &piece) => {
                        (step, span) = (step.min(rest.len() / 2), rest)
                    }
                    _ => step /= 2,
                }
            }
        }
        span
    }

    /// Finds the nodes that keep the backend from running the model at all.
    fn locate(&mut self, failure: Failure) -> Result<()> {
        let kind = failure.kind;
        if kind == Kind::Skipped {
            return Ok(());
        }
        let fails =
            |this: &mut Self, piece: &Case| this.run(piece).err().filter(|f| f.kind == kind);
        let span = self
            .narrow(0..self.model().graph.nodes.len(), &|this, piece| fails(this, piece).is_some());
        let narrowed = self.piece(span).and_then(|piece| Some((fails(self, &piece)?, piece)));
        let (failure, case) = narrowed.unwrap_or((failure, self.whole.case.clone()));
        let trial = self.whole.with_case(case);
        match finding::triage(self.judge, &trial, failure) {
            Triage::Fault(failure) => self.investigate(trial, failure),
            Triage::Gap(Failure { message, .. }) => {
                let (name, nodes) =
                    (&self.judge.backend.description().name, origin(&trial).property);
                return Err(unsupported!("{name} cannot run {nodes}: {message}").into());
            }
        }
        Ok(())
    }

    /// Shrinks a piece that fails, and makes a finding of it.
    fn investigate(&mut self, trial: Trial, failure: Failure) {
        let (origin, example) = (origin(&trial), Counterexample::new(self.judge, trial, failure));
        self.tracker().file(finding::Suspect::new(origin, example));
        if let Some(suspect) = self.tracker().next_suspect() {
            finding::investigate(self.judge, suspect, Duration::from_secs(10), &self.tracker);
        }
    }
}

/// The nodes of a piece stand where a campaign has a property.
fn origin(trial: &Trial) -> Origin {
    let property = match &trial.case.model.graph.nodes[..] {
        [] => "the model".into(),
        [node] => node.label().into(),
        [first, .., last] => format!("{} to {}", first.label(), last.label()),
    };
    Origin { property, seed: 0 }
}
