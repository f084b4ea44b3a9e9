//! The commonest fault of an importer is to ignore an attribute or an optional operand. The schemas
//! list them all, so none depends on being thought of.

use itertools::Itertools;
use tensorproof_conformance::backend::{Backend, Description, Failure, Limit, Outputs, Settings};
use tensorproof_conformance::{Case, Judge, Property, Trial, Verdict, case_seed};
use tensorproof_ir::schema::Presence;
use tensorproof_ir::{Domain, Node, Op};

use crate::runtime::{NO_QUIRK, Runtime, target};

/// An op, and the name of an attribute or operand.
type Omission = (Op, &'static str);

/// Takes the attribute or operand out of `node`, and tells whether it was there.
fn omit((op, name): Omission, node: &mut Node, opset: u32) -> bool {
    let Some(schema) = op.schema(opset).filter(|_| node.op == op) else { return false };
    let position = schema.inputs.iter().position(|input| input.name == name);
    match position.and_then(|at| node.inputs.get_mut(at)) {
        Some(input) => !std::mem::take(input).is_empty(),
        None => node.attributes.remove(name).is_some(),
    }
}

/// A sound runtime that is given another case in place of the one that it is sent.
struct Misled(Runtime, Case);

impl Backend for Misled {
    fn description(&self) -> &Description {
        self.0.description()
    }

    fn run(&mut self, _: &Case, settings: &Settings, limit: &Limit) -> Result<Outputs, Failure> {
        self.0.run(&self.1, settings, limit)
    }
}

fn exposes(trial: &Trial, omission: Omission) -> bool {
    if trial.case.model.graph.nodes.iter().all(|node| node.op != omission.0) {
        return false;
    }
    let mut case = trial.case.clone();
    let (opset, nodes) = (case.model.opset, &mut case.model.graph.nodes);
    if nodes.iter_mut().map(|node| omit(omission, node, opset)).filter(|&it| it).count() == 0 {
        return false;
    }
    let verdict = Judge::new(Box::new(Misled(Runtime::new(NO_QUIRK), case))).verdict(trial);
    matches!(verdict, Verdict::Failed(_))
}

fn omissions(op: Op) -> impl Iterator<Item = Omission> {
    let schema = op.schema(*target().opsets.end());
    let schemas = schema.filter(|it| it.domain == Domain::Onnx && !it.is_contrib && !it.deprecated);
    let names = schemas.into_iter().flat_map(|schema| {
        let attributes = schema.attributes.iter().map(|it| (it.name, it.presence));
        attributes.chain(schema.inputs.iter().map(|it| (it.name, it.presence)))
    });
    names.filter(|it| it.1 == Presence::Optional).map(move |(name, _)| (op, name))
}

/// Whether a runtime may ignore this and still give an allowed result on every defined case.
fn may_be_ignored(&(op, name): &Omission) -> bool {
    match name {
        // The weights' shapes say the same, or it asks for the precision that is usual anyway.
        "kernel_shape" | "hidden_size" | "stash_type" | "softmax_precision" | "precision" => true,
        // Random results are judged by their range, and training drops at random.
        "seed" => true,
        "scale" => matches!(op, Op::RandomNormal | Op::RandomNormalLike),
        "training_mode" => op == Op::Dropout,
        // Any order is allowed without it, and strings and empty containers are never results.
        "sorted" => op == Op::TopK,
        "value_string" | "value_strings" | "type" => true,
        "dtype" => op == Op::SequenceEmpty,
        // The text does not say which of the two gates is kept, or where the indices then point.
        "input_forget" => true,
        "pads" | "output_shape" => op == Op::MaxUnpool,
        _ => false,
    }
}

#[test]
fn whatever_a_runtime_ignores_shows() {
    let mut unseen = Op::ALL.iter().flat_map(|&op| omissions(op)).collect_vec();
    unseen.retain(|omission| !may_be_ignored(omission));
    for property in Property::all().iter().filter(|it| it.applies_to(&target())) {
        let is_about = |it: &Omission| property.name.ends_with(&format!("/{}", it.0));
        for index in 0..150 {
            if unseen.iter().any(is_about) {
                let trial = Trial::of(property.case(case_seed(0, index), &target()));
                unseen.retain(|&omission| !exposes(&trial, omission));
            }
        }
    }
    assert_eq!(unseen, []);
}
