//! A report as text.

use std::path::Path;

use tensorproof_conformance::report::{Report, Tally};

use super::text::{line, table};

/// What a table of verdicts lists.
#[derive(Clone, Copy)]
pub(crate) enum Rows {
    /// Each property, and their total.
    Properties,
    /// The total over a model's nodes.
    Nodes,
}

/// Prints a report that is saved in the folder `out`.
pub(crate) fn report(report: &Report, rows: Rows, out: &Path) {
    verdicts(report, rows);
    findings(report, out);
    summary(report, out);
}

/// Prints the counts. Columns past "bounded" appear only if they are not all zero.
fn verdicts(report: &Report, rows: Rows) {
    let totals = report.total.columns();
    let shown = || (0..totals.len()).filter(|&column| column < 3 || totals[column] > 0);
    let row = |(name, tally): (&str, &Tally)| {
        let counts = shown().map(|column| tally.columns()[column]);
        let counts = counts.map(|count| if count == 0 { "-".into() } else { count.to_string() });
        [name.into()].into_iter().chain(counts).collect()
    };
    let (corner, listed, total) = match rows {
        Rows::Properties => ("property", report.properties.len(), "total"),
        Rows::Nodes => ("", 0, "nodes"),
    };
    let rows = report.properties.iter().take(listed).map(|(name, tally)| (name.as_str(), tally));
    let heading = [corner].into_iter().chain(shown().map(|column| Tally::HEADINGS[column]));
    table(heading.collect(), rows.chain([(total, &report.total)]).map(row));
    line("");
}

fn findings(report: &Report, out: &Path) {
    for finding in &report.findings {
        let (name, folder) = (&finding.name, finding.folder(out));
        match &finding.known {
            Some(reason) => line(format_args!("known: {name} ({reason})\n")),
            None => line(format_args!("── {name} ──\n{finding}\nSaved in {}\n", folder.display())),
        }
    }
    for pattern in &report.now_passing {
        line(format_args!("now passes: {pattern} is listed as a known failure, but did not fail"));
    }
    for (property, note) in &report.defects {
        let (seed, message) = (note.seed, &note.message);
        line(format_args!("tensorproof went wrong on {property}, seed {seed}: {message}"));
    }
}

fn summary(report: &Report, out: &Path) {
    let (new, all) = (report.new_findings().count(), report.findings.len());
    line(format_args!(
        "{}: {} cases in {:.1} s{}, {new} finding{}{}. See {}",
        report.runtime(),
        report.total.cases,
        report.seconds,
        if report.interrupted { " (interrupted)" } else { "" },
        if new == 1 { "" } else { "s" },
        if all > new { format!(" and {} known", all - new) } else { String::new() },
        out.join("report.html").display(),
    ));
}
