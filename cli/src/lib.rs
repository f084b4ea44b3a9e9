//! The `tensorproof` command, as a function. It parses arguments and prints; the work is done by
//! `tensorproof-conformance` and `tensorproof-engine`.

mod commands;
mod options;
mod print;
mod progress;
mod status;

use std::ffi::OsString;

use clap::Parser;
use serde_json::json;

use self::commands::Cli;
use self::print::Style;
use self::status::Status;

/// Runs the command line `args`, whose first item is the program's name, and gives its exit status.
pub fn main(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let status = match Cli::try_parse_from(args) {
        Ok(cli) => run(cli),
        Err(usage) => {
            let _ = usage.print();
            if usage.use_stderr() { Status::Trouble } else { Status::Clean }
        }
    };
    status as u8
}

fn run(Cli { command, json }: Cli) -> Status {
    let style = if json { Style::Json } else { Style::Text };
    command.run(style).unwrap_or_else(|error| {
        let message = format!("{error:#}");
        style.show(&json!({ "error": message }), || ());
        print::error(message);
        Status::Trouble
    })
}
