//! Models and named tensors in the files that people exchange, chosen by extension.
//!
//! An [`Archive`] can hold whatever the other formats do, so each of them is read into one and
//! written from one. A format that cannot keep a tensor's values refuses it by name.

mod inputs;
pub(crate) mod load;
mod npy;
mod npz;
mod onnx_file;
mod safetensors_file;

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Write};
use std::path::Path;

use bytes::Bytes;
use strum::VariantNames;
use tensorproof_ir::file::{self, Sources};
use tensorproof_ir::onnx::{self, Document};
use tensorproof_ir::{Error, Model, Result, Tensor, invalid, require, unsupported};
use tensorproof_kernels::Workers;

pub use self::inputs::{bind_inputs, read_inputs};
use crate::archive::{Archive, Blob, MAGIC};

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

/// Reads the model in an archive or an ONNX file, which need not be named as one. Each weight
/// has memory of its own, so that a session can free it.
pub fn read_model(path: impl AsRef<Path>) -> Result<Model> {
    let model = read_document(path.as_ref(), &Workers::new(1)).and_then(Document::into_model);
    model.map_err(|error| error.in_file(path))
}

pub(crate) fn read_document(path: &Path, workers: &Workers) -> Result<Document> {
    let file = File::open(path)?;
    let (metadata, mut file) = (file.metadata()?, BufReader::new(file));
    let mut start = Vec::new();
    file.by_ref().take(MAGIC.len() as u64).read_to_end(&mut start)?;
    let mut stream = (&start[..]).chain(file);
    match Format::of(path) {
        _ if start == MAGIC => Archive::from_stream(stream)?.document(),
        Ok(Format::Tpa) => Archive::from_stream(stream)?.document(),
        Ok(format @ (Format::Safetensors | Format::Npz | Format::Npy)) => {
            Err(invalid!("a .{format} file holds tensors, not a model").into())
        }
        _ if metadata.is_file() => {
            let load = |source: &mut dyn Read, len| load::part(source, len, workers);
            Document::read_from(stream, metadata.len(), path, load)
        }
        // A pipe does not tell its length.
        _ => {
            let mut bytes = Vec::new();
            stream.read_to_end(&mut bytes)?;
            Document::decode(bytes, Some(path))
        }
    }
}

/// Reads the model in the bytes of an archive or an ONNX file.
pub fn decode_model(bytes: impl Into<Bytes>) -> Result<Model> {
    decode_document(bytes.into())?.into_model()
}

pub(crate) fn decode_document(bytes: Bytes) -> Result<Document> {
    if bytes.starts_with(&MAGIC) {
        Archive::from_bytes(bytes)?.document()
    } else {
        Document::decode(bytes, None)
    }
}

/// Reads all that a file holds.
pub fn read(path: impl AsRef<Path>) -> Result<Archive> {
    let path = path.as_ref();
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    match Format::of(path)? {
        // Only by its path can a model find its external data.
        Format::Onnx => Archive::from_document(Document::read(path)?).map_err(|e| e.in_file(path)),
        format => load::read(path, |bytes| decode(format, bytes, &stem)),
    }
}

/// Reads all that the bytes of a file hold. A lone tensor without a name is given `name`.
pub fn decode(format: Format, bytes: Bytes, name: &str) -> Result<Archive> {
    let named = |(own, tensor): (String, Tensor)| {
        Archive::from_tensors(&[(if own.is_empty() { name.into() } else { own }, tensor)])
    };
    match format {
        Format::Tpa => Archive::from_bytes(bytes),
        Format::Onnx => Archive::from_document(Document::decode(bytes, None)?),
        Format::Safetensors => safetensors_file::decode(bytes),
        Format::Npz => npz::decode(bytes),
        Format::Npy => named((String::new(), npy::read(&bytes[..])?)),
        Format::Pb => named(onnx::decode_tensor(bytes)?),
    }
}

/// Replaces `path` with `archive`, and describes each blob that the format has no place for.
pub fn write(path: impl AsRef<Path>, archive: &Archive) -> Result<Vec<String>> {
    write_sparing(path, archive, &Sources::default())
}

/// As [`write()`], but it refuses to change any of the `sources`.
pub fn write_sparing(
    path: impl AsRef<Path>,
    archive: &Archive,
    sources: &Sources,
) -> Result<Vec<String>> {
    let path = path.as_ref();
    sources.spare(path)?;
    match Format::of(path)? {
        Format::Tpa => archive.save(path).map(|()| Vec::new()),
        Format::Onnx => onnx_file::write(path, archive, sources),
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

/// The files that reading `paths` reads: themselves, and the external data of any that is a model.
pub fn sources(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Sources {
    let mut files = Vec::new();
    for path in paths {
        let path = path.as_ref();
        files.push(path.into());
        // A pipe can be read only once. What is not a model has no external data.
        if path.is_file() {
            files.extend(onnx::data_files(path).unwrap_or_default());
        }
    }
    Sources { files }
}

/// Copies what `input` holds to `output`, and describes what the new format has no place for.
/// It refuses to change `input` or its external data.
pub fn convert(input: impl AsRef<Path>, output: impl AsRef<Path>) -> Result<Vec<String>> {
    let (input, output, sources) = (input.as_ref(), output.as_ref(), sources([&input]));
    sources.spare(output)?;
    let in_input = |error: Error| error.in_file(input);
    let (archive, mut left_out) = match (Format::of(input)?, Format::of(output)?) {
        (Format::Onnx, Format::Onnx) => {
            let document = Document::read(input)?;
            document.clone().into_model().map_err(in_input)?;
            let left_out = Vec::from_iter(document.unread());
            return document.write(output, &sources).map(|()| left_out);
        }
        (Format::Onnx, Format::Tpa) => {
            let document = Document::read(input)?;
            let left_out = Vec::from_iter(document.unread());
            (Archive::from_document(document).map_err(in_input)?, left_out)
        }
        (Format::Onnx, _) => onnx_file::without_graph(&Document::read(input)?).map_err(in_input)?,
        (_, Format::Onnx | Format::Tpa) => (read(input)?, Vec::new()),
        _ => onnx_file::with_inline_weights(read(input)?).map_err(in_input)?,
    };
    left_out.extend(write_sparing(output, &archive, &sources)?);
    Ok(left_out)
}

/// Reads the named tensors in a file.
pub fn read_tensors(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>> {
    read(&path)?.to_tensors().map_err(|error| error.in_file(path))
}

/// Replaces `path` with named tensors.
pub fn write_tensors(path: impl AsRef<Path>, tensors: &[(String, Tensor)]) -> Result<()> {
    write(path, &Archive::from_tensors(tensors)?).map(drop)
}
