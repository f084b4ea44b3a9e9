//! Reading and writing ONNX models and tensors.
//!
//! Any valid model can be read. Reading expands model-local functions, makes sparse constants
//! dense, puts nodes in a runnable order and [checks the form](Model::validate_form) of the result.
//! What we cannot compute is kept as [`Op::Unknown`](crate::Op::Unknown), and a constant of an
//! element type that we lack becomes such a node. Raw weights share the file's buffer.
//!
//! A [`Model`] has only what bears on results. To copy a file whole, use a [`Document`].

mod document;
mod export;
mod external;
mod functions;
mod import;
mod location;
mod order;
pub(crate) mod proto;
mod sparse;
mod stream;
mod tensor;
mod types;
mod walk;
mod weights;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::{Buf, Bytes};
use prost::Message;

pub use self::document::{Document, Metadata};
pub use self::weights::Weights;
use crate::file::{self, Sources};
use crate::{Datum, Error, Model, Result, Tensor, ValueInfo};

/// Reads a model, with any external data that it keeps in its own folder.
pub fn read(path: impl AsRef<Path>) -> Result<Model> {
    file::read(&path, |bytes| decode_beside(bytes, &path))
}

/// Decodes the bytes of the model file at `path`, and reads the external data beside it.
pub fn decode_beside(bytes: impl Into<Bytes>, path: impl AsRef<Path>) -> Result<Model> {
    Document::decode(bytes, Some(path.as_ref()))?.into_model()
}

/// Reads a model from memory. It cannot have external data.
pub fn decode(bytes: impl Into<Bytes>) -> Result<Model> {
    Document::decode(bytes, None)?.into_model()
}

/// The files of external data that [`read`] would read. It reads none of them, and keeps none of
/// the model's weights. `path` must be a regular file.
pub fn data_files(path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let file = File::open(&path)?;
    let skip =
        |field: &mut dyn Read, _| Ok(io::copy(field, &mut io::sink()).map(|_| Bytes::new())?);
    let mut model = stream::parse(&file, file.metadata()?.len(), skip)?;
    Ok(external::files(&mut model, path.as_ref()))
}

/// Serialises a model under the IR version that its opset was released with.
pub fn encode(model: &Model) -> Vec<u8> {
    Document::from(model).encode()
}

/// Writes a model. One too large for protobuf keeps its weights in `PATH.data`.
pub fn write(path: impl AsRef<Path>, model: &Model) -> Result<()> {
    Document::from(model).write(path, &Sources::default())
}

/// Writes a model with every tensor above 1 KiB in `PATH.data`, without copying them in memory.
pub fn write_external(path: impl AsRef<Path>, model: &Model) -> Result<()> {
    Document::from(model).write_external(path, &Sources::default())
}

/// Reads a named `TensorProto`, the `.pb` files of ONNX's test folders.
pub fn decode_tensor(bytes: impl Into<Bytes>) -> Result<(String, Tensor)> {
    let proto: proto::Tensor = parse(bytes.into())?;
    let name = proto.name.clone();
    let tensor = tensor::import(proto).map_err(|error| error.in_tensor(&name))?;
    Ok((name, tensor))
}

/// Reads a `.pb` file of a test folder as the `TensorProto`, `SequenceProto` or `OptionalProto`
/// that `declared` calls for.
pub fn decode_datum(bytes: impl Into<Bytes>, declared: &ValueInfo) -> Result<Datum<Tensor>> {
    let sequence = |sequence: proto::SequenceValue| {
        sequence.tensors.into_iter().map(tensor::import).collect::<Result<_>>().map(Datum::Sequence)
    };
    match declared.container() {
        None => Ok(Datum::Tensor(decode_tensor(bytes)?.1)),
        Some(container) if !container.is_optional => sequence(parse(bytes.into())?),
        Some(_) => match parse(bytes.into())? {
            proto::OptionalValue { tensor: Some(it), .. } => tensor::import(it).map(Datum::Tensor),
            proto::OptionalValue { sequence: Some(it), .. } => sequence(it),
            _ => Ok(Datum::Absent),
        },
    }
}

/// Serialises a named `TensorProto`.
pub fn encode_tensor(name: &str, tensor: &Tensor) -> Vec<u8> {
    tensor::export(name, tensor).encode_to_vec()
}

/// How a file starts that Git LFS has not yet replaced.
const LFS_POINTER: &[u8] = b"version https://git-lfs";

fn parse<M: Message + Default>(bytes: Bytes) -> Result<M> {
    let is_pointer = bytes.starts_with(LFS_POINTER);
    decode_from(bytes, is_pointer)
}

fn decode_from<M: Message + Default>(bytes: impl Buf, is_pointer: bool) -> Result<M> {
    if is_pointer {
        return Err(malformed("it is a Git LFS pointer; run `git lfs pull` to get the file"));
    }
    let causes = "it is cut short, damaged, compressed, or not in ONNX's binary form";
    M::decode(bytes).map_err(|error| malformed(format!("{causes} ({error})")))
}

fn malformed(reason: impl Into<String>) -> Error {
    Error::Malformed { format: "ONNX file", reason: reason.into() }
}
