//! Parts of tensors: some indices along each axis, in every combination.

use itertools::Itertools;

use super::reference::{Layout, strides};
use crate::case::region::Region;

/// The indices along each axis, in ascending order.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Selection(pub(super) Vec<Vec<usize>>);

impl Selection {
    pub(super) fn whole(shape: &[usize]) -> Selection {
        Selection(shape.iter().map(|&size| (0..size).collect()).collect())
    }

    pub(super) fn of(region: &Region) -> Selection {
        Selection(region.iter().map(|range| range.clone().collect()).collect())
    }

    pub(super) fn shape(&self) -> Vec<usize> {
        self.0.iter().map(Vec::len).collect()
    }

    pub(super) fn count(&self) -> usize {
        self.0.iter().map(Vec::len).product()
    }

    /// Adds the indices of `other`. The order is lost until [`Self::sort`].
    pub(super) fn extend(&mut self, other: &Selection) {
        self.0.iter_mut().zip(&other.0).for_each(|(own, more)| own.extend(more));
    }

    /// Adds the element at a row-major position in `shape`, likewise.
    pub(super) fn push(&mut self, shape: &[usize], mut position: usize) {
        for (indices, &size) in self.0.iter_mut().zip(shape).rev() {
            if indices.last() != Some(&(position % size)) {
                indices.push(position % size);
            }
            position /= size;
        }
    }

    pub(super) fn sort(&mut self, shape: &[usize]) {
        for (indices, &size) in self.0.iter_mut().zip(shape) {
            if indices.len() > size {
                let mut is_chosen = vec![false; size];
                indices.iter().for_each(|&index| is_chosen[index] = true);
                *indices = is_chosen.into_iter().positions(|it| it).collect();
            } else {
                indices.sort_unstable();
                indices.dedup();
            }
        }
    }

    /// `offset + Σ index · stride` for each element.
    pub(super) fn positions(&self, offset: usize, strides: &[isize]) -> Vec<usize> {
        self.0.iter().zip(strides).fold(vec![offset], |outer, (indices, &stride)| {
            let mut inner = Vec::with_capacity(outer.len() * indices.len());
            for start in outer {
                let step = |&index: &usize| start.wrapping_add_signed(index as isize * stride);
                inner.extend(indices.iter().map(step));
            }
            inner
        })
    }

    /// Where the element at a row-major position in `shape` lies among the selected ones.
    pub(super) fn find(&self, shape: &[usize], mut position: usize) -> usize {
        let (mut found, mut stride) = (0, 1);
        for (indices, &size) in self.0.iter().zip(shape).rev() {
            found += rank(indices, position % size) * stride;
            (position, stride) = (position / size, stride * indices.len());
        }
        found
    }

    /// Where each element of `part` lies among the selected ones.
    pub(super) fn find_all(&self, part: &Selection) -> Vec<usize> {
        let ranks = |(own, part): (&Vec<usize>, &Vec<usize>)| {
            part.iter().map(|&index| rank(own, index)).collect()
        };
        let ranks = Selection(self.0.iter().zip(&part.0).map(ranks).collect());
        ranks.positions(0, &strides(&self.shape()))
    }

    /// The selected elements of a view, by their positions in a source of `shape`: the first, and
    /// those in line with it along each axis. `None` if two axes of the view move along one axis of
    /// the source, for then the lines do not say what the other elements need.
    pub(super) fn lines(&self, layout: &Layout, shape: &[usize]) -> Option<(usize, Selection)> {
        let Layout::Strided { offset, strides } = layout else { return None };
        let corner: Vec<Vec<usize>> =
            self.0.iter().map(|it| Some(vec![*it.first()?])).collect::<Option<_>>()?;
        let first = Selection(corner).positions(*offset, strides)[0];
        let line = |(indices, &stride): (&Vec<usize>, &isize)| {
            let step =
                |&index: &usize| first.wrapping_add_signed((index - indices[0]) as isize * stride);
            indices.iter().map(step).collect_vec()
        };
        let lines = self.0.iter().zip(strides).map(line).collect_vec();
        let is_separate = |(&size, stride): (&usize, isize)| {
            let index = |position: usize| position / stride as usize % size;
            lines.iter().filter(|line| line.iter().any(|&at| index(at) != index(first))).count()
                <= 1
        };
        shape
            .iter()
            .zip(super::reference::strides(shape))
            .all(is_separate)
            .then_some((first, Selection(lines)))
    }

    /// Where each element of a view lies among the selected ones, given the view's [lines](Self::lines).
    pub(super) fn find_lines(
        &self,
        shape: &[usize],
        (first, lines): (usize, Selection),
    ) -> Vec<usize> {
        let start = self.find(shape, first);
        let step = |&at: &usize| self.find(shape, at).wrapping_sub(start);
        let steps = Selection(lines.0.iter().map(|line| line.iter().map(step).collect()).collect());
        steps.positions(start, &vec![1; steps.0.len()])
    }

    /// For each selected element of a moved tensor of `shape`, the number of its source and its
    /// row-major position there.
    pub(super) fn origins(
        &self,
        shape: &[usize],
        layout: &Layout,
        sources: &[&[usize]],
    ) -> Vec<(usize, usize)> {
        let own = || self.positions(0, &strides(shape)).into_iter();
        match layout {
            Layout::Strided { offset, strides } => {
                self.positions(*offset, strides).into_iter().map(|at| (0, at)).collect()
            }
            Layout::Listed(list) => {
                own().map(|at| (list[at].0 as usize, list[at].1 as usize)).collect()
            }
            &Layout::Joined(axis) => {
                let inner: usize = shape[axis + 1..].iter().product();
                let block = |source: usize| sources[source][axis] * inner;
                let ends = (0..sources.len()).scan(0, |end, source| {
                    *end += block(source);
                    Some(*end)
                });
                let (ends, whole) = (ends.collect_vec(), shape[axis] * inner);
                let origin = |at: usize| {
                    let source = ends.partition_point(|&end| end <= at % whole);
                    (source, (at / whole + 1) * block(source) + at % whole - ends[source])
                };
                own().map(origin).collect()
            }
        }
    }
}

/// How many of `indices` come before `index`, which is one of them.
fn rank(indices: &[usize], index: usize) -> usize {
    let is_range = indices[indices.len() - 1] - indices[0] + 1 == indices.len();
    if is_range { index - indices[0] } else { indices.partition_point(|&other| other < index) }
}
