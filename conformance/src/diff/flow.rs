//! A model as one list of nodes, in an order that follows its edges.

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorproof_ir::{Attribute, Graph, Model, Node, Op};

use super::piece::Nest;

/// The positions of some nodes.
pub(super) type Span = BTreeSet<usize>;

pub(crate) struct Flow {
    /// Each If that has been reached has given way to the nodes of the branch that it took.
    pub(crate) model: Model,
    scopes: Vec<Scope>,
    makers: FxHashMap<String, usize>,
    users: FxHashMap<String, Vec<usize>>,
    /// The values that follow from constants and shapes alone, which an optimiser knows.
    foldable: FxHashSet<String>,
    /// How many graphs of the model, nested ones included, define each name.
    definitions: FxHashMap<String, usize>,
    /// The outputs of unrolled iterations, which are needed though no node may use them.
    handed_on: FxHashSet<String>,
    /// How many subgraphs have been entered.
    entered: usize,
}

/// The graph that a node came from.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Scope {
    number: usize,
    pub(super) nest: Nest,
    /// Whether the node lies in an unrolled iteration, and so is no part of the model's dataflow.
    is_copy: bool,
}

impl Flow {
    pub(crate) fn new(mut model: Model) -> Flow {
        let nested = model.graph.all_nodes().into_iter().flat_map(Node::subgraphs);
        let names = nested.chain([&model.graph]).flat_map(Graph::definitions);
        let definitions = names.map(String::from).counts().into_iter().collect();
        let (scopes, (makers, users, foldable, handed_on)) = (Vec::new(), Default::default());
        let nodes = depth_first(std::mem::take(&mut model.graph.nodes));
        let mut flow =
            Flow { model, scopes, makers, users, foldable, definitions, handed_on, entered: 0 };
        flow.splice(0..0, nodes, Scope::default());
        flow
    }

    pub(crate) fn nodes(&self) -> &[Node] {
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

    /// Whether a value is wanted for more than the nodes that use it.
    pub(super) fn is_output(&self, name: &str) -> bool {
        self.handed_on.contains(name)
            || self.model.graph.outputs.iter().any(|output| output.name == name)
    }

    pub(super) fn is_foldable(&self, name: &str) -> bool {
        self.foldable.contains(name)
    }

    /// Whether the node depends on what the inputs hold.
    pub(super) fn is_live(&self, position: usize) -> bool {
        !self.nodes()[position].results().all(|name| self.is_foldable(name))
    }

    pub(super) fn scope(&self, position: usize) -> Scope {
        self.scopes[position]
    }

    /// The node at `position`, or the loop of whose body it is a copy.
    pub(super) fn original(&self, position: usize) -> usize {
        position + self.scopes[position..].iter().take_while(|scope| scope.is_copy).count()
    }

    /// The nodes before `end` that are no copies.
    pub(super) fn originals(&self, end: usize) -> Span {
        self.scopes[..end].iter().positions(|scope| !scope.is_copy).collect()
    }

    pub(super) fn copies(&self) -> usize {
        self.scopes.iter().filter(|scope| scope.is_copy).count()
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
    pub(crate) fn enter(&mut self, position: usize, mut branch: Graph) {
        self.entered += 1;
        let scope = Scope { number: self.entered, nest: Nest::Branch, ..self.scopes[position] };
        let results = self.nodes()[position].outputs.clone();
        let is_shared = |name: &&str| scope.is_copy || self.definitions.get(*name) > Some(&1);
        let fresh = |name: &str| (name.to_owned(), format!("{name}#{}", self.entered));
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
        self.splice(position..position + 1, nodes.collect(), scope);
    }

    /// Puts a copy of `body` before the loop at `position`, with these values for its `inputs`.
    /// Gives the names of its outputs.
    pub(super) fn unroll(
        &mut self,
        position: usize,
        mut body: Graph,
        inputs: Vec<String>,
    ) -> Vec<String> {
        self.entered += 1;
        let fresh = |name: &str| (name.to_owned(), format!("{name}#{}", self.entered));
        let bound = body.inputs.iter().map(|input| input.name.clone()).zip(inputs);
        let names = body.definitions().map(fresh).chain(bound).collect();
        rename(&mut body, &names);
        let outputs = body.outputs.into_iter().map(|output| output.name).collect_vec();
        self.handed_on.extend(outputs.clone());
        self.model.graph.constants.extend(body.constants);
        let scope = Scope { number: self.entered, nest: Nest::Body, is_copy: true };
        self.splice(position..position, depth_first(body.nodes), scope);
        outputs
    }

    fn splice(&mut self, place: std::ops::Range<usize>, mut nodes: Vec<Node>, scope: Scope) {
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
        self.scopes.splice(place.clone(), vec![scope; nodes.len()]);
        let graph = &mut self.model.graph;
        graph.nodes.splice(place, nodes);
        (self.makers, self.users) = Default::default();
        self.foldable = graph.constants.keys().cloned().collect();
        for (position, node) in graph.nodes.iter().enumerate() {
            for name in node.uses() {
                self.users.entry(name.into()).or_default().push(position);
            }
            self.makers.extend(node.results().map(|name| (name.into(), position)));
            if matches!(node.op, Op::Shape | Op::Size)
                || !may_be_random(node) && node.uses().all(|name| self.foldable.contains(name))
            {
                self.foldable.extend(node.results().map(String::from));
            }
        }
    }
}

/// Whether a node is entitled to another result when it runs again.
pub(super) fn may_be_random(node: &Node) -> bool {
    node.op.is_random()
        || node.op == Op::Unknown
        || node.op == Op::Dropout && node.inputs.len() > 2
        || node.subgraphs().flat_map(|graph| &graph.nodes).any(may_be_random)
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
pub(crate) fn rename(graph: &mut Graph, names: &FxHashMap<String, String>) {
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
