//! Convolution as a product whose steps run through the channels and the taps of a window.
//!
//! No matrix of windows is built. The input is padded once, and a table says how far each term of a
//! sum lies from the first. Vectors run across the filters if the result has its channels last, and
//! across the pixels if it is planar.

use itertools::{Itertools, chain};
use tensorproof_ir::OpError;

use super::problem::{CHANNEL, FIELD, GROUP, IMAGE, Problem};
use crate::dense::arithmetic::Arithmetic;
use crate::dense::arrange::{self, Strips};
use crate::dense::gemm::{Left, Product, Right, Walk};
use crate::dense::part::Part;
use crate::dense::window::{Overlap, offsets, outer_sum, tap_offsets, within};
use crate::operation::{Dims, Window};
use crate::schedule::{Layout, Operand, Schedule, row_major_order};

/// The most terms of a sum whose cache lines, in a planar input, fit the first-level cache.
pub(super) const SHALLOW: usize = 256;

/// Whether a product across filters reads planes as fast as it would channels that come last.
/// Neighbouring taps share cache lines, but each panel of filters reads those lines again.
pub(super) fn suits_planes(problem: &Problem) -> bool {
    problem.taps() > 1
        && (problem.channels() * problem.taps() <= SHALLOW || problem.filters() <= 32)
}

/// Pixels are rows and filters are columns, so the result has its channels last.
pub(super) fn across_filters(
    schedule: &mut Schedule,
    problem: &Problem,
    arithmetic: Arithmetic,
) -> Result<Part, OpError> {
    let Problem { input, weights, destination, .. } = problem;
    let (rank, group) = (input.shape().len(), arithmetic.group());
    let (left, taps) = match readable_in_place(problem, arithmetic) {
        Some(layout) => (
            input.with_layout(layout),
            tap_offsets(&input.layout.strides[FIELD..], &problem.windows),
        ),
        None => {
            let stays_planar =
                input.layout.strides[CHANNEL] != 1 && group == 1 && suits_planes(problem);
            let order = if stays_planar {
                row_major_order(rank)
            } else {
                chain!([IMAGE], FIELD..rank, [GROUP, CHANNEL]).collect()
            };
            in_strips(schedule, problem, arithmetic, &order, None)?
        }
    };
    let stride = left.layout.strides[CHANNEL] * group as isize;
    let channels = 0..problem.channels().div_ceil(group) as isize;

    let outer: Dims = chain!([GROUP, IMAGE], FIELD..rank).collect();
    let weights = weights.permuted(&chain!([0], 2..rank, [1]).collect_vec());
    let rows = problem.outputs().iter().product::<usize>() * input.shape()[IMAGE];
    let product = Product {
        name: "conv across filters",
        arithmetic,
        left: left.permuted(&outer),
        depth: channels.len() * taps.len(),
        left_walk: match taps[..] {
            [0] => Walk::Stride(stride),
            _ => Walk::Offsets(outer_sum(channels.map(|channel| channel * stride), &taps)),
        },
        right: Right::packed(schedule, arithmetic, &weights, 1, Left { rows, dtype: input.dtype })?,
        destination: destination
            .viewed(|layout| layout.permuted(&[&outer[..], &[CHANNEL]].concat())),
    };
    product.plan(schedule)
}

/// A long signal in three parts, so that only its two ends are copied to be padded.
pub(super) fn stretches(problem: &Problem, arithmetic: Arithmetic) -> Option<Vec<Problem>> {
    /// Each end reads the weights again, which costs as much as copying this many rows for each.
    const ROWS_PER_FILTER: usize = 4;
    let (&[window], &[outputs]) = (&problem.windows[..], problem.outputs()) else { return None };
    let [first, last] = [0, window.size.checked_sub(1)?].map(|tap| {
        let start = (tap * window.dilation) as isize - window.before;
        within(start, window.stride, outputs, problem.input.shape()[FIELD])
    });
    let middle = first.start..last.end;
    let pays = middle.len() >= ROWS_PER_FILTER * problem.filters() * window.size;
    readable_in_place(&pays.then(|| problem.stretch(middle.clone()))?, arithmetic)?;
    let parts = [0..middle.start, middle.clone(), middle.end..outputs];
    Some(parts.into_iter().filter(|it| !it.is_empty()).map(|it| problem.stretch(it)).collect())
}

/// Where each output's first tap lies, if a product across filters can read the input as it is.
pub(super) fn readable_in_place(problem: &Problem, arithmetic: Arithmetic) -> Option<Layout> {
    let (input, group) = (&problem.input, arithmetic.group());
    let is_readable = match input.layout.strides[CHANNEL] {
        1 => {
            let is_in_words = |stride: &isize| stride.unsigned_abs().is_multiple_of(group);
            problem.channels().is_multiple_of(group)
                && input.layout.strides[FIELD..].iter().all(is_in_words)
        }
        // Each step of a deep 1x1 convolution would read a cache line of its own.
        _ => group == 1 && (suits_planes(problem) || problem.channels() <= 32),
    };
    problem.unpadded().filter(|_| is_readable && arithmetic.operand(input.dtype) == input.dtype)
}

/// Filters are rows and pixels are columns, so the result is planar. The axes from `merged` on
/// count as one, and the spatial axes before it belong to the batch.
pub(super) fn across_pixels(
    schedule: &mut Schedule,
    problem: &Problem,
    arithmetic: Arithmetic,
    merged: usize,
) -> Result<Part, OpError> {
    let Problem { weights, destination, .. } = problem;
    let (rank, isa) = (weights.shape().len(), schedule.config.isa);
    let batch: Dims = chain!([IMAGE, GROUP], FIELD..merged).collect();
    let as_matrices = |layout: &Layout| {
        let order = chain!(batch.iter().copied(), [CHANNEL], merged..rank).collect_vec();
        with_one_last_axis(&layout.permuted(&order), batch.len() + 1)
            .expect("the cost model checked")
    };
    let right = match as_matrix(problem, merged) {
        Some(layout) => Right::matrix(
            schedule,
            arithmetic,
            &problem.input.with_layout(as_matrices(&layout)),
            Left { rows: problem.filters(), dtype: weights.dtype },
        )?,
        None => {
            let (strips, taps) =
                in_strips(schedule, problem, arithmetic, &row_major_order(rank), Some(merged + 1))?;
            let channels = offsets([(problem.channels(), strips.layout.strides[CHANNEL])]);
            let steps = outer_sum(channels.into_iter(), &taps);
            Right::rows(isa, arithmetic, strips.permuted(&batch), steps)
        }
    };

    let dtype = arithmetic.operand(weights.dtype);
    let weights = if dtype == weights.dtype {
        weights.clone()
    } else {
        arrange::in_rows(schedule, weights, dtype, 1)?
    };
    let Layout { shape, strides, offset } = &weights.layout;
    let destination = destination.viewed(as_matrices);
    let left = Layout {
        shape: destination.layout.shape[..=batch.len()].into(),
        strides: chain!([0, strides[0]], (FIELD..merged).map(|_| 0), [strides[1]]).collect(),
        offset: *offset,
    };
    let product = Product {
        name: "conv across pixels",
        arithmetic,
        left: weights.with_layout(left),
        depth: problem.channels() * problem.taps(),
        left_walk: Walk::Offsets(offsets(
            shape.iter().copied().zip(strides.iter().copied()).skip(CHANNEL),
        )),
        right,
        destination,
    };
    product.plan(schedule)
}

/// The input as it lies, if the window is one element and the pixels from axis `merged` on are
/// neighbours.
pub(super) fn as_matrix(problem: &Problem, merged: usize) -> Option<Layout> {
    let layout = problem.unpadded().filter(|_| problem.taps() == 1)?;
    (with_one_last_axis(&layout, merged)?.strides[merged] == 1).then_some(layout)
}

/// Joins the axes from `merged` on, if strides can describe that.
pub(super) fn with_one_last_axis(layout: &Layout, merged: usize) -> Option<Layout> {
    let tail = layout.permuted(&(merged..layout.shape.len()).collect_vec());
    let tail = tail.reshaped(&[tail.count()])?;
    let mut joined = layout.leading(merged);
    joined.shape.extend(tail.shape);
    joined.strides.extend(tail.strides);
    Some(joined)
}

/// The input in strips, and each tap's offset. From axis `unrolled` on each tap has its own strip,
/// which leaves no gap between one line of pixels and the next. With `None` pixels need not be
/// neighbours, so an axis whose every element is read is only padded.
fn in_strips(
    schedule: &mut Schedule,
    problem: &Problem,
    arithmetic: Arithmetic,
    order: &[usize],
    unrolled: Option<usize>,
) -> Result<(Operand, Vec<isize>), OpError> {
    let input = &problem.input;
    let mut block = problem.destination.layout.shape.clone();
    block[CHANNEL] = problem.channels().next_multiple_of(arithmetic.group());
    let (outputs, mut steps) = (block.clone(), Dims::new());
    let axis = |(axis, window): (usize, Window)| {
        // A few unused elements cost less than a strip for each tap.
        let overlap = Overlap::of(&window, block[axis].max(4));
        let needs_all = unrolled.is_none()
            && overlap.period == window.stride
            && overlap.shift == window.dilation;
        steps.push(if needs_all { window.stride } else { 1 });
        if needs_all {
            block[axis] = (block[axis] - 1) * window.stride + 1;
            return (Window { stride: 1, ..window }, Overlap { period: 1, shift: window.dilation });
        }
        let is_unrolled = unrolled.is_some_and(|first| axis >= first);
        (window, if is_unrolled { Overlap::none(&window) } else { overlap })
    };
    let axes = problem.all_windows().enumerate().map(axis).collect();
    let strips = Strips::new(&input.layout, axes, &block, order, Some(CHANNEL))?;
    let dtype = arithmetic.operand(input.dtype);
    let mut copy =
        arrange::in_strips(schedule, "pack windows", input, dtype, &strips, &[IMAGE, FIELD])?;
    copy.layout.shape = outputs;
    copy.layout.strides.iter_mut().zip(steps).for_each(|(stride, step)| *stride *= step as isize);
    Ok((copy, strips.taps()))
}
