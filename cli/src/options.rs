//! Arguments that several subcommands take.

use std::error::Error;
use std::fmt::Display;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tensorproof_conformance::backend::{self, Spec};
use tensorproof_conformance::report::{Expectations, Report};
use tensorproof_conformance::{Terms, sample_inputs};
use tensorproof_engine::{Options, Session, formats};
use tensorproof_ir::{Graph, Model, Tensor, file};

use crate::Status;
use crate::print::{self, Rows};

/// What to feed a model.
#[derive(clap::Args)]
pub(crate) struct InputArgs {
    /// Inputs by name, in a .npz, .safetensors, .tpa, .npy or .pb file. It may be repeated.
    #[arg(long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// Make the inputs up, with this size for a symbolic dimension. It may be repeated.
    #[arg(long, value_name = "NAME=SIZE", value_parser = assignment::<usize>, conflicts_with = "input")]
    dim: Vec<(String, usize)>,
}

impl InputArgs {
    pub(crate) fn are_given(&self) -> bool {
        !self.input.is_empty() || !self.dim.is_empty()
    }

    /// The inputs in the files, or else made-up ones.
    pub(crate) fn read(&self, graph: &Graph) -> Result<Vec<Tensor>> {
        Ok(match &self.input[..] {
            [] => sample_inputs(graph, &self.dim)?,
            paths => formats::read_inputs(paths, graph)?,
        })
    }
}

/// A user's model, and what to feed it.
#[derive(clap::Args)]
pub(crate) struct ModelArgs {
    /// An ONNX model, or an archive that holds one.
    #[arg(value_name = "MODEL")]
    path: PathBuf,
    #[command(flatten)]
    pub(crate) inputs: InputArgs,
}

impl ModelArgs {
    pub(crate) fn read(&self) -> Result<Model> {
        Ok(formats::read_model(&self.path)?)
    }

    /// The files that these arguments name.
    pub(crate) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.path].into_iter().chain(&self.inputs.input)
    }

    /// These arguments again.
    pub(crate) fn words(&self) -> Vec<String> {
        let InputArgs { input, dim } = &self.inputs;
        let inputs = input.iter().flat_map(|path| ["--input".into(), path.display().to_string()]);
        let model = [self.path.display().to_string()];
        model.into_iter().chain(inputs).chain(assignments("--dim", dim)).collect()
    }
}

/// A model on the engine.
#[derive(clap::Args)]
pub(crate) struct SessionArgs {
    #[command(flatten)]
    pub(crate) model: ModelArgs,
    /// The threads to run on [default: one for each core].
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
}

impl SessionArgs {
    pub(crate) fn open(&self) -> Result<Session> {
        let usual = Options::default();
        let options =
            Options { threads: self.threads.map_or(usual.threads, NonZero::get), ..usual };
        Ok(Session::open(&self.model.path, &options)?)
    }
}

/// A backend, and what it is held to.
#[derive(clap::Args)]
#[command(next_help_heading = "Backend")]
pub(crate) struct BackendArgs {
    /// engine, onnxruntime, openvino, tract, onnx-reference, python:MODULE or exec:COMMAND.
    #[arg(long, value_name = "B", default_value_t)]
    pub(crate) backend: Spec,
    /// Fix one of the backend's settings, such as optimisation=off.
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment::<String>)]
    set: Vec<(String, String)>,
    /// Change what the arithmetic may do, such as flush_subnormals=true.
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment::<String>)]
    profile: Vec<(String, String)>,
    /// Count every refusal of a valid model as a finding, unless it says "unsupported".
    #[arg(long)]
    strict: bool,
}

impl BackendArgs {
    pub(crate) fn terms(&self) -> Terms {
        let settings = self.set.iter().cloned().collect();
        Terms { settings, profile: self.profile.clone(), strict: self.strict }
    }

    /// A shell command that starts with `words` and repeats these arguments.
    pub(crate) fn command(&self, mut words: Vec<String>) -> Result<String> {
        if self.backend != Spec::default() {
            words.extend(["--backend".into(), self.backend.to_string()]);
        }
        words
            .extend(assignments("--set", &self.set).chain(assignments("--profile", &self.profile)));
        words.extend(self.strict.then(|| "--strict".into()));
        Ok(format!("tensorproof {}", shlex::try_join(words.iter().map(String::as_str))?))
    }
}

/// What becomes of a report.
#[derive(clap::Args)]
#[command(next_help_heading = "Results")]
pub(crate) struct ReportArgs {
    /// A list of known failures: on each line a glob for findings or properties, then a reason.
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// The folder for findings/, report.html, report.json and junit.xml.
    #[arg(long, value_name = "DIR", default_value = "tensorproof-out")]
    pub(crate) out: PathBuf,
}

impl ReportArgs {
    /// Has `make` produce a report, then saves and prints it. Bad arguments are refused first,
    /// so that they do not cost a long run.
    pub(crate) fn publish(
        &self,
        json: bool,
        rows: Rows,
        make: impl FnOnce() -> Result<Report>,
    ) -> Result<Status> {
        let expectations = self.expect.as_deref().map(Expectations::read).transpose()?;
        file::create_folder(&self.out)?;
        let mut report = make()?;
        if let Some(expectations) = expectations {
            expectations.apply(&mut report);
        }
        if json {
            print::json(&report);
        } else {
            print::verdicts(&report, rows);
            print::findings(&report, &self.out);
        }
        report.save(&self.out)?;
        if let Some(cause) = report.why_inconclusive() {
            let cause = cause.replace(char::is_control, " ");
            // The other shards may have the cases that count, so that is for `merge` to say.
            if !report.is_partial {
                eprintln!("error: nothing was checked: {cause}");
                return Ok(Status::Trouble);
            }
            eprintln!("warning: nothing was checked in this shard: {cause}");
        }
        Ok(if report.new_findings().next().is_some() { Status::Findings } else { Status::Clean })
    }
}

/// Refuses to write over the file that the work starts from.
pub(crate) fn spare(source: &Path, output: &Path) -> Result<()> {
    let is_source =
        source.canonicalize().is_ok_and(|real| output.canonicalize().ok() == Some(real));
    ensure!(!is_source, "{}: writing there would replace the file being read", output.display());
    Ok(())
}

/// Makes Ctrl-C end the work in good order. A second one ends the process.
pub(crate) fn handle_interrupts() {
    // A program that embeds this one may have a handler of its own, which then stays.
    let _ = ctrlc::set_handler(|| match backend::is_interrupted() {
        true => std::process::exit(130),
        false => backend::interrupt(),
    });
}

/// Parses a positive number of seconds.
pub(crate) fn seconds(text: &str) -> Result<Duration> {
    const YEAR: f64 = 365.0 * 86_400.0;
    let seconds: f64 = text.parse().ok().context("it must be a number of seconds")?;
    ensure!(seconds > 0.0 && seconds <= YEAR, "it must be above 0 and at most a year");
    Ok(Duration::from_secs_f64(seconds))
}

pub(crate) fn assignment<T: FromStr<Err: Error + Send + Sync + 'static>>(
    text: &str,
) -> Result<(String, T)> {
    let (name, value) = text.split_once('=').context("it must be NAME=VALUE")?;
    Ok((name.into(), value.parse()?))
}

fn assignments<'a>(
    flag: &'a str,
    pairs: &'a [(String, impl Display)],
) -> impl Iterator<Item = String> + 'a {
    pairs.iter().flat_map(move |(name, value)| [flag.into(), format!("{name}={value}")])
}
