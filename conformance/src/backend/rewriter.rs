//! A graph rewriter as a backend: it rewrites each model, and the reference runs what it made.
//!
//! The rewritten model is thus held to the results that the original allows, as a runtime's own
//! optimiser is.

use std::iter::zip;
use std::str::FromStr;

use itertools::Itertools;
use tensorproof_ir::{Dim, Error, ErrorKind, Result, Tensor, ValueInfo, invalid, onnx};
use tensorproof_reference as reference;

use super::remote::Remote;
use super::{Backend, Description, Failure, Kind, Limit, Outputs, Settings, Symptom, python};
use crate::threads::catch_panic;
use crate::{Case, text};

/// The rewriters that `use_rewriter.py` knows, each with its package.
const BUILT_IN: [(&str, &str); 5] = [
    ("onnxslim", "onnxslim"),
    ("onnxsim", "onnxsim"),
    ("onnxoptimizer", "onnxoptimizer"),
    ("onnxscript", "onnxscript"),
    ("version-converter", "onnx"),
];

/// A graph rewriter in Python, as `--rewriter` spells it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rewriter {
    name: String,
    package: &'static str,
}

impl FromStr for Rewriter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Rewriter> {
        let is_function = text.strip_prefix("python:").is_some_and(|it| it.contains([':', '.']));
        let package = BUILT_IN.iter().find(|it| it.0 == text).map(|it| it.1);
        let known = BUILT_IN.iter().map(|it| it.0).format(", ");
        let unknown = || invalid!("no rewriter is '{text}'; use {known} or python:MODULE:FUNCTION");
        let package = package.or(is_function.then_some("onnx")).ok_or_else(unknown)?;
        Ok(Rewriter { name: text.into(), package })
    }
}

impl std::fmt::Display for Rewriter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.fmt(f)
    }
}

impl Rewriter {
    /// The program and arguments of a worker.
    pub(super) fn command(&self) -> Vec<String> {
        let adapter = python::with_name(include_str!("python/use_rewriter.py"), &self.name);
        python::worker(self.name.clone(), self.package, adapter)
    }
}

/// A worker whose one output is the bytes of the rewritten model.
pub(super) struct Rewriting(pub(super) Remote);

impl Rewriting {
    /// The rewritten model, with the inputs that it still takes.
    fn rewrite(
        &mut self,
        case: &Case,
        settings: &Settings,
        limit: &Limit,
    ) -> Result<Case, Failure> {
        let once = case.single_runs().next().unwrap_or(case.clone());
        let reply = self.0.run(&once, settings, limit)?.concat().pop();
        let reply =
            reply.ok_or_else(|| Failure::observed(Symptom::Protocol, "it gave no model"))?;
        let model = onnx::decode(reply.bytes().clone()).map_err(fault)?;
        let (old, new) = (&case.model.graph, &model.graph);
        let renamed = |what| Failure::observed(Symptom::RenamesValues, what);
        let names = |values: &[ValueInfo]| values.iter().map(|it| &it.name).join(", ");
        let [before, after] = [old, new].map(|graph| names(&graph.outputs));
        if before != after {
            return Err(renamed(format!("the outputs {before} have become {after}")));
        }
        let position = |input: &ValueInfo| {
            let found = old.inputs.iter().position(|it| it.name == input.name);
            found.ok_or_else(|| renamed(format!("it has a new input, {}", input.name)))
        };
        let positions: Vec<usize> = new.inputs.iter().map(position).try_collect()?;
        let feeds = |run: &Vec<Tensor>| positions.iter().map(|&at| run[at].clone()).collect();
        let runs: Vec<Vec<Tensor>> = case.runs.iter().map(feeds).collect();
        if let Some((input, feed)) = runs.iter().flat_map(|run| zip(&new.inputs, run)).find(misfits)
        {
            let message = format!("the input {} no longer takes {}", input.name, feed.ty());
            return Err(Failure::observed(Symptom::NarrowsInputs, message));
        }
        Ok(Case { runs, model })
    }
}

/// Whether a declared size is not that of the tensor.
fn misfits((input, feed): &(&ValueInfo, &Tensor)) -> bool {
    let mut sizes = zip(input.shape.iter().flatten(), feed.shape());
    sizes.any(|(dim, size)| matches!(dim, Dim::Fixed(declared) if declared != size))
}

impl Backend for Rewriting {
    fn description(&self) -> &Description {
        &self.0.description
    }

    fn run(&mut self, case: &Case, settings: &Settings, limit: &Limit) -> Result<Outputs, Failure> {
        let Case { model, runs } = self.rewrite(case, settings, limit)?;
        let run =
            || runs.iter().map(|inputs| reference::run(&model, inputs)).collect::<Result<_>>();
        let defect =
            |report| Failure::new(Kind::Skipped, format!("the reference failed: {report}"));
        catch_panic(run).map_err(defect)?.map_err(fault)
    }

    fn restart(&mut self) {
        self.0.restart();
    }

    fn show(&mut self, case: &Case, settings: &Settings, limit: &Limit) -> Option<String> {
        let rewritten = self.rewrite(case, settings, limit).ok()?;
        Some(format!("It is rewritten to:\n    {}", text::case(&rewritten).lines().join("\n    ")))
    }
}

/// What it means that the reference refuses a rewritten model.
fn fault(error: Error) -> Failure {
    match error.kind() {
        ErrorKind::Invalid => Failure::observed(
            Symptom::InvalidRewrite,
            format!("the rewritten model is invalid: {error}"),
        ),
        _ => Failure::new(Kind::Skipped, format!("the rewritten model has no verdict: {error}")),
    }
}
