//! Tensors to and from `TensorProto`.

use itertools::Itertools;

use super::{proto, types};
use crate::{DType, Result, Tensor, TensorType, invalid, require, unsupported};

/// Whether the elements are of a type that ONNX may have, but we lack.
pub(super) fn has_unknown_elements(proto: &proto::Tensor) -> bool {
    proto.data_type > 0 && DType::from_onnx(proto.data_type.into()).is_none()
}

/// The type as text, such as `string[2]`.
pub(super) fn describe(proto: &proto::Tensor) -> String {
    format!("{}[{}]", types::element_name(proto.data_type), proto.dims.iter().format(","))
}

pub(super) fn shape(dims: &[i64]) -> Result<Vec<usize>> {
    let shape: Result<_, _> = dims.iter().map(|&dim| usize::try_from(dim)).collect();
    Ok(shape.map_err(|_| invalid!("shape {dims:?} has a negative size"))?)
}

pub(super) fn ty(proto: &proto::Tensor) -> Result<TensorType> {
    let code = proto.data_type;
    require!(code > 0, "no element type is given");
    let lacking = || unsupported!("{} elements", types::element_name(code));
    TensorType::new(DType::from_onnx(code.into()).ok_or_else(lacking)?, shape(&proto.dims)?)
}

pub(super) fn import(proto: proto::Tensor) -> Result<Tensor> {
    let ty = ty(&proto)?;
    require!(proto.data_location != proto::EXTERNAL, "its data is in another file");
    if let Some(bytes) = proto.raw_data.filter(|bytes| !bytes.is_empty()) {
        return Tensor::from_bytes(ty, bytes);
    }
    let words = proto.int32_data.iter();
    match ty.dtype() {
        DType::F32 => Tensor::new(ty.shape(), proto.float_data),
        DType::F64 => Tensor::new(ty.shape(), proto.double_data),
        DType::I64 => Tensor::new(ty.shape(), proto.int64_data),
        DType::U32 | DType::U64 => Tensor::from_bits(ty, proto.uint64_data),
        DType::Bool => Tensor::new(ty.shape(), words.map(|&word| word != 0).collect()),
        // Each word holds one byte of already packed elements.
        packed if packed.is_packed() => {
            Tensor::from_bytes(ty, words.map(|&word| word as u8).collect::<Vec<_>>())
        }
        _ => Tensor::from_bits(ty, words.map(|&word| word as u64)),
    }
}

pub(super) fn export(name: &str, tensor: &Tensor) -> proto::Tensor {
    proto::Tensor {
        name: name.into(),
        dims: tensor.shape().iter().map(|&dim| dim as i64).collect(),
        data_type: tensor.dtype().to_onnx(),
        raw_data: Some(tensor.bytes().clone()),
        ..Default::default()
    }
}
