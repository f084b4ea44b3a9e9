//! Chooses how to compute a convolution, from its shapes and layouts alone.
//!
//! Costs are cycles of one core that does 16 multiplications a cycle. They leave out the number of
//! threads, because the choice decides the rounding.

use std::iter::zip;

use super::direct::{SHALLOW, as_matrix, readable_in_place, suits_planes, with_one_last_axis};
use super::problem::{CHANNEL, FIELD, GROUP, IMAGE, Problem};
use super::winograd::Tiling;
use crate::dense::arithmetic::{Arithmetic, lanes};
use crate::dense::gemm::TILE_ROWS;
use crate::dense::stencil::Combine;
use crate::dense::window::Overlap;
use crate::schedule::{Config, Inquiries, Layout, Schedule};
use crate::simd::Isa;

// The costs below only rank algorithms, so they need be right only to about a tenth.

/// Per multiplication.
const MULTIPLY: f64 = 1.0 / 16.0;
/// Per element that is copied in order, and per element that is transposed.
const COPY: f64 = 0.3;
const TRANSPOSE: f64 = 0.7;
/// Per element of an operand that is too large for the second-level cache.
const STREAM: f64 = 0.5;
/// Per weight that Winograd's algorithm adds to a model that has many.
const KEEP: f64 = 0.8;
/// Per vector of a tile that Winograd's algorithm transforms.
const TRANSFORM: f64 = 6.0;
/// Per tile of sums, per matrix of a batch, and per run of Winograd's algorithm.
const TILE: f64 = 30.0;
const MATRIX: f64 = 150.0;
const WINOGRAD: f64 = 8000.0;

#[derive(Clone, Debug)]
pub(crate) enum Algorithm {
    AcrossFilters,
    /// The pixels of the axes from this one on form the columns.
    AcrossPixels(usize),
    Winograd {
        tiling: Tiling,
        is_planar: bool,
    },
    Depthwise {
        combine: Combine,
        is_planar: bool,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Choice {
    pub algorithm: Algorithm,
    pub cycles: f64,
}

/// What a choice depends on besides the convolution itself.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub config: &'a Config,
    pub inquiries: &'a Inquiries,
    /// Whether earlier layers have many weights. Then more of them cost memory, and evict the rest.
    pub is_crowded: bool,
}

impl<'a> Setting<'a> {
    pub(super) fn after(schedule: &'a Schedule) -> Self {
        /// About a core's share of the last-level cache.
        const MANY_BYTES: usize = 8 << 20;
        let is_crowded = schedule.constant_bytes > MANY_BYTES;
        Setting { config: schedule.config, inquiries: &schedule.inquiries, is_crowded }
    }
}

/// The cheapest way to a result with its channels last.
pub(super) fn channels_last(problem: &Problem, arithmetic: Arithmetic, setting: Setting) -> Choice {
    let direct = Choice {
        algorithm: Algorithm::AcrossFilters,
        cycles: across_filters(problem, arithmetic, setting.config.isa),
    };
    winograds(problem, arithmetic, setting, false).fold(direct, cheaper)
}

/// The cheapest way to the problem's own destination, which is planar.
pub(super) fn planar(
    problem: &Problem,
    arithmetic: Arithmetic,
    setting: Setting,
) -> Option<Choice> {
    let rank = problem.input.shape().len();
    let can_merge = |merged: &usize| {
        let strides =
            |layout| with_one_last_axis(layout, *merged).map(|joined| joined.strides[*merged]);
        problem.destination.layouts().all(|layout| strides(layout).is_some())
    };
    let choice = |merged| Choice {
        algorithm: Algorithm::AcrossPixels(merged),
        cycles: across_pixels(problem, arithmetic, setting.config.isa, merged),
    };
    (FIELD..rank)
        .filter(|&merged| merged + 1 == rank || problem.taps() <= 4096)
        .filter(can_merge)
        .map(choice)
        .chain(winograds(problem, arithmetic, setting, true))
        .reduce(cheaper)
}

fn winograds(
    problem: &Problem,
    arithmetic: Arithmetic,
    setting: Setting,
    is_planar: bool,
) -> impl Iterator<Item = Choice> {
    let is_allowed =
        arithmetic == Arithmetic::F32 && problem.taps() <= 4096 && setting.config.winograd;
    let tilings = is_allowed.then(|| Tiling::candidates(problem)).into_iter().flatten();
    let storing = if is_planar { COPY * problem.destination.layout.count() as f64 } else { 0.0 };
    tilings.filter(move |tiling| !is_planar || tiling.follows_lines()).map(move |tiling| Choice {
        cycles: winograd(problem, &tiling, setting) + storing,
        algorithm: Algorithm::Winograd { tiling, is_planar },
    })
}

/// The stencil, unless the phase has no taps.
pub(super) fn depthwise(problem: &Problem, combine: Combine, is_planar: bool, isa: Isa) -> Choice {
    if problem.channels() == 0 {
        let cycles = across_filters(problem, combine.arithmetic(), isa);
        return Choice { algorithm: Algorithm::AcrossFilters, cycles };
    }
    // Each multiplication needs a load of its own, or nearly.
    let sums = 2.0 * MULTIPLY * problem.taps() as f64 * problem.destination.layout.count() as f64;
    Choice {
        algorithm: Algorithm::Depthwise { combine, is_planar },
        cycles: MATRIX + sums + strips(problem, usize::MAX, is_planar),
    }
}

/// Giving a result the order that is preferred.
pub(super) fn reordering(layout: &Layout, preference: &[usize]) -> f64 {
    if layout.is_dense(preference) { 0.0 } else { MATRIX + TRANSPOSE * layout.count() as f64 }
}

fn cheaper(a: Choice, b: Choice) -> Choice {
    if b.cycles < a.cycles { b } else { a }
}

/// One product, counting the lanes and rows that its tiles waste.
fn product(isa: Isa, arithmetic: Arithmetic, rows: usize, depth: usize, columns: usize) -> f64 {
    let vectors = (columns * arithmetic.words()).div_ceil(lanes(isa));
    let (rows, vectors) = (rows.next_multiple_of(2) as f64, vectors as f64);
    // A tile of few sums waits for each to finish. Wider vectors need fewer to keep busy.
    let (sums, enough) = (rows.min(TILE_ROWS as f64) * vectors.min(4.0), 64.0 / lanes(isa) as f64);
    let steps = depth.div_ceil(arithmetic.group()) as f64 * (enough / sums).max(1.0);
    let tiles = (rows / TILE_ROWS as f64).ceil() * (vectors / 2.0).ceil();
    MATRIX + tiles * TILE + rows * vectors * lanes(isa) as f64 * steps * MULTIPLY
}

fn pixels(problem: &Problem) -> usize {
    problem.input.shape()[IMAGE] * problem.outputs().iter().product::<usize>()
}

/// Copying the input into strips, with those of the axes from `unrolled` on not overlapping.
fn strips(problem: &Problem, unrolled: usize, is_planar: bool) -> f64 {
    let along = |(axis, (window, &outputs))| {
        let overlap =
            if axis < unrolled { Overlap::of(window, outputs) } else { Overlap::none(window) };
        overlap.period as f64 * overlap.strip_len(window, outputs) as f64
    };
    let field: f64 = zip(FIELD.., zip(&problem.windows, problem.outputs())).map(along).product();
    let was_planar = ![GROUP, CHANNEL]
        .iter()
        .any(|&axis| problem.input.layout.strides[axis] == 1 && problem.input.shape()[axis] > 1);
    let planes = problem.input.shape()[..FIELD].iter().product::<usize>() as f64;
    planes * field * if was_planar == is_planar { COPY } else { TRANSPOSE }
}

/// Packing `elements` of weights, unless planning does it.
fn packing(problem: &Problem, elements: f64) -> f64 {
    if problem.weights.is_constant() { 0.0 } else { TRANSPOSE * elements }
}

fn across_filters(problem: &Problem, arithmetic: Arithmetic, isa: Isa) -> f64 {
    let depth = problem.channels() * problem.taps();
    let sums = product(isa, arithmetic, pixels(problem), depth, problem.filters());
    let is_planar = problem.input.layout.strides[CHANNEL] != 1 && suits_planes(problem);
    let input = readable_in_place(problem, arithmetic)
        .map_or_else(|| strips(problem, usize::MAX, is_planar), |_| 0.0);
    let weights = problem.weights.layout.count() as f64;
    streaming(sums * problem.groups() as f64, weights) + input + packing(problem, weights)
}

fn across_pixels(problem: &Problem, arithmetic: Arithmetic, isa: Isa, merged: usize) -> f64 {
    let columns: usize = problem.destination.layout.shape[merged..].iter().product();
    let matrices = (pixels(problem) / columns * problem.groups()) as f64;
    let sums =
        product(isa, arithmetic, problem.filters(), problem.channels() * problem.taps(), columns);
    let input = match as_matrix(problem, merged) {
        Some(layout) => COPY * layout.count() as f64,
        None => strips(problem, merged + 1, true),
    };
    // Each band of filters reads the strips again, and those of a deep sum outgrow the first-level
    // cache.
    let is_deep = problem.taps() > 1 && problem.channels() * problem.taps() > SHALLOW;
    // A window's vectors start anywhere, so one as wide as a cache line nearly always spans two.
    let spans_lines = problem.taps() > 1 && lanes(isa) == 16;
    let sums = if is_deep || spans_lines { 1.25 * sums } else { sums };
    streaming(matrices * sums, problem.weights.layout.count() as f64) + input
}

fn winograd(problem: &Problem, tiling: &Tiling, setting: Setting) -> f64 {
    let isa = setting.config.isa;
    let (groups, points) = (problem.groups() as f64, tiling.points() as f64);
    let (tiles, folds) = (tiling.tiles(), tiling.folds());
    let [channels, filters] =
        [problem.channels(), problem.filters()].map(|count| count.div_ceil(lanes(isa)) as f64);
    let depth = folds * problem.channels();
    let sums = points * product(isa, Arithmetic::F32, tiles, depth, problem.filters());
    let transforms = tiles as f64
        * (folds as f64 * (points * channels * TRANSFORM + 2.0 * MATRIX)
            + points * filters * TRANSFORM
            + MATRIX);
    let weights = groups * points * depth as f64 * filters * lanes(isa) as f64;
    let input = if super::winograd::reads_in_place(problem) {
        0.0
    } else {
        TRANSPOSE * problem.input.layout.count() as f64
    };
    let growth =
        if setting.is_crowded { weights - problem.weights.layout.count() as f64 } else { 0.0 };
    WINOGRAD
        + KEEP * growth
        + streaming(groups * sums, weights)
        + groups * transforms
        + input
        + 2.0 * packing(problem, weights)
}

/// Weights are fetched while sums are computed, though not quite for free.
fn streaming(sums: f64, weights: f64) -> f64 {
    sums.hypot(STREAM * weights) + 0.2 * STREAM * weights
}
