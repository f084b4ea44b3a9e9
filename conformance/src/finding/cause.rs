//! When two failures are the same fault.
//!
//! Shrinking strips a case of whatever it fails without. The ops, attributes and hazards that are
//! left are the conditions of the fault, and any case that meets them all is put down to it.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tensorproof_ir::schema::Presence;
use tensorproof_ir::{DType, Node, Op, Tensor};
use tensorproof_reference::{Allowed, Mismatch, codec};

use crate::backend::{BadOutput, Failure, Kind};
use crate::case::has_non_finite_value;
use crate::{Case, Law, Trial};

/// The ops of a case, and what is unusual about it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Conditions {
    ops: BTreeSet<String>,
    traits: BTreeSet<String>,
}

/// What a failure is known by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Cause {
    kind: Kind,
    #[serde(flatten)]
    pub(super) conditions: Conditions,
    /// What marks the fault whichever op shows it: the words of the backend's error, which name
    /// the check that failed, or the type that it computed in.
    mark: Option<String>,
}

impl Conditions {
    pub(super) fn of(case: &Case) -> Conditions {
        // A Constant node is just another way to spell an operand, unless there is nothing else.
        let mut nodes = case.model.graph.all_nodes();
        if nodes.iter().any(|node| node.op != Op::Constant) {
            nodes.retain(|node| node.op != Op::Constant);
        }
        let mut ops: BTreeSet<_> = nodes.iter().map(|node| node.op.to_string()).collect();
        if ops.is_empty() {
            ops.insert("Nothing".into());
        }
        let options = nodes.iter().flat_map(|node| options(node, case.model.opset));
        let families = dtypes(case, &nodes).filter_map(family);
        let traits = options.chain(hazards(case).chain(families).map(String::from)).collect();
        Conditions { ops, traits }
    }

    /// Whether `other` meets each of these conditions.
    pub(super) fn hold_in(&self, other: &Conditions) -> bool {
        self.ops.is_subset(&other.ops) && self.traits.is_subset(&other.traits)
    }

    pub(super) fn has_one_op(&self) -> bool {
        self.ops.len() == 1
    }
}

/// The optional attributes that `node` sets, as `Op.name`, or as `Op.choice` for a named choice.
fn options(node: &Node, opset: u32) -> impl Iterator<Item = String> {
    let schema = node.op.schema(opset);
    let is_optional = move |name: &&String| {
        let attribute = schema.and_then(|schema| schema.attribute(name));
        attribute.is_some_and(|attribute| attribute.presence == Presence::Optional)
    };
    let spell = |name: &String| format!("{}.{}", node.op, node.string(name).unwrap_or(name));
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

/// What is awkward about the tensors and runs of `case`.
fn hazards(case: &Case) -> impl Iterator<Item = &'static str> {
    let any = |test: fn(&Tensor) -> bool| case.all_leaves().any(|(_, tensor)| test(tensor));
    let hazards = [
        ("empty", any(|tensor| tensor.count() == 0)),
        ("large", any(|tensor| tensor.count() > 64)),
        ("nonfinite", any(has_non_finite_value)),
        ("rerun", case.runs.len() > 1),
    ];
    hazards.into_iter().filter_map(|(name, holds)| holds.then_some(name))
}

impl Cause {
    pub(super) fn of(trial: &Trial, failure: &Failure) -> Cause {
        let mut conditions = Conditions::of(&trial.case);
        if trial.law == Law::Refused {
            conditions.traits = ["invalid".into()].into();
        }
        let mark = match &failure.output {
            Some(output) => lost_width(output).map(String::from),
            None => wording(&failure.message),
        };
        Cause { kind: failure.kind, conditions, mark }
    }

    /// Lumps this with every other failure that would not repeat, as nothing tells them apart.
    pub(super) fn make_erratic(&mut self) {
        let traits = ["erratic".into()].into();
        self.conditions = Conditions { ops: BTreeSet::new(), traits };
    }

    /// Whether a failure like `other` needs no explanation beyond this one.
    pub(super) fn explains(&self, other: &Cause) -> bool {
        self.kind == other.kind
            && (self.has_same_mark(other) || self.conditions.hold_in(&other.conditions))
    }

    pub(super) fn has_same_mark(&self, other: &Cause) -> bool {
        self.mark.is_some() && self.mark == other.mark
    }

    /// Whether `other` is of the same kind and has all of these ops.
    pub(super) fn is_akin(&self, other: &Cause) -> bool {
        let ops = &self.conditions.ops;
        self.kind == other.kind && !ops.is_empty() && ops.is_subset(&other.conditions.ops)
    }

    /// A name that is safe for a folder, and the same whichever case showed the fault.
    pub(super) fn name(&self) -> String {
        let Conditions { ops, traits } = &self.conditions;
        let traits = traits.iter().filter_map(|name| name.rsplit('.').next()).unique().take(4);
        let words = ops.iter().map(String::as_str).take(4).chain(traits);
        let name = format!("{}-{}", self.kind, words.format("-")).to_lowercase();
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(120).collect()
    }
}

/// The words of an error that stay the same from case to case, if there are enough to know it by.
fn wording(message: &str) -> Option<String> {
    /// How tensorproof's own accounts of a failure start. They are alike for any fault.
    const OURS: [&str; 4] = ["the process", "no answer", "it returned", "it accepted"];
    // Names, sizes and addresses have digits or quotes in them.
    let words = message.split_whitespace().map(|word| word.trim_matches([',', '.', ':']));
    let words =
        words.filter(|it| it.len() > 1 && it.chars().all(char::is_alphabetic)).collect_vec();
    let is_ours = OURS.iter().any(|start| message.starts_with(start));
    (!is_ours && words.len() > 3).then(|| words.join(" "))
}

/// Recognises work done in too narrow a type, which a runtime does for many ops at once.
fn lost_width(BadOutput { actual, mismatch, .. }: &BadOutput) -> Option<&'static str> {
    let Mismatch::Values { first, .. } = mismatch else { return None };
    let dtype = actual.dtype();
    let each = |test: &dyn Fn(f64, f64) -> bool| {
        first.iter().all(|offender| match offender.allowed {
            Allowed::Exactly(due) | Allowed::Between { high: due, .. } => {
                test(codec::decode(dtype, offender.actual), codec::decode(dtype, due))
            }
            _ => false,
        })
    };
    let is_single = |got: f64, due: f64| {
        f64::from(got as f32) == got && got != due && (got / due - 1.0).abs() < 1e-5
    };
    // An unsigned result may have been extended by its sign.
    let is_narrow = |got: f64| got.abs().min(2f64.powi(64) - got) <= 2f64.powi(31);
    let is_cut = |got: f64, due: f64| is_narrow(got) && !is_narrow(due);
    match dtype {
        DType::F64 if each(&is_single) => Some("f64 is computed in f32"),
        DType::I64 | DType::U64 if each(&is_cut) => Some("64-bit integers are cut to 32 bits"),
        _ if dtype.is_integer() && each(&is_single) => Some("integers are computed in f32"),
        _ => None,
    }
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
