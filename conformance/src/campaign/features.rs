//! What a case needs of a backend, and what about it could be new, as hashes.

use std::hash::{BuildHasher, Hash};

use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tensorproof_ir::{Attribute, DType, Graph, Node, Op, Tensor};
use tensorproof_reference::codec::{self, Format};

use crate::case::{Case, have_fixed_shapes};

#[derive(Default)]
pub(super) struct Features {
    /// Things that a backend may lack: an op, an element type, an opset, and their combinations.
    pub(super) needs: Vec<u64>,
    /// Pairs of facts about one node, since most faults show under one or two conditions at once,
    /// and the chains of ops that lead to it, which is what an optimiser matches.
    pub(super) pairs: Vec<u64>,
}

/// What is known of a value without running anything.
#[derive(Clone, Copy)]
enum Origin<'a> {
    Input(&'a Tensor),
    Constant(&'a Tensor),
    /// The op that made it, and a guess at its type.
    Node(Op, Option<DType>),
}

impl Origin<'_> {
    fn dtype(self) -> Option<DType> {
        match self {
            Origin::Input(tensor) | Origin::Constant(tensor) => Some(tensor.dtype()),
            Origin::Node(_, dtype) => dtype,
        }
    }
}

impl Features {
    pub(super) fn of(case: &Case) -> Features {
        let (graph, opset) = (&case.model.graph, case.model.opset);
        let mut features = Features::default();
        features.needs.push(hash(("opset", opset)));
        features.needs.push(hash(("symbolic", !have_fixed_shapes(&graph.inputs))));
        features.needs.push(hash(("no inputs", graph.inputs.is_empty())));
        features.needs.extend(graph.outputs.iter().map(|output| hash(("type", output.dtype))));
        let mut origins = FxHashMap::default();
        for (name, tensor) in case.leaves(0) {
            let is_constant = graph.constants.contains_key(name);
            let origin = if is_constant { Origin::Constant(tensor) } else { Origin::Input(tensor) };
            origins.insert(name.as_str(), origin);
        }
        let mut chains = FxHashMap::<&str, [u64; 3]>::default();
        for node in graph.all_nodes() {
            let operands =
                node.inputs.iter().map(|name| origins.get(&**name).copied()).collect_vec();
            let data = operands.get(data_operand(node)).copied().flatten();
            let dtype = data.and_then(Origin::dtype);
            let version = node.op.schema(opset).map(|schema| schema.since);
            features.add_needs(node, version, dtype, &operands);
            features.add_pairs(node, graph, [hash(version), hash(dtype)], &operands);
            let made = Origin::Node(node.op, node.dtype("to").ok().flatten().or(dtype));
            origins.extend(node.outputs.iter().map(|name| (name.as_str(), made)));
            origins.remove("");
            let [one, two, _] =
                node.uses().find_map(|it| chains.get(it)).copied().unwrap_or([0; 3]);
            let longer = [hash(node.op), hash((one, node.op)), hash((two, node.op))];
            features.pairs.push(longer[2]);
            chains.extend(node.results().map(|name| (name, longer)));
        }
        for hashes in [&mut features.needs, &mut features.pairs] {
            hashes.sort_unstable();
            hashes.dedup();
        }
        features
    }

    fn add_needs(
        &mut self,
        node: &Node,
        version: Option<u32>,
        dtype: Option<DType>,
        operands: &[Option<Origin>],
    ) {
        let op = node.op;
        self.needs.extend([hash(op), hash((op, "version", version)), hash((op, "type", dtype))]);
        self.needs.push(hash((op, "results", node.outputs.len().min(3))));
        for name in node.attributes.keys() {
            self.needs.push(hash((op, name, node.string(name))));
        }
        for (place, operand) in operands.iter().enumerate().take(8) {
            let Some(operand) = operand else { continue };
            self.needs.push(hash(("type", operand.dtype())));
            self.needs.push(hash((op, place, matches!(operand, Origin::Constant(_)))));
            if let (Origin::Input(tensor) | Origin::Constant(tensor), 0) = (operand, place) {
                self.needs.push(hash((op, "rank", tensor.shape().len())));
                self.needs.push(hash((op, "empty", tensor.count() == 0)));
            }
        }
    }

    /// Adds every pair of facts about `node`, starting from the given `facts`.
    fn add_pairs(
        &mut self,
        node: &Node,
        graph: &Graph,
        facts: [u64; 2],
        operands: &[Option<Origin>],
    ) {
        let mut facts = Vec::from(facts);
        facts.push(hash(graph.outputs.iter().any(|output| node.outputs.contains(&output.name))));
        facts.extend(node.attributes.iter().map(|(name, value)| hash((name, class(value)))));
        for (place, operand) in operands.iter().enumerate().take(5) {
            match operand {
                Some(Origin::Node(op, _)) => facts.push(hash((place, op))),
                Some(origin @ (Origin::Input(tensor) | Origin::Constant(tensor))) => {
                    let shape = tensor.shape();
                    // A bit for each axis of size one, below a leading bit that marks the rank.
                    let ones = shape.iter().fold(1, |bits, &size| bits << 1 | u64::from(size == 1));
                    let longest = shape.iter().rev().position_max();
                    let scale = (tensor.count() as u64).checked_ilog(8);
                    facts.push(hash((place, "constant", matches!(origin, Origin::Constant(_)))));
                    facts.push(hash((place, "broadcast", ones)));
                    facts.push(hash((place, "size", scale, longest.filter(|_| scale > Some(1)))));
                    // Kernels choose their path by the sizes of the last few axes.
                    let sizes = shape.iter().rev().take(3).enumerate().filter(|it| *it.1 >= 16);
                    facts.extend(
                        sizes.map(|(axis, size)| hash((place, axis, size.ilog2(), size % 8 == 0))),
                    );
                    facts.extend(value_classes(tensor).map(|class| hash((place, "value", class))));
                }
                None => {}
            }
        }
        let pairs = facts.iter().array_combinations().map(|[a, b]| hash((node.op, a ^ b)));
        self.pairs.extend(pairs);
    }
}

/// The operand whose element type an op is said to work on.
pub(super) fn data_operand(node: &Node) -> usize {
    usize::from(node.op == Op::Where)
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// Lumps together the values of an attribute that a runtime is likely to treat alike.
fn class(value: &Attribute) -> u64 {
    match value {
        Attribute::Int(value) => hash(value.clamp(&-2, &26)),
        Attribute::Float(value) => hash((value.partial_cmp(&0.0), value.partial_cmp(&1.0))),
        Attribute::String(value) => hash(value),
        Attribute::Ints(values) => {
            let (least, most) = (values.iter().min(), values.iter().max());
            hash((least.map(|n| n.signum()), most.map(|n| n.clamp(&0, &3)), least == most))
        }
        _ => 0,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Awkward {
    NaN,
    Infinite,
    Zero,
    NegativeZero,
    Subnormal,
    /// Past where `f32` holds every integer.
    Huge,
    /// Its exponential is near the end of `f32` or past it.
    Large,
    /// Half way between two integers.
    Tie,
    Negative,
}

/// The kinds of awkward value among the first elements of `tensor`.
fn value_classes(tensor: &Tensor) -> impl Iterator<Item = Awkward> {
    let least_normal = Format::of(tensor.dtype()).map_or(0.0, |format| format.min_normal());
    let class = move |value: f64| match value.abs() {
        size if size.is_nan() => Some(Awkward::NaN),
        f64::INFINITY => Some(Awkward::Infinite),
        0.0 if value.is_sign_negative() => Some(Awkward::NegativeZero),
        0.0 => Some(Awkward::Zero),
        size if size < least_normal => Some(Awkward::Subnormal),
        16_777_216.0.. => Some(Awkward::Huge),
        80.0.. => Some(Awkward::Large),
        size if size.fract() == 0.5 => Some(Awkward::Tie),
        _ => (value < 0.0).then_some(Awkward::Negative),
    };
    codec::values(tensor).take(32).filter_map(class).unique()
}
