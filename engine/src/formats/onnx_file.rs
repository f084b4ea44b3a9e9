//! ONNX models to and from archives.

use std::path::Path;

use tensorproof_ir::file::Sources;
use tensorproof_ir::onnx::Document;
use tensorproof_ir::{Graph, Model, Result, ValueInfo};

use crate::archive::{Anchor, Archive, Blob, Content, MAIN};

/// The initializers and the properties as an archive, and a description of each other part.
pub(super) fn without_graph(document: &Document) -> Result<(Archive, Vec<String>)> {
    let weights = document.weights()?;
    let mut archive = Archive::from_tensors(&weights.tensors)?;
    let properties = document.properties();
    if !properties.is_empty() {
        archive.blobs.push(Blob::options(MAIN, properties)?);
    }
    let fields = document.other_fields().into_iter().map(|field| format!("the model's {field}"));
    let left_out = ["the graph".into()].into_iter().chain(fields).chain(weights.left_out);
    Ok((archive, left_out.collect()))
}

/// Adds a blob for each initializer that lies inside a graph, such as a sparse one, and describes
/// those that cannot have one.
pub(super) fn with_inline_weights(mut archive: Archive) -> Result<(Archive, Vec<String>)> {
    let mut left_out = Vec::new();
    for graph in archive.graphs().cloned().collect::<Vec<_>>() {
        let weights = Document::decode(graph.data().clone(), None)?.weights()?;
        left_out.extend(weights.left_out);
        for (name, tensor) in weights.tensors {
            if archive.tensors().any(|blob| blob.name() == name) {
                left_out.push(format!("tensor '{name}' inside {graph}"));
            } else {
                archive.blobs.push(Blob::tensor(name, &tensor)?);
            }
        }
    }
    Ok((archive, left_out))
}

pub(super) fn write(path: &Path, archive: &Archive, sources: &Sources) -> Result<Vec<String>> {
    let (document, name) = document(archive).map_err(|error| error.in_file(path))?;
    let graph = document.clone().into_model().map_err(|error| error.in_file(path))?.graph;
    document.write(path, sources)?;
    let describe_loss = |blob: &Blob| match blob.content() {
        Content::Graph { .. } => None,
        Content::Tensor { .. } if graph.constants.contains_key(blob.name()) => None,
        Content::Metadata { anchors, .. } if blob.name() == name => {
            let are_kept = anchors.is_empty() || *anchors == Anchor::all_of(&graph);
            (!are_kept).then(|| format!("the anchors of {blob}"))
        }
        _ => Some(blob.to_string()),
    };
    Ok(archive.blobs.iter().filter_map(describe_loss).collect())
}

/// The archive as an ONNX file, and the name of the metadata blob that gave it its properties.
fn document(archive: &Archive) -> Result<(Document, &str)> {
    if archive.graphs().next().is_some() {
        let graph = archive.only_graph()?;
        return Ok((archive.document_of(graph)?, graph.name()));
    }
    let mut document = Document::from(&constants(archive)?);
    if let Some((options, _)) = archive.metadata(MAIN) {
        document.set_properties(options.clone());
    }
    Ok((document, MAIN))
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
