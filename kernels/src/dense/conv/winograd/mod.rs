//! Convolution by Winograd's minimal filtering.
//!
//! A task takes a few dozen tiles. It transforms their inputs, computes one matrix product for
//! each point of a tile, and transforms the sums into outputs, all within its own scratch.
//!
//! The transforms mix neighbouring windows, so an infinity or NaN would spread, and finite data
//! near the top of the range can overflow. Either leaves a sum that is not finite. If there is
//! one, the convolution is done again directly.

mod plan;
mod task;
mod tiling;
mod transforms;
mod weights;

use std::sync::atomic::{AtomicBool, Ordering};

use itertools::{Itertools, chain};
use tensorproof_ir::{DType, OpError};

use self::plan::Plan;
pub(super) use self::tiling::Tiling;
use super::direct;
use super::problem::{CHANNEL, FIELD, GROUP, IMAGE, Problem};
use crate::dense::arithmetic::Arithmetic;
use crate::dense::arrange;
use crate::dense::part::{Fallback, Part};

use crate::runtime::Workers;
use crate::schedule::{Buffers, Kernel, Schedule};

/// Whether vectors of channels can be read from the input as it is.
pub(super) fn reads_in_place(problem: &Problem) -> bool {
    problem.input.dtype == DType::F32 && problem.input.layout.strides[CHANNEL] == 1
}

pub(super) fn plan(
    schedule: &mut Schedule,
    problem: &Problem,
    tiling: Tiling,
    is_planar: bool,
) -> Result<Part, OpError> {
    let (mut problem, rank) = (problem.clone(), problem.input.shape().len());
    problem.destination.align(schedule, CHANNEL)?;
    if !reads_in_place(&problem) {
        let order = chain!([IMAGE], FIELD..rank, [GROUP, CHANNEL]).collect_vec();
        problem.input =
            arrange::in_order(schedule, &problem.input, DType::F32, &order, &[IMAGE, FIELD])?;
    }
    let weights = weights::transform(schedule, &problem, &tiling)?;
    let plan = Plan::new(schedule, &problem, tiling, &weights.layout, is_planar);

    let mut inputs = vec![weights, problem.input.clone()];
    inputs.extend(problem.destination.operands().cloned());
    let operands = problem.destination.epilogue.iter_mut().map(|step| &mut step.1);
    for value in chain!([&mut problem.input], operands, [&mut problem.weights]) {
        Fallback::carry(schedule, value, &mut inputs);
    }
    let fallback = Fallback::new(schedule.config, move |schedule| {
        if is_planar {
            direct::across_pixels(schedule, &problem, Arithmetic::F32, rank - 1)
        } else {
            direct::across_filters(schedule, &problem, Arithmetic::F32)
        }
    });
    Ok(Part { kernel: Box::new(Winograd { plan, fallback }), inputs })
}

struct Winograd {
    plan: Plan,
    fallback: Fallback,
}

impl Kernel for Winograd {
    fn name(&self) -> String {
        let [down, across] = self.plan.tiling.plane().map(|axis| axis.tile);
        let folded = if self.plan.tiling.folds() > 1 { ", folded" } else { "" };
        let planar = if self.plan.lines.is_some() { ", to planes" } else { "" };
        format!("winograd {down}x{across}{planar}{folded}")
    }

    unsafe fn run(
        &self,
        workers: &Workers,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), OpError> {
        let (buffers, is_finite) = (Buffers::new(inputs, output), AtomicBool::new(true));
        workers.for_each(self.plan.split.tasks(), |task| {
            // SAFETY: the buffers hold the operands, and each task runs once.
            if is_finite.load(Ordering::Relaxed) && !unsafe { self.plan.run(&buffers, task) } {
                is_finite.store(false, Ordering::Relaxed);
            }
        });
        if is_finite.into_inner() {
            return Ok(());
        }
        // SAFETY: the result is the same.
        unsafe { self.fallback.run(workers, inputs, output) }
    }
}
