//! A model as one list of nodes, in an order that follows its edges.

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorproof_ir::{Attribute, Graph, Model, Node, Op};

/// The positions of some nodes.
pub(super) type Span = BTreeSet<usize>;

pub(super) struct Flow {
    /// Each If that has been reached has given way to the nodes of the branch that it took.
    pub(super) model: Model,
    /// For each node, the branch that it came from. The main graph is 0.
    scopes: Vec<usize>,
    makers: FxHashMap<String, usize>,
    users: FxHashMap<String, Vec<usize>>,
    /// The values that follow from constants and shapes alone, which an optimiser knows.
    foldable: FxHashSet<String>,
    /// How many graphs of the model, nested ones included, define each name.
    definitions: FxHashMap<String, usize>,
    branches: usize,
}

impl Flow {
    pub(super) fn new(mut model: Model) -> Flow {
        let nested = model.graph.all_nodes().into_iter().flat_map(Node::subgraphs);
        let names = nested.chain([&model.graph]).flat_map(Graph::definitions);
        let definitions = names.map(String::from).counts().into_iter().collect();
        let (scopes, (makers, users, foldable)) = (Vec::new(), Default::default());
        let nodes = depth_first(std::mem::take(&mut model.graph.nodes));
        let mut flow = Flow { model, scopes, makers, users, foldable, definitions, branches: 0 };
        flow.splice(0..0, nodes);
        flow
    }

    pub(super) fn nodes(&self) -> &[Node] {
        &self.model.graph.nodes
    }

    pub(super) fn maker(&self, name: &str) -> Option<usize> {
        self.makers.get(name).copied()
    }

    pub(super) fn users(&self, name: &str) -> &[usize] {
        self.users.get(name).map_or(&[], Vec::as_slice)
    }

    /// The nodes that make the operands of the one at `position`.
    pub(super) fn makers(&self, position: usize) -> impl Iterator<Item = usize> {
        self.nodes()[position].uses().filter_map(|name| self.maker(name))
    }

    pub(super) fn is_output(&self, name: &str) -> bool {
        self.model.graph.outputs.iter().any(|output| output.name == name)
    }

    pub(super) fn is_foldable(&self, name: &str) -> bool {
        self.foldable.contains(name)
    }

    /// Whether the node depends on what the inputs hold.
    pub(super) fn is_live(&self, position: usize) -> bool {
        !self.nodes()[position].results().all(|name| self.is_foldable(name))
    }

    pub(super) fn scope(&self, position: usize) -> usize {
        self.scopes[position]
    }

    /// The nodes of `span` that the value `name` depends on through them.
    pub(super) fn ancestors(&self, name: &str, span: &Span) -> Span {
        let (mut found, mut waiting) = (Span::new(), Vec::from_iter(self.maker(name)));
        while let Some(position) = waiting.pop() {
            if span.contains(&position) && found.insert(position) {
                waiting.extend(self.makers(position));
            }
        }
        found
    }

    /// Puts the nodes of `branch` in the place of the If at `position`.
    pub(super) fn enter(&mut self, position: usize, mut branch: Graph) {
        self.branches += 1;
        let results = self.nodes()[position].outputs.clone();
        let is_shared = |name: &&str| self.definitions.get(*name) > Some(&1);
        let fresh = |name: &str| (name.to_owned(), format!("{name}#{}", self.branches));
        let mut names: FxHashMap<_, _> =
            branch.definitions().filter(is_shared).map(fresh).collect();
        let mut copies = Vec::new();
        let mut own: FxHashSet<_> = branch.nodes.iter().flat_map(Node::results).collect();
        for (output, result) in branch.outputs.iter().zip(results).filter(|it| !it.1.is_empty()) {
            match own.remove(output.name.as_str()) {
                true => _ = names.insert(output.name.clone(), result),
                false => copies.push((output.name.clone(), result)),
            }
        }
        rename(&mut branch, &names);
        let copy = |(from, to): (String, String)| {
            Node::new(Op::Identity, vec![names.get(&from).cloned().unwrap_or(from)], vec![to])
        };
        self.model.graph.constants.extend(branch.constants);
        let nodes = depth_first(branch.nodes).into_iter().chain(copies.into_iter().map(copy));
        self.splice(position..position + 1, nodes.collect());
    }

    fn splice(&mut self, place: std::ops::Range<usize>, mut nodes: Vec<Node>) {
        // A recurrent layer is judged from the states that it shows.
        for node in nodes
            .iter_mut()
            .filter(|it| matches!(it.op, Op::LSTM | Op::DynamicQuantizeLSTM | Op::GRU | Op::RNN))
        {
            if node.outputs.first().is_some_and(String::is_empty) {
                node.name = node.label().into();
                node.outputs[0] = format!("{}#states", node.results().join("#"));
            }
        }
        self.scopes.splice(place.clone(), vec![self.branches; nodes.len()]);
        let graph = &mut self.model.graph;
        graph.nodes.splice(place, nodes);
        (self.makers, self.users) = Default::default();
        self.foldable = graph.constants.keys().cloned().collect();
        for (position, node) in graph.nodes.iter().enumerate() {
            for name in node.uses() {
                self.users.entry(name.into()).or_default().push(position);
            }
            self.makers.extend(node.results().map(|name| (name.into(), position)));
            // An unknown op may be random.
            if matches!(node.op, Op::Shape | Op::Size)
                || node.op != Op::Unknown && node.uses().all(|name| self.foldable.contains(name))
            {
                self.foldable.extend(node.results().map(String::from));
            }
        }
    }
}

/// `nodes` with each as late as can be: straight before the first that needs it.
fn depth_first(nodes: Vec<Node>) -> Vec<Node> {
    let results = nodes
        .iter()
        .enumerate()
        .flat_map(|(at, node)| node.results().zip([at].into_iter().cycle()));
    let maker: FxHashMap<&str, usize> = results.collect();
    let makers =
        |node: &Node| node.uses().filter_map(|name| maker.get(name).copied()).collect_vec();
    let mut makers = nodes.iter().map(makers).collect_vec();
    // The longest path comes first, so that the short ones end up beside their user.
    let (mut depths, mut is_used) = (vec![0; nodes.len()], vec![false; nodes.len()]);
    for (at, makers) in makers.iter_mut().enumerate() {
        makers.sort_by_key(|&maker| depths[maker]);
        depths[at] = makers.last().map_or(0, |&maker| depths[maker] + 1);
        makers.iter().for_each(|&maker| is_used[maker] = true);
    }
    let mut waiting = is_used.iter().positions(|is_used| !is_used).rev().collect_vec();
    let (mut nodes, mut ordered) = (nodes.into_iter().map(Some).collect_vec(), Vec::new());
    while let Some(&at) = waiting.last() {
        match makers[at].pop() {
            Some(maker) => waiting.push(maker),
            None => ordered.extend(waiting.pop().and_then(|at| nodes[at].take())),
        }
    }
    ordered
}

/// Gives values new `names` wherever `graph` or a graph within it mentions them.
fn rename(graph: &mut Graph, names: &FxHashMap<String, String>) {
    let renamed = |name: &String| names.get(name).unwrap_or(name).clone();
    let constants = std::mem::take(&mut graph.constants).into_iter();
    graph.constants = constants.map(|(name, tensor)| (renamed(&name), tensor)).collect();
    graph.value_info.clear();
    graph.inputs.iter_mut().chain(&mut graph.outputs).for_each(|it| it.name = renamed(&it.name));
    for node in &mut graph.nodes {
        node.name = node.label().into();
        node.inputs.iter_mut().chain(&mut node.outputs).for_each(|name| *name = renamed(name));
        for attribute in node.attributes.values_mut() {
            match attribute {
                Attribute::Graph(inner) => rename(inner, names),
                Attribute::Graphs(inner) => inner.iter_mut().for_each(|it| rename(it, names)),
                _ => {}
            }
        }
    }
}
