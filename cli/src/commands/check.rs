//! `tensorproof check`.

use std::num::NonZero;
use std::time::Duration;

use anyhow::Result;
use tensorproof_conformance::Property;
use tensorproof_conformance::campaign::{Budget, Campaign, Shard};

use crate::options::{self, BackendArgs, ReportArgs};
use crate::print::{self, Style};
use crate::progress;
use crate::status::Status;

/// Test a runtime on generated models, and shrink each failure to a bug report.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Check only the properties that match, such as 'conv/*'. It may be repeated.
    #[arg(long, value_name = "GLOB")]
    only: Vec<String>,
    /// Name the properties instead of checking them.
    #[arg(long)]
    list: bool,
    /// What every case follows from.
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Run this many cases of each property, the same ones every time.
    #[arg(long, value_name = "N", conflicts_with = "time")]
    cases: Option<NonZero<u64>>,
    /// Finish within this time, shrinking included [default: 25].
    #[arg(long, value_name = "SECONDS", value_parser = options::seconds)]
    time: Option<Duration>,
    /// Put one sample in each model. Cases are smaller and quicker, but less is tested in all.
    #[arg(long)]
    one_sample: bool,
    /// Run part I of N. `merge` joins the results.
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Instances of the backend to run at once [default: one for each core].
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// Suspect a hang when a small case takes this long [default: 2].
    #[arg(long, value_name = "SECONDS", value_parser = options::seconds)]
    timeout: Option<Duration>,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    results: ReportArgs,
}

const EXAMPLES: &str = "\
Examples:
  tensorproof check --only 'conv/*' --cases 1000
  tensorproof check --backend onnxruntime --time 180 --expect known.txt
  tensorproof check --backend python:my_runtime.backend --shard 1/4 --out shard1
  tensorproof check --backend 'exec:./my-runtime --serve' --profile flush_subnormals=true";

pub(crate) fn run(args: Args, style: Style) -> Result<Status> {
    let properties = Property::select(&args.only)?;
    if args.list {
        let names: Vec<_> = properties.iter().map(|property| &property.name).collect();
        style.show(&names, || names.iter().for_each(print::line));
        return Ok(Status::Clean);
    }
    let usual = Campaign::default();
    let cases = args.cases.map(|count| Budget::Cases(count.get()));
    let words = ["check"].into_iter().chain(args.one_sample.then_some("--one-sample"));
    let campaign = Campaign {
        only: args.only,
        seed: args.seed,
        budget: cases.or(args.time.map(Budget::Time)).unwrap_or(usual.budget),
        bundles: !args.one_sample,
        shard: args.shard.unwrap_or(usual.shard),
        jobs: args.jobs.map_or(usual.jobs, usize::from),
        timeout: args.timeout.unwrap_or(usual.timeout),
        terms: args.backend.terms(),
        command: args.backend.command(words.map(String::from).collect())?,
        ..usual
    };
    progress::handle_interrupts();
    args.results.publish(style, |known| {
        let (backend, _bar) = (&args.backend.backend, progress::bar(&campaign));
        Ok(Campaign { known, ..campaign }.run(&|limit| backend.start(limit))?)
    })
}
