//! Both sides of a region as one case.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use tensorproof_ir::{Attribute, DType, Graph, Model, Node, Op, Tensor};

use super::region::{Pairing, Region};
use crate::Case;
use crate::case::cut;
use crate::diff::flow::rename;

/// What ends the names of the values that only BEFORE's side has.
const SUFFIX: &str = "#before";

/// A case whose two outputs are BEFORE's result and AFTER's. The sides share the leaves that are equal.
#[derive(Clone)]
pub(super) struct Pair {
    pub(super) case: Case,
    pub(super) opsets: [u32; 2],
}

impl Pair {
    /// The steps that lead to one of the `results` of a region, on BEFORE's values.
    pub(super) fn new(
        pairing: &Pairing,
        region: &Region,
        (result, counterpart): (&str, &str),
    ) -> Option<Pair> {
        let Pairing { before, after, matching, .. } = pairing;
        let mut new = after.piece(&region.steps, &[result], &matching.values)?;
        let mut old = before.piece(&region.originals, &[counterpart], &before.values)?;
        let own_name = |name: &str| (name.to_owned(), format!("{name}{SUFFIX}"));
        let mut names: FxHashMap<_, _> = old.model.graph.definitions().map(own_name).collect();
        let mut links = Vec::new();
        for (name, value) in old.leaves(0) {
            let is_live = before.is_live(name);
            let stands_for_it = |other: &String| pairing.counterpart(other) == Some(name);
            let others = new.leaves(0).filter(|(other, _)| after.is_live(other) == is_live);
            let alike = others.filter(|(other, it)| stands_for_it(other) || *it == value);
            match alike.max_by_key(|(other, _)| (stands_for_it(other), *other == name)) {
                Some((other, it)) if it.ty() == value.ty() => {
                    _ = names.insert(name.clone(), other.clone())
                }
                Some((other, it)) => {
                    links.push((other.clone(), it.clone(), names[name].clone(), value))
                }
                None => {}
            }
        }
        let graph = &mut new.model.graph;
        for (from, given, to, wanted) in links {
            link(graph, (&from, &given), (&to, wanted));
        }
        rename(&mut old.model.graph, &names);
        let Graph { inputs, constants, nodes, mut outputs, .. } = old.model.graph;
        for (input, value) in inputs.into_iter().zip(old.runs.concat()) {
            if !graph.definitions().contains(&input.name.as_str()) {
                graph.inputs.push(input);
                new.runs[0].push(value);
            }
        }
        graph.constants.extend(constants);
        graph.nodes.extend(nodes);
        if region.originals.is_empty() {
            let passed_on =
                std::mem::replace(&mut outputs[0].name, format!("{result}{SUFFIX}#result"));
            graph.nodes.push(Node::new(
                Op::Identity,
                vec![passed_on],
                vec![outputs[0].name.clone()],
            ));
        }
        graph.outputs.splice(..0, outputs);
        cut::prune(&mut new);
        Some(Pair { case: new, opsets: [before.opset, after.opset] })
    }

    /// BEFORE's side and AFTER's, each with only what it needs.
    pub(super) fn sides(&self) -> [Case; 2] {
        self.sides_with_all_inputs().map(|mut side| {
            cut::prune(&mut side);
            side
        })
    }

    /// The same, but each takes the inputs of both.
    pub(super) fn sides_with_all_inputs(&self) -> [Case; 2] {
        [0, 1].map(|side| {
            let Case { model: Model { graph, .. }, runs } = self.case.clone();
            let inputs = graph.inputs.clone();
            let graph = Graph { outputs: vec![graph.outputs[side].clone()], ..graph };
            let mut case =
                Case { model: Model { graph, opset: self.opsets[side] }, runs: Vec::new() };
            cut::prune(&mut case);
            case.model.graph.inputs = inputs;
            Case { runs, ..case }
        })
    }

    /// The names of the inputs and constants that both sides read.
    pub(super) fn shared(&self) -> FxHashSet<String> {
        let [old, new] = self.sides().map(|side| FxHashSet::from_iter(side.values(0).into_keys()));
        &old & &new
    }

    /// Whether both sides have the same float inputs, so that others may be put in their place.
    pub(super) fn shares_inputs(&self) -> bool {
        let (shared, inputs) = (self.shared(), self.case.model.graph.inputs.iter());
        inputs
            .zip(&self.case.runs[0])
            .all(|(input, it)| !it.dtype().is_float() || shared.contains(&input.name))
    }

    /// The pair with `change` made to each shared input and constant that it gives a tensor for. It is
    /// told whether that is a constant.
    pub(super) fn with_shared(&self, change: impl Fn(&Tensor, bool) -> Option<Tensor>) -> Pair {
        let (shared, mut pair) = (self.shared(), self.clone());
        let Case { model: Model { graph, .. }, runs } = &mut pair.case;
        let inputs =
            graph.inputs.iter().zip(&mut runs[0]).map(|(input, it)| (&input.name, it, false));
        let constants = graph.constants.iter_mut().map(|(name, it)| (name, it, true));
        for (_, tensor, is_constant) in inputs.chain(constants).filter(|it| shared.contains(it.0)) {
            *tensor = change(tensor, is_constant).unwrap_or(tensor.clone());
        }
        pair
    }
}

/// Adds nodes that make the value `to` from the value `from`, which differs in type or shape.
fn link(graph: &mut Graph, (from, given): (&str, &Tensor), (to, wanted): (&str, &Tensor)) {
    if given.shape() == wanted.shape() {
        return graph.nodes.push(cast(from, to, wanted.dtype()));
    }
    let [retyped, shape] = ["cast", "shape"].map(|suffix| format!("{to}#{suffix}"));
    let sizes = wanted.shape().iter().map(|&size| size as i64).collect_vec();
    graph.constants.insert(shape.clone(), Tensor::vector(sizes));
    graph.nodes.push(cast(from, &retyped, wanted.dtype()));
    graph.nodes.push(Node::new(Op::Reshape, vec![retyped, shape], vec![to.into()]));
}

pub(super) fn cast(from: &str, to: &str, dtype: DType) -> Node {
    let attributes = [("to".into(), Attribute::from(dtype))].into();
    Node { attributes, ..Node::new(Op::Cast, vec![from.into()], vec![to.into()]) }
}
