//! Edits within a node: its attributes and its optional operands and results.

use tensorproof_ir::schema::Presence;
use tensorproof_ir::{Attribute, Node};

use super::Edit;
use super::values::simpler_integers;
use crate::case::Traced;

/// Leaves out an attribute, an operand or a result.
pub(super) fn omissions(traced: &Traced) -> Vec<Edit<'_>> {
    let mut edits = Vec::new();
    for (position, node) in traced.graph().nodes.iter().enumerate() {
        if node.attributes.len() > 2 {
            edits.push(on_node(position, |node| node.attributes.clear()));
        }
        for name in node.attributes.keys() {
            edits.push(on_node(position, move |node| drop(node.attributes.remove(name))));
        }
        let last = node.op.schema(traced.case.model.opset).and_then(|schema| schema.inputs.last());
        let repeats = last.is_some_and(|parameter| parameter.presence == Presence::Repeated);
        for operand in (0..node.inputs.len()).rev() {
            edits.push(on_node(position, move |node| {
                if repeats {
                    node.inputs.remove(operand);
                } else {
                    node.inputs[operand].clear();
                }
                while node.inputs.pop_if(|name| name.is_empty()).is_some() {}
            }));
        }
        edits.push(on_node(position, |node| drop(node.outputs.pop())));
    }
    edits
}

/// Moves an attribute towards 0 or 1.
pub(super) fn simplifications(traced: &Traced) -> Vec<Edit<'_>> {
    let mut edits = Vec::new();
    for (position, node) in traced.graph().nodes.iter().enumerate() {
        for (name, value) in node.attributes.iter().filter(|(name, _)| !names_a_type(name)) {
            for simpler in simpler_values(value) {
                edits.push(on_node(position, move |node| {
                    node.attributes.insert(name.clone(), simpler.clone());
                }));
            }
        }
    }
    edits
}

/// Whether the attribute called `name` holds the number of an element type.
pub(super) fn names_a_type(name: &str) -> bool {
    name == "to" || name.ends_with("type") || name.ends_with("precision")
}

fn simpler_values(value: &Attribute) -> Vec<Attribute> {
    match value {
        Attribute::Int(value) => simpler_integers(*value).map(Attribute::Int).collect(),
        Attribute::Float(value) if ![0.0, 1.0].contains(value) => vec![Attribute::Float(1.0)],
        Attribute::String(value) if value == "SAME_LOWER" => vec!["SAME_UPPER".into()],
        Attribute::Ints(values) => {
            let with = |place: usize, value| {
                let mut values = values.clone();
                values[place] = value;
                Attribute::Ints(values)
            };
            let options = |place| simpler_integers(values[place]).map(move |new| with(place, new));
            (0..values.len()).flat_map(options).collect()
        }
        _ => Vec::new(),
    }
}

fn on_node<'a>(position: usize, change: impl Fn(&mut Node) + 'a) -> Edit<'a> {
    Box::new(move |case| {
        change(&mut case.model.graph.nodes[position]);
        Some(())
    })
}
