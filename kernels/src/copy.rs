//! Copies between layouts: transposition, broadcasting, slicing and concatenation.

use tensorproof_ir::DType;

use super::transfer::{Assemble, Conversion, Region, Span};
use crate::operation::Dims;
use crate::schedule::{Layout, Operand, Request, Schedule, coalesce, row_major_order, width};

/// `value` laid out without gaps in `order`, from its `layout.offset` on. Copies only if it must.
pub(crate) fn arrange(schedule: &mut Schedule, value: &Operand, order: &[usize]) -> Operand {
    if value.layout.is_dense(order) {
        let dense = Layout { offset: value.layout.offset, ..Layout::dense(value.shape(), order) };
        return value.with_layout(dense);
    }
    copy(schedule, value, order)
}

/// [`arrange`] in row-major order.
pub(crate) fn row_major(schedule: &mut Schedule, value: &Operand) -> Operand {
    arrange(schedule, value, &row_major_order(value.shape().len()))
}

/// `value` in a new buffer, laid out in `order`.
pub(crate) fn copy(schedule: &mut Schedule, value: &Operand, order: &[usize]) -> Operand {
    let layout = Layout::dense(value.shape(), order);
    assemble(schedule, &[(value, layout.clone())], value.dtype, layout, order)
}

pub(crate) fn concat<'a>(
    schedule: &mut Schedule,
    corners: &[Dims],
    parts: &[&'a Operand],
    request: Request,
) -> Operand {
    let largest =
        parts.iter().max_by_key(|part| (!part.layout.is_broadcast(), part.layout.count()));
    let order =
        request.order.cloned().or(largest.map(|part| part.layout.order())).unwrap_or_default();
    let layout = Layout::dense(request.shape, &order);
    let place = |(&part, corner): (&&'a Operand, &Dims)| {
        let offset = corner.iter().zip(&layout.strides).map(|(at, &stride)| at * stride as usize);
        let strides = layout.strides.clone();
        (part, Layout { shape: part.shape().into(), strides, offset: offset.sum() })
    };
    let parts: Vec<_> = parts.iter().zip(corners).map(place).collect();
    assemble(schedule, &parts, request.dtype, layout, &order)
}

/// Writes each part at its place in a new buffer. The places must tile `layout`.
fn assemble(
    schedule: &mut Schedule,
    parts: &[(&Operand, Layout)],
    dtype: DType,
    layout: Layout,
    order: &[usize],
) -> Operand {
    let region = |(part, place): &(&Operand, Layout)| {
        let [from, to] = coalesce([part.layout.permuted(order), place.permuted(order)]);
        let span =
            |axis| Span::whole(from.shape[axis], from.strides[axis], to.strides[axis] as usize);
        Region {
            spans: (0..to.shape.len()).map(span).collect(),
            from: from.offset as isize,
            to: to.offset,
        }
    };
    let (len, per_word) = (layout.count(), 8 / width(dtype));
    let per_task = per_word * schedule.items_per_task(len.div_ceil(per_word), 1);
    let mut pieces = Assemble::cut(parts.iter().map(region).enumerate(), len, per_task);
    // Then each task writes one band of the result.
    pieces.sort_by_key(|(_, piece)| piece.to);
    let transposes = |(_, piece): &(usize, Region)| {
        let crosses = piece.spans.last().is_some_and(|span| span.from.abs() > 1);
        crosses && piece.spans.iter().any(|span| span.from == 1)
    };
    let name = if pieces.iter().any(transposes) { "transpose" } else { "copy" };
    let conversion = Conversion { isa: schedule.config.isa, from: dtype, to: dtype };
    let kernel = Assemble::new(name, conversion, &pieces, len.div_ceil(per_task).max(1));
    let inputs: Vec<&Operand> = parts.iter().map(|part| part.0).collect();
    schedule.emit(kernel, &inputs, dtype, layout)
}
