//! Plans a model as far as its shapes are known.
//!
//! Usually that is all the way. Where a shape or a branch depends on data, the stage ends by
//! computing that data, and a further stage is planned for each value that it turns out to have.

mod loops;
mod start;
mod suspend;
mod template;
mod walk;

use std::sync::Arc;

use tensorproof_ir::{Datum, Result, TensorType};

pub(super) use self::start::Start;
pub(super) use self::template::{Continuation, Next, Template};
use super::cache::StageCache;
use super::listing::Listing;
use crate::plan::{Plan, Planner};
use crate::program::{Constant, Valuation, fingerprint};

/// A template, bound to one set of sizes.
pub(super) struct Stage {
    pub template: Arc<Template>,
    sizes: Valuation,
    pub plan: Plan,
    /// The types that its [`Continuation`] speaks of.
    pub results: Vec<Datum<TensorType>>,
    /// How many stages come before this one.
    pub depth: usize,
    /// About the memory that it holds, apart from its template and its large constants.
    pub own_bytes: usize,
    /// About all the memory that it and the stages before it hold.
    pub run_bytes: usize,
}

impl Stage {
    /// Binds a template that one of the `known` stages has, or failing that a new one.
    pub(super) fn new(
        planner: &Planner,
        listing: &Listing,
        known: &StageCache,
        start: &Start,
    ) -> Result<Stage> {
        let form = fingerprint(&start.form);
        let (template, sizes) = match known.find_template(form, &start.variables) {
            Some(found) => found,
            None => {
                let template = Template::trace(planner, listing, form, start)?;
                let sizes = template.tape.replay(&start.variables);
                (Arc::new(template), sizes.expect("guards hold for the sizes that left them"))
            }
        };
        let plan = planner.plan_by(&template.program, &sizes, template.precedent.as_ref());
        let plan = plan.map_err(|error| listing.blame(error))?;
        let results = template.results.iter().map(|datum| datum.try_map(|ty| sizes.ty(ty)));
        let results = results.collect::<Result<_>>()?;
        let own_bytes = plan.own_bytes() + small_bytes(&plan.derived);
        let packed: usize = large(&plan.derived).map(Constant::resident_bytes).sum();
        let run_bytes = start.earlier_bytes + own_bytes + template.all_bytes() + packed;
        Ok(Stage { template, sizes, plan, results, depth: start.depth, own_bytes, run_bytes })
    }

    /// Where the stage that follows begins, but for what the run has yet to tell it.
    pub(super) fn start_of(&self, Next { form, variables, .. }: &Next) -> Start {
        Start {
            form: form.clone(),
            variables: variables.iter().map(|&size| self.sizes.signed(size)).collect(),
            depth: self.depth + 1,
            earlier_bytes: self.run_bytes,
        }
    }

    /// What was packed for it, and may be shared with others.
    pub(super) fn large_constants(&self) -> impl Iterator<Item = &Constant> {
        large(&self.plan.derived)
    }
}

fn small_bytes(constants: &[Constant]) -> usize {
    constants.iter().filter_map(Constant::small_bytes).map(<[u8]>::len).sum()
}

fn large(constants: &[Constant]) -> impl Iterator<Item = &Constant> {
    constants.iter().filter(|constant| constant.small_bytes().is_none())
}
