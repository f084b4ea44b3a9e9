//! Folds constants and removes copies and unused nodes, keeping the names of what is left.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorproof_ir::{Graph, Model, Node, Op, Result, TensorType};

use crate::graphcore::inference::Inference;
use crate::{Options, Pass};

/// Each tensor of a graph, with its type if that is known.
pub(super) type Types = FxHashMap<String, Option<TensorType>>;

/// The nodes that compute the model's outputs stay as they are.
pub(super) fn apply(model: &Model, options: &Options) -> Result<(Model, Types)> {
    Inference::with(model, options, |inference| {
        let Graph { inputs, outputs, constants, nodes, .. } = &model.graph;
        let anchored: FxHashSet<&str> = outputs.iter().map(|output| output.name.as_str()).collect();
        let foldable = foldable(inference, &anchored, options);
        let originals = originals(inference, nodes, &anchored, &foldable, options);

        // From the outputs backwards, each node that is needed is either folded or kept.
        let (mut needed, mut budget) = (anchored, inference.fold_budget());
        let (mut kept, mut data) = (Vec::new(), BTreeMap::new());
        for (node, is_foldable) in nodes.iter().zip(foldable).rev() {
            let wanted: Vec<&str> = node.results().filter(|name| needed.contains(name)).collect();
            if wanted.is_empty() {
                continue;
            }
            let bytes: usize =
                wanted.iter().filter_map(|name| inference.ty(name)).map(|ty| ty.byte_len()).sum();
            if is_foldable && bytes <= budget {
                budget -= bytes;
                for name in wanted {
                    data.extend(inference.data(node, name)?.map(|tensor| (name.into(), tensor)));
                }
                continue;
            }
            let original = |name| originals.get(name).copied().unwrap_or(name);
            needed.extend(node.uses().map(original));
            let inputs = node.inputs.iter().map(|name| original(name.as_str()).into()).collect();
            kept.push(Node { inputs, ..node.clone() });
        }
        kept.reverse();
        let used = constants.iter().filter(|(name, _)| needed.contains(name.as_str()));
        data.extend(used.map(|(name, tensor)| (name.clone(), tensor.clone())));
        let graph = Graph {
            inputs: inputs.clone(),
            outputs: outputs.clone(),
            constants: data,
            nodes: kept,
            ..Graph::default()
        };
        let types = graph.definitions().map(|name| (name.into(), inference.ty(name))).collect();
        Ok((Model { graph, opset: model.opset }, types))
    })
}

/// For each node, whether its results follow from constants alone and may take its place.
fn foldable(inference: &Inference, anchored: &FxHashSet<&str>, options: &Options) -> Vec<bool> {
    let (graph, budget) = (&inference.model.graph, inference.fold_budget());
    let mut constants: FxHashSet<&str> = graph.constants.keys().map(String::as_str).collect();
    let may_vanish = |name| {
        !anchored.contains(name) && inference.ty(name).is_some_and(|ty| ty.byte_len() <= budget)
    };
    let mut verdicts = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        let is_constant = match node.op {
            Op::Constant => true,
            op if op.is_random() || !options.uses(Pass::Fold) => false,
            Op::Shape | Op::Size => true,
            _ => node.uses().all(|name| constants.contains(name)),
        };
        let folds = is_constant && node.results().all(may_vanish);
        constants.extend(node.results().filter(|_| folds));
        verdicts.push(folds);
    }
    verdicts
}

/// For each copy that can go, the tensor that its readers take instead.
fn originals<'m>(
    inference: &Inference,
    nodes: &'m [Node],
    anchored: &FxHashSet<&str>,
    foldable: &[bool],
    options: &Options,
) -> FxHashMap<&'m str, &'m str> {
    let captured: FxHashSet<&str> =
        nodes.iter().flat_map(Node::subgraphs).flat_map(Graph::captures).collect();
    let mut originals = FxHashMap::default();
    for (node, &folds) in nodes.iter().zip(foldable).filter(|_| options.uses(Pass::RemoveCopies)) {
        if let (Some(source), Some(copy)) = (node.inputs.first(), node.outputs.first())
            && !folds
            && inference.are_same(source, copy)
            && !anchored.contains(&**copy)
            && !captured.contains(&**copy)
        {
            originals.insert(&**copy, originals.get(&**source).copied().unwrap_or(&**source));
        }
    }
    originals
}
