//! One node as a model of its own, so that its results are rounded to their declared types.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use itertools::Itertools;
use tensorproof_engine::{Options, Session};
use tensorproof_ir::{Error, ErrorKind, Graph, Model, Node, Op, Result, Tensor, ValueInfo};
use tensorproof_ir::{invalid, unsupported};

use crate::backend::{Description, Failure, Kind, Settings};
use crate::case::cut;
use crate::{Case, Judge};

/// The backend that the user chose, in the place of the engine.
pub(super) struct Runtime {
    pub(super) judge: Mutex<Judge>,
    pub(super) settings: Settings,
}

impl Runtime {
    /// Its name and version.
    pub(super) fn name(&self) -> String {
        let judge = self.judge.lock().expect("a backend does not panic");
        let Description { name, version, .. } = judge.backend.description();
        format!("{name} {version}")
    }

    /// The outputs of the only run of `case`.
    pub(super) fn run(&self, case: &Case) -> Result<Vec<Tensor>> {
        let mut judge = self.judge.lock().expect("a backend does not panic");
        let outputs = judge.run(case, &self.settings).and_then(|runs| {
            let outputs = runs.concat();
            Failure::check_count("outputs", case.model.graph.outputs.len(), outputs.len())?;
            Ok(outputs)
        });
        let name = &judge.backend.description().name;
        outputs.map_err(|Failure { kind, message, .. }| match kind {
            Kind::Unsupported => unsupported!("{name} says: {message}").into(),
            _ => invalid!("{name} fails: {message}").into(),
        })
    }
}

/// What a value depends on, the least first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    Constants,
    /// The shapes of the inputs, or chance.
    Shapes,
    /// What the inputs hold. Only such values are matched and measured.
    Data,
}

pub(super) struct Step {
    /// The node, after those that make the sequences it reads. Its constant operands are the
    /// model's constants.
    pub(super) model: Model,
    pub(super) source: Source,
    /// Whether it works on quantised numbers, or on constants that were decoded from some.
    pub(super) is_quantised: bool,
    is_unrounded: AtomicBool,
    session: OnceLock<Session>,
}

impl Step {
    /// `constant` gives the operands that are the same in every run.
    pub(super) fn new(
        (nodes, opset): (Vec<Node>, u32),
        (source, is_quantised): (Source, bool),
        constant: impl Fn(&str) -> Option<Tensor>,
    ) -> Step {
        let outputs = nodes.last().into_iter().flat_map(Node::results);
        let outputs = outputs.map(ValueInfo::untyped).collect();
        let mut graph = Graph { nodes, outputs, ..Graph::default() };
        for name in graph.captures().into_iter().map(String::from).collect_vec() {
            match constant(&name) {
                Some(tensor) => _ = graph.constants.insert(name, tensor),
                None => graph.inputs.push(ValueInfo::untyped(name)),
            }
        }
        let (is_unrounded, session) = Default::default();
        Step { model: Model { graph, opset }, source, is_quantised, is_unrounded, session }
    }

    pub(super) fn node(&self) -> &Node {
        self.model.graph.nodes.last().expect("a step has a node")
    }

    /// The operands that are not constants.
    pub(super) fn operands(&self) -> impl Iterator<Item = &str> + Clone {
        self.model.graph.inputs.iter().map(|input| input.name.as_str())
    }

    /// All operands.
    pub(super) fn uses(&self) -> impl Iterator<Item = &str> {
        self.operands().chain(self.model.graph.constants.keys().map(String::as_str))
    }

    pub(super) fn results(&self) -> impl Iterator<Item = &str> + Clone {
        self.model.graph.outputs.iter().map(|output| output.name.as_str())
    }

    /// Whether it holds subgraphs that compute in a narrow float, given its `operands`. The engine
    /// would keep `f32` between their nodes.
    fn has_narrow_body(&self, operands: &[Tensor]) -> bool {
        let is_narrow = |tensor: &Tensor| tensor.dtype().is_float() && tensor.dtype().bits() < 32;
        self.node().subgraphs().next().is_some()
            && operands.iter().chain(self.model.graph.constants.values()).any(is_narrow)
    }

    /// Whether it has such a body, and the reference would not run it.
    pub(super) fn is_unrounded(&self) -> bool {
        self.is_unrounded.load(Relaxed)
    }

    /// The results for these [operands](Self::operands). What the engine lacks goes to `runtime`.
    pub(super) fn run(
        &self,
        operands: &[Tensor],
        runtime: Option<&Runtime>,
    ) -> Result<Vec<Tensor>> {
        if self.has_narrow_body(operands) && !self.is_unrounded() {
            match tensorproof_reference::run(&self.model, operands) {
                Ok(results) => return Ok(results),
                Err(_) => self.is_unrounded.store(true, Relaxed),
            }
        }
        match (self.run_on_engine(operands), runtime) {
            (Err(error), Some(runtime)) if self.is_beyond_engine(&error) => {
                let mut case = Case { model: self.model.clone(), runs: vec![operands.into()] };
                let values = [case.values(0)];
                cut::declare(&mut case, &values, &Graph::default());
                runtime.run(&case)
            }
            (results, _) => results,
        }
    }

    fn is_beyond_engine(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Unsupported || self.node().op == Op::Unknown
    }

    fn run_on_engine(&self, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        if let Some(session) = self.session.get() {
            return session.run(operands);
        }
        // The cores are better spent on several runs at once.
        let options = Options { threads: 1, ..Options::default() };
        let session = Session::new(self.model.clone(), &options)?;
        let results = session.run(operands);
        // A new session draws the same random numbers again.
        if self.source != Source::Constants && !self.node().op.is_random() {
            _ = self.session.set(session);
        }
        results
    }
}
