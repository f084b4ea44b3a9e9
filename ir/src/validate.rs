//! Checks on a model's form. Types and shapes are for the engine and the reference to check.

use rustc_hash::FxHashSet;

use crate::limits::{MAX_NESTING, OPSETS};
use crate::schema::{Parameter, Presence, parameter_at};
use crate::{Error, Graph, Model, Node, OpError, Result, invalid, require, unsupported};

impl Model {
    /// Checks that each value is defined once and before its use, and that each node has the
    /// inputs, outputs and attributes that its op takes at this opset.
    pub fn validate(&self) -> Result<()> {
        check_opset(self.opset.into())?;
        check_graph(&self.graph, self.opset, &mut Vec::new())
    }
}

pub(crate) fn check_opset(opset: i64) -> Result<u32> {
    let (oldest, newest) = OPSETS.into_inner();
    let supported = opset.try_into().ok().filter(|opset| OPSETS.contains(opset));
    Ok(supported
        .ok_or_else(|| unsupported!("opset {opset}; {oldest} to {newest} are supported"))?)
}

/// The names defined so far in each graph, from the main one inwards.
type Scopes<'a> = Vec<FxHashSet<&'a str>>;

fn check_graph<'a>(graph: &'a Graph, opset: u32, scopes: &mut Scopes<'a>) -> Result<()> {
    let depth = scopes.len();
    Error::check_limit("the nesting of subgraphs", depth as u128, MAX_NESTING as u64)?;
    let is_defined = |scopes: &Scopes, name: &str| scopes.iter().any(|scope| scope.contains(name));
    scopes.push(FxHashSet::default());
    for name in graph.inputs.iter().map(|input| &input.name).chain(graph.constants.keys()) {
        require!(!name.is_empty(), "an input or constant has no name");
        require!(scopes[depth].insert(name), "'{name}' is defined twice");
    }
    for node in &graph.nodes {
        check_signature(node, opset).map_err(|cause| node.error([], cause))?;
        if let Some(name) = node.inputs.iter().find(|n| !n.is_empty() && !is_defined(scopes, n)) {
            return Err(node.error([], invalid!("input '{name}' is not defined before it")));
        }
        node.subgraphs().try_for_each(|subgraph| check_graph(subgraph, opset, scopes))?;
        if let Some(name) = node.outputs.iter().find(|n| !n.is_empty() && !scopes[depth].insert(n))
        {
            return Err(node.error([], invalid!("'{name}' is defined twice")));
        }
    }
    for output in &graph.outputs {
        require!(is_defined(scopes, &output.name), "nothing computes output '{}'", output.name);
    }
    scopes.pop();
    Ok(())
}

fn check_signature(node: &Node, opset: u32) -> Result<(), OpError> {
    let schema = node.op.schema(opset).ok_or_else(|| invalid!("opset {opset} has no such op"))?;
    check_parameters("input", &node.inputs, &schema.inputs)?;
    check_parameters("output", &node.outputs, &schema.outputs)?;
    for (name, value) in &node.attributes {
        let Some(expected) = schema.attribute(name) else {
            return Err(invalid!("there is no attribute '{name}' at opset {opset}"));
        };
        let (expected, actual) = (expected.kind, value.kind());
        require!(actual == expected, "attribute '{name}' must be {expected}, not {actual}");
    }
    for attribute in schema.attributes.iter().filter(|a| a.presence == Presence::Required) {
        let name = attribute.name;
        require!(node.attributes.contains_key(name), "attribute '{name}' is missing");
    }
    Ok(())
}

fn check_parameters(role: &str, names: &[String], formal: &[Parameter]) -> Result<(), OpError> {
    for index in 0..names.len().max(formal.len()) {
        let Some(parameter) = parameter_at(formal, index) else {
            return Err(invalid!("takes at most {} {role}s, not {}", formal.len(), names.len()));
        };
        let given = names.get(index).is_some_and(|name| !name.is_empty());
        // Outside ONNX's own domain a repeated parameter has gaps: MultiConv's absent biases.
        let optional = parameter.presence == Presence::Optional || index >= formal.len();
        require!(given || optional, "{role} '{}' is missing", parameter.name);
    }
    Ok(())
}
