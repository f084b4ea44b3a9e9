//! Declared types to and from `ValueInfoProto`.

use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use prost::Message;

use super::{parse, proto};
use crate::{Container, DType, Dim, Result, UnknownType, ValueInfo, require};

pub(super) fn import(proto: &proto::ValueInfo) -> Result<ValueInfo> {
    let untyped = ValueInfo::untyped(&proto.name);
    let Some(encoded) = &proto.ty else { return Ok(untyped) };
    declare(untyped, encoded).map_err(|error| error.in_tensor(&proto.name))
}

fn declare(untyped: ValueInfo, encoded: &Bytes) -> Result<ValueInfo> {
    let ty: proto::Type = parse(encoded.clone())?;
    match &ty.value {
        None => return Ok(untyped),
        Some(proto::TypeValue::Tensor(tensor)) => {
            let code = tensor.elem_type;
            require!(code >= 0, "{code} is no element type");
            let dtype = DType::from_onnx(code.into());
            if dtype.is_some() || code == 0 {
                return Ok(ValueInfo { dtype, shape: shape(tensor), ..untyped });
            }
        }
        Some(_) => {}
    }
    // A slice would keep the whole file in memory.
    let encoded = Bytes::copy_from_slice(encoded);
    let container = container(&untyped, &ty);
    let unknown = UnknownType { description: describe(&ty), encoded, container };
    Ok(ValueInfo { unknown: Some(Arc::new(unknown)), ..untyped })
}

fn container(untyped: &ValueInfo, mut ty: &proto::Type) -> Option<Container> {
    use proto::TypeValue::*;
    let (mut is_optional, mut is_sequence) = (false, false);
    if let Some(Optional(optional)) = &ty.value {
        (is_optional, ty) = (true, optional.element.as_deref()?);
    }
    if let Some(Sequence(sequence)) = &ty.value {
        (is_sequence, ty) = (true, sequence.element.as_deref()?);
    }
    let Some(Tensor(tensor)) = &ty.value else { return None };
    let dtype = DType::from_onnx(tensor.elem_type.into());
    let element = ValueInfo { dtype, shape: shape(tensor), ..untyped.clone() };
    let is_known = dtype.is_some() || tensor.elem_type == 0;
    is_known.then_some(Container { is_optional, is_sequence, element })
}

fn shape(tensor: &proto::TensorType) -> Option<Vec<Dim>> {
    // Some exporters write -1 for a size that they do not know.
    let dim = |dim: &proto::Dimension| match (dim.value.map(usize::try_from), &dim.param) {
        (Some(Ok(size)), _) => Dim::Fixed(size),
        (_, Some(name)) if !name.is_empty() => Dim::Symbolic(name.clone()),
        _ => Dim::Unknown,
    };
    Some(tensor.shape.as_ref()?.dim.iter().map(dim).collect())
}

fn describe(ty: &proto::Type) -> String {
    use proto::TypeValue::*;
    let tensor = |tensor: &proto::TensorType| {
        let dims = shape(tensor).map_or("...".into(), |dims| dims.iter().join(","));
        format!("{}[{dims}]", element_name(tensor.elem_type))
    };
    let inner = |ty: &Option<Box<proto::Type>>| ty.as_deref().map_or("?".into(), describe);
    match &ty.value {
        Some(Tensor(dense)) => tensor(dense),
        Some(SparseTensor(sparse)) => format!("sparse<{}>", tensor(sparse)),
        Some(Sequence(sequence)) => format!("sequence<{}>", inner(&sequence.element)),
        Some(Optional(optional)) => format!("optional<{}>", inner(&optional.element)),
        Some(Map(map)) => format!("map<{},{}>", element_name(map.key), inner(&map.value)),
        Some(Opaque(_)) => "opaque".into(),
        None => "?".into(),
    }
}

/// The name of the element type that ONNX numbers `code`, whether or not we have it.
pub(super) fn element_name(code: i32) -> String {
    match (DType::from_onnx(code.into()), code) {
        (Some(dtype), _) => dtype.to_string(),
        (_, 0) => "?".into(),
        (_, 8) => "string".into(),
        (_, 14) => "complex64".into(),
        (_, 15) => "complex128".into(),
        (_, 27) => "f6e2m3".into(),
        (_, 28) => "f6e3m2".into(),
        _ => format!("type{code}"),
    }
}

pub(super) fn export(info: &ValueInfo) -> proto::ValueInfo {
    let dim = |dim: &Dim| match dim {
        Dim::Fixed(size) => proto::Dimension { value: Some(*size as i64), param: None },
        Dim::Symbolic(name) => proto::Dimension { value: None, param: Some(name.clone()) },
        Dim::Unknown => proto::Dimension::default(),
    };
    let tensor = proto::TensorType {
        elem_type: info.dtype.map_or(0, DType::to_onnx),
        shape: info.shape.as_ref().map(|dims| proto::Shape { dim: dims.iter().map(dim).collect() }),
    };
    let ty = if info.dtype.is_some() || info.shape.is_some() {
        Some(proto::Type { value: Some(proto::TypeValue::Tensor(tensor)) }.encode_to_vec().into())
    } else {
        info.unknown.as_ref().map(|unknown| unknown.encoded.clone())
    };
    proto::ValueInfo { name: info.name.clone(), ty, ..Default::default() }
}
