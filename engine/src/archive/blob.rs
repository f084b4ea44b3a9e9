//! What an archive holds.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tensorproof_ir::{Error, Result, Tensor, TensorType, invalid, require, unsupported};

/// Named bytes, with a description that is known to agree with them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blob {
    name: String,
    content: Content,
    data: Bytes,
}

/// What a [`Blob`]'s bytes mean.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[strum(serialize_all = "snake_case")]
pub enum Content {
    /// One tensor.
    Tensor {
        /// Its element type and shape.
        #[serde(rename = "type", with = "stored_type")]
        ty: TensorType,
        /// Each float8 element stands for its own value times two to this power. Otherwise zero.
        log2_scale: i8,
    },
    /// An ONNX model.
    Graph {
        /// The model's inputs that the tensor blobs of the same names supply as constants. One
        /// that the metadata lists as an input anchor is only a default, and can be fed.
        weights: Vec<String>,
    },
    /// Facts about the graph of the same name. It has no bytes.
    Metadata {
        /// Settings and notes, as pairs of texts.
        options: BTreeMap<String, String>,
        /// The tensors that pass between the graph and its user.
        anchors: Vec<Anchor>,
    },
    /// A data set for the input of the same name: one batch after another.
    Feed {
        /// The type of each batch.
        #[serde(rename = "type", with = "stored_type")]
        ty: TensorType,
        /// How many batches there are.
        batches: u32,
    },
    /// Bytes that only their author understands.
    Opaque {
        /// The graph that they belong to, if any.
        graph: Option<String>,
    },
}

/// A tensor that passes between a graph and its user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Anchor {
    /// The tensor's name in the graph.
    pub name: String,
    /// Which way it passes.
    pub direction: Direction,
    /// As much of its type as is known, such as `f32[batch,3]`.
    #[serde(rename = "type")]
    pub ty: String,
}

/// Which way an [`Anchor`] passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Direction {
    /// Into the graph.
    Input,
    /// Out of the graph.
    Output,
}

impl Content {
    /// `tensor`, `graph`, `metadata`, `feed` or `opaque`.
    pub fn kind(&self) -> &'static str {
        self.into()
    }

    /// Refuses a blob called `name` with `len` bytes, unless this can describe it.
    pub(super) fn check(&self, name: &str, len: u64) -> Result<()> {
        let kind = self.kind();
        require!(!name.is_empty(), "a {kind} blob has no name");
        let (what, expected) = match self {
            Content::Tensor { ty, log2_scale } => {
                let may_scale = *log2_scale == 0 || ty.dtype().is_float8();
                require!(may_scale, "tensor '{name}' is {ty}, but only float8 has a scale");
                (ty.to_string(), ty.byte_len() as u128)
            }
            Content::Feed { ty, batches } => {
                (format!("{batches} of {ty}"), u128::from(*batches) * ty.byte_len() as u128)
            }
            Content::Metadata { .. } => ("it".into(), 0),
            Content::Graph { .. } | Content::Opaque { .. } => return Ok(()),
        };
        let fits = expected == len.into();
        require!(fits, "{kind} '{name}' has {len} bytes, but {what} takes {expected}");
        Ok(())
    }
}

impl Blob {
    /// Joins `data` to its description, unless they disagree.
    pub fn new(name: impl Into<String>, content: Content, data: impl Into<Bytes>) -> Result<Blob> {
        let (name, data) = (name.into(), data.into());
        content.check(&name, data.len() as u64)?;
        Ok(Blob { name, content, data })
    }

    /// A blob that shares `tensor`'s data.
    pub fn tensor(name: impl Into<String>, tensor: &Tensor) -> Result<Blob> {
        Blob::scaled_tensor(name, tensor, 0)
    }

    /// A float8 tensor that stands for `codes` times two to the power `log2_scale`.
    pub fn scaled_tensor(name: impl Into<String>, codes: &Tensor, log2_scale: i8) -> Result<Blob> {
        let content = Content::Tensor { ty: codes.ty().clone(), log2_scale };
        Blob::new(name, content, codes.bytes().clone())
    }

    /// Metadata that has `options` and no anchors.
    pub fn options(name: impl Into<String>, options: BTreeMap<String, String>) -> Result<Blob> {
        Blob::new(name, Content::Metadata { options, anchors: Vec::new() }, Bytes::new())
    }

    /// The name, which is never empty.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the bytes mean.
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// The bytes.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// Whether this holds one tensor.
    pub fn is_tensor(&self) -> bool {
        matches!(self.content, Content::Tensor { .. })
    }

    /// The tensor in a tensor blob, and its scale.
    pub fn to_scaled_tensor(&self) -> Result<(Tensor, i8)> {
        let Content::Tensor { ty, log2_scale } = &self.content else {
            return Err(invalid!("{self} is not a tensor").into());
        };
        Ok((Tensor::from_bytes(ty.clone(), self.data.clone())?, *log2_scale))
    }

    /// The tensor in a tensor blob. One with a scale is refused, as its values would change.
    pub fn to_tensor(&self) -> Result<Tensor> {
        match self.to_scaled_tensor()? {
            (tensor, 0) => Ok(tensor),
            (_, scale) => {
                let cause = unsupported!("its scale of 2^{scale} would be lost");
                Err(Error::from(cause).in_tensor(&self.name))
            }
        }
    }

    /// The batches of a feed blob.
    pub fn batches(&self) -> Result<impl ExactSizeIterator<Item = Result<Tensor>>> {
        let Content::Feed { ty, batches } = &self.content else {
            return Err(invalid!("{self} is not a feed").into());
        };
        let size = ty.byte_len();
        let batch = move |index| self.data.slice(index * size..(index + 1) * size);
        Ok((0..*batches as usize).map(move |index| Tensor::from_bytes(ty.clone(), batch(index))))
    }
}

/// Prints as `tensor 'weights'`.
impl fmt::Display for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}'", self.content.kind(), self.name)
    }
}

mod stored_type {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use tensorproof_ir::TensorType;

    #[derive(Serialize, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Stored {
        dtype: String,
        shape: Vec<usize>,
    }

    pub(super) fn serialize<S: Serializer>(ty: &TensorType, to: S) -> Result<S::Ok, S::Error> {
        Stored { dtype: ty.dtype().to_string(), shape: ty.shape().into() }.serialize(to)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<TensorType, D::Error> {
        let Stored { dtype, shape } = Stored::deserialize(from)?;
        let unknown = |_| D::Error::custom(format!("no element type is '{dtype}'"));
        TensorType::new(dtype.parse().map_err(unknown)?, shape).map_err(D::Error::custom)
    }
}
