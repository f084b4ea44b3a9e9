//! Pooling.

use itertools::Itertools;
use tensorproof_ir::{DType, require};

use super::ranking::{Ties, any_index, winners};
use super::reduction::{norm, reduce_axes};
use super::scatter::overwrite;
use super::window::Window;
use crate::Result;
use crate::budget::STEPS_PER_ELEMENT;
use crate::call::Call;
use crate::number::{Extreme, Scalar};
use crate::shape::{self, elements, flatten, for_each_index, volume};
use crate::value::Value;

/// What one window of one channel covers.
struct Region<'a> {
    /// The elements, without any padding.
    values: &'a [Scalar],
    /// Their positions within the channel.
    positions: &'a [usize],
    /// The row-major position of the channel's first element.
    start: usize,
    /// The number of elements, padding included.
    padded_count: usize,
    /// Whether the window reaches beyond the input.
    is_padded: bool,
}

/// `f` of each window, where `None` marks an undefined result.
fn pool(call: &Call, dtype: DType, f: &dyn Fn(&Region) -> Option<Scalar>) -> Result<Value> {
    let ((batch, channels, input), x) = (call.image()?, call.operand(0)?);
    let window = Window::forward(call, input, None)?;
    let spatial = window.output_shape()?;
    let shape = [&[batch, channels], &spatial[..]].concat();
    call.budget.reserve(&shape)?;
    call.budget.reserve(&window.kernel_shape())?;
    call.budget.spend(&[&shape[..], &window.kernel_shape()].concat(), STEPS_PER_ELEMENT / 4)?;
    let (inputs, plane, outputs) = (elements(&x), volume(input), volume(&spatial));
    let mut y = vec![call.math.of(dtype).anything(); volume(&shape)];
    let mut values = Vec::new();
    for_each_index(&spatial, |index| {
        let taps = window.taps(index);
        let positions = &taps.iter().flatten().copied().collect_vec();
        let (padded_count, is_padded) = (window.padded_count(index), taps.contains(&None));
        for channel in 0..batch * channels {
            let start = channel * plane;
            values.clear();
            values.extend(positions.iter().map(|position| inputs[start + position]));
            let region = Region { values: &values, positions, start, padded_count, is_padded };
            if let Some(result) = f(&region) {
                y[channel * outputs + flatten(index, &spatial)] = result;
            }
        }
    });
    call.result(dtype, &shape, y)
}

pub(super) fn average_pool(call: &Call) -> Result<Value> {
    let (m, counts_padding) = (&call.math, call.flag("count_include_pad", false));
    let kernel: f64 =
        call.node.ints("kernel_shape").into_iter().flatten().map(|&size| size as f64).product();
    pool(call, m.dtype, &|region| {
        let sum = m.sum(region.values);
        let mean = |count: f64| m.div(sum, m.constant(count));
        match region.padded_count as f64 {
            _ if !counts_padding => {
                (!region.values.is_empty()).then(|| mean(region.values.len() as f64))
            }
            count if count == kernel => Some(mean(count)),
            // ONNX's tests count what `ceil_mode` adds as padding, and PyTorch does not.
            count => Some(m.either(mean(kernel), mean(count))),
        }
    })
}

pub(super) fn lp_pool(call: &Call) -> Result<Value> {
    let p = call.positive_or("p", 2)?;
    pool(call, call.math.dtype, &|region| {
        (!region.values.is_empty()).then(|| norm(&call.math, region.values, p))
    })
}

pub(super) fn max_pool(call: &Call) -> Result<Vec<Value>> {
    let (m, (_, _, spatial)) = (&call.math, call.image()?);
    let greatest = |region: &Region| {
        // Padding may be a losing value, which a loop that forgets all before a NaN then keeps.
        let y = m.running_extreme(Extreme::Max, region.values);
        if region.is_padded { m.or_loser(Extreme::Max, y) } else { y }
    };
    let mut outputs =
        vec![pool(call, m.dtype, &|region| (!region.values.is_empty()).then(|| greatest(region)))?];
    let is_column_major = call.switch("storage_order")?;
    let stored = |mut position: usize| match is_column_major {
        false => position,
        true => spatial.iter().rev().fold(0, |stored, size| {
            let coordinate = position % size;
            position /= size;
            stored * size + coordinate
        }),
    };
    if call.wants(1) {
        outputs.push(pool(call, DType::I64, &|region| {
            // A loop that skips NaN may never find a winner.
            let is_open = !m.rules.concrete && region.values.iter().all(|x| x.bounds().nan);
            let winners = winners(m, region.values, Extreme::Max, Ties::Any).into_iter();
            any_index(winners.map(|tap| region.start + stored(region.positions[tap])))
                .filter(|_| !is_open)
        })?);
    }
    Ok(outputs)
}

pub(super) fn global(call: &Call, f: impl Fn(&[Scalar]) -> Scalar) -> Result<Value> {
    let (_, _, spatial) = call.image()?;
    reduce_axes(call, &(2..2 + spatial.len()).collect_vec(), true, &f)
}

pub(super) fn global_lp_pool(call: &Call) -> Result<Value> {
    let p = call.positive_or("p", 2)?;
    global(call, |x| norm(&call.math, x, p))
}

pub(super) fn max_unpool(call: &Call) -> Result<Value> {
    let (x, (batch, channels, spatial)) = (call.input(0)?, call.image()?);
    call.expect_shape(1, x.shape())?;
    let (window, _) = Window::transposed(call, spatial, None)?;
    let inferred = [vec![batch, channels], window.output_shape()?].concat();
    let shape = if call.optional(2).is_some() { call.sizes("output_shape", 2)? } else { inferred };
    require!(shape.len() == x.rank(), "'output_shape' must have {} entries", x.rank());
    let zeros = call.fill(&Value::zero(x.dtype())?, &shape)?;
    let targets = shape::sizes("an index", &call.input(1)?.integers()?)?;
    let fits = targets.iter().all(|&target| target < zeros.count());
    require!(fits, "an index lies outside the output");
    overwrite(call, &zeros, &targets, x)
}
