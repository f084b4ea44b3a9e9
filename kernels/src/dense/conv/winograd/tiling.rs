//! How a convolution is cut into tiles of outputs and triples of taps.
//!
//! F(n, 3) gives `n` outputs of a three-tap filter from `n + 2` inputs. A window of any size,
//! stride and dilation is a sum of such filters, called folds, some of whose taps may be zero. The
//! folds join the channels in the depth of the products.

use itertools::Itertools;

use super::transforms::points;
use crate::dense::conv::problem::{CHANNEL, GROUP, Problem};
use crate::dense::window::Overlap;
use crate::operation::{Dims, Window};

/// The outputs of a tile, down and across, for which there is code.
const SHAPES: [[usize; 2]; 3] = [[4, 4], [2, 2], [1, 4]];

/// One axis of the result.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Axis {
    /// Its number in the problem.
    pub number: usize,
    pub window: Window,
    pub inputs: usize,
    pub outputs: usize,
    /// The outputs of a tile. With one, the axis is not transformed and each tap is a fold.
    pub tile: usize,
    /// The taps of a fold are `period` apart, and the outputs of a tile `shift`.
    pub overlap: Overlap,
}

impl Axis {
    fn tiled(self, tile: usize) -> Option<Axis> {
        let overlap = Overlap::of(&self.window, self.outputs);
        if tile == 1 {
            Some(self)
        } else {
            (overlap.shift > 0).then_some(Axis { tile, overlap, ..self })
        }
    }

    pub(super) fn tiles(&self) -> usize {
        let span = self.tile * self.overlap.shift;
        self.outputs / span * self.overlap.shift + (self.outputs % span).min(self.overlap.shift)
    }

    /// The first output of a tile.
    pub(super) fn origin(&self, tile: usize) -> usize {
        match self.overlap.shift {
            1 => tile * self.tile,
            shift => tile / shift * shift * self.tile + tile % shift,
        }
    }

    /// How many of a tile's outputs lie within the result.
    #[inline(always)]
    pub(super) fn within(&self, origin: usize) -> usize {
        let rest = self.outputs - origin;
        self.tile.min(if self.overlap.shift == 1 {
            rest
        } else {
            rest.div_ceil(self.overlap.shift)
        })
    }

    /// The first tap of each fold.
    pub(super) fn folds(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        let (size, period) = (self.window.size, self.overlap.period);
        (0..period).flat_map(move |first| (first..size).step_by(3 * period))
    }

    /// Where point `point` of a tile's fold lies in the input, unless that is padding.
    #[inline(always)]
    pub(super) fn source(&self, origin: usize, fold: usize, point: usize) -> Option<usize> {
        let position = (origin + point * self.overlap.shift) * self.window.stride
            + fold * self.window.dilation;
        Some(position.wrapping_sub(self.window.before as usize))
            .filter(|&position| position < self.inputs)
    }

    /// Tap `index` of a fold, unless it lies past the window.
    pub(super) fn tap(&self, fold: usize, index: usize) -> Option<usize> {
        Some(fold + index * self.overlap.period).filter(|&tap| tap < self.window.size)
    }
}

/// The images and the spatial axes. Only the last two may be transformed.
#[derive(Clone, Debug, Hash)]
pub(crate) struct Tiling {
    pub(super) axes: Vec<Axis>,
}

impl Tiling {
    /// For each shape of tile, the tiling with the fewest multiplications.
    pub(crate) fn candidates(problem: &Problem) -> impl Iterator<Item = Tiling> {
        let axis = |(number, window): (usize, Window)| Axis {
            number,
            window,
            inputs: problem.input.shape()[number],
            outputs: problem.destination.layout.shape[number],
            tile: 1,
            overlap: Overlap { shift: 1, ..Overlap::none(&window) },
        };
        let windows = problem.all_windows().enumerate();
        let plain: Vec<Axis> =
            windows.filter(|(number, _)| ![GROUP, CHANNEL].contains(number)).map(axis).collect();
        SHAPES.into_iter().filter(|_| problem.channels() > 0).filter_map(move |[down, across]| {
            let tiling = |(y, x): (usize, usize)| {
                let last = [plain[y].tiled(down)?, plain[x].tiled(across)?];
                let others = (0..plain.len()).filter(|&axis| axis != y && axis != x);
                Some(Tiling { axes: others.map(|axis| plain[axis]).chain(last).collect() })
            };
            let pairs = (0..plain.len()).rev().cartesian_product((0..plain.len()).rev());
            let ordered =
                pairs.filter(|(y, x)| y < x || y > x && down == 1).sorted_by_key(|(y, x)| y > x);
            ordered
                .filter_map(tiling)
                .min_by_key(|tiling| tiling.tiles().saturating_mul(tiling.folds()))
        })
    }

    /// Whether neighbouring tiles continue each other's lines of pixels.
    pub(crate) fn follows_lines(&self) -> bool {
        let across = self.plane()[1];
        across.overlap.shift == 1 && self.axes.iter().all(|axis| axis.number <= across.number)
    }

    /// The last two axes.
    pub(super) fn plane(&self) -> [&Axis; 2] {
        [2, 1].map(|back| &self.axes[self.axes.len() - back])
    }

    /// The products that each pair of a tile and a fold needs.
    pub(crate) fn points(&self) -> usize {
        self.axes.iter().map(|axis| points(axis.tile)).product()
    }

    pub(crate) fn tiles(&self) -> usize {
        self.axes.iter().map(Axis::tiles).product()
    }

    pub(crate) fn folds(&self) -> usize {
        self.axes.iter().map(|axis| axis.folds().count()).product()
    }

    /// Each fold's first tap along every axis.
    pub(super) fn first_taps(&self) -> Vec<Dims> {
        self.axes.iter().map(Axis::folds).multi_cartesian_product().map(Dims::from_vec).collect()
    }

    /// A tile's first output along every axis.
    pub(super) fn origins(&self, mut tile: usize) -> Dims {
        let mut origins = Dims::from_elem(0, self.axes.len());
        for (origin, axis) in origins.iter_mut().zip(&self.axes).rev() {
            let tiles = axis.tiles();
            (*origin, tile) = (axis.origin(tile % tiles), tile / tiles);
        }
        origins
    }
}
