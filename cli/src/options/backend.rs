//! The runtime under test.

use anyhow::Result;
use tensorproof_conformance::Terms;
use tensorproof_conformance::backend::{Rewriter, Spec};

use super::values::{assignment, assignments, profile_change};

/// A backend, and what it is held to.
#[derive(clap::Args)]
#[command(next_help_heading = "Backend")]
pub(crate) struct BackendArgs {
    /// engine, onnxruntime, openvino, tract, opencv, mnn, tvm, onnx-reference, python:MODULE or
    /// exec:COMMAND.
    #[arg(long, value_name = "B", default_value_t)]
    backend: Spec,
    /// Test a graph rewriter in place of a runtime: onnxslim, onnxsim, onnxoptimizer, onnxscript,
    /// version-converter or python:MODULE:FUNCTION.
    #[arg(long, value_name = "R", conflicts_with = "backend")]
    rewriter: Option<Rewriter>,
    /// Fix one of the backend's settings, such as optimisation=off.
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment::<String>)]
    set: Vec<(String, String)>,
    /// Change what the arithmetic may do, such as flush_subnormals=true, tf32 or h100.
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = profile_change)]
    profile: Vec<(String, String)>,
    /// Count every refusal of a valid model as a finding, unless it says "unsupported".
    #[arg(long)]
    strict: bool,
}

impl BackendArgs {
    pub(crate) fn spec(&self) -> Spec {
        self.rewriter.clone().map_or(self.backend.clone(), Spec::Rewriter)
    }

    pub(crate) fn terms(&self) -> Terms {
        let settings = self.set.iter().cloned().collect();
        Terms { settings, profile: self.profile.clone(), strict: self.strict }
    }

    /// A shell command that starts with `words` and repeats these arguments.
    pub(crate) fn command(&self, mut words: Vec<String>) -> Result<String> {
        if self.backend != Spec::default() {
            words.extend(["--backend".into(), self.backend.to_string()]);
        }
        words.extend(self.rewriter.iter().flat_map(|it| ["--rewriter".into(), it.to_string()]));
        words.extend(assignments("--set", &self.set));
        words.extend(assignments("--profile", &self.profile));
        words.extend(self.strict.then(|| "--strict".into()));
        Ok(format!("tensorproof {}", shlex::try_join(words.iter().map(String::as_str))?))
    }
}
