//! Feeding inputs that have a default.
//!
//! A default is folded and packed as any constant is, so it costs nothing until it is fed. Feeding
//! it takes a second session, for a model in which that input is an ordinary one.

use std::collections::BTreeSet;
use std::sync::Arc;

use tensorproof_ir::{Result, Tensor};

use super::{PlanCache, Session};

/// A session for each set of optional inputs that has been fed.
pub(super) type Variants = PlanCache<BTreeSet<String>, Session>;

impl Session {
    /// As [`Session::run`], with inputs by name. They may include those that have a default.
    pub fn run_named<'a>(
        &self,
        feeds: impl IntoIterator<Item = (&'a str, Tensor)>,
    ) -> Result<Vec<Tensor>> {
        let feeds: Vec<_> = feeds.into_iter().collect();
        let variant = self.feeding(feeds.iter().map(|&(name, _)| name))?;
        let session = variant.as_deref().unwrap_or(self);
        session.run(&session.graph().order_inputs(feeds)?)
    }

    /// The session whose inputs are this one's and then the optional inputs among `names`, or
    /// `None` if there are none. It is made on first use, and kept.
    pub fn feeding<'a>(
        &self,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Result<Option<Arc<Session>>> {
        let names: BTreeSet<&str> = names.into_iter().collect();
        let optional = self.graph().defaulted_inputs().map(|input| &input.name);
        let fed: BTreeSet<String> =
            optional.filter(|name| names.contains(name.as_str())).cloned().collect();
        if fed.is_empty() {
            return Ok(None);
        }
        let make = || {
            let mut model = self.rebuild_model()?;
            model.graph.require_inputs(|name| fed.contains(name));
            Ok((fed.clone(), Session::new(model, &self.options)?))
        };
        self.variants.find_or_make(|known| *known == fed, make).map(Some)
    }
}
