//! Cases and tensors as text for people to read.

use std::fmt::Write;

use itertools::Itertools;
use serde_json::Value;
use tensorproof_ir::Tensor;
use tensorproof_reference::{AllowedTensor, codec};

use super::Case;

/// The elements that are shown of one tensor.
const SHOWN: usize = 48;

/// Element number `flat` as `[1, 0]`, or nothing for a scalar.
pub(crate) fn subscript(mut flat: usize, shape: &[usize]) -> String {
    let mut index = vec![0; shape.len()];
    for (place, &size) in index.iter_mut().zip(shape).rev() {
        (*place, flat) = (flat % size, flat / size);
    }
    if shape.is_empty() { String::new() } else { format!("{index:?}") }
}

/// A tensor's type and its first elements.
pub fn tensor(tensor: &Tensor) -> String {
    format!("{} {}", tensor.ty(), elements(tensor))
}

fn elements(tensor: &Tensor) -> String {
    list(tensor.bits().map(|bits| codec::describe(tensor.dtype(), bits)))
}

/// An allowed tensor's type and its first elements.
pub fn allowed(allowed: &AllowedTensor) -> String {
    let elements = allowed.elements().iter().map(|each| each.describe(allowed.ty().dtype()));
    format!("{} {}", allowed.ty(), list(elements))
}

fn list(elements: impl ExactSizeIterator<Item = String>) -> String {
    let more = if elements.len() > SHOWN { ", ..." } else { "" };
    format!("[{}{more}]", elements.take(SHOWN).format(", "))
}

/// A case's graph and the inputs of its runs, a line each.
pub fn case(Case { model, runs }: &Case) -> String {
    let graph = &model.graph;
    let mut text = format!("opset {}\n", model.opset);
    let mut line = |line: String| writeln!(text, "{line}").expect("strings grow");
    for (position, input) in graph.inputs.iter().enumerate() {
        let fed = runs.iter().filter_map(|run| run.get(position)).map(tensor).join(", then ");
        let declared = input.describe_type();
        let declared =
            if fed.starts_with(&declared) { String::new() } else { format!(": {declared}") };
        line(format!("input {}{declared} = {fed}", input.name));
    }
    for (name, constant) in &graph.constants {
        line(format!("const {name} = {}", tensor(constant)));
    }
    for node in &graph.nodes {
        let value = node.tensor("value").map(|value| format!(" {}", elements(value)));
        line(format!("{node}{}", value.unwrap_or_default()));
    }
    text + &format!("output {}", graph.outputs.iter().map(|output| &output.name).format(", "))
}

/// A tensor's elements as JSON. NaN and the infinities, which JSON lacks, are strings.
pub fn json_values(tensor: &Tensor) -> Vec<Value> {
    let texts = tensor.bits().map(|bits| codec::describe(tensor.dtype(), bits));
    texts.map(|text| text.parse().unwrap_or(Value::String(text))).collect()
}
