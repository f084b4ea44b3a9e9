//! Reading and writing ONNX models and tensors.
//!
//! Reading expands model-local functions, puts nodes in a runnable order and
//! [validates](Model::validate) the result. An initializer that is also listed as an input is a
//! constant. Weights share the file's buffer and are not copied.

mod export;
mod external;
mod functions;
mod import;
mod order;
mod properties;
mod proto;
mod tensor;

use std::path::Path;

use bytes::Bytes;
use prost::Message;

use self::external::ExternalData;
pub use self::properties::decode_properties;
use crate::{Error, Model, Result, Tensor, file};

/// Reads a model, with any external data that it keeps in its own folder.
pub fn read(path: impl AsRef<Path>) -> Result<Model> {
    file::read(&path, |bytes| decode_beside(bytes, &path))
}

/// Decodes the bytes of the model file at `path`, and reads the external data beside it.
pub fn decode_beside(bytes: impl Into<Bytes>, path: impl AsRef<Path>) -> Result<Model> {
    import::model(parse(bytes.into())?, ExternalData::beside(path))
}

/// Reads a model from memory. It cannot have external data.
pub fn decode(bytes: impl Into<Bytes>) -> Result<Model> {
    import::model(parse(bytes.into())?, ExternalData::none())
}

/// Reads only the main graph's initializers, whatever ops the model uses.
pub fn read_weights(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>> {
    file::read(&path, |bytes| import::weights(parse(bytes.into())?, ExternalData::beside(&path)))
}

/// Serialises a model under the oldest IR version that can hold it.
pub fn encode(model: &Model) -> Vec<u8> {
    export::model(model).encode_to_vec()
}

/// Writes a model. One too large for protobuf keeps its weights in `PATH.data`.
pub fn write(path: impl AsRef<Path>, model: &Model) -> Result<()> {
    const PROTOBUF_LIMIT: usize = i32::MAX as usize;
    let mut proto = export::model(model);
    if proto.encoded_len() > PROTOBUF_LIMIT {
        external::move_weights_out(&mut proto, path.as_ref())?;
    }
    file::write(path, proto.encode_to_vec())
}

/// Reads a named `TensorProto`, the `.pb` files of ONNX's test folders.
pub fn decode_tensor(bytes: impl Into<Bytes>) -> Result<(String, Tensor)> {
    tensor::import(parse(bytes.into())?, &mut ExternalData::none())
}

/// Serialises a named `TensorProto`.
pub fn encode_tensor(name: &str, tensor: &Tensor) -> Vec<u8> {
    tensor::export(name, tensor).encode_to_vec()
}

fn parse<M: Message + Default>(bytes: Bytes) -> Result<M> {
    if bytes.starts_with(b"version https://git-lfs") {
        return Err(malformed("it is a Git LFS pointer; run `git lfs pull` to get the file"));
    }
    let causes = "it is cut short, damaged, compressed, or not in ONNX's binary form";
    M::decode(bytes).map_err(|error| malformed(format!("{causes} ({error})")))
}

fn malformed(reason: impl Into<String>) -> Error {
    Error::Malformed { format: "ONNX file", reason: reason.into() }
}
