//! A backend in a child process, which is started again whenever it dies.

mod child;
mod group;
mod protocol;

use std::process::Command;
use std::time::Duration;

use tensorproof_ir::limits::OPSETS;

use self::child::Child;
pub(super) use self::group::ProcessGroup;
use self::protocol::Greeting;
use super::{Backend, Description, Failure, Kind, Limit, Outputs, Settings, Symptom};
use crate::{Case, Target};

/// Importing a runtime takes far longer than running a case.
const STARTUP: Duration = Duration::from_secs(60);

pub(super) struct Remote {
    pub(super) description: Description,
    /// The program, then its arguments.
    command: Vec<String>,
    /// `None` from a failure until the next case.
    child: Option<Child>,
    /// The first request that was answered, so that no case pays for lazy imports after a restart.
    warm_up: Option<Vec<u8>>,
}

impl Remote {
    pub(super) fn start(command: Vec<String>, limit: &Limit) -> Result<Remote, Failure> {
        let (child, Greeting { name, version, knobs, profile }) = greet(&command, limit)?;
        let target = Target::standard(*OPSETS.end());
        let description = Description { knobs, profile, ..Description::new(name, version, target) };
        Ok(Remote { description, command, child: Some(child), warm_up: None })
    }

    fn respawn(&self, limit: &Limit) -> Result<Child, Failure> {
        let (mut child, _) = greet(&self.command, limit)?;
        if let Some(request) = &self.warm_up {
            child.ask(request.clone(), &Limit { timeout: STARTUP, ..*limit })?;
        }
        Ok(child)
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
        let mut child = match self.child.take() {
            Some(child) => child,
            None => self.respawn(limit).map_err(not_back)?,
        };
        // A child that fails to answer, or crashes as it does, is dropped and so killed.
        let outputs = child.ask(protocol::request(case, settings), limit)?.into_outputs();
        if !outputs.as_ref().is_err_and(|failure| failure.kind == Kind::Crashed) {
            self.child = Some(child);
        }
        if outputs.is_ok() {
            self.warm_up.get_or_insert_with(|| protocol::request(case, settings));
        }
        outputs
    }

    fn restart(&mut self) {
        self.child = None;
    }
}

fn greet(command: &[String], limit: &Limit) -> Result<(Child, Greeting), Failure> {
    let mut process = Command::new(&command[0]);
    process.args(&command[1..]).env("ORT_DISABLE_TELEMETRY", "1");
    // There is a child for each core already.
    for threads in ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"] {
        process.env(threads, std::env::var_os(threads).unwrap_or("1".into()));
    }
    let unrunnable = |error| Failure::observed(Symptom::Death, format!("{}: {error}", command[0]));
    let mut child = Child::spawn(process).map_err(unrunnable)?;
    let greeting =
        child.listen(&Limit { timeout: limit.timeout.max(STARTUP), ..*limit })?.into_greeting()?;
    Ok((child, greeting))
}
