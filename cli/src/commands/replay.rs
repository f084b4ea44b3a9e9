//! `tensorproof replay`.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressIterator};
use serde::Serialize;
use tensorproof_conformance::backend::Limit;
use tensorproof_conformance::replay::{self, Outcome, Replay};

use crate::options::BackendArgs;
use crate::print::{self, Style};
use crate::progress;
use crate::status::Status;

/// Run stored tests: JSON vectors, and ONNX test folders from anywhere.
///
/// A test that needs something the backend lacks is counted, but is not a failure. If every test
/// does, nothing was checked, and the exit status is 2.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tensorproof replay vectors tests --backend onnxruntime")]
pub(crate) struct Args {
    /// Vector files, test folders, or folders to search for both.
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Say why each unsupported test was not run.
    #[arg(long, short)]
    verbose: bool,
    #[command(flatten)]
    backend: BackendArgs,
}

#[derive(Default, Serialize)]
struct Summary {
    passed: usize,
    failed: usize,
    unsupported: usize,
    skipped: usize,
    unreadable: usize,
    tests: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    path: String,
    #[serde(flatten)]
    outcome: Outcome,
}

impl Summary {
    fn add(&mut self, entry: Entry) {
        *match entry.outcome {
            Outcome::Passed => &mut self.passed,
            Outcome::Failed(_) => &mut self.failed,
            Outcome::Unsupported(_) => &mut self.unsupported,
            Outcome::Skipped(_) => &mut self.skipped,
            Outcome::Unreadable(_) => &mut self.unreadable,
        } += 1;
        self.tests.push(entry);
    }

    fn print(&self, verbose: bool) {
        let Summary { passed, failed, unsupported, skipped, unreadable, tests } = self;
        for Entry { path, outcome } in tests {
            match outcome {
                Outcome::Failed(reason) => print::line(format_args!("FAILED {path}: {reason}")),
                Outcome::Unsupported(reason) if verbose || *passed == 0 => {
                    print::line(format_args!("unsupported {path}: {reason}"));
                }
                Outcome::Unreadable(reason) => print::error(reason),
                _ => {}
            }
        }
        if let Some(Outcome::Skipped(reason)) =
            tests.iter().map(|it| &it.outcome).find(|it| matches!(it, Outcome::Skipped(_)))
        {
            print::line(format_args!("not checked: {skipped} tests were not run: {reason}"));
        }
        let unreadable =
            if *unreadable > 0 { format!(", {unreadable} unreadable") } else { String::new() };
        print::line(format_args!(
            "{passed} passed, {failed} failed, {unsupported} unsupported{unreadable}"
        ));
    }
}

pub(crate) fn run(args: Args, style: Style) -> Result<Status> {
    let found: Vec<_> =
        args.paths.iter().map(|path| replay::discover(path)).collect::<Result<_, _>>()?;
    let (tests, terms) = (found.concat(), args.backend.terms());
    progress::handle_interrupts();
    let limit = Limit::default();
    let judge = terms.judge(args.backend.spec().start(&limit)?, limit)?;
    let mut replay = Replay { judge, settings: terms.settings };
    let mut summary = Summary::default();
    for path in tests.iter().progress_with(ProgressBar::new(tests.len() as u64)) {
        summary.add(Entry { path: path.display().to_string(), outcome: replay.path(path) });
    }
    style.show(&summary, || summary.print(args.verbose));
    Ok(match summary {
        Summary { unreadable: 1.., .. } => Status::Trouble,
        Summary { failed: 1.., .. } => Status::Findings,
        Summary { skipped: 1.., .. } => Status::Incomplete,
        Summary { passed: 0, .. } => {
            print::error("nothing was checked: every test is unsupported");
            Status::Trouble
        }
        _ => Status::Clean,
    })
}
