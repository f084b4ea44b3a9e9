//! A comparison as text that fits a screen.

use std::path::Path;

use serde_json::json;
use tensorproof_conformance::conversion::{Cause, Comparison, Remedy, Snr};

use super::text::line;

/// The most outputs and causes that are printed.
const OUTPUTS: usize = 3;
const CAUSES: usize = 3;

/// A longer list is printed as the code that reads it from its file.
const LISTED_BYTES: usize = 800;

/// Prints a comparison that is saved in the folder `out`.
pub(crate) fn comparison(comparison: &Comparison, out: &Path) {
    let Comparison { outputs, causes, .. } = comparison;
    for output in outputs.iter().take(OUTPUTS) {
        let remark = output.remark.as_ref().map_or(String::new(), |it| format!(" ({it})"));
        line(format_args!("output {}: {}{remark}", output.name, output.snr));
    }
    if let Some(next) = outputs.get(OUTPUTS) {
        line(format_args!("{} more outputs: {} or better", outputs.len() - OUTPUTS, next.snr));
    }
    if !causes.is_empty() {
        line("");
    }
    causes.iter().take(CAUSES).zip(1..).for_each(|(it, number)| cause(it, number));
    if causes.len() > CAUSES {
        line(format_args!("The page has {} more.", causes.len() - CAUSES));
    }
    comparison.remedy.iter().for_each(|it| remedy(it, out));
    line("");
    for finding in comparison.findings.iter().map(|witness| &witness.finding) {
        line(format_args!(
            "proof: {}. Saved in {}",
            finding.message,
            finding.folder(out).display()
        ));
    }
    comparison.notes.iter().for_each(|note| line(format_args!("note: {note}")));
    comparison.unchecked.iter().for_each(|it| line(format_args!("not checked: {}: {it}", it.name)));
    summary(comparison, out);
}

fn cause(Cause { at, kind, detail, between, is_proved, others }: &Cause, number: usize) {
    let proved = if *is_proved { ", proved" } else { "" };
    let more = match others.len() {
        0 => String::new(),
        count => format!(", and at {count} more like it"),
    };
    line(format_args!("{number}. {} {}: {kind}{proved}{more}", at.op, at.node));
    between.iter().for_each(|between| line(format_args!("   between {between}")));
    line(format_args!("   {detail}"));
    let [effect, own] =
        [at.effect, at.own].map(|it| it.as_ref().map_or("unknown".into(), Snr::to_string));
    line(format_args!(
        "   effect on the outputs: {effect}; own error: {own}; error so far: {}",
        at.so_far
    ));
}

fn remedy(remedy: &Remedy, out: &Path) {
    let count: usize = remedy.lists().map(|(_, _, nodes)| nodes.len()).sum();
    let nodes = if count == 1 { "node" } else { "nodes" };
    line(format_args!(
        "\nremedy: keeping {count} {nodes} in higher precision gives {}.",
        remedy.snr
    ));
    for (name, call, nodes) in remedy.lists() {
        line(format_args!("Add to the arguments of {call}:"));
        match json!(nodes).to_string() {
            list if list.len() <= LISTED_BYTES => line(format_args!("   {name}={list}")),
            _ => line(format_args!(
                "   {name}=json.load(open({}))[\"{name}\"]",
                json!(out.join(Comparison::REMEDY).to_string_lossy())
            )),
        }
    }
    remedy.caveats().for_each(line);
}

fn summary(comparison: &Comparison, out: &Path) {
    let Comparison { verdict, snr, min_snr, runtime, seconds, .. } = comparison;
    let reason = match () {
        _ if snr < min_snr => format!("an output's signal-to-noise ratio is below {min_snr}"),
        _ if !comparison.findings.is_empty() => "a node computes a different function".into(),
        _ if !comparison.unchecked.is_empty() => "the outputs pass, but not all was checked".into(),
        _ => format!("every output's signal-to-noise ratio is at least {min_snr}"),
    };
    let (count, page) = (comparison.nodes.len(), out.join(Comparison::PAGE));
    line(format_args!("{verdict}: {reason}."));
    line(format_args!(
        "{count} nodes matched in {seconds:.1} s on {runtime}. See {}",
        page.display()
    ));
}
