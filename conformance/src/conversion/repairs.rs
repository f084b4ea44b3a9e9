//! The nodes that must be listed for onnxruntime's tools to leave a region as it was.
//!
//! The tools take a list of nodes, but it is tensors that they round. A tensor keeps its precision
//! only if the node that makes it and all those that read it are on the list.

use std::collections::BTreeSet;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorproof_ir::{Node, Op};

use super::noise::{self, Elements, Snr};
use super::region::{Change, Pairing, Region};
use super::report::Remedy;
use super::{SOUND, ops};
use crate::case::axes::is_dequantize;

/// Some regions, by number.
pub(super) type List = BTreeSet<usize>;

pub(super) struct Repairs<'a> {
    pairing: &'a Pairing<'a>,
    /// By a tensor of BEFORE, the regions that make or read it, casts and quantisers aside.
    makers: FxHashMap<&'a str, usize>,
    readers: FxHashMap<&'a str, Vec<usize>>,
    /// For each region, those that must be on the list for it to be kept.
    needs: Vec<List>,
    /// For each region, the nodes that stand for it on the list.
    nodes: Vec<Vec<&'a Node>>,
    is_quantised: bool,
}

impl<'a> Repairs<'a> {
    pub(super) fn new(pairing: &'a Pairing<'a>) -> Self {
        let regions = &pairing.regions;
        let is_quantised = regions.iter().any(|region| region.change == Change::Quantised);
        let (makers, readers, needs, nodes) = Default::default();
        let mut repairs = Repairs { pairing, makers, readers, needs, nodes, is_quantised };
        for (number, region) in regions.iter().enumerate().filter(|it| !pairing.is_wrapping(it.1)) {
            repairs.makers.extend(region.results.iter().map(|it| (it.1, number)));
            for operand in region.operands.iter().filter_map(|name| pairing.counterpart(name)) {
                repairs.readers.entry(operand).or_default().push(number);
            }
        }
        repairs.nodes = regions.iter().map(|region| repairs.listed_nodes(region)).collect();
        repairs.needs = (0..regions.len()).map(|number| repairs.needs_of(number)).collect();
        repairs
    }

    /// Whether a region belongs on the quantiser's list, and not on the converter's.
    fn is_for_quantiser(&self, region: &Region) -> bool {
        self.is_quantised && !matches!(region.change, Change::Narrowed(_))
    }

    fn listed_nodes(&self, region: &Region) -> Vec<&'a Node> {
        let Pairing { before, after, .. } = *self.pairing;
        let originals = region.originals.iter().map(|&position| before.node(position));
        if self.is_for_quantiser(region) {
            // What only follows a quantised operand needs no listing once its neighbour has it.
            let is_needed = |op| ops::quantises_operands(op) || op == Op::Gather;
            let kinds: [fn(Op) -> bool; 3] = [is_needed, ops::is_quantisable, |_| true];
            let of_kind =
                |kind: fn(Op) -> bool| originals.clone().filter(|node| kind(node.op)).collect_vec();
            return kinds.into_iter().map(of_kind).find(|it| !it.is_empty()).unwrap_or_default();
        }
        // What was fused before it was converted is known to the converter as AFTER has it.
        let fused = region.steps.iter().map(|&position| after.node(position));
        match self.pairing.twins(region) {
            None if !self.pairing.is_wrapping(region) => fused.collect(),
            _ => originals.collect(),
        }
    }

    fn needs_of(&self, number: usize) -> List {
        let region = &self.pairing.regions[number];
        if !self.pairing.is_wrapping(region) {
            return [number].into();
        }
        let given = region.operands.iter().filter_map(|name| self.pairing.counterpart(name));
        let makers = given.filter_map(|name| self.makers.get(name)).copied().collect_vec();
        let readers = region.results.iter().flat_map(|it| self.readers_of(it.1)).collect_vec();
        let demanding = makers.iter().filter(|&&it| self.is_quantised_by(it, ops::is_quantisable));
        let demanding = demanding
            .chain(readers.iter().filter(|&&it| self.is_quantised_by(it, ops::quantises_operands)));
        let mut needs: List =
            demanding.copied().filter(|_| region.change == Change::Quantised).collect();
        if needs.is_empty() {
            needs.extend(makers.into_iter().chain(readers));
        }
        // A quantiser drops a Relu or a Clip, whose work its range then does.
        needs.extend((!region.originals.is_empty()).then_some(number));
        needs
    }

    fn readers_of(&self, name: &str) -> impl Iterator<Item = usize> {
        self.readers.get(name).into_iter().flatten().copied()
    }

    /// Whether the quantiser was asked to treat a region whose op `is_of_kind`: its factors, terms or
    /// only operand are all decoded.
    fn is_quantised_by(&self, number: usize, is_of_kind: fn(Op) -> bool) -> bool {
        let (after, node) =
            (self.pairing.after, self.pairing.principal(&self.pairing.regions[number]));
        let is_binary = matches!(node.op, Op::Add | Op::Mul | Op::MatMul | Op::Gemm | Op::Conv);
        let operands = node.inputs.iter().skip(usize::from(node.op == Op::Where));
        let is_decoded =
            |name: &String| after.maker(name).is_some_and(|at| is_dequantize(after.node(at).op));
        is_of_kind(node.op) && operands.take(1 + usize::from(is_binary)).all(is_decoded)
    }

    /// The regions to list so that the one with this `number` does no damage.
    pub(super) fn repair(&self, number: usize) -> List {
        let Pairing { regions, before, matching, .. } = self.pairing;
        let (mut list, mut waiting) = (self.needs[number].clone(), vec![number]);
        let Change::Narrowed(dtype) = regions[number].change else { return list };
        list.extend(self.sharing_constants(number));
        let mut seen = List::from([number]);
        // A value that the narrow type cannot hold must stay wide until it has been used up.
        while let Some(next) = waiting.pop() {
            for &(name, counterpart) in &regions[next].results {
                let value = &before.values[counterpart];
                let rounded = noise::convert(value, matching.values[name].ty());
                let fits = |it: Elements| it.snr().min(it.relative_snr()) >= Snr::clean(dtype);
                if next == number || !Elements::of(value, &rounded).is_some_and(fits) {
                    let readers = self.readers_of(counterpart).collect_vec();
                    waiting.extend(readers.iter().filter(|&&reader| seen.insert(reader)));
                    list.extend(readers);
                }
            }
        }
        list
    }

    /// The constants of a region that the narrow type cannot hold, by their names in BEFORE.
    fn spoilt_constants(&self, number: usize) -> Vec<&'a str> {
        let (Pairing { before, .. }, region) = (self.pairing, &self.pairing.regions[number]);
        let pairs = self.pairing.constants(region);
        let spoilt =
            pairs.iter().filter(|(_, old, new)| noise::snr(old, new) < SOUND).collect_vec();
        let is_spoilt =
            |name: &&str| spoilt.iter().any(|it| std::ptr::eq(it.1, &before.values[*name]));
        let is_narrowed = matches!(region.change, Change::Narrowed(_));
        before
            .leaves(&region.originals)
            .into_iter()
            .filter(|_| is_narrowed)
            .filter(is_spoilt)
            .collect()
    }

    /// The regions that read one of those. The converter keeps a constant only if all are listed.
    pub(super) fn sharing_constants(&self, number: usize) -> Vec<usize> {
        let constants = self.spoilt_constants(number);
        let users = constants.iter().flat_map(|name| self.pairing.before.users(name)).collect_vec();
        let regions = self.pairing.regions.iter();
        regions.positions(|region| region.originals.iter().any(|at| users.contains(&at))).collect()
    }

    /// The number of nodes that `list` comes to.
    pub(super) fn price(&self, list: &List) -> usize {
        list.iter().map(|&number| self.nodes[number].len()).sum()
    }

    /// The regions that must be listed to undo the whole conversion.
    pub(super) fn all(&self) -> List {
        let lossy =
            self.pairing.regions.iter().zip(&self.needs).filter(|it| it.0.change.is_lossy());
        lossy.flat_map(|(_, needs)| needs).copied().collect()
    }

    /// For each region, whether `list` keeps it as it was.
    pub(super) fn kept(&self, list: &List) -> Vec<bool> {
        self.needs.iter().map(|needs| !needs.is_empty() && needs.is_subset(list)).collect()
    }

    /// The dynamic quantiser splits each Gemm before it reads its list.
    fn name_for_quantiser(&self, node: &Node) -> String {
        let mut ops = self.pairing.after.steps.iter().map(|step| step.node().op);
        let is_split = node.op == Op::Gemm && ops.contains(&Op::DynamicQuantizeLinear);
        format!("{}{}", node.label(), if is_split { "_MatMul" } else { "" })
    }

    /// The names for `list`, which leaves the error `snr`.
    pub(super) fn remedy(&self, list: &List, snr: Snr) -> Remedy {
        let Pairing { before, regions, .. } = self.pairing;
        let (excluded, blocked): (Vec<usize>, Vec<usize>) =
            list.iter().partition(|&&number| self.is_for_quantiser(&regions[number]));
        let nodes =
            |numbers: &[usize]| numbers.iter().flat_map(|&it| self.nodes[it].clone()).collect_vec();
        let constants = blocked
            .iter()
            .flat_map(|&it| self.spoilt_constants(it))
            .filter_map(|it| before.maker(it));
        let constants = before.ancestors(&constants.collect_vec(), |name| !before.is_live(name));
        let blocked =
            [nodes(&blocked), constants.into_iter().map(|at| before.node(at)).collect()].concat();
        let excluded = nodes(&excluded);
        Remedy {
            node_block_list: blocked.iter().map(|node| node.label().into()).unique().collect(),
            nodes_to_exclude: excluded
                .iter()
                .map(|node| self.name_for_quantiser(node))
                .unique()
                .collect(),
            snr,
            has_unnamed_nodes: blocked.iter().chain(&excluded).any(|node| node.name.is_empty()),
        }
    }
}
