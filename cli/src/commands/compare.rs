//! `tensorproof compare`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tensorproof_conformance::Terms;
use tensorproof_conformance::backend::{Limit, Spec};
use tensorproof_conformance::conversion::{self, Comparison, Named, Options, Snr, Verdict};
use tensorproof_engine::formats;
use tensorproof_ir::file;

use crate::options::{self, InputArgs};
use crate::print::{self, Style};
use crate::progress;
use crate::status::Status;

/// Find where converting, quantising or optimising a model damaged it.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The original model.
    before: PathBuf,
    /// The converted model.
    after: PathBuf,
    #[command(flatten)]
    inputs: InputArgs,
    /// Fail if an output's signal-to-noise ratio is below this.
    #[arg(long, value_name = "DB", value_parser = decibels, allow_negative_numbers = true)]
    #[arg(default_value_t = Options::default().min_snr.0)]
    min_snr: f64,
    /// Spend about this long on ranking the causes and on the remedy.
    #[arg(long, value_name = "SECONDS", value_parser = options::seconds, default_value = "20")]
    time: Duration,
    /// Run AFTER on engine, onnxruntime, openvino, tract, onnx-reference, python:MODULE or exec:COMMAND
    /// [default: as it is written, rounding at every node].
    #[arg(long, value_name = "B")]
    backend: Option<Spec>,
    /// Fix one of the backend's settings, such as provider=CUDA.
    #[arg(long, value_name = "NAME=VALUE", value_parser = options::assignment::<String>, requires = "backend")]
    set: Vec<(String, String)>,
    /// The folder for compare.html, compare.json, remedy.json and findings/.
    #[arg(long, value_name = "DIR", default_value = "tensorproof-out")]
    out: PathBuf,
}

const EXAMPLES: &str = "\
Examples:
  tensorproof compare model.onnx model-f16.onnx --input inputs.npz
  tensorproof compare model.onnx model-int8.onnx --input inputs.npz --min-snr 20
  tensorproof compare model.onnx model-f16.onnx --backend onnxruntime --set provider=CUDA

Exit status: 1 if an output's ratio is too low, or if a node provably computes another function.";

/// A large model may take minutes to load.
const BACKEND_TIMEOUT: Duration = Duration::from_secs(300);

pub(crate) fn run(args: Args, style: Style) -> Result<Status> {
    let (mut before, after) = (read(&args.before)?, read(&args.after)?);
    conversion::reconcile(&mut before.model.graph, &after.model.graph)?;
    let inputs = args.inputs.read(&mut before.model.graph)?;
    let sources =
        formats::sources([&args.before, &args.after].into_iter().chain(args.inputs.files()));
    Comparison::FILES.iter().try_for_each(|name| sources.spare(args.out.join(name)))?;
    file::create_folder(&args.out)?;

    progress::handle_interrupts();
    let spinner = progress::spinner("comparing");
    let terms = Terms { settings: args.set.into_iter().collect(), ..Terms::default() };
    let limit = Limit { timeout: BACKEND_TIMEOUT, deadline: None };
    let start = |backend: Spec| terms.judge(backend.start_alone(&limit)?, limit);
    let judge = args.backend.map(start).transpose()?;
    let backend = judge.map(|judge| (judge, terms.settings));
    let options = Options { min_snr: Snr(args.min_snr), time: args.time, backend };
    let mut comparison = conversion::compare(before, after, inputs, options)?;
    drop(spinner);
    if args.inputs.files().is_empty() {
        comparison.notes.push(
            "The inputs were made up. Real ones, given with --input, may show other damage.".into(),
        );
    }

    let saved = comparison.save(&args.out);
    style.show(&comparison, || print::comparison(&comparison, &args.out));
    saved?;
    Ok(match comparison.verdict {
        Verdict::Passed => Status::Clean,
        Verdict::Damaged => Status::Findings,
        Verdict::Incomplete => Status::Incomplete,
    })
}

fn read(path: &Path) -> Result<Named> {
    Ok(Named { name: path.display().to_string(), model: formats::read_model(path)? })
}

fn decibels(text: &str) -> Result<f64> {
    let decibels: f64 = text.parse().ok().context("it must be a number of decibels")?;
    ensure!(decibels > Snr::LOST.0 && decibels <= Snr::EXACT.0, "it must lie between -200 and 200");
    Ok(decibels)
}
