//! What is learnt of a backend while it runs: its pace, its opsets, and whether it still works.
//!
//! A compiler takes seconds for each model, so nothing is asked of it until a failure calls for an
//! explanation.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tensorproof_ir::{DType, GraphBuilder, Op, Tensor};

use crate::Case;
use crate::backend::{Backend, Failure, Kind, Limit, Outputs, Settings, Symptom};

/// The ops and opsets of which a runtime is likeliest to take one, the likeliest first.
const PROBE_OPS: [Op; 2] = [Op::Add, Op::MatMul];
const PROBE_OPSETS: [u32; 5] = [18, 13, 21, 11, 9];

/// The wait for a first result, which may load much of the runtime.
const FIRST_ANSWER: Duration = Duration::from_secs(60);

/// How many times its usual time a backend is always given.
const PACE_MARGIN: u32 = 10;

/// An error that says "unsupported" seldom means decay, so only one in this many is checked.
const UNSUPPORTED_PER_CHECK: u32 = 8;

/// The failures in a row after which a backend that does not recover is given up.
const ATTEMPTS: u32 = 3;

/// The largest case, in elements, that is kept as a control.
const CONTROL_ELEMENTS: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Supervisor {
    /// The time that a result usually takes, once there has been one.
    pace: Option<Duration>,
    latest_time: Duration,
    /// The latest case that ran: of all under `None`, and under the op of its first node.
    controls: FxHashMap<Option<Op>, (Case, Settings)>,
    unsupported: u32,
    /// Whether each opset that has been tried is taken.
    opsets: FxHashMap<u32, bool>,
    /// Once it has been sought, the op of a probe that runs at some opset.
    probe_op: Option<Option<Op>>,
    /// The restarts that cured the backend of refusing what it had run before.
    pub(super) restarts: u64,
    /// The latest runs in a row for which the backend was down.
    outages: u32,
}

impl Supervisor {
    /// Runs one small model, so that no case pays for lazy imports and the pace is known.
    pub(super) fn warm_up(&mut self, backend: &mut dyn Backend, limit: &Limit) {
        let case = probe(PROBE_OPS[0], PROBE_OPSETS[0]);
        if self.attempt(backend, &case, &Settings::new(), limit).is_ok() {
            self.probe_op = Some(Some(PROBE_OPS[0]));
        }
    }

    /// The time that a result usually takes.
    pub(super) fn pace(&self) -> Duration {
        self.pace.unwrap_or_default()
    }

    /// How long to wait for a result.
    pub(super) fn timeout(&self, limit: &Limit) -> Duration {
        // A hang must not use up the campaign.
        let first = FIRST_ANSWER.min(limit.left() / 3);
        self.pace.map_or(first, |pace| pace * PACE_MARGIN).max(limit.timeout)
    }

    pub(super) fn has_given_up(&self) -> bool {
        self.outages >= ATTEMPTS
    }

    pub(super) fn lacks_opset(&self, opset: u32) -> bool {
        self.opsets.get(&opset) == Some(&false)
    }

    /// Runs `case`, and tells a failure of its own from one that any model would have had.
    pub(super) fn run(
        &mut self,
        backend: &mut dyn Backend,
        case: &Case,
        settings: &Settings,
        limit: &Limit,
    ) -> Result<Outputs, Failure> {
        let result = match self.attempt(backend, case, settings, limit) {
            Err(failure) => self.diagnose(backend, case, settings, limit, failure),
            outputs => outputs,
        };
        match &result {
            Ok(_) => self.outages = 0,
            Err(failure) => self.outages += u32::from(failure.symptom == Symptom::Down),
        }
        result
    }

    fn diagnose(
        &mut self,
        backend: &mut dyn Backend,
        case: &Case,
        settings: &Settings,
        limit: &Limit,
        mut failure: Failure,
    ) -> Result<Outputs, Failure> {
        let down = |message| Err(Failure::observed(Symptom::Down, message));
        let opset = case.model.opset;
        if failure.kind == Kind::TimedOut && self.pace.is_none() {
            return down(format!("it has yet to give any result: {}", failure.message));
        }
        self.unsupported += u32::from(failure.kind == Kind::Unsupported);
        let may_be_decay = failure.kind == Kind::Refused
            || !self.opsets.contains_key(&opset)
            || self.unsupported.is_multiple_of(UNSUPPORTED_PER_CHECK);
        if failure.is_declined() && may_be_decay && self.control(backend, case, limit)?.is_some() {
            backend.restart();
            if let Some(Failure { message, .. }) = self.control(backend, case, limit)? {
                return down(format!(
                    "even after a restart it fails on a model that it ran before: {message}"
                ));
            }
            self.restarts += 1;
            match self.attempt(backend, case, settings, limit) {
                Err(again) => failure = again,
                outputs => return outputs,
            }
        }
        let may_be_opset = failure.is_declined() || failure.kind == Kind::Crashed;
        if may_be_opset && !self.takes_opset(backend, opset, limit)? {
            let message = format!("it lacks opset {opset}: {}", failure.message);
            return Err(Failure::observed(Symptom::LacksOpset, message));
        }
        Err(failure)
    }

    /// Runs again the case most like `like` that has run before, and gives its failure.
    fn control(
        &mut self,
        backend: &mut dyn Backend,
        like: &Case,
        limit: &Limit,
    ) -> Result<Option<Failure>, Failure> {
        let control = self.controls.get(&first_op(like)).or(self.controls.get(&None));
        let Some((case, settings)) = control.cloned() else { return Ok(None) };
        unless_skipped(self.attempt(backend, &case, &settings, limit))
    }

    /// An opset is lacking only if a probe fails there and runs elsewhere.
    fn takes_opset(
        &mut self,
        backend: &mut dyn Backend,
        opset: u32,
        limit: &Limit,
    ) -> Result<bool, Failure> {
        if let Some(&is_taken) = self.opsets.get(&opset) {
            return Ok(is_taken);
        }
        let mut runs = |this: &mut Self, op, opset| {
            let result = this.attempt(backend, &probe(op, opset), &Settings::new(), limit);
            unless_skipped(result).map(|failure| failure.is_none())
        };
        if self.probe_op.is_none() {
            let mut found = None;
            for (op, opset) in itertools::iproduct!(PROBE_OPS, PROBE_OPSETS) {
                if found.is_none() && runs(self, op, opset)? {
                    found = Some(op);
                }
            }
            self.probe_op = Some(found);
        }
        let is_taken = self.probe_op.flatten().map_or(Ok(true), |op| runs(self, op, opset))?;
        Ok(*self.opsets.entry(opset).or_insert(is_taken))
    }

    /// Runs `case` once, and learns what there is to learn from a result.
    fn attempt(
        &mut self,
        backend: &mut dyn Backend,
        case: &Case,
        settings: &Settings,
        limit: &Limit,
    ) -> Result<Outputs, Failure> {
        let started = Instant::now();
        let outputs =
            backend.run(case, settings, &Limit { timeout: self.timeout(limit), ..*limit })?;
        let time = started.elapsed();
        // The quicker of two in a row leaves out a restart or a stall.
        let steady = time.min(std::mem::replace(&mut self.latest_time, time));
        self.pace = Some(self.pace.map_or(time, |pace| (pace * 3 + steady) / 4));
        self.opsets.insert(case.model.opset, true);
        if case.elements() <= CONTROL_ELEMENTS {
            for key in [None, first_op(case)] {
                self.controls.insert(key, (case.clone(), settings.clone()));
            }
        }
        Ok(outputs)
    }
}

/// The failure of a run, if it had one. A run that was given up says nothing, so that is an error.
fn unless_skipped(result: Result<Outputs, Failure>) -> Result<Option<Failure>, Failure> {
    match result {
        Err(failure) if failure.kind == Kind::Skipped => Err(failure),
        result => Ok(result.err()),
    }
}

fn first_op(case: &Case) -> Option<Op> {
    case.model.graph.nodes.first().map(|node| node.op)
}

/// The least that a runtime which takes `opset` at all could be asked to do.
fn probe(op: Op, opset: u32) -> Case {
    let ones = Tensor::new([2, 2], vec![1f32; 4]).expect("four values fill it");
    let mut graph = GraphBuilder::new();
    let operands = ["a", "b"].map(|name| graph.input(name, DType::F32, ones.shape()));
    let result = graph.op(op, operands);
    graph.typed_output(&result, ones.ty());
    Case { model: graph.finish(opset).expect("every opset has the op"), runs: vec![vec![ones; 2]] }
}
