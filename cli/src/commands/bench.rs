//! `tensorproof bench`.

use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use tensorproof_engine::Session;
use tensorproof_ir::Tensor;

use crate::options::{self, SessionArgs};
use crate::print::{self, Style};
use crate::status::Status;

/// Time a model on the engine, and list its slowest steps.
///
/// With --json every step is listed, in the order of the plan.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tensorproof bench bert.onnx --dim sequence=128 --threads 2")]
pub(crate) struct Args {
    #[command(flatten)]
    session: SessionArgs,
    /// How long to measure for.
    #[arg(long, value_name = "SECONDS", value_parser = options::seconds, default_value = "2")]
    time: Duration,
}

#[derive(Serialize)]
struct Timings {
    /// From opening the file to the first result.
    first_result_ms: f64,
    runs: usize,
    median_ms: f64,
    fastest_ms: f64,
    steps: Vec<Step>,
}

#[derive(Serialize)]
struct Step {
    name: String,
    /// The fastest of several runs.
    ms: f64,
}

pub(crate) fn run(args: Args, style: Style) -> Result<Status> {
    let (session, opening) = timed(|| args.session.open())?;
    let (session, inputs) = args.session.feed(session)?;
    let run = || timed(|| Ok(session.run(&inputs)?)).map(|(_, ms)| ms);
    let first_result_ms = opening + run()?;
    let mut times = repeat(args.time * 3 / 4, run)?;
    times.sort_by(f64::total_cmp);
    let timings = Timings {
        first_result_ms,
        runs: times.len(),
        median_ms: times[times.len() / 2],
        fastest_ms: times[0],
        steps: profile(&session, &inputs, args.time / 4)?,
    };
    style.show(&timings, || show(&timings));
    Ok(Status::Clean)
}

fn profile(session: &Session, inputs: &[Tensor], time: Duration) -> Result<Vec<Step>> {
    let steps = session.profile(inputs)?.into_iter();
    let mut steps: Vec<_> = steps.map(|step| Step { name: step.name, ms: ms(step.time) }).collect();
    repeat(time, || {
        for (step, again) in steps.iter_mut().zip(session.profile(inputs)?) {
            step.ms = step.ms.min(ms(again.time));
        }
        Ok(())
    })?;
    Ok(steps)
}

/// Lists the slowest steps, since a real model has hundreds.
fn show(Timings { first_result_ms, runs, median_ms, fastest_ms, steps }: &Timings) {
    const LISTED: usize = 20;
    let total = steps.iter().map(|step| step.ms).sum::<f64>().max(f64::MIN_POSITIVE);
    let mut slowest = steps.iter().sorted_by(|a, b| b.ms.total_cmp(&a.ms));
    let mut rows =
        slowest.by_ref().take(LISTED).map(|step| (step.name.clone(), step.ms)).collect_vec();
    if slowest.len() > 0 {
        rows.push((format!("{} more", slowest.len()), slowest.map(|step| step.ms).sum()));
    }
    let row = |(name, ms): (_, f64)| {
        vec![name, format!("{ms:.3}"), format!("{:.1}%", 100.0 * ms / total)]
    };
    print::table(vec!["step", "ms", "share"], rows.into_iter().map(row));
    print::line(format_args!(
        "\nmedian {median_ms:.3} ms, fastest {fastest_ms:.3} ms, over {runs} runs; \
         first result after {first_result_ms:.1} ms"
    ));
}

/// Does `work` at least once, and again until `time` is up.
fn repeat<T>(time: Duration, mut work: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    let (started, mut results) = (Instant::now(), vec![work()?]);
    while started.elapsed() < time {
        results.push(work()?);
    }
    Ok(results)
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let started = Instant::now();
    Ok((work()?, ms(started.elapsed())))
}

fn ms(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
