//! ONNX models to and from archives.

use std::path::Path;

use tensorproof_ir::{Graph, Model, Result, ValueInfo, onnx};

use crate::archive::{Archive, Blob, Content, MAIN};
use crate::runtime::mapping;

pub(super) fn read(path: &Path) -> Result<Archive> {
    Archive::from_model(&onnx::read(path)?, mapping::read(path, onnx::decode_properties)?)
}

/// Reads the initializers and the metadata, without the graph.
pub(super) fn read_weights(path: &Path) -> Result<Archive> {
    let mut archive = Archive::from_tensors(&onnx::read_weights(path)?)?;
    let properties = mapping::read(path, onnx::decode_properties)?;
    if !properties.is_empty() {
        archive.blobs.push(Blob::options(MAIN, properties)?);
    }
    Ok(archive)
}

pub(super) fn write(path: &Path, archive: &Archive) -> Result<Vec<String>> {
    let model =
        if archive.graphs().next().is_some() { archive.model() } else { constants(archive) };
    let model = model.map_err(|error| error.in_file(path))?;
    onnx::write(path, &model)?;
    let values = || model.graph.inputs.iter().chain(&model.graph.outputs);
    let is_kept = |blob: &Blob| match blob.content() {
        Content::Graph { .. } => true,
        Content::Tensor { .. } => model.graph.constants.contains_key(blob.name()),
        Content::Metadata { options, anchors } => {
            options.is_empty() && anchors.iter().map(|a| &a.name).eq(values().map(|v| &v.name))
        }
        Content::Feed { .. } | Content::Opaque { .. } => false,
    };
    Ok(archive.blobs.iter().filter(|blob| !is_kept(blob)).map(Blob::to_string).collect())
}

/// A model whose outputs are the archive's tensors.
fn constants(archive: &Archive) -> Result<Model> {
    /// The first opset that has every element type.
    const OPSET: u32 = 25;
    let tensors = archive.to_tensors()?;
    let outputs = tensors.iter().map(|(name, t)| ValueInfo::typed(name, t.ty())).collect();
    let graph = Graph { outputs, constants: tensors.into_iter().collect(), ..Graph::default() };
    Ok(Model { graph, opset: OPSET })
}
