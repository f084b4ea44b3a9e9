//! Convolutions: picks an algorithm and the order of the result's axes.

mod cost;
mod direct;
mod problem;
mod winograd;

use itertools::chain;
use tensorproof_ir::OpError;

use self::cost::{Algorithm, Choice};
use self::problem::{Problem, split};
use super::arithmetic::Arithmetic;
use super::epilogue::Destination;
use super::part::{self, Part};
use super::stencil::{self, Combine, Stencil};
use super::window::normalized;
use crate::Options;
use crate::program::{Convolution, Dims, Post};
use crate::schedule::{Layout, Placed, Request, Schedule, row_major_order};

pub(crate) fn conv(
    schedule: &mut Schedule,
    convolution: &Convolution,
    epilogue: &[Post],
    args: &[&Placed],
    request: Request,
) -> Result<Placed, OpError> {
    let Request { dtype, shape, order } = request;
    let (options, groups) = (schedule.options, convolution.groups);
    let windows = convolution.windows.iter().zip(&shape[2..]);
    let windows: Vec<_> = windows.map(|(&window, &outputs)| normalized(window, outputs)).collect();
    let is_transposed = windows.iter().any(|window| window.input_dilation > 1);
    let problem = |layout: &Layout| Problem {
        input: args[0].with_layout(split(&args[0].layout, 1, groups)),
        weights: args[1].with_layout(split(&args[1].layout, 0, groups)),
        windows: windows.clone(),
        destination: Destination::new(layout.clone(), epilogue, &args[2..])
            .viewed(|layout| split(layout, 1, groups)),
    };
    let channels_last: Dims = chain!([0], 2..shape.len(), [1]).collect();
    let (planar, channels_last) = (Layout::row_major(shape), Layout::dense(shape, &channels_last));
    let plain = Arithmetic::plain(dtype)?;

    let is_depthwise = args[0].shape()[1] == groups && shape[1] == groups;
    let combine = Combine::weighted(plain).filter(|_| is_depthwise && stencil::suits(&windows));
    let fastest = Arithmetic::fastest(options.isa, dtype, [args[0].dtype, args[1].dtype])?;
    let mut parts = Vec::new();
    let layout = if let Some(combine) = combine {
        let is_planar = !is_transposed && stencil::prefers_planes(options.isa, args[0], shape);
        let layout = if is_planar { planar } else { channels_last };
        for phase in problem(&layout).phases() {
            parts.push(depthwise(schedule, &phase, combine, is_planar)?);
        }
        layout
    } else {
        let phases = problem(&channels_last).phases();
        let choices: Vec<Choice> =
            phases.iter().map(|phase| cost::channels_last(phase, fastest, options)).collect();
        let mut whole = problem(&planar);
        let wish =
            order.map(|order| [&planar, &channels_last].map(|layout| layout.is_dense(order)));
        let rival = (!is_transposed && whole.channels() * whole.taps() > 0)
            .then(|| planar_if_cheaper(&whole, &choices[0], plain, wish, options));
        if let Some(choice) = rival.flatten() {
            whole.destination.align(schedule, shape.len());
            parts.push(plan(schedule, &whole, plain, choice)?);
            planar
        } else {
            for (phase, choice) in phases.iter().zip(choices) {
                parts.push(plan(schedule, phase, fastest, choice)?);
            }
            channels_last
        }
    };
    Ok(part::emit(schedule, parts, dtype, layout))
}

/// `wish` says whether a planar result, and one with its channels last, would spare a copy.
fn planar_if_cheaper(
    problem: &Problem,
    rival: &Choice,
    arithmetic: Arithmetic,
    wish: Option<[bool; 2]>,
    options: &Options,
) -> Option<Choice> {
    // With no wish a layer follows, and most are faster on channels that come last.
    let [planar, other] = wish
        .unwrap_or([false, true])
        .map(|suits| if suits { 0.0 } else { cost::reordering(problem) });
    cost::planar(problem, arithmetic, options.isa)
        .filter(|choice| choice.cycles + planar < rival.cycles + other)
}

fn plan(
    schedule: &mut Schedule,
    problem: &Problem,
    arithmetic: Arithmetic,
    choice: Choice,
) -> Result<Part, OpError> {
    match choice.algorithm {
        Algorithm::AcrossFilters => direct::across_filters(schedule, problem, arithmetic),
        Algorithm::AcrossPixels(merged) => {
            direct::across_pixels(schedule, problem, arithmetic, merged)
        }
        Algorithm::Winograd(tiling) => winograd::plan(schedule, problem, tiling),
    }
}

/// Each group has one channel and one filter.
fn depthwise(
    schedule: &mut Schedule,
    problem: &Problem,
    combine: Combine,
    is_planar: bool,
) -> Result<Part, OpError> {
    let rank = problem.input.shape().len();
    if problem.channels() == 0 {
        return direct::across_filters(schedule, problem, combine.arithmetic());
    }
    let mut axes = row_major_order(rank);
    axes.remove(problem::CHANNEL);
    let weights =
        problem.weights.layout.permuted(&chain!([0], problem::FIELD..rank).collect::<Dims>());
    let stencil = Stencil {
        combine,
        input: problem.input.with_layout(problem.input.layout.permuted(&axes)),
        weights: Some(problem.weights.with_layout(weights)),
        windows: problem.windows.clone(),
        destination: problem.destination.viewed(|layout| layout.permuted(&axes)),
        is_planar,
    };
    stencil.plan(schedule)
}
