//! `tensorproof merge`.

use std::path::PathBuf;

use tensorproof_conformance::report::Report;

use crate::options::ReportArgs;
use crate::print::Style;
use crate::status::Status;

/// Join the results of a campaign's shards.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tensorproof merge shard1 shard2 --expect known.txt --out all")]
pub(crate) struct Args {
    /// The --out folder of each shard, or its report.json.
    #[arg(required = true, value_name = "SHARD")]
    shards: Vec<PathBuf>,
    #[command(flatten)]
    results: ReportArgs,
}

pub(crate) fn run(args: Args, style: Style) -> anyhow::Result<Status> {
    let merge = |_| Ok(Report::merge(&args.shards, &args.results.out)?);
    args.results.publish(style, merge)
}
