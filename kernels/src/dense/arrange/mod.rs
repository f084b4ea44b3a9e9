//! Puts operands in the form that a kernel reads fastest: once for all shapes if they are
//! constant, and otherwise in a step of their own.

mod panels;
mod strips;

use std::hash::Hash;

use bytes::Bytes;
use itertools::Itertools;
use tensorproof_ir::{DType, OpError, Tensor, TensorType};

pub(super) use self::panels::Panels;
pub(super) use self::strips::{Strips, spread};
use super::window::Overlap;
use crate::operation::{Dims, Window};
use crate::runtime::{Buffer, Workers};
use crate::schedule::{
    Kernel, Layout, Operand, Schedule, Slot, Step, fingerprint, row_major_order, width,
};
use crate::simd::Isa;
use crate::transfer::{Assemble, Conversion, Region};

/// Whether these are constant `f32`s that bf16 holds exactly, as most language models' weights are.
/// Stored so, they take half as long to read, and give the same bits.
pub(super) fn fits_bf16(schedule: &Schedule, value: &Operand) -> bool {
    let is_exact = |piece: &[u8]| {
        piece.as_chunks().0.iter().fold(0, |all, &bits| all | u32::from_le_bytes(bits)) as u16 == 0
    };
    value.dtype == DType::F32
        && schedule.inquiries.passes(value, "bf16", |all| all.chunks(4096).all(is_exact))
}

/// The `len` elements that a kernel makes of `source`. `key` must cover all else they depend on.
pub(super) fn derive<K: Kernel>(
    schedule: &mut Schedule,
    source: &Operand,
    (dtype, len): (DType, usize),
    key: impl Hash,
    kernel: impl FnOnce(&Schedule) -> K,
) -> Result<Operand, OpError> {
    TensorType::check_size(&[len])?;
    let layout = Layout::row_major(&[len]);
    let Some(constant) = source.constant() else {
        return Ok(schedule.emit(kernel(schedule), &[source], dtype, layout));
    };
    let identity = fingerprint((source, dtype, len, key));
    if let Some(packed) = constant.packing(identity) {
        return Ok(Operand { slot: Slot::Constant(packed), dtype, layout });
    }
    let packed = schedule.cache.get_or_make(identity, || {
        let ty = TensorType::new(DType::U8, [len * width(dtype)])?;
        compute(schedule.workers, Box::new(kernel(schedule)), source, ty)
    })?;
    // A part of a weight is often chosen by the shape, and so there may be no end of them.
    if !source.whole_constant().is_some_and(|whole| whole.keep(&packed)) {
        schedule.derived.push(packed.clone());
    }
    Ok(Operand { slot: Slot::Constant(packed), dtype, layout })
}

/// Runs a kernel whose one operand is constant.
fn compute(
    workers: &Workers,
    kernel: Box<dyn Kernel>,
    source: &Operand,
    ty: TensorType,
) -> Result<Tensor, OpError> {
    let mut data = Buffer::zeroed(ty.byte_len())?;
    Step::new(kernel, &[source], data.len())?.run(workers, |_| &[], &mut data)?;
    Ok(Tensor::from_bytes(ty, Bytes::from_owner(data))?)
}

/// Frees the constant that `source` is the whole of, if there is one and `packed` converts back to
/// its type. The `regions` that made `packed` must have read every element.
fn release(isa: Isa, source: &Operand, packed: &Operand, regions: impl FnOnce() -> Vec<Region>) {
    let converts = [packed.dtype, DType::F32].contains(&source.dtype);
    let Some(constant) = source.whole_constant().filter(|_| converts) else { return };
    constant.release(|| {
        let (packed, ty, regions) = (packed.clone(), constant.ty().clone(), regions());
        let (count, dtype) = (source.layout.count(), source.dtype);
        Box::new(move || {
            let back = regions.iter().map(|region| (0, region.reversed()));
            let pieces = Assemble::cut(back, count, usize::MAX);
            let conversion = Conversion { isa, from: packed.dtype, to: dtype };
            let kernel = Assemble::new("unpack", conversion, &pieces, 1);
            compute(&Workers::new(1), Box::new(kernel), &packed, ty.clone())
        })
    });
}

/// A buffer of `len` elements in which `regions` are written, with zeros for padding.
pub(super) fn assemble(
    schedule: &mut Schedule,
    name: &'static str,
    source: &Operand,
    (dtype, len): (DType, usize),
    regions: &[Region],
    by: &[usize],
) -> Result<Operand, OpError> {
    derive(schedule, source, (dtype, len), regions, |schedule| {
        assembler(schedule, name, source, (dtype, len), regions, by)
    })
}

/// The kernel behind [`assemble`].
///
/// Tasks take bands along the axes `by`. If the next step splits its work alike, each core reads
/// what it wrote itself.
fn assembler(
    schedule: &Schedule,
    name: &'static str,
    source: &Operand,
    (dtype, len): (DType, usize),
    regions: &[Region],
    by: &[usize],
) -> Assemble {
    let conversion = Conversion { isa: schedule.config.isa, from: source.dtype, to: dtype };
    let per_task = schedule.items_per_task(len, 1);
    let tasks = len.div_ceil(per_task).max(1);
    let regions = regions.iter().filter(|region| region.count() > 0);
    let bands = regions.flat_map(|region| region.clone().into_bands(by, tasks));
    let bands = bands.sorted_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, band)| (0, band));
    Assemble::new(name, conversion, &Assemble::cut(bands, len, 2 * per_task), tasks)
}

/// `value` as row-major `dtype`s, with zeros after each row up to a multiple of `multiple`. Any
/// other axis that is broadcast stays so.
pub(super) fn in_rows(
    schedule: &mut Schedule,
    value: &Operand,
    dtype: DType,
    multiple: usize,
) -> Result<Operand, OpError> {
    let (mut shape, last) = (value.layout.shape.clone(), value.shape().len() - 1);
    shape[last] = shape[last].next_multiple_of(multiple);
    let order = row_major_order(last + 1);
    compactly(schedule, "pack rows", value, (dtype, &shape), &order, Some(last), &order[..last])
}

/// `value` as `dtype`s without gaps in `order`. An outer axis that is broadcast stays so.
pub(super) fn in_order(
    schedule: &mut Schedule,
    value: &Operand,
    dtype: DType,
    order: &[usize],
    by: &[usize],
) -> Result<Operand, OpError> {
    compactly(schedule, "transpose", value, (dtype, value.shape()), order, None, by)
}

fn compactly(
    schedule: &mut Schedule,
    name: &'static str,
    value: &Operand,
    (dtype, shape): (DType, &[usize]),
    order: &[usize],
    depth: Option<usize>,
    by: &[usize],
) -> Result<Operand, OpError> {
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
    value: &Operand,
    dtype: DType,
    strips: &Strips,
    by: &[usize],
) -> Result<Operand, OpError> {
    let (origin, shape) = (vec![0; value.shape().len()], &strips.layout.shape);
    let regions: Vec<Region> = strips.regions(&origin, shape).collect();
    let filled = assemble(schedule, name, value, (dtype, strips.len()), &regions, by)?;
    Ok(filled.with_layout(strips.layout.clone()))
}
