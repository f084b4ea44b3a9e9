//! Shapes, sizes and axes.

use itertools::Itertools;

use super::{Draft, Scale};

/// Widths of vectors, tiles and blocks, each after its weight.
#[rustfmt::skip]
const THRESHOLDS: [(usize, usize); 8] = [
    (4, 8), (6, 16), (5, 32), (5, 64), (4, 128), (5, 256), (3, 512), (2, 1024),
];

/// The number of elements in `shape`, counting an empty dimension as one.
pub(crate) fn volume(shape: &[usize]) -> usize {
    shape.iter().map(|&size| size.max(1)).product()
}

/// Sizes as ONNX spells them.
pub(crate) fn signed(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

impl Draft {
    /// A shape of `rank`: small, square, empty, or large along one or two axes.
    pub(crate) fn shape(&self, rank: usize) -> Vec<usize> {
        if self.is_long() && rank > 0 {
            return self.long_shape(rank);
        }
        if self.is_broad() && rank > 0 {
            return self.broad_shape(rank);
        }
        let largest = [7, 9, 7, 5, 4].get(rank).copied().unwrap_or(3);
        let small = |_| if self.chance(15) { 1 } else { self.size(2..=largest) };
        let mut shape: Vec<usize> = (0..rank).map(small).collect();
        if rank == 0 {
            return shape;
        }
        let axis = if self.chance(35) { rank - 1 } else { self.below(rank) };
        let other = (axis + 1 + self.below(rank - 1)) % rank;
        let (budget, is_roomy) = (self.budget(), self.scale.get() == Scale::Roomy);
        match self.below(if is_roomy { 1000 } else { 700 }) {
            0..320 => {}
            320..445 => shape.fill(self.size(2..=largest.min(4))),
            445..490 => shape[axis] = 0,
            490..860 => {
                shape[axis] = self.near_threshold(if is_roomy { usize::MAX } else { 32 });
                let budget = budget.max(shape[axis] * self.size(1..=2));
                self.trim(&mut shape, &[axis], budget);
            }
            _ => {
                [axis, other].into_iter().for_each(|axis| shape[axis] = self.near_threshold(40));
                self.trim(&mut shape, &[axis, other], budget);
            }
        }
        shape.into_iter().map(|size| self.resizable(size)).collect()
    }

    /// Shortens axes other than the `large` ones until `shape` has at most `budget` elements.
    fn trim(&self, shape: &mut [usize], large: &[usize], budget: usize) {
        for axis in self.shuffled(0..shape.len()) {
            if volume(shape) > budget && !large.contains(&axis) {
                shape[axis] = if volume(shape) / shape[axis] * 2 <= budget { 2 } else { 1 };
            }
        }
    }

    /// A shape for an operand of an element-wise op: any, one with axes to broadcast along, or one
    /// with room for many special values.
    pub(crate) fn operand_shape(&self) -> Vec<usize> {
        let shape =
            self.shape(self.weighted(&[(1, 0), (4, 1), (8, 2), (8, 3), (6, 4), (2, 5), (1, 6)]));
        match self.below(10) {
            _ if self.is_long() => shape,
            0..5 => shape,
            5..7 => self.with_ones(&shape),
            _ => vec![self.resizable(self.size(1..=3)), self.size(40..=160).min(self.budget() / 3)],
        }
    }

    /// `shape` with some of its sizes at one.
    pub(crate) fn with_ones(&self, shape: &[usize]) -> Vec<usize> {
        shape.iter().map(|&size| if self.chance(40) { 1 } else { size }).collect()
    }

    /// A shape of batch, channels and `rank` spatial axes.
    pub(crate) fn image(&self, rank: usize) -> Vec<usize> {
        let largest = match self.scale.get() {
            Scale::Small => [8, 5, 3][rank - 1],
            Scale::Roomy => [12, 8, 4][rank - 1],
            Scale::Broad => return self.broad_image(rank),
            Scale::Long | Scale::Huge => return self.long_image(rank),
        };
        let mut shape = vec![self.pick(&[1, 1, 1, 2, 2, 3]), self.pick(&[1, 2, 2, 3, 4, 4, 6])];
        shape.extend((0..rank).map(|_| self.size(1..=largest).max(self.size(1..=largest))));
        let axis = self.size(2..=rank + 1);
        match self.below(100) {
            0..10 => shape[2..].fill(self.size(2..=largest)),
            10..15 => shape[1..].fill(self.size(2..=4)),
            15..45 => {
                shape.iter_mut().for_each(|size| *size = (*size).min(4));
                shape[0] = shape[0].min(2);
                let axis = self.pick(&[1, 1, 1, axis, rank + 1]);
                let limit =
                    self.pick(&[1, 1, 1, 4]) * self.budget() / 2 * shape[axis] / volume(&shape);
                shape[axis] = self.near_threshold(limit);
            }
            45 => shape[0] = 0,
            46 | 47 => shape[0] = self.size(4..=9),
            _ => {}
        }
        shape.into_iter().map(|size| self.resizable(size)).collect()
    }

    /// A size at, next to or somewhat past a threshold of at most `limit`.
    pub(crate) fn near_threshold(&self, limit: usize) -> usize {
        let reachable = THRESHOLDS.partition_point(|threshold| threshold.1 <= limit).max(1);
        let threshold = self.weighted(&THRESHOLDS[..reachable]);
        let past = threshold + self.size(2..=(threshold / 2).min(300));
        self.pick(&[threshold - 1, threshold, threshold, threshold + 1, past, past])
    }

    /// One more size for an op that already costs `work`; large only if that is affordable.
    pub(crate) fn extent(&self, work: usize) -> usize {
        let (reach, percent) = if self.is_broad() { (64, 65) } else { (16, 25) };
        let limit = reach * self.budget() / work.max(1);
        // A size that is already in use hides a mix-up of axes from the checks on shapes.
        let recent = self.sizes.borrow().iter().rev().nth(self.below(3)).copied();
        let small =
            self.pick(&[self.size(1..=5), self.size(1..=5), recent.unwrap_or(1).clamp(1, 9)]);
        let large = self.near_threshold(limit);
        if self.chance(percent) && limit >= 8 {
            large
        } else {
            small.min(limit.max(self.size(1..=2)))
        }
    }

    /// A shape that broadcasts to `shape`.
    pub(crate) fn narrower(&self, shape: &[usize]) -> Vec<usize> {
        let dropped = if self.chance(50) { self.size(0..=shape.len()) } else { 0 };
        let ones = self.pick(&[0, 0, 40, 40, 40, 60, 100]);
        shape[dropped..].iter().map(|&size| if self.chance(ones) { 1 } else { size }).collect()
    }

    /// A shape that broadcasts with `shape`, in either direction or both.
    pub(crate) fn partner(&self, shape: &[usize]) -> Vec<usize> {
        let largest = match volume(shape) {
            ..=1000 => 3,
            1001..=1500 => 2,
            _ => 1,
        };
        match self.below(11) {
            0..3 => shape.to_vec(),
            10 => Vec::new(),
            // A kernel has one loop for an operand that repeats along its longest axis, and
            // another for one that does not.
            3..7 if self.is_long() => {
                let is_repeated = self.chance(50);
                shape.iter().map(|&size| if (size > 8) == is_repeated { 1 } else { size }).collect()
            }
            3..6 => self.narrower(shape),
            _ => {
                let leading = self.pick(&[0, 0, 1, 1, 2]).min(6usize.saturating_sub(shape.len()));
                let grown = |&size: &usize| {
                    let other = self.pick(&[1, 2, 2, 3, 3]).min(largest);
                    match (size, self.chance(40)) {
                        (1, _) => other,
                        (_, true) => 1,
                        _ => size,
                    }
                };
                [&vec![1; leading], shape].concat().iter().map(grown).collect()
            }
        }
    }

    /// Some of the axes of a tensor of `rank`, at least one if it has any, not always in order.
    pub(crate) fn axes(&self, rank: usize) -> Vec<usize> {
        if let Some(axes) = self.echoed_axes(rank) {
            return axes;
        }
        let mut axes = self.shuffled(0..rank);
        axes.truncate(if self.chance(40) { 1 } else { self.size(1..=rank) });
        if self.chance(65) {
            axes.sort_unstable();
        }
        axes
    }

    /// An axis, with a liking for an empty one or else the longest.
    pub(crate) fn busy_axis(&self, shape: &[usize]) -> usize {
        if let Some(axes) = self.echoed_axes(shape.len()) {
            return axes[0];
        }
        let longest = shape.iter().position_max_by_key(|&size| (size == 0, size)).unwrap_or(0);
        self.weighted(&[
            (1, self.below(shape.len())),
            (if self.is_long() { 4 } else { 1 }, longest),
        ])
    }

    /// `axis` counted from the front or, where the opset allows, from the back.
    pub(crate) fn spell_axis(&self, axis: usize, rank: usize) -> i64 {
        self.latest_axes.replace(vec![axis]);
        // Some graphs never count from the back, so that their nodes agree to the letter.
        let may_wrap = self.opset >= 11 && !self.palette.is_multiple_of(3);
        axis as i64 - if self.chance(60) && may_wrap { rank as i64 } else { 0 }
    }

    /// Each of `axes`, [spelled](Self::spell_axis) either way.
    pub(crate) fn spell_axes(&self, axes: &[usize], rank: usize) -> Vec<i64> {
        let spelled = axes.iter().map(|&axis| self.spell_axis(axis, rank)).collect();
        self.latest_axes.replace(axes.into());
        spelled
    }

    /// One of the numbers that divide `size`.
    pub(crate) fn divisor(&self, size: usize) -> usize {
        let small = (1..=size.min(32)).filter(|&divisor| size.is_multiple_of(divisor));
        self.pick(&small.chain([size.max(1)]).collect::<Vec<_>>())
    }
}
