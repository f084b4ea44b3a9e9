//! Cutting what a backend claims of large tensors into parts that the reference can hold.
//!
//! A tile is a box of the result, with the parts of the operands that it depends on. It is a claim
//! of its own, about the same nodes on smaller tensors. The same ties between axes let several runs
//! be joined into one, so that weights are taken apart once for them all.

use std::ops::Range;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensorproof_ir::{Node, Op, Tensor};

use crate::case::axes::{Site, Types};
use crate::case::cut::Values;
use crate::case::region::{Region, concat, slice, volume, whole};

/// The elements, of operands and result together, at which a tile is small enough.
const TILE_ELEMENTS: f64 = (1 << 20) as f64;

/// A cut that leaves more than this share of a tile only repeats work.
const LEAST_GAIN: f64 = 0.85;

/// The results that a backend gave for some nodes, and the operands that it had.
#[derive(Clone)]
pub(crate) struct Claim {
    pub(crate) nodes: Vec<Node>,
    pub(crate) operands: Values,
    pub(crate) results: Vec<(String, Tensor)>,
    /// The operands that the backend only showed, and may have held in a wider type.
    pub(crate) shown: Vec<String>,
}

/// How the operands of a claim follow one axis of its result.
enum Tie {
    /// By name, the axis of each operand that is cut in step.
    Along(FxHashMap<String, usize>),
    /// The last node is a convolution, which reads a margin of its input beyond the tile.
    Window,
}

/// The ways in which a claim can be cut.
pub(super) struct Tiling<'a> {
    claim: &'a Claim,
    opset: u32,
    types: &'a Types,
    /// For each axis of the only result. A claim with several is not cut.
    ties: Vec<Option<Tie>>,
}

impl<'a> Tiling<'a> {
    /// `types` has those of the claim's inner values, and of its operands and results.
    pub(super) fn new(claim: &'a Claim, opset: u32, types: &'a Types) -> Self {
        let mut tiling = Tiling { claim, opset, types, ties: Vec::new() };
        if let [(name, result)] = &claim.results[..]
            && types.get(name).is_some_and(|ty| ty.shape().len() == result.shape().len())
        {
            tiling.ties = (0..result.shape().len()).map(|axis| tiling.tie(name, axis)).collect();
        }
        tiling
    }

    fn site(&self, node: &'a Node) -> Site<'a> {
        Site { node, opset: self.opset, types: self.types, values: &self.claim.operands }
    }

    /// Follows `axis` of `result` back to the operands. Each value must be cut in one way.
    fn tie(&self, result: &str, axis: usize) -> Option<Tie> {
        let mut cuts = FxHashMap::from_iter([(result, Some(axis))]);
        for node in self.claim.nodes.iter().rev() {
            let made = node.results().exactly_one().ok()?;
            let tied = match cuts.remove(made).flatten() {
                None => Vec::new(),
                // Its width is an attribute, which only the last node has rewritten.
                Some(_) if node.op == Op::MatMulNBits && made != result => return None,
                Some(own) => match self.site(node).tied_to(self.types.get(made)?.shape(), own) {
                    Some(tied) => tied,
                    None => {
                        return (made == result && self.has_window(axis)).then_some(Tie::Window);
                    }
                },
            };
            for (operand, name) in node.inputs.iter().enumerate().filter(|it| !it.1.is_empty()) {
                let cut = tied.iter().find(|it| it.0 == operand).map(|it| it.1);
                (self.types.contains_key(name) && *cuts.entry(name).or_insert(cut) == cut)
                    .then_some(())?;
            }
        }
        let tied: FxHashMap<String, usize> =
            cuts.into_iter().filter_map(|(name, axis)| Some((name.into(), axis?))).collect();
        // Tiles are cut to fit the result, and so would hide that it has the wrong size.
        let size = self.claim.results[0].1.shape().get(axis);
        let stated = self.stated_width(axis).map(|width| width as usize);
        let fits = |(name, &own): (&String, &usize)| {
            let own = self.claim.operands.get(name).and_then(|it| it.shape().get(own));
            match stated {
                Some(width) => {
                    size == Some(&width) && own.is_some_and(|it| it.is_multiple_of(width))
                }
                None => own == size,
            }
        };
        tied.iter().all(fits).then_some(Tie::Along(tied))
    }

    /// The size of `axis`, if it is the last of a MatMulNBits. Its operands may be flat, with several
    /// elements for each column.
    fn stated_width(&self, axis: usize) -> Option<i64> {
        let last = self.claim.nodes.last().filter(|node| node.op == Op::MatMulNBits)?;
        last.int("N").filter(|_| axis + 1 == self.claim.results[0].1.shape().len())
    }

    fn has_window(&self, axis: usize) -> bool {
        let (nodes, shape) = (&self.claim.nodes, self.claim.results[0].1.shape());
        nodes.last().is_some_and(|last| {
            self.site(last).crop(shape, (axis, &(0..1)), last.ints("pads")).is_some()
                && self.claim.operands.contains_key(&last.inputs[0])
                && nodes.iter().flat_map(Node::uses).filter(|it| *it == last.inputs[0]).count() == 1
        })
    }

    /// The regions of the result to judge one at a time. `None` stands for the whole claim.
    pub(super) fn regions(&self) -> Vec<Option<Region>> {
        let Some((_, result)) = self.claim.results.first().filter(|_| !self.ties.is_empty()) else {
            return vec![None];
        };
        let (mut done, mut waiting) = (Vec::new(), vec![whole(result)]);
        while let Some(region) = waiting.pop() {
            match self.best_halves(&region) {
                Some([first, second]) => waiting.extend([second, first]),
                None => done.push(Some(region)),
            }
        }
        if done.len() == 1 { vec![None] } else { done }
    }

    fn best_halves(&self, region: &Region) -> Option<[Region; 2]> {
        let size = Some(self.elements(region)).filter(|&size| size > TILE_ELEMENTS)?;
        let halves = |axis: usize| {
            let Range { start, end } = region[axis];
            [start..start.midpoint(end), start.midpoint(end)..end].map(|half| {
                let mut region = region.clone();
                region[axis] = half;
                region
            })
        };
        let axes = (0..region.len()).filter(|&it| self.ties[it].is_some() && region[it].len() > 1);
        let sized = axes.map(halves).map(|halves| (self.elements(&halves[1]), halves));
        let (least, halves) = sized.min_by(|a, b| a.0.total_cmp(&b.0))?;
        (least < size * LEAST_GAIN).then_some(halves)
    }

    /// About how many elements a tile's operands and result have.
    fn elements(&self, region: &Region) -> f64 {
        let (last, result) = (self.claim.nodes.last(), &self.claim.results[0].1);
        let windowed = last.filter(|node| node.op != Op::ConvTranspose);
        let windowed = windowed.and_then(|node| node.inputs.first());
        let size = |(name, operand): (&String, &Tensor)| {
            let is_cut = |&axis: &usize| match &self.ties[axis] {
                Some(Tie::Along(axes)) => axes.contains_key(name),
                Some(Tie::Window) => windowed == Some(name),
                None => false,
            };
            let share =
                |axis: usize| region[axis].len() as f64 / result.shape()[axis].max(1) as f64;
            operand.count() as f64 * (0..region.len()).filter(is_cut).map(share).product::<f64>()
        };
        self.claim.operands.iter().map(size).sum::<f64>() + volume(region) as f64
    }

    /// What is claimed of one of the [regions](Self::regions).
    pub(super) fn tile(&self, region: &Region) -> Claim {
        let (mut tile, (name, result)) = (self.claim.clone(), &self.claim.results[0]);
        let mut parts: FxHashMap<&String, Region> =
            self.claim.operands.iter().map(|(name, operand)| (name, whole(operand))).collect();
        let site = self.site(self.claim.nodes.last().expect("a node makes the result"));
        let last = tile.nodes.last_mut().expect("it is a copy");
        for (axis, part) in region.iter().enumerate() {
            let mut cut = |name, axis: usize, part| {
                parts.get_mut(name).expect("only operands are tied")[axis] = part;
            };
            match &self.ties[axis] {
                Some(Tie::Along(axes)) => {
                    for (name, &own) in axes {
                        let each =
                            self.claim.operands[name].shape()[own] / result.shape()[axis].max(1);
                        cut(name, own, part.start * each..part.end * each);
                    }
                    if self.stated_width(axis).is_some() {
                        last.attributes.insert("N".into(), (part.len() as i64).into());
                    }
                }
                Some(Tie::Window) => {
                    let crop = site.crop(result.shape(), (axis, part), last.ints("pads"));
                    let (pads, input) = crop.expect("the axis has a window");
                    last.attributes.insert("pads".into(), pads.into());
                    cut(&site.node.inputs[0], axis, input);
                }
                None => {}
            }
        }
        tile.operands.iter_mut().for_each(|(name, it)| *it = slice(it, &parts[name]));
        Claim { results: vec![(name.clone(), slice(result, region))], ..tile }
    }

    /// One claim for all of `runs`, the first of which is this tiling's, and the axis of its result
    /// along which they lie. They must differ only in the operands that are `fed`.
    pub(super) fn stack(&self, runs: &[Claim], fed: &[&str]) -> Option<(Claim, usize)> {
        let (axis, tied) = self.ties.iter().enumerate().find_map(|(axis, tie)| match tie {
            Some(Tie::Along(tied)) if tied.keys().sorted().eq(fed.iter().sorted()) => {
                Some((axis, tied))
            }
            _ => None,
        })?;
        let mut stacked = self.claim.clone();
        for (name, &own) in tied {
            let operand = concat(&runs.iter().map(|run| &run.operands[name]).collect_vec(), own)?;
            stacked.operands.insert(name.clone(), operand);
        }
        stacked.results[0].1 = concat(&runs.iter().map(|it| &it.results[0].1).collect_vec(), axis)?;
        Some((stacked, axis))
    }
}
