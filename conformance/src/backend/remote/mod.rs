//! A backend in a child process, which is started again whenever it dies.

mod child;
mod protocol;

use std::process::Command;
use std::time::Duration;

use itertools::Itertools;
use tensorproof_ir::limits::OPSETS;
use tensorproof_ir::{DType, GraphBuilder, Op, Tensor};

use self::child::Child;
use self::protocol::Greeting;
use super::{Backend, Description, Failure, Kind, Limit, Outputs, Settings};
use crate::{Case, Target};

/// Importing a runtime takes far longer than running a case.
const STARTUP: Duration = Duration::from_secs(60);

pub(super) struct Remote {
    pub(super) description: Description,
    /// The program, then its arguments.
    command: Vec<String>,
    /// `None` from a failure until the next case.
    child: Option<Child>,
    /// A request that the backend is known to take, so that no case pays for lazy imports.
    warm_up: Option<Vec<u8>>,
}

impl Remote {
    /// Starts `command`, and finds out which opsets it takes.
    pub(super) fn start(command: Vec<String>, limit: &Limit) -> Result<Remote, Failure> {
        let (child, Greeting { name, version, knobs, profile }) = greet(&command, limit)?;
        let target = Target::standard(*OPSETS.end());
        let description = Description { knobs, profile, ..Description::new(name, version, target) };
        let mut remote = Remote { description, command, child: Some(child), warm_up: None };
        // The first model may load much of the runtime, but a hang must not use up the campaign.
        let limit = Limit { timeout: (limit.left() / 5).min(STARTUP / 3), ..*limit };
        for op in [Op::Add, Op::MatMul] {
            // A backend that dies or hangs on so little is left for the campaign to report.
            let takes = |&opset: &u32| {
                remote.child.is_some()
                    && remote.run(&probe(op, opset), &Settings::new(), &limit).is_ok()
            };
            if let Some((oldest, newest)) = OPSETS.filter(takes).minmax().into_option() {
                remote.description.target.opsets = oldest..=newest;
                remote.warm_up = Some(protocol::request(&probe(op, newest), &Settings::new()));
                break;
            }
        }
        Ok(remote)
    }

    fn restart(&self, limit: &Limit) -> Result<Child, Failure> {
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
        let not_back = |failure| Failure::new(Kind::Skipped, format!("no restart: {failure}"));
        let mut child = match self.child.take() {
            Some(child) => child,
            None => self.restart(limit).map_err(not_back)?,
        };
        // A child that fails to answer, or crashes as it does, is dropped and so killed.
        let outputs = child.ask(protocol::request(case, settings), limit)?.into_outputs();
        if !outputs.as_ref().is_err_and(|failure| failure.kind == Kind::Crashed) {
            self.child = Some(child);
        }
        outputs
    }
}

fn greet(command: &[String], limit: &Limit) -> Result<(Child, Greeting), Failure> {
    let mut process = Command::new(&command[0]);
    process.args(&command[1..]).env("ORT_DISABLE_TELEMETRY", "1");
    // There is a child for each core already.
    for threads in ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"] {
        process.env(threads, std::env::var_os(threads).unwrap_or("1".into()));
    }
    let unrunnable = |error| Failure::new(Kind::Crashed, format!("{}: {error}", command[0]));
    let mut child = Child::spawn(process).map_err(unrunnable)?;
    let greeting =
        child.listen(&Limit { timeout: limit.timeout.max(STARTUP), ..*limit })?.into_greeting()?;
    Ok((child, greeting))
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
