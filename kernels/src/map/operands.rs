//! The order in which a map visits its elements, and the copies that bring operands into line.

use super::blocks::{BLOCK, BLOCK_COST};
use crate::copy;
use crate::operation::Dims;
use crate::schedule::{Operand, Request, Schedule, row_major_order};
use crate::simd::chain::CHUNK;

/// Follows the operands that fill memory, and among them the preference.
pub(super) fn choose_order(args: &[&Operand], request: Request) -> Dims {
    let mut orders = args
        .iter()
        .filter(|arg| !arg.layout.is_broadcast())
        .map(|arg| arg.layout.order())
        .peekable();
    let first = orders.peek().cloned();
    let preferred = request
        .order
        .filter(|&preference| first.is_none() || orders.any(|order| order == *preference));
    preferred.cloned().or(first).unwrap_or_else(|| row_major_order(request.shape.len()))
}

/// Transposing tile by tile beforehand beats reading across rows element by element.
pub(super) fn untransposed(schedule: &mut Schedule, arg: &Operand, order: &[usize]) -> Operand {
    let layout = arg.layout.permuted(order).coalesced();
    let crosses_rows = layout
        .strides
        .split_last()
        .is_some_and(|(inner, outer)| inner.abs() > 1 && outer.contains(&1));
    if crosses_rows && !layout.is_broadcast() && layout.count() > BLOCK_COST {
        copy::copy(schedule, arg, order)
    } else {
        arg.clone()
    }
}

/// An operand of short rows is gathered anew for each block. If outer axes repeat it, spreading its
/// rows out beforehand does that work once.
pub(super) fn with_long_rows(schedule: &mut Schedule, arg: Operand) -> Operand {
    /// The repeats that repay a further pass over the operand.
    const FEWEST: usize = 4;
    let shape = arg.shape();
    let spans_blocks = |axis: usize| shape[axis + 1..].iter().product::<usize>() > BLOCK / 2;
    let distinct = arg.layout.without_repeats(spans_blocks);
    let has_short_rows = || arg.layout.clone().coalesced().shape.last() < Some(&CHUNK);
    if FEWEST * distinct.count() > arg.layout.count() || !has_short_rows() {
        return arg;
    }
    let spread = copy::row_major(schedule, &arg.with_layout(distinct));
    spread.with_layout(spread.layout.repeated(shape))
}
