//! `tensorproof check`.

use std::num::NonZero;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use tensorproof_conformance::Property;
use tensorproof_conformance::campaign::{Budget, Campaign, Shard};

use crate::Status;
use crate::options::{self, BackendArgs, ReportArgs};
use crate::print::{self, Rows};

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

pub(crate) fn run(args: Args, json: bool) -> Result<Status> {
    let properties = Property::select(&args.only)?;
    if args.list {
        let names: Vec<_> = properties.iter().map(|property| &property.name).collect();
        if json {
            print::json(&names)
        } else {
            names.iter().for_each(print::line)
        }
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
    options::handle_interrupts();
    args.results.publish(json, Rows::Properties, || {
        let (backend, _bar) = (&args.backend.backend, progress_bar(&campaign));
        let report = campaign.run(&|limit| backend.start(limit))?;
        report.save_findings(&args.results.out, backend)?;
        Ok(report)
    })
}

/// A bar on standard error, if that is a terminal, until it is dropped.
fn progress_bar(campaign: &Campaign) -> ProgressBar {
    const WIDTH: usize = 30;
    let (progress, budget) = (campaign.progress.clone(), campaign.budget);
    let draw = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let [cases, total, findings] =
            [&progress.cases, &progress.total, &progress.findings].map(|count| count.load(Relaxed));
        let share = match budget {
            Budget::Cases(_) => cases as f64 / total.max(1) as f64,
            Budget::Time(time) => state.elapsed().div_duration_f64(time),
        };
        let bar = "█".repeat((share.min(1.0) * WIDTH as f64) as usize);
        let _ = write!(out, "{bar:░<WIDTH$} {cases} cases, {findings} findings");
    };
    let style = ProgressStyle::with_template("{elapsed:>3} {campaign}").expect("it is well formed");
    let bar = ProgressBar::no_length().with_style(style.with_key("campaign", draw));
    bar.enable_steady_tick(Duration::from_millis(100));
    bar.with_finish(ProgressFinish::AndClear)
}
