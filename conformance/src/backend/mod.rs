//! The runtimes under test, behind one trait.

#[cfg(feature = "engine")]
mod engine;
mod failure;
mod limit;
mod python;
mod remote;
mod rewriter;
mod spec;

use std::collections::BTreeMap;
use std::num::NonZero;

use serde::Deserialize;
use tensorproof_ir::Tensor;
use tensorproof_reference::Profile;

#[cfg(feature = "engine")]
pub(crate) use self::engine::Engine;
pub use self::failure::{BadOutput, Failure, Kind, Symptom};
pub use self::limit::{Limit, interrupt, is_interrupted};
pub use self::python::Runtime;
pub use self::remote::{RunModel, serve};
pub use self::rewriter::Rewriter;
pub use self::spec::Spec;
use crate::threads::cores;
use crate::{Case, Source, Target};

/// The outputs of each run of a [`Case`], in the order of the graph's outputs.
pub type Outputs = Vec<Vec<Tensor>>;

/// The [`Knob`]s that are not at their defaults, by name.
pub type Settings = BTreeMap<String, String>;

/// Something that runs models.
pub trait Backend: Send {
    /// What this backend is, and what it takes.
    fn description(&self) -> &Description;

    /// Prepares the case's model once and runs it on each set of inputs in turn. The backend must
    /// stay usable after any failure.
    fn run(&mut self, case: &Case, settings: &Settings, limit: &Limit) -> Result<Outputs, Failure>;

    /// Drops whatever earlier models have left behind, as a new process would.
    fn restart(&mut self) {}

    /// What it makes of `case` before it runs it, if it can say, for a finding to quote.
    fn show(&mut self, _case: &Case, _settings: &Settings, _limit: &Limit) -> Option<String> {
        None
    }

    /// `profile`, with any further liberty that `settings` give the backend.
    fn widen(&self, profile: Profile, _settings: &Settings) -> Profile {
        profile
    }
}

/// What a [`Backend`] says of itself.
#[derive(Clone, Debug)]
pub struct Description {
    /// The runtime's name.
    pub name: String,
    /// The runtime's version.
    pub version: String,
    /// What it may be sent.
    pub target: Target,
    /// The liberties that it may take with arithmetic.
    pub profile: Profile,
    /// Whether it has said that it takes a variance in one pass, which the default only tolerates.
    pub declares_one_pass_variance: bool,
    /// Its options.
    pub knobs: Vec<Knob>,
    /// Its optimiser's passes, in the order in which they run. [`Knob::DISABLE`] turns them off.
    pub passes: Vec<String>,
    /// Whether it tells a lack of support from an error, so that any refusal of a valid model is
    /// a finding.
    pub strict: bool,
    /// Its Python adapter, if it has one, around which a finding's script is written.
    pub python: Option<Runtime>,
}

impl Description {
    /// A backend with no options and the default profile, which promises nothing more.
    pub fn new(name: impl Into<String>, version: impl Into<String>, target: Target) -> Self {
        Description {
            name: name.into(),
            version: version.into(),
            target,
            profile: Profile::default(),
            declares_one_pass_variance: false,
            knobs: Vec::new(),
            passes: Vec::new(),
            strict: false,
            python: None,
        }
    }

    /// Declares the optimiser's passes, and with them the knob that turns them off.
    pub fn with_passes(mut self, passes: impl IntoIterator<Item = impl ToString>) -> Self {
        self.passes = passes.into_iter().map(|pass| pass.to_string()).collect();
        self.knobs.extend((!self.passes.is_empty()).then(|| Knob::text(Knob::DISABLE, "")));
        self
    }

    /// The option called `name`.
    pub fn knob(&self, name: &str) -> Option<&Knob> {
        let is_called = |knob: &&Knob| match knob.name.strip_suffix('*') {
            Some(family) => name.strip_prefix(family).is_some_and(|rest| !rest.is_empty()),
            None => knob.name == name,
        };
        self.knobs.iter().find(is_called)
    }

    /// `settings`, with the option called `name` at `value` if there is such an option.
    pub(crate) fn set(&self, mut settings: Settings, name: &str, value: &str) -> Settings {
        match self.knob(name) {
            Some(knob) if knob.default == value => settings.remove(name),
            Some(knob) if knob.takes(value) => settings.insert(name.into(), value.into()),
            _ => None,
        };
        settings
    }

    /// The settings with which a model is usually deployed, and then the `fixed` ones.
    pub(crate) fn deployed(&self, fixed: &Settings) -> Settings {
        let usual = [(Knob::THREADS, cores().to_string()), (Knob::SHAPES, "fixed".into())];
        self.adopt(&usual.map(|(name, value)| (name.into(), value)).into(), fixed)
    }

    /// Those of a stored case's settings that this backend has, and then the `fixed` ones.
    pub(crate) fn adopt(&self, stored: &Settings, fixed: &Settings) -> Settings {
        let all = stored.iter().chain(fixed);
        all.fold(Settings::new(), |so_far, (name, value)| self.set(so_far, name, value))
    }

    /// Settings in which each option is [varied](Knob::varied) as often as it asks.
    pub(crate) fn random_settings(&self, source: &Source) -> Settings {
        let varied = self.knobs.iter().filter(|knob| source.chance(knob.varied));
        varied.fold(Settings::new(), |so_far, knob| knob.set(&so_far, &source.pick(&knob.values)))
    }
}

/// An option of a backend. Campaigns vary it, and findings say whether it matters.
#[derive(Clone, Debug, Deserialize)]
pub struct Knob {
    /// The key in [`Settings`]. A name that ends in `*` stands for every key that starts so.
    pub name: String,
    /// The values, the plainest first.
    pub values: Vec<String>,
    /// The value when none is set.
    pub default: String,
    /// The percentage of cases for which a campaign picks a value at random.
    #[serde(default)]
    pub varied: usize,
    /// What a user may set it to besides.
    #[serde(default)]
    pub others: Others,
}

/// The values that a [`Knob`] takes beyond those that it lists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Others {
    /// No others.
    #[default]
    None,
    /// Any whole number from 1.
    Counts,
    /// Any text.
    Text,
}

impl Knob {
    /// The knob whose plainest value turns every graph rewrite off.
    pub const OPTIMISATION: &str = "optimisation";

    /// The engine's knob for constant folding.
    pub(crate) const FOLDING: [&str; 1] = ["fold"];

    /// The engine's knobs for fusion.
    pub(crate) const FUSION: [&str; 2] = ["fuse-maps", "fuse-epilogues"];

    /// The knob that lists the passes to leave out, with commas between them.
    pub const DISABLE: &str = "disable";

    /// The knob for the number of threads.
    pub(crate) const THREADS: &str = "threads";

    /// The knob that says whether a runtime is told the sizes of symbolic dimensions.
    pub(crate) const SHAPES: &str = "shapes";

    /// An option that takes `values`, the plainest first.
    pub fn new(
        name: impl ToString,
        values: impl IntoIterator<Item = impl ToString>,
        default: impl ToString,
        varied: usize,
    ) -> Knob {
        let values = values.into_iter().map(|value| value.to_string()).collect();
        let (name, default) = (name.to_string(), default.to_string());
        Knob { name, values, default, varied, others: Others::None }
    }

    /// The number of threads, which is one unless a campaign picks another of `values`.
    pub(crate) fn threads(values: &[usize], varied: usize) -> Knob {
        Knob { others: Others::Counts, ..Knob::new(Knob::THREADS, values, 1, varied) }
    }

    /// An option that only a user sets, to any text.
    pub(crate) fn text(name: &str, default: &str) -> Knob {
        Knob { others: Others::Text, ..Knob::new(name, [default], default, 0) }
    }

    /// Whether it may be set to `value`.
    pub fn takes(&self, value: &str) -> bool {
        self.values.iter().any(|listed| listed == value)
            || self.others == Others::Text
            || self.others == Others::Counts && value.parse::<NonZero<u16>>().is_ok()
    }

    /// `settings`, with this option at `value`.
    pub fn set(&self, settings: &Settings, value: &str) -> Settings {
        let mut settings = settings.clone();
        settings.insert(self.name.clone(), value.into());
        settings.retain(|name, value| *name != self.name || *value != self.default);
        settings
    }
}
