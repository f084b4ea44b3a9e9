//! Edits that make tensors smaller.
//!
//! Nothing here knows which dimensions an op ties together. Tied dimensions are equal or share a
//! factor, so those are cut together, in each plausible grouping.

use std::cmp::Reverse;
use std::ops::Range;

use itertools::Itertools;
use tensorproof_ir::{Attribute, Tensor};

use super::attributes::names_a_type;
use super::{Edit, leaf};
use crate::case::{Case, Traced};

/// One dimension of an input or constant.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Axis<'a> {
    leaf: &'a str,
    position: usize,
    rank: usize,
    /// The largest in any run.
    size: usize,
}

/// The part of a dimension to keep, given its size.
type Cut = fn(usize) -> Range<usize>;

/// The boldest first. The fault may show at either end, or only above some size.
const CUTS: [Cut; 11] = [
    |size| 0..size.min(1),
    |size| 0..size.min(2),
    |size| 0..size.div_ceil(3),
    |size| 0..size.div_ceil(2),
    |size| size / 2..size,
    |size| size / 4..size - size / 4,
    |size| 0..size - size / 4,
    |size| 0..size - size / 16,
    |size| 0..if (9..64).contains(&size) { size - 8 } else { size },
    |size| 0..size - usize::from((2..40).contains(&size)),
    |size| usize::from((2..40).contains(&size))..size,
];

/// Crops groups of dimensions.
pub(super) fn crops(traced: &Traced) -> Vec<Edit<'_>> {
    let mut edits: Vec<Edit> = Vec::new();
    let numbers = numbers(&traced.case);
    for group in groups(traced) {
        let is_mentioned = group.iter().any(|axis| numbers.contains(&(axis.size as i64)));
        let kept = |cut: &Cut| group.iter().map(|axis| cut(axis.size)).collect_vec();
        let shortens = |cut: &Cut| group.iter().any(|axis| cut(axis.size).len() < axis.size);
        for cut in CUTS.into_iter().filter(shortens).unique_by(kept) {
            let axes = group.clone();
            edits.push(Box::new(move |case| crop_all(case, &axes, cut)));
            if is_mentioned {
                let axes = group.clone();
                edits.push(Box::new(move |case| {
                    crop_all(case, &axes, cut).map(|()| renumber(case, &axes, cut))
                }));
            }
        }
    }
    edits
}

/// Drops dimensions of size one: at one place in every tensor, or in one tensor.
pub(super) fn ranks(traced: &Traced) -> Vec<Edit<'_>> {
    let ones = axes(traced).filter(|axis| axis.size == 1).collect_vec();
    let singles = ones.iter().map(|axis| vec![*axis]);
    let squeeze = |group: Vec<Axis<'_>>, case: &mut Case| {
        group.iter().try_for_each(|axis| {
            leaf::replace(case, axis.leaf, |tensor| {
                let mut shape = tensor.shape().to_vec();
                (axis.position < shape.len()).then(|| shape.remove(axis.position))?;
                leaf::rebuild(tensor, shape, tensor.bits())
            })
        })
    };
    let groups = aligned(&ones).chain(singles).unique();
    groups
        .map(|group| Box::new(move |case: &mut Case| squeeze(group.clone(), case)) as Edit)
        .collect()
}

fn axes(traced: &Traced) -> impl Iterator<Item = Axis<'_>> {
    traced.case.leaves(0).flat_map(move |(leaf, tensor)| {
        let rank = tensor.shape().len();
        (0..rank).map(move |position| {
            let sizes = traced.values.iter().filter_map(|run| run[leaf].shape().get(position));
            Axis { leaf, position, rank, size: sizes.copied().max().unwrap_or(0) }
        })
    })
}

/// Sets of dimensions that may be tied together, the widest first.
fn groups(traced: &Traced) -> Vec<Vec<Axis<'_>>> {
    let long = axes(traced).filter(|axis| axis.size > 1).collect_vec();
    let is_data = |axis: &&Axis| leaf::as_parameters(&traced.values[0][axis.leaf]).is_none();
    let data = long.iter().filter(is_data).copied().collect_vec();
    let equals = split(&data, |axis| Reverse(axis.size));
    let mut groups = vec![data.clone()];
    for class in &equals {
        groups.push(class.clone());
        groups.extend(aligned(class));
        groups.extend(class.iter().map(|axis| vec![*axis]));
        if class.len() <= 6 {
            groups.extend(
                (2..class.len()).flat_map(|count| class.iter().copied().combinations(count)),
            );
        }
    }
    // Grouped convolutions and attention heads tie a dimension to its multiples.
    for count in [2, 3] {
        let unions = equals.iter().take(6).combinations(count);
        groups.extend(unions.map(|classes| classes.into_iter().flatten().copied().collect()));
    }
    // Lists such as a slice's starts, ends and axes, or integer data.
    groups.extend(split(&long, |axis| (is_data(&axis), axis.size)));
    groups.extend(split(&long, |axis| axis.size));
    groups.into_iter().unique().collect()
}

/// The axes that line up when tensors are aligned on the right, and then on the left.
fn aligned<'a>(axes: &[Axis<'a>]) -> impl Iterator<Item = Vec<Axis<'a>>> + use<'a> {
    split(axes, |axis| Reverse(axis.rank - axis.position))
        .into_iter()
        .chain(split(axes, |axis| axis.position))
}

fn split<'a, K: Ord>(axes: &[Axis<'a>], key: impl Fn(&Axis) -> K) -> Vec<Vec<Axis<'a>>> {
    let sorted = axes.iter().copied().sorted_by_key(&key).collect_vec();
    sorted.chunk_by(|a, b| key(a) == key(b)).map(Vec::from).collect()
}

fn crop_all(case: &mut Case, group: &[Axis], cut: Cut) -> Option<()> {
    let crop = |axis: &Axis| leaf::replace(case, axis.leaf, |it| crop(it, axis.position, cut));
    group.iter().try_for_each(crop)
}

/// Makes the attributes and shape operands that equal a size in `group` follow it down.
fn renumber(case: &mut Case, group: &[Axis], cut: Cut) {
    change_numbers(case, &mut |number| {
        let axis = group.iter().find(|axis| axis.size as i64 == number);
        axis.map_or(number, |axis| cut(axis.size).len() as i64)
    });
}

fn crop(tensor: &Tensor, axis: usize, cut: Cut) -> Option<Tensor> {
    let mut shape = tensor.shape().to_vec();
    let (size, inner) = (*shape.get(axis)?, shape[axis + 1..].iter().product::<usize>());
    let kept = cut(size);
    shape[axis] = kept.len();
    let bits = tensor.bits().enumerate().filter(|(flat, _)| kept.contains(&(flat / inner % size)));
    leaf::rebuild(tensor, shape, bits.map(|(_, bits)| bits))
}

/// Each integer of `case` that could be a size.
fn numbers(case: &Case) -> Vec<i64> {
    let mut seen = Vec::new();
    change_numbers(&mut case.clone(), &mut |number| {
        seen.push(number);
        number
    });
    seen
}

/// Maps each of the [`numbers`].
fn change_numbers(case: &mut Case, change: &mut dyn FnMut(i64) -> i64) {
    let graph = &mut case.model.graph;
    for (name, value) in graph.nodes.iter_mut().flat_map(|node| &mut node.attributes) {
        match value {
            _ if names_a_type(name) || ["axis", "axes", "perm"].contains(&name.as_str()) => {}
            Attribute::Int(number) => *number = change(*number),
            Attribute::Ints(numbers) => numbers.iter_mut().for_each(|n| *n = change(*n)),
            _ => {}
        }
    }
    for tensor in graph.constants.values_mut().chain(case.runs.iter_mut().flatten()) {
        if let Some(numbers) = leaf::as_parameters(tensor) {
            let bits = numbers.iter().map(|&number| change(number) as u64);
            *tensor = leaf::rebuild(tensor, tensor.shape(), bits).expect("the type is unchanged");
        }
    }
}
