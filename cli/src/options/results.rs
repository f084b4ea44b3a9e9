//! Where a report goes, and which of its findings are known.

use std::path::PathBuf;

use anyhow::Result;
use tensorproof_conformance::report::{Expectations, Report};
use tensorproof_ir::file;

use crate::print::{self, Rows, Style};
use crate::status::Status;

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
        style: Style,
        rows: Rows,
        make: impl FnOnce() -> Result<Report>,
    ) -> Result<Status> {
        let expectations = self.expect.as_deref().map(Expectations::read).transpose()?;
        file::create_folder(&self.out)?;
        let mut report = make()?;
        if let Some(expectations) = expectations {
            expectations.apply(&mut report);
        }
        style.show(&report, || print::report(&report, rows, &self.out));
        report.save(&self.out)?;
        if let Some(cause) = report.why_inconclusive() {
            // The other shards may have the cases that count, so that is for `merge` to say.
            if !report.is_partial {
                print::error(format_args!("nothing was checked: {cause}"));
                return Ok(Status::Trouble);
            }
            print::warning(format_args!("nothing was checked in this shard: {cause}"));
        }
        Ok(if report.new_findings().next().is_some() { Status::Findings } else { Status::Clean })
    }
}
