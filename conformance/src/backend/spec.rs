//! Backends by name.

use std::str::FromStr;

use tensorproof_ir::{Error, Result, invalid, require};

use super::remote::{Cores, Remote};
use super::rewriter::Rewriting;
use super::{Backend, Failure, Limit, Rewriter, Runtime};

/// Which backend to start, as `--backend` spells it.
#[derive(Clone, Debug, Default, PartialEq, Eq, strum::Display)]
pub enum Spec {
    /// tensorproof's own engine, in this process.
    #[default]
    #[strum(to_string = "engine")]
    Engine,
    /// A runtime in a Python worker.
    #[strum(to_string = "{0}")]
    Python(Runtime),
    /// A command that speaks the protocol of docs/testing-a-runtime.md.
    #[strum(to_string = "exec:{0}")]
    Exec(String),
    /// The reference, on what a graph rewriter makes of each model.
    #[strum(to_string = "{0}")]
    Rewriter(Rewriter),
}

impl FromStr for Spec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Spec> {
        use Runtime::*;
        let named =
            [OnnxRuntime, OpenVino, Tract, OpenCv, Mnn, Tvm, OnnxReference].map(Spec::Python);
        require!(
            !text.starts_with("python:") || !text.ends_with(".py"),
            "name the module in '{text}' without .py"
        );
        let spec = match text.split_once(':') {
            Some(("python", name)) if !name.is_empty() => Some(Spec::Python(Module(name.into()))),
            Some(("exec", command)) => Some(Spec::Exec(command.into())),
            _ => named.into_iter().chain([Spec::Engine]).find(|spec| spec.to_string() == text),
        };
        let known = "engine, onnxruntime, openvino, tract, opencv, mnn, tvm, onnx-reference, \
            python:MODULE";
        Ok(spec.ok_or_else(|| invalid!("no backend is '{text}'; use {known} or exec:COMMAND"))?)
    }
}

impl Spec {
    /// Starts an instance of the backend, of which there may be one for each core.
    pub fn start(&self, limit: &Limit) -> Result<Box<dyn Backend>> {
        self.start_on(Cores::One, limit)
    }

    /// Starts the only instance of the backend, whose libraries may then use their usual threads.
    pub fn start_alone(&self, limit: &Limit) -> Result<Box<dyn Backend>> {
        self.start_on(Cores::All, limit)
    }

    fn start_on(&self, cores: Cores, limit: &Limit) -> Result<Box<dyn Backend>> {
        let cannot_start = |reason: &str| {
            Error::from(std::io::Error::other(format!("cannot start {self}: {reason}")))
        };
        let remote = |command| {
            Remote::start(command, cores, limit)
                .map_err(|failure: Failure| cannot_start(&failure.message))
        };
        Ok(match self {
            #[cfg(feature = "engine")]
            Spec::Engine => Box::new(super::Engine::new()),
            #[cfg(not(feature = "engine"))]
            Spec::Engine => return Err(cannot_start("the `engine` feature is off")),
            Spec::Python(runtime) => {
                let mut remote = remote(runtime.command())?;
                runtime.describe(&mut remote.description);
                Box::new(remote)
            }
            Spec::Rewriter(rewriter) => Box::new(Rewriting(remote(rewriter.command())?)),
            Spec::Exec(command) => match shlex::split(command) {
                Some(words) if !words.is_empty() => Box::new(remote(words)?),
                _ => return Err(cannot_start("the command is empty or has an unclosed quote")),
            },
        })
    }
}
