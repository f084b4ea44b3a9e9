//! Named laws, each with a generator of cases.

use std::sync::LazyLock;

use globset::{Glob, GlobMatcher};
use tensorproof_ir::{Result, invalid};

use crate::generate::{ROTA, Recipe, recipes};
use crate::{Case, Law, Source, Target};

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
            let property = |(name, law, weight, recipe)| Property { name, law, weight, recipe };
            recipes().map(property).collect()
        });
        &ALL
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
    Ok(Glob::new(text).map_err(|error| invalid!("{error}"))?.compile_matcher())
}
