//! Broadcasting, axes and index loops.

use std::borrow::Borrow;

use itertools::Itertools;
use ndarray::{ArrayView, IxDyn};
use tensorproof_ir::{invalid, require};

use crate::Result;
use crate::number::Scalar;
use crate::value::Array;

/// The shape to which all of `shapes` broadcast.
pub(crate) fn broadcast_shape<'a>(
    shapes: impl IntoIterator<Item = &'a [usize]>,
) -> Result<Vec<usize>> {
    let mut common: Vec<usize> = Vec::new();
    for shape in shapes {
        common = with_rank(&common, shape.len());
        for (common, &size) in common.iter_mut().rev().zip(shape.iter().rev()) {
            let fits = *common == size || *common == 1 || size == 1;
            require!(fits, "sizes {common} and {size} do not broadcast");
            if *common == 1 {
                *common = size;
            }
        }
    }
    Ok(common)
}

/// `shape` with as many axes of size 1 in front as it takes to reach `rank`.
pub(crate) fn with_rank(shape: &[usize], rank: usize) -> Vec<usize> {
    [&vec![1; rank.saturating_sub(shape.len())], shape].concat()
}

/// `array` repeated to fill `shape`.
pub(crate) fn broadcast<'a>(
    array: &'a Array,
    shape: &[usize],
) -> Result<ArrayView<'a, Scalar, IxDyn>> {
    array
        .broadcast(shape)
        .ok_or_else(|| invalid!("{:?} does not broadcast to {shape:?}", array.shape()))
}

/// An index among `count` things, which counts from the back if it is negative.
pub(crate) fn position(what: &str, index: i64, count: usize) -> Result<usize> {
    let count = count as i64;
    let is_inside = (-count..count).contains(&index);
    require!(is_inside, "{what} {index} is outside [{}, {}]", -count, count - 1);
    Ok(if index < 0 { index + count } else { index } as usize)
}

pub(crate) fn axis(axis: i64, rank: usize) -> Result<usize> {
    position("axis", axis, rank)
}

/// Distinct axes, in the order given.
pub(crate) fn axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    let axes: Vec<usize> = given.iter().map(|&given| axis(given, rank)).try_collect()?;
    require!(axes.iter().all_unique(), "the axes {given:?} repeat");
    Ok(axes)
}

/// The `given` [`axes`], or else all of them.
pub(crate) fn axes_or_all(given: Option<&[i64]>, rank: usize) -> Result<Vec<usize>> {
    given.map_or_else(|| Ok((0..rank).collect()), |given| axes(given, rank))
}

/// A size, which must not be negative.
pub(crate) fn size(what: &str, size: impl Into<i128>) -> Result<usize> {
    let size = size.into();
    require!(size >= 0, "{what} is {size}, which is negative");
    Ok(size.try_into().unwrap_or(usize::MAX))
}

pub(crate) fn sizes(what: &str, sizes: &[i64]) -> Result<Vec<usize>> {
    sizes.iter().map(|&given| size(what, given)).collect()
}

/// `shape` with `axes` set to 1 if they are kept, or else removed.
pub(crate) fn reduced_shape(shape: &[usize], axes: &[usize], keep: bool) -> Vec<usize> {
    let reduced = |(axis, &size)| if axes.contains(&axis) { keep.then_some(1) } else { Some(size) };
    shape.iter().enumerate().filter_map(reduced).collect()
}

/// The number of elements in a tensor of `shape`.
pub(crate) fn volume(shape: &[usize]) -> usize {
    shape.iter().product()
}

/// The row-major position of `index` in a tensor of `shape`.
pub(crate) fn flatten(index: impl IntoIterator<Item: Borrow<usize>>, shape: &[usize]) -> usize {
    index.into_iter().zip(shape).fold(0, |position, (i, size)| position * size + i.borrow())
}

/// Visits each index of `shape` in row-major order.
pub(crate) fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..volume(shape) {
        visit(&index);
        for (i, &size) in index.iter_mut().zip(shape).rev() {
            *i += 1;
            if *i < size {
                break;
            }
            *i = 0;
        }
    }
}

/// `f` of each index of `shape`, in row-major order.
pub(crate) fn map_indices<T>(shape: &[usize], mut f: impl FnMut(&[usize]) -> T) -> Vec<T> {
    let mut results = Vec::with_capacity(volume(shape));
    for_each_index(shape, |index| results.push(f(index)));
    results
}

/// A tensor's elements in groups that differ only along some axes.
pub(crate) struct Lanes {
    /// The row-major position of each element, lane by lane.
    positions: Vec<usize>,
    count: usize,
    length: usize,
}

impl Lanes {
    /// The lanes along `axes`, in row-major order of the other axes.
    pub(crate) fn new(shape: &[usize], axes: &[usize]) -> Lanes {
        let others = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect_vec();
        let extent = |axes: &[usize]| axes.iter().map(|&axis| shape[axis]).product();
        let positions = permuted_positions(shape, &[&others, axes].concat());
        Lanes { positions, count: extent(&others), length: extent(axes) }
    }

    /// The positions in each lane.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &[usize]> {
        (0..self.count).map(|lane| &self.positions[lane * self.length..][..self.length])
    }

    /// `f` of each lane of `array`.
    pub(crate) fn map<T>(&self, array: &Array, mut f: impl FnMut(&[Scalar]) -> T) -> Vec<T> {
        let (scalars, mut lane) = (elements(array), Vec::with_capacity(self.length));
        let visit = |positions: &[usize]| {
            lane.clear();
            lane.extend(positions.iter().map(|&position| scalars[position]));
            f(&lane)
        };
        self.iter().map(visit).collect()
    }

    /// Puts whole lanes back in row-major order.
    pub(crate) fn assemble(&self, lanes: Vec<Vec<Scalar>>) -> Vec<Scalar> {
        let mut scalars = vec![Scalar::integer(0); self.positions.len()];
        for (&position, scalar) in self.positions.iter().zip(lanes.into_iter().flatten()) {
            scalars[position] = scalar;
        }
        scalars
    }

    /// Replaces each lane of `array` by `f` of it.
    pub(crate) fn transform(
        &self,
        array: &Array,
        f: impl FnMut(&[Scalar]) -> Vec<Scalar>,
    ) -> Vec<Scalar> {
        self.assemble(self.map(array, f))
    }
}

/// The row-major positions of a tensor of `shape`, as they lie once its axes are put in `order`.
pub(crate) fn permuted_positions(shape: &[usize], order: &[usize]) -> Vec<usize> {
    strided_positions(order.iter().map(|&axis| (shape[axis], stride(shape, axis))))
}

/// The row-major positions of a tensor of `shape`, repeated to fill `target`.
pub(crate) fn broadcast_positions(shape: &[usize], target: &[usize]) -> Vec<usize> {
    let step = |axis: usize| match (axis + shape.len()).checked_sub(target.len()) {
        Some(own) if shape[own] != 1 => stride(shape, own),
        _ => 0,
    };
    strided_positions(target.iter().enumerate().map(|(axis, &size)| (size, step(axis))))
}

fn stride(shape: &[usize], axis: usize) -> usize {
    volume(&shape[axis + 1..])
}

/// The positions that nested loops visit, given the size and stride of each.
fn strided_positions(loops: impl Iterator<Item = (usize, usize)>) -> Vec<usize> {
    loops.fold(vec![0], |outer, (size, stride)| {
        let mut positions = Vec::with_capacity(outer.len() * size);
        for start in outer {
            positions.extend((0..size).map(|i| start + i * stride));
        }
        positions
    })
}

/// The elements of an array that came from a [`Value`](crate::value::Value).
pub(crate) fn elements(array: &Array) -> &[Scalar] {
    array.as_slice().expect("values are kept row-major")
}
