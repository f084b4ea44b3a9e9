//! Where a report goes, and which of its findings are known.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use tensorproof_conformance::finding::Rank;
use tensorproof_conformance::report::{Expectations, Report};
use tensorproof_conformance::vector::Vector;
use tensorproof_ir::file::{self, Sources};

use crate::print::{self, Style};
use crate::status::Status;

/// What becomes of a report.
#[derive(clap::Args)]
#[command(next_help_heading = "Results")]
pub(crate) struct ReportArgs {
    /// A list of known failures: on each line a glob for findings or properties, then a reason.
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// As --expect, and then add each new failure to the list, with its case in a folder beside it.
    #[arg(long, value_name = "FILE", conflicts_with = "expect")]
    write_expect: Option<PathBuf>,
    /// The least rank that fails the run. Lesser findings are still reported [default: any].
    #[arg(long, value_name = "RANK", value_parser = ranks())]
    fail_on: Option<Rank>,
    /// Print every finding in full, and the counts of each property.
    #[arg(long, short)]
    verbose: bool,
    /// The folder for findings/, report.html, report.json and junit.xml.
    #[arg(long, value_name = "DIR", default_value = "tensorproof-out")]
    pub(crate) out: PathBuf,
}

fn ranks() -> impl TypedValueParser<Value = Rank> {
    let value = |rank: &Rank| PossibleValue::new(<&str>::from(rank)).help(rank.meaning());
    PossibleValuesParser::new(Rank::ALL.iter().map(value)).try_map(|name| name.parse::<Rank>())
}

impl ReportArgs {
    /// Refuses to go on if the results could replace any of `sources`.
    pub(crate) fn spare(&self, sources: &Sources) -> Result<()> {
        let written = Report::FILES.map(|name| self.out.join(name));
        Ok(written.iter().chain(&self.write_expect).try_for_each(|path| sources.spare(path))?)
    }

    /// Has `make` produce a report from the stored cases of known failures, then saves and prints
    /// it. Bad arguments are refused first, so that they do not cost a long run.
    pub(crate) fn publish(
        &self,
        style: Style,
        make: impl FnOnce(Vec<Vector>) -> Result<Report>,
    ) -> Result<Status> {
        let list = match (&self.expect, &self.write_expect) {
            (_, Some(path)) => Some(Expectations::read_or_empty(path)?),
            (Some(path), _) => Some(Expectations::read(path)?),
            _ => None,
        };
        let known = list.as_ref().map(|list| list.cases(&self.out)).transpose()?;
        file::create_folder(&self.out)?;
        let mut report = Report { fail_on: self.fail_on, ..make(known.unwrap_or_default())? };
        list.iter().for_each(|list| list.apply(&mut report));
        // A reader that is slow to take what is printed must not cost the files.
        let saved = report.save_findings(&self.out).and_then(|()| report.save(&self.out));
        style.show(&report, || print::report(&report, &self.out, self.verbose));
        saved?;
        if let Some((list, path)) = list.zip(self.write_expect.as_ref()) {
            let added = list.extend(&report, &self.out)?;
            print::remark(format_args!("{}: {added} added", path.display()));
        }
        Ok(status(&report))
    }
}

fn status(report: &Report) -> Status {
    if let Some(cause) = report.why_inconclusive().filter(|_| !report.interrupted) {
        // The other shards may have the cases that count, so that is for `merge` to say.
        if !report.is_partial {
            print::error(format_args!("nothing was checked: {cause}"));
            return Status::Trouble;
        }
        print::warning(format_args!("nothing was checked in this shard: {cause}"));
    }
    match (report.findings.iter().find(|it| report.fails_on(it)), report.left_unchecked().next()) {
        (Some(_), _) => Status::Findings,
        (_, Some(_)) => Status::Incomplete,
        _ => Status::Clean,
    }
}
