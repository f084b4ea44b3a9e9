//! Models and named tensors in the files that people exchange, chosen by extension.
//!
//! An [`Archive`] can hold whatever the other formats do, so each of them is read into one and
//! written from one. A format that cannot keep a tensor's values refuses it by name.

mod npy;
mod npz;
mod onnx_file;
mod safetensors_file;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use bytes::Bytes;
use rustc_hash::FxHashSet;
use strum::VariantNames;
use tensorproof_ir::{
    Error, Graph, Model, Result, Tensor, file, invalid, onnx, require, unsupported,
};

use crate::archive::{Archive, Blob, MAGIC};
use crate::runtime::{Workers, mapping};

/// A kind of file, which prints as its extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Format {
    /// tensorproof's archive.
    Tpa,
    /// An ONNX model.
    Onnx,
    /// Named tensors, and metadata.
    Safetensors,
    /// NumPy's zip of named arrays.
    Npz,
    /// One NumPy array, named after its file.
    Npy,
    /// One ONNX `TensorProto`.
    Pb,
}

impl Format {
    /// The format that the extension of `path` stands for.
    pub fn of(path: impl AsRef<Path>) -> Result<Format> {
        let extension = path.as_ref().extension().unwrap_or_default().to_string_lossy();
        extension.parse().map_err(|_| {
            let known = Format::VARIANTS.join(", .");
            Error::from(unsupported!("the name must end in one of .{known}")).in_file(&path)
        })
    }
}

/// Reads the model in an archive or an ONNX file, which need not be named as one. The file is not
/// mapped, so it may be overwritten while the model is in use.
pub fn read_model(path: impl AsRef<Path>) -> Result<Model> {
    read_model_on(path.as_ref(), &Workers::new(1))
}

pub(crate) fn read_model_on(path: &Path, workers: &Workers) -> Result<Model> {
    let decode = |bytes: Bytes| match Format::of(path) {
        _ if bytes.starts_with(&MAGIC) => Archive::from_bytes(bytes)?.model(),
        Ok(Format::Tpa) => Archive::from_bytes(bytes)?.model(),
        Ok(format @ (Format::Safetensors | Format::Npz | Format::Npy)) => {
            Err(invalid!("a .{format} file holds tensors, not a model").into())
        }
        _ => onnx::decode_beside(bytes, path),
    };
    mapping::load(path, workers).and_then(decode).map_err(|error| error.in_file(path))
}

/// Reads the model in the bytes of an archive or an ONNX file.
pub fn decode_model(bytes: impl Into<Bytes>) -> Result<Model> {
    let bytes = bytes.into();
    if bytes.starts_with(&MAGIC) {
        Archive::from_bytes(bytes)?.model()
    } else {
        onnx::decode(bytes)
    }
}

/// Reads all that a file holds. It may be mapped, as [`Archive::open`] describes.
pub fn read(path: impl AsRef<Path>) -> Result<Archive> {
    let path = path.as_ref();
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    match Format::of(path)? {
        // Only by its path can a model find its external data.
        Format::Onnx => onnx_file::read(path),
        format => mapping::read(path, |bytes| decode(format, bytes, &stem)),
    }
}

/// Reads all that the bytes of a file hold. A lone tensor without a name is given `name`.
pub fn decode(format: Format, bytes: Bytes, name: &str) -> Result<Archive> {
    let named = |(own, tensor): (String, Tensor)| {
        Archive::from_tensors(&[(if own.is_empty() { name.into() } else { own }, tensor)])
    };
    match format {
        Format::Tpa => Archive::from_bytes(bytes),
        Format::Onnx => {
            Archive::from_model(&onnx::decode(bytes.clone())?, onnx::decode_properties(bytes)?)
        }
        Format::Safetensors => safetensors_file::decode(bytes),
        Format::Npz => npz::decode(bytes),
        Format::Npy => named((String::new(), npy::read(&bytes[..])?)),
        Format::Pb => named(onnx::decode_tensor(bytes)?),
    }
}

/// Replaces `path` with `archive`, and describes each blob that the format has no place for.
pub fn write(path: impl AsRef<Path>, archive: &Archive) -> Result<Vec<String>> {
    let path = path.as_ref();
    match Format::of(path)? {
        Format::Tpa => archive.save(path).map(|()| Vec::new()),
        Format::Onnx => onnx_file::write(path, archive),
        Format::Safetensors => safetensors_file::write(path, archive),
        Format::Npz => write_only_tensors(path, archive, |file, tensors| npz::write(file, tensors)),
        Format::Npy => {
            write_only_tensors(path, archive, |file, tensors| npy::write(file, &lone(tensors)?.1))
        }
        Format::Pb => write_only_tensors(path, archive, |file, tensors| {
            let (name, tensor) = lone(tensors)?;
            Ok(file.write_all(&onnx::encode_tensor(name, tensor))?)
        }),
    }
}

/// [`write()`] for a format that has a place for nothing but tensors.
fn write_only_tensors(
    path: &Path,
    archive: &Archive,
    encode: impl FnOnce(&mut BufWriter<&File>, &[(String, Tensor)]) -> Result<()>,
) -> Result<Vec<String>> {
    file::write_with(path, |file| encode(file, &archive.to_tensors()?))?;
    Ok(archive.blobs.iter().filter(|blob| !blob.is_tensor()).map(Blob::to_string).collect())
}

fn lone<T>(tensors: &[T]) -> Result<&T> {
    let count = tensors.len();
    require!(count == 1, "it can hold one tensor, not {count}; use .npz or .safetensors");
    Ok(&tensors[0])
}

/// Copies what `input` holds to `output`, and describes what the new format has no place for.
pub fn convert(input: impl AsRef<Path>, output: impl AsRef<Path>) -> Result<Vec<String>> {
    let keeps_graphs = matches!(Format::of(&output)?, Format::Tpa | Format::Onnx);
    if Format::of(&input)? == Format::Onnx && !keeps_graphs {
        // The weights of any model can be had, whatever ops it uses.
        let mut left_out = vec!["the graph".to_string()];
        left_out.extend(write(output, &onnx_file::read_weights(input.as_ref())?)?);
        return Ok(left_out);
    }
    write(output, &read(input)?)
}

/// Reads the named tensors in a file.
pub fn read_tensors(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>> {
    read(&path)?.to_tensors().map_err(|error| error.in_file(path))
}

/// Replaces `path` with named tensors.
pub fn write_tensors(path: impl AsRef<Path>, tensors: &[(String, Tensor)]) -> Result<()> {
    write(path, &Archive::from_tensors(tensors)?).map(drop)
}

/// Reads `graph`'s inputs from files, and puts them in its order.
///
/// Tensors are matched by name. Those that have none of their own, a `.npy` file's or those that
/// `numpy.savez` calls `arr_0` and so on, fill the remaining inputs in turn.
pub fn read_inputs(paths: &[impl AsRef<Path>], graph: &Graph) -> Result<Vec<Tensor>> {
    let inputs: FxHashSet<&str> = graph.inputs.iter().map(|input| &*input.name).collect();
    let (mut named, mut unnamed) = (Vec::new(), Vec::new());
    for path in paths {
        let stem = path.as_ref().file_stem().unwrap_or_default();
        let is_lone = matches!(Format::of(path)?, Format::Npy | Format::Pb);
        for (index, (name, tensor)) in read_tensors(path)?.into_iter().enumerate() {
            let is_made_up = (is_lone && stem == &*name) || name == format!("arr_{index}");
            let is_unnamed = is_made_up && !inputs.contains(&*name);
            let list = if is_unnamed { &mut unnamed } else { &mut named };
            list.push((name, tensor));
        }
    }
    let taken: FxHashSet<&str> = named.iter().map(|(name, _)| name.as_str()).collect();
    let open = graph.inputs.iter().filter(|input| !taken.contains(&*input.name));
    for ((name, _), input) in unnamed.iter_mut().zip(open) {
        name.clone_from(&input.name);
    }
    graph.order_inputs(named.into_iter().chain(unnamed))
}
