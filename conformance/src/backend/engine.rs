//! tensorproof's own engine as a backend, with each of its options as a knob.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use tensorproof_engine::{Isa, Options, Pass, Session};
use tensorproof_ir::{Error, ErrorKind};
use tensorproof_reference::Profile;

use super::{Backend, Description, Failure, Kind, Knob, Limit, Outputs, Settings, Symptom};
use crate::threads::catch_panic;
use crate::{Case, Target};

pub(crate) struct Engine {
    description: Description,
    runner: Runner,
}

/// A thread that runs cases, so that one which hangs can be left behind.
struct Runner {
    jobs: Sender<(Case, Options)>,
    results: Receiver<Result<Outputs, Failure>>,
}

impl Engine {
    pub(crate) fn new() -> Engine {
        let Options { isa, task_size, passes, .. } = Options::default();
        let switch = |name: String, varied| Knob::new(name, ["off", "on"], "on", varied);
        // A pass that users must ask for is on in a third of the cases.
        let pass = |&pass: &Pass| match passes.contains(pass) {
            true => switch(pass.to_string(), 6),
            false => Knob::new(pass, ["off", "on"], "off", 66),
        };
        let mut knobs = vec![
            switch(Knob::OPTIMISATION.into(), 10),
            Knob::new("isa", Isa::available(), isa, 60),
            Knob::threads(&[1, 2, 3], 6),
            Knob::new("task-size", [task_size, 2048, 256, 16, 1], task_size, 55),
        ];
        knobs.extend(Pass::ALL.iter().map(pass));
        let plain = Description::new("engine", env!("CARGO_PKG_VERSION"), Target::default());
        // It promises more than ONNX asks.
        let profile = Profile {
            wide_accumulator: true,
            one_pass_variance: false,
            propagates_nan: true,
            wraps_integers: true,
            rounds_bf16: true,
            clamps_padding: true,
            strict_functions: true,
            function_ulps: 4.0,
            ..plain.profile
        };
        let description = Description { profile, knobs, strict: true, ..plain };
        Engine { description, runner: Runner::start() }
    }
}

impl Backend for Engine {
    fn description(&self) -> &Description {
        &self.description
    }

    fn run(&mut self, case: &Case, settings: &Settings, limit: &Limit) -> Result<Outputs, Failure> {
        let _ = self.runner.jobs.send((case.clone(), options(settings)));
        let answer = limit.receive(&self.runner.results);
        answer.inspect_err(|_| self.runner = Runner::start())?.expect("the runner catches panics")
    }

    fn widen(&self, profile: Profile, settings: &Settings) -> Profile {
        let fast_convolution = profile.fast_convolution || options(settings).uses(Pass::Winograd);
        Profile { fast_convolution, ..profile }
    }
}

impl Runner {
    fn start() -> Runner {
        let (jobs, inbox) = channel::<(Case, Options)>();
        let (outbox, results) = channel();
        thread::spawn(move || {
            for (case, options) in inbox {
                let result = match catch_panic(|| run(case, &options)) {
                    Ok(outputs) => outputs.map_err(refusal),
                    Err(report) => Err(Failure::observed(Symptom::Panic, report)),
                };
                let _ = outbox.send(result);
            }
        });
        Runner { jobs, results }
    }
}

fn run(case: Case, options: &Options) -> Result<Outputs, Error> {
    let session = Session::new(case.model, options)?;
    case.runs.iter().map(|inputs| session.run(inputs)).collect()
}

fn refusal(error: Error) -> Failure {
    let lacking = matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::TooLarge);
    Failure::new(if lacking { Kind::Unsupported } else { Kind::Refused }, error.to_string())
}

fn options(settings: &Settings) -> Options {
    fn get<T: std::str::FromStr>(settings: &Settings, name: &str) -> Option<T> {
        settings.get(name)?.parse().ok()
    }
    let usual = Options::default();
    let is_on = |name: &str, default| settings.get(name).map_or(default, |value| value == "on");
    let enabled = |&pass: &Pass| {
        is_on(Knob::OPTIMISATION, true) && is_on(&pass.to_string(), usual.uses(pass))
    };
    Options {
        threads: get(settings, Knob::THREADS).unwrap_or(1),
        isa: get(settings, "isa").unwrap_or(usual.isa),
        task_size: get(settings, "task-size").unwrap_or(usual.task_size),
        passes: Pass::ALL.iter().copied().filter(enabled).collect(),
    }
}

#[test]
fn the_knobs_that_laws_turn_off_exist() {
    let Engine { description, .. } = Engine::new();
    for name in Knob::FOLDING.iter().chain(&Knob::FUSION) {
        assert!(description.knob(name).is_some_and(|knob| knob.takes("off")), "{name}");
    }
}
