//! `tensorproof completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use crate::print::{self, Style};
use crate::status::Status;

/// Print a script that completes tensorproof's arguments in a shell.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(tensorproof completions bash)")]
pub(crate) struct Args {
    /// The shell.
    shell: Shell,
}

pub(crate) fn run(args: Args, style: Style) -> anyhow::Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "tensorproof", &mut script);
    let script = String::from_utf8(script)?;
    style.show(&serde_json::json!({ "script": script }), || print::line(&script));
    Ok(Status::Clean)
}
