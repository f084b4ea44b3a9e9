//! From a failing case to a bug report.
//!
//! A failure that is the backend's fault (`triage`) waits in the `tracker`, is shrunk (`reduce`) and
//! tried under other settings (`blame`), is merged with others of its `cause`, is given a `rank`,
//! and is written out as a `folder`.

mod blame;
mod cause;
mod folder;
mod listed;
mod mark;
mod rank;
mod reduce;
mod rounding;
mod script;
mod tracker;
mod triage;

use std::collections::BTreeSet;
use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tensorproof_ir::Node;
use tensorproof_reference::{self as reference, AllowedTensor, Profile};

use self::cause::Cause;
pub(crate) use self::cause::slug;
pub(crate) use self::listed::{Replayed, replay};
pub use self::rank::{Rank, Standard};
pub(crate) use self::reduce::{investigate, reduce};
pub(crate) use self::tracker::{Suspect, Tracker, merge};
pub(crate) use self::triage::{Triage, triage};
use crate::backend::{Failure, Kind, Settings};
use crate::{Judge, Liberties, Trial, text};

/// Where a case came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The property that generated it, or the node of a user's model that it was cut around.
    pub property: String,
    /// The seed that it was generated from.
    pub seed: u64,
}

/// One fault of a backend, shown by the smallest case that was found for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    /// The kind, the ops and the conditions that matter, such as `wrong-conv-dilations`.
    pub name: String,
    /// How the backend failed.
    pub kind: Kind,
    /// How much it matters.
    #[serde(default)]
    pub rank: Rank,
    /// Whose rule it breaks.
    #[serde(default)]
    pub breaks: Standard,
    /// What went wrong.
    pub message: String,
    /// The case that was shrunk to this one.
    #[serde(flatten)]
    pub origin: Origin,
    /// The settings under which it fails, where they are not the defaults.
    pub settings: Settings,
    /// Whether it goes away with optimisation off, if the backend has such a setting.
    pub needs_optimisation: Option<bool>,
    /// The optimiser's passes without which it goes away.
    #[serde(default)]
    pub passes: Vec<String>,
    /// What else was learnt about when it happens.
    pub remarks: Vec<String>,
    /// Whether shrinking ran to its end.
    pub is_shrunk: bool,
    /// The graph and its inputs, as text.
    pub case: String,
    /// The graph's nodes.
    pub nodes: Vec<Sketch>,
    /// The elements in the largest input or constant.
    pub largest_tensor: usize,
    /// The allowed values of the output at fault.
    pub expected: Option<String>,
    /// What the backend returned for that output.
    pub actual: Option<String>,
    /// The failing cases that were put down to this fault.
    pub hits: u64,
    /// The properties that those cases came from.
    pub properties: BTreeSet<String>,
    /// A command that finds it again.
    pub command: String,
    /// If it was [expected](crate::report::Expectations), the reason that was given.
    pub known: Option<String>,
    /// How far it moves the outputs of a user's model, as a share of their largest value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<f64>,
    cause: Cause,
    /// The case itself, unless this finding was read from a report.
    #[serde(skip)]
    example: Option<Counterexample>,
    /// A Python script that has been seen to fail on it.
    #[serde(skip)]
    script: Option<String>,
}

/// Enough of a node to draw it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sketch {
    /// The op.
    pub op: String,
    /// The node's name, which may be empty.
    pub name: String,
    /// The values that it reads.
    pub inputs: Vec<String>,
    /// The values that it makes.
    pub outputs: Vec<String>,
}

/// A trial that failed: the material of a [`Finding`].
#[derive(Clone, Debug)]
pub(crate) struct Counterexample {
    trial: Trial,
    failure: Failure,
    /// What the backend was held to, under the trial's settings.
    profile: Profile,
    /// Whether the reference can show the failure from this case alone.
    is_proof: bool,
    /// Whether it has been put down to a Cast that does not round.
    skips_rounding: bool,
}

impl Counterexample {
    pub(crate) fn new(judge: &Judge, trial: Trial, failure: Failure) -> Counterexample {
        Counterexample {
            profile: judge.profile_for(&trial.settings),
            trial,
            failure,
            is_proof: true,
            skips_rounding: false,
        }
    }

    /// As [`Counterexample::new`], with a further run if that may show the cause.
    pub(crate) fn examined(judge: &mut Judge, trial: Trial, failure: Failure) -> Counterexample {
        let skips_rounding = rounding::is_skipped(judge, &trial, &failure);
        Counterexample { skips_rounding, ..Counterexample::new(judge, trial, failure) }
    }

    fn cause(&self) -> Cause {
        let cause = Cause::of(&self.trial, &self.failure);
        if self.skips_rounding { cause.of_skipped_rounding() } else { cause }
    }

    /// The same, of a case that is too large for the reference, or that fails only in its model.
    pub(crate) fn without_proof(self) -> Counterexample {
        Counterexample { is_proof: false, ..self }
    }

    /// The allowed values of the output at fault.
    fn allowed(&self) -> Option<AllowedTensor> {
        let (bad, case) =
            (self.failure.output.as_ref().filter(|_| self.is_proof)?, &self.trial.case);
        let outputs = reference::allowed(&case.model, &case.runs[bad.run], &self.profile).ok()?;
        outputs.into_iter().nth(bad.position)
    }
}

impl Finding {
    pub(crate) fn new(origin: Origin, example: Counterexample) -> Finding {
        let Counterexample { trial, failure, .. } = &example;
        let (graph, cause) = (&trial.case.model.graph, example.cause());
        let tensors = trial.case.all_leaves();
        let sketch = |node: &Node| Sketch {
            op: node.op.to_string(),
            name: node.name.clone(),
            inputs: node.uses().map(String::from).collect(),
            outputs: node.outputs.clone(),
        };
        let (rank, breaks) = rank::grade(&example, &cause, false);
        Finding {
            name: cause.name(),
            kind: failure.kind,
            rank,
            breaks,
            message: failure.message.clone(),
            settings: trial.settings.clone(),
            needs_optimisation: None,
            passes: Vec::new(),
            remarks: Vec::new(),
            is_shrunk: false,
            case: text::case(&trial.case),
            nodes: graph.nodes.iter().map(sketch).collect(),
            largest_tensor: tensors.map(|(_, tensor)| tensor.count()).max().unwrap_or(0),
            expected: example.allowed().as_ref().map(text::allowed),
            actual: failure.output.as_ref().map(|bad| text::tensor(&bad.actual)),
            hits: 1,
            properties: [origin.property.clone()].into(),
            command: String::new(),
            known: None,
            effect: None,
            origin,
            cause,
            example: Some(example),
            script: None,
        }
    }

    /// The same, once shrinking has shown that it needs all that its case has.
    fn shrunk(self) -> Finding {
        let graded = self.example.as_ref().map(|it| rank::grade(it, &self.cause, true));
        let (rank, breaks) = graded.unwrap_or((self.rank, self.breaks));
        Finding { rank, breaks, is_shrunk: true, ..self }
    }

    /// The ops of its case.
    pub fn ops(&self) -> impl Iterator<Item = &str> {
        self.cause.conditions.ops.iter().map(String::as_str)
    }

    /// The liberties that would excuse it. A campaign admits them once it has this finding.
    pub fn liberties(&self) -> &Liberties {
        &self.cause.liberties
    }

    /// The options that declare its liberties, if it has any.
    pub fn declaration(&self) -> Option<String> {
        let changes = self.liberties().iter().map(|it| it.declaration());
        let options = changes.map(|(name, value)| format!("--profile {name}={value}")).join(" ");
        (!options.is_empty()).then_some(options)
    }

    /// Whether `suspect` needs no explanation beyond this finding.
    pub(crate) fn explains(&self, suspect: &Suspect) -> bool {
        self.cause.explains(&suspect.cause)
    }

    /// Whether a search for a smaller case would be wasted.
    fn is_small(&self) -> bool {
        self.nodes.len() <= 2 && self.largest_tensor <= 8
    }
}

/// Prints the whole story, without the name.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\n{}\n", self.message, self.case)?;
        if let Some((expected, actual)) = self.expected.as_ref().zip(self.actual.as_ref()) {
            writeln!(f, "expected {expected}\nactual   {actual}\n")?;
        }
        let (rank, breaks) = (self.rank, self.breaks);
        writeln!(f, "Rank: {rank} ({})\nBreaks: {breaks} ({})", rank.meaning(), breaks.meaning())?;
        if let Some(options) = self.declaration() {
            writeln!(
                f,
                "It is a liberty, which the rest of the run admitted. Declare it: {options}"
            )?;
        }
        self.remarks.iter().try_for_each(|remark| writeln!(f, "{remark}"))?;
        if self.properties.len() > 1 {
            let more = if self.properties.len() > 12 { ", ..." } else { "" };
            let some = self.properties.iter().take(12).format(", ");
            writeln!(f, "It was seen {} times, in {some}{more}", self.hits)?;
        }
        if !self.is_shrunk {
            writeln!(f, "It is not fully shrunk.")?;
        }
        write!(f, "Reproduce: {}", self.command)
    }
}
