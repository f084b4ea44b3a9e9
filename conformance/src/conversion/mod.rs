//! Where a conversion damaged a model: to a narrower float, by quantising, or by rewriting its graph.
//!
//! Both models run a node at a time (`step`, `trace`), so that every result is rounded as it is
//! written. `matching` finds the tensor of BEFORE that each of AFTER's stands for, which cuts the graphs
//! into pairs of `region`s. A region's own error is the one it makes on BEFORE's values (`noise`), and
//! its effect is what that does to BEFORE's outputs (`effects`). Those with an effect are `causes`, of a
//! kind (`diagnosis`). Lost precision has a `remedy`, and a changed function a `proof`, which is shrunk
//! to a `witness`.

mod causes;
mod diagnosis;
mod disjoint;
mod effects;
mod interface;
mod matching;
mod mixed;
mod noise;
mod observed;
mod ops;
mod page;
mod pair;
mod proof;
mod region;
mod remedy;
mod repairs;
mod report;
mod step;
mod study;
mod trace;
mod witness;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tensorproof_ir::{Error, ErrorKind, Model, Result, Tensor, require, unsupported};

pub use self::interface::reconcile;
use self::matching::Matching;
pub use self::noise::Snr;
use self::region::Pairing;
pub use self::report::{Cause, Comparison, Damage, Measured, Output, Remedy, Verdict};
use self::step::Runtime;
use self::study::Study;
use self::trace::Trace;
pub use self::witness::Witness;
use crate::backend::Settings;
use crate::{Case, Judge};

/// An error of a hundredth of the signal. What stays above it is no cause, and needs no remedy.
const SOUND: Snr = Snr(40.0);

/// A model, and what a report calls it.
pub struct Named {
    /// Such as the name of its file.
    pub name: String,
    /// The model.
    pub model: Model,
}

/// How to [`compare`].
pub struct Options {
    /// The ratio below which an output is damaged.
    pub min_snr: Snr,
    /// About how long to spend on ranking causes and on the remedy. The verdict does not depend on it.
    pub time: Duration,
    /// What runs AFTER, and how. Without one the engine does, rounding at every node.
    pub backend: Option<(Judge, Settings)>,
}

impl Default for Options {
    fn default() -> Self {
        Options { min_snr: Snr(6.0), time: Duration::from_secs(20), backend: None }
    }
}

/// Runs both models on the `inputs` of `before`, and says where and how `after` departs from it.
///
/// It is an error if their inputs or outputs differ, or if either has a node that cannot run.
pub fn compare(
    mut before: Named,
    mut after: Named,
    inputs: Vec<Tensor>,
    options: Options,
) -> Result<Comparison> {
    let started = Instant::now();
    reconcile(&mut before.model.graph, &after.model.graph)?;
    let adapted = interface::adapt(&before.model.graph, &inputs, &mut after.model.graph)?;
    let retypings = interface::retypings(&before.model.graph, &after.model.graph);
    let runtime = options.backend.map(|(judge, settings)| {
        let settings = judge.backend.description().deployed(&settings);
        Runtime { judge: Mutex::new(judge), settings }
    });
    let trace = |Named { name, model }, inputs| {
        let trace = check(&model, runtime.is_some())
            .and_then(|()| Trace::new(Case { model, runs: vec![inputs] }, runtime.as_ref()));
        trace.map_err(|error| error.in_file(&name)).map(|trace| (name, trace))
    };
    let (before_name, mut before) = trace(before, inputs)?;
    before.failure.take().map_or(Ok(()), |error| Err(error.in_file(&before_name)))?;
    let (after_name, after) = trace(after, adapted)?;
    let in_after = |error: Error| error.in_file(&after_name);
    let matching = Matching::find(&before, &after).map_err(in_after)?;
    let pairing = Pairing::new(&before, &after, matching);
    let mut study = Study::new(pairing, runtime.as_ref(), options.min_snr).map_err(in_after)?;
    study.run(options.time);
    let mut comparison = study.conclude([before_name, after_name]);
    comparison.notes.splice(..0, retypings);
    Ok(Comparison { seconds: started.elapsed().as_secs_f64(), ..comparison })
}

/// Refuses a model that cannot be compared. Ops that the engine lacks need a backend.
fn check(model: &Model, has_backend: bool) -> Result<()> {
    let graph = &model.graph;
    require!(!graph.outputs.is_empty(), "it has no outputs");
    if let Some(value) = graph.inputs.iter().chain(&graph.outputs).find(|it| it.unknown.is_some()) {
        let cause = unsupported!("comparing values of type {}", value.describe_type());
        return Err(Error::from(cause).in_tensor(&value.name));
    }
    match model.validate() {
        Err(error) if error.kind() == ErrorKind::Unsupported && has_backend => {
            model.validate_form()
        }
        Err(error @ Error::UnsupportedOps { .. }) => {
            Err(unsupported!("{error}; name a backend that runs them").into())
        }
        checked => checked,
    }
}
