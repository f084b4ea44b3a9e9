//! The command line, and its subcommands, a file each.

mod bench;
mod check;
mod compare;
mod completions;
mod convert;
mod diff;
mod export;
mod inspect;
mod merge;
mod replay;
mod report;
mod run;

use crate::print::Style;
use crate::status::Status;

/// Tells you whether a tensor runtime computes the right answer.
#[derive(clap::Parser)]
#[command(name = "tensorproof", bin_name = "tensorproof", version, after_help = EXAMPLES)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Print the result as JSON.
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

const EXAMPLES: &str = "\
Examples:
  tensorproof check                                    test the built-in engine
  tensorproof check --backend onnxruntime --time 60    look for faults in another runtime
  tensorproof diff model.onnx --backend openvino       find the node that it gets wrong
  tensorproof compare model.onnx model-f16.onnx        find where a conversion damaged it
  tensorproof run model.onnx --input inputs.npz        run a model on the engine

Exit status: 0 if all is well, 1 on a finding, 2 on bad usage, bad input, a backend that
cannot start, or a check that checked nothing, 3 if there is no finding but part of the job
was not done.";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Check(check::Args),
    Export(export::Args),
    Replay(replay::Args),
    Diff(diff::Args),
    Compare(compare::Args),
    Run(run::Args),
    Bench(bench::Args),
    Inspect(inspect::Args),
    Convert(convert::Args),
    Merge(merge::Args),
    Report(report::Args),
    Completions(completions::Args),
}

impl Command {
    pub(crate) fn run(self, style: Style) -> anyhow::Result<Status> {
        match self {
            Command::Check(args) => check::run(args, style),
            Command::Export(args) => export::run(args, style),
            Command::Replay(args) => replay::run(args, style),
            Command::Diff(args) => diff::run(args, style),
            Command::Compare(args) => compare::run(args, style),
            Command::Run(args) => run::run(args, style),
            Command::Bench(args) => bench::run(args, style),
            Command::Inspect(args) => inspect::run(args, style),
            Command::Convert(args) => convert::run(args, style),
            Command::Merge(args) => merge::run(args, style),
            Command::Report(args) => report::run(args, style),
            Command::Completions(args) => completions::run(args, style),
        }
    }
}
