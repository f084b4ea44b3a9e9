//! What is decided about a Winograd convolution before it runs.

use super::tiling::Tiling;
use crate::dense::arithmetic::lanes;
use crate::dense::conv::problem::{CHANNEL, GROUP, Problem};
use crate::dense::epilogue::Term;
use crate::dense::gemm::{Dimension, Overheads, Split, TILE_ROWS, panel_words, pieces};
use crate::operation::Dims;
use crate::schedule::{Layout, Schedule};
use crate::simd::{Isa, MAX_LANES};

/// The most steps, tiles and filters that a task holds at once, so that its scratch stays about
/// the size of the second-level cache.
pub(super) const MOST_STEPS: usize = 256;
pub(super) const MOST_TILES: usize = 8 * TILE_ROWS;
const MOST_FILTERS: usize = 256;

pub(super) struct Plan {
    pub isa: Isa,
    pub lanes: usize,
    pub tiling: Tiling,
    pub split: Split,
    pub folds: Vec<Dims>,
    pub channels: usize,
    /// Layouts are over the tiling's axes, and then the group.
    pub input: Layout,
    /// The result, and each term's operand.
    pub results: Vec<Layout>,
    pub terms: Vec<Term>,
    /// Between groups, points and panels of the weights, and from each step to the next.
    pub weights: [usize; 4],
    /// For a planar result, the stride between its channels.
    pub lines: Option<isize>,
    /// The steps, tiles and filters that are held at once.
    pub steps: usize,
    pub tiles: usize,
    pub filters: usize,
}

impl Plan {
    pub(super) fn new(
        schedule: &Schedule,
        problem: &Problem,
        tiling: Tiling,
        weights: &Layout,
        is_planar: bool,
    ) -> Plan {
        let (isa, channels) = (schedule.config.isa, problem.channels());
        let depth = tiling.folds() * channels;
        let unit = if channels <= MOST_STEPS { channels } else { MAX_LANES };
        let block =
            pieces(0..depth, MOST_STEPS / unit * unit, unit).next().map_or(0, |first| first.len());
        let filters = problem.filters().next_multiple_of(panel_words(isa)).min(MOST_FILTERS);
        // Few tiles keep the scratch in the cache; many spread the cost of fetching the weights.
        let tiles =
            if tiling.points() * depth * filters > 256 << 10 { MOST_TILES } else { MOST_TILES / 2 };

        let axes: Dims = tiling.axes.iter().map(|axis| axis.number).chain([GROUP]).collect();
        let dimensions = [
            Dimension { size: tiling.tiles(), unit: 2 },
            Dimension { size: problem.filters(), unit: panel_words(isa) },
        ];
        Plan {
            isa,
            lanes: lanes(isa),
            split: Split::new(
                schedule,
                (problem.groups(), true),
                dimensions,
                depth * tiling.points(),
                // Each task streams its own weights, and transforms its own inputs.
                Overheads { rows: 6, columns: 8 },
            ),
            folds: tiling.first_taps(),
            channels,
            input: problem.input.layout.permuted(&axes),
            results: problem.destination.layouts().map(|layout| layout.permuted(&axes)).collect(),
            terms: problem.destination.viewed(|layout| layout.permuted(&[CHANNEL])).terms(),
            weights: [0, 1, 2, 4].map(|axis| weights.strides[axis] as usize),
            steps: block,
            lines: is_planar.then_some(problem.destination.layout.strides[CHANNEL]),
            tiling,
            tiles,
            filters,
        }
    }
}
