//! Checks on a model's form. Types and shapes are for the engine and the reference to check.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use crate::limits::{MAX_NESTING, OPSETS};
use crate::schema::{Parameter, Presence, parameter_at};
use crate::{Attribute, Error, Graph, Model, Node, Op, OpError, Result};
use crate::{invalid, require, unsupported};

impl Model {
    /// [Checks the form](Model::validate_form), and refuses as unsupported a model that cannot be
    /// run here: for its opset, for its unknown ops, all of which are named, or for a value that is
    /// not one of our tensors, nor a sequence or an optional of them.
    pub fn validate(&self) -> Result<()> {
        if !OPSETS.contains(&self.opset) {
            let (opset, (oldest, newest)) = (self.opset, OPSETS.into_inner());
            return Err(unsupported!("opset {opset}; {oldest} to {newest} are supported").into());
        }
        self.validate_form()?;
        let nodes = self.graph.all_nodes();
        let mut ops = BTreeMap::new();
        for node in nodes.iter().filter(|node| node.op == Op::Unknown) {
            ops.entry(describe_unknown(node, self.opset)).or_insert_with(|| node.label().into());
        }
        if !ops.is_empty() {
            return Err(Error::UnsupportedOps { ops });
        }
        let graphs = [&self.graph].into_iter().chain(nodes.into_iter().flat_map(Node::subgraphs));
        for value in graphs.flat_map(|graph| graph.inputs.iter().chain(&graph.outputs)) {
            if let Some(ty) = value.unknown.as_ref().filter(|_| value.container().is_none()) {
                return Err(Error::from(unsupported!("values of type {ty}")).in_tensor(&value.name));
            }
        }
        Ok(())
    }

    /// Checks that each value is defined once and before its use, and that each node of a known op
    /// has the inputs, outputs and attributes that the op takes at this opset.
    pub fn validate_form(&self) -> Result<()> {
        check_graph(&self.graph, self.opset, &mut Vec::new())
    }
}

/// Names the op, and if we have one of that name, says how this one differs.
fn describe_unknown(node: &Node, opset: u32) -> String {
    let name = node.op_name();
    let Ok(namesake) = name.parse::<Op>() else { return name };
    match node.attributes.values().next() {
        _ if namesake.schema(opset).is_none() => format!("{name} at opset {opset}"),
        Some(Attribute::Unknown(value)) => format!("{name} of {value}"),
        Some(Attribute::String(_) | Attribute::Strings(_)) => format!("{name} of strings"),
        _ => name,
    }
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
    if node.op == Op::Unknown {
        require!(node.unknown.as_ref().is_some_and(|op| !op.name.is_empty()), "it names no op");
        return Ok(());
    }
    let schema = node.schema(opset)?;
    // These two may do without their repeated input.
    let may_be_bare = matches!(node.op, Op::Loop | Op::SequenceMap);
    let is_bare = may_be_bare && node.inputs.len() < schema.inputs.len();
    let formal = &schema.inputs[..schema.inputs.len() - usize::from(is_bare)];
    check_parameters("input", &node.inputs, formal)?;
    check_parameters("output", &node.outputs, &schema.outputs)?;
    for (name, value) in &node.attributes {
        let Some(expected) = schema.attribute(name) else {
            return Err(invalid!("there is no attribute '{name}' at opset {opset}"));
        };
        let (expected, actual) = (expected.kind, value.kind());
        if let Attribute::Unknown(value) = value
            && actual != expected
        {
            return Err(invalid!("attribute '{name}' must be {expected}, not {value}"));
        }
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
