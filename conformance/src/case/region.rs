//! Boxes within tensors.

use std::ops::Range;

use itertools::Itertools;
use tensorproof_ir::{Tensor, TensorType};

/// A range along each axis of a tensor.
pub(crate) type Region = Vec<Range<usize>>;

pub(crate) fn whole(tensor: &Tensor) -> Region {
    tensor.shape().iter().map(|&size| 0..size).collect()
}

pub(crate) fn volume(region: &[Range<usize>]) -> usize {
    region.iter().map(Range::len).product()
}

/// Where element number `flat` of `region` lies in a whole tensor of `shape`.
pub(crate) fn position(region: &[Range<usize>], shape: &[usize], mut flat: usize) -> usize {
    let (mut position, mut stride) = (0, 1);
    for (part, size) in region.iter().zip(shape).rev() {
        position += (part.start + flat % part.len()) * stride;
        (flat, stride) = (flat / part.len(), stride * size);
    }
    position
}

pub(crate) fn slice(tensor: &Tensor, region: &Region) -> Tensor {
    let Some(row) = region.last().filter(|_| *region != whole(tensor)) else {
        return tensor.clone();
    };
    let starts = (0..volume(region)).step_by(row.len().max(1));
    let starts = starts.map(|flat| position(region, tensor.shape(), flat));
    let bits = starts.flat_map(|start| start..start + row.len()).map(|at| tensor.bits_at(at));
    TensorType::new(tensor.dtype(), region.iter().map(Range::len).collect_vec())
        .and_then(|ty| Tensor::from_bits(ty, bits))
        .expect("a part is smaller than its tensor")
}

/// Joins tensors of one type along `axis`.
pub(crate) fn concat(parts: &[&Tensor], axis: usize) -> Option<Tensor> {
    let ty = parts.iter().map(|part| part.ty()).all_equal_value().ok()?;
    let mut shape = ty.shape().to_vec();
    let block: usize = shape.get(axis..)?.iter().product();
    shape[axis] *= parts.len();
    let blocks = (0..ty.count()).step_by(block.max(1)).cartesian_product(parts);
    let bits = blocks.flat_map(|(start, part)| (start..start + block).map(|at| part.bits_at(at)));
    Tensor::from_bits(TensorType::new(ty.dtype(), shape).ok()?, bits).ok()
}
