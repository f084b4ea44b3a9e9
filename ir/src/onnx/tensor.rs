//! Tensors to and from `TensorProto`.

use super::external::ExternalData;
use super::proto;
use crate::{DType, Result, Tensor, TensorType, invalid, unsupported};

pub(super) fn import(
    mut proto: proto::Tensor,
    external: &mut ExternalData,
) -> Result<(String, Tensor)> {
    let name = std::mem::take(&mut proto.name);
    match data(proto, external) {
        Ok(tensor) => Ok((name, tensor)),
        Err(error) => Err(error.in_tensor(name)),
    }
}

pub(super) fn dtype(code: i32) -> Result<DType> {
    let refusal = || match code {
        ..=0 => invalid!("no element type is given"),
        8 => unsupported!("string elements"),
        14 | 15 => unsupported!("complex elements"),
        _ => unsupported!("ONNX element type {code}"),
    };
    Ok(DType::from_onnx(code.into()).ok_or_else(refusal)?)
}

fn data(proto: proto::Tensor, external: &mut ExternalData) -> Result<Tensor> {
    let shape: Result<Vec<usize>, _> = proto.dims.iter().map(|&dim| dim.try_into()).collect();
    let shape = shape.map_err(|_| invalid!("shape {:?} has a negative size", proto.dims))?;
    let ty = TensorType::new(dtype(proto.data_type)?, shape)?;
    if proto.data_location == proto::EXTERNAL {
        let bytes = external.read(&proto.external_data, &ty)?;
        return Tensor::from_bytes(ty, bytes);
    }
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
