//! Named laws, each with a generator of cases.

use std::sync::LazyLock;

use globset::{Glob, GlobMatcher};
use itertools::Itertools;
use tensorproof_ir::{Op, Result, require};

use super::draft::ROTA;
use super::recipe::Recipe;
use super::{Entry, Source, invalid, kernels, laws, long_sums, networks, ops, patterns};
use crate::case::{Case, Law, Target};

/// A named law with a generator, such as `conv/grouped`.
#[derive(Debug)]
pub struct Property {
    /// The family, a slash, and what is particular to this property.
    pub name: String,
    /// What must hold.
    pub law: Law,
    /// Its share of a campaign's cases, against the other properties' weights.
    pub weight: usize,
    recipe: Recipe,
}

impl Property {
    /// Every property, in a fixed order.
    pub fn all() -> &'static [Property] {
        static ALL: LazyLock<Vec<Property>> = LazyLock::new(|| {
            let valid = patterns::all().chain(networks::all()).chain(kernels::ALL);
            let valid = valid.map(|entry| (Law::Allowed, entry));
            let invalid = invalid::ALL.iter().map(|entry| (Law::Refused, entry));
            let laws = laws::ALL.iter().map(|(law, entry)| (*law, entry));
            let graphs = valid.chain(invalid).chain(laws).map(Property::of_graph);
            let probes = long_sums::ALL.iter().map(Property::of_probes);
            Op::ALL.iter().map(|&op| Property::of_op(op)).chain(graphs).chain(probes).collect()
        });
        &ALL
    }

    fn of_op(op: Op) -> Property {
        let ops::Generator { family, weight, .. } = ops::generator(op);
        let name = format!("{family}/{}", op.name());
        Property { name, law: Law::Allowed, weight, recipe: Recipe::Op(op) }
    }

    fn of_graph((law, &(name, weight, since, pattern)): (Law, &Entry)) -> Property {
        Property { name: name.into(), law, weight, recipe: Recipe::Graph(since, pattern) }
    }

    fn of_probes(&(name, weight, since, pattern): &Entry) -> Property {
        let recipe = Recipe::Probe(since, pattern);
        Property { name: name.into(), law: Law::Allowed, weight, recipe }
    }

    /// The properties whose name, or either half of it, matches one of `globs`. With no globs,
    /// that is all of them.
    pub fn select(globs: &[String]) -> Result<Vec<&'static Property>> {
        select(globs, Property::all(), |property| &property.name)
    }

    /// The property called `name`.
    pub fn named(name: &str) -> Option<&'static Property> {
        Property::all().iter().find(|property| property.name == name)
    }

    /// Whether `target` can be sent this property's cases.
    pub fn applies_to(&self, target: &Target) -> bool {
        let is_fair = self.law == Law::Allowed || !target.standard_only;
        is_fair && self.recipe.opsets(target).next().is_some()
    }

    /// The case that `seed` stands for. The property must [apply to](Self::applies_to) `target`.
    pub fn case(&self, seed: u64, target: &Target) -> Case {
        // The name is mixed in, or every property would make the same first choices for a seed.
        let name = twox_hash::XxHash3_64::oneshot(self.name.as_bytes());
        self.recipe.case(self.law, seed % ROTA, &mut Source::from_seed(seed ^ name), target)
    }

    /// The case that `source` leads to. The property must [apply to](Self::applies_to) `target`.
    pub fn generate(&self, source: &mut Source, target: &Target) -> Case {
        self.recipe.case(self.law, source.below(ROTA as usize) as u64, source, target)
    }
}

/// A pattern for the names of properties or findings.
pub(crate) fn glob(text: &str) -> Result<GlobMatcher> {
    Ok(Glob::new(text).map_err(|error| tensorproof_ir::invalid!("{error}"))?.compile_matcher())
}

/// The items that `globs` select by name, as for [`Property::select`]. A glob that selects nothing
/// is an error.
pub(crate) fn select<T>(
    globs: &[String],
    items: impl IntoIterator<Item = T>,
    name: impl Fn(&T) -> &str,
) -> Result<Vec<T>> {
    let matches = |glob: &GlobMatcher, item: &T| {
        glob.is_match(name(item)) || name(item).split('/').any(|half| glob.is_match(half))
    };
    let globs: Vec<_> = globs.iter().map(|text| glob(text)).try_collect()?;
    let is_selected = |item: &T| globs.is_empty() || globs.iter().any(|glob| matches(glob, item));
    let selected = items.into_iter().filter(is_selected).collect_vec();
    for glob in &globs {
        let is_used = selected.iter().any(|item| matches(glob, item));
        require!(is_used, "no property matches '{}'; `check --list` names them", glob.glob());
    }
    Ok(selected)
}

/// The seed of a property's case number `index`. Case 0 has the campaign's own seed, so that
/// `--seed S --cases 1` repeats any case.
pub fn case_seed(seed: u64, index: u64) -> u64 {
    // The scattering keeps neighbouring campaigns apart. The shift keeps seeds exact as doubles,
    // which is all that many readers of JSON have.
    let scattered = Source::from_seed(Source::from_seed(seed).bits() ^ index).bits() >> 20;
    if index == 0 { seed } else { scattered * ROTA + index % ROTA }
}

/// Another seed with the same place in the rota as `seed`, which is its own sibling number 0.
pub(crate) fn sibling_seed(seed: u64, number: u64) -> u64 {
    seed ^ (number * ROTA)
}
