//! `tensorproof report`.

use std::path::PathBuf;

use tensorproof_conformance::report::{self, Report};
use tensorproof_ir::file;

use crate::print::{self, Style};
use crate::status::Status;

/// Set the results of several backends side by side on one page.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tensorproof report ort-out openvino-out --output both.html")]
pub(crate) struct Args {
    /// The --out folder of each campaign, or its report.json.
    #[arg(required = true, value_name = "RESULTS")]
    results: Vec<PathBuf>,
    /// The page to write.
    #[arg(long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,
}

pub(crate) fn run(args: Args, style: Style) -> anyhow::Result<Status> {
    let reports: Result<Vec<_>, _> = args.results.iter().map(|path| Report::read(path)).collect();
    file::write(&args.output, report::page(&reports?))?;
    let page = args.output.display().to_string();
    style.show(&serde_json::json!({ "page": page }), || print::line(format_args!("Wrote {page}")));
    Ok(Status::Clean)
}
