//! Building graphs in code.

use crate::{Attribute, DType, Dim, Graph, Model, Node, Op, Result, Tensor, TensorType, ValueInfo};

/// Builds a [`Graph`] node by node. Each step returns the name of the value it makes.
///
/// The crate's front page has an example.
#[derive(Clone, Debug, Default)]
pub struct GraphBuilder {
    graph: Graph,
    prefix: String,
    names_made: usize,
}

impl GraphBuilder {
    /// Starts an empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Goes on from `graph`, making only names that it does not use.
    pub fn extending(graph: Graph) -> Self {
        let nested = graph.all_nodes().into_iter().flat_map(Node::subgraphs);
        let names = nested.chain([&graph]).flat_map(Graph::definitions);
        let underscores = names.map(|name| name.len() - name.trim_start_matches('_').len());
        let prefix = "_".repeat(underscores.max().unwrap_or(0) + 1);
        GraphBuilder { graph, prefix, names_made: 0 }
    }

    /// Starts a subgraph, whose names cannot collide with this graph's.
    pub fn subgraph(&mut self) -> GraphBuilder {
        GraphBuilder { prefix: self.fresh_name("sub") + "_", ..Self::default() }
    }

    /// Declares an input of a fixed shape.
    pub fn input(&mut self, name: &str, dtype: DType, shape: impl AsRef<[usize]>) -> String {
        self.dynamic_input(name, dtype, shape.as_ref().iter().map(|&size| size.into()))
    }

    /// Declares an input whose dimensions may be symbolic.
    pub fn dynamic_input(
        &mut self,
        name: &str,
        dtype: DType,
        shape: impl IntoIterator<Item = Dim>,
    ) -> String {
        let shape = Some(shape.into_iter().collect());
        self.graph.inputs.push(ValueInfo { dtype: Some(dtype), shape, ..ValueInfo::untyped(name) });
        name.into()
    }

    /// Adds a constant.
    pub fn constant(&mut self, tensor: Tensor) -> String {
        let name = self.fresh_name("const");
        self.named_constant(&name, tensor)
    }

    /// Adds a constant under a name of the caller's choice.
    pub fn named_constant(&mut self, name: &str, tensor: Tensor) -> String {
        self.graph.constants.insert(name.into(), tensor);
        name.into()
    }

    /// Adds a node with no attributes and one output.
    pub fn op(&mut self, op: Op, inputs: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        self.node(op, inputs).output()
    }

    /// Starts a node. An empty name leaves an optional input out.
    pub fn node(
        &mut self,
        op: Op,
        inputs: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> NodeBuilder<'_> {
        let inputs = inputs.into_iter().map(|name| name.as_ref().into()).collect();
        let node = Node::new(op, inputs, Vec::new());
        NodeBuilder { graph: self, node }
    }

    /// Makes `value` an output, without declaring its type.
    pub fn output(&mut self, value: &str) {
        self.graph.outputs.push(ValueInfo::untyped(value));
    }

    /// Makes `value` an output of a declared type.
    pub fn typed_output(&mut self, value: &str, ty: &TensorType) {
        self.graph.outputs.push(ValueInfo::typed(value, ty));
    }

    /// The graph so far.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Ends a subgraph.
    pub fn into_graph(self) -> Graph {
        self.graph
    }

    /// Ends the main graph and [validates](Model::validate) it at `opset`.
    pub fn finish(self, opset: u32) -> Result<Model> {
        let model = Model { graph: self.graph, opset };
        model.validate()?;
        Ok(model)
    }

    fn fresh_name(&mut self, stem: &str) -> String {
        self.names_made += 1;
        format!("{}{}_{}", self.prefix, stem.to_ascii_lowercase(), self.names_made)
    }
}

/// A node that joins its graph once its outputs are asked for.
#[must_use = "the node is added only by `output`, `outputs` or `output_named`"]
pub struct NodeBuilder<'a> {
    graph: &'a mut GraphBuilder,
    node: Node,
}

impl NodeBuilder<'_> {
    /// Sets an attribute.
    pub fn with(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        self.node.attributes.insert(name.into(), value.into());
        self
    }

    /// Sets the label that messages use for the node.
    pub fn named(mut self, name: &str) -> Self {
        self.node.name = name.into();
        self
    }

    /// Adds the node with one output.
    pub fn output(self) -> String {
        self.outputs(1).remove(0)
    }

    /// Adds the node with one output, called `name`.
    pub fn output_named(self, name: &str) -> String {
        self.add(vec![name.into()]).remove(0)
    }

    /// Adds the node with `count` outputs.
    pub fn outputs(self, count: usize) -> Vec<String> {
        let names = (0..count).map(|_| self.graph.fresh_name(self.node.op.name())).collect();
        self.add(names)
    }

    fn add(self, outputs: Vec<String>) -> Vec<String> {
        self.graph.graph.nodes.push(Node { outputs: outputs.clone(), ..self.node });
        outputs
    }
}
