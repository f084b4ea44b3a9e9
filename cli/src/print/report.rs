//! A report as text.

use std::path::Path;

use itertools::Itertools;
use tensorproof_conformance::report::{ModelReport, Report, Standing, Tally};

use super::findings::findings;
use super::text::{line, table};

/// Prints a report that is saved in the folder `out`. A campaign's is about a screenful, unless it
/// is to be `verbose`.
pub(crate) fn report(report: &Report, out: &Path, verbose: bool) {
    /// The most properties whose table leaves room on a screen.
    const FEW: usize = 8;
    match &report.model {
        Some(model) => standings(model),
        None if verbose || report.properties.len() <= FEW && report.findings.is_empty() => {
            verdicts(report)
        }
        None => {}
    }
    findings(report, out, verbose || report.model.is_some());
    report.model.as_ref().map_or_else(|| coverage(report), remarks);
    unchecked(report);
    summary(report, out);
}

/// Prints the counts. Columns past "bounded" appear only if they are not all zero.
fn verdicts(report: &Report) {
    let totals = report.total.columns();
    let shown = || (0..totals.len()).filter(|&column| column < 3 || totals[column] > 0);
    let counts = |(name, tally): (&str, &Tally)| {
        row(name, shown().map(|column| tally.columns()[column] as usize))
    };
    let rows = report.properties.iter().map(|(name, tally)| (name.as_str(), tally));
    let heading = ["property"].into_iter().chain(shown().map(|column| Tally::HEADINGS[column]));
    table(heading.collect(), rows.chain([("total", &report.total)]).map(counts));
    line("");
}

/// Prints how a model's nodes fared. Ops whose nodes were all proved share a row.
fn standings(model: &ModelReport) {
    let (proved, others): (Vec<_>, Vec<_>) =
        model.counts_by_op().into_iter().partition(|(_, counts)| counts[1..] == [0; 3]);
    let rest = (!proved.is_empty()).then(|| {
        let name = counted(proved.len(), "other op");
        row(&name, [proved.iter().map(|(_, counts)| counts[0]).sum(), 0, 0, 0])
    });
    let rows = others.into_iter().map(|(op, counts)| row(op, counts));
    let heading = ["op"].into_iter().chain(Standing::ALL.iter().map(<&str>::from));
    table(heading.collect(), rows.chain(rest).chain([row("total", model.counts())]));
    line("");
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn row(name: &str, counts: impl IntoIterator<Item = usize>) -> Vec<String> {
    let cell = |count: usize| if count == 0 { "-".into() } else { count.to_string() };
    [name.into()].into_iter().chain(counts.into_iter().map(cell)).collect()
}

fn remarks(model: &ModelReport) {
    model.measurements.iter().for_each(|it| line(format_args!("measured: {it}")));
    model.notes.iter().for_each(|it| line(format_args!("note: {it}")));
}

/// Says how the cases fared, and what a count of passes would hide.
fn coverage(report: &Report) {
    line(report.total);
    let idle = report.properties.iter().filter(|(_, tally)| tally.passed() + tally.wrong == 0);
    let idle = idle.map(|(name, _)| name).collect_vec();
    if !idle.is_empty() {
        let (count, all) = (idle.len(), report.properties.len());
        let some = idle.iter().take(3).format(", ");
        let more = if count > 3 { ", ..." } else { "" };
        line(format_args!("no result was checked in {count} of {all} properties: {some}{more}"));
    }
    if !report.left_out.is_empty() {
        line(format_args!("left out: {}", report.left_out.join(", ")));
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
    let job = match &report.model {
        Some(model) => format!("{} of {}", counted(model.nodes.len(), "node"), model.name),
        None => counted(report.total.cases as usize, "case"),
    };
    let lesser = report.new_findings().filter(|finding| !report.fails_on(finding)).count();
    line(format_args!(
        "{}: {job} in {:.1} s, {}{}{}{}. See {}",
        report.runtime(),
        report.seconds,
        counted(new, "finding"),
        if lesser > 0 { format!(" ({lesser} below --fail-on)") } else { String::new() },
        if all > new { format!(" and {} known", all - new) } else { String::new() },
        if left.is_empty() { left } else { format!("; incomplete ({left})") },
        out.join("report.html").display(),
    ));
}
