//! Reports as one page with no script, which loads nothing else.

use askama::Template;
use itertools::Itertools;
use tensorproof_ir::DType;

use super::drawing::{BLOCK_HEIGHT, Drawing};
use super::{Errors, ModelReport, Report, Standing, Tally};
use crate::finding::{Finding, Rank, Standard};

/// The page for one report, or for several side by side.
pub fn page(reports: &[Report]) -> String {
    let ops = reports.iter().flat_map(|report| report.grid.keys()).sorted().dedup().collect();
    let is_used = |dtype: &String| {
        reports.iter().flat_map(|report| report.grid.values()).any(|row| row.contains_key(dtype))
    };
    let dtypes = DType::ALL.iter().rev().map(DType::to_string).filter(is_used).collect();
    let models = reports.iter().filter_map(|it| Some((it, it.model.as_ref()?))).collect();
    let campaigns = reports.iter().filter(|it| it.model.is_none()).collect();
    let findings = reports.iter().flat_map(|report| &report.findings);
    let faulty_ops = findings.flat_map(Finding::ops).counts().into_iter().sorted().collect();
    let page = Page { reports, models, campaigns, ops, dtypes, faulty_ops };
    page.render().expect("formatting cannot fail")
}

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    reports: &'a [Report],
    /// The reports of `diff`, and the others.
    models: Vec<(&'a Report, &'a ModelReport)>,
    campaigns: Vec<&'a Report>,
    ops: Vec<&'a String>,
    dtypes: Vec<String>,
    /// The ops that findings have, and how many each.
    faulty_ops: Vec<(&'a str, usize)>,
}

/// One square of the grid.
struct Square {
    class: &'static str,
    /// So that colour is not the only sign.
    mark: &'static str,
    summary: String,
}

/// One bin of the plot of errors.
struct Dot {
    x: usize,
    radius: f64,
    is_beyond: bool,
    count: u64,
}

impl Page<'_> {
    /// Where the plot's first bin starts, and the width of each.
    const PLOT_LEFT: usize = 170;
    const BIN_WIDTH: usize = 16;

    /// The findings of `report` that have each rank, if any has.
    fn by_rank<'r>(&self, report: &'r Report) -> Vec<(Rank, Vec<&'r Finding>)> {
        report
            .findings
            .iter()
            .into_group_map_by(|it| it.rank)
            .into_iter()
            .sorted_by_key(|it| it.0)
            .collect()
    }

    fn count(&self, rank: &Rank) -> usize {
        self.reports.iter().flat_map(|it| &it.findings).filter(|it| it.rank == *rank).count()
    }

    /// The classes by which the filter knows the ops of `finding`. They are numbers, since the
    /// names in a report that was read could be anything.
    fn op_classes(&self, finding: &Finding) -> String {
        let numbers = self.faulty_ops.iter().positions(|it| finding.ops().contains(&it.0));
        numbers.map(|number| format!("op{number}")).join(" ")
    }

    fn square(&self, report: &Report, op: &str, dtype: &str) -> Square {
        let Some(tally) = report.grid.get(op).and_then(|row| row.get(dtype)) else {
            return Square { class: "none", mark: "", summary: String::new() };
        };
        // A few cases of any op are exact, since their tensors are empty.
        let is_vacuous = |it: &Tally| it.vacuous > 0 && it.vacuous >= it.passed();
        let mut whole = Tally::default();
        report.grid[op].values().for_each(|&it| whole += it);
        let (class, mark) = match tally {
            _ if tally.wrong > 0 => ("wrong", "×"),
            _ if tally.crashed + tally.timed_out > 0 => ("crashed", "!"),
            _ if tally.refused > 0 => ("refused", "?"),
            _ if is_vacuous(tally) || tally.passed() > 0 && is_vacuous(&whole) => ("vacuous", "~"),
            _ if tally.passed() > 0 => ("passed", ""),
            _ => ("unsupported", "–"),
        };
        Square { class, mark, summary: format!("{}: {op} {dtype}: {tally}", report.backend) }
    }

    /// Where an error of `2^octave` times the bound lies on the plot.
    fn plot_x(&self, octave: i32) -> usize {
        Self::PLOT_LEFT + (octave - Errors::OCTAVES.start) as usize * Self::BIN_WIDTH
    }

    fn dots(&self, errors: &Errors) -> Vec<Dot> {
        let total: f64 = errors.0.iter().map(|&count| count as f64).sum();
        let dot = |(octave, count): (i32, u64)| Dot {
            x: self.plot_x(octave) + Self::BIN_WIDTH / 2,
            radius: 1.5 + 5.0 * (count as f64 / total).sqrt(),
            is_beyond: octave >= 0,
            count,
        };
        Errors::OCTAVES.zip(errors.0).filter(|(_, count)| *count > 0).map(dot).collect()
    }
}
