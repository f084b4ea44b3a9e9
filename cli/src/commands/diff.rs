//! `tensorproof diff`.

use std::time::Duration;

use anyhow::Result;
use tensorproof_conformance::backend::Limit;
use tensorproof_conformance::diff_with_progress;

use crate::options::{self, BackendArgs, ModelArgs, ReportArgs};
use crate::print::Style;
use crate::progress;
use crate::status::Status;

/// Find the nodes of a model that a runtime gets wrong.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// Call it a hang when a model's runs take this long.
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
  tensorproof diff bert.onnx --backend openvino --dim sequence=128
  tensorproof diff model.onnx --backend onnxruntime --set provider=CUDA --set provider.use_tf32=0";

pub(crate) fn run(args: Args, style: Style) -> Result<Status> {
    let mut model = args.model.read()?;
    let inputs = args.model.inputs.read(&mut model.graph)?;
    let (backend, terms) = (args.backend.spec(), args.backend.terms());
    let command = args.backend.command([vec!["diff".into()], args.model.words()].concat())?;
    args.results.spare(&args.model.sources())?;
    progress::handle_interrupts();
    args.results.publish(style, |_| {
        let bar = progress::nodes();
        let show =
            |judged, all| bar.update(|it| _ = (it.set_len(all as u64), it.set_pos(judged as u64)));
        let limit = Limit { timeout: args.timeout, deadline: None };
        let mut judge = terms.judge(backend.start_alone(&limit)?, limit)?;
        let mut report = diff_with_progress(&mut judge, &terms.settings, model, inputs, &show)?;
        report.findings.iter_mut().for_each(|finding| finding.command.clone_from(&command));
        report.model.iter_mut().for_each(|model| model.name = args.model.name());
        Ok(report)
    })
}
