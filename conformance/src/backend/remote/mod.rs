//! A backend in a child process, which is started again whenever it dies.

mod child;
mod group;
mod protocol;
mod serve;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use tensorproof_ir::limits::OPSETS;
use tensorproof_ir::{Model, onnx};

use self::child::Child;
pub(super) use self::group::ProcessGroup;
use self::protocol::Greeting;
pub use self::serve::{RunModel, serve};
use super::{Backend, Description, Failure, Kind, Limit, Outputs, Settings, Symptom};
use crate::{Case, Target};

/// Importing a runtime takes far longer than running a case.
const STARTUP: Duration = Duration::from_secs(60);

/// The bytes of weights past which a model goes as files, to a child that takes them.
const LARGE_MODEL: usize = 1 << 27;

/// What protobuf can hold in one message.
const LARGEST_MESSAGE: usize = i32::MAX as usize;

/// The largest request that is kept to warm a new child up.
const LARGEST_WARM_UP: usize = 1 << 16;

/// The cores that a child may use.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cores {
    /// There is a child for each.
    One,
    All,
}

pub(super) struct Remote {
    pub(super) description: Description,
    /// The program, then its arguments.
    command: Vec<String>,
    cores: Cores,
    takes_files: bool,
    /// `None` from a failure until the next case.
    child: Option<Child>,
    /// The first request that was answered, so that no case pays for lazy imports after a restart.
    warm_up: Option<Vec<u8>>,
}

impl Remote {
    pub(super) fn start(
        command: Vec<String>,
        cores: Cores,
        limit: &Limit,
    ) -> Result<Remote, Failure> {
        let (child, greeting) = greet(&command, cores, limit)?;
        let Greeting { name, version, knobs, passes, profile, contrib_ops, .. } = greeting;
        let Greeting { files: takes_files, declares_one_pass_variance, .. } = greeting;
        let target = Target { contrib_ops, ..Target::standard(*OPSETS.end()) };
        let plain = Description::new(name, version, target);
        let description =
            Description { knobs, profile, declares_one_pass_variance, ..plain }.with_passes(passes);
        Ok(Remote { description, command, cores, takes_files, child: Some(child), warm_up: None })
    }

    fn respawn(&self, limit: &Limit) -> Result<Child, Failure> {
        let (mut child, _) = greet(&self.command, self.cores, limit)?;
        if let Some(request) = &self.warm_up {
            child.ask(request.clone(), &Limit { timeout: STARTUP, ..*limit })?;
        }
        Ok(child)
    }

    /// Writes a large `model` and its weights to a folder, which lasts as long as its handle.
    fn write_files(&self, model: &Model) -> Result<Option<(TempDir, PathBuf)>, Failure> {
        let bytes: usize = model.graph.constants.values().map(|it| it.bytes().len()).sum();
        if bytes > LARGEST_MESSAGE && !self.takes_files {
            let message = "the model is too large for one message, and it does not take files";
            return Err(Failure::observed(Symptom::Unsent, message));
        }
        let write = || -> tensorproof_ir::Result<_> {
            let folder = tempfile::tempdir()?;
            let path = folder.path().join("model.onnx");
            onnx::write_external(&path, model).map(|()| (folder, path))
        };
        let files = (bytes > LARGE_MODEL && self.takes_files).then(write).transpose();
        files.map_err(|error| Failure::observed(Symptom::Unsent, error.to_string()))
    }
}

impl Backend for Remote {
    fn description(&self) -> &Description {
        &self.description
    }

    fn run(&mut self, case: &Case, settings: &Settings, limit: &Limit) -> Result<Outputs, Failure> {
        let not_back = |failure: Failure| match failure.symptom {
            Symptom::Expired => failure,
            _ => Failure::observed(Symptom::Down, format!("it did not start again: {failure}")),
        };
        let files = self.write_files(&case.model)?;
        let request = protocol::request(case, settings, files.as_ref().map(|it| it.1.as_path()));
        let may_warm_up = self.warm_up.is_none() && files.is_none();
        let warm_up = (may_warm_up && request.len() <= LARGEST_WARM_UP).then(|| request.clone());
        let mut child = match self.child.take() {
            Some(child) => child,
            None => self.respawn(limit).map_err(not_back)?,
        };
        // A child that fails to answer, or crashes as it does, is dropped and so killed.
        let outputs = child.ask(request, limit)?.into_outputs();
        if !outputs.as_ref().is_err_and(|failure| failure.kind == Kind::Crashed) {
            self.child = Some(child);
        }
        if outputs.is_ok() && warm_up.is_some() {
            self.warm_up = warm_up;
        }
        outputs
    }

    fn restart(&mut self) {
        self.child = None;
    }
}

fn greet(command: &[String], cores: Cores, limit: &Limit) -> Result<(Child, Greeting), Failure> {
    let mut process = Command::new(&command[0]);
    process.args(&command[1..]).env("ORT_DISABLE_TELEMETRY", "1");
    if cores == Cores::One {
        for threads in ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"] {
            process.env(threads, std::env::var_os(threads).unwrap_or("1".into()));
        }
    }
    let unrunnable = |error| Failure::observed(Symptom::Death, format!("{}: {error}", command[0]));
    let mut child = Child::spawn(process).map_err(unrunnable)?;
    let greeting =
        child.listen(&Limit { timeout: limit.timeout.max(STARTUP), ..*limit })?.into_greeting()?;
    Ok((child, greeting))
}
