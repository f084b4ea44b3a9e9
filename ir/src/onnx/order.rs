//! ONNX asks for nodes in a runnable order, but tools that edit graphs often just append.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use crate::{Node, Result, invalid};

/// Puts each node after those it uses. An order that already does so is kept.
pub(super) fn runnable(nodes: Vec<Node>) -> Result<Vec<Node>> {
    let mut producers = FxHashMap::default();
    for (index, node) in nodes.iter().enumerate().rev() {
        producers.extend(node.outputs.iter().map(|name| (name.as_str(), index)));
    }
    let mut consumers = vec![Vec::new(); nodes.len()];
    let mut waiting_on = vec![0usize; nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        for &producer in node.uses().filter_map(|name| producers.get(name)) {
            consumers[producer].push(index);
            waiting_on[index] += 1;
        }
    }

    let mut ready: BinaryHeap<_> =
        (0..nodes.len()).filter(|&index| waiting_on[index] == 0).map(Reverse).collect();
    let mut unplaced: Vec<Option<Node>> = nodes.into_iter().map(Some).collect();
    let mut ordered = Vec::with_capacity(unplaced.len());
    while let Some(Reverse(index)) = ready.pop() {
        ordered.extend(unplaced[index].take());
        for &consumer in &consumers[index] {
            waiting_on[consumer] -= 1;
            if waiting_on[consumer] == 0 {
                ready.push(Reverse(consumer));
            }
        }
    }
    match unplaced.iter().flatten().next() {
        Some(node) => Err(node.error([], invalid!("it depends on a cycle of nodes"))),
        None => Ok(ordered),
    }
}
