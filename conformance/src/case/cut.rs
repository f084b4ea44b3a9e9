//! Cutting pieces out of a case, and making an edited case whole again.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorproof_ir::{Dim, Graph, Model, Node, Tensor, ValueInfo};

use super::{Case, have_fixed_shapes};

/// The tensor that each name stands for in one run.
pub(crate) type Values = FxHashMap<String, Tensor>;

/// The nodes of `model` at `positions`, in order, as a case of their own.
///
/// What they took from the other nodes is looked up in `values`, which has an entry for each run.
/// It becomes a constant where `may_freeze` allows, and otherwise an input. What the other nodes
/// took from them becomes an output.
pub(crate) fn piece(
    model: &Model,
    values: &[Values],
    positions: &[usize],
    may_freeze: &dyn Fn(&str) -> bool,
) -> Option<Case> {
    let whole = &model.graph;
    let nodes: Vec<Node> =
        positions.iter().map(|&position| whole.nodes[position].clone()).collect();
    let others = whole.nodes.iter().enumerate().filter(|(i, _)| !positions.contains(i));
    let returned = whole.outputs.iter().map(|output| output.name.as_str());
    let wanted: FxHashSet<&str> =
        others.flat_map(|(_, node)| node.uses()).chain(returned).collect();
    let outputs = nodes.iter().flat_map(Node::results).filter(|name| wanted.contains(name));
    let outputs = outputs.map(ValueInfo::untyped).collect();
    assemble(model, Graph { nodes, outputs, ..Graph::default() }, values, may_freeze)
}

/// A case of the nodes and outputs of `graph`, which are some of `model`'s. What they lack is
/// supplied as for [`piece`].
pub(crate) fn assemble(
    model: &Model,
    mut graph: Graph,
    values: &[Values],
    may_freeze: &dyn Fn(&str) -> bool,
) -> Option<Case> {
    let whole = &model.graph;
    let mut runs = vec![Vec::new(); values.len()];
    for name in graph.captures().into_iter().map(String::from).collect_vec() {
        let tensors: Vec<&Tensor> =
            values.iter().map(|run| run.get(&name)).collect::<Option<_>>()?;
        let input = whole.inputs.iter().find(|input| input.name == name);
        let is_frozen = may_freeze(&name) && input.is_none() && tensors.iter().all_equal();
        if is_frozen || whole.constants.contains_key(&name) {
            graph.constants.insert(name, tensors[0].clone());
        } else {
            graph.inputs.push(input.cloned().unwrap_or(ValueInfo::untyped(name)));
            runs.iter_mut().zip(tensors).for_each(|(run, tensor)| run.push(tensor.clone()));
        }
    }
    let mut case = Case { model: model.with_graph(graph), runs };
    declare(&mut case, values, whole);
    (!case.model.graph.outputs.is_empty()).then_some(case)
}

/// For each output of `case` that needs only some of its nodes, a case of just those.
pub(crate) fn parts(case: &Case) -> impl Iterator<Item = Case> {
    let whole = &case.model.graph;
    let part = |output: &ValueInfo| {
        let mut part = case.clone();
        part.model.graph.outputs = vec![output.clone()];
        prune(&mut part);
        part
    };
    let parts = whole.outputs.iter().map(part);
    parts.filter(|part| (1..whole.nodes.len()).contains(&part.model.graph.nodes.len()))
}

/// Removes the nodes, constants and inputs that no output depends on.
pub(crate) fn prune(Case { model: Model { graph, .. }, runs }: &mut Case) {
    let mut live: FxHashSet<String> = graph.outputs.iter().map(|info| info.name.clone()).collect();
    graph.nodes.reverse();
    graph.nodes.retain(|node| {
        let is_live = node.results().any(|name| live.contains(name));
        live.extend(node.uses().filter(|_| is_live).map(String::from));
        is_live
    });
    graph.nodes.reverse();
    graph.constants.retain(|name, _| live.contains(name));
    for run in runs {
        let mut inputs = graph.inputs.iter();
        run.retain(|_| inputs.next().is_some_and(|input| live.contains(&input.name)));
    }
    graph.inputs.retain(|input| live.contains(&input.name));
}

/// Declares the inputs and outputs of an edited case to fit its `values`. An input's symbolic
/// dimensions stay symbolic, and the outputs get sizes only if those of the `original` had them.
pub(crate) fn declare(case: &mut Case, values: &[Values], original: &Graph) {
    let graph = &mut case.model.graph;
    graph.value_info.clear();
    let mut symbols = Symbols::default();
    for input in &mut graph.inputs {
        fit(input, values, &mut symbols);
    }
    for output in &mut graph.outputs {
        output.shape = None;
        fit(output, values, &mut symbols);
        if !have_fixed_shapes(&original.outputs) {
            output.shape.iter_mut().for_each(|dims| dims.fill(Dim::Unknown));
        }
    }
}

/// The size in each run that a symbolic dimension stands for.
type Symbols = FxHashMap<String, Vec<usize>>;

fn fit(info: &mut ValueInfo, values: &[Values], symbols: &mut Symbols) {
    let tensors: Option<Vec<_>> = values.iter().map(|run| run.get(&info.name)).collect();
    let Some(tensors) = tensors else { return };
    let rank = tensors.iter().map(|tensor| tensor.shape().len()).all_equal_value().ok();
    let old = info.shape.take().filter(|dims| Some(dims.len()) == rank);
    let dim = |axis: usize| {
        let sizes = tensors.iter().map(|tensor| tensor.shape()[axis]).collect_vec();
        match old.as_ref().map(|dims| &dims[axis]) {
            Some(Dim::Symbolic(name))
                if *symbols.entry(name.clone()).or_insert(sizes.clone()) == sizes =>
            {
                Dim::Symbolic(name.clone())
            }
            None | Some(Dim::Fixed(_)) if sizes.iter().all_equal() => sizes[0].into(),
            _ => Dim::Unknown,
        }
    };
    info.shape = rank.map(|rank| (0..rank).map(dim).collect());
    info.dtype = Some(tensors[0].dtype());
}
