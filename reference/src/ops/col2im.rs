//! Col2Im.

use tensorproof_ir::{DType, require};

use super::window::Window;
use crate::Result;
use crate::budget::STEPS_PER_ELEMENT;
use crate::call::Call;
use crate::number::Extreme;
use crate::shape::{flatten, map_indices, volume};
use crate::value::Value;

pub(super) fn col2im(call: &Call) -> Result<Value> {
    let (m, x) = (&call.math, call.operand(0)?);
    let [batch, rows, blocks] = call.dimensions(0)?;
    let (image, block) = (call.sizes("image_shape", 1)?, call.sizes("block_shape", 2)?);
    call.budget.reserve(&image)?;
    call.budget.reserve(&block)?;
    let window = Window::forward(call, &image, Some(&block))?;
    let (places, taps) = (window.output_shape()?, volume(&block));
    let place_count = places.iter().try_fold(1, |count, &size| size.checked_mul(count));
    let fits = rows % taps == 0 && place_count == Some(blocks);
    require!(fits, "the input does not hold {places:?} blocks of {block:?}");
    call.budget.spend(&[batch, rows.max(taps), blocks], STEPS_PER_ELEMENT)?;

    // For each element of an image, the taps and the blocks that fall on it.
    let mut sources = vec![Vec::new(); volume(&image)];
    for (column, positions) in map_indices(&places, |place| window.taps(place)).iter().enumerate() {
        for (tap, position) in positions.iter().enumerate() {
            position.iter().for_each(|&position| sources[position].push((tap, column)));
        }
    }
    call.tabulate(m.dtype, &[&[batch, rows / taps], &image[..]].concat(), |index| {
        let sources = &sources[flatten(&index[2..], &image)];
        let terms =
            sources.iter().map(|&(tap, column)| x[[index[0], index[1] * taps + tap, column]]);
        if m.dtype == DType::Bool { m.extreme(Extreme::Max, terms) } else { m.sum(terms) }
    })
}
