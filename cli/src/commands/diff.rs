//! `tensorproof diff`.

use std::time::Duration;

use anyhow::Result;
use tensorproof_conformance::backend::Limit;
use tensorproof_conformance::diff;

use crate::options::{self, BackendArgs, ModelArgs, ReportArgs};
use crate::print::{Rows, Style};
use crate::progress;
use crate::status::Status;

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

pub(crate) fn run(args: Args, style: Style) -> Result<Status> {
    let mut model = args.model.read()?;
    let inputs = args.model.inputs.read(&mut model.graph)?;
    let (backend, terms) = (&args.backend.backend, args.backend.terms());
    let command = args.backend.command([vec!["diff".into()], args.model.words()].concat())?;
    progress::handle_interrupts();
    args.results.publish(style, Rows::Nodes, |_| {
        let _spinner = progress::spinner(format!("judging {} nodes", model.graph.nodes.len()));
        let limit = Limit { timeout: args.timeout, deadline: None };
        let mut judge = terms.judge(backend.start(&limit)?, limit)?;
        let mut report = diff(&mut judge, &terms.settings, model, inputs)?;
        report.findings.iter_mut().for_each(|finding| finding.command.clone_from(&command));
        Ok(report)
    })
}
