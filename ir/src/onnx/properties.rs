//! A model's `metadata_props`, which have no bearing on what it computes.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{parse, proto};
use crate::Result;

/// The one field of `ModelProto` that is wanted; decoding skips the rest.
#[derive(prost::Message)]
struct Properties {
    #[prost(message, repeated, tag = "14")]
    metadata_props: Vec<proto::Entry>,
}

/// Reads the pairs of texts with which a serialised model is annotated.
pub fn decode_properties(bytes: Bytes) -> Result<BTreeMap<String, String>> {
    let Properties { metadata_props } = parse(bytes)?;
    Ok(metadata_props.into_iter().map(|entry| (entry.key, entry.value)).collect())
}
