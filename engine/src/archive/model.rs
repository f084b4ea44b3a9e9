//! A model as blobs: its graph, its metadata, and a tensor for each weight.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use tensorproof_ir::onnx::Document;
use tensorproof_ir::{Graph, Model, Result, ValueInfo, invalid};

use super::{Anchor, Archive, Blob, Content, Direction};

/// The name of the graph and metadata blobs in an archive made from one model.
pub(crate) const MAIN: &str = "main";

impl Archive {
    /// Stores a model, with `options` in its metadata. The weights are shared, not copied.
    pub fn from_model(model: &Model, options: BTreeMap<String, String>) -> Result<Archive> {
        Archive::store(model.into(), &model.graph, options)
    }

    /// Stores all of an ONNX file, whose model must be valid. Its properties become the options.
    pub fn from_document(document: Document) -> Result<Archive> {
        let (model, options) = (document.clone().into_model()?, document.properties());
        Archive::store(document, &model.graph, options)
    }

    fn store(
        mut document: Document,
        graph: &Graph,
        options: BTreeMap<String, String>,
    ) -> Result<Archive> {
        let weights = document.take_weights();
        let metadata = Content::Metadata { options, anchors: Anchor::all_of(graph) };
        let graph = Content::Graph { weights: weights.iter().map(|it| it.0.clone()).collect() };
        let heads = [Blob::new(MAIN, graph, document.encode()), Blob::new(MAIN, metadata, vec![])];
        let tensors = weights.iter().map(|(name, weight)| Blob::tensor(name, weight));
        Ok(Archive { blobs: heads.into_iter().chain(tensors).collect::<Result<_>>()? })
    }

    /// The blobs that hold a graph.
    pub fn graphs(&self) -> impl Iterator<Item = &Blob> {
        self.blobs.iter().filter(|blob| matches!(blob.content(), Content::Graph { .. }))
    }

    /// The model of an archive that holds exactly one graph.
    pub fn model(&self) -> Result<Model> {
        self.document()?.into_model()
    }

    pub(crate) fn document(&self) -> Result<Document> {
        self.document_of(self.only_graph()?)
    }

    pub(crate) fn only_graph(&self) -> Result<&Blob> {
        match self.graphs().collect_vec()[..] {
            [graph] => Ok(graph),
            [] => Err(invalid!("the archive holds no graph").into()),
            ref graphs => Err(invalid!("the archive holds {}", graphs.iter().join(" and ")).into()),
        }
    }

    /// The model in one of [`Archive::graphs`], with its weights in place.
    pub fn model_of(&self, graph: &Blob) -> Result<Model> {
        self.document_of(graph)?.into_model()
    }

    /// One of [`Archive::graphs`] as an ONNX file, with its weights, and its options as properties.
    pub fn document_of(&self, graph: &Blob) -> Result<Document> {
        let Content::Graph { weights } = graph.content() else {
            return Err(invalid!("{graph} is not a graph").into());
        };
        let mut document = Document::decode(graph.data().clone(), None)?;
        let tensors: HashMap<_, _> = self.tensors().map(|blob| (blob.name(), blob)).collect();
        let weights = weights.iter().unique().map(|name| {
            let missing = || invalid!("{graph} needs tensor '{name}', which the archive lacks");
            Ok((name.as_str(), tensors.get(name.as_str()).ok_or_else(missing)?.to_tensor()?))
        });
        let mut inputs = Vec::new();
        if let Some((options, anchors)) = self.metadata(graph.name()) {
            document.set_properties(options.clone());
            let anchors = anchors.iter().filter(|anchor| anchor.direction == Direction::Input);
            inputs.extend(anchors.map(|anchor| anchor.name.as_str()));
        }
        document.restore_weights(&weights.collect::<Result<Vec<_>>>()?, &inputs)?;
        Ok(document)
    }

    /// The options and anchors of the metadata blob called `name`.
    pub(crate) fn metadata(&self, name: &str) -> Option<(&BTreeMap<String, String>, &[Anchor])> {
        self.blobs.iter().filter(|blob| blob.name() == name).find_map(|blob| match blob.content() {
            Content::Metadata { options, anchors } => Some((options, &anchors[..])),
            _ => None,
        })
    }
}

impl Anchor {
    /// An anchor for each input of `graph`, those with a default included, and for each output.
    pub(crate) fn all_of(graph: &Graph) -> Vec<Anchor> {
        let anchor = |direction, value: &ValueInfo| Anchor {
            name: value.name.clone(),
            direction,
            ty: value.describe_type(),
        };
        let inputs = graph.inputs.iter().chain(graph.defaulted_inputs());
        let outputs = graph.outputs.iter().map(|output| anchor(Direction::Output, output));
        inputs.map(|input| anchor(Direction::Input, input)).chain(outputs).collect()
    }
}
