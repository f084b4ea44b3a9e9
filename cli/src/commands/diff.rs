//! `tensorproof diff`.

use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish};
use tensorproof_conformance::backend::Limit;
use tensorproof_conformance::{Judge, diff};

use crate::Status;
use crate::options::{self, BackendArgs, ModelArgs, ReportArgs};
use crate::print::Rows;

/// Find the nodes of a model that a runtime gets wrong.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Call it a hang when one run takes this long.
    #[arg(long, value_name = "SECONDS", value_parser = options::seconds, default_value = "300")]
    timeout: Duration,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    results: ReportArgs,
}

const EXAMPLES: &str = "\
Examples:
  tensorproof diff model.onnx --backend onnxruntime --input inputs.npz
  tensorproof diff bert.onnx --backend openvino --dim sequence=128";

pub(crate) fn run(args: Args, json: bool) -> Result<Status> {
    let model = args.model.read()?;
    let inputs = args.model.inputs.read(&model.graph)?;
    let (backend, terms) = (&args.backend.backend, args.backend.terms());
    let command = args.backend.command([vec!["diff".into()], args.model.words()].concat())?;
    options::handle_interrupts();
    args.results.publish(json, Rows::Nodes, || {
        let _spinner = spinner(model.graph.nodes.len());
        let limit = Limit { timeout: args.timeout, deadline: None };
        let mut judge = Judge { limit, ..terms.judge(backend.start(&limit)?)? };
        let mut report = diff(&mut judge, &terms.settings, model, inputs)?;
        report.findings.iter_mut().for_each(|finding| finding.command.clone_from(&command));
        report.save_findings(&args.results.out, backend)?;
        Ok(report)
    })
}

/// A sign of life on standard error, if that is a terminal, until it is dropped.
fn spinner(nodes: usize) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(format!("judging {nodes} nodes"));
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner.with_finish(ProgressFinish::AndClear)
}
