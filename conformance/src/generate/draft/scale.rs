//! How large the tensors of a case are.
//!
//! Most faults need a rare combination, which many small samples find soonest. A fault of size
//! mostly shows at every larger size too, so a few long samples find those, provided that no op
//! goes without. Hence the scale follows a rota, and is not left to chance.

use super::{Draft, volume};

/// A seed's remainder by this is its place in the rota.
pub(crate) const ROTA: u64 = 512;

/// The sizes that [`Draft::shape`] chooses from.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Scale {
    /// For cases that are about attributes, values, or how nodes fit together.
    Small,
    /// On both sides of vector widths and tile edges.
    Roomy,
    /// Past the size of a block along one to three axes, and cheap enough to be crossed with every
    /// attribute, optional operand and type.
    Broad,
    /// Thousands of elements along one axis.
    Long,
    /// Enough elements to be shared among threads.
    Huge,
}

impl Scale {
    /// The scale of an op's case number `turn`.
    pub(crate) fn of(turn: u64, standard_only: bool, has_options: bool) -> Scale {
        // A rare op gets only the first few turns from a slow runtime. The engine is made to split
        // even small work among its threads.
        let (long_every, huge_every) = match turn {
            _ if !standard_only => (24, ROTA),
            ..32 => (5, 128),
            _ => (14, 128),
        };
        let broad_every = if standard_only { 4 } else { 10 };
        match turn {
            _ if turn % huge_every == 18 => Scale::Huge,
            _ if turn % long_every == 1 => Scale::Long,
            _ if turn % broad_every == 3 && has_options => Scale::Broad,
            _ if turn % 3 == 2 || !standard_only => Scale::Roomy,
            _ => Scale::Small,
        }
    }
}

impl Draft {
    /// Keeps most of the draft's later shapes small.
    pub(crate) fn economize(&self) {
        self.scale.set(self.weighted(&[(91, Scale::Small), (5, Scale::Roomy), (4, Scale::Broad)]));
    }

    /// Whether new shapes are to have thousands of elements.
    pub(crate) fn is_long(&self) -> bool {
        self.scale.get() >= Scale::Long
    }

    /// Whether new shapes are to be [broad](Scale::Broad).
    pub(crate) fn is_broad(&self) -> bool {
        self.scale.get() == Scale::Broad
    }

    /// A shape of a thousand elements or so, which one to three of its axes share.
    pub(super) fn broad_shape(&self, rank: usize) -> Vec<usize> {
        let (mut shape, axes) = (vec![1; rank], self.shuffled(0..rank));
        let (large, small) = axes.split_at(self.pick(&[1, 1, 2, 2, 2, 3]).min(rank));
        let floors: &[usize] = match large.len() {
            1 => &[self.pick(&[64, 128, 128, 256, 256, 512])],
            2 => &self.pick(&[[16, 16], [32, 32], [64, 16], [64, 8], [128, 4], [256, 4]]),
            _ => &self.pick(&[[8, 8, 8], [16, 8, 8], [32, 8, 4]]),
        };
        large.iter().zip(floors).for_each(|(&axis, &floor)| shape[axis] = self.at_or_past(floor));
        for &axis in small {
            shape[axis] = self.size(2..=3).min((1500 / volume(&shape)).max(1));
        }
        shape
    }

    /// An image with the channels of a real layer, or with rows of many vectors.
    pub(super) fn broad_image(&self, rank: usize) -> Vec<usize> {
        let (channels, width) =
            self.pick(&[(8, 1), (16, 1), (16, 1), (32, 1), (64, 1), (8, 16), (1, 32), (1, 64)]);
        let extent = |floor| if floor > 1 { self.at_or_past(floor) } else { self.size(2..=4) };
        let mut shape = vec![self.pick(&[1, 1, 2]), extent(channels)];
        shape.extend((1..rank).map(|_| self.size(2..=if rank < 3 { 4 } else { 2 })));
        shape.push(extent(width));
        shape
    }

    /// `floor`, the next multiple of a vector, or a size with a ragged tail.
    fn at_or_past(&self, floor: usize) -> usize {
        floor + self.pick(&[0, 1, floor.min(16) / 2, self.size(1..=floor.min(32) / 2)])
    }

    /// About the most elements that a new tensor should have, unless it [is long](Self::is_long).
    pub(super) fn budget(&self) -> usize {
        if self.scale.get() == Scale::Small { 150 } else { 1200 }
    }

    /// A shape that is long along one axis or two, and short along the others.
    pub(super) fn long_shape(&self, rank: usize) -> Vec<usize> {
        let (mut shape, mut axes) = (vec![1; rank], self.shuffled(0..rank));
        if self.chance(35) {
            axes.sort_by_key(|&axis| axis + 1 != rank);
        }
        let is_huge = self.scale.get() == Scale::Huge;
        if self.chance(15) && rank > 1 {
            let side = if is_huge { 256 } else { 64 };
            axes[..2].iter().for_each(|&axis| shape[axis] = side + self.size(1..=9));
            return shape;
        }
        // Two threads cannot share an odd number of elements evenly.
        let short = if is_huge || self.chance(20) { 3 } else { 2 };
        axes[1..].iter().take(self.pick(&[0, 1, 1, 1, 2, 2])).for_each(|&axis| shape[axis] = short);
        shape[axes[0]] = self.past(match volume(&shape) {
            beside if is_huge => 65_536usize.div_ceil(beside),
            ..=2 if self.is_first_sample() && (self.standard_only || self.chance(15)) => 4096,
            _ => 1024,
        });
        shape
    }

    /// An image with many channels, a long line, or a large plane.
    pub(super) fn long_image(&self, rank: usize) -> Vec<usize> {
        let mut shape = vec![self.pick(&[1, 1, 1, 2]), self.size(1..=2)];
        shape.extend((0..rank).map(|_| self.size(1..=if rank < 3 { 3 } else { 2 })));
        if self.chance(25) && rank == 2 {
            let side = if self.is_first_sample() && volume(&shape[..2]) == 1 { 64 } else { 32 };
            shape[2..].fill_with(|| side + self.size(1..=6));
            return shape;
        }
        let axis = self.pick(&[1, 1, self.size(2..=rank + 1), rank + 1, rank + 1]);
        shape[axis] = 1;
        shape[axis] = self.past((1024 / volume(&shape).next_power_of_two()).max(128));
        shape
    }

    /// A size that nearly always leaves a ragged tail after `threshold`.
    fn past(&self, threshold: usize) -> usize {
        if self.chance(94) { (threshold + self.below(64)) | 1 } else { threshold }
    }
}
