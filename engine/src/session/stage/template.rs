//! A stage that is lowered and fused once, for all the sizes that its guards admit.

use std::sync::{Arc, OnceLock};

use tensorproof_ir::{Datum, Result};
use tensorproof_kernels::ForkSafeMutex;

use super::start::{Form, Held};
use super::walk::{Traced, walk};
use super::{Start, large, small_bytes};
use crate::Pass;
use crate::plan::{Optimized, Planner, Precedent};
use crate::program::{Constant, Size, SymbolicType, Tape};
use crate::session::listing::Listing;

pub(in crate::session) struct Template {
    /// The fingerprint of the [`Form`] that it starts from.
    pub form: u64,
    pub tape: Tape,
    pub(super) program: Optimized,
    /// There is a place for one if any size can change.
    pub(super) precedent: Option<ForkSafeMutex<Option<Arc<Precedent>>>>,
    /// The results of folding. Other templates find these for as long as this lives.
    folded: Vec<Constant>,
    /// The types that the continuation speaks of.
    pub(super) results: Vec<Datum<SymbolicType>>,
    pub continuation: Continuation,
    /// About the memory that it holds, apart from its large constants.
    pub own_bytes: usize,
    all_bytes: OnceLock<usize>,
}

pub(in crate::session) enum Continuation {
    /// The results are the plan's outputs, and those of the model or of a loop's body.
    End,
    /// The one result is the plan's last output, and decides the next stage.
    Resume(Next),
    /// The results are the plan's last outputs, and the first states of a loop that has stages of
    /// its own. That has this `number` in [`Listing::loops`], and at most so many `trips`.
    Repeat { number: usize, trips: u64, next: Next },
}

/// The next stage's inputs are the model's, then those that are `kept` of the rest of this one's,
/// then the outputs that are not results.
pub(in crate::session) struct Next {
    pub kept: Vec<usize>,
    pub(super) form: Form,
    /// What each variable of the form is in this stage.
    pub(super) variables: Vec<Size>,
}

impl Template {
    pub(super) fn trace(
        planner: &Planner,
        listing: &Listing,
        form: u64,
        start: &Start,
    ) -> Result<Template> {
        let (traced, tape) = Tape::record(&start.variables, || walk(planner, listing, start));
        let Traced { program, folded, results, continuation } = traced?;
        // The cache's key has a copy of the last answer.
        let answers = start.form.answers.iter().map(|answer| match answer {
            Held::Constant(constant, _) => 2 * constant.ty().byte_len(),
            _ => 0,
        });
        let own_bytes =
            program.own_bytes() + tape.own_bytes() + small_bytes(&folded) + answers.sum::<usize>();
        // Whether a layer uses Winograd's algorithm depends on all the layers before it.
        let may_rebind = !start.variables.is_empty() && !planner.options.uses(Pass::Winograd);
        let precedent = may_rebind.then(Default::default);
        let all_bytes = OnceLock::new();
        Ok(Template {
            form,
            tape,
            program,
            precedent,
            folded,
            results,
            continuation,
            own_bytes,
            all_bytes,
        })
    }

    /// About all the memory that it holds, once a plan has packed its constants.
    pub(super) fn all_bytes(&self) -> usize {
        let large = || self.large_constants().map(Constant::resident_bytes).sum::<usize>();
        *self.all_bytes.get_or_init(|| self.own_bytes + large())
    }

    /// What was folded for it, and may be shared with others.
    pub(in crate::session) fn large_constants(&self) -> impl Iterator<Item = &Constant> {
        large(&self.folded)
    }
}
