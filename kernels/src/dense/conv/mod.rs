//! Convolutions: picks an algorithm and the order of the result's axes.

mod cost;
mod direct;
mod problem;
mod winograd;

use itertools::chain;
use tensorproof_ir::{DType, Error, OpError};

use self::cost::{Algorithm, Choice, Setting};
use self::problem::{CHANNEL, FIELD, Problem, split};
use super::arithmetic::Arithmetic;
use super::arrange;
use super::epilogue::Destination;
use super::part::{self, Part};
use super::stencil::{self, Combine, Stencil};
use super::window::{all_normalized, channels_last};
use crate::operation::signature::is_convolution;
use crate::operation::{Convolution, Dims, PostOp, sum_type};
use crate::schedule::{
    BufferId, Config, Inquiries, Layout, Operand, Request, Schedule, Slot, row_major_order,
};

pub(crate) fn conv(
    schedule: &mut Schedule,
    convolution: &Convolution,
    epilogue: &[PostOp],
    args: &[&Operand],
    request: Request,
) -> Result<Operand, OpError> {
    check_limits(convolution, args[1].shape(), request.shape)?;
    let Strategy { layout, arithmetic, phases } =
        Strategy::new(Setting::after(schedule), convolution, epilogue, args, request)?;
    let phases = phases.into_iter().flat_map(|(problem, choice)| {
        let is_direct = matches!(choice.algorithm, Algorithm::AcrossFilters);
        let stretches = is_direct.then(|| direct::stretches(&problem, arithmetic)).flatten();
        stretches.unwrap_or_else(|| vec![problem]).into_iter().map(move |it| (it, choice.clone()))
    });
    let plan = |(mut problem, choice): (Problem, Choice)| match choice.algorithm {
        Algorithm::AcrossFilters => direct::across_filters(schedule, &problem, arithmetic),
        Algorithm::AcrossPixels(merged) => {
            problem.destination.align(schedule, request.shape.len())?;
            direct::across_pixels(schedule, &problem, arithmetic, merged)
        }
        Algorithm::Winograd { tiling, is_planar } => {
            winograd::plan(schedule, &problem, tiling, is_planar)
        }
        Algorithm::Depthwise { combine, is_planar } => {
            depthwise(schedule, &problem, combine, is_planar)
        }
    };
    let parts = phases.map(plan).collect::<Result<_, _>>()?;
    let result = part::emit(schedule, parts, request.dtype, layout);
    match request.order.filter(|order| !result.layout.is_dense(order)) {
        // Going by images and lines, each core finds the result in its own cache.
        Some(order) => arrange::in_order(schedule, &result, request.dtype, order, &[0, 2]),
        None => Ok(result),
    }
}

/// Planning lists the terms of a sum, and tries each tap on each phase.
fn check_limits(
    convolution: &Convolution,
    weights: &[usize],
    output: &[usize],
) -> Result<(), Error> {
    let terms = weights[1..].iter().map(|&size| size.max(1) as u128).product();
    Error::check_limit("the number of weights in one filter", terms, 1 << 24)?;
    let pairs = convolution.windows.iter().zip(&output[2..]).map(|(window, &outputs)| {
        (window.input_dilation.min(outputs) as u128)
            * window.input_dilation.min(window.size).max(1) as u128
    });
    Error::check_limit("the number of phases times their taps", pairs.product(), 1 << 26)
}

/// The cycles that one thread needs for an `f32` convolution with these shapes, none of which is
/// empty, to a row-major result, and the order of the input's axes for which that holds.
pub fn conv_estimate(
    config: &Config,
    convolution: &Convolution,
    input: &[usize],
    weights: &[usize],
    output: &[usize],
) -> (f64, Dims) {
    if !is_convolution(convolution, input, weights, output)
        || check_limits(convolution, weights, output).is_err()
    {
        return (f64::INFINITY, row_major_order(input.len()));
    }
    let fed = |layout| Operand { slot: Slot::Buffer(BufferId(0)), dtype: DType::F32, layout };
    let rows = row_major_order(output.len());
    let request = Request { dtype: DType::F32, shape: output, order: Some(&rows) };
    let cycles = |strategy: Strategy| strategy.cycles() + cost::reordering(&strategy.layout, &rows);
    let [planar, last] = [row_major_order(input.len()), channels_last(input.len())].map(|order| {
        let args = [&fed(Layout::dense(input, &order)), &fed(Layout::row_major(weights))];
        let setting = Setting { config, inquiries: &Inquiries::default(), is_crowded: false };
        let strategy = Strategy::new(setting, convolution, &[], &args, request);
        (strategy.map_or(f64::INFINITY, cycles), order)
    });
    if last.0 < planar.0 { last } else { planar }
}

/// Every choice that a convolution needs.
struct Strategy {
    layout: Layout,
    arithmetic: Arithmetic,
    phases: Vec<(Problem, Choice)>,
}

impl Strategy {
    fn new(
        setting: Setting,
        Convolution { groups, windows }: &Convolution,
        epilogue: &[PostOp],
        args: &[&Operand],
        Request { dtype, shape, order }: Request,
    ) -> Result<Strategy, OpError> {
        let sum = sum_type(args[0].dtype, dtype);
        let (isa, plain) = (setting.config.isa, Arithmetic::plain(sum)?);
        let windows = all_normalized(windows, &shape[2..]);
        // Only an ordinary convolution has one phase, whose outputs are neighbours in a plane.
        let is_ordinary =
            args[1].layout.count() > 0 && windows.iter().all(|window| window.input_dilation == 1);
        let with = |is_planar: bool, arithmetic, choose: &dyn Fn(&Problem) -> Option<Choice>| {
            let order =
                if is_planar { row_major_order(shape.len()) } else { channels_last(shape.len()) };
            let layout = Layout::dense(shape, &order);
            let problem = Problem {
                input: args[0].with_layout(split(&args[0].layout, 1, *groups)),
                weights: args[1].with_layout(split(&args[1].layout, 0, *groups)),
                windows: windows.clone(),
                destination: Destination::of_product((dtype, layout.clone()), epilogue, args)
                    .viewed(|layout| split(layout, 1, *groups)),
            };
            let phases = problem
                .phases()
                .into_iter()
                .map(|phase| choose(&phase).map(|choice| (phase, choice)));
            Some(Strategy { layout, arithmetic, phases: phases.collect::<Option<_>>()? })
        };

        let is_depthwise =
            args[0].shape()[1] == *groups && shape[1] == *groups && stencil::suits(&windows);
        let mut candidates = Vec::new();
        if let Some(combine) = Combine::weighted(plain).filter(|_| is_depthwise && sum == dtype) {
            let is_planar = is_ordinary && stencil::prefers_planes(isa, args[0], shape);
            candidates.extend(with(is_planar, plain, &|phase| {
                Some(cost::depthwise(phase, combine, is_planar, isa))
            }));
        } else {
            let fastest = Arithmetic::fastest(isa, setting.inquiries, sum, [args[0], args[1]])?;
            candidates.extend(with(false, fastest, &|phase| {
                Some(cost::channels_last(phase, fastest, setting))
            }));
            if is_ordinary {
                candidates.extend(with(true, plain, &|phase| cost::planar(phase, plain, setting)));
            }
        }
        // With no preference another layer follows, and most are faster on channels that come last.
        let preference = order.cloned().unwrap_or_else(|| channels_last(shape.len()));
        let total = |strategy: &Strategy| {
            strategy.cycles() + cost::reordering(&strategy.layout, &preference)
        };
        let best = candidates.into_iter().min_by(|a, b| total(a).total_cmp(&total(b)));
        Ok(best.expect("the first candidate is always possible"))
    }

    fn cycles(&self) -> f64 {
        self.phases.iter().map(|(_, choice)| choice.cycles).sum()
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
    let axes: Dims = (0..rank).filter(|&axis| axis != CHANNEL).collect();
    let weights = problem.weights.permuted(&chain!([0], FIELD..rank).collect::<Dims>());
    let stencil = Stencil {
        combine,
        input: problem.input.permuted(&axes),
        weights: Some(weights),
        windows: problem.windows.clone(),
        destination: problem.destination.viewed(|layout| layout.permuted(&axes)),
        is_planar,
    };
    stencil.plan(schedule)
}
