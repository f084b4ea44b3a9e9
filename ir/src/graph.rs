//! Models and graphs. Values are known by name, as in ONNX.

use std::collections::BTreeMap;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Error, Node, Result, Tensor, ValueInfo, invalid, require};

/// A graph, and the opset that gives its standard ops their meaning.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    /// The main graph.
    pub graph: Graph,
    /// The version of ONNX's default domain.
    pub opset: u32,
}

impl Model {
    /// A model in which the nodes of `graph` mean what they would in this one. An unknown node
    /// carries its domain's version with it, and functions were expanded when the model was read.
    pub fn with_graph(&self, graph: Graph) -> Model {
        Model { graph, opset: self.opset }
    }
}

/// Nodes in the order in which they can run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    /// What the caller must feed.
    pub inputs: Vec<ValueInfo>,
    /// What the caller may feed, in place of the constant of the same name.
    pub optional_inputs: Vec<ValueInfo>,
    /// What the caller gets back.
    pub outputs: Vec<ValueInfo>,
    /// ONNX's initializers.
    pub constants: BTreeMap<String, Tensor>,
    /// Each node comes after those whose outputs it uses.
    pub nodes: Vec<Node>,
    /// The types that a file declared for other values, by name. Nothing here checks or trusts
    /// them, but they are written out again: whoever changes a type must remove its entry.
    pub value_info: BTreeMap<String, ValueInfo>,
}

impl Graph {
    /// The optional inputs whose constant is still there.
    pub fn defaulted_inputs(&self) -> impl Iterator<Item = &ValueInfo> {
        self.optional_inputs.iter().filter(|input| self.constants.contains_key(&input.name))
    }

    /// Drops the default of each optional input that `is_fed`, and adds it to [`Graph::inputs`].
    pub fn require_inputs(&mut self, is_fed: impl Fn(&str) -> bool) {
        for input in self.optional_inputs.extract_if(.., |input| is_fed(&input.name)) {
            self.inputs.extend(self.constants.remove(&input.name).map(|_| input));
        }
    }

    /// Puts named tensors in the order of [`Graph::inputs`], each of which needs exactly one.
    pub fn order_inputs<T>(
        &self,
        feeds: impl IntoIterator<Item = (impl AsRef<str>, T)>,
    ) -> Result<Vec<T>> {
        let mut ordered: Vec<Option<T>> = self.inputs.iter().map(|_| None).collect();
        let positions: FxHashMap<&str, usize> =
            self.inputs.iter().map(|input| input.name.as_str()).zip(0..).collect();
        for (name, feed) in feeds {
            let name = name.as_ref();
            let known = || self.inputs.iter().chain(self.defaulted_inputs());
            let position = positions.get(name).ok_or_else(|| {
                match known().any(|input| input.name == name) {
                    true => invalid!("input '{name}' has a default, and cannot be fed here").into(),
                    false => unknown(known(), "input", name),
                }
            })?;
            require!(ordered[*position].replace(feed).is_none(), "input '{name}' is given twice");
        }
        let missing = |input: &ValueInfo| Error::MissingInput { name: input.name.clone() };
        ordered
            .into_iter()
            .zip(&self.inputs)
            .map(|(feed, i)| feed.ok_or_else(|| missing(i)))
            .collect()
    }

    /// Where the output called `name` stands in [`Graph::outputs`].
    pub fn output_position(&self, name: &str) -> Result<usize> {
        let position = self.outputs.iter().position(|output| output.name == name);
        position.ok_or_else(|| unknown(&self.outputs, "output", name))
    }

    /// Every node, those of subgraphs included.
    pub fn all_nodes(&self) -> Vec<&Node> {
        let nested = self.nodes.iter().flat_map(Node::subgraphs).flat_map(Graph::all_nodes);
        self.nodes.iter().chain(nested).collect()
    }

    /// The names that this graph itself gives to values.
    pub fn definitions(&self) -> impl Iterator<Item = &str> {
        let inputs = self.inputs.iter().map(|input| &input.name);
        let results = self.nodes.iter().flat_map(Node::results);
        present(inputs.chain(self.constants.keys())).chain(results)
    }

    /// The values that this graph takes from the graphs around it.
    pub fn captures(&self) -> Vec<&str> {
        let defined: FxHashSet<&str> = self.definitions().collect();
        let outputs = self.outputs.iter().map(|output| output.name.as_str());
        let used = self.nodes.iter().flat_map(Node::uses).chain(outputs);
        used.filter(|name| !defined.contains(name)).unique().collect()
    }
}

fn unknown<'a>(
    values: impl IntoIterator<Item = &'a ValueInfo>,
    role: &'static str,
    name: &str,
) -> Error {
    let known = values.into_iter().map(|value| value.name.clone()).collect();
    Error::UnknownName { role, name: name.into(), known }
}

pub(crate) fn present<'a>(
    names: impl Iterator<Item = &'a String>,
) -> impl Iterator<Item = &'a str> {
    names.map(String::as_str).filter(|name| !name.is_empty())
}
