//! Results on standard output.

use std::fmt::Display;
use std::io::Write;
use std::path::Path;

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;
use tensorproof_conformance::report::{Report, Tally};

/// Prints a line. A closed pipe is no reason to stop, and no name may steer the terminal.
pub(crate) fn line(text: impl Display) {
    let text =
        text.to_string().replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}");
    let _ = writeln!(std::io::stdout(), "{text}");
}

pub(crate) fn json(value: &impl Serialize) {
    let text = serde_json::to_string_pretty(value).expect("results have only text for keys");
    let _ = writeln!(std::io::stdout(), "{text}");
}

/// Prints a table whose first column is names and whose others are figures.
pub(crate) fn table(heading: Vec<&str>, rows: impl IntoIterator<Item = Vec<String>>) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(heading).add_rows(rows);
    for (position, column) in table.column_iter_mut().enumerate() {
        let is_name = position == 0;
        column.set_padding((if is_name { 0 } else { 2 }, 0));
        column.set_cell_alignment(if is_name { CellAlignment::Left } else { CellAlignment::Right });
    }
    line(table.trim_fmt());
}

/// Prints the findings, then a summary.
pub(crate) fn findings(report: &Report, out: &Path) {
    for finding in &report.findings {
        match &finding.known {
            Some(reason) => line(format_args!("known: {} ({reason})\n", finding.name)),
            None => {
                let folder = finding.folder(out);
                line(format_args!(
                    "── {} ──\n{finding}\nSaved in {}\n",
                    finding.name,
                    folder.display()
                ));
            }
        }
    }
    for pattern in &report.now_passing {
        line(format_args!("now passes: {pattern} is listed as a known failure, but did not fail"));
    }
    for (property, note) in &report.defects {
        line(format_args!(
            "tensorproof went wrong on {property}, seed {}: {}",
            note.seed, note.message
        ));
    }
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

/// What a table of verdicts lists.
#[derive(Clone, Copy)]
pub(crate) enum Rows {
    /// Each property, and their total.
    Properties,
    /// The total over a model's nodes.
    Nodes,
}

/// Prints the counts. Columns past "bounded" appear only if they are not all zero.
pub(crate) fn verdicts(report: &Report, rows: Rows) {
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
