//! The `tensorproof` command, as a function. It parses arguments and prints; the work is done by
//! `tensorproof-conformance` and `tensorproof-engine`.

mod commands;
mod options;
mod print;

use std::ffi::OsString;

use clap::Parser;

/// Tells you whether a tensor runtime computes the right answer.
#[derive(Parser)]
#[command(name = "tensorproof", bin_name = "tensorproof", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    /// Print the result as JSON.
    #[arg(long, global = true)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  tensorproof check                                    test the built-in engine
  tensorproof check --backend onnxruntime --time 60    look for faults in another runtime
  tensorproof diff model.onnx --backend openvino       find the node that it gets wrong
  tensorproof run model.onnx --input inputs.npz        run a model on the engine

Exit status: 0 if all is well, 1 on a finding, 2 on bad usage, bad input or a backend that cannot start.";

/// How a command that ran to its end turned out.
#[derive(Clone, Copy)]
enum Status {
    Clean = 0,
    Findings = 1,
    Trouble = TROUBLE as isize,
}

/// The exit status for bad usage, bad input or a backend that cannot start.
const TROUBLE: u8 = 2;

/// Runs the command line `args`, whose first item is the program's name, and gives its exit status.
pub fn main(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let Cli { command, json } = match Cli::try_parse_from(args) {
        Ok(cli) => cli,
        Err(usage) => {
            let _ = usage.print();
            return if usage.use_stderr() { TROUBLE } else { Status::Clean as u8 };
        }
    };
    match command.run(json) {
        Ok(status) => status as u8,
        Err(error) => {
            if json {
                print::json(&serde_json::json!({ "error": format!("{error:#}") }));
            }
            eprintln!("error: {error:#}");
            TROUBLE
        }
    }
}
