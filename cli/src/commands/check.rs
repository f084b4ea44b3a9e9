//! `tensorproof check`.

use std::num::NonZero;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use tensorproof_conformance::Property;
use tensorproof_conformance::campaign::{Budget, Campaign, Scope, Shard};
use tensorproof_ir::DType;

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
    /// Use only these opsets, such as 13-21, or 17.
    #[arg(long, value_name = "A-B", value_parser = options::opsets)]
    opsets: Option<RangeInclusive<u32>>,
    /// Leave out cases that have these element types, such as f16,f64.
    #[arg(long, value_name = "TYPES", value_delimiter = ',', value_parser = options::dtype)]
    skip_types: Vec<DType>,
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
  tensorproof check --backend opencv --fail-on crash --skip-types f64 --opsets 13-21
  tensorproof check --rewriter onnxslim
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
    let mut words = vec!["check".to_string()];
    words.extend(args.one_sample.then(|| "--one-sample".into()));
    let opsets = args.opsets.iter().map(|it| format!("{}-{}", it.start(), it.end()));
    words.extend(opsets.flat_map(|range| ["--opsets".into(), range]));
    words.extend(args.skip_types.iter().flat_map(|it| ["--skip-types".into(), it.to_string()]));
    let campaign = Campaign {
        only: args.only,
        scope: Scope { opsets: args.opsets, skipped_types: args.skip_types },
        seed: args.seed,
        budget: cases.or(args.time.map(Budget::Time)).unwrap_or(usual.budget),
        bundles: !args.one_sample,
        shard: args.shard.unwrap_or(usual.shard),
        jobs: args.jobs.map_or(usual.jobs, usize::from),
        timeout: args.timeout.unwrap_or(usual.timeout),
        terms: args.backend.terms(),
        command: args.backend.command(words)?,
        ..usual
    };
    progress::handle_interrupts();
    args.results.publish(style, |known| {
        let (backend, _bar) = (args.backend.spec(), progress::bar(&campaign));
        Ok(Campaign { known, ..campaign }.run(&|limit| backend.start(limit))?)
    })
}
