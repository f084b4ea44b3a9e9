//! Replaces each call of a model-local function with the function's body.

use prost::Message;
use rustc_hash::FxHashMap;

use super::proto::{Attribute, Function, Graph, Node};
use crate::limits::{MAX_EXPANDED_BYTES, MAX_NESTING, MAX_NODES};
use crate::{Error, Result, require};

pub(super) fn expand(graph: &mut Graph, functions: &[Function]) -> Result<()> {
    let functions = functions.iter().map(|f| ((&*f.domain, &*f.name, &*f.overload), f)).collect();
    let mut expander = Expander { functions, nodes_seen: 0, bytes_copied: 0 };
    graph.node = expander.nodes(std::mem::take(&mut graph.node), 0)?;
    Ok(())
}

struct Expander<'a> {
    functions: FxHashMap<(&'a str, &'a str, &'a str), &'a Function>,
    nodes_seen: usize,
    bytes_copied: usize,
}

impl Expander<'_> {
    fn nodes(&mut self, nodes: Vec<Node>, depth: usize) -> Result<Vec<Node>> {
        Error::check_limit("the nesting of functions and subgraphs", depth as _, MAX_NESTING as _)?;
        let mut expanded = Vec::with_capacity(nodes.len());
        for mut node in nodes {
            self.nodes_seen += 1;
            Error::check_limit("the number of nodes", self.nodes_seen as _, MAX_NODES as _)?;
            if let Some(&function) =
                self.functions.get(&(&node.domain, &node.op_type, &node.overload))
            {
                let body =
                    Call::new(&node, function, self.nodes_seen, &mut self.bytes_copied)?.body()?;
                expanded.extend(self.nodes(body, depth + 1)?);
                continue;
            }
            for graph in node.attribute.iter_mut().flat_map(Attribute::subgraphs) {
                graph.node = self.nodes(std::mem::take(&mut graph.node), depth + 1)?;
            }
            expanded.push(node);
        }
        Ok(expanded)
    }
}

/// One call, which gives the function's values and attributes their meaning in the caller.
struct Call<'a> {
    node: &'a Node,
    function: &'a Function,
    /// What the caller calls each of the function's inputs and outputs.
    arguments: FxHashMap<&'a str, &'a str>,
    prefix: String,
    bytes_copied: &'a mut usize,
}

impl<'a> Call<'a> {
    fn new(
        node: &'a Node,
        function: &'a Function,
        id: usize,
        bytes_copied: &'a mut usize,
    ) -> Result<Self> {
        require!(
            node.input.len() <= function.input.len() && node.output.len() <= function.output.len(),
            "node '{}' gives function '{}' more inputs or outputs than it has",
            node.name,
            function.name
        );
        let given = node.input.iter().map(String::as_str).chain(std::iter::repeat(""));
        let inputs = function.input.iter().map(String::as_str).zip(given);
        let outputs = function.output.iter().zip(&node.output).map(|(f, a)| (&**f, &**a));
        let arguments = outputs.filter(|(_, actual)| !actual.is_empty()).chain(inputs).collect();
        Ok(Call {
            node,
            function,
            arguments,
            prefix: format!("{}#{id}/", function.name),
            bytes_copied,
        })
    }

    fn body(mut self) -> Result<Vec<Node>> {
        let mut body = self.function.node.clone();
        body.iter_mut().try_for_each(|node| self.bind_node(node))?;
        // An input that is returned as it is still needs the caller's name for that output.
        for (formal, actual) in self.function.output.iter().zip(&self.node.output) {
            if let Some(&source) =
                self.arguments.get(&**formal).filter(|s| !actual.is_empty() && *s != actual)
            {
                let (input, output) = (vec![source.into()], vec![actual.clone()]);
                body.push(Node { op_type: "Identity".into(), input, output, ..Node::default() });
            }
        }
        Ok(body)
    }

    fn bind_node(&mut self, node: &mut Node) -> Result<()> {
        self.charge(node.encoded_len())?;
        if !node.name.is_empty() {
            node.name.insert_str(0, &self.prefix);
        }
        node.input.iter_mut().chain(&mut node.output).try_for_each(|name| self.bind_name(name))?;
        for mut attribute in std::mem::take(&mut node.attribute) {
            if attribute.ref_attr_name.is_empty() {
                attribute.subgraphs().try_for_each(|graph| self.bind_graph(graph))?;
                node.attribute.push(attribute);
                continue;
            }
            let mut values = self.node.attribute.iter().chain(&self.function.attribute_defaults);
            if let Some(value) = values.find(|value| value.name == attribute.ref_attr_name) {
                self.charge(value.encoded_len())?;
                node.attribute.push(Attribute { name: attribute.name, ..value.clone() });
            }
        }
        Ok(())
    }

    fn bind_graph(&mut self, graph: &mut Graph) -> Result<()> {
        let values = graph.input.iter_mut().chain(&mut graph.output).chain(&mut graph.value_info);
        let sparse = graph.sparse_initializer.iter_mut().flat_map(|sparse| &mut sparse.values);
        let constants = graph.initializer.iter_mut().chain(sparse).map(|tensor| &mut tensor.name);
        values
            .map(|value| &mut value.name)
            .chain(constants)
            .try_for_each(|name| self.bind_name(name))?;
        graph.node.iter_mut().try_for_each(|node| self.bind_node(node))
    }

    fn bind_name(&mut self, name: &mut String) -> Result<()> {
        match self.arguments.get(&**name) {
            _ if name.is_empty() => {}
            Some(&argument) => *name = argument.into(),
            None => name.insert_str(0, &self.prefix),
        }
        self.charge(name.len())
    }

    /// Stops a small file whose functions call each other from filling memory.
    fn charge(&mut self, bytes: usize) -> Result<()> {
        *self.bytes_copied += bytes;
        let copied = *self.bytes_copied as u128;
        Error::check_limit("the size of the expanded functions", copied, MAX_EXPANDED_BYTES)
    }
}
