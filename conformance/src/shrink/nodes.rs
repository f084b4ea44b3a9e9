//! Edits to the structure of a case: its runs, nodes and outputs.

use itertools::Itertools;
use tensorproof_ir::{Node, Op, ValueInfo};

use super::Edit;
use crate::case::{Boundary, Case, Traced, have_fixed_shapes};

/// Keeps one run, or drops one.
pub(super) fn runs(traced: &Traced) -> Vec<Edit<'_>> {
    let count = traced.case.runs.len();
    let only = (0..count).map(|run| vec![run]);
    let all_but = (0..count).rev().map(|run| (0..count).filter(|&other| other != run).collect());
    let keep = |kept: Vec<usize>| -> Edit {
        Box::new(move |case| {
            case.runs = kept.iter().map(|&run| case.runs[run].clone()).collect();
            Some(())
        })
    };
    only.chain(all_but).filter(|kept| (1..count).contains(&kept.len())).map(keep).collect()
}

/// Keeps some of the nodes, drops an output, or goes round a node.
pub(super) fn cuts(traced: &Traced) -> Vec<Edit<'_>> {
    let nodes = &traced.graph().nodes;
    let mut edits: Vec<Edit> = Vec::new();
    for (piece, boundary) in
        pieces(nodes).cartesian_product([Boundary::Inputs, Boundary::Constants])
    {
        edits.push(Box::new(move |case| traced.piece(&piece, boundary).map(|new| *case = new)));
    }
    for position in 0..traced.graph().outputs.len() {
        edits.push(Box::new(move |case| {
            case.model.graph.outputs.remove(position);
            Some(())
        }));
    }
    for (position, node) in nodes.iter().enumerate().filter(|_| nodes.len() > 1) {
        for operand in node.inputs.iter().filter(|name| !name.is_empty()).unique().take(3) {
            edits.push(Box::new(move |case| bypass(case, position, operand)));
        }
        // An output that moves back to the operands cuts the node off without exposing others.
        edits.push(Box::new(move |case| {
            let outputs = &mut case.model.graph.outputs;
            let output = outputs.iter().position(|output| node.outputs.contains(&output.name))?;
            outputs[output] = ValueInfo::untyped(node.inputs.first()?);
            is_well_formed(case).then_some(())
        }));
    }
    edits
}

/// Positions of nodes to keep: one, then two neighbours, then either half, then all but one.
fn pieces(nodes: &[Node]) -> impl Iterator<Item = Vec<usize>> {
    let (all, half) = (|| 0..nodes.len(), nodes.len() / 2);
    let feeds = |&[a, b]: &[usize; 2]| nodes[a].results().any(|it| nodes[b].uses().contains(&it));
    let singles = all().map(|node| vec![node]);
    let pairs = all().array_combinations().filter(feeds).map(Vec::from);
    let halves = [all().take(half).collect(), all().skip(half).collect()];
    let all_but = all().map(move |node| all().filter(|&other| other != node).collect());
    let pieces = singles.chain(pairs).chain(halves).chain(all_but);
    pieces.filter(|piece| (1..nodes.len()).contains(&piece.len())).unique()
}

/// Makes the declarations and nodes that remain plainer.
pub(super) fn simplifications(traced: &Traced) -> Vec<Edit<'_>> {
    let graph = traced.graph();
    let mut edits: Vec<Edit> = Vec::new();
    if !have_fixed_shapes(&graph.inputs) {
        edits.push(Box::new(|case| {
            case.model.graph.inputs.iter_mut().for_each(|input| input.shape = None);
            Some(())
        }));
    }
    for (position, node) in graph.nodes.iter().enumerate() {
        // One branch of an If may do in its place.
        for branch in node.subgraphs() {
            edits.push(Box::new(move |case| {
                let graph = &mut case.model.graph;
                let copy = |(from, to): (&ValueInfo, &str)| identity(&from.name, to);
                let copies = branch.outputs.iter().zip(node.results()).map(copy);
                graph.nodes.splice(position..=position, branch.nodes.iter().cloned().chain(copies));
                graph.constants.extend(branch.constants.clone());
                Some(())
            }));
        }
        // If a mere copy of the operand fails too, the fault lies in how values get in or out.
        for operand in node.inputs.iter().take(2).filter(|_| node.op != Op::Identity) {
            edits.push(Box::new(move |case| {
                let copy = identity(operand, node.results().next()?);
                case.model.graph.nodes[position] = Node { name: node.name.clone(), ..copy };
                Some(())
            }));
        }
        // If any node will do in this place, every case of the fault should end with the same one.
        if graph.nodes.len() > 1 && !matches!(node.op, Op::Identity | Op::Neg) {
            edits.push(Box::new(move |case| {
                let copy = identity(node.inputs.first()?, node.results().next()?);
                case.model.graph.nodes[position] =
                    Node { name: node.name.clone(), op: Op::Neg, ..copy };
                Some(())
            }));
        }
    }
    edits
}

fn identity(from: &str, to: &str) -> Node {
    let (inputs, outputs) = (vec![from.into()], vec![to.into()]);
    Node::new(Op::Identity, inputs, outputs)
}

/// Removes a node, and gives `operand` to the nodes that used its first result.
fn bypass(case: &mut Case, position: usize, operand: &str) -> Option<()> {
    let nodes = &mut case.model.graph.nodes;
    let result = nodes.remove(position).results().next()?.to_owned();
    let uses = nodes.iter_mut().flat_map(|node| &mut node.inputs).filter(|name| **name == result);
    uses.for_each(|name| *name = operand.into());
    Some(())
}

/// Whether the outputs are distinct results of nodes, as every runtime expects.
fn is_well_formed(case: &Case) -> bool {
    let graph = &case.model.graph;
    let is_result = |name| graph.nodes.iter().flat_map(Node::results).contains(&name);
    let names = || graph.outputs.iter().map(|output| output.name.as_str());
    names().all_unique() && names().all(is_result)
}
