//! safetensors files to and from archives. A float8 scale travels in the file's metadata.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use itertools::Itertools;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use tensorproof_ir::{DType, Error, OpError, Result, TensorType, file, invalid, unsupported};

use crate::archive::{Archive, Blob, Content, MAIN};

const DTYPES: [(DType, Dtype); 19] = [
    (DType::Bool, Dtype::BOOL),
    (DType::U8, Dtype::U8),
    (DType::I8, Dtype::I8),
    (DType::U16, Dtype::U16),
    (DType::I16, Dtype::I16),
    (DType::U32, Dtype::U32),
    (DType::I32, Dtype::I32),
    (DType::U64, Dtype::U64),
    (DType::I64, Dtype::I64),
    (DType::F4E2M1, Dtype::F4),
    (DType::F8E4M3FN, Dtype::F8_E4M3),
    (DType::F8E4M3FNUZ, Dtype::F8_E4M3FNUZ),
    (DType::F8E5M2, Dtype::F8_E5M2),
    (DType::F8E5M2FNUZ, Dtype::F8_E5M2FNUZ),
    (DType::F8E8M0, Dtype::F8_E8M0),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
];

/// The header's length comes first, in this many bytes, and the data starts at a multiple of it.
const WORD: usize = 8;

fn scale_key(tensor: &str) -> String {
    format!("log2_scale:{tensor}")
}

pub(super) fn decode(bytes: Bytes) -> Result<Archive> {
    let (header_len, header) = SafeTensors::read_metadata(&bytes)
        .map_err(|e| Error::Malformed { format: "safetensors file", reason: e.to_string() })?;
    let data = bytes.slice(WORD + header_len..);
    let mut options: BTreeMap<_, _> = header.metadata().clone().into_iter().flatten().collect();
    let mut blobs = Vec::new();
    for (name, info) in header.tensors().into_iter().sorted_by(|a, b| a.0.cmp(&b.0)) {
        let content = describe(info, options.remove(&scale_key(&name)));
        let content = content.map_err(|error| error.in_tensor(&name))?;
        let (start, end) = info.data_offsets;
        blobs.push(Blob::new(name, content, data.slice(start..end))?);
    }
    if !options.is_empty() {
        blobs.push(Blob::options(MAIN, options)?);
    }
    Ok(Archive { blobs })
}

fn describe(info: &TensorInfo, scale: Option<String>) -> Result<Content> {
    let dtype = DTYPES.iter().find(|(_, theirs)| *theirs == info.dtype);
    let dtype = dtype.ok_or_else(|| unsupported!("{} elements", info.dtype))?.0;
    let parse = |text: String| text.parse().map_err(|_| invalid!("'{text}' is not a log2 scale"));
    let log2_scale = scale.map_or(Ok(0), parse)?;
    Ok(Content::Tensor { ty: TensorType::new(dtype, &info.shape[..])?, log2_scale })
}

pub(super) fn write(path: &Path, archive: &Archive) -> Result<Vec<String>> {
    let (mut tensors, mut options, mut left_out) = (Vec::new(), BTreeMap::new(), Vec::new());
    for blob in &archive.blobs {
        match blob.content() {
            Content::Tensor { ty, log2_scale } => {
                if *log2_scale != 0 {
                    options.insert(scale_key(blob.name()), log2_scale.to_string());
                }
                tensors.push((blob, ty));
            }
            Content::Metadata { options: own, anchors } if blob.name() == MAIN => {
                options.extend(own.clone());
                left_out.extend((!anchors.is_empty()).then(|| format!("the anchors of {blob}")));
            }
            _ => left_out.push(blob.to_string()),
        }
    }
    // The format allows no padding, so only this order aligns every tensor.
    tensors.sort_by_key(|(_, ty)| Reverse(ty.dtype().bits()));
    file::write_with(path, |file| {
        let mut header = encode_header(&tensors, options)?;
        header.resize(header.len().next_multiple_of(WORD), b' ');
        file.write_all(&(header.len() as u64).to_le_bytes())?;
        file.write_all(&header)?;
        Ok(tensors.iter().try_for_each(|(blob, _)| file.write_all(blob.data()))?)
    })?;
    Ok(left_out)
}

fn encode_header(
    tensors: &[(&Blob, &TensorType)],
    options: BTreeMap<String, String>,
) -> Result<Vec<u8>> {
    let (mut infos, mut end) = (Vec::new(), 0);
    for (blob, ty) in tensors {
        let name = blob.name();
        let dtype = stored_dtype(name, ty).map_err(|cause| Error::from(cause).in_tensor(name))?;
        let data_offsets = (end, end + ty.byte_len());
        infos.push((name.into(), TensorInfo { dtype, shape: ty.shape().into(), data_offsets }));
        end = data_offsets.1;
    }
    let options = (!options.is_empty()).then(|| options.into_iter().collect());
    let header = Metadata::new(options, infos).map_err(|error| invalid!("{error}"))?;
    // A `Value` sorts the keys, which would otherwise differ in order from run to run.
    Ok(serde_json::to_value(header).map_err(io::Error::from)?.to_string().into())
}

fn stored_dtype(name: &str, ty: &TensorType) -> Result<Dtype, OpError> {
    if name == "__metadata__" {
        return Err(unsupported!("safetensors reserves this name"));
    }
    let fills_whole_bytes = (ty.count() * ty.dtype().bits()).is_multiple_of(8);
    match DTYPES.iter().find(|(ours, _)| *ours == ty.dtype()) {
        Some(&(_, theirs)) if fills_whole_bytes => Ok(theirs),
        _ => Err(unsupported!("safetensors cannot hold {ty}; .npz and .tpa can")),
    }
}
