//! An ONNX file with all that it says, for copying it.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use prost::Message;

use super::{export, external, import, malformed, parse, proto, stream};
use crate::file::{self, Sources};
use crate::{Error, Model, Result};

/// The most that protobuf's readers accept.
const PROTOBUF_LIMIT: usize = i32::MAX as usize;

/// An ONNX file as it was written, with its external data. Unlike a [`Model`] it keeps doc strings,
/// metadata, functions and sparse tensors, and it has not been validated. Clones share the weights.
#[derive(Clone, Debug, PartialEq)]
pub struct Document(pub(super) proto::Model);

/// What a file says about itself. None of it bears on results.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// The tool that wrote the file.
    pub producer_name: String,
    /// The model's namespace, such as `com.example`.
    pub domain: String,
    /// The model's own version.
    pub version: i64,
    /// The model's doc string.
    pub description: String,
    /// The main graph's name.
    pub graph_name: String,
    /// The main graph's doc string.
    pub graph_description: String,
    /// See [`Document::properties`].
    pub properties: BTreeMap<String, String>,
}

impl From<&Model> for Document {
    fn from(model: &Model) -> Document {
        Document(export::model(model))
    }
}

impl Document {
    /// Reads a file, and the external data beside it.
    pub fn read(path: impl AsRef<Path>) -> Result<Document> {
        file::read(&path, |bytes| Document::decode(bytes, Some(path.as_ref())))
    }

    /// Decodes the bytes of a file. Only with its `path` can it have external data.
    pub fn decode(bytes: impl Into<Bytes>, path: Option<&Path>) -> Result<Document> {
        Document::complete(parse(bytes.into())?, path)
    }

    /// Decodes the `len` bytes of the file at `path` as `source` yields them. No two weights then
    /// share memory: `load` must read each large field, of the length that it is given, to its end.
    pub fn read_from(
        source: impl Read,
        len: u64,
        path: &Path,
        load: impl FnMut(&mut dyn Read, usize) -> Result<Bytes>,
    ) -> Result<Document> {
        Document::complete(stream::parse(source, len, load)?, Some(path))
    }

    fn complete(mut proto: proto::Model, path: Option<&Path>) -> Result<Document> {
        if proto.graph.is_none() {
            return Err(malformed("it holds no graph"));
        }
        if proto.opset_import.is_empty() {
            return Err(malformed("it imports no opset, so it may be cut short"));
        }
        external::move_in(&mut proto, path)?;
        Ok(Document(proto))
    }

    /// What the file computes.
    pub fn into_model(self) -> Result<Model> {
        import::model(self.0)
    }

    /// Serialises the file with all its weights inside.
    pub fn encode(&self) -> Vec<u8> {
        self.0.encode_to_vec()
    }

    /// Replaces `path`, unless that would change one of the `sources`. A file too large for
    /// protobuf keeps its weights in `PATH.data`.
    pub fn write(self, path: impl AsRef<Path>, sources: &Sources) -> Result<()> {
        if self.0.encoded_len() > PROTOBUF_LIMIT {
            return self.write_external(path, sources);
        }
        sources.spare(&path)?;
        file::write(path, self.encode())
    }

    /// As [`Document::write`], with every tensor above 1 KiB in `PATH.data` whatever the size.
    pub fn write_external(mut self, path: impl AsRef<Path>, sources: &Sources) -> Result<()> {
        let data = path.as_ref().with_added_extension("data");
        sources.spare(&path)?;
        sources.spare(&data)?;
        external::move_out(&mut self.0, &data)?;
        let (size, limit) = (self.0.encoded_len() as u128, PROTOBUF_LIMIT as u64);
        Error::check_limit("the size of a model without its weights", size, limit)?;
        file::write(path, self.encode())
    }

    /// The model's `metadata_props`, as far as they are text.
    pub fn properties(&self) -> BTreeMap<String, String> {
        self.0.metadata_props.iter().filter_map(property).collect()
    }

    /// The fields that describe the model.
    pub fn metadata(&self) -> Metadata {
        let (model, graph) = (&self.0, self.0.graph.as_ref());
        let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
        Metadata {
            producer_name: text(&model.producer_name),
            domain: text(&model.domain),
            version: model.model_version,
            description: text(&model.doc_string),
            graph_name: graph.map(|graph| graph.name.clone()).unwrap_or_default(),
            graph_description: graph.map(|graph| text(&graph.doc_string)).unwrap_or_default(),
            properties: self.properties(),
        }
    }

    /// Makes `properties` the model's. Those that it had already keep their order.
    pub fn set_properties(&mut self, mut properties: BTreeMap<String, String>) {
        self.0.metadata_props.retain(|entry| {
            property(entry).is_none_or(|(key, value)| {
                properties.get(&key) == Some(&value) && properties.remove(&key).is_some()
            })
        });
        let encode = |(key, value)| Bytes::from(proto::Entry { key, value }.encode_to_vec());
        self.0.metadata_props.extend(properties.into_iter().map(encode));
    }

    /// Names the fields that are set, other than the graph and the [properties](Self::properties).
    pub fn other_fields(&self) -> Vec<&'static str> {
        let model = &self.0;
        let fields = [
            ("doc_string", !model.doc_string.is_empty()),
            ("model_version", model.model_version != 0),
            ("domain", !model.domain.is_empty()),
            ("producer_name", !model.producer_name.is_empty()),
            ("producer_version", !model.producer_version.is_empty()),
            ("binary metadata_props", model.metadata_props.iter().any(|it| property(it).is_none())),
            ("functions", !model.functions.is_empty()),
            ("training_info", !model.training_info.is_empty()),
            ("configuration", !model.configuration.is_empty()),
        ];
        fields.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect()
    }

    /// Describes what reading may have skipped, if the file's IR version is newer than we know.
    pub fn unread(&self) -> Option<String> {
        let known = proto::IR_VERSION;
        (self.0.ir_version > known).then(|| format!("any fields newer than IR version {known}"))
    }
}

fn property(encoded: &Bytes) -> Option<(String, String)> {
    proto::Entry::decode(encoded.clone()).ok().map(|entry| (entry.key, entry.value))
}
