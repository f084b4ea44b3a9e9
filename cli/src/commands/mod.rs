//! The subcommands, a file each.

mod bench;
mod check;
mod completions;
mod convert;
mod diff;
mod export;
mod inspect;
mod merge;
mod replay;
mod report;
mod run;

use crate::Status;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Check(check::Args),
    Export(export::Args),
    Replay(replay::Args),
    Diff(diff::Args),
    Run(run::Args),
    Bench(bench::Args),
    Inspect(inspect::Args),
    Convert(convert::Args),
    Merge(merge::Args),
    Report(report::Args),
    Completions(completions::Args),
}

impl Command {
    pub(crate) fn run(self, json: bool) -> anyhow::Result<Status> {
        match self {
            Command::Check(args) => check::run(args, json),
            Command::Export(args) => export::run(args, json),
            Command::Replay(args) => replay::run(args, json),
            Command::Diff(args) => diff::run(args, json),
            Command::Run(args) => run::run(args, json),
            Command::Bench(args) => bench::run(args, json),
            Command::Inspect(args) => inspect::run(args, json),
            Command::Convert(args) => convert::run(args, json),
            Command::Merge(args) => merge::run(args, json),
            Command::Report(args) => report::run(args, json),
            Command::Completions(args) => completions::run(args, json),
        }
    }
}
