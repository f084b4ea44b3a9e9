//! Which boxes of an output to judge.
//!
//! The reference is far slower than a kernel, so a large output is cut into a grid of tiles and only
//! some are judged. A fast estimate of the whole result says which: it proves nothing, but shows
//! where the kernel strays furthest.

use itertools::Itertools;
use tensorproof_ir::{Result, Tensor, unsupported};
use tensorproof_reference::codec::{self, Format};

use super::plan::Plan;
use super::reference::Reference;
use crate::case::region::Region;

/// What one element may cost, in nanoseconds. Memory grows in step, and here comes to gigabytes.
pub(super) const DEAREST: f64 = 2e10;

/// Tiles of one size that cover an output.
pub(super) struct Grid {
    shape: Vec<usize>,
    tile: Vec<usize>,
    /// What the last tile costs, in nanoseconds. In a recurrence it is the dearest.
    pub(super) cost: f64,
}

impl Grid {
    /// The grid with about the largest tiles that cost no more than `budget`, or than one element.
    /// If the whole output costs less than a few of them, it is the only tile.
    pub(super) fn new(reference: &Reference, output: usize, budget: f64) -> Result<Grid> {
        let shape = reference.shape(&reference.outputs[output]).to_vec();
        let cost = |tile: &[usize], limit: f64| {
            let last = shape.iter().zip(tile).map(|(&size, &part)| size - part..size).collect();
            Plan::new(reference, output, &last, limit).map(|plan| plan.cost)
        };
        if let Some(cost) = cost(&shape, 3.0 * budget) {
            return Ok(Grid { tile: shape.clone(), shape, cost });
        }
        let mut tile = shape.iter().map(|&size| size.min(1)).collect_vec();
        let mut spent = cost(&tile, DEAREST).ok_or_else(|| {
            unsupported!(
                "one element of output {output} depends on too much; use a smaller example"
            )
        })?;
        // To plan a long graph is dear too, so it gets fewer tries.
        let growth = if reference.steps.len() > 1000 || spent > budget { 8 } else { 2 };
        let limit = budget.max(1.5 * spent);
        let mut open = (0..shape.len()).collect_vec();
        loop {
            let grown = |&axis: &usize| {
                let mut larger = tile.clone();
                larger[axis] = (tile[axis] * growth).min(shape[axis]);
                let cost = (larger != tile).then(|| cost(&larger, limit))??;
                Some((axis, cost * tile[axis] as f64 / larger[axis] as f64, cost, larger))
            };
            let options = open.iter().filter_map(grown).collect_vec();
            open = options.iter().map(|it| it.0).collect();
            match options.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)) {
                Some((_, _, cost, larger)) => (spent, tile) = (cost, larger),
                None => return Ok(Grid { shape, tile, cost: spent }),
            }
        }
    }

    fn counts(&self) -> Vec<usize> {
        self.shape.iter().zip(&self.tile).map(|(size, &part)| size.div_ceil(part.max(1))).collect()
    }

    pub(super) fn tile_size(&self, axis: usize) -> usize {
        self.tile[axis]
    }

    pub(super) fn len(&self) -> usize {
        self.counts().iter().product()
    }

    fn at(&self, cell: &[usize]) -> Region {
        let range = |((&size, &part), &at): ((&usize, &usize), &usize)| {
            at * part..size.min((at + 1) * part)
        };
        self.shape.iter().zip(&self.tile).zip(cell).map(range).collect()
    }

    fn cell_of(&self, position: usize) -> Vec<usize> {
        let index = index_of(position, &self.shape);
        index.iter().zip(&self.tile).map(|(at, part)| at / part).collect()
    }

    /// The tile that holds the element at a row-major position.
    pub(super) fn around(&self, position: usize) -> Region {
        self.at(&self.cell_of(position))
    }

    pub(super) fn all(&self) -> Vec<Region> {
        let counts = self.counts();
        (0..self.len()).map(|number| self.at(&index_of(number, &counts))).collect()
    }

    /// The fewest tiles that meet every index of every axis, from the last corner on.
    pub(super) fn diagonal(&self) -> Vec<Region> {
        let counts = self.counts();
        let cell = |step: usize| counts.iter().map(|count| count - 1 - step % count).collect_vec();
        (0..counts.iter().copied().max().unwrap_or(1)).map(|step| self.at(&cell(step))).collect()
    }

    /// The tiles in line along `axis` with the one that holds an element.
    pub(super) fn line(&self, position: usize, axis: usize) -> Vec<Region> {
        let mut cell = self.cell_of(position);
        let tile = |at| {
            cell[axis] = at;
            self.at(&cell)
        };
        (0..self.counts()[axis]).map(tile).collect()
    }
}

/// The index of the element at a row-major position.
pub(super) fn index_of(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (at, &size) in index.iter_mut().zip(shape).rev() {
        (*at, position) = (position % size, position / size);
    }
    index
}

/// The positions at which `actual` is furthest from `estimate`, beyond one rounding. An element's
/// bound may follow its own size or its neighbours', so there is one for each of three measures.
pub(super) fn suspects(actual: &Tensor, estimate: &Tensor) -> Vec<usize> {
    let finite = codec::values(estimate).step_by(7).filter(|it| it.is_finite());
    let (sum, count) = finite.fold((0.0, 1.0), |(sum, count), it| (sum + it.abs(), count + 1.0));
    let typical = sum / count + f64::MIN_POSITIVE;
    let floors = [typical / 64.0, typical * 4.0, typical / 1e6];
    let (format, mut worst) = (Format::of(actual.dtype()), [(0.0, None); 3]);
    for (position, (given, near)) in codec::values(actual).zip(codec::values(estimate)).enumerate()
    {
        if given == near || near.is_nan() {
            continue;
        }
        let error = (given - near).abs() - format.map_or(0.0, |it| it.ulp(near) / 2.0);
        if !error.is_finite() {
            worst[0] = (f64::INFINITY, Some(position));
            continue;
        }
        for (worst, floor) in worst.iter_mut().zip(floors) {
            if error > worst.0 * (near.abs() + floor) {
                *worst = (error / (near.abs() + floor), Some(position));
            }
        }
    }
    worst.into_iter().filter_map(|it| it.1).collect()
}
