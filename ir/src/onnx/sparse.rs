//! Sparse constants, which are read as the dense tensors that they stand for.

use super::{proto, tensor};
use crate::limits::{MAX_SPARSE_GROWTH, SPARSE_ALLOWANCE};
use crate::{Error, Result, Tensor, TensorType, invalid, require};

/// Fills in one model's sparse tensors, within a budget that grows with the data they really hold.
#[derive(Default)]
pub(super) struct Densifier {
    stored_bytes: u64,
    dense_bytes: u128,
}

impl Densifier {
    pub(super) fn import(&mut self, sparse: proto::SparseTensor) -> Result<Tensor> {
        let values = tensor::import(sparse.values.ok_or_else(|| invalid!("it has no values"))?)?;
        let indices = sparse.indices.map(tensor::import).transpose()?;
        let indices = indices.unwrap_or_else(|| Tensor::vector::<i64>([]));
        let ty = TensorType::new(values.dtype(), tensor::shape(&sparse.dims)?)?;
        let positions = positions(&indices, values.count(), ty.shape())?;

        self.stored_bytes += (values.bytes().len() + indices.bytes().len()) as u64;
        self.dense_bytes += ty.byte_len() as u128;
        let limit = SPARSE_ALLOWANCE + MAX_SPARSE_GROWTH * self.stored_bytes;
        Error::check_limit("the size of the sparse tensors, made dense", self.dense_bytes, limit)?;

        let width = ty.dtype().bytes_for(1);
        let bytes = ty.count() * width;
        let mut dense: Vec<u8> = bytemuck::allocation::try_zeroed_vec(bytes)
            .map_err(|()| Error::OutOfMemory { bytes })?;
        for (position, value) in positions.into_iter().zip(values.unpacked_bytes().chunks(width)) {
            dense[position * width..][..width].copy_from_slice(value);
        }
        Tensor::from_unpacked_bytes(ty, dense)
    }
}

/// The row-major position of each of `count` values. `indices` has those, or rows of coordinates.
fn positions(indices: &Tensor, count: usize, shape: &[usize]) -> Result<Vec<usize>> {
    let flat = [shape.iter().product()];
    let sizes = match *indices.shape() {
        [rows] if rows == count => &flat[..],
        [rows, rank] if rows == count && rank == shape.len() => shape,
        _ => {
            let cause = invalid!("{} cannot place {count} values in shape {shape:?}", indices.ty());
            return Err(cause.into());
        }
    };
    let indices = indices.as_slice::<i64>()?;
    let position = |row: usize| {
        let coordinates = &indices[row * sizes.len()..][..sizes.len()];
        coordinates.iter().zip(sizes).try_fold(0, |position, (&index, &size)| {
            let is_inside = (0..size as i64).contains(&index);
            require!(is_inside, "index {coordinates:?} lies outside shape {shape:?}");
            Ok(position * size + index as usize)
        })
    };
    let positions: Vec<usize> = (0..count).map(position).collect::<Result<_>>()?;
    require!(positions.is_sorted_by(|a, b| a < b), "its indices must ascend, without repeats");
    Ok(positions)
}
