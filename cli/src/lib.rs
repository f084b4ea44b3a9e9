//! The `tensorproof` command, as a function. It parses arguments and prints; the work is done by
//! `tensorproof-conformance` and `tensorproof-engine`.

mod commands;
mod options;
mod print;
mod progress;
mod status;

use std::ffi::OsString;
use std::io;

use clap::Parser;
use serde_json::json;
use tensorproof_conformance::backend;

use self::commands::Cli;
use self::print::Style;
use self::status::Status;

/// Runs the command line `args`, whose first item is the program's name, and gives its exit status.
pub fn main(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let status = match Cli::try_parse_from(args) {
        Ok(cli) => run(cli),
        Err(usage) => {
            print::note_outcome(usage.print());
            if usage.use_stderr() { Status::Trouble } else { Status::Clean }
        }
    };
    match print::finish() {
        Ok(()) => status as u8,
        Err(error) => {
            // A reader that has seen enough, such as `head`, needs no telling.
            if error.kind() != io::ErrorKind::BrokenPipe {
                print::error(format_args!("standard output: {error}"));
            }
            (if status == Status::Findings { status } else { Status::Trouble }) as u8
        }
    }
}

fn run(Cli { command, json }: Cli) -> Status {
    let style = if json { Style::Json } else { Style::Text };
    command.run(style).unwrap_or_else(|error| {
        let cause = if backend::is_interrupted() { "interrupted: " } else { "" };
        let message = format!("{cause}{error:#}");
        style.show(&json!({ "error": message }), || ());
        print::error(message);
        if backend::is_interrupted() { Status::Incomplete } else { Status::Trouble }
    })
}
