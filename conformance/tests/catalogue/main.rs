//! Tests of the suite itself: it must catch every planted fault, and flag no legal variant.

mod faults;
mod omissions;
mod runtime;
mod steered;
mod variants;

use std::cell::LazyCell;

use itertools::Itertools;
use tensorproof_conformance::backend::{Backend, Kind, Limit, Settings};
use tensorproof_conformance::campaign::{Budget, Campaign};
use tensorproof_conformance::{Case, Judge, Property, Target, Trial, Verdict, case_seed, compare};
use tensorproof_reference::Profile;

use self::runtime::{NO_QUIRK, Quirk, Runtime, target};

/// What a runtime that manages 400 cases a second gets through in half a minute.
const PATIENCE: usize = 12_000;

/// Properties and seeds in the order of a campaign: one case of each, then more by weight.
fn schedule(target: &Target, seed: u64) -> impl Iterator<Item = (&'static Property, u64)> + use<> {
    let properties = Property::all().iter().filter(|property| property.applies_to(target));
    let turns = properties.map(|property| (0..).map(move |index: u64| (property, index)));
    let clock = |&(property, index): &(&Property, u64)| index as f64 / property.weight as f64;
    turns
        .kmerge_by(move |a, b| clock(a) < clock(b))
        .map(move |(p, index)| (p, case_seed(seed, index)))
}

/// Whether a runtime with `quirk` gives a wrong result in `trial`.
fn exposes(trial: &Trial, quirk: Quirk) -> bool {
    concerns(&quirk, &trial.case)
        && matches!(verdict(trial, quirk), Verdict::Failed(it) if it.kind == Kind::Wrong)
}

fn verdict(trial: &Trial, quirk: Quirk) -> Verdict {
    Judge::new(Box::new(Runtime::new(quirk))).verdict(trial)
}

fn concerns(quirk: &Quirk, case: &Case) -> bool {
    case.model.graph.nodes.iter().any(|node| quirk.1.contains(&node.op))
}

/// How a fault was first caught.
struct Catch {
    fault: Quirk,
    cases: usize,
    property: &'static Property,
    seed: u64,
}

/// Puts one campaign's cases to every faulty runtime, until each has failed or patience runs out.
fn hunt(seed: u64, faults: &[Quirk]) -> (Vec<Catch>, Vec<Quirk>) {
    let mut at_large = faults.to_vec();
    let mut caught = Vec::new();
    for (cases, (property, seed)) in (1..=PATIENCE).zip(schedule(&target(), seed)) {
        let trial = Trial::of(property.case(seed, &target()));
        for fault in at_large.extract_if(.., |&mut fault| exposes(&trial, fault)) {
            let sound = verdict(&trial, NO_QUIRK);
            assert!(
                matches!(sound, Verdict::Passed(_)),
                "{} seed {seed}: {sound:?}",
                property.name
            );
            caught.push(Catch { fault, cases, property, seed });
        }
        if at_large.is_empty() {
            break;
        }
    }
    (caught, at_large)
}

#[test]
fn every_fault_is_caught_and_shrunk() {
    let (caught, missed) = hunt(0, &faults::ALL.concat());
    let shrink = |&Catch { fault, cases, property, seed }: &Catch| {
        let only = vec![property.name.clone()];
        let campaign =
            Campaign { only, seed, budget: Budget::Cases(1), jobs: 1, ..Campaign::default() };
        let finding =
            campaign.run(&|_| Ok(Box::new(Runtime::new(fault)))).unwrap().findings.remove(0);
        let (nodes, elements) = (finding.nodes.len(), finding.largest_tensor);
        println!(
            "{cases:5} cases, {nodes} nodes, {elements:5} elements: {} ({})",
            fault.0, property.name
        );
        (nodes, elements)
    };
    let (nodes, elements): (Vec<_>, Vec<_>) = caught.iter().map(shrink).unzip();
    assert!(missed.is_empty(), "missed: {:#?}", missed.iter().map(|fault| fault.0).collect_vec());
    let median = |sizes: Vec<usize>| sizes.iter().copied().sorted().nth(sizes.len() / 2).unwrap();
    let (nodes, elements) = (median(nodes), median(elements));
    println!(
        "{} faults; the median finding has {nodes} nodes and {elements} elements",
        caught.len()
    );
    assert!(nodes <= 2 && elements <= 8);
}

#[test]
#[ignore = "prints the cases that the hardest faults take under other seeds"]
fn other_seeds_catch_every_fault() {
    let mut misses = 0;
    for seed in 1..=3 {
        let (caught, missed) = hunt(seed << 32, &faults::ALL.concat());
        println!("seed {seed}: the median is {} cases", caught[caught.len() / 2].cases);
        caught.iter().rev().take(10).for_each(|it| println!("{:6} {}", it.cases, it.fault.0));
        missed.iter().for_each(|fault| println!("missed {}", fault.0));
        misses += missed.len();
    }
    assert_eq!(misses, 0);
}

/// Has the legal variants run `count` cases between them, each only those that have its ops.
fn assert_no_alarm(count: usize) {
    let mut runtimes =
        variants::ALL.iter().map(|&variant| (variant, Runtime::new(variant))).collect_vec();
    let (mut judged, mut alarms) = (0, 0);
    let turns = schedule(&Target::default(), 0).filter(|turn| turn.0.applies_to(&target()));
    for (property, seed) in turns {
        let case = property.case(seed, &Target::default());
        let expected = LazyCell::new(|| case.allowed(&Profile::default()));
        for (variant, runtime) in runtimes.iter_mut().filter(|it| concerns(&it.0, &case)) {
            let Ok(expected) = &*expected else { break };
            let outputs = runtime.run(&case, &Settings::new(), &Limit::default());
            if let Err(failure) = outputs.and_then(|it| compare(&case.model.graph, expected, &it)) {
                println!("{}: {} seed {seed}: {failure}", variant.0, property.name);
                alarms += 1;
            }
            judged += 1;
            if judged % 50_000 == 0 {
                println!("{alarms} alarms in {judged} cases");
            }
        }
        // A variant that has not yet changed a result has shown nothing, so it gets more cases.
        let have_all_differed = runtimes.iter().all(|(_, runtime)| runtime.changes > 0);
        if judged >= if have_all_differed { count } else { 10 * count } {
            break;
        }
    }
    assert_eq!(alarms, 0);
    for (variant, runtime) in runtimes {
        assert!(runtime.changes > 0, "'{}' never differs from the reference", variant.0);
    }
}

#[test]
fn legal_variants_raise_no_alarm() {
    assert_no_alarm(8000);
}

#[test]
#[ignore = "takes several minutes"]
fn legal_variants_raise_no_alarm_in_a_million_cases() {
    assert_no_alarm(1_000_000);
}
