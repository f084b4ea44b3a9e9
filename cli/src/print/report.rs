//! A report as text.

use std::path::Path;

use itertools::Itertools;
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
    unchecked(report);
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
    for name in &report.now_passing {
        line(format_args!("now passes: {name} is listed as failing, but its stored case passed"));
    }
}

fn unchecked(report: &Report) {
    if report.restarts > 0 {
        let restarts = report.restarts;
        line(format_args!(
            "restarts: {restarts}, each after it refused a model that it ran before"
        ));
    }
    for part in &report.unchecked {
        match &part.known {
            Some(reason) => line(format_args!("known: {} is not checked ({reason})", part.name)),
            None => line(format_args!("not checked: {}: {part}", part.name)),
        }
    }
}

fn summary(report: &Report, out: &Path) {
    let (new, all) = (report.new_findings().count(), report.findings.len());
    let left = report.left_unchecked().map(|part| part.reason.to_string()).unique().join(", ");
    line(format_args!(
        "{}: {} cases in {:.1} s, {new} finding{}{}{}. See {}",
        report.runtime(),
        report.total.cases,
        report.seconds,
        if new == 1 { "" } else { "s" },
        if all > new { format!(" and {} known", all - new) } else { String::new() },
        if left.is_empty() { left } else { format!("; incomplete ({left})") },
        out.join("report.html").display(),
    ));
}
