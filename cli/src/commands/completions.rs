//! `tensorproof completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, Status, print};

/// Print a script that completes tensorproof's arguments in a shell.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(tensorproof completions bash)")]
pub(crate) struct Args {
    /// The shell.
    shell: Shell,
}

pub(crate) fn run(args: Args, json: bool) -> anyhow::Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "tensorproof", &mut script);
    let script = String::from_utf8(script)?;
    if json {
        print::json(&serde_json::json!({ "script": script }))
    } else {
        print::line(script)
    }
    Ok(Status::Clean)
}
