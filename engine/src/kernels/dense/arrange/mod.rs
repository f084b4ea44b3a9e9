//! Puts operands in the form that a kernel reads fastest: while planning if they are constant,
//! and otherwise in a step of their own.

mod strips;

use std::hash::Hash;

use bytes::Bytes;
use itertools::Itertools;
use tensorproof_ir::{DType, OpError, Tensor, TensorType};

pub(super) use self::strips::{Strips, spread};
use super::window::Overlap;
use crate::kernels::transfer::{Assemble, Conversion, Region};
use crate::program::{Constant, Dims, Window, fingerprint};
use crate::runtime::Buffer;
use crate::schedule::{Kernel, Layout, Placed, Schedule, Slot, row_major_order, width};

/// The `len` elements that a kernel makes of `source`. `key` must cover all else they depend on.
pub(super) fn derive<K: Kernel>(
    schedule: &mut Schedule,
    source: &Placed,
    (dtype, len): (DType, usize),
    key: impl Hash,
    kernel: impl FnOnce(&Schedule) -> K,
) -> Result<Placed, OpError> {
    TensorType::check_size(&[len])?;
    let layout = Layout::row_major(&[len]);
    let Some(bytes) = source.constant_bytes() else {
        return Ok(schedule.emit(kernel(schedule), &[source], dtype, layout));
    };
    let identity = fingerprint((source, dtype, len, key));
    let tensor = schedule.derived.get_or_make(identity, || {
        let ty = TensorType::new(DType::U8, [len * width(dtype)])?;
        let mut data = Buffer::zeroed(ty.byte_len())?;
        kernel(schedule).run(schedule.workers, &[bytes], &mut data)?;
        Ok::<_, OpError>(Tensor::from_bytes(ty, Bytes::from_owner(data))?)
    })?;
    Ok(Placed { slot: Slot::Constant(Constant { tensor, identity }), dtype, layout })
}

/// A buffer of `len` elements in which `regions` are written, with zeros for padding.
///
/// Tasks take bands along the axes `by`. If the next step splits its work alike, each core reads
/// what it wrote itself.
pub(super) fn assemble(
    schedule: &mut Schedule,
    name: &'static str,
    source: &Placed,
    (dtype, len): (DType, usize),
    regions: &[Region],
    by: &[usize],
) -> Result<Placed, OpError> {
    derive(schedule, source, (dtype, len), regions, |schedule| {
        let conversion = Conversion { isa: schedule.options.isa, from: source.dtype, to: dtype };
        let per_task = schedule.items_per_task(len, 1);
        let tasks = len.div_ceil(per_task).max(1);
        let regions = regions.iter().filter(|region| region.count() > 0);
        let bands = regions.flat_map(|region| region.clone().into_bands(by, tasks));
        let bands = bands.sorted_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, band)| (0, band));
        Assemble::new(name, conversion, &Assemble::cut(bands, len, 2 * per_task), tasks)
    })
}

/// `value` as row-major `dtype`s, with zeros after each row up to a multiple of `multiple`. Any
/// other axis that is broadcast stays so.
pub(super) fn in_rows(
    schedule: &mut Schedule,
    value: &Placed,
    dtype: DType,
    multiple: usize,
) -> Result<Placed, OpError> {
    let (mut shape, last) = (value.layout.shape.clone(), value.shape().len() - 1);
    shape[last] = shape[last].next_multiple_of(multiple);
    let order = row_major_order(last + 1);
    compactly(schedule, "pack rows", value, (dtype, &shape), &order, Some(last), &order[..last])
}

/// `value` as `dtype`s without gaps in `order`. An outer axis that is broadcast stays so.
pub(super) fn in_order(
    schedule: &mut Schedule,
    value: &Placed,
    dtype: DType,
    order: &[usize],
    by: &[usize],
) -> Result<Placed, OpError> {
    compactly(schedule, "transpose", value, (dtype, value.shape()), order, None, by)
}

fn compactly(
    schedule: &mut Schedule,
    name: &'static str,
    value: &Placed,
    (dtype, shape): (DType, &[usize]),
    order: &[usize],
    depth: Option<usize>,
    by: &[usize],
) -> Result<Placed, OpError> {
    let repeats = |axis: usize| Some(&axis) != order.last() && value.layout.strides[axis] == 0;
    let block: Dims =
        (0..shape.len()).map(|axis| if repeats(axis) { 1 } else { shape[axis] }).collect();
    let axes = vec![(Window::POINT, Overlap::none(&Window::POINT)); shape.len()];
    let strips = Strips::new(&value.layout, axes, &block, order, depth)?;
    let mut copy = in_strips(schedule, name, value, dtype, &strips, by)?;
    copy.layout.shape = shape.into();
    (0..shape.len()).filter(|&axis| repeats(axis)).for_each(|axis| copy.layout.strides[axis] = 0);
    Ok(copy)
}

/// All of `strips`, filled from `value`.
pub(super) fn in_strips(
    schedule: &mut Schedule,
    name: &'static str,
    value: &Placed,
    dtype: DType,
    strips: &Strips,
    by: &[usize],
) -> Result<Placed, OpError> {
    let (origin, shape) = (vec![0; value.shape().len()], &strips.layout.shape);
    let regions: Vec<Region> = strips.regions(&origin, shape).collect();
    let filled = assemble(schedule, name, value, (dtype, strips.len()), &regions, by)?;
    Ok(filled.with_layout(strips.layout.clone()))
}
