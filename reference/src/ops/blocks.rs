//! Col2Im.

use tensorproof_ir::{DType, require};

use super::window::Window;
use crate::Result;
use crate::budget::STEPS_PER_ELEMENT;
use crate::call::Call;
use crate::number::Extreme;
use crate::shape::{self, flatten, map_indices};
use crate::value::Value;

pub(super) fn col2im(call: &Call) -> Result<Value> {
    let (m, x, [batch, rows, blocks]) = (&call.math, call.operand(0)?, call.dimensions(0)?);
    let image = shape::sizes("a size", &call.required_list("image_shape", 1)?)?;
    let block = shape::sizes("a size", &call.required_list("block_shape", 2)?)?;
    call.budget.reserve(&image)?;
    call.budget.reserve(&block)?;
    let window = Window::forward(call, &image, Some(&block))?;
    let (places, taps) = (window.output_shape()?, block.iter().product::<usize>());
    require!(
        rows % taps == 0 && places.iter().try_fold(1, |n, &m| m.checked_mul(n)) == Some(blocks),
        "the input does not hold {places:?} blocks of {block:?}"
    );
    call.budget.spend(&[batch, rows.max(taps), blocks], STEPS_PER_ELEMENT)?;

    // For each element of an image, the taps and the blocks that fall on it.
    let mut sources = vec![Vec::new(); image.iter().product()];
    for (column, positions) in map_indices(&places, |place| window.taps(place)).iter().enumerate() {
        for (tap, position) in positions.iter().enumerate() {
            position.iter().for_each(|&position| sources[position].push((tap, column)));
        }
    }
    call.tabulate(m.dtype, &[&[batch, rows / taps], &image[..]].concat(), |index| {
        let sources = &sources[flatten(index[2..].iter().copied(), &image)];
        let terms =
            sources.iter().map(|&(tap, column)| x[[index[0], index[1] * taps + tap, column]]);
        if m.dtype == DType::Bool { m.extreme(Extreme::Max, terms) } else { m.sum(terms) }
    })
}
