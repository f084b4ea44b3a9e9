//! When two failures are the same fault.
//!
//! Shrinking strips a case of whatever it fails without. The ops, attributes and hazards that are
//! left are the conditions of the fault. Any case that meets them all, and fails in the same way,
//! is put down to it.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tensorproof_ir::schema::Presence;
use tensorproof_ir::{DType, Node, Op};
use tensorproof_reference::{Allowed, codec};

use super::mark::Mark;
use crate::backend::{BadOutput, Failure, Kind, Symptom};
use crate::judge::is_tiny;
use crate::{Case, Deviation, Law, Liberties, Trial};

/// The condition of a failure that would not repeat.
pub(super) const ERRATIC: &str = "erratic";

/// The ops of a case, and what is unusual about it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Conditions {
    pub(super) ops: BTreeSet<String>,
    traits: BTreeSet<String>,
}

/// What a failure is known by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Cause {
    pub(super) kind: Kind,
    #[serde(default)]
    symptom: Symptom,
    #[serde(default)]
    pub(super) deviation: Deviation,
    #[serde(flatten)]
    pub(super) conditions: Conditions,
    /// The words of the backend's error, which name the check that failed.
    #[serde(default)]
    wording: Option<String>,
    #[serde(default, rename = "lost_width")]
    pub(super) mark: Option<Mark>,
    /// The liberties that would excuse it.
    #[serde(default)]
    pub(super) liberties: Liberties,
}

impl Conditions {
    pub(super) fn of(case: &Case) -> Conditions {
        // A Constant node is just another way to spell an operand, unless there is nothing else.
        let mut nodes = case.model.graph.all_nodes();
        if nodes.iter().any(|node| node.op != Op::Constant) {
            nodes.retain(|node| node.op != Op::Constant);
        }
        let mut ops: BTreeSet<_> = nodes.iter().map(|node| plainest(node.op).to_string()).collect();
        if ops.is_empty() {
            ops.insert("Nothing".into());
        }
        let options = nodes.iter().flat_map(|node| options(node, case.model.opset));
        let families = dtypes(case, &nodes).filter_map(family);
        let traits = options
            .chain(hazards(case, &|_| false).into_iter().chain(families).map(String::from))
            .collect();
        Conditions { ops, traits }
    }

    fn add(&mut self, condition: &str) {
        self.traits.insert(condition.into());
    }

    /// Whether `other` meets each of these conditions.
    pub(super) fn hold_in(&self, other: &Conditions) -> bool {
        self.ops.is_subset(&other.ops) && self.traits.is_subset(&other.traits)
    }

    pub(super) fn share_an_op(&self, other: &Conditions) -> bool {
        !self.ops.is_disjoint(&other.ops)
    }

    /// Whether they name types other than `f32`, which fewer models use.
    pub(super) fn need_special_types(&self) -> bool {
        DType::ALL.iter().filter_map(|&dtype| family(dtype)).any(|it| self.traits.contains(it))
    }

    /// What is left without the ops that only move data, if there are both kinds.
    fn without_moves(&self) -> Option<Conditions> {
        const MOVES: [&str; 7] =
            ["Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"];
        let stays = |name: &&String| !name.split('.').next().is_some_and(|op| MOVES.contains(&op));
        let [ops, traits] = [&self.ops, &self.traits]
            .map(|all| all.iter().filter(stays).cloned().collect::<BTreeSet<_>>());
        (1..self.ops.len()).contains(&ops.len()).then_some(Conditions { ops, traits })
    }

    pub(super) fn has_one_op(&self) -> bool {
        self.ops.len() == 1
    }
}

/// An op that takes its type or shape from an example runs the same kernel as the one that is told.
fn plainest(op: Op) -> Op {
    match op {
        Op::CastLike => Op::Cast,
        Op::RandomNormalLike => Op::RandomNormal,
        Op::RandomUniformLike => Op::RandomUniform,
        op => op,
    }
}

/// The optional attributes that `node` sets, as `Op.name`, or as `Op.choice` for a named choice.
fn options(node: &Node, opset: u32) -> impl Iterator<Item = String> {
    let schema = node.op.schema(opset);
    let is_optional = move |name: &&String| {
        let attribute = schema.and_then(|schema| schema.attribute(name));
        attribute.is_some_and(|attribute| attribute.presence == Presence::Optional)
    };
    let spell =
        |name: &String| format!("{}.{}", plainest(node.op), node.string(name).unwrap_or(name));
    node.attributes.keys().filter(is_optional).map(spell)
}

/// The element types that `nodes` work on, as far as is known without running them.
fn dtypes(case: &Case, nodes: &[&Node]) -> impl Iterator<Item = DType> {
    let is_first_operand = |name| nodes.iter().any(|node| node.inputs.first() == Some(name));
    let operands = case.leaves(0).filter(move |leaf| is_first_operand(leaf.0));
    let targets = nodes.iter().filter_map(|node| node.dtype("to").ok().flatten());
    // Indices and truth values come out of ops on any type.
    let outputs = case.model.graph.outputs.iter().filter_map(|output| output.dtype);
    operands.map(|leaf| leaf.1.dtype()).chain(targets).chain(outputs.filter(|it| it.is_float()))
}

/// What is awkward about the tensors and runs of `case`, apart from the `ignored` leaves.
pub(super) fn hazards(case: &Case, ignored: &dyn Fn(&String) -> bool) -> Vec<&'static str> {
    /// Past this, `f32` no longer holds every integer.
    const HUGE: f64 = (1 << f32::MANTISSA_DIGITS) as f64;
    let [mut empty, mut large, mut non_finite, mut huge, mut tiny] = [false; 5];
    let graph = &case.model.graph;
    let gives_only_its_type = |name: &String| {
        let is_example = |node: &Node| node.op == Op::CastLike && node.inputs[0] != *name;
        let mut users = graph.nodes.iter().filter(|it| it.uses().any(|it| it == name)).peekable();
        users.peek().is_some() && users.all(is_example)
    };
    let has_examples = graph.nodes.iter().any(|node| node.op == Op::CastLike);
    let is_idle = |name| ignored(name) || has_examples && gives_only_its_type(name);
    for (_, tensor) in case.all_leaves().filter(|it| !is_idle(it.0)) {
        empty |= tensor.count() == 0;
        large |= tensor.count() > 64;
        for value in codec::values(tensor) {
            non_finite |= !value.is_finite();
            huge |= value.is_finite() && value.abs() > HUGE;
            tiny |= value.abs() < 1.0 && is_tiny(tensor.dtype(), value);
        }
    }
    let hazards = [
        ("empty", empty),
        ("large", large),
        ("nonfinite", non_finite),
        ("huge", huge),
        ("tiny", tiny),
        ("rerun", case.runs.len() > 1),
    ];
    hazards.into_iter().filter_map(|(name, holds)| holds.then_some(name)).collect()
}

impl Cause {
    pub(super) fn of(trial: &Trial, failure: &Failure) -> Cause {
        let &Failure { kind, symptom, .. } = failure;
        let mut conditions = Conditions::of(&trial.case);
        match trial.law {
            Law::Refused => conditions.traits = ["invalid".into()].into(),
            Law::SameAsUnfolded if symptom == Symptom::Differs => conditions.add("folded"),
            Law::SameAsUnfused if symptom == Symptom::Differs => conditions.add("fused"),
            Law::SameOnAnyThreadCount if symptom == Symptom::Differs => conditions.add("threads"),
            _ => {}
        }
        let wording = (symptom == Symptom::Reported).then(|| wording(&failure.message)).flatten();
        let liberties = failure.liberties();
        let mark = failure.output.as_deref().filter(|_| liberties.is_empty()).and_then(Mark::of);
        let is_slight = failure.output.as_ref().is_some_and(|bad| is_cancelled(&trial.case, bad));
        let deviation = if is_slight { Deviation::Imprecise } else { failure.deviation() };
        Cause { kind, symptom, deviation, conditions, wording, mark, liberties }
    }

    /// Marks a failure of a backend that went on in a wider type than a Cast asked for.
    pub(super) fn of_skipped_rounding(self) -> Cause {
        Cause { mark: Some(Mark::CastNotRounded), liberties: Liberties::new(), ..self }
    }

    /// Marks a failure that would not repeat. It cannot be shrunk, so it keeps its op only if it
    /// has just one.
    pub(super) fn make_erratic(&mut self) {
        let ops = std::mem::take(&mut self.conditions.ops);
        let ops = if ops.len() == 1 { ops } else { BTreeSet::new() };
        self.conditions = Conditions { ops, traits: [ERRATIC.into()].into() };
        (self.deviation, self.mark, self.liberties) = Default::default();
    }

    /// Whether a failure like `other` needs no explanation beyond this one.
    pub(super) fn explains(&self, other: &Cause) -> bool {
        let meets_conditions = || {
            self.habit().is_none()
                && self.deviation.covers(other.deviation)
                && self.conditions.hold_in(&other.conditions)
        };
        self.has_same_symptom(other) && (self.has_same_mark(other) || meets_conditions())
    }

    fn has_same_symptom(&self, other: &Cause) -> bool {
        (self.kind, self.symptom) == (other.kind, other.symptom)
    }

    /// Whether something other than the conditions shows `other` to be the same fault.
    pub(super) fn has_same_mark(&self, other: &Cause) -> bool {
        let is_same = |a: &Option<String>, b: &Option<String>| a.is_some() && a == b;
        is_same(&self.habit(), &other.habit())
            || is_same(&self.wording, &other.wording)
                && self.conditions.share_an_op(&other.conditions)
    }

    /// The name of what the backend does wrong in many ops at once, if it is such a fault.
    fn habit(&self) -> Option<String> {
        let liberties = (!self.liberties.is_empty()).then(|| self.liberties.iter().join("-"));
        let changes_interface =
            matches!(self.symptom, Symptom::RenamesValues | Symptom::NarrowsInputs);
        liberties
            .or(changes_interface.then(|| self.symptom.to_string()))
            .or(self.mark.map(|mark| mark.to_string()))
    }

    /// Whether it can wait while others are looked into. A liberty cannot, since admitting it ends
    /// many failures.
    pub(super) fn is_mild(&self) -> bool {
        self.habit().is_none() && (self.deviation != Deviation::Gross || self.kind == Kind::Refused)
    }

    /// Whether `other` meets these conditions, once any op that moves data may stand for any other.
    pub(super) fn explains_but_for_moves(&self, other: &Cause) -> bool {
        let rest = self.conditions.without_moves().zip(other.conditions.without_moves());
        self.has_same_symptom(other)
            && self.deviation.covers(other.deviation)
            && rest.is_some_and(|(own, other)| own.ops == other.ops && own.hold_in(&other))
    }

    /// Whether `other` has the same symptom and all of these ops.
    pub(super) fn is_akin(&self, other: &Cause) -> bool {
        let ops = &self.conditions.ops;
        self.has_same_symptom(other) && !ops.is_empty() && ops.is_subset(&other.conditions.ops)
    }

    /// A name that states the conditions, and is the same whichever case showed the fault.
    pub(super) fn name(&self) -> String {
        use Symptom::*;
        if let Some(habit) = self.habit() {
            return slug([self.kind.to_string(), habit]);
        }
        let Conditions { ops, traits } = &self.conditions;
        let traits = traits.iter().filter_map(|name| name.rsplit('.').next()).unique().take(6);
        // The usual symptom of each kind goes without saying.
        let manner = match self.symptom {
            Output if self.deviation != Deviation::Gross => Some(self.deviation.to_string()),
            Output | Reported | AcceptsInvalid | Death | Panic | Silence => None,
            symptom => Some(symptom.to_string()),
        };
        let kind = self.kind.to_string();
        let ops = ops.iter().map(String::as_str).take(5);
        slug([&*kind].into_iter().chain(ops).chain(traits).chain(manner.as_deref()))
    }
}

/// `words` as a name that is safe for a folder and has no meaning in a glob.
pub(crate) fn slug(words: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let name = words.into_iter().join("-").to_lowercase();
    name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(200).collect()
}

/// The words of an error that stay the same from case to case, if there are enough to know it by.
fn wording(message: &str) -> Option<String> {
    // Names, sizes and addresses have digits or quotes in them.
    let words = message.split_whitespace().map(|word| word.trim_matches([',', '.', ':']));
    let words =
        words.filter(|it| it.len() > 1 && it.chars().all(char::is_alphabetic)).collect_vec();
    (words.len() > 3).then(|| words.join(" "))
}

/// Whether an integer is wrong by no more than `f64` loses of the operands. If those cancel, that
/// may be all of the result.
fn is_cancelled(case: &Case, BadOutput { actual, element, .. }: &BadOutput) -> bool {
    let (dtype, Some((index, Allowed::Exactly(due)))) = (actual.dtype(), *element) else {
        return false;
    };
    let error = (codec::decode(dtype, actual.bits_at(index)) - codec::decode(dtype, due)).abs();
    let operands = case.all_leaves().filter(|(_, leaf)| leaf.dtype() == dtype);
    let mut sizes = operands.flat_map(|(_, leaf)| codec::values(leaf));
    dtype.is_integer() && sizes.any(|size| error.max(1.0) <= size.abs() * f64::EPSILON)
}

/// Types that runtimes tend to send down one path.
fn family(dtype: DType) -> Option<&'static str> {
    match dtype {
        DType::F32 | DType::Bool => None,
        DType::F64 => Some("f64"),
        DType::F16 | DType::BF16 => Some("half"),
        _ if dtype.is_float() => Some("float8"),
        _ => Some("integer"),
    }
}
