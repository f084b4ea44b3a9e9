//! Chooses the stored vectors: a small case of each property, and more until every op and element
//! type has appeared.

use std::collections::HashSet;
use std::ops::Range;

use tensorproof_conformance::export::{ARCHIVE_FAULTS, bad_archives, elements, generate};
use tensorproof_conformance::vector::{Test, Vector};
use tensorproof_conformance::{Law, Property, Target};
use tensorproof_ir::{DType, Op};
use tensorproof_reference::Profile;

/// Seeds that are looked at for each property.
const SEEDS: u64 = 24;

/// The elements of a case that is short enough to read, and of the largest that is stored.
const READABLE: usize = 200;
const LARGEST: usize = 6000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Feature {
    Op(Op),
    Result(DType),
}

pub(crate) fn all_features() -> impl Iterator<Item = Feature> {
    let ops = Op::ALL.iter().map(|&op| Feature::Op(op));
    ops.chain(DType::ALL.iter().map(|&dtype| Feature::Result(dtype)))
}

/// The ops that a vector runs, and the types of the results that it checks.
pub(crate) fn features(vector: &Vector) -> Vec<Feature> {
    let Test::Results { case, expected, .. } = &vector.test else { return Vec::new() };
    let ops = case.model.graph.all_nodes().into_iter().map(|node| Feature::Op(node.op));
    let checked =
        expected.iter().flatten().filter(|sets| sets.coverage().vacuous < sets.ty().count());
    ops.chain(checked.map(|sets| Feature::Result(sets.ty().dtype()))).collect()
}

pub(crate) fn vectors() -> Vec<Vector> {
    let mut chosen: Vec<Vector> = Vec::new();
    let mut spares = Vec::new();
    for property in Property::all() {
        let mut candidates: Vec<_> = candidates(property, 0..SEEDS).collect();
        // The first of a telling size, or failing that the smallest.
        candidates
            .sort_by_key(|vector| (outputs(vector) < 4, elements(&vector.test).max(READABLE)));
        let mut candidates = candidates.into_iter();
        chosen.extend(candidates.next());
        spares.extend(candidates);
    }
    spares.sort_by_key(|vector| elements(&vector.test));
    // Little but a cast gives the narrowest types, and only at the newest opsets.
    let casts = candidates(Property::named("cast/Cast").unwrap(), SEEDS..20_000);
    let mut covered: HashSet<Feature> = chosen.iter().flat_map(features).collect();
    for spare in spares.into_iter().chain(casts) {
        if !features(&spare).iter().all(|feature| covered.contains(feature)) {
            covered.extend(features(&spare));
            chosen.push(spare);
        }
        if covered.len() == all_features().count() {
            break;
        }
    }
    chosen.extend(bad_archives(0).take(ARCHIVE_FAULTS));
    chosen
}

fn candidates(property: &Property, seeds: Range<u64>) -> impl Iterator<Item = Vector> {
    let vector =
        |seed| generate(property, seed, &Target::default(), Profile::default(), &(0..=LARGEST));
    let is_telling = |vector: &Vector| property.law == Law::Refused || outputs(vector) > 0;
    seeds.filter_map(vector).filter(is_telling)
}

fn outputs(vector: &Vector) -> usize {
    vector.test.expected().into_iter().flatten().flatten().map(|sets| sets.ty().count()).sum()
}
