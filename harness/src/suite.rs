//! Each property as a test.
//!
//! The runtime runs in a copy of the test binary, so that an abort, a segmentation fault or a hang
//! is a finding like any other.

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use itertools::Itertools;
use libtest_mimic::{Arguments, Completion, Failed};
use tensorproof_conformance::backend::{self, Description, RunModel, Spec};
use tensorproof_conformance::campaign::{Budget, Campaign};
use tensorproof_conformance::report::{Expectations, Report};
use tensorproof_conformance::{Case, Property, Target, Terms, compare};
use tensorproof_ir::{Result, invalid, onnx};

/// The argument that makes the test binary the runtime's process.
const SERVE: &str = "--serve";

/// Set, it adds each new finding to the list of known failures.
const WRITE_EXPECT: &str = "TENSORPROOF_WRITE_EXPECT";

/// Tests run at once, and may come to the same finding.
static FILES: Mutex<()> = Mutex::new(());

/// A runtime, and how to test it.
#[derive(Clone, Debug)]
pub struct Suite {
    /// What findings call it.
    pub name: String,
    /// The runtime.
    pub run: RunModel,
    /// The cases of each property.
    pub cases: u64,
    /// What every case follows from.
    pub seed: u64,
    /// What the runtime is held to.
    pub terms: Terms,
    /// The list of known failures, which need not exist.
    pub expect: PathBuf,
    /// The folder in which findings are saved.
    pub out: PathBuf,
}

impl Suite {
    /// 20 cases of each property under the default profile. Known failures are in `NAME.known.txt`,
    /// and findings go to `tensorproof-out/NAME`.
    pub fn new(name: &str, run: RunModel) -> Suite {
        let expect = format!("{name}.known.txt").into();
        let out = Path::new("tensorproof-out").join(name);
        Suite { name: name.into(), run, cases: 20, seed: 0, terms: Terms::default(), expect, out }
    }

    /// The whole of `main`, for a test target with `harness = false`. It takes libtest's arguments.
    pub fn main(self) -> ExitCode {
        if env::args_os().nth(1).is_some_and(|argument| argument == SERVE) {
            return backend::serve(&self.name, self.run).map_or(ExitCode::FAILURE, |()| 0.into());
        }
        let (suite, arguments) = (Arc::new(self), Arguments::from_args());
        let properties = Property::all().iter().filter(|it| it.applies_to(&target()));
        let tests = properties.map(|property| {
            let suite = suite.clone();
            libtest_mimic::Trial::ignorable_test(&property.name, move || suite.test(property))
        });
        let conclusion = libtest_mimic::run(&arguments, tests.collect());
        let has_only_ignored = conclusion.num_passed + conclusion.num_failed == 0;
        if has_only_ignored && conclusion.num_ignored > 0 && conclusion.num_filtered_out == 0 {
            eprintln!("error: nothing was checked, since {} ran no model", suite.name);
            return ExitCode::FAILURE;
        }
        conclusion.exit_code()
    }

    /// Runs `case` in this process, and says whether it was judged: the runtime may refuse it, and
    /// the reference may be unable to decide it. It is an error if a result is not allowed.
    pub fn check(&self, case: &Case) -> Result<bool> {
        let profile = self.terms.amend(Description::new("", "", target()).profile)?;
        let model = onnx::encode(&case.model);
        let outputs = case.runs.iter().map(|inputs| (self.run)(&model, inputs)).try_collect();
        let outputs: Vec<_> = match outputs {
            Ok(outputs) => outputs,
            Err(refusal) if self.terms.strict => return Err(invalid!("refused: {refusal}").into()),
            Err(_) => return Ok(false),
        };
        let Ok(allowed) = case.allowed(&profile) else { return Ok(false) };
        compare(&case.model.graph, &allowed, &outputs).map_err(|wrong| invalid!("{wrong}"))?;
        Ok(true)
    }

    fn test(&self, property: &Property) -> Result<Completion, Failed> {
        let report = self.report(property)?;
        for name in &report.now_passing {
            eprintln!("now passes: {name} is listed in {}", self.expect.display());
        }
        let findings = report.new_findings().map(|finding| {
            let (name, folder) = (&finding.name, finding.folder(&self.out));
            format!("── {name} ──\n{finding}\nSaved in {}\n", folder.display())
        });
        let unchecked = report.left_unchecked().map(|part| format!("not checked: {part}"));
        let problems = findings.chain(unchecked).join("\n");
        match report.why_inconclusive() {
            _ if !problems.is_empty() => Err(problems.into()),
            Some(cause) => Ok(Completion::ignored_with(cause.split_whitespace().join(" "))),
            None => Ok(Completion::Completed),
        }
    }

    /// Runs the cases of `property`, saves the findings and marks those that are known.
    fn report(&self, property: &Property) -> Result<Report> {
        let binary = env::current_exe()?;
        let child = shlex::try_join([&binary.to_string_lossy(), SERVE]);
        let child = Spec::Exec(child.map_err(|error| invalid!("{error}"))?);
        let campaign = Campaign {
            only: vec![property.name.clone()],
            seed: self.seed,
            budget: Budget::Cases(self.cases),
            jobs: 1,
            terms: self.terms.clone(),
            known: self.with_list(|list| list.cases(&self.out))?,
            ..Campaign::default()
        };
        let mut report = campaign.run(&|limit| child.start(limit))?;
        for finding in &mut report.findings {
            finding.command = format!("cargo test -- --exact {}", property.name);
        }
        self.with_list(|list| {
            list.apply(&mut report);
            report.save_findings(&self.out)?;
            if env::var_os(WRITE_EXPECT).is_some() && report.new_findings().next().is_some() {
                list.extend(&report, &self.out)?;
                Expectations::read(&self.expect)?.apply(&mut report);
            }
            Ok(())
        })?;
        Ok(report)
    }

    /// Does `work` on the list of known failures as it now stands, while no other test writes.
    fn with_list<T>(&self, work: impl FnOnce(Expectations) -> Result<T>) -> Result<T> {
        let _files = FILES.lock().unwrap_or_else(PoisonError::into_inner);
        work(Expectations::read_or_empty(&self.expect)?)
    }
}

fn target() -> Target {
    Target::standard(u32::MAX)
}
