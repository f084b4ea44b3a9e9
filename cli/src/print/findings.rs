//! A report's findings as text: the worst in full if they are few, and otherwise a line each.

use std::path::Path;

use itertools::Itertools;
use tensorproof_conformance::finding::Finding;
use tensorproof_conformance::report::Report;

use super::text::line;

/// The most findings that fit a screen in full, and at a line each.
const IN_FULL: usize = 2;
const LISTED: usize = 15;

/// The columns that a line is cut to, and the most that a name pushes the rest aside.
const WIDTH: usize = 132;
const NAME_WIDTH: usize = 44;

/// Prints the findings of a report that is saved in `out`, all of them in full if `verbose`.
pub(super) fn findings(report: &Report, out: &Path, verbose: bool) {
    let (known, new): (Vec<_>, Vec<_>) = report.findings.iter().partition(|it| it.known.is_some());
    if verbose || new.len() <= IN_FULL {
        for finding in new {
            let (name, folder) = (&finding.name, finding.folder(out));
            line(format_args!("── {name} ──\n{finding}\nSaved in {}\n", folder.display()));
        }
    } else {
        list(&new, out);
    }
    if verbose || known.len() <= IN_FULL {
        for finding in known {
            line(format_args!("known: {} ({})", finding.name, finding.known.iter().format("")));
        }
    } else {
        line(format_args!("known: {}", count_by_rank(&known)));
    }
    for name in &report.now_passing {
        line(format_args!("now passes: {name} is listed as failing, but its stored case passed"));
    }
}

fn list(findings: &[&Finding], out: &Path) {
    let (faults, liberties): (Vec<&Finding>, Vec<_>) =
        findings.iter().partition(|it| it.liberties().is_empty());
    let (worst, rest) = faults.split_at(faults.len().min(LISTED));
    let longest = worst.iter().chain(&liberties).map(|it| it.name.len()).max();
    let width = longest.unwrap_or(0).min(NAME_WIDTH);
    let row = |[rank, breaks, name, what]: [&str; 4]| {
        let row = format!("{rank:11}  {breaks:8}  {name:width$}  {what}");
        let cut = row.char_indices().nth(WIDTH).map(|it| it.0);
        line(cut.map_or(row.clone(), |end| format!("{}…", &row[..end])));
    };
    row(["rank", "breaks", "finding", "what"]);
    for finding in worst.iter().chain(&liberties) {
        let passes = finding.passes.iter().map(|pass| format!("[{pass}] ")).join("");
        let what = match finding.declaration() {
            Some(options) => format!("a liberty, then admitted: {options}"),
            None => passes + &finding.message.split_whitespace().join(" "),
        };
        row([&finding.rank.to_string(), &finding.breaks.to_string(), &finding.name, &what]);
    }
    if !rest.is_empty() {
        line(format_args!("and {} more: {}", rest.len(), count_by_rank(rest)));
    }
    let folder = out.join("findings");
    line(format_args!("Each is saved in {}; --verbose prints them in full.\n", folder.display()));
}

/// Such as `3 wrong, 1 crash`.
fn count_by_rank(findings: &[&Finding]) -> String {
    let counts = findings.iter().map(|finding| finding.rank).sorted().dedup_with_count();
    counts.map(|(count, rank)| format!("{count} {rank}")).join(", ")
}
